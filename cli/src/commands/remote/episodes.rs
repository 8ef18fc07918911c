//! `checkpoint` and `reset` through a server.

use super::Remote;
use crate::commands::episodes::{Episodes, show_deleted, show_list, show_reset, show_taken};
use crate::failure::Result;

impl Remote<'_> {
    pub(super) async fn episodes(&self, command: Episodes) -> Result<()> {
        let Self { settings, client } = self;
        let (Episodes::Checkpoint { range, .. } | Episodes::Reset { range, .. }) = &command;
        self.find(range).await?;
        match &command {
            Episodes::Checkpoint { list: true, .. } => {
                show_list(settings, range, &client.checkpoints(range).await?)
            }
            Episodes::Checkpoint { name, delete: true, .. } => {
                client.forget_checkpoint(range, name.as_ref()).await?;
                show_deleted(settings, range, &name.clone().unwrap_or_default())
            }
            Episodes::Checkpoint { name, .. } => {
                let outcome = super::watched(client.checkpoint(range, name.as_ref())).await?;
                show_taken(settings, &outcome, &name.clone().unwrap_or_default())
            }
            Episodes::Reset { rebuild: true, detail, .. } => {
                show_reset(settings, &super::watched(client.rebuild(range)).await?, None, *detail)
            }
            Episodes::Reset { name, detail, .. } => {
                let outcome = super::watched(client.reset(range, name.as_ref())).await?;
                show_reset(settings, &outcome, outcome.checkpoint.as_ref(), *detail)
            }
        }
    }
}
