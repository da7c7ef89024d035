//! The lake as one statement or one transaction block sees it: each table as it was first read, plus its own writes.

use std::collections::HashMap;
use std::sync::Arc;

use icepilot_lake::{Change, Hold, Lake, LakeError, Table, TableName, torn_merge};
use icepilot_sql::from_lake;
use icepilot_types::{QueryError, SqlState};
use parking_lot::Mutex;

use super::temporary::Temporaries;

type Tables = HashMap<TableName, Arc<Table>>;

/// Clones share the versions that they pin, so a savepoint takes back writes and never reads.
#[derive(Clone, Default)]
pub(super) struct View {
    /// `None` is `main`.
    branch: Option<Arc<str>>,
    /// By branch.
    pinned: Arc<Mutex<HashMap<Option<Arc<str>>, Tables>>>,
    /// Keep expiry from the snapshots that it reads.
    holds: Arc<Mutex<HashMap<(u128, i64), Hold>>>,
    /// All the writes to each table as one, and the table with them.
    written: Arc<HashMap<TableName, (Change, Arc<Table>)>>,
    pub temporaries: Temporaries,
}

impl View {
    /// One that has read and written nothing of the lake.
    pub fn of(temporaries: Temporaries) -> Self {
        Self { temporaries, ..Self::default() }
    }

    pub fn on(self, branch: Option<Arc<str>>) -> Self {
        Self { branch, ..self }
    }

    /// Those of `names` that exist. None is pinned until it is given to [`Self::keep`].
    pub async fn read(&self, lake: &Lake, names: &[TableName]) -> Result<Tables, QueryError> {
        self.check_one_branch()?;
        let unseen: Vec<_> = names.iter().filter(|name| self.seen(name).is_none()).cloned().collect();
        let mut tables = lake.tables(&unseen).await.map_err(|error| from_lake(&error))?;
        if self.check_merges(&tables).is_err() {
            tables = lake.all_latest(&unseen).await.map_err(|error| from_lake(&error))?;
            self.check_merges(&tables)?;
        }
        for table in tables.values_mut().filter(|_| self.branch.is_some()) {
            *table = table.on_branch(self.branch.as_deref()).await.map_err(|error| from_lake(&error))?;
        }
        tables.extend(names.iter().filter_map(|name| Some((name.clone(), self.seen(name)?))));
        Ok(tables)
    }

    /// Pins `tables`, and returns them as it has them.
    pub fn keep(&self, tables: Tables) -> Tables {
        self.pin(tables.clone().into_iter().filter(|(name, _)| !self.written.contains_key(name)));
        tables.into_keys().filter_map(|name| self.seen(&name).map(|table| (name, table))).collect()
    }

    /// A table that was not read before is taken as it is now, whatever `refresh` allows.
    pub async fn target(&self, lake: &Lake, name: &TableName) -> Result<Option<Arc<Table>>, QueryError> {
        self.check_one_branch()?;
        let latest = async {
            let Some(table) = lake.latest(name).await? else { return Ok(None) };
            Ok::<_, LakeError>(Some((name.clone(), table.on_branch(self.branch.as_deref()).await?)))
        };
        if self.seen(name).is_none() {
            self.pin(latest.await.map_err(|error| from_lake(&error))?);
        }
        Ok(self.seen(name))
    }

    /// For a table that it reads without pinning it, such as a past one.
    pub fn hold(&self, table: &Table) {
        self.holds.lock().extend(table.hold().map(|hold| (hold.snapshot(), hold)));
    }

    pub fn release(&self) {
        self.holds.lock().clear();
    }

    pub fn written_names(&self) -> impl Iterator<Item = &TableName> {
        self.written.keys()
    }

    pub fn written(&self, name: &TableName) -> Option<Arc<Table>> {
        self.written.get(name).map(|(_, table)| table.clone())
    }

    /// Without this view's own writes, which are in no snapshot yet.
    pub fn committed(&self, name: &TableName) -> Option<Arc<Table>> {
        self.pinned.lock().get(&self.branch)?.get(name).cloned()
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

    fn check_one_branch(&self) -> Result<(), QueryError> {
        match self.written.values().map(|(change, _)| change.base().branch()).find(|it| *it != self.branch.as_deref()) {
            Some(written) => Err(SqlState::ActiveSqlTransaction
                .error(format!(
                    "a transaction that wrote to \"{}\" cannot use another branch",
                    written.unwrap_or("main")
                ))
                .with_hint("Commit it first.")),
            None => Ok(()),
        }
    }

    /// Nobody may see one table from before a merge, and another from after it.
    fn check_merges(&self, new: &Tables) -> Result<(), QueryError> {
        let pinned = self.pinned.lock();
        let all: Vec<_> = pinned.get(&self.branch).into_iter().flat_map(Tables::values).chain(new.values()).collect();
        torn_merge(&all).map_or(Ok(()), |table| {
            let message = format!("a branch was merged into \"{}\" since the transaction read it", table.name());
            Err(SqlState::SerializationFailure.error(message).with_hint("Run the transaction again."))
        })
    }

    fn seen(&self, name: &TableName) -> Option<Arc<Table>> {
        self.written(name).or_else(|| self.committed(name))
    }

    fn pin(&self, tables: impl IntoIterator<Item = (TableName, Arc<Table>)>) {
        let mut pinned = self.pinned.lock();
        for (name, table) in tables {
            self.hold(pinned.entry(self.branch.clone()).or_default().entry(name).or_insert(table));
        }
    }
}
