//! The entry point: catalogs by name, and tables through the caches.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use iceberg::TableCreation;
use moka::future::Cache;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::scan::ColumnCache;
use crate::succession::Succession;
use crate::{Caches, Catalog, LakeError, Outcome, Table, TableCommit, TableName, Turns, Version};

const TABLE_CACHE_BYTES: u64 = 256 << 20;
const PATIENCE: Duration = Duration::from_secs(60);

type TableKey = (TableName, String, uuid::Uuid);

pub struct Lake {
    catalogs: BTreeMap<String, Attached>,
    /// By metadata location and uuid: a table that was dropped and made anew may have its files at the same places.
    tables: Cache<TableKey, Arc<Table>>,
    cached_last: Succession<TableName, TableKey>,
    pub(crate) caches: Caches,
    pub(crate) commit_turns: Turns,
    committed: Mutex<BTreeSet<TableName>>,
    on_commit: Notify,
}

pub(crate) struct Attached {
    pub catalog: Arc<dyn Catalog>,
    pub refresh: Duration,
}

impl Attached {
    /// How old a listing's columns may be. Some drivers read them all whenever they connect, which would take a request
    /// for each table.
    pub fn patience(&self) -> Duration {
        if self.catalog.lists_cheaply() || self.refresh.is_zero() { self.refresh } else { self.refresh.max(PATIENCE) }
    }
}

impl Lake {
    /// Each catalog comes with how long a change made elsewhere may go unseen.
    pub fn new(catalogs: impl IntoIterator<Item = (Arc<dyn Catalog>, Duration)>) -> Self {
        let attach = |(catalog, refresh): (Arc<dyn Catalog>, _)| (catalog.name().into(), Attached { catalog, refresh });
        Self {
            catalogs: catalogs.into_iter().map(attach).collect(),
            tables: Cache::builder()
                .max_capacity(TABLE_CACHE_BYTES)
                .time_to_idle(Duration::from_secs(600))
                .weigher(|_, table: &Arc<Table>| table.weight())
                .build(),
            cached_last: Succession::new(),
            caches: Caches::new(),
            commit_turns: Turns::default(),
            committed: Mutex::default(),
            on_commit: Notify::new(),
        }
    }

    /// Lets queries keep decoded columns in memory.
    pub fn with_column_cache(mut self, bytes: Option<u64>) -> Self {
        self.caches.columns = bytes.map(|bytes| Arc::new(ColumnCache::new(bytes)));
        self
    }

    /// Frees the columns that nobody has read lately, and returns the bytes of the others.
    pub fn tidy_column_cache(&self) -> u64 {
        self.caches.columns.as_ref().map_or(0, |cache| cache.tidy())
    }

    pub fn catalogs(&self) -> impl Iterator<Item = &dyn Catalog> {
        self.catalogs.values().map(|attached| attached.catalog.as_ref())
    }

    pub fn catalog(&self, name: &str) -> Result<&dyn Catalog, LakeError> {
        Ok(self.attached(name)?.catalog.as_ref())
    }

    pub async fn table_names(&self, catalog: &str) -> Result<Vec<TableName>, LakeError> {
        let Attached { catalog, refresh } = self.attached(catalog)?;
        catalog.table_names(*refresh).await
    }

    pub async fn table(&self, name: &TableName) -> Result<Arc<Table>, LakeError> {
        let mut found = self.tables(std::slice::from_ref(name)).await?;
        found.remove(name).ok_or_else(|| LakeError::NoSuchTable(name.clone()))
    }

    /// Those of `names` that exist, all from one view of each catalog. No other catalog is asked.
    pub async fn tables(&self, names: &[TableName]) -> Result<HashMap<TableName, Arc<Table>>, LakeError> {
        self.within_age(names, |attached| attached.refresh).await
    }

    async fn within_age(
        &self,
        names: &[TableName],
        max_age: fn(&Attached) -> Duration,
    ) -> Result<HashMap<TableName, Arc<Table>>, LakeError> {
        let mut loads = Vec::new();
        for (catalog, attached) in &self.catalogs {
            let wanted: Vec<_> = names.iter().filter(|name| name.catalog == *catalog).cloned().collect();
            if !wanted.is_empty() {
                loads.push(self.load(attached.catalog.as_ref(), wanted, max_age(attached)));
            }
        }
        Ok(try_join_all(loads).await?.into_iter().flatten().map(|table| (table.name().clone(), table)).collect())
    }

    /// The table as the catalog has it now, whatever `refresh` allows.
    pub async fn latest(&self, name: &TableName) -> Result<Option<Arc<Table>>, LakeError> {
        Ok(self.load(self.catalog(&name.catalog)?, vec![name.clone()], Duration::ZERO).await?.pop())
    }

    /// [`Self::tables`] as the catalogs have them now.
    pub async fn all_latest(&self, names: &[TableName]) -> Result<HashMap<TableName, Arc<Table>>, LakeError> {
        self.within_age(names, |_| Duration::ZERO).await
    }

    /// An empty table that comes to exist with its first commit, so that a failed load leaves nothing behind.
    pub async fn stage(&self, name: &TableName, creation: TableCreation) -> Result<Arc<Table>, LakeError> {
        let version = self.catalog(&name.catalog)?.stage(name, creation).await?;
        Ok(Arc::new(Table::load(name.clone(), &version, &self.caches).await?))
    }

    /// Applies all of `commits` or none. They must be to tables of one catalog.
    pub async fn apply(&self, commits: &[TableCommit]) -> Outcome {
        let Some(first) = commits.first() else { return Outcome::Applied };
        if commits.iter().any(|commit| commit.table.catalog != first.table.catalog) {
            return Outcome::Refused(LakeError::Invalid("the tables of one commit must share a catalog".into()));
        }
        let outcome =
            match commits.iter().try_for_each(TableCommit::check_schemas).and(self.catalog(&first.table.catalog)) {
                Ok(catalog) => catalog.commit(commits).await,
                Err(error) => Outcome::Refused(error),
            };
        if matches!(outcome, Outcome::Applied | Outcome::Unknown(_)) {
            self.announce_commit(commits.iter().map(|commit| commit.table.clone()));
        }
        outcome
    }

    /// Waits for a commit made through this lake, and returns the tables changed since the last call.
    ///
    /// Meant for one waiter, and safe to cancel.
    pub async fn commit_seen(&self) -> BTreeSet<TableName> {
        self.on_commit.notified().await;
        std::mem::take(&mut self.committed.lock())
    }

    /// For whoever commits to a catalog without [`Self::apply`].
    pub fn announce_commit(&self, tables: impl IntoIterator<Item = TableName>) {
        self.committed.lock().extend(tables);
        self.on_commit.notify_one();
    }

    pub(crate) fn attached(&self, catalog: &str) -> Result<&Attached, LakeError> {
        self.catalogs.get(catalog).ok_or_else(|| LakeError::NoSuchCatalog(catalog.into()))
    }

    async fn load(
        &self,
        catalog: &dyn Catalog,
        names: Vec<TableName>,
        max_age: Duration,
    ) -> Result<Vec<Arc<Table>>, LakeError> {
        let mut tables = Vec::new();
        let versions = catalog.load(&names, max_age).await?;
        for (name, version) in names.into_iter().zip(versions) {
            tables.extend(version.map(|version| self.table_at(name, version)));
        }
        try_join_all(tables).await
    }

    pub(crate) async fn table_at(&self, name: TableName, version: Arc<Version>) -> Result<Arc<Table>, LakeError> {
        let read = async { Box::pin(Table::load(name.clone(), &version, &self.caches)).await.map(Arc::new) };
        let Some(location) = version.metadata_location.clone() else { return read.await };
        let entry =
            self.tables.entry((name.clone(), location, version.metadata.uuid())).or_try_insert_with(read).await?;
        if entry.is_fresh()
            && let Some(replaced) = self.cached_last.note(name.clone(), entry.key().clone())
        {
            self.tables.invalidate(&replaced).await;
        }
        Ok(entry.into_value())
    }
}
