//! The ways into a running guest: commands and copies through its agent, and its serial console.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use plumbline_contracts::InstanceName;
use plumbline_guest::Agent;
use plumbline_node::access;
use plumbline_runtime::{Access, BackendError, Command, Context, Streams, async_trait};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::backend::Libvirt;
use crate::error::{Context as _, Error, Result};

use crate::range::Node;
use crate::{files, programs};

#[async_trait]
impl Access for Libvirt {
    async fn exec(
        &self,
        context: &Context,
        instance: &InstanceName,
        command: &Command,
        streams: Streams<'_>,
    ) -> Result<u8, BackendError> {
        Ok(access::exec(&self.answering(context, instance).await?, command, streams).await?)
    }

    async fn copy_in(
        &self,
        context: &Context,
        instance: &InstanceName,
        from: &Path,
        to: &str,
    ) -> Result<(), BackendError> {
        access::copied(context, self.answering(context, instance).await?.copy_in(from, to).await)
    }

    async fn copy_out(
        &self,
        context: &Context,
        instance: &InstanceName,
        from: &str,
        to: &Path,
    ) -> Result<(), BackendError> {
        access::copied(context, self.answering(context, instance).await?.copy_out(from, to).await)
    }

    async fn logs(
        &self,
        context: &Context,
        instance: &InstanceName,
    ) -> Result<Vec<u8>, BackendError> {
        let log = self.node(context, instance)?.console_log();
        let mut bytes = Vec::new();
        // virtlogd moves a full log to the first of these.
        for path in [log.with_extension("log.0"), log] {
            bytes.extend(files::optional(fs::read(&path)).at("read", &path)?.unwrap_or_default());
        }
        Ok(bytes)
    }

    async fn console(
        &self,
        context: &Context,
        instance: &InstanceName,
        streams: Streams<'_>,
    ) -> Result<(), BackendError> {
        let node = self.node(context, instance)?;
        self.host.require_running(&self.range(context), instance).await?;
        // QEMU serves one client, and would leave a second waiting without a word.
        let folder = File::open(&node.folder).at("open", &node.folder)?;
        if folder.try_lock().is_err() {
            let problem = format!("somebody else is on the console of {instance}");
            return Err(Error::refused(problem, "wait for them, or use `plumbline exec`").into());
        }
        // Through the folder's descriptor, because a socket's own path may be too long.
        let socket = Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string());
        let socket = socket.join(node.console_socket().file_name().unwrap_or_default());
        let mut line = UnixStream::connect(socket).await.at("connect to", node.console_socket())?;
        let (mut from_guest, mut to_guest) = line.split();
        let show = async {
            let mut buffer = [0; 4096];
            while let length @ 1.. = from_guest.read(&mut buffer).await? {
                streams.stdout.write_all(&buffer[..length]).await?;
                streams.stdout.flush().await?;
            }
            Ok(())
        };
        let ended = tokio::select! {
            shown = show => shown,
            typed = tokio::io::copy(streams.stdin, &mut to_guest) => typed.map(drop),
        };
        Ok(ended.doing("relay the console")?)
    }

    fn fabric_folder(&self, context: &Context) -> Result<PathBuf, BackendError> {
        programs::require_root("the libvirt backend")?;
        Ok(self.range(context).folder.join("fabric"))
    }
}

impl Libvirt {
    fn node(&self, context: &Context, instance: &InstanceName) -> Result<Node> {
        programs::require_root("the libvirt backend")?;
        let node = self.range(context).node(instance);
        if node.record()?.is_none() {
            return Err(access::no_machine(&context.range, instance));
        }
        Ok(node)
    }

    async fn answering(&self, context: &Context, instance: &InstanceName) -> Result<Agent> {
        let record = self.node(context, instance)?.record()?;
        let patience = self.host.boot_deadline(record.and_then(|it| it.disk?.image).is_some());
        self.host.answering(&self.range(context), instance, patience).await
    }
}
