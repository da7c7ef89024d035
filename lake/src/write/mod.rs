//! Writing data and delete files. Nothing is visible until a commit names them.
//!
//! Rows are made to fit the table (`conform`), gathered by partition (`fanout`), sorted (`sort`), and encoded as row
//! groups in parallel (`files`). Deleted rows become delete files, or are left out of a copy of their file (`removal`).

mod conform;
mod fanout;
mod file_schema;
mod files;
mod metrics;
mod output;
mod partitioner;
mod puffin;
mod removal;
mod sort;
mod spill;
mod statistics;
mod transform;

use std::pin::pin;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, RecordBatch, StringArray};
use futures::{Stream, TryStreamExt};
use iceberg::spec::{DataFile, FormatVersion};

use crate::{Change, LakeError, LiveFile, Partition, Table};
use fanout::Fanout;
use file_schema::FileSchema;
pub(crate) use metrics::{is_order_disputed, successor};
use output::Output;
use removal::Removal;
use sort::Order;
pub(crate) use transform::transform;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Command {
    Insert,
    Delete,
    Update,
    Merge,
}

#[derive(Debug)]
pub enum Edit {
    /// The table's columns in order, in types that cast to theirs. `row_ids` are the ids that updated rows keep.
    Insert { rows: RecordBatch, row_ids: Option<Int64Array> },
    /// Rows by their `_file` and `_pos`.
    Delete { files: StringArray, positions: Int64Array },
}

impl Edit {
    pub fn rows(&self) -> usize {
        match self {
            Self::Insert { rows, .. } => rows.num_rows(),
            Self::Delete { positions, .. } => positions.len(),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct FileLayout {
    /// A file ends with the row group that takes it past this size.
    pub target_bytes: u64,
    pub row_group_rows: usize,
    /// Bounds the rows that wait to be encoded, across all threads. Sorting and partitioning may take as much again.
    pub buffer_bytes: usize,
    pub threads: usize,
}

/// What sets the writes of one statement or operation apart.
#[derive(Clone, Debug, Default)]
pub struct Writing {
    /// In the names of its files and the summaries of its snapshots, by which both are found after a crash.
    pub operation_id: Option<String>,
    /// Ends the names of its data files, before `.parquet`.
    pub name_suffix: String,
    /// Beside those that the table's properties ask for.
    pub bloom_filters: Vec<String>,
    /// Whose they are.
    pub user: Option<String>,
}

impl Writing {
    /// Unique, and later ones sort after earlier ones.
    pub(crate) fn file_name(&self) -> String {
        let operation = self.operation_id.as_ref().map(|id| format!("-{id}")).unwrap_or_default();
        format!("{}{operation}{}", uuid::Uuid::now_v7(), self.name_suffix)
    }
}

/// Writes the files that carry out `edits`. On an error, or when the future is dropped, they are deleted.
pub async fn write_edits<E: From<LakeError> + Send>(
    table: &Arc<Table>,
    command: Command,
    layout: FileLayout,
    edits: impl Stream<Item = Result<Edit, E>> + Send,
) -> Result<Change, E> {
    table.check_writable()?;
    let is_serializable = command.is_serializable(table)?;
    let merges_on_read = command.merges_on_read(table)?;
    // Files of new rows alone need no lineage columns: their values are inherited.
    let has_lineage = command != Command::Insert && has_lineage(table);
    let output = Output::new(table);
    let write = Box::pin(async {
        let mut rows =
            Fanout::new(&output, FileSchema::of_rows(table, has_lineage, layout)?, Order::of(table), layout)?;
        let mut removal = Removal::new(table);
        let mut edits = pin!(edits);
        while let Some(edit) = edits.try_next().await? {
            match edit {
                Edit::Insert { rows: batch, row_ids } => {
                    let unassigned = || Int64Array::new_null(batch.num_rows());
                    let mut columns = batch.columns().to_vec();
                    if has_lineage {
                        let lineage = [row_ids.unwrap_or_else(unassigned), unassigned()];
                        columns.extend(lineage.map(|values| Arc::new(values) as ArrayRef));
                    }
                    rows.write(&columns).await?;
                }
                Edit::Delete { files, positions } => removal.note(&files, &positions)?,
            }
        }
        let mut edited = match merges_on_read {
            true => removal.write_deletes(&output, layout).await?,
            false => removal.copy_survivors(&mut rows).await?,
        };
        edited.added.extend(rows.finish().await?);
        Ok(Change::edit(table, edited, is_serializable))
    });
    let outcome = write.await;
    output.settle(outcome).await
}

/// Writes rows that a compaction has read: the table's columns, then on version 3 their two lineage columns.
///
/// They keep their order within each partition of the current spec. Files are deleted as by [`write_edits`].
pub async fn write_rewritten<E: From<LakeError> + Send>(
    table: &Arc<Table>,
    layout: FileLayout,
    rows: impl Stream<Item = Result<RecordBatch, E>> + Send,
) -> Result<Vec<(Partition, DataFile)>, E> {
    table.check_writable()?;
    let output = Output::new(table);
    let write = Box::pin(async {
        let mut fanout = Fanout::new(&output, FileSchema::of_rows(table, has_lineage(table), layout)?, None, layout)?;
        let mut rows = pin!(rows);
        while let Some(batch) = rows.try_next().await? {
            fanout.write(batch.columns()).await?;
        }
        Ok(fanout.finish().await?)
    });
    let outcome = write.await;
    output.settle(outcome).await
}

/// Replaces position delete files by one for each data file that they apply to. Files are deleted as by [`write_edits`].
pub async fn merge_deletes(table: &Arc<Table>, deletes: &[Arc<LiveFile>]) -> Result<Change, LakeError> {
    table.check_readable()?;
    let output = Output::new(table);
    let merged = Box::pin(removal::merge(&output, FileLayout::of(table), deletes)).await;
    output.settle(merged.map(|edited| Change::restate(table, edited))).await
}

impl Table {
    /// Deletes files that were written for this table and certainly never committed.
    pub async fn discard(&self, files: &[DataFile]) {
        for file in files {
            self.storage().discard(file.file_path()).await;
        }
    }

    /// A numeric property. One that is malformed counts as unset, since these only tune.
    pub(crate) fn setting(&self, key: &str) -> Option<u64> {
        self.property(key)?.trim().parse().ok()
    }
}

impl FileLayout {
    pub fn of(table: &Table) -> Self {
        Self {
            target_bytes: table.setting("write.target-file-size-bytes").unwrap_or(512 << 20),
            row_group_rows: table.setting("write.parquet.row-group-limit").unwrap_or(128 << 10) as usize,
            buffer_bytes: 128 << 20,
            threads: std::thread::available_parallelism().map_or(1, |threads| threads.get().min(8)),
        }
    }
}

impl Command {
    fn merges_on_read(self, table: &Table) -> Result<bool, LakeError> {
        let chosen = self.choice(table, "mode", ["merge-on-read", "copy-on-write"])?;
        Ok(chosen.unwrap_or(false) && table.metadata.format_version() > FormatVersion::V1)
    }

    fn is_serializable(self, table: &Table) -> Result<bool, LakeError> {
        Ok(self.choice(table, "isolation-level", ["serializable", "snapshot"])?.unwrap_or(self == Self::Merge))
    }

    /// Whether `write.<command>.<setting>` is the first of its two values.
    fn choice(self, table: &Table, setting: &str, [yes, no]: [&str; 2]) -> Result<Option<bool>, LakeError> {
        let key = format!("write.{self}.{setting}");
        match table.property(&key) {
            None => Ok(None),
            Some(value) if value.eq_ignore_ascii_case(yes) => Ok(Some(true)),
            Some(value) if value.eq_ignore_ascii_case(no) => Ok(Some(false)),
            Some(value) => Err(LakeError::Invalid(format!(
                "property \"{key}\" of \"{}\" is \"{value}\", but must be \"{yes}\" or \"{no}\"",
                table.name()
            ))),
        }
    }
}

fn has_lineage(table: &Table) -> bool {
    table.metadata.format_version() >= FormatVersion::V3
}

/// The bytes of a batch's own rows, whatever larger buffers it is a slice of.
fn bytes_of(batch: &RecordBatch) -> usize {
    batch.columns().iter().filter_map(|column| column.to_data().get_slice_memory_size().ok()).sum()
}

/// Runs work that computes or blocks away from the runtime's own threads.
async fn blocking<T: Send + 'static>(
    table: &Table,
    work: impl FnOnce() -> Result<T, arrow::error::ArrowError> + Send + 'static,
) -> Result<T, LakeError> {
    let outcome = tokio::task::spawn_blocking(work).await.map_err(|cause| LakeError::write(table.name(), cause))?;
    outcome.map_err(|cause| LakeError::write(table.name(), cause))
}
