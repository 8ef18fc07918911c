//! What a planner has vouched for, and the way in for a plan that arrives over a network.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use plumbline_admission::Terms;
use plumbline_contracts::{Digest, Plan, RangeName};
use tempfile::NamedTempFile;

use crate::exercise_plans::is_of;
use crate::{
    Admitted, Authorization, Binding, Draft, Error, Loss, Materials, Observation, Options, Range,
    Runtime, SealingKey, random,
};

/// No range's name starts with a dot.
const KEY_FILE: &str = ".authorization.key";

/// Makes fingerprints under a key that is not in the database, so that no secret can be guessed from one.
#[derive(Clone)]
pub struct StateKey([u8; 32]);

impl StateKey {
    /// The fingerprint of a whole plan, as it was received.
    pub fn plan(&self, plan: &Plan) -> Result<Digest, Error> {
        Ok(Digest::keyed(&self.0, plan.runtime_digest()?.as_str().as_bytes()))
    }

    /// The fingerprint of a plan with all that it names.
    pub(crate) fn whole(&self, draft: &Draft) -> Result<Digest, Error> {
        let mut parts = vec![self.plan(draft.plan())?, self.inputs(draft)?];
        if let Some(exercise) = draft.pinned.origin.exercise.as_ref().filter(|it| !it.is_empty()) {
            let json = serde_json::to_vec(exercise).expect("plain data can be written");
            parts.push(Digest::keyed(&self.0, &json));
        }
        Ok(Digest::of(parts.iter().map(Digest::as_str).collect::<String>()))
    }

    /// What stands for the `digest` of a secret file of `range`, where others may read it.
    pub fn conceal(&self, range: &RangeName, digest: &Digest) -> Digest {
        Digest::keyed(&self.0, ["conceal", range.as_str(), digest.as_str()].join("\0").as_bytes())
    }

    /// Encrypts what the store must keep and must not be able to read. The nonce comes first.
    pub fn seal(&self, clear: &[u8]) -> Vec<u8> {
        SealingKey::new(&self.0).seal(&[], clear)
    }

    /// `None` if this key did not seal it.
    pub fn unseal(&self, sealed: &[u8]) -> Option<Vec<u8>> {
        SealingKey::new(&self.0).open(&[], sealed)
    }

    /// The vault's fingerprints will not do, since a range that does not exist yet has no lasting key.
    fn inputs(&self, draft: &Draft) -> Result<Digest, Error> {
        let mut inputs = plumbline_contracts::Inputs::default();
        let domain = draft.plan().domain;
        if domain == plumbline_contracts::RuntimeDomain::Provisioning {
            inputs.clone_from(&draft.pinned.inputs);
            inputs.secrets.extend(draft.pinned.secrets.iter().map(|(id, secret)| {
                (id.clone(), Digest::keyed(&self.0, secret.expose().as_bytes()))
            }));
        }
        // Those of the other domains change as the plans of a set are applied in turn.
        inputs.sources.clone_from(&draft.pinned.inputs.sources);
        inputs.sources.retain(|address, _| is_of(domain, address));
        inputs.sources.extend(draft.pinned.exercise.sources.clone());
        Ok(inputs.digest()?)
    }
}

impl Runtime {
    /// The key of this runtime's folder. Its key is made when first needed; losing it voids every authorization.
    pub fn state_key(&self) -> Result<StateKey, Error> {
        let path = self.folder.join(KEY_FILE);
        let read = || {
            if !path.try_exists()? {
                make_key(&self.folder, &path)?;
            }
            <[u8; 32]>::try_from(fs::read(&path)?)
                .map_err(|_| io::Error::other("it is not a key; remove it, and plan again"))
        };
        read().map(StateKey).map_err(Error::file(&path))
    }
}

/// It never replaces a key, so two servers that start at once agree on one.
fn make_key(folder: &Path, path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut draft = NamedTempFile::new_in(folder)?;
    draft.write_all(&random::bytes::<32>())?;
    draft.as_file().sync_all()?;
    match draft.persist_noclobber(path) {
        Err(failed) if failed.error.kind() != io::ErrorKind::AlreadyExists => Err(failed.error),
        _ => File::open(folder)?.sync_all(),
    }
}

impl Range {
    /// This runtime's actor vouches for `draft`, whose plan has this fingerprint, against the range as it is now.
    ///
    /// It holds once [`ServerStore::authorize`](crate::ServerStore::authorize) has kept it.
    pub async fn vouch(
        &self,
        state_key: &StateKey,
        fingerprint: Digest,
        draft: &Draft,
        options: Options,
    ) -> Result<Authorization, Error> {
        let revision = self.runtime.store().revision(&self.context.range).await?;
        Ok(Authorization {
            terms: Terms::new(fingerprint, state_key.inputs(draft)?, revision),
            planner: self.runtime.actor.clone(),
            set: None,
            rebind: options.rebind,
            no_repair: options.no_repair,
            origin: draft.pinned.origin.clone(),
            losses: None,
            attachment: Vec::new(),
        })
    }

    /// Like [`Self::admit`] for a plan that arrived over a network, after P5.
    ///
    /// `authorization` is what the store holds for its fingerprint, and says how it is applied.
    pub async fn admit_submitted(
        &self,
        binding: &Binding,
        submitted: Submitted,
        authorization: Option<&Authorization>,
        materials: &Materials,
    ) -> Result<Admitted, Error> {
        let Submitted { state_key, plan, fingerprint, keep_failed, accept_losses, observation } =
            submitted;
        let mut draft = self.draft_plan(binding, plan, materials).await?;
        let terms = self.vouch(&state_key, fingerprint, &draft, Options::default()).await?.terms;
        terms.require(draft.plan(), authorization.map(|granted| &granted.terms))?;
        // A plan that needs no authorization must not be a way to rebuild a guest.
        let granted = authorization.filter(|granted| granted.terms == terms);
        if granted.is_none() && draft.pinned.origin.exercise.take().is_some() {
            draft.pinned.exercise = crate::ExercisePlans::default();
        }
        let (rebind, no_repair) = granted.map_or((false, true), |it| (it.rebind, it.no_repair));
        let options = Options { rebind, no_repair, keep_failed, ..Options::default() };
        let admitted = self.admit_after(observation, binding, draft, options).await?;
        let shown = granted.and_then(|granted| granted.losses.as_ref());
        let is_accepted = |loss: &Loss| {
            loss.is_in_the_plan() || accept_losses && shown.is_none_or(|shown| shown.contains(loss))
        };
        if admitted.losses().iter().all(is_accepted) {
            Ok(admitted)
        } else {
            Err(Error::NoConsent(admitted.losses().to_vec()))
        }
    }
}

/// A plan that arrived over a network.
pub struct Submitted {
    state_key: StateKey,
    plan: Plan,
    fingerprint: Digest,
    /// After a failure, leave what the operation made.
    pub keep_failed: bool,
    /// Agree to the losses that the plan's own operations do not ask for.
    pub accept_losses: bool,
    /// What was observed when this very plan was judged. If it still holds, the range is not observed again.
    pub observation: Option<Observation>,
}

impl Submitted {
    /// Takes `plan`, and its fingerprint.
    pub fn new(state_key: &StateKey, plan: Plan) -> Result<Self, Error> {
        let fingerprint = state_key.plan(&plan)?;
        Ok(Self {
            state_key: state_key.clone(),
            plan,
            fingerprint,
            keep_failed: false,
            accept_losses: false,
            observation: None,
        })
    }

    /// Its fingerprint.
    pub fn fingerprint(&self) -> &Digest {
        &self.fingerprint
    }
}
