//! The sections of an exercise: what they compile to, and what is refused with its line.

use std::collections::BTreeSet;
use std::fmt::Write as _;

use plumbline_contracts::{Action, Address, Entry, Plan, Snapshot};
use plumbline_projection::exercise_plans;
use plumbline_sdl::{Reader, Scenario};
use serde_json::{Value, json};

use crate::{errors, only, read};

const WORKFLOWS: &str = "
agents:
  analyst: {affiliations: [defenders], starting_assertions: [shell-seen], allowed_subnets: [lan]}
stories:
  day: {scripts: [incident]}
workflows:
  undo:
    start: over
    steps: {over: {type: end}}
  respond:
    start: both
    timeout: 2 min
    steps:
      both: {type: parallel, branches: [contain, watch], join: meet}
      contain: {type: retry, objective: remove-shell, max_attempts: 3, on_success: meet}
      watch: {type: objective, objective: keep-site-up, on_success: meet, compensate_with: undo}
      meet: {type: join, next: check}
      check: {type: decision, when: {steps: [{step: contain, outcomes: [succeeded]}]}, then: tidy, else: done}
      tidy: {type: call, workflow: undo, on_success: done}
      done: {type: end}
";

fn drill() -> String {
    [include_str!("../../../examples/drill/drill.sdl.yaml"), WORKFLOWS].concat()
}

#[track_caller]
fn edited(old: &str, new: &str) -> String {
    assert!(drill().contains(old), "the drill has no `{old}`");
    drill().replacen(old, new, 1)
}

fn payload(scenario: &Scenario, address: &str) -> Value {
    let mut resources = scenario.resources().exercise.iter();
    resources.find(|it| it.address.as_str() == address).unwrap().payload.to_value()
}

#[test]
fn a_mistake_gives_one_error_on_its_line() {
    let window = "window: {events: [alert]}";
    for (old, new, words) in [
        ("[remove-shell]", "[keep-evidence]", "in a cycle: `keep-evidence` -> `keep-evidence`"),
        ("[remove-shell]", "[remove-shel]", "did you mean `remove-shell`?"),
        ("workflow: undo", "workflow: respond", "cannot call or compensate with itself"),
        ("else: done", "else: both", "steps cannot loop"),
        ("else: done", "else: don", "did you mean `done`?"),
        ("else: done", "else: check2", "this workflow has no step"),
        (
            "      done:",
            "      lost: {type: end}\n      done:",
            "no path from the workflow's start",
        ),
        (
            "branches: [contain, watch]",
            "branches: [contain, watch, done]",
            "without passing this join",
        ),
        ("join: meet}", "join: meet, on_failure: meet}", "only a step in a branch of `both`"),
        ("{step: contain,", "{step: tidy,", "`tidy` may not have finished"),
        ("{step: contain,", "{step: meet,", "`meet` has no outcome"),
        ("[succeeded]", "[failed]", "use `succeeded` or `exhausted`"),
        ("max_attempts: 3, ", "", "a step of type `retry` needs `max_attempts`"),
        ("next: check", "next: check, then: done", "a step of type `join` has no `then`"),
        ("type: retry,", "type: retry, execution_mode: objective,", "only `scripted` steps"),
        ("timeout: 2 min", "timeout: 2 hrs", "must be a time"),
        ("timeout: 2 min", "timeout: 0", "a time from 1 s"),
        ("alert: 20 s", "alert: 4 min", "due at 240 s, outside its script's 0 s to 180 s"),
        ("speed: 1", "speed: 0", "a number above 0"),
        (window, "window: {events: [alarm]}", "not declared under `events`"),
        (window, "window: {steps: [respond.watch]}", "not one of the window's workflows"),
        (window, "window: {workflows: [undo], steps: [undo.watch]}", "`undo` has no step `watch`"),
        ("[shell-gone]", "[shell-seen]", "`shell-seen` is a precondition"),
        ("[shell-gone]", "[shell-gone], mode: at_least, threshold: 2", "cannot be met"),
        ("{assertions: [shell-seen]", "{assertions: [always-up]", "is not a precondition"),
        ("[nodes.web.services.http]", "[nodes.web.services.ssh]", "names nothing"),
        ("subjects: [nodes.web]", "subjects: [nodes.wbe]", "did you mean `nodes.web`?"),
        (
            "owner: defenders",
            "targets: [alert]\n    owner: defenders",
            "cannot be about `events.alert`",
        ),
        ("expected: true", "expected: 'true'", "must be true or false"),
        ("INTRUDER=mallory", "INTRUDER", "not a name with a value"),
        ("interval: 1", "interval: 1 s", "an integer from 1"),
        ("allowed_subnets: [lan]", "allowed_subnets: [web]", "name a switch"),
        ("name: drill", "execution_policy: {a: 1}\nname: drill", "in a scenario with an exercise"),
    ] {
        let line = drill().split(old).next().unwrap().matches('\n').count() + 1;
        assert_eq!(only(errors(&edited(old, new)), words).line, line, "{new}");
    }
}

#[test]
fn a_window_that_cannot_open_is_refused() {
    let unscheduled = edited(", alert: 20 s", "");
    only(errors(&unscheduled), "this window never opens");
    let within = unscheduled.replace("{events: [alert]}", "{stories: [day], events: [alert]}");
    only(errors(&within), "this event is in none of the window's scripts");
}

#[test]
fn a_name_that_two_sections_have_must_be_written_in_full() {
    let text = edited("subjects: [nodes.web]", "subjects: [web]");
    let proposition = payload(&read(&text), "evaluation.proposition.shell-is-served");
    assert_eq!(proposition["subject_addresses"], json!(["provision.node.web"]));
    let ambiguous = text.replace("  control:", "  web: {}\n  control:");
    only(errors(&ambiguous), "write `nodes.web` or `entities.web`");
}

#[test]
fn a_command_that_a_word_processor_has_changed_gets_a_warning() {
    assert!(read(&drill()).warnings().is_empty());
    let pasted = read(&edited("wget -q", "wget \u{2013}q"));
    assert!(pasted.warnings()[0].message.contains("a dash that is not `-`"));
}

#[test]
fn a_time_is_summed_exactly_and_rounded_up() {
    for (written, seconds) in [
        ("90", 90),
        ("1.5", 2),
        ("1m30", 90),
        ("0.1 min", 6),
        ("1 Hour + 1_000 ms", 3601),
        ("3 µs", 1),
        ("1.0000000001 s", 2),
        ("1mon", 2_592_000),
    ] {
        let workflow = payload(&read(&edited("2 min", written)), "orchestration.workflow.respond");
        assert_eq!(workflow["execution_contract"]["timeout_seconds"], seconds, "{written}");
    }
    for written in ["1:30", "-5", "min", ".5 s", "''", "true", "200 y", &"9".repeat(60)] {
        only(errors(&edited("2 min", written)), "must be a time");
    }
}

#[test]
fn evidence_that_a_log_does_not_give_stays_not_executed() {
    assert_eq!(read(&drill()).resources().not_executed, [""; 0]);
    for (old, new) in [("channel: log", "channel: packet_capture"), ("checksum", "signature")] {
        let scenario = read(&edited(old, new));
        assert_eq!(scenario.resources().not_executed, ["evidence_requirements"]);
        assert!(scenario.resources().remarks[0].contains("`readings`"));
    }
}

#[test]
fn an_agent_takes_the_role_of_its_only_team() {
    let scenario = read(&drill());
    let analyst = &scenario.resources().participants.agents["analyst"];
    assert_eq!(analyst.role.as_deref(), Some("blue"));
    assert_eq!(analyst.starting_assertions[0].as_str(), "evaluation.assertion.shell-seen");
}

#[test]
fn a_place_in_a_payload_leads_back_to_its_line() {
    let scenario = read(&drill());
    for (address, pointer, written) in [
        ("evaluation.condition.web.shell-on-site", "/spec/template/command", "command: test -e"),
        ("evaluation.condition.web.shell-on-site", "", "conditions: [shell-on-site"),
        ("orchestration.inject.plant-shell", "/spec/source", "source: plant-shell"),
        ("orchestration.inject-binding.web.plant-shell", "", "injects: [plant-shell]"),
        ("orchestration.workflow.respond", "/spec/steps/meet", "meet: {type: join"),
    ] {
        let problem = scenario.map().problem_at(&address.parse().unwrap(), pointer, "", "");
        assert!(problem.source_line.trim().starts_with(written), "{}", problem.source_line);
    }
}

#[test]
fn an_imported_exercise_refers_to_its_own_declarations() {
    let folder = tempfile::tempdir().unwrap();
    let module = "module: {id: a/drill, version: 1.0.0, exports: {objectives: [remove-shell]}}\n";
    std::fs::write(folder.path().join("part.yaml"), drill() + module).unwrap();
    let root = folder.path().join("root.yaml");
    std::fs::write(&root, "name: all\nimports: [{path: part.yaml, namespace: a}]\n").unwrap();
    let scenario = Reader::new().read_file(root).unwrap();
    let objective = payload(&scenario, "evaluation.objective.a.remove-shell");
    assert_eq!(
        objective["window_event_addresses"],
        json!(["orchestration.event.a.__private.alert"])
    );
    let proposition = payload(&scenario, "evaluation.proposition.a.__private.site-is-up");
    assert_eq!(proposition["subject_addresses"][0], "provision.node.a.__private.web.service.http");
}

/// What going from the drill to `text` changes, with the domains left off the addresses.
fn changes(text: &str, changed: &[&str]) -> Vec<String> {
    let mut snapshot = Snapshot::default();
    for resource in read(&drill()).into_parts().0.exercise {
        snapshot.entries.insert(resource.address.clone(), Entry::new(resource, "applied"));
    }
    let changed: BTreeSet<Address> = changed.iter().map(|it| it.parse().unwrap()).collect();
    let plans = exercise_plans(read(text).resources(), &snapshot, &changed).unwrap();
    for plan in &plans {
        let remaining = plan.operations.iter().filter(|it| it.action != Action::Delete);
        assert!(remaining.map(|it| it.address()).eq(&plan.startup_order));
    }
    let changes = plans.iter().flat_map(Plan::changes);
    changes
        .map(|it| format!("{} {}", it.action, it.address().as_str().split_once('.').unwrap().1))
        .collect()
}

#[test]
fn a_change_refreshes_what_follows_it_in_either_domain() {
    assert_eq!(changes(&drill(), &[]), [""; 0]);
    assert_eq!(
        changes(&edited("end_time: 3 min", "end_time: 4 min"), &[]),
        [
            "update objective.keep-site-up",
            "update workflow.respond",
            "update script.incident",
            "update story.day"
        ]
    );
    assert_eq!(
        changes(&drill(), &["provision.node.customer"]),
        ["update condition.customer.site-answers"]
    );
    assert_eq!(
        changes(&edited("  day:", "  night:"), &[]),
        ["create story.night", "delete story.day"]
    );
}

#[test]
fn a_workflow_that_is_too_long_or_too_tangled_is_refused() {
    let chain = |length: usize| {
        let mut text = drill() + "  long:\n    start: a0\n    steps:\n";
        for at in 0..length {
            let next = at + 1;
            let when = format!("{{steps: [{{step: a{at}, outcomes: [failed]}}]}}");
            writeln!(text, "      a{at}: {{type: call, workflow: undo, on_success: b{at}}}")
                .unwrap();
            writeln!(
                text,
                "      b{at}: {{type: decision, when: {when}, then: a{next}, else: a{next}}}"
            )
            .unwrap();
        }
        text + &format!("      a{length}: {{type: end}}\n")
    };
    read(&chain(100));
    only(errors(&chain(2_000)), "limit of 20,000,000 visits");
    only(errors(&chain(5_000)), "limit of 10,000 steps");
}
