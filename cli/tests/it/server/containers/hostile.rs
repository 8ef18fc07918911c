//! Root in a container does its worst on a small disk, beside another range and under a server.

use std::fs::{self, File};
use std::io::Write;

use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sys::statvfs::statvfs;
use plumbline_contracts::Digest;

use crate::containers::traces;
use crate::server::{Served, eventually};
use crate::user::{PAIR, Ran, User, own_mounts};

const DISK_MIB: u64 = 1024;
const DEN: &str = "\
name: den
nodes:
  lan: {type: switch}
  box: {type: compute, resources: {ram: 128 MiB, cpu: 1}}
infrastructure:
  lan: {properties: {cidr: 10.0.0.0/22, gateway: 10.0.0.1, internal: true}}
  box: {links: [lan]}
persistent_volumes:
  data:
    lifecycle: ephemeral
    access_mode: read_write_once
    consumers: [{node: box, mount_destination: /data, access_mode: read_write}]
";
const PLACES: [&str; 5] = ["/root", "/data", "/dev/shm", "/dev", "/.plumbline/run"];
const DEEP: &str = r#"p=$(printf 'd/%.0s' $(seq 500)); mkdir t
    for i in $(seq 36); do mkdir -p u/$p && mv t u/$p && mv u t; done"#;
/// Each runs in one of the places. It may fail, and may leave the machine deaf.
const DEEDS: [&str; 13] = [
    "cat /dev/zero >>full",
    "fallocate -l 100G full; truncate -s 1000G sparse",
    DEEP,
    "seq 30000 | xargs touch",
    r#"touch -- "$(printf 'a\nb\377')" -rf .wh.x .wh..wh..opq $(printf 'n%.0s' $(seq 255)); mkfifo pipe"#,
    "ln -s / root; ln -s loop loop; mkdir shut; touch shut/x; chmod 0 shut .; chattr +i shut .",
    "mkdir m; mount -t tmpfs none m; unshare -Urm sh -c 'mount -t tmpfs none m; sleep 999' &",
    "rm -rf /.plumbline/run/* /var/lib /etc; mkdir /.plumbline/run/agent.sock",
    "yes | head -c 30000000 >/proc/1/fd/1",
    "tail /dev/zero",
    "(while :; do sleep 999 & done) &",
    "for i in $(seq 200); do ping -c1 -W1 10.0.2.$i & done; ip link set eth0 down",
    "trap '' TERM HUP; kill -STOP -1",
];

/// Runs `test` on a thread of its own, where the state folder is a small tmpfs that nobody else sees.
fn on_a_small_disk(test: impl FnOnce(&User) + Send) {
    let folder = tempfile::tempdir().unwrap();
    let inside = || {
        own_mounts();
        let size = format!("size={DISK_MIB}m");
        mount(Some("tmpfs"), folder.path(), Some("tmpfs"), MsFlags::empty(), Some(&*size)).unwrap();
        let user = User::on_containers();
        std::os::unix::fs::symlink(folder.path(), user.state()).unwrap();
        user.write("den.yaml", DEN);
        user.write("pair.yaml", PAIR);
        test(&user);
        assert_eq!(traces(&user.state()), Vec::<String>::new());
        drop(user);
        umount2(folder.path(), MntFlags::empty()).unwrap();
    };
    std::thread::scope(|scope| scope.spawn(inside).join().unwrap());
}

fn free_mib(user: &User) -> u64 {
    let disk = statvfs(&user.state()).unwrap();
    (disk.blocks_available() * disk.fragment_size()) >> 20
}

fn commit(served: &Served<'_>, place: &str, deed: &str) {
    println!("in {place}: {deed}");
    let mut exec = served.command("exec den box --timeout 10 -- sh -c");
    exec.arg(format!("cd {place} && ({deed}\n) >/dev/null 2>&1")).output().unwrap();
}

/// `PLUMBLINE_SEED` gives another order and other places.
#[test]
fn whatever_root_does_at_random_harms_no_neighbour_and_blocks_no_reset() {
    let seed = std::env::var("PLUMBLINE_SEED").unwrap_or_default();
    let draw = |what: String| {
        u64::from_str_radix(&Digest::of(seed.clone() + &what).hex()[..8], 16).unwrap()
    };
    on_a_small_disk(|user| {
        let served = Served::start(user);
        served.run("apply pair.yaml").exits(0);
        served.run("apply den.yaml").exits(0);
        let room = free_mib(user);
        let mut deeds = DEEDS;
        deeds.sort_by_key(|deed| draw(deed.to_string()));
        for (round, deeds) in deeds.chunks(4).enumerate() {
            if round == 1 {
                served.run("checkpoint den").exits(0);
            }
            for deed in deeds {
                let place = usize::try_from(draw(format!("place of {deed}"))).unwrap();
                commit(&served, PLACES[place % PLACES.len()], deed);
            }
            served.run("verify pair").exits(0);
            served.run("exec pair db -- wget -qO /root/page http://web/").exits(0);
            served.run("reset den").exits(0);
            assert_eq!(
                served.run("exec den box -- ls -A /data /root").exits(0).stdout.lines().count(),
                3
            );
        }

        // All that it can write to is full at once.
        for place in PLACES.into_iter().take(2).chain([PLACES[4]]) {
            commit(&served, place, &format!("{DEEP}; cat /dev/zero >>full; sync -f ."));
        }
        served
            .run("exec den box -- dd if=/dev/zero of=/data/more bs=1M count=99")
            .exits(1)
            .tells("No space");
        assert!(free_mib(user) > room * 2 / 5, "{} of {room} MiB are left", free_mib(user));
        served.run("restart den box").exits(0);
        served.run("exec den box -- rm /root/full").exits(0);
        served.run("exec den box -- touch /root/again").exits(0);
        served.run("destroy den --yes").exits(0);
        eventually("its room is free again", || free_mib(user) >= room);
        served.run("verify pair").exits(0);
        served.run("destroy pair --yes").exits(0);
        fs::remove_file(user.state().join("inputs/.authorization.key")).unwrap();
    });
}

#[test]
fn participants_who_fill_all_their_disks_leave_every_other_seat_its_own() {
    on_a_small_disk(|user| {
        user.write("roster.csv", "name\nAda\nAlan\nGrace\nEva\n");
        user.ok("class create net den.yaml --roster roster.csv").tells("of a seat holds only");
        let fill = |seat: &str| {
            let script = "for d in /root /data; do cat /dev/zero >$d/full; sync -f $d; done; cat /root/full /data/full | wc -c";
            let filled = user.shell(&format!("{seat} box"), script).exits(0).tells("No space");
            filled.stdout.trim().parse::<u64>().unwrap() >> 20
        };
        let held = ["net-01", "net-02", "net-03"].map(fill);
        user.ok("reset net-01");
        for seat in ["net-01", "net-04"] {
            assert!(fill(seat) > held[0] / 2, "{seat} holds less than half of {held:?} MiB");
        }
        assert!(held[0] > 64 && free_mib(user) > DISK_MIB / 3, "{held:?}, {}", free_mib(user));
        user.ok("class destroy net --yes");
    });
}

#[test]
fn a_folder_of_any_depth_goes_from_a_volume_that_is_no_disk() {
    on_a_small_disk(|user| {
        let served = Served::with(user, "--disk-limit-mib 0", &[]);
        served.run("apply den.yaml").exits(0);
        for command in ["reset den", "destroy den --yes"] {
            let mut exec = served.command("exec den box --cwd /data -- sh -ec");
            Ran::from(exec.arg(DEEP).output().unwrap()).exits(0);
            served.run(command).exits(0);
        }
        fs::remove_file(user.state().join("inputs/.authorization.key")).unwrap();
    });
}

#[test]
fn a_guest_that_goes_on_writing_to_a_full_host_blocks_no_reset_and_no_destroy() {
    on_a_small_disk(|user| {
        // More than the host has, as the disks of many guests together may be.
        user.ok("apply den.yaml --disk-limit-mib 4096");
        for command in ["restart den box", "reset den", "destroy den --yes"] {
            let mut filler = File::create(user.state().join("filler")).unwrap();
            filler
                .write_all(&vec![1; usize::try_from(free_mib(user) - 40).unwrap() << 20])
                .unwrap();
            let write = "(while :; do dd if=/dev/zero bs=1M count=4 conv=fsync >>/root/log; usleep 9000; done) >/dev/null 2>&1 &";
            user.shell("den box", write).exits(0);
            eventually("the host's disk is full", || free_mib(user) == 0);
            if command.starts_with("restart") {
                let stopped = || user.shell("den box", "touch /root/more").status == Some(1);
                filler.set_len(filler.metadata().unwrap().len() - (1 << 20)).unwrap();
                eventually("its disk takes no more", stopped);
                filler.set_len(0).unwrap();
            }
            user.ok(command);
        }
    });
}
