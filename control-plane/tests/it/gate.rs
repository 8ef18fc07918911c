//! The simulation, behind a gate that can hold an apply up or make it fail.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use plumbline_admission::{AdmittedPlan, Proposal};
use plumbline_backend_reference::InProcess;
use plumbline_contracts::observed::Observations;
use plumbline_contracts::{Digest, Envelope, InstanceName, RuntimeDomain};
use plumbline_guest::tree::{self, Format};
use plumbline_projection::Blueprint;
use plumbline_runtime::{
    Access, Backend, BackendError, Command, Context, Ending, Progress, Resets, Streamed, Streams,
    Survey, async_trait,
};
use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncWrite, copy};
use tokio::sync::watch;

pub(crate) struct Gate {
    simulation: InProcess,
    /// While it is true, an apply waits once it has built the range.
    pub(crate) shut: watch::Sender<bool>,
    pub(crate) broken: AtomicBool,
    /// What every image's digest is made from.
    pub(crate) image: AtomicUsize,
    /// How many programs and copies have got into a machine.
    pub(crate) entries: AtomicUsize,
    /// How often a range has been observed.
    pub(crate) observations: AtomicUsize,
    /// While it is true, an observation waits too.
    pub(crate) blind: watch::Sender<bool>,
    /// Once it is set, its machines have this folder for a disk, and each program is `cat`.
    pub(crate) disk: OnceLock<TempDir>,
    /// Whether they then take copies as streams.
    pub(crate) streams: AtomicBool,
    /// For each input that has been read, whether it came whole.
    pub(crate) inputs: Mutex<Vec<bool>>,
    applies: watch::Sender<usize>,
}

impl Gate {
    pub(crate) fn new(simulation: InProcess) -> Self {
        let (shut, broken, image, entries, observations, blind, applies) = Default::default();
        let (disk, streams, inputs) = Default::default();
        Self {
            simulation,
            shut,
            broken,
            image,
            entries,
            observations,
            blind,
            disk,
            streams,
            inputs,
            applies,
        }
    }

    fn on_disk(&self, path: &str) -> Option<PathBuf> {
        Some(self.disk.get()?.path().join(path))
    }

    /// Notes how `reading` ends, even if it is dropped.
    async fn read<T>(&self, reading: impl Future<Output = io::Result<T>>) -> io::Result<T> {
        struct Noted<'a>(&'a Gate, bool);
        impl Drop for Noted<'_> {
            fn drop(&mut self) {
                self.0.inputs.lock().unwrap().push(self.1);
            }
        }
        let mut noted = Noted(self, false);
        reading.await.inspect(|_| noted.1 = true)
    }

    /// How many applies have come to it.
    pub(crate) fn applies(&self) -> usize {
        *self.applies.borrow()
    }

    pub(crate) async fn until_applies(&self, count: usize) {
        self.applies.subscribe().wait_for(|applies| *applies >= count).await.unwrap();
    }
}

/// Waits until `shut` is false, and then takes a blocking thread for a moment, as real backends do.
async fn pass(shut: &watch::Sender<bool>, context: &Context) -> Result<(), BackendError> {
    let mut shut = shut.subscribe();
    tokio::select! {
        biased;
        () = async { drop(shut.wait_for(|shut| !shut).await) } => {}
        () = context.monitor.cancelled() => return Err(BackendError::cancelled()),
    }
    tokio::task::spawn_blocking(|| ()).await.map_err(|it| BackendError::caused("no thread", it))
}

#[async_trait]
impl Backend for Gate {
    fn envelope(&self) -> &Envelope {
        self.simulation.envelope()
    }

    fn domains(&self) -> &[RuntimeDomain] {
        self.simulation.domains()
    }

    async fn image(&self, _: &str, _: Option<&str>) -> Result<Option<Digest>, BackendError> {
        Ok(Some(Digest::of(self.image.load(Ordering::SeqCst).to_string())))
    }

    async fn apply(
        &self,
        context: &Context,
        plan: &AdmittedPlan,
    ) -> Result<Proposal, BackendError> {
        let proposal = self.simulation.apply(context, plan).await?;
        context.monitor.report(Progress::Message("at the gate".to_owned()));
        self.applies.send_modify(|applies| *applies += 1);
        let passed = pass(&self.shut, context).await;
        match self.broken.load(Ordering::SeqCst) {
            true => Err(BackendError::new("the host is out of room")),
            false => passed.map(|()| proposal),
        }
    }

    async fn observe(
        &self,
        context: &Context,
        survey: &Survey,
    ) -> Result<Observations, BackendError> {
        self.observations.fetch_add(1, Ordering::SeqCst);
        pass(&self.blind, context).await?;
        self.simulation.observe(context, survey).await
    }

    async fn settle(
        &self,
        context: &Context,
        accepted: &Arc<Blueprint>,
        ending: Ending,
    ) -> Result<(), BackendError> {
        self.simulation.settle(context, accepted, ending).await
    }

    fn resets(&self) -> Option<&dyn Resets> {
        self.simulation.resets()
    }

    fn access(&self) -> Option<&dyn Access> {
        Some(self)
    }
}

fn failed(error: io::Error) -> BackendError {
    BackendError::new(error.to_string())
}

fn copy_path(from: &Path, to: &Path) -> io::Result<()> {
    let mut stream = Vec::new();
    tree::pack(from, &mut stream)?;
    tree::unpack(&mut &stream[..], &tree::landing(from, to)?).map(drop)
}

/// With no disk, its machines take anything, and never finish giving a file.
#[async_trait]
impl Access for Gate {
    async fn exec(
        &self,
        _: &Context,
        _: &InstanceName,
        _: &Command,
        streams: Streams<'_>,
    ) -> Result<u8, BackendError> {
        self.entries.fetch_add(1, Ordering::SeqCst);
        if self.disk.get().is_some() {
            self.read(copy(streams.stdin, streams.stdout)).await.map_err(failed)?;
        }
        Ok(0)
    }

    async fn copy_in(
        &self,
        _: &Context,
        _: &InstanceName,
        from: &Path,
        to: &str,
    ) -> Result<(), BackendError> {
        self.entries.fetch_add(1, Ordering::SeqCst);
        self.on_disk(to).map_or(Ok(()), |to| copy_path(from, &to).map_err(failed))
    }

    async fn copy_out(
        &self,
        _: &Context,
        _: &InstanceName,
        from: &str,
        to: &Path,
    ) -> Result<(), BackendError> {
        self.entries.fetch_add(1, Ordering::SeqCst);
        let Some(from) = self.on_disk(from) else { return std::future::pending().await };
        copy_path(&from, to).map_err(failed)
    }

    async fn stream_in(
        &self,
        _: &Context,
        _: &InstanceName,
        tree: &mut (dyn AsyncRead + Send + Unpin),
        name: &str,
        to: &str,
    ) -> Result<Streamed, BackendError> {
        if !self.streams.load(Ordering::SeqCst) {
            return Ok(Streamed::Unsupported);
        }
        self.entries.fetch_add(1, Ordering::SeqCst);
        let landing = tree::landing(name.as_ref(), &self.on_disk(to).unwrap()).unwrap();
        let (mut stream, unpacking) = tree::unpacking(&landing).unwrap();
        self.read(copy(tree, &mut stream)).await.map_err(failed)?;
        drop(stream);
        unpacking.await.map(|_| Streamed::Done).map_err(failed)
    }

    async fn stream_out(
        &self,
        _: &Context,
        _: &InstanceName,
        from: &str,
        in_pieces: bool,
        tree: &mut (dyn AsyncWrite + Send + Unpin),
    ) -> Result<Streamed, BackendError> {
        if !self.streams.load(Ordering::SeqCst) {
            return Ok(Streamed::Unsupported);
        }
        let format = if in_pieces { Format::Pieces } else { Format::Whole };
        let (mut stream, packing) = tree::packing(&self.on_disk(from).unwrap(), format).unwrap();
        let sending = async move { copy(&mut stream, tree).await };
        tokio::try_join!(packing, sending).map(|_| Streamed::Done).map_err(failed)
    }
}
