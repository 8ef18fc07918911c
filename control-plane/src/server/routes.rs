//! Every route, with who may call it. The router, the guard and the OpenAPI document all read this table.

use axum::http::Method;
use futures_util::future::BoxFuture;
use plumbline_contracts::{Contract, RuntimeDomain};
use plumbline_projection::Impact;
use plumbline_runtime::Role::{Auditor, Backend, Operator, Planner};
use plumbline_runtime::pool::Lease;
use plumbline_runtime::{AuditEntry, Checkpoint, Role};
use schemars::{JsonSchema, Schema, SchemaGenerator};

use super::call::Call;
use super::rejection::Answer;
use super::{access, episodes, files, operations, pages, planning, pools, reads, summary};
use crate::api::{
    AuthorizationRequest, Authorized, Copied, ExecRequest, FileQuery, Health, LeaseRequest,
    PlanRequest, Planned, PoolRequest, Resolution,
};
use crate::view::{OperationView, Outcome, PoolView, ProgressView, RangeView, StatusView};

const PUBLIC: &[Role] = &[];
const SUBMITTERS: &[Role] = &[Backend, Operator];
const READERS: &[Role] = &[Auditor, Backend, Operator];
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
            .query::<operations::SubmitQuery>()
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
        Route::get("/snapshot", "get_snapshot", Role::ALL, reads::snapshot)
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
            .gives(json::<Planned>()),
        Route::post("/authorizations", "authorize", &[Planner], planning::authorize)
            .says("Authorizes plans made elsewhere")
            .takes(json::<AuthorizationRequest>())
            .gives(json::<Authorized>()),
        Route::get("/manifest", "get_manifest", Role::ALL, reads::manifest)
            .says("What the range's backend tells planners")
            .gives(Content::Contract(Contract::Manifest)),
        Route::get("/envelope", "get_envelope", Role::ALL, reads::envelope)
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
            .query::<episodes::Named>()
            .operation(),
    ]
}

fn of_machines() -> Vec<Route> {
    let path = "/instances/{instance}/files";
    vec![
        Route::post("/instances/{instance}/exec", "exec", &[Operator], access::exec)
            .says("Runs a program. The body's first line is the request, and the rest is its input")
            .takes(json::<ExecRequest>())
            .gives(Content::Raw(access::LINES)),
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
        Route::post("/pools/{pool}/leases", "lease", &[Operator], pools::lease)
            .says("Leases a verified copy")
            .takes(json::<LeaseRequest>())
            .gives(json::<Lease>()),
        // Not work, so that requests which wait for a copy cannot crowd out the one that frees it.
        Route::new(Method::DELETE, lease, "return_lease", &[Operator], pools::give_back)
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
        Route::get("/ranges", "list_ranges", Role::ALL, reads::ranges)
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

/// What a token must reach.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    /// One range: `default` at the root, and any under `/ranges/{range}`.
    Range,
    /// The name of the pool in the path.
    Pool,
    EveryRange,
    Server,
}

/// What the guard does before the handler.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Class {
    Read,
    /// It goes into the audit log.
    Audited,
    /// It is audited, and counts as pending work.
    Work,
}

/// What a body holds.
#[derive(Clone, Copy)]
pub(super) enum Content {
    Json(fn(&mut SchemaGenerator) -> Schema),
    Contract(Contract),
    Events,
    /// Bytes of this media type.
    Raw(&'static str),
}

pub(super) fn json<T: JsonSchema>() -> Content {
    Content::Json(SchemaGenerator::subschema_for::<T>)
}

pub(super) struct Route {
    pub(super) method: Method,
    path: String,
    /// Its action in the audit log, its label in metrics, and its id in the document.
    pub(super) name: &'static str,
    pub(super) summary: &'static str,
    /// A token needs one of them. With none, the route is public.
    pub(super) roles: &'static [Role],
    pub(super) scope: Scope,
    pub(super) class: Class,
    /// Whether it journals an operation, and so takes `Idempotency-Key` and `Prefer`.
    pub(super) journals: bool,
    /// Whether it is also served under a lease, for its holder and on its range.
    pub(super) leasable: bool,
    pub(super) query: Option<fn(&mut SchemaGenerator) -> Schema>,
    pub(super) takes: Option<Content>,
    pub(super) gives: Vec<Content>,
    pub(super) handler: Box<dyn Fn(Call) -> BoxFuture<'static, Answer> + Send + Sync>,
}

impl Route {
    /// A route of one range. It is work, unless it is a `GET`.
    fn new<F: Future<Output = Answer> + Send + 'static>(
        method: Method,
        path: &str,
        name: &'static str,
        roles: &'static [Role],
        handler: impl Fn(Call) -> F + Send + Sync + 'static,
    ) -> Self {
        Self {
            class: if method == Method::GET { Class::Read } else { Class::Work },
            method,
            path: path.to_owned(),
            name,
            summary: "",
            roles,
            scope: Scope::Range,
            journals: false,
            leasable: false,
            query: None,
            takes: None,
            gives: Vec::new(),
            handler: Box::new(move |call| Box::pin(handler(call))),
        }
    }

    fn get<F: Future<Output = Answer> + Send + 'static>(
        path: &str,
        name: &'static str,
        roles: &'static [Role],
        handler: impl Fn(Call) -> F + Send + Sync + 'static,
    ) -> Self {
        Self::new(Method::GET, path, name, roles, handler)
    }

    fn post<F: Future<Output = Answer> + Send + 'static>(
        path: &str,
        name: &'static str,
        roles: &'static [Role],
        handler: impl Fn(Call) -> F + Send + Sync + 'static,
    ) -> Self {
        Self::new(Method::POST, path, name, roles, handler)
    }

    fn says(self, summary: &'static str) -> Self {
        Self { summary, ..self }
    }

    fn scope(self, scope: Scope) -> Self {
        Self { scope, ..self }
    }

    fn class(self, class: Class) -> Self {
        Self { class, ..self }
    }

    fn query<T: JsonSchema>(self) -> Self {
        Self { query: Some(T::json_schema), ..self }
    }

    fn takes(self, content: Content) -> Self {
        Self { takes: Some(content), ..self }
    }

    fn gives(mut self, content: Content) -> Self {
        self.gives.push(content);
        self
    }

    fn leasable(self) -> Self {
        Self { leasable: true, ..self }
    }

    fn operation(self) -> Self {
        let route = Self { journals: true, ..self };
        route.gives(Content::Contract(Contract::Receipt)).gives(Content::Events)
    }

    /// Each path that it is served at.
    pub(super) fn paths(&self) -> Vec<String> {
        let nested =
            (self.scope == Scope::Range).then(|| format!("/ranges/{{range}}{}", self.path));
        let leased =
            self.leasable.then(|| format!("/pools/{{pool}}/leases/{{lease}}{}", self.path));
        [self.path.clone()].into_iter().chain(nested).chain(leased).collect()
    }
}
