//! The connection to a server, and what its answers come to.

use std::error::Error as StdError;
use std::io;
use std::time::Duration;

use plumbline_contracts::{Fix, RangeName};
use plumbline_runtime::causes;
use plumbline_service::view::{Failure, RangeView};
use plumbline_service::{Error, ErrorKind, Result};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use reqwest::{Certificate, Method, RequestBuilder, Response, Url, redirect};
use rustls::CertificateError;
use serde::de::DeserializeOwned;

const CONNECT_WITHIN: Duration = Duration::from_secs(15);
/// Well within the time after which a server closes an idle connection, so that no request meets that.
const REUSE_WITHIN: Duration = Duration::from_secs(10);

/// The service on one server, as one token sees it. Cloning it is cheap.
#[derive(Clone, Debug)]
pub struct Client {
    http: reqwest::Client,
    base: String,
}

impl Client {
    /// A client of the server at `url`. Given `authorities` in PEM form, it trusts those and not the system's.
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, and builds in seconds")]
    pub fn new(url: &str, token: &str, authorities: Option<&[u8]>) -> Result<Self> {
        let unusable = |why: &str| Error::of(ErrorKind::Refused, Failure::usage(why));
        let base = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let base = base
            .filter(|url| url.username().is_empty() && url.password().is_none())
            .filter(|url| url.query().is_none() && url.fragment().is_none())
            .ok_or_else(|| unusable("write the server's address like https://HOST:PORT"))?;
        let mut bearer = HeaderValue::try_from(format!("Bearer {token}"))
            .map_err(|_| unusable("the token holds a character that no token has"))?;
        bearer.set_sensitive(true);
        // This fails only if the embedding program has chosen a provider already.
        let _ = rustls::crypto::ring::default_provider().install_default();
        let builder = reqwest::Client::builder()
            .default_headers(HeaderMap::from_iter([(AUTHORIZATION, bearer)]))
            .user_agent(concat!("plumbline/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .pool_idle_timeout(REUSE_WITHIN)
            .connect_timeout(CONNECT_WITHIN);
        let builder = match (base.scheme(), authorities) {
            ("http", Some(_)) => {
                return Err(unusable("a certificate authority needs an https:// address"));
            }
            // A proxy would read the token.
            ("http", None) => builder.no_proxy().tls_certs_only([]),
            (_, Some(pem)) => builder.tls_certs_only(
                Certificate::from_pem_bundle(pem)
                    .ok()
                    .filter(|certificates| !certificates.is_empty())
                    .ok_or_else(|| unusable("the certificate authority is not in PEM form"))?,
            ),
            (_, None) => builder,
        };
        Ok(Self {
            http: builder.build().map_err(unreachable)?,
            base: base.as_str().trim_end_matches('/').to_owned(),
        })
    }

    /// The ranges that the token may see.
    pub async fn ranges(&self) -> Result<Vec<RangeView>> {
        self.get(None, "ranges").await
    }

    pub(super) fn request(
        &self,
        method: Method,
        range: Option<&RangeName>,
        path: &str,
    ) -> RequestBuilder {
        let range = range.map(|range| format!("/ranges/{range}")).unwrap_or_default();
        self.http.request(method, format!("{}{range}/{path}", self.base))
    }

    pub(super) async fn get<T: DeserializeOwned>(
        &self,
        range: Option<&RangeName>,
        path: &str,
    ) -> Result<T> {
        read(self.request(Method::GET, range, path)).await
    }
}

pub(super) async fn send(request: RequestBuilder) -> Result<Response> {
    let response = request.send().await.map_err(unreachable)?;
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let body = response.bytes().await.map_err(unreachable)?;
    let foreign = |_| unreadable(format!("it is `{status}`, and not from a plumbline server"));
    let problem = serde_json::from_slice(&body).map_err(foreign)?;
    Err(Error { kind: ErrorKind::of_status(status.as_u16()), problem })
}

pub(super) async fn bytes(request: RequestBuilder) -> Result<Vec<u8>> {
    Ok(send(request).await?.bytes().await.map_err(unreachable)?.into())
}

pub(super) async fn read<T: DeserializeOwned>(request: RequestBuilder) -> Result<T> {
    serde_json::from_slice(&bytes(request).await?).map_err(unreadable)
}

pub(super) fn unreachable(error: reqwest::Error) -> Error {
    let cause = causes(&error);
    let failure = if is_unknown_issuer(&error) {
        Failure::failed(format!("the server's certificate is not trusted: {cause}"))
            .fixed_by(Fix::TrustServer)
    } else {
        Failure::failed(format!("cannot talk to the server: {cause}"))
    };
    Error::of(ErrorKind::Unreachable, failure)
}

fn is_unknown_issuer(error: &(dyn StdError + 'static)) -> bool {
    if let Some(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)) =
        error.downcast_ref()
    {
        return true;
    }
    // The source of an I/O error passes over the error that it wraps.
    match error.downcast_ref::<io::Error>() {
        Some(error) => error.get_ref().is_some_and(|inner| is_unknown_issuer(inner)),
        None => error.source().is_some_and(is_unknown_issuer),
    }
}

pub(super) fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Unreachable, format!("the server's answer cannot be read: {cause}"))
}

/// A file or a stream on this side has failed.
pub(super) fn failed_here(error: impl StdError) -> Error {
    Error::new(ErrorKind::Failed, causes(&error))
}
