//! Plans that pass through a server's caller: each is authorized first, and applied when it comes back.

use std::collections::BTreeMap;
use std::sync::PoisonError;

use plumbline_admission::read_plan;
use plumbline_contracts::operation::Receipt;
use plumbline_contracts::{Diagnostic, Digest, Plan, RangeName, RuntimeDomain};
use plumbline_runtime::{
    self as runtime, Authorization, Draft, Monitor, Observation, Role, Submitted,
};
use serde_json::value::to_raw_value;

use super::planning::{Planner, export};
use super::state::Local;
use super::upload::{Members, Upload};
use crate::request::{AuthorizationRequest, Change, Input, PlanRequest, Plans, SubmitQuery};
use crate::view::{Authorized, Failure, Outcome, PlanAnswer, PlanView};
use crate::{Error, ErrorKind, Result};

/// The most diagnostics that a receipt carries.
const MOST_DIAGNOSTICS: usize = 100;

impl Local {
    /// Plans what a caller has uploaded, and authorizes the result if asked to.
    pub async fn plan_upload(
        &self,
        name: &RangeName,
        mut request: PlanRequest,
        monitor: &Monitor,
    ) -> Result<PlanAnswer> {
        if request.plans.is_some() && request.authorize && !self.has_role(Role::Planner) {
            let reason = "only a planner may authorize a plan that was made elsewhere";
            let error = Error::forbidden().with(Failure::failed(reason));
            return Err(self.deny(name, error, reason).await);
        }
        if request.authorize && !request.assumed_images.is_empty() {
            return Err(Error::invalid("a plan with `assumed_images` cannot be authorized"));
        }
        if request.authorize && request.domain.is_some() {
            return Err(Error::invalid("a request with a `domain` cannot be authorized"));
        }
        let upload = Upload::new(&self.runtime, std::mem::take(&mut request.files))?;
        let mut planner = self.planner(upload.folder(), name, monitor).await?;
        planner.options.keep_observation = request.submit_next;
        let mut warnings = Vec::new();
        let mut change = match (&request.scenario, &request.plans) {
            (Some(file), None) => {
                let earlier = self.runtime.variables(name);
                let mut scenario = self
                    .read_scenario(
                        &upload,
                        Members { scenario: file, block: request.with.as_deref() },
                        request.variables,
                        request.reset_variables,
                        earlier,
                        &mut warnings,
                    )
                    .await?;
                scenario.origin = request.origin;
                Change::of(scenario)
            }
            (None, Some(plans)) if request.variables.is_empty() && request.with.is_none() => {
                let (first, others) = decode(plans)?;
                Change::new(Input::Plans { folder: upload.folder(), first: first.into(), others })
            }
            _ => {
                return Err(Error::invalid(
                    "give either `scenario`, with any `variables` and `with`, or `plans`",
                ));
            }
        };
        change.bind = request.bind;
        change.rebind = request.rebind;
        change.no_repair = request.no_repair;
        change.copies = request.copies;
        change.assumed_images = request.assumed_images;
        let (draft, others) = planner.draft(change).await?;
        let document = export(&draft, &others, request.domain, request.reveal)?;
        let mut authorization = self.vouch(&planner, draft.plan(), &draft).await?;
        let mut admitted = planner.admit(draft, &others, Some(&document)).await?;
        let answer = PlanAnswer {
            domain: document.domain,
            plan: to_raw_value(&document)
                .map_err(|error| runtime::Error::Contract(error.into()))?,
            digest: document.runtime_digest().map_err(runtime::Error::from)?,
            view: PlanView::of(name, &admitted, &others),
            others: others.iter().map(|plan| plan.domain).collect(),
            warnings,
            revision: authorization.terms.revision,
            authorized: request.authorize,
        };
        if let Some(observation) = admitted.take_observation() {
            self.keep_observation(name, authorization.terms.plan.clone(), observation);
        }
        if request.authorize {
            authorization.losses = Some(admitted.losses().to_vec());
            self.store_authorizations(&mut planner, &upload, vec![authorization], others).await?;
        }
        Ok(answer)
    }

    /// Authorizes plans that were made elsewhere. Admission judges each when it is submitted.
    pub async fn authorize(
        &self,
        name: &RangeName,
        request: AuthorizationRequest,
        monitor: &Monitor,
    ) -> Result<Authorized> {
        let (first, mut plans) = decode(&request.plans)?;
        plans.insert(0, first);
        let upload = Upload::new(&self.runtime, request.files)?;
        let mut planner = self.planner(upload.folder(), name, monitor).await?;
        planner.options.rebind = request.rebind;
        planner.options.no_repair = request.no_repair;
        let revision = self.runtime.store().revision(name).await?;
        if let Some(given) = request.revision.filter(|given| *given != revision) {
            return Err(Error::conflict(format!(
                "the range is at revision {revision}, not {given}; plan again"
            )));
        }
        let mut digests = BTreeMap::new();
        for plan in &plans {
            digests.insert(plan.domain, plan.runtime_digest().map_err(runtime::Error::from)?);
        }
        self.store_authorizations(&mut planner, &upload, Vec::new(), plans).await?;
        Ok(Authorized { digests, revision })
    }

    /// Vouches for `plan` as the caller has it, which drafting may have changed.
    async fn vouch(&self, planner: &Planner, plan: &Plan, draft: &Draft) -> Result<Authorization> {
        let state_key = self.runtime.state_key()?;
        Ok(planner.range.vouch(&state_key, state_key.plan(plan)?, draft, planner.options).await?)
    }

    /// Stores `set` with an authorization for each of `plans`.
    async fn store_authorizations(
        &self,
        planner: &mut Planner,
        upload: &Upload,
        mut set: Vec<Authorization>,
        plans: Vec<Plan>,
    ) -> Result<()> {
        for (i, plan) in plans.iter().enumerate() {
            let draft = planner.draft_plan(plan.clone(), &plans[i + 1..]).await?;
            let mut member = self.vouch(planner, plan, &draft).await?;
            if !set.is_empty() && draft.has_sources() {
                member.attachment = upload.attachment(&self.runtime, &member.origin)?;
            }
            set.push(member);
        }
        if let Some(ticket) = self.ticket()
            && set.len() > 1
        {
            set.iter_mut().for_each(|member| member.set = Some(ticket.id.clone()));
        }
        if let Some(first) = set.first_mut() {
            first.attachment = upload.attachment(&self.runtime, &first.origin)?;
        }
        Ok(self.runtime.store().authorize(&planner.name, &set).await?)
    }

    fn keep_observation(&self, name: &RangeName, plan: Digest, observation: Observation) {
        let mut kept = self.observations.lock().unwrap_or_else(PoisonError::into_inner);
        kept.retain(|_, (_, observation)| !observation.is_stale());
        kept.insert(name.clone(), (plan, observation));
    }

    fn take_observation(&self, name: &RangeName, plan: &Digest) -> Option<Observation> {
        match self.observations.lock().unwrap_or_else(PoisonError::into_inner).remove(name) {
            Some((planned, observation)) if planned == *plan => Some(observation),
            _ => None,
        }
    }

    /// Decodes a plan that is to be [submitted](Self::submit).
    pub fn decode_submission(
        &self,
        domain: RuntimeDomain,
        json: &[u8],
        how: SubmitQuery,
    ) -> Result<Submitted> {
        let plan = read_plan(domain, json).map_err(Error::undecodable)?;
        let mut submitted = Submitted::new(&self.runtime.state_key()?, plan)?;
        submitted.keep_failed = how.keep_failed;
        submitted.accept_losses = how.accept_losses;
        Ok(submitted)
    }

    /// Applies a plan that has been authorized.
    pub async fn submit(
        &self,
        name: &RangeName,
        mut submitted: Submitted,
        monitor: &Monitor,
    ) -> Result<Outcome> {
        let store = self.runtime.store();
        let mut planner = self.planner(None, name, monitor).await?;
        let granted = store.authorization(name, submitted.fingerprint()).await?;
        let (upload, origin) = Upload::from_attachment(&self.runtime, granted.as_ref())?;
        planner.materials.folder = upload.folder();
        planner.materials.origin = origin;
        submitted.observation = self.take_observation(name, submitted.fingerprint());
        let Planner { range, binding, materials, .. } = &planner;
        let admitted = range.admit_submitted(binding, submitted, granted.as_ref(), materials).await;
        let admitted = match admitted.map_err(Error::from) {
            Err(error) if error.kind == ErrorKind::Forbidden => {
                return Err(self.unauthorized(name, error).await);
            }
            admitted => admitted?,
        };
        let outcome = planner.apply(admitted).await?;
        if let Some(spent) = granted.filter(|it| it.set.is_some() || !it.attachment.is_empty())
            && let Err(error) = store.retire(name, Some(&spent)).await
        {
            // The operation is committed. The rest of its set stays stale, and is refused.
            tracing::warn!(%error, "cannot retire the authorization");
        }
        Ok(outcome)
    }

    /// The caller gets RAES's words, and the audit log the reason.
    async fn unauthorized(&self, name: &RangeName, mut error: Error) -> Error {
        let domain = self.ticket().map_or(RuntimeDomain::Provisioning, |ticket| ticket.domain);
        let detail = format!("{domain} plan is not planner-authorized");
        let reason = std::mem::replace(&mut error.problem.detail, detail);
        self.deny(name, error, &reason).await
    }

    /// RAES's receipt for the plan in `json`, which was refused with `error` before it was journalled.
    pub fn receipt_of_refusal(
        &self,
        name: &RangeName,
        json: &[u8],
        error: &Error,
    ) -> Option<Receipt> {
        let ticket = self.ticket()?;
        let mut plan = read_plan(ticket.domain, json).ok()?;
        // A commitment is public, so a plan whose secrets cannot be taken out has that of nothing.
        let commitment = plan.redact().and_then(|_| plan.request_commitment());
        let mut receipt =
            ticket.status(name, commitment.unwrap_or_else(|_| Digest::of(""))).receipt();
        let diagnostics = error.problem.failure.iter().flat_map(|failure| &failure.diagnostics);
        receipt.accepted = false;
        receipt.diagnostics =
            diagnostics.take(MOST_DIAGNOSTICS).map(Diagnostic::portable).collect();
        Some(receipt)
    }
}

/// The plans in the order that they are applied in. There is at least one.
fn decode(plans: &Plans) -> Result<(Plan, Vec<Plan>)> {
    let given = [
        (RuntimeDomain::Provisioning, &plans.provisioning),
        (RuntimeDomain::Evaluation, &plans.evaluation),
        (RuntimeDomain::Orchestration, &plans.orchestration),
    ];
    let mut read = given.into_iter().filter_map(|(domain, json)| {
        Some(read_plan(domain, json.as_ref()?.get().as_bytes()).map_err(Error::undecodable))
    });
    let first = read.next().ok_or_else(|| Error::invalid("`plans` holds no plan"))??;
    Ok((first, read.collect::<Result<_>>()?))
}
