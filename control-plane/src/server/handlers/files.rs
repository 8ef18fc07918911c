//! Copies into and out of a machine. Each passes through a private folder, in which no link is followed.

use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;
use std::{fs, io};

use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use plumbline_guest::tree;
use plumbline_runtime::{self as runtime, BackendError, Monitor, Progress, Scratch};
use plumbline_service::{Error, ErrorKind, Machines, Result};

use super::machines::{BYTES, line};
use crate::api::{Copied, FileQuery};
use crate::server::call::{Answer, Call, json};

/// How often a copy out of a guest is measured, since the guest decides how much it sends.
const MEASURE_EVERY: Duration = Duration::from_millis(100);
/// What an entry counts for besides its bytes, so that empty files are bounded too.
const ENTRY_BYTES: u64 = 256;

/// One copy, with the place where it rests on this host.
struct Copy {
    query: FileQuery,
    staged: PathBuf,
    monitor: Monitor,
    said: mpsc::Receiver<Progress>,
    _scratch: Scratch,
}

/// Ends a copy once nobody waits for its answer.
struct CancelOnDrop(Monitor);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

pub(crate) async fn put(call: Call) -> Answer {
    let body = call.bytes().await?;
    let _waiting = CancelOnDrop(call.monitor.clone());
    call.run(async move |call| {
        let copy = Copy::new(call)?;
        let Copy { query, staged, monitor, .. } = &copy;
        let mut skipped = Vec::new();
        if query.tree {
            let staging = tree::stage(&mut &*body, staged);
            skipped = staging.map_err(|e| Error::invalid(copy.reword(&e.to_string())))?.skipped;
        } else {
            fs::write(staged, body).map_err(no_room)?;
        }
        let nameless = query.name.is_none() && staged.is_dir();
        let from = if nameless { staged.join(".") } else { staged.clone() };
        copy.run(call.service.copy_in(&call.machine()?, &from, &query.path, monitor)).await?;
        json(copy.report(skipped))
    })
    .await
}

pub(crate) async fn get(call: Call) -> Answer {
    let limit = call.limits.body_bytes as u64;
    let _waiting = CancelOnDrop(call.monitor.clone());
    call.run(async move |call| {
        let copy = Copy::new(call)?;
        let Copy { query, staged, monitor, .. } = &copy;
        let is_too_large = || size(staged.parent().unwrap_or(staged)) > limit;
        let outgrown = async {
            while !is_too_large() {
                tokio::time::sleep(MEASURE_EVERY).await;
            }
        };
        let machine = call.machine()?;
        let copying = call.service.copy_out(&machine, &query.path, staged, monitor);
        let is_whole = tokio::select! {
            copied = copy.run(copying) => copied.map(|()| true)?,
            () = outgrown => false,
        };
        if !is_whole || is_too_large() {
            return Err(Error::new(
                ErrorKind::TooLarge,
                format!("the copy is larger than {limit} bytes"),
            ));
        }
        let body = if query.tree {
            let mut body = line(&copy.report(Vec::new()));
            tree::pack(staged, &mut body).map(|()| body)
        } else if staged.is_dir() {
            return Err(Error::invalid("this is a folder; ask for it with `tree=true`"));
        } else {
            fs::read(staged)
        };
        Ok(([(CONTENT_TYPE, BYTES)], body.map_err(no_room)?).into_response())
    })
    .await
}

impl Copy {
    fn new(call: &Call) -> Result<Self> {
        let query: FileQuery = call.query()?;
        let name = query.name.as_deref().unwrap_or("upload");
        if Path::new(name).file_name().is_none_or(|alone| alone != name)
            || name.len() > 255
            || name.contains('\0')
        {
            return Err(Error::invalid("`name` must be one file's name, with no `/` in it"));
        }
        let (listener, said) = mpsc::channel();
        let monitor = call.monitor.reporting_to(move |progress| drop(listener.send(progress)));
        let scratch = call.service.runtime().scratch()?;
        let staged = scratch.path().join(name);
        Ok(Self { query, staged, monitor, said, _scratch: scratch })
    }

    async fn run(&self, copying: impl Future<Output = Result<()>>) -> Result<()> {
        let copied = tokio::select! {
            copied = copying => copied,
            () = self.monitor.cancelled() => Err(runtime::Error::Cancelled.into()),
        };
        copied.map_err(|error| match error.kind {
            ErrorKind::Refused => BackendError::new(self.reword(&error.problem.detail)).into(),
            _ => error,
        })
    }

    fn report(&self, mut skipped: Vec<String>) -> Copied {
        skipped.extend(self.said.try_iter().filter_map(|progress| match progress {
            Progress::Message(message) => Some(message),
            _ => None,
        }));
        Copied { skipped: skipped.iter().map(|entry| self.reword(entry)).collect() }
    }

    /// The caller knows the files by their path in the machine, and not by the one here.
    fn reword(&self, text: &str) -> String {
        text.replace(&*self.staged.to_string_lossy(), &self.query.path)
    }
}

fn size(path: &Path) -> u64 {
    match path.symlink_metadata() {
        Ok(metadata) if metadata.is_dir() => {
            let entries = fs::read_dir(path).into_iter().flatten().flatten();
            entries.map(|entry| ENTRY_BYTES + size(&entry.path())).sum()
        }
        Ok(metadata) => metadata.len(),
        Err(_) => 0,
    }
}

fn no_room(error: io::Error) -> Error {
    Error::unavailable(format!("the server cannot hold the copy: {}", error.kind()))
}
