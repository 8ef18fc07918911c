//! `init`, the shells' completions and the manual pages. None of them needs a state folder or a server.

use std::path::{Path, PathBuf};

use clap::CommandFactory;
use clap_complete::Shell;
use plumbline_contracts::RangeName;
use serde_json::json;

use crate::args::Cli;
use crate::failure::{DONE, Failure, Result};
use crate::output::{self, unwritable};
use crate::settings::Settings;
use crate::{show, terminal};

const FIRST: &str = include_str!("first.sdl.yaml");

pub(super) fn init(settings: &Settings, name: &RangeName) -> Result<u8> {
    let file = PathBuf::from(format!("{name}.sdl.yaml"));
    if !output::create(&file, &FIRST.replace("NAME", name.as_str()), 0o666)? {
        return Err(Failure::failed(format!(
            "{} is there already; give another name, as in `plumbline init NAME`",
            file.display()
        )));
    }
    let text = format!("Wrote {0}. Build it with `sudo plumbline apply {0}`.", file.display());
    show::done(settings, &json!({"ok": true, "file": file}), &text)
}

pub(super) fn completions(shell: Shell) -> Result<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "plumbline", &mut script);
    terminal::write(|out| out.write_all(&script)).map(|()| DONE)
}

pub(super) fn man_pages(folder: &Path) -> Result<u8> {
    std::fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), folder))
        .map(|()| DONE)
        .map_err(|error| unwritable(folder, &error))
}
