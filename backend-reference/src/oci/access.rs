//! The ways into a running container: commands and copies through its agent, and its log.

use std::path::{Path, PathBuf};

use plumbline_contracts::InstanceName;
use plumbline_guest::Agent;
use plumbline_node::access;
use plumbline_node::error::{Error, Result};
use plumbline_runtime::{Access, BackendError, Command, Context, Streams, async_trait};

use super::container::Container;
use super::engine::Engine;
use super::{Host, Oci, Range};

const LOG_LINES: usize = 10_000;

#[async_trait]
impl Access for Oci {
    async fn exec(
        &self,
        context: &Context,
        instance: &InstanceName,
        command: &Command,
        streams: Streams<'_>,
    ) -> Result<u8, BackendError> {
        Ok(access::exec(&self.agent(context, instance).await?, command, streams).await?)
    }

    async fn copy_in(
        &self,
        context: &Context,
        instance: &InstanceName,
        from: &Path,
        to: &str,
    ) -> Result<(), BackendError> {
        access::copied(context, self.agent(context, instance).await?.copy_in(from, to).await)
    }

    async fn copy_out(
        &self,
        context: &Context,
        instance: &InstanceName,
        from: &str,
        to: &Path,
    ) -> Result<(), BackendError> {
        access::copied(context, self.agent(context, instance).await?.copy_out(from, to).await)
    }

    async fn logs(
        &self,
        context: &Context,
        instance: &InstanceName,
    ) -> Result<Vec<u8>, BackendError> {
        let (engine, container) = find(&self.host, &self.range(context)?, instance).await?;
        Ok(engine.logs(&container.name, LOG_LINES).await?)
    }

    async fn console(
        &self,
        context: &Context,
        instance: &InstanceName,
        _: Streams<'_>,
    ) -> Result<(), BackendError> {
        let remedy = format!("use `plumbline exec {} {instance} -- sh -i`", context.range);
        Err(Error::refused("a container has no console", remedy).into())
    }

    fn fabric_folder(&self, context: &Context) -> Result<PathBuf, BackendError> {
        Ok(self.range(context)?.folder.join("fabric"))
    }
}

impl Oci {
    async fn agent(&self, context: &Context, instance: &InstanceName) -> Result<Agent> {
        answering(&self.host, &self.range(context)?, instance).await
    }
}

/// An instance's agent, once it answers.
pub(super) async fn answering(
    host: &Host,
    range: &Range,
    instance: &InstanceName,
) -> Result<Agent> {
    let running = || async move {
        let (_, container) = find(host, range, instance).await?;
        if container.running { Ok(()) } else { Err(access::not_running(&range.name, instance)) }
    };
    access::answering(range.node(instance).agent(), host.boot_deadline(), running).await
}

async fn find(host: &Host, range: &Range, instance: &InstanceName) -> Result<(Engine, Container)> {
    let engine = host.running_engine().await?;
    let engine = engine.ok_or_else(|| access::not_running(&range.name, instance))?;
    let mut containers = engine.containers(Some(&range.id)).await?.into_iter();
    let newest = containers.rfind(|container| container.instance_in(range) == Some(instance));
    Ok((engine, newest.ok_or_else(|| access::no_machine(&range.name, instance))?))
}
