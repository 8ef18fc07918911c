//! Copies an image from a file or a URL, hashing it on the way.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::path::Path;
use std::time::Duration;

use plumbline_contracts::Fix;
use plumbline_runtime::causes;
use sha2::{Digest, Sha256};

use crate::error::{Context, Error, Result};

/// How far an image has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum ImageProgress<'a> {
    /// Bytes were copied.
    Copied {
        /// The bytes so far.
        done: u64,
        /// All bytes, if known.
        total: Option<u64>,
    },
    /// A step of a build began.
    Step(&'a str),
}

/// Copies `origin` to `target` and returns its SHA-256. `pinned` says that the caller will check it.
pub(super) fn fetch(
    origin: &str,
    pinned: bool,
    target: &Path,
    progress: &dyn Fn(ImageProgress<'_>),
) -> Result<String> {
    match origin.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase()).as_deref() {
        None => {
            let file = File::open(origin).at("open", origin)?;
            let found = file.metadata().at("inspect", origin)?;
            copy(file, found.is_file().then_some(found.len()), origin, target, progress)
        }
        Some("http") if !pinned => Err(Error::refused(
            "a download over plain HTTP could be altered on its way",
            "use an https:// URL, or give the image's SHA-256",
        )
        .fixed_by(Fix::PinImage)),
        Some("http" | "https") => {
            let failed = |error: reqwest::Error| {
                let problem = causes(&error.without_url());
                Error::refused(
                    format!("cannot download {}: {problem}", without_credentials(origin)),
                    "check the URL, or fetch the file yourself and add that",
                )
            };
            let client = client(pinned).map_err(failed)?;
            let response = client.get(origin).send().and_then(|got| got.error_for_status());
            let response = response.map_err(failed)?;
            let total = response.content_length();
            copy(response, total, &without_credentials(origin), target, progress)
        }
        Some(scheme) => Err(Error::refused(
            format!("images cannot be fetched from {scheme}:// addresses"),
            "give a file's path or an https:// URL",
        )),
    }
}

/// An origin without the parts of a URL that may hold a credential.
pub fn without_credentials(origin: &str) -> String {
    match reqwest::Url::parse(origin) {
        Ok(url) if url.has_host() => {
            format!("{}{}", url.origin().ascii_serialization(), url.path())
        }
        _ => origin.to_owned(),
    }
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, and builds in seconds")]
fn client(pinned: bool) -> reqwest::Result<reqwest::blocking::Client> {
    // This fails only when the program has chosen a provider already, which is as good.
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::blocking::Client::builder()
        .user_agent(concat!("plumbline/", env!("CARGO_PKG_VERSION")))
        .https_only(!pinned)
        // The blocking client applies this to each read, so it bounds a stall and not the download.
        .timeout(Duration::from_secs(60))
        .build()
}

fn copy(
    mut source: impl Read,
    total: Option<u64>,
    origin: &str,
    target: &Path,
    progress: &dyn Fn(ImageProgress<'_>),
) -> Result<String> {
    const BLOCK: usize = 1 << 20;
    let zeroes = vec![0; BLOCK];
    let mut file = File::create(target).at("create", target)?;
    let mut hash = Sha256::new();
    let mut done = 0;
    let mut block = Vec::with_capacity(BLOCK);
    loop {
        block.clear();
        if source.by_ref().take(BLOCK as u64).read_to_end(&mut block).at("read", origin)? == 0 {
            break;
        }
        hash.update(&block);
        done += block.len() as u64;
        // A raw image is mostly holes, and stays so.
        if block == zeroes {
            file.seek(std::io::SeekFrom::Start(done)).at("write", target)?;
        } else {
            file.write_all(&block).at("write", target)?;
        }
        progress(ImageProgress::Copied { done, total });
    }
    file.set_len(done).and_then(|()| file.sync_all()).at("write", target)?;
    Ok(hex::encode(hash.finalize()))
}
