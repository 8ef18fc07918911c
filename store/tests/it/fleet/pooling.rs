//! The store behind PgBouncer.

use plumbline_runtime::{Store, causes};
use plumbline_store::SqlStore;
use sqlx::{Connection, PgConnection, Row};

use super::pgbouncer::PgBouncer;
use super::postgres::Postgres;
use super::{host_at, race_for_room, report};

const TRANSACTION_MODE: &str = "pool_mode = transaction";

async fn works_behind_pgbouncer(settings: &str) {
    let database = Postgres::start(None).database();
    let pooler = PgBouncer::start(&database, settings);
    race_for_room(&database, &pooler.url).await;

    let (lab, store) = host_at(&pooler.url).await;
    let mut range = lab.open().await;
    lab.apply(&mut range, "a").await.unwrap();
    assert_eq!(store.ranges().await.unwrap().len(), 1);
    range.destroy(&lab.binding).await.unwrap();
    assert_eq!(store.ranges().await.unwrap(), []);
}

#[tokio::test]
async fn the_store_works_in_session_mode() {
    works_behind_pgbouncer("").await;
}

#[tokio::test]
async fn the_store_works_in_transaction_mode() {
    works_behind_pgbouncer(TRANSACTION_MODE).await;
}

#[tokio::test]
async fn the_store_works_when_each_transaction_gets_another_wiped_connection() {
    let wiping = "server_round_robin = 1\nserver_reset_query_always = 1\ndefault_pool_size = 2";
    works_behind_pgbouncer(&format!("{TRANSACTION_MODE}\n{wiping}")).await;
}

#[tokio::test]
async fn a_lone_statement_has_the_time_limits_and_leaves_nothing_to_the_next_client() {
    const LIMITS: &str = "current_setting('idle_in_transaction_session_timeout') || ' ' || current_setting('statement_timeout')";
    let database = Postgres::start(None).database();
    let pooler = PgBouncer::start(&database, &format!("{TRANSACTION_MODE}\ndefault_pool_size = 1"));
    let (_, store) = host_at(&pooler.url).await;
    database.sql(&format!("ALTER TABLE hosts ADD limits TEXT DEFAULT {LIMITS}"));
    report(&store, "a", 600).await;
    assert_eq!(database.sql("SELECT limits FROM hosts"), "15s 75s");

    let options: sqlx::postgres::PgConnectOptions = pooler.url.parse().unwrap();
    let mut next = PgConnection::connect_with(&options.extra_float_digits(None)).await.unwrap();
    let left = format!("SELECT {LIMITS}, (SELECT count(*) FROM pg_prepared_statements)");
    let left = sqlx::raw_sql(sqlx::AssertSqlSafe(left)).fetch_one(&mut next).await.unwrap();
    assert_eq!((left.get::<&str, _>(0), left.get::<i64, _>(1)), ("0 0", 0));
}

#[tokio::test]
async fn statement_mode_is_refused_with_the_modes_that_work() {
    let database = Postgres::start(None).database();
    SqlStore::oversee(&database.url()).await.unwrap();
    let pooler = PgBouncer::start(&database, "pool_mode = statement");
    let refusal = causes(&SqlStore::oversee(&pooler.url).await.unwrap_err());
    assert!(refusal.contains("`pool_mode` to `transaction` or `session`"), "{refusal}");
    assert!(refusal.contains("statement pooling mode"), "{refusal}");
}

#[tokio::test]
async fn a_search_path_that_the_pooler_refuses_or_drops_makes_no_second_store() {
    let database = Postgres::start(None).database();
    database.sql("CREATE SCHEMA own");
    let in_schema = |url: &str| format!("{url}&options=-c%20search_path%3Down");
    let direct = SqlStore::oversee(&in_schema(&database.url())).await.unwrap();
    for settings in ["", "ignore_startup_parameters = options"] {
        let pooler = PgBouncer::start(&database, settings);
        let refusal = causes(&SqlStore::oversee(&in_schema(&pooler.url)).await.unwrap_err());
        assert!(refusal.contains("ALTER ROLE"), "{refusal}");
    }
    assert_eq!(database.sql("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'"), "0");

    database.sql("ALTER ROLE postgres SET search_path = own");
    let pooler = PgBouncer::start(&database, TRANSACTION_MODE);
    assert_eq!(SqlStore::oversee(&pooler.url).await.unwrap().state_id(), direct.state_id());
}
