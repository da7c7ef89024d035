//! Runs a plan: read, sort, write, read back, and only then commit.

mod fingerprint;
mod read;
mod sort;

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::execution::SendableRecordBatchStream;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use icepilot_lake::{Change, Commit, DataFile, FileLayout, Lake, Scan, write_files};
use tokio_util::sync::CancellationToken;

use crate::{MaintenanceError, Plan, Resources, RewriteGroup, planner};
use fingerprint::Fingerprint;

const MAX_BATCH_ROWS: usize = 8_192;
/// A thread's memory holds this many batches, which leaves a spilling sort room to merge many runs at once.
const BATCHES_PER_THREAD: usize = 128;

/// Files that hold exactly the rows of those they are to replace, and that no snapshot names yet.
#[derive(Debug)]
#[must_use]
pub struct Rewritten {
    change: Change,
}

/// Writes and verifies the plan's new files. On an error, or once `shutdown` is cancelled, they are deleted.
pub async fn rewrite(
    plan: &Plan,
    resources: &Resources,
    shutdown: &CancellationToken,
) -> Result<Rewritten, MaintenanceError> {
    let removed = plan.groups.iter().flat_map(|group| group.files.clone()).collect();
    let change = Change { base: plan.table.clone(), removed, added: Vec::new(), sort_order: plan.sort_order.clone() };
    let mut rewritten = Rewritten { change };
    let resources = &Resources { threads: resources.threads.max(1), ..resources.clone() };
    for group in &plan.groups {
        match (GroupRewrite { plan, group, resources, shutdown }).run().await {
            Ok(files) => rewritten.change.added.extend(files.into_iter().map(|file| (group.partition.clone(), file))),
            Err(error) => {
                rewritten.discard().await;
                return Err(error);
            }
        }
    }
    Ok(rewritten)
}

impl Rewritten {
    /// Deletes the new files if the commit is rejected. Not safe to cancel: the outcome would be lost.
    pub async fn commit(self, lake: &Lake) -> Commit {
        let commit = lake.commit(std::slice::from_ref(&self.change)).await;
        match commit {
            Commit::Rejected(_) => self.discard().await,
            // After an unknown outcome they may be live data.
            Commit::Applied(_) | Commit::Unknown(_) => {}
        }
        commit
    }

    async fn discard(self) {
        let files: Vec<_> = self.change.added.into_iter().map(|(_, file)| file).collect();
        self.change.base.discard(&files).await;
    }
}

struct GroupRewrite<'a> {
    plan: &'a Plan,
    group: &'a RewriteGroup,
    resources: &'a Resources,
    shutdown: &'a CancellationToken,
}

impl GroupRewrite<'_> {
    async fn run(&self) -> Result<Vec<DataFile>, MaintenanceError> {
        let scan = Scan::of_files(&self.plan.table, self.group.files.clone())?;
        let batch_bytes = self.resources.memory_bytes / self.resources.threads / BATCHES_PER_THREAD;
        let mut batch_rows = (batch_bytes / read::row_bytes(&scan).await?).clamp(1, MAX_BATCH_ROWS);
        loop {
            match self.write_and_verify(&scan, batch_rows).await {
                // Later rows may be far wider than the sampled ones.
                Err(MaintenanceError::OutOfResources(_)) if batch_rows > 1 => batch_rows = batch_rows.div_ceil(16),
                outcome => return outcome,
            }
        }
    }

    /// Half of the memory is the sort's, a quarter the writer's, and the rest is left for reading.
    async fn write_and_verify(&self, scan: &Scan, batch_rows: usize) -> Result<Vec<DataFile>, MaintenanceError> {
        let Resources { memory_bytes, threads, .. } = *self.resources;
        let old = Arc::new(Fingerprint::default());
        let rows = if self.plan.sort_order.is_empty() {
            read::rows(scan, 1, batch_rows, &old)?
        } else {
            let resources = Resources { memory_bytes: memory_bytes / 2, ..self.resources.clone() };
            sort::sorted(read::rows(scan, threads, batch_rows, &old)?, &self.plan.sort_order, batch_rows, &resources)?
        };
        let layout = FileLayout {
            target_bytes: self.plan.target_bytes,
            row_group_rows: planner::row_group_rows(planner::rows(&scan.files)) as usize,
            buffer_bytes: memory_bytes / 4,
            threads,
        };
        let files = write_files(&scan.table, &self.group.partition, layout, self.until_shutdown(rows)).await?;
        if let Err(error) = self.verify(&files, &old, batch_rows).await {
            scan.table.discard(&files).await;
            return Err(error);
        }
        Ok(files)
    }

    async fn verify(&self, files: &[DataFile], old: &Fingerprint, batch_rows: usize) -> Result<(), MaintenanceError> {
        let files = files.iter().map(|file| self.group.partition.uncommitted(file.clone())).collect();
        let new = Arc::new(Fingerprint::default());
        let rows = read::rows(&Scan::of_files(&self.plan.table, files)?, self.resources.threads, batch_rows, &new)?;
        self.until_shutdown(rows).try_for_each(|_| std::future::ready(Ok(()))).await?;
        // The manifests' count is a witness apart from the reader, which both fingerprints went through.
        let old_rows = planner::rows(&self.group.files);
        if *new != *old || new.rows() != old_rows {
            return Err(MaintenanceError::RowsDiffer { old_rows, new_rows: new.rows() });
        }
        Ok(())
    }

    /// Ends in an error, rather than being dropped, so that the writer deletes what it has written.
    fn until_shutdown(
        &self,
        rows: SendableRecordBatchStream,
    ) -> impl Stream<Item = Result<RecordBatch, MaintenanceError>> {
        stream::try_unfold((rows, self.shutdown.clone()), |(mut rows, shutdown)| async move {
            let next = shutdown.run_until_cancelled(rows.next()).await.ok_or(MaintenanceError::Interrupted)?;
            Ok(next.transpose()?.map(|batch| (batch, (rows, shutdown))))
        })
    }
}
