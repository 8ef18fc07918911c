//! Copies into and out of a machine. Each passes through a private folder, in which no link is followed.

use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{fs, io};

use axum::Json;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use plumbline_guest::tree;
use plumbline_runtime::{BackendError, Error, Monitor, Progress, Scratch, causes};

use super::access::{BYTES, Door, line};
use super::call::{Call, apart};
use super::pending::Work;
use super::rejection::{Answer, Rejection};
use crate::api::{Copied, FileQuery};

/// How often a copy out of a guest is measured, since the guest decides how much it sends.
const MEASURE_EVERY: Duration = Duration::from_millis(100);
/// What an entry counts for besides its bytes, so that empty files are bounded too.
const ENTRY_BYTES: u64 = 256;

/// One copy, with the place where it rests on this host.
struct Copy {
    call: Call,
    query: FileQuery,
    staged: PathBuf,
    monitor: Monitor,
    said: mpsc::Receiver<Progress>,
    _scratch: Scratch,
}

/// Ends a copy once nobody waits for its answer.
struct Waiting(Arc<Work>);

impl Drop for Waiting {
    fn drop(&mut self) {
        self.0.monitor.cancel();
    }
}

pub(super) async fn put(call: Call) -> Answer {
    let (body, _waiting) = (call.bytes().await?, Waiting(Arc::clone(&**call.hold())));
    apart(async move || {
        let copy = Copy::new(call)?;
        let Copy { call, query, staged, monitor, .. } = &copy;
        let mut skipped = Vec::new();
        if query.tree {
            let staging = tree::stage(&mut &*body, staged);
            skipped = staging.map_err(|e| Rejection::invalid(copy.reword(&e.to_string())))?.skipped;
        } else {
            fs::write(staged, body).map_err(no_room)?;
        }
        let nameless = query.name.is_none() && staged.is_dir();
        let from = if nameless { staged.join(".") } else { staged.clone() };
        let door = Door::open(call, true, monitor).await?;
        copy.run(door.access().copy_in(&door.context, &door.instance, &from, &query.path)).await?;
        Ok(Json(copy.report(skipped)).into_response())
    })
    .await
}

pub(super) async fn get(call: Call) -> Answer {
    let (limit, _waiting) = (call.limits().body_bytes as u64, Waiting(Arc::clone(&**call.hold())));
    apart(async move || {
        let copy = Copy::new(call)?;
        let Copy { call, query, staged, monitor, .. } = &copy;
        let door = Door::open(call, false, monitor).await?;
        let is_too_large = || size(staged.parent().unwrap_or(staged)) > limit;
        let outgrown = async {
            while !is_too_large() {
                tokio::time::sleep(MEASURE_EVERY).await;
            }
        };
        let copying = door.access().copy_out(&door.context, &door.instance, &query.path, staged);
        let is_whole = tokio::select! {
            copied = copy.run(copying) => copied.map(|()| true)?,
            () = outgrown => false,
        };
        if !is_whole || is_too_large() {
            let reason = format!("the copy is larger than {limit} bytes");
            return Err(Rejection::new(StatusCode::PAYLOAD_TOO_LARGE, reason));
        }
        let body = if query.tree {
            let mut body = line(&copy.report(Vec::new()));
            tree::pack(staged, &mut body).map(|()| body)
        } else if staged.is_dir() {
            return Err(Rejection::invalid("this is a folder; ask for it with `tree=true`"));
        } else {
            fs::read(staged)
        };
        Ok(([(CONTENT_TYPE, BYTES)], body.map_err(no_room)?).into_response())
    })
    .await
}

impl Copy {
    fn new(call: Call) -> Result<Self, Rejection> {
        let query: FileQuery = call.query()?;
        let name = query.name.as_deref().unwrap_or("upload");
        if Path::new(name).file_name().is_none_or(|alone| alone != name)
            || name.len() > 255
            || name.contains('\0')
        {
            return Err(Rejection::invalid("`name` must be one file's name, with no `/` in it"));
        }
        let (listener, said) = mpsc::channel();
        let monitor = Monitor::new(move |progress| drop(listener.send(progress)));
        let scratch = call.scratch()?;
        let staged = scratch.path().join(name);
        Ok(Self { call, query, staged, monitor, said, _scratch: scratch })
    }

    async fn run(
        &self,
        copying: impl Future<Output = Result<(), BackendError>>,
    ) -> Result<(), Rejection> {
        let (hold, time) = (self.call.hold(), self.call.limits().operation_time);
        let failed = |error| Error::from(BackendError::new(self.reword(&causes(&error))));
        tokio::select! {
            copied = copying => Ok(copied.map_err(failed)?),
            () = hold.monitor.cancelled() => Err(Error::Cancelled.into()),
            () = tokio::time::sleep(time) => Err(Rejection::out_of_time(time)),
        }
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

fn no_room(error: io::Error) -> Rejection {
    Rejection::unavailable(format!("the server cannot hold the copy: {}", error.kind()))
}
