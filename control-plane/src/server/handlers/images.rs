//! Container images. A build's context flows through the server as it arrives.

use std::io::{self, BufRead, Read};

use axum::body::{Body, BodyDataStream, Bytes};
use axum::response::IntoResponse;
use axum::response::sse::{self, KeepAlive, Sse};
use futures_util::{StreamExt, stream};
use plumbline_runtime::NewImage;
use plumbline_service::request::ImageRequest;
use plumbline_service::{Error, ErrorKind, Images, Result};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use super::files::CancelOnDrop;
use crate::api::Event;
use crate::server::call::{Answer, Call, json};
use crate::server::incoming::{decode, discard};

/// A Dockerfile has up to 1 MiB.
const LONGEST_REQUEST: u64 = 4 << 20;
/// A caller that reads slowly misses progress beyond this.
const UNREAD_EVENTS: usize = 256;

pub(crate) async fn find(call: Call) -> Answer {
    let names: Vec<String> = call.json().await?;
    json(call.service.find_images(&call.range, &names).await?)
}

pub(crate) async fn save(call: Call) -> Answer {
    let instance = call.instance()?;
    let image: NewImage = call.json().await?;
    let _waiting = CancelOnDrop(call.monitor.clone());
    let saved = call.run(async move |call| {
        call.service.save_image(&call.range, &instance, &image, &call.monitor).await
    });
    json(saved.await?)
}

pub(crate) async fn obtain(call: Call) -> Answer {
    let waiting = CancelOnDrop(call.monitor.clone());
    let (events, heard) = mpsc::channel(UNREAD_EVENTS);
    let progress = events.clone();
    let monitor =
        call.monitor.reporting_to(move |it| drop(progress.try_send(Event::Progress(it.into()))));
    let running = call.run(async move |call| {
        let mut body = call.stream().into_data_stream();
        let (chunks, arrived) = mpsc::channel(4);
        let work = async {
            let context = io::BufReader::new(Arriving { chunks: arrived, rest: Bytes::new() });
            let read = spawn_blocking(move || first_line(context)).await;
            let (request, context) =
                read.map_err(|error| Error::unavailable(error.to_string()))??;
            call.service.obtain_image(request, Box::new(context), &monitor).await
        };
        let fed = async {
            tokio::select! {
                fed = feed(call, &mut body, chunks) => fed,
                () = monitor.cancelled() => Ok(()),
            }
        };
        let (done, fed) = tokio::join!(work, fed);
        discard(Body::from_stream(body));
        done.map_err(|error| fed.err().unwrap_or(error))
    });
    tokio::spawn(async move {
        let last = match running.await {
            Ok(()) => Event::Done { outcome: None },
            Err(error) => Event::Failed { problem: error.problem },
        };
        // The caller may have left.
        let _ = events.send(last).await;
    });
    let stream = stream::unfold(Some((heard, waiting)), async |state| {
        let (mut heard, waiting) = state?;
        let event = heard.recv().await?;
        let next = if event.is_last() { None } else { Some((heard, waiting)) };
        Some((sse::Event::default().json_data(&event), next))
    });
    Ok(Sse::new(stream).keep_alive(KeepAlive::default()).into_response())
}

/// Passes the body on, which may take any time but not pause for long.
async fn feed(call: &Call, body: &mut BodyDataStream, chunks: mpsc::Sender<Bytes>) -> Result<()> {
    while let Some(chunk) = call.in_body_time(body.next()).await? {
        let chunk = chunk.map_err(|_| Error::new(ErrorKind::Truncated, "the body broke off"))?;
        if chunks.send(chunk).await.is_err() {
            break;
        }
    }
    Ok(())
}

/// Reads the request, and gives the rest back.
fn first_line<R: BufRead>(mut body: R) -> Result<(ImageRequest, R)> {
    let mut line = Vec::new();
    body.by_ref().take(LONGEST_REQUEST).read_until(b'\n', &mut line).map_err(Error::invalid)?;
    Ok((decode(&line)?, body))
}

/// The body, for a thread that may block.
struct Arriving {
    chunks: mpsc::Receiver<Bytes>,
    rest: Bytes,
}

impl Read for Arriving {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.rest.is_empty() {
            let Some(chunk) = self.chunks.blocking_recv() else { return Ok(0) };
            self.rest = chunk;
        }
        let taken = self.rest.split_to(buffer.len().min(self.rest.len()));
        buffer[..taken.len()].copy_from_slice(&taken);
        Ok(taken.len())
    }
}
