//! The two control planes, each a child process on loopback, and one HTTP client for both.

use std::io::{BufRead, Write};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use ureq::Agent;
use ureq::http::Response;

use super::context::{Bench, Piped};
use crate::shell::Run;

const PATIENCE: Duration = Duration::from_secs(60);

/// A running control plane. It is ended when this is dropped.
pub(super) struct Plane {
    process: Piped,
    url: String,
    token: String,
}

/// One connection to one range.
pub(super) struct Caller {
    agent: Agent,
    base: String,
    bearer: String,
    /// How many operations it has had carried out.
    pub(super) done: u32,
}

impl Plane {
    pub(super) fn raes(bench: &Bench<'_>) -> Result<Self> {
        let token = "a-token-for-a-throwaway-store";
        let mut serve = Command::new(&bench.python);
        serve.arg("-B").arg(bench.repo.root.join("xtask/python/raes_serve.py"));
        Self::start(serve.arg(bench.folder.join("raes")).arg(token), token)
    }

    pub(super) fn plumbline(bench: &Bench<'_>, name: &str, backend: &str) -> Result<Self> {
        let plumbline = |words: &str| {
            let mut command = bench.command(name, &format!("--backend {backend} {words}"));
            let kept = ["PATH", "PLUMBLINE_KERNEL", "PLUMBLINE_BUSYBOX"];
            let kept = std::env::vars_os().filter(|(key, _)| kept.iter().any(|kept| key == kept));
            command.env_clear().envs(kept).current_dir(bench.folder);
            command
        };
        let token = plumbline("token create bench --role operator").read()?;
        Self::start(&mut plumbline("serve --listen 127.0.0.1:0"), token.trim())
    }

    fn start(command: &mut Command, token: &str) -> Result<Self> {
        let process = Piped::start(command)?;
        let mut plane = Self { process, url: String::new(), token: token.to_owned() };
        plane.url = plane.line()?;
        Ok(plane)
    }

    fn line(&mut self) -> Result<String> {
        let mut line = String::new();
        ensure!(self.process.output.read_line(&mut line)? > 0, "the server has ended");
        Ok(line.trim().to_owned())
    }

    /// RAES plans in its own process, which its driver offers on stdin.
    pub(super) fn plan_in_process(&mut self, scenario: &str) -> Result<String> {
        writeln!(self.process.input, "{}", json!(scenario))?;
        self.line()
    }

    pub(super) fn pid(&self) -> u32 {
        self.process.pid()
    }

    /// The variables with which the command line turns to it.
    pub(super) fn variables(&self) -> [(&str, &str); 2] {
        [("PLUMBLINE_SERVER", &self.url), ("PLUMBLINE_TOKEN", &self.token)]
    }

    /// A caller of the range at `prefix`, which is empty for the one at the root.
    pub(super) fn caller(&self, prefix: &str) -> Caller {
        let config = Agent::config_builder().proxy(None).http_status_as_error(false);
        Caller {
            agent: config.timeout_global(Some(PATIENCE)).build().into(),
            base: format!("{}{prefix}", self.url),
            bearer: format!("Bearer {}", self.token),
            done: 0,
        }
    }
}

impl Caller {
    /// One node, with another number of processors than the last operation left it.
    pub(super) fn next_scenario(&self) -> String {
        let cpus = 1 + self.done % 2;
        format!(
            "name: one\nnodes:\n  web: {{type: compute, resources: {{ram: 1 GiB, cpu: {cpus}}}}}\n"
        )
    }

    /// Plans the next one-node operation and has it carried out. Only the latter is timed.
    pub(super) fn operate(&mut self) -> Result<Duration> {
        let plan = self.plan(&self.next_scenario())?;
        self.submit(&plan)
    }

    pub(super) fn plan(&self, scenario: &str) -> Result<String> {
        #[derive(Deserialize)]
        struct Planned {
            plan: Box<RawValue>,
        }
        let files = json!({"main.sdl.yaml": {"text": scenario}});
        let request = json!({"scenario": "main.sdl.yaml", "files": files, "reveal": true});
        let planned: Planned = serde_json::from_str(&self.post("plans", &request.to_string())?)?;
        Ok(planned.plan.get().to_owned())
    }

    /// Times a submission, and then makes sure that it changed something.
    pub(super) fn submit(&mut self, plan: &str) -> Result<Duration> {
        let started = Instant::now();
        let receipt = self.post("operations/provisioning", plan)?;
        let took = started.elapsed();
        let receipt: Value = serde_json::from_str(&receipt)?;
        ensure!(receipt["accepted"] == true, "an operation was refused: {receipt}");
        let id = receipt["operation_id"].as_str().context("the receipt names no operation")?;
        let status = self.get(&format!("operations/{id}"))?;
        ensure!(
            status["state"] == "succeeded" && status["changed_addresses"][0].is_string(),
            "an operation did not do its work: {status}"
        );
        self.done += 1;
        Ok(took)
    }

    pub(super) fn get(&self, path: &str) -> Result<Value> {
        let request = self.agent.get(format!("{}/{path}", self.base));
        Ok(serde_json::from_str(&body(request.header("authorization", &self.bearer).call()?)?)?)
    }

    pub(super) fn delete(&self, path: &str) -> Result<()> {
        let request = self.agent.delete(format!("{}/{path}", self.base));
        body(request.header("authorization", &self.bearer).call()?).map(drop)
    }

    pub(super) fn post(&self, path: &str, json: &str) -> Result<String> {
        let request = self.agent.post(format!("{}/{path}", self.base));
        let request = request.header("authorization", &self.bearer);
        body(request.content_type("application/json").send(json)?)
    }
}

fn body(mut response: Response<ureq::Body>) -> Result<String> {
    let text = response.body_mut().with_config().limit(u64::MAX).read_to_string()?;
    ensure!(response.status().is_success(), "the server answered {}: {text}", response.status());
    Ok(text)
}
