//! Container images on a server.

use std::io::{self, Cursor, Read};

use futures_util::stream;
use plumbline_contracts::{InstanceName, RangeName};
use plumbline_runtime::{self as runtime, Monitor, NewImage, SavedImage, async_trait};
use plumbline_service::request::ImageRequest;
use plumbline_service::view::{Failure, FoundImages};
use plumbline_service::{Error, ErrorKind, Images, Result};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Body, Method};
use tokio::task::spawn_blocking;

use super::Client;
use super::http::{failed_here, read, send};
use super::lines::Lines;
use super::operations::next_event;
use crate::api::Event;

const CHUNK: u64 = 256 << 10;
const FORBIDDEN: &str = "only an operator whose token covers every range may have a server pull, \
    build or save images, since all ranges share them";

fn explained(error: Error) -> Error {
    match error.kind {
        ErrorKind::Forbidden => Error::of(error.kind, Failure::failed(FORBIDDEN)),
        _ => error,
    }
}

#[async_trait]
impl Images for Client {
    async fn find_images(&self, range: &RangeName, names: &[String]) -> Result<FoundImages> {
        read(self.request(Method::POST, Some(range), "images/search").json(names)).await
    }

    async fn save_image(
        &self,
        range: &RangeName,
        instance: &InstanceName,
        image: &NewImage,
        monitor: &Monitor,
    ) -> Result<SavedImage> {
        let path = format!("instances/{instance}/image");
        let saved = read(self.request(Method::POST, Some(range), &path).json(image));
        tokio::select! {
            saved = saved => saved.map_err(explained),
            () = monitor.cancelled() => Err(runtime::Error::Cancelled.into()),
        }
    }

    async fn obtain_image(
        &self,
        request: ImageRequest,
        context: Box<dyn Read + Send>,
        monitor: &Monitor,
    ) -> Result<()> {
        let mut head = serde_json::to_vec(&request).map_err(failed_here)?;
        head.push(b'\n');
        let chunks = stream::try_unfold(Cursor::new(head).chain(context), async |mut body| {
            let next = move || {
                let mut chunk = Vec::new();
                body.by_ref().take(CHUNK).read_to_end(&mut chunk)?;
                io::Result::Ok(if chunk.is_empty() { None } else { Some((chunk, body)) })
            };
            spawn_blocking(next).await?
        });
        let request = self.request(Method::POST, None, "images");
        let request = request.header(CONTENT_TYPE, "application/octet-stream");
        let work = async {
            let answer = send(request.body(Body::wrap_stream(chunks))).await;
            let mut lines = Lines::new(answer.map_err(explained)?);
            loop {
                match next_event(&mut lines).await? {
                    Event::Progress(view) => monitor.report(view.into()),
                    Event::Done { .. } => return Ok(()),
                    Event::Failed { problem } => {
                        return Err(Error { kind: ErrorKind::Failed, problem });
                    }
                    _ => {}
                }
            }
        };
        // The server stops and cleans up when the connection closes.
        tokio::select! {
            done = work => done,
            () = monitor.cancelled() => Err(runtime::Error::Cancelled.into()),
        }
    }
}
