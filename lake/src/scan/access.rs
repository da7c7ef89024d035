//! Which rows of a file need decoding.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, UInt64Array};
use arrow::datatypes::SchemaRef;
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::{Column as ColumnName, ScalarValue};
use datafusion::datasource::physical_plan::parquet::{
    PagePruningAccessPlanFilter, ParquetAccessPlan, ParquetFileMetrics,
};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::pruning::PruningPredicate;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use parquet::arrow::arrow_reader::RowSelection;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use roaring::RoaringTreemap;

use super::{Footer, Origin};
use crate::{Column, LiveFile, Table};

impl Footer {
    /// The row groups that start within some bytes of the file, so that adjacent ranges share none.
    pub(super) fn row_groups_in(&self, bytes: &Range<u64>) -> ParquetAccessPlan {
        let mut plan = ParquetAccessPlan::new_all(self.metadata.num_row_groups());
        for (index, group) in self.metadata.row_groups().iter().enumerate() {
            let start = group.columns().first().map_or(0, |chunk| chunk.data_page_offset().max(0) as u64);
            if !bytes.contains(&start) {
                plan.skip(index);
            }
        }
        plan
    }

    /// Whether each row group may hold a match. Nothing is assumed of a column that the file doesn't store plainly.
    pub(super) fn matching_row_groups(&self, predicate: &PruningPredicate) -> Vec<bool> {
        predicate.prune(self).unwrap_or_else(|_| vec![true; self.metadata.num_row_groups()])
    }

    /// Drops the row groups and pages that can't match `filter`, an expression over the table's `schema`.
    pub(super) fn prune(
        &self,
        mut plan: ParquetAccessPlan,
        filter: &Arc<dyn PhysicalExpr>,
        schema: &SchemaRef,
    ) -> ParquetAccessPlan {
        let Ok(predicate) = PruningPredicate::try_new(filter.clone(), schema.clone()) else { return plan };
        self.skip_unmatched(&mut plan, &predicate);
        self.prune_pages(plan, filter, schema)
    }

    pub(super) fn skip_unmatched(&self, plan: &mut ParquetAccessPlan, predicate: &PruningPredicate) {
        for (index, _) in self.matching_row_groups(predicate).iter().enumerate().filter(|(_, keep)| !**keep) {
            plan.skip(index);
        }
    }

    pub(super) fn prune_pages(
        &self,
        plan: ParquetAccessPlan,
        filter: &Arc<dyn PhysicalExpr>,
        schema: &SchemaRef,
    ) -> ParquetAccessPlan {
        let metrics = ParquetFileMetrics::new(0, "", &ExecutionPlanMetricsSet::new());
        let descriptor = self.metadata.file_metadata().schema_descr();
        let pages = PagePruningAccessPlanFilter::new(filter, schema.clone());
        pages.prune_plan_with_page_index(plan, &self.schema, descriptor, &self.metadata, &metrics)
    }

    pub(super) fn skip_deleted(&self, plan: &mut ParquetAccessPlan, deleted: &RoaringTreemap) {
        let mut first = 0;
        for (index, group) in self.metadata.row_groups().iter().enumerate() {
            let rows = group.num_rows() as usize;
            if plan.should_scan(index) {
                let kept = ranges_between(deleted, first, rows);
                if kept.is_empty() {
                    plan.skip(index);
                } else if kept[0].len() < rows {
                    plan.scan_selection(index, RowSelection::from_consecutive_ranges(kept.into_iter(), rows));
                }
            }
            first += rows as u64;
        }
    }

    pub(super) fn has_bloom_filter(&self, columns: &[String]) -> bool {
        let chunks = self.metadata.row_groups().first().map_or(&[][..], |group| group.columns());
        let mut filtered = chunks.iter().filter(|chunk| chunk.bloom_filter_offset().is_some());
        filtered.any(|chunk| chunk.column_path().parts().first().is_some_and(|name| columns.contains(name)))
    }

    /// The positions of the file's leaves that hold `columns`.
    pub(super) fn leaves_of(&self, table: &Table, file: &LiveFile, columns: &[Column]) -> Vec<usize> {
        let origin = |column: &Column| self.fields.origin(table, file, std::slice::from_ref(&column.field));
        let root =
            |column| if let Ok(Origin::Stored { position, .. }) = origin(column) { Some(position) } else { None };
        let roots: Vec<_> = columns.iter().filter_map(root).collect();
        let descriptor = self.metadata.file_metadata().schema_descr();
        (0..descriptor.num_columns()).filter(|leaf| roots.contains(&descriptor.get_column_root_idx(*leaf))).collect()
    }

    pub(super) fn stored_bytes(&self, row_group: usize, leaves: &[usize]) -> u64 {
        leaves.iter().map(|leaf| self.metadata.row_group(row_group).column(*leaf).compressed_size() as u64).sum()
    }

    fn statistics<'a>(&'a self, column: &ColumnName) -> Option<StatisticsConverter<'a>> {
        let descriptor = self.metadata.file_metadata().schema_descr();
        let converter = StatisticsConverter::try_new(&column.name, &self.schema, descriptor).ok()?;
        Some(converter.with_missing_null_counts_as_zero(false))
    }
}

impl PruningStatistics for Footer {
    fn min_values(&self, column: &ColumnName) -> Option<ArrayRef> {
        self.statistics(column)?.row_group_mins(self.metadata.row_groups()).ok()
    }

    fn max_values(&self, column: &ColumnName) -> Option<ArrayRef> {
        self.statistics(column)?.row_group_maxes(self.metadata.row_groups()).ok()
    }

    fn null_counts(&self, column: &ColumnName) -> Option<ArrayRef> {
        Some(Arc::new(self.statistics(column)?.row_group_null_counts(self.metadata.row_groups()).ok()?))
    }

    fn num_containers(&self) -> usize {
        self.metadata.num_row_groups()
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        let rows = self.metadata.row_groups().iter().map(|group| group.num_rows() as u64);
        Some(Arc::new(UInt64Array::from_iter_values(rows)))
    }

    fn contained(&self, _: &ColumnName, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}

/// The stretches of `rows` rows from position `first` on that are not deleted, counted from `first`.
fn ranges_between(deleted: &RoaringTreemap, first: u64, rows: usize) -> Vec<Range<usize>> {
    let mut positions = deleted.iter();
    positions.advance_to(first);
    let gaps = positions.map(|position| (position - first) as usize).take_while(|row| *row < rows);
    let (mut kept, mut start) = (Vec::new(), 0);
    for gap in gaps.chain([rows]) {
        if start < gap {
            kept.push(start..gap);
        }
        start = gap + 1;
    }
    kept
}
