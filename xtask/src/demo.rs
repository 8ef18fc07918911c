//! The example range, from nothing to real guests and back to nothing.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::repo::Repo;
use crate::setup::{self, Need};
use crate::shell::{Run, as_root};

const TOUR: [&str; 3] = [
    "apply examples/lab.sdl.yaml --yes",
    "exec lab client-1 -- wget -qO- http://web/",
    "verify lab",
];
const DESTROY: &str = "destroy lab --yes";

pub(crate) fn run(repo: &Repo) -> Result<()> {
    setup::ensure(&[Need::Build, Need::Guests])?;
    repo.cargo("build --locked --package plumbline").run()?;

    // Ctrl-C still stops the command that is running; this process outlives it, to destroy the range.
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&interrupted))?;
    }

    let folder = tempfile::Builder::new().prefix("plumbline-demo-").tempdir()?.keep();
    let binary = repo.target.join("debug/plumbline");
    let state = folder.join("state");
    let plumbline = |words: &str| {
        eprintln!("\n$ plumbline {words}");
        as_root(&binary)
            .arg("--state")
            .arg(&state)
            .args(words.split(' '))
            .current_dir(&repo.root)
            .run()
    };

    let toured = tour(plumbline, &interrupted);
    let cleaned = destroy(plumbline, &interrupted).and_then(|()| remove(&folder));
    if let (Err(error), Err(_)) = (&toured, &cleaned) {
        eprintln!("error: {error:#}");
    }
    cleaned.with_context(|| format!("the demo's state is kept in {}", state.display()))?;
    toured
}

fn tour(plumbline: impl Fn(&str) -> Result<()>, interrupted: &AtomicBool) -> Result<()> {
    TOUR.into_iter().try_for_each(|words| {
        ensure!(!interrupted.load(Ordering::SeqCst), "interrupted");
        plumbline(words)
    })
}

/// Destroys the range, and starts again if another Ctrl-C cut that short.
fn destroy(plumbline: impl Fn(&str) -> Result<()>, interrupted: &AtomicBool) -> Result<()> {
    loop {
        interrupted.store(false, Ordering::SeqCst);
        let destroyed = plumbline(DESTROY);
        if destroyed.is_ok() || !interrupted.load(Ordering::SeqCst) {
            return destroyed;
        }
    }
}

fn remove(folder: &Path) -> Result<()> {
    as_root("rm").args(["-rf", "--one-file-system"]).arg(folder).run()
}
