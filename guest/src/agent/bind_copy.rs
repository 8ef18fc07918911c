//! Writes the copy that stands for one bind mount.
//!
//! The first copy hides all else at its place, as a mount would. A later one of a writable bind changes only what has
//! changed in the source and not in the guest.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read, Take};
use std::os::unix::fs::{lchown, symlink};
use std::path::{Path, PathBuf};

use crate::binds::Record;
use crate::converge::ChangeLog;
use crate::disk::{self, Access};
use crate::failure::{Context, Failure, Result};
use crate::users::Users;
use crate::wire::{Bind, BindEntries, BindEntry, Content, Plan};
use crate::{container, paths, state, volumes};

/// The folder at the top of a volume that takes what a copy hides in it. A volume outlives the copy.
const HIDDEN: &str = ".plumbline-hidden";
/// How much larger than any copied file one may be and still be read.
const SLACK: u64 = 16 * 1024 * 1024;

/// Where the copy stands. Like a mount, that of a folder follows a link to a folder, such as /var/run.
pub(crate) fn top(bind: &Bind, entries: &BindEntries) -> PathBuf {
    let is_folder = entries.get("").is_some_and(|it| it.content == Content::Folder);
    match fs::canonicalize(&bind.path) {
        Ok(real) if is_folder && real.is_dir() => real,
        _ => bind.path.clone().into(),
    }
}

pub(crate) fn below(top: &Path, relative: &str) -> PathBuf {
    if relative.is_empty() { top.to_owned() } else { top.join(relative) }
}

/// What stands at `path`. A file that is far beyond `largest` is not read.
pub(crate) fn see(path: &Path, largest: u64) -> Result<Option<BindEntry>> {
    let Some(found) = disk::inspect(path)? else { return Ok(None) };
    let content = if found.is_dir() {
        Content::Folder
    } else if found.is_symlink() {
        Content::Link(fs::read_link(path)?.to_string_lossy().into_owned())
    } else {
        disk::digest(path, largest.saturating_add(SLACK)).map_or(Content::Other, Content::File)
    };
    Ok(Some(BindEntry { content, mode: Access::of(&found).mode }))
}

pub(crate) struct Copier<'a> {
    bind: &'a Bind,
    earlier: Option<Record>,
    /// `None` for a copy that is only brought back, before any service has started.
    change_log: Option<&'a mut ChangeLog>,
    /// The workload's user and group.
    owner: (u32, u32),
    /// The volume that the copy lies in.
    volume: Option<&'a Path>,
    /// The folder in that volume that has taken what this copy hides.
    hidden: Option<PathBuf>,
    top: PathBuf,
    largest: u64,
    conflicts: BTreeSet<String>,
}

impl<'a> Copier<'a> {
    pub(crate) fn new(
        bind: &'a Bind,
        plan: &'a Plan,
        earlier: Option<Record>,
        change_log: Option<&'a mut ChangeLog>,
    ) -> Result<Self> {
        let user = match &bind.user {
            Some(user) => user.clone(),
            None => container::image_user()?.unwrap_or_default(),
        };
        // A workload whose user does not exist fails to start, and says so.
        let owner = Users::as_an_image_states(&user).map_or((0, 0), |(it, _)| (it.uid, it.gid));
        let volumes = plan.volumes.iter().map(|volume| Path::new(&volume.path));
        Ok(Self {
            bind,
            owner,
            volume: volumes.filter(|it| Path::new(&bind.path).starts_with(it)).max(),
            hidden: None,
            top: PathBuf::new(),
            largest: earlier.as_ref().map_or(0, |it| it.largest),
            conflicts: earlier.iter().flat_map(|it| it.conflicts.clone()).collect(),
            earlier,
            change_log,
        })
    }

    fn note(&mut self, path: &Path) -> Result {
        self.change_log.as_mut().map_or(Ok(()), |change_log| change_log.note(path))
    }

    pub(crate) fn run(mut self, mut stream: impl Read) -> Result<Record> {
        let mut listing = Vec::new();
        block(&mut stream)?.read_to_end(&mut listing)?;
        let entries: BindEntries = serde_json::from_slice(&listing)?;
        self.top = top(self.bind, &entries);
        let named = Path::new(&self.bind.path);
        paths::check_way(&if self.top == named { named.to_owned() } else { named.join("*") })?;
        fs::create_dir_all(self.top.parent().unwrap_or(&self.top))?;
        match self.earlier.as_ref().map(|it| it.entries.clone()) {
            None => self.hide_the_rest(&entries)?,
            Some(earlier) => self.take_away(&earlier, &entries)?,
        }
        for (relative, entry) in &entries {
            if matches!(entry.content, Content::File(_)) {
                let mut bytes = block(&mut stream)?;
                self.largest = self.largest.max(bytes.limit());
                self.place(relative, entry, &mut bytes).context(relative)?;
                io::copy(&mut bytes, &mut io::sink())?;
            } else {
                self.place(relative, entry, io::empty()).context(relative)?;
            }
        }
        // The end of the input belongs to this stream, and not to the next.
        io::copy(&mut stream, &mut io::sink())?;
        let conflicts = self.conflicts.into_iter().collect();
        Ok(Record { version: self.bind.version.clone(), entries, largest: self.largest, conflicts })
    }

    /// Hides all in the folder that the source lacks, but for what is mounted or placed there.
    fn hide_the_rest(&mut self, entries: &BindEntries) -> Result {
        if entries.get("").is_none_or(|it| it.content != Content::Folder) || !self.top.is_dir() {
            return Ok(());
        }
        let holes = self
            .bind
            .holes
            .iter()
            .filter_map(|it| Path::new(it).strip_prefix(&self.bind.path).ok());
        let mut spared: Vec<_> = holes.map(|hole| self.top.join(hole)).collect();
        spared.extend(volumes::mounts()?.into_iter().map(|mount| mount.path));
        spared.push(state::file(""));
        let mut waiting = vec![self.top.clone()];
        while let Some(folder) = waiting.pop() {
            for child in fs::read_dir(&folder)?.collect::<io::Result<Vec<_>>>()? {
                let path = child.path();
                let is_planned = path
                    .strip_prefix(&self.top)?
                    .to_str()
                    .is_some_and(|it| entries.contains_key(it));
                if spared.contains(&path) {
                    continue;
                }
                if child.file_type()?.is_dir()
                    && (is_planned || spared.iter().any(|it| it.starts_with(&path)))
                {
                    waiting.push(path);
                } else if !is_planned {
                    self.hide(&path).context(path.display())?;
                }
            }
        }
        Ok(())
    }

    fn hide(&mut self, path: &Path) -> Result {
        let Some(volume) = self.volume else { return remove(path) };
        let hidden = match &self.hidden {
            Some(hidden) => hidden,
            None => {
                let all = volume.join(HIDDEN);
                paths::check_way(&all.join("*"))?;
                fs::create_dir_all(&all)?;
                self.hidden.insert(tempfile::Builder::new().prefix("").tempdir_in(all)?.keep())
            }
        };
        let kept = hidden.join(path.strip_prefix("/")?);
        fs::create_dir_all(kept.parent().unwrap_or(hidden))?;
        Ok(fs::rename(path, kept)?)
    }

    /// Removes what the source has lost, the deepest first.
    fn take_away(&mut self, earlier: &BindEntries, entries: &BindEntries) -> Result {
        for (relative, old) in earlier.iter().rev().filter(|(it, _)| !entries.contains_key(*it)) {
            let path = below(&self.top, relative);
            if !self.leads_to(&path) {
                continue;
            }
            match see(&path, self.largest)?.map(|it| it.content) {
                None => {}
                // One that the workload has put something into stays.
                Some(Content::Folder) => {
                    self.note(&path)?;
                    let _ = fs::remove_dir(&path);
                }
                Some(found) if self.bind.read_only || found == old.content => {
                    self.note(&path)?;
                    fs::remove_file(&path)?;
                }
                Some(_) => drop(self.conflicts.insert(relative.clone())),
            }
        }
        Ok(())
    }

    /// Whether all between the top and `path` are folders. A link there would have root write wherever it points.
    fn leads_to(&self, path: &Path) -> bool {
        let mut between = path.ancestors().skip(1).take_while(|it| it.starts_with(&self.top));
        between.all(|it| fs::symlink_metadata(it).is_ok_and(|found| found.is_dir()))
    }

    fn place(&mut self, relative: &str, entry: &BindEntry, bytes: impl Read) -> Result {
        let path = below(&self.top, relative);
        // Once a writable copy stands, the workload's changes to it come first.
        let shared = if self.bind.read_only { None } else { self.earlier.as_ref() };
        let copied = shared.map(|earlier| earlier.entries.get(relative));
        if copied == Some(Some(entry)) {
            return Ok(());
        }
        if !self.leads_to(&path) {
            self.conflicts.insert(relative.to_owned());
            return Ok(());
        }
        let found = see(&path, self.largest)?.map(|it| it.content);
        let is_right = found.as_ref() == Some(&entry.content);
        if let Some(copied) = copied
            && !is_right
            && (found.as_ref() != copied.map(|it| &it.content)
                || found == Some(Content::Folder) && fs::read_dir(&path)?.next().is_some())
        {
            self.conflicts.insert(relative.to_owned());
            return Ok(());
        }
        self.conflicts.remove(relative);
        let has_its_mode =
            disk::inspect(&path)?.is_some_and(|it| Access::of(&it).mode == entry.mode);
        if !is_right || !has_its_mode {
            self.note(&path)?;
        }
        match (&found, &entry.content) {
            (None, _) => {}
            _ if is_right => {}
            (Some(Content::Folder), _) if relative.is_empty() => {
                return Err(Failure(
                    "a folder of the guest's is there, and a file cannot replace it".into(),
                ));
            }
            _ if self.earlier.is_none() && self.volume.is_some() => self.hide(&path)?,
            // It is replaced in one step, and an engine may have mounted it.
            (Some(Content::File(_)), Content::File(_)) => {}
            _ => remove(&path)?,
        }
        self.write(&path, entry, is_right, bytes)
    }

    /// With `is_there`, only the owner and the mode may be wrong.
    fn write(&self, path: &Path, entry: &BindEntry, is_there: bool, bytes: impl Read) -> Result {
        // What is read-only is root's, unless only its owner could then read it.
        let (uid, gid) =
            if self.bind.read_only && entry.mode & 0o004 != 0 { (0, 0) } else { self.owner };
        let access = Access { uid, gid, mode: entry.mode };
        match &entry.content {
            Content::Folder => {
                fs::create_dir_all(path)?;
                Ok(access.apply(&disk::open_folder(path)?)?)
            }
            Content::Link(text) => {
                if !is_there {
                    symlink(text, path)?;
                }
                Ok(lchown(path, Some(uid), Some(gid))?)
            }
            Content::File(_)
                if is_there && disk::inspect(path)?.is_some_and(|it| Access::of(&it) == access) =>
            {
                Ok(())
            }
            // Written afresh even for a change of mode, which would also reach its hard links.
            Content::File(planned) => disk::replace(path, access, |file: &mut File| {
                let (digest, _) = disk::copy_hashing(bytes, file)?;
                if digest == *planned {
                    Ok(())
                } else {
                    Err(Failure("its content is not what was planned".into()))
                }
            }),
            Content::Other => Err(Failure("it is neither a file, a folder nor a link".into())),
        }
    }
}

fn block<R: Read>(stream: &mut R) -> io::Result<Take<&mut R>> {
    let mut size = [0; 8];
    stream.read_exact(&mut size)?;
    Ok(stream.take(u64::from_be_bytes(size)))
}

fn remove(path: &Path) -> Result {
    let is_folder = fs::symlink_metadata(path)?.is_dir();
    Ok(if is_folder { fs::remove_dir_all(path) } else { fs::remove_file(path) }?)
}
