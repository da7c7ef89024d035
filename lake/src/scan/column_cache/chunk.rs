//! One column of one row group, in blocks that can be skipped as Parquet's pages can.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, BooleanArray, UInt64Array};
use arrow::datatypes::DataType;
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::{Column as ColumnName, ScalarValue};
use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::logical_expr::Accumulator;

use crate::Column;

pub(in crate::scan) const BLOCK_ROWS: usize = 8192;
/// Longer values get no bounds, which the chunk's weight leaves out.
const MAX_BOUNDS_BYTES: usize = 64 << 10;

#[derive(Debug)]
pub(super) struct Chunk {
    pub blocks: Vec<ArrayRef>,
    /// In the file. Limits and budgets count those, wherever the values come from.
    pub stored_bytes: u64,
    /// The least and the greatest value of each block, found when a filter first asks.
    bounds: OnceLock<Option<[ArrayRef; 2]>>,
}

impl Chunk {
    pub fn new(blocks: Vec<ArrayRef>, stored_bytes: u64) -> Self {
        Self { blocks, stored_bytes, bounds: OnceLock::new() }
    }

    pub fn weight(&self) -> usize {
        512 + self.blocks.iter().map(|block| block.get_array_memory_size()).sum::<usize>()
    }

    fn bounds(&self) -> Option<&[ArrayRef; 2]> {
        let find = || {
            // NaN has no place among bounds.
            let data_type = Some(self.blocks.first()?.data_type()).filter(|it| !it.is_nested() && !it.is_floating())?;
            Some([
                self.extremes(data_type, MinAccumulator::try_new)?,
                self.extremes(data_type, MaxAccumulator::try_new)?,
            ])
        };
        self.bounds.get_or_init(find).as_ref()
    }

    fn extremes<A: Accumulator>(
        &self,
        data_type: &DataType,
        start: impl Fn(&DataType) -> datafusion::error::Result<A>,
    ) -> Option<ArrayRef> {
        let extreme = |block: &ArrayRef| {
            let mut accumulator = start(data_type)?;
            accumulator.update_batch(std::slice::from_ref(block))?;
            accumulator.evaluate()
        };
        let extremes = self.blocks.iter().map(extreme).collect::<Result<Vec<_>, _>>().ok()?;
        ScalarValue::iter_to_array(extremes).ok().filter(|it| it.get_array_memory_size() <= MAX_BOUNDS_BYTES)
    }
}

/// The blocks of a row group, in the form that DataFusion prunes by. There is a chunk for each column, and at least one.
pub(super) struct Blocks<'a> {
    pub columns: &'a [Column],
    pub chunks: &'a [Arc<Chunk>],
}

impl Blocks<'_> {
    fn chunk(&self, name: &ColumnName) -> Option<&Chunk> {
        Some(&self.chunks[self.columns.iter().position(|column| column.name == name.name)?])
    }
}

impl PruningStatistics for Blocks<'_> {
    fn min_values(&self, column: &ColumnName) -> Option<ArrayRef> {
        Some(self.chunk(column)?.bounds()?[0].clone())
    }

    fn max_values(&self, column: &ColumnName) -> Option<ArrayRef> {
        Some(self.chunk(column)?.bounds()?[1].clone())
    }

    fn null_counts(&self, column: &ColumnName) -> Option<ArrayRef> {
        Some(counts(self.chunk(column)?, |block| block.logical_null_count()))
    }

    fn num_containers(&self) -> usize {
        self.chunks[0].blocks.len()
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        Some(counts(&self.chunks[0], |block| block.len()))
    }

    fn contained(&self, _: &ColumnName, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}

fn counts(chunk: &Chunk, count: impl Fn(&ArrayRef) -> usize) -> ArrayRef {
    Arc::new(UInt64Array::from_iter_values(chunk.blocks.iter().map(|block| count(block) as u64)))
}
