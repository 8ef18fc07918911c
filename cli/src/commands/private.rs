//! `serve --private`: a server for the one program that started it, which takes its temporary pools along.

use std::io;
use std::net::Ipv4Addr;

use plumbline_control_plane::Server;
use plumbline_runtime::Monitor;
use plumbline_service::Local;
use serde_json::json;
use tokio::net::TcpListener;

use super::serve::stop;
use crate::args::Serve;
use crate::backends::CommandBackends;
use crate::failure::{DONE, Failure, Result};
use crate::settings::Settings;
use crate::{app, terminal};

pub(super) async fn serve(settings: &Settings, options: Serve) -> Result<u8> {
    // These may be in the environment, for another server.
    if options.listen != Serve::LISTEN || options.tls_cert.is_some() {
        terminal::warn("a private server uses neither `--listen` nor TLS");
    }
    // A setting that is not understood is refused now, and not at the first request.
    settings.choose(None).bind(&settings.state)?;
    let unusable = |error| Failure::failed(format!("cannot listen on the loopback: {error}"));
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(unusable)?;
    let url = format!("http://{}", listener.local_addr().map_err(unusable)?);
    let (runtime, token) = app::runtime(settings).await?.into_private();
    let signalled = stop().map_err(|error| Failure::of(&error))?;
    let closed = tokio::task::spawn_blocking(|| io::copy(&mut io::stdin(), &mut io::sink()));
    let end = async {
        tokio::select! { () = signalled => {} _ = closed => {} }
    };
    terminal::print(&json!({"ok": true, "url": url, "token": token.expose()}).to_string())?;

    // Its caller is the local user, and so has that user's settings and secrets.
    let backends = || CommandBackends::for_a_pool(settings);
    let limits = options.limits();
    let served = Server::new(runtime.clone(), backends(), limits).serve(listener, None, end).await;
    served.map_err(|error| Failure::from(error).after_the_result())?;

    let service = Local::for_server(runtime, backends());
    let done = Monitor::default();
    let remove = async {
        let removed = service.remove_temporary_pools(&Monitor::default()).await;
        done.cancel();
        removed
    };
    let (removed, ()) = tokio::join!(remove, service.maintain_pools(&done, limits.shutdown_time));
    removed.map(|()| DONE).map_err(|error| Failure::from(error).after_the_result())
}
