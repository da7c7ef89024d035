//! A table that is written often would fill a cache with versions that nobody asks for again.

use std::hash::Hash;

use moka::policy::EvictionPolicy;
use moka::sync::Cache;

const REMEMBERED_TABLES: u64 = 100_000;

/// For each table, the version that was last put in a cache.
pub(crate) struct Succession<Table, Version>(Cache<Table, Version>);

impl<Table, Version> Succession<Table, Version>
where
    Table: Hash + Eq + Send + Sync + 'static,
    Version: Clone + PartialEq + Send + Sync + 'static,
{
    pub fn new() -> Self {
        Self(Cache::builder().max_capacity(REMEMBERED_TABLES).eviction_policy(EvictionPolicy::lru()).build())
    }

    /// Returns the one that it replaces. Whoever still reads that has it already.
    pub fn note(&self, table: Table, version: Version) -> Option<Version> {
        let mut replaced = None;
        self.0.entry(table).and_upsert_with(|last| {
            replaced = last.map(|entry| entry.into_value()).filter(|last| *last != version);
            version
        });
        replaced
    }
}
