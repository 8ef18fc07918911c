//! What the agent of an earlier release cannot report fails nothing, and is never called verified.

use plumbline_admission::{Subject, Verdict};
use plumbline_contracts::observed::Observed;

use crate::fixture::{admit, carry_out, challenge, empty, envelope};
use crate::witness::observe;

const TWO_NICS: &str = "
name: all
nodes:
  front: {type: switch}
  back: {type: switch}
  admin: {type: switch}
  app: {type: compute}
  ops: {type: compute}
infrastructure:
  front: {properties: {cidr: 10.0.1.0/24, gateway: 10.0.1.1}}
  back: {links: [admin], properties: {cidr: 10.0.2.0/24, gateway: 10.0.2.1}}
  admin: {properties: {cidr: 10.0.3.0/24, gateway: 10.0.3.1}}
  app: {links: [front, back]}
  ops: {links: [admin]}
";

#[test]
fn a_link_that_needs_a_route_is_unverified_until_the_agent_can_report_routes() {
    let plan = admit(TWO_NICS, &empty(&envelope())).unwrap();
    let accepted = carry_out(&plan);
    let mut seen = observe(plan.blueprint(), plan.secrets());
    seen.probes.values_mut().filter_map(Observed::value_mut).for_each(|it| it.reached = false);
    let report = accepted.state().verify(plan.secrets(), &challenge(), &seen).unwrap();
    assert!(report.passed(), "{report:#?}");
    assert_eq!(report.count(Verdict::Unverified), 2);
    let is_new = |it: &Subject| matches!(it, Subject::Mtu(_) | Subject::Name(_));
    assert!(!report.checks().iter().any(|check| is_new(&check.subject)));

    let app = seen.instances.value_mut().unwrap().get_mut("app").unwrap();
    app.guest.value_mut().unwrap().routes = Some([].into());
    let report = accepted.state().verify(plan.secrets(), &challenge(), &seen).unwrap();
    assert_eq!(report.failures().count(), 3, "the route, and a connection each way");
}
