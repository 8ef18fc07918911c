//! A proxy in front of PostgreSQL that goes silent, as a server does whose machine has gone.

use std::path::PathBuf;

use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::watch;

use super::SOCKET;
use super::postgres::Database;

#[derive(Clone, Copy, Default)]
struct State {
    /// How many more writes of clients reach the server.
    writes_left: Option<usize>,
    is_silent: bool,
    /// A connection from before a silence never speaks again.
    silences: usize,
}

pub(super) struct Proxy {
    state: watch::Sender<State>,
    pub(super) url: String,
    _folder: TempDir,
}

impl Proxy {
    pub(super) fn start(database: &Database) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let listener = UnixListener::bind(folder.path().join(SOCKET)).unwrap();
        let server = database.socket_folder().join(SOCKET);
        let state = watch::Sender::new(State::default());
        let shared = state.clone();
        tokio::spawn(async move {
            loop {
                let (mut client, _) = listener.accept().await.unwrap();
                let (server, state) = (server.clone(), shared.clone());
                tokio::spawn(async move {
                    if relay(&mut client, server, state).await.is_ok() {
                        std::future::pending::<()>().await;
                    }
                });
            }
        });
        Self { state, url: database.url_through(folder.path()), _folder: folder }
    }

    /// Lets `writes` more writes of clients through, and goes silent at the next.
    pub(super) fn fail_after(&self, writes: usize) {
        self.state.send_modify(|it| it.writes_left = Some(writes));
    }

    pub(super) fn fail_now(&self) {
        self.state.send_modify(State::go_silent);
    }

    pub(super) async fn until_silent(&self) {
        self.state.subscribe().wait_for(|it| it.is_silent).await.unwrap();
    }

    /// Serves new connections again.
    pub(super) fn recover(&self) {
        self.state.send_modify(|it| it.is_silent = false);
    }
}

impl State {
    fn go_silent(&mut self) {
        *self = Self { writes_left: None, is_silent: true, silences: self.silences + 1 };
    }

    /// Counts a write, and returns whether it gets through.
    fn pass(&mut self) -> bool {
        if self.writes_left == Some(0) {
            self.go_silent();
        }
        self.writes_left = self.writes_left.map(|left| left - 1);
        !self.is_silent
    }
}

/// Returns at a silence, which only the server is told of. It fails if either side hangs up first.
async fn relay(
    client: &mut UnixStream,
    server: PathBuf,
    state: watch::Sender<State>,
) -> std::io::Result<()> {
    let at_start = *state.borrow();
    if at_start.is_silent {
        return Ok(());
    }
    let mut server = UnixStream::connect(server).await?;
    let (mut from_client, mut to_client) = client.split();
    let (mut from_server, mut to_server) = server.split();
    let hung_up = || Err(std::io::ErrorKind::UnexpectedEof.into());
    let requests = async {
        loop {
            let mut bytes = Vec::with_capacity(1 << 16);
            if from_client.read_buf(&mut bytes).await? == 0 {
                return hung_up();
            }
            let mut passes = false;
            state.send_modify(|it| passes = it.pass());
            if !passes {
                return Ok(());
            }
            to_server.write_all(&bytes).await?;
        }
    };
    let mut changes = state.subscribe();
    tokio::select! {
        biased;
        _ = changes.wait_for(|it| it.silences > at_start.silences) => Ok(()),
        ended = requests => ended,
        _ = tokio::io::copy(&mut from_server, &mut to_client) => hung_up(),
    }
}
