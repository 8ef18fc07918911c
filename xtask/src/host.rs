//! The lane on a stock host: Debian 13 as an emulated guest, which runs the checks in `host/` on the package.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use plumbline_contracts::Digest;

use crate::dist;
use crate::repo::{self, Repo};
use crate::shell::{Run, as_root, command};

/// In the order that they run. Docker comes last, since it changes the host's firewall for good.
const CHECKS: [&str; 6] = ["readme", "libvirt", "podman", "server", "system-libvirt", "docker"];
/// Names some of [`CHECKS`], with commas between them.
const CHOICE: &str = "PLUMBLINE_HOST_CHECKS";
const PASSED: &str = "Every check passed.";
const DEADLINE: &str = "75m";

/// An emulated `max` processor has AMD-V, so KVM works inside. Five-level paging would only slow it down.
const MACHINE: &str = "-nodefaults -display none -no-reboot -machine q35 -accel tcg,tb-size=1024 \
    -cpu max,la57=off -m 4096 -device virtio-rng-pci";
/// All but the root are there to spare an emulated processor's time.
const KERNEL_FLAGS: &str = "root=/dev/vda rw console=ttyS0 panic=-1 quiet mitigations=off no_timer_check \
    cryptomgr.notests systemd.default_timeout_start_sec=600";

pub(crate) fn lane(repo: &Repo) -> Result<()> {
    let checks = chosen()?;
    let work = tempfile::tempdir_in(repo.scratch()?)?;
    let payload = work.path().join("payload");
    let package = dist::package(repo, &repo.build_all()?, &payload, "none")?;
    command("cp -R host/. README.md").arg(&payload).current_dir(&repo.root).run()?;
    repo::write(&payload.join("chosen"), &checks.join("\n"))?;
    let mut format = as_root("mke2fs");
    format.args(["-q", "-t", "ext4", "-d", "payload", "payload.raw", "1G"]);
    format.current_dir(&work).run()?;

    let system = stock_system(repo, &package)?;
    let console = repo.scratch()?.join("host-console.log");
    let passed = boot(&system, &work.path().join("payload.raw"), &console)?;
    ensure!(
        passed,
        "a check failed or the host did not finish; its console is in {}",
        console.display()
    );
    Ok(())
}

fn chosen() -> Result<Vec<&'static str>> {
    let Ok(choice) = std::env::var(CHOICE) else { return Ok(CHECKS.to_vec()) };
    let names: Vec<_> = choice.split(',').collect();
    for name in &names {
        ensure!(
            CHECKS.contains(name),
            "{CHOICE} names `{name}`; choose among {}",
            CHECKS.join(", ")
        );
    }
    Ok(CHECKS.into_iter().filter(|check| names.contains(check)).collect())
}

/// The folder with the host's disk and kernel. They are made again when the recipe or what `package` needs changes.
fn stock_system(repo: &Repo, package: &Path) -> Result<PathBuf> {
    let depends = command("dpkg-deb --field").arg(package).arg("Depends").read()?;
    let recipe = repo.root.join("host/disk.sh");
    let wanted = Digest::of((repo::read(&recipe)? + &depends).as_bytes());
    let folder = repo.scratch()?.join("host");
    let made_from = folder.join("made-from");
    if !fs::read_to_string(&made_from).is_ok_and(|it| it == wanted.hex()) {
        eprintln!("Building the disk of a Debian 13 host");
        repo::write(&made_from, "")?;
        as_root("unshare")
            .arg("--mount")
            .arg(recipe)
            .arg(depends.trim())
            .current_dir(&folder)
            .read()?;
        repo::write(&made_from, wanted.hex())?;
    }
    Ok(folder)
}

/// Prints what the checks print, until the host powers off, and returns whether they passed.
fn boot(system: &Path, payload: &Path, console: &Path) -> Result<bool> {
    let drive = |file: &Path| {
        let file = file.display().to_string().replace(',', ",,");
        ["-drive".to_owned(), format!("file={file},format=raw,if=virtio,snapshot=on")]
    };
    let mut qemu = as_root("unshare")
        .args(["--net", "timeout", "--foreground", DEADLINE, "qemu-system-x86_64"])
        .args(MACHINE.split_whitespace())
        .args(["-kernel", "vmlinuz", "-initrd", "initrd", "-append", KERNEL_FLAGS])
        .args(drive(&system.join("disk.raw")))
        .args(drive(payload))
        .args(["-serial", "file:/dev/stderr", "-serial", "stdio"])
        .current_dir(system)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(File::create(console)?)
        .spawn()
        .context("cannot start QEMU")?;
    let mut passed = false;
    for line in BufReader::new(qemu.stdout.take().expect("it is piped")).split(b'\n') {
        let line = line?;
        let line = String::from_utf8_lossy(line.trim_ascii_end());
        eprintln!("{line}");
        passed |= line == PASSED;
    }
    Ok(qemu.wait()?.success() && passed)
}
