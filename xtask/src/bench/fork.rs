//! Resets beside virsh, and what forks cost in time and memory.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::context::Bench;
use super::site::{MEMORY_MIB, Node, Site, appliances};
use super::target::Bound::AtMost;
use super::target::Target;
use super::virsh::SavedByHand;
use crate::repo;
use crate::setup::{self, Need};
use crate::shell::{Run, is_root};

const LARGE_MIB: u32 = 1024;
const IN_USE_MIB: u32 = 400;
const APPLIANCES: usize = 10;
const FEW: u8 = 2;
const MANY: u8 = 16;

pub(super) fn measure(bench: &Bench<'_>) -> Result<[Target; 6]> {
    ensure!(is_root(), "real guests need root; run this part through sudo");
    setup::ensure(&[Need::Guests, Need::Bench])?;
    let site = Site::new(bench, "fork")?;
    let [small, large, large_by_hand] = one_guest(&site)?;
    let [ten, ten_by_hand, verify] = ten_appliances(&site)?;
    let [applied, forked, live] = three_machines(&site)?;
    let [few, many, parent_mib, fork_mib, shared_mib] = many_forks(&site)?;

    println!("\n| Work | Median |\n|---|--:|");
    for (work, seconds) in [
        (format!("Reset and verify a guest of {MEMORY_MIB} MiB"), small),
        (format!("The same with {LARGE_MIB} MiB, of which {IN_USE_MIB} are in use"), large),
        ("`virsh destroy` and `restore` of such a guest".to_owned(), large_by_hand),
        (format!("Reset and verify {APPLIANCES} appliances"), ten),
        ("Verify them again".to_owned(), verify),
        ("`virsh destroy` and `restore` of as many, all at once".to_owned(), ten_by_hand),
        ("Apply and verify three machines, one of them the large guest".to_owned(), applied),
        ("Fork and verify them, from a checkpoint".to_owned(), forked),
        ("The same from the running range".to_owned(), live),
        (format!("Each of {FEW} forks of the large guest"), few),
        (format!("Each of {MANY}"), many),
    ] {
        println!("| {work} | {seconds:.2} s |");
    }
    for (what, mib) in [
        ("PSS of the parent".to_owned(), parent_mib),
        (format!("PSS of each of {MANY} idle forks"), fork_mib),
        ("Growth of the host's shared memory, for all of them".to_owned(), shared_mib),
    ] {
        println!("| {what} | {mib:.0} MiB |");
    }
    Ok([
        Target::new("Reset of the large guest over the small one", large / small, AtMost(1.3)),
        Target::new("Reset of the large guest over virsh", large / large_by_hand, AtMost(0.5)),
        Target::new("Reset of ten appliances over virsh", ten / ten_by_hand, AtMost(1.25)),
        Target::new("Fork of three machines over their apply", forked / applied, AtMost(0.6)),
        Target::new("PSS of an idle fork over its parent's", fork_mib / parent_mib, AtMost(0.25)),
        Target::new("Time for each of 16 forks over each of 2", many / few, AtMost(1.2)),
    ])
}

fn large() -> Node {
    appliances("large", 1, LARGE_MIB)
}

/// Has the range's large guest hold random bytes in its memory.
fn fill(site: &Site<'_>, range: &str) -> Result<()> {
    let script = format!(
        "mkdir /held; mount -t tmpfs -o size=90% none /held; \
         dd if=/dev/urandom of=/held/bytes bs=1M count={IN_USE_MIB} iflag=fullblock"
    );
    site.plumbline(&format!("exec {range} large -- sh -ec")).arg(script).read().map(drop)
}

fn require_filled(site: &Site<'_>, range: &str) -> Result<()> {
    let size = site.plumbline(&format!("exec {range} large -- stat -c %s /held/bytes")).read()?;
    ensure!(size.trim().parse() == Ok(IN_USE_MIB << 20), "{range} has lost what its memory held");
    Ok(())
}

fn one_guest(site: &Site<'_>) -> Result<[f64; 3]> {
    site.apply("small", &[appliances("host", 1, MEMORY_MIB)], "")?;
    for range in ["large", "by-hand"] {
        site.apply(range, &[large()], "")?;
        fill(site, range)?;
    }
    site.time("checkpoint small")?;
    site.time("checkpoint large")?;
    let by_hand = SavedByHand::save(site, "by-hand")?;
    let times = site.bench.repeat("One guest", || {
        Ok([site.time("reset small")?, site.time("reset large")?, by_hand.reset()?])
    })?;
    require_filled(site, "large")?;
    site.destroy_all().map(|()| times)
}

fn ten_appliances(site: &Site<'_>) -> Result<[f64; 3]> {
    for range in ["ten", "by-hand"] {
        site.apply(range, &[appliances("host", APPLIANCES, MEMORY_MIB)], "")?;
    }
    site.time("checkpoint ten")?;
    let by_hand = SavedByHand::save(site, "by-hand")?;
    let times = site.bench.repeat("Ten appliances", || {
        Ok([site.time("reset ten")?, by_hand.reset()?, site.time("verify ten")?])
    })?;
    site.destroy_all().map(|()| times)
}

fn three_machines(site: &Site<'_>) -> Result<[f64; 3]> {
    let nodes = [large(), appliances("host", 2, MEMORY_MIB)];
    site.apply("three", &nodes, "")?;
    fill(site, "three")?;
    site.time("checkpoint three")?;
    let fork = |flags: &str| {
        let seconds = site.time(&format!("fork three copy{flags}"))?;
        require_filled(site, "copy")?;
        site.destroy("copy").map(|()| seconds)
    };
    let times = site.bench.repeat("Three machines", || {
        let applied = site.apply("copy", &nodes, "")?;
        site.destroy("copy")?;
        Ok([applied, fork(" --checkpoint default")?, fork("")?])
    })?;
    site.destroy_all().map(|()| times)
}

/// Seconds for each of a few forks and of many; and MiB for the parent, for each of many, and that they share.
fn many_forks(site: &Site<'_>) -> Result<[f64; 5]> {
    site.apply("parent", &[large()], "")?;
    fill(site, "parent")?;
    site.time("checkpoint parent")?;
    let shared = || mib_in(Path::new("/proc/meminfo"), "Shmem:");
    let fork = |count: u8| {
        let names: Vec<_> = (0..count).map(|index| format!("fork-{index}")).collect();
        let before = shared()?;
        let seconds =
            site.time(&format!("fork parent {} --checkpoint default", names.join(" ")))?;
        let grown = shared()? - before;
        let mib = names.iter().map(|name| pss_mib(site, name)).sum::<Result<f64>>()?;
        require_filled(site, &names[0])?;
        names.iter().try_for_each(|name| site.destroy(name))?;
        anyhow::Ok([seconds / f64::from(count), mib / f64::from(count), grown])
    };
    site.bench.repeat("Many forks", || {
        let [few, ..] = fork(FEW)?;
        let [many, mib, shared] = fork(MANY)?;
        Ok([few, many, pss_mib(site, "parent")?, mib, shared])
    })
}

/// Of all processes of the range's user: its QEMUs and its network's helpers.
fn pss_mib(site: &Site<'_>, range: &str) -> Result<f64> {
    let user = site.folder(range)?.metadata()?.gid();
    let mut total = 0.0;
    for process in fs::read_dir("/proc")?.flatten() {
        if process.metadata().is_ok_and(|it| it.uid() == user) {
            total += mib_in(&process.path().join("smaps_rollup"), "Pss:")?;
        }
    }
    ensure!(total > 0.0, "no process of {range} was found");
    Ok(total)
}

fn mib_in(table: &Path, field: &str) -> Result<f64> {
    let text = repo::read(table)?;
    let kib = text.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
    let kib = kib.with_context(|| format!("{} has no {field}", table.display()))?;
    Ok(kib.trim().parse::<f64>()? / 1024.0)
}
