//! Builds the agent as a static binary, for the library to carry.
//!
//! Cargo cannot yet depend on a binary built for another target, so this runs a second cargo, with the
//! manifest `agent.toml` and the lockfile `agent.lock`.

use std::env;
use std::error::Error;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

const TARGET: &str = "x86_64-unknown-linux-gnu";

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() {
    if let Err(error) = carry_agent() {
        eprintln!("{error}");
        std::process::exit(1);
    }
}

fn carry_agent() -> Result<()> {
    for input in ["src/agent", "src/wire", "agent.toml", "agent.lock"] {
        println!("cargo::rerun-if-changed={input}");
    }
    println!("cargo::rerun-if-env-changed=PLUMBLINE_AGENT");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let carried = out.join("plumbline-agent");
    if let Some(prebuilt) = env::var_os("PLUMBLINE_AGENT").map(PathBuf::from) {
        println!("cargo::rerun-if-changed={}", prebuilt.display());
        let bytes = fs::read(&prebuilt)
            .map_err(|error| format!("PLUMBLINE_AGENT={}: {error}", prebuilt.display()))?;
        return Ok(fs::write(carried, bytes)?);
    }

    // With this set, check, test and release builds share one agent.
    let folder = env::var_os("PLUMBLINE_AGENT_BUILD_DIR").map_or(out.join("build"), PathBuf::from);
    fs::create_dir_all(&folder)?;
    let lock = File::create(folder.join("build.lock"))?;
    lock.lock()?;
    build(Path::new(&env::var("CARGO_MANIFEST_DIR")?), &folder)?;
    fs::copy(folder.join(TARGET).join("release/plumbline-agent"), carried)?;
    Ok(())
}

fn build(package: &Path, folder: &Path) -> Result<()> {
    fs::write(folder.join("Cargo.toml"), fs::read(package.join("agent.toml"))?)?;
    fs::write(folder.join("Cargo.lock"), fs::read(package.join("agent.lock"))?)?;
    match fs::remove_file(folder.join("src")) {
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
        _ => symlink(package.join("src"), folder.join("src"))?,
    }

    let built = cargo_build(folder).output()?;
    if built.status.success() {
        return Ok(());
    }
    Err(format!(
        "{}\ncannot build the guest agent. It needs Rust's {TARGET} target, a static C library \
         (Debian: libc6-dev) and the crates in agent.lock. To use an agent built elsewhere, set \
         PLUMBLINE_AGENT to its path.",
        String::from_utf8_lossy(&built.stderr)
    )
    .into())
}

fn cargo_build(folder: &Path) -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.args(["build", "--release", "--locked", "--target", TARGET, "--manifest-path"]);
    cargo.arg(folder.join("Cargo.toml"));
    for (name, _) in env::vars_os() {
        let outer = ["CARGO_PROFILE_", "CARGO_BUILD_", "CARGO_INCREMENTAL", "CLIPPY_"];
        if outer.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    // A fixed load address lets an emulator reuse its translations from one process to the next.
    let flags = "-Ctarget-feature=+crt-static\x1f-Crelocation-model=static";
    cargo.env("CARGO_ENCODED_RUSTFLAGS", flags);
    // Empty, not unset: that also overrides a wrapper named in a configuration file.
    cargo.env("RUSTC_WRAPPER", "").env("RUSTC_WORKSPACE_WRAPPER", "");
    cargo.env("CARGO_TARGET_DIR", folder).env("CARGO_BUILD_BUILD_DIR", folder);
    cargo
}
