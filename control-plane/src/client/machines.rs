//! The ways into a machine on a server.

use std::io::{self, Cursor};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use futures_util::{StreamExt, TryStreamExt, stream};
use plumbline_contracts::{OperationId, RangeName};
use plumbline_guest::tree::{self, Format};
use plumbline_runtime::{Command, Monitor, Progress, Streams, async_trait};
use plumbline_service::request::{Machine, pool_of, require_copy};
use plumbline_service::view::StatusView;
use plumbline_service::{Error, ErrorKind, Machines, Result};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Body, Method, RequestBuilder};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt, duplex};
use tokio::sync::oneshot;
use tokio_util::io::{ReaderStream, StreamReader};

use super::Client;
use super::http::{bytes, failed_here, read, send, unreadable};
use super::lines::Lines;
use crate::api::{Copied, ExecEvent, ExecRequest, FileQuery, PIECES};

const BYTES: &str = "application/octet-stream";
const CHUNK: usize = 64 << 10;

#[async_trait]
impl Machines for Client {
    async fn exec(
        &self,
        machine: &Machine,
        command: &Command,
        streams: Streams<'_>,
        _: &Monitor,
    ) -> Result<u8> {
        let Streams { stdin, stdout, stderr } = streams;
        let program = ExecRequest {
            argv: command.argv.clone(),
            user: command.user.clone(),
            cwd: command.cwd.clone(),
            env: command.env.iter().cloned().collect(),
            timeout_seconds: command.timeout.and_then(|time| time.as_secs().max(1).try_into().ok()),
            terminal: command.terminal,
        };
        let mut head = serde_json::to_vec(&program).map_err(failed_here)?;
        head.push(b'\n');
        // A request's body cannot borrow, so the input passes through a pipe.
        let (mut input, body) = duplex(CHUNK);
        let (whole, is_whole) = oneshot::channel();
        let feed = async move {
            match tokio::io::copy(stdin, &mut input).await {
                Ok(_) => _ = whole.send(()),
                // The program has ended without reading it all.
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
                Err(error) => return Err(failed_here(error)),
            }
            Ok(())
        };
        // A body that merely ended would have the program take a part of its input for the whole.
        let end = async { is_whole.await.map(|()| Default::default()).map_err(io::Error::other) };
        let body = ReaderStream::with_capacity(Cursor::new(head).chain(body), CHUNK);
        let body = body.chain(stream::once(end));
        let request = self.of_machine(Method::POST, machine, "exec").await?;
        let request = request.header(CONTENT_TYPE, BYTES).body(Body::wrap_stream(body));
        let answer = async {
            let mut lines = Lines::new(send(request).await?);
            loop {
                match serde_json::from_slice(&lines.next().await?).map_err(unreadable)? {
                    ExecEvent::Stdout(data) => pass_on(&data, stdout).await?,
                    ExecEvent::Stderr(data) => pass_on(&data, stderr).await?,
                    ExecEvent::Exit(status) => return Ok(status),
                    ExecEvent::Failed(failure) => {
                        return Err(Error::of(ErrorKind::Failed, failure));
                    }
                }
            }
        };
        tokio::select! {
            biased;
            Err(error) = feed => Err(error),
            status = answer => status,
        }
    }

    async fn copy_in(
        &self,
        machine: &Machine,
        from: &Path,
        to: &str,
        monitor: &Monitor,
    ) -> Result<()> {
        let mut query = FileQuery { path: to.to_owned(), tree: true, name: None };
        if !from.as_os_str().as_bytes().ends_with(b"/.") {
            query.name = from.file_name().map(|name| name.to_string_lossy().into_owned());
        }
        let request = self.of_machine(Method::PUT, machine, "files").await?.query(&query);
        let (tree, packing) = tree::packing(from, Format::Pieces).map_err(failed_here)?;
        let body = Body::wrap_stream(ReaderStream::with_capacity(tree, CHUNK));
        let copied: Copied = tokio::select! {
            Err(error) = packing => return Err(failed_here(error)),
            copied = read(request.header(CONTENT_TYPE, BYTES).body(body)) => copied?,
        };
        copied.skipped.into_iter().for_each(|entry| monitor.report(Progress::Message(entry)));
        Ok(())
    }

    async fn copy_out(
        &self,
        machine: &Machine,
        from: &str,
        to: &Path,
        monitor: &Monitor,
    ) -> Result<()> {
        let landing = tree::landing(from.as_ref(), to).map_err(failed_here)?;
        let query = FileQuery { path: from.to_owned(), tree: true, name: None };
        let request = self.of_machine(Method::GET, machine, "files").await?.query(&query);
        let answer = send(request.header("prefer", PIECES)).await?;
        let mut answer = StreamReader::new(answer.bytes_stream().map_err(io::Error::other));
        let mut head = Vec::new();
        answer.read_until(b'\n', &mut head).await.map_err(unreadable)?;
        let mut copied: Copied = serde_json::from_slice(&head).map_err(unreadable)?;
        let (mut tree, unpacking) = tree::unpacking(&landing).map_err(failed_here)?;
        // If either end fails, the unpacking says so.
        let _ = tokio::io::copy_buf(&mut answer, &mut tree).await;
        drop(tree);
        let unpacked = unpacking.await.map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => {
                Error::new(ErrorKind::Failed, format!("{error}; see the server's log"))
            }
            _ => failed_here(error),
        })?;
        copied.skipped.extend(unpacked.skipped);
        copied.skipped.into_iter().for_each(|entry| monitor.report(Progress::Message(entry)));
        Ok(())
    }

    async fn logs(&self, machine: &Machine, _: &Monitor) -> Result<Vec<u8>> {
        bytes(self.of_machine(Method::GET, machine, "logs").await?).await
    }
}

impl Client {
    async fn of_machine(
        &self,
        method: Method,
        machine: &Machine,
        path: &str,
    ) -> Result<RequestBuilder> {
        let path = format!("instances/{}/{path}", machine.instance);
        self.through(method, &machine.range, machine.lease.as_ref(), &path).await
    }

    /// A request to `range`, by way of a `lease` on it if one is given.
    pub(super) async fn through(
        &self,
        method: Method,
        range: &RangeName,
        lease: Option<&OperationId>,
        path: &str,
    ) -> Result<RequestBuilder> {
        let Some(lease) = lease else { return Ok(self.request(method, Some(range), path)) };
        // A lease's path leads to its own copy, whichever range the caller has named.
        let leased = format!("pools/{}/leases/{lease}", pool_of(range)?);
        let status: StatusView = self.get(None, &format!("{leased}/status")).await?;
        require_copy(range, &status.range.range)?;
        Ok(self.request(method, None, &format!("{leased}/{path}")))
    }
}

async fn pass_on(base64: &str, to: &mut (impl AsyncWrite + Unpin + ?Sized)) -> Result<()> {
    to.write_all(&STANDARD.decode(base64).map_err(unreadable)?).await.map_err(failed_here)?;
    to.flush().await.map_err(failed_here)
}
