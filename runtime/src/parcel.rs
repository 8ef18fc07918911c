//! Lists the part of `sources/` that a plan names, for a caller that must send it elsewhere.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use plumbline_contracts::{Resource, SourceEntry};
use plumbline_projection::{Fault, Reading, Reference, Settings};

use crate::blobs::Origins;
use crate::sources;

/// The files and folders in `folder` that `resources` name, each by its path there.
///
/// A file comes with where to read it and whether it may be run. Resources that cannot be read name nothing.
pub fn named_sources<'a>(
    resources: impl IntoIterator<Item = &'a Resource>,
    folder: &Path,
) -> Result<BTreeMap<String, Option<(PathBuf, bool)>>, Fault> {
    let (mut named, mut origins) = (BTreeMap::new(), Origins::new());
    let Ok(reading) = Reading::of(resources) else { return Ok(named) };
    for (address, reference) in reading.references(&Settings::default()) {
        let Reference::Source(name) = reference else { continue };
        let tree = sources::pin(Some(folder), address, name, &mut origins)?;
        for (below, entry) in tree.into_iter().flatten() {
            let path: PathBuf = Path::new("sources").join(name).join(below).components().collect();
            let file = match entry {
                SourceEntry::File { digest, executable } => {
                    Some((origins[&digest].clone(), executable))
                }
                _ => None,
            };
            named.insert(path.to_string_lossy().into_owned(), file);
        }
    }
    Ok(named)
}
