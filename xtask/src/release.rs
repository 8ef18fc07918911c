//! The release's lane: its programs are compiled against today's crates, and today's binary opens what it stored.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use cargo_metadata::Message;

use crate::fleet;
use crate::repo::{self, Repo};
use crate::shell::Run;

/// The last release.
const COMMIT: &str = "543d975";
/// What the released programs use besides plumbline's own crates.
const LIBRARIES: [&str; 3] = ["serde_json", "tempfile", "tokio"];
const FLEET_README: &str = "fleet/README.md";
const EXAMPLE: &str = "examples/third-party-backend";

/// The release's sources, taken from the repository's history.
fn sources(repo: &Repo) -> Result<PathBuf> {
    let folder = repo.scratch()?.join(format!("release-{COMMIT}"));
    if folder.exists() {
        return Ok(folder);
    }
    let draft = tempfile::tempdir_in(repo.scratch()?)?;
    let archive = draft.path().join("release.tar");
    let mut git = Command::new("git");
    git.args(["archive", COMMIT, "--output"]).arg(&archive).current_dir(&repo.root);
    git.run().context("this needs a clone with its whole history")?;
    Command::new("tar").args(["-xf", "release.tar"]).current_dir(&draft).run()?;
    fs::remove_file(archive)?;
    fs::rename(draft.keep(), &folder)?;
    Ok(folder)
}

/// The arguments that give rustc and rustdoc today's libraries.
fn externs(repo: &Repo, mut build: Command) -> Result<Vec<String>> {
    let built = build.args(["--message-format", "json"]).read()?;
    let mut libraries = BTreeMap::new();
    for message in Message::parse_stream(built.as_bytes()) {
        let Message::CompilerArtifact(artifact) = message? else { continue };
        let name = artifact.target.name.replace('-', "_");
        let file = artifact.filenames.iter().find(|file| file.extension() == Some("rlib"));
        if let Some(file) = file
            && (name.starts_with("plumbline_") || LIBRARIES.contains(&&*name))
        {
            // A build script may have a copy with fewer features.
            let rank = artifact.features.len();
            let best = libraries.entry(name).or_insert((rank, file.clone()));
            *best = best.clone().max((rank, file.clone()));
        }
    }
    let mut arguments = vec![
        "--edition=2024".to_owned(),
        format!("-L{}", repo.target.join("debug/deps").display()),
    ];
    arguments.extend(libraries.iter().map(|(name, (_, file))| format!("--extern={name}={file}")));
    Ok(arguments)
}

/// Compiles and runs the programs of these released READMEs.
fn readmes(released: &Path, files: &[PathBuf], externs: &[String]) -> Result<()> {
    ensure!(!files.is_empty(), "the release has no crate with a README");
    let work = tempfile::tempdir()?;
    let texts = files.iter().map(|file| repo::read(&released.join(file)));
    repo::write(&work.path().join("readmes.md"), &texts.collect::<Result<Vec<_>>>()?.join("\n"))?;
    Command::new("rustdoc").args(externs).args(["--test", "readmes.md"]).current_dir(&work).run()
}

/// The released READMEs' programs, but for the fleet's, and the released third-party backend.
pub(crate) fn programs(repo: &Repo) -> Result<()> {
    let released = sources(repo)?;
    let externs = externs(repo, repo.cargo("build --locked --workspace --all-targets"))?;
    let mut files = repo::files(&released)?;
    files.retain(|it| it.ends_with("README.md") && it.iter().count() == 2 && it != FLEET_README);
    readmes(&released, &files, &externs)?;

    let work = tempfile::tempdir_in(repo.scratch()?)?;
    let tool = |name: &str| {
        let mut tool = Command::new(name);
        tool.args(&externs).current_dir(&work);
        tool
    };
    let example = released.join(EXAMPLE);
    let library = "--crate-type=rlib --crate-name=third_party_backend".split(' ');
    tool("rustc").args(library).arg(example.join("src/lib.rs")).run()?;
    let uses_it = "--extern=third_party_backend=libthird_party_backend.rlib";
    tool("rustc").arg(uses_it).arg(example.join("examples/folders.rs")).run()?;
    Command::new(work.path().join("folders")).current_dir(&work).run()
}

/// All that needs the feature `fleet`: its README's program, and the tests in which the release's binary makes state.
pub(crate) fn state(repo: &Repo) -> Result<()> {
    let released = sources(repo)?;
    readmes(&released, &[FLEET_README.into()], &externs(repo, fleet::build(repo)?)?)?;
    let binary = binary(repo, &released)?;
    fleet::tests(repo, "release")?.env("PLUMBLINE_RELEASED_BINARY", binary).run()
}

fn binary(repo: &Repo, sources: &Path) -> Result<PathBuf> {
    let target = sources.join("target");
    let binary = sources.join("plumbline");
    if binary.exists() {
        return Ok(binary);
    }
    if !target.exists() {
        // Most dependencies are the same as today's.
        fs::create_dir(&target)?;
        Command::new("cp").arg("--archive").arg(repo.target.join("debug")).arg(&target).run()?;
        // Cargo goes by times, and must not take the build of today's crates for one of these.
        let fresh = repo::files(sources)?.into_iter().map(|file| sources.join(file));
        Command::new("touch").args(fresh).run()?;
    }
    // With examples, the dependencies get the features that they have in a build of tests.
    let mut build = repo.cargo(&format!("build --locked --bins --examples {}", fleet::PACKAGES));
    build.current_dir(sources).env("CARGO_TARGET_DIR", &target).run()?;
    fs::rename(target.join("debug/plumbline"), &binary)?;
    fs::remove_dir_all(target)?;
    Ok(binary)
}
