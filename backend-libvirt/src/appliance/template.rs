//! Saved appliances in the cache: the memory and the disk of one that has just booted, for each kind of machine.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::error::{Context, Result};
use crate::files;

const MEMORY: &str = "memory.qcow2";
const DISK: &str = "root.qcow2";
const DRAFT: &str = "draft-";
/// Each takes about as much room as an appliance has in use after its boot.
const MOST_KEPT: usize = 8;
/// A draft that is this old has lost its process.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Template {
    folder: PathBuf,
}

impl Template {
    /// The name of the snapshot in its file of memory.
    pub(crate) const TAG: &str = "template";

    /// The template for machines that have all of `traits` in common, whether or not it has been made.
    pub(crate) fn new(cache: &Path, traits: &[String]) -> Self {
        Self { folder: cache.join("templates").join(files::hash_parts(traits)) }
    }

    /// Whether it has been made. If so, it now counts as recently used.
    pub(crate) fn claim(&self) -> bool {
        let touch = |folder: File| drop(folder.set_modified(SystemTime::now()));
        File::open(&self.folder).map(touch).is_ok()
    }

    pub(crate) fn memory(&self) -> PathBuf {
        self.folder.join(MEMORY)
    }

    pub(crate) fn disk(&self) -> PathBuf {
        self.folder.join(DISK)
    }

    /// Makes it from copies of these files. Of two processes that do so at once, the first one wins.
    pub(crate) fn publish(&self, memory: &Path, disk: &Path) -> Result<()> {
        let all = self.folder.parent().unwrap_or(&self.folder);
        files::create_dir(all)?;
        let draft = tempfile::Builder::new().prefix(DRAFT).tempdir_in(all).at("write in", all)?;
        // A clone's memory layout is its template's, which no other user should learn.
        files::set_mode(draft.path(), 0o700)?;
        for (source, name) in [(memory, MEMORY), (disk, DISK)] {
            let copy = draft.path().join(name);
            fs::copy(source, &copy).at("copy", source)?;
            File::open(&copy).and_then(|file| file.sync_all()).at("write", &copy)?;
        }
        match fs::rename(draft.path(), &self.folder) {
            Err(_) if self.folder.exists() => {}
            renamed => renamed.at("publish", &self.folder)?,
        }
        evict(all)
    }

    pub(crate) fn discard(&self) -> Result<()> {
        files::remove(&self.folder)
    }
}

fn evict(all: &Path) -> Result<()> {
    let age = |path: PathBuf| {
        Some((path.metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default(), path))
    };
    let is_draft =
        |path: &Path| path.file_name().is_some_and(|it| it.to_string_lossy().starts_with(DRAFT));
    let (drafts, mut made): (Vec<_>, Vec<_>) =
        files::list(all)?.into_iter().filter_map(age).partition(|(_, path)| is_draft(path));
    made.sort();
    let abandoned = drafts.iter().filter(|(age, _)| *age > ABANDONED_AFTER);
    abandoned.chain(made.iter().skip(MOST_KEPT)).try_for_each(|(_, path)| files::remove(path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_recently_used_goes_first_and_a_second_maker_changes_nothing() {
        let cache = tempfile::tempdir().unwrap();
        let source = cache.path().join("source");
        let template = |number: usize| Template::new(cache.path(), &[number.to_string()]);
        let publish = |number: usize, text: &str| {
            fs::write(&source, text).unwrap();
            template(number).publish(&source, &source).unwrap();
        };
        for number in 0..MOST_KEPT {
            publish(number, "first");
            let long_ago = SystemTime::UNIX_EPOCH + Duration::from_secs(number as u64);
            File::open(template(number).folder).unwrap().set_modified(long_ago).unwrap();
        }
        assert!(template(0).claim());
        publish(0, "second");
        publish(MOST_KEPT, "first");
        assert_eq!(fs::read_to_string(template(0).memory()).unwrap(), "first");
        assert!(!template(1).claim() && template(2).claim());
        assert_eq!(files::list(&cache.path().join("templates")).unwrap().len(), MOST_KEPT);
    }
}
