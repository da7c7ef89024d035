//! The SQL catalog on SQLite or PostgreSQL, in the table layout of PyIceberg and of Iceberg's JDBC catalog.

mod commit;
mod create;
mod database;
mod namespaces;
mod purge;
mod rows;
mod views;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::try_join_all;
use iceberg::TableCreation;
use moka::future::Cache;
use moka::policy::EvictionPolicy;

use super::{Catalog, MetadataFile, Outcome, TableCommit, Version};
use crate::succession::Succession;
use crate::{LakeError, Listing, Outline, Storage, TableName, View, Views, check_location};
pub use commit::{CommitFailure, JsonCommit};
pub use database::Database;
use database::{Connections, Statement};
pub use purge::is_within;
use rows::Rows;

const METADATA_CACHE_BYTES: u64 = 128 << 20;
const OUTLINE_CACHE_BYTES: u64 = 128 << 20;
const CACHED_VIEWS: u64 = 4096;

pub struct SqlCatalog {
    warehouse: String,
    storage: Storage,
    rows: Arc<Rows>,
    /// By location.
    files: Cache<String, Arc<MetadataFile>>,
    cached_last: Succession<uuid::Uuid, String>,
    outlines: Cache<String, Arc<Outline>>,
    view_files: Cache<(TableName, String), Arc<View>>,
}

impl SqlCatalog {
    /// `name` selects its rows by `catalog_name`. The database is first reached, and set up if need be, when it is used.
    pub async fn open(name: &str, database: &Database, warehouse: &str, storage: Storage) -> Result<Self, LakeError> {
        let connections =
            Connections::new(database).map_err(|cause| LakeError::Catalog { catalog: name.into(), cause })?;
        let files = Cache::builder()
            .max_capacity(METADATA_CACHE_BYTES)
            .time_to_idle(Duration::from_secs(600))
            .weigher(|_, file: &Arc<MetadataFile>| file.weight())
            .build();
        Ok(Self {
            warehouse: warehouse.trim_end_matches('/').into(),
            storage,
            rows: Rows::new(name, connections),
            files,
            cached_last: Succession::new(),
            outlines: Cache::builder()
                .max_capacity(OUTLINE_CACHE_BYTES)
                .eviction_policy(EvictionPolicy::lru())
                .weigher(|_, outline: &Arc<Outline>| outline.weight())
                .build(),
            view_files: Cache::builder().max_capacity(CACHED_VIEWS).eviction_policy(EvictionPolicy::lru()).build(),
        })
    }

    pub fn storage(&self) -> &Storage {
        &self.storage
    }

    /// Every `catalog_name` in the database, to explain why this one has no tables.
    pub async fn names_in_database(&self) -> Result<Vec<String>, LakeError> {
        let names = self.rows.texts(Statement::new("SELECT DISTINCT catalog_name FROM iceberg_tables", [])).await?;
        Ok(names.into_iter().map(|[name]| name).collect())
    }

    /// A table's metadata as of now, even if it has features that icepilot can't read.
    pub async fn metadata_file(&self, name: &TableName) -> Result<Arc<MetadataFile>, LakeError> {
        self.file(&self.metadata_location(name).await?).await
    }

    pub async fn metadata_location(&self, name: &TableName) -> Result<String, LakeError> {
        let pointers = self.rows.pointers(Duration::ZERO).await?;
        pointers.get(name).cloned().ok_or_else(|| LakeError::NoSuchTable(name.clone()))
    }

    /// Says whether `from` existed and `to` did not.
    async fn rename_row(&self, from: &TableName, to: &TableName) -> Result<bool, LakeError> {
        self.check_new_name(to).await?;
        let sql = "UPDATE iceberg_tables SET table_namespace = $4, table_name = $5
                   WHERE catalog_name = $1 AND table_namespace = $2 AND table_name = $3 AND NOT EXISTS
                   (SELECT 1 FROM iceberg_tables WHERE catalog_name = $1 AND table_namespace = $4 AND table_name = $5)";
        let rename = Statement::new(sql, [&from.catalog, &from.namespace, &from.table, &to.namespace, &to.table]);
        self.rows.try_change(vec![rename.or_miss(), self.keep_namespace(&from.namespace)]).await
    }

    async fn file(&self, location: &str) -> Result<Arc<MetadataFile>, LakeError> {
        let read = async { Box::pin(MetadataFile::read(&self.storage, location)).await.map(Arc::new) };
        let entry = self.files.entry_by_ref(location).or_try_insert_with(read).await?;
        if entry.is_fresh() {
            self.forget_predecessor(entry.value()).await;
        }
        Ok(entry.into_value())
    }

    async fn forget_predecessor(&self, file: &MetadataFile) {
        if let Some(replaced) = self.cached_last.note(file.outline().uuid(), file.location().into()) {
            self.files.invalidate(&replaced).await;
            self.outlines.invalidate(&replaced).await;
        }
    }
}

#[async_trait]
impl Catalog for SqlCatalog {
    fn name(&self) -> &str {
        &self.rows.catalog
    }

    fn warehouse(&self) -> Option<&str> {
        Some(&self.warehouse)
    }

    fn as_sql(&self) -> Option<&SqlCatalog> {
        Some(self)
    }

    fn views(&self) -> Option<&dyn Views> {
        Some(self)
    }

    fn lists_cheaply(&self) -> bool {
        true
    }

    async fn namespaces(&self) -> Result<Vec<String>, LakeError> {
        Ok(self.all_namespaces().await?.into_iter().collect())
    }

    async fn has_namespace(&self, namespace: &str) -> Result<bool, LakeError> {
        Ok(self.all_namespaces().await?.contains(namespace))
    }

    async fn create_namespace(&self, namespace: &str, properties: HashMap<String, String>) -> Result<(), LakeError> {
        self.add_namespace(namespace, properties).await
    }

    async fn drop_namespace(&self, namespace: &str) -> Result<(), LakeError> {
        self.remove_namespace(namespace).await
    }

    async fn table_names(&self, max_age: Duration) -> Result<Vec<TableName>, LakeError> {
        Ok(self.rows.pointers(max_age).await?.keys().cloned().collect())
    }

    async fn listing(&self, max_age: Duration) -> Result<Arc<Listing>, LakeError> {
        let (namespaces, entries) = (self.namespaces().await?, self.rows.entries(max_age).await?);
        let (tables, views) = (entries.tables.keys().cloned().collect(), entries.views.keys().cloned().collect());
        Ok(Arc::new(Listing { namespaces, tables, views }))
    }

    async fn outline(&self, name: &TableName, max_age: Duration) -> Result<Option<Arc<Outline>>, LakeError> {
        let pointers = self.rows.pointers(max_age).await?;
        let Some(location) = pointers.get(name) else { return Ok(None) };
        let read = async { self.file(location).await.map(|file| Arc::new(Outline::of(file.outline()))) };
        Ok(Some(self.outlines.try_get_with_by_ref(location, Box::pin(read)).await?))
    }

    async fn load(&self, names: &[TableName], max_age: Duration) -> Result<Vec<Option<Arc<Version>>>, LakeError> {
        let mut entries = self.rows.entries(max_age).await?;
        if !max_age.is_zero() && names.iter().any(|name| !entries.has(name)) {
            // It may have been created a moment ago.
            entries = self.rows.entries(Duration::ZERO).await?;
        }
        let pointers = &entries.tables;
        let versions = names.iter().map(|name| async move {
            let Some(location) = pointers.get(name) else { return Ok(None) };
            Ok(Some(Arc::new(self.file(location).await?.version(name, self.storage.clone())?)))
        });
        try_join_all(versions).await
    }

    async fn stage(&self, name: &TableName, creation: TableCreation) -> Result<Version, LakeError> {
        Version::parse(name, None, self.stage_json(name, creation).await?.get(), self.storage.clone())
    }

    async fn commit(&self, commits: &[TableCommit]) -> Outcome {
        match commits.iter().map(JsonCommit::try_from).collect::<Result<Vec<_>, _>>() {
            Ok(commits) => self.commit_json(&commits).await.map_or_else(Outcome::from, |_| Outcome::Applied),
            Err(error) => Outcome::Refused(error),
        }
    }

    async fn rename_table(&self, from: &TableName, to: &TableName) -> Result<(), LakeError> {
        if from.catalog != to.catalog {
            return Err(LakeError::Invalid(format!("\"{from}\" cannot move to another catalog")));
        }
        self.metadata_location(from).await?;
        if self.rename_row(from, to).await? {
            return Ok(());
        }
        self.metadata_location(from).await.and(Err(LakeError::TableExists(to.clone())))
    }

    async fn drop_table(&self, name: &TableName) -> Result<(), LakeError> {
        // This also makes sure that the row isn't a view's.
        self.metadata_location(name).await?;
        let sql = "DELETE FROM iceberg_tables WHERE catalog_name = $1 AND table_namespace = $2 AND table_name = $3";
        let delete = Statement::new(sql, [&name.catalog, &name.namespace, &name.table]);
        let is_dropped = self.rows.try_change(vec![delete.or_miss(), self.keep_namespace(&name.namespace)]).await?;
        if is_dropped { Ok(()) } else { Err(LakeError::NoSuchTable(name.clone())) }
    }
}

/// For a new table, or a level of a new namespace.
fn check_name(name: &str) -> Result<(), LakeError> {
    check_length("a name", name, 255)?;
    if name.is_empty() || name.starts_with('.') || name.contains(['/', '\\']) || name.contains(char::is_control) {
        let rule = "a name can't be empty, start with a dot, or hold a slash or a control character";
        return Err(LakeError::Invalid(format!("invalid name {name:?}: {rule}")));
    }
    Ok(())
}

/// A location that no store could have is the request's fault, not the store's.
fn check_place(location: &str) -> Result<(), LakeError> {
    check_location(location).map_err(|error| LakeError::Invalid(error.to_string()))
}

/// PostgreSQL would refuse the same, and less clearly. SQLite would store it.
fn check_length(what: &str, text: &str, max_characters: usize) -> Result<(), LakeError> {
    if text.chars().count() > max_characters || text.contains('\0') {
        return Err(LakeError::Invalid(format!("{what} can't be over {max_characters} characters long, or hold NUL")));
    }
    Ok(())
}
