//! What the table of routes says of each.

use axum::http::Method;
use futures_util::future::BoxFuture;
use plumbline_contracts::Contract;
use plumbline_service::{Scope, Verb};
use schemars::{JsonSchema, Schema, SchemaGenerator};

use super::call::{Answer, Call};

/// What a body holds.
#[derive(Clone, Copy)]
pub(crate) enum Content {
    Json(fn(&mut SchemaGenerator) -> Schema),
    Contract(Contract),
    Events,
    /// Bytes of this media type.
    Raw(&'static str),
}

pub(crate) fn json<T: JsonSchema>() -> Content {
    Content::Json(SchemaGenerator::subschema_for::<T>)
}

pub(crate) struct Route {
    pub(crate) method: Method,
    path: &'static str,
    /// Whether it is served under `/instances/{instance}` too.
    pub(crate) is_also_for_a_machine: bool,
    pub(crate) summary: &'static str,
    /// Whether it counts against the limits on pending requests.
    pub(crate) is_job: bool,
    /// Whether it journals an operation, and so takes `Idempotency-Key` and `Prefer`.
    pub(crate) journals: bool,
    /// Whether its range counts as busy while it runs.
    pub(crate) occupies: bool,
    /// Whether its handler ends the answer's stream, and says why, when the caller's rights lapse.
    pub(crate) ends_itself: bool,
    pub(crate) query: Option<fn(&mut SchemaGenerator) -> Schema>,
    pub(crate) takes: Option<Content>,
    pub(crate) gives: Vec<Content>,
    pub(crate) handler: Box<dyn Fn(Call) -> BoxFuture<'static, Answer> + Send + Sync>,
}

impl Route {
    /// It is a job, unless it is a `GET`.
    pub(crate) fn new<F: Future<Output = Answer> + Send + 'static>(
        method: Method,
        path: &'static str,
        handler: fn(Call) -> F,
    ) -> Self {
        Self {
            is_job: method != Method::GET,
            method,
            path,
            is_also_for_a_machine: false,
            summary: "",
            journals: false,
            occupies: false,
            ends_itself: false,
            query: None,
            takes: None,
            gives: Vec::new(),
            handler: Box::new(move |call| Box::pin(handler(call))),
        }
    }

    pub(crate) fn says(self, summary: &'static str) -> Self {
        Self { summary, ..self }
    }

    pub(crate) fn also_for_a_machine(self) -> Self {
        Self { is_also_for_a_machine: true, ..self }
    }

    pub(crate) fn job(self, is_job: bool) -> Self {
        Self { is_job, ..self }
    }

    pub(crate) fn query<T: JsonSchema>(self) -> Self {
        Self { query: Some(T::json_schema), ..self }
    }

    pub(crate) fn takes(self, content: Content) -> Self {
        Self { takes: Some(content), ..self }
    }

    pub(crate) fn gives(mut self, content: Content) -> Self {
        self.gives.push(content);
        self
    }

    pub(crate) fn occupies(self) -> Self {
        Self { occupies: true, ..self }
    }

    pub(crate) fn ends_itself(self) -> Self {
        Self { ends_itself: true, ..self }
    }

    pub(crate) fn operation(self) -> Self {
        let route = Self { journals: true, ..self.occupies() };
        route.gives(Content::Contract(Contract::Receipt)).gives(Content::Events)
    }

    /// Each path that it is served at. A range's routes are at the root too, for the range `default`.
    pub(crate) fn paths(&self, verb: Verb) -> Vec<String> {
        let mut paths = vec![self.path.to_owned()];
        if verb.rule().scope == Scope::Range {
            paths.push(format!("/ranges/{{range}}{}", self.path));
        }
        if verb.rule().leasable {
            paths.push(format!("/pools/{{pool}}/leases/{{lease}}{}", self.path));
        }
        if self.is_also_for_a_machine {
            paths.push(format!("/instances/{{instance}}{}", self.path));
            paths.push(format!("/ranges/{{range}}/instances/{{instance}}{}", self.path));
        }
        paths
    }
}
