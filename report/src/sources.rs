//! Digests of a range's source files, none of which confirms a guess at a secret one.

use std::collections::{BTreeMap, BTreeSet};

use plumbline_contracts::{
    Address, ContractError, Digest, Inputs, RuntimeDomain, SourceEntry, SourceTree,
};
use plumbline_projection::{BindEntry, Blueprint, Body, File, Placement};
use serde_json::json;

/// The files whose content is secret: for each resource, their paths in its source.
pub(crate) type Withheld = BTreeMap<Address, BTreeSet<String>>;

pub(crate) fn withheld(inputs: &Inputs, blueprint: &Blueprint) -> Withheld {
    let placed = blueprint.instances.values().flat_map(|instance| &instance.node.placements);
    let mut public: BTreeSet<&Digest> = BTreeSet::new();
    for placement in placed {
        match placement {
            Placement::File(File { body: Body::Blob(digest), secret: false, .. }) => {
                public.insert(digest);
            }
            Placement::Bind(bind) => {
                public.extend(bind.entries.values().filter_map(|it| match it {
                    BindEntry::Plain { body: Body::Blob(digest), secret: false, .. } => {
                        Some(digest)
                    }
                    _ => None,
                }))
            }
            _ => {}
        }
    }
    let mut withheld = Withheld::new();
    for (address, tree) in &inputs.sources {
        let is_placed = address.as_str().starts_with(RuntimeDomain::Provisioning.address_prefix());
        for (path, entry) in tree {
            let SourceEntry::File { digest, private, .. } = entry else { continue };
            let is_secret = if is_placed { !public.contains(digest) } else { *private };
            if is_secret {
                withheld.entry(address.clone()).or_default().insert(path.clone());
            }
        }
    }
    withheld
}

/// One digest that anybody with the same files can make again. Of a withheld file it covers all but the content.
pub(crate) fn digest(
    sources: &BTreeMap<Address, SourceTree>,
    withheld: &Withheld,
) -> Result<Digest, ContractError> {
    let mut all = json!({});
    for (address, tree) in sources {
        let is_withheld = |path| withheld.get(address).is_some_and(|paths| paths.contains(path));
        for (path, entry) in tree {
            all[address.as_str()][path] = match entry {
                SourceEntry::File { digest, executable, .. } => {
                    json!({"sha256": (!is_withheld(path)).then(|| digest.hex()), "executable": executable})
                }
                SourceEntry::Link { target } => json!({"link": target}),
                _ => json!("directory"),
            };
        }
    }
    Digest::of_json(&all)
}

/// `inputs`, with what `conceal` makes of it in place of each withheld file's digest.
pub(crate) fn concealed(
    inputs: &Inputs,
    withheld: &Withheld,
    conceal: impl Fn(&Digest) -> Digest,
) -> Inputs {
    let mut inputs = inputs.clone();
    for (address, paths) in withheld {
        for (path, entry) in inputs.sources.get_mut(address).into_iter().flatten() {
            if let (true, SourceEntry::File { digest, .. }) = (paths.contains(path), entry) {
                *digest = conceal(digest);
            }
        }
    }
    inputs
}
