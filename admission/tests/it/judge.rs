//! Each observed field, spoilt alone, fails exactly one check; and what is merely normal fails none.

use plumbline_admission::{CheckResults, Rule, Subject, Verdict};
use plumbline_contracts::envelope::Disclosure;
use plumbline_contracts::observed::*;
use plumbline_contracts::{Concern, Digest, Envelope, Secret, Secrets, Strength};

use crate::fixture::{
    PASSWORD, SCENARIO, admit, carry_out, challenge, empty, envelope, envelope_with, first_plan,
    set_claim,
};
use crate::witness::{hash, made, observe};

type Spoil = fn(&mut Observations);

fn web(seen: &mut Observations) -> &mut InstanceFacts {
    seen.instances.value_mut().unwrap().get_mut("web").unwrap()
}

pub(crate) fn guest(seen: &mut Observations) -> &mut GuestFacts {
    web(seen).guest.value_mut().unwrap()
}

pub(crate) fn fabric(seen: &mut Observations) -> &mut FabricFacts {
    seen.fabric.value_mut().unwrap()
}

fn lan(seen: &mut Observations) -> &mut NetworkFacts {
    fabric(seen).networks.get_mut("provision.network.lan").unwrap()
}

pub(crate) fn file<'a>(seen: &'a mut Observations, path: &str) -> &'a mut FileFacts {
    guest(seen).files.get_mut(path).unwrap().as_mut().unwrap()
}

fn user<'a>(seen: &'a mut Observations, name: &str) -> &'a mut AccountFacts {
    guest(seen).accounts.get_mut(name).unwrap().as_mut().unwrap()
}

fn probe(seen: &mut Observations, reached: bool) -> &mut ProbeFacts {
    seen.probes
        .values_mut()
        .filter_map(Observed::value_mut)
        .find(|facts| facts.reached == reached)
        .unwrap()
}

fn add_user(seen: &mut Observations, uid: u32, password: PasswordFacts, keys: &[&str]) {
    let keys = keys.iter().map(Digest::of).collect();
    let facts = made(|facts: &mut AccountFacts| {
        (facts.uid, facts.password, facts.keys) = (uid, password, keys)
    });
    guest(seen).accounts.insert("eve".parse().unwrap(), Some(facts));
}

/// A function that judges the scenario's honest observations after `spoil`.
fn judge_of(scenario: &str, envelope: &Envelope) -> impl Fn(Spoil) -> CheckResults + use<> {
    let plan = admit(scenario, &empty(envelope)).unwrap();
    let (accepted, honest) = (carry_out(&plan), observe(plan.blueprint(), plan.secrets()));
    move |spoil| {
        let mut seen = honest.clone();
        spoil(&mut seen);
        accepted.state().verify(plan.secrets(), &challenge(), &seen).unwrap()
    }
}

/// Each row is the start of a check's subject, a part of what it says was observed, and how to make it fail.
#[track_caller]
fn each_breaks(rule: Rule, rows: &[(&str, &str, Spoil)]) {
    let judge = judge_of(SCENARIO, &envelope());
    for (subject, observed, spoil) in rows {
        let report = judge(*spoil);
        let failures: Vec<_> = report.failures().collect();
        let [check] = failures[..] else { panic!("{subject}, {observed}: {failures:#?}") };
        assert!(
            check.rule == Some(rule)
                && check.subject.to_string().starts_with(subject)
                && check.observed.contains(observed),
            "{check:#?}"
        );
        assert!(!report.passed() && check.verdict != Verdict::Verified);
    }
}

#[test]
fn honest_observations_verify_every_check() {
    let report = judge_of(SCENARIO, &envelope())(|_| {});
    assert_eq!((report.passed(), report.count(Verdict::Verified)), (true, report.checks().len()));
    let on_web = |subject: &str| {
        let check = report.checks().iter().find(|c| {
            c.subject.to_string() == subject
                && c.instance.as_ref().is_some_and(|name| name.as_str() == "web")
        });
        check
            .map(|check| (check.concern.unwrap(), check.expected.as_str(), check.observed.as_str()))
            .unwrap()
    };
    assert_eq!(on_web("OS"), (Concern::OperatingSystem, "linux debian 12", "linux debian 12"));
    assert_eq!(on_web("image").1, &Digest::of("base").as_str()[..19]);
    assert_eq!(on_web("rules").1, "deny in tcp 22");
    assert_eq!(on_web("file /etc/conf").0, Concern::FeatureBinding);
    assert_eq!(
        on_web("file /root/flag"),
        (Concern::ContentPlacement, "its secret text, 0600 root", "its secret text, 0600 root")
    );
    assert_eq!(on_web("file /srv/data").1, "a folder, 0755 root");
    assert!(on_web("file /etc/motd").1.starts_with("sha256:"));
    assert!(
        on_web("account alice").2.ends_with("its password; its keys")
            && on_web("account bob").2.ends_with("no password; disabled")
    );
    let connections =
        report.checks().iter().filter(|check| check.subject.to_string().starts_with("connection"));
    assert!(
        connections.clone().count() > 1
            && connections.clone().all(|check| check.expected == check.observed)
    );
}

#[test]
fn a_value_that_differs_is_o2() {
    each_breaks(
        Rule::O2,
        &[
            ("switch", "down", |seen| lan(seen).up = false),
            ("gateway", "none", |seen| lan(seen).gateways.clear()),
            ("links", "wan", |seen| {
                _ = lan(seen).links.insert("provision.network.wan".parse().unwrap())
            }),
            ("way out", "open", |seen| lan(seen).egress = true),
            ("rules", "none", |seen| lan(seen).rules.clear()),
            ("rules", "23", |seen| {
                _ = fabric(seen).instance_rules.get_mut("web").unwrap()[0].ports.insert(23)
            }),
            ("rules", "udp 69", |seen| {
                let rules = lan(seen).rules.clone();
                fabric(seen).instance_rules.insert("db".parse().unwrap(), rules);
            }),
            ("containment", "a foreign link", |seen| {
                fabric(seen).faults.push("a foreign link".into())
            }),
            ("machine", "paused", |seen| {
                (web(seen).machine.power, web(seen).guest) =
                    (Observed::by_daemon(PowerState::Paused), Observed::default())
            }),
            ("substrate", "container", |seen| {
                web(seen).machine.substrate = Observed::by_daemon("container".into())
            }),
            ("architecture", "i686", |seen| {
                web(seen).machine.architecture = Observed::by_daemon("i686".into())
            }),
            ("RAM", "511 MiB", |seen| web(seen).machine.memory_mib = Observed::by_daemon(511)),
            ("CPUs", "1", |seen| web(seen).machine.cpus = Observed::by_daemon(1)),
            ("image", "appliance", |seen| {
                web(seen).machine.boot = Observed::by_daemon(BootFacts::Appliance)
            }),
            ("NICs", "none", |seen| web(seen).machine.macs.value_mut().unwrap().clear()),
            ("OS", "freebsd", |seen| guest(seen).os.as_mut().unwrap().family = "freebsd".into()),
            ("OS", "ubuntu", |seen| {
                guest(seen).os.as_mut().unwrap().distribution = "ubuntu".into()
            }),
            ("OS", "121", |seen| guest(seen).os.as_mut().unwrap().version = "121".into()),
            ("architecture inside", "i686", |seen| guest(seen).architecture = Some("i686".into())),
            ("RAM inside", "447", |seen| guest(seen).memory_mib = Some(447)),
            ("RAM inside", "513", |seen| guest(seen).memory_mib = Some(513)),
            ("CPUs inside", "1", |seen| guest(seen).cpus = Some(1)),
            ("host name", r"\u{1b}[2J", |seen| guest(seen).hostname = Some("\x1b[2J".into())),
            ("host name", "x…", |seen| guest(seen).hostname = Some("x".repeat(9999))),
            ("host name", "[secret]", |seen| guest(seen).hostname = Some(PASSWORD.into())),
            ("address on lan", "10.0.0.9", |seen| {
                _ = guest(seen)
                    .interfaces
                    .values_mut()
                    .next()
                    .unwrap()
                    .insert("10.0.0.9/24".parse().unwrap())
            }),
            ("default route", "none", |seen| guest(seen).default_routes.clear()),
            ("name db", "none", |seen| guest(seen).lookups.get_mut("db").unwrap().clear()),
            ("name db", "10.0.0.9", |seen| {
                _ = guest(seen).lookups.get_mut("db").unwrap().insert([10, 0, 0, 9].into())
            }),
            ("file /etc/motd", "sha256:", |seen| {
                file(seen, "/etc/motd").kind = FileKind::File(Digest::of("other"))
            }),
            ("file /etc/motd", "neither", |seen| file(seen, "/etc/motd").kind = FileKind::Other),
            ("file /etc/motd", "0666", |seen| file(seen, "/etc/motd").mode = 0o666),
            ("file /etc/motd", "eve", |seen| file(seen, "/etc/motd").owner = "eve".into()),
            ("file /root/flag", "other text", |seen| {
                file(seen, "/root/flag").kind = FileKind::File(Digest::of("other"))
            }),
            ("account alice", "groups none", |seen| user(seen, "alice").groups.clear()),
            ("account alice", "/bin/sh", |seen| user(seen, "alice").shell = "/bin/sh".into()),
            ("account alice", "/tmp", |seen| user(seen, "alice").home = "/tmp".into()),
            ("account alice", "another password", |seen| {
                user(seen, "alice").password = hash("other")
            }),
            ("account alice", "another password", |seen| {
                user(seen, "alice").password = PasswordFacts::Hash(Secret::new(format!(
                    "$6$rounds=999999999$salt${}",
                    ".".repeat(86)
                )));
            }),
            ("account alice", "no password", |seen| {
                user(seen, "alice").password = PasswordFacts::Locked
            }),
            ("account alice", "empty password", |seen| {
                user(seen, "alice").password = PasswordFacts::Empty
            }),
            ("account alice", "other keys", |seen| user(seen, "alice").keys.clear()),
            ("account bob", "another password", |seen| user(seen, "bob").password = hash(PASSWORD)),
            ("account bob", "no password", |seen| user(seen, "bob").disabled = false),
            ("package nginx", "1.22", |seen| {
                _ = guest(seen).packages.insert("nginx".into(), Some("1.22".into()))
            }),
            ("mount /data", "read-only", |seen| {
                guest(seen).mounts.get_mut("/data").unwrap().read_only = true
            }),
            ("volume", "retained", |seen| {
                seen.volumes.value_mut().unwrap().values_mut().next().unwrap().retained = true
            }),
            ("connection", "no answer", |seen| probe(seen, true).reached = false),
            ("connection", "passes", |seen| probe(seen, false).reached = true),
            ("connection", "did not count the packet", |seen| {
                probe(seen, false).counters_moved = ["another".to_owned()].into()
            }),
        ],
    );
}

#[test]
fn what_is_missing_or_was_not_looked_at_is_o1() {
    each_breaks(
        Rule::O1,
        &[
            ("machine", "missing", |seen| drop(seen.instances.value_mut().unwrap().remove("web"))),
            ("port on lan", "missing", |seen| _ = lan(seen).ports.remove("web")),
            ("CPUs", "the daemon is gone", |seen| {
                web(seen).machine.cpus = Observed::NotObserved("the daemon is gone".into())
            }),
            ("CPUs inside", "not reported", |seen| guest(seen).cpus = None),
            ("OS", "not reported", |seen| guest(seen).os = None),
            ("address on lan", "missing", |seen| guest(seen).interfaces.clear()),
            ("listener 80/tcp", "nothing listens", |seen| guest(seen).listeners.clear()),
            ("file /etc/motd", "missing", |seen| {
                *guest(seen).files.get_mut("/etc/motd").unwrap() = None
            }),
            ("file /etc/motd", "not reported", |seen| drop(guest(seen).files.remove("/etc/motd"))),
            ("account bob", "missing", |seen| *guest(seen).accounts.get_mut("bob").unwrap() = None),
            ("package nginx", "missing", |seen| {
                drop(guest(seen).packages.insert("nginx".into(), None))
            }),
            ("mount /data", "missing", |seen| guest(seen).mounts.clear()),
            ("volume", "missing", |seen| seen.volumes.value_mut().unwrap().clear()),
            ("connection", "nothing listened", |seen| probe(seen, false).listening = false),
            ("connection", "not reported", |seen| drop(seen.probes.pop_first())),
        ],
    );
    let judge = judge_of(SCENARIO, &envelope());
    assert!(!judge(|seen| seen.probes.clear()).passed());
    assert_eq!(
        judge(|seen| guest(seen).os = None).failures().next().unwrap().observed,
        "not reported"
    );
    assert!(
        judge(|seen| seen.fabric = Observed::Absent(Strength::Daemon))
            .failures()
            .any(|check| check.subject.to_string() == "containment")
    );
}

#[test]
fn what_is_not_planned_is_o3() {
    each_breaks(
        Rule::O3,
        &[
            ("machine rogue", "exists", |seen| {
                drop(
                    seen.instances
                        .value_mut()
                        .unwrap()
                        .insert("rogue".parse().unwrap(), made(|_| {})),
                )
            }),
            ("switch a.b", "exists", |seen| {
                drop(fabric(seen).networks.insert("a.b".parse().unwrap(), made(|_| {})))
            }),
            ("port of rogue", "exists", |seen| {
                _ = lan(seen).ports.insert("rogue".parse().unwrap())
            }),
            ("volume a.b", "exists", |seen| {
                _ = seen.volumes.value_mut().unwrap().insert("a.b".parse().unwrap(), made(|_| {}))
            }),
            ("object a disk", "exists", |seen| seen.strays.push("a disk".into())),
            ("file /old", "exists", |seen| {
                drop(guest(seen).files.insert("/old".parse().unwrap(), Some(made(|_| {}))))
            }),
            ("mount /old", "exists", |seen| {
                drop(guest(seen).mounts.insert("/old".parse().unwrap(), made(|_| {})))
            }),
            ("account eve", "exists", |seen| add_user(seen, 1000, PasswordFacts::Locked, &[])),
            ("account eve", "exists", |seen| add_user(seen, 0, PasswordFacts::Empty, &[])),
            ("account eve", "exists", |seen| add_user(seen, 0, PasswordFacts::Locked, &["a key"])),
        ],
    );
}

#[test]
fn what_is_weak_or_stale_is_o4() {
    each_breaks(
        Rule::O4,
        &[
            ("the host's answer", "another request", |seen| seen.challenge = None),
            ("the guest's answer", "another request", |seen| {
                guest(seen).challenge = Some([2; 16].into())
            }),
            ("CPUs", "only driver-reported", |seen| {
                web(seen).machine.cpus = Observed::Value(2, Strength::Driver)
            }),
            ("connection", "only daemon-observed", |seen| {
                let first = seen.probes.values_mut().next().unwrap();
                *first = Observed::by_daemon(first.value().unwrap().clone());
            }),
        ],
    );
}

#[test]
fn what_is_normal_is_not_divergence() {
    let judge = judge_of(SCENARIO, &envelope());
    let normal: [Spoil; 9] = [
        |seen| guest(seen).memory_mib = Some(448),
        |seen| guest(seen).os.as_mut().unwrap().version = "12.4".into(),
        |seen| drop(guest(seen).packages.insert("nginx".into(), Some("1:1.2-3".into()))),
        |seen| _ = user(seen, "alice").groups.insert("alice".into()),
        |seen| add_user(seen, 999, PasswordFacts::Locked, &[]),
        |seen| drop(guest(seen).files.insert("/old".parse().unwrap(), None)),
        |seen| {
            drop(guest(seen).files.insert(
                "/old".parse().unwrap(),
                Some(made(|file: &mut FileFacts| file.kind = FileKind::Directory)),
            ))
        },
        |seen| {
            _ = seen.volumes.value_mut().unwrap().insert(
                "a.b".parse().unwrap(),
                made(|volume: &mut VolumeFacts| volume.retained = true),
            )
        },
        |seen| drop(fabric(seen).instance_rules.remove("db")),
    ];
    for (i, spoil) in normal.into_iter().enumerate() {
        assert_eq!(judge(spoil).failures().next(), None, "row {i}");
    }
    let plain = "name: p\nnodes: {l2: {type: switch}, web: {type: compute}}\ninfrastructure: {l2: {}, web: {links: [l2]}}";
    let own_address = |seen: &mut Observations| {
        _ = guest(seen)
            .interfaces
            .values_mut()
            .next()
            .unwrap()
            .insert("10.9.9.9/8".parse().unwrap())
    };
    assert!(judge_of(plain, &envelope())(own_address).passed());
}

#[test]
fn an_empty_range_must_be_seen_to_be_empty() {
    let judge = judge_of("name: nothing", &envelope());
    assert!(judge(|_| {}).passed());
    assert!(judge(|seen| seen.instances = Observed::Absent(Strength::Daemon)).passed());
    assert!(!judge(|seen| seen.fabric = Observed::by_daemon(FabricFacts::default())).passed());
    assert!(!judge(|seen| seen.volumes = Observed::default()).passed());
    let rogue = judge(|seen| {
        drop(seen.instances.value_mut().unwrap().insert("rogue".parse().unwrap(), made(|_| {})))
    });
    assert!(
        !rogue.checks().iter().any(|check| check.subject.to_string() == "other machines"),
        "it cannot also say that there is none"
    );

    let without_volumes = judge_of(
        "name: nothing",
        &envelope_with(|configuration, _| {
            configuration.supported_content_types = vec!["file".into()]
        }),
    );
    assert!(without_volumes(|seen| seen.volumes = Observed::default()).passed());
    assert!(
        !without_volumes(|seen| _ =
            seen.volumes.value_mut().unwrap().insert("a.b".parse().unwrap(), made(|_| {})))
        .passed()
    );
}

#[test]
fn a_guest_need_not_confirm_what_the_envelope_claims_only_of_the_host() {
    let modest = envelope_with(|_, claims| {
        for concern in [Concern::ResourceAllocation, Concern::Acl, Concern::Service] {
            set_claim(claims, Disclosure::realized(concern, Strength::Daemon, "host"));
        }
    });
    let judge = judge_of(SCENARIO, &modest);
    assert!(judge(|seen| (guest(seen).cpus, seen.probes) = (None, Default::default())).passed());
    assert!(!judge(|seen| guest(seen).cpus = Some(9)).passed(), "but what it does say counts");
    assert!(!judge(|seen| probe(seen, false).reached = true).passed());
    assert!(
        judge(|seen| web(seen).guest = Observed::default())
            .failures()
            .any(|check| check.subject.to_string().starts_with("listener"))
    );
}

#[test]
fn what_is_only_described_is_never_counted_as_verified() {
    let report = judge_of(
        SCENARIO,
        &envelope().describing_only([Concern::OperatingSystem]).unwrap(),
    )(|seen| guest(seen).os = None);
    let unverified: Vec<_> =
        report.checks().iter().filter(|check| check.verdict == Verdict::Unverified).collect();
    assert!(
        report.passed()
            && matches!(unverified[..], [check] if check.subject.to_string() == "its operating system")
    );
    assert!(!report.checks().iter().any(|check| check.subject.to_string() == "OS"));
}

#[test]
fn a_lost_secret_leaves_its_checks_unverified() {
    let plan = first_plan();
    let report = carry_out(&plan)
        .state()
        .verify(&Secrets::new(), &challenge(), &observe(plan.blueprint(), plan.secrets()))
        .unwrap();
    let failures: Vec<_> =
        report.failures().map(|check| (check.subject.to_string(), check.verdict)).collect();
    assert_eq!(
        failures,
        [
            ("account alice".into(), Verdict::Unverified),
            ("file /root/flag".into(), Verdict::Unverified)
        ]
    );
}

#[test]
fn an_account_that_was_not_looked_at_is_not_blamed_on_the_vault() {
    let report = judge_of(SCENARIO, &envelope())(|seen| drop(guest(seen).accounts.remove("alice")));
    assert_eq!(
        report.failures().map(|it| it.observed.as_str()).collect::<Vec<_>>(),
        ["not reported"]
    );
}

#[test]
fn a_failure_is_told_in_one_plain_sentence() {
    let judge = judge_of(SCENARIO, &envelope());
    let rows: [(Spoil, &str); 5] = [
        (|seen| guest(seen).listeners.clear(), "nothing listens on port 80/tcp on web"),
        (|seen| drop(seen.instances.value_mut().unwrap().remove("web")), "machine web is missing"),
        (|seen| guest(seen).os = None, "OS on web could not be checked: not reported"),
        (|seen| seen.strays.push("a disk".into()), "object a disk exists, but is not in the plan"),
        (|seen| lan(seen).up = false, "switch: expected up, observed down"),
    ];
    for (spoil, sentence) in rows {
        assert_eq!(
            judge(spoil).failures().map(ToString::to_string).collect::<Vec<_>>(),
            [sentence]
        );
    }
}

#[test]
fn a_subject_is_stored_as_its_text_and_read_back_as_the_same_variant() {
    let report = judge_of(SCENARIO, &envelope())(|_| {});
    let mut variants = std::collections::HashSet::new();
    for subject in report.checks().iter().map(|check| &check.subject) {
        let json = serde_json::to_value(subject).unwrap();
        assert_eq!(json, subject.to_string());
        assert_eq!(serde_json::from_value::<Subject>(json).unwrap(), *subject);
        variants.insert(std::mem::discriminant(subject));
    }
    assert_eq!(variants.len(), 8, "the scenario must have a subject of each kind");
}

#[test]
fn a_path_from_a_guest_cannot_reorder_a_terminal_line() {
    let report = judge_of(SCENARIO, &envelope())(|seen| {
        guest(seen).files.insert("/a\u{202e}b".parse().unwrap(), Some(made(|_| {})));
    });
    assert_eq!(report.failures().next().unwrap().subject.to_string(), r"file /a\u{202e}b");
}
