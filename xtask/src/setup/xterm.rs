//! Fetches xterm.js, which draws the terminals of the server's pages.

use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::shell::{Run, as_root, command};

/// Where a binary that is not the package's looks for it.
pub(crate) const FOLDER: &str = "/usr/local/share/plumbline/xterm";
/// The last file that is installed. Its name changes with the version.
pub(super) const LAST: &str = "/usr/local/share/plumbline/xterm/LICENSE-xterm-6.0.0";

struct Package {
    name: &'static str,
    integrity: &'static str,
    /// Each file that is taken, and its name in [`FOLDER`].
    files: &'static [(&'static str, &'static str)],
}

const PACKAGES: [Package; 2] = [
    Package {
        name: "@xterm/addon-fit@0.11.0",
        integrity: "sha512-jYcgT6xtVYhnhgxh3QgYDnnNMYTcf8ElbxxFzX0IZo+vabQqSPAjC3c1wJrKB5E19VwQei89QCiZZP86DCPF7g==",
        files: &[("lib/addon-fit.mjs", "addon-fit.mjs"), ("LICENSE", "LICENSE-addon-fit")],
    },
    Package {
        name: "@xterm/xterm@6.0.0",
        integrity: "sha512-TQwDdQGtwwDt+2cgKDLn0IRaSxYu1tSUjgKarSDkUM0ZNiSRXFpjxEsvc/Zgc5kq5omJ+V0a8/kIM2WD3sMOYg==",
        files: &[
            ("lib/xterm.mjs", "xterm.mjs"),
            ("css/xterm.css", "xterm.css"),
            ("LICENSE", "LICENSE-xterm-6.0.0"),
        ],
    },
];

pub(super) fn install() -> Result<()> {
    for Package { name, integrity, files } in PACKAGES {
        let work = tempfile::tempdir()?;
        let packed = command("npm pack --json").arg(name).current_dir(&work).read()?;
        let packed = &serde_json::from_str::<Value>(&packed)?[0];
        ensure!(packed["integrity"] == integrity, "{name} is not the package that was pinned");
        let archive = packed["filename"].as_str().unwrap_or_default();
        Command::new("tar").args(["-xf", archive]).current_dir(&work).run()?;
        for (from, to) in files {
            let from = work.path().join("package").join(from);
            as_root("install")
                .args(["-D", "-m", "644"])
                .arg(from)
                .arg(format!("{FOLDER}/{to}"))
                .run()?;
        }
    }
    Ok(())
}
