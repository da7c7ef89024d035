//! Runs a plan: read, sort, write, read back, and only then commit.

mod fingerprint;
mod read;
mod sort;
mod z_order;

use std::ops::RangeInclusive;
use std::sync::Arc;

use futures::TryStreamExt;
use icepilot_lake::{
    Change, Commit, DataFile, FileLayout, Lake, LakeError, LiveFile, Order, Partition, Scan, Table, Writing,
    write_rewritten,
};

use crate::sample::Sample;
use crate::{Arrangement, Control, MaintenanceError, Plan, Resources, RewriteGroup, planner};
use fingerprint::Fingerprint;

const MAX_BATCH_ROWS: usize = 8_192;
/// A thread's memory holds this many batches, which leaves a spilling sort room to merge many runs at once.
const BATCHES_PER_THREAD: usize = 256;
/// What a rewrite takes whatever its limit: the program's own pages, row groups being read, and uploads.
const FIXED_BYTES: usize = 256 << 20;
/// However small the target size. Below this a file is mostly footer.
const MIN_ROW_GROUP_ROWS: u64 = 256;

/// Files that hold exactly the live rows of those they are to replace, and that no snapshot names yet.
#[derive(Debug)]
#[must_use]
pub struct Rewritten {
    pub(crate) change: Change,
    pub added_data_files: Vec<Arc<LiveFile>>,
    pub removed_delete_files: usize,
}

/// Writes and verifies the plan's new files. On an error, or once it is stopped, they are deleted.
pub async fn rewrite(plan: &Plan, resources: &Resources, control: &Control) -> Result<Rewritten, MaintenanceError> {
    let Arrangement { order, chooser, bloom_filters, .. } = plan.arrangement.clone();
    let name_suffix = planner::name_suffix(&plan.table, &order);
    let target = plan.table.writing(Writing { name_suffix, bloom_filters, ..control.writing() });
    let mut run = Run {
        plan,
        source: plan.table.with_metadata_columns(),
        target,
        resources: Resources {
            threads: resources.threads.max(1),
            memory_bytes: resources.memory_bytes - FIXED_BYTES.min(resources.memory_bytes / 2),
            ..resources.clone()
        },
        control,
        old_rows: Fingerprint::default(),
        added: Vec::new(),
        least_batch_rows: MAX_BATCH_ROWS,
    };
    let written = run.write_groups().await;
    let change = Change::rewrite(&run.target, plan.files(), run.added.clone(), (order, chooser));
    let preview = change.preview();
    let added_data_files = files_only_in(&preview, &plan.table);
    let verified = match written {
        Ok(()) => run.verify(&preview, added_data_files.clone()).await,
        failure => failure,
    };
    if let Err(error) = verified {
        change.discard().await;
        return Err(error);
    }
    let removed_delete_files = plan.table.delete_files().len() - preview.delete_files().len();
    Ok(Rewritten { change, added_data_files, removed_delete_files })
}

/// Fails unless two versions have the same live rows. A file that both have, under the same deletes, is not read.
pub(crate) async fn compare(
    [before, after]: &[Arc<Table>; 2],
    resources: &Resources,
    control: &Control,
) -> Result<(), MaintenanceError> {
    let (old, new) = (Arc::<Fingerprint>::default(), Arc::default());
    for (table, other, fingerprint) in [(before, after, &old), (after, before, &new)] {
        let scan = Scan::of_files(&table.with_metadata_columns(), table.files_unlike(other))?;
        let batch_rows = control.unless_stopped(batch_rows(&scan, resources)).await?;
        let rows = read::rows(&scan, resources.threads, batch_rows, fingerprint)?;
        control.paced(rows).try_for_each(|_| std::future::ready(Ok(()))).await?;
    }
    if old == new { Ok(()) } else { Err(MaintenanceError::RowsDiffer { old_rows: old.rows(), new_rows: new.rows() }) }
}

pub(crate) fn files_only_in(table: &Table, other: &Table) -> Vec<Arc<LiveFile>> {
    let others = planner::locations(other.data_files());
    table.data_files().iter().filter(|file| !others.contains(file.location())).cloned().collect()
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
    /// The same, as it is to be written.
    target: Arc<Table>,
    resources: Resources,
    control: &'a Control,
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
        let mut batch_rows = self.control.unless_stopped(batch_rows(&scan, &self.resources)).await?;
        loop {
            match self.write(&scan, batch_rows).await {
                // Later rows may be far wider than the sampled ones.
                Err(MaintenanceError::OutOfResources(_)) if batch_rows > 1 => batch_rows = batch_rows.div_ceil(16),
                outcome => return outcome,
            }
        }
    }

    /// A quarter of the memory is the sort's, and an eighth the writer's. Each really takes up to twice what it counts,
    /// with its copies and what the allocator has yet to return. The rest is left for reading.
    async fn write(&mut self, scan: &Scan, batch_rows: usize) -> Result<(), MaintenanceError> {
        let Resources { memory_bytes, threads, .. } = self.resources;
        let old_rows = Arc::new(Fingerprint::default());
        let for_sort = Resources { memory_bytes: memory_bytes / 4, ..self.resources.clone() };
        let read = || read::rows(scan, threads, batch_rows, &old_rows).map(|rows| self.control.counted(rows));
        let rows = match &self.plan.arrangement.order {
            Order::Arrival => self.control.counted(read::rows_in_order(scan, threads, batch_rows, &old_rows)?),
            Order::Keys(keys) => sort::sorted(read()?, keys, batch_rows, &for_sort)?,
            order @ Order::Z(_) => {
                let names = order.columns();
                let sample =
                    self.control.unless_stopped(Sample::draw(&self.plan.table, scan.files.clone(), &names)).await?;
                z_order::sorted(read()?, sample, batch_rows, &for_sort)?
            }
        };
        let layout = FileLayout {
            target_bytes: self.plan.target_bytes,
            row_group_rows: row_group_rows(scan, self.plan) as usize,
            buffer_bytes: memory_bytes / 8,
            threads,
        };
        self.added.extend(write_rewritten(&self.target, layout, self.control.paced(rows)).await?);
        self.old_rows.include(&old_rows);
        self.least_batch_rows = self.least_batch_rows.min(batch_rows);
        Ok(())
    }

    /// Reads the new files as queries will, so that a delete which would wrongly reach them shows too.
    async fn verify(&self, preview: &Arc<Table>, files: Vec<Arc<LiveFile>>) -> Result<(), MaintenanceError> {
        let (scan, new) = (Scan::of_files(&preview.with_metadata_columns(), files)?, Arc::default());
        let rows = read::rows(&scan, self.resources.threads, self.least_batch_rows, &new)?;
        self.control.paced(rows).try_for_each(|_| std::future::ready(Ok(()))).await?;

        let (old_rows, new_rows, witness) = (self.old_rows.rows(), new.rows(), live_rows(self.plan).await?);
        if *new != self.old_rows || planner::rows(&scan.files) != new_rows {
            Err(MaintenanceError::RowsDiffer { old_rows, new_rows })
        } else if !witness.contains(&new_rows) {
            Err(MaintenanceError::RowsDiffer { old_rows: new_rows.clamp(*witness.start(), *witness.end()), new_rows })
        } else if self.control.stop.is_cancelled() {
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

async fn batch_rows(scan: &Scan, resources: &Resources) -> Result<usize, MaintenanceError> {
    let batch_bytes = resources.memory_bytes / resources.threads.max(1) / BATCHES_PER_THREAD;
    Ok((batch_bytes / read::row_bytes(scan).await?).clamp(1, MAX_BATCH_ROWS))
}

/// A file ends with a row group, so a small target needs small ones.
fn row_group_rows(scan: &Scan, plan: &Plan) -> u64 {
    let (rows, bytes) = (planner::rows(&scan.files), planner::bytes(&scan.files));
    let rows_per_file = (rows as f64 * plan.target_bytes as f64 / bytes.max(1) as f64) as u64;
    plan.arrangement.row_group_rows(rows).min((rows_per_file / 4).max(MIN_ROW_GROUP_ROWS))
}
