//! Python environments under the target folder, and the lanes that run in them.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, thread};

use anyhow::{Context, Result};
use plumbline_contracts::Digest;

use crate::repo::{self, Repo};
use crate::shell::{Run, as_root};

const RUFF: &str = "ruff==0.17.8";
const MYPY: &str = "mypy==2.5.0";
const INTEROP: &[&str] = &["raes==8.1.0", RUFF, MYPY];
/// Only its files are read. It asks for another release of RAES, so it is installed without what it depends on.
const KITS: &str = "raes-env-packs==6.4.0";
const INSPECT: &[&str] = &["inspect-ai==0.3.298", "pytest==9.2.0", "flit_core==4.2.0", RUFF, MYPY];
/// The sandbox provider. Its own lane checks its types, where Inspect's are installed.
const PROVIDER: &str = "integrations/inspect";
/// The flake's full shell names here the libraries that binary wheels expect, and Nix's Python does not find.
pub(crate) const LIBRARIES: &str = "XTASK_PYTHON_LIBRARIES";

/// Makes the environment `name` unless it already holds just these requirements, and returns its interpreter.
pub(crate) fn environment(repo: &Repo, name: &str, requirements: &[&str]) -> Result<PathBuf> {
    let folder = repo.scratch()?.join(name);
    let python = folder.join("bin/python");
    let stamp = folder.join("installed.txt");
    let libraries = env::var(LIBRARIES).ok();
    let mut wanted = requirements.join(" ");
    // An environment of the host's Python cannot load Nix's libraries.
    if let Some(libraries) = &libraries {
        wanted += &format!(" for {libraries}");
    }
    if !python.exists() || repo::read(&stamp).ok().as_ref() != Some(&wanted) {
        eprintln!("Installing {} into {}", requirements.join(" "), folder.display());
        Command::new("python3").args(["-m", "venv", "--clear"]).arg(&folder).run()?;
        Command::new(&python).args(["-m", "pip", "install", "--quiet"]).args(requirements).run()?;
        repo::write(&stamp, &wanted)?;
    }
    match libraries {
        Some(libraries) => launcher(&python, &libraries),
        None => Ok(python),
    }
}

/// Writes a script that starts `python` with `libraries` as its library path.
///
/// In the shell itself that path would break the host's own programs, and sudo would drop it.
fn launcher(python: &Path, libraries: &str) -> Result<PathBuf> {
    let quoted = |word: &str| format!("'{}'", word.replace('\'', r"'\''"));
    let script = format!(
        "#!/bin/sh\nexport LD_LIBRARY_PATH={}\nexec {} \"$@\"\n",
        quoted(libraries),
        quoted(&python.to_string_lossy())
    );
    let launcher = python.with_file_name("python-with-libraries");
    repo::write(&launcher, &script)?;
    fs::set_permissions(&launcher, fs::Permissions::from_mode(0o755))
        .with_context(|| format!("cannot make {} executable", launcher.display()))?;
    Ok(launcher)
}

fn module(python: &Path, folder: &Path, words: &str) -> Command {
    let mut command = Command::new(python);
    command.arg("-m").args(words.split(' ')).current_dir(folder);
    command
}

/// Runs ruff and mypy on every Python file but the sandbox provider's.
pub(crate) fn lint(repo: &Repo) -> Result<()> {
    let python = environment(repo, "interop", INTEROP)?;
    let module = |words| module(&python, &repo.root, words);
    for (folder, files) in sources_by_top_folder(&repo.root)? {
        module("ruff format --no-cache --check").args(&files).run()?;
        module("ruff check --no-cache").args(&files).run()?;
        let mut mypy = module("mypy --strict --cache-dir");
        mypy.arg(repo.scratch()?.join("mypy"));
        // ruff finds a folder's own settings by itself; mypy looks only where it is started.
        let settings =
            ["mypy.ini", "pyproject.toml"].map(|name| repo.root.join(&folder).join(name));
        if let Some(settings) = settings.iter().find(|file| file.exists()) {
            mypy.arg("--config-file").arg(settings);
        }
        mypy.args(&files).run()?;
    }
    Ok(())
}

fn sources_by_top_folder(root: &Path) -> Result<BTreeMap<PathBuf, Vec<PathBuf>>> {
    let mut groups = BTreeMap::<PathBuf, Vec<PathBuf>>::new();
    let files = repo::files(root)?.into_iter().filter(|file| !file.starts_with(PROVIDER));
    for file in files.filter(|file| file.extension().is_some_and(|it| it == "py")) {
        groups.entry(file.components().take(1).collect()).or_default().push(file);
    }
    Ok(groups)
}

/// Compares the product with RAES, and takes a plan that RAES made to a real guest.
pub(crate) fn interop(repo: &Repo) -> Result<()> {
    let python = environment(repo, "interop", INTEROP)?;
    let install = "pip install --quiet --disable-pip-version-check --no-deps";
    module(&python, &repo.root, install).arg(KITS).run()?;
    let binary = repo.build_all()?;
    let mut lane = as_root(python);
    // `-B`, so that root leaves no compiled files in the user's folders.
    lane.args(["-B", "interop/run.py", "--plumbline"]).arg(binary).current_dir(&repo.root).run()
}

/// The interpreter of an environment with Inspect and the sandbox provider.
pub(crate) fn with_the_provider(repo: &Repo) -> Result<PathBuf> {
    let python = environment(repo, "inspect", INSPECT)?;
    let install = "pip install --quiet --disable-pip-version-check --no-index --no-build-isolation --editable .";
    module(&python, &repo.root.join(PROVIDER), install).run()?;
    Ok(python)
}

/// Lints the sandbox provider, and runs its tests on a stand-in host.
pub(crate) fn inspect(repo: &Repo) -> Result<()> {
    let python = with_the_provider(repo)?;
    let folder = repo.root.join(PROVIDER);
    let module = |words| module(&python, &folder, words);
    module("ruff format --no-cache --check").run()?;
    module("ruff check --no-cache").run()?;
    let mut mypy = module("mypy --strict --cache-dir");
    mypy.arg(repo.scratch()?.join("mypy-inspect"));
    mypy.args(["src", "example/best_of_four/task.py", "../../xtask/python/inspect_sample.py"])
        .run()?;
    let binary = format!("PLUMBLINE_BINARY={}", repo.build_all()?.display());
    let debian = format!("PLUMBLINE_DEBIAN={}", debian(repo)?.display());
    let tests = |selection: &str| {
        let mut tests = as_root("env");
        tests.args([&binary, &debian]).arg(repo.root.join("host/stand-in.sh")).arg(&python);
        tests.args("-B -m pytest -p no:cacheprovider --quiet --durations 5 -m".split(' '));
        tests.arg(selection).current_dir(&folder).run()
    };
    // An emulated guest keeps one processor busy, so the other tests run beside it.
    thread::scope(|scope| {
        let on_guests = scope.spawn(|| tests("guests"));
        let others = tests("not guests");
        on_guests.join().expect("running a command does not panic").and(others)
    })
}

/// The root file system that the `containers` lane keeps under the same name. Whichever is first builds it.
fn debian(repo: &Repo) -> Result<PathBuf> {
    let recipes = repo.root.join("cli/tests/it/containers");
    let script = recipes.join("debian.sh");
    let recipe = Digest::of(repo::read(&script)? + &repo::read(&recipes.join("services.sh"))?);
    let folder = repo.target.join("tmp");
    let built = folder.join(format!("{}.tar", recipe.hex()));
    fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let lock = built.with_extension("lock");
    let turn = File::open(&lock).or_else(|_| File::create(&lock))?;
    turn.lock()?;
    if !built.exists() {
        let draft = built.with_extension("draft.tar");
        as_root(script).arg(&draft).run()?;
        as_root("mv").arg(draft).arg(&built).run()?;
    }
    Ok(built)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_launcher_sets_the_library_path_in_an_empty_environment() {
        let folder = tempfile::Builder::new().prefix("it's here").tempdir().unwrap();
        let python = folder.path().join("python");
        std::os::unix::fs::symlink("/bin/sh", &python).unwrap();
        let launcher = launcher(&python, "/one/lib:/two words/lib").unwrap();
        assert_eq!(launcher.metadata().unwrap().permissions().mode() & 0o777, 0o755);
        // Through sh, because a child of another test may still hold the new file open for writing.
        let mut run = Command::new("/bin/sh");
        run.arg(launcher).args(["-c", r#"echo "$LD_LIBRARY_PATH""#]).env_clear();
        assert_eq!(run.read().unwrap(), "/one/lib:/two words/lib\n");
    }
}
