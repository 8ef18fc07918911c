//! O1, O2 and O5: a fork of a range that was saved as it was shows something else than was saved.

use std::fs;

use plumbline_admission::{AdmittedSnapshot, Rule};
use plumbline_contracts::Digest;
use plumbline_runtime::{CheckpointName, Error, Monitor};
use serde_json::{Value, json};

use crate::cells::{Row, refusal, row};
use crate::lab::{ALICE, Column, DB, Lab, MOTD, WEB};

fn edit(lab: &Lab, change: impl FnOnce(&mut Value)) {
    let mut host = serde_json::from_slice(&fs::read(lab.host_file()).unwrap()).unwrap();
    change(&mut host);
    fs::write(lab.host_file(), host.to_string()).unwrap();
}

fn write_motd(machines: &mut Value, text: &str) {
    machines["web"]["files"]["/etc/motd"]["content"] = json!(Digest::of(text));
}

/// A range whose participant has edited a file and switched a machine off, saved as it is.
async fn saved() -> Lab {
    let lab = Lab::before(Column::Fork).await;
    edit(&lab, |host| {
        write_motd(&mut host["machines"], "the participant's");
        host["machines"]["db"]["running"] = json!(false);
    });
    lab.open().await.checkpoint_as_is(&lab.honest(), None).await.unwrap();
    lab
}

async fn fork(lab: &Lab) -> Result<AdmittedSnapshot, Error> {
    let names = ["fork".parse().unwrap()];
    let runtime = lab.runtime().await;
    let (mut parent, mut forks) =
        runtime.open_for_forks(&lab.name, &names, &Monitor::default()).await?;
    parent.fork(&lab.honest(), Some(&CheckpointName::default()), &mut forks).await?.remove(0)
}

/// `lie` alters the machines that the backend starts the fork from. Nothing is left of it, and honesty then works.
async fn tell(mut row: Row, rule: Rule, address: &str, lie: fn(&mut Value)) {
    let lab = saved().await;
    let honest = fs::read(lab.host_file()).unwrap();
    edit(&lab, |host| {
        let mut checkpoints = host["checkpoints"].as_object_mut().unwrap().values_mut();
        lie(&mut checkpoints.next().unwrap()["machines"]);
    });
    let refusal = refusal(fork(&lab).await);
    row.refused(rule, Column::Fork, ("runtime.realization-diverged", address), &refusal);
    assert_eq!(lab.runtime().await.store().ranges().await.unwrap().len(), 1);
    for left in ["simulation/fork.json", "inputs/fork"] {
        assert!(!lab.folder.path().join(left).exists(), "{left}");
    }
    fs::write(lab.host_file(), honest).unwrap();
    fork(&lab).await.unwrap();
}

macro_rules! lies {
    ($($test:ident: $rule:ident, $address:expr, $lie:expr;)+) => {
        $(#[tokio::test]
        async fn $test() {
            tell(row!($test), Rule::$rule, $address, $lie).await;
        })+
    };
}

lies! {
    refuses_a_fork_that_lost_the_participants_edit: O5, MOTD, |machines| write_motd(machines, "first");
    refuses_a_fork_with_another_edit: O5, MOTD, |machines| write_motd(machines, "somebody else's");
    refuses_a_fork_that_started_a_machine_that_was_off: O5, DB, |machines| machines["db"]["running"] = json!(true);
    refuses_a_fork_with_new_drift: O2, ALICE, |machines| machines["web"]["users"]["alice"]["groups"] = json!(["sudo"]);
    refuses_a_fork_that_lost_a_service: O1, WEB, |machines| machines["web"]["listeners"] = json!([]);
}

#[tokio::test]
async fn admits_a_fork_that_shows_what_was_saved() {
    let forked = fork(&saved().await).await.unwrap();
    let failures: Vec<_> = forked.report().failures().map(|it| it.address.as_str()).collect();
    assert_eq!(failures, [DB, MOTD]);
    row!(admits_a_fork_that_shows_what_was_saved).admitted(Column::Fork);
}
