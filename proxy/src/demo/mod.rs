//! `icepilot demo`: the whole loop on a generated table, through the real listener. Every figure is measured.

mod readings;
mod workload;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{anyhow, ensure};
use bytesize::ByteSize;
use clap::Args;
use icepilot_lake::TableName;
use tokio::runtime::Handle;

use crate::config::{Config, PolicyRule};
use crate::report::{self, Align};
use crate::server::{Server, TakenPort};
use crate::signals::Signals;
use workload::{Connection, Measured, Phase};

#[derive(Args)]
pub struct Options {
    /// Where the demo's lake is kept [default: ./icepilot-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The table's size, in units of 200 files and a million rows
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=1000))]
    scale: u32,
    /// Stop after the comparison instead of serving on
    #[arg(long)]
    exit: bool,
}

const HEALING_TIME_PER_SCALE: Duration = Duration::from_secs(600);

pub async fn run(options: Options, cpu: &Handle) -> anyhow::Result<()> {
    // A config file that happens to be here may point at a real lake, so it isn't read.
    let mut config = Config::load(None, options.data_dir.as_deref())?;
    let catalog = config.default_catalog().to_owned();
    config.policies.push(PolicyRule {
        tables: format!("{catalog}.{}.*", readings::NAMESPACE),
        check_every: Some(Duration::from_secs(1)),
        ..PolicyRule::default()
    });
    let mut signals = Signals::listen()?;
    let mut server = Server::start(config, TakenPort::UseAnother, cpu).await?;
    let outcome = async {
        let table = tokio::select! {
            table = show(&mut server, &catalog, options.scale) => table?,
            () = signals.next() => return Err(anyhow!("the demo was interrupted")),
        };
        if options.exit {
            return Ok(());
        }
        invite(&server, &table)?;
        server.wait(&mut signals).await
    };
    let outcome = outcome.await;
    server.stop(&mut signals).await;
    outcome
}

async fn show(server: &mut Server, catalog: &str, scale: u32) -> anyhow::Result<TableName> {
    let table = readings::unused_name(&server.gateway.lake(), catalog).await?;
    let files = readings::FILES_PER_SCALE * u64::from(scale);
    let rows = report::count(files * readings::ROWS_PER_FILE, "row");
    report::print(format_args!("[1/4] Writing {table}: {rows} in {files} small files, with device in random order"))?;
    readings::generate(&server.gateway.lake(), &table, files).await?;

    report::print(format_args!("[2/4] Running {} queries that filter on device", workload::QUERIES))?;
    let before = workload::run(server, &table, Phase::Before).await?;

    report::print("[3/4] Waiting for icepilot to notice, and to heal the table")?;
    server.start_healing();
    let healing = wait_for_healing(server, &table, HEALING_TIME_PER_SCALE * scale).await?;
    report::print(format_args!("      {healing}"))?;

    report::print("[4/4] Running the same queries again")?;
    let after = workload::run(server, &table, Phase::After).await?;
    ensure!(before.answers == after.answers, "the queries gave other answers after {table} was healed");
    report::print(format_args!("\n{}\n\nThe answers are the same before and after.", compare(&before, &after)))?;
    Ok(table)
}

/// Returns what the healer says it did.
async fn wait_for_healing(server: &Server, table: &TableName, limit: Duration) -> anyhow::Result<String> {
    const POLL_EVERY: Duration = Duration::from_millis(500);
    const TELL_EVERY: Duration = Duration::from_secs(5);
    let connection = Connection::open(server, "demo").await?;
    let sql = format!(
        "SELECT status, error, sort_columns, reason, duration_ms FROM icepilot.operations WHERE table_name = '{table}'"
    );
    let (started, mut told) = (Instant::now(), Instant::now());
    loop {
        for [status, error, sort_columns, reason, duration_ms] in connection.rows(&sql).await? {
            ensure!(!matches!(status.as_str(), "failed" | "unknown"), "could not heal {table} ({status}): {error}");
            if status == "succeeded" && sort_columns.contains("device") {
                let seconds = duration_ms.parse::<f64>()? / 1000.0;
                return Ok(format!("rewrote it sorted on {sort_columns} in {seconds:.1} s: {reason}"));
            }
        }
        ensure!(started.elapsed() < limit, "{table} was not healed within {}", humantime::format_duration(limit));
        if told.elapsed() >= TELL_EVERY {
            told = Instant::now();
            report::tell(format_args!("healing: {} s so far", started.elapsed().as_secs()));
        }
        tokio::time::sleep(POLL_EVERY).await;
    }
}

fn compare(before: &Measured, after: &Measured) -> String {
    let row = |label: &str, figure: fn(&Measured) -> String| [label.to_owned(), figure(before), figure(after)];
    report::table(
        [("", Align::Left), ("before", Align::Right), ("after", Align::Right)],
        [
            row("data files", |run| run.data_files.to_string()),
            row("files scanned per query", |run| run.files_scanned.to_string()),
            row("bytes scanned per query", |run| ByteSize(run.bytes_scanned).to_string()),
            row("engine", |run| run.engines.join(", ")),
            row("median latency", |run| format!("{:.1} ms", run.latency.as_secs_f64() * 1000.0)),
        ],
    )
}

fn invite(server: &Server, table: &TableName) -> anyhow::Result<()> {
    let address = server.addresses.postgres;
    report::print(format_args!(
        "\nStill serving; Ctrl-C stops. In another terminal:\n\n  psql -h {} -p {} -U demo -d {}\n\n  {};\n  \
         SELECT kind, status, reason, files_before, files_after FROM icepilot.operations;\n\n\
         The console is at http://{}/\n",
        address.ip(),
        address.port(),
        table.catalog,
        workload::query(table, 0),
        server.addresses.http,
    ))
}
