//! The copies that stand for bind mounts: which are due, what is recorded of each, and what a start brings back.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::bind_copy::{self, Copier};
use crate::converge::ChangeLog;
use crate::disk::{self, Access};
use crate::failure::{Context, Result, log};
use crate::state::{self, Pass};
use crate::wire::frame::CHUNK;
use crate::wire::{Bind, BindEntries, Plan, SeenBind};

/// It lies in memory, so it says that nothing has been lost since the copies were last brought back.
const RESTORED: &str = "/dev/.binds-restored";
/// Ends the name of a copy's [`Record`].
const RECORD: &str = "json";
/// Ends the name of the stream that is kept of a copy which no start keeps.
const STREAM: &str = "stream";
/// More than the host shows.
const MOST_CONFLICTS: usize = 16;

/// What was last copied to its end.
#[derive(Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) version: String,
    pub(crate) entries: BindEntries,
    /// The size of its largest file, which bounds how much is read to check one.
    pub(crate) largest: u64,
    /// The entries at which a change of the source gave way to one of the workload's.
    pub(crate) conflicts: Vec<String>,
}

impl Record {
    fn load(bind: &Bind) -> Result<Option<Self>> {
        let path = file(bind, RECORD)?;
        if disk::inspect(&path)?.is_none() {
            return Ok(None);
        }
        serde_json::from_slice(&fs::read(&path)?).context(path.display())
    }

    /// What stands at each of `paths` of the copy, if anything does.
    fn found<'a>(
        &self,
        bind: &Bind,
        paths: impl Iterator<Item = &'a String>,
    ) -> Result<BindEntries> {
        let top = bind_copy::top(bind, &self.entries);
        let mut found = BindEntries::new();
        for relative in paths {
            let seen = bind_copy::see(&bind_copy::below(&top, relative), self.largest)?;
            found.extend(seen.map(|seen| (relative.clone(), seen)));
        }
        Ok(found)
    }

    fn is_intact(&self, bind: &Bind) -> Result<bool> {
        Ok(self.found(bind, self.entries.keys())? == self.entries)
    }
}

fn file(bind: &Bind, extension: &str) -> Result<PathBuf> {
    let (name, _) = disk::copy_hashing(bind.path.as_bytes(), io::sink())?;
    Ok(state::file("binds").join(name).with_extension(extension))
}

/// Brings one copy up to date. `stream` is called only if something may have to be written.
pub(crate) fn ensure<R: Read>(
    bind: &Bind,
    plan: &Plan,
    pass: &mut Pass,
    stream: impl FnOnce() -> Result<R>,
) -> Result {
    let earlier = Record::load(bind)?;
    if earlier.is_some() && plan.is_placed_once(&bind.path) {
        return Ok(());
    }
    if let Some(earlier) = &earlier
        && earlier.version == bind.version
        && (!bind.read_only || earlier.is_intact(bind)?)
    {
        return Ok(());
    }
    state::make_folder()?;
    let mut stream = stream()?;
    pass.changes.push(format!("copied {}", bind.path));
    let change_log = &mut pass.change_log;
    change_log.keep(&file(bind, RECORD)?);
    if !disk::is_volatile(Path::new(&bind.path)) {
        return copy(bind, plan, earlier, Some(change_log), stream);
    }
    let kept = file(bind, STREAM)?;
    change_log.keep(&kept);
    disk::replace(&kept, Access::root(0o600), |file| Ok(io::copy(&mut stream, file)?))?;
    copy(bind, plan, earlier, Some(change_log), File::open(kept)?)
}

fn copy(
    bind: &Bind,
    plan: &Plan,
    earlier: Option<Record>,
    change_log: Option<&mut ChangeLog>,
    stream: impl Read,
) -> Result {
    let stream = BufReader::with_capacity(CHUNK, stream);
    let record = Copier::new(bind, plan, earlier, change_log)?
        .run(stream)
        .context(format_args!("copy {}", bind.path))?;
    let bytes = serde_json::to_vec(&record)?;
    disk::ensure(&file(bind, RECORD)?, &bytes, Access::root(0o600)).map(drop)
}

/// Whether what was last copied is another version than that of `bind`.
pub(crate) fn is_outdated(bind: &Bind) -> Result<bool> {
    Ok(Record::load(bind)?.is_some_and(|record| record.version != bind.version))
}

/// Brings back, once after each start, the copies that lay in memory.
pub(crate) fn restore(plan: &Plan) {
    if File::create_new(RESTORED).is_err() {
        return;
    }
    for bind in &plan.binds {
        if let Some(Ok(stream)) = log(file(bind, STREAM)).map(File::open) {
            log(copy(bind, plan, None, None, stream));
        }
    }
}

pub(crate) fn see(plan: &Plan) -> Result<BTreeMap<String, SeenBind>> {
    let mut all = BTreeMap::new();
    for bind in &plan.binds {
        let Some(record) = Record::load(bind)? else { continue };
        let is_checked = bind.read_only && !plan.is_placed_once(&bind.path);
        let checked = if is_checked { record.entries.keys() } else { Default::default() };
        let found = record.found(bind, checked)?;
        let disputed = record.found(bind, record.conflicts.iter())?;
        let is_open = |path: &&String| {
            disputed.get(*path).map(|it| &it.content)
                != record.entries.get(*path).map(|it| &it.content)
        };
        let conflicts = record.conflicts.iter().filter(is_open).take(MOST_CONFLICTS);
        let whole =
            |path: &String| bind_copy::below(Path::new(&bind.path), path).display().to_string();
        let conflicts = conflicts.map(whole).collect();
        all.insert(bind.path.clone(), SeenBind { version: record.version, found, conflicts });
    }
    Ok(all)
}
