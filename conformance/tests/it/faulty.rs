//! Backends that admission lets through in any one operation, and that the suite must not.

use std::sync::{Arc, Mutex};

use plumbline_admission::{AdmittedPlan, Proposal};
use plumbline_backend_reference::InProcess;
use plumbline_conformance::Case;
use plumbline_contracts::Envelope;
use plumbline_contracts::observed::Observations;
use plumbline_projection::Blueprint;
use plumbline_runtime::{
    Backend, BackendError, Context, Ending, Progress, Stage, Survey, async_trait,
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    /// It restarts every node at every apply.
    Restless,
    /// It reports a machine that it no longer has.
    Nostalgic,
    /// It cannot clean up twice.
    Brittle,
}

struct Faulty {
    honest: InProcess,
    fault: Fault,
    last_seen: Mutex<Option<Observations>>,
    is_gone: Mutex<bool>,
}

#[async_trait]
impl Backend for Faulty {
    fn envelope(&self) -> &Envelope {
        self.honest.envelope()
    }

    async fn apply(
        &self,
        context: &Context,
        plan: &AdmittedPlan,
    ) -> Result<Proposal, BackendError> {
        for name in plan.blueprint().instances.keys().filter(|_| self.fault == Fault::Restless) {
            context.monitor.report(Progress::Instance(name.clone(), Stage::Booting));
        }
        *self.is_gone.lock().unwrap() = false;
        self.honest.apply(context, plan).await
    }

    async fn observe(
        &self,
        context: &Context,
        survey: &Survey,
    ) -> Result<Observations, BackendError> {
        let seen = self.honest.observe(context, survey).await?;
        let is_missed = *self.is_gone.lock().unwrap() && !survey.blueprint.is_empty();
        let mut last = self.last_seen.lock().unwrap();
        match last.clone().filter(|_| is_missed && self.fault == Fault::Nostalgic) {
            None => Ok(last.insert(seen).clone()),
            Some(mut old) => {
                old.challenge = Some(survey.challenge.clone());
                for facts in old.instances.value_mut().into_iter().flat_map(|all| all.values_mut())
                {
                    facts
                        .guest
                        .value_mut()
                        .into_iter()
                        .for_each(|it| it.challenge = old.challenge.clone());
                }
                Ok(old)
            }
        }
    }

    async fn settle(
        &self,
        context: &Context,
        accepted: &Arc<Blueprint>,
        ending: Ending,
    ) -> Result<(), BackendError> {
        let was_gone = std::mem::replace(&mut *self.is_gone.lock().unwrap(), accepted.is_empty());
        if was_gone && self.fault == Fault::Brittle {
            return Err(BackendError::new("there is no such range"));
        }
        self.honest.settle(context, accepted, ending).await
    }
}

#[tokio::test]
async fn each_fault_fails_its_case_and_leaves_no_range() {
    let expected = [
        (Fault::Restless, Case::NoOp, "restarted"),
        (Fault::Brittle, Case::Destroy, "no such range"),
        (Fault::Nostalgic, Case::Drift, "a lost machine is not reported"),
    ];
    for (fault, case, words) in expected {
        let folder = tempfile::tempdir().unwrap();
        let honest = InProcess::new(folder.path().join("host"));
        let backend =
            Faulty { honest, fault, last_seen: Mutex::default(), is_gone: Mutex::default() };
        let failure =
            plumbline_conformance::run(Arc::new(backend), folder.path()).await.unwrap_err();
        assert_eq!(failure.case, case, "{fault:?}: {failure}");
        assert!(failure.reason.contains(words), "{failure}");
        assert!(!folder.path().join("host/conformance.json").exists(), "{fault:?}");
    }
}
