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
    /// Compare with RAES itself, and lint the Python
    Interop,
    /// The tests that build and boot a Debian image
    Images,
    /// Two more images: Debian 13 by UEFI, and NetworkManager with SELinux
    Vendors,
    /// The tests that run real containers
    Containers,
    /// The Inspect sandbox provider, on a real guest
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
    run: fn(&Repo) -> Result<()>,
}

const STEPS: &[Step] = {
    use Lane::{Images, Interop, Main};
    use Need::{Build, Checks, Flake, Guests, Python};
    &[
        Step { name: "format", lane: Main, needs: &[Checks], run: format },
        Step { name: "policy", lane: Main, needs: &[], run: policy::check },
        Step { name: "flake", lane: Main, needs: &[Flake], run: flake::check },
        Step { name: "clippy", lane: Main, needs: &[Build, Checks], run: clippy },
        Step { name: "fuzz-targets", lane: Main, needs: &[Checks], run: fuzz_targets },
        Step { name: "alone", lane: Main, needs: &[Build], run: each_library_alone },
        Step { name: "docs", lane: Main, needs: &[Build], run: docs },
        Step { name: "build", lane: Main, needs: &[Build], run: |repo| repo.build_all().map(drop) },
        Step { name: "schemas", lane: Main, needs: &[Build], run: schemas::check },
        Step { name: "evidence", lane: Main, needs: &[Build, Checks], run: evidence::check },
        Step { name: "doc-tests", lane: Main, needs: &[Build], run: doc_tests },
        Step {
            name: "tests",
            lane: Main,
            needs: &[Build, Checks, Guests],
            run: |repo| tests(repo, "default"),
        },
        Step { name: "python", lane: Interop, needs: &[Python], run: python::lint },
        Step {
            name: "interop",
            lane: Interop,
            needs: &[Build, Guests, Python],
            run: python::interop,
        },
        Step {
            name: "images",
            lane: Images,
            needs: &[Build, Checks, Guests, Need::Images],
            run: |repo| tests(repo, "images"),
        },
        Step {
            name: "vendors",
            lane: Lane::Vendors,
            needs: &[Build, Checks, Guests, Need::Images],
            run: |repo| tests(repo, "vendors"),
        },
        Step {
            name: "containers",
            lane: Lane::Containers,
            needs: &[Build, Checks, Guests, Need::Containers],
            run: |repo| tests(repo, "containers"),
        },
        Step {
            name: "inspect",
            lane: Lane::Inspect,
            needs: &[Build, Guests, Python, Need::Containers],
            run: python::inspect,
        },
        Step {
            name: "proof",
            lane: Lane::Proof,
            needs: &[Build, Guests, Python, Need::Containers, Need::Proof],
            run: proof::lane,
        },
        Step {
            name: "fleet",
            lane: Lane::Fleet,
            needs: &[Build, Checks, Guests, Need::Fleet],
            run: fleet::lane,
        },
        Step {
            name: "old-programs",
            lane: Lane::Release,
            needs: &[Build, Need::History],
            run: release::programs,
        },
        Step {
            name: "old-state",
            lane: Lane::Release,
            needs: &[Build, Checks, Guests, Need::Containers, Need::Fleet, Need::History],
            run: release::state,
        },
        Step {
            name: "host",
            lane: Lane::Host,
            needs: &[Build, Guests, Need::Images, Need::Dist],
            run: host::lane,
        },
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
    let mut libraries =
        repo.workspace.packages.iter().filter(|it| it.targets.iter().any(|target| target.is_lib()));
    libraries.try_for_each(|library| {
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
