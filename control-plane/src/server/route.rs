//! What the table of routes says of each.

use axum::http::Method;
use futures_util::future::BoxFuture;
use plumbline_contracts::Contract;
use plumbline_runtime::Role;
use schemars::{JsonSchema, Schema, SchemaGenerator};

use super::call::Call;
use super::rejection::Answer;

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
    /// Whether its range counts as busy while it runs.
    pub(super) occupies: bool,
    /// Whether its handler ends the answer's stream, and says why, when the caller's rights lapse.
    pub(super) ends_itself: bool,
    /// Whether it is also served under a lease, for its holder and on its range.
    pub(super) leasable: bool,
    pub(super) query: Option<fn(&mut SchemaGenerator) -> Schema>,
    pub(super) takes: Option<Content>,
    pub(super) gives: Vec<Content>,
    pub(super) handler: Box<dyn Fn(Call) -> BoxFuture<'static, Answer> + Send + Sync>,
}

impl Route {
    /// A route of one range. It is work, unless it is a `GET`.
    pub(super) fn new<F: Future<Output = Answer> + Send + 'static>(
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
            occupies: false,
            ends_itself: false,
            leasable: false,
            query: None,
            takes: None,
            gives: Vec::new(),
            handler: Box::new(move |call| Box::pin(handler(call))),
        }
    }

    pub(super) fn get<F: Future<Output = Answer> + Send + 'static>(
        path: &str,
        name: &'static str,
        roles: &'static [Role],
        handler: impl Fn(Call) -> F + Send + Sync + 'static,
    ) -> Self {
        Self::new(Method::GET, path, name, roles, handler)
    }

    pub(super) fn post<F: Future<Output = Answer> + Send + 'static>(
        path: &str,
        name: &'static str,
        roles: &'static [Role],
        handler: impl Fn(Call) -> F + Send + Sync + 'static,
    ) -> Self {
        Self::new(Method::POST, path, name, roles, handler)
    }

    pub(super) fn says(self, summary: &'static str) -> Self {
        Self { summary, ..self }
    }

    pub(super) fn scope(self, scope: Scope) -> Self {
        Self { scope, ..self }
    }

    pub(super) fn class(self, class: Class) -> Self {
        Self { class, ..self }
    }

    pub(super) fn query<T: JsonSchema>(self) -> Self {
        Self { query: Some(T::json_schema), ..self }
    }

    pub(super) fn takes(self, content: Content) -> Self {
        Self { takes: Some(content), ..self }
    }

    pub(super) fn gives(mut self, content: Content) -> Self {
        self.gives.push(content);
        self
    }

    pub(super) fn leasable(self) -> Self {
        Self { leasable: true, ..self }
    }

    pub(super) fn occupies(self) -> Self {
        Self { occupies: true, ..self }
    }

    pub(super) fn ends_itself(self) -> Self {
        Self { ends_itself: true, ..self }
    }

    pub(super) fn operation(self) -> Self {
        let route = Self { journals: true, ..self.occupies() };
        route.gives(Content::Contract(Contract::Receipt)).gives(Content::Events)
    }

    /// Who may call it, by a path that goes `through_a_lease` or by another.
    pub(super) fn roles_at(&self, through_a_lease: bool) -> Vec<Role> {
        let lessee = (self.leasable && through_a_lease).then_some(Role::Lessee);
        self.roles.iter().copied().chain(lessee).collect()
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
