//! The lake as one statement or one transaction block sees it: each table as it was first read, plus its own writes.

use std::collections::HashMap;
use std::sync::Arc;

use icepilot_lake::{Change, Lake, LakeError, Table, TableName};
use parking_lot::Mutex;

/// Clones share the versions that they pin, so a savepoint takes back writes and never reads.
#[derive(Clone, Default)]
pub(super) struct View {
    pinned: Arc<Mutex<HashMap<TableName, Arc<Table>>>>,
    /// All the writes to each table as one, and the table with them.
    written: Arc<HashMap<TableName, (Change, Arc<Table>)>>,
}

impl View {
    /// Those of `names` that exist.
    pub async fn tables(&self, lake: &Lake, names: &[TableName]) -> Result<HashMap<TableName, Arc<Table>>, LakeError> {
        let unseen: Vec<_> = names.iter().filter(|name| self.seen(name).is_none()).cloned().collect();
        self.pin(lake.tables(&unseen).await?);
        Ok(names.iter().filter_map(|name| Some((name.clone(), self.seen(name)?))).collect())
    }

    /// The first of `candidates` that exists. One not read before is taken as it is now, whatever `refresh` allows.
    pub async fn target(&self, lake: &Lake, candidates: Vec<TableName>) -> Result<Option<Arc<Table>>, LakeError> {
        for name in candidates {
            if self.seen(&name).is_none() {
                self.pin(lake.latest(&name).await?.map(|table| (name.clone(), table)));
            }
            if let Some(table) = self.seen(&name) {
                return Ok(Some(table));
            }
        }
        Ok(None)
    }

    /// Without this view's own writes, which are in no snapshot yet.
    pub fn committed(&self, name: &TableName) -> Option<Arc<Table>> {
        self.pinned.lock().get(name).cloned()
    }

    /// `change` was planned on this view.
    pub fn add(&mut self, change: Change) {
        let (written, name) = (Arc::make_mut(&mut self.written), change.base().name().clone());
        let all = match written.remove(&name) {
            Some((earlier, _)) => earlier.then(change),
            None => change,
        };
        let table = all.preview();
        written.insert(name, (all, table));
    }

    pub fn changes(&self) -> Vec<Change> {
        self.written.values().map(|(change, _)| change.clone()).collect()
    }

    /// The catalog that it has written to. A commit can't span two.
    pub fn written_catalog(&self) -> Option<&str> {
        self.written.keys().next().map(|name| name.catalog.as_str())
    }

    fn seen(&self, name: &TableName) -> Option<Arc<Table>> {
        self.written.get(name).map(|(_, table)| table.clone()).or_else(|| self.committed(name))
    }

    fn pin(&self, tables: impl IntoIterator<Item = (TableName, Arc<Table>)>) {
        let mut pinned = self.pinned.lock();
        for (name, table) in tables {
            pinned.entry(name).or_insert(table);
        }
    }
}
