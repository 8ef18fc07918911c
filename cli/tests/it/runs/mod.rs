//! `run` and `runs`.

mod containers;
mod guests;

use std::fs::{self, File};
use std::process::{Child, Command};

use serde_json::{Value, json};

use crate::server::eventually;
use crate::user::{PAIR, Ran, User};

/// A scenario with one machine, `pc`, which has the user `alice` and a flag. JSON is YAML too.
struct Drill(Value);

impl Drill {
    fn new() -> Self {
        Self(json!({
            "name": "drill",
            "nodes": {"pc": {
                "type": "compute",
                "resources": {"ram": "128 MiB", "cpu": 1},
                "roles": {"admin": "root", "staff": "alice", "ghost": "nobody-here"},
            }},
            "accounts": {"alice": {"username": "alice", "node": "pc"}},
            "generated_artifacts": {"flag": {
                "generator": "random_value",
                "lifecycle": "reuse_valid",
                "regeneration_scope": "once",
                "provenance": "the flag",
                "random_value": {"alphabet": "hex_lower", "length": 32},
                "outputs": [{"name": "value", "path": "flag.txt", "sensitivity": "secret"}],
            }},
            "content": {
                "note": {"type": "file", "target": "pc", "path": "/note", "text": "planned"},
                "prize": {
                    "type": "file", "target": "pc", "path": "/flag", "sensitive": true,
                    "text_from": {"generated_artifact": "flag", "output": "value"},
                },
            },
            "entities": {"team": {"role": "blue"}},
            "evidence_requirements": {"readings": {
                "source_refs": ["nodes.pc"], "scope": "the readings", "channel": "log",
                "boundary_kind": "assertion_evaluation", "sensitivity": "plain", "redaction": "none",
                "integrity": "checksum", "retention": "run_lifetime", "loss_disclosure": "required",
            }},
            "scripts": {"day": {"start_time": 0, "end_time": 1, "speed": 1, "events": {"dawn": 0}}},
            "events": {"dawn": {"injects": []}},
        }))
    }

    /// Adds a condition, and an objective of the same name that `predicate` holds of it.
    fn probe(&mut self, name: &str, role: &str, mut condition: Value, mut predicate: Value) {
        condition["proposition"] = name.into();
        if condition["source"].is_null() {
            condition["interval"] = 1.into();
        }
        predicate["property"] = name.into();
        predicate["semantic_ref"] = format!("urn:test:{name}").into();
        self.0["conditions"][name] = condition;
        self.0["nodes"]["pc"]["conditions"][name] = role.into();
        self.0["propositions"][name] = json!({
            "description": name, "subjects": ["nodes.pc"], "basis": "observed_state",
            "predicate": predicate, "evidence_requirements": ["readings"],
        });
        self.0["assertions"][name] = json!({"proposition": name, "role": "postcondition"});
        self.0["objectives"][name] = json!({"owner": "team", "success": {"assertions": [name]}});
    }

    fn check(&mut self, name: &str, command: &str) {
        self.probe(name, "admin", json!({"command": command}), json!({"kind": "presence"}));
    }

    /// Adds an inject that is due at once. No file of its source is executable.
    fn inject(&mut self, user: &User, name: &str, role: &str, file: &str, text: &str) {
        user.write(&format!("sources/{name}/{file}"), text);
        self.0["injects"][name] = json!({"source": name, "environment": ["WORD=two words"]});
        self.0["nodes"]["pc"]["injects"][name] = role.into();
        self.0["events"]["dawn"]["injects"].as_array_mut().unwrap().push(name.into());
    }

    /// One that lasts until somebody makes `/tmp/done`. Its inject counts its starts, and waits while `/tmp/hold` exists.
    fn patient(user: &User) -> Self {
        let mut drill = Self::new();
        drill.check("up", "true");
        drill.check("done", "test -e /tmp/done");
        let script = "#!/bin/sh\nid -un >> /tmp/starts\nwhile [ -e /tmp/hold ]; do sleep 1; done\n";
        drill.inject(user, "count", "staff", "run", script);
        let end = json!({"type": "end"});
        drill.0["workflows"] = json!({
            "main": {
                "start": "look",
                "compensation": {"mode": "automatic", "on": ["cancelled"]},
                "steps": {
                    "look": {"type": "objective", "objective": "up", "on_success": "wait", "compensate_with": "undo"},
                    "wait": {"type": "retry", "objective": "done", "max_attempts": 900, "on_success": "end"},
                    "end": end,
                },
            },
            "undo": {
                "start": "look",
                "steps": {"look": {"type": "objective", "objective": "up", "on_success": "end"}, "end": end},
            },
        });
        drill
    }

    fn write(&self, user: &User) {
        user.write("drill.sdl.yaml", format!("{:#}", self.0));
    }
}

/// A `run` in the background, whose output is in a file. It is killed when dropped.
struct Running<'a> {
    user: &'a User,
    process: Child,
    name: String,
}

impl<'a> Running<'a> {
    fn start(user: &'a User, mut command: Command) -> Self {
        let name = format!("run-{}", fs::read_dir(user.path("")).unwrap().count());
        let output = |stream| File::create(user.path(&format!("{name}.{stream}"))).unwrap();
        let process = command.stdout(output("out")).stderr(output("err")).spawn().unwrap();
        Self { user, process, name }
    }

    fn text(&self, stream: &str) -> String {
        fs::read_to_string(self.user.path(&format!("{}.{stream}", self.name))).unwrap()
    }

    #[track_caller]
    fn until_it_tells(mut self, text: &str) -> Self {
        eventually(text, || {
            let has_ended = self.process.try_wait().unwrap().is_some();
            let has_told = self.text("err").contains(text);
            assert!(has_told || !has_ended, "no `{text}`:\n{}", self.text("err"));
            has_told
        });
        self
    }

    /// Waits until the patient drill has nothing left to do but wait.
    #[track_caller]
    fn until_it_waits(self) -> Self {
        self.until_it_tells("objective done: missed")
    }

    fn ends(mut self) -> Ran {
        eventually("the run ends", || self.process.try_wait().unwrap().is_some());
        let status = self.process.wait().unwrap().code();
        Ran { status, stdout: self.text("out"), stderr: self.text("err") }
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// The member of `run[list]` that has this name.
#[track_caller]
fn named<'a>(run: &'a Value, list: &str, name: &str) -> &'a Value {
    let found = run[list].as_array().unwrap().iter().find(|it| it["name"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {:#}", run[list]))
}

/// What the snapshot says of an objective.
fn recorded(snapshot: &Ran, objective: &str) -> Value {
    snapshot.json()["evaluation_results"][format!("evaluation.objective.{objective}")].clone()
}

#[test]
fn what_cannot_be_run_or_read_is_refused_by_name() {
    let user = User::simulating();
    user.run("run lab").exits(1).tells("there is no range `lab`");
    user.run("runs lab").exits(1).tells("there is no range `lab`");
    user.write("pair.sdl.yaml", PAIR);
    user.ok("apply pair.sdl.yaml");
    user.run("run pair").exits(1).tells("is a simulation");
    user.run("run pair --cancel").exits(1).tells("`pair` has no run");
    user.run("runs pair 3").exits(1).tells("`pair` has no run 3");
    assert_eq!(user.ok("runs pair --json").json(), json!([]));
    user.run("run pair --detach").exits(2).tells("needs `--server`");
    for bad in ["run pair --speed 0", "run pair --speed nan", "runs pair first", "runs pair --csv"]
    {
        user.run(bad).exits(2);
    }
}
