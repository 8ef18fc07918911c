//! The entries of an inventory, on a guest that has no tools for users.

use plumbline_contracts::net::Protocol;
use plumbline_contracts::{Digest, Inputs};
use plumbline_projection::{Allocations, Instance, Reading, Settings};

use crate::lab::{Lab, ONE_NODE};

/// Node `a`, planned as one with an image, whose own software the test stands for.
fn node(runtime: &str, sections: &str) -> Instance {
    let fields = format!("source: base, services: [{{name: http, port: 80}}], runtime: {runtime}");
    let nodes = ONE_NODE.replace("{type: compute}", &format!("{{type: compute, {fields}}}"));
    let scenario = plumbline_sdl::Reader::new().read_str("s.yaml", &(nodes + sections)).unwrap();
    let mut inputs = Inputs::default();
    inputs.images.insert("provision.node.a".parse().unwrap(), Digest::of("base"));
    let reading = Reading::of(&scenario.resources().resources).unwrap();
    let blueprint = reading.blueprint(&inputs, &Allocations::default(), &Settings::default());
    blueprint.unwrap().instances["a"].clone()
}

#[tokio::test]
async fn users_groups_and_paths_are_made_repaired_and_left_when_they_leave_the_plan() {
    let lab = Lab::one_node().await;
    let others = "
accounts:
  ann: {username: ann, node: a}
  cy: {username: cy, node: a}
content:
  page: {type: file, target: a, path: /srv/page, text: hi}";
    let stated = node(
        "{local_identity: {
            groups: [{name: ops, gid: 1000, members: [cy]}],
            users: [{username: ann, uid: 1001, primary_group: ops},
                    {username: bob, gecos: Bob, supplemental_groups: [ops], locked: true, disabled: true}]},
          filesystem_inventory: [
            {path: /srv/in, entry_type: directory, owner_user: bob, owner_group: ops, mode: '2770'},
            {path: /srv/page, owner_user: ann, gid: 77, mode: '0640'},
            {path: /srv/never, entry_type: file, mode: '0600'}]}",
        others,
    );
    let facts = "stat -c '%a %U %g' /srv/in /srv/page; id ann; id -Gn bob; id -Gn cy; ls /srv";
    let as_stated = "2770 bob 1000\n640 ann 77\nuid=1001(ann) gid=1000(ops) groups=1000(ops)\nbob ops\ncy ops\nin\npage\n";
    lab.converge(&stated).await;
    assert_eq!(lab.sh(facts).await, as_stated);
    assert_eq!(lab.converge(&stated).await, Vec::<String>::new());
    let seen = lab.observe(&stated).await.inventory.unwrap();
    let bob = seen.users["bob"].as_ref().unwrap();
    assert!(bob.is_locked && bob.is_disabled && bob.gecos == "Bob", "{bob:?}");
    assert_eq!(seen.groups["ops"].as_ref().unwrap().members.len(), 3);
    assert_eq!(
        (seen.paths["/srv/page"].as_ref().unwrap().mode, &seen.paths["/srv/never"]),
        (0o640, &None)
    );

    lab.sh("rmdir /srv/in; chown 0:0 /srv/page; sed -i 's/^ops:.*/ops:x:55:/' /etc/group").await;
    lab.converge(&stated).await;
    assert_eq!(lab.sh(facts).await, as_stated);

    // Root changes nothing through a link that a user may have made.
    lab.sh("echo x >/etc/other; chmod 644 /etc/other; ln -s /etc/other /srv/never").await;
    lab.converge(&stated).await;
    lab.sh("rm /srv/never; chmod 777 /srv; ln /etc/other /srv/never").await;
    let refusal = lab.try_converge(&stated, &[]).await.unwrap_err().to_string();
    assert!(refusal.contains("hard link"), "{refusal}");
    assert_eq!(lab.sh("stat -c %a /etc/other").await, "644\n");

    let clash = node("{local_identity: {users: [{username: dee, uid: 1001}]}}", others);
    let refusal = lab.try_converge(&clash, &[]).await.unwrap_err().to_string();
    assert!(refusal.contains("ann has the id 1001"), "{refusal}");
    let package = node("{packages: [{manager: dnf, name: bind, version: '*'}]}", others);
    let refusal = lab.try_converge(&package, &[]).await.unwrap_err().to_string();
    assert!(refusal.contains("is for dnf, and the machine has no package manager"), "{refusal}");

    lab.converge(&node("{}", "")).await;
    assert_eq!(
        lab.sh("grep -o -e ^ann -e ^bob /etc/passwd; ls -d /srv/in").await,
        "bob\n/srv/in\n"
    );
}

#[tokio::test]
async fn listeners_and_routes_are_reported_as_they_answer() {
    let lab = Lab::one_node().await;
    let route = |path| {
        format!(
            "{{route_id: {path}, path: /{path}, methods: [GET], responses: [{{status_code: 200}}]}}"
        )
    };
    let stated = node(
        &format!(
            "{{applications: [{{application_id: site, service: http, routes: [{}, {}]}}],
              service_listeners: [{{service_listener_id: s, address: 127.0.0.1, port: 81}}]}}",
            route("here"),
            route("gone")
        ),
        "",
    );
    lab.converge(&stated).await;
    let look = async || lab.agent().inventory(&stated.node).await.unwrap().unwrap();
    let silent = look().await;
    assert_eq!(silent.statuses[&(80, "/here".into())], Err("nothing listens".into()));
    assert!(silent.sockets.is_empty() && stated.node.is_coming_up(&silent, &[].into()));

    lab.sh("mkdir /www; touch /www/here; httpd -p 10.1.0.10:80 -h /www; httpd -p 127.0.0.1:81")
        .await;
    let seen = look().await;
    assert_eq!(Vec::from_iter(seen.statuses.values().cloned()), [Ok(404), Ok(200)]);
    assert_eq!(seen.sockets, [(Protocol::Tcp, "127.0.0.1:81".parse().unwrap())].into());
    lab.sh("touch /www/gone").await;
    assert!(!stated.node.is_coming_up(&look().await, &[].into()));
}

#[tokio::test]
async fn a_stated_user_takes_no_id_key_or_shell_from_another() {
    let lab = Lab::one_node().await;
    let account = "\naccounts:\n  ann: {username: ann, node: a, groups: [extra]}";
    lab.converge(&node("{}", account)).await;
    lab.sh("echo 'web:x:80:80::/:/bin/false' >>/etc/passwd").await;
    let users = "{local_identity: {users: [
        {username: ann, uid: 2000},
        {username: al, uid: 1002, primary_group: al, primary_gid: 1002, supplemental_groups: [dev]},
        {username: bo, uid: 1003, primary_group: bo, primary_gid: 1003},
        {username: web, no_login: true, disabled: true}]}}";
    lab.converge(&node(users, account)).await;
    let facts = "id bo; grep -h ^web /etc/passwd /etc/shadow";
    let stated =
        "uid=1003(bo) gid=1003(bo) groups=1003(bo)\nweb:x:80:80::/:/bin/false\nweb:*::::::1:\n";
    assert_eq!(lab.sh(facts).await, stated);

    lab.sh("touch /home/ann/work").await;
    lab.converge(&node(users, "")).await;
    assert_eq!(lab.sh("id -u ann; id -Gn ann; ls /home/ann").await, "2000\nann\nwork\n");
}
