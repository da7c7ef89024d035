//! The HTTP listener: probes, metrics, the console, the API, the gate, MCP and the served catalog.

use std::future::ready;
use std::io;
use std::sync::Arc;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use icepilot_maintenance::Sentinel;
use icepilot_protocols::{mcp, serve_http};
use tokio::net::TcpListener;

use super::{console, ingest};
use crate::gateway::Gateway;
use crate::telemetry::Metrics;
use crate::{api, served};

/// Runs until it is dropped, so that `/readyz` can tell of a shutdown while the rest drains. Start it last.
pub async fn serve(
    listener: TcpListener,
    gateway: Gateway,
    sentinel: Arc<Sentinel>,
    metrics: Metrics,
) -> io::Result<()> {
    let (running, backend) = (gateway.running(), Arc::new(gateway.clone()));
    let readiness = move || match running.is_draining() {
        true => ready((StatusCode::SERVICE_UNAVAILABLE, "stopping\n")),
        false => ready((StatusCode::OK, "ready\n")),
    };
    let render =
        move || ready(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], metrics.render()));
    let lost = "not found; try /, /healthz, /readyz, /metrics, /mcp, /api/v1/openapi.json or /iceberg/v1/config\n";
    let public = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(render))
        .fallback(async move || (StatusCode::NOT_FOUND, lost));
    let private = console::routes()
        .nest_service("/iceberg", served::routes(gateway.clone()))
        .nest(api::BASE, api::routes(gateway.clone(), sentinel))
        .merge(api::logged_in(ingest::routes(gateway.clone()), gateway.clone()))
        .merge(api::logged_in(mcp::routes(backend.clone(), gateway.config().limits), gateway));
    serve_http(listener, backend, public, private).await
}
