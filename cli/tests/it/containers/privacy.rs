//! The host's other users get nothing of a range, and a range gets nothing of the host.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use super::{Lab, archives, eventually};
use crate::user::{as_user, files_below, set_mode};

const NOBODY: u32 = 65534;
const SCENARIO: &str = "\
name: lab
nodes:
  lan: {type: switch}
  pc: {type: compute, resources: {ram: 64 MiB, cpu: 1}, features: [app], services: [{name: http, port: 80}]}
infrastructure:
  lan: {properties: {cidr: 10.0.0.0/24, gateway: 10.0.0.1, internal: true}}
  pc: {links: [lan]}
features:
  app: {type: configuration, source: app, destination: /opt/app}
accounts:
  student: {username: student, node: pc, home: /home/student}
content:
  page: {type: file, target: pc, path: /srv/www/index.html, text: the-solutions, sensitive: true}
";

fn started() -> Lab {
    let lab = Lab::new();
    for name in ["open", "secret", "closed/inner"] {
        lab.write(&format!("sources/app/{name}"), format!("the {name} text"));
    }
    set_mode(&lab.path("sources/app/secret"), 0o640);
    set_mode(&lab.path("sources/app/closed"), 0o700);
    lab.write("s.yaml", SCENARIO);
    lab.ok("apply s.yaml");
    lab
}

#[test]
fn each_range_has_ids_of_its_own_that_no_user_of_the_host_has() {
    let lab = started();
    lab.ok("apply s.yaml --range second");
    let first_id = |range: &str| {
        let map = lab.sh(&format!("{range} pc"), "cat /proc/self/uid_map /proc/self/gid_map");
        let numbers: Vec<u32> = map.split_whitespace().map(|it| it.parse().unwrap()).collect();
        assert_eq!(numbers, [0, numbers[1], 65536].repeat(2));
        numbers[1]
    };
    let (first, second) = (first_id("lab"), first_id("second"));
    assert!(first.min(second) > 1 << 30 && first.abs_diff(second) >= 65536);

    let mut session = lab.command("exec lab pc --user student -- sleep 987654").spawn().unwrap();
    let find = || {
        let processes = fs::read_dir("/proc").unwrap().flatten().map(|it| it.path());
        processes
            .into_iter()
            .find(|it| fs::read(it.join("cmdline")).is_ok_and(|it| it == b"sleep\x00987654\0"))
    };
    eventually("it runs", || find().is_some());
    let process = find().unwrap();
    assert_eq!(process.metadata().unwrap().uid(), first + 1000);
    as_user(1000, &["ls", &format!("{}/root/home/student", process.display())])
        .exits(2)
        .tells("denied");
    session.kill().and_then(|()| session.wait()).unwrap();
}

#[test]
fn what_is_private_on_the_host_stays_so_in_a_guest_and_in_a_state_folder_that_is_open() {
    let lab = started();
    let read = |name: &str| lab.run(&format!("exec lab pc --user student -- cat /opt/app/{name}"));
    read("open").exits(0);
    read("secret").exits(1).tells("denied");
    read("closed/inner").exits(1).tells("denied");
    let digest = plumbline_contracts::Digest::of("the secret text");
    assert!(!lab.ok("report lab --json").stdout.contains(&digest.hex()[..12]));

    set_mode(&lab.path("sources"), 0o700);
    lab.ok("apply s.yaml");
    read("open").exits(1).tells("denied");

    archives::rootfs(&lab, "base.tar");
    lab.ok("image add base base.tar");
    lab.ok("checkpoint lab");
    lab.ok("attest lab");
    lab.ok("apply s.yaml --range dry --backend in-process");
    for folder in [lab.path(""), lab.state()] {
        set_mode(&folder, 0o755);
    }
    let state = lab.state().display().to_string();
    // By name too, since a folder may be open to those who know what is in it.
    let files = files_below(&lab.state())
        .into_iter()
        .filter(|it| it.is_file() && it.metadata().unwrap().len() > 0);
    let open = files
        .filter(|it| it.metadata().unwrap().mode() & 0o004 != 0)
        .map(|it| it.display().to_string());
    let open: Vec<_> = open.collect();
    let script = ["sh", "-c", "for f; do test ! -r \"$f\" || echo \"$f\"; done", &state];
    let words: Vec<_> = script.into_iter().chain(open.iter().map(String::as_str)).collect();
    assert!(open.len() > 5);
    assert_eq!(as_user(NOBODY, &words).exits(0).stdout, "");
}

#[test]
fn a_forwarded_port_serves_only_its_caller_unless_it_is_opened_to_all() {
    let lab = started();
    for (flag, sudo, others_pass) in
        [("", "0", false), ("", "65534", true), ("--all-users", "0", true)]
    {
        let mut forward = lab.command(&format!("forward lab pc 80 {flag}"));
        let mut forward = forward.env("SUDO_UID", sudo).stdout(Stdio::piped()).spawn().unwrap();
        let address =
            BufReader::new(forward.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let (host, port) = address.split_once(':').unwrap();
        let script = format!(
            "exec 3<>/dev/tcp/{host}/{port}; printf 'GET / HTTP/1.0\\r\\n\\r\\n' >&3; cat <&3"
        );
        let gets_it = |id| as_user(id, &["bash", "-c", &script]).stdout.contains("the-solutions");
        let got = (gets_it(0), gets_it(NOBODY));
        forward.kill().and_then(|()| forward.wait()).unwrap();
        assert_eq!(got, (true, others_pass), "`{flag}` under sudo from {sudo}");
    }
}

#[test]
fn a_copy_out_of_a_guest_keeps_its_holes_and_never_fills_the_disk() {
    let lab = started();
    let script = "mkdir /holes /full /many; for i in $(seq 32); do truncate -s 1M /holes/$i; \
                  head -c 1000000 /dev/urandom >/full/$i; done; cat /full/* >/big; cd /many; touch $(seq 3000)";
    lab.sh("lab pc", script);
    let on_a_small_disk = || {
        use nix::mount::{MsFlags, mount};
        let small = lab.path("small");
        fs::create_dir(&small).unwrap();
        crate::user::mount_over(&small.display().to_string(), &small);
        mount(
            Some("tmpfs"),
            &small,
            Some("tmpfs"),
            MsFlags::empty(),
            Some("size=16m,nr_inodes=2000"),
        )
        .unwrap();
        lab.ok("cp lab:pc:/holes small/");
        assert_eq!(fs::read(small.join("holes/32")).unwrap(), vec![0; 1 << 20]);
        for name in ["full", "big", "many"] {
            lab.run(&format!("cp lab:pc:/{name} small/")).exits(1).tells("would fill the disk");
            assert_eq!(fs::read_dir(&small).unwrap().count(), 1, "{name}");
        }
    };
    std::thread::scope(|scope| scope.spawn(on_a_small_disk).join().unwrap());
}

#[test]
fn a_command_with_no_user_runs_as_the_image_states() {
    let lab = Lab::new();
    archives::oci(&lab, "app.tar", "plain");
    lab.ok("image add app app.tar");
    lab.write("s.yaml", "name: lab\nnodes:\n  web: {type: compute, source: app}\n");
    lab.ok("apply s.yaml");
    let who = |flags: &str| lab.sh(&format!("lab web {flags}"), "echo $(id -u):$(id -g) $PWD");
    assert_eq!(
        [who(""), who("--cwd /tmp"), who("--user root"), who("--user 77:88")],
        ["1500:1500 /srv", "1500:1500 /tmp", "0:0 /", "77:88 /"]
    );
}

#[test]
fn a_container_that_has_ended_by_itself_leaves_no_mount_in_the_way_of_its_removal() {
    let lab = started();
    lab.ok("exec lab pc --user student -- touch /dev/shm/file");
    super::edits::stop(&lab, "lab pc");
    lab.ok("destroy lab --yes");
}
