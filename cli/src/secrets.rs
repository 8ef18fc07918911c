//! Finds an operator's secrets: in the secrets folder, then in the environment.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs, io};

use plumbline_contracts::Secret;
use plumbline_runtime::OperatorSecrets;

use crate::terminal;

/// Fit for a password and for a key, since a reference does not say which it is.
const STAND_IN: &str = "ssh-ed25519 stand-in-for-an-operator-secret";

/// For a command on this host.
pub(crate) fn finder(folder: Option<PathBuf>, simulation: bool) -> OperatorSecrets {
    Arc::new(move |reference| {
        let found = in_folder(folder.as_deref(), reference)?.or_else(|| in_environment(reference));
        let hint = "put it in a file named by its `reference_id` under `--secrets DIR`, or in the variable \
             PLUMBLINE_SECRET_ID, where ID is the `reference_id` in capitals with `_` for other characters";
        found.map_or_else(|| missing(simulation, hint), Ok)
    })
}

/// For a server's caller, who may name only what was put in the range's own folder.
pub(crate) fn served(folder: Option<PathBuf>, simulation: bool) -> OperatorSecrets {
    Arc::new(move |reference| {
        let hint = "on the server, put it in the file DIR/RANGE/ID, where DIR is what `plumbline serve` \
             has as `--secrets` and ID is its `reference_id`";
        in_folder(folder.as_deref(), reference)?.map_or_else(|| missing(simulation, hint), Ok)
    })
}

/// A simulation is a dry run, so it does not demand real secrets.
fn missing(simulation: bool, hint: &str) -> io::Result<Secret> {
    if !simulation {
        // The reference itself is withheld, as it is from snapshots.
        return Err(io::Error::other(hint));
    }
    terminal::warn("an operator secret is not supplied, so the simulation uses a stand-in");
    Ok(Secret::new(STAND_IN))
}

fn in_folder(folder: Option<&Path>, reference: &str) -> io::Result<Option<Secret>> {
    // A scenario must not be able to name any file but those in the folder.
    let is_plain = Path::new(reference).file_name().is_some_and(|name| name == reference);
    let (Some(folder), true) = (folder, is_plain) else { return Ok(None) };
    let bytes = match fs::read(folder.join(reference)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        read => read?,
    };
    let text = plumbline_sdl::decode_text(&bytes).map_err(io::Error::other)?;
    Ok(Some(Secret::new(text.trim_end_matches(['\r', '\n']))))
}

fn in_environment(reference: &str) -> Option<Secret> {
    let name = reference.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    variable(&format!("PLUMBLINE_SECRET_{name}")).map(Secret::new)
}

/// A variable's value, without what `$(cat FILE)` leaves of a file that was saved on Windows.
pub(crate) fn variable(name: &str) -> Option<String> {
    let value = env::var(name).ok()?;
    Some(value.trim_start_matches('\u{feff}').trim_end_matches('\r').to_owned())
}
