//! Accepts connections, with TLS or without, and closes them in good order.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::header::CONNECTION;
use axum::http::{HeaderValue, Request, StatusCode};
use futures_util::TryFutureExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_io_timeout::TimeoutStream;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::Limits;
use super::connections::{Connection, Connections};

/// How long a new connection may stay silent, and then take over its handshake.
const GREETING_TIME: Duration = Duration::from_secs(10);
/// How long the last answers may take to go out.
const CLOSING_TIME: Duration = Duration::from_secs(5);
/// What a connection buffers in each direction, which bounds a request's headers too.
const BUFFER_BYTES: usize = 128 << 10;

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

/// Serves `router` until `end` is ready.
pub(super) async fn until(
    listener: TcpListener,
    tls: Option<Tls>,
    router: Router,
    limits: Limits,
    end: impl Future<Output = ()>,
) {
    let closing = CancellationToken::new();
    let connections = Connections::new(&limits);
    let mut tasks = JoinSet::new();
    let accepting = async {
        loop {
            let stream = match listener.accept().await {
                Ok((stream, _)) => stream,
                // The process may have run out of descriptors.
                Err(_) if connections.close_oldest() => {
                    tokio::time::sleep(Duration::from_millis(1)).await;
                    continue;
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            connections.make_room().await;
            while tasks.try_join_next().is_some() {}
            let (connection, must_give_way) = connections.add();
            let closing = closing.clone();
            let session = Session { connection, router: router.clone(), limits, closing };
            let serving = session.greet(stream, tls.clone());
            tasks.spawn(async {
                tokio::select! {
                    biased;
                    () = serving => {}
                    () = must_give_way => tracing::debug!("a connection gave way to a new one"),
                }
            });
        }
    };
    tokio::select! {
        () = end => {}
        () = accepting => {}
    }
    drop(listener);
    closing.cancel();
    // What is still open after that goes with `tasks`.
    drop(timeout(CLOSING_TIME, async { while tasks.join_next().await.is_some() {} }).await);
}

/// What one connection is served with.
struct Session {
    connection: Arc<Connection>,
    router: Router,
    limits: Limits,
    closing: CancellationToken,
}

impl Session {
    async fn greet(self, stream: TcpStream, tls: Option<Tls>) {
        // Without it the connection is only slower.
        drop(stream.set_nodelay(true));
        let greeting_time = GREETING_TIME.min(self.limits.idle_time);
        if timeout(greeting_time, stream.peek(&mut [0])).await.is_err() {
            return tracing::debug!("a connection stayed silent");
        }
        let mut stream = Box::pin(TimeoutStream::new(stream));
        stream.as_mut().set_write_timeout_pinned(Some(self.limits.body_time));
        let Some(Tls(acceptor)) = tls else { return self.converse(stream).await };
        match timeout(greeting_time, acceptor.accept(stream)).await {
            Ok(Ok(stream)) => self.converse(stream).await,
            Ok(Err(error)) => tracing::debug!(%error, "a handshake failed"),
            Err(_) => tracing::debug!("a handshake took too long"),
        }
    }

    async fn converse(self, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        let Self { connection, router, limits, closing } = self;
        let router = TowerToHyperService::new(router);
        let service = service_fn(move |mut request: Request<Incoming>| {
            let connection = Arc::clone(&connection);
            request.extensions_mut().insert(Arc::clone(&connection));
            router.call(request).map_ok(move |mut response| {
                if !connection.may_stay() && response.status() != StatusCode::SWITCHING_PROTOCOLS {
                    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
                }
                response
            })
        });
        let serving = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(limits.idle_time)
            .max_buf_size(BUFFER_BYTES)
            .serve_connection(TokioIo::new(stream), service)
            .with_upgrades();
        let mut serving = std::pin::pin!(serving);
        let served = match closing.run_until_cancelled(&mut serving).await {
            Some(served) => served,
            None => {
                serving.as_mut().graceful_shutdown();
                serving.await
            }
        };
        if let Err(error) = served {
            tracing::debug!(%error, "a connection ended badly");
        }
    }
}
