//! A running server: its listeners, its hold on `data_dir`, the healer, and the order in which they stop.

mod chores;
mod console;
mod http;
mod idle_rules;
mod ingest;

use std::fs::{self, File};
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use futures::FutureExt;
use icepilot_maintenance::{Healer, Sentinel};
use icepilot_protocols::{Listener, serve_flight, serve_mysql, serve_postgres};
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::config::{Config, Invalid, Listen};
use crate::gateway::{Gateway, Services};
use crate::replicas::Replicas;
use crate::signals::{Hangups, Signals};
use crate::telemetry::Metrics;
use crate::{catalogs, maintain, state};

/// For the answers of the statements that were waited for.
const LAST_WORDS: Duration = Duration::from_millis(250);
/// After the drain, for connections to close and a commit to end.
const FAREWELL: Duration = Duration::from_secs(5);
/// A store that hangs must not keep the server from ending.
const FLUSH_WITHIN: Duration = Duration::from_secs(12);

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
    pub gateway: Gateway,
    /// As bound, so never with port 0.
    pub addresses: Listen,
    sentinel: Arc<Sentinel>,
    healing: maintain::Threads,
    /// The first stops the healer, and the second the listeners.
    stopping: CancellationToken,
    shutdown: CancellationToken,
    /// Each runs until it is told to stop, and gives its name if it ends without an error.
    parts: JoinSet<anyhow::Result<&'static str>>,
    http: AbortOnDropHandle<std::io::Result<()>>,
    membership: AbortOnDropHandle<()>,
    _chores: JoinSet<()>,
    _lock: File,
}

impl Server {
    /// Returns once every listener accepts.
    pub async fn start(config: Config, taken: TakenPort, cpu: &Handle) -> anyhow::Result<Self> {
        let hangups = Hangups::listen()?;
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

        let [postgres, mysql, flight] = [postgres, mysql, flight].map(|socket| Listener::new(socket, config.limits));
        // The usual soft limit of 1,024 is below the default number of connections.
        if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
            tracing::warn!(%error, "could not raise the limit on open files");
        }

        let lock = state::lock(&config.data_dir)?;
        empty(&config.spill_dir()).with_context(|| format!("could not prepare {}", config.spill_dir().display()))?;
        state::note_address(&config, addresses.http)?;
        let (metrics, healing) = (Metrics::install()?, maintain::Threads::start(&config)?);
        let gateway = open_gateway(config, addresses.http.port(), cpu, &healing).await?;
        let sentinel = Arc::new(Sentinel::new(gateway.procedures(), Arc::new(gateway.clone()), gateway.gates()));
        let membership = Replicas::join(gateway.clone()).await.context("could not join the other replicas")?;
        let membership = AbortOnDropHandle::new(tokio::spawn(membership));
        let mut chores = chores::start(&gateway).await.context("could not read what users have spent")?;
        chores.spawn(gateway.gates().keep_up(sentinel.clone()));
        chores.spawn(metrics.clone().keep_up());
        chores.spawn(reload_on(hangups, gateway.clone()));

        let (backend, shutdown, mut parts) = (Arc::new(gateway.clone()), CancellationToken::new(), JoinSet::new());
        parts.spawn(serve_postgres(postgres, backend.clone(), shutdown.clone()).map(|()| Ok("the postgres listener")));
        parts.spawn(serve_mysql(mysql, backend.clone(), shutdown.clone()).map(|()| Ok("the mysql listener")));
        parts.spawn(
            serve_flight(flight, backend, shutdown.clone())
                .map(|outcome| outcome.map(|()| "the flight listener").context("the flight listener failed")),
        );
        let http = AbortOnDropHandle::new(tokio::spawn(http::serve(http, gateway.clone(), sentinel.clone(), metrics)));
        for (protocol, address) in addresses.named() {
            tracing::info!("listening for {protocol} on {address}");
        }
        let stopping = CancellationToken::new();
        Ok(Self {
            gateway,
            addresses,
            sentinel,
            healing,
            stopping,
            shutdown,
            parts,
            http,
            membership,
            _chores: chores,
            _lock: lock,
        })
    }

    pub fn start_healing(&mut self) {
        let healer = Healer::new(self.gateway.procedures()).with_sentinel(self.sentinel.clone());
        let healing = self.healing.handle.spawn(healer.run(self.stopping.clone()));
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

    /// Lets running work finish, for a while. Another signal cuts that short. The logs and budgets are flushed either way.
    pub async fn stop(mut self, signals: &mut Signals) {
        tracing::info!("shutting down");
        let (running, allowed) = (self.gateway.running(), self.gateway.config().drain_timeout);
        let (is_busy, deadline) = (running.begin_drain(), tokio::time::Instant::now() + allowed);
        self.stopping.cancel();
        let drain = async {
            let gates = self.gateway.gates();
            match tokio::time::timeout_at(deadline, async { tokio::join!(running.drained(), gates.drained()) }).await {
                Ok(((), had_requests)) if is_busy || had_requests => tokio::time::sleep(LAST_WORDS).await,
                Ok(_) => {}
                Err(_) => tracing::warn!("gave up waiting for running statements"),
            }
            self.shutdown.cancel();
            let deadline = deadline.max(tokio::time::Instant::now() + FAREWELL);
            while let Ok(Some(ended)) = tokio::time::timeout_at(deadline, self.parts.join_next()).await {
                if let Ok(Err(error)) = ended {
                    tracing::warn!("{error:#}");
                }
            }
        };
        tokio::select! {
            () = drain => {}
            () = signals.next() => {}
        }
        if !self.parts.is_empty() {
            tracing::warn!("gave up waiting for running work");
        }
        self.shutdown.cancel();
        self.parts.abort_all();
        self.membership.abort();
        let (gateway, replicas) = (&self.gateway, self.gateway.replicas());
        let flush = async { tokio::join!(gateway.flush(), chores::flush(gateway), replicas.leave()) };
        let _ = tokio::time::timeout(FLUSH_WITHIN, flush).await;
    }
}

async fn open_gateway(config: Config, port: u16, cpu: &Handle, healing: &maintain::Threads) -> anyhow::Result<Gateway> {
    // A start that is refused for its keys must leave a new store empty, for a restore.
    state::check_keys(&config)?;
    let (lake, store) = (catalogs::open(&config).await?, state::open_store(&config).await?);
    if store.is_shared() && config.catalogs.values().any(|catalog| catalog.embedded) {
        tracing::warn!("the embedded lake is this server's alone; replicas need a catalog that they share");
    }
    let config = config.under(store.latest_config_version().await?).map_err(|Invalid(cause)| {
        Invalid(format!("{cause}\n`icepilot config reset NAME` puts the file's section back in force"))
    })?;
    store.audit_config(&config.sections.texts()).await.context("could not put the config on record")?;
    let replicas =
        Replicas::new(state::holder(&config)?, format!("{}:{port}", state::host_name()), store.clone()).into();
    Gateway::new(config, Services { lake, store, replicas, cpu: cpu.clone(), healing: healing.handle.clone() }).await
}

async fn reload_on(mut hangups: Hangups, gateway: Gateway) {
    loop {
        hangups.next().await;
        // It logs its own outcome.
        let _ = gateway.reload().await;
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
