//! Every route, with who may call it. The router, the guard and the OpenAPI document all read this table.

use axum::http::Method;
use plumbline_contracts::{Contract, RuntimeDomain};
use plumbline_projection::Impact;
use plumbline_runtime::Role::{Auditor, Backend, Lessee, Operator, Planner};
use plumbline_runtime::pool::Lease;
use plumbline_runtime::{AuditEntry, Checkpoint, Role, Variables};

use super::route::{Class, Content, Route, Scope, json};
use super::{access, episodes, files, operations, pages, planning, pools, reads, summary};
use crate::api::{
    AuthorizationRequest, Authorized, Copied, ExecRequest, FileQuery, Health, LeaseRequest,
    PlanRequest, Planned, PoolRequest, Resolution, SubmitQuery, Term,
};
use crate::view::{OperationView, Outcome, PoolView, ProgressView, RangeView, StatusView};

const PUBLIC: &[Role] = &[];
const SUBMITTERS: &[Role] = &[Backend, Operator];
const READERS: &[Role] = &[Auditor, Backend, Operator];
const PLANNERS: &[Role] = &[Auditor, Backend, Operator, Planner];
const LESSEES: &[Role] = &[Lessee, Operator];
const OVERSEERS: &[Role] = &[Auditor, Operator];

pub(super) fn routes() -> Vec<Route> {
    [
        of_raes(),
        of_plans(),
        of_ranges(),
        of_episodes(),
        of_machines(),
        of_pools(),
        of_pages(),
        of_the_server(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn of_raes() -> Vec<Route> {
    let submit = |name, domain: RuntimeDomain, contract| {
        let handler = move |call| operations::submit(call, domain);
        Route::post(&format!("/operations/{domain}"), name, SUBMITTERS, handler)
            .says("Applies an authorized plan")
            .query::<SubmitQuery>()
            .takes(Content::Contract(contract))
            .operation()
    };
    vec![
        Route::get("/health/live", "live", PUBLIC, reads::live)
            .says("Whether the server answers")
            .gives(json::<Health>()),
        Route::get("/health/ready", "ready", PUBLIC, reads::ready)
            .says("Whether the server takes work, and the range needs no recovery")
            .gives(json::<Health>()),
        submit("submit_provisioning", RuntimeDomain::Provisioning, Contract::ProvisioningPlan),
        submit("submit_orchestration", RuntimeDomain::Orchestration, Contract::OrchestrationPlan),
        submit("submit_evaluation", RuntimeDomain::Evaluation, Contract::EvaluationPlan),
        Route::get("/operations/{operation}", "get_operation", READERS, operations::status)
            .says("Where one of the caller's own operations stands")
            .gives(Content::Contract(Contract::Status)),
        Route::post(
            "/operations/{operation}/resolution",
            "resolve",
            &[Operator],
            operations::resolve,
        )
        .says("Accepts the current snapshot after an indeterminate operation")
        .takes(json::<Resolution>())
        .operation(),
        // A planner plans from the snapshot.
        Route::get("/snapshot", "get_snapshot", PLANNERS, reads::snapshot)
            .says("Accepted state, with its revision in `X-RAES-Snapshot-Revision`")
            .gives(Content::Contract(Contract::Snapshot)),
        Route::get("/apparatus/operational-summary", "get_summary", READERS, summary::summary)
            .says("The range's state and history, in numbers")
            .gives(json::<summary::Summary>()),
    ]
}

fn of_plans() -> Vec<Route> {
    vec![
        Route::post("/plans", "plan", &[Operator, Planner], planning::plan)
            .says("Plans a scenario, or judges plans made elsewhere, and authorizes the result")
            .takes(json::<PlanRequest>())
            .gives(json::<Planned>())
            .occupies(),
        Route::get("/variables", "get_variables", &[Operator], reads::variables)
            .says("The variables of the range's last apply, secret ones too")
            .class(Class::Audited)
            .gives(json::<Variables>()),
        Route::post("/authorizations", "authorize", &[Planner], planning::authorize)
            .says("Authorizes plans made elsewhere")
            .takes(json::<AuthorizationRequest>())
            .gives(json::<Authorized>()),
        Route::get("/manifest", "get_manifest", PLANNERS, reads::manifest)
            .says("What the range's backend tells planners")
            .gives(Content::Contract(Contract::Manifest)),
        Route::get("/envelope", "get_envelope", PLANNERS, reads::envelope)
            .says("What the range's backend can realize")
            .gives(Content::Contract(Contract::Envelope)),
        Route::get("/operations", "list_operations", OVERSEERS, reads::journal)
            .says("The range's journal")
            .query::<reads::Page>()
            .gives(json::<Vec<OperationView>>()),
        Route::get("/operations/{operation}/events", "follow", SUBMITTERS, operations::events)
            .says("The progress of one of the caller's own operations, from its start")
            .gives(Content::Events),
        Route::post("/operations/{operation}/cancel", "cancel", SUBMITTERS, operations::cancel)
            .says("Asks an operation to stop and clean up. Only an operator may stop another's")
            .class(Class::Audited),
    ]
}

fn of_ranges() -> Vec<Route> {
    let renew = |name: &'static str, impact| {
        let handler = move |call| operations::renew(call, impact);
        Route::post(&format!("/instances/{{instance}}/{name}"), name, &[Operator], handler)
            .operation()
    };
    vec![
        Route::get("/status", "get_status", READERS, reads::status)
            .says("The range's machines, as accepted")
            .gives(json::<StatusView>())
            .leasable(),
        Route::post("/verify", "verify", OVERSEERS, operations::verify)
            .says("Observes the range again, and reports drift")
            .gives(json::<Outcome>())
            .gives(Content::Events),
        Route::post("/destroy", "destroy", &[Operator], operations::destroy)
            .says("Removes the range and all that it holds")
            .operation(),
        renew("restart", Impact::Restart).says("Stops and starts a machine, keeping its disk"),
        renew("replace", Impact::Replace).says("Makes a machine anew, with a fresh disk"),
        Route::get("/audit", "get_audit", OVERSEERS, reads::audit)
            .says("The range's audit log")
            .query::<reads::Page>()
            .gives(json::<Vec<AuditEntry>>()),
    ]
}

fn of_episodes() -> Vec<Route> {
    vec![
        Route::post("/checkpoints", "checkpoint", &[Operator], episodes::checkpoint)
            .says("Saves the whole range as it is now")
            .query::<episodes::Named>()
            .operation(),
        Route::get("/checkpoints", "list_checkpoints", READERS, episodes::list)
            .says("The range's checkpoints")
            .gives(json::<Vec<Checkpoint>>()),
        Route::new(
            Method::DELETE,
            "/checkpoints",
            "forget_checkpoint",
            &[Operator],
            episodes::forget,
        )
        .says("Deletes one checkpoint")
        .query::<episodes::Named>(),
        Route::post("/reset", "reset", &[Operator], episodes::reset)
            .says("Brings the range back to a checkpoint, and verifies it")
            .query::<episodes::ResetQuery>()
            .operation(),
    ]
}

fn of_machines() -> Vec<Route> {
    let path = "/instances/{instance}/files";
    vec![
        Route::post("/instances/{instance}/exec", "exec", &[Operator], access::exec)
            .says("Runs a program. The body's first line is the request, and the rest is its input")
            .takes(json::<ExecRequest>())
            .gives(Content::Raw(access::LINES))
            .ends_itself(),
        Route::new(Method::PUT, path, "put_files", &[Operator], files::put)
            .says("Copies a file or a folder into a machine")
            .query::<FileQuery>()
            .takes(Content::Raw(access::BYTES))
            .gives(json::<Copied>()),
        Route::get(path, "get_files", &[Operator], files::get)
            .says("Copies a file or a folder out of a machine")
            .class(Class::Work)
            .query::<FileQuery>()
            .gives(Content::Raw(access::BYTES)),
        Route::get("/instances/{instance}/logs", "get_logs", &[Operator], access::logs)
            .says("What a machine has written to its console")
            .class(Class::Audited)
            .gives(Content::Raw(access::BYTES)),
    ]
    .into_iter()
    .map(Route::leasable)
    .collect()
}

fn of_pools() -> Vec<Route> {
    let (pool, lease) = ("/pools/{pool}", "/pools/{pool}/leases/{lease}");
    let of_one = [
        Route::get(pool, "get_pool", OVERSEERS, pools::get)
            .says("A pool's copies and their leases")
            .gives(json::<PoolView>()),
        Route::new(Method::PUT, pool, "create_pool", &[Operator], pools::create)
            .says("Records a pool, or its new size. Its copies are built afterwards")
            .takes(json::<PoolRequest>())
            .gives(json::<PoolView>()),
        Route::new(Method::DELETE, pool, "destroy_pool", &[Operator], pools::destroy)
            .says("Removes a pool and its copies")
            .query::<pools::DestroyQuery>(),
        Route::post("/pools/{pool}/sources", "list_sources", &[Operator], pools::sources)
            .says("The names under `sources/` that a scenario uses, so that no others need be sent")
            .takes(json::<PoolRequest>())
            .gives(json::<Vec<String>>()),
        Route::get("/pools/{pool}/variables", "get_pool_variables", &[Operator], pools::variables)
            .says("The variables that the pool was made with, secret ones too")
            .class(Class::Audited)
            .gives(json::<Variables>()),
        Route::post("/pools/{pool}/heartbeat", "heartbeat", &[Operator], pools::heartbeat)
            .says("Says that a run needs the pool for this long, so that only force removes it")
            .class(Class::Audited)
            .takes(json::<Term>())
            .gives(json::<PoolView>()),
        Route::post(&format!("{lease}/renewal"), "renew_lease", LESSEES, pools::renew)
            .says("Has the caller's own lease end this long from now")
            .class(Class::Audited)
            .takes(json::<Term>())
            .gives(json::<Lease>()),
        Route::post("/pools/{pool}/leases", "lease", LESSEES, pools::lease)
            .says("Leases a verified copy")
            .takes(json::<LeaseRequest>())
            .gives(json::<Lease>()),
        // Not work, so that requests which wait for a copy cannot crowd out the one that frees it.
        Route::new(Method::DELETE, lease, "return_lease", LESSEES, pools::give_back)
            .says("Ends a lease. Its copy is reset afterwards")
            .class(Class::Audited),
    ];
    let list = Route::get("/pools", "list_pools", OVERSEERS, pools::list)
        .says("The pools that the token may reach")
        .scope(Scope::Server)
        .gives(json::<Vec<PoolView>>());
    of_one.into_iter().map(|route| route.scope(Scope::Pool)).chain([list]).collect()
}

fn of_pages() -> Vec<Route> {
    vec![
        Route::get("/ui", "get_ui", PUBLIC, pages::page)
            .says("A page that asks for a token, and shows the ranges that it may reach")
            .scope(Scope::Server)
            .gives(Content::Raw(pages::HTML)),
        Route::post("/report", "report", OVERSEERS, pages::report)
            .says("Observes the range again, and gives its report as data or as a page")
            .gives(json::<serde_json::Value>())
            .gives(Content::Raw(pages::HTML)),
        Route::get("/progress", "get_progress", OVERSEERS, pages::progress)
            .says("What this server's work on the range has said so far")
            .gives(json::<Vec<ProgressView>>()),
    ]
}

fn of_the_server() -> Vec<Route> {
    vec![
        Route::get("/ranges", "list_ranges", PLANNERS, reads::ranges)
            .says("The ranges that the token may reach")
            .scope(Scope::Server)
            .gives(json::<Vec<RangeView>>()),
        Route::get("/audit-log", "get_audit_log", OVERSEERS, reads::whole_audit)
            .says("The audit log of every range, and of tokens")
            .scope(Scope::EveryRange)
            .query::<reads::Page>()
            .gives(json::<Vec<AuditEntry>>()),
        Route::get("/metrics", "get_metrics", OVERSEERS, reads::metrics)
            .says("Metrics for Prometheus")
            .scope(Scope::EveryRange)
            .gives(Content::Raw("application/openmetrics-text")),
        Route::get("/openapi.json", "get_openapi", PUBLIC, reads::document)
            .says("This document")
            .scope(Scope::Server)
            .gives(json::<serde_json::Value>()),
    ]
}
