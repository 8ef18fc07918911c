//! One function for each command. Each returns the exit status.

mod access;
mod apply;
mod attest;
mod audit;
mod checkpoints;
mod class;
mod doctor;
mod documents;
mod each;
#[cfg(feature = "fleet")]
mod fleet;
mod image;
mod image_save;
mod inspect;
mod lifecycle;
mod peer;
mod pictures;
mod pool;
mod power;
mod private;
mod prune;
mod resolve;
mod runs;
mod serve;
mod start;
mod token;
mod traffic;
mod validate;

use plumbline_service::request::{ForkRequest, ResetTo};

use self::lifecycle::with_the_reserve;
use crate::args::{Cli, Command, ImageCommand};
use crate::failure::{Failure, Result};
use crate::settings::Settings;

pub(crate) async fn run(Cli { command, global, backend }: Cli) -> Result<u8> {
    let settings = Settings::gather(global, &backend)?;
    let status = dispatch(&settings, command).await;
    status.map_err(|failure| Failure { place: settings.place(), ..failure })
}

async fn dispatch(settings: &Settings, command: Command) -> Result<u8> {
    match command {
        Command::Validate(source) => validate::validate(settings, &source),
        Command::Plan { change, reveal, domain } => {
            apply::plan(settings, &change, reveal, domain).await
        }
        Command::Apply { change, yes, keep_failed, detail } => {
            apply::apply(settings, &change, yes, keep_failed, detail).await
        }
        Command::Verify { range: Some(range), detail, .. } => {
            lifecycle::verify(settings, &range, detail).await
        }
        Command::Verify { range: None, .. } => lifecycle::verify_all(settings).await,
        Command::Destroy { range, yes } => {
            with_the_reserve(async || lifecycle::destroy(settings, &range, yes).await).await
        }
        Command::Stop(target) => power::stop(settings, &target).await,
        Command::Start(target) => power::start(settings, &target).await,
        Command::Restart(machine) => lifecycle::restart(settings, &machine).await,
        Command::Replace { machine, yes } => lifecycle::replace(settings, &machine, yes).await,
        Command::List => inspect::list(settings).await,
        Command::Status { range } => inspect::status(settings, &range).await,
        Command::Snapshot { range } => inspect::snapshot(settings, &range).await,
        Command::Operations { range, limit } => inspect::operations(settings, &range, limit).await,
        Command::Audit { trim_before: Some(day), yes, .. } => {
            audit::trim(settings.on_the_host("audit --trim-before")?, day, yes).await
        }
        Command::Audit { range, limit, .. } => {
            inspect::audit(settings, range.as_ref(), limit).await
        }
        Command::Exec(exec) => access::exec(settings, exec).await,
        Command::Shell { machine, through, user } => {
            access::shell(settings, &machine.through(through), user).await
        }
        Command::Cp { from, to, through } => access::copy(settings, &from, &to, through).await,
        Command::Logs { machine, through } => {
            access::logs(settings, &machine.through(through)).await
        }
        Command::Checkpoint { range, list: true, .. } => checkpoints::list(settings, &range).await,
        Command::Checkpoint { range, name, delete: true, .. } => {
            checkpoints::delete(settings, &range, name).await
        }
        Command::Checkpoint { range, name, as_is, .. } => {
            checkpoints::take(settings, &range, name, as_is).await
        }
        Command::Reset { range, name, rebuild, instance, detail } => {
            let to = if rebuild {
                ResetTo::Plan
            } else {
                name.map_or(ResetTo::Default, ResetTo::Checkpoint)
            };
            let instance = instance.as_ref();
            with_the_reserve(async || {
                checkpoints::reset(settings, &range, instance, &to, detail).await
            })
            .await
        }
        Command::Fork { range, names, checkpoint } => {
            checkpoints::fork(settings, &range, &ForkRequest::new(names, checkpoint)).await
        }
        Command::Run(options) => runs::run(settings, options).await,
        Command::Briefing { range, name } => inspect::briefing(settings, &range, name).await,
        Command::Runs(options) => runs::runs(settings, options).await,
        Command::Class(command) => class::run(settings, command).await,
        Command::Pool(command) => pool::run(settings, command).await,
        Command::Graph(options) => pictures::graph(settings, options).await,
        Command::Report { range, out } => pictures::report(settings, &range, &out).await,
        Command::Attest(options) => attest::run(settings, options).await,
        Command::Manifest { for_raes_cli } => documents::manifest(settings, for_raes_cli).await,
        Command::Envelope => documents::envelope(settings).await,

        Command::Console { machine, through } => {
            access::console(settings.on_the_host("console")?, &machine.through(through)).await
        }
        Command::Capture(options) => {
            traffic::capture(settings.on_the_host("capture")?, options).await
        }
        Command::Forward(options) => {
            traffic::forward(settings.on_the_host("forward")?, options).await
        }
        Command::Prune(options) => prune::prune(settings.on_the_host("prune")?, &options).await,
        Command::Image(ImageCommand::Save { machine, name, replace }) => {
            image_save::run(settings, &machine, name, replace).await
        }
        Command::Image(ImageCommand::OnTheHost(command)) => {
            tokio::task::block_in_place(|| image::run(settings.on_the_host("image")?, command))
        }
        Command::Doctor => doctor::doctor(settings.on_the_host("doctor")?).await,
        Command::Token(command) => token::run(settings.on_the_host("token")?, command).await,

        Command::Init { name } => start::init(settings, &name),
        Command::Completions { shell } => start::completions(shell),
        Command::ManPages { folder } => start::man_pages(&folder),
        Command::Digest { plan } => documents::digest(settings, &plan),
        Command::CheckContract { contract, files } => documents::check(contract, &files),
        Command::Openapi => documents::openapi(),

        Command::Serve(options) if options.private => private::serve(settings, options).await,
        Command::Serve(options) if options.link.temporal.is_none() => {
            serve::serve(settings, options).await
        }
        #[cfg(feature = "fleet")]
        Command::Serve(options) => fleet::serve::replica(settings, options).await,
        #[cfg(feature = "fleet")]
        Command::Worker(options) => fleet::serve::worker(settings, *options).await,
        #[cfg(feature = "fleet")]
        Command::Hosts(command) => fleet::hosts::run(settings, command).await,
        #[cfg(feature = "fleet")]
        Command::MoveStore => fleet::hosts::move_store(settings).await,
        #[cfg(not(feature = "fleet"))]
        Command::Serve(_) | Command::Worker(_) | Command::Hosts(_) | Command::MoveStore => {
            Err(crate::app::no_fleet())
        }
    }
}
