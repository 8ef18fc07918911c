//! The checks of a `runtime` inventory, and what an apply may do about its drift.

use plumbline_admission::{AdmittedPlan, Baseline, CheckResults, Proposal, Verdict};
use plumbline_contracts::Digest;
use plumbline_contracts::net::Protocol;
use plumbline_contracts::observed::{
    GroupFacts, InventoryFacts, Observations, PathFacts, UnitFacts, UserFacts,
};

use crate::fixture::{admit, challenge, empty, envelope};
use crate::witness::observe;

const SCENARIO: &str = "
name: all
nodes:
  web:
    type: compute
    source: base
    services: [{name: http, port: 80}]
    runtime:
      packages: [{manager: apt, name: nginx, version: '*'}]
      filesystem_inventory:
        - {path: /a, entry_type: file, owner_user: ann, gid: 4, mode: '0640', size: 2, digest_algorithm: sha256,
           content_digest: 8f434346648f6b96df89dda901c5176b10a6d83961dd3c1ac88b59b2dc327aa4}
        - {path: /b, presence: expected_absent}
      local_identity:
        users: [{username: ann, uid: 2001, supplemental_groups: [adm], locked: true, no_login: true}]
        groups: [{name: adm, gid: 4, members: [ann]}]
      service_manager_units: [{unit_id: n, unit_name: nginx.service, enabled_state: enabled, active_state: active}]
      service_listeners: [{service_listener_id: s, address: 127.0.0.1, port: 81, scope: loopback_only}]
      applications:
        - application_id: site
          service: http
          routes: [{route_id: top, path: /, methods: [GET], responses: [{status_code: 200}, {status_code: 302}]}]
";

fn as_stated() -> InventoryFacts {
    let mut file = PathFacts::default();
    file.kind = "file".into();
    file.owner = (2001, "ann".into());
    file.group = (4, "adm".into());
    file.mode = 0o640;
    file.size = 2;
    file.digest = Some(Digest::of("hi"));
    let mut user = UserFacts::default();
    user.uid = 2001;
    user.groups = ["adm".into(), "other".into()].into();
    user.shell = "/bin/false".into();
    user.is_locked = true;
    let mut group = GroupFacts::default();
    group.gid = 4;
    group.members = ["ann".into()].into();
    let mut unit = UnitFacts::default();
    unit.enabled = "enabled".into();
    unit.active = "active".into();

    let mut facts = InventoryFacts::default();
    facts.package_manager = Some("apt".into());
    facts.paths = [("/a".into(), Some(file)), ("/b".into(), None)].into();
    facts.users.insert("ann".into(), Some(user));
    facts.groups.insert("adm".into(), Some(group));
    facts.units.insert("nginx.service".into(), Ok(unit));
    facts.sockets.insert((Protocol::Tcp, "127.0.0.1:81".parse().unwrap()));
    facts.statuses.insert((80, "/".into()), Ok(302));
    facts
}

fn seen(plan: &AdmittedPlan, inventory: Option<InventoryFacts>) -> Observations {
    let mut seen = observe(plan.blueprint(), plan.secrets());
    let web = seen.instances.value_mut().unwrap().get_mut("web").unwrap();
    web.guest.value_mut().unwrap().inventory = inventory.map(Box::new);
    seen
}

/// The accepted range, and a report on it.
fn report(inventory: Option<InventoryFacts>) -> (Baseline, CheckResults) {
    let plan = admit(SCENARIO, &empty(&envelope())).unwrap();
    let candidate = plan.review(Proposal::of(&plan)).unwrap();
    let accepted = candidate.admit(&challenge(), &seen(&plan, Some(as_stated()))).unwrap();
    let report = accepted.state().verify(plan.secrets(), &challenge(), &seen(&plan, inventory));
    (accepted.state().clone(), report.unwrap())
}

fn file(facts: &mut InventoryFacts) -> &mut PathFacts {
    facts.paths.get_mut("/a").unwrap().as_mut().unwrap()
}

fn user(facts: &mut InventoryFacts) -> &mut UserFacts {
    facts.users.get_mut("ann").unwrap().as_mut().unwrap()
}

fn group(facts: &mut InventoryFacts) -> &mut GroupFacts {
    facts.groups.get_mut("adm").unwrap().as_mut().unwrap()
}

fn unit(facts: &mut InventoryFacts) -> &mut UnitFacts {
    facts.units.get_mut("nginx.service").unwrap().as_mut().unwrap()
}

#[test]
fn each_stated_fact_fails_its_own_check_when_it_is_not_so() {
    type Spoil = fn(&mut InventoryFacts);
    let cases: [(&str, Spoil); 22] = [
        ("package nginx", |it| it.package_manager = Some("dnf".into())),
        ("path /a", |it| drop(it.paths.insert("/a".into(), None))),
        ("path /a", |it| file(it).kind = "symlink".into()),
        ("path /a", |it| file(it).owner.1 = "root".into()),
        ("path /a", |it| file(it).group.0 = 0),
        ("path /a", |it| file(it).mode = 0o4640),
        ("path /a", |it| file(it).size = 3),
        ("path /a", |it| file(it).digest = None),
        ("path /b", |it| drop(it.paths.insert("/b".into(), Some(PathFacts::default())))),
        ("path /b", |it| drop(it.paths.remove("/b"))),
        ("user ann", |it| user(it).uid = 0),
        ("user ann", |it| user(it).groups.clear()),
        ("user ann", |it| user(it).is_locked = false),
        ("user ann", |it| user(it).shell = "/bin/sh".into()),
        ("group adm", |it| group(it).gid = 5),
        ("group adm", |it| group(it).members.clear()),
        ("unit nginx.service", |it| unit(it).active = "failed".into()),
        ("unit nginx.service", |it| unit(it).enabled = "disabled".into()),
        ("socket 81/tcp", |it| it.sockets.clear()),
        ("socket 81/tcp", |it| _ = it.sockets.insert((Protocol::Tcp, "[::]:81".parse().unwrap()))),
        ("GET :80/", |it| drop(it.statuses.insert((80, "/".into()), Ok(500)))),
        ("GET :80/", |it| it.statuses.clear()),
    ];
    for (subject, spoil) in cases {
        let mut facts = as_stated();
        spoil(&mut facts);
        let (_, report) = report(Some(facts));
        let failed: Vec<_> = report.failures().map(|check| check.subject.to_string()).collect();
        assert_eq!(failed, [subject]);
    }
}

#[test]
fn an_agent_that_knows_no_inventories_verifies_nothing_of_one() {
    let (_, report) = report(None);
    assert_eq!(report.failures().count(), 8);
    for check in report.failures() {
        assert_eq!(check.verdict, Verdict::Unverified);
        assert!(check.observed.contains("replace the machine"), "{check}");
    }
}

#[test]
fn in_an_entered_range_only_the_entry_that_drifted_is_repaired_and_that_is_an_edit() {
    let mut facts = as_stated();
    file(&mut facts).mode = 0o666;
    let (baseline, drift) = report(Some(facts));
    let drifted = &drift.failures().next().unwrap().address;
    let web = "web".parse().unwrap();
    let plan = |scenario: &str, repair| {
        let plan = admit(scenario, &baseline).unwrap().with_drift(&drift, repair);
        plan.confined(&drift, &Default::default())
    };

    let repairing = plan(SCENARIO, true);
    let edits: Vec<_> = repairing.edits().iter().map(|edit| edit.subject.to_string()).collect();
    assert_eq!(edits, ["path /a"]);
    assert!(!repairing.spared(&web).contains(drifted));
    assert_eq!(repairing.spared(&web).len(), 5, "the other entries, and the package");

    assert!(plan(SCENARIO, false).spared(&web).contains(drifted));
    assert!(plan(&SCENARIO.replace("2001", "2002"), false).spared(&web).contains(drifted));
    assert!(!plan(&SCENARIO.replace("0640", "0600"), false).spared(&web).contains(drifted));
}

#[test]
fn in_an_entered_range_a_new_entry_that_sets_something_is_an_edit() {
    let (baseline, _) = report(Some(as_stated()));
    let more =
        "- {path: /c, mode: '0700'}\n        - {path: /d, entry_type: file}\n        - {path: /b";
    let mut plan = admit(&SCENARIO.replace("- {path: /b", more), &baseline).unwrap();
    let mut seen = seen(&plan, Some(as_stated()));
    plan.take_occupants(&mut seen);
    let edits = plan.edits().iter().map(|edit| (edit.subject.to_string(), edit.seen));
    assert_eq!(Vec::from_iter(edits), [("path /c".to_owned(), false)]);
}

#[test]
fn a_digest_that_could_not_be_taken_is_not_called_another() {
    let verdict = |digest| {
        let mut facts = as_stated();
        file(&mut facts).digest = digest;
        report(Some(facts)).1.failures().next().unwrap().verdict
    };
    assert_eq!(verdict(None), Verdict::Unverified);
    assert_eq!(verdict(Some(Digest::of("ho"))), Verdict::Diverged);
}
