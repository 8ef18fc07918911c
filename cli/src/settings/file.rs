//! The settings file. One that merely lies in the working folder may have come with somebody else's scenario.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::choice::Keys;
use crate::failure::{Failure, Result};

const PATH_KEYS: [&str; 7] =
    ["state", "secrets", "server-ca", "kernel", "busybox", "cache", "socket"];
/// These say where tokens and secrets go or come from, or open more of the host to a range.
pub(super) const ONLY_IF_NAMED: [&str; 9] = [
    "server",
    "server-ca",
    "database",
    "secrets",
    "egress",
    "egress-policy",
    "connect",
    "socket",
    "nested-virtualization",
];
const NAME_IT: &str = "if you trust it, pass `--config plumbline.toml`";

pub(super) fn path(named: Option<&Path>) -> &Path {
    named.unwrap_or(Path::new("plumbline.toml"))
}

pub(super) fn read(named: Option<&Path>) -> Result<Keys> {
    let path = path(named);
    let unusable = |cause: &dyn std::fmt::Display| {
        Failure::usage(format!("cannot use {}: {cause}", path.display()))
    };
    let mut file = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound && named.is_none() => {
            return Ok(Keys::new());
        }
        file => file.map_err(|error| unusable(&error))?,
    };
    if named.is_none() {
        // A link is its maker's choice of file.
        for found in [file.metadata(), fs::symlink_metadata(path)] {
            let found = found.map_err(|error| unusable(&error))?;
            if !crate::user::trusts(found.uid()) {
                return Err(unusable(&format_args!(
                    "it belongs to user {}; {NAME_IT}",
                    found.uid()
                )));
            }
            if found.is_file() && found.mode() & 0o002 != 0 {
                return Err(unusable(&format_args!("anybody may write to it; {NAME_IT}")));
            }
        }
    }
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).map_err(|error| unusable(&error))?;
    let text = plumbline_sdl::decode_text(&bytes).map_err(|error| unusable(&error))?;
    let mut keys: Keys = toml::from_str(&text).map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        let line = text.lines().nth(before.matches('\n').count()).unwrap_or_default();
        match plumbline_sdl::look_alike(line) {
            Some(found) => unusable(&format_args!("{error}this line has {found}; retype it")),
            None => unusable(&error),
        }
    })?;
    let is_set = |key: &&str| keys.get(*key).is_some_and(|value| value != false && value != "");
    if let (None, Some(key)) = (named, ONLY_IF_NAMED.into_iter().find(is_set)) {
        return Err(unusable(&format_args!(
            "only a file that you name may set `{key}`; {NAME_IT}"
        )));
    }
    if keys.get("json").is_some_and(|json| !json.is_boolean()) {
        return Err(unusable(&"`json` must be true or false"));
    }
    let texts =
        [(&["server", "database"][..], "URL"), (&["backend"], "name"), (&PATH_KEYS, "path")];
    for (names, kind) in texts {
        let is_wrong = |key: &&&str| keys.get(**key).is_some_and(|value| !value.is_string());
        if let Some(key) = names.iter().find(is_wrong) {
            return Err(unusable(&format_args!("`{key}` must be a {kind} in quotes")));
        }
    }
    anchor(&mut keys, path.parent().unwrap_or(path))?;
    Ok(keys)
}

/// Makes paths absolute, since a range remembers them wherever the next command is run.
pub(super) fn anchor(keys: &mut Keys, folder: &Path) -> Result<()> {
    for (_, value) in keys.iter_mut().filter(|(key, _)| PATH_KEYS.contains(&key.as_str())) {
        if let Some(path) = value.as_str() {
            *value = absolute(&folder.join(path))?.to_string_lossy().into();
        }
    }
    Ok(())
}

pub(super) fn absolute(path: &Path) -> Result<PathBuf> {
    std::path::absolute(path).map_err(|error| {
        Failure::usage(format!("cannot use the path `{}`: {error}", path.display()))
    })
}
