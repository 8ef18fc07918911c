//! The entries of a layer, each with what the headers before it add.
//!
//! The tar crate splits PAX records at line feeds, which a file's capabilities and ACLs may hold. So they are read
//! here.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use tar::{EntryType, Header};

const MOST_HEADER_BYTES: u64 = 1 << 20;
const ATTRIBUTE: &str = "SCHILY.xattr.";

pub(super) struct Entry {
    pub(super) header: Header,
    records: BTreeMap<String, Vec<u8>>,
}

/// Gives `visit` each entry and its content.
pub(super) fn each(
    stream: impl Read,
    mut visit: impl FnMut(&Entry, &mut dyn Read) -> io::Result<()>,
) -> io::Result<()> {
    let mut records = BTreeMap::new();
    for content in tar::Archive::new(stream).entries()?.raw(true) {
        let mut content = content?;
        let header = content.header().clone();
        let mut text = || {
            let mut bytes = Vec::new();
            (&mut content).take(MOST_HEADER_BYTES).read_to_end(&mut bytes).map(|_| bytes)
        };
        let name = |bytes: Vec<u8>| bytes.into_iter().take_while(|byte| *byte != 0).collect();
        match header.entry_type() {
            EntryType::XHeader => {
                records =
                    pax(&text()?).ok_or_else(|| io::Error::other("a PAX header is damaged"))?;
            }
            EntryType::GNULongName => _ = records.insert("path".to_owned(), name(text()?)),
            EntryType::GNULongLink => _ = records.insert("linkpath".to_owned(), name(text()?)),
            EntryType::XGlobalHeader => {}
            _ => {
                let entry = Entry { header, records: std::mem::take(&mut records) };
                let visited = entry.require_plain().and_then(|()| visit(&entry, &mut content));
                visited
                    .map_err(|error| io::Error::other(format!("{:?}: {error}", entry.path())))?;
            }
        }
    }
    Ok(())
}

/// Each record is `LENGTH KEY=VALUE` and a line feed, and the length counts all of that.
fn pax(mut text: &[u8]) -> Option<BTreeMap<String, Vec<u8>>> {
    let mut records = BTreeMap::new();
    while !text.is_empty() {
        let digits = text.iter().position(|byte| *byte == b' ')?;
        let length = str::from_utf8(&text[..digits]).ok()?.parse().ok()?;
        let (record, rest) = text.split_at_checked(length)?;
        let mut parts = record.get(digits + 1..)?.strip_suffix(b"\n")?.splitn(2, |it| *it == b'=');
        records.insert(String::from_utf8_lossy(parts.next()?).into_owned(), parts.next()?.to_vec());
        text = rest;
    }
    Some(records)
}

impl Entry {
    pub(super) fn path(&self) -> PathBuf {
        self.name("path", &self.header.path_bytes())
    }

    /// What it is a link to.
    pub(super) fn target(&self) -> PathBuf {
        self.name("linkpath", &self.header.link_name_bytes().unwrap_or_default())
    }

    /// Its user and its group.
    pub(super) fn owner(&self) -> io::Result<(u32, u32)> {
        let id = |key, short: io::Result<u64>| {
            self.number(key).map_or(short, Ok)?.try_into().map_err(io::Error::other)
        };
        Ok((id("uid", self.header.uid())?, id("gid", self.header.gid())?))
    }

    /// Its extended attributes.
    pub(super) fn attributes(&self) -> impl Iterator<Item = (&str, &[u8])> {
        let records = self.records.iter();
        records.filter_map(|(key, value)| Some((key.strip_prefix(ATTRIBUTE)?, value.as_slice())))
    }

    fn require_plain(&self) -> io::Result<()> {
        let is_sparse = self.records.keys().any(|key| key.starts_with("GNU.sparse."));
        if is_sparse || self.header.entry_type().is_gnu_sparse() {
            return Err(io::Error::other(
                "it is stored as a sparse file; pack it without --sparse",
            ));
        }
        if self.number("size").is_some_and(|size| self.header.size().ok() != Some(size)) {
            return Err(io::Error::other("a file of an image must be smaller than 8 GiB"));
        }
        Ok(())
    }

    fn name(&self, key: &str, short: &[u8]) -> PathBuf {
        OsString::from_vec(self.records.get(key).map_or(short, Vec::as_slice).to_vec()).into()
    }

    fn number(&self, key: &str) -> Option<u64> {
        str::from_utf8(self.records.get(key)?).ok()?.parse().ok()
    }
}
