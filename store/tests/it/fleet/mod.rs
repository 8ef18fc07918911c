//! The store on PostgreSQL: the same tests as on SQLite, and what only a shared database has.

mod failover;
mod pgbouncer;
mod pooling;
mod postgres;
mod proxy;

use std::any::Any;
use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;
use plumbline_backend_reference::InProcess;
use plumbline_contracts::RangeName;
use plumbline_runtime::{Backend, Options, Store, causes};
use plumbline_store::{HostReport, SqlStore};
use sqlx::{Connection, PgConnection};

use self::postgres::{Database, Postgres};
use crate::ranges::{Lab, Meddling, on_each_store};

/// The name of a server's socket in its folder.
const SOCKET: &str = ".s.PGSQL.5432";

async fn host_at(url: &str) -> (Lab, SqlStore) {
    let folder = tempfile::tempdir().unwrap();
    let store = SqlStore::connect(url, folder.path()).await.unwrap();
    (Lab::on(folder, store.clone()), store)
}

async fn report(store: &SqlStore, name: &str, seconds: u64) {
    let envelope = InProcess::new("").envelope().identity();
    let report = HostReport::new(name.to_owned(), String::new(), 1024, envelope);
    store.report(&report, Duration::from_secs(seconds)).await.unwrap();
}

struct Shared(Database);

impl Shared {
    async fn lab() -> (Lab, Self) {
        let database = Postgres::start(None).database();
        (host_at(&database.url()).await.0, Self(database))
    }
}

impl Meddling for Shared {
    fn execute(&self, script: &str) {
        self.0.sql(script);
    }

    async fn break_verifications(&self) {
        self.0.sql(
            "CREATE FUNCTION broken() RETURNS trigger AS 'BEGIN RAISE ''broken''; END' LANGUAGE plpgsql;
             CREATE TRIGGER broken BEFORE UPDATE OF verification ON ranges EXECUTE FUNCTION broken()",
        );
    }

    async fn begin_deleting(&self) -> Box<dyn Any> {
        let mut connection = PgConnection::connect(&self.0.url()).await.unwrap();
        sqlx::raw_sql("BEGIN; DELETE FROM states").execute(&mut connection).await.unwrap();
        Box::new(connection)
    }
}

on_each_store!(Shared);

#[tokio::test]
async fn racers_make_one_store_and_a_newer_one_or_another_one_is_refused() {
    let (server, folder) = (Postgres::start(None), tempfile::tempdir().unwrap());
    let (database, another) = (server.database(), server.database());
    let (url, folder) = (database.url(), folder.path());
    let racers = join_all((0..8).map(|_| SqlStore::connect(&url, folder))).await;
    let hosts: BTreeSet<_> = racers.into_iter().map(|it| it.unwrap().state_id().clone()).collect();
    assert_eq!(hosts.len(), 1);

    let refusal = |opened: Result<SqlStore, _>| causes(&opened.unwrap_err());
    assert!(refusal(SqlStore::open(folder).await).contains("recorded in PostgreSQL"));
    assert_eq!(
        SqlStore::open(folder).await.unwrap_err().fix(),
        Some(&plumbline_contracts::Fix::SetDatabase)
    );
    assert!(refusal(SqlStore::connect(&another.url(), folder).await).contains("another database"));
    assert!(!refusal(SqlStore::oversee("mysql://ann:hunter2@x/y").await).contains("hunter2"));
    database.sql("UPDATE format SET migrations = migrations + 1");
    assert!(refusal(SqlStore::oversee(&url).await).contains("from a newer plumbline"));
}

#[tokio::test]
async fn a_range_is_one_hosts_until_it_is_destroyed() {
    let (database, name) = (Postgres::start(None).database(), "lab".parse().unwrap());
    let ((one, store), (other, _)) =
        (host_at(&database.url()).await, host_at(&database.url()).await);
    report(&store, "first", 600).await;
    let mut early = other.open().await;
    one.apply(&mut one.open().await, "a").await.unwrap();

    assert!(causes(&other.apply(&mut early, "b").await.unwrap_err()).contains("host `first`"));
    let foreign = other.runtime.store();
    assert!(causes(&foreign.record(&name).await.unwrap_err()).contains("host `first`"));
    assert_eq!(foreign.ranges().await.unwrap(), []);
    foreign.forget(&name).await.unwrap_err();
    assert!(!other.folder.path().join("simulation").exists());

    one.open().await.destroy(&one.binding).await.unwrap();
    drop(early);
    other.apply(&mut other.open().await, "b").await.unwrap();
}

#[tokio::test]
async fn a_plan_that_was_admitted_before_its_range_was_given_up_has_no_effect() {
    let (database, name) = (Postgres::start(None).database(), "lab".parse().unwrap());
    let (lab, store) = host_at(&database.url()).await;
    let mut range = lab.open().await;
    lab.apply(&mut range, "a").await.unwrap();
    let admitted =
        range.admit(&lab.binding, lab.draft(&range, "b").await, Options::default()).await;
    let host = || std::fs::read(lab.folder.path().join("simulation/lab.json")).unwrap();
    let before = host();

    report(&store, "first", 600).await;
    assert!(causes(&store.abandon("first", "").await.unwrap_err()).contains("is reachable"));
    report(&store, "first", 0).await;
    assert_eq!(store.abandon("first", "").await.unwrap(), [name]);
    assert!(causes(&range.apply(admitted.unwrap()).await.unwrap_err()).contains("superseded"));
    assert!(host() == before);
}

/// Has hosts make the store at `url` at once, report at once, and be given more ranges at once than fit.
async fn race_for_room(database: &Database, url: &str) {
    let reports = [("a", 600), ("b", 600), ("drained", 600), ("gone", 0)];
    let hosts = join_all(reports.map(async |(name, seconds)| {
        let (_, store) = host_at(url).await;
        report(&store, name, seconds).await;
        join_all((0..8).map(|_| report(&store, name, seconds))).await;
        store.close().await;
        store.state_id().clone()
    }))
    .await;
    let store = SqlStore::oversee(url).await.unwrap();
    store.drain("drained", true).await.unwrap();
    let names: Vec<RangeName> = (0..20).map(|it| format!("r{it}").parse().unwrap()).collect();
    let placed = join_all(names.iter().map(|name| store.place(name, 300, &hosts, true))).await;
    assert_eq!(placed.into_iter().filter_map(Result::unwrap).count(), 6);
    let used =
        async || store.hosts().await.unwrap().iter().map(|it| it.used_mib).collect::<Vec<_>>();
    assert_eq!(used().await, [900, 900, 0, 0]);
    database.sql("UPDATE placements SET wanted_until = now()");
    assert_eq!(used().await, [0; 4]);
}

#[tokio::test]
async fn ranges_that_are_placed_at_once_never_take_more_room_than_there_is() {
    let database = Postgres::start(None).database();
    race_for_room(&database, &database.url()).await;
}

async fn race_with_default_isolation(level: &str) {
    let database = Postgres::start(None).database();
    let name = &database.name;
    database.sql(&format!("ALTER DATABASE {name} SET default_transaction_isolation = '{level}'"));
    race_for_room(&database, &database.url()).await;
}

#[tokio::test]
async fn locks_hold_where_the_default_is_repeatable_read() {
    race_with_default_isolation("repeatable read").await;
}

#[tokio::test]
async fn locks_hold_where_the_default_is_serializable() {
    race_with_default_isolation("serializable").await;
}

#[tokio::test]
async fn an_order_is_deleted_once_it_ended_long_ago_and_has_no_operation() {
    let database = Postgres::start(None).database();
    let (lab, store) = host_at(&database.url()).await;
    let name: RangeName = "lab".parse().unwrap();
    lab.apply(&mut lab.open().await, "a").await.unwrap();
    let journalled = store.journal(&name, 1).await.unwrap().remove(0).status.operation_id;
    let orders = [
        (journalled.as_str(), "now() - INTERVAL '91 days'", true),
        ("old", "now() - INTERVAL '91 days'", false),
        ("recent", "now() - INTERVAL '89 days'", true),
        ("open", "NULL", true),
    ];
    let (host, request) = (store.state_id(), plumbline_contracts::Digest::of(""));
    for (id, ended, _) in orders {
        database.sql(&format!(
            "INSERT INTO orders (id, range_name, host, request, status, sealed, ended)
             SELECT '{id}', 'lab', '{host}', '{request}', status, '', {ended} FROM operations"
        ));
    }
    store.trim_orders().await.unwrap();
    for (id, _, is_kept) in orders {
        let found = store.order(&name, &id.parse().unwrap()).await.unwrap();
        assert_eq!(found.is_some(), is_kept, "{id}");
    }
}

/// PostgreSQL misses the row in about one of 50,000 upserts that race. The trigger makes that certain.
#[tokio::test]
async fn a_hosts_own_reports_never_take_its_name_from_each_other() {
    let database = Postgres::start(None).database();
    let (_lab, store) = host_at(&database.url()).await;
    join_all((0..8).map(|_| report(&store, "a", 0))).await;
    database.sql(
        "CREATE FUNCTION miss() RETURNS trigger AS 'BEGIN RAISE unique_violation; END' LANGUAGE plpgsql;
         CREATE TRIGGER miss BEFORE INSERT ON hosts EXECUTE FUNCTION miss()",
    );
    join_all((0..8).map(|_| report(&store, "a", 600))).await;
    assert_eq!(database.sql("SELECT name FROM hosts WHERE heard_until > now()"), "a");
}

#[tokio::test]
async fn a_host_can_take_a_free_name_and_never_anothers() {
    let database = Postgres::start(None).database();
    let (_first_lab, first) = host_at(&database.url()).await;
    let (_second_lab, second) = host_at(&database.url()).await;
    let take_the_firsts_name = async || {
        let envelope = InProcess::new("").envelope().identity();
        let report = HostReport::new("a".to_owned(), String::new(), 1024, envelope);
        let refusal = second.report(&report, Duration::from_secs(600)).await.unwrap_err();
        assert_eq!(refusal.fix(), Some(&plumbline_contracts::Fix::RenameHost));
    };
    report(&first, "a", 600).await;
    take_the_firsts_name().await;
    report(&second, "b", 600).await;
    take_the_firsts_name().await;
    report(&second, "c", 600).await;
    assert_eq!(database.sql("SELECT string_agg(name, ' ' ORDER BY name) FROM hosts"), "a c");
}
