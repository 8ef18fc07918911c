//! The ways into a machine on a server.

use std::io::{self, Cursor};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use plumbline_contracts::{InstanceName, RangeName};
use plumbline_guest::tree;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Body, Method, RequestBuilder};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::task::spawn_blocking;
use tokio_util::io::ReaderStream;

use super::lines::Lines;
use super::{Client, Error, read, send};
use crate::api::{Copied, ExecEvent, ExecRequest, FileQuery};

const BYTES: &str = "application/octet-stream";
const CHUNK: usize = 64 << 10;

impl Client {
    /// Runs a program in a machine, passing on its streams as they flow, and returns its exit status.
    pub async fn exec(
        &self,
        range: &RangeName,
        instance: &InstanceName,
        program: &ExecRequest,
        stdin: impl AsyncRead + Send + 'static,
        mut stdout: impl AsyncWrite + Unpin,
        mut stderr: impl AsyncWrite + Unpin,
    ) -> Result<u8, Error> {
        let mut head = serde_json::to_vec(program).map_err(io::Error::from)?;
        head.push(b'\n');
        let body = ReaderStream::with_capacity(Cursor::new(head).chain(stdin), CHUNK);
        let request = self.machine(Method::POST, range, instance, "exec");
        let request = request.header(CONTENT_TYPE, BYTES).body(Body::wrap_stream(body));
        let mut lines = Lines::new(send(request).await?);
        loop {
            match serde_json::from_slice(&lines.next().await?).map_err(Error::unreadable)? {
                ExecEvent::Stdout(data) => pass_on(&data, &mut stdout).await?,
                ExecEvent::Stderr(data) => pass_on(&data, &mut stderr).await?,
                ExecEvent::Exit(status) => return Ok(status),
                ExecEvent::Failed(failure) => return Err(Error::failed(failure)),
            }
        }
    }

    /// Copies a file or a folder into a machine, as `cp -r` would.
    pub async fn copy_in(
        &self,
        range: &RangeName,
        instance: &InstanceName,
        from: &Path,
        to: &str,
    ) -> Result<Copied, Error> {
        let name = from.file_name().filter(|_| !from.as_os_str().as_bytes().ends_with(b"/."));
        let name = name.map(|name| name.to_string_lossy().into_owned());
        let query = FileQuery { path: to.to_owned(), tree: true, name };
        let from = from.to_owned();
        let packing = spawn_blocking(move || {
            let mut packed = Vec::new();
            tree::pack(&from, &mut packed).map(|()| packed)
        });
        let packed = packing.await.map_err(io::Error::other)??;
        let request = self.machine(Method::PUT, range, instance, "files").query(&query);
        read(request.header(CONTENT_TYPE, BYTES).body(packed)).await
    }

    /// Copies a file or a folder out of a machine, as `cp -r` would. Nothing is written outside `to`.
    pub async fn copy_out(
        &self,
        range: &RangeName,
        instance: &InstanceName,
        from: &str,
        to: &Path,
    ) -> Result<Copied, Error> {
        let landing = tree::landing(from.as_ref(), to)?;
        let query = FileQuery { path: from.to_owned(), tree: true, name: None };
        let request = self.machine(Method::GET, range, instance, "files").query(&query);
        let mut packed = send(request).await?.bytes().await?;
        let head = packed.iter().position(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        let mut copied: Copied =
            serde_json::from_slice(&packed.split_to(head)).map_err(Error::unreadable)?;
        let unpacking = spawn_blocking(move || tree::unpack(&mut &*packed, &landing));
        copied.skipped.extend(unpacking.await.map_err(io::Error::other)??.skipped);
        Ok(copied)
    }

    /// What a machine has written to its console. These are a guest's bytes: escape them for a terminal.
    pub async fn logs(&self, range: &RangeName, instance: &InstanceName) -> Result<Vec<u8>, Error> {
        Ok(send(self.machine(Method::GET, range, instance, "logs")).await?.bytes().await?.into())
    }

    fn machine(
        &self,
        method: Method,
        range: &RangeName,
        instance: &InstanceName,
        path: &str,
    ) -> RequestBuilder {
        self.request(method, Some(range), &format!("instances/{instance}/{path}"))
    }
}

async fn pass_on(base64: &str, to: &mut (impl AsyncWrite + Unpin)) -> Result<(), Error> {
    to.write_all(&STANDARD.decode(base64).map_err(Error::unreadable)?).await?;
    Ok(to.flush().await?)
}
