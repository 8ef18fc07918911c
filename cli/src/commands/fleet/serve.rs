//! The two long-running parts of a fleet: a replica, and a host's worker.

use std::error::Error as StdError;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use plumbline_backend_libvirt::ImageStore;
use plumbline_backend_reference::{ContainerImages, InProcess};
use plumbline_contracts::Digest;
use plumbline_control_plane::Server;
use plumbline_fleet::{Key, Replica, Temporal, WorkerHost};
use plumbline_runtime::{BackendError, Binding, Error, LeftoverFinder, Monitor};
use plumbline_service::Backends;
use plumbline_store::{HostReport, SqlStore};
use serde_json::Value;

use crate::args::{FleetAccess, Serve, Worker};
use crate::backends::{ServerBackends, builder, finders};
use crate::choice::Kind;
use crate::commands::serve::{announce, stop};
use crate::failure::{DONE, Failure, Result};
use crate::input::read_bytes;
use crate::settings::Settings;
use crate::{app, terminal};

impl FleetAccess {
    async fn connect(&self) -> Result<(Temporal, Key)> {
        let (Some(address), Some(key)) = (&self.temporal, &self.fleet_key) else {
            return Err(Failure::usage(
                "a worker needs `--temporal HOST:PORT` and `--fleet-key FILE`",
            ));
        };
        let key =
            Key::read(key).map_err(|error| Failure::usage(plumbline_runtime::causes(&error)))?;
        Ok((Temporal::connect(address).await.map_err(|error| Failure::of(&error))?, key))
    }
}

pub(in crate::commands) async fn replica(settings: &Settings, options: Serve) -> Result<u8> {
    if let Some(key) = settings.for_the_host().next() {
        let reason =
            format!("a replica runs no range, and would ignore `--{key}`; give it to the workers");
        return Err(Failure::usage(reason));
    }
    let authorities = options.link.worker_ca.as_deref().map(read_bytes).transpose()?;
    let limits = options.limits();
    let store = SqlStore::oversee(settings.postgres()?).await.map_err(Error::from)?;
    let (temporal, key) = options.link.connect().await?;
    let replica =
        Replica::new(store.clone(), Arc::new(temporal), key, limits, authorities.as_deref());
    let no_backend = |_: Option<&Value>| Err(BackendError::new("a replica runs no range"));
    let server = Server::new(app::runtime_on(settings, store), no_backend, limits);
    let server = server.with_xterm(options.xterm()?);
    let server = server.relaying(replica.map_err(|error| Failure::of(&error))?);
    let (listener, address, tls) = options.listen().await?;
    let stop = stop().map_err(|error| Failure::of(&error))?;
    announce(settings, address, tls.is_some())?;
    let served = server.serve(listener, tls, stop).await;
    served.map(|()| DONE).map_err(|error| Failure::from(error).after_the_result())
}

struct ThisHost {
    host: ServerBackends,
    state: PathBuf,
    report: HostReport,
    runs_containers: bool,
}

impl Backends for ThisHost {
    fn bind(&self, recorded: Option<&Value>) -> std::result::Result<Binding, BackendError> {
        self.host.bind(recorded)
    }

    fn image_store(&self) -> Option<Arc<dyn plumbline_service::ImageStore>> {
        Some(Arc::new(builder(&self.state).in_a_fleet()))
    }
}

impl WorkerHost for ThisHost {
    fn report(&self) -> std::result::Result<HostReport, Box<dyn StdError + Send + Sync>> {
        let mut report = self.report.clone();
        let mut add = |name, sha256| {
            Digest::new(format!("sha256:{sha256}")).map(|it| drop(report.images.insert(name, it)))
        };
        let containers = ContainerImages::new(&self.state).list()?;
        containers.into_iter().try_for_each(|it| add(it.name, it.sha256))?;
        // Last, because a disk image wins over a container image with its name.
        if !self.runs_containers {
            ImageStore::new(&self.state)
                .list()?
                .into_iter()
                .try_for_each(|it| add(it.name, it.sha256))?;
        }
        Ok(report)
    }

    fn finders(
        &self,
    ) -> std::result::Result<Vec<Arc<dyn LeftoverFinder>>, Box<dyn StdError + Send + Sync>> {
        Ok(finders(&self.state).map_err(|failure| failure.text())?)
    }
}

impl Worker {
    fn host(&self, settings: &Settings) -> Result<ServerBackends> {
        let mut host = ServerBackends::new(settings)?;
        let Some(time) = self.simulated_boot_ms else { return Ok(host) };
        let slow = InProcess::new(settings.state.join("simulation"));
        let slow = Arc::new(slow.booting_for(Duration::from_millis(time.into())));
        let slow = Binding::new(slow, settings.choose(None).into())?;
        match &mut host.simulation {
            Some(plain) if plain.backend().envelope() == slow.backend().envelope() => *plain = slow,
            _ => {
                let reason =
                    "`--simulated-boot-ms` needs `--backend in-process`, and no `--describe-only`";
                return Err(Failure::usage(reason));
            }
        }
        Ok(host)
    }

    fn report(&self, host: &ServerBackends, address: SocketAddr, tls: bool) -> Result<HostReport> {
        let url = match &self.advertise {
            Some(url) if url.starts_with("http://") || url.starts_with("https://") => url.clone(),
            None if !address.ip().is_unspecified() => {
                format!("{}://{address}", if tls { "https" } else { "http" })
            }
            _ => {
                let reason =
                    "say where replicas reach this worker, like `--advertise https://HOST:PORT`";
                return Err(Failure::usage(reason));
            }
        };
        let name = match &self.name {
            Some(name) => name.clone(),
            None => {
                nix::unistd::gethostname().map_err(|it| Failure::of(&it))?.to_string_lossy().into()
            }
        };
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        if !(1..=64).contains(&name.len()) || !name.bytes().all(plain) {
            return Err(Failure::usage("give `--name` up to 64 letters, digits, `-`, `_` and `.`"));
        }
        let memory = match self.memory_mib {
            Some(memory) => memory,
            None => {
                (nix::sys::sysinfo::sysinfo().map_err(|it| Failure::of(&it))?.ram_total() >> 20) / 5
                    * 4
            }
        };
        let envelope = host.bind(None).map_err(Error::from)?.backend().envelope().identity();
        Ok(HostReport::new(name, url.trim_end_matches('/').to_owned(), memory, envelope))
    }
}

pub(in crate::commands) async fn worker(settings: &Settings, options: Worker) -> Result<u8> {
    let serve = &options.serve;
    let state = &settings.state;
    if serve.link.worker_ca.is_some() {
        return Err(Failure::usage("`--worker-ca` is for a replica; a worker calls no other"));
    }
    let url = settings.postgres()?;
    let host = options.host(settings)?;
    let limits = serve.limits();
    let (listener, address, tls) = serve.listen().await?;
    let report = options.report(&host, address, tls.is_some())?;
    let (temporal, key) = serve.link.connect().await?;
    let store = SqlStore::connect(url, state).await.map_err(Error::from)?;
    // Two workers on one folder would each take the other's orders for interrupted ones.
    let unusable = |error: &dyn std::fmt::Display| {
        Failure::failed(format!("cannot be the one worker of {}: {error}", state.display()))
    };
    let alone = std::fs::File::open(state.join(SqlStore::HOST_FILE)).map_err(|it| unusable(&it))?;
    alone.try_lock().map_err(|_| unusable(&"another runs; stop it first"))?;

    let runtime = app::runtime_on(settings, store.clone());
    let server = Server::new(runtime.clone(), host.clone(), limits);
    let here = ThisHost {
        host,
        state: state.clone(),
        report,
        runs_containers: settings.choose(None).is(Kind::Oci),
    };
    let mut worker =
        plumbline_fleet::Worker::new(store, runtime, server.loopback(), here, temporal, key);
    worker.slots = options.max_operations.get();
    worker.silence = Duration::from_secs(options.silence_seconds.get().into());
    worker.join().await.map_err(|error| Failure::of(&error))?;
    let stop = stop().map_err(|error| Failure::of(&error))?;
    announce(settings, address, tls.is_some())?;

    // The server outlives the taking of orders, so that it refuses none that was taken.
    let asked = Monitor::default();
    let closing = Monitor::default();
    let stop = async {
        stop.await;
        asked.cancel();
        tokio::time::sleep(limits.shutdown_time).await;
        terminal::tell("the orders in hand have not ended; stopping the server under them");
    };
    let close = async {
        tokio::select! { () = stop => {} () = closing.cancelled() => {} }
    };
    let working = async {
        let ended = worker.run(asked.cancelled()).await;
        closing.cancel();
        ended.map_err(|error| Failure::of(&error))
    };
    let serving = async { server.serve(listener, tls, close).await.map_err(Failure::from) };
    let mut working = std::pin::pin!(working);
    let mut serving = std::pin::pin!(serving);
    let ended = tokio::select! {
        worked = &mut working => worked.and(serving.await),
        // What is still open is settled when the worker returns.
        served = &mut serving => served,
    };
    ended.map(|()| DONE).map_err(Failure::after_the_result)
}
