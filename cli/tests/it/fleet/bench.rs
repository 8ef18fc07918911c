//! The fleet's part of `cargo xtask bench`. It is a test only so that it can use the tests' cluster.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use plumbline_control_plane::api::{File, PlanRequest};
use plumbline_control_plane::client::Client;
use serde_json::json;
use tokio::task::JoinSet;

use super::cluster::{Cluster, SIMULATING};

/// Each worker boots one range at a time, so this bounds it at one range in two seconds.
const BOOT: &str = "--simulated-boot-ms 2000 --max-operations 1 --memory-mib 1000000";
const SCENARIO: &str =
    "name: one\nnodes:\n  web: {type: compute, resources: {ram: 512 MiB, cpu: 1}}\n";

/// Applies `ranges` new ranges with four clients to a worker, and returns how many a second that makes.
async fn throughput(fleet: &Cluster, workers: usize, ranges: usize) -> f64 {
    let mut request = PlanRequest::default();
    (request.scenario, request.reveal) = (Some("one.sdl.yaml".to_owned()), true);
    request.files.insert("one.sdl.yaml".to_owned(), File::Text(SCENARIO.to_owned()));
    let (next, started, mut clients) =
        (Arc::new(AtomicUsize::new(0)), Instant::now(), JoinSet::new());
    for replica in ["one", "two"].into_iter().cycle().take(4 * workers) {
        let client = Client::new(&fleet.url(replica), &fleet.token, None).unwrap();
        let (next, request) = (Arc::clone(&next), request.clone());
        clients.spawn(async move {
            let numbers = std::iter::repeat_with(|| next.fetch_add(1, Ordering::SeqCst));
            for number in numbers.take_while(|number| *number < ranges) {
                let range = format!("r{workers}-{number}").parse().unwrap();
                let planned = client.plan(&range, &request).await.unwrap();
                let work = client
                    .submit(&range, planned.domain, &planned.plan, Default::default())
                    .await
                    .unwrap();
                assert!(work.finish(drop, std::future::pending()).await.unwrap().unwrap().ok);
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
