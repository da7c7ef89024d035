//! Reading: which files and row groups a filter leaves, and the DataFusion scan over them.

mod bounds;
mod footer;
mod overlap;
mod provider;
mod reader;

use std::iter::Sum;
use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::datasource::physical_plan::parquet::{ParquetAccessPlan, ParquetFileMetrics, RowGroupAccessPlanFilter};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::conjunction;
use datafusion::physical_expr::create_physical_expr;
use datafusion::physical_optimizer::pruning::PruningPredicate;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::{StreamExt, TryStreamExt, stream};

use crate::{Column, LakeError, LiveFile, Table};
pub(crate) use bounds::Bounds;
pub(crate) use footer::Footers;
pub use provider::IcebergProvider;
pub use reader::BytesRead;

const CONCURRENT_FOOTERS: usize = 16;

/// The files that a read of some columns, under some filters, can't skip.
#[derive(Clone, Debug)]
pub struct Scan {
    pub table: Arc<Table>,
    pub columns: Vec<Column>,
    pub files: Vec<Arc<LiveFile>>,
    predicate: Option<Arc<PruningPredicate>>,
}

/// How much there is to read. Bytes are compressed, and count only the columns read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Volume {
    pub rows: u64,
    pub bytes: u64,
}

impl Scan {
    /// Prunes by partition values and column bounds. `projection` holds positions in the table's schema.
    pub fn plan(table: &Arc<Table>, projection: Option<&[usize]>, filters: &[Expr]) -> Result<Self, LakeError> {
        table.check_readable()?;
        let readable = table.columns().iter().filter(|column| column.data_type.is_ok()).enumerate();
        let is_read = |position: &usize| projection.is_none_or(|positions| positions.contains(position));
        let columns = readable.filter(|(position, _)| is_read(position)).map(|(_, column)| column.clone()).collect();

        // A filter that can't be judged from bounds prunes nothing, which is always right.
        let predicate = pruning_predicate(table, filters);
        let files = match predicate.as_ref().and_then(|predicate| predicate.prune(&bounds::FileBounds(table)).ok()) {
            Some(keep) => {
                table.data_files().iter().zip(keep).filter(|(_, keep)| *keep).map(|(f, _)| f.clone()).collect()
            }
            None => table.data_files().to_vec(),
        };
        Ok(Self { table: table.clone(), columns, files, predicate })
    }

    /// Every row and column of some files of `table`.
    pub fn of_files(table: &Arc<Table>, files: Vec<Arc<LiveFile>>) -> Result<Self, LakeError> {
        Ok(Self { files, ..Self::plan(table, None, &[])? })
    }

    /// What is left after pruning files, from manifests alone.
    pub fn file_volume(&self) -> Volume {
        self.files.iter().map(|file| self.volume_of(file)).sum()
    }

    /// What is left after pruning row groups too. Reads the footers of files that have several.
    pub async fn row_group_volume(&self) -> Result<Volume, LakeError> {
        let Some(predicate) = &self.predicate else { return Ok(self.file_volume()) };
        let (single, several): (Vec<_>, Vec<_>) =
            self.files.iter().cloned().partition(|file| file.data.split_offsets().is_some_and(|at| at.len() == 1));
        let pruned: Vec<_> = stream::iter(several)
            .map(|file| async move { self.prune_row_groups(&file, predicate).await })
            .buffer_unordered(CONCURRENT_FOOTERS)
            .try_collect()
            .await?;
        Ok(single.iter().map(|file| self.volume_of(file)).chain(pruned).sum())
    }

    /// Says whether every file stores exactly the table's current columns, so that reading by position is right.
    /// Fails if a file is one that even reading by field id would misread.
    pub async fn check_footers(&self) -> Result<bool, LakeError> {
        let check = |file: Arc<LiveFile>| async move {
            footer::is_current(&self.table, &file, &*self.table.footers.get(&self.table, &file).await?)
        };
        let checks = stream::iter(self.files.clone()).map(check).buffer_unordered(CONCURRENT_FOOTERS);
        checks.try_fold(true, |all, is_current| async move { Ok(all && is_current) }).await
    }

    /// Fails if a file has gone missing or been cut short since its footer was cached.
    pub async fn check_sizes(&self) -> Result<(), LakeError> {
        for file in &self.files {
            self.table.footers.storage.check_size(file.location(), file.bytes()).await?;
        }
        Ok(())
    }

    fn volume_of(&self, file: &LiveFile) -> Volume {
        let sizes = file.data.column_sizes();
        let bytes = self.columns.iter().map(|column| sizes.get(&column.leaf_id).copied()).sum::<Option<u64>>();
        // A column without a recorded size is at most what the recorded ones leave of the file.
        let at_most = || {
            let is_read = |id: &i32| self.columns.iter().any(|column| column.leaf_id == *id);
            file.bytes().saturating_sub(sizes.iter().filter(|(id, _)| !is_read(id)).map(|(_, size)| size).sum())
        };
        Volume { rows: file.rows(), bytes: bytes.unwrap_or_else(at_most) }
    }

    async fn prune_row_groups(&self, file: &LiveFile, predicate: &PruningPredicate) -> Result<Volume, LakeError> {
        let footer = self.table.footers.get(&self.table, file).await?;
        let (groups, parquet_schema) = (footer.row_groups(), footer.file_metadata().schema_descr());
        let mut filter = RowGroupAccessPlanFilter::new(ParquetAccessPlan::new_all(groups.len()));
        let metrics = ParquetFileMetrics::new(0, "", &ExecutionPlanMetricsSet::new());
        filter.prune_by_statistics(&footer::schema_of(file, &footer)?, parquet_schema, groups, predicate, &metrics);

        let is_read =
            |leaf: &usize| self.columns.iter().any(|c| c.name == parquet_schema.get_column_root(*leaf).name());
        let leaves: Vec<_> = (0..parquet_schema.num_columns()).filter(is_read).collect();
        let volume = |index: usize| Volume {
            rows: groups[index].num_rows() as u64,
            bytes: leaves.iter().map(|leaf| groups[index].column(*leaf).compressed_size() as u64).sum(),
        };
        Ok(filter.row_group_indexes().map(volume).sum())
    }
}

fn pruning_predicate(table: &Table, filters: &[Expr]) -> Option<Arc<PruningPredicate>> {
    let filter = unnormalize_col(conjunction(filters.iter().cloned())?);
    let schema = DFSchema::try_from(table.schema().clone()).ok()?;
    let physical = create_physical_expr(&filter, &schema, &ExecutionProps::new()).ok()?;
    PruningPredicate::try_new(physical, table.schema().clone()).ok().map(Arc::new)
}

impl Sum for Volume {
    fn sum<I: Iterator<Item = Self>>(volumes: I) -> Self {
        volumes.fold(Self::default(), |a, b| Self { rows: a.rows + b.rows, bytes: a.bytes + b.bytes })
    }
}
