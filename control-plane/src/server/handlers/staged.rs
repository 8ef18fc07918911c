//! Copies for a machine that takes no stream: one of a third party's backend, or with an earlier release's agent.
//! Each rests in a private folder of the server's, in which no link is followed.

use std::fs;
use std::io;
use std::path::Path;
use std::time::Duration;

use plumbline_guest::tree::{self, Format};
use plumbline_runtime::{BackendError, Monitor, Progress};
use plumbline_service::{Error, ErrorKind, Machines, Result};
use tokio::io::{AsyncRead, AsyncWrite, copy};

use crate::server::call::Call;

/// How often a copy out of a guest is measured, since the guest decides how much it sends.
const MEASURE_EVERY: Duration = Duration::from_millis(100);
/// What an entry counts for besides its bytes, so that empty files are bounded too.
const ENTRY_BYTES: u64 = 256;

pub(super) async fn copy_in(
    call: &Call,
    mut tree: impl AsyncRead + Unpin,
    name: &str,
    to: &str,
    monitor: &Monitor,
) -> Result<()> {
    let scratch = call.service.runtime().scratch()?;
    let staged = scratch.path().join(name.trim_end_matches("/."));
    let (mut stream, staging) = tree::staging(&staged).map_err(no_room)?;
    // If either end fails, the staging says so.
    let _ = copy(&mut tree, &mut stream).await;
    drop(stream);
    let copied = staging.await.map_err(|error| match error.kind() {
        io::ErrorKind::StorageFull => no_room(error),
        _ => Error::invalid(reword(&error.to_string(), &staged, to)),
    })?;
    for note in copied.skipped {
        monitor.report(Progress::Message(reword(&note, &staged, to)));
    }
    let from = scratch.path().join(name);
    let copied = call.service.copy_in(&call.machine()?, &from, to, monitor).await;
    copied.map_err(|error| reworded(error, &staged, to))
}

pub(super) async fn copy_out(
    call: &Call,
    from: &str,
    format: Format,
    mut tree: impl AsyncWrite + Unpin,
    monitor: &Monitor,
) -> Result<()> {
    let limit = call.limits.body_bytes as u64;
    let scratch = call.service.runtime().scratch()?;
    let staged = scratch.path().join("download");
    let is_too_large = || size(scratch.path()) > limit;
    let outgrown = async {
        while !is_too_large() {
            tokio::time::sleep(MEASURE_EVERY).await;
        }
    };
    let machine = call.machine()?;
    let is_whole = tokio::select! {
        copied = call.service.copy_out(&machine, from, &staged, monitor) => {
            copied.map(|()| true).map_err(|error| reworded(error, &staged, from))?
        }
        () = outgrown => false,
    };
    if !is_whole || is_too_large() {
        let reason = format!("the copy is larger than {limit} bytes");
        return Err(Error::new(ErrorKind::TooLarge, reason));
    }
    let (mut stream, packing) = tree::packing(&staged, format).map_err(no_room)?;
    let sending = async move { copy(&mut stream, &mut tree).await };
    tokio::try_join!(packing, sending).map(drop).map_err(no_room)
}

fn reworded(error: Error, staged: &Path, path: &str) -> Error {
    match error.kind {
        ErrorKind::Refused => BackendError::new(reword(&error.problem.detail, staged, path)).into(),
        _ => error,
    }
}

/// The caller knows the files by their path in the machine, and not by the one here.
fn reword(text: &str, staged: &Path, path: &str) -> String {
    text.replace(&*staged.to_string_lossy(), path)
}

fn size(folder: &Path) -> u64 {
    let mut total = 0_u64;
    let mut unvisited = vec![folder.to_owned()];
    while let Some(folder) = unvisited.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let Ok(found) = entry.metadata() else { continue };
            let bytes = if found.is_dir() { 0 } else { found.len() };
            total = total.saturating_add(ENTRY_BYTES + bytes);
            if found.is_dir() {
                unvisited.push(entry.path());
            }
        }
    }
    total
}

fn no_room(error: io::Error) -> Error {
    Error::unavailable(format!("the server cannot hold the copy: {}", error.kind()))
}
