//! Containers that use the network stack of another.
//!
//! One is bound to the other's container for good, and loses the network when that stops. It also joins the other's
//! user namespace, without which its root would have no say over the network.

use std::fs;

use plumbline_node::{Context, Error, Machine, Result};
use plumbline_projection::Instance;

use super::container::Container;
use super::containers::Containers;

impl Containers {
    /// The container whose network stack a new container of `instance` is to use, if it uses another's.
    pub(super) async fn network_owner(&self, instance: &Instance) -> Result<Option<Container>> {
        let Some(owner) = &instance.network_owner else { return Ok(None) };
        if !self.engine.maps_ids().await? {
            let problem = "only under podman can a container use the network stack of another";
            return Err(Error::refused(problem, "use podman, or give it a network of its own"));
        }
        let mut all = self.engine.containers(Some(&self.range.id)).await?.into_iter();
        let newest = all.rfind(|it| it.instance() == Some(&owner.name));
        newest.map(Some).ok_or_else(|| Error::not_running(&self.range.name, &owner.name))
    }

    /// Fails unless the container whose network stack `instance` uses runs, if there is one.
    pub(super) async fn require_network_owner(&self, instance: &Instance) -> Result<()> {
        match &instance.network_owner {
            Some(owner) if self.running(owner).await?.is_none() => {
                Err(Error::not_running(&self.range.name, &owner.name))
            }
            _ => Ok(()),
        }
    }

    /// Whether `container` is bound to the container that it should be, or to none.
    pub(super) async fn is_bound_as_planned(
        &self,
        container: &Container,
        instance: &Instance,
    ) -> Result<bool> {
        Ok(container.network_of == self.network_owner(instance).await?.map(|owner| owner.id))
    }

    /// Whether `container` runs in the network namespace that `owner` has now.
    pub(super) async fn shares_with(&self, container: &Container, owner: &Instance) -> bool {
        let Ok(Some(owner)) = self.running(owner).await else { return false };
        let own = self.network_stack(container).ok();
        own.is_some() && own == self.network_stack(&owner).ok()
    }

    /// The kernel's name for the network namespace of a running container.
    pub(super) fn network_stack(&self, container: &Container) -> Result<String> {
        let link = self.engine.network_namespace(container.pid);
        Ok(fs::read_link(&link).at("read", &link)?.display().to_string())
    }

    async fn running(&self, instance: &Instance) -> Result<Option<Container>> {
        let mut all = self.engine.containers(Some(&self.range.id)).await?.into_iter();
        Ok(all.rfind(|it| it.instance() == Some(&instance.name) && it.is_running()))
    }
}
