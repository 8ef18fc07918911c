//! A server that goes silent without closing its connections. The tests' clock skips the waiting.

use std::pin::pin;
use std::time::Duration;

use plumbline_runtime::{Store, StoreError, causes};
use plumbline_store::SqlStore;
use tokio::time;

use super::postgres::Postgres;
use super::proxy::Proxy;
use super::{host_at, report};

/// Longer than every limit of the store's.
const BOUND: Duration = Duration::from_secs(120);
/// More than a round of [`work`] makes, or opening a store.
const WRITES: usize = 40;

/// A lone statement, a transaction that commits and one that is rolled back, until one fails.
async fn work(store: &SqlStore) -> StoreError {
    let (range, hosts) = ("lab".parse().unwrap(), [store.state_id().clone()]);
    loop {
        let round = async {
            store.hosts().await?;
            store.place(&range, 1, &hosts, true).await?;
            store.place(&range, 1, &hosts, false).await
        };
        if let Err(error) = round.await {
            return error;
        }
    }
}

/// Runs `call` until the proxy is silent, and then for at most [`BOUND`].
async fn failure(proxy: &Proxy, call: impl Future<Output = StoreError>) -> String {
    let mut call = pin!(call);
    tokio::select! {
        () = proxy.until_silent() => time::pause(),
        early = &mut call => panic!("{}", causes(&early)),
    }
    let error = time::timeout(BOUND, call).await.expect("the call hangs");
    time::resume();
    causes(&error)
}

/// Has the server fail at each write in turn. `meanwhile` uses the store until it has.
async fn recovers_from_each_silence(meanwhile: impl AsyncFn(&Proxy, &SqlStore)) {
    let database = Postgres::start(None).database();
    let proxy = Proxy::start(&database);
    let (_, store) = host_at(&proxy.url).await;
    report(&store, "a", 600).await;
    for writes in 0..WRITES {
        proxy.fail_after(writes);
        meanwhile(&proxy, &store).await;
        time::pause();
        time::sleep(BOUND).await;
        // This meets the connections that were idle.
        time::timeout(BOUND, store.hosts()).await.expect("the call hangs").unwrap_err();
        time::resume();
        proxy.recover();
        assert_eq!(store.hosts().await.unwrap().len(), 1, "after {writes} writes");
    }
    time::timeout(BOUND, store.close()).await.expect("a dead connection is still in the pool");
}

#[tokio::test]
async fn a_call_to_a_silent_server_fails_in_time_and_the_pool_recovers() {
    recovers_from_each_silence(async |proxy, store| {
        let told = failure(proxy, work(store)).await;
        assert!(told.contains("seconds") && told.contains("then try again"), "{told}");
    })
    .await;
}

#[tokio::test]
async fn a_call_that_its_caller_gives_up_leaves_no_dead_connection_in_the_pool() {
    recovers_from_each_silence(async |proxy, store| {
        tokio::select! {
            () = proxy.until_silent() => {}
            early = work(store) => panic!("{}", causes(&early)),
        }
    })
    .await;
}

#[tokio::test]
async fn the_first_call_after_a_failover_passes_over_the_dead_idle_connections() {
    let database = Postgres::start(None).database();
    let proxy = Proxy::start(&database);
    let store = SqlStore::oversee(&proxy.url).await.unwrap();
    // The connection is idle or on its way back to the pool, and either must be passed over.
    time::sleep(Duration::from_millis(200)).await;
    proxy.fail_now();
    proxy.recover();
    assert_eq!(store.hosts().await.unwrap(), []);
}

#[tokio::test]
async fn opening_a_store_whose_server_goes_silent_fails_in_time() {
    let database = Postgres::start(None).database();
    let proxy = Proxy::start(&database);
    for writes in 0..WRITES {
        proxy.fail_after(writes);
        let open_until_it_fails = async {
            loop {
                if let Err(error) = SqlStore::oversee(&proxy.url).await {
                    return error;
                }
            }
        };
        let told = failure(&proxy, open_until_it_fails).await;
        assert!(told.contains("cannot open the store") && told.contains("seconds"), "{told}");
        proxy.recover();
    }
}
