//! Whatever is read from files, or derived from them. Files never change, so nothing here is ever stale.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use moka::future::Cache;
use moka::policy::EvictionPolicy;
use roaring::RoaringTreemap;
use uuid::Uuid;

use super::hold::Holds;
use crate::deletes::KeySet;
use crate::manifests::Manifest;
use crate::scan::{ColumnCache, Footer};
use crate::{AsOf, DeletedKeys, LiveFile, Table, TableName};

const MIB: usize = 1 << 20;
const IDLE: Duration = Duration::from_secs(3600);

/// A hash of all that decides how a table's files are understood: its identity, schema and name mapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct SchemaKey(pub u64);

/// Deleted positions by the location of their data file.
pub(crate) type Positions = HashMap<String, Arc<RoaringTreemap>>;

#[derive(Clone)]
pub(crate) struct Caches {
    /// By location, table, schema id and first row id.
    pub manifests: Cache<(String, Uuid, i32, Option<u64>), Arc<Manifest>>,
    pub footers: Cache<(String, SchemaKey), Arc<Footer>>,
    /// By the delete file's location, and a deletion vector's offset in it.
    pub positions: Cache<(String, Option<i64>), Arc<Positions>>,
    pub keys: Cache<(String, SchemaKey), Arc<DeletedKeys>>,
    /// By the id of a list of equality delete files.
    pub key_sets: Cache<Uuid, Arc<Vec<KeySet>>>,
    /// By table, metadata location and point in its history.
    pub past: Cache<(TableName, Option<String>, AsOf), Arc<Table>>,
    /// By table, metadata location and name.
    pub branches: Cache<(TableName, Option<String>, String), Arc<Table>>,
    pub columns: Option<Arc<ColumnCache>>,
    /// No cache, but shared by all versions of all tables just as they are.
    pub holds: Holds,
}

impl Caches {
    pub fn new() -> Self {
        let file_bytes = |file: &Arc<LiveFile>| file.weight() as usize;
        let position_bytes = |(path, set): (&String, &Arc<RoaringTreemap>)| 256 + path.len() + set.serialized_size();
        Self {
            manifests: bounded(512 * MIB, move |manifest: &Manifest| manifest.files.iter().map(file_bytes).sum()),
            footers: bounded(256 * MIB, Footer::weight),
            positions: bounded(128 * MIB, move |positions: &Positions| positions.iter().map(position_bytes).sum()),
            keys: bounded(128 * MIB, |keys: &DeletedKeys| keys.rows.get_array_memory_size()),
            key_sets: bounded(256 * MIB, |sets: &Vec<KeySet>| sets.iter().map(KeySet::weight).sum()),
            past: bounded(64 * MIB, |table: &Table| table.weight() as usize),
            branches: bounded(64 * MIB, |table: &Table| table.weight() as usize),
            columns: None,
            holds: Holds::default(),
        }
    }
}

/// A value beyond the bound displaces all others. Turning it away would have a scan load it again for every file.
fn bounded<K, V>(bytes: usize, weigh: impl Fn(&V) -> usize + Send + Sync + 'static) -> Cache<K, Arc<V>>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Send + Sync + 'static,
{
    Cache::builder()
        .max_capacity(bytes as u64)
        .eviction_policy(EvictionPolicy::lru())
        .time_to_idle(IDLE)
        .weigher(move |_, value: &Arc<V>| (512 + weigh(value)).min(bytes) as u32)
        .build()
}
