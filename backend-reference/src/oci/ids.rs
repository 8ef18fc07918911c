//! The block of the host's user and group ids that a range's containers have in place of 0 to 65535.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, lchown};
use std::path::{Path, PathBuf};

use plumbline_node::files::{self, Lock};
use plumbline_node::{Context, Error, Result};
use rustix::fs::{OFlags, XattrFlags, lgetxattr, lsetxattr};
use serde::{Deserialize, Serialize};

const CAPABILITIES: &str = "security.capability";
const SIZE: u32 = 1 << 16;
/// Above the users of ranges' helpers, and below those that systemd keeps for foreign images.
const ALL: std::ops::Range<u32> = 0x7800_0000..0x7ffe_0000;

/// A block, by the id that its root has on the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct IdBlock(pub(super) u32);

impl IdBlock {
    /// The ids of a container that has no user namespace.
    pub(super) const HOSTS_OWN: Self = Self(0);

    /// One that is not `taken`. State folders cannot consult each other, so each search starts where `seed` says.
    pub(super) fn free(seed: u32, taken: &BTreeSet<Self>) -> Result<Self> {
        let all = ALL.step_by(SIZE as usize).map(Self);
        let count = all.len();
        let mut candidates = all.cycle().skip(seed as usize % count).take(count);
        candidates.find(|it| !taken.contains(it)).ok_or_else(|| {
            let problem = format!("a state folder holds at most {count} ranges of containers");
            Error::refused(problem, "destroy one, or use another folder")
        })
    }

    /// Its highest id.
    pub(super) fn last(self) -> u32 {
        if self == Self::HOSTS_OWN { i32::MAX.cast_unsigned() } else { self.0 + SIZE - 1 }
    }

    /// How podman is asked for it. With the whole block spelt out, it looks for no ids in /etc/subuid.
    pub(super) fn user_namespace(self) -> Option<String> {
        if self == Self::HOSTS_OWN {
            return None;
        }
        let map = format!("0:{}:{SIZE}", self.0);
        Some(format!("auto:size={SIZE},uidmapping={map},gidmapping={map}"))
    }

    /// Fails unless the process with this folder in /proc has the block.
    pub(super) fn require_of(self, process: &Path) -> Result<()> {
        let path = process.join("uid_map");
        let map = fs::read_to_string(&path).at("read", &path)?;
        let wanted = [0, self.0, SIZE].map(|number| number.to_string());
        if self == Self::HOSTS_OWN || map.split_whitespace().eq(&wanted) {
            return Ok(());
        }
        let problem = "the engine did not give the container its range's user namespace";
        Err(Error::refused(problem, "use podman 4.3 or later"))
    }

    /// Moves the owners of `folder` and all in it into this block, from whichever they are in.
    ///
    /// The folder itself comes last, and so says whether this has been done.
    pub(super) fn adopt(self, folder: &Path) -> Result<()> {
        let _one_at_a_time = Lock::folder(folder.parent().unwrap_or(folder))?;
        let owner = folder.metadata().at("inspect", folder)?.uid();
        if self.moved(owner) == owner {
            return Ok(());
        }
        self.adopt_contents(folder)?;
        self.adopt_one(folder).map(drop)
    }

    /// The same for what is in `folder`, whoever owns that.
    ///
    /// A guest may have nested folders deeper than a path can name, so one folder is open at a time.
    pub(super) fn adopt_contents(self, folder: &Path) -> Result<()> {
        let open = |path: &Path| {
            let mut options = File::options();
            options.read(true).custom_flags(OFlags::NOFOLLOW.bits().cast_signed());
            let opened = options.open(path).at("walk", folder)?;
            let inode = opened.metadata().at("walk", folder)?.ino();
            Ok::<_, Error>((opened, inode))
        };
        let inside = |open: &File| PathBuf::from(format!("/proc/self/fd/{}", open.as_raw_fd()));
        let names = |open: &File| -> Result<Vec<OsString>> {
            let entries = files::list(&inside(open))?.into_iter();
            Ok(entries.filter_map(|it| Some(it.file_name()?.to_owned())).collect())
        };
        let (mut here, inode) = open(folder)?;
        let mut levels = vec![(inode, names(&here)?)];
        while let Some((_, waiting)) = levels.last_mut() {
            if let Some(name) = waiting.pop() {
                let path = inside(&here).join(name);
                if self.adopt_one(&path)?.is_dir() {
                    let (below, inode) = open(&path)?;
                    levels.push((inode, names(&below)?));
                    here = below;
                }
                continue;
            }
            levels.pop();
            let Some((expected, _)) = levels.last() else { break };
            let (above, inode) = open(&inside(&here).join(".."))?;
            if inode != *expected {
                return Err(io::Error::other("a folder was moved meanwhile")).at("walk", folder);
            }
            here = above;
        }
        Ok(())
    }

    fn adopt_one(self, path: &Path) -> Result<fs::Metadata> {
        let found = path.symlink_metadata().at("inspect", path)?;
        let user = self.moved(found.uid());
        let group = self.moved(found.gid());
        if (user, group) == (found.uid(), found.gid()) {
            return Ok(found);
        }
        let capabilities = if found.is_file() { capabilities_of(path) } else { None };
        lchown(path, Some(user), Some(group)).at("change the owner of", path)?;
        // A change of owner clears both of these.
        if found.is_file() && found.mode() & 0o6000 != 0 {
            files::set_mode(path, found.mode() & 0o7777)?;
        }
        if let Some(value) = capabilities {
            lsetxattr(path, CAPABILITIES, &value, XattrFlags::empty())
                .at("keep the capabilities of", path)?;
        }
        Ok(found)
    }

    /// The id in this block that stands for `id` of another.
    pub(super) fn moved(self, id: u32) -> u32 {
        if id < SIZE || ALL.contains(&id) { self.0 + id % SIZE } else { id }
    }
}

/// A file's capabilities in revision 2 of their format, which names no root and so holds in every block.
fn capabilities_of(file: &Path) -> Option<[u8; 20]> {
    let mut value = [0; 24];
    lgetxattr(file, CAPABILITIES, &mut value).ok()?;
    value[3] = 2;
    value.first_chunk().copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn owners_are_moved_at_a_depth_that_no_path_can_name() {
        let folder = tempfile::tempdir().unwrap();
        let run = |script: &str| {
            let mut shell = std::process::Command::new("sh");
            let ran = shell.args(["-ec", script]).current_dir(&folder).output().unwrap();
            assert!(ran.status.success(), "{ran:?}");
            String::from_utf8(ran.stdout).unwrap()
        };
        run(r#"p=$(printf 'd/%.0s' $(seq 1000)); mkdir t; touch t/f z; ln -s / t/up
            for i in 1 2 3; do mkdir -p u/$p; mv t u/$p; mv u t; done"#);
        IdBlock(ALL.start).adopt_contents(folder.path()).unwrap();
        let owners = run(r"find . -mindepth 1 -printf '%U\n' | uniq; rm -r t");
        assert_eq!(owners, format!("{}\n", ALL.start));
    }

    #[test]
    fn no_block_is_given_out_twice_and_the_last_one_is_the_end() {
        let mut taken = BTreeSet::new();
        while let Ok(block) = IdBlock::free(2000, &taken) {
            assert!(ALL.contains(&block.0) && ALL.contains(&(block.0 + SIZE - 1)));
            assert!(taken.insert(block));
        }
        assert_eq!(taken.len(), 2046);
    }
}
