//! `capture` and `forward`: the ways into a range's network. Both run until they are interrupted.

use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use plumbline_fabric::Fabric;
use plumbline_runtime::{Error, Monitor, causes};
use plumbline_service::Local;
use plumbline_service::request::Machine;
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};

use super::peer;
use crate::args::{Capture, Forward};
use crate::failure::{DONE, Failure, Result};
use crate::output::unwritable;
use crate::progress::Watcher;
use crate::settings::Settings;
use crate::show::{count, some};
use crate::{app, terminal};

/// A machine on this host, whose range's network can be opened.
struct Target {
    service: Local,
    machine: Machine,
    watcher: Watcher,
}

impl Target {
    async fn fabric(&self, enter: bool) -> Result<Fabric> {
        let guest = self.service.connect(&self.machine, enter, &self.watcher.monitor).await?;
        // With uid 0 a fabric can be looked into, and refuses to be built.
        Ok(Fabric::new(guest.access().fabric_folder(&guest.context).map_err(Error::from)?, 0))
    }

    /// Read for each connection, since an apply may move a machine.
    async fn address(&self, port: u16) -> Result<SocketAddr> {
        let Machine { range, instance, .. } = &self.machine;
        let address =
            self.service.runtime().address_of(range, instance).await?.ok_or_else(|| {
                Failure::failed(format!(
                    "{instance} has no address to forward to; link it to a switch that has a `cidr`"
                ))
            })?;
        Ok(SocketAddr::new(address, port))
    }

    async fn relay(&self, mut outer: TcpStream, port: u16) -> Result<()> {
        // A reset clears the range's mark, so each connection sets it again.
        let fabric = self.fabric(true).await?;
        let target = self.address(port).await?;
        let inner = tokio::task::spawn_blocking(move || fabric.connect(target)).await;
        let inner = inner.map_err(|it| Failure::of(&it))?.map_err(|it| Failure::of(&it))?;
        let relayed = async {
            inner.set_nonblocking(true)?;
            let mut inner = TcpStream::from_std(inner)?;
            inner.set_nodelay(true).and(outer.set_nodelay(true))?;
            tokio::io::copy_bidirectional(&mut outer, &mut inner).await
        };
        match relayed.await {
            Err(error) if !is_hang_up(&error) => Err(Failure::of(&error)),
            _ => Ok(()),
        }
    }
}

fn require_the_caller(connection: &TcpStream) -> Result<()> {
    let ask = || peer::user_of(connection.peer_addr()?, connection.local_addr()?);
    match ask()
        .map_err(|error| Failure::failed(format!("cannot tell who has connected: {error}")))?
    {
        Some(user) if crate::user::trusts(user) => Ok(()),
        Some(user) => {
            Err(Failure::failed(format!("turned away user {user}; `--all-users` lets others in")))
        }
        None => Err(Failure::failed(
            "turned away a connection that was closed before its user was known",
        )),
    }
}

fn is_hang_up(error: &io::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionReset, NotConnected};
    matches!(error.kind(), BrokenPipe | ConnectionReset | NotConnected)
}

pub(super) async fn forward(settings: &Settings, options: Forward) -> Result<u8> {
    let port = options.port.get();
    let machine = options.machine.through(options.through);
    let site =
        Arc::new(Target { service: app::local(settings).await?, machine, watcher: Watcher::new() });
    let fabric = site.fabric(false).await?;
    let target = site.address(port).await?;
    // Says now, and not at the first connection, that there is no network or no right to enter it.
    tokio::task::block_in_place(|| fabric.counters()).map_err(|error| Failure::of(&error))?;
    let local = SocketAddr::from((Ipv4Addr::LOCALHOST, options.local_port.unwrap_or(0)));
    let unusable = |error| {
        Failure::failed(format!("cannot listen on {local}: {error}; choose another `--local-port`"))
    };
    let listener = TcpListener::bind(local).await.map_err(unusable)?;
    let address = listener.local_addr().map_err(unusable)?.to_string();
    site.fabric(true).await?;
    site.watcher.catch_signals();
    terminal::tell(&format!("forwarding to {} at {target}; Ctrl-C stops", site.machine.instance));
    // On one line, since whoever reads it cannot wait for the output to end.
    terminal::print(&if settings.json {
        json!({"ok": true, "address": address}).to_string()
    } else {
        address
    })?;
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            () = site.watcher.monitor.cancelled() => return Ok(DONE),
        };
        let site = Arc::clone(&site);
        match accepted {
            Ok((outer, _)) => drop(tokio::spawn(async move {
                let relayed = async {
                    if !options.all_users {
                        tokio::task::block_in_place(|| require_the_caller(&outer))?;
                    }
                    site.relay(outer, port).await
                };
                if let Err(failure) = relayed.await {
                    terminal::warn(&failure.text());
                }
            })),
            // Such as for lack of descriptors, which open connections will give back.
            Err(error) => {
                terminal::warn(&format!("cannot take a connection: {error}"));
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        }
    }
}

pub(super) async fn capture(settings: &Settings, options: Capture) -> Result<u8> {
    let service = app::local(settings).await?;
    if options.out.file().is_none() && io::stdout().is_terminal() {
        return Err(Failure::usage(
            "a capture is not text; give `--out FILE`, or pipe it into `wireshark -k -i -`",
        ));
    }
    let accepted = service.runtime().accepted(&options.range).await?;
    let blueprint = accepted.blueprint()?;
    let name = &options.switch;
    let switch = blueprint.networks.values().find(|it| it.name == *name).ok_or_else(|| {
        let names: Vec<_> = blueprint.networks.values().map(|it| it.name.clone()).collect();
        let known = if names.is_empty() { "none".to_owned() } else { some(&names) };
        Failure::failed(format!("there is no switch `{name}`; the range has {known}"))
    })?;
    let machine = blueprint.instances.keys().next();
    let machine =
        machine.ok_or_else(|| Failure::failed("the range has no machine, so no traffic"))?;
    let machine = Machine {
        range: options.range.clone(),
        instance: machine.clone(),
        lease: options.through.lease.clone(),
    };
    let site = Target { service, machine, watcher: Watcher::new() };
    let fabric = site.fabric(false).await?;
    let mut source = fabric.capture(&switch.address).map_err(|error| Failure::of(&error))?;
    let sink: Box<dyn Write> = match options.out.file() {
        None => Box::new(io::stdout()),
        // Passwords cross a range's network in the clear.
        Some(file) => {
            let opened =
                File::options().write(true).create(true).truncate(true).mode(0o600).open(file);
            Box::new(opened.map_err(|error| unwritable(file, &error))?)
        }
    };
    site.watcher.catch_signals();
    terminal::tell(&format!("capturing on {name}; Ctrl-C stops"));
    let mut frames = 0;
    let copied = tokio::task::block_in_place(|| {
        copy(&mut source, BufWriter::new(sink), &options, &site.watcher.monitor, &mut frames)
    });
    terminal::tell(&format!("captured {}", count(frames, "frame")));
    if source.lost() > 0 {
        terminal::warn(&format!(
            "{} of the range's frames came too fast to be read",
            source.lost()
        ));
    }
    match copied {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Failure::failed(format!("the capture broke off: {}", causes(&error)))
                .after_the_result())
        }
        _ => Ok(DONE),
    }
}

/// Each frame is flushed, so that a reader shows it at once.
fn copy(
    source: &mut plumbline_fabric::Capture,
    mut sink: impl Write,
    options: &Capture,
    monitor: &Monitor,
    frames: &mut usize,
) -> io::Result<()> {
    let started = Instant::now();
    let mut write = |bytes: &[u8]| sink.write_all(bytes).and_then(|()| sink.flush());
    write(&plumbline_fabric::Capture::header())?;
    while options.count.is_none_or(|most| *frames < most.get()) {
        let is_late = options.seconds.is_some_and(|most| started.elapsed().as_secs() >= most.get());
        if is_late || monitor.is_cancelled() {
            break;
        }
        if let Some(record) = source.record().map_err(io::Error::other)? {
            write(&record)?;
            *frames += 1;
        }
    }
    Ok(())
}
