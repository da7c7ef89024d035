//! A table's health, from metadata alone.

use std::sync::Arc;

use crate::{LiveFile, SortKey, Table};

/// Iceberg's default for `write.target-file-size-bytes`.
const DEFAULT_TARGET_BYTES: u64 = 512 << 20;
/// Fewer small files than this aren't worth a commit. Spark's `min-input-files` has the same default.
const MIN_INPUT_FILES: usize = 5;
const CRITICAL_FILES: usize = 100;

#[derive(Clone, Debug, PartialEq)]
pub struct Health {
    pub status: Status,
    pub rows: u64,
    pub bytes: u64,
    pub data_files: usize,
    pub small_files: usize,
    /// How many files compaction would do away with.
    pub excess_files: usize,
    pub delete_files: usize,
    pub partitions: usize,
    pub manifests: usize,
    pub snapshots: usize,
    pub sort_order: Vec<SortKey>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Status {
    Healthy,
    Warning,
    Critical,
}

/// What counts as a small file. Health and compaction share it, so a compacted table is a healthy one.
#[derive(Clone, Copy, Debug)]
pub struct Sizing {
    pub target_bytes: u64,
}

impl Health {
    pub fn of(table: &Table, sizing: Sizing) -> Self {
        let partitions = table.partitions();
        let excess = |files: &[Arc<LiveFile>]| {
            let merged = sizing.worth_merging(files);
            merged.len().saturating_sub(sizing.files_needed(&merged))
        };
        let excess_files = partitions.iter().map(|(_, files)| excess(files)).sum();
        let (files, delete_files) = (table.data_files(), table.delete_files().len());
        Self {
            status: match excess_files + delete_files {
                0 => Status::Healthy,
                1..CRITICAL_FILES => Status::Warning,
                _ => Status::Critical,
            },
            rows: files.iter().map(|file| file.rows()).sum(),
            bytes: files.iter().map(|file| file.bytes()).sum(),
            data_files: files.len(),
            small_files: files.iter().filter(|file| sizing.is_small(file)).count(),
            excess_files,
            delete_files,
            partitions: partitions.len(),
            manifests: table.manifests.len(),
            snapshots: table.metadata.snapshots().len(),
            sort_order: table.sort_order(),
        }
    }
}

impl Sizing {
    /// An admin's setting wins over the table's property.
    pub fn of(table: &Table, configured_bytes: Option<u64>) -> Self {
        let property = || table.property("write.target-file-size-bytes")?.parse().ok();
        Self { target_bytes: configured_bytes.or_else(property).unwrap_or(DEFAULT_TARGET_BYTES).max(1) }
    }

    /// The files of one partition that compaction should merge, in their given order.
    ///
    /// A file over twice the size of all smaller ones together is left out. Otherwise every few trickled-in
    /// rows would rewrite the whole of an earlier compaction.
    pub fn worth_merging(&self, files: &[Arc<LiveFile>]) -> Vec<Arc<LiveFile>> {
        let mut sizes: Vec<_> = files.iter().filter(|file| self.is_small(file)).map(|file| file.bytes()).collect();
        sizes.sort_unstable();
        let mut total: u64 = sizes.iter().sum();
        while let Some(largest) = sizes.pop_if(|largest| *largest > 2 * (total - *largest)) {
            total -= largest;
        }
        let Some(&largest) = sizes.last().filter(|_| sizes.len() >= MIN_INPUT_FILES) else { return Vec::new() };
        let chosen: Vec<_> = files.iter().filter(|file| file.bytes() <= largest).cloned().collect();
        if self.files_needed(&chosen) < chosen.len() { chosen } else { Vec::new() }
    }

    fn files_needed(&self, files: &[Arc<LiveFile>]) -> usize {
        files.iter().map(|file| file.bytes()).sum::<u64>().div_ceil(self.target_bytes) as usize
    }

    /// Under three quarters of the target, as in Spark's `min-file-size-bytes`.
    fn is_small(&self, file: &LiveFile) -> bool {
        file.bytes() < self.target_bytes / 4 * 3
    }
}
