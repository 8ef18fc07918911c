//! What becomes of each field of a `runtime` inventory, on each kind of machine.

use plumbline_contracts::{Address, Concern, Digest, Inputs, Part, Payload, ResourceType};
use plumbline_projection::{
    Allocations, Blueprint, Body, Fault, Impact, Item, Node, NoteKind, Placement, Reading, Settings,
};
use serde_json::{Value, json};

use crate::resources;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Machine {
    Appliance,
    Disk,
    Container,
    ContainerVm,
}

use Machine::{Appliance, Container, ContainerVm, Disk};

const SCENARIO: &str = "
name: s
nodes:
  web: {type: compute, source: base, resources: {ram: 1 GiB, cpu: 1}, services: [{name: http, port: 80}]}
content:
  page: {type: file, target: web, path: /srv/page, text: hi}
accounts:
  ann: {username: ann, node: web, shell: /bin/sh}
";

/// The inventory goes straight into the payload, as in a plan that was made elsewhere.
fn try_with(
    machine: Machine,
    runtime: &Value,
    settings: Settings,
) -> Result<Blueprint, Vec<Fault>> {
    let source = if machine == Appliance { "" } else { "source: base, " };
    let mut resources = resources(&SCENARIO.replace("source: base, ", source)).resources;
    let node = resources.iter_mut().find(|it| it.resource_type == ResourceType::Node).unwrap();
    let mut payload = node.payload.to_value();
    payload["spec"]["node"]["runtime"] = runtime.clone();
    node.payload = Payload::new(&payload).unwrap();
    let mut inputs = Inputs::default();
    for (id, credential) in node.redact().unwrap() {
        let plumbline_contracts::Credential::Value(secret) = credential else { unreachable!() };
        assert!(!node.payload.as_str().contains("hidden"));
        inputs.secrets.insert(id, Digest::of(secret.expose()));
    }
    let web: Address = node.address.clone();
    inputs.images.insert(web.clone(), Digest::of("base"));
    inputs.container_images.extend(matches!(machine, Container | ContainerVm).then_some(web));
    let mut settings = settings;
    settings.containers = machine == Container;
    Reading::of(&resources)?.blueprint(&inputs, &Allocations::default(), &settings)
}

fn with(machine: Machine, runtime: &Value) -> Blueprint {
    try_with(machine, runtime, Settings::default()).unwrap()
}

fn node(blueprint: &Blueprint) -> &Node {
    &blueprint.instances["web"].node
}

fn notes(blueprint: &Blueprint, kind: NoteKind) -> Vec<&str> {
    let notes = blueprint.notes.iter().filter(|it| it.kind == kind);
    notes.map(|it| it.text.as_str()).filter(|text| text.starts_with("`runtime")).collect()
}

/// One letter for each of its notes: Realized, Verified, Substituted, Described, or X for refused.
fn letters(blueprint: &Blueprint) -> String {
    let notes = blueprint.notes.iter().filter(|note| note.text.starts_with("`runtime"));
    let letters = notes.map(|note| match note.kind {
        NoteKind::Realized => 'R',
        NoteKind::Verified => 'V',
        NoteKind::Substituted => 'S',
        _ if note.text.contains("refused") => 'X',
        _ => 'D',
    });
    letters.collect()
}

fn route(path: &str, more: Value) -> Value {
    let mut route = json!({"path": path, "methods": ["GET"], "responses": [{"status_code": 200}]});
    route.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    route
}

#[test]
fn each_field_has_a_verdict_for_each_kind_of_machine_and_only_a_description_needs_consent() {
    let cases = json!([
        ["D R R R", {"packages": [{"manager": "apt", "name": "sudo", "version": "*"}]}],
        ["D D D D", {"packages": [{"manager": "pip", "name": "flask", "version": "3"}]}],
        ["R R R R", {"filesystem_inventory": [{"path": "/data", "entry_type": "directory"}]}],
        ["D R R R", {"filesystem_inventory": [{"path": "/var/log/a", "mode": "0640"}]}],
        ["R R R R", {"local_identity": {"users": [{"username": "bob", "uid": 0}]}}],
        ["D R R R", {"local_identity": {"sudo_rules": [{"principal": "ann", "commands": ["ALL"]}]}}],
        ["D D D D", {"local_identity": {"sudo_rules": [{"principal": "ann", "commands": ["/a\nb"]}]}}],
        ["D R D D", {"service_manager_units": [{"unit_name": "a.service", "main_pid": 7}]}],
        ["D D R R", {"environment": [{"name": "A", "value": "hidden"}]}],
        ["D D D D", {"environment": [{"name": "A", "value_classification": "redacted"}]}],
        ["D D R R", {"container": {"command": ["run"], "privileged": false}}],
        ["X X X X", {"container": {"privileged": true}}],
        ["DX DX DX DX", {"container": {"namespaces": {"pid": "host", "ipc": "private"}}}],
        ["D D R R", {"mounts": [{"target": "/tmp", "source_kind": "tmpfs"}]}],
        ["X X X X", {"mounts": [{"target": "/host", "source": "/", "source_kind": "bind"}]}],
        ["D D R R", {"linux_capabilities": {"drop": ["CAP_KILL"]}}],
        ["D D X R", {"linux_capabilities": {"add": ["CAP_SYS_ADMIN"]}}],
        ["D D RX R", {"linux_capabilities": {"add": ["CAP_SYS_ADMIN", "CAP_KILL"]}}],
        ["D D R R", {"operational_policy": {"restart": "unless_stopped"}}],
        ["D D R R", {"network": {"hostname": "front"}}],
        ["X X X X", {"network": {"published_ports": [{"container_port": 80}]}}],
        ["DX DX DX DX", {"local_control_interfaces": [{"path": "/s", "bind_source": "/s"}]}],
        ["S V V V", {"applications": [{"service": "http", "routes": [route("/", json!({}))]}]}],
        ["S VD VD VD", {"applications": [{"service": "http", "protocol": "https"}]}],
        ["S V V V", {"service_listeners": [{"port": 53, "protocol": "udp"}]}],
        ["D D D D", {"mail_services": [{"description": "all that it says"}]}],
        ["D D D D", {"a_field_of_a_later_release": 1}],
        ["   ", {"container": {"privileged": false, "description": "x"}, "packages": []}],
    ]);
    let mut strict = Settings::default();
    strict.refused.insert(Part::Runtime);
    for case in cases.as_array().unwrap() {
        let verdicts = case[0].as_str().unwrap().split(' ');
        for (machine, verdict) in
            [Appliance, Disk, Container, ContainerVm].into_iter().zip(verdicts)
        {
            assert_eq!(letters(&with(machine, &case[1])), verdict, "{machine:?}: {case}");
            let is_refused = try_with(machine, &case[1], strict.clone()).is_err();
            assert_eq!(is_refused, verdict.contains(['D', 'X']), "{machine:?}: {case}");
        }
    }
}

#[test]
fn what_is_refused_is_never_built() {
    let runtime = json!({
        "container": {"privileged": true, "devices": [{"host_path": "/dev/sda"}]},
        "linux_capabilities": {"add": ["SYS_ADMIN"]},
        "mounts": [{"target": "/host", "source": "/", "source_kind": "bind"}],
        "network": {"published_ports": [{"container_port": 80, "host_port": 80}]},
    });
    assert_eq!(node(&with(Container, &runtime)), node(&with(Container, &json!({}))));
}

#[test]
fn only_a_literal_get_with_a_status_is_asked_and_the_rest_of_an_application_is_described() {
    let routes = [
        route("/a", json!({"methods": ["GET", "POST"], "new_key": 1})),
        route("/b", json!({"methods": ["DELETE"]})),
        route("/c/<id>", json!({})),
        route("/d", json!({"auth_required": true})),
        route("/e", json!({"responses": []})),
        route("/f HTTP/1.1\r\n", json!({})),
    ];
    let application = json!({"service": "http", "base_path": "/app", "routes": routes});
    let blueprint = with(Disk, &json!({"applications": [application]}));
    let asked: Vec<_> =
        node(&blueprint).http_routes.iter().map(|it| (it.port, &*it.path)).collect();
    assert_eq!(asked, [(80, "/app/a")]);
    assert_eq!(
        notes(&blueprint, NoteKind::OnlyDescribed),
        [
            "`runtime.applications` (`routes.new_key`, methods other than GET, routes that declare no status, \
          routes that need a login or a parameter, routes whose path has a placeholder)"
        ]
    );
}

#[test]
fn content_and_accounts_take_on_what_the_inventory_says_of_them_unless_it_contradicts_them() {
    let runtime = json!({
        "filesystem_inventory": [{"path": "/srv/page", "owner_user": "ann", "mode": "0600"}],
        "local_identity": {
            "users": [{"username": "ann", "supplemental_groups": ["adm"]}],
            "groups": [{"name": "ops", "members": ["ann"]}],
            "sudo_rules": [{"principal": "ops", "principal_kind": "group", "run_as_users": ["root"],
                "commands": ["/bin/a -b", "/bin/c"], "nopasswd": true}],
        },
    });
    let blueprint = with(Disk, &runtime);
    let placed = node(&blueprint).placements.iter().filter_map(|placement| match placement {
        Placement::Account(it) => Some(json!(it.groups)),
        Placement::File(it) => {
            let Body::Text(text) = &it.body else { unreachable!() };
            Some(json!([format!("{:o} {}", it.mode, it.owner), text]))
        }
        _ => None,
    });
    let rule = "%ops ALL=(root) NOPASSWD: /bin/a -b, /bin/c\n";
    assert_eq!(
        Value::from_iter(placed),
        json!([["adm", "ops"], ["600 ann", "hi"], ["440 root", rule]])
    );
    for contradiction in [
        json!({"filesystem_inventory": [{"path": "/srv/page", "presence": "expected_absent"}]}),
        json!({"filesystem_inventory": [{"path": "/a"}, {"path": "/a/"}]}),
        json!({"local_identity": {"users": [{"username": "ann", "shell": "/bin/zsh"}]}}),
    ] {
        let faults = try_with(Disk, &contradiction, Settings::default()).unwrap_err();
        assert_eq!(faults[0].hint, "change one of the two");
    }
}

#[test]
fn a_change_costs_no_more_than_it_must() {
    let paths = |mode: &str| json!({"filesystem_inventory": [{"path": "/a", "mode": mode}]});
    let variable = |value: &str, kind: &str| json!({"environment": [{"name": "A", "value": value, "value_classification": kind}]});
    for (before, after, impact) in [
        (json!({}), json!({"mail_services": [{"x": 1}]}), None),
        (paths("0600"), paths("0644"), Some(Impact::InPlace)),
        (variable("1", "plain"), variable("2", "plain"), Some(Impact::RestartWorkload)),
        (variable("hidden", "other"), variable("hidden2", "other"), Some(Impact::RestartWorkload)),
    ] {
        let impacts = with(Container, &after).impacts(&with(Container, &before));
        assert_eq!(impacts.get("web").copied(), impact, "{after}");
    }
    let address = |paths: Value| {
        let blueprint = with(Disk, &json!({"filesystem_inventory": paths}));
        let is_it = |item: &Item| matches!(item, Item::Path(it) if it.path.as_str() == "/a");
        node(&blueprint).entries().find(|it| is_it(&it.item)).unwrap().address.clone()
    };
    assert_eq!(address(json!([{"path": "/a"}])), address(json!([{"path": "/b"}, {"path": "/a"}])));
}

#[test]
fn where_features_are_described_the_whole_inventory_is_as_in_the_first_release() {
    let mut settings = Settings::default();
    settings.described.insert(Concern::FeatureBinding);
    let runtime = json!({"local_identity": {"users": [{"username": "ann", "shell": "/bin/zsh"}]}});
    let blueprint = try_with(Container, &runtime, settings).unwrap();
    assert!(!node(&blueprint).has_inventory());
    assert!(blueprint.notes.iter().any(|note| note.text == "its `runtime` inventory"));
}
