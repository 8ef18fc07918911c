//! The machine id, which no two instances may share.

use std::fs;
use std::path::Path;

use crate::disk::{self, Access};
use crate::failure::Result;

pub(crate) const FILE: &str = "/etc/machine-id";
pub(crate) const DBUS_FILE: &str = "/var/lib/dbus/machine-id";

/// Gives the machine an id, unless it has one.
pub(crate) fn ensure() -> Result {
    if disk::inspect(Path::new(FILE))?.is_some() { Ok(()) } else { renew() }
}

/// Gives the machine a new id, in place of the one that its image brought.
pub(crate) fn renew() -> Result {
    let id = fs::read_to_string("/proc/sys/kernel/random/uuid")?.replace('-', "");
    let write = |path| disk::ensure(Path::new(path), id.as_bytes(), Access::root(0o444));
    write(FILE)?;
    let has_dbus = Path::new(DBUS_FILE).parent().is_some_and(Path::is_dir);
    // It is often a link to the other.
    if has_dbus && disk::text(DBUS_FILE).unwrap_or_default() != id {
        write(DBUS_FILE)?;
    }
    Ok(())
}
