//! `run` and `runs`.

use std::io::{self, IsTerminal};
use std::time::Duration;

use plumbline_exercise::{Moment, RunState};
use plumbline_runtime::Monitor;
use plumbline_service::request::{RunRequest, RunTarget};
use plumbline_service::view::{How, RunView};
use plumbline_service::{ErrorKind, Service};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWriteExt, BufReader, BufWriter};

use crate::args::{Run, Runs, Which};
use crate::failure::{DONE, FAILED, Failure, Result};
use crate::progress::Watcher;
use crate::settings::Settings;
use crate::{app, show, terminal};

const POLL: Duration = Duration::from_millis(250);

pub(super) async fn run(settings: &Settings, options: Run) -> Result<u8> {
    if options.detach && settings.server.is_none() {
        return Err(Failure::usage(
            "with no server, a run lasts only as long as this command; `--detach` needs `--server`",
        ));
    }
    let service = app::service(settings).await?;
    let range = &options.range;
    let target = RunTarget { range: range.clone(), lease: options.through.lease };
    let watcher = Watcher::new();
    if options.cancel {
        let run = service.cancel_run(&target, None, &watcher.monitor).await?;
        if options.detach {
            let text = format!("run {} of `{range}` is being cancelled", run.number);
            return show::done(settings, &run, &text);
        }
        let since = service.run(&target, Some(run.number), usize::MAX).await?.next;
        let ended = follow(&*service, &target, run.number, since, None, tell).await?;
        verdicts(settings, &ended)?;
        return Ok(if ended.result.summary.state == RunState::Interrupted { FAILED } else { DONE });
    }
    let mut request = RunRequest::default();
    request.speed = options.speed;
    request.as_is = options.as_is;
    // A lost terminal, or a service manager's stop, must not cancel hours of an exercise.
    watcher.catch_interrupts();
    let start = service.start_run(&target, &request, &watcher.monitor).await?;
    let number = start.summary.number;
    let what = match start.how {
        How::Resumed if start.summary.state != RunState::Running => {
            "had ended, and its results are recorded now"
        }
        How::Resumed => "was interrupted, and goes on",
        How::Started => "has started",
        How::Joined => "is under way already",
    };
    let text = format!("run {number} of `{range}` {what}");
    if options.detach && !watcher.monitor.is_cancelled() {
        return show::done(settings, &start, &text);
    }
    terminal::tell(&text);
    let mut interrupt = Some(&watcher.monitor);
    if start.how == How::Joined {
        terminal::tell("this command only follows it, so Ctrl-C leaves it running");
        watcher.release_signals();
        interrupt = None;
    }
    verdicts(settings, &follow(&*service, &target, number, 0, interrupt, tell).await?)
}

fn tell(moment: &Moment) {
    terminal::tell(&show::runs::moment(moment));
}

/// Has a run's moments from `since` on `heard`, and returns it whole once it is no longer live. `interrupt` cancels it.
pub(super) async fn follow(
    service: &dyn Service,
    target: &RunTarget,
    number: u32,
    mut since: usize,
    mut interrupt: Option<&Monitor>,
    heard: fn(&Moment),
) -> Result<RunView> {
    loop {
        if interrupt.take_if(|monitor| monitor.is_cancelled()).is_some() {
            match service.cancel_run(target, Some(number), &Monitor::default()).await {
                // It has ended by itself.
                Err(error) if error.kind == ErrorKind::Conflict => {}
                cancelled => drop(cancelled?),
            }
        }
        let run = service.run(target, Some(number), since).await?;
        run.result.timeline.iter().for_each(heard);
        since = run.next;
        if !run.live {
            return Ok(service.run(target, Some(number), 0).await?);
        }
        tokio::time::sleep(POLL).await;
    }
}

fn verdicts(settings: &Settings, run: &RunView) -> Result<u8> {
    show::done(settings, run, &show::runs::verdicts(run))?;
    match &run.fault {
        Some(fault) => Err(Failure::failed(fault).after_the_result()),
        None if run.result.summary.ok => Ok(DONE),
        None => Ok(FAILED),
    }
}

pub(super) async fn runs(settings: &Settings, options: Runs) -> Result<u8> {
    if options.csv && settings.json {
        return Err(Failure::usage("pass `--csv` or `--json`, and not both"));
    }
    let service = app::service(settings).await?;
    let target = RunTarget { range: options.range, lease: options.through.lease };
    let Some(Which(number)) = options.run else {
        let if_none = format!("`{}` has no run", target.range);
        let runs = service.runs(&target).await?;
        return show::list(settings, &runs, &if_none, show::runs::HEADER, show::runs::row);
    };
    if options.raw {
        return match print_log(service.run_log(&target, number).await?).await {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                Err(Failure::of(&error).after_the_result())
            }
            _ => Ok(DONE),
        };
    }
    let run = service.run(&target, number, 0).await?;
    if options.csv {
        let csv = show::csv::of_run(&run.result);
        return terminal::write(|out| out.write_all(csv.as_bytes())).map(|()| DONE);
    }
    show::done(settings, &run, &show::runs::whole(&run))
}

/// Anything but a terminal gets the very bytes that the log's digest is of.
async fn print_log(mut log: impl AsyncRead + Unpin) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, tokio::io::stdout());
    if io::stdout().is_terminal() {
        let mut lines = BufReader::new(log).lines();
        while let Some(line) = lines.next_line().await? {
            out.write_all((terminal::safe(&line) + "\n").as_bytes()).await?;
        }
    } else {
        tokio::io::copy(&mut log, &mut out).await?;
    }
    out.flush().await
}
