//! An Inspect sample's set-up and tear-down on a warm pool, beside Docker Compose on the same stack.

use std::path::Path;
use std::process::Command;
use std::{env, iter};

use anyhow::{Result, ensure};

use super::context::Bench;
use super::shop::Shop;
use super::target::Bound::AtLeast;
use super::target::Target;
use crate::python;
use crate::setup::{self, Need};
use crate::shell::{Run, is_root};

pub(super) fn measure(bench: &Bench<'_>) -> Result<Target> {
    ensure!(is_root(), "containers need root; run this part through sudo");
    setup::ensure(&[Need::Containers, Need::Compose, Need::Images, Need::Bench])?;
    let shop = Shop::prepare(bench, "inspect")?;
    let python = python::with_the_provider(bench.repo)?;
    let [sample, up, down] = bench.repeat("A sample", || {
        let sample = one_sample(bench, &python, &shop)?;
        let [up, down] = shop.up_and_down()?;
        Ok([sample, up, down])
    })?;
    println!("\n| Work | Median s |\n|---|--:|");
    println!("| Set up and tear down a sample with the shop, on a warm pool | {sample:.3} |");
    println!("| `docker-compose up --wait` | {up:.2} |\n| `docker-compose down` | {down:.2} |");
    let measure = "Times faster a sample is set up and torn down than with Compose";
    Ok(Target::new(measure, (up + down) / sample, AtLeast(3.0)))
}

/// The pool is gone again afterwards, so that its reset does not slow Docker Compose.
fn one_sample(bench: &Bench<'_>, python: &Path, shop: &Shop) -> Result<f64> {
    let ours = iter::once(bench.binary.with_file_name(""));
    let path = env::var_os("PATH").unwrap_or_default();
    let mut script = Command::new(python);
    script.arg("-B").arg(bench.repo.root.join("xtask/python/inspect_sample.py"));
    script.arg(&shop.file).arg("1");
    script.env("PATH", env::join_paths(ours.chain(env::split_paths(&path)))?);
    script.env("PLUMBLINE_STATE", &shop.state).env("PLUMBLINE_BACKEND", "oci");
    let [seconds] = serde_json::from_str(&script.env_remove("PLUMBLINE_SERVER").read()?)?;
    Ok(seconds)
}
