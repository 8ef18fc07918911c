//! Set-up never passes over what it cannot install.

use std::process::Command;

#[test]
fn under_nix_names_what_is_missing_and_installs_nothing() {
    // With no search path, not even apt or sudo could be started.
    let output = Command::new(env!("CARGO_BIN_EXE_xtask"))
        .arg("setup")
        .env("PATH", "/nonexistent")
        .env("IN_NIX_SHELL", "pure")
        .env("PLUMBLINE_KERNEL", "/nonexistent/bzImage")
        .output()
        .unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(said.starts_with("error: this Nix shell lacks:"), "{said}");
    assert!(said.contains("cargo-nextest") && said.contains("PLUMBLINE_KERNEL"), "{said}");
}
