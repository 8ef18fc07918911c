//! Which machines share a network stack, and which may change theirs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use plumbline_contracts::{Address, InstanceName};

use super::Builder;
use super::routers::is_forwarding;
use crate::{Instance, Node, NoteKind};

impl Builder<'_> {
    /// It comes last, since each machine that shares a stack gets a copy of its finished owner.
    pub(super) fn network_stacks(&mut self) {
        let mut by_node = BTreeMap::<Address, Vec<InstanceName>>::new();
        let mut managed = BTreeSet::new();
        for Instance { name, node, .. } in self.blueprint.instances.values() {
            by_node.entry(node.address.clone()).or_default().push(name.clone());
            if may_manage_a_network(node) {
                managed.insert(node.network_of.as_ref().unwrap_or(&node.address).clone());
            }
        }
        let mut routers = BTreeSet::new();
        for instance in self.blueprint.instances.values_mut() {
            instance.manages_its_network = managed.contains(&instance.node.address);
            if instance.manages_its_network && instance.nics.len() > 1 && !instance.is_router {
                routers.insert(instance.node.address.clone());
            }
        }
        for router in routers {
            let text = "it is allowed to forward packets, so its networks are not kept apart";
            self.note(NoteKind::Warning, &router, text);
        }
        for (node, names) in &by_node {
            match self.owner_of(&self.blueprint.instances[&names[0]], &by_node) {
                Ok(None) => {}
                Ok(Some(owner)) => self.share(names, &owner),
                Err((message, hint)) => {
                    self.refuse::<()>(node, "/x-plumbline/network_of", message, hint);
                }
            }
        }
    }

    /// The error is a message and a hint.
    fn owner_of(
        &self,
        sharer: &Instance,
        by_node: &BTreeMap<Address, Vec<InstanceName>>,
    ) -> Result<Option<Arc<Instance>>, (String, &'static str)> {
        let Some(address) = &sharer.node.network_of else { return Ok(None) };
        let Some([name]) = by_node.get(address).map(Vec::as_slice) else {
            let message =
                format!("{address} is not exactly one machine, so its network cannot be shared");
            return Err((message, "name a service that has one replica"));
        };
        let owner = &self.blueprint.instances[name];
        if owner.node.network_of.is_some() {
            Err((
                format!("`{name}` has no network of its own"),
                "name the service whose network it uses",
            ))
        } else if !sharer.nics.is_empty() {
            Err((format!("it cannot have links beside the network of `{name}`"), "remove them"))
        } else if !sharer.node.after.contains(address) {
            Err((
                format!("it must start after `{name}`, whose network it uses"),
                "add that dependency",
            ))
        } else {
            Ok(Some(Arc::new(owner.clone())))
        }
    }

    fn share(&mut self, names: &[InstanceName], owner: &Arc<Instance>) {
        for name in names {
            if let Some(instance) = self.blueprint.instances.get_mut(name) {
                instance.lookups.clone_from(&owner.lookups);
                instance.network_owner = Some(Arc::clone(owner));
            }
        }
    }
}

fn may_manage_a_network(node: &Node) -> bool {
    let privileges = &node.privileges;
    let mut sysctls = privileges.sysctls.iter();
    privileges.privileged
        || ["ALL", "NET_ADMIN"].iter().any(|it| privileges.cap_add.contains(*it))
        || sysctls.any(|(name, value)| is_forwarding(name) && value != "0")
}
