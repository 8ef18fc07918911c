//! `serve`: this host's ranges behind HTTP, until a signal asks for a stop.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use plumbline_control_plane::{Limits, Server, Tls, Xterm};
use plumbline_runtime::causes;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use crate::args::Serve;
use crate::backends::ServerBackends;
use crate::failure::{DONE, Failure, Result};
use crate::input::read_bytes;
use crate::progress::INTERRUPTED;
use crate::settings::Settings;
use crate::{app, terminal};

impl Serve {
    pub(super) fn limits(&self) -> Limits {
        let time = Duration::from_secs;
        let mut limits = Limits::default();
        limits.body_bytes = self.max_body_mib << 20;
        limits.pending = self.max_pending;
        limits.pending_per_token = self.max_pending_per_token;
        limits.body_time = time(self.body_seconds);
        limits.operation_time = time(self.operation_seconds);
        limits.shutdown_time = time(self.shutdown_seconds);
        limits
    }

    pub(super) async fn listen(&self) -> Result<(TcpListener, SocketAddr, Option<Tls>)> {
        let tls = self.tls()?;
        let listen = &self.listen;
        let unusable = |error| {
            Failure::failed(format!(
                "cannot listen on {listen}: {error}; choose another `--listen`"
            ))
        };
        let listener = TcpListener::bind(listen).await.map_err(unusable)?;
        let address = listener.local_addr().map_err(unusable)?;
        Ok((listener, address, tls))
    }

    /// Without it the pages say that they have no terminals, and all else works.
    pub(super) fn xterm(&self) -> Result<Xterm> {
        if let Some(folder) = &self.xterm {
            let unreadable = |error| {
                Failure::usage(format!("cannot read xterm.js in {}: {error}", folder.display()))
            };
            return Xterm::read(folder).map_err(unreadable);
        }
        let program = std::env::current_exe().unwrap_or_default();
        let prefixes = program.ancestors().nth(2).into_iter().chain([Path::new("/usr/local")]);
        let mut folders = prefixes.map(|prefix| prefix.join("share/plumbline/xterm"));
        Ok(folders.find_map(|folder| Xterm::read(&folder).ok()).unwrap_or_default())
    }

    fn tls(&self) -> Result<Option<Tls>> {
        let (Some(chain), Some(key)) = (&self.tls_cert, &self.tls_key) else { return Ok(None) };
        let tls = Tls::from_pem(&read_bytes(chain)?, &read_bytes(key)?);
        tls.map(Some).map_err(|error| Failure::usage(causes(&error)))
    }
}

pub(super) async fn serve(settings: &Settings, options: Serve) -> Result<u8> {
    let backends = ServerBackends::new(settings)?;
    let xterm = options.xterm()?;
    let (listener, address, tls) = options.listen().await?;
    let runtime = app::runtime(settings).await?;
    if runtime.tokens().await?.is_empty() {
        terminal::warn("there is no token yet; make one with `plumbline token create`");
    }
    let stop = stop().map_err(|error| Failure::of(&error))?;
    announce(settings, address, tls.is_some())?;
    let server = Server::new(runtime, backends, options.limits()).with_xterm(xterm);
    let served = server.serve(listener, tls, stop).await;
    served.map(|()| DONE).map_err(|error| Failure::from(error).after_the_result())
}

pub(super) fn announce(settings: &Settings, address: SocketAddr, tls: bool) -> Result<()> {
    if !tls && !address.ip().is_loopback() {
        terminal::warn(
            "tokens will cross the network in the clear; give `--tls-cert` and `--tls-key`",
        );
    }
    let url = format!("{}://{address}", if tls { "https" } else { "http" });
    // On one line, since whoever reads it cannot wait for the output to end.
    terminal::print(&if settings.json { json!({"ok": true, "url": url}).to_string() } else { url })
}

/// Ready at the first SIGTERM or SIGINT. A second one ends the process at once.
pub(super) fn stop() -> std::io::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let (asked, heard) = tokio::sync::oneshot::channel();
    tokio::spawn(async move {
        tokio::select! { _ = terminate.recv() => {} _ = interrupt.recv() => {} }
        terminal::tell("stopping once the work in hand has ended; signal again to leave at once");
        let _ = asked.send(());
        tokio::select! { _ = terminate.recv() => {} _ = interrupt.recv() => {} }
        terminal::leave(INTERRUPTED);
    });
    Ok(async move { drop(heard.await) })
}
