//! Pools that fork or are temporary, and what the holder of a lease may do.

use std::fs;
use std::time::Duration;

use plumbline_contracts::RangeName;
use plumbline_runtime::pool::{Held, Lease, Phase, PoolError, PoolOptions, Pools};
use plumbline_runtime::{CheckpointName, Materials};
use serde_json::{Value, json};

use crate::lab::{Lab, scenario};

const HOUR: Duration = Duration::from_secs(3600);

fn name<T: std::str::FromStr<Err: std::fmt::Debug>>(text: &str) -> T {
    text.parse().unwrap()
}

fn options(change: impl FnOnce(&mut PoolOptions)) -> PoolOptions {
    let mut options = PoolOptions::default();
    change(&mut options);
    options
}

impl Lab {
    async fn create(
        &self,
        pools: &Pools,
        pool: &str,
        options: PoolOptions,
    ) -> Result<(), PoolError> {
        let text = scenario(json!({"text": "planned"})).to_string();
        let read = plumbline_sdl::Reader::new().read_str("lab.sdl.yaml", &text).unwrap();
        let materials = Materials::default();
        pools.create(&name(pool), options, &self.binding, read.into(), &materials).await.map(drop)
    }

    /// Does all the work that the pool `lab` needs.
    async fn maintain(&self) {
        let pools = self.runtime.pools();
        let pool = name("lab");
        while let Some((copy, _)) = pools.copies_due(&pool).await.unwrap().first() {
            pools.maintain(&pool, copy, Ok(self.binding.clone()), &self.monitor).await.unwrap();
        }
    }

    async fn lease(&self) -> Option<Lease> {
        self.maintain().await;
        self.runtime.pools().lease(&name("lab"), HOUR).await.unwrap()
    }

    async fn hold(&self, lease: &Lease) -> Held {
        self.runtime.pools().hold(&name("lab"), &lease.lease, &self.monitor).await.unwrap()
    }

    fn host(&self, range: &RangeName) -> Value {
        let file = self.path(&format!("state/simulation/{range}.json"));
        serde_json::from_slice(&fs::read(file).unwrap()).unwrap()
    }

    fn files(&self, range: &RangeName) -> Vec<String> {
        self.host(range)["machines"]["web"]["files"].as_object().unwrap().keys().cloned().collect()
    }

    /// Does what a participant might: moves the planned file to `path`.
    fn meddle(&self, range: &RangeName, path: &str) {
        let mut host = self.host(range);
        let files = &mut host["machines"]["web"]["files"];
        *files = json!({path: files.as_object().unwrap().values().next().unwrap()});
        self.write(&format!("state/simulation/{range}.json"), &host.to_string());
    }

    async fn ranges(&self) -> usize {
        self.runtime.store().ranges().await.unwrap().len()
    }
}

#[tokio::test]
async fn a_pool_forks_only_when_asked_and_never_from_what_a_holder_has_done() {
    for fork in [None, Some(true)] {
        let lab = Lab::new().await;
        let pools = lab.runtime.pools();
        lab.create(&pools, "lab", options(|it| it.fork = fork)).await.unwrap();
        let first = lab.lease().await.unwrap();
        lab.meddle(&first.range, "/loot");
        lab.hold(&first).await.checkpoint(&lab.binding, &name("default")).await.unwrap();
        for size in [3, 2] {
            assert_eq!(pools.grow(&name("lab"), size).await.unwrap().size, 3);
        }
        for _ in 0..2 {
            let lease = lab.lease().await.unwrap();
            let copy = pools.leased_copy(&name("lab"), &lease.lease).await.unwrap();
            assert_eq!(copy.record.setup.fork_of.is_some(), fork.is_some());
            assert!(copy.passed.unwrap().before_entry);
            assert_eq!(lab.files(&lease.range), ["/file"]);
        }
        assert_eq!(lab.files(&first.range), ["/loot"]);
        let other = lab.create(&pools, "lab", options(|it| it.fork = Some(fork.is_none()))).await;
        assert!(matches!(other, Err(PoolError::Conflict(_))));
    }
}

#[tokio::test]
async fn a_holder_s_checkpoints_and_forks_go_with_the_lease_and_the_copy_is_only_reset() {
    let lab = Lab::new().await;
    let pools = lab.runtime.pools();
    let pool = name("lab");
    let default = CheckpointName::default();
    lab.create(&pools, "lab", PoolOptions::default()).await.unwrap();
    let lease = lab.lease().await.unwrap();
    let mut held = lab.hold(&lease).await;
    lab.meddle(&lease.range, "/first");
    held.reset(&lab.binding, &default).await.unwrap();
    assert_eq!(lab.files(&lease.range), ["/file"]);
    lab.meddle(&lease.range, "/saved");
    held.checkpoint(&lab.binding, &default).await.unwrap();
    lab.meddle(&lease.range, "/now");
    let now = held.fork(&lab.binding, 2, None).await.unwrap();
    let saved = held.fork(&lab.binding, 1, Some(&default)).await.unwrap();
    held.reset(&lab.binding, &default).await.unwrap();
    drop(held);
    let grandchild = lab.hold(&now[0]).await.fork(&lab.binding, 1, None).await.unwrap();
    let found = [&lease, &now[1], &saved[0], &grandchild[0]].map(|it| lab.files(&it.range));
    assert_eq!(found, [["/saved"], ["/now"], ["/saved"], ["/now"]]);
    let too_many = lab.hold(&now[1]).await.fork(&lab.binding, 29, None).await;
    assert!(too_many.unwrap_err().to_string().contains("this one has 4"));
    assert_eq!((lab.lease().await, lab.ranges().await), (None, 5));

    let end = pools.renew(&pool, &lease.lease, 2 * HOUR).await.unwrap().expires_at;
    assert_eq!(pools.leased(&pool, &grandchild[0].lease).await.unwrap().expires_at, end);
    assert_eq!(pools.renew(&pool, &now[1].lease, 3 * HOUR).await.unwrap().expires_at, end);
    pools.give_back(&pool, &now[0].lease).await.unwrap();
    assert_eq!((lab.lease().await, lab.ranges().await), (None, 3));

    pools.give_back(&pool, &lease.lease).await.unwrap();
    let next = lab.lease().await.unwrap();
    assert_eq!((&next.range, lab.ranges().await), (&lease.range, 1));
    assert_eq!(lab.files(&next.range), ["/file"]);
    assert_eq!(lab.host(&next.range)["checkpoints"].as_object().unwrap().len(), 1);
}

#[tokio::test]
async fn a_lease_that_ends_during_an_operation_does_not_reach_the_next_holder() {
    let lab = Lab::new().await;
    let pools = lab.runtime.pools();
    let pool = name("lab");
    lab.create(&pools, "lab", PoolOptions::default()).await.unwrap();
    let first = lab.lease().await.unwrap();
    let mut held = lab.hold(&first).await;
    let mut waiting = Box::pin(pools.hold(&pool, &first.lease, &lab.monitor));
    tokio::select! {
        _ = &mut waiting => panic!("the copy is locked"),
        () = async { while !lab.was_told("waiting for another") { tokio::task::yield_now().await } } => {}
    }
    pools.give_back(&pool, &first.lease).await.unwrap();
    assert_eq!(lab.lease().await, None);
    assert!(held.checkpoint(&lab.binding, &name("late")).await.is_err());
    assert!(held.fork(&lab.binding, 1, None).await.is_err());
    drop(held);
    assert_eq!((lab.lease().await.unwrap().range, lab.ranges().await), (first.range, 1));
    assert!(waiting.await.err().unwrap().to_string().contains("no such lease"));
}

#[tokio::test]
async fn a_private_runtime_closes_only_the_temporary_pools_that_are_its_alone() {
    let lab = Lab::new().await;
    let [mine, theirs] = [(); 2].map(|()| lab.runtime.clone().into_private().0.pools());
    let temporary = options(|it| it.temporary = Some(true));
    for pool in ["lab", "kept", "shared"] {
        lab.create(&mine, pool, temporary).await.unwrap();
    }
    lab.create(&mine, "named", PoolOptions::default()).await.unwrap();
    lab.create(&theirs, "theirs", temporary).await.unwrap();
    lab.create(&theirs, "shared", temporary).await.unwrap();
    assert!(lab.create(&mine, "named", temporary).await.is_err());
    mine.keep(&name("kept")).await.unwrap();
    let own = mine.get(&name("lab")).await.unwrap();
    assert!(!theirs.looks_after(&own, false) && !lab.runtime.pools().looks_after(&own, false));

    assert_eq!(lab.runtime.pools().close_temporary().await.unwrap(), []);
    assert_eq!(mine.close_temporary().await.unwrap(), [name::<RangeName>("lab")]);
    let copies = mine.get(&name("lab")).await.unwrap().copies;
    assert_eq!(Vec::from_iter(copies.into_values()), [Phase::Removing]);
}
