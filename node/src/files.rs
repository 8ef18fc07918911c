//! File operations that stay correct when several processes run at once, or one dies halfway.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use plumbline_fabric::subprocess::Program;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use crate::error::{Context, Error, Result, effect};
use crate::programs::{self, last_lines};

const CP: Program = Program::new("cp", "coreutils");
const RM: Program = Program::new("rm", "coreutils");

/// The version written into every record that a backend stores.
const FORMAT: u32 = 1;

/// An exclusive lock, released when dropped or when its process dies.
#[derive(Debug)]
pub struct Lock(File);

impl Lock {
    /// Waits for the lock on a folder, which is made if it is missing.
    pub fn folder(path: &Path) -> Result<Self> {
        create_dir(path)?;
        Self::file(path)
    }

    /// Waits for the lock on a file, by whichever of its names.
    pub fn file(path: &Path) -> Result<Self> {
        let file = File::open(path).at("open", path)?;
        file.lock().at("lock", path)?;
        Ok(Self(file))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough: a child forked by another thread shares the descriptor until exec.
        let _ = self.0.unlock();
    }
}

/// Makes a folder and those above it. A range's own user must be able to walk them, whatever the umask.
pub fn create_dir(path: &Path) -> Result<()> {
    if path.is_dir() || path.as_os_str().is_empty() {
        return Ok(());
    }
    path.parent().map_or(Ok(()), create_dir)?;
    match fs::create_dir(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists && path.is_dir() => Ok(()),
        created => created.at("create", path).and_then(|()| set_mode(path, 0o755)),
    }
}

/// Sets permission bits.
pub fn set_mode(path: &Path, mode: u32) -> Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode)).at("set the mode of", path)
}

/// Turns "not found" into `None`.
pub fn optional<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Removes a file or a whole folder. What is already gone counts as removed.
pub fn remove(path: &Path) -> Result<()> {
    effect("remove files", || match optional(path.symlink_metadata()).at("inspect", path)? {
        None => Ok(()),
        // A guest may have made it, so deep that the standard library would overflow the stack.
        Some(found) if found.is_dir() => {
            programs::run(RM.command()?.args(["-rf", "--"]).arg(path)).map(drop)
        }
        Some(_) => unlink(path),
    })
}

/// Makes `to` a copy of the file or folder `from`, with its owners and its holes.
pub fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    effect("copy a volume", || cp("--reflink=auto", from, to))
}

/// Makes `to` a folder of hard links to the files in `from`.
pub(crate) fn link_tree(from: &Path, to: &Path) -> Result<()> {
    effect("link a checkpoint", || cp("--link", from, to))
}

fn cp(how: &str, from: &Path, to: &Path) -> Result<()> {
    if to.exists() {
        remove(to)?;
    }
    create_dir(to.parent().unwrap_or(to))?;
    programs::run(CP.command()?.args(["--archive", how, "--"]).args([from, to])).map(drop)
}

/// The disk space that the files under `path` take, as far as they can be read.
pub fn used_mib(path: &Path) -> u64 {
    let entries = WalkDir::new(path).same_file_system(true).into_iter().flatten();
    let files = entries.filter_map(|entry| entry.metadata().ok());
    (files.map(|file| file.blocks()).sum::<u64>() * 512).div_ceil(1 << 20)
}

/// Removes one name of a file. What is already gone counts as removed.
pub fn unlink(path: &Path) -> Result<()> {
    optional(fs::remove_file(path)).map(drop).at("remove", path)
}

/// Writes out all that is pending on the file system that holds `folder`.
pub fn flush(folder: &Path) -> Result<()> {
    nix::unistd::syncfs(File::open(folder).at("open", folder)?).at("write out", folder)
}

/// The room on the disk that holds `path`, or would hold it.
pub fn free_mib(path: &Path) -> Result<u64> {
    let folder = path.ancestors().find(|folder| folder.exists()).unwrap_or(path);
    let space = nix::sys::statvfs::statvfs(folder).at("measure", folder)?;
    Ok(space.blocks_available().saturating_mul(space.fragment_size()) >> 20)
}

/// A folder's entries in order of name; none if the folder is missing.
pub fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = optional(fs::read_dir(folder)).at("list", folder)?.into_iter().flatten();
    let paths = entries.map(|entry| entry.map(|entry| entry.path()));
    let mut paths = paths.collect::<io::Result<Vec<_>>>().at("list", folder)?;
    paths.sort();
    Ok(paths)
}

/// Replaces a file in one step, so that a reader sees all of the old or all of the new.
pub fn publish(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    let mut file = tempfile::NamedTempFile::new_in(folder).at("write in", folder)?;
    file.write_all(bytes).and_then(|()| file.as_file().sync_all()).at("write", path)?;
    set_mode(file.path(), mode)?;
    file.persist(path).map(drop).at("replace", path)
}

/// The read-only file of that name in the folder `cache`. One process builds it, and the others wait and use it.
///
/// `build` is given the path to write to, in a folder that only root may enter and that is removed afterwards.
pub fn cached(
    cache: &Path,
    name: &str,
    build: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let path = cache.join(name);
    if path.exists() {
        return Ok(path);
    }
    let _lock = Lock::folder(cache)?;
    if path.exists() {
        return Ok(path);
    }
    let work = cache.join("work");
    remove(&work)?;
    create_dir(&work)?;
    set_mode(&work, 0o700)?;
    let draft = work.join("draft");
    let published = build(&draft).and_then(|()| {
        File::open(&draft).and_then(|file| file.sync_all()).at("write", &draft)?;
        set_mode(&draft, 0o444)?;
        fs::rename(&draft, &path).at("publish", &path)
    });
    published.and(remove(&work)).map(|()| path)
}

/// Sixteen random hexadecimal digits.
pub fn random_name() -> Result<String> {
    let mut random = [0; 8];
    getrandom::fill(&mut random).map_err(io::Error::other).doing("draw a name")?;
    Ok(hex::encode(random))
}

/// Turns away whoever has been waiting until now for an agent that is tied to `file`.
///
/// [`Agent::for_episode`](plumbline_guest::Agent::for_episode) ties one.
pub fn end_episode(file: &Path) -> Result<()> {
    file.parent().map_or(Ok(()), create_dir)?;
    fs::write(file, random_name()?).at("write", file)
}

/// Gives `source` a second name, or copies it when the two lie on different file systems.
pub fn link_or_copy(source: &Path, target: &Path) -> Result<()> {
    match fs::hard_link(source, target) {
        Err(_) if !target.exists() => {
            let folder = target.parent().unwrap_or(Path::new("."));
            let copy = tempfile::NamedTempFile::new_in(folder).at("write in", folder)?;
            fs::copy(source, copy.path()).at("copy", source)?;
            copy.as_file().sync_all().at("write", target)?;
            copy.persist(target).map(drop).at("replace", target)
        }
        _ => Ok(()),
    }
}

#[derive(Serialize, serde::Deserialize)]
struct Versioned<T> {
    format: u32,
    record: T,
}

/// Stores a record with the version of its format.
pub fn write_record<T: Serialize>(path: &Path, record: &T) -> Result<()> {
    let bytes = serde_json::to_vec_pretty(&Versioned { format: FORMAT, record });
    effect("write a record", || publish(path, &bytes.at("encode", path)?, 0o644))
}

/// Reads what [`write_record`] stored, if it is there.
pub fn read_record<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let Some(bytes) = optional(fs::read(path)).at("read", path)? else { return Ok(None) };
    let stored: Versioned<serde_json::Value> = serde_json::from_slice(&bytes).at("decode", path)?;
    if stored.format != FORMAT {
        return Err(Error::refused(
            format!("{} has format {}, which is unknown here", path.display(), stored.format),
            "use the release of plumbline that wrote it",
        ));
    }
    serde_json::from_value(stored.record).map(Some).at("decode", path)
}

/// The SHA-256 of several parts, in hexadecimal. Moving a boundary between parts changes it.
pub fn hash_parts<P: AsRef<[u8]>>(parts: impl IntoIterator<Item = P>) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.as_ref().len() as u64).to_le_bytes());
        hash.update(part);
    }
    hex::encode(hash.finalize())
}

/// The last lines of a log, safe to print on a terminal; empty if there is no log.
pub fn tail(path: &Path, lines: usize) -> String {
    const WINDOW: u64 = 16 * 1024;
    let mut mark = path.metadata().map_or(0, |log| log.len().saturating_sub(WINDOW));
    last_lines(&read_on(path, &mut mark), lines)
}

/// What a log holds from `mark` on, or all of it if it has been started anew since. `mark` moves to its end.
pub fn read_on(path: &Path, mark: &mut u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    let _ = File::open(path).and_then(|mut file| {
        let length = file.metadata()?.len();
        if *mark > length {
            *mark = 0;
        }
        file.seek(SeekFrom::Start(*mark))?;
        file.take(length - *mark).read_to_end(&mut bytes)
    });
    *mark += bytes.len() as u64;
    bytes
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use super::*;

    #[test]
    fn eight_first_uses_build_once_and_a_failed_build_leaves_no_entry() {
        let cache = tempfile::tempdir().unwrap();
        let failed = cached(cache.path(), "entry", |path| {
            fs::write(path, "half").unwrap();
            Err(Error::refused("no", "never"))
        });
        assert!(failed.is_err());
        let builds = AtomicU32::new(0);
        let first_use = || {
            let path = cached(cache.path(), "entry", |path| {
                builds.fetch_add(1, Ordering::Relaxed);
                fs::write(path, "whole").at("write", path)
            });
            assert_eq!(fs::read(path.unwrap()).unwrap(), b"whole");
        };
        std::thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(first_use))));
        assert_eq!(builds.into_inner(), 1);
    }

    #[test]
    fn refuses_a_record_of_a_later_format() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("record.json");
        write_record(&path, &7).unwrap();
        assert_eq!(read_record::<u8>(&path).unwrap(), Some(7));
        fs::write(&path, r#"{"format":2,"record":7}"#).unwrap();
        assert!(read_record::<u8>(&path).unwrap_err().to_string().contains("has format 2"));
    }

    #[test]
    fn a_guest_cannot_send_escape_sequences_through_a_tail() {
        assert_eq!(last_lines(b"one\r\n\r\ntwo\x1b[2J\nthree\x07\n", 2), "two[2J\nthree");
    }

    #[test]
    fn moving_a_boundary_between_parts_changes_the_hash() {
        assert_ne!(hash_parts(["ab", "c"]), hash_parts(["a", "bc"]));
    }
}
