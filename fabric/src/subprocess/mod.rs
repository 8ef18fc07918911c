//! The one way in which plumbline finds and starts another program on the host.

mod confine;
mod scope;

use std::env;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, Command};

pub use self::confine::{confine, enter_network, new_network, protect_settings};
pub use self::scope::leave_session;

/// The folders of the tools that a build was made with, as Nix names them. Unlike `PATH`, they survive sudo.
const BUILT_IN: Option<&str> = option_env!("PLUMBLINE_DEFAULT_PATH");
/// A user's `PATH` often lacks some of these.
const USUAL: &str = "/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin";

/// The folders in which programs are looked for, in order.
pub fn search_path() -> Vec<PathBuf> {
    let own = env::var_os("PATH").unwrap_or_default();
    let fallbacks = BUILT_IN.into_iter().chain([USUAL]).flat_map(env::split_paths);
    env::split_paths(&own).chain(fallbacks).filter(|folder| folder.is_absolute()).collect()
}

/// The program of that name, if one is installed that any user may run.
pub fn find(name: &str) -> Option<PathBuf> {
    let is_program = |path: &PathBuf| {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 1 > 0)
    };
    search_path().into_iter().map(|folder| folder.join(name)).find(is_program)
}

/// Starts `command`, confined, in the calling thread's network namespace.
pub fn spawn(command: &mut Command) -> io::Result<Child> {
    let network = confine::network();
    crate::on_own_thread(|| {
        confine::confine_in(network)?;
        command.spawn()
    })
}
