//! Reads a split through the column cache.

use std::sync::Arc;

use arrow::array::{BooleanArray, BooleanBufferBuilder, RecordBatch};
use arrow::compute::filter_record_batch;
use datafusion::datasource::physical_plan::parquet::{ParquetAccessPlan, RowGroupAccess};
use datafusion::error::Result;
use datafusion::physical_expr_common::physical_expr::snapshot_generation;
use datafusion::physical_optimizer::pruning::PruningPredicate;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use roaring::RoaringTreemap;

use super::{Batches, SplitReader};
use crate::scan::column_cache::{BLOCK_ROWS, Block, Group};
use crate::scan::reader::Reader;
use crate::scan::source::IcebergSource;
use crate::scan::{ColumnCache, Footer};
use crate::{Column, LiveFile};

pub(super) struct Caching {
    cache: Arc<ColumnCache>,
    /// The names of the columns that the filter mentions.
    filtered: Vec<String>,
    /// With the generation of the filter that it was made from, which joins and top-Ns tighten as they run.
    predicate: Mutex<(u64, Option<Arc<PruningPredicate>>)>,
}

impl Caching {
    pub fn of(source: &IcebergSource, columns: &[Column], filtered: Vec<String>) -> Option<Self> {
        let cache = source.column_cache.clone()?;
        let is_stored = !columns.is_empty() && !columns.iter().any(Column::is_metadata);
        is_stored.then(|| Self { cache, filtered, predicate: Mutex::new((0, source.predicate.clone())) })
    }
}

impl SplitReader {
    /// The row groups that may hold a match, if each of them is cached or in demand. Otherwise it adds to the demand.
    pub(super) fn cached_groups(
        &self,
        file: &LiveFile,
        footer: &Footer,
        mut plan: ParquetAccessPlan,
    ) -> Option<Vec<usize>> {
        let Caching { cache, filtered, .. } = self.caching.as_ref()?;
        // A Bloom filter skips row groups that bounds can't, which is faster still.
        if footer.has_bloom_filter(filtered) || self.table.deletes_of(file).iter().any(|it| it.is_equality_delete()) {
            return None;
        }
        let is_tiny = footer.metadata.num_row_groups() == 1 && file.rows() <= BLOCK_ROWS as u64;
        if let Some(predicate) = self.predicate().filter(|_| !is_tiny) {
            footer.skip_unmatched(&mut plan, &predicate);
        }
        let find = |index| Group::find(cache, footer, index, &self.columns);
        let groups: Vec<_> = plan.row_group_index_iter().map(find).collect();
        let missing = || groups.iter().filter(|group| !group.is_cached());
        if missing().all(|group| group.is_in_demand(footer)) {
            return Some(plan.row_group_indexes());
        }
        if self.parquet.limit.is_none() {
            if let Some(filter) = self.parquet.file_source.filter().filter(|_| !is_tiny) {
                plan = footer.prune_pages(plan, &filter, self.table.schema());
            }
            for group in missing() {
                let rows = match &plan.inner()[group.index] {
                    RowGroupAccess::Skip => 0,
                    RowGroupAccess::Scan => footer.metadata.row_group(group.index).num_rows() as usize,
                    RowGroupAccess::Selection(selection) => selection.row_count(),
                };
                group.add_demand(footer, rows);
            }
        }
        None
    }

    pub(super) fn read_cached(self: Arc<Self>, file: Arc<LiveFile>, reader: Reader, groups: Vec<usize>) -> Batches {
        let read = move |group| self.clone().read_group(file.clone(), reader.clone(), group);
        stream::iter(groups).then(read).try_flatten().boxed()
    }

    /// It is looked up anew, so that a slow reader keeps no more than one row group from being evicted.
    async fn read_group(self: Arc<Self>, file: Arc<LiveFile>, reader: Reader, index: usize) -> Result<Batches> {
        let mut blocks = None;
        if let Some(Caching { cache, .. }) = &self.caching {
            let mut group = Group::find(cache, &reader.footer, index, &self.columns);
            group.fill(cache, (&self.table, &file, &reader), &self.columns).await?;
            blocks = group.blocks(&reader.footer, &self.columns, self.predicate().as_deref());
        }
        let Some(blocks) = blocks else {
            let plan = reader.footer.only_row_group(index);
            return self.read_by_id(file, plan, reader).await;
        };
        let deleted = self.table.deleted_positions(&file).await?;
        Ok(stream::iter(blocks).map(move |block| self.live_rows(block, deleted.as_deref())).boxed())
    }

    fn live_rows(&self, block: Block, deleted: Option<&RoaringTreemap>) -> Result<RecordBatch> {
        self.bytes_read.add(block.stored_bytes);
        let mut batch = RecordBatch::try_new(self.schema.clone(), block.columns)?;
        if let Some(deleted) = deleted {
            let (mut live, mut positions) = (BooleanBufferBuilder::new(batch.num_rows()), deleted.iter());
            live.append_n(batch.num_rows(), true);
            positions.advance_to(block.first_position);
            let rows = positions.map(|position| (position - block.first_position) as usize);
            rows.take_while(|row| *row < batch.num_rows()).for_each(|row| live.set_bit(row, false));
            batch = filter_record_batch(&batch, &BooleanArray::from(live.finish()))?;
        }
        self.projector.project_batch(&batch)
    }

    fn predicate(&self) -> Option<Arc<PruningPredicate>> {
        let mut latest = self.caching.as_ref()?.predicate.lock();
        if let Some(filter) = self.parquet.file_source.filter()
            && let generation = snapshot_generation(&filter)
            && generation != latest.0
        {
            *latest = (generation, PruningPredicate::try_new(filter, self.table.schema().clone()).ok().map(Arc::new));
        }
        latest.1.clone().filter(|predicate| !predicate.always_true())
    }
}
