//! Catalogs: what each table's current metadata is, and the atomic step that changes it.

mod metadata;
mod rest;
mod sql;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use iceberg::spec::{SnapshotReference, TableMetadata};
use iceberg::{TableCreation, TableRequirement, TableUpdate};

use crate::{Feature, LakeError, Listing, Outline, Storage, TableName, Views};
pub use metadata::MetadataFile;
pub(crate) use metadata::stood_in_for;
pub use rest::*;
pub use sql::{CommitFailure, Database, JsonCommit, SqlCatalog, is_within};

/// Every call gives up within a bounded time, and none waits for a call to another catalog.
#[async_trait]
pub trait Catalog: Send + Sync {
    fn name(&self) -> &str;

    /// The location under which new tables are created, unless the catalog keeps that to itself.
    fn warehouse(&self) -> Option<&str>;

    /// Only a `sql` catalog can be served to other programs.
    fn as_sql(&self) -> Option<&SqlCatalog> {
        None
    }

    fn views(&self) -> Option<&dyn Views> {
        None
    }

    /// Whether listing the tables costs so little that it can be done every few seconds.
    fn lists_cheaply(&self) -> bool {
        false
    }

    /// Nested ones too, with their levels joined by dots.
    async fn namespaces(&self) -> Result<Vec<String>, LakeError>;

    async fn has_namespace(&self, namespace: &str) -> Result<bool, LakeError>;

    async fn create_namespace(&self, namespace: &str, properties: HashMap<String, String>) -> Result<(), LakeError>;

    /// Only an empty one.
    async fn drop_namespace(&self, namespace: &str) -> Result<(), LakeError>;

    async fn table_names(&self, max_age: Duration) -> Result<Vec<TableName>, LakeError>;

    async fn listing(&self, max_age: Duration) -> Result<Arc<Listing>, LakeError> {
        let (namespaces, tables) = (self.namespaces().await?, self.table_names(max_age).await?);
        Ok(Arc::new(Listing { namespaces, tables, views: Vec::new() }))
    }

    async fn outline(&self, name: &TableName, max_age: Duration) -> Result<Option<Arc<Outline>>, LakeError> {
        let version = self.load(std::slice::from_ref(name), max_age).await?.pop().flatten();
        Ok(version.map(|version| Arc::new(Outline::of(&version.metadata))))
    }

    /// One result per name, from one view where the catalog has such a thing.
    ///
    /// Changes made elsewhere may be missed for up to `max_age`. Its own are seen at once.
    async fn load(&self, names: &[TableName], max_age: Duration) -> Result<Vec<Option<Arc<Version>>>, LakeError>;

    /// Metadata of a table that comes to exist with a commit that has [`TableRequirement::NotExist`].
    async fn stage(&self, name: &TableName, creation: TableCreation) -> Result<Version, LakeError>;

    /// Applies all of `commits` or none. They are never sent again after an unknown outcome.
    async fn commit(&self, commits: &[TableCommit]) -> Outcome;

    async fn rename_table(&self, from: &TableName, to: &TableName) -> Result<(), LakeError>;

    /// Never deletes files.
    async fn drop_table(&self, name: &TableName) -> Result<(), LakeError>;
}

/// One metadata file, and the way to the files that it names.
#[derive(Clone, Debug)]
pub struct Version {
    /// `None` until a staged table is committed.
    pub metadata_location: Option<String>,
    pub metadata: Arc<TableMetadata>,
    /// Every branch and tag. `metadata` can't list them, and in format version 1 it knows only `main`.
    pub refs: Arc<BTreeMap<String, SnapshotReference>>,
    pub storage: Storage,
}

impl Version {
    /// Reads table metadata in any spelling that the spec allows, or names what is wrong with it.
    pub fn parse(
        name: &TableName,
        metadata_location: Option<String>,
        json: &str,
        storage: Storage,
    ) -> Result<Self, LakeError> {
        let model = metadata::Document::parse(json).and_then(|document| metadata::Model::of(&document));
        let subject = || metadata_location.clone().unwrap_or_else(|| name.to_string());
        model.map_err(|cause| LakeError::corrupt(&subject(), cause))?.version(name, metadata_location, storage)
    }
}

#[derive(Clone, Debug)]
pub struct TableCommit {
    pub table: TableName,
    pub requirements: Vec<TableRequirement>,
    pub updates: Vec<TableUpdate>,
}

impl TableCommit {
    /// A schema derived from one with a stand-in type would make the stand-in real.
    pub(crate) fn check_schemas(&self) -> Result<(), LakeError> {
        for update in &self.updates {
            let TableUpdate::AddSchema { schema } = update else { continue };
            for column in schema.as_struct().fields() {
                if let Some(kind) = stood_in_for(column) {
                    let feature = Feature::ColumnType { column: column.name.clone(), kind: kind.into() };
                    return Err(LakeError::unsupported(&self.table, feature));
                }
            }
        }
        Ok(())
    }
}

#[derive(Debug)]
#[must_use]
pub enum Outcome {
    Applied,
    /// A requirement failed, and nothing changed. The commit may be rebuilt on the latest version.
    Stale,
    /// Certainly not applied.
    Refused(LakeError),
    /// The catalog may have applied it, in which case the files that it names are live data.
    Unknown(LakeError),
}
