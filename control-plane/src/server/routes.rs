//! The route of each verb. The router, the guard and the OpenAPI document all read this table.

use axum::http::Method;
use plumbline_contracts::Contract;
use plumbline_exercise::RunSummary;
use plumbline_runtime::{AuditEntry, Seat, Variables, pool};
use plumbline_service::Verb;
use plumbline_service::request::{
    AuthorizationRequest, ForkRequest, Growth, ImageRequest, LeaseCheckpoint, LeaseForks,
    LeaseRequest, LeaseReset, LinkRequest, PlanRequest, PoolRequest, RunRequest, SubmitQuery, Term,
};
use plumbline_service::view::{
    Authorized, Evidence, Forked, FoundImages, OperationView, Outcome, ParticipantView, PlanAnswer,
    PoolView, ProgressView, RangeView, RunStart, RunView, SeatLink, SeatView, StatusView, Summary,
};
use serde_json::Value;

use super::handlers::{
    files, images, machines, operations, pages, pools, power, ranges, reads, runs, seats, terminal,
};
use super::route::{Content, Route, json};
use crate::api::{Copied, ExecRequest, FileQuery, Health, Resolution};

pub(super) fn route(verb: Verb) -> Route {
    use Verb::*;
    let submit = |path, contract| {
        Route::new(Method::POST, path, operations::submit)
            .says("Applies an authorized plan")
            .query::<SubmitQuery>()
            .takes(Content::Contract(contract))
            .operation()
    };
    match verb {
        Live => Route::new(Method::GET, "/health/live", reads::live)
            .says("Whether the server answers")
            .gives(json::<Health>()),
        Ready => Route::new(Method::GET, "/health/ready", reads::ready)
            .says("Whether the server takes work, and the range needs no recovery")
            .gives(json::<Health>()),
        GetRoot => Route::new(Method::GET, "/", pages::root).says("Leads to `/ui`"),
        GetUiFile => Route::new(Method::GET, "/ui/{file}", pages::file)
            .says("The pages `class` and `seat`, and the scripts and styles of all pages")
            .gives(Content::Raw(pages::HTML)),
        GetUi => Route::new(Method::GET, "/ui", pages::page)
            .says("A page that asks for a token, and shows the ranges that it may reach")
            .gives(Content::Raw(pages::HTML)),
        GetOpenapi => Route::new(Method::GET, "/openapi.json", reads::openapi)
            .says("This document")
            .gives(json::<Value>()),
        GetMetrics => Route::new(Method::GET, "/metrics", reads::metrics)
            .says("Metrics for Prometheus")
            .gives(Content::Raw("application/openmetrics-text")),
        GetAuditLog => Route::new(Method::GET, "/audit-log", reads::whole_audit)
            .says("The audit log of every range, and of tokens")
            .query::<reads::Page>()
            .gives(json::<Vec<AuditEntry>>()),
        ListRanges => Route::new(Method::GET, "/ranges", reads::ranges)
            .says("The ranges that the token may reach")
            .gives(json::<Vec<RangeView>>()),
        GetStatus => Route::new(Method::GET, "/status", reads::status)
            .says("The range's machines, as accepted")
            .gives(json::<StatusView>()),
        GetSnapshot => Route::new(Method::GET, "/snapshot", reads::snapshot)
            .says("Accepted state, with its revision in `X-RAES-Snapshot-Revision`")
            .gives(Content::Contract(Contract::Snapshot)),
        GetSummary => Route::new(Method::GET, "/apparatus/operational-summary", reads::summary)
            .says("The range's state and history, in numbers")
            .gives(json::<Summary>()),
        GetManifest => Route::new(Method::GET, "/manifest", reads::manifest)
            .says("What the range's backend tells planners")
            .gives(Content::Contract(Contract::Manifest)),
        GetEnvelope => Route::new(Method::GET, "/envelope", reads::envelope)
            .says("What the range's backend can realize")
            .gives(Content::Contract(Contract::Envelope)),
        GetVariables => Route::new(Method::GET, "/variables", reads::variables)
            .says("The variables of the range's last apply, secret ones too")
            .gives(json::<Variables>()),
        GetAudit => Route::new(Method::GET, "/audit", reads::audit)
            .says("The range's audit log")
            .query::<reads::Page>()
            .gives(json::<Vec<AuditEntry>>()),
        GetProgress => Route::new(Method::GET, "/progress", pages::progress)
            .says("What this server's work on the range has said so far")
            .gives(json::<Vec<ProgressView>>()),
        ListOperations => Route::new(Method::GET, "/operations", reads::operations)
            .says("The range's journal")
            .query::<reads::Page>()
            .gives(json::<Vec<OperationView>>()),
        ListCheckpoints => Route::new(Method::GET, "/checkpoints", reads::checkpoints)
            .says("The range's checkpoints")
            .gives(json::<Vec<plumbline_runtime::Checkpoint>>()),
        GetBriefings => Route::new(Method::GET, "/briefings", reads::briefings)
            .says("What each team and agent of the range's exercise is told")
            .gives(json::<Vec<plumbline_exercise::Briefing>>()),
        Plan => Route::new(Method::POST, "/plans", operations::plan)
            .says("Plans a scenario, or judges plans made elsewhere, and authorizes the result")
            .takes(json::<PlanRequest>())
            .gives(json::<PlanAnswer>())
            .occupies(),
        Authorize => Route::new(Method::POST, "/authorizations", operations::authorize)
            .says("Authorizes plans made elsewhere")
            .takes(json::<AuthorizationRequest>())
            .gives(json::<Authorized>()),
        SubmitProvisioning => submit("/operations/provisioning", Contract::ProvisioningPlan),
        SubmitOrchestration => submit("/operations/orchestration", Contract::OrchestrationPlan),
        SubmitEvaluation => submit("/operations/evaluation", Contract::EvaluationPlan),
        GetOperation => Route::new(Method::GET, "/operations/{operation}", operations::status)
            .says("Where one of the caller's own operations stands")
            .gives(Content::Contract(Contract::Status)),
        Follow => Route::new(Method::GET, "/operations/{operation}/events", operations::events)
            .says("The progress of one of the caller's own operations, from its start")
            .gives(Content::Events),
        Cancel => Route::new(Method::POST, "/operations/{operation}/cancel", operations::cancel)
            .says("Asks an operation to stop and clean up. Only an operator may stop another's")
            .job(false),
        Resolve => {
            Route::new(Method::POST, "/operations/{operation}/resolution", operations::resolve)
                .says("Accepts the current snapshot after an indeterminate operation")
                .takes(json::<Resolution>())
                .operation()
        }
        Verify => Route::new(Method::POST, "/verify", ranges::verify)
            .says("Observes the range again, and reports drift")
            .gives(json::<Outcome>())
            .gives(Content::Events),
        Report => Route::new(Method::POST, "/report", pages::report)
            .says("Observes the range again, and gives its report as data or as a page")
            .gives(json::<Value>())
            .gives(Content::Raw(pages::HTML)),
        Destroy => Route::new(Method::POST, "/destroy", ranges::destroy)
            .says("Removes the range and all that it holds")
            .operation(),
        Stop => Route::new(Method::POST, "/stop", power::stop)
            .says("Shuts down the range or one machine, and keeps every disk")
            .also_for_a_machine()
            .operation(),
        Start => Route::new(Method::POST, "/start", power::start)
            .says("Starts the range or one machine, and places nothing anew")
            .also_for_a_machine()
            .operation(),
        Restart => Route::new(Method::POST, "/instances/{instance}/restart", ranges::restart)
            .says("Stops and starts a machine, keeping its disk")
            .operation(),
        Replace => Route::new(Method::POST, "/instances/{instance}/replace", ranges::replace)
            .says("Makes a machine anew, with a fresh disk")
            .operation(),
        Checkpoint => Route::new(Method::POST, "/checkpoints", ranges::checkpoint)
            .says("Saves the whole range as it is now")
            .query::<ranges::CheckpointQuery>()
            .operation(),
        ForgetCheckpoint => Route::new(Method::DELETE, "/checkpoints", ranges::delete_checkpoint)
            .says("Deletes one checkpoint")
            .query::<ranges::Named>(),
        Reset => Route::new(Method::POST, "/reset", ranges::reset)
            .says("Brings the range back to a checkpoint, and verifies it")
            .query::<ranges::ResetQuery>()
            .operation(),
        Fork => Route::new(Method::POST, "/forks", ranges::fork)
            .says("Makes new ranges that go on from a checkpoint of this one, or from now")
            .takes(json::<ForkRequest>())
            .gives(json::<Forked>())
            .gives(Content::Events)
            .occupies(),
        Exec => Route::new(Method::POST, "/instances/{instance}/exec", machines::exec)
            .says("Runs a program. The body's first line is the request, and the rest is its input")
            .takes(json::<ExecRequest>())
            .gives(Content::Raw(machines::LINES))
            .ends_itself(),
        OpenTerminal => Route::new(Method::GET, "/instances/{instance}/terminal", terminal::open)
            .says("A shell on a terminal, over a WebSocket")
            .job(true)
            .query::<terminal::TerminalQuery>(),
        PutFiles => Route::new(Method::PUT, "/instances/{instance}/files", files::put)
            .says("Copies a file or a folder into a machine")
            .query::<FileQuery>()
            .takes(Content::Raw(machines::BYTES))
            .gives(json::<Copied>()),
        GetFiles => Route::new(Method::GET, "/instances/{instance}/files", files::get)
            .says("Copies a file or a folder out of a machine")
            .job(true)
            .query::<FileQuery>()
            .gives(Content::Raw(machines::BYTES)),
        GetLogs => Route::new(Method::GET, "/instances/{instance}/logs", machines::logs)
            .says("What a machine has written to its console")
            .gives(Content::Raw(machines::BYTES)),
        StartRun => Route::new(Method::POST, "/runs", runs::start)
            .says("Starts a run of the exercise, resumes the one that was interrupted, or finds the live one")
            .takes(json::<RunRequest>())
            .gives(json::<RunStart>()),
        CancelRun => Route::new(Method::POST, "/runs/{run}/cancel", runs::cancel)
            .says("Asks a run to stop. It goes on until its compensations have ended")
            .job(false)
            .gives(json::<RunSummary>()),
        ListRuns => Route::new(Method::GET, "/runs", runs::list)
            .says("The range's runs, the newest first")
            .gives(json::<Vec<RunSummary>>()),
        GetRun => Route::new(Method::GET, "/runs/{run}", runs::get)
            .says("A run's verdicts and its timeline so far")
            .query::<runs::Since>()
            .gives(json::<RunView>()),
        GetRunLog => Route::new(Method::GET, "/runs/{run}/log", runs::log)
            .says("A run's log so far")
            .gives(Content::Raw(machines::LINES)),
        FindImages => Route::new(Method::POST, "/images/search", images::find)
            .says("Which of these container images the range's host has")
            .job(false)
            .takes(json::<Vec<String>>())
            .gives(json::<FoundImages>()),
        ObtainImage => Route::new(Method::POST, "/images", images::obtain)
            .says("Pulls or builds an image. The body's first line is the request, and the rest its context")
            .takes(json::<ImageRequest>())
            .gives(Content::Events),
        SaveImage => {
            Route::new(Method::POST, "/ranges/{range}/instances/{instance}/image", images::save)
                .says("Makes an image of a machine, without its identity and its secrets")
                .takes(json::<plumbline_runtime::NewImage>())
                .gives(json::<plumbline_runtime::SavedImage>())
                .occupies()
        }
        ListSeats => Route::new(Method::GET, "/seats", seats::list)
            .says("The seats of every class, as far as the token may reach them")
            .gives(json::<Vec<SeatView>>()),
        AddSeat => Route::new(Method::PUT, "/seat", seats::add)
            .says("Records that a range which has yet to be built is a seat of a class")
            .job(false)
            .takes(json::<Seat>())
            .gives(json::<Seat>()),
        CreateLink => Route::new(Method::POST, "/seat/link", seats::link)
            .says("Gives the seat a new participant's token, and revokes any that it had")
            .job(false)
            .takes(json::<LinkRequest>())
            .gives(json::<SeatLink>()),
        RemoveSeat => Route::new(Method::DELETE, "/seat", seats::remove)
            .says("Forgets the seat, and revokes its link. The range stays")
            .job(false),
        GetParticipation => Route::new(Method::GET, "/participation", seats::participation)
            .says("A participant's range, machines and briefing")
            .gives(json::<ParticipantView>()),
        ResetOwnRange => Route::new(Method::POST, "/participation/reset", seats::reset)
            .says("Resets a participant's range, if their token allows that")
            .occupies(),
        ListPools => Route::new(Method::GET, "/pools", pools::list)
            .says("The pools that the token may reach")
            .gives(json::<Vec<PoolView>>()),
        GetPool => Route::new(Method::GET, "/pools/{pool}", pools::get)
            .says("A pool's copies and their leases")
            .gives(json::<PoolView>()),
        CreatePool => Route::new(Method::PUT, "/pools/{pool}", pools::create)
            .says("Records a pool, or its new size. Its copies are built afterwards")
            .takes(json::<PoolRequest>())
            .gives(json::<PoolView>()),
        DestroyPool => Route::new(Method::DELETE, "/pools/{pool}", pools::destroy)
            .says("Removes a pool and its copies")
            .query::<pools::DestroyQuery>(),
        ListSources => Route::new(Method::POST, "/pools/{pool}/sources", pools::sources)
            .says("The names under `sources/` that a scenario uses, so that no others need be sent")
            .takes(json::<PoolRequest>())
            .gives(json::<Vec<String>>()),
        GetPoolVariables => Route::new(Method::GET, "/pools/{pool}/variables", pools::variables)
            .says("The variables that the pool was made with, secret ones too")
            .gives(json::<Variables>()),
        Heartbeat => Route::new(Method::POST, "/pools/{pool}/heartbeat", pools::heartbeat)
            .says("Says that a run needs the pool for this long, so that only force removes it")
            .job(false)
            .takes(json::<Term>())
            .gives(json::<PoolView>()),
        GrowPool => Route::new(Method::POST, "/pools/{pool}/growth", pools::grow)
            .says("Has a pool keep at least this many copies. They are built afterwards")
            .job(false)
            .takes(json::<Growth>())
            .gives(json::<PoolView>()),
        KeepPool => Route::new(Method::POST, "/pools/{pool}/keep", pools::keep)
            .says("Has a temporary pool stay until it is destroyed")
            .job(false)
            .gives(json::<PoolView>()),
        GetEvidence => {
            Route::new(Method::GET, "/pools/{pool}/leases/{lease}/evidence", pools::evidence)
                .says("The digests and the last verification of the caller's own leased copy")
                .gives(json::<Evidence>())
        }
        CheckpointCopy => {
            Route::new(Method::POST, "/pools/{pool}/leases/{lease}/checkpoints", pools::checkpoint)
                .says("Saves the caller's own leased copy as it is, until the lease ends")
                .takes(json::<LeaseCheckpoint>())
                .gives(json::<Outcome>())
        }
        ResetCopy => Route::new(Method::POST, "/pools/{pool}/leases/{lease}/reset", pools::reset)
            .says("Brings the caller's own leased copy back to a checkpoint")
            .takes(json::<LeaseReset>())
            .gives(json::<Outcome>()),
        ForkCopy => Route::new(Method::POST, "/pools/{pool}/leases/{lease}/forks", pools::fork)
            .says("Forks the caller's own leased copy, and leases each fork to the caller")
            .takes(json::<LeaseForks>())
            .gives(json::<Vec<pool::Lease>>()),
        Lease => Route::new(Method::POST, "/pools/{pool}/leases", pools::lease)
            .says("Leases a verified copy")
            .takes(json::<LeaseRequest>())
            .gives(json::<pool::Lease>()),
        RenewLease => {
            Route::new(Method::POST, "/pools/{pool}/leases/{lease}/renewal", pools::renew)
                .says("Has the caller's own lease end this long from now")
                .job(false)
                .takes(json::<Term>())
                .gives(json::<pool::Lease>())
        }
        // No job, so that requests which wait for a copy cannot crowd out the one that frees it.
        ReturnLease => Route::new(Method::DELETE, "/pools/{pool}/leases/{lease}", pools::give_back)
            .says("Ends a lease. Its copy is reset afterwards")
            .job(false),
    }
}
