//! Fails, interrupts and kills the process at every fault point of an apply, an update and a destroy.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use nix::sys::signal::Signal;
use plumbline_admission::Stored;
use plumbline_contracts::operation::State;

use super::site::{
    AFTER_COMMIT, APPLY_NEW, APPLY_OLD, BEFORE_COMMIT, DESTROY, Ended, Process, Site, put, says,
};

/// A command, with the states before it and after it.
struct Change {
    line: &'static str,
    start: Site,
    old: Stored,
    new: Stored,
    /// What is not the range's: another range's files, and somebody else's.
    foreign: BTreeMap<PathBuf, Vec<u8>>,
    points: Vec<String>,
    /// The token with which the command goes through a server, if it does.
    token: Option<String>,
}

/// Starts a server on the site, whose commands go through it from now on.
fn serve(site: &mut Site, token: &str, fault: &str) -> Process {
    site.environment = vec![("PLUMBLINE_BACKEND", "in-process".to_owned())];
    let mut server = site.start("serve --listen 127.0.0.1:0", fault);
    let url = |server: &Process| {
        let said = server.read("err") + &server.read("out");
        let rest = &said[said.find("http://")?..];
        Some(rest[..rest.find(|it: char| it.is_whitespace() || ",;".contains(it))?].to_owned())
    };
    server.until("it listens", |server| url(server).is_some());
    site.environment =
        vec![("PLUMBLINE_SERVER", url(&server).unwrap()), ("PLUMBLINE_TOKEN", token.to_owned())];
    server
}

fn contents(site: &Site) -> BTreeMap<PathBuf, Vec<u8>> {
    let read = |file| (fs::read(site.state.join(&file)).unwrap(), file);
    site.holdings().into_iter().map(read).map(|(bytes, file)| (file, bytes)).collect()
}

impl Change {
    fn new(start: Site, first: Option<&str>, line: &'static str, served: bool) -> Self {
        start.ok("apply old.sdl.yaml --range lab-2");
        put(&start.state.join("simulation/lab.txt"), "somebody's notes");
        put(&start.state.join("inputs/lab.txt"), "somebody's notes");
        let foreign = contents(&start);
        let token =
            served.then(|| start.ok("token create tester --role operator").out.trim().to_owned());
        first.into_iter().for_each(|line| drop(start.ok(line)));

        let old = start.accepted().stored;
        let mut site = start.twin();
        let server = token.as_ref().map(|token| serve(&mut site, token, ""));
        let ended = site.ok(line);
        let points = server.map_or(ended.points, |server| server.points());
        let new = site.accepted().stored;
        assert_ne!(old, new);
        for wanted in [BEFORE_COMMIT, AFTER_COMMIT, "after write the simulated host"] {
            assert!(points.iter().any(|point| point == wanted), "{points:#?}");
        }
        Self { line, start, old, new, foreign, points, token }
    }

    /// Runs `case` for each point's number, on a state folder of its own.
    fn sweep(&self, case: impl Fn(&Self, Site, usize)) {
        for (index, point) in self.points.iter().enumerate() {
            println!("`{}` at point {} of {}, {point}", self.line, index + 1, self.points.len());
            case(self, self.start.twin(), index + 1);
        }
    }

    /// Accepted state is the old one up to the commit and the new one from then on, whole.
    #[track_caller]
    fn assert_old_or_new(&self, site: &Site, point: usize) {
        let committed = self.points[..point].iter().any(|it| it == AFTER_COMMIT);
        assert_eq!(&site.accepted().stored, if committed { &self.new } else { &self.old });
    }

    #[track_caller]
    fn assert_reported(&self, site: &Site, ended: &Ended) {
        match ended.status {
            Some(0) => assert_eq!(site.accepted().stored, self.new),
            Some(1) => says(&ended.err, "error"),
            _ => panic!("{ended:#?}"),
        }
    }

    /// The next apply converges, and destroy then leaves nothing.
    fn assert_goes_on(&self, site: &Site) {
        let (line, wanted) =
            if self.line == DESTROY { (APPLY_OLD, &self.old) } else { (self.line, &self.new) };
        let applied = site.ok(line);
        assert!(!applied.err.contains("is lost"), "{}", applied.err);
        assert_eq!(&site.accepted().stored, wanted);
        assert_eq!(
            site.holdings().len(),
            self.foreign.len() + 3,
            "a host, a key and a source file"
        );
        self.assert_destroys(site);
    }

    fn assert_destroys(&self, site: &Site) {
        // A range that was never journalled is not there to be named.
        if site.accepted().last.is_some() {
            site.ok(DESTROY);
        }
        assert!(!site.accepted().live);
        let left = contents(site);
        assert!(left == self.foreign, "{:#?}", left.keys());
    }

    /// Recovery reports what was interrupted, and changes nothing on the host.
    fn assert_recovers(&self, site: &Site) {
        let (before, accepted) = (contents(site), site.accepted());
        if accepted.last == Some(State::Running) {
            says(&site.run("verify lab").err, "interrupted");
            assert_eq!(site.accepted().last, Some(State::Indeterminate));
            assert!(before == contents(site));
        }
    }
}

/// One failure is undone on the spot, or not at all if the commit was made.
fn fail(change: &Change, site: Site, point: usize) {
    let ended = site.start(change.line, &format!("fail:{point}")).wait();
    says(&ended.err, "injected fault");
    change.assert_reported(&site, &ended);
    change.assert_old_or_new(&site, point);
    let accepted = site.accepted();
    if accepted.live && accepted.stored == change.old && change.old.snapshot.entries.is_empty() {
        says(&site.run("verify lab").out, "an apply that succeeded");
    } else if accepted.live {
        site.ok("verify lab");
    }
    change.assert_goes_on(&site);
}

/// The failure lasts, so that cleaning up fails too.
fn keep_failing(change: &Change, site: Site, point: usize) {
    let ended = site.start(change.line, &format!("fail-from:{point}")).wait();
    assert_eq!(ended.status, Some(1), "{ended:#?}");
    change.assert_old_or_new(&site, point);
    change.assert_destroys(&site);
}

fn kill(change: &Change, site: Site, point: usize) {
    site.kill(change.line, &point.to_string());
    let twin = site.twin();
    change.assert_old_or_new(&site, point);
    change.assert_recovers(&site);
    change.assert_goes_on(&site);
    change.assert_destroys(&twin);
}

fn interrupt(change: &Change, site: Site, point: usize) {
    let mut process = site.hold(change.line, &point.to_string());
    process.signal(Signal::SIGINT);
    process.until_it_says("stopping and cleaning up");
    let ended = process.resume();
    change.assert_reported(&site, &ended);
    if ended.status != Some(0) {
        let accepted = site.accepted();
        assert_eq!((&accepted.stored, accepted.last), (&change.old, Some(State::Cancelled)));
        assert!(contents(&site) == contents(&change.start));
    }
    change.assert_destroys(&site);
}

/// The same server must go on serving.
fn fail_the_server(change: &Change, mut site: Site, point: usize) {
    let _server = serve(&mut site, change.token.as_ref().unwrap(), &format!("fail:{point}"));
    change.assert_reported(&site, &site.run(change.line));
    assert!([&change.old, &change.new].contains(&&site.accepted().stored));
    change.assert_goes_on(&site);
}

fn kill_the_server(change: &Change, mut site: Site, point: usize) {
    let token = change.token.as_ref().unwrap();
    let mut server = serve(&mut site, token, &format!("hold:{point}"));
    let client = site.start(change.line, "");
    server.until_held();
    server.kill();
    change.assert_reported(&site, &client.wait());
    assert!([&change.old, &change.new].contains(&&site.accepted().stored));
    let _server = serve(&mut site, token, "");
    change.assert_goes_on(&site);
}

macro_rules! sweeps {
    ($($name:ident: $case:ident, $served:literal;)*) => {$(
        mod $name {
            use super::*;

            sweeps!(Site::simulated(), $case, $served);

            #[cfg(feature = "fleet")]
            mod fleet {
                use super::*;

                sweeps!(Site::on_postgres(), $case, $served);
            }
        }
    )*};
    ($site:expr, $case:ident, $served:literal) => {
        #[test]
        fn at_every_point_of_an_apply() {
            Change::new($site, None, APPLY_OLD, $served).sweep($case);
        }

        #[test]
        fn at_every_point_of_an_update() {
            Change::new($site, Some(APPLY_OLD), APPLY_NEW, $served).sweep($case);
        }

        #[test]
        fn at_every_point_of_a_destroy() {
            Change::new($site, Some(APPLY_OLD), DESTROY, $served).sweep($case);
        }
    };
}

sweeps! {
    a_command_survives_a_failure: fail, false;
    a_command_survives_a_lasting_failure: keep_failing, false;
    a_command_survives_being_killed: kill, false;
    a_command_survives_ctrl_c: interrupt, false;
    a_server_survives_a_failure: fail_the_server, true;
    a_server_survives_being_killed: kill_the_server, true;
}

#[test]
fn a_store_whose_making_was_cut_short_is_made_again() {
    for moment in ["before", "during", "after"] {
        let site = Site::simulated();
        site.kill(APPLY_OLD, &format!("{moment} migrate the store"));
        site.ok(APPLY_OLD);
    }
}

#[test]
fn a_second_ctrl_c_leaves_at_once_and_the_next_command_recovers() {
    let site = Site::simulated();
    let mut process = site.hold(APPLY_OLD, BEFORE_COMMIT);
    process.signal(Signal::SIGINT);
    process.until_it_says("stopping and cleaning up");
    process.signal(Signal::SIGINT);
    assert_eq!(process.wait().status, Some(130));
    assert_eq!(site.json("list")[0]["state"], "interrupted");
    site.ok(DESTROY);
    assert_eq!(site.holdings(), [].into());
}

#[test]
fn a_failure_does_not_bring_back_what_an_unsettled_commit_replaced() {
    let site = Site::simulated();
    site.ok(APPLY_OLD);
    site.kill(APPLY_NEW, AFTER_COMMIT);
    let committed = site.host();
    site.fail("restart lab web", BEFORE_COMMIT);
    assert_eq!(site.host(), committed);
    site.ok("verify lab");
}

#[test]
fn a_disk_outlives_a_replacement_that_was_never_committed() {
    let site = Site::simulated();
    let boots = || site.host().unwrap()["machines"]["web"]["boots"].clone();
    site.ok(APPLY_OLD);
    site.ok("restart lab web");
    site.kill("replace lab web --yes", BEFORE_COMMIT);
    assert_eq!(boots(), 1);
    site.ok(APPLY_OLD);
    assert_eq!(boots(), 2);
}
