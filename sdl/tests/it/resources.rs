//! What a valid scenario becomes. The interop lane compares far more of this with RAES itself.

use plumbline_contracts::authority::{Mode, Source};
use serde_json::json;

use crate::{dependencies, payload, read, resource};

pub(crate) const LAB: &str = "\
name: lab
nodes:
  lan: {type: switch}
  dc: {type: compute, os: windows}
  db: {type: compute, os: other}
  web:
    type: Compute
    architecture: amd64
    source: debian
    resources: {ram: 1.5 GB, cpu: '2'}
    roles: {admin: root}
    features: {nginx: admin, site: ''}
    services: [{name: http, port: 80}]
infrastructure:
  lan: {properties: {cidr: 10.0.0.7/24, gateway: 10.0.0.1, internal: yes}}
  db: 2
  web: {links: [lan], dependencies: [db, lan], properties: [{lan: 10.0.0.9}], acls: [{from_net: lan}]}
features:
  nginx: {type: service}
  site: {type: configuration, dependencies: [nginx]}
content:
  flag: {type: file, target: web, path: /flag, sensitive: true, text_from: {generated_artifact: token, output: out}}
accounts:
  admin: {username: admin, node: dc}
  svc:
    username: svc
    node: web
    domain_ref: corp
    credential_bindings:
      - credential_id: login
        purpose: primary-authentication
        auth_method: password
        material: {classification: operator_secret, reference_id: ops.svc}
generated_artifacts:
  token:
    generator: random_value
    lifecycle: reuse_valid
    regeneration_scope: once
    random_value: {alphabet: hex_lower, length: 32}
    provenance: flag
    outputs: [{name: out, path: out.txt, sensitivity: secret}]
persistent_volumes:
  data:
    lifecycle: retain
    access_mode: read_write_once
    consumers: [{node: nodes.web, mount_destination: /data, access_mode: read_write}]
    ordering_dependencies: [token]
identity_domains:
  corp: {profile: active_directory, dns_name: corp.example, netbios_name: CORP, authority_account_ref: admin}
relationships:
  controls: {type: domain_controller_for, source: dc, target: corp, domain_controller: {}}
  joins: {type: joins_domain, source: web, target: corp, domain_join: {controller_refs: [dc]}}
realization:
  default: closed
  scopes: [{field_pointer: /nodes/db, posture: open}, {field_pointer: /nodes/db/os_version, posture: unspecified}]
  constraints: [{field_pointer: /nodes/db, concern: compute-substrate, posture: open}]
";

#[test]
fn payloads_have_their_defaults_and_one_spelling() {
    let scenario = read(LAB);
    assert_eq!(scenario.warnings(), []);
    assert_eq!(
        payload(&scenario, "node.web")["spec"]["node"],
        json!({
            "type": "compute", "description": "", "os": null, "os_distribution": null, "os_version": "",
            "architecture": "x86_64", "resources": {"ram": 1_500_000_000, "cpu": 2},
            "source": {"name": "debian", "version": "*", "build": null, "artifact_requirement": null},
            "features": {"nginx": "admin", "site": ""}, "conditions": {}, "injects": {},
            "roles": {"admin": {"username": "root", "entities": []}},
            "services": [{"name": "http", "port": 80, "protocol": "tcp", "description": ""}],
            "asset_value": null, "endpoint_persona": null, "runtime": null,
        })
    );
    let subnet = &payload(&scenario, "network.lan")["spec"]["infrastructure"]["properties"];
    assert_eq!(*subnet, json!({"cidr": "10.0.0.7/24", "gateway": "10.0.0.1", "internal": true}));
    assert_eq!(payload(&scenario, "node.db")["count"], 2);
    assert_eq!(payload(&scenario, "node.dc")["count"], json!(null));
    assert_eq!(payload(&scenario, "persistent-volume.data")["spec"]["consumers"][0]["node"], "web");
}

#[test]
fn dependencies_are_in_the_order_written_without_repeats() {
    let scenario = read(LAB);
    for (address, wanted) in [
        ("node.web", &["node.db", "network.lan", "domain-controller.corp.dc"][..]),
        ("feature.web.site", &["node.web", "feature.web.nginx"]),
        ("content.flag", &["node.web", "generated-artifact.token"]),
        ("account.admin", &["node.dc", "domain-controller.corp.dc"]),
        ("domain-controller.corp.dc", &["node.dc"]),
        ("persistent-volume.data", &["generated-artifact.token"]),
    ] {
        assert_eq!(dependencies(&scenario, address), wanted, "{address}");
    }
    assert_eq!(resource(scenario.resources(), "persistent-volume.data").refresh_dependencies, []);
}

#[test]
fn the_narrowest_scope_that_takes_a_side_governs_what_is_left_out() {
    let scenario = read(LAB);
    let authority = &scenario.resources().authority;
    assert_eq!(authority.rows().count(), 4 * 68 + 1 + 5 + 2);
    for (path, mode, source, scope) in [
        ("nodes.web.type", Mode::Exact, Source::AuthoredLeaf, "#/nodes/web/type"),
        ("nodes.web.os", Mode::Closed, Source::AuthoredScope, "#/"),
        ("nodes.db.os", Mode::Open, Source::AuthoredLeaf, "#/nodes/db/os"),
        ("nodes.db.os_version", Mode::Open, Source::AuthoredScope, "#/nodes/db"),
    ] {
        let (subject, grant) =
            authority.rows().find(|(s, grant)| grant.field_path(s) == path).unwrap();
        assert_eq!((grant.mode, grant.source), (mode, source), "{path}");
        assert_eq!(grant.governing_scope(subject).unwrap(), scope);
    }
}

#[test]
fn a_runtime_inventory_gets_its_defaults_and_an_exact_row() {
    let scenario = read(
        "name: a\nnodes:\n  pod: {type: compute}\n  side:\n    type: compute\n    runtime:\n      \
         container: {privileged: yes, command: serve, namespaces: {network: {target_node_ref: nodes.pod}}}\n",
    );
    let container = &payload(&scenario, "node.side")["spec"]["node"]["runtime"]["container"];
    assert_eq!(container["privileged"], true);
    assert_eq!(container["command"], json!(["serve"]));
    assert_eq!(container["dns"], json!([]));
    assert_eq!(container["namespaces"]["network"], json!({"target_node_ref": "nodes.pod"}));
    assert_eq!(dependencies(&scenario, "node.side"), ["node.pod"]);
    let rows = scenario.resources().authority.rows();
    let exact = rows.filter(|(_, grant)| grant.mode == Mode::Exact && grant.document.is_none());
    let kinds: Vec<&str> = exact.map(|(_, grant)| &*grant.kind).collect();
    assert_eq!(
        kinds,
        [
            "runtime-container-command",
            "runtime-container-namespaces",
            "runtime-container-privileged"
        ]
    );
}

#[test]
fn sections_that_nothing_executes_are_listed() {
    assert_eq!(read(LAB).resources().not_executed, [""; 0]);
    let text = LAB.replace(
        "relationships:",
        "relationships:\n  uses: {type: trusts, source: web, target: db}",
    );
    let scenario =
        read(&format!("{text}clocks: {{win: {{}}}}\nevents: {{}}\nexecution_policy: {{a: 1}}\n"));
    assert_eq!(scenario.resources().not_executed, ["relationships", "clocks", "execution_policy"]);
}
