//! Pins by digest the files under a scenario's `sources/` folder, and those that a Compose file binds. No link
//! leads it anywhere else.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use plumbline_contracts::{
    Address, Digest, Inputs, Resource, ResourceSet, ResourceType, SourceEntry, SourceTree,
};
use plumbline_projection::{Allocations, Fault, FaultKind, Reading, Reference, Settings, order};

use crate::blobs::{self, Origins};
use crate::exercise_plans;
use crate::{artifacts, is_state_folder};

const MAX_FILES: usize = 100_000;
const MAX_DEPTH: usize = 32;
/// Before the target of a link that came from another host. No path leads through it.
pub(crate) const DEAD_END: &str = "/dev/null/";

/// Where the sources that resources name lie.
#[derive(Clone, Debug, Default)]
pub struct SourceRoots {
    folder: Option<PathBuf>,
    elsewhere: BTreeMap<String, PathBuf>,
}

impl SourceRoots {
    /// All lie under the `sources/` in `folder`.
    pub fn under(folder: Option<&Path>) -> Self {
        Self { folder: folder.map(Path::to_owned), elsewhere: BTreeMap::new() }
    }

    /// Those of a scenario in `folder`.
    pub fn of(scenario: &ResourceSet, folder: Option<&Path>) -> Self {
        Self { elsewhere: scenario.source_paths.clone(), ..Self::under(folder) }
    }
}

/// A source as a resource names it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Named<'a> {
    pub(crate) name: &'a str,
    /// Whether it stands for a mount, and so keeps the links inside it as links.
    is_bind: bool,
}

/// Each resource that names a source.
pub(crate) fn named<'a>(
    reading: &'a Reading,
    settings: &Settings,
) -> Vec<(&'a Address, Named<'a>)> {
    let binds = reading.binds();
    let sources = reading.references(settings).into_iter().filter_map(|(address, it)| match it {
        Reference::Source(name) => {
            Some((address, Named { name, is_bind: binds.contains(address) }))
        }
        _ => None,
    });
    sources.collect()
}

impl<'a> Named<'a> {
    /// The file or folder `name` under `sources/`.
    pub(crate) fn plain(name: &'a str) -> Self {
        Self { name, is_bind: false }
    }
}

/// Each condition and inject among `resources` that runs a source, with its name. An inject on no node runs nothing.
pub(crate) fn run_by_exercise<'a>(
    resources: impl IntoIterator<Item = &'a Resource>,
) -> Vec<(&'a Address, String)> {
    let mut named = Vec::new();
    let mut bound = HashSet::new();
    for Resource { address, resource_type, payload, .. } in resources {
        let text = |at: &str| Some(payload.to_value().pointer(at)?.as_str()?.to_owned());
        match resource_type {
            ResourceType::InjectBinding => bound.extend(text("/spec/inject_address")),
            ResourceType::Inject | ResourceType::ConditionBinding => {
                let name = text(&format!("{}/name", pointer_to_source(address)));
                named.extend(name.map(|name| (address, *resource_type, name)));
            }
            _ => {}
        }
    }
    named.retain(|(it, kind, _)| *kind != ResourceType::Inject || bound.contains(it.as_str()));
    named.into_iter().map(|(address, _, name)| (address, name)).collect()
}

fn pointer_to_source(address: &Address) -> &'static str {
    let bindings = ["provision.feature.", "evaluation.condition."];
    if bindings.iter().any(|prefix| address.as_str().starts_with(prefix)) {
        "/spec/template/source"
    } else {
        "/spec/source"
    }
}

/// Every fault of a scenario in `folder` that holds on any backend. Images are not looked for.
pub fn validate(scenario: &ResourceSet, folder: Option<&Path>) -> Vec<Fault> {
    let reading = match Reading::of(&scenario.resources) {
        Ok(reading) => reading,
        Err(faults) => return faults,
    };
    let mut faults: Vec<_> =
        order(scenario.resources.iter().collect(), |resource| resource).err().into_iter().collect();
    let settings = Settings::default();
    let mut inputs = Inputs::default();
    let roots = SourceRoots::of(scenario, folder);
    faults.extend(pin_all(&reading, &settings, &roots, &mut inputs, &mut Origins::new()));
    if let Err(too_large) = reading.check_size(&inputs) {
        faults.push(too_large);
        return faults;
    }
    for (address, reference) in reading.references(&settings) {
        // Any digest will do: the blueprint is only built to see whether it can be.
        if matches!(reference, Reference::Image { .. }) {
            inputs.images.insert(address.clone(), Digest::of(""));
        }
    }
    faults.extend(
        reading
            .artifacts(&settings)
            .iter()
            .filter_map(|artifact| artifacts::generate(artifact).err()),
    );
    let refused: Vec<_> = faults.iter().map(|fault| fault.address.clone()).collect();
    let blueprint = reading.blueprint(&inputs, &Allocations::default(), &settings);
    let instances = |node: &Address| match &blueprint {
        Ok(blueprint) => blueprint.instances_of(node),
        // The exercise's other faults are still worth finding, and any name will do for that.
        Err(_) => Vec::from_iter("machine".parse()),
    };
    let all = Vec::from_iter(scenario.all());
    faults.extend(exercise_plans::check(&all, instances, &scenario.participants).err());
    faults.extend(pin_exercise(&scenario.exercise, &roots, &mut inputs, &mut Origins::new()));
    let unbuildable = match blueprint {
        Ok(blueprint) => [blueprint.obstacles(), blueprint.beyond_real_hosts()].concat(),
        Err(faults) => faults,
    };
    faults.extend(
        unbuildable.into_iter().filter(|fault| {
            fault.kind != FaultKind::Unavailable || !refused.contains(&fault.address)
        }),
    );
    faults
}

/// Adds the sources that `reading` names to `inputs`, and returns the faults of those that cannot be used.
///
/// It stops once they have more files than a range may, which [`Reading::check_size`] then refuses.
pub(crate) fn pin_all(
    reading: &Reading,
    settings: &Settings,
    roots: &SourceRoots,
    inputs: &mut Inputs,
    origins: &mut Origins,
) -> Vec<Fault> {
    pin_each(&named(reading, settings), roots, inputs, origins)
}

/// The same for the sources that an exercise runs. No blueprint asks for these, so a missing one is refused here.
pub(crate) fn pin_exercise<'a>(
    resources: impl IntoIterator<Item = &'a Resource>,
    roots: &SourceRoots,
    inputs: &mut Inputs,
    origins: &mut Origins,
) -> Vec<Fault> {
    const MOST: u64 = plumbline_projection::MAX_FILES;
    let resources: BTreeMap<_, _> = resources.into_iter().map(|it| (&it.address, it)).collect();
    let names = run_by_exercise(resources.values().copied());
    let named = Vec::from_iter(names.iter().map(|(address, name)| (*address, Named::plain(name))));
    let mut faults = pin_each(&named, roots, inputs, origins);
    let refused: HashSet<_> = faults.iter().map(|fault| fault.address.clone()).collect();
    let mut files = 0;
    for (address, Named { name, .. }) in named {
        let fault = |kind, message: String, hint| {
            Fault::new(kind, address, pointer_to_source(address), message, hint)
        };
        match inputs.sources.get(address) {
            Some(tree) => {
                files += tree.len() as u64;
                faults.extend(unmet_requirement(resources[address], name, tree));
            }
            None if refused.contains(address) => {}
            None => faults.push(fault(
                FaultKind::Unavailable,
                format!("there is no sources/{name} beside the scenario"),
                "put the file or the folder there",
            )),
        }
        if files > MOST {
            let message = format!("the exercise's sources have more than {MOST} files");
            faults.push(fault(FaultKind::Unbuildable, message, "pack them into an archive"));
            break;
        }
    }
    faults
}

/// What an exercise runs is never only described, so a requirement that cannot be checked is a fault too.
fn unmet_requirement(resource: &Resource, name: &str, tree: &SourceTree) -> Option<Fault> {
    let pointer = format!("{}/artifact_requirement", pointer_to_source(&resource.address));
    let payload = resource.payload.to_value();
    let requirement = payload.pointer(&pointer).filter(|it| !it.is_null())?;
    let (message, hint) = match (requirement["exact_artifact"]["digest"].as_str(), tree.get("")) {
        (Some(pin), Some(SourceEntry::File { digest, .. })) if pin == digest.as_str() => {
            return None;
        }
        (Some(pin), Some(SourceEntry::File { digest, .. })) => (
            format!("sources/{name} is {digest}, and {pin} is required"),
            "put the required file there, or change the `artifact_requirement`",
        ),
        _ => (
            format!("this requirement cannot be checked of sources/{name}"),
            "remove it, or pin a single file with `exact_artifact`",
        ),
    };
    Some(Fault::new(FaultKind::Unbuildable, &resource.address, &pointer, message, hint))
}

fn pin_each(
    named: &[(&Address, Named<'_>)],
    roots: &SourceRoots,
    inputs: &mut Inputs,
    origins: &mut Origins,
) -> Vec<Fault> {
    let mut faults = Vec::new();
    let mut first_users: HashMap<Named<'_>, &Address> = HashMap::new();
    let mut files = 0;
    for &(address, source) in named {
        let pinned = match first_users.get(&source) {
            Some(first) => Ok(inputs.sources.get(*first).cloned()),
            None => pin(roots, address, source, origins),
        };
        match pinned {
            Ok(Some(tree)) => {
                files += tree.len() as u64;
                first_users.entry(source).or_insert(address);
                inputs.sources.insert(address.clone(), tree);
            }
            Ok(None) => {}
            Err(fault) => faults.push(fault),
        }
        if files > plumbline_projection::MAX_FILES {
            break;
        }
    }
    faults
}

/// The files of a source, if there is one.
pub(crate) fn pin(
    roots: &SourceRoots,
    address: &Address,
    Named { name, is_bind }: Named<'_>,
    origins: &mut Origins,
) -> Result<Option<SourceTree>, Fault> {
    let pointer = pointer_to_source(address);
    let fault = |message: String, hint: &str| {
        Fault::new(FaultKind::Unbuildable, address, pointer, message, hint)
    };
    if name.is_empty()
        || !Path::new(name).components().all(|part| matches!(part, Component::Normal(_)))
    {
        return Err(fault(
            format!("the source `{name}` leaves the scenario's folder"),
            "name a file or a folder under sources/",
        ));
    }
    let mut walk = |root: PathBuf, top: &Path| {
        let mut walk = Walk { tree: SourceTree::new(), origins, root, is_bind };
        walk.visit(top, String::new(), 0).map(|()| Some(walk.tree))
    };
    if let Some(path) = roots.elsewhere.get(name) {
        let walked =
            path.canonicalize().and_then(|real| match real.ancestors().any(is_state_folder) {
                true => Err(io::Error::other(
                    "it is part of a state folder, which holds other ranges' secrets",
                )),
                false => walk(real, path),
            });
        return walked.map_err(|error| {
            let message = format!("{} cannot be copied: {error}", path.display());
            fault(message, "bind files and folders of your own that you can read")
        });
    }
    let has_it = |folder: &&Path| folder.join("sources").join(name).symlink_metadata().is_ok();
    let Some(folder) = roots.folder.as_deref().filter(has_it) else { return Ok(None) };
    let walked = folder.canonicalize().and_then(|folder| {
        let root = folder.join("sources");
        let top = root.join(name);
        walk(root, &top)
    });
    walked.map_err(|error| {
        fault(
            format!("sources/{name} cannot be used: {error}"),
            "keep plain files and folders there",
        )
    })
}

struct Walk<'a> {
    root: PathBuf,
    is_bind: bool,
    tree: SourceTree,
    origins: &'a mut Origins,
}

impl Walk<'_> {
    /// Whether other users are kept from `file` by its own mode, or by that of `sources/` or a folder in it.
    /// In a bind only its own mode counts.
    fn is_private(&self, file: &Path) -> io::Result<bool> {
        let top = if self.is_bind { file } else { &self.root };
        for path in file.ancestors().take_while(|path| path.starts_with(top)) {
            let needed = if path == file { 0o004 } else { 0o001 };
            if path.metadata()?.permissions().mode() & needed == 0 {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn visit(&mut self, path: &Path, relative: String, depth: usize) -> io::Result<()> {
        let refuse = |why: &str| Err(io::Error::other(format!("{} {why}", path.display())));
        if depth > MAX_DEPTH || self.tree.len() == MAX_FILES {
            return refuse(&format!(
                "is beyond the limit of {MAX_FILES} files and {MAX_DEPTH} levels"
            ));
        }
        if self.is_bind && depth > 0 && path.is_symlink() {
            let Ok(target) = path.read_link()?.into_os_string().into_string() else {
                return refuse("points at a name that is not UTF-8");
            };
            let target = target.strip_prefix(DEAD_END).unwrap_or(&target).to_owned();
            self.tree.insert(relative, SourceEntry::Link { target });
            return Ok(());
        }
        let real = path.canonicalize()?;
        if !real.starts_with(&self.root) {
            return refuse("is a link that leaves the sources folder");
        }
        let metadata = real.metadata()?;
        let shared = self.is_bind && metadata.permissions().mode() & 0o002 != 0;
        if metadata.is_file() {
            let digest = blobs::hash(&real, &mut io::sink())?;
            let executable = metadata.permissions().mode() & 0o111 != 0;
            let private = self.is_private(&real)?;
            self.origins.insert(digest.clone(), real);
            self.tree.insert(relative, SourceEntry::File { digest, executable, private, shared });
            return Ok(());
        }
        if !metadata.is_dir() {
            // A copy of a socket or a pipe would lead to nothing.
            let is_left_out = self.is_bind && depth > 0;
            return if is_left_out { Ok(()) } else { refuse("is neither a file nor a folder") };
        }
        let folder = if shared { SourceEntry::SharedDirectory } else { SourceEntry::Directory };
        self.tree.insert(relative.clone(), folder);
        if self.is_bind && is_state_folder(&real) {
            return Ok(());
        }
        for entry in fs::read_dir(&real)? {
            let entry = entry?;
            let Ok(name) = entry.file_name().into_string() else {
                return refuse("holds a name that is not UTF-8");
            };
            self.visit(
                &entry.path(),
                if relative.is_empty() { name } else { format!("{relative}/{name}") },
                depth + 1,
            )?;
        }
        Ok(())
    }
}
