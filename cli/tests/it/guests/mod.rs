//! The main job, with real guests.

mod drill;
mod forks;
mod host;
mod image_machines;
mod lab;
mod lies;
mod walls;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::user::{Ran, User, files_below};

/// One small machine that serves a page.
const SOLO: &str = "\
name: solo
nodes:
  lan: {type: switch}
  web: {type: compute, resources: {ram: 128 MiB, cpu: 1}, services: [{name: http, port: 80}]}
infrastructure:
  lan: {properties: {cidr: 10.0.0.0/24, gateway: 10.0.0.1, internal: true}}
  web: {links: [lan]}
content:
  page: {type: file, target: web, path: /srv/www/index.html, text: first}
";

/// The host's interfaces and firewall.
fn host_network() -> Vec<Vec<u8>> {
    let listing = |program: &str, arguments: &[&str]| {
        let output = Command::new(program).args(arguments).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        output.stdout
    };
    vec![listing("ip", &["-brief", "address"]), listing("nft", &["--stateless", "list", "ruleset"])]
}

/// The processes that name the state folder, in their arguments or their mounts; then the files of ranges.
pub(crate) fn traces(user: &User) -> Vec<String> {
    let state = user.state().to_string_lossy().into_owned();
    let read =
        |path: PathBuf| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
    let processes = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
    let processes = processes.filter(|process| {
        ["cmdline", "mountinfo"].iter().any(|file| read(process.join(file)).contains(&state))
    });
    let files = ["libvirt/ranges", "inputs", "locks"]
        .into_iter()
        .flat_map(|folder| files_below(&user.state().join(folder)));
    processes
        .map(|process| read(process.join("cmdline")))
        .chain(files.map(|file| file.display().to_string()))
        .collect()
}

/// The network namespace of each range.
pub(crate) fn namespaces(user: &User) -> Vec<PathBuf> {
    files_below(&user.state().join("libvirt/ranges"))
        .into_iter()
        .filter(|path| path.ends_with("netns"))
        .collect()
}

pub(crate) fn inside(namespace: &Path, words: &str) -> Ran {
    let mut command = Command::new("nsenter");
    Ran::from(
        command
            .arg(format!("--net={}", namespace.display()))
            .args(words.split(' '))
            .output()
            .unwrap(),
    )
    .exits(0)
}
