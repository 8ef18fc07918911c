//! SELinux labels. A file that is renamed into place has its folder's, and a new volume has none.

use std::path::Path;

use crate::failure::{Context, Result};
use crate::{container, process};

/// A container's labels are its engine's affair.
pub(crate) fn is_in_use() -> bool {
    !container::is_inside() && Path::new("/sys/fs/selinux/enforce").exists()
}

/// Gives these paths the labels that the guest's policy has for them. One that is not there is passed over.
pub(crate) fn relabel(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result {
    if !is_in_use() {
        return Ok(());
    }
    let list: String = paths.into_iter().map(|it| format!("{}\0", it.as_ref().display())).collect();
    let mut restorecon = process::command("restorecon");
    restorecon.args(["-i", "-0", "-f", "-"]);
    process::run_with_input(&mut restorecon, &list).map(drop).context("set SELinux labels")
}
