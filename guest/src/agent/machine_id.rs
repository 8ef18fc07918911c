//! The machine id and the SSH host keys, which no two instances may share.

use std::fs;
use std::path::Path;

use crate::disk::{self, Access};
use crate::failure::Result;
use crate::process::{command, is_installed, run};

pub(crate) const FILE: &str = "/etc/machine-id";
pub(crate) const DBUS_FILE: &str = "/var/lib/dbus/machine-id";
/// Says that the image's host keys were taken out. No init of a container image would make new ones.
const LACKS_HOST_KEYS: &str = "/etc/ssh/.make-host-keys";

pub(crate) fn ask_for_host_keys() -> Result {
    disk::ensure(Path::new(LACKS_HOST_KEYS), b"", Access::root(0o644)).map(drop)
}

/// Gives the machine an id, unless it has one.
pub(crate) fn ensure() -> Result {
    if disk::inspect(Path::new(FILE))?.is_some() { Ok(()) } else { renew() }
}

/// Gives the machine a new id, in place of the one that its image brought, and host keys if that asks for them.
pub(crate) fn renew() -> Result {
    let id = fs::read_to_string("/proc/sys/kernel/random/uuid")?.replace('-', "");
    let write = |path| disk::ensure(Path::new(path), id.as_bytes(), Access::root(0o444));
    write(FILE)?;
    let has_dbus = Path::new(DBUS_FILE).parent().is_some_and(Path::is_dir);
    // It is often a link to the other.
    if has_dbus && disk::text(DBUS_FILE).unwrap_or_default() != id {
        write(DBUS_FILE)?;
    }
    if Path::new(LACKS_HOST_KEYS).exists() && is_installed("ssh-keygen") {
        run(command("ssh-keygen").arg("-A"))?;
        fs::remove_file(LACKS_HOST_KEYS)?;
    }
    Ok(())
}
