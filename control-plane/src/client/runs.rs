//! Runs of an exercise on a server. They go on whatever becomes of this client.

use std::io;

use futures_util::TryStreamExt;
use plumbline_exercise::RunSummary;
use plumbline_runtime::{Monitor, async_trait};
use plumbline_service::request::{RunRequest, RunTarget};
use plumbline_service::view::{RunStart, RunView};
use plumbline_service::{Result, Runs};
use reqwest::{Method, RequestBuilder};
use tokio::io::AsyncRead;
use tokio_util::io::StreamReader;

use super::Client;
use super::http::{read, send};

fn path(number: Option<u32>, rest: &str) -> String {
    format!("runs/{}{rest}", number.map_or("last".to_owned(), |number| number.to_string()))
}

impl Client {
    async fn of_runs(&self, method: Method, of: &RunTarget, path: &str) -> Result<RequestBuilder> {
        self.through(method, &of.range, of.lease.as_ref(), path).await
    }
}

#[async_trait]
impl Runs for Client {
    async fn start_run(
        &self,
        target: &RunTarget,
        request: &RunRequest,
        _: &Monitor,
    ) -> Result<RunStart> {
        read(self.of_runs(Method::POST, target, "runs").await?.json(request)).await
    }

    async fn cancel_run(
        &self,
        target: &RunTarget,
        number: Option<u32>,
        _: &Monitor,
    ) -> Result<RunSummary> {
        read(self.of_runs(Method::POST, target, &path(number, "/cancel")).await?).await
    }

    async fn runs(&self, target: &RunTarget) -> Result<Vec<RunSummary>> {
        read(self.of_runs(Method::GET, target, "runs").await?).await
    }

    async fn run(&self, target: &RunTarget, number: Option<u32>, since: usize) -> Result<RunView> {
        let path = path(number, &format!("?since={since}"));
        read(self.of_runs(Method::GET, target, &path).await?).await
    }

    async fn run_log(
        &self,
        target: &RunTarget,
        number: Option<u32>,
    ) -> Result<Box<dyn AsyncRead + Send + Unpin>> {
        let request = self.through(Method::GET, &target.range, None, &path(number, "/log")).await?;
        let answer = send(request).await?;
        Ok(Box::new(StreamReader::new(Box::pin(answer.bytes_stream().map_err(io::Error::other)))))
    }
}
