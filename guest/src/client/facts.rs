//! Asks a guest what it is like, and puts its report in the contracts' terms.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::str::FromStr;
use std::time::Duration;

use ipnet::IpNet;
use plumbline_contracts::net::{Mac, Protocol};
use plumbline_contracts::observed::{
    AccountFacts, FileFacts, FileKind, GuestFacts, Identity, IdentityFacts, InventoryFacts,
    MountFacts, OsFacts, PasswordFacts, ResolverFacts, RouteFacts,
};
use plumbline_contracts::{Challenge, Digest, Secret};
use plumbline_projection::{Instance, Node, Placement};

use super::call::OUT_OF_TURN;
use super::inventory::{self, protocol};
use super::network::prefix;
use super::{Agent, hooks};
use crate::Error;
use crate::error::tame;
use crate::wire::{
    self, Login, Observation, PathKind, Prefix, Reply, Request, SeenPath, SeenRoute, Survey,
};

const DEADLINE: Duration = Duration::from_secs(300);
/// How many of an instance's pinned names are looked up. Each costs a process.
const PINNED_NAMES: usize = 8;
const NONSENSE: Error = Error::Protocol("a observation with an impossible value");

impl Agent {
    /// What the guest says of itself. `instance` only tells it where to look, and so does
    /// `previous`, whose placements are looked for in order to show that they have gone.
    pub async fn observe(
        &self,
        instance: &Instance,
        previous: Option<&Instance>,
        challenge: &Challenge,
    ) -> Result<GuestFacts, Error> {
        match self
            .ask(&Request::Observe(survey(instance, previous, challenge).into()), DEADLINE)
            .await?
        {
            Reply::Observed(observation) => facts(*observation),
            _ => Err(OUT_OF_TURN),
        }
    }

    /// What the guest says of the things that the inventory of `node` names. An older agent does not say.
    pub async fn inventory(&self, node: &Node) -> Result<Option<InventoryFacts>, Error> {
        let survey = Survey { inventory: inventory::survey(node), ..Survey::default() };
        match self.ask(&Request::Observe(survey.into()), DEADLINE).await? {
            Reply::Observed(observation) => Ok(observation.inventory.map(inventory::facts)),
            _ => Err(OUT_OF_TURN),
        }
    }

    /// The ports on which the guest listens to the network.
    pub async fn listeners(&self) -> Result<BTreeSet<(Protocol, u16)>, Error> {
        match self.ask(&Request::Observe(Box::default()), DEADLINE).await? {
            Reply::Observed(observation) => Ok(facts(*observation)?.listeners),
            _ => Err(OUT_OF_TURN),
        }
    }
}

fn survey(instance: &Instance, previous: Option<&Instance>, challenge: &Challenge) -> Survey {
    let in_memory = instance.node.workload.iter().flat_map(|it| it.tmpfs.keys());
    let mut survey = Survey {
        workload: Some(in_memory.map(ToString::to_string).collect()),
        challenge: challenge.to_string(),
        inventory: inventory::survey(&instance.node),
        names: instance.lookups.iter().map(|lookup| lookup.name.clone()).collect(),
        local_names: local_names(instance),
        destinations: instance.routes.iter().map(|route| prefix(route.to)).collect(),
        health: instance.node.hooks.health.as_ref().map(hooks::health),
        ..Survey::default()
    };
    for placement in &instance.node.placements {
        match placement {
            Placement::File(file) => survey.paths.insert(file.path.to_string()),
            Placement::Account(account) => survey.accounts.insert(account.username.to_string()),
            Placement::Package(package) => survey.packages.insert(package.name.clone()),
            Placement::Mount(mount) => survey.mount_points.insert(mount.path.to_string()),
            _ => continue,
        };
    }
    let Some(previous) = previous else { return survey };
    let is_given = |path| [previous, instance].iter().any(|it| it.node.hooks.is_placed_once(path));
    for placement in &previous.node.placements {
        match placement {
            Placement::File(file) if is_given(&file.path) => continue,
            Placement::File(file) => survey.former_paths.insert(file.path.to_string()),
            Placement::Account(user) => survey.former_accounts.insert(user.username.to_string()),
            _ => continue,
        };
    }
    survey
}

/// None, if the scenario has files of its own that decide what they mean.
fn local_names(instance: &Instance) -> BTreeSet<String> {
    if ["/etc/hosts", "/etc/nsswitch.conf"].iter().any(|path| instance.node.places(path)) {
        return BTreeSet::new();
    }
    let pinned = instance.pinned_names().take(PINNED_NAMES).map(|lookup| lookup.name.clone());
    pinned.chain(["localhost".to_owned(), instance.hostname.clone()]).collect()
}

fn net(prefix: Prefix) -> Result<IpNet, Error> {
    IpNet::new(prefix.address, prefix.length).map_err(|_| NONSENSE)
}

fn answers(found: BTreeMap<String, BTreeSet<IpAddr>>) -> BTreeMap<String, BTreeSet<IpAddr>> {
    found.into_iter().map(|(name, addresses)| (tame(&name), addresses)).collect()
}

fn facts(observation: Observation) -> Result<GuestFacts, Error> {
    let mut facts = GuestFacts::default();
    facts.challenge = observation.challenge.parse().ok();
    facts.hostname = Some(tame(&observation.hostname));
    facts.os = Some(os(&observation.kernel, observation.release));
    facts.architecture = Some(tame(&observation.architecture));
    facts.memory_mib = observation.memory_bytes.map(|bytes| bytes >> 20);
    facts.cpus = observation.cpus;
    facts.workload = observation.workload.map(super::workload::facts).map(Box::new);
    facts.inventory = observation.inventory.map(inventory::facts).map(Box::new);
    facts.hooks = observation.hooks.map(hooks::facts).unwrap_or_default();
    for (mac, addresses) in observation.interfaces {
        let known = facts.interfaces.entry(Mac(mac)).or_default();
        for prefix in addresses {
            known.insert(net(prefix)?);
        }
    }
    facts.default_routes = observation.default_routes;
    let route = |SeenRoute { to, via, from }| net(to).map(|to| RouteFacts { to, via, from });
    facts.routes =
        observation.routes.map(|all| all.into_iter().map(route).collect()).transpose()?;
    facts.has_loopback = observation.has_loopback;
    facts.forwards_ipv4 = observation.forwards.map(|[ipv4, _]| ipv4);
    facts.forwards_ipv6 = observation.forwards.map(|[_, ipv6]| ipv6);
    facts.mtus = observation.mtus.into_iter().map(|(mac, mtu)| (Mac(mac), mtu)).collect();
    facts.lookups = answers(observation.lookups);
    facts.local_lookups = answers(observation.local_lookups);
    facts.resolver = observation.resolver.map(|(servers, search)| ResolverFacts {
        servers,
        search: search.iter().map(|domain| tame(domain)).collect(),
    });
    facts.listeners.extend(
        observation.listeners.into_iter().map(|(transport, port)| (protocol(transport), port)),
    );
    facts.files = keyed(observation.paths, file)?;
    for (path, seen) in observation.binds {
        facts.binds.insert(path.parse().map_err(|_| NONSENSE)?, super::binds::facts(seen));
    }
    facts.accounts = keyed(observation.accounts, |login| Ok(account(login)))?;
    for (name, [given, found]) in observation.identities {
        if let Some(Some(account)) = facts.accounts.get_mut(name.as_str()) {
            let both = account.identity.insert(IdentityFacts::default());
            both.given = identity(given);
            both.found = identity(found);
        }
    }
    for (name, version) in observation.packages {
        facts.packages.insert(tame(&name), version.as_deref().map(tame));
    }
    // A disk may be mounted where no plan could name, such as at the root.
    for (path, volume) in observation.volumes.iter().filter_map(|v| Some((v.path.parse().ok()?, v)))
    {
        let mut mount = MountFacts::default();
        mount.serial = tame(&volume.serial);
        mount.read_only = volume.read_only;
        facts.mounts.insert(path, mount);
    }
    Ok(facts)
}

fn keyed<K: FromStr + Ord, S, F>(
    seen: BTreeMap<String, Option<S>>,
    convert: impl Fn(S) -> Result<F, Error>,
) -> Result<BTreeMap<K, Option<F>>, Error> {
    let entry = |(key, seen): (String, Option<S>)| {
        Ok((key.parse().map_err(|_| NONSENSE)?, seen.map(&convert).transpose()?))
    };
    seen.into_iter().map(entry).collect()
}

fn os(kernel: &str, release: Option<(String, String)>) -> OsFacts {
    let (id, version) = release.unwrap_or_else(|| ("unknown".into(), String::new()));
    let distribution = match id.as_str() {
        "debian" | "ubuntu" => id,
        "rocky" => "rocky-linux".into(),
        "rhel" => "red-hat-enterprise-linux".into(),
        "plumbline-appliance" => "x-plumbline:appliance".into(),
        other => format!("x-plumbline:{}", tame(other)),
    };
    OsFacts { family: tame(&kernel.to_lowercase()), distribution, version: tame(&version) }
}

fn file(seen: SeenPath) -> Result<FileFacts, Error> {
    let mut facts = FileFacts::default();
    facts.kind = match seen.kind {
        PathKind::File(hex) => {
            FileKind::File(Digest::new(format!("sha256:{hex}")).map_err(|_| NONSENSE)?)
        }
        PathKind::Folder => FileKind::Directory,
        PathKind::Other => FileKind::Other,
    };
    facts.mode = seen.mode;
    facts.owner = tame(&seen.owner);
    facts.was_there = seen.was_there;
    Ok(facts)
}

fn identity(seen: wire::Identity) -> Identity {
    let mut facts = Identity::default();
    facts.uid = seen.uid;
    facts.gid = seen.gid;
    facts.groups = seen.groups.into_iter().map(|(name, gid)| (tame(&name), gid)).collect();
    facts.shared_with = seen.shared_with.iter().map(|name| tame(name)).collect();
    facts.home = tame(&seen.home);
    facts.home_owner = seen.home_owner;
    facts
}

fn account(login: Login) -> AccountFacts {
    let mut facts = AccountFacts::default();
    facts.uid = login.uid;
    facts.primary_group = tame(&login.primary_group);
    facts.groups = login.groups.iter().map(|group| tame(group)).collect();
    facts.shell = tame(&login.shell);
    facts.home = tame(&login.home);
    facts.password = match login.password.as_str() {
        "" => PasswordFacts::Empty,
        field if field == "x" || field.starts_with(['!', '*']) => PasswordFacts::Locked,
        hash => PasswordFacts::Hash(Secret::new(hash)),
    };
    facts.disabled = login.expired;
    facts.keys = login.keys.iter().map(Digest::of).collect();
    facts
}
