//! `icepilot import`: Parquet and CSV files into one table, in one commit.
//!
//! Every file is surveyed before any is written, so most problems show before there is anything to undo.

mod columns;
mod csv;
mod input;
mod parquet;
mod source;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{anyhow, bail};
use arrow::array::RecordBatch;
use clap::Args;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use icepilot_lake::{Change, Commit, DataFile, FileLayout, Lake, Partition, Sizing, Table, TableName, write_files};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use crate::config::Config;
use crate::progress::Progress;
use crate::signals::Signals;
use crate::{catalogs, report};
use columns::Placement;
use source::Source;

const BATCH_ROWS: usize = 8192;
const ROW_GROUP_ROWS: usize = 128 << 10;
const BUFFER_BYTES: usize = 512 << 20;

#[derive(Args)]
pub struct Request {
    /// The table to create or add to, as namespace.table or catalog.namespace.table
    table: String,
    /// Parquet or CSV files; CSV may be gzipped
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    csv: csv::Options,
}

pub async fn run(config: &Config, request: Request) -> anyhow::Result<()> {
    let name = catalogs::table_name(config, &request.table)?;
    let sources = spawn_blocking(move || source::survey(&request.files, &request.csv)).await??;
    let lake = catalogs::open(config).await?;
    let mut signals = Signals::listen()?;
    let (count, target_bytes) = (sources.len() as u64, config.policy(&name).target_file_bytes);
    let rows = load(&lake, &name, sources, target_bytes, signals.next()).await?;
    report::print(format_args!(
        "imported {} from {} into {name}",
        report::count(rows, "row"),
        report::count(count, "file")
    ))
}

/// Returns how many rows it added. `interrupt` can stop the writing, but not the commit.
async fn load(
    lake: &Lake,
    name: &TableName,
    sources: Vec<Source>,
    target_bytes: Option<u64>,
    interrupt: impl Future<Output = ()>,
) -> anyhow::Result<u64> {
    let existing = lake.latest(name).await?;
    let is_new = existing.is_none();
    let table = match existing {
        Some(table) => table,
        None => lake.stage(name, &columns::of_new_table(&sources)?)?,
    };
    table.check_writable()?;
    let partition = table.sole_partition()?;
    let placements = sources.iter().map(|source| Placement::of(source, &table)).collect::<Result<Vec<_>, _>>()?;

    let layout = FileLayout {
        target_bytes: Sizing::of(&table, target_bytes).target_bytes,
        row_group_rows: ROW_GROUP_ROWS,
        buffer_bytes: BUFFER_BYTES,
        threads: std::thread::available_parallelism().map_or(1, usize::from),
    };
    let files = write_files(&table, &partition, layout, read(name, sources, placements, interrupt)).await?;
    let rows = files.iter().map(DataFile::record_count).sum();
    if is_new || rows > 0 {
        append(lake, table.clone(), partition, files).await?;
    }
    if is_new {
        report::print(format_args!("created {name} ({})", columns::describe(table.schema())))?;
    }
    Ok(rows)
}

/// The rows of all the files, read on a thread of their own. It ends without an error only if all were read.
fn read(
    name: &TableName,
    sources: Vec<Source>,
    placements: Vec<Placement>,
    interrupt: impl Future<Output = ()>,
) -> impl Stream<Item = anyhow::Result<RecordBatch>> {
    let progress = Progress::start(format!("loading {name}"), sources.iter().map(|source| source.input.bytes).sum());
    let (sender, mut receiver) = mpsc::channel(4);
    let reader = spawn_blocking(move || {
        sources.iter().zip(&placements).try_for_each(|(source, placement)| {
            source.read(&placement.targets, &progress, &mut |rows, arrays| {
                sender.blocking_send(placement.arrange(rows, arrays)?).map_err(|_| anyhow!("the import stopped"))
            })
        })
    });
    let ending = async move {
        // A closed channel alone doesn't tell a finished reader from one that failed or panicked.
        tokio::select! {
            outcome = reader => outcome?.map(|()| None),
            () = interrupt => Err(anyhow!("interrupted; nothing was imported")),
        }
    };
    let batches = stream::poll_fn(move |context| receiver.poll_recv(context)).map(Ok);
    stream::select(batches, stream::once(ending).try_filter_map(|nothing| std::future::ready(Ok(nothing))))
}

/// Commits files that were written for `table`, and deletes them only if the commit certainly failed.
pub async fn append(lake: &Lake, table: Arc<Table>, partition: Partition, files: Vec<DataFile>) -> anyhow::Result<()> {
    let added = files.iter().map(|file| (partition.clone(), file.clone())).collect();
    let change = Change { base: table.clone(), removed: Vec::new(), added, sort_order: Vec::new() };
    match lake.commit(&[change]).await {
        Commit::Applied(_) => Ok(()),
        Commit::Rejected(conflict) => {
            table.discard(&files).await;
            bail!("nothing was imported: {conflict}")
        }
        Commit::Unknown(cause) => {
            bail!("the commit may or may not have been applied, so check {} before trying again: {cause}", table.name())
        }
    }
}
