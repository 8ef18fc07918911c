//! A node's scripts and its `placed-once` files, in the simulation.

use serde_json::{Value, json};

use crate::user::{PAIR, User};

const HOOKS: &str = "
x-plumbline:
  nodes:
    web:
      setup: [{name: schema, run: 'true'}]
      reload: [{when: [/etc/nginx], run: 'true'}]
      health: 'true'
      placed-once: [/srv/www]
";

#[test]
fn the_simulation_calls_no_script_run_and_keeps_what_is_placed_once() {
    let user = User::simulating();
    user.write("s.yaml", format!("{PAIR}{HOOKS}"));
    user.ok("apply s.yaml --all")
        .tells("its `reload` names /etc/nginx, but no file is placed there")
        .prints("web setup schema unverified driver not run")
        .prints("web health command unverified driver not run");

    let file = "state/simulation/pair.json";
    let host =
        || serde_json::from_slice::<Value>(&std::fs::read(user.path(file)).unwrap()).unwrap();
    let mut edited = host();
    edited["machines"]["web"]["files"] = json!({});
    user.write(file, edited.to_string());
    user.ok("verify pair");
    user.write("s.yaml", PAIR.replace("first", "second") + HOOKS);
    user.ok("apply s.yaml --all").prints("placed from an earlier source");
    assert_eq!(host()["machines"]["web"]["files"], json!({}));
}
