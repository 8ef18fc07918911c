//! What the store keeps of a range, from its first operation to its last.

use std::sync::Arc;

use plumbline_backend_reference::InProcess;
use plumbline_contracts::operation::State;
use plumbline_runtime::{Binding, Error, Materials, Monitor, Options, Range, Runtime, causes};
use plumbline_store::SqliteStore;
use serde_json::{Value, json};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{Connection, SqliteConnection};
use tempfile::TempDir;

struct Lab {
    folder: TempDir,
    runtime: Runtime,
    binding: Binding,
}

impl Lab {
    async fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let store = Arc::new(SqliteStore::open(folder.path()).await.unwrap());
        let backend = Arc::new(InProcess::new(folder.path().join("simulation")));
        let runtime = Runtime::new(store, folder.path().join("inputs"), "test");
        Self { runtime, binding: Binding::new(backend, Value::Null).unwrap(), folder }
    }

    async fn open(&self) -> Range {
        self.runtime.open(&"lab".parse().unwrap(), &Monitor::default()).await.unwrap()
    }

    async fn apply(&self, range: &mut Range, node: &str) -> Result<(), Error> {
        let scenario = json!({"name": "lab", "nodes": {node: {"type": "compute", "os": "linux"}}});
        let read = plumbline_sdl::Reader::new().read_str("lab.sdl.yaml", &scenario.to_string());
        let draft = range.draft(&self.binding, read.unwrap().into(), &Materials::default()).await?;
        range.apply(range.admit(&self.binding, draft, Options::default()).await?).await.map(drop)
    }

    /// Runs SQL through a connection of its own, and returns that.
    async fn behind_its_back(&self, script: &'static str) -> SqliteConnection {
        let options =
            SqliteConnectOptions::new().filename(self.folder.path().join(SqliteStore::FILE));
        let mut connection = SqliteConnection::connect_with(&options).await.unwrap();
        sqlx::raw_sql(script).execute(&mut connection).await.unwrap();
        connection
    }
}

#[tokio::test]
async fn a_destroyed_range_keeps_its_journal_and_its_revisions_never_repeat() {
    let (lab, name) = (Lab::new().await, "lab".parse().unwrap());
    let (store, mut range) = (lab.runtime.store(), lab.open().await);
    lab.apply(&mut range, "a").await.unwrap();
    store.enter(&name).await.unwrap();
    assert!(store.record(&name).await.unwrap().unwrap().entered);
    range.destroy(&lab.binding).await.unwrap();
    assert_eq!(store.ranges().await.unwrap(), []);
    assert_eq!(store.contents(&name).await.unwrap(), Default::default());

    lab.apply(&mut range, "b").await.unwrap();
    let record = store.record(&name).await.unwrap().unwrap();
    assert_eq!((record.revision, record.entered, record.unsettled), (3, false, None));
    let journal = store.journal(&name, 2).await.unwrap();
    assert_eq!(journal.iter().map(|entry| entry.intent.revision).collect::<Vec<_>>(), [2, 1]);
}

#[tokio::test]
async fn a_commit_whose_last_statement_fails_changes_nothing() {
    let (lab, name) = (Lab::new().await, "lab".parse().unwrap());
    let (store, mut range) = (lab.runtime.store(), lab.open().await);
    lab.apply(&mut range, "a").await.unwrap();
    let before = store.contents(&name).await.unwrap();
    lab.behind_its_back(
        "CREATE TRIGGER broken BEFORE UPDATE OF verification ON ranges BEGIN SELECT RAISE(ABORT, 'broken'); END",
    )
    .await;
    assert!(causes(&lab.apply(&mut range, "b").await.unwrap_err()).contains("broken"));
    assert_eq!(store.contents(&name).await.unwrap(), before);
    assert_eq!(store.record(&name).await.unwrap().unwrap().revision, 1);
    assert_eq!(store.journal(&name, 1).await.unwrap()[0].status.state, State::Failed);
}

#[tokio::test]
async fn accepted_state_is_read_while_another_process_writes() {
    let lab = Lab::new().await;
    lab.apply(&mut lab.open().await, "a").await.unwrap();
    let _writer = lab.behind_its_back("BEGIN EXCLUSIVE; DELETE FROM states").await;
    let accepted = lab.runtime.accepted(&"lab".parse().unwrap()).await.unwrap();
    assert_eq!(accepted.stored().snapshot.entries.len(), 1);
}
