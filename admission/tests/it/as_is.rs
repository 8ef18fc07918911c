//! What a reset or a fork must show of a range that was saved as it was.

use plumbline_admission::{AdmittedPlan, Drift};
use plumbline_contracts::envelope::Disclosure;
use plumbline_contracts::observed::Observations;
use plumbline_contracts::{Concern, Envelope, Strength};

use crate::drift::{deface, drifted, tolerates};
use crate::fixture::{SCENARIO, admit, envelope, envelope_with, set_claim};
use crate::judge::{fabric, file, guest};

type Spoil = fn(&mut Observations);

fn nothing(_: &mut Observations) {}

fn stop_the_service(seen: &mut Observations) {
    guest(seen).listeners.clear();
}

fn drop_the_rules(seen: &mut Observations) {
    fabric(seen).instance_rules.clear();
}

/// The plan of a reset to what a backend with `envelope` saved between two observations.
fn reset(before: Spoil, after: Spoil, envelope: &Envelope) -> AdmittedPlan {
    let (baseline, _, before) = drifted(before);
    let mut plan = admit(SCENARIO, &baseline).unwrap();
    plan.restore_as_is(&Drift::between(&before, &drifted(after).2, envelope));
    plan
}

#[test]
fn drift_that_came_or_went_during_the_save_may_be_there_or_not() {
    for (before, after) in [(deface as Spoil, nothing as Spoil), (nothing, deface)] {
        let plan = reset(before, after, &envelope());
        assert!(tolerates(&plan, deface) && tolerates(&plan, nothing));
        assert!(!tolerates(&plan, |seen| file(seen, "/root/flag").mode = 0o666));
    }
    assert!(!tolerates(&reset(deface, deface, &envelope()), nothing));
}

#[test]
fn a_dead_service_may_come_alive_only_in_a_container() {
    let containers = envelope_with(|_, claims| {
        let substrate = "operating-system-container";
        set_claim(
            claims,
            Disclosure::realized(Concern::ComputeSubstrate, Strength::Daemon, substrate),
        );
    });
    for (envelope, may_be_alive) in [(envelope(), false), (containers, true)] {
        let plan = reset(stop_the_service, stop_the_service, &envelope);
        assert!(tolerates(&plan, stop_the_service));
        assert_eq!(tolerates(&plan, nothing), may_be_alive);
    }
}

#[test]
fn neither_the_rules_nor_a_guest_that_the_save_silenced_is_saved() {
    let plan = reset(drop_the_rules, drop_the_rules, &envelope());
    assert!(tolerates(&plan, nothing) && !tolerates(&plan, drop_the_rules));

    let (baseline, _, before) = drifted(nothing);
    let mut save = admit(SCENARIO, &baseline).unwrap();
    save.save_as_is(&before);
    assert!(tolerates(&save, deface) && !tolerates(&save, drop_the_rules));
    assert!(!tolerates(&save, |seen| guest(seen).challenge = None));
}
