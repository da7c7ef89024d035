//! Decoded columns of the row groups that queries keep reading. Most of a scan's time goes into decoding.
//!
//! A row group is decoded for the cache once queries have read as many rows of it as that takes. So a single scan
//! leaves nothing behind, and lookups in a table that is far too large lose at most half their speed by trying.

mod chunk;
mod group;

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::time::Duration;

use moka::sync::Cache;
use tokio::sync::Semaphore;
use uuid::Uuid;

use crate::{Column, Scan};
pub(super) use chunk::BLOCK_ROWS;
use chunk::Chunk;
pub(super) use group::{Block, Group};

const KEPT_IDLE: Duration = Duration::from_secs(600);
/// After so many queries, more are expected.
const READS_OF_A_POPULAR_TABLE: u64 = 3;
/// What values of no fixed size are taken to grow by when they are decoded.
const COMPRESSION: u64 = 4;

#[derive(Debug)]
pub(crate) struct ColumnCache {
    capacity_bytes: u64,
    /// By the id of a file's [`Demand`], row group and field id.
    chunks: Cache<(u64, usize, i32), Arc<Chunk>>,
    /// By table, on any engine.
    reads: Cache<Uuid, Arc<AtomicU64>>,
    /// Each holds a row group that is not yet counted.
    fillers: Semaphore,
}

/// For each row group of a file, the rows that queries have decoded for themselves since it was last cached.
pub(crate) struct Demand {
    id: u64,
    rows: Vec<AtomicI64>,
}

impl ColumnCache {
    pub fn new(capacity_bytes: u64) -> Self {
        let chunks = Cache::builder().max_capacity(capacity_bytes).time_to_idle(KEPT_IDLE);
        Self {
            capacity_bytes,
            chunks: chunks.weigher(|_, chunk: &Arc<Chunk>| chunk.weight().try_into().unwrap_or(u32::MAX)).build(),
            reads: Cache::builder().time_to_idle(KEPT_IDLE).build(),
            fillers: Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from)),
        }
    }

    /// Frees what has been idle for too long, and returns the bytes that are left.
    pub fn tidy(&self) -> u64 {
        self.reads.run_pending_tasks();
        self.chunks.run_pending_tasks();
        self.chunks.weighted_size()
    }

    fn largest_group_bytes(&self) -> usize {
        (self.capacity_bytes / 8).min(256 << 20) as usize
    }
}

impl Demand {
    pub fn new(row_groups: usize) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let rows = std::iter::repeat_with(AtomicI64::default).take(row_groups).collect();
        Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), rows }
    }
}

impl Scan {
    /// For each query that runs, on whichever engine.
    pub fn count_read(&self) {
        if let Some(cache) = &self.table.caches.columns {
            cache.reads.get_with(self.table.metadata.uuid(), Arc::default).fetch_add(1, Ordering::Relaxed);
        }
    }

    /// Whether its columns are cached, or soon would be if such scans were run in process. It is a guess.
    pub fn is_likely_cached(&self, volume: super::Volume) -> bool {
        let Some(cache) = &self.table.caches.columns else { return false };
        let reads = cache.reads.get(&self.table.metadata.uuid()).map_or(0, |reads| reads.load(Ordering::Relaxed));
        let width = |column: &Column| column.data_type.as_ref().ok().and_then(|it| it.primitive_width()).unwrap_or(8);
        let row_bytes = self.columns.iter().map(width).sum::<usize>() as u64;
        let decoded_bytes = volume.rows.saturating_mul(row_bytes).max(volume.bytes.saturating_mul(COMPRESSION));
        reads >= READS_OF_A_POPULAR_TABLE
            && decoded_bytes <= cache.capacity_bytes / 2
            && !self.columns.iter().any(Column::is_metadata)
            && !self.table.delete_files().iter().any(|file| file.is_equality_delete())
    }
}
