//! Making a store, finding it again, and refusing one that is not for this release.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use plumbline_runtime::Store;
use plumbline_store::SqlStore;
use rusqlite::Connection;

/// The files that hold data. SQLite's shared memory holds none, and neither does an empty log.
fn data(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = paths.filter(|path| path.is_file() && !path.to_string_lossy().ends_with("-shm"));
    let read = |path: PathBuf| (path.clone(), fs::read(path).unwrap());
    files.map(read).filter(|(_, bytes)| !bytes.is_empty()).collect()
}

fn newer_store(folder: &Path, journal: &str) -> Connection {
    let connection = Connection::open(folder.join(SqlStore::FILE)).unwrap();
    let script = format!(
        "PRAGMA journal_mode = {journal}; CREATE TABLE novelty (n); PRAGMA user_version = {};",
        SqlStore::FORMAT + 1
    );
    connection.execute_batch(&script).unwrap();
    connection
}

async fn assert_refused_untouched(folder: &Path) {
    let before = data(folder);
    let refusal = SqlStore::open(folder).await.unwrap_err().to_string();
    assert!(refusal.contains("from a newer plumbline"), "{refusal}");
    assert!(data(folder) == before);
    assert!(!folder.join("locks").exists());
}

#[tokio::test]
async fn a_newer_store_is_refused_and_keeps_every_byte() {
    for journal in ["DELETE", "WAL"] {
        let folder = tempfile::tempdir().unwrap();
        newer_store(folder.path(), journal).close().unwrap();
        assert_refused_untouched(folder.path()).await;
    }
}

#[tokio::test]
async fn so_is_one_whose_process_died_with_the_format_still_in_its_log() {
    let (original, died) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let _open = newer_store(original.path(), "WAL");
    for (path, bytes) in data(original.path()) {
        fs::write(died.path().join(path.file_name().unwrap()), bytes).unwrap();
    }
    assert_eq!(data(died.path()).len(), 2);
    assert_refused_untouched(died.path()).await;
}

#[tokio::test]
async fn a_file_that_is_no_database_is_refused_and_kept() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(SqlStore::FILE), "my notes\n".repeat(100)).unwrap();
    let before = data(folder.path());
    let refusal = SqlStore::open(folder.path()).await.unwrap_err().to_string();
    assert!(refusal.contains("restore a backup"), "{refusal}");
    assert!(data(folder.path()) == before);
}

#[tokio::test(flavor = "multi_thread")]
async fn those_who_race_to_make_a_store_get_the_same_one() {
    let (folder, mut racers) = (tempfile::tempdir().unwrap(), Vec::new());
    for _ in 0..8 {
        let path = folder.path().to_owned();
        let tokio = tokio::runtime::Handle::current();
        racers.push(std::thread::spawn(move || tokio.block_on(SqlStore::open(&path)).unwrap()));
    }
    let identity =
        |racer: std::thread::JoinHandle<SqlStore>| racer.join().unwrap().state_id().to_string();
    let identities: BTreeSet<_> = racers.into_iter().map(identity).collect();
    assert_eq!(identities.len(), 1);
    let another = SqlStore::open(&folder.path().join("another")).await.unwrap();
    assert!(!identities.contains(another.state_id().as_str()));
}

#[tokio::test]
async fn only_its_owner_can_read_it() {
    let home = tempfile::tempdir().unwrap();
    let _store = SqlStore::open(&home.path().join("state")).await.unwrap();
    for name in ["state", "state/plumbline.db", "state/plumbline.db-wal"] {
        assert_eq!(
            home.path().join(name).metadata().unwrap().permissions().mode() & 0o77,
            0,
            "{name}"
        );
    }
}

#[tokio::test]
async fn a_range_has_one_holder_at_a_time_across_handles() {
    let folder = tempfile::tempdir().unwrap();
    let (one, other) = (
        SqlStore::open(folder.path()).await.unwrap(),
        SqlStore::open(folder.path()).await.unwrap(),
    );
    let (lab, another) = ("lab".parse().unwrap(), "another".parse().unwrap());
    let lock = one.try_lock(&lab).await.unwrap().unwrap();
    assert!(one.try_lock(&lab).await.unwrap().is_none());
    assert!(other.try_lock(&lab).await.unwrap().is_none());
    assert!(other.try_lock(&another).await.unwrap().is_some());
    drop(lock);
    assert!(other.try_lock(&lab).await.unwrap().is_some());
}
