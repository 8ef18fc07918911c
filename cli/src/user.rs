//! Who runs this command.

/// Who runs this command, in the journal and the audit log.
pub(crate) fn actor() -> String {
    format!("uid:{}", nix::unistd::getuid())
}

/// The user that this command runs for: the one who ran sudo, or else its own.
fn caller() -> u32 {
    let own = nix::unistd::geteuid();
    match std::env::var("SUDO_UID").ok().and_then(|uid| uid.parse().ok()) {
        Some(through_sudo) if own.is_root() => through_sudo,
        _ => own.as_raw(),
    }
}

/// Whether `uid` is the caller or root.
pub(crate) fn trusts(uid: u32) -> bool {
    uid == 0 || uid == caller()
}
