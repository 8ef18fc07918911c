//! Each edit breaks one of RAES's rules in a valid scenario, and gives that error alone.

use crate::resources::LAB;
use crate::{errors, only};

#[track_caller]
fn each_is_refused(edits: &[(&str, &str, &str)]) {
    for (from, to, words) in edits {
        assert!(LAB.contains(from), "{from}");
        only(errors(&LAB.replacen(from, to, 1)), words);
    }
}

#[test]
fn nodes_and_features() {
    each_is_refused(&[
        ("{type: switch}", "{type: switch, os: linux}", "a switch cannot have `os`"),
        ("os: other", "os_distribution: debian", "`os_distribution` needs `os`"),
        ("os: other", "os: linux, os_distribution: alpine", "`x-owner:term`"),
        ("port: 80}", "port: 80}, {port: 80, protocol: TCP}", "this port and protocol"),
        ("port: 80}", "port: 65536}", "from 1 to 65535"),
        ("1.5 GB", "1.5", "is not a size"),
        ("nginx: admin", "nginx: amdin", "did you mean `admin`?"),
        ("nginx: admin, ", "", "which this node lacks"),
        ("source: debian", "source: {name: debian, artifact_requirement: 1}", "must be a mapping"),
        (
            "source: debian",
            "runtime: {packages: [{manager: apt, name: a, verison: '1'}]}",
            "verison",
        ),
        ("source: debian", "runtime: {container: {privilegd: false}}", "privilegd"),
        (
            "source: debian",
            "runtime: {filesystem_inventory: [{path: /a, mode: rw}]}",
            "a file's mode",
        ),
        ("name: lab", "name: lab\nvariation_points: {size: {}}", "not supported"),
    ]);
}

#[test]
fn networks() {
    each_is_refused(&[
        ("gateway: 10.0.0.1", "gateway: 10.0.1.1", "the gateway, `10.0.1.1`, is outside"),
        ("10.0.0.7/24", "10.0.0.7", "is not a subnet"),
        ("10.0.0.9", "'fd00::9'", "is outside the subnet"),
        ("links: [lan]", "links: []", "no link to it"),
        ("links: [lan]", "links: [lan, lan]", "lists `lan` twice"),
        ("from_net: lan", "from_net: db", "`db` is a compute node"),
        ("[db, lan]", "[dc]", "needs an entry of its own"),
        ("db: 2", "db: 2\n  dv: 1", "not declared under `nodes`"),
        ("lan: {properties", "lan: {count: 2, properties", "a switch cannot have a `count`"),
        ("{cidr: 10.0.0.7/24, gateway: 10.0.0.1, internal: yes}", "null", "has no subnet"),
    ]);
}

#[test]
fn cycles() {
    each_is_refused(&[
        ("db: 2", "db: {dependencies: [web]}", "`db` -> `web` -> `db`"),
        ("db: 2", "db: 2\n  dc: {dependencies: [web]}", "`dc` -> `web` -> `dc`"),
        (
            "{type: service}",
            "{type: service, dependencies: [site]}",
            "`nginx` -> `site` -> `nginx`",
        ),
        (
            "provenance: flag",
            "provenance: flag\n    ordering_dependencies: [data]",
            "`token` -> `data`",
        ),
    ]);
}

#[test]
fn content_and_credentials() {
    each_is_refused(&[
        ("target: web", "target: lan", "`lan` is a switch"),
        ("path: /flag, ", "", "a file needs `path`"),
        ("path: /flag", "path: /flag, text: a", "not both"),
        ("sensitive: true, ", "", "add `sensitive: true`"),
        ("output: out", "output: oot", "did you mean `out`?"),
        (
            "primary-authentication",
            "administrative_authentication",
            "one primary credential, and has 0",
        ),
        ("auth_method: password", "auth_method: key", "make the two the same"),
        ("path: /flag", "path: /flag, items: [{name: a}, {name: a}]", "two items"),
        ("ops.svc", "Ops", "not a reference to a secret"),
    ]);
}

#[test]
fn artifacts_and_volumes() {
    each_is_refused(&[
        ("length: 32", "length: 31", "124 bits of entropy, and 128 are needed"),
        ("length: 32", "length: 32, entropy_bits: 128", "exactly one"),
        ("    regeneration_scope: once\n", "", "needs `regeneration_scope`"),
        ("path: out.txt", "path: ../out.txt", "not a plain relative path"),
        ("text_from: {generated_artifact: token, output: out}", "text: a", "nothing uses `token`"),
        (
            "sensitivity: secret",
            "sensitivity: secret, disposition: producer_private",
            "private to its producer",
        ),
        ("read_write_once", "read_only_many", "has no writer"),
        (
            "read_write}",
            "read_write}, {node: db, mount_destination: /d, access_mode: read_write}",
            "one node that writes",
        ),
        (
            "read_write}",
            "read_write}, {node: web, mount_destination: /data, access_mode: read_only}",
            "already mounted",
        ),
        ("nodes.web", "dc", "runs Windows"),
        ("/data", "/data/", "not a plain absolute path"),
    ]);
}

#[test]
fn identity_domains() {
    each_is_refused(&[
        ("controller_refs: [dc]", "controller_refs: [db]", "not a controller of `corp`"),
        ("admin, node: dc", "admin, node: web", "not on one of the domain's controllers"),
        ("    node: web", "    node: db", "`db` does not belong to `corp`"),
        ("domain_ref: corp", "spn: HTTP/web", "`spn` needs `domain_ref`"),
        (", domain_controller: {}", "", "add `domain_controller: {}`"),
        (
            "controller_refs: [dc]}}",
            "controller_refs: [db]}}\n  too: {type: domain_controller_for, source: db, target: corp, domain_controller: {}}",
            "a member must name `dc`",
        ),
        ("corp.example", "corp..example", "not a DNS name"),
    ]);
}

#[test]
fn realization() {
    each_is_refused(&[
        ("/nodes/db/os_version", "/nodes/db/colour", "has nothing at `/nodes/db/colour`"),
        ("/nodes/db/os_version", "/nodes/db", "two scopes"),
        ("/nodes/db, concern", "/nodes/lan, concern", "only a compute node has a substrate"),
        ("substrate, posture: open", "substrate, posture: exact", "needs a `domain`"),
        (
            "substrate, posture: open",
            "substrate, posture: open, namespace: [east]",
            "no import has",
        ),
    ]);
}
