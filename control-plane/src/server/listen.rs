//! Accepts connections, with TLS or without, and closes them in good order.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use hyper_util::service::TowerToHyperService;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

/// How long a new connection may stay silent, and then take over its handshake.
const GREETING_TIME: Duration = Duration::from_secs(10);
/// How long a connection may then take to send each request's headers, idle time included.
const IDLE_TIME: Duration = Duration::from_secs(120);
/// How long the last answers may take to go out.
const CLOSING_TIME: Duration = Duration::from_secs(5);
/// How many connections there may be besides those of pending work. Further clients wait.
const SPARE_CONNECTIONS: usize = 256;

/// A certificate chain with its private key.
#[derive(Clone)]
pub struct Tls(TlsAcceptor);

/// Why a certificate cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TlsError {
    /// The chain is not PEM.
    #[error("the certificate is not in PEM form")]
    Certificate(#[source] pem::Error),
    /// The key is not PEM.
    #[error("the private key is not in PEM form")]
    Key(#[source] pem::Error),
    /// They do not go together, or are of an unknown kind.
    #[error("the certificate and the key cannot be used")]
    Unusable(#[from] rustls::Error),
}

impl Tls {
    /// Reads a chain, the server's own certificate first, and its key.
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, and builds in seconds")]
    pub fn from_pem(chain: &[u8], key: &[u8]) -> Result<Self, TlsError> {
        let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<_, _>>();
        let chain = chain.map_err(TlsError::Certificate)?;
        let key = PrivateKeyDer::from_pem_slice(key).map_err(TlsError::Key)?;
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = rustls::ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)?;
        Ok(Self(Arc::new(config).into()))
    }
}

/// Serves `router`, which takes on up to `pending` pieces of work, until `end` is ready.
pub(super) async fn until(
    listener: TcpListener,
    tls: Option<Tls>,
    router: Router,
    pending: usize,
    end: impl Future<Output = ()>,
) {
    let graceful = GracefulShutdown::new();
    let mut connections = JoinSet::new();
    let mut end = std::pin::pin!(end);
    let most = pending.saturating_add(SPARE_CONNECTIONS);
    loop {
        tokio::select! {
            () = &mut end => break,
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < most => match accepted {
                Ok((stream, _)) => {
                    connections.spawn(greet(stream, tls.clone(), router.clone(), graceful.watcher()));
                    if connections.len() == most {
                        tracing::warn!(most, "no more connections are taken until one ends");
                    }
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            },
        }
    }
    drop(listener);
    // What is still open after that goes with `connections`.
    drop(timeout(CLOSING_TIME, graceful.shutdown()).await);
}

async fn greet(stream: TcpStream, tls: Option<Tls>, router: Router, watcher: Watcher) {
    // Without it the connection is only slower.
    drop(stream.set_nodelay(true));
    if timeout(GREETING_TIME, stream.peek(&mut [0])).await.is_err() {
        return tracing::debug!("a connection stayed silent");
    }
    let Some(Tls(acceptor)) = tls else { return converse(stream, router, watcher).await };
    match timeout(GREETING_TIME, acceptor.accept(stream)).await {
        Ok(Ok(stream)) => converse(stream, router, watcher).await,
        Ok(Err(error)) => tracing::debug!(%error, "a handshake failed"),
        Err(_) => tracing::debug!("a handshake took too long"),
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    router: Router,
    watcher: Watcher,
) {
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIME)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router));
    if let Err(error) = watcher.watch(connection).await {
        tracing::debug!(%error, "a connection ended badly");
    }
}
