//! A private server with real containers, and a victim that crashes at its start.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use plumbline_runtime::PoolStore;
use plumbline_store::SqlStore;
use serde_json::{Value, json};

use super::super::{Served, eventually};
use super::leased;
use crate::containers::archives::{ALL_PROGRAMS, add_changed};
use crate::user::User;

const BOX: &str = "name: box\nnodes:\n  pc: {type: compute, resources: {ram: 64 MiB, cpu: 1}}\n";

fn private(user: &User) -> Served<'_> {
    let mut serve = user.command("serve --private");
    serve.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut process = serve.spawn().unwrap();
    // As when whoever started it has been killed.
    drop(process.stderr.take());
    let line = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let said: Value = serde_json::from_str(&line).unwrap();
    let text = |key: &str| said[key].as_str().unwrap().to_owned();
    Served { user, process, url: text("url"), token: text("token") }
}

/// Spares the test the minute that the first heartbeat of its one pool lasts.
#[tokio::main(flavor = "current_thread")]
async fn end_the_heartbeat(user: &User) {
    let store = SqlStore::open(&user.state()).await.unwrap();
    let pool = store.pools(None).await.unwrap().remove(0);
    let mut record = json!(pool);
    record.as_object_mut().unwrap().remove("used_until").unwrap();
    assert!(
        store.replace_pool(&pool, Some(&serde_json::from_value(record).unwrap())).await.unwrap()
    );
}

#[test]
fn a_private_server_takes_its_own_temporary_pools_along_and_a_killed_one_s_lapse() {
    let user = User::on_containers();
    user.write("box.yaml", BOX);
    let [mut first, second] = [(); 2].map(|()| private(&user));
    first.ok("pool create first box.yaml --temporary");
    first.ok("pool lease first");
    second.ok("pool create second box.yaml --temporary");
    let (range, lease) = leased(second.run("pool lease second"));
    let mut crossed = second.command("pool list");
    assert!(!crossed.env("PLUMBLINE_TOKEN", &first.token).output().unwrap().status.success());
    assert_eq!(user.ok("token list --json").json(), json!([]));

    // Waiting closes its stdin.
    assert!(first.process.wait().unwrap().success());
    let ranges = || user.ok("list --json").json().as_array().unwrap().len();
    assert_eq!(ranges(), 1);
    second.ok(&format!("exec {range} pc --lease {lease} -- true"));

    second.ok(&format!("pool renew second {lease} --seconds 1"));
    drop(second);
    end_the_heartbeat(&user);
    eventually("the pool lapses", || user.ok("pool list --json").json() == json!([]));
    assert_eq!(ranges(), 0);
}

#[test]
fn each_lease_of_a_container_gets_an_entry_point_that_has_run_once() {
    let user = User::on_containers();
    let settings =
        json!({"Env": ["PATH=/bin"], "Cmd": ["sh", "-c", "echo ran >>/runs; sleep 999"]});
    add_changed(&user, "app", ALL_PROGRAMS, settings);
    user.write("compose.yaml", "services: {pc: {image: app}}");
    user.ok("pool create lab compose.yaml");
    let (first, lease) = leased(user.run("pool lease lab"));
    user.ok(&format!("pool checkpoint lab {lease} mine"));
    user.ok(&format!("pool return lab {lease}"));
    let (range, lease) = leased(user.run("pool lease lab"));
    let runs = || user.ok(&format!("exec {range} pc --lease {lease} -- cat /runs")).stdout;
    assert_eq!((&range, runs().as_str()), (&first, "ran\n"));
    user.ok(&format!("exec {range} pc --lease {lease} -- rm /runs"));
    user.ok(&format!("pool reset lab {lease}"));
    assert_eq!(runs(), "ran\n");
}

#[test]
fn a_victim_that_crashes_fails_its_pool_with_its_last_lines() {
    let user = User::on_containers();
    let script = "echo the password is $PASSWORD; echo no database; exit 3";
    let settings = json!({"Env": ["PATH=/bin"], "Cmd": ["sh", "-c", script]});
    add_changed(&user, "app", ALL_PROGRAMS, settings);
    user.write("bare.yaml", BOX.replace("type: compute", "type: compute, source: app"));
    user.write("compose.yaml", "services: {pc: {image: app, environment: [PASSWORD=very-secret]}}");
    let served = private(&user);
    for file in ["bare.yaml", "compose.yaml"] {
        for words in [&format!("pool create lab {file}"), "pool lease lab"] {
            let ran = served.run(words).exits(1).tells("pc has ended with status 3");
            assert!(!ran.tells("| no database").stderr.contains("very-secret"));
        }
        served.ok("pool destroy lab --yes");
    }
    assert_eq!(user.ok("list --json").json(), json!([]));
}
