//! Prometheus metrics. No label is a caller's word, so their number is bounded.

use std::time::Duration;

use axum::http::StatusCode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

pub(crate) const MEDIA_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labels = Vec<(&'static str, String)>;

pub(crate) struct Metrics {
    registry: Registry,
    requests: Family<Labels, Counter>,
    durations: Family<Labels, Histogram, fn() -> Histogram>,
    work: Family<Labels, Counter>,
    pending: Gauge,
}

impl Default for Metrics {
    fn default() -> Self {
        let mut metrics = Self {
            registry: Registry::with_prefix("plumbline"),
            requests: Family::default(),
            durations: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(0.001, 4.0, 12))
            }),
            work: Family::default(),
            pending: Gauge::default(),
        };
        let Self { registry, requests, durations, work, pending } = &mut metrics;
        registry.register("requests", "Answers, by route and status", requests.clone());
        registry.register("request_duration_seconds", "Time to an answer", durations.clone());
        registry.register("operations", "Work that has ended, by route and result", work.clone());
        registry.register("pending", "Work that runs or waits", pending.clone());
        metrics
    }
}

impl Metrics {
    pub(crate) fn answered(&self, route: &str, status: StatusCode, time: Duration) {
        let mut labels = vec![("route", route.to_owned())];
        self.durations.get_or_create(&labels).observe(time.as_secs_f64());
        labels.push(("status", status.as_str().to_owned()));
        self.requests.get_or_create(&labels).inc();
    }

    pub(crate) fn worked(&self, route: &str, result: &str) {
        let labels = vec![("route", route.to_owned()), ("result", result.to_owned())];
        self.work.get_or_create(&labels).inc();
    }

    pub(crate) fn text(&self, pending: usize) -> String {
        self.pending.set(pending.try_into().unwrap_or(i64::MAX));
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry)
            .expect("writing to a string cannot fail");
        text
    }
}
