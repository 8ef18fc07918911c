//! The fleet's part of `cargo xtask bench`. It is a test only so that it can use the tests' cluster.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use plumbline_control_plane::client::Client;
use plumbline_service::Operations;
use plumbline_service::request::{Change, Purpose, ScenarioFile};
use serde_json::json;
use tokio::task::JoinSet;

use super::cluster::{Cluster, SIMULATING};

/// Each worker boots one range at a time, so this bounds it at one range in two seconds.
const BOOT: &str = "--simulated-boot-ms 2000 --max-operations 1 --memory-mib 1000000";
const SCENARIO: &str =
    "name: one\nnodes:\n  web: {type: compute, resources: {ram: 512 MiB, cpu: 1}}\n";

/// Applies `ranges` new ranges with four clients to a worker, and returns how many a second that makes.
async fn throughput(fleet: &Cluster, workers: usize, ranges: usize) -> f64 {
    let file = fleet.user.path("one.sdl.yaml");
    std::fs::write(&file, SCENARIO).unwrap();
    let (next, started, mut clients) =
        (Arc::new(AtomicUsize::new(0)), Instant::now(), JoinSet::new());
    for replica in ["one", "two"].into_iter().cycle().take(4 * workers) {
        let client = Client::new(&fleet.url(replica), &fleet.token, None).unwrap();
        let (next, file) = (Arc::clone(&next), file.clone());
        clients.spawn(async move {
            let numbers = std::iter::repeat_with(|| next.fetch_add(1, Ordering::SeqCst));
            for number in numbers.take_while(|number| *number < ranges) {
                let range = format!("r{workers}-{number}").parse().unwrap();
                let scenario = plumbline_sdl::Reader::new().read_file(&file).unwrap();
                let change = Change::of(ScenarioFile::new(&file, scenario, Default::default()));
                let planned =
                    client.plan(&range, change, Purpose::Apply, &Default::default()).await;
                assert!(planned.unwrap().handle.apply(false).await.unwrap().ok);
            }
        });
    }
    clients.join_all().await;
    ranges as f64 / started.elapsed().as_secs_f64()
}

#[test]
#[ignore = "`cargo xtask bench --only fleet` runs it"]
fn throughput_by_workers() {
    let mut rows = Vec::new();
    for (workers, ranges) in [(1, 8), (8, 64), (20, 1000)] {
        let fleet = Cluster::start();
        (0..workers)
            .for_each(|it| fleet.worker(&format!("w{it}"), &format!("{SIMULATING} {BOOT}")));
        let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let per_second = tokio.block_on(throughput(&fleet, workers, ranges));
        assert_eq!(fleet.database.sql("SELECT count(*) FROM states"), ranges.to_string());
        rows.push(json!({"workers": workers, "ranges": ranges, "per_second": per_second}));
    }
    let file = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("fleet-bench.json");
    std::fs::write(file, json!(rows).to_string()).unwrap();
}
