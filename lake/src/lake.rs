//! The entry point: catalogs by name, and tables through the caches.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::datatypes::Schema;
use iceberg::spec::{FormatVersion, PartitionSpec, SortOrder, TableMetadataBuilder};
use moka::future::Cache;
use tokio::sync::{Mutex, Notify};

use crate::manifests::Manifests;
use crate::scan::Footers;
use crate::storage::Storage;
use crate::{Catalog, LakeError, Pointers, Table, TableName, schema};

const TABLE_CACHE_BYTES: u64 = 256 << 20;

pub struct Lake {
    catalogs: BTreeMap<String, Attached>,
    tables: Cache<(TableName, String), Arc<Table>>,
    pub(crate) storage: Storage,
    manifests: Manifests,
    footers: Footers,
    committed: parking_lot::Mutex<BTreeSet<TableName>>,
    on_commit: Notify,
}

struct Attached {
    catalog: Arc<dyn Catalog>,
    refresh: Duration,
    view: Mutex<Option<(Instant, Arc<Pointers>)>>,
}

impl Lake {
    /// Each catalog comes with how long its pointers may be reused.
    pub fn new(catalogs: impl IntoIterator<Item = (Arc<dyn Catalog>, Duration)>) -> Self {
        let attach = |(catalog, refresh): (Arc<dyn Catalog>, _)| {
            (catalog.name().to_owned(), Attached { catalog, refresh, view: Mutex::new(None) })
        };
        let storage = Storage::new();
        Self {
            catalogs: catalogs.into_iter().map(attach).collect(),
            tables: Cache::builder()
                .max_capacity(TABLE_CACHE_BYTES)
                .time_to_idle(Duration::from_secs(600))
                .weigher(|_, table: &Arc<Table>| table.weight())
                .build(),
            manifests: Manifests::new(storage.clone()),
            footers: Footers::new(storage.clone()),
            storage,
            committed: parking_lot::Mutex::default(),
            on_commit: Notify::new(),
        }
    }

    pub fn catalogs(&self) -> impl Iterator<Item = &dyn Catalog> {
        self.catalogs.values().map(|attached| attached.catalog.as_ref())
    }

    pub fn catalog(&self, name: &str) -> Result<&dyn Catalog, LakeError> {
        Ok(self.attached(name)?.catalog.as_ref())
    }

    pub async fn table_names(&self, catalog: &str) -> Result<Vec<TableName>, LakeError> {
        let attached = self.attached(catalog)?;
        Ok(attached.pointers(attached.refresh).await?.keys().cloned().collect())
    }

    pub async fn table(&self, name: &TableName) -> Result<Arc<Table>, LakeError> {
        let mut found = self.tables(std::slice::from_ref(name)).await?;
        found.remove(name).ok_or_else(|| LakeError::NoSuchTable(name.clone()))
    }

    /// Those of `names` that exist, all from one view of each catalog.
    pub async fn tables(&self, names: &[TableName]) -> Result<HashMap<TableName, Arc<Table>>, LakeError> {
        let mut found = HashMap::new();
        for (catalog, attached) in &self.catalogs {
            let wanted: Vec<_> = names.iter().filter(|name| name.catalog == *catalog).collect();
            if wanted.is_empty() {
                continue;
            }
            let mut pointers = attached.pointers(attached.refresh).await?;
            if wanted.iter().any(|name| !pointers.contains_key(name)) {
                // It may have been created a moment ago.
                pointers = attached.pointers(Duration::ZERO).await?;
            }
            for name in wanted {
                if let Some(location) = pointers.get(name) {
                    found.insert(name.clone(), self.load(name, location).await?);
                }
            }
        }
        Ok(found)
    }

    /// The table as the catalog has it now, whatever `refresh` allows.
    pub async fn latest(&self, name: &TableName) -> Result<Option<Arc<Table>>, LakeError> {
        match self.attached(&name.catalog)?.pointers(Duration::ZERO).await?.get(name) {
            Some(location) => self.load(name, location).await.map(Some),
            None => Ok(None),
        }
    }

    /// An empty table that comes to exist with its first commit, so that a failed load leaves nothing behind.
    pub fn stage(&self, name: &TableName, columns: &Schema) -> Result<Arc<Table>, LakeError> {
        let is_plain = |part: &str| !part.is_empty() && !part.starts_with('.') && !part.contains(['/', '\\']);
        if !is_plain(&name.namespace) || !is_plain(&name.table) {
            return Err(LakeError::write(name, "a name can't be empty, start with a dot or hold a slash"));
        }
        let location = format!("{}/{}/{}", self.catalog(&name.catalog)?.warehouse(), name.namespace, name.table);
        let schema = schema::to_iceberg(name, columns)?;
        let (spec, order) = (PartitionSpec::unpartition_spec(), SortOrder::unsorted_order());
        let metadata = TableMetadataBuilder::new(schema, spec, order, location, FormatVersion::V2, HashMap::new())
            .and_then(TableMetadataBuilder::build)
            .map_err(|cause| LakeError::write(name, cause))?
            .metadata;
        Ok(Arc::new(Table::new(name.clone(), None, metadata, Vec::new(), self.footers.clone())))
    }

    /// Waits for a commit made through this lake, and returns the tables changed since the last call.
    ///
    /// Meant for one waiter, and safe to cancel.
    pub async fn commit_seen(&self) -> BTreeSet<TableName> {
        self.on_commit.notified().await;
        std::mem::take(&mut self.committed.lock())
    }

    pub(crate) fn announce_commit(&self, tables: impl Iterator<Item = TableName>) {
        self.committed.lock().extend(tables);
        self.on_commit.notify_one();
    }

    /// Makes the next reader ask the catalog.
    pub(crate) async fn forget_pointers(&self, catalog: &str) {
        if let Some(attached) = self.catalogs.get(catalog) {
            *attached.view.lock().await = None;
        }
    }

    fn attached(&self, catalog: &str) -> Result<&Attached, LakeError> {
        self.catalogs.get(catalog).ok_or_else(|| LakeError::NoSuchCatalog(catalog.into()))
    }

    async fn load(&self, name: &TableName, location: &str) -> Result<Arc<Table>, LakeError> {
        let read = async {
            let metadata = self.storage.read_json(location).await?;
            let manifests = self.manifests.of_current_snapshot(name, &metadata).await?;
            Ok(Arc::new(Table::new(name.clone(), Some(location.into()), metadata, manifests, self.footers.clone())))
        };
        Ok(self.tables.try_get_with::<_, LakeError>((name.clone(), location.into()), Box::pin(read)).await?)
    }
}

impl Attached {
    async fn pointers(&self, max_age: Duration) -> Result<Arc<Pointers>, LakeError> {
        let mut view = self.view.lock().await;
        if let Some((read_at, pointers)) = &*view
            && read_at.elapsed() < max_age
        {
            return Ok(pointers.clone());
        }
        let (read_at, pointers) = (Instant::now(), Arc::new(self.catalog.pointers().await?));
        *view = Some((read_at, pointers.clone()));
        Ok(pointers)
    }
}
