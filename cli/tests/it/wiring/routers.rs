//! Nodes that route between switches, and `x-plumbline` in a file of its own.

use super::{eventually, sh};
use crate::server::Served;
use crate::user::User;

const ROUTERS: &str = include_str!("routers.yaml");
const LAB: &str = "lab.yaml --with more/routers.yaml";
const FETCH: &str = "wget -qO- http://www.corp.example/";
const PASSES: &str = "connection pc to srv (10.2.0.2) tcp/61001";
const DENIED: &str = "connection pc to srv (10.2.0.2) tcp/22";

fn with_lab(user: User) -> User {
    user.write("lab.yaml", include_str!("routers.sdl.yaml"));
    user.write("more/routers.yaml", ROUTERS);
    user
}

fn routes_and_is_proven(user: &User) {
    user.ok(&format!("apply {LAB} --all"))
        .prints("r1 forwarding verified guest on")
        .prints("r1 route to 10.2.0.0/24 verified guest 10.0.0.2")
        .prints("name www.corp.example verified guest 10.2.0.2")
        .prints(&format!("{PASSES} verified guest passes"))
        .prints(&format!("{DENIED} verified guest denied"))
        .prints("by way of 10.1.0.254 verified guest denied");
    assert_eq!(sh(user, "pc", FETCH), "east");
    user.ok("restart w r1");
    assert_eq!(sh(user, "pc", FETCH), "east");
}

#[test]
fn the_block_in_its_own_file_is_read_by_every_command_and_by_a_server() {
    let user = with_lab(User::simulating());
    user.ok(&format!("validate {LAB}"));
    user.ok(&format!("graph {LAB}")).prints("routed by r1");
    user.ok(&format!("plan {LAB}"))
        .prints("x-plumbline: network east: its gateway, 10.2.0.1, is `r2`")
        .prints("x-plumbline: node r1: a route to 10.2.0.0/24 via 10.0.0.2")
        .prints("x-plumbline: node srv: it is also called www.corp.example");
    let here = user.ok(&format!("plan {LAB} --json")).json();
    let served = Served::with(&user, "", &[]);
    assert_eq!(served.ok(&format!("plan {LAB} --json")).json()["operations"], here["operations"]);
    served.ok(&format!("apply {LAB} --all")).prints("r1 forwarding verified");
    let pool = served.ok(&format!("pool create copies {LAB} --size 1")).stdout;
    let copy = pool.split_whitespace().find(|word| word.starts_with("copies-")).unwrap();
    served.ok(&format!("verify {copy} --all")).prints("r1 forwarding verified");

    user.write("more/routers.yaml", ROUTERS.replace("10.0.0.2", "10.2.0.1"));
    user.run(&format!("validate {LAB}")).exits(2).tells("more/routers.yaml:7:69");
    served.run(&format!("plan {LAB}")).exits(2).tells("routers.yaml:7:69");
}

#[test]
fn the_ospf_example_is_valid_and_plans_two_routers() {
    let user = User::simulating();
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/ospf");
    assert_eq!(user.ok(&format!("validate {example}")).stderr, "");
    user.ok(&format!("plan {example}"))
        .prints("x-plumbline: node r1, node r2: it forwards packets");
}

mod containers {
    use super::*;

    #[test]
    fn routers_carry_traffic_under_the_rules_and_a_student_can_set_one_up_by_hand() {
        let user = with_lab(User::on_containers());
        // The machines then know the platform's hardware address for their gateway's.
        let roomy = include_str!("routers.sdl.yaml").replace("/30", "/29");
        user.write(
            "lab.yaml",
            roomy.replace(
                "links: [west, core]",
                "links: [west, core], properties: [core: 10.0.0.3]",
            ),
        );
        user.ok("apply lab.yaml");
        user.write("lab.yaml", include_str!("routers.sdl.yaml"));
        routes_and_is_proven(&user);

        // What needs a stopped router is excused, and nothing else.
        user.ok("stop w r2").prints("0 diverged").prints("Stopped: r2");
        user.shell("w pc", "ping -c1 -W1 10.2.0.2").exits(1);
        sh(&user, "r1", "sysctl -w net.ipv4.ip_forward=0");
        user.run("verify w").exits(1).prints("forwarding");
        sh(&user, "r1", "sysctl -w net.ipv4.ip_forward=1");
        user.ok("start w r2");
        user.ok("verify w --all").prints(&format!("{PASSES} verified guest passes"));
        assert_eq!(sh(&user, "pc", FETCH), "east");

        // As a routing daemon would add them.
        sh(&user, "r1", "ip route add default via 10.0.0.2 proto 188 metric 20");
        sh(&user, "r2", "ip route add default via 10.2.0.2 proto 188 metric 20");
        sh(&user, "r1", "sysctl -w net.ipv4.ip_forward=0; ip route del 10.2.0.0/24");
        let edits = "the edits to forwarding on r1, route to 10.2.0.0/24 on r1\n";
        user.ok(&format!("apply {LAB} --yes")).tells(edits);
        assert_eq!(sh(&user, "pc", FETCH), "east");
        assert!(sh(&user, "r1", "ip route").contains("default via 10.0.0.2"));

        // With no planned route, only what is seen counts.
        sh(&user, "r1", "ip route del default");
        let route = ", routes: [{to: 10.2.0.0/24, via: 10.0.0.2}]";
        user.write("more/routers.yaml", ROUTERS.replace(route, ""));
        user.ok(&format!("apply {LAB} --all")).prints(&format!("{DENIED} unverified"));
        sh(&user, "r1", "ip route add 10.2.0.0/24 via 10.0.0.2");
        user.ok("verify w --all")
            .prints(&format!("{PASSES} verified guest passes"))
            .prints(&format!("{DENIED} verified guest denied"));

        user.ok(&format!("apply {LAB} --var forwards=false"));
        assert_eq!(sh(&user, "r1", "cat /proc/sys/net/ipv4/ip_forward"), "0");
        sh(&user, "r1", "sysctl -w net.ipv4.ip_forward=1");
        user.shell("w r1", "sysctl -w net.ipv4.tcp_syncookies=0").exits(1);
        user.ok(&format!("apply {LAB}"));
        assert_eq!(sh(&user, "pc", FETCH), "east");
    }
}

mod guests {
    use super::*;

    #[test]
    fn routers_carry_traffic_under_the_rules_and_again_after_a_reboot() {
        let user = with_lab(User::on_libvirt());
        routes_and_is_proven(&user);
        let before = user.boot_id("w r1");
        user.shell("w r1", "(sleep 1; reboot) >/dev/null 2>&1 &");
        eventually("r1 has booted again", || {
            let now = user.shell("w r1", "cat /proc/sys/kernel/random/boot_id");
            now.status == Some(0) && now.stdout.trim() != before.trim()
        });
        assert_eq!(sh(&user, "pc", FETCH), "east");
    }
}
