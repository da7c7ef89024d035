//! Some columns of one row group, on their way out of the cache or into it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{Array, ArrayRef};
use datafusion::datasource::physical_plan::parquet::ParquetAccessPlan;
use datafusion::physical_optimizer::pruning::PruningPredicate;
use futures::TryStreamExt;

use super::chunk::Blocks;
use super::{BLOCK_ROWS, Chunk, ColumnCache};
use crate::scan::reader::Reader;
use crate::scan::{FieldReader, Footer};
use crate::{Column, LakeError, LiveFile, Table};

pub(in crate::scan) struct Group {
    pub index: usize,
    /// For each column that is wanted.
    chunks: Vec<Option<Arc<Chunk>>>,
}

/// Adjacent rows of a file.
pub(in crate::scan) struct Block {
    pub first_position: u64,
    pub columns: Vec<ArrayRef>,
    pub stored_bytes: u64,
}

impl Group {
    pub fn find(cache: &ColumnCache, footer: &Footer, index: usize, columns: &[Column]) -> Self {
        let chunk = |column: &Column| cache.chunks.get(&(footer.demand.id, index, column.field_id));
        Self { index, chunks: columns.iter().map(chunk).collect() }
    }

    pub fn is_cached(&self) -> bool {
        self.chunks.iter().all(Option::is_some)
    }

    pub fn is_in_demand(&self, footer: &Footer) -> bool {
        footer.demand.rows[self.index].load(Relaxed) >= footer.metadata.row_group(self.index).num_rows()
    }

    /// For a query that decodes `rows` of it for itself.
    pub fn add_demand(&self, footer: &Footer, rows: usize) {
        footer.demand.rows[self.index].fetch_add(rows as i64, Relaxed);
    }

    /// Decodes and caches what it lacks, unless that turns out too large, or enough others are doing so.
    pub async fn fill(
        &mut self,
        cache: &ColumnCache,
        (table, file, reader): (&Table, &LiveFile, &Reader),
        columns: &[Column],
    ) -> Result<(), LakeError> {
        let missing: Vec<_> = (0..columns.len()).filter(|position| self.chunks[*position].is_none()).collect();
        let Some(_turn) = (!missing.is_empty()).then(|| cache.fillers.try_acquire().ok()).flatten() else {
            return Ok(());
        };
        let footer = &reader.footer;
        let demand = &footer.demand.rows[self.index];
        demand.store(0, Relaxed);
        let paths: Vec<_> = missing.iter().map(|position| vec![columns[*position].field.clone()]).collect();
        // The query is charged for the blocks that it takes.
        let uncounted = Reader { bytes_read: Arc::default(), ..reader.clone() };
        let plan = footer.only_row_group(self.index);
        let mut batches = FieldReader::new(table, file, uncounted, &paths)?.read(plan, BLOCK_ROWS)?;
        let (mut decoded, mut bytes) = (vec![Vec::new(); missing.len()], 0);
        let mut rows_left = footer.metadata.row_group(self.index).num_rows() as usize;
        while let Some(rows) = batches.try_next().await? {
            let is_aligned = rows.positions.len() == rows_left.min(BLOCK_ROWS);
            rows_left = rows_left.saturating_sub(rows.positions.len());
            for (blocks, mut block) in decoded.iter_mut().zip(rows.columns) {
                block.shrink_to_fit();
                bytes += block.get_array_memory_size();
                blocks.push(block);
            }
            if !is_aligned || bytes > cache.largest_group_bytes() {
                // Narrower queries get their chance, but such attempts stay rare.
                demand.store(-16 * footer.metadata.row_group(self.index).num_rows(), Relaxed);
                return Ok(());
            }
            tokio::task::coop::consume_budget().await;
        }
        if rows_left > 0 {
            return Err(LakeError::corrupt(file.location(), "a row group has fewer rows than its footer says"));
        }
        for (position, blocks) in missing.into_iter().zip(decoded) {
            let leaves = footer.leaves_of(table, file, &columns[position..=position]);
            let chunk = Arc::new(Chunk::new(blocks, footer.stored_bytes(self.index, &leaves)));
            cache.chunks.insert((footer.demand.id, self.index, columns[position].field_id), chunk.clone());
            self.chunks[position] = Some(chunk);
        }
        Ok(())
    }

    /// Those that may hold a match, if it is cached.
    pub fn blocks(
        self,
        footer: &Footer,
        columns: &[Column],
        predicate: Option<&PruningPredicate>,
    ) -> Option<impl Iterator<Item = Block> + use<>> {
        let chunks: Vec<_> = self.chunks.into_iter().collect::<Option<_>>()?;
        let count = chunks.first()?.blocks.len();
        let keep = predicate.filter(|_| count > 1).and_then(|it| it.prune(&Blocks { columns, chunks: &chunks }).ok());
        let earlier = footer.metadata.row_groups()[..self.index].iter();
        let first: u64 = earlier.map(|group| group.num_rows() as u64).sum();
        let stored: u64 = chunks.iter().map(|chunk| chunk.stored_bytes).sum();
        let stored_before = move |block: usize| stored * block as u64 / count as u64;
        Some((0..count).filter(move |block| keep.as_ref().is_none_or(|keep| keep[*block])).map(move |block| Block {
            first_position: first + (block * BLOCK_ROWS) as u64,
            columns: chunks.iter().map(|chunk| chunk.blocks[block].clone()).collect(),
            stored_bytes: stored_before(block + 1) - stored_before(block),
        }))
    }
}

impl Footer {
    pub(in crate::scan) fn only_row_group(&self, index: usize) -> ParquetAccessPlan {
        let mut plan = ParquetAccessPlan::new_none(self.metadata.num_row_groups());
        plan.scan(index);
        plan
    }
}
