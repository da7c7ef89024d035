//! A running server: its listeners, its hold on `data_dir`, the healer, and the order in which they stop.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use axum::Router;
use futures::FutureExt;
use icepilot_lake::Lake;
use icepilot_maintenance::{Healer, Procedures, Sentinel};
use icepilot_protocols::{Backend, Listener, mcp, serve_flight, serve_mysql, serve_postgres};
use icepilot_store::{AuditLog, Holder, QueryLog};
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::config::{Config, Listen};
use crate::gateway::Gateway;
use crate::signals::Signals;
use crate::upkeep::Upkeep;
use crate::{api, catalogs, http, idle_rules, maintain, notify, served, state};

/// Within the 30 seconds that Kubernetes allows by default.
const GRACE: Duration = Duration::from_secs(20);

pub async fn serve(config: Config, cpu: &Handle) -> anyhow::Result<()> {
    let mut signals = Signals::listen()?;
    let mut server = Server::start(config, TakenPort::Fail, cpu).await?;
    server.start_healing();
    let outcome = server.wait(&mut signals).await;
    server.stop(&mut signals).await;
    outcome
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TakenPort {
    Fail,
    UseAnother,
}

pub struct Server {
    pub lake: Arc<Lake>,
    pub log: QueryLog,
    /// As bound, so never with port 0.
    pub addresses: Listen,
    audit: AuditLog,
    procedures: Procedures,
    sentinel: Arc<Sentinel>,
    healing: maintain::Threads,
    upkeep: Upkeep,
    shutdown: CancellationToken,
    /// Each runs until `shutdown`, and gives its name if it ends without an error.
    parts: JoinSet<anyhow::Result<&'static str>>,
    http: AbortOnDropHandle<std::io::Result<()>>,
    _chores: JoinSet<()>,
    _lock: File,
}

impl Server {
    /// Returns once every listener accepts.
    pub async fn start(config: Config, taken: TakenPort, cpu: &Handle) -> anyhow::Result<Self> {
        let postgres = bind("postgres", config.listen.postgres, taken).await?;
        let mysql = bind("mysql", config.listen.mysql, taken).await?;
        let flight = bind("flight", config.listen.flight, taken).await?;
        let http = bind("http", config.listen.http, taken).await?;
        let addresses = Listen {
            postgres: postgres.local_addr()?,
            mysql: mysql.local_addr()?,
            flight: flight.local_addr()?,
            http: http.local_addr()?,
        };

        let [postgres, mysql, flight] =
            [postgres, mysql, flight].map(|socket| Listener::new(socket, config.tls.clone(), config.limits));
        // The usual soft limit of 1,024 is below the default number of connections.
        if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
            tracing::warn!(%error, "could not raise the limit on open files");
        }

        let lock = state::lock(&config.data_dir)?;
        empty(&config.spill_dir()).with_context(|| format!("could not prepare {}", config.spill_dir().display()))?;
        let metrics = http::install_metrics()?;
        let lake = catalogs::open(&config).await?;
        let config = Arc::new(config);
        idle_rules::report(config.clone(), lake.clone()).await;
        let store = state::open_store(&config).await?;
        let sections = config.sections.iter().map(|(name, text)| (name.clone(), text.expose().into())).collect();
        store.audit_config(&sections).await.context("could not put the config on record")?;
        let (log, audit) = (QueryLog::start(store.clone()), AuditLog::start(store.clone()));
        let logs = (log.clone(), audit.clone());
        let healing = maintain::Threads::start(&config)?;
        let maintenance = maintain::setup(&config, Holder::Server, &healing)?;
        let gateway =
            Arc::new(Gateway::new(&config, lake.clone(), store.clone(), logs, maintenance, cpu.clone()).await?);
        let procedures = gateway.procedures();
        let sentinel = Arc::new(Sentinel::new(procedures.clone(), gateway.clone(), config.incidents.caution));
        let upkeep = Upkeep::start(gateway.engines(), gateway.budgets(), store.clone()).await;
        let upkeep = upkeep.context("could not read what was learned and spent")?;
        let private = Router::new()
            .nest_service("/iceberg", served::routes(config.clone(), gateway.clone(), lake.clone(), log.clone()))
            .nest("/api/v1", api::routes(gateway.clone(), sentinel.clone()))
            .merge(api::logged_in(mcp::routes(gateway.clone(), config.limits), gateway.clone()));
        let http = (http, config.tls.clone(), gateway.logins().is_open());

        let (mut chores, watched) = (JoinSet::new(), gateway.clone());
        chores.spawn(async move { watched.logins().watch_keys().await });
        chores.spawn(tidy_column_cache(lake.clone()));
        let watched = gateway.clone();
        chores.spawn(async move { watched.watch_views().await });
        for receiver in config.incidents.receivers.clone() {
            let courier = notify::Courier::new(receiver, config.incidents.webhook_secret.clone(), store.clone());
            chores.spawn(courier.await.context("could not read what has been notified")?.run());
        }
        chores.spawn(notify::announce(config.approvals.clone(), store));
        let shutdown = CancellationToken::new();
        let mut parts = JoinSet::new();
        parts.spawn(serve_postgres(postgres, gateway.clone(), shutdown.clone()).map(|()| Ok("the postgres listener")));
        parts.spawn(serve_mysql(mysql, gateway.clone(), shutdown.clone()).map(|()| Ok("the mysql listener")));
        parts.spawn(
            serve_flight(flight, gateway, shutdown.clone())
                .map(|outcome| outcome.map(|()| "the flight listener").context("the flight listener failed")),
        );
        let http = AbortOnDropHandle::new(tokio::spawn(http::serve(http, metrics, private, shutdown.clone())));
        for (protocol, address) in addresses.named() {
            tracing::info!("listening for {protocol} on {address}");
        }
        Ok(Self {
            lake,
            log,
            addresses,
            audit,
            procedures,
            sentinel,
            healing,
            upkeep,
            shutdown,
            parts,
            http,
            _chores: chores,
            _lock: lock,
        })
    }

    pub fn start_healing(&mut self) {
        let healer = Healer::new(self.procedures.clone()).with_sentinel(self.sentinel.clone());
        let healing = self.healing.handle.spawn(healer.run(self.shutdown.clone()));
        self.parts.spawn(healing.map(|ended| ended.map(|()| "the healer").context("the healer failed")));
    }

    /// Serves until a signal comes. A part that ends before that is an error: half a server would pass its probes.
    pub async fn wait(&mut self, signals: &mut Signals) -> anyhow::Result<()> {
        tokio::select! {
            () = signals.next() => Ok(()),
            Some(ended) = self.parts.join_next() => bail!("{} stopped", ended??),
            ended = &mut self.http => ended?.context("the http listener failed"),
        }
    }

    /// Another signal cuts the wait short. The logs, lessons and budgets are flushed either way.
    pub async fn stop(mut self, signals: &mut Signals) {
        tracing::info!("shutting down");
        self.shutdown.cancel();
        let drain = async {
            while let Some(ended) = self.parts.join_next().await {
                if let Ok(Err(error)) = ended {
                    tracing::warn!("{error:#}");
                }
            }
        };
        tokio::select! {
            () = drain => {}
            () = signals.next() => {}
            () = tokio::time::sleep(GRACE) => tracing::warn!("gave up waiting for running work"),
        }
        self.parts.abort_all();
        self.log.flush().await;
        self.audit.flush().await;
        self.upkeep.flush().await;
    }
}

/// The cache does nothing while no query runs, so an idle server would keep it full.
async fn tidy_column_cache(lake: Arc<Lake>) {
    metrics::describe_gauge!("icepilot_column_cache_bytes", "Decoded columns in memory");
    loop {
        metrics::gauge!("icepilot_column_cache_bytes").set(lake.tidy_column_cache() as f64);
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

async fn bind(protocol: &str, address: SocketAddr, taken: TakenPort) -> anyhow::Result<TcpListener> {
    let bound = match TcpListener::bind(address).await {
        Err(error) if error.kind() == ErrorKind::AddrInUse && taken == TakenPort::UseAnother => {
            TcpListener::bind((address.ip(), 0)).await
        }
        bound => bound,
    };
    bound.map_err(|error| {
        let cause = if error.kind() == ErrorKind::AddrInUse { "the port is in use".into() } else { error.to_string() };
        anyhow!("could not listen on {address}: {cause}; set listen.{protocol} in the config to another address")
    })
}

/// A server that was killed leaves its spill files behind.
fn empty(folder: &Path) -> std::io::Result<()> {
    fs::create_dir_all(folder)?;
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() { fs::remove_dir_all(entry.path())? } else { fs::remove_file(entry.path())? }
    }
    Ok(())
}
