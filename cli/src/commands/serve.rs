//! `serve`: this host's ranges behind HTTP, until a signal asks for a stop.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use clap::builder::RangedU64ValueParser;
use plumbline_contracts::RangeName;
use plumbline_control_plane::{Backends, Limits, Server, Tls};
use plumbline_runtime::{BackendError, Binding, OperatorSecrets, causes};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use crate::failure::{DONE, Failure, Result};
use crate::progress::INTERRUPTED;
use crate::settings::{Choice, Settings};
use crate::{app, secrets, terminal};

#[derive(Debug, Args)]
pub(crate) struct Serve {
    /// The address and port; port 0 takes a free one
    #[arg(long, env = "PLUMBLINE_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:7586")]
    listen: String,
    /// Speak TLS with this certificate chain, in PEM form
    #[arg(long, env = "PLUMBLINE_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM form
    #[arg(long, env = "PLUMBLINE_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The largest request, and the largest copy out of a machine
    #[arg(long, value_name = "N", value_parser = count())]
    #[arg(default_value_t = Limits::default().body_bytes >> 20)]
    max_body_mib: usize,
    /// How many requests may run or wait
    #[arg(long, value_name = "N", value_parser = count())]
    #[arg(default_value_t = Limits::default().pending)]
    max_pending: usize,
    /// How many of them may be one token's
    #[arg(long, value_name = "N", value_parser = count())]
    #[arg(default_value_t = Limits::default().pending_per_token)]
    max_pending_per_token: usize,
    /// How long a request's body may take to arrive
    #[arg(long, value_name = "N", value_parser = seconds())]
    #[arg(default_value_t = Limits::default().body_time.as_secs())]
    body_seconds: u64,
    /// How long an operation may wait and run before it is cancelled
    #[arg(long, value_name = "N", value_parser = seconds())]
    #[arg(default_value_t = Limits::default().operation_time.as_secs())]
    operation_seconds: u64,
    /// How long work may go on after SIGTERM before it is cancelled
    #[arg(long, value_name = "N", value_parser = seconds())]
    #[arg(default_value_t = Limits::default().shutdown_time.as_secs())]
    shutdown_seconds: u64,
    #[command(flatten)]
    pub(super) link: super::fleet::Link,
}

fn count() -> RangedU64ValueParser<usize> {
    (1..=1 << 20).into()
}

fn seconds() -> RangedU64ValueParser<u64> {
    (1..=u64::from(u32::MAX)).into()
}

impl Serve {
    pub(super) fn limits(&self) -> Limits {
        let (mut limits, time) = (Limits::default(), Duration::from_secs);
        limits.body_bytes = self.max_body_mib << 20;
        limits.pending = self.max_pending;
        limits.pending_per_token = self.max_pending_per_token;
        limits.body_time = time(self.body_seconds);
        limits.operation_time = time(self.operation_seconds);
        limits.shutdown_time = time(self.shutdown_seconds);
        limits
    }

    pub(super) async fn listen(&self) -> Result<(TcpListener, SocketAddr, Option<Tls>)> {
        let (tls, listen) = (self.tls()?, &self.listen);
        let unusable = |error| {
            Failure::failed(format!(
                "cannot listen on {listen}: {error}; choose another `--listen`"
            ))
        };
        let listener = TcpListener::bind(listen).await.map_err(unusable)?;
        let address = listener.local_addr().map_err(unusable)?;
        Ok((listener, address, tls))
    }

    fn tls(&self) -> Result<Option<Tls>> {
        let (Some(chain), Some(key)) = (&self.tls_cert, &self.tls_key) else { return Ok(None) };
        let read = |file: &Path| {
            fs::read(file)
                .map_err(|error| Failure::usage(format!("cannot read {}: {error}", file.display())))
        };
        let tls = Tls::from_pem(&read(chain)?, &read(key)?);
        tls.map(Some).map_err(|error| Failure::usage(causes(&error)))
    }
}

/// New ranges get the backend that `serve` was given, and the others the one that they remember.
#[derive(Clone)]
pub(super) struct Host {
    state: PathBuf,
    secrets: Option<PathBuf>,
    new: Value,
    /// The backend of new ranges, if it is a simulation. A real one is made for each call, as a command makes it.
    pub(super) simulation: Option<Binding>,
}

impl Host {
    pub(super) fn new(settings: &Settings) -> Result<Self> {
        let choice = settings.choose(None);
        Ok(Self {
            state: settings.state.clone(),
            secrets: settings.secrets.clone(),
            // A setting that is not understood is refused now, and not at the first request.
            simulation: Some(choice.bind(&settings.state)?).filter(|_| choice.is_simulation()),
            new: choice.into(),
        })
    }

    fn choice(&self, recorded: Option<&Value>) -> Choice {
        Choice::recorded(recorded.unwrap_or(&self.new))
    }
}

impl Backends for Host {
    fn bind(&self, recorded: Option<&Value>) -> std::result::Result<Binding, BackendError> {
        match &self.simulation {
            Some(binding) if recorded.is_none_or(|it| *it == self.new) => Ok(binding.clone()),
            _ => self.choice(recorded).bind(&self.state).map_err(|e| BackendError::new(e.text())),
        }
    }

    fn operator_secrets(
        &self,
        range: &RangeName,
        recorded: Option<&Value>,
    ) -> Option<OperatorSecrets> {
        let folder = self.secrets.as_ref().map(|folder| folder.join(range.as_str()));
        Some(secrets::served(folder, self.choice(recorded).is_simulation()))
    }
}

pub(super) async fn serve(settings: &Settings, options: Serve) -> Result<u8> {
    if options.link.temporal.is_some() {
        return super::fleet::replica(settings, options).await;
    }
    let host = Host::new(settings)?;
    let (listener, address, tls) = options.listen().await?;
    let runtime = app::runtime(settings).await?;
    if runtime.tokens().await?.is_empty() {
        terminal::warn("there is no token yet; make one with `plumbline token create`");
    }
    let stop = stop().map_err(|error| Failure::of(&error))?;
    announce(settings, address, tls.is_some())?;
    let served = Server::new(runtime, host, options.limits()).serve(listener, tls, stop).await;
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
