//! Progress on stderr, as a bar for each machine on a terminal and as lines elsewhere; and Ctrl-C.

use std::collections::{HashMap, HashSet};
use std::io::IsTerminal;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use plumbline_contracts::InstanceName;
use plumbline_runtime::{Monitor, Progress, Stage};
use tokio::signal::unix::{SignalKind, signal};

use crate::terminal;

const STEPS: u64 = 3;
pub(crate) const INTERRUPTED: i32 = 130;

/// Shows an operation's progress until it is dropped.
pub(crate) struct Watcher {
    pub(crate) monitor: Monitor,
    bars: Arc<Bars>,
    /// Whether a signal cancels. It is there once the handlers are, which stay for good.
    is_catching: OnceLock<Arc<AtomicBool>>,
}

#[derive(Default)]
struct Bars {
    all: MultiProgress,
    by_instance: Mutex<HashMap<InstanceName, ProgressBar>>,
}

impl Watcher {
    pub(crate) fn new() -> Self {
        let bars = Arc::<Bars>::default();
        let listener = Arc::clone(&bars);
        let monitor = Monitor::new(move |progress| listener.show(progress));
        Self { monitor, bars, is_catching: OnceLock::new() }
    }

    /// One for many ranges, whose machines have the same names. It shows only messages, and each once.
    pub(crate) fn of_many() -> Self {
        let told = Mutex::new(HashSet::new());
        let monitor = Monitor::new(move |progress| {
            if let Progress::Message(message) = progress
                && told.lock().unwrap_or_else(PoisonError::into_inner).insert(message.clone())
            {
                terminal::tell(&message);
            }
        });
        Self { monitor, bars: Arc::default(), is_catching: OnceLock::new() }
    }

    /// From now on a signal asks the operation to stop and clean up. A second one ends the process at once.
    pub(crate) fn catch_signals(&self) {
        self.catch(&[SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()]);
    }

    /// The same for Ctrl-C alone.
    pub(crate) fn catch_interrupts(&self) {
        self.catch(&[SignalKind::interrupt()]);
    }

    fn catch(&self, kinds: &[SignalKind]) {
        self.is_catching.get_or_init(|| self.handle_signals(kinds)).store(true, Ordering::Relaxed);
    }

    /// From now on a signal ends the process at once again.
    pub(crate) fn release_signals(&self) {
        if let Some(is_catching) = self.is_catching.get() {
            is_catching.store(false, Ordering::Relaxed);
        }
    }

    fn handle_signals(&self, kinds: &[SignalKind]) -> Arc<AtomicBool> {
        let is_catching = Arc::new(AtomicBool::new(true));
        for &kind in kinds {
            // Without a handler the signal ends the process, and the next command recovers.
            let Ok(mut signals) = signal(kind) else { continue };
            let monitor = self.monitor.clone();
            let is_catching = Arc::clone(&is_catching);
            tokio::spawn(async move {
                while signals.recv().await.is_some() {
                    if monitor.is_cancelled() || !is_catching.load(Ordering::Relaxed) {
                        terminal::leave(INTERRUPTED);
                    }
                    monitor.report(Progress::Message(
                        "stopping and cleaning up; interrupt again to leave at once".to_owned(),
                    ));
                    monitor.cancel();
                }
            });
        }
        is_catching
    }

    /// Shows the progress of `work`, which a signal cancels.
    pub(crate) async fn watch<T>(work: impl AsyncFnOnce(&Monitor) -> T) -> T {
        let watcher = Self::new();
        watcher.catch_signals();
        work(&watcher.monitor).await
    }

    /// Takes the bars off the terminal, to make way for a result.
    pub(crate) fn clear(&self) {
        for (_, bar) in self.bars.by_instance.lock().unwrap_or_else(PoisonError::into_inner).drain()
        {
            bar.finish_and_clear();
        }
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.clear();
    }
}

impl Bars {
    fn show(&self, progress: Progress) {
        match progress {
            Progress::Message(message) => self.all.suspend(|| terminal::tell(&message)),
            Progress::Instance(instance, stage) if std::io::stderr().is_terminal() => {
                self.advance(instance, stage)
            }
            Progress::Instance(_, Stage::Waiting) => {}
            Progress::Instance(instance, stage) => {
                terminal::tell(&format!("{instance}: {}", describe(stage).1))
            }
            _ => {}
        }
    }

    fn advance(&self, name: InstanceName, stage: Stage) {
        let mut bars = self.by_instance.lock().unwrap_or_else(PoisonError::into_inner);
        let bar = bars.entry(name).or_insert_with_key(|name| {
            let style = ProgressStyle::with_template("{prefix:24!} [{bar:24}] {elapsed:>4} {msg}")
                .expect("a valid template");
            let bar = self.all.add(
                ProgressBar::new(STEPS)
                    .with_style(style.progress_chars("=> "))
                    .with_prefix(name.to_string()),
            );
            bar.enable_steady_tick(Duration::from_millis(500));
            bar
        });
        let (position, words) = describe(stage);
        bar.set_position(position);
        bar.set_message(words);
        if position == STEPS {
            bar.disable_steady_tick();
        }
    }
}

fn describe(stage: Stage) -> (u64, &'static str) {
    match stage {
        Stage::Booting => (1, "booting"),
        Stage::Placing => (2, "placing files and accounts"),
        Stage::Starting => (2, "starting"),
        Stage::Ready => (STEPS, "up"),
        Stage::Stopping => (1, "stopping"),
        Stage::Stopped => (STEPS, "stopped"),
        Stage::Removing => (1, "removing"),
        Stage::Removed => (STEPS, "removed"),
        _ => (0, "waiting"),
    }
}
