//! `icepilot import`: CSV, JSON and Parquet files into one table, in one commit.
//!
//! Every file is surveyed before any is written, so most problems show before there is anything to undo. Nothing is
//! guessed silently: what a file leaves open is an error that names the flag to settle it, and what was assumed is told
//! in a note.

mod columns;
mod csv;
pub mod destination;
mod files;
mod input;
mod json;
mod names;
mod options;
mod parquet;
mod problem;
mod shape;
mod source;
mod text;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use arrow::array::RecordBatch;
use clap::Args;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use icepilot_lake::{FileLayout, Lake, Table, TableName};
use icepilot_store::{Event, EventKind};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use crate::config::Config;
use crate::progress::Progress;
use crate::signals::Signals;
use crate::{catalogs, report, state};
use columns::Placement;
use options::Options;
use source::Source;

/// A batch ends at whichever it reaches first.
const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 8 << 20;

#[derive(Args)]
pub struct Request {
    /// The table to create or add to, as namespace.table or catalog.namespace.table
    table: String,
    /// CSV, TSV, JSON or Parquet files, gzipped or not; folders; quoted patterns; or - for standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    options: Options,
}

#[derive(serde::Serialize)]
struct Imported {
    table: String,
    rows: u64,
}

pub async fn run(config: &Config, request: Request) -> anyhow::Result<()> {
    let name = catalogs::table_name(config, &request.table)?;
    let sources = spawn_blocking(move || source::survey(&request.files, request.options)).await??;
    let (files, lake) = (report::count(sources.len() as u64, "file"), catalogs::open(config).await?);
    let store = state::open_store(config).await?;
    let event = |kind, detail| [Event::new(kind, detail).by(&state::operator()).on([&name])];
    let recorded = store.audit(&event(EventKind::Write, format!("import of {files}"))).await;
    recorded.context("nothing was imported, as the audit record could not be written")?;
    let outcome = import(&lake, &name, sources, config.policy(&name).target_file_bytes).await;
    if outcome.is_err() {
        // The cause may quote a value, and is the one to report.
        let _ = store.audit(&event(EventKind::WriteFailed, "the import failed".into())).await;
    }
    let imported = Imported { table: name.to_string(), rows: outcome? };
    report::print_json(&imported)?;
    report::print_text(format_args!("imported {} from {files} into {name}", report::count(imported.rows, "row")))
}

async fn import(lake: &Lake, name: &TableName, sources: Vec<Source>, target_bytes: Option<u64>) -> anyhow::Result<u64> {
    let existing = lake.latest(name).await?;
    let signals = Signals::listen()?;
    if let Some(table) = existing {
        return load(lake, &table, sources, target_bytes, signals).await;
    }
    let columns = columns::of_new_table(&sources)?;
    let fill = async |table| load(lake, &table, sources, target_bytes, signals).await;
    let rows = destination::create(lake, name, &columns, fill).await?;
    report::print_text(format_args!("created {name} ({})", names::describe(columns.fields()))).map(|()| rows)
}

/// Returns how many rows it added. A signal can stop the writing, but not the commit.
async fn load(
    lake: &Lake,
    table: &Arc<Table>,
    sources: Vec<Source>,
    target_bytes: Option<u64>,
    signals: Signals,
) -> anyhow::Result<u64> {
    table.check_writable()?;
    let placements = sources.iter().map(|source| Placement::of(source, table)).collect::<Result<Vec<_>, _>>()?;
    let layout = FileLayout::of(table);
    let layout = FileLayout { target_bytes: target_bytes.unwrap_or(layout.target_bytes), ..layout };
    let bytes = sources.iter().map(|source| source.input.bytes).sum();
    let progress = Progress::start(format!("loading {}", table.name()), bytes);
    destination::append(lake, table, layout, read(sources, placements, progress, signals)).await
}

/// The rows of all the files, read on a thread of their own. It ends without an error only if all were read.
fn read(
    sources: Vec<Source>,
    placements: Vec<Placement>,
    progress: Progress,
    mut signals: Signals,
) -> impl Stream<Item = anyhow::Result<RecordBatch>> {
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
            () = signals.next() => Err(anyhow!("interrupted; nothing was imported")),
        }
    };
    let batches = stream::poll_fn(move |context| receiver.poll_recv(context)).map(Ok);
    stream::select(batches, stream::once(ending).try_filter_map(|nothing| std::future::ready(Ok(nothing))))
}
