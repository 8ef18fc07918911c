//! The rules of forks, of checkpoints taken as they are, and of resets of one machine, which hold on every backend.

use std::fs;

use serde_json::{Value, json};

use crate::server::Served;
use crate::user::{PAIR, Ran, User};

const PAGE: &str = "/srv/www/index.html";

fn applied() -> User {
    let user = User::simulating();
    let source = "content:\n  logo: {type: file, target: db, path: /logo, source: logo}\n";
    let variable = "variables:\n  word: {type: string, required: true}\n";
    let scenario = PAIR.replace("content:\n", source).replace("text: first", "text: '${word}'");
    user.write("s.yaml", scenario + variable);
    user.write("sources/logo", "a logo");
    user.ok("apply s.yaml --var word=first");
    user
}

fn host(user: &User, range: &str) -> Value {
    let file = user.state().join(format!("simulation/{range}.json"));
    serde_json::from_slice(&fs::read(file).unwrap()).unwrap()
}

fn edit(user: &User, range: &str, change: impl FnOnce(&mut Value)) {
    let mut host = host(user, range);
    change(&mut host);
    user.write(&format!("state/simulation/{range}.json"), host.to_string());
}

fn deface(host: &mut Value) {
    host["machines"]["web"]["files"][PAGE]["mode"] = 0o777.into();
}

fn ranges(user: &User) -> Vec<String> {
    let listed = user.ok("list --json").json();
    listed.as_array().unwrap().iter().map(|it| it["range"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_fork_is_an_ordinary_range_that_outlives_its_parent_and_says_where_it_came_from() {
    let user = applied();
    user.ok("checkpoint pair clean");
    let checkpoints = user.ok("checkpoint pair --list --json").json();
    edit(&user, "pair", deface);
    user.ok("fork pair a b")
        .prints("`b` is a fork of `pair` that matches what was saved, and has 1 difference");
    user.ok("fork pair c --checkpoint clean").prints("a fork of `pair` at the checkpoint `clean`");
    assert_eq!(user.ok("checkpoint pair --list --json").json(), checkpoints);
    assert_eq!(host(&user, "pair")["checkpoints"].as_object().unwrap().len(), 1);
    user.ok("attest --public-key --out key.pem");
    let digests = |range: &str| {
        user.run(&format!("attest {range} --out {range}.json"));
        let checked = user.run(&format!("attest --check {range}.json --key key.pem --json")).json();
        let digests = &checked["statement"]["predicate"]["digests"];
        ["scenario", "plan", "snapshot"].map(|name| digests[name].as_str().unwrap().to_owned())
    };
    let of_the_parent = digests("pair");
    user.ok("destroy pair --yes");

    assert_eq!(digests("a"), of_the_parent);
    user.run("attest --check a.json --key key.pem")
        .prints("a fork of `pair`")
        .prints("saved as it was");
    user.ok("operations a").prints("fork of `pair` succeeded");
    user.ok("status a").prints("drifted").prints("A fork of `pair`");
    user.run("verify a").exits(1).prints(PAGE);
    user.ok("apply s.yaml --range a");
    user.ok("verify a");
    user.run("verify b").exits(1);
    user.ok("reset a")
        .prints("matches the checkpoint `default`, and has 1 difference from the plan");

    let again = user.ok("apply s.yaml --range c --json").json();
    assert_eq!(again["changed_addresses"], json!([]));
    fs::remove_dir_all(user.path("sources")).unwrap();
    user.ok("fork c d");
    for words in ["destroy c --yes", "reset d", "reset d --rebuild", "restart d web", "verify d"] {
        user.ok(words);
    }
}

#[test]
fn forks_are_refused_all_together_and_before_any_effect() {
    let user = applied();
    user.ok("checkpoint pair old");
    user.ok("apply s.yaml --var word=second --yes");
    user.ok("fork pair taken");
    let journal = user.ok("operations pair --json").json();
    let many: Vec<_> = (0..65).map(|it| format!("f{it}")).collect();
    for (words, status, reason) in [
        ("new taken", 1, "there is a range `taken` already"),
        ("new new", 2, "`new` is named twice"),
        ("new pair", 2, "`pair` is named twice"),
        ("new --checkpoint old", 1, "change of plan"),
        ("new --checkpoint other", 1, "no checkpoint `other`"),
        (&many.join(" "), 2, "ask for 1 to 64"),
    ] {
        user.run(&format!("fork pair {words}")).exits(status).tells(reason);
    }
    let server = Served::with(&user, "", &[]);
    let token = user.ok("token create tom --role operator --range pair --range new").stdout;
    let as_tom = |words| {
        Ran::from(server.command(words).env("PLUMBLINE_TOKEN", token.trim()).output().unwrap())
    };
    as_tom("fork pair new other").exits(1).tells("the token does not reach `other`");
    assert_eq!(ranges(&user), ["pair", "taken"]);
    assert_eq!(user.ok("operations pair --json").json(), journal);
    as_tom("fork pair new").exits(0);
    user.ok("audit --range new").prints("tom fork new allowed of pair");
}

#[test]
fn a_checkpoint_as_it_is_saves_drift_in_machines_and_repairs_the_network() {
    let user = applied();
    let plan = || {
        user.run("attest pair --out proof.json");
        let checked = user.run("attest --check proof.json --key key.pem --json").json();
        checked["statement"]["predicate"]["digests"]["plan"].as_str().unwrap().to_owned()
    };
    user.ok("attest --public-key --out key.pem");
    let applied_plan = plan();
    let switches = host(&user, "pair")["switches"].clone();
    edit(&user, "pair", |host| {
        deface(host);
        host["machines"]["db"]["running"] = false.into();
        host["switches"]["provision.network.lan"]["egress"] = true.into();
    });
    user.run("checkpoint pair").exits(1).tells("hint: pass `--as-is`");
    user.ok("checkpoint pair --as-is").tells("is repaired first").prints("2 differences");
    assert_eq!(host(&user, "pair")["switches"], switches);
    user.ok("restart pair web");
    assert_eq!(plan(), applied_plan);
    user.ok("checkpoint pair --list").prints("saved as it was, with 2 differences");

    user.ok("apply s.yaml");
    let reset = user.ok("reset pair --json").json();
    assert_eq!((&reset["ok"], &reset["restored_as_is"]), (&json!(false), &json!(true)));
    assert_eq!(host(&user, "pair")["machines"]["db"]["running"], false);
    user.run("verify pair").exits(1).prints("2 diverged");
}

#[test]
fn a_reset_of_one_machine_neither_changes_another_nor_answers_for_it() {
    let user = applied();
    let spoil = || {
        edit(&user, "pair", |host| {
            deface(host);
            host["machines"]["db"]["files"] = json!({});
        });
        host(&user, "pair")["machines"]["db"].clone()
    };
    for done in ["rebuilt from its plan", "reset to the checkpoint `default`"] {
        let db = spoil();
        user.ok("reset pair --instance web")
            .prints(&format!("has web {done}, and has 1 difference"));
        assert_eq!(host(&user, "pair")["machines"]["db"], db);
        user.ok("reset pair --instance db");
        user.ok("checkpoint pair");
    }
    user.run("reset pair --instance nobody").exits(1).tells("no instance `nobody`");

    edit(&user, "pair", |host| {
        host["checkpoints"].as_object_mut().unwrap().values_mut().for_each(deface);
    });
    user.ok("reset pair --instance db");
    user.run("reset pair --instance web").exits(1).tells(PAGE);
}

#[test]
fn a_fork_gets_free_ports_in_place_of_fixed_ones() {
    let user = User::simulating();
    let service = "services:\n  web: {image: web, ports: ['8080:80', '8081:80']}\n";
    user.write("shop/compose.yaml", service);
    user.ok("apply shop");
    user.ok("fork shop a").prints("free ports of the host in place of 8080, 8081");
    user.ok("apply shop --range a");
    user.ok("verify a --all").prints("49152");
    user.ok("verify shop --all").prints("8080");
}
