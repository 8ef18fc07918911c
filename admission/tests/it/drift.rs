//! Repairs, drift that is left alone, and restarts that were asked for.

use plumbline_admission::{AdmittedPlan, Baseline, CheckResults, Proposal, Rule, Subject};
use plumbline_contracts::observed::{Observations, Observed, PowerState};
use plumbline_contracts::{InstanceName, Secrets};
use plumbline_projection::Impact;

use crate::fixture::{
    SCENARIO, admit, broken, carry_out, challenge, envelope, first_plan, request, target_of,
};
use crate::judge::{fabric, file, guest};
use crate::witness::observe;

const MOTD: &str = "provision.content.motd";

fn web() -> InstanceName {
    "web".parse().unwrap()
}

pub(crate) fn deface(seen: &mut Observations) {
    file(seen, "/etc/motd").mode = 0o666;
}

/// The accepted range, its secrets, and a report on it after `spoil`.
pub(crate) fn drifted(spoil: fn(&mut Observations)) -> (Baseline, Secrets, CheckResults) {
    let plan = first_plan();
    let (baseline, mut seen) =
        (carry_out(&plan).state().clone(), observe(plan.blueprint(), plan.secrets()));
    spoil(&mut seen);
    let report = baseline.verify(plan.secrets(), &challenge(), &seen).unwrap();
    (baseline, plan.secrets().clone(), report)
}

pub(crate) fn tolerates(plan: &AdmittedPlan, spoil: fn(&mut Observations)) -> bool {
    let mut seen = observe(plan.blueprint(), plan.secrets());
    spoil(&mut seen);
    plan.review(Proposal::of(plan)).unwrap().admit(&challenge(), &seen).is_ok()
}

#[test]
fn drift_is_a_repair_that_must_be_seen_to_be_made() {
    let (baseline, _, report) = drifted(deface);
    let plan = admit(SCENARIO, &baseline).unwrap().with_drift(&report, true);
    assert_eq!(
        plan.repairs().iter().map(|check| check.address.as_str()).collect::<Vec<_>>(),
        [MOTD]
    );
    assert!(
        plan.spared(&web()).is_empty() && plan.impacts().is_empty() && !tolerates(&plan, deface)
    );
    assert_eq!(plan.previous(), plan.blueprint());
}

#[test]
fn drift_that_is_left_alone_excuses_nothing_else() {
    let (baseline, _, report) = drifted(deface);
    let plan = admit(SCENARIO, &baseline).unwrap().with_drift(&report, false);
    assert!(
        plan.repairs().is_empty() && plan.spared(&web()).contains(MOTD) && tolerates(&plan, deface)
    );
    assert!(!tolerates(&plan, |seen| file(seen, "/root/flag").mode = 0o666));
}

#[test]
fn only_a_folder_that_the_machine_had_may_have_another_owner_and_mode() {
    let plan = first_plan();
    fn theirs(seen: &mut Observations, path: &str, was_there: bool) {
        let found = file(seen, path);
        found.mode = 0o700;
        found.owner = "postgres".into();
        found.was_there = was_there;
    }
    assert!(tolerates(&plan, |seen| theirs(seen, "/srv/data", true)));
    assert!(!tolerates(&plan, |seen| theirs(seen, "/srv/data", false)));
    assert!(!tolerates(&plan, |seen| theirs(seen, "/etc/motd", true)));
}

#[test]
fn drift_is_not_left_in_what_the_plan_changes() {
    let (baseline, _, report) = drifted(deface);
    let without =
        SCENARIO.lines().filter(|line| !line.contains("motd")).collect::<Vec<_>>().join("\n");
    for edited in [SCENARIO.replace("text: hello", "text: bye"), without] {
        assert!(
            admit(&edited, &baseline).unwrap().with_drift(&report, false).spared(&web()).is_empty()
        );
    }
    let restarted =
        admit(&SCENARIO.replace("512 MiB", "1 GiB"), &baseline).unwrap().with_drift(&report, false);
    assert_eq!((restarted.impacts()[&web()], restarted.spared(&web()).len()), (Impact::Restart, 1));

    let mut other_image = request(&SCENARIO.replace("512 MiB", "1 GiB"), &baseline);
    other_image
        .inputs
        .images
        .values_mut()
        .for_each(|digest| *digest = plumbline_contracts::Digest::of("newer"));
    let replaced =
        target_of(&envelope()).admit(&baseline, other_image).unwrap().with_drift(&report, false);
    assert_eq!((replaced.impacts()[&web()], replaced.spared(&web()).len()), (Impact::Replace, 0));
}

#[test]
fn drift_in_the_rules_is_never_left_alone() {
    let both = |seen: &mut Observations| {
        (fabric(seen).instance_rules, guest(seen).listeners) = Default::default()
    };
    let (baseline, _, report) = drifted(both);
    let plan = admit(SCENARIO, &baseline).unwrap().with_drift(&report, false);
    assert_eq!(
        plan.repairs().iter().map(|check| check.subject.to_string()).collect::<Vec<_>>(),
        ["rules"]
    );
    assert!(tolerates(&plan, |seen| guest(seen).listeners.clear()) && !tolerates(&plan, both));

    let (baseline, _, report) = drifted(|seen| fabric(seen).faults.push("a foreign link".into()));
    assert_eq!(admit(SCENARIO, &baseline).unwrap().with_drift(&report, false).repairs().len(), 1);
}

#[test]
fn a_restart_mends_the_machine_and_keeps_what_is_on_its_disk() {
    let (baseline, secrets, _) = drifted(deface);
    let target = target_of(&envelope());
    let renew = |name: &str, impact| {
        target.admit_renewal(&baseline, secrets.clone(), &name.parse().unwrap(), impact)
    };
    let plan = renew("web", Impact::Restart).unwrap();
    assert_eq!(
        (plan.renewal(&web()), plan.renewal(&"db".parse().unwrap())),
        (Some(Impact::Restart), None)
    );
    assert!(plan.spared(&web()).contains(MOTD) && plan.spares_settings(&web()));
    assert!(!tolerates(&plan, |seen| guest(seen).listeners.clear()));
    assert!(tolerates(&plan, |seen| file(seen, "/root/flag").mode = 0o666));
    assert_eq!(carry_out(&plan).state().stored(), baseline.stored());
    let of_another = renew("db", Impact::Replace).unwrap();
    assert!(of_another.passes_over(&web()) && !of_another.passes_over(&"db".parse().unwrap()));
    assert!(tolerates(&of_another, |seen| guest(seen).listeners.clear()));
    assert_eq!(broken(renew("ghost", Impact::Restart)).0, Rule::P3);
    assert_eq!(broken(renew("web", Impact::Delete)).0, Rule::P3);
}

#[test]
fn what_a_participant_could_have_caused_is_left_alone_whoever_saw_it() {
    let stopped: fn(&mut Observations) = |seen| {
        let web = seen.instances.value_mut().unwrap().get_mut("web").unwrap();
        web.machine.power = Observed::by_daemon(PowerState::Stopped);
    };
    let leftover: fn(&mut Observations) =
        |seen| drop(guest(seen).files.insert("/old".parse().unwrap(), Some(Default::default())));
    for spoil in [stopped, leftover] {
        let (baseline, _, report) = drifted(spoil);
        let plan = admit(SCENARIO, &baseline).unwrap().with_drift(&report, false);
        assert!(!report.passed() && plan.repairs().is_empty(), "{:#?}", plan.repairs());
    }
}

fn motd() -> Subject {
    Subject::File("/etc/motd".parse().unwrap())
}

fn edits(plan: &AdmittedPlan) -> Vec<(Subject, bool)> {
    plan.edits().iter().map(|edit| (edit.subject.clone(), edit.seen)).collect()
}

#[test]
fn a_confined_plan_lists_each_edit_that_it_overwrites_and_touches_no_other() {
    let (baseline, secrets, report) = drifted(deface);
    let plan = admit(SCENARIO, &baseline).unwrap().with_drift(&report, true);
    let plan = plan.confined(&report, &secrets);
    assert_eq!(edits(&plan), [(motd(), true)]);
    assert!(!tolerates(&plan, deface));
    // This edit was made after the plan, so nobody has consented to its loss.
    assert!(plan.spared(&web()).contains("provision.content.flag"));
}

#[test]
fn a_change_of_a_file_costs_no_edit_unless_the_machine_cannot_show_it() {
    let stopped: fn(&mut Observations) = |seen| {
        let web = seen.instances.value_mut().unwrap().get_mut("web").unwrap();
        web.machine.power = Observed::by_daemon(PowerState::Stopped);
        web.guest = Observed::default();
    };
    let untouched: fn(&mut Observations) = |_| ();
    for (spoil, expected) in [(untouched, vec![]), (stopped, vec![(motd(), false)])] {
        let (baseline, secrets, report) = drifted(spoil);
        let plan = admit(&SCENARIO.replace("text: hello", "text: bye"), &baseline).unwrap();
        assert_eq!(edits(&plan.with_drift(&report, true).confined(&report, &secrets)), expected);
    }
}
