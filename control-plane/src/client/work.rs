//! Calls that take a while, report progress, and can be cancelled.

use plumbline_contracts::{InstanceName, OperationId, RangeName, RuntimeDomain};
use plumbline_runtime::{Checkpoint, CheckpointName};
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Method, RequestBuilder};
use serde_json::value::RawValue;

use super::lines::Lines;
use super::{Client, Error, read, send};
use crate::api::{Event, SubmitQuery};
use crate::view::{Outcome, ProgressView};

/// Work that the server has taken on. It goes on if this is dropped.
#[derive(Debug)]
pub struct Work {
    client: Client,
    range: RangeName,
    lines: Lines,
}

impl Client {
    /// Submits an authorized plan.
    pub async fn submit(
        &self,
        range: &RangeName,
        domain: RuntimeDomain,
        plan: &RawValue,
        how: SubmitQuery,
    ) -> Result<Work, Error> {
        let request = self
            .post(range, &format!("operations/{domain}"))
            .query(&how)
            .header(CONTENT_TYPE, "application/json");
        self.start(range, request.body(plan.get().to_owned())).await
    }

    /// Observes a range again.
    pub async fn verify(&self, range: &RangeName) -> Result<Work, Error> {
        self.start(range, self.post(range, "verify")).await
    }

    /// Removes a range and all that it holds.
    pub async fn destroy(&self, range: &RangeName) -> Result<Work, Error> {
        self.start(range, self.post(range, "destroy")).await
    }

    /// Stops and starts a machine, keeping its disk.
    pub async fn restart(&self, range: &RangeName, instance: &InstanceName) -> Result<Work, Error> {
        self.start(range, self.post(range, &format!("instances/{instance}/restart"))).await
    }

    /// Makes a machine anew, with a fresh disk.
    pub async fn replace(&self, range: &RangeName, instance: &InstanceName) -> Result<Work, Error> {
        self.start(range, self.post(range, &format!("instances/{instance}/replace"))).await
    }

    /// Takes the checkpoint `name`, or the default one.
    pub async fn checkpoint(
        &self,
        range: &RangeName,
        name: Option<&CheckpointName>,
    ) -> Result<Work, Error> {
        self.start(range, self.post(range, "checkpoints").query(&[("name", name)])).await
    }

    /// Resets a range to the checkpoint `name`, or to the default one, or if it has none at all from its plan.
    pub async fn reset(
        &self,
        range: &RangeName,
        name: Option<&CheckpointName>,
    ) -> Result<Work, Error> {
        self.start(range, self.post(range, "reset").query(&[("name", name)])).await
    }

    /// Builds a range again from its plan, on new disks.
    pub async fn rebuild(&self, range: &RangeName) -> Result<Work, Error> {
        self.start(range, self.post(range, "reset?rebuild=true")).await
    }

    /// A range's checkpoints, by name.
    pub async fn checkpoints(&self, range: &RangeName) -> Result<Vec<Checkpoint>, Error> {
        read(self.request(Method::GET, Some(range), "checkpoints")).await
    }

    /// Deletes the checkpoint `name`, or the default one.
    pub async fn forget_checkpoint(
        &self,
        range: &RangeName,
        name: Option<&CheckpointName>,
    ) -> Result<(), Error> {
        let request = self.request(Method::DELETE, Some(range), "checkpoints");
        send(request.query(&[("name", name)])).await.map(drop)
    }

    /// Asks an operation to stop and clean up.
    pub async fn cancel(&self, range: &RangeName, operation: &OperationId) -> Result<(), Error> {
        send(self.post(range, &format!("operations/{operation}/cancel"))).await.map(drop)
    }

    fn post(&self, range: &RangeName, path: &str) -> RequestBuilder {
        self.request(Method::POST, Some(range), path)
    }

    async fn start(&self, range: &RangeName, request: RequestBuilder) -> Result<Work, Error> {
        let response = send(request.header(ACCEPT, "text/event-stream")).await?;
        Ok(Work { client: self.clone(), range: range.clone(), lines: Lines::new(response) })
    }
}

impl Work {
    /// The next event.
    pub async fn event(&mut self) -> Result<Event, Error> {
        loop {
            if let Some(data) = self.lines.next().await?.strip_prefix(b"data:") {
                return serde_json::from_slice(data).map_err(Error::unreadable);
            }
        }
    }

    /// Waits for the end, and cancels the work once `stop` is ready. A destroy has no outcome.
    pub async fn finish(
        mut self,
        mut progress: impl FnMut(ProgressView),
        stop: impl Future<Output = ()>,
    ) -> Result<Option<Outcome>, Error> {
        let (mut stop, mut operation, mut stopped) = (std::pin::pin!(stop), None, false);
        loop {
            tokio::select! {
                event = self.event() => match event? {
                    Event::Accepted { operation_id } => operation = Some(operation_id),
                    Event::Progress(view) => progress(view),
                    Event::Journalled(_) => {}
                    Event::Done { outcome } => return Ok(outcome.map(|outcome| *outcome)),
                    Event::Failed { problem } => return Err(Error::Failed(problem)),
                    Event::Ended(_) => return Err(Error::unreadable("it tells of earlier work")),
                },
                () = &mut stop, if !stopped => stopped = true,
            }
            // If it has ended meanwhile, the stream says how.
            if let Some(operation) = operation.take_if(|_| stopped)
                && let Err(error) = self.client.cancel(&self.range, &operation).await
            {
                progress(ProgressView::Message {
                    message: format!("it was not cancelled: {error}"),
                });
            }
        }
    }
}
