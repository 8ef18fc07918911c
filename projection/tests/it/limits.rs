//! What each instance gets counts once for each instance.

use plumbline_contracts::{Inputs, SourceEntry};
use plumbline_projection::{Fault, Reading};

use crate::resources;

fn many(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(", ")
}

fn check(count: u32, [node, wiring, rest]: [&str; 3], inputs: &Inputs) -> Result<(), Fault> {
    let switches = many(4, |i| format!("s{i}: {{type: switch}}"));
    let scenario = format!(
        "name: s\nnodes: {{{switches}, a: {{type: compute, {node}}}}}\n\
         infrastructure: {{{}, a: {{count: {count}, {wiring}}}}}\n{rest}",
        many(4, |i| format!("s{i}: 1"))
    );
    Reading::of(&resources(&scenario).resources).unwrap().check_size(inputs)
}

#[test]
fn each_product_is_refused_by_name_although_its_factors_are_small() {
    let file = |i: usize, path: &str, text: &str| {
        format!("f{i}: {{type: file, target: a, path: /{path}{i}, text: {text}}}")
    };
    let files = format!("content: {{{}}}", many(11, |i| file(i, "f", "x")));
    let text = format!("content: {{{}}}", file(0, "f", &"x".repeat(60_000)));
    let path = format!("content: {{{}}}", file(0, &"d/".repeat(900), "x"));
    let accounts =
        format!("accounts: {{{}}}", many(3, |i| format!("u{i}: {{username: u{i}, node: a}}")));
    let groups = format!(
        "accounts: {{u: {{username: u, node: a, groups: [{}]}}}}",
        many(11, |i| format!("g{i}"))
    );
    let services = format!("services: [{}]", many(11, |i| format!("{{port: {}}}", i + 1)));
    let bound = format!("features: [{}]", many(11, |i| format!("p{i}")));
    let packages =
        format!("features: {{{}}}", many(11, |i| format!("p{i}: {{type: service, source: p{i}}}")));
    let volume = |i| {
        format!(
            "v{i}: {{lifecycle: ephemeral, access_mode: read_only_many, \
             consumers: [{{node: a, mount_destination: /v{i}, access_mode: read_only}}]}}"
        )
    };
    let volumes = format!("persistent_volumes: {{{}}}", many(11, volume));
    let rules = format!("acls: [{}]", many(26, |_| "{action: deny}".to_owned()));
    for (parts, words) in [
        (["", "", &files], "200,000 files"),
        (["", "", &text], "1 GiB"),
        (["", "", &path], "32 MiB of paths"),
        (["", "", &accounts], "50,000 accounts"),
        (["", "", &groups], "200,000 services"),
        ([&services, "", ""], "200,000 services"),
        ([&bound, "", &packages], "200,000 services"),
        (["", "", &volumes], "200,000 services"),
        (["", "links: [s0, s1, s2, s3]", ""], "65,000 NICs"),
        (["", &rules, ""], "500,000 rules"),
    ] {
        check(10_000, parts, &Inputs::default()).unwrap();
        let fault = check(20_000, parts, &Inputs::default()).unwrap_err();
        assert!(fault.message.contains(words), "{fault}");
    }
}

#[test]
fn each_file_of_a_source_counts() {
    let parts = ["", "", "content: {c: {type: directory, target: a, destination: /c, source: c}}"];
    let tree = (0..100).map(|i| (i.to_string(), SourceEntry::Directory)).collect();
    let mut inputs = Inputs::default();
    inputs.sources.insert("provision.content.c".parse().unwrap(), tree);
    check(2_000, parts, &inputs).unwrap();
    assert!(check(2_001, parts, &inputs).unwrap_err().message.contains("200,000 files"));
}

#[test]
fn a_list_has_at_most_1000_rules() {
    let rules = |count| format!("acls: [{}]", many(count, |_| "{action: deny}".to_owned()));
    check(1, ["", &rules(1_000), ""], &Inputs::default()).unwrap();
    let fault = check(1, ["", &rules(1_001), ""], &Inputs::default()).unwrap_err();
    assert!(fault.pointer.ends_with("/acls"), "{fault:?}");
}
