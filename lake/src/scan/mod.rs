//! Reading: which files and row groups a filter leaves, and the DataFusion scan over them.

mod access;
mod bounds;
mod column_cache;
mod conform;
mod fields;
mod footer;
mod inventory;
mod origin;
mod overlap;
mod provider;
mod reader;
mod source;
mod split;

use std::iter::Sum;
use std::sync::Arc;

use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::conjunction;
use datafusion::physical_expr::create_physical_expr;
use datafusion::physical_optimizer::pruning::PruningPredicate;
use futures::{StreamExt, TryStreamExt, stream};

use crate::{Column, Feature, LakeError, LiveFile, Table};
pub(crate) use column_cache::ColumnCache;
pub(crate) use fields::{FieldReader, Rows};
pub(crate) use footer::Footer;
use inventory::FileStatistics;
pub(crate) use inventory::Inventory;
pub(crate) use origin::NameMapping;
pub use origin::{Origin, Shape, Stored};
pub use overlap::Zone;
pub use provider::{IcebergProvider, PlannedProvider};
pub use reader::BytesRead;

const CONCURRENT_FOOTERS: usize = 16;
/// Planning looks into no more footers than this, however many files a scan has.
const SAMPLED_FOOTERS: usize = 32;

/// The files that a read of some columns, under some filters, can't skip.
#[derive(Clone)]
pub struct Scan {
    pub table: Arc<Table>,
    pub columns: Vec<Column>,
    pub files: Vec<Arc<LiveFile>>,
    inventory: Arc<Inventory>,
    /// Where `files` are in `inventory`.
    kept: Vec<usize>,
    predicate: Option<Arc<PruningPredicate>>,
}

/// How much there is to read. Bytes are compressed, and count only the columns read. Rows count deleted ones too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Volume {
    pub rows: u64,
    pub bytes: u64,
}

impl Scan {
    /// Prunes by partition values and column bounds. `projection` holds positions in the table's schema.
    pub fn plan(table: &Arc<Table>, projection: Option<&[usize]>, filters: &[Expr]) -> Result<Self, LakeError> {
        Ok(Self::new(table, table.inventory.clone(), projection, filters))
    }

    /// Every row and column of some files of `table`.
    pub fn of_files(table: &Arc<Table>, files: Vec<Arc<LiveFile>>) -> Result<Self, LakeError> {
        Ok(Self::new(table, Arc::new(Inventory::new(files)), None, &[]))
    }

    fn new(table: &Arc<Table>, inventory: Arc<Inventory>, projection: Option<&[usize]>, filters: &[Expr]) -> Self {
        let readable = table.columns().iter().filter(|column| column.data_type.is_ok()).enumerate();
        let is_read = |position: &usize| projection.is_none_or(|positions| positions.contains(position));
        let columns = readable.filter(|(position, _)| is_read(position)).map(|(_, column)| column.clone()).collect();

        let predicate = pruning_predicate(table, filters);
        let kept = matching_files(predicate.as_deref(), table, &inventory);
        let files = kept.iter().map(|file| inventory.files[*file].clone()).collect();
        Self { table: table.clone(), columns, files, inventory, kept, predicate }
    }

    /// Whether any of `files`, which are data files of a `later` version, may hold a row that the filters match.
    pub fn may_match(&self, later: &Table, files: &[Arc<LiveFile>]) -> bool {
        // The filters name columns as this version does, and only the later one knows the files' partition specs.
        let mut table = Table::clone(&self.table);
        table.metadata = later.metadata.clone();
        !matching_files(self.predicate.as_deref(), &table, &Inventory::new(files.to_vec())).is_empty()
    }

    /// Why the files can't be read in process, if they can't.
    pub fn unreadable(&self) -> Option<Feature> {
        self.inventory.unreadable.as_ref().or(self.table.deletes.unreadable.as_ref())?;
        let deletes = self.files.iter().flat_map(|file| self.table.deletes_of(file));
        self.files.iter().cloned().chain(deletes).find_map(|file| file.unreadable())
    }

    /// How many delete files apply to the files, by their partitions and sequence numbers.
    pub fn delete_files(&self) -> usize {
        if self.table.delete_files().is_empty() {
            return 0;
        }
        let runs = self.inventory.deletes(&self.table);
        self.table.deletes.count(self.kept.iter().flat_map(|file| &runs[*file]))
    }

    /// What is left after pruning files, from manifests alone.
    pub fn file_volume(&self) -> Volume {
        self.volume_of(&self.kept)
    }

    /// By the table's statistics, or by the column's bounds.
    pub fn distinct_at_most(&self, column: &Column) -> Option<u64> {
        self.table.distinct_values(column).into_iter().chain(self.values_within_bounds(column)).min()
    }

    fn values_within_bounds(&self, column: &Column) -> Option<u64> {
        let figures = self.inventory.figures(&self.table, column)?;
        let steps = match (figures.least.as_ref()?, figures.greatest.as_ref()?) {
            (ScalarValue::Boolean(_), _) => 1,
            (ScalarValue::Int32(least), ScalarValue::Int32(greatest))
            | (ScalarValue::Date32(least), ScalarValue::Date32(greatest)) => (*least)?.abs_diff((*greatest)?).into(),
            (ScalarValue::Int64(least), ScalarValue::Int64(greatest)) => (*least)?.abs_diff((*greatest)?),
            (least, greatest) => (least == greatest && !least.is_null()).then_some(0)?,
        };
        Some(steps.saturating_add(1))
    }

    /// What is left after pruning row groups too. Of many files that have several, a sample stands for all.
    pub async fn row_group_volume(&self) -> Result<Volume, LakeError> {
        let predicate = self.predicate.as_deref().filter(|predicate| !predicate.always_true());
        let (Some(predicate), None) = (predicate, self.unreadable()) else { return Ok(self.file_volume()) };
        let (single, several): (Vec<_>, Vec<_>) =
            self.kept.iter().partition(|file| self.inventory.has_one_row_group[**file]);
        let sample: Vec<_> = several.iter().copied().step_by(several.len().div_ceil(SAMPLED_FOOTERS).max(1)).collect();
        let (all, sampled) = (self.volume_of(&several).rows, self.volume_of(&sample).rows);
        let pruned: Vec<_> = stream::iter(sample)
            .map(|file| self.prune_row_groups(&self.inventory.files[file], predicate))
            .buffer_unordered(CONCURRENT_FOOTERS)
            .try_collect()
            .await?;
        let pruned: Volume = pruned.into_iter().sum();
        let scale = |part: u64| (u128::from(part) * u128::from(all) / u128::from(sampled.max(1))) as u64;
        Ok([self.volume_of(&single), Volume { rows: scale(pruned.rows), bytes: scale(pruned.bytes) }].into_iter().sum())
    }

    /// Says whether every file stores exactly the table's current columns, so that reading by position is right.
    pub async fn check_footers(&self) -> Result<bool, LakeError> {
        let check = |file: Arc<LiveFile>| async move { Ok(self.table.footer(&file).await?.is_current) };
        let checks = stream::iter(self.files.clone()).map(check).buffer_unordered(CONCURRENT_FOOTERS);
        checks.try_fold(true, |all, is_current| async move { Ok(all && is_current) }).await
    }

    /// Fails if a file has gone missing or been cut short since its footer was cached.
    pub async fn check_sizes(&self) -> Result<(), LakeError> {
        for file in &self.files {
            self.table.storage.check_size(file.location(), file.bytes()).await?;
        }
        Ok(())
    }

    fn volume_of(&self, files: &[usize]) -> Volume {
        let figures: Vec<_> =
            self.columns.iter().filter_map(|column| self.inventory.figures(&self.table, column)).collect();
        let volume = |file: &usize| {
            let sizes = || figures.iter().map(|figures| figures.bytes[*file]);
            // Columns without a recorded size are at most what the recorded ones leave of the file.
            let at_most = || sizes().flatten().sum::<u64>() + self.inventory.unaccounted_bytes[*file];
            Volume { rows: self.inventory.rows.value(*file), bytes: sizes().sum::<Option<_>>().unwrap_or_else(at_most) }
        };
        files.iter().map(volume).sum()
    }

    async fn prune_row_groups(&self, file: &LiveFile, predicate: &PruningPredicate) -> Result<Volume, LakeError> {
        let footer = self.table.footer(file).await?;
        let leaves = footer.leaves_of(&self.table, file, &self.columns);
        let groups = footer.matching_row_groups(predicate).into_iter().enumerate();
        let volumes = groups.filter(|(_, keep)| *keep).map(|(group, _)| Volume {
            rows: footer.metadata.row_group(group).num_rows() as u64,
            bytes: footer.stored_bytes(group, &leaves),
        });
        Ok(volumes.sum())
    }
}

impl std::fmt::Debug for Scan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} files of {:?}", self.files.len(), self.table)
    }
}

/// A filter that can't be judged from bounds prunes nothing, which is always right.
fn matching_files(predicate: Option<&PruningPredicate>, table: &Table, inventory: &Inventory) -> Vec<usize> {
    let keep = predicate.and_then(|predicate| predicate.prune(&FileStatistics { table, inventory }).ok());
    (0..inventory.files.len()).filter(|file| keep.as_ref().is_none_or(|keep| keep[*file])).collect()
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
