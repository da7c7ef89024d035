//! One immutable version of a table.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use arrow::datatypes::{Field, Schema, SchemaRef};
use iceberg::spec::{
    DataContentType, DataFile, DataFileFormat, FormatVersion, NullOrder, SortDirection, SortOrder, Struct,
    TableMetadata, Transform,
};

use crate::manifests::Manifest;
use crate::scan::{Bounds, Footers};
use crate::{Column, Feature, LakeError, TableName, schema};

pub struct Table {
    name: TableName,
    /// `None` until a staged table is committed.
    pub(crate) metadata_location: Option<String>,
    pub(crate) metadata: TableMetadata,
    pub(crate) manifests: Vec<Arc<Manifest>>,
    pub(crate) footers: Footers,
    columns: Vec<Column>,
    schema: SchemaRef,
    data_files: Vec<Arc<LiveFile>>,
    delete_files: Vec<Arc<LiveFile>>,
    unreadable: Option<Feature>,
    /// By position in `schema`, built when a filter first needs them.
    pub(crate) bounds: Vec<OnceLock<Bounds>>,
}

/// A manifest entry of the current snapshot.
#[derive(Debug)]
pub struct LiveFile {
    pub data: DataFile,
    pub sequence_number: i64,
    pub(crate) spec_id: i32,
    pub(crate) snapshot_id: i64,
    pub(crate) file_sequence_number: i64,
}

/// A partition value under the spec that gives it meaning.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Partition {
    pub(crate) spec_id: i32,
    pub(crate) values: Struct,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SortKey {
    pub column: String,
    pub descending: bool,
    pub nulls_first: bool,
}

impl Table {
    pub(crate) fn new(
        name: TableName,
        metadata_location: Option<String>,
        metadata: TableMetadata,
        manifests: Vec<Arc<Manifest>>,
        footers: Footers,
    ) -> Self {
        let columns = schema::columns(metadata.current_schema());
        let readable = |column: &Column| Some(Field::new(&column.name, column.data_type.clone().ok()?, true));
        let schema = Arc::new(Schema::new(columns.iter().filter_map(readable).collect::<Vec<_>>()));
        let files = || manifests.iter().flat_map(|manifest| &manifest.files);
        let unreadable = files().find_map(|file| file.unreadable());
        let (mut data_files, delete_files): (Vec<_>, Vec<_>) =
            files().cloned().partition(|file| file.data.content_type() == DataContentType::Data);
        data_files.sort_by_key(|file| file.sequence_number);
        let bounds = schema.fields().iter().map(|_| OnceLock::new()).collect();
        Self {
            name,
            metadata_location,
            metadata,
            manifests,
            footers,
            columns,
            schema,
            data_files,
            delete_files,
            unreadable,
            bounds,
        }
    }

    pub fn name(&self) -> &TableName {
        &self.name
    }

    /// Stays through a rename, and differs for a new table of the same name.
    pub fn uuid(&self) -> String {
        self.metadata.uuid().to_string()
    }

    pub fn snapshot_id(&self) -> Option<i64> {
        self.metadata.current_snapshot_id()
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

    /// The field ids of the columns that have or once had this name, in any case.
    pub fn field_ids_ever_named(&self, name: &str) -> Vec<i32> {
        let fields = self.metadata.schemas_iter().flat_map(|schema| schema.as_struct().fields());
        fields.filter(|field| field.name.eq_ignore_ascii_case(name)).map(|field| field.id).collect()
    }

    /// The readable columns, as scans deliver them.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// Oldest first.
    pub fn data_files(&self) -> &[Arc<LiveFile>] {
        &self.data_files
    }

    pub fn delete_files(&self) -> &[Arc<LiveFile>] {
        &self.delete_files
    }

    /// The data files of each partition, oldest first.
    pub fn partitions(&self) -> Vec<(Partition, Vec<Arc<LiveFile>>)> {
        let mut partitions: Vec<(Partition, Vec<_>)> = Vec::new();
        let mut positions = HashMap::new();
        for file in &self.data_files {
            let position = *positions.entry((file.spec_id, file.data.partition())).or_insert_with(|| {
                let values = file.data.partition().clone();
                partitions.push((Partition { spec_id: file.spec_id, values }, Vec::new()));
                partitions.len() - 1
            });
            partitions[position].1.push(file.clone());
        }
        partitions
    }

    /// Where appended rows go in a table without partitioning.
    pub fn sole_partition(&self) -> Result<Partition, LakeError> {
        let spec = self.metadata.default_partition_spec();
        if !spec.is_unpartitioned() {
            return Err(LakeError::unsupported(&self.name, Feature::PartitionedAppend));
        }
        Ok(Partition { spec_id: spec.spec_id(), values: spec.fields().iter().map(|_| None).collect() })
    }

    /// Whether each partition holds one value of `column`, so that sorting on it would change nothing.
    pub fn is_partitioned_by(&self, column: &Column) -> bool {
        let mut fields = self.metadata.default_partition_spec().fields().iter();
        fields.any(|field| field.source_id == column.field_id && field.transform == Transform::Identity)
    }

    /// The table's declared order, up to its first key that isn't a plain column.
    pub fn sort_order(&self) -> Vec<SortKey> {
        self.sort_keys(self.metadata.default_sort_order())
    }

    /// The order that the file's writer recorded.
    pub fn sort_order_of(&self, file: &LiveFile) -> Vec<SortKey> {
        let order = file.data.sort_order_id().and_then(|id| self.metadata.sort_order_by_id(id.into()));
        order.map(|order| self.sort_keys(order)).unwrap_or_default()
    }

    pub fn check_readable(&self) -> Result<(), LakeError> {
        self.unreadable.clone().map_or(Ok(()), |feature| Err(LakeError::unsupported(&self.name, feature)))
    }

    /// Writing takes every column, and must keep whatever the format tracks.
    pub fn check_writable(&self) -> Result<(), LakeError> {
        self.check_readable()?;
        let lineage = (self.metadata.format_version() >= FormatVersion::V3).then_some(Feature::RowLineage);
        let feature = lineage.or_else(|| self.columns.iter().find_map(|column| column.data_type.clone().err()));
        feature.map_or(Ok(()), |feature| Err(LakeError::unsupported(&self.name, feature)))
    }

    /// Roughly the bytes that caching this version holds, beside the manifests that versions share.
    pub(crate) fn weight(&self) -> u32 {
        let bytes =
            4096 + 1024 * self.metadata.snapshots().len() + (16 + 32 * self.columns.len()) * self.data_files.len();
        bytes.try_into().unwrap_or(u32::MAX)
    }

    fn sort_keys(&self, order: &SortOrder) -> Vec<SortKey> {
        let plain = order.fields.iter().take_while(|field| field.transform == Transform::Identity);
        plain
            .map_while(|field| {
                Some(SortKey {
                    column: self.columns.iter().find(|column| column.field_id == field.source_id)?.name.clone(),
                    descending: field.direction == SortDirection::Descending,
                    nulls_first: field.null_order == NullOrder::First,
                })
            })
            .collect()
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at snapshot {:?}", self.name, self.snapshot_id())
    }
}

impl LiveFile {
    pub fn location(&self) -> &str {
        self.data.file_path()
    }

    pub fn bytes(&self) -> u64 {
        self.data.file_size_in_bytes()
    }

    pub fn rows(&self) -> u64 {
        self.data.record_count()
    }

    /// Bounds leave NaN out, so a float's hold only where the writer counted none.
    pub fn may_hold_nan(&self, column: &Column) -> bool {
        let is_float = column.data_type.as_ref().is_ok_and(|data_type| data_type.is_floating());
        is_float && self.data.nan_value_counts().get(&column.field_id) != Some(&0)
    }

    pub(crate) fn weight(&self) -> u32 {
        (512 + 256 * self.data.column_sizes().len()) as u32
    }

    fn unreadable(&self) -> Option<Feature> {
        match (self.data.content_type(), self.data.file_format()) {
            _ if self.data.key_metadata().is_some() => Some(Feature::Encryption),
            (DataContentType::Data, DataFileFormat::Parquet) => None,
            (DataContentType::Data, format) => Some(Feature::FileFormat(format.to_string().to_uppercase())),
            (DataContentType::PositionDeletes, DataFileFormat::Puffin) => Some(Feature::DeletionVectors),
            (DataContentType::PositionDeletes, _) => Some(Feature::PositionDeletes),
            (DataContentType::EqualityDeletes, _) => Some(Feature::EqualityDeletes),
        }
    }
}

impl SortKey {
    pub fn ascending(column: impl Into<String>) -> Self {
        Self { column: column.into(), descending: false, nulls_first: true }
    }
}

impl Partition {
    /// A written file as the entry it would become, so that it can be read back before it is committed.
    pub fn uncommitted(&self, data: DataFile) -> Arc<LiveFile> {
        Arc::new(LiveFile { data, sequence_number: 0, spec_id: self.spec_id, snapshot_id: 0, file_sequence_number: 0 })
    }
}
