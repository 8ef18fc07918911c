//! A client of the server. It answers with the same views as a call in process does.

mod access;
mod lines;
mod pools;
mod report;
mod work;

use std::time::Duration;

use plumbline_contracts::{Envelope, Manifest, RangeName, Snapshot};
use plumbline_runtime::Variables;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use reqwest::{Certificate, Method, RequestBuilder, Response, Url, redirect};
use serde::de::DeserializeOwned;

pub use self::work::Work;
use crate::api::{PlanRequest, Planned, Problem};
use crate::view::{Failure, OperationView, RangeView, StatusView};

const CONNECT_WITHIN: Duration = Duration::from_secs(15);

/// Why a call to a server did not do what was asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The address, the token or the certificates cannot be used.
    #[error("{0}")]
    Unusable(String),
    /// The server was not reached, or the connection broke.
    #[error(transparent)]
    Transport(#[from] reqwest::Error),
    /// The server turned the request down.
    #[error("{}", problem.detail)]
    Rejected {
        /// The HTTP status.
        status: u16,
        /// Why.
        problem: Box<Problem>,
    },
    /// The server took the work on, and it failed.
    #[error("{}", .0.detail)]
    Failed(Box<Problem>),
    /// What came back is not what a plumbline server sends.
    #[error("the server's answer cannot be read: {0}")]
    Unreadable(String),
    /// A file or a stream on this side failed.
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl Error {
    /// The HTTP status that the request was turned down with.
    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Rejected { status, .. } => Some(*status),
            _ => None,
        }
    }

    /// What the server said of it.
    pub fn problem(&self) -> Option<&Problem> {
        match self {
            Self::Rejected { problem, .. } | Self::Failed(problem) => Some(problem),
            _ => None,
        }
    }

    fn failed(failure: Failure) -> Self {
        let detail = failure.diagnostics.first().map(|first| first.message.clone());
        let detail = detail.unwrap_or_default();
        Self::Failed(Box::new(Problem { detail, failure: Some(failure), ..Problem::default() }))
    }

    fn unreadable(cause: impl ToString) -> Self {
        Self::Unreadable(cause.to_string())
    }
}

/// One server, as one token sees it. Cloning it is cheap.
#[derive(Clone, Debug)]
pub struct Client {
    http: reqwest::Client,
    base: String,
    /// The path of a lease, which then stands for every range.
    lease: Option<String>,
}

impl Client {
    /// A client of the server at `url`. Given `authorities` in PEM form, it trusts those and not the system's.
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, and builds in seconds")]
    pub fn new(url: &str, token: &str, authorities: Option<&[u8]>) -> Result<Self, Error> {
        let unusable = |why: &str| Error::Unusable(why.to_owned());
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
            http: builder.build()?,
            base: base.as_str().trim_end_matches('/').to_owned(),
            lease: None,
        })
    }

    /// The ranges that the token may see.
    pub async fn ranges(&self) -> Result<Vec<RangeView>, Error> {
        read(self.request(Method::GET, None, "ranges")).await
    }

    /// What is accepted of a range, unless there is no such range.
    pub async fn status(&self, range: &RangeName) -> Result<Option<StatusView>, Error> {
        match read(self.request(Method::GET, Some(range), "status")).await {
            Err(error) if error.status() == Some(404) => Ok(None),
            status => status.map(Some),
        }
    }

    /// A range's accepted state, which is empty if there is no such range.
    pub async fn snapshot(&self, range: &RangeName) -> Result<Snapshot, Error> {
        read(self.request(Method::GET, Some(range), "snapshot")).await
    }

    /// The variables of a range's last apply.
    pub async fn variables(&self, range: &RangeName) -> Result<Variables, Error> {
        read(self.request(Method::GET, Some(range), "variables")).await
    }

    /// A range's newest operations, the newest first.
    pub async fn operations(
        &self,
        range: &RangeName,
        limit: u32,
    ) -> Result<Vec<OperationView>, Error> {
        read(self.request(Method::GET, Some(range), &format!("operations?limit={limit}"))).await
    }

    /// The newest entries of the audit log for a range, or for the whole server.
    pub async fn audit(
        &self,
        range: Option<&RangeName>,
        limit: u32,
    ) -> Result<Vec<plumbline_runtime::AuditEntry>, Error> {
        let log = if range.is_some() { "audit" } else { "audit-log" };
        read(self.request(Method::GET, range, &format!("{log}?limit={limit}"))).await
    }

    /// The manifest of a range's backend. With no range it is that of `default`.
    pub async fn manifest(&self, range: Option<&RangeName>) -> Result<Manifest, Error> {
        read(self.request(Method::GET, range, "manifest")).await
    }

    /// The envelope of a range's backend. With no range it is that of `default`.
    pub async fn envelope(&self, range: Option<&RangeName>) -> Result<Envelope, Error> {
        read(self.request(Method::GET, range, "envelope")).await
    }

    /// Asks what a scenario or a plan would do to a range.
    pub async fn plan(&self, range: &RangeName, request: &PlanRequest) -> Result<Planned, Error> {
        read(self.request(Method::POST, Some(range), "plans").json(request)).await
    }

    fn request(&self, method: Method, range: Option<&RangeName>, path: &str) -> RequestBuilder {
        let path_of = |range| self.lease.clone().unwrap_or_else(|| format!("/ranges/{range}"));
        let range = range.map(path_of).unwrap_or_default();
        self.http.request(method, format!("{}{range}/{path}", self.base))
    }
}

async fn send(request: RequestBuilder) -> Result<Response, Error> {
    let response = request.send().await?;
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let problem = serde_json::from_slice(&response.bytes().await?).map_err(|_| {
        Error::unreadable(format!("it is `{status}`, and not from a plumbline server"))
    })?;
    Err(Error::Rejected { status: status.as_u16(), problem })
}

async fn read<T: DeserializeOwned>(request: RequestBuilder) -> Result<T, Error> {
    serde_json::from_slice(&send(request).await?.bytes().await?).map_err(Error::unreadable)
}
