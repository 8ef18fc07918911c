//! A state folder on a disk that fills.

use std::fs::{self, File};
use std::io::Write;

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};

use super::site::{APPLY_NEW, APPLY_OLD, DESTROY, Site};

const PAGE: u64 = 4096;

/// Runs `test` on a thread of its own, where the site's state folder is a small tmpfs that nobody else sees.
fn on_a_small_disk(test: impl FnOnce(&Site) + Send) {
    let site = Site::simulated();
    fs::create_dir(&site.state).unwrap();
    let inside = || {
        let none = None::<&str>;
        unshare(CloneFlags::CLONE_NEWNS).expect("this test needs root");
        mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_SLAVE, none).unwrap();
        mount(Some("tmpfs"), &site.state, Some("tmpfs"), MsFlags::empty(), Some("size=4m"))
            .unwrap();
        test(&site);
    };
    std::thread::scope(|scope| scope.spawn(inside).join().unwrap());
}

fn fill(site: &Site, leaving: u64) {
    let mut filler = File::create(site.state.join("filler")).unwrap();
    filler.write_all(&vec![1; 4 << 20]).unwrap_err();
    filler.set_len(filler.metadata().unwrap().len().saturating_sub(leaving)).unwrap();
}

#[test]
fn an_update_that_runs_out_of_room_at_any_write_loses_nothing() {
    let new = Site::simulated();
    [APPLY_OLD, APPLY_NEW].into_iter().for_each(|line| drop(new.ok(line)));
    let (new, mut failures) = (new.accepted().stored, 0);
    for room in (0..100).map(|step| step * 2 * PAGE) {
        let mut status = None;
        on_a_small_disk(|site| {
            site.ok(APPLY_OLD);
            let old = site.accepted().stored;
            fill(site, room);
            let ended = site.run(APPLY_NEW);
            fs::remove_file(site.state.join("filler")).unwrap();
            status = ended.status;
            let full = ["disk is full", "No space left"].iter().any(|it| ended.err.contains(it));
            assert!(status == Some(0) || status == Some(1) && full, "{room}: {ended:#?}");
            assert!([&old, &new].contains(&&site.accepted().stored));
            site.ok(APPLY_NEW);
            assert_eq!(site.accepted().stored, new);
            site.ok(DESTROY);
            assert_eq!(site.holdings(), [].into());
        });
        if status == Some(0) {
            return assert!(failures > 3, "only {failures} updates ran out of room");
        }
        failures += 1;
    }
    panic!("the update never had room enough");
}

#[test]
fn a_range_can_be_destroyed_on_a_disk_with_no_room_at_all() {
    on_a_small_disk(|site| {
        site.ok(APPLY_OLD);
        fill(site, 0);
        site.ok(DESTROY);
        assert_eq!(site.holdings(), ["filler".into()].into());

        fs::remove_file(site.state.join("filler")).unwrap();
        site.ok(APPLY_OLD);
        site.ok(DESTROY);
        assert!(site.state.join("plumbline.reserve").exists());
    });
}
