//! What a caller may do, with no server in between.
#![allow(clippy::unwrap_used)]

use std::sync::Arc;

use plumbline_backend_reference::InProcess;
use plumbline_contracts::RangeName;
use plumbline_runtime::{Binding, Monitor, Role, Runtime, Ticket, Token};
use plumbline_service::request::{Change, Purpose, ScenarioFile};
use plumbline_service::{ErrorKind, Local, Operations, Reads, Verb};
use plumbline_store::SqlStore;
use serde_json::Value;
use tempfile::TempDir;

fn name(text: &str) -> RangeName {
    text.parse().unwrap()
}

/// A service that has the ranges `mine` and `theirs`.
async fn two_ranges() -> (TempDir, Local) {
    let state = tempfile::tempdir().unwrap();
    let store = Arc::new(SqlStore::open(state.path()).await.unwrap());
    let runtime = Runtime::new(store, state.path().join("inputs"), "test");
    let binding =
        Binding::new(Arc::new(InProcess::new(state.path().join("host"))), Value::Null).unwrap();
    let service = Local::new(runtime, move |_: Option<&Value>| Ok(binding.clone()));
    for range in ["mine", "theirs"] {
        let text = "name: lab\nnodes:\n  web: {type: compute}\n";
        let scenario = plumbline_sdl::Reader::new().read_str("lab.yaml", text).unwrap();
        let change = Change::of(ScenarioFile::new(
            &state.path().join("lab.yaml"),
            scenario,
            Default::default(),
        ));
        let planned = service.plan(&name(range), change, Purpose::Apply, &Monitor::default()).await;
        planned.unwrap().handle.apply(false).await.unwrap();
    }
    (state, service)
}

#[tokio::test]
async fn a_caller_needs_the_role_and_the_range_and_each_refusal_is_audited() {
    let (_state, service) = two_ranges().await;
    let ticket = Ticket::new(Token::new("ann", [Role::Auditor], Some(vec![name("mine")])));
    let permit =
        async |verb, range| service.permit(ticket.clone(), verb, &name(range), false).await;
    assert!(permit(Verb::Verify, "mine").await.is_ok());
    for (verb, range) in
        [(Verb::Destroy, "mine"), (Verb::Verify, "theirs"), (Verb::GetAuditLog, "mine")]
    {
        assert_eq!(permit(verb, range).await.err().unwrap().kind, ErrorKind::Forbidden);
    }
    let log = service.audit(None, 9).await.unwrap();
    let log: Vec<_> = log.iter().map(|entry| (entry.action.as_str(), entry.allowed)).collect();
    assert_eq!(log, [("get_audit_log", false), ("verify", false), ("destroy", false)]);

    let seen = permit(Verb::ListRanges, "default").await.unwrap().ranges().await.unwrap();
    assert_eq!(seen.into_iter().map(|view| view.range).collect::<Vec<_>>(), [name("mine")]);
}

#[tokio::test]
async fn a_range_can_be_destroyed_twice_but_a_name_that_never_was_one_cannot() {
    let (_state, service) = two_ranges().await;
    let destroy = async |range| service.destroy(&name(range), &Monitor::default()).await;
    destroy("mine").await.unwrap();
    destroy("mine").await.unwrap();
    assert_eq!(destroy("typo").await.unwrap_err().kind, ErrorKind::NotFound);
}
