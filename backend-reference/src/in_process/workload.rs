//! A simulated workload. Nothing runs: it is recorded as having come to what is asked of it.

use std::collections::{BTreeMap, BTreeSet};

use plumbline_admission::AdmittedPlan;
use plumbline_contracts::observed::{Health, WorkloadFacts, WorkloadState};
use plumbline_contracts::{Challenge, Digest, GuestPath};
use plumbline_projection::{Goal, Node};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Process {
    id: Option<Digest>,
    /// Its exit status, once it has ended.
    status: Option<i32>,
    /// If it has a health check.
    healthy: Option<bool>,
    argv: Vec<String>,
    user: String,
    folder: String,
    /// Its variables as a file's content is kept, by their digest.
    environment: Option<Digest>,
    tmpfs: BTreeSet<GuestPath>,
    shm_bytes: Option<u64>,
    capabilities: BTreeSet<String>,
    no_new_privileges: bool,
    sysctls: BTreeMap<String, String>,
    devices: BTreeSet<GuestPath>,
}

impl Process {
    pub(super) fn start(node: &Node, plan: &AdmittedPlan) -> Option<Self> {
        let workload = node.workload.as_ref()?;
        let goal = plan.blueprint().goal(node);
        let variables =
            node.environment.as_ref().and_then(|it| plan.secrets().get(it.secret.as_ref()?));
        let values = variables.and_then(|it| serde_json::from_str(it.expose()).ok());
        let mut digests: BTreeMap<String, String> = values.unwrap_or_default();
        digests.values_mut().for_each(|value| *value = Digest::of(&*value).to_string());
        Some(Self {
            id: node.workload_id(),
            status: if goal == Goal::Complete { Some(0) } else { None },
            healthy: if goal == Goal::Serve { Some(true) } else { None },
            argv: workload.revealed(&digests).stated_words(),
            user: workload.user.clone().unwrap_or_default(),
            folder: format!(
                "/{}",
                workload.working_dir.as_deref().unwrap_or("").trim_start_matches('/')
            ),
            environment: variables.map(|it| Digest::of(it.expose())),
            tmpfs: workload.tmpfs.keys().cloned().collect(),
            shm_bytes: workload.shm_bytes,
            capabilities: node.privileges.capabilities().into_iter().map(Into::into).collect(),
            no_new_privileges: node.privileges.no_new_privileges,
            sysctls: node.privileges.sysctls.clone(),
            devices: node.privileges.devices.clone(),
        })
    }

    pub(super) fn facts(&self, challenge: &Challenge) -> WorkloadFacts {
        let mut facts = WorkloadFacts::default();
        facts.state = match self.status {
            None => WorkloadState::Running,
            Some(0) => WorkloadState::Completed { will_restart: false },
            Some(status) => {
                WorkloadState::Failed { how: format!("with status {status}"), will_restart: false }
            }
        };
        facts.health = match self.healthy {
            None => Health::NoCheck,
            Some(true) => Health::Healthy,
            Some(false) => Health::Unhealthy("so the simulation says".to_owned()),
        };
        facts.id.clone_from(&self.id);
        facts.argv.clone_from(&self.argv);
        facts.user.clone_from(&self.user);
        facts.folder.clone_from(&self.folder);
        let keyed = |digest| WorkloadFacts::environment_digest(challenge, digest);
        facts.environment = self.environment.as_ref().map(keyed);
        facts.tmpfs.clone_from(&self.tmpfs);
        facts.shm_bytes = self.shm_bytes;
        facts.privileges.capabilities = Some(self.capabilities.clone());
        facts.privileges.no_new_privileges = Some(self.no_new_privileges);
        facts.privileges.sysctls.clone_from(&self.sysctls);
        facts.privileges.devices.clone_from(&self.devices);
        facts
    }
}
