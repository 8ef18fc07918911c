//! Builds the agent as a static binary, for the library to carry.
//!
//! Cargo cannot yet depend on a binary built for another target, so this runs a second cargo on
//! `src/agent`. It does so through a manifest of its own, which has no build script to recurse
//! into, leaves the host's dependencies out, and keeps cargo from writing to the source folder.

use std::env;
use std::error::Error;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

const TARGET: &str = "x86_64-unknown-linux-gnu";

/// Each dependency here is one of the package's too, so it has been fetched already.
const MANIFEST: &str = r#"
[package]
name = "plumbline-agent"
edition = "2024"

[workspace]

[dependencies]
memchr = "2"
nix = { version = "0.31", features = ["event", "feature", "fs", "hostname", "kmod", "mount", "net", "poll", "process", "reboot", "signal", "socket", "time", "user"] }
serde = { version = "1", features = ["derive"] }
serde_json = "1"
sha2 = { version = "0.11", default-features = false }

[profile.release]
opt-level = "s"
lto = true
codegen-units = 1
panic = "abort"
strip = true

[profile.release.package.sha2]
opt-level = 3

[[bin]]
name = "plumbline-agent"
"#;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() {
    if let Err(error) = carry_agent() {
        eprintln!("{error}");
        std::process::exit(1);
    }
}

fn carry_agent() -> Result<()> {
    println!("cargo::rerun-if-changed=src/agent");
    println!("cargo::rerun-if-changed=src/wire");
    println!("cargo::rerun-if-env-changed=PLUMBLINE_AGENT");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let carried = out.join("plumbline-agent");
    if let Some(prebuilt) = env::var_os("PLUMBLINE_AGENT").map(PathBuf::from) {
        println!("cargo::rerun-if-changed={}", prebuilt.display());
        let bytes = fs::read(&prebuilt)
            .map_err(|error| format!("PLUMBLINE_AGENT={}: {error}", prebuilt.display()))?;
        return Ok(fs::write(carried, bytes)?);
    }

    // One folder for every profile, so that check, test and release builds share one agent.
    let profile = out.ancestors().take(6).find(|folder| folder.join(".cargo-lock").exists());
    let work = profile.and_then(Path::parent).unwrap_or(&out).join("agent");
    fs::create_dir_all(&work)?;
    let lock = File::create(work.join("build.lock"))?;
    lock.lock()?;
    build(Path::new(&env::var("CARGO_MANIFEST_DIR")?), &work)?;
    fs::copy(work.join(TARGET).join("release/plumbline-agent"), carried)?;
    Ok(())
}

fn build(package: &Path, work: &Path) -> Result<()> {
    let main = package.join("src/agent/main.rs");
    fs::write(work.join("Cargo.toml"), format!("{MANIFEST}path = {main:?}\n"))?;

    // The locked versions come first. `cargo install` without `--locked` fetches others, and then
    // an offline resolution picks among those.
    let pins = work.join("Cargo.lock");
    let locked = package.ancestors().take(2).find_map(|at| fs::read(at.join("Cargo.lock")).ok());
    if let Some(locked) = locked {
        fs::write(&pins, locked)?;
        if !cargo(package, work, &["fetch"]).output()?.status.success() {
            fs::remove_file(&pins)?;
        }
    }

    let built = cargo(package, work, &["build", "--release"]).output()?;
    if built.status.success() {
        return Ok(());
    }
    Err(format!(
        "{}\ncannot build the guest agent. It needs Rust's {TARGET} target and a static C library \
         (Debian: libc6-dev). To use an agent built elsewhere, set PLUMBLINE_AGENT to its path.",
        String::from_utf8_lossy(&built.stderr)
    )
    .into())
}

fn cargo(package: &Path, work: &Path, arguments: &[&str]) -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.args(arguments).args(["--offline", "--target", TARGET, "--manifest-path"]);
    cargo.arg(work.join("Cargo.toml"));
    for (name, _) in env::vars_os() {
        let outer = ["CARGO_PROFILE_", "CARGO_BUILD_", "CARGO_INCREMENTAL", "CLIPPY_"];
        if outer.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    // A fixed load address lets an emulator reuse its translations from one process to the next.
    let flags = format!(
        "-Ctarget-feature=+crt-static\x1f-Crelocation-model=static\x1f--remap-path-prefix={}=guest",
        package.display()
    );
    cargo.env("CARGO_ENCODED_RUSTFLAGS", flags);
    // Empty, not unset: that also overrides a wrapper named in a configuration file.
    cargo.env("RUSTC_WRAPPER", "").env("RUSTC_WORKSPACE_WRAPPER", "");
    cargo.env("CARGO_TARGET_DIR", work).env("CARGO_BUILD_BUILD_DIR", work);
    cargo
}
