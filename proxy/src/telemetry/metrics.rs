//! Prometheus metrics. No label takes its values from users, tables or statements.

use std::fs;
use std::time::Duration;

use anyhow::Context;
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};

const SECONDS_BUCKETS: [f64; 16] =
    [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0, 300.0, 1800.0];
const UPKEEP_EVERY: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Metrics(PrometheusHandle);

impl Metrics {
    /// Must come before anything records a metric, and only once in a process.
    pub fn install() -> anyhow::Result<Self> {
        let handle = PrometheusBuilder::new()
            .set_buckets_for_metric(Matcher::Suffix("_seconds".into()), &SECONDS_BUCKETS)
            .and_then(PrometheusBuilder::install_recorder)
            .context("could not set up metrics")?;
        metrics::describe_gauge!("icepilot_build_info", "Always 1, with the version as a label.");
        metrics::describe_counter!("icepilot_scan_reports_total", "Scans that engines reported to the served catalog");
        metrics::gauge!("icepilot_build_info", "version" => env!("CARGO_PKG_VERSION")).set(1);
        metrics::describe_gauge!("process_resident_memory_bytes", "The memory that the process holds");
        metrics::describe_gauge!("process_open_fds", "Its open files and sockets");
        describe_upkeep();
        Ok(Self(handle))
    }

    pub fn render(&self) -> String {
        if let Some(kibibytes) = resident_kibibytes() {
            metrics::gauge!("process_resident_memory_bytes").set(1024.0 * kibibytes);
        }
        if let Ok(files) = fs::read_dir("/proc/self/fd") {
            metrics::gauge!("process_open_fds").set(files.count() as f64);
        }
        self.0.render()
    }

    /// Histograms hold every sample until they are drained, which must not depend on anyone scraping.
    pub async fn keep_up(self) {
        loop {
            tokio::time::sleep(UPKEEP_EVERY).await;
            self.0.run_upkeep();
        }
    }
}

/// Those of the crates that commands use too, and that so have no start of their own to do it in.
fn describe_upkeep() {
    metrics::describe_counter!("icepilot_commits_total", "Commits of rows and of rewrites, by outcome");
    metrics::describe_counter!("icepilot_commit_conflicts_total", "Commits that lost a race, by its kind and winner");
    metrics::describe_counter!("icepilot_operations_total", "Operations on tables that have ended, by kind and status");
    metrics::describe_histogram!("icepilot_operation_duration_seconds", "How long they took, by kind");
    metrics::describe_counter!("icepilot_table_checks_total", "Checks of what a table needs");
    metrics::describe_counter!("icepilot_table_check_failures_total", "Those that failed");
    metrics::describe_gauge!("icepilot_incidents_open", "Incidents that are not closed");
    metrics::describe_counter!("icepilot_incident_steps_total", "Incidents that took a status, by kind and status");
    metrics::describe_counter!("icepilot_telemetry_dropped_total", "Records of queries that could not be stored");
    // A rate doesn't show the first step of a counter that was absent.
    for outcome in ["applied", "rejected", "unknown"] {
        metrics::counter!("icepilot_commits_total", "outcome" => outcome).increment(0);
    }
}

fn resident_kibibytes() -> Option<f64> {
    fs::read_to_string("/proc/self/status").ok()?.split_once("VmRSS:")?.1.split_whitespace().next()?.parse().ok()
}
