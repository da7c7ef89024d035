//! A table's declared sort order, applied to the rows that fit in memory.

use arrow::array::RecordBatch;
use arrow::compute::{SortColumn, SortOptions, concat_batches, lexsort_to_indices, take_record_batch};
use arrow::error::ArrowError;
use iceberg::spec::{NullOrder, SortDirection, SortField};

use super::partitioner::Term;
use crate::Table;

pub(super) struct Order {
    pub id: i32,
    keys: Vec<(Term, SortOptions)>,
}

impl Order {
    /// An order only advises writers, so one that can't be followed counts as none.
    pub fn of(table: &Table) -> Option<Self> {
        let order = table.metadata.default_sort_order();
        let key = |field: &SortField| {
            let term = Term::new(table.metadata.current_schema(), field.source_id, field.transform).ok()?;
            let descending = field.direction == SortDirection::Descending;
            Some((term, SortOptions { descending, nulls_first: field.null_order == NullOrder::First }))
        };
        let keys: Vec<_> = order.fields.iter().map(key).collect::<Option<_>>()?;
        (!keys.is_empty()).then_some(Self { id: order.order_id.try_into().ok()?, keys })
    }

    /// `batches` must not be empty.
    pub fn sort(&self, batches: Vec<RecordBatch>) -> Result<RecordBatch, ArrowError> {
        let rows = concat_batches(batches[0].schema_ref(), &batches)?;
        drop(batches);
        let column =
            |(term, options): &(Term, _)| Ok(SortColumn { values: term.apply(&rows)?, options: Some(*options) });
        let columns: Vec<_> = self.keys.iter().map(column).collect::<Result<_, ArrowError>>()?;
        take_record_batch(&rows, &lexsort_to_indices(&columns, None)?)
    }
}
