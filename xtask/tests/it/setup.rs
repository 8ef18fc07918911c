//! Set-up never passes over what it cannot install.

use std::fs;
use std::process::Command;

/// What set-up says in a Nix shell with these variables.
fn complaint(variables: &[(&str, &str)]) -> String {
    // With no search path, not even apt or sudo could be started.
    let output = Command::new(env!("CARGO_BIN_EXE_xtask"))
        .arg("setup")
        .env_clear()
        .envs([("PATH", "/nonexistent"), ("IN_NIX_SHELL", "pure")])
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(said.starts_with("error: this Nix shell lacks:"), "{said}");
    said
}

/// The rest of the line that lists `name`.
fn about<'a>(complaint: &'a str, name: &str) -> Option<&'a str> {
    complaint.lines().find_map(|line| line.strip_prefix(&format!("  {name} ")))
}

#[test]
fn under_nix_says_where_each_missing_tool_comes_from() {
    let said = complaint(&[]);
    for (name, remedy) in [
        ("cargo-nextest", "enter `nix develop`"),
        ("chromium", "enter `nix develop .#full`"),
        ("mmdebstrap", "not in nixpkgs; install it on a Debian or Ubuntu host"),
        ("debian-archive-keyring", "not in nixpkgs; install it on a Debian or Ubuntu host"),
        ("nix-bin", "the host must have it"),
    ] {
        assert!(about(&said, name).is_some_and(|line| line.ends_with(remedy)), "{name}: {said}");
    }
}

#[test]
fn a_shell_vouches_only_for_what_it_holds() {
    for (shell, expected) in [
        ("another", [true, true, true]),
        ("default", [false, true, true]),
        ("full", [false, false, true]),
    ] {
        let said = complaint(&[("XTASK_NIX_SHELL", shell)]);
        let names = ["glibc.static", "postgresql", "debian-archive-keyring"];
        assert_eq!(names.map(|name| about(&said, name).is_some()), expected, "{shell}: {said}");
    }
}

#[test]
fn accepts_the_fallbacks_unless_a_setting_names_a_missing_file() {
    let tools = tempfile::tempdir().unwrap();
    let program = tools.path().join("qemu-system-x86_64");
    fs::write(&program, "").unwrap();
    let file = program.to_str().unwrap();
    let folders = format!("/nonexistent:{}", tools.path().display());
    let fallbacks = [
        ("PLUMBLINE_DEFAULT_KERNEL", file),
        ("PLUMBLINE_DEFAULT_BUSYBOX", file),
        ("PLUMBLINE_DEFAULT_PATH", &folders),
    ];
    let lacks = |variables: &[(&str, &str)]| {
        let said = complaint(variables);
        ["PLUMBLINE_KERNEL", "PLUMBLINE_BUSYBOX", "runs guests"].map(|words| said.contains(words))
    };

    assert_eq!(lacks(&[("PLUMBLINE_DEFAULT_KERNEL", "/nonexistent")]), [true, true, true]);
    assert_eq!(lacks(&fallbacks), [false, false, false]);
    let overridden = [&fallbacks[..], &[("PLUMBLINE_KERNEL", "/nonexistent")]].concat();
    assert_eq!(lacks(&overridden), [true, false, false]);
}

#[test]
fn under_nix_refuses_to_build_a_debian_package_though_the_tools_are_there() {
    let tools = tempfile::tempdir().unwrap();
    fs::write(tools.path().join("dpkg-shlibdeps"), "").unwrap();
    let said = complaint(&[("PLUMBLINE_DEFAULT_PATH", tools.path().to_str().unwrap())]);
    let line = about(&said, "dpkg-dev");
    assert!(line.is_some_and(|line| line.ends_with("run this task outside Nix")), "{said}");
}
