//! Compose files and container images, beside Docker Compose and beside a cloud image.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use super::context::Bench;
use super::measure::timed;
use super::shop::Shop;
use super::target::Bound::{AtLeast, AtMost};
use super::target::Target;
use crate::repo;
use crate::setup::{self, Need};
use crate::shell::{Run, find_program, is_root};

const ALONE: &str =
    "services:\n  box: {image: debian-servers, command: sleep infinity, mem_limit: 512m}\n";
const CLOUD: &str = "name: alone\nnodes:\n  lan: {type: switch}\n  \
    box: {type: compute, source: debian, resources: {ram: 512 MiB, cpu: 1}}\n\
    infrastructure:\n  lan: {properties: {cidr: 10.0.0.0/24, gateway: 10.0.0.1}}\n  box: {links: [lan]}\n";

pub(super) fn measure(bench: &Bench<'_>) -> Result<[Target; 3]> {
    ensure!(is_root(), "containers and guests need root; run this part with sudo");
    setup::ensure(&[Need::Containers, Need::Compose, Need::Guests, Need::Images, Need::Bench])?;
    let shop = Shop::prepare(bench, "compose")?;

    let (files, [ours_read, their_read]) = reading(bench)?;
    let [ours_up, their_up] = stack(bench, &shop)?;
    let [first, later, cloud] = machines(bench, &shop.folder, &shop.base)?;
    let mib = shop.base.metadata()?.len() >> 20;
    println!("\n| Work | Median s |\n|---|--:|");
    for (work, seconds) in [
        (format!("`plumbline validate` on each of {files} files"), ours_read),
        ("`docker-compose config` on each".to_owned(), their_read),
        ("Apply and verify the shop as containers".to_owned(), ours_up),
        ("`docker-compose up --wait` on podman's socket".to_owned(), their_up),
        (format!("First apply of a container image of {mib} MiB as a VM, and a command"), first),
        ("The same once the image has been converted".to_owned(), later),
        ("First apply of the Debian cloud image, and a command".to_owned(), cloud),
    ] {
        println!("| {work} | {seconds:.2} |");
    }
    let as_a_machine = "Times faster a container image first boots than a cloud image";
    Ok([
        Target::new(
            "Time for the shop over `docker-compose up --wait`",
            ours_up / their_up,
            AtMost(1.0),
        ),
        Target::new(as_a_machine, cloud / first, AtLeast(8.0)),
        Target::new("Times faster Compose files are read", their_read / ours_read, AtLeast(3.0)),
    ])
}

/// How many files of the corpus there are, and how long each program takes over them, whatever its verdicts.
fn reading(bench: &Bench<'_>) -> Result<(usize, [f64; 2])> {
    let corpus = env::var_os("PLUMBLINE_COMPOSE_CORPUS")
        .context("set PLUMBLINE_COMPOSE_CORPUS to a folder with Compose files in it or below it")?;
    let files = compose_files(corpus.as_ref())?;
    ensure!(!files.is_empty(), "PLUMBLINE_COMPOSE_CORPUS holds no Compose file");
    let oracle = find_program("docker-compose").context("docker-compose is not installed")?;
    let read_all = |program: &Path, verb: &str| {
        let read = |file| match verb {
            "config" => Command::new(program).arg("-f").arg(file).arg(verb).env_clear().output(),
            _ => Command::new(program).arg(verb).arg(file).env_clear().output(),
        };
        timed(|| Ok(files.iter().map(read).collect::<Result<Vec<_>, _>>()?))
    };
    let times = bench.repeat("Reading", || {
        Ok([read_all(&bench.binary, "validate")?, read_all(&oracle, "config")?])
    })?;
    Ok((files.len(), times))
}

fn compose_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in
        fs::read_dir(folder).with_context(|| format!("cannot list {}", folder.display()))?
    {
        let path = entry?.path();
        if path.is_dir() {
            files.extend(compose_files(&path)?);
        } else if path.extension().is_some_and(|it| it == "yaml" || it == "yml") {
            files.push(path);
        }
    }
    Ok(files)
}

fn stack(bench: &Bench<'_>, shop: &Shop) -> Result<[f64; 2]> {
    let apply = || bench.command(&shop.state, "--backend oci apply").arg(&shop.file).read();
    bench.repeat("The shop", || {
        let ours = timed(apply);
        bench.command(&shop.state, "destroy shop --yes").read()?;
        let [up, _] = shop.up_and_down()?;
        Ok([ours?, up])
    })
}

/// Each round has a new state folder, so its first apply converts the image.
fn machines(bench: &Bench<'_>, folder: &Path, base: &Path) -> Result<[f64; 3]> {
    let compose = folder.join("compose.yaml");
    let scenario = folder.join("cloud.sdl.yaml");
    repo::write(&compose, ALONE)?;
    repo::write(&scenario, CLOUD)?;
    let cloud_image = bench.debian_image()?;
    bench.repeat("Machines", || {
        let state = tempfile::tempdir_in(folder)?;
        let plumbline = |words| {
            let mut command = bench.command(state.path(), words);
            command.env("PLUMBLINE_CACHE", folder.join("cache"));
            command
        };
        let to_a_command = |file: &Path| {
            let seconds = timed(|| {
                plumbline("--backend libvirt apply --range alone").arg(file).read()?;
                plumbline("exec alone box -- true").read()
            });
            plumbline("destroy alone --yes").read().and(seconds)
        };
        plumbline("image add debian-servers").arg(base).read()?;
        plumbline("image add debian").arg(&cloud_image).read()?;
        Ok([to_a_command(&compose)?, to_a_command(&compose)?, to_a_command(&scenario)?])
    })
}
