//! What the store keeps of a range, from its first operation to its last. PostgreSQL passes the same tests.

use std::any::Any;
use std::path::PathBuf;
use std::sync::Arc;

use plumbline_backend_reference::InProcess;
use plumbline_contracts::Digest;
use plumbline_contracts::operation::State;
use plumbline_runtime::{
    AuditEntry, Binding, Draft, Error, IdempotencyKey, Journalled, Materials, Monitor, Options,
    Range, Role, Runtime, Ticket, Token, causes,
};
use plumbline_store::SqlStore;
use rusqlite::Connection;
use serde_json::{Value, json};
use tempfile::TempDir;

pub(crate) struct Lab {
    #[cfg_attr(not(feature = "postgres"), allow(dead_code, reason = "it is only kept"))]
    pub(crate) folder: TempDir,
    pub(crate) runtime: Runtime,
    pub(crate) binding: Binding,
}

impl Lab {
    pub(crate) fn on(folder: TempDir, store: SqlStore) -> Self {
        let backend = Arc::new(InProcess::new(folder.path().join("simulation")));
        let runtime = Runtime::new(Arc::new(store), folder.path().join("inputs"), "test");
        Self { runtime, binding: Binding::new(backend, Value::Null).unwrap(), folder }
    }

    pub(crate) async fn open(&self) -> Range {
        self.runtime.open(&"lab".parse().unwrap(), &Monitor::default()).await.unwrap()
    }

    pub(crate) async fn draft(&self, range: &Range, node: &str) -> Draft {
        let scenario = json!({"name": "lab", "nodes": {node: {"type": "compute", "os": "linux"}}});
        let read = plumbline_sdl::Reader::new().read_str("lab.sdl.yaml", &scenario.to_string());
        range.draft(&self.binding, read.unwrap().into(), &Materials::default()).await.unwrap()
    }

    pub(crate) async fn apply(&self, range: &mut Range, node: &str) -> Result<(), Error> {
        let draft = self.draft(range, node).await;
        range.apply(range.admit(&self.binding, draft, Options::default()).await?).await.map(drop)
    }
}

/// What another process does to the database, behind the store's back.
pub(crate) trait Meddling {
    /// Has each change to a range's verification fail with `broken`.
    async fn break_verifications(&self);

    /// Deletes every state, in a transaction that stays open until this is dropped.
    async fn begin_deleting(&self) -> Box<dyn Any>;

    fn execute(&self, script: &str);
}

struct Sqlite(PathBuf);

impl Sqlite {
    async fn lab() -> (Lab, Self) {
        let folder = tempfile::tempdir().unwrap();
        let (store, file) =
            (SqlStore::open(folder.path()).await, folder.path().join(SqlStore::FILE));
        (Lab::on(folder, store.unwrap()), Self(file))
    }

    fn run(&self, script: &str) -> Connection {
        let connection = Connection::open(&self.0).unwrap();
        connection.execute_batch(script).unwrap();
        connection
    }
}

impl Meddling for Sqlite {
    fn execute(&self, script: &str) {
        self.run(script);
    }

    async fn break_verifications(&self) {
        self.run(
            "CREATE TRIGGER broken BEFORE UPDATE OF verification ON ranges BEGIN SELECT RAISE(ABORT, 'broken'); END",
        );
    }

    async fn begin_deleting(&self) -> Box<dyn Any> {
        Box::new(self.run("BEGIN EXCLUSIVE; DELETE FROM states"))
    }
}

/// Makes a test of each case below, on the lab that `$store::lab` gives.
macro_rules! on_each_store {
    ($store:ident) => {
        on_each_store!(
            $store: a_destroyed_range_keeps_its_journal_and_its_revisions_never_repeat,
            a_commit_whose_last_statement_fails_changes_nothing,
            accepted_state_is_read_while_another_process_writes,
            a_key_is_claimed_once_and_history_is_counted,
            the_journal_drops_only_what_is_both_old_and_far_back_and_keeps_the_last_plan,
            the_audit_log_is_trimmed_by_day_and_keeps_the_record_of_that
        );
    };
    ($store:ident: $($case:ident),*) => {$(
        #[tokio::test]
        async fn $case() {
            let (lab, other) = $store::lab().await;
            $crate::ranges::cases::$case(lab, &other).await;
        }
    )*};
}

#[cfg(feature = "postgres")]
pub(crate) use on_each_store;

on_each_store!(Sqlite);

pub(crate) mod cases {
    use super::*;

    pub(crate) async fn a_destroyed_range_keeps_its_journal_and_its_revisions_never_repeat(
        lab: Lab,
        _: &impl Meddling,
    ) {
        let name = "lab".parse().unwrap();
        let (store, mut range) = (lab.runtime.store(), lab.open().await);
        lab.apply(&mut range, "a").await.unwrap();
        store.enter(&name).await.unwrap();
        assert!(store.record(&name).await.unwrap().unwrap().entered);
        range.destroy(&lab.binding).await.unwrap();
        assert_eq!(store.ranges().await.unwrap(), []);
        assert_eq!(store.contents(&name).await.unwrap(), Default::default());

        lab.apply(&mut range, "b").await.unwrap();
        let record = store.record(&name).await.unwrap().unwrap();
        assert_eq!((record.revision, record.entered, record.unsettled), (3, false, None));
        let journal = store.journal(&name, 2).await.unwrap();
        assert_eq!(journal.iter().map(|entry| entry.intent.revision).collect::<Vec<_>>(), [2, 1]);
    }

    pub(crate) async fn a_commit_whose_last_statement_fails_changes_nothing(
        lab: Lab,
        other: &impl Meddling,
    ) {
        let name = "lab".parse().unwrap();
        let (store, mut range) = (lab.runtime.store(), lab.open().await);
        lab.apply(&mut range, "a").await.unwrap();
        let before = store.contents(&name).await.unwrap();
        other.break_verifications().await;
        assert!(causes(&lab.apply(&mut range, "b").await.unwrap_err()).contains("broken"));
        assert_eq!(store.contents(&name).await.unwrap(), before);
        assert_eq!(store.record(&name).await.unwrap().unwrap().revision, 1);
        assert_eq!(store.journal(&name, 1).await.unwrap()[0].status.state, State::Failed);
    }

    pub(crate) async fn accepted_state_is_read_while_another_process_writes(
        lab: Lab,
        other: &impl Meddling,
    ) {
        lab.apply(&mut lab.open().await, "a").await.unwrap();
        let _writer = other.begin_deleting().await;
        let accepted = lab.runtime.accepted(&"lab".parse().unwrap()).await.unwrap();
        assert_eq!(accepted.stored().snapshot.entries.len(), 1);
    }

    pub(crate) async fn the_journal_drops_only_what_is_both_old_and_far_back_and_keeps_the_last_plan(
        lab: Lab,
        other: &impl Meddling,
    ) {
        let name = "lab".parse().unwrap();
        let (store, mut range) = (lab.runtime.store(), lab.open().await);
        for node in ["a", "b", "c", "d"] {
            lab.apply(&mut range, node).await.unwrap();
        }
        let first = store.journal(&name, 4).await.unwrap();
        let kept = async || {
            let mut kept = Vec::new();
            for entry in first.iter().rev() {
                let found = store.operation(&name, &entry.status.operation_id).await.unwrap();
                kept.push(found.is_some());
            }
            kept
        };
        let age = |entries: &[Journalled]| {
            for Journalled { status, .. } in entries {
                let (ended, id) = (&status.updated_at, &status.operation_id);
                other.execute(&format!(
                    "UPDATE operations SET status = replace(status, '{ended}', '2001-01-01T00:00:00.000Z') WHERE id = '{id}'"
                ));
            }
        };
        age(&first[1..]);
        lab.apply(&mut range, "e").await.unwrap();
        assert_eq!(kept().await, [true; 4], "they are old, but among the newest");

        other.execute(
            "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 10000)
             INSERT INTO operations (id, range_name, state, status, intent)
             SELECT 'copy-' || i, range_name, state, status, intent FROM n, operations
             WHERE sequence = (SELECT max(sequence) FROM operations)",
        );
        lab.apply(&mut range, "f").await.unwrap();
        // The third is the last plan among the old ones, and the fourth is recent.
        assert_eq!(kept().await, [false, false, true, true]);
        age(&first[..1]);
        lab.apply(&mut range, "g").await.unwrap();
        assert_eq!(kept().await, [false, false, false, true]);
    }

    pub(crate) async fn the_audit_log_is_trimmed_by_day_and_keeps_the_record_of_that(
        lab: Lab,
        _: &impl Meddling,
    ) {
        let store = lab.runtime.store();
        for (action, time) in
            [("old", "2020-01-31T23:59:59.999Z"), ("new", "2020-02-01T00:00:00.000Z")]
        {
            let mut entry = AuditEntry::new("ann", action, None);
            entry.timestamp = time.to_owned();
            store.note(&entry).await.unwrap();
        }
        let actions = async || -> Vec<String> {
            store.audit(None, 9).await.unwrap().into_iter().map(|entry| entry.action).collect()
        };
        assert_eq!(store.trim_audit("2020-02-01".parse().unwrap(), "root").await.unwrap(), 1);
        assert_eq!(actions().await, ["trim_audit", "new"]);
        assert_eq!(store.trim_audit("9999-01-01".parse().unwrap(), "root").await.unwrap(), 1);
        assert_eq!(actions().await, ["trim_audit", "trim_audit"]);
    }

    pub(crate) async fn a_key_is_claimed_once_and_history_is_counted(lab: Lab, _: &impl Meddling) {
        let (name, caller) = ("lab".parse().unwrap(), Token::new("ann", [Role::Operator], None));
        let text = lab.runtime.create_token(caller.clone()).await.unwrap();
        assert_eq!(lab.runtime.authenticate(text.expose()).await.unwrap().as_ref(), Some(&caller));
        lab.runtime.create_token(Token::new("ann", [Role::Auditor], None)).await.unwrap_err();

        let (claim, mut ended) =
            (IdempotencyKey::new(&caller, &name, "apply", "once", Digest::of("")), Vec::new());
        for node in ["a", "b"] {
            let mut ticket = Ticket::new(caller.clone());
            ticket.claim = Some(claim.clone());
            let (id, runtime) = (ticket.id.clone(), lab.runtime.with_ticket(ticket));
            let mut range = runtime.open(&name, &Monitor::default()).await.unwrap();
            ended.push(lab.apply(&mut range, node).await.ok().map(|()| id));
        }
        let store = lab.runtime.store();
        let claimant = store.claimant(&claim.key).await.unwrap().unwrap().status.operation_id;
        assert_eq!(ended, [Some(claimant), None]);
        assert_eq!(store.tally(&name).await.unwrap().operations, [(State::Succeeded, 1)].into());
        assert_eq!(store.audit(None, 9).await.unwrap()[0].action, "create_token");
    }
}

#[tokio::test]
async fn a_write_waits_for_another_process_without_holding_up_its_thread() {
    let (lab, other) = Sqlite::lab().await;
    let (writer, token) = (other.begin_deleting().await, Token::new("ann", [Role::Operator], None));
    let mut write = std::pin::pin!(lab.runtime.create_token(token));
    assert!(tokio::time::timeout(std::time::Duration::from_millis(50), &mut write).await.is_err());
    drop(writer);
    write.await.unwrap();
}
