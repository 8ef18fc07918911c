//! The checks, as named steps. Every step runs even after one fails, and each is timed.

use std::time::Instant;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use clap::builder::PossibleValuesParser;

use crate::repo::Repo;
use crate::setup::{self, Need};
use crate::shell::Run;
use crate::{evidence, flake, fleet, host, policy, proof, python, release, schemas};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Run this lane in place of the main one
    #[arg(long, value_enum, default_value_t = Lane::Main, hide_default_value = true)]
    lane: Lane,
    /// Run these steps alone
    #[arg(long, value_name = "STEP", value_delimiter = ',', conflicts_with = "lane")]
    #[arg(value_parser = PossibleValuesParser::new(STEPS.iter().map(|step| step.name)))]
    only: Vec<String>,
}

#[derive(Clone, Copy, Eq, PartialEq, ValueEnum)]
enum Lane {
    /// All that reads nothing outside the repository
    Main,
    /// Build each library with only the features that it asks for
    Alone,
    /// Compare with RAES itself, and lint the Python
    Interop,
    /// Compare the reading of Compose files with Docker Compose
    Compose,
    /// The tests that build and boot a Debian image
    Images,
    /// More images: Debian 13 by UEFI, systemd-resolved, and NetworkManager with SELinux
    Vendors,
    /// The tests that run real containers
    Containers,
    /// The Inspect sandbox provider, on real guests and containers
    Inspect,
    /// The pages in a browser, and attestations against another implementation
    Proof,
    /// Many hosts, on PostgreSQL and Temporal
    Fleet,
    /// The last release's programs, and the state that its binary makes
    Release,
    /// The Debian package on a stock Debian 13, booted as a guest with KVM
    Host,
}

struct Step {
    name: &'static str,
    lane: Lane,
    needs: &'static [Need],
    run: Check,
}

type Check = fn(&Repo) -> Result<()>;

const fn step(name: &'static str, lane: Lane, needs: &'static [Need], run: Check) -> Step {
    Step { name, lane, needs, run }
}

const STEPS: &[Step] = {
    use Lane::{Interop, Main, Release};
    use Need::{
        Build, Checks, Compose, Containers, Dist, Flake, Fleet, Guests, History, Images, Proof,
        Python,
    };
    &[
        step("format", Main, &[Checks], format),
        step("policy", Main, &[], policy::check),
        step("flake", Main, &[Flake], flake::check),
        step("clippy", Main, &[Build, Checks], clippy),
        step("fuzz-targets", Main, &[Checks], fuzz_targets),
        step("docs", Main, &[Build], docs),
        step("build", Main, &[Build], |repo| repo.build_all().map(drop)),
        step("schemas", Main, &[Build], schemas::check),
        step("evidence", Main, &[Build, Checks], evidence::check),
        step("doc-tests", Main, &[Build], doc_tests),
        step("tests", Main, &[Build, Checks, Guests], |repo| tests(repo, "default")),
        step("alone", Lane::Alone, &[Build], each_library_alone),
        step("python", Interop, &[Python], python::lint),
        step("interop", Interop, &[Build, Guests, Python], python::interop),
        step("compose", Lane::Compose, &[Build, Checks, Compose], |repo| tests(repo, "compose")),
        step("images", Lane::Images, &[Build, Checks, Guests, Images], |repo| {
            tests(repo, "images")
        }),
        step("vendors", Lane::Vendors, &[Build, Checks, Guests, Images], |repo| {
            tests(repo, "vendors")
        }),
        step(
            "containers",
            Lane::Containers,
            &[Build, Checks, Guests, Images, Containers],
            |repo| tests(repo, "containers"),
        ),
        step(
            "inspect",
            Lane::Inspect,
            &[Build, Guests, Python, Containers, Images, History],
            python::inspect,
        ),
        step("proof", Lane::Proof, &[Build, Guests, Python, Containers, Proof], proof::lane),
        step("fleet", Lane::Fleet, &[Build, Checks, Guests, Fleet], fleet::lane),
        step("old-programs", Release, &[Build, History], release::programs),
        step(
            "old-state",
            Release,
            &[Build, Checks, Guests, Containers, Fleet, History],
            release::state,
        ),
        step("host", Lane::Host, &[Build, Guests, Images, Dist], host::lane),
    ]
};

pub(crate) fn run(repo: &Repo, options: &Options) -> Result<()> {
    let is_chosen = |step: &&Step| match options.only.as_slice() {
        [] => step.lane == options.lane,
        names => names.iter().any(|name| name == step.name),
    };
    let steps: Vec<&Step> = STEPS.iter().filter(is_chosen).collect();

    let started = Instant::now();
    setup::ensure(&steps.iter().flat_map(|step| step.needs).copied().collect::<Vec<_>>())?;
    let mut summary = vec![timed("set-up", "ok", started)];
    let mut failed = Vec::new();
    for step in steps {
        eprintln!("\n== {}", step.name);
        let started = Instant::now();
        let outcome = (step.run)(repo);
        if let Err(error) = &outcome {
            eprintln!("error: {error:#}");
            failed.push(step.name);
        }
        let line = timed(step.name, if outcome.is_ok() { "ok" } else { "FAILED" }, started);
        eprintln!("== {line}");
        summary.push(line);
    }
    summary.push(timed("total", "", started));
    println!("\n{}", summary.join("\n"));
    ensure!(
        failed.is_empty(),
        "repeat what failed with `cargo xtask verify --only {}`",
        failed.join(",")
    );
    Ok(())
}

fn timed(name: &str, outcome: &str, started: Instant) -> String {
    format!("{name:<13} {outcome:<6} {:>7.1} s", started.elapsed().as_secs_f64())
}

fn format(repo: &Repo) -> Result<()> {
    repo.cargo("fmt --all --check").run()
}

fn clippy(repo: &Repo) -> Result<()> {
    repo.cargo("clippy --locked --workspace --all-targets -- -D warnings").run()
}

/// `fuzz/` is a workspace of its own, which the other steps do not reach.
fn fuzz_targets(repo: &Repo) -> Result<()> {
    repo.cargo("fmt --manifest-path fuzz/Cargo.toml --check").run()?;
    repo.cargo("clippy --manifest-path fuzz/Cargo.toml --all-targets -- -D warnings")
        .env("CARGO_TARGET_DIR", &repo.target)
        // Nothing is linked here, so libFuzzer need not be compiled, nor a C++ compiler installed.
        .env("CUSTOM_LIBFUZZER_PATH", repo.target.join("libunlinked.a"))
        .run()
}

/// In a workspace build, a crate can lean on a dependency's feature that only its neighbour asks for.
fn each_library_alone(repo: &Repo) -> Result<()> {
    repo.libraries().try_for_each(|library| {
        repo.cargo("check --locked --lib --package").arg(library.name.as_str()).run()
    })
}

fn docs(repo: &Repo) -> Result<()> {
    repo.cargo("doc --locked --workspace --no-deps").env("RUSTDOCFLAGS", "-D warnings").run()
}

fn doc_tests(repo: &Repo) -> Result<()> {
    repo.cargo("test --locked --workspace --doc").run()
}

fn tests(repo: &Repo, profile: &str) -> Result<()> {
    repo.nextest("--workspace", profile)?.run()
}
