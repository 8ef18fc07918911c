//! A server in this process, and callers that speak plain HTTP to it.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use plumbline_backend_reference::InProcess;
use plumbline_control_plane::client::Client;
use plumbline_control_plane::{Limits, Server};
use plumbline_runtime::{Binding, Role, Runtime, Token};
use plumbline_store::SqlStore;
use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder, Response};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::gate::Gate;

pub(crate) const SUBMIT: &str = "/operations/provisioning";

pub(crate) const LAB: &str = "
name: lab
nodes:
  web: {type: compute, source: base, resources: {ram: 256 MiB, cpu: 1}}
content:
  page: {type: file, target: web, path: /srv/page, source: page}
  flag: {type: file, target: web, path: /root/flag, text: 'flag{hidden}', sensitive: true}
";

/// A request's members for `scenario`, with the one source file that [`LAB`] names.
pub(crate) fn upload(scenario: &str) -> Value {
    let files = json!({"lab.sdl.yaml": {"text": scenario}, "sources/page": {"text": "a page"}});
    json!({"scenario": "lab.sdl.yaml", "files": files})
}

/// `value` with the members of `more`.
pub(crate) fn with(mut value: Value, more: Value) -> Value {
    value.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    value
}

pub(crate) async fn eventually<T>(what: &str, mut found: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        if let Some(found) = found().await {
            return found;
        }
        assert!(Instant::now() < deadline, "never happened: {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

pub(crate) struct Plane {
    pub(crate) folder: TempDir,
    pub(crate) runtime: Runtime,
    pub(crate) gate: Arc<Gate>,
    pub(crate) address: SocketAddr,
    stop: Option<oneshot::Sender<()>>,
    served: JoinHandle<()>,
}

impl Plane {
    pub(crate) async fn new() -> Self {
        Self::limited(|_| {}).await
    }

    pub(crate) async fn limited(change: impl FnOnce(&mut Limits)) -> Self {
        let mut limits = Limits::default();
        change(&mut limits);
        Self::start(tempfile::tempdir().unwrap(), limits).await
    }

    pub(crate) async fn start(folder: TempDir, limits: Limits) -> Self {
        let store = Arc::new(SqlStore::open(folder.path()).await.unwrap());
        let runtime = Runtime::new(store, folder.path().join("inputs"), "test");
        let gate = Arc::new(Gate::new(InProcess::new(folder.path().join("simulation"))));
        let binding = Binding::new(Arc::clone(&gate) as _, Value::Null).unwrap();
        let server =
            Server::new(runtime.clone(), move |_: Option<&Value>| Ok(binding.clone()), limits);
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, (stop, stopped)) = (listener.local_addr().unwrap(), oneshot::channel());
        let serving = server.serve(listener, None, async { drop(stopped.await) });
        let served = tokio::spawn(async { serving.await.unwrap() });
        Self { folder, runtime, gate, address, stop: Some(stop), served }
    }

    pub(crate) fn ask_to_stop(&mut self) {
        self.stop = None;
    }

    /// Waits for it to end, and returns what it leaves.
    pub(crate) async fn stop(mut self) -> TempDir {
        self.ask_to_stop();
        self.served.await.unwrap();
        self.folder
    }

    pub(crate) async fn restart(self) -> Self {
        Self::start(self.stop().await, Limits::default()).await
    }

    /// Changes the database behind the server's back.
    pub(crate) fn sql(&self, statement: &str) {
        let database = rusqlite::Connection::open(self.folder.path().join(SqlStore::FILE)).unwrap();
        database.execute_batch(statement).unwrap();
    }

    pub(crate) fn host_file(&self, range: &str) -> PathBuf {
        self.folder.path().join(format!("simulation/{range}.json"))
    }

    /// A caller with a new token, which reaches `range` or else all.
    pub(crate) async fn caller(&self, name: &str, roles: &[Role], range: Option<&str>) -> Caller {
        let ranges = range.map(|range| vec![range.parse().unwrap()]);
        let token = self.runtime.create_token(Token::new(name, roles.to_vec(), ranges)).await;
        self.bearing(token.unwrap().expose())
    }

    pub(crate) async fn operator(&self, name: &str) -> Caller {
        self.caller(name, &[Role::Operator], None).await
    }

    /// A caller that sends `token`, unless that is empty.
    pub(crate) fn bearing(&self, token: &str) -> Caller {
        let url = format!("http://{}", self.address);
        // Making a client chooses the process's cryptography, which reqwest cannot be built without.
        let client = Client::new(&url, token, None).unwrap();
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        Caller { client, http, url, token: token.to_owned() }
    }
}

#[derive(Clone)]
pub(crate) struct Caller {
    pub(crate) client: Client,
    pub(crate) token: String,
    http: reqwest::Client,
    url: String,
}

#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    /// What is not JSON is one string.
    pub(crate) body: Value,
}

impl Reply {
    pub(crate) async fn to(request: RequestBuilder) -> Self {
        Self::of(request.send().await.unwrap()).await
    }

    pub(crate) async fn of(response: Response) -> Self {
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let text = response.text().await.unwrap();
        Self { status, headers, body: serde_json::from_str(&text).unwrap_or(text.into()) }
    }

    #[track_caller]
    pub(crate) fn is(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.body);
        self.body
    }

    #[track_caller]
    pub(crate) fn says(self, status: u16, words: &str) {
        let body = self.is(status).to_string();
        assert!(body.contains(words), "no `{words}` in {body}");
    }

    /// The server-sent events that it holds.
    pub(crate) fn events(self) -> Vec<Value> {
        let text = self.is(200);
        let lines = text.as_str().unwrap().lines().filter_map(|line| line.strip_prefix("data:"));
        lines.map(|data| serde_json::from_str(data).unwrap()).collect()
    }
}

impl Caller {
    pub(crate) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.http.request(method, format!("{}{path}", self.url));
        if self.token.is_empty() { request } else { request.bearer_auth(&self.token) }
    }

    pub(crate) fn posting(&self, path: &str, body: &Value) -> RequestBuilder {
        self.request(Method::POST, path).json(body)
    }

    pub(crate) async fn get(&self, path: &str) -> Reply {
        Reply::to(self.request(Method::GET, path)).await
    }

    pub(crate) async fn delete(&self, path: &str) -> Reply {
        Reply::to(self.request(Method::DELETE, path)).await
    }

    pub(crate) async fn post(&self, path: &str, body: &Value) -> Reply {
        Reply::to(self.posting(path, body)).await
    }

    /// The authorized plan of `scenario` for the range at `prefix`.
    pub(crate) async fn plan(&self, prefix: &str, scenario: &str) -> Value {
        let request = with(upload(scenario), json!({"reveal": true}));
        self.post(&format!("{prefix}/plans"), &request).await.is(200)["plan"].take()
    }

    /// Submits a plan, and returns its operation's path as soon as it is journalled.
    pub(crate) async fn begin(&self, prefix: &str, plan: &Value) -> String {
        let request = self.posting(&format!("{prefix}{SUBMIT}"), plan);
        let reply = Reply::to(request.header("prefer", "respond-async")).await;
        let location = reply.headers.get("location").map(|it| it.to_str().unwrap().to_owned());
        assert_eq!(reply.is(202)["accepted"], true);
        location.unwrap()
    }

    /// The status of a receipt's operation on the range `default`.
    pub(crate) async fn status(&self, receipt: &Value) -> Value {
        self.get(&format!("/operations/{}", receipt["operation_id"].as_str().unwrap()))
            .await
            .is(200)
    }

    /// Submits a plan to the range `default`, and returns how its operation ended.
    pub(crate) async fn submit(&self, plan: &Value) -> Value {
        self.status(&self.post(SUBMIT, plan).await.is(200)).await["state"].take()
    }

    /// Waits for the operation at `path` to end, and returns how it did.
    pub(crate) async fn ending(&self, path: &str) -> Value {
        let ended = async || Some(self.get(path).await.is(200)["state"].take());
        eventually("the operation ends", async || ended().await.filter(|it| it != "running")).await
    }
}
