//! Runs a plan: read, sort, write, read back, and only then commit.

mod fingerprint;
mod read;
mod sort;

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::execution::SendableRecordBatchStream;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use icepilot_lake::{Change, Commit, DataFile, FileLayout, Lake, LakeError, Partition, Scan, Table, write_rewritten};
use tokio_util::sync::CancellationToken;

use crate::{MaintenanceError, Plan, Resources, RewriteGroup, planner};
use fingerprint::Fingerprint;

const MAX_BATCH_ROWS: usize = 8_192;
/// A thread's memory holds this many batches, which leaves a spilling sort room to merge many runs at once.
const BATCHES_PER_THREAD: usize = 128;
/// However small the target size. Below this a file is mostly footer.
const MIN_ROW_GROUP_ROWS: u64 = 256;

/// Files that hold exactly the live rows of those they are to replace, and that no snapshot names yet.
#[derive(Debug)]
#[must_use]
pub struct Rewritten {
    change: Change,
    pub added_data_files: usize,
    pub removed_delete_files: usize,
}

/// Writes and verifies the plan's new files. On an error, or once `stop` is cancelled, they are deleted.
pub async fn rewrite(
    plan: &Plan,
    resources: &Resources,
    stop: &CancellationToken,
) -> Result<Rewritten, MaintenanceError> {
    let mut run = Run {
        plan,
        source: plan.table.with_metadata_columns(),
        resources: Resources { threads: resources.threads.max(1), ..resources.clone() },
        stop,
        old_rows: Fingerprint::default(),
        added: Vec::new(),
        least_batch_rows: MAX_BATCH_ROWS,
    };
    let written = run.write_groups().await;
    let change = Change::rewrite(&plan.table, plan.files(), run.added.clone(), plan.sort_order.clone());
    let preview = change.preview();
    if let Err(error) = async {
        written?;
        run.verify(&preview).await
    }
    .await
    {
        change.discard().await;
        return Err(error);
    }
    let removed_delete_files = plan.table.delete_files().len() - preview.delete_files().len();
    Ok(Rewritten { change, added_data_files: run.added.len(), removed_delete_files })
}

impl Rewritten {
    /// Deletes the new files if the commit is rejected. Not safe to cancel: the outcome would be lost.
    pub async fn commit(self, lake: &Lake) -> Commit {
        let commit = lake.commit(std::slice::from_ref(&self.change)).await;
        match commit {
            Commit::Rejected(_) => self.change.discard().await,
            // After an unknown outcome they may be live data.
            Commit::Applied(_) | Commit::Unknown(_) => {}
        }
        commit
    }
}

struct Run<'a> {
    plan: &'a Plan,
    /// The plan's table, with its lineage columns.
    source: Arc<Table>,
    resources: Resources,
    stop: &'a CancellationToken,
    old_rows: Fingerprint,
    added: Vec<(Partition, DataFile)>,
    least_batch_rows: usize,
}

impl Run<'_> {
    async fn write_groups(&mut self) -> Result<(), MaintenanceError> {
        self.plan.table.check_writable()?;
        for group in &self.plan.groups {
            self.write_group(group).await?;
        }
        Ok(())
    }

    async fn write_group(&mut self, group: &RewriteGroup) -> Result<(), MaintenanceError> {
        let scan = Scan::of_files(&self.source, group.files.clone())?;
        let batch_bytes = self.resources.memory_bytes / self.resources.threads / BATCHES_PER_THREAD;
        let mut batch_rows = (batch_bytes / read::row_bytes(&scan).await?).clamp(1, MAX_BATCH_ROWS);
        loop {
            match self.write(&scan, batch_rows).await {
                // Later rows may be far wider than the sampled ones.
                Err(MaintenanceError::OutOfResources(_)) if batch_rows > 1 => batch_rows = batch_rows.div_ceil(16),
                outcome => return outcome,
            }
        }
    }

    /// Half of the memory is the sort's, a quarter the writer's, and the rest is left for reading.
    async fn write(&mut self, scan: &Scan, batch_rows: usize) -> Result<(), MaintenanceError> {
        let Resources { memory_bytes, threads, .. } = self.resources;
        let old_rows = Arc::new(Fingerprint::default());
        let rows = if self.plan.sort_order.is_empty() {
            read::rows(scan, 1, batch_rows, &old_rows)?
        } else {
            let resources = Resources { memory_bytes: memory_bytes / 2, ..self.resources.clone() };
            let rows = read::rows(scan, threads, batch_rows, &old_rows)?;
            sort::sorted(rows, &self.plan.sort_order, batch_rows, &resources)?
        };
        let layout = FileLayout {
            target_bytes: self.plan.target_bytes,
            row_group_rows: row_group_rows(scan, self.plan.target_bytes) as usize,
            buffer_bytes: memory_bytes / 4,
            threads,
        };
        self.added.extend(write_rewritten(&self.plan.table, layout, until_stopped(rows, self.stop.clone())).await?);
        self.old_rows.include(&old_rows);
        self.least_batch_rows = self.least_batch_rows.min(batch_rows);
        Ok(())
    }

    /// Reads the new files as queries will, so that a delete which would wrongly reach them shows too.
    async fn verify(&self, preview: &Arc<Table>) -> Result<(), MaintenanceError> {
        let old = planner::locations(self.plan.table.data_files());
        let files = preview.data_files().iter().filter(|file| !old.contains(file.location())).cloned().collect();
        let (scan, new) = (Scan::of_files(&preview.with_metadata_columns(), files)?, Arc::default());
        let rows = read::rows(&scan, self.resources.threads, self.least_batch_rows, &new)?;
        until_stopped(rows, self.stop.clone()).try_for_each(|_| std::future::ready(Ok(()))).await?;

        let (old_rows, new_rows, witness) = (self.old_rows.rows(), new.rows(), live_rows(self.plan).await?);
        if *new != self.old_rows || planner::rows(&scan.files) != new_rows {
            Err(MaintenanceError::RowsDiffer { old_rows, new_rows })
        } else if !witness.contains(&new_rows) {
            Err(MaintenanceError::RowsDiffer { old_rows: new_rows.clamp(*witness.start(), *witness.end()), new_rows })
        } else if self.stop.is_cancelled() {
            Err(MaintenanceError::Interrupted)
        } else {
            Ok(())
        }
    }
}

/// The plan's rows by the manifests and the deleted positions: a witness apart from the reader, which both
/// fingerprints went through. Only reading tells how many rows an equality delete takes, so those widen the range.
async fn live_rows(plan: &Plan) -> Result<RangeInclusive<u64>, LakeError> {
    let (mut least, mut most) = (0, 0);
    for file in plan.files() {
        let positions = plan.table.deleted_positions(&file).await?;
        let deleted = positions.zip(file.rows().checked_sub(1)).map_or(0, |(positions, last)| positions.rank(last));
        if !plan.table.deletes_of(&file).iter().any(|deletes| deletes.is_equality_delete()) {
            least += file.rows() - deleted;
        }
        most += file.rows() - deleted;
    }
    Ok(least..=most)
}

/// A file ends with a row group, so a small target needs small ones.
fn row_group_rows(scan: &Scan, target_bytes: u64) -> u64 {
    let (rows, bytes) = (planner::rows(&scan.files), planner::bytes(&scan.files));
    let rows_per_file = (rows as f64 * target_bytes as f64 / bytes.max(1) as f64) as u64;
    planner::row_group_rows(rows).min((rows_per_file / 4).max(MIN_ROW_GROUP_ROWS))
}

/// Ends in an error, rather than being dropped, so that the writer has deleted its files by the time it returns.
fn until_stopped(
    rows: SendableRecordBatchStream,
    stop: CancellationToken,
) -> impl Stream<Item = Result<RecordBatch, MaintenanceError>> {
    stream::try_unfold((rows, stop), |(mut rows, stop)| async move {
        let next = stop.run_until_cancelled(rows.next()).await.ok_or(MaintenanceError::Interrupted)?;
        Ok(next.transpose()?.map(|batch| (batch, (rows, stop))))
    })
}
