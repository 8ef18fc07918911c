//! Turns a scenario or a plan into a request: pins what it only names, and resolves its secrets.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use plumbline_admission::{Baseline, Request};
use plumbline_contracts::{
    Action, Address, Credential, Digest, Inputs, Plan, Resource, ResourceSet, RuntimeDomain,
    Secret, SecretId, Secrets,
};
use plumbline_projection::{Artifact, Fault, FaultKind, Reading, Reference, Settings};

use crate::blobs::Origins;
use crate::exercise_plans::is_in_an_exercise;
use crate::origin::Wanted;
use crate::{Binding, Error, ExercisePlans, Origin, Range, SourceRoots, artifacts, sources};

/// Finds the secret with this `reference_id`, or says where it should have been.
pub type OperatorSecrets = Arc<dyn Fn(&str) -> io::Result<Secret> + Send + Sync>;

/// Where the things that a plan only names are found.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Materials {
    /// The folder that holds `sources/`.
    pub folder: Option<PathBuf>,
    /// The operator's secrets.
    pub operator_secrets: Option<OperatorSecrets>,
    /// What the range is to remember of the plan's making.
    pub origin: Origin,
    /// Images that get a digest of no file if the backend lacks them, so that a plan can be shown.
    pub assumed_images: BTreeSet<String>,
}

/// A plan with its inputs. It is made even when it will be refused, so that it can be shown.
#[derive(Debug)]
pub struct Draft {
    plan: Plan,
    pub(crate) pinned: Pinned,
}

#[derive(Debug, Default)]
pub(crate) struct Pinned {
    pub(crate) inputs: Inputs,
    pub(crate) secrets: Secrets,
    artifacts: Vec<Artifact>,
    pub(crate) origins: Origins,
    pub(crate) origin: Origin,
    pub(crate) exercise: ExercisePlans,
    /// Sources that cannot be used.
    pub(crate) faults: Vec<Fault>,
    /// Operator secrets that were not found. One matters only if the blueprint turns out to need it.
    pub(crate) unresolved: Vec<Fault>,
}

impl Draft {
    /// The plan, with its secrets in it.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// The plan of `domain`: its own, or one of its scenario's exercise.
    pub fn plan_of(&self, domain: RuntimeDomain) -> Option<&Plan> {
        let mut plans = [&self.plan].into_iter().chain(&self.pinned.exercise.plans);
        plans.find(|plan| plan.domain == domain)
    }

    /// Whether its own plan names a file under `sources/`.
    pub fn has_sources(&self) -> bool {
        self.plan.resources().any(|it| self.pinned.inputs.sources.contains_key(&it.address))
    }

    /// Generates what is new or outdated. That waits until now, since it depends on the plan's actions.
    pub(crate) fn into_request(
        self,
        range: &Range,
        baseline: &Baseline,
    ) -> Result<(Request, Pinned), Fault> {
        let Self { plan, mut pinned } = self;
        if !pinned.faults.is_empty() {
            return Err(pinned.faults.swap_remove(0));
        }
        let updated: HashSet<_> = plan
            .operations
            .iter()
            .filter(|o| o.action == Action::Update)
            .map(|o| o.address())
            .collect();
        for artifact in &pinned.artifacts {
            let recipe = recipe_id(artifact);
            let outdated = baseline.stored().inputs.secrets.get(&recipe)
                != pinned.inputs.secrets.get(&recipe)
                || artifact.regenerate_on_change && updated.contains(&artifact.address);
            let kept = artifact.outputs.iter().map(|output| {
                Some((output.secret.clone(), range.secrets.get(&output.secret)?.clone()))
            });
            let kept: Option<Secrets> = if outdated { None } else { kept.collect() };
            pinned.secrets.extend(kept.map_or_else(|| artifacts::generate(artifact), Ok)?);
        }
        let mut request = Request::new(plan);
        request.inputs = std::mem::take(&mut pinned.inputs);
        request.secrets = std::mem::take(&mut pinned.secrets);
        Ok((request, pinned))
    }
}

/// No output has the empty name, so that slot holds what the outputs were made from.
fn recipe_id(artifact: &Artifact) -> SecretId {
    SecretId::of(&artifact.address, "")
}

impl Range {
    /// Plans `scenario` against the range as it is accepted now.
    pub async fn draft(
        &self,
        binding: &Binding,
        mut scenario: ResourceSet,
        materials: &Materials,
    ) -> Result<Draft, Error> {
        let baseline = self.baseline(binding)?;
        let roots = SourceRoots::of(&scenario, materials.folder.as_deref());
        let mut pinned =
            self.pin(binding, scenario.resources.iter().collect(), &roots, materials).await?;
        pinned.origin.exercise = Some(Wanted::take(&mut scenario, binding.backend.domains()));
        pinned.origin.not_executed = Some(scenario.not_executed.clone());
        keep(&mut pinned.inputs.sources, &baseline.stored().inputs.sources, is_in_an_exercise);
        let changed = pinned.inputs.changed_from(&baseline.stored().inputs);
        let mut plan = plumbline_projection::plan(scenario, &baseline.stored().snapshot, &changed)?;
        plan.envelope = Some(binding.target.envelope().identity());
        pinned.plan_exercise(&plan, &baseline, self.record(), &roots)?;
        Ok(Draft { plan, pinned })
    }

    /// Takes a plan that was made elsewhere. What it does not name keeps the inputs that it has.
    pub async fn draft_plan(
        &self,
        binding: &Binding,
        mut plan: Plan,
        materials: &Materials,
    ) -> Result<Draft, Error> {
        let mut pinned = Pinned::default();
        let baseline = self.baseline(binding)?;
        let roots = SourceRoots::under(materials.folder.as_deref());
        if plan.domain == RuntimeDomain::Provisioning {
            pinned = self.pin(binding, plan.resources().collect(), &roots, materials).await?;
            pinned.plan_exercise(&plan, &baseline, self.record(), &roots)?;
            if plan.envelope.is_none() && binding.backend.adopts_unbound_plans() {
                plan.envelope = Some(binding.target.envelope().identity());
            }
        } else {
            let Pinned { inputs, origins, faults, origin, .. } = &mut pinned;
            *faults = sources::pin_exercise(plan.resources(), &roots, inputs, origins);
            origin.followed_by.clone_from(&materials.origin.followed_by);
        }
        // A plan cannot say what its scenario had besides, so the range's sections stay on the list.
        if pinned.origin.exercise.is_none()
            && let (Some(new), Some(record)) = (&mut pinned.origin.not_executed, self.record())
        {
            let known = record.setup.not_executed.iter().filter(|it| !new.contains(it)).cloned();
            new.extend(known.collect::<Vec<_>>());
        }
        let before = &baseline.stored().inputs;
        let named: HashSet<_> =
            plan.operations.iter().map(|operation| operation.address()).collect();
        let unnamed = |address: &Address| !named.contains(address);
        keep(&mut pinned.inputs.images, &before.images, unnamed);
        let container_images = before.container_images.iter().filter(|it| unnamed(it));
        pinned.inputs.container_images.extend(container_images.cloned());
        keep(&mut pinned.inputs.sources, &before.sources, unnamed);
        keep(&mut pinned.inputs.secrets, &before.secrets, |id| unnamed(&id.address()));
        keep(&mut pinned.secrets, &self.secrets, |id| unnamed(&id.address()));
        Ok(Draft { plan, pinned })
    }

    async fn pin(
        &self,
        binding: &Binding,
        resources: Vec<&Resource>,
        roots: &SourceRoots,
        materials: &Materials,
    ) -> Result<Pinned, Error> {
        let mut pinned = Pinned { origin: materials.origin.clone(), ..Pinned::default() };
        for resource in &resources {
            for (id, credential) in (*resource).clone().redact()? {
                match resolve(credential, materials) {
                    Ok(secret) => {
                        pinned
                            .inputs
                            .secrets
                            .insert(id.clone(), self.vault.fingerprint(&id, &secret));
                        pinned.secrets.insert(id, secret);
                    }
                    Err(error) => pinned.unresolved.push(unresolved(&id, &error)),
                }
            }
        }
        // Admission reads the payloads again, and reports those that cannot be read.
        let Ok(reading) = Reading::of(resources) else { return Ok(pinned) };
        let settings = Settings::of(binding.target.envelope());
        let Pinned { inputs, origins, faults, .. } = &mut pinned;
        *faults = sources::pin_all(&reading, &settings, roots, inputs, origins);
        // Admission would refuse it too, but only after its values have been generated.
        if let Err(too_large) = reading.check_size(inputs) {
            faults.push(too_large);
            return Ok(pinned);
        }
        let mut images = BTreeMap::new();
        for (address, reference) in reading.references(&settings) {
            // What is not pinned is refused when the blueprint is built.
            let Reference::Image { name, version } = reference else { continue };
            if let Entry::Vacant(unknown) = images.entry((name, version)) {
                let mut digest = binding.backend.image(name, version).await?;
                if materials.assumed_images.contains(name) {
                    digest.get_or_insert_with(|| Digest::of(name));
                }
                if digest.is_none() {
                    binding.backend.refuse_unusable_image(name).map_err(|it| it.at(address))?;
                }
                unknown.insert(digest);
            }
            let digest = images[&(name, version)].clone();
            if let Some(digest) = &digest
                && reading.has_inventory(address)
                && binding.backend.is_container_image(digest)?
            {
                inputs.container_images.insert(address.clone());
            }
            inputs.images.extend(digest.map(|digest| (address.clone(), digest)));
        }
        pinned.artifacts = reading.artifacts(&settings);
        pinned.inputs.secrets.extend(
            pinned
                .artifacts
                .iter()
                .map(|artifact| (recipe_id(artifact), artifacts::recipe(artifact))),
        );
        Ok(pinned)
    }
}

fn keep<K: Ord + Clone, V: Clone>(
    into: &mut BTreeMap<K, V>,
    from: &BTreeMap<K, V>,
    wanted: impl Fn(&K) -> bool,
) {
    into.extend(
        from.iter().filter(|(key, _)| wanted(key)).map(|(key, value)| (key.clone(), value.clone())),
    );
}

fn resolve(credential: Credential, materials: &Materials) -> io::Result<Secret> {
    match (credential, &materials.operator_secrets) {
        (Credential::Value(secret), _) => Ok(secret),
        (Credential::Reference(id), Some(find)) => find(id.expose()),
        _ => Err(io::Error::other("no operator secrets were supplied")),
    }
}

fn unresolved(id: &SecretId, error: &io::Error) -> Fault {
    let message = format_args!("the operator secret behind {id} cannot be read");
    Fault::new(FaultKind::Unavailable, &id.address(), "/spec/credential_bindings", message, error)
}
