//! The routes that make plans and authorize them. Neither has any effect on a range.

use std::collections::BTreeMap;

use axum::Json;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use plumbline_admission::read_plan;
use plumbline_contracts::{Plan, RuntimeDomain};
use plumbline_runtime::{Authorization, Binding, Draft, Error, Materials, Options, Range, Role};
use plumbline_sdl::Reader;
use serde_json::value::to_raw_value;

use super::call::{Call, apart};
use super::rejection::{Answer, Rejection};
use super::upload::Upload;
use crate::api::{AuthorizationRequest, Authorized, PlanRequest, Planned, Plans};
use crate::view::PlanView;

/// A locked range, with all that planning for it takes.
struct Desk<'a> {
    call: &'a Call,
    range: &'a Range,
    upload: &'a Upload,
    binding: Binding,
    materials: Materials,
    options: Options,
}

impl<'a> Desk<'a> {
    fn new(
        call: &'a Call,
        range: &'a Range,
        upload: &'a Upload,
        (rebind, no_repair): (bool, bool),
    ) -> Result<Self, Rejection> {
        let mut options = Options::default();
        (options.rebind, options.no_repair) = (rebind, no_repair);
        let materials = upload.materials(call, range.record());
        Ok(Self { call, range, upload, binding: call.binding(range.record())?, materials, options })
    }

    async fn draft(&self, plan: Plan) -> Result<Draft, Error> {
        self.range.draft_plan(&self.binding, plan, &self.materials).await
    }

    async fn vouch(&self, draft: &Draft) -> Result<Authorization, Error> {
        let notary = &self.call.shared.notary;
        self.range.vouch(notary, notary.plan(draft.plan())?, draft, self.options).await
    }

    /// Vouches for `plan` as it was received, which drafting may change.
    async fn vouch_for(&self, plan: Plan) -> Result<Authorization, Error> {
        let notary = &self.call.shared.notary;
        let fingerprint = notary.plan(&plan)?;
        self.range.vouch(notary, fingerprint, &self.draft(plan).await?, self.options).await
    }

    /// Stores a set whose first member is the only one that can name a file.
    async fn keep(&self, mut set: Vec<Authorization>) -> Result<(), Error> {
        let id = (set.len() > 1).then(|| self.call.ticket.id.clone());
        set.iter_mut().for_each(|member| member.set.clone_from(&id));
        if let Some(first) = set.first_mut() {
            first.attachment = self.upload.attachment(self.call, &first.origin);
        }
        Ok(self.call.runtime().store().authorize(&self.call.range, &set).await?)
    }
}

/// The plans in the order that they are applied in. There is at least one.
fn read(plans: &Plans) -> Result<(Plan, Vec<Plan>), Rejection> {
    let given = [
        (RuntimeDomain::Provisioning, &plans.provisioning),
        (RuntimeDomain::Evaluation, &plans.evaluation),
        (RuntimeDomain::Orchestration, &plans.orchestration),
    ];
    let mut read = given.into_iter().filter_map(|(domain, json)| {
        Some(read_plan(domain, json.as_ref()?.get().as_bytes()).map_err(Rejection::undecodable))
    });
    let first = read.next().ok_or_else(|| Rejection::invalid("`plans` holds no plan"))??;
    Ok((first, read.collect::<Result<_, _>>()?))
}

pub(super) async fn authorize(call: Call) -> Answer {
    let body = call.bytes().await?;
    let authorized = apart(async move || {
        let request: AuthorizationRequest =
            serde_json::from_slice(&body).map_err(Rejection::invalid)?;
        let ((first, others), upload) = (read(&request.plans)?, Upload::new(&call, request.files)?);
        call.locked(async |range| {
            let revision = call.runtime().store().revision(&call.range).await?;
            if let Some(given) = request.revision.filter(|given| *given != revision) {
                let reason =
                    format!("the range is at revision {revision}, not {given}; plan again");
                return Err(Rejection::new(StatusCode::CONFLICT, reason));
            }
            let desk = Desk::new(&call, range, &upload, (request.rebind, request.no_repair))?;
            let (mut digests, mut set) = (BTreeMap::new(), Vec::new());
            for plan in [first].into_iter().chain(others) {
                digests.insert(plan.domain, plan.runtime_digest().map_err(Error::from)?);
                set.push(desk.vouch_for(plan).await?);
            }
            desk.keep(set).await?;
            Ok(Json(Authorized { digests, revision }).into_response())
        })
        .await
    });
    authorized.await
}

pub(super) async fn plan(call: Call) -> Answer {
    let body = call.bytes().await?;
    let planned = apart(async move || {
        let mut request: PlanRequest = serde_json::from_slice(&body).map_err(Rejection::invalid)?;
        if request.plans.is_some() && request.authorize && !call.has_role(Role::Planner) {
            let reason = "only a planner may authorize a plan that was made elsewhere";
            let rejection = Rejection::forbidden().of(crate::view::Failure::failed(reason));
            return Err(call.deny(rejection, reason).await);
        }
        let upload = Upload::new(&call, std::mem::take(&mut request.files))?;
        call.locked(async |range| {
            let desk = Desk::new(&call, range, &upload, (request.rebind, request.no_repair))?;
            let drafted = desk.begin(&request).await?;
            Ok(Json(desk.judge(&request, drafted).await?).into_response())
        })
        .await
    });
    planned.await
}

/// A request's first plan, and what goes with it.
struct Drafted {
    draft: Draft,
    others: Vec<Plan>,
    warnings: Vec<serde_json::Value>,
}

impl Desk<'_> {
    async fn begin(&self, request: &PlanRequest) -> Result<Drafted, Rejection> {
        match (&request.scenario, &request.plans) {
            (Some(name), None) => {
                let Self { call, upload, .. } = self;
                let earlier =
                    (!request.reset_variables).then(|| call.runtime().variables(&call.range));
                let variables = upload.variables(call, name, &request.variables, earlier).await?;
                let (scenario, warnings) =
                    upload.scenario(name, &Reader::new().vars(&variables))?;
                let mut materials = self.materials.clone();
                materials.origin.file.clone_from(&request.origin);
                materials.origin.variables = Some(variables);
                let draft = self.range.draft(&self.binding, scenario.into(), &materials).await?;
                Ok(Drafted { draft, others: Vec::new(), warnings })
            }
            (None, Some(plans)) if request.variables.is_empty() => {
                let ((mut first, others), backend) = (read(plans)?, self.binding.backend());
                if request.bind && first.domain == RuntimeDomain::Provisioning {
                    first.envelope = Some(backend.envelope().identity());
                }
                let (others, skipped): (Vec<_>, Vec<_>) =
                    others.into_iter().partition(|plan| backend.domains().contains(&plan.domain));
                let skipped = skipped.iter().map(|plan| format!("the {} plan", plan.domain));
                let demands = first.observation_demands.first().map(|_| "observation demands");
                let mut materials = self.materials.clone();
                materials.origin.not_executed =
                    Some(skipped.chain(demands.map(str::to_owned)).collect());
                let draft = self.range.draft_plan(&self.binding, first, &materials).await?;
                Ok(Drafted { draft, others, warnings: Vec::new() })
            }
            _ => {
                Err(Rejection::invalid("give either `scenario`, with any `variables`, or `plans`"))
            }
        }
    }

    async fn judge(&self, request: &PlanRequest, drafted: Drafted) -> Result<Planned, Rejection> {
        let Drafted { draft, others, warnings } = drafted;
        let mut shown = draft.plan().clone();
        if !request.reveal {
            shown.redact().map_err(Error::from)?;
        }
        let plan = to_raw_value(&shown).map_err(|error| Error::Contract(error.into()))?;
        let mut vouched = self.vouch(&draft).await?;
        let admitted = match self.range.admit(&self.binding, draft, self.options).await {
            Ok(admitted) => admitted,
            Err(error) => {
                let mut rejection = Rejection::from(error);
                rejection.problem.plan = Some(plan);
                return Err(rejection);
            }
        };
        let planned = Planned {
            domain: shown.domain,
            plan,
            digest: shown.runtime_digest().map_err(Error::from)?,
            view: PlanView::of(&self.call.range, &admitted),
            others: others.iter().map(|plan| plan.domain).collect(),
            warnings,
            revision: vouched.terms.revision,
            authorized: request.authorize,
        };
        if request.authorize {
            vouched.losses = Some(admitted.losses().to_vec());
            let mut set = vec![vouched];
            for plan in others {
                set.push(self.vouch_for(plan).await?);
            }
            self.keep(set).await?;
        }
        Ok(planned)
    }
}
