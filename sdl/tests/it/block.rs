//! The switches and nodes of `x-plumbline`, in scenarios, in Compose files and in a file of their own.

use plumbline_sdl::{Problems, Reader, Scenario, compose};
use serde_json::json;

use crate::{errors_of, only, payload};

const SCENARIO: &str = "name: lab
nodes: {lan: {type: switch}, web: {type: compute}}
infrastructure: {lan: {properties: {cidr: 10.1.0.0/24, gateway: 10.1.0.1}}, web: {links: [lan]}}
";
const PROJECT: &str = "name: lab
networks: {lan: {}}
services: {web: {image: x, networks: [lan]}, idle: {image: x, profiles: [other]}}
";
const BLOCK: &str = "x-plumbline:
  switches: {lan: {gateway: web}}
  nodes:
    web:
      forwarding: true
      routes: [{to: 10.3.0.0/24, via: 10.1.0.2}]
      names: [WWW.corp.example, api]
      setup: [{name: schema, run: psql, user: postgres}]
      reload: [{when: /etc/nginx/, run: nginx -s reload}]
      health: {run: curl localhost, interval: 2 s, timeout: 1 min}
      placed-once: [/home/student]
";

fn scenario(block: &str) -> Result<Scenario, Problems> {
    Reader::new().read_str("lab.yaml", &format!("{SCENARIO}{block}"))
}

fn project(block: &str) -> Result<Scenario, Problems> {
    let text = format!("{PROJECT}{block}");
    compose::Reader::new().read_bytes("lab.yaml", text.as_bytes(), "/nowhere")?.scenario()
}

fn scenario_with(block: &str) -> Result<Scenario, Problems> {
    Reader::new().with_block("more.yaml", block.as_bytes()).read_str("lab.yaml", SCENARIO)
}

fn project_with(block: &str) -> Result<Scenario, Problems> {
    let reader = compose::Reader::new().with_block("more.yaml", block.as_bytes());
    reader.read_bytes("lab.yaml", PROJECT.as_bytes(), "/nowhere")?.scenario()
}

#[test]
fn every_key_means_the_same_wherever_the_block_stands() {
    for read in [scenario, project, scenario_with, project_with] {
        let read = read(BLOCK).unwrap();
        assert_eq!(read.warnings(), []);
        assert_eq!(payload(&read, "network.lan")["x-plumbline"]["gateway"], "provision.node.web");
        let extension = &payload(&read, "node.web")["x-plumbline"];
        let routing = json!({
            "forwarding": true,
            "routes": [{"to": "10.3.0.0/24", "via": "10.1.0.2"}],
            "names": ["api", "www.corp.example"],
        });
        assert_eq!(extension["routing"], routing);
        let hooks = json!({
            "setup": [{"name": "schema", "run": "psql", "user": "postgres"}],
            "reload": [{"when": ["/etc/nginx"], "run": "nginx -s reload"}],
            "health": {"run": "curl localhost", "interval_ms": 2000, "timeout_ms": 60000},
            "placed_once": ["/home/student"],
        });
        assert_eq!(extension["hooks"], hooks);

        let marked = |address: &str, pointer| {
            let problem = read.map().problem_at(&address.parse().unwrap(), pointer, "", "");
            problem.source_line[problem.column - 1..].to_owned()
        };
        let web = "provision.node.web";
        assert_eq!(marked(web, "/x-plumbline/routing/routes/0/via"), "10.1.0.2}]");
        assert_eq!(marked(web, "/x-plumbline/routing/names/api"), "api]");
        assert_eq!(marked(web, "/x-plumbline/hooks/placed_once/~1home~1student"), "/home/student]");
        assert_eq!(marked("provision.network.lan", "/x-plumbline/gateway"), "web}}");
    }
}

#[test]
fn a_mistake_in_the_block_is_reported_at_its_line() {
    let many: Vec<_> = (0..257).map(|number| format!("n{number}")).collect();
    let too_many = format!("nodes: {{web: {{names: [{}]}}}}", many.join(", "));
    let mistakes = [
        ("nodes: {wbe: {forwarding: true}}", "did you mean `web`?"),
        ("nodes: {lan: {forwarding: true}}", "`lan` is "),
        ("switches: {web: {gateway: web}}", "`web` is not "),
        ("switches: {lan: {gateway: wbe}}", "did you mean `web`?"),
        ("switches: {lan: {gateway: lan}}", "`lan` is "),
        ("nodes: {web: {forwading: true}}", "did you mean `forwarding`?"),
        ("nodes: {web: {routes: [{to: 10.3.0.5/24, via: 10.1.0.2}]}}", "start of a subnet"),
        ("nodes: {web: {routes: [{to: 10.3.0.0/24, via: router}]}}", "not an IP address"),
        ("nodes: {web: {routes: [{to: 10.3.0.0/24, via: 'fd00::1'}]}}", "the other IPv6"),
        ("nodes: {web: {routes: [&r {to: 10.3.0.0/24, via: 10.1.0.2}, *r]}}", "two routes"),
        ("nodes: {web: {names: ['a b']}}", "not a DNS name"),
        ("nodes: {web: {setup: [{name: a, run: x}, {name: a, run: y}]}}", "two `setup` steps"),
        ("nodes: {web: {setup: [{name: a, run: ' '}]}}", "not a script"),
        ("nodes: {web: {reload: [{when: [], run: x}]}}", "cannot be empty"),
        ("nodes: {web: {health: {run: x, user: 'a b'}}}", "not a user"),
        ("nodes: {web: {health: {run: x, timeout: 1 h}}}", "longer than 600 s"),
        ("nodes: {web: {placed-once: [home]}}", "absolute path"),
        (&too_many, "more than 256"),
    ];
    for (mistake, words) in mistakes {
        for read in [scenario, project] {
            let problem = only(errors_of(read(&format!("x-plumbline:\n  {mistake}\n"))), words);
            assert_eq!(problem.line, 5, "{problem}");
        }
    }
}

#[test]
fn a_dollar_in_a_script_follows_the_rule_of_its_file() {
    let health = |read: Result<Scenario, Problems>| {
        let read = read.unwrap();
        let run = payload(&read, "node.web")["x-plumbline"]["hooks"]["health"]["run"].clone();
        (run, read.warnings().iter().any(|it| it.message.contains("stored and shown")))
    };
    let block = |script| format!("x-plumbline: {{nodes: {{web: {{health: '{script}'}}}}}}\n");
    let variables = "variables: {port: {type: integer, default: 80}}\n";
    let written = block("echo $$ $i ${HOME} $(id) ${port}") + variables;
    assert_eq!(health(scenario(&written)), (json!("echo $$ $i ${HOME} $(id) 80"), false));
    assert_eq!(health(project(&block("echo $$i"))), (json!("echo $i"), false));
    assert_eq!(health(project(&block("echo ${PORT:-80}"))), (json!("echo 80"), true));
}

#[test]
fn a_service_that_a_profile_leaves_out_may_have_an_entry() {
    assert!(project("x-plumbline: {nodes: {idle: {forwarding: true}}}").is_ok());
}

#[test]
fn a_file_for_the_block_has_that_and_nothing_else() {
    for read in [scenario_with, project_with] {
        let problem = only(errors_of(read("nodes: {web: {forwarding: true}}")), "it has `nodes`");
        assert_eq!(problem.file, "more.yaml");
        only(errors_of(read("x-other: {}")), "has no `x-plumbline`");
    }
    let reader = Reader::new().with_block("more.yaml", BLOCK.as_bytes());
    only(errors_of(reader.read_str("lab.yaml", &format!("{SCENARIO}{BLOCK}"))), "both here and in");
}
