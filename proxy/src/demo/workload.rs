//! The demo's queries, sent as any Postgres client would send them.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use icepilot_lake::TableName;
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

use super::readings;
use crate::progress::Progress;
use crate::server::Server;

pub const QUERIES: u32 = 15;

#[derive(Clone, Copy)]
pub enum Phase {
    Before,
    After,
}

/// Scans and latency are medians over the queries.
pub struct Measured {
    pub answers: Vec<[String; 4]>,
    pub data_files: usize,
    pub files_scanned: u64,
    pub bytes_scanned: u64,
    pub engines: Vec<String>,
    pub latency: Duration,
}

pub fn query(table: &TableName, number: u32) -> String {
    let (TableName { namespace, table, .. }, device) =
        (table, readings::device((42 + 61 * number) % readings::DEVICES));
    format!(
        "SELECT count(*), sum(temperature), min(battery), max(taken_at) FROM {namespace}.{table} WHERE device = '{device}'"
    )
}

pub async fn run(server: &Server, table: &TableName, phase: Phase) -> anyhow::Result<Measured> {
    // The name picks this run's queries out of the log.
    let user = match phase {
        Phase::Before => format!("{}_before", table.table),
        Phase::After => format!("{}_after", table.table),
    };
    let connection = Connection::open(server, &user).await?;
    let progress = Progress::start("querying", QUERIES.into());
    let (mut answers, mut latencies) = (Vec::new(), Vec::new());
    for number in 0..QUERIES {
        let started = Instant::now();
        answers.extend(connection.rows(&query(table, number)).await?);
        latencies.push(started.elapsed());
        progress.advance(1);
    }
    let (mut engines, mut files, mut bytes) = (BTreeSet::new(), Vec::new(), Vec::new());
    for [engine, files_scanned, bytes_scanned] in logged(server, &user).await? {
        engines.insert(engine);
        files.push(files_scanned.parse().context("a query was logged without files_scanned")?);
        bytes.push(bytes_scanned.parse().context("a query was logged without bytes_scanned")?);
    }
    Ok(Measured {
        answers,
        data_files: server.gateway.lake().table(table).await?.data_files().len(),
        files_scanned: median(files),
        bytes_scanned: median(bytes),
        engines: engines.into_iter().collect(),
        latency: median(latencies),
    })
}

/// A query is logged after its last row is sent, so the log may be a moment behind the client.
async fn logged(server: &Server, user: &str) -> anyhow::Result<Vec<[String; 3]>> {
    let connection = Connection::open(server, "demo").await?;
    let sql = format!(
        "SELECT engine, files_scanned, bytes_scanned FROM icepilot.queries WHERE user_name = '{user}' \
         ORDER BY started_at DESC LIMIT {QUERIES}"
    );
    let deadline = Instant::now() + Duration::from_secs(30);
    loop {
        server.gateway.log().flush().await;
        let rows = connection.rows(&sql).await?;
        if rows.len() == QUERIES as usize {
            return Ok(rows);
        }
        ensure!(Instant::now() < deadline, "only {} of the {QUERIES} queries reached icepilot.queries", rows.len());
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

fn median<T: Ord + Default>(mut values: Vec<T>) -> T {
    values.sort_unstable();
    let middle = values.len() / 2;
    values.into_iter().nth(middle).unwrap_or_default()
}

pub struct Connection(Client);

impl Connection {
    pub async fn open(server: &Server, user: &str) -> anyhow::Result<Self> {
        let address = server.addresses.postgres;
        let mut config = tokio_postgres::Config::new();
        config.hostaddr(address.ip()).port(address.port()).user(user);
        // The demo times real runs.
        config.options("-c icepilot.result_cache=off");
        let (client, connection) =
            config.connect(NoTls).await.with_context(|| format!("could not connect to {address}"))?;
        // Its failure shows as the next query's.
        tokio::spawn(connection);
        Ok(Self(client))
    }

    /// The rows as text, with NULL as the empty string.
    pub async fn rows<const N: usize>(&self, sql: &str) -> anyhow::Result<Vec<[String; N]>> {
        let messages =
            self.0.simple_query(sql).await.map_err(|error| anyhow!(error).context(format!("`{sql}` failed")))?;
        let row = |message: &SimpleQueryMessage| match message {
            SimpleQueryMessage::Row(row) => Some(std::array::from_fn(|i| row.get(i).unwrap_or_default().to_owned())),
            _ => None,
        };
        Ok(messages.iter().filter_map(row).collect())
    }
}
