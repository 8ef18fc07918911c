//! xterm.js, which draws the pages' terminals. It is not part of this crate, and is read from a folder.

use std::collections::HashMap;
use std::io;
use std::path::Path;

use axum::body::Bytes;

const FILES: [&str; 3] = ["xterm.mjs", "xterm.css", "addon-fit.mjs"];

/// The files of xterm.js, held in memory. With the default, there are none, and the pages say so.
#[derive(Clone, Debug, Default)]
pub struct Xterm(HashMap<&'static str, Bytes>);

impl Xterm {
    /// Reads `xterm.mjs` and `xterm.css` of `@xterm/xterm`, and `addon-fit.mjs` of `@xterm/addon-fit`.
    pub fn read(folder: &Path) -> io::Result<Self> {
        let read = |name| match std::fs::read(folder.join(name)) {
            Ok(bytes) => Ok((name, bytes.into())),
            Err(error) => Err(io::Error::new(error.kind(), format!("{name}: {error}"))),
        };
        FILES.into_iter().map(read).collect::<io::Result<_>>().map(Self)
    }

    pub(crate) fn file(&self, name: &str) -> Option<Bytes> {
        self.0.get(name).cloned()
    }
}
