//! The HTTP listener: probes, Prometheus metrics, the API and the served catalog.

use std::io;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use icepilot_protocols::{Tls, serve_http};
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

const SECONDS_BUCKETS: [f64; 16] =
    [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0, 300.0, 1800.0];
const UPKEEP_EVERY: Duration = Duration::from_secs(5);

/// Must come before anything records a metric, and only once in a process.
pub fn install_metrics() -> anyhow::Result<PrometheusHandle> {
    let handle = PrometheusBuilder::new()
        .set_buckets_for_metric(Matcher::Suffix("_seconds".into()), &SECONDS_BUCKETS)
        .and_then(PrometheusBuilder::install_recorder)
        .context("could not set up metrics")?;
    metrics::describe_gauge!("icepilot_build_info", "Always 1, with the version as a label.");
    metrics::describe_counter!("icepilot_scan_reports_total", "Scans that engines reported to the served catalog");
    metrics::gauge!("icepilot_build_info", "version" => env!("CARGO_PKG_VERSION")).set(1);
    Ok(handle)
}

/// Runs until it is dropped, so that `/readyz` can tell of a shutdown while the rest drains. Start it last.
pub async fn serve(
    (listener, tls, is_open): (TcpListener, Option<Tls>, bool),
    metrics: PrometheusHandle,
    private: Router,
    shutdown: CancellationToken,
) -> io::Result<()> {
    let ready = move || {
        let (stopping, ready) = ((StatusCode::SERVICE_UNAVAILABLE, "stopping\n"), (StatusCode::OK, "ready\n"));
        std::future::ready(if shutdown.is_cancelled() { stopping } else { ready })
    };
    let exposition = metrics.clone();
    let render = move || {
        std::future::ready(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], exposition.render()))
    };
    let public = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(render))
        .fallback(async || {
            (
                StatusCode::NOT_FOUND,
                "not found; try /healthz, /readyz, /metrics, /mcp, /api/v1/approvals or /iceberg/v1/config\n",
            )
        });
    tokio::select! {
        outcome = serve_http(listener, tls, is_open, public, private) => outcome,
        () = keep_up(metrics) => Ok(()),
    }
}

/// Histograms hold every sample until they are drained, which must not depend on anyone scraping.
async fn keep_up(metrics: PrometheusHandle) {
    loop {
        tokio::time::sleep(UPKEEP_EVERY).await;
        metrics.run_upkeep();
    }
}
