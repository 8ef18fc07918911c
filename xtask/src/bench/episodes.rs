//! First boots beside bare QEMU, and resets beside a Debian node's first apply.

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::context::{Bench, Piped};
use super::measure::{in_parallel, timed};
use super::site::{MEMORY_MIB, Node, Site, appliances};
use super::target::Bound::{AtLeast, AtMost};
use super::target::Target;
use crate::repo;
use crate::setup::{self, Need};
use crate::shell::{Run, is_root};

const GUESTS: usize = 10;
const RESETS: usize = 100;

pub(super) fn measure(bench: &Bench<'_>) -> Result<[Target; 4]> {
    ensure!(is_root(), "real guests need root; run this part through sudo");
    setup::ensure(&[Need::Guests, Need::Bench, Need::Images])?;
    let site = Site::new(bench, "episodes")?;
    let parallel = site.parallel;
    let [bare, tuned_bare, plain, cloned] = boots(&site)?;
    let growth = disk_growth(&site)?;
    let [debian_apply, debian_reset] = debian(&site)?;

    println!("\n| Work | Median s |\n|---|--:|");
    for (work, seconds) in [
        (format!("Bare QEMU boots {GUESTS} appliances, {parallel} at a time"), bare),
        ("The same on the chipset that plumbline picks".to_owned(), tuned_bare),
        (format!("Apply and verify {GUESTS} appliances, each booted"), plain),
        ("The same, cloned from the first".to_owned(), cloned),
        ("First apply of a Debian node (one run)".to_owned(), debian_apply),
        ("Reset and verify that node".to_owned(), debian_reset),
    ] {
        println!("| {work} | {seconds:.2} |");
    }
    let faster = debian_apply / debian_reset;
    Ok([
        Target::new("Apply with plain boots over bare QEMU", plain / bare, AtMost(1.25)),
        Target::new("Apply with clones over bare QEMU", cloned / bare, AtMost(0.5)),
        Target::new("MiB that a range's disk use grows by over 100 resets", growth, AtMost(1.0)),
        Target::new("Times faster a Debian reset is than its first apply", faster, AtLeast(25.0)),
    ])
}

/// Bare QEMU on its default chipset and on ours, plain boots and clones, in turn.
fn boots(site: &Site<'_>) -> Result<[f64; 4]> {
    eprintln!("Building the appliance");
    site.apply("timed", &[appliances("host", 1, MEMORY_MIB)], "")?;
    let bare = Bare::like(site)?;
    site.destroy_all()?;
    let guests = [appliances("host", GUESTS, MEMORY_MIB)];
    site.bench.repeat("boots", || {
        let alone = bare.time(site, "pc")?;
        let tuned = bare.time(site, "q35")?;
        let plain = site.apply("timed", &guests, " --plain-boots")?;
        site.destroy_all()?;
        let cloned = site.apply("timed", &guests, "")?;
        site.destroy_all()?;
        Ok([alone, tuned, plain, cloned])
    })
}

/// In MiB, from the first reset to the last, of a guest that writes 4 MiB in each episode.
fn disk_growth(site: &Site<'_>) -> Result<f64> {
    eprintln!("Resetting one appliance {RESETS} times");
    site.apply("timed", &[appliances("host", 1, MEMORY_MIB)], "")?;
    site.time("checkpoint timed")?;
    let folder = site.state.join("libvirt");
    let episode = || {
        site.time("exec timed host -- dd if=/dev/zero of=/junk bs=1M count=4 conv=fsync")?;
        site.time("reset timed")?;
        // A checkpoint's files are links to a machine's.
        let files =
            repo::files(&folder)?.into_iter().filter_map(|it| folder.join(it).metadata().ok());
        let blocks: BTreeMap<_, _> = files.map(|it| (it.ino(), it.blocks())).collect();
        anyhow::Ok(blocks.values().sum::<u64>() as f64 / 2048.0)
    };
    let used = (0..RESETS).map(|_| episode()).collect::<Result<Vec<_>>>()?;
    ensure!(used[0] > 1.0, "the range's disks are not under {}", folder.display());
    site.destroy_all().map(|()| used[RESETS - 1] - used[0])
}

fn debian(site: &Site<'_>) -> Result<[f64; 2]> {
    site.plumbline("image add debian").arg(site.bench.debian_image()?).read()?;
    eprintln!("Booting Debian");
    let node = Node { source: Some("debian"), ..appliances("host", 1, 512) };
    let first = site.apply("timed", &[node], "")?;
    site.time("checkpoint timed")?;
    let [reset] = site.bench.repeat("Debian's resets", || {
        site.plumbline("exec timed host -- rm /srv/note.txt").read()?;
        Ok([site.time("reset timed")?])
    })?;
    Ok([first, reset])
}

/// The appliance under QEMU alone: the same kernel, initramfs, command line and disk, but no NIC and no
/// port for the agent. It is up when its console shows a prompt.
struct Bare {
    arguments: Vec<String>,
    blank_disk: PathBuf,
}

impl Bare {
    fn like(site: &Site<'_>) -> Result<Self> {
        let xml = site
            .virsh(&format!("dumpxml {}", site.domains("timed")?.first().context("no domain")?))?;
        let line = xml.split_once("<cmdline>").and_then(|(_, rest)| rest.split_once("</cmdline>"));
        let line = line.context("the appliance's domain has no command line")?.0;
        let accelerator = if xml.contains("<domain type='kvm'") { "kvm" } else { "tcg,tb-size=64" };
        let cached = repo::files(&site.state.join("cache/appliance"))?;
        let part = |prefix: &str| {
            let is_it = |path: &&PathBuf| {
                path.file_name().is_some_and(|it| it.to_string_lossy().starts_with(prefix))
            };
            let found =
                cached.iter().find(is_it).with_context(|| format!("the cache has no {prefix}"))?;
            anyhow::Ok(site.state.join("cache/appliance").join(found))
        };
        let fixed = format!(
            "--net qemu-system-x86_64 -accel {accelerator} -m {MEMORY_MIB} -nodefaults -no-user-config -no-reboot \
             -display none -serial stdio -device virtio-rng-pci -device virtio-blk-pci,drive=root,serial=plumbline-root"
        );
        let mut arguments: Vec<_> = fixed.split_whitespace().map(str::to_owned).collect();
        arguments.extend(["-append".to_owned(), line.to_owned()]);
        for (flag, prefix) in [("-kernel", "vmlinuz-"), ("-initrd", "initramfs-")] {
            arguments.extend([flag.to_owned(), part(prefix)?.display().to_string()]);
        }
        Ok(Self { arguments, blank_disk: part("blank-")? })
    }

    fn time(&self, site: &Site<'_>, chipset: &str) -> Result<f64> {
        let disks = tempfile::tempdir_in(site.bench.folder)?;
        timed(|| {
            in_parallel(GUESTS, site.parallel, |index| self.boot(disks.path(), index, chipset))
        })
    }

    fn boot(&self, folder: &Path, index: usize, chipset: &str) -> Result<Piped> {
        fs::write(folder.join(index.to_string()), fs::read(&self.blank_disk)?)?;
        let mut qemu = Command::new("unshare");
        let drive = format!("if=none,id=root,format=qcow2,file={index}");
        qemu.args(&self.arguments).args(["-machine", chipset, "-drive", &drive]);
        let mut guest = Piped::start(qemu.current_dir(folder))?;
        let mut console = String::new();
        let mut buffer = [0; 4096];
        while !console.contains("root@") {
            let count = guest.output.read(&mut buffer)?;
            ensure!(count > 0, "a bare guest ended as it booted:\n{console}");
            console += &String::from_utf8_lossy(&buffer[..count]);
        }
        Ok(guest)
    }
}
