//! Forks live on their parent's host, so that host must have room for them.

use plumbline_contracts::{Fix, RangeName, json};
use plumbline_control_plane::Incoming;
use plumbline_runtime::MOST_FORKS;
use plumbline_service::ErrorKind;
use plumbline_service::request::ForkRequest;

use super::state::{Answered, Replica};
use crate::messages::Answer;

impl Replica {
    pub(super) async fn fork(&self, call: Incoming) -> Answered {
        let body = call.bytes().await?;
        let parent = &call.range;
        // A request that cannot be read, or asks for too many, is left for the host to refuse.
        if let Ok(request) = json::read::<ForkRequest>(&body)
            && request.names.len() <= MOST_FORKS
        {
            self.require_room_for_forks(parent, request.names.len()).await?;
        }
        self.forward(&self.host_for(parent).await?, &call.parts, body.into()).await
    }

    pub(super) async fn require_room_for_forks(
        &self,
        parent: &RangeName,
        count: usize,
    ) -> Result<(), Answer> {
        if self.store.has_room_for_forks(parent, count).await? {
            return Ok(());
        }
        let reason = format!(
            "the host of `{parent}` has no room for these forks; ask for fewer, or destroy a range there"
        );
        Err(Answer::advising(ErrorKind::Unavailable, reason, &[Fix::ListHosts]))
    }
}
