//! One immutable version of a table.

mod caches;
mod file;
mod hold;
mod order;
mod pinned;
mod travel;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, OnceLock};

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use iceberg::spec::{
    self, DataContentType, FormatVersion, NestedFieldRef, SnapshotRef, SnapshotReference, TableMetadata, Transform,
};
use strum::IntoEnumIterator;

use crate::branch::Merged;
use crate::deletes::DeleteIndex;
use crate::manifests::{self, Manifest};
use crate::scan::{Inventory, NameMapping};
use crate::{Column, Feature, LakeError, MetadataColumn, Outline, Storage, TableName, Version, Writing, schema};
pub(crate) use caches::{Caches, Positions, SchemaKey};
pub use file::{LiveFile, Partition};
pub use hold::{Elsewhere, Held, Hold};
pub use order::{Chooser, Order, SortKey};
pub use pinned::Pinned;
pub use travel::AsOf;

#[derive(Clone)]
pub struct Table {
    name: TableName,
    /// `None` until a staged table is committed.
    pub(crate) metadata_location: Option<String>,
    pub(crate) metadata: Arc<TableMetadata>,
    pub(crate) manifests: Vec<Arc<Manifest>>,
    pub(crate) storage: Storage,
    pub(crate) caches: Caches,
    refs: Arc<BTreeMap<String, SnapshotReference>>,
    snapshot: Option<SnapshotRef>,
    /// The ref that its commits go to, unless that is `main`. The first of them creates it.
    pub(crate) branch: Option<Arc<str>>,
    /// Whether its files are a transaction's, and not the snapshot's.
    is_preview: bool,
    /// The current one, except in time travel.
    iceberg_schema: spec::SchemaRef,
    columns: Vec<Column>,
    schema: SchemaRef,
    pub(crate) name_mapping: Option<Arc<NameMapping>>,
    pub(crate) schema_key: SchemaKey,
    pub(crate) inventory: Arc<Inventory>,
    pub(crate) deletes: Arc<DeleteIndex>,
    pub(crate) writing: Writing,
    with_metadata_columns: OnceLock<Arc<Table>>,
    outline: OnceLock<Arc<Outline>>,
    pub(crate) merges: OnceLock<Vec<Merged>>,
}

impl Table {
    pub(crate) async fn load(name: TableName, version: &Version, caches: &Caches) -> Result<Self, LakeError> {
        let metadata = &version.metadata;
        Self::load_snapshot(name, version, metadata.current_snapshot(), metadata.current_schema(), caches).await
    }

    async fn load_snapshot(
        name: TableName,
        version: &Version,
        snapshot: Option<&SnapshotRef>,
        schema: &spec::SchemaRef,
        caches: &Caches,
    ) -> Result<Self, LakeError> {
        let metadata = &version.metadata;
        let manifests = match snapshot {
            Some(snapshot) => manifests::of_snapshot(&name, version, snapshot, caches).await?,
            None => Vec::new(),
        };
        let (inventory, deletes) = index(metadata, manifests.iter().flat_map(|manifest| &manifest.files));
        let columns: Vec<_> = schema.as_struct().fields().iter().map(Column::new).collect();
        let name_mapping = metadata.properties().get("schema.name-mapping.default");
        let mut hasher = DefaultHasher::new();
        (metadata.uuid(), format!("{:?}", schema.as_struct().fields()), name_mapping).hash(&mut hasher);
        Ok(Self {
            name,
            metadata_location: version.metadata_location.clone(),
            metadata: metadata.clone(),
            manifests,
            storage: version.storage.clone(),
            caches: caches.clone(),
            refs: version.refs.clone(),
            snapshot: snapshot.cloned(),
            branch: None,
            is_preview: false,
            iceberg_schema: schema.clone(),
            schema: readable_schema(&columns),
            columns,
            name_mapping: name_mapping.and_then(|json| NameMapping::parse(json)).map(Arc::new),
            schema_key: SchemaKey(hasher.finish()),
            inventory,
            deletes,
            writing: Writing::default(),
            with_metadata_columns: OnceLock::new(),
            outline: OnceLock::new(),
            merges: OnceLock::new(),
        })
    }

    /// The same version with other data and delete files, for a transaction to read its own writes.
    pub(crate) fn with_files(&self, files: Vec<Arc<LiveFile>>) -> Self {
        let (inventory, deletes) = index(&self.metadata, files.iter());
        Self { inventory, deletes, is_preview: true, with_metadata_columns: OnceLock::new(), ..self.clone() }
    }

    /// Every row that some of its data files store, deleted or not.
    pub fn stored_in(&self, files: Vec<Arc<LiveFile>>) -> Arc<Self> {
        Arc::new(self.with_files(files))
    }

    /// Another snapshot's rows, in this version's columns.
    pub(crate) fn with_files_of(&self, other: &Self) -> Self {
        let files = other.data_files().iter().chain(other.delete_files()).cloned().collect();
        Self { snapshot: other.snapshot.clone(), ..self.with_files(files) }
    }

    /// As one of its snapshots left it, or before the first, and in this version's columns.
    pub(crate) async fn as_of(&self, snapshot_id: Option<i64>, branch: Option<&str>) -> Result<Self, LakeError> {
        let missing = |id| LakeError::NoSuchSnapshot { table: self.name.clone(), wanted: format!("snapshot {id}") };
        let snapshot = snapshot_id.map(|id| self.metadata.snapshot_by_id(id).ok_or_else(|| missing(id))).transpose()?;
        let (version, schema) = (self.version(), self.metadata.current_schema());
        let table = Self::load_snapshot(self.name.clone(), &version, snapshot, schema, &self.caches).await?;
        Ok(Self { branch: branch.map(Into::into), ..table })
    }

    /// The same version, for an operation whose files and commits are to differ from those of other writes.
    pub fn writing(&self, writing: Writing) -> Arc<Self> {
        Arc::new(Self { writing, with_metadata_columns: OnceLock::new(), ..self.clone() })
    }

    pub fn version(&self) -> Version {
        let Self { metadata_location, metadata, refs, storage, .. } = self;
        let (metadata, refs, storage) = (metadata.clone(), refs.clone(), storage.clone());
        Version { metadata_location: metadata_location.clone(), metadata, refs, storage }
    }

    /// The same version with every [`MetadataColumn`] that its format version has, after its own columns.
    /// One whose name is taken gets underscores appended.
    pub fn with_metadata_columns(self: &Arc<Self>) -> Arc<Self> {
        if self.has_metadata_columns() {
            return self.clone();
        }
        let extend = || {
            let has_lineage = self.metadata.format_version() >= FormatVersion::V3;
            let mut columns = self.columns.clone();
            for column in MetadataColumn::iter().filter(|column| has_lineage || !column.is_lineage()) {
                let mut field = column.field();
                while self.column(&field.name).is_some() {
                    field.name.push('_');
                }
                columns.push(Column::new(&Arc::new(field)));
            }
            let (schema, with_metadata_columns) = (readable_schema(&columns), OnceLock::new());
            Arc::new(Self { columns, schema, with_metadata_columns, ..Self::clone(self) })
        };
        self.with_metadata_columns.get_or_init(extend).clone()
    }

    pub fn name(&self) -> &TableName {
        &self.name
    }

    /// Stays through a rename, and differs for a new table of the same name.
    pub fn uuid(&self) -> String {
        self.metadata.uuid().to_string()
    }

    pub fn snapshot_id(&self) -> Option<i64> {
        self.snapshot().map(|snapshot| snapshot.snapshot_id())
    }

    /// The current one, except in time travel.
    pub(crate) fn snapshot(&self) -> Option<&SnapshotRef> {
        self.snapshot.as_ref()
    }

    /// Branches and tags by name.
    pub(crate) fn refs(&self) -> &BTreeMap<String, SnapshotReference> {
        &self.refs
    }

    pub fn data_folder(&self) -> String {
        let default = || format!("{}/data", self.metadata.location().trim_end_matches('/'));
        self.property("write.data.path").map_or_else(default, |path| path.trim_end_matches('/').into())
    }

    pub fn metadata_folder(&self) -> Result<String, LakeError> {
        let folder = self.metadata.metadata_location().map_err(|cause| LakeError::write(&self.name, cause))?;
        Ok(folder.trim_end_matches('/').into())
    }

    pub fn storage(&self) -> &Storage {
        &self.storage
    }

    pub fn property(&self, key: &str) -> Option<&str> {
        self.metadata.properties().get(key).map(String::as_str)
    }

    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// Of the current version, even in time travel.
    pub fn outline(&self) -> &Outline {
        self.outline.get_or_init(|| Outline::of(&self.metadata).into())
    }

    /// The type of a column or a struct's member, also of one that was dropped.
    pub fn type_of_field(&self, field_id: i32) -> Option<DataType> {
        schema::to_arrow(&self.path_to(field_id)?.last()?.field_type).ok()
    }

    /// The readable columns, as scans deliver them.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// Oldest first.
    pub fn data_files(&self) -> &[Arc<LiveFile>] {
        &self.inventory.files
    }

    /// The deepest folder that holds every data file, with its last slash, unless a location has `..` or a wildcard.
    /// It spares a query from checking each of them.
    pub fn plain_folder(&self) -> Option<&str> {
        self.inventory.plain_folder.as_deref()
    }

    pub fn delete_files(&self) -> &[Arc<LiveFile>] {
        &self.deletes.files
    }

    /// The data files of each partition, oldest first.
    pub fn partitions(&self) -> Vec<(Partition, Vec<Arc<LiveFile>>)> {
        let mut partitions: Vec<(Partition, Vec<_>)> = Vec::new();
        let mut positions = HashMap::new();
        for file in self.data_files() {
            let position = *positions.entry((file.spec_id, file.data.partition())).or_insert_with(|| {
                partitions.push((file.partition(), Vec::new()));
                partitions.len() - 1
            });
            partitions[position].1.push(file.clone());
        }
        partitions
    }

    /// Whether each partition holds one value of `column`, so that sorting on it would change nothing.
    pub fn is_partitioned_by(&self, column: &Column) -> bool {
        let mut fields = self.metadata.default_partition_spec().fields().iter();
        fields.any(|field| field.source_id == column.field_id && field.transform == Transform::Identity)
    }

    /// The top-level columns that new files are partitioned on, by any transform.
    pub fn partition_columns(&self) -> impl Iterator<Item = &Column> {
        let fields = self.metadata.default_partition_spec().fields();
        let is_source = |id| fields.iter().any(|field| field.source_id == id && field.transform != Transform::Void);
        self.columns.iter().filter(move |column| is_source(column.field_id))
    }

    /// Fails if any file is one that no scan can read. Scans that skip all such files still succeed.
    pub fn check_readable(&self) -> Result<(), LakeError> {
        let feature = self.inventory.unreadable.as_ref().or(self.deletes.unreadable.as_ref());
        feature.map_or(Ok(()), |feature| Err(LakeError::unsupported(&self.name, feature.clone())))
    }

    /// Writing takes every column and every partition field.
    pub fn check_writable(&self) -> Result<(), LakeError> {
        self.check_readable()?;
        let mut fields = self.metadata.default_partition_spec().fields().iter();
        let transform = fields.any(|field| field.transform == Transform::Unknown).then_some(Feature::UnknownTransform);
        let feature = transform.or_else(|| self.columns.iter().find_map(|column| column.data_type.clone().err()));
        feature.map_or(Ok(()), |feature| Err(LakeError::unsupported(&self.name, feature)))
    }

    /// Roughly the bytes that caching this version holds, beside the manifests that versions share.
    pub fn weight(&self) -> u32 {
        let per_file = 96 + 48 * self.columns.len();
        let files = per_file * self.data_files().len() + 256 * self.delete_files().len();
        (4096 + 1024 * self.metadata.snapshots().len() + files).try_into().unwrap_or(u32::MAX)
    }

    /// A field and the structs around it. One that was dropped is as the last schema that held it had it.
    pub(crate) fn path_to(&self, field_id: i32) -> Option<Vec<NestedFieldRef>> {
        if let Some(column) = MetadataColumn::iter().find(|column| column.field_id() == field_id) {
            return Some(vec![Arc::new(column.field())]);
        }
        let holds = |schema: &&spec::SchemaRef| schema.field_by_id(field_id).is_some();
        let last = || self.metadata.schemas_iter().filter(holds).max_by_key(|schema| schema.schema_id());
        schema::path_to(Some(&self.iceberg_schema).filter(holds).or_else(last)?.as_struct(), field_id)
    }

    fn has_metadata_columns(&self) -> bool {
        self.columns.last().is_some_and(Column::is_metadata)
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at snapshot {:?}", self.name, self.snapshot_id())
    }
}

fn index<'a>(
    metadata: &TableMetadata,
    files: impl Iterator<Item = &'a Arc<LiveFile>>,
) -> (Arc<Inventory>, Arc<DeleteIndex>) {
    let (mut data, deletes): (Vec<_>, Vec<_>) =
        files.cloned().partition(|file| file.data.content_type() == DataContentType::Data);
    data.sort_by_key(|file| file.sequence_number);
    (Arc::new(Inventory::new(data)), Arc::new(DeleteIndex::new(metadata, deletes)))
}

fn readable_schema(columns: &[Column]) -> SchemaRef {
    let readable = |column: &Column| Some(Field::new(&column.name, column.data_type.clone().ok()?, true));
    Arc::new(Schema::new(columns.iter().filter_map(readable).collect::<Vec<_>>()))
}
