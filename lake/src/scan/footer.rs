//! Parquet footers, cached in the form that makes a plain Parquet reader right for Iceberg.
//!
//! Each column is renamed to whatever its field id is called today, so reading by name is reading by id.
//! Statistics of float columns that may hold NaN are removed, because they leave NaN out.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{FieldRef, Schema};
use bytes::Bytes;
use iceberg::spec::Transform;
use moka::future::Cache;
use parquet::basic::Type as PhysicalType;
use parquet::errors::ParquetError;
use parquet::file::metadata::{
    FileMetaData, KeyValue, PageIndexPolicy, ParquetMetaData, ParquetMetaDataBuilder, ParquetMetaDataReader,
    RowGroupMetaData,
};
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};
use uuid::Uuid;

use super::bounds::partition_values;
use crate::storage::Storage;
use crate::{Column, Feature, LakeError, LiveFile, Table};

/// The only key in a cached footer, and there only if a column was renamed.
const RENAMED: &str = "icepilot.renamed";
const CACHE_BYTES: u64 = 256 << 20;
/// Most footers, with their page indexes, come in one read of this size.
const FIRST_READ_BYTES: u64 = 64 << 10;

#[derive(Clone)]
pub(crate) struct Footers {
    pub storage: Storage,
    /// By file, table and schema id.
    cache: Cache<(String, Uuid, i32), Arc<ParquetMetaData>>,
}

impl Footers {
    pub fn new(storage: Storage) -> Self {
        let cache = Cache::builder()
            .max_capacity(CACHE_BYTES)
            .weigher(|_, footer: &Arc<ParquetMetaData>| footer.memory_size().try_into().unwrap_or(u32::MAX));
        Self { storage, cache: cache.build() }
    }

    pub async fn get(&self, table: &Table, file: &LiveFile) -> Result<Arc<ParquetMetaData>, LakeError> {
        let key = (file.location().to_owned(), table.metadata.uuid(), table.metadata.current_schema_id());
        let load = async {
            let stored = self.read(file).await?;
            check(table, file, &stored)?;
            adapt(table, file, stored).map(Arc::new).map_err(|cause| LakeError::corrupt(file.location(), cause))
        };
        Ok(self.cache.try_get_with::<_, LakeError>(key, load).await?)
    }

    async fn read(&self, file: &LiveFile) -> Result<ParquetMetaData, LakeError> {
        let (location, size) = (file.location(), file.bytes());
        let mut reader = ParquetMetaDataReader::new().with_page_index_policy(PageIndexPolicy::Optional);
        let mut tail_bytes = FIRST_READ_BYTES.min(size);
        loop {
            let range = size - tail_bytes..size;
            let tail: Bytes = self.storage.read_ranges(location, size, &[range]).await?.remove(0);
            match reader.try_parse_sized(&tail, size) {
                Ok(()) => return reader.finish().map_err(|cause| LakeError::corrupt(location, cause)),
                Err(ParquetError::NeedMoreData(needed)) if (tail_bytes + 1..=size).contains(&(needed as u64)) => {
                    tail_bytes = needed as u64;
                }
                Err(cause) => return Err(LakeError::corrupt(location, cause)),
            }
        }
    }
}

pub(super) fn schema_of(file: &LiveFile, footer: &ParquetMetaData) -> Result<Schema, LakeError> {
    parquet::arrow::parquet_to_arrow_schema(footer.file_metadata().schema_descr(), None)
        .map_err(|cause| LakeError::corrupt(file.location(), cause))
}

/// Whether the file stores exactly the table's columns: in its order, and under their current names and types.
pub(super) fn is_current(table: &Table, file: &LiveFile, footer: &ParquetMetaData) -> Result<bool, LakeError> {
    let stored = schema_of(file, footer)?;
    let is_same = |(stored, column): (&FieldRef, &Column)| {
        *stored.name() == column.name
            && column.data_type.as_ref().is_ok_and(|ty| ty.equals_datatype(stored.data_type()))
    };
    Ok(footer.file_metadata().key_value_metadata().is_none()
        && stored.fields().len() == table.columns().len()
        && stored.fields().iter().zip(table.columns()).all(is_same))
}

fn check(table: &Table, file: &LiveFile, stored: &ParquetMetaData) -> Result<(), LakeError> {
    let refuse = |feature| Err(LakeError::unsupported(file.location(), feature));
    let schema = stored.file_metadata().schema_descr();
    let Some(ids) = schema.root_schema().get_fields().iter().map(field_id).collect::<Option<Vec<_>>>() else {
        return refuse(Feature::NameMapping);
    };
    if schema.columns().iter().any(|column| column.physical_type() == PhysicalType::INT96) {
        return refuse(Feature::Int96);
    }
    for column in table.columns().iter().filter(|column| !ids.contains(&column.field_id)) {
        if partition_values(table, file, column)
            .any(|(transform, value)| transform == Transform::Identity && value.is_some())
        {
            return refuse(Feature::PartitionOnlyColumn(column.name.clone()));
        }
    }
    let rows = stored.file_metadata().num_rows();
    if rows as u64 != file.rows() {
        return Err(LakeError::corrupt(file.location(), format!("it has {rows} rows, not {}", file.rows())));
    }
    Ok(())
}

fn adapt(table: &Table, file: &LiveFile, stored: ParquetMetaData) -> Result<ParquetMetaData, ParquetError> {
    let columns: HashMap<_, _> = table.columns().iter().map(|column| (column.field_id, column)).collect();
    let column_of = |field: &TypePtr| columns.get(&field_id(field)?).copied();
    let header = stored.file_metadata().clone();
    let fields = header.schema().get_fields().iter().enumerate().map(|(position, field)| match column_of(field) {
        Some(column) => renamed(field, &column.name),
        None => renamed(field, &format!("\0dropped {position}")),
    });
    let root =
        Type::group_type_builder(header.schema().name()).with_fields(fields.collect::<Result<_, _>>()?).build()?;
    let schema = Arc::new(SchemaDescriptor::new(Arc::new(root)));

    let is_untrusted = |leaf: usize| column_of(&schema.get_column_root_ptr(leaf)).is_some_and(|c| file.may_hold_nan(c));
    let untrusted: Vec<_> = (0..schema.num_columns()).filter(|leaf| is_untrusted(*leaf)).collect();
    let mut stored = stored.into_builder();
    let mut groups = Vec::new();
    for group in stored.take_row_groups() {
        let mut chunks = group.columns().to_vec();
        for &leaf in &untrusted {
            chunks[leaf] = chunks[leaf].clone().into_builder().clear_statistics().build()?;
        }
        let adapted = RowGroupMetaData::builder(schema.clone()).set_column_metadata(chunks);
        groups.push(adapted.set_num_rows(group.num_rows()).set_total_byte_size(group.total_byte_size()).build()?);
    }
    let mut column_index = stored.take_column_index();
    for group in column_index.iter_mut().flatten() {
        untrusted.iter().for_each(|leaf| group[*leaf] = ColumnIndexMetaData::NONE);
    }

    // The writer's Arrow schema is left behind with the other key-value pairs: it has the old names.
    let (created_by, orders) = (header.created_by().map(String::from), header.column_orders().cloned());
    let is_renamed = schema.root_schema().get_fields() != header.schema().get_fields();
    let marks = is_renamed.then(|| vec![KeyValue::new(RENAMED.into(), None)]);
    let header = FileMetaData::new(header.version(), header.num_rows(), created_by, marks, schema, orders);
    let adapted = ParquetMetaDataBuilder::new(header).set_row_groups(groups).set_column_index(column_index);
    Ok(adapted.set_offset_index(stored.take_offset_index()).build())
}

fn field_id(field: &TypePtr) -> Option<i32> {
    let info = field.get_basic_info();
    info.has_id().then(|| info.id())
}

fn renamed(field: &TypePtr, name: &str) -> Result<TypePtr, ParquetError> {
    if field.name() == name {
        return Ok(field.clone());
    }
    let info = field.get_basic_info();
    let renamed = match field.as_ref() {
        Type::PrimitiveType { physical_type, type_length, scale, precision, .. } => {
            Type::primitive_type_builder(name, *physical_type)
                .with_repetition(info.repetition())
                .with_converted_type(info.converted_type())
                .with_logical_type(info.logical_type_ref().cloned())
                .with_length(*type_length)
                .with_precision(*precision)
                .with_scale(*scale)
                .with_id(field_id(field))
                .build()
        }
        Type::GroupType { fields, .. } => Type::group_type_builder(name)
            .with_repetition(info.repetition())
            .with_converted_type(info.converted_type())
            .with_logical_type(info.logical_type_ref().cloned())
            .with_fields(fields.clone())
            .with_id(field_id(field))
            .build(),
    };
    renamed.map(Arc::new)
}
