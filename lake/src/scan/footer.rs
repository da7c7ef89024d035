//! Parquet footers, cached in the form in which reading and pruning by name is right for Iceberg.
//!
//! A column that can be read as it is stored is renamed to whatever its field id is called today. Every other gets a
//! name that matches nothing. Statistics of float columns that may hold NaN are removed, because they leave NaN out.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Schema, SchemaRef};
use bytes::Bytes;
use iceberg::spec::DataContentType;
use parquet::arrow::parquet_to_arrow_schema;
use parquet::basic::Type as PhysicalType;
use parquet::errors::ParquetError;
use parquet::file::metadata::{
    FileMetaData, PageIndexPolicy, ParquetMetaData, ParquetMetaDataBuilder, ParquetMetaDataReader, RowGroupMetaData,
};
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use super::column_cache::Demand;
use super::origin::{self, Origin, Shape, StoredFields};
use crate::{Column, LakeError, LiveFile, Storage, Table};

/// Most footers, with their page indexes, come in one read of this size.
const FIRST_READ_BYTES: u64 = 64 << 10;

pub(crate) struct Footer {
    pub metadata: Arc<ParquetMetaData>,
    /// That of `metadata`.
    pub schema: Schema,
    /// With the names that the file's writer gave.
    pub stored: SchemaRef,
    pub fields: StoredFields,
    /// The field ids of the columns that a reader by name gets right: those stored plainly, and those all NULL.
    pub plain: HashSet<i32>,
    pub has_int96: bool,
    /// Whether it stores exactly the table's columns: in their order, and under their current names and types.
    pub is_current: bool,
    pub demand: Demand,
}

impl Table {
    pub(crate) async fn footer(&self, file: &LiveFile) -> Result<Arc<Footer>, LakeError> {
        let load = async {
            if let Some(feature) = file.unreadable() {
                return Err(LakeError::unsupported(file.location(), feature));
            }
            let stored = read(&self.storage, file).await?;
            let rows = stored.file_metadata().num_rows();
            // Queries are answered from a data file's count. Nothing rests on a delete file's, and some understate it.
            let is_data = file.data.content_type() == DataContentType::Data;
            if (rows as u64) < file.rows() || (is_data && rows as u64 != file.rows()) {
                return Err(LakeError::corrupt(file.location(), format!("it has {rows} rows, not {}", file.rows())));
            }
            Footer::new(self, file, stored).map(Arc::new).map_err(|cause| LakeError::corrupt(file.location(), cause))
        };
        Ok(self.caches.footers.try_get_with((file.location().to_owned(), self.schema_key), Box::pin(load)).await?)
    }
}

impl Footer {
    fn new(table: &Table, file: &LiveFile, metadata: ParquetMetaData) -> Result<Self, ParquetError> {
        let descriptor = metadata.file_metadata().schema_descr();
        let stored = Arc::new(parquet_to_arrow_schema(descriptor, None)?);
        let fields = StoredFields::new(stored.fields());
        let leaves = 0..descriptor.num_columns();
        let int96 = leaves.filter(|leaf| descriptor.column(*leaf).physical_type() == PhysicalType::INT96);
        let int96: HashSet<_> = int96.map(|leaf| descriptor.get_column_root_idx(leaf)).collect();

        let columns: Vec<_> = table.columns().iter().filter(|column| !column.is_metadata()).collect();
        let (mut plain, mut named) = (HashSet::new(), vec![None; stored.fields().len()]);
        for &column in &columns {
            let Ok(wanted) = &column.data_type else { continue };
            match fields.origin(table, file, std::slice::from_ref(&column.field)) {
                Ok(Origin::Stored { position, shape: Shape::Primitive })
                    if !int96.contains(&position) && widens(stored.field(position).data_type(), wanted) =>
                {
                    named[position] = Some(column);
                }
                Ok(Origin::Constant(value)) if value.is_null() && !wanted.is_nested() => {}
                _ => continue,
            }
            plain.insert(column.field_id);
        }
        let has_int96 = !int96.is_empty();
        let is_current = !has_int96 && origin::are_same(stored.fields(), columns.iter().map(|column| &column.field));
        let metadata = Arc::new(adapt(file, metadata, &named)?);
        let schema = parquet_to_arrow_schema(metadata.file_metadata().schema_descr(), None)?;
        let demand = Demand::new(metadata.num_row_groups());
        Ok(Self { metadata, schema, stored, fields, plain, has_int96, is_current, demand })
    }

    pub fn weight(&self) -> usize {
        self.metadata.memory_size() + self.schema.fields().size() + self.stored.fields().size()
    }
}

/// Some manifests overstate a file's size. A file that still ends in a footer was not cut short.
async fn read(storage: &Storage, file: &LiveFile) -> Result<ParquetMetaData, LakeError> {
    match read_before(storage, file.location(), file.bytes()).await {
        Err(truncated @ LakeError::TruncatedFile { found_bytes, .. }) => {
            read_before(storage, file.location(), found_bytes).await.map_err(|_| truncated)
        }
        outcome => outcome,
    }
}

async fn read_before(storage: &Storage, location: &str, size: u64) -> Result<ParquetMetaData, LakeError> {
    let mut reader = ParquetMetaDataReader::new().with_page_index_policy(PageIndexPolicy::Optional);
    let mut tail_bytes = FIRST_READ_BYTES.min(size);
    loop {
        let range = size - tail_bytes..size;
        let tail: Bytes = storage.read_ranges(location, size, &[range]).await?.remove(0);
        match reader.try_parse_sized(&tail, size) {
            Ok(()) => return reader.finish().map_err(|cause| LakeError::corrupt(location, cause)),
            Err(ParquetError::NeedMoreData(needed)) if (tail_bytes + 1..=size).contains(&(needed as u64)) => {
                tail_bytes = needed as u64;
            }
            Err(cause) => return Err(LakeError::corrupt(location, cause)),
        }
    }
}

/// Whether a plain cast keeps every value, and every statistic true.
fn widens(stored: &DataType, wanted: &DataType) -> bool {
    match (stored, wanted) {
        (DataType::Int8 | DataType::Int16 | DataType::Int32, DataType::Int32 | DataType::Int64)
        | (DataType::Float32, DataType::Float64)
        | (DataType::FixedSizeBinary(_), DataType::Binary) => true,
        (DataType::Decimal128(narrow, scale), DataType::Decimal128(wide, same)) => narrow <= wide && scale == same,
        (DataType::Timestamp(unit, _), DataType::Timestamp(same, _)) => unit == same,
        _ => stored == wanted,
    }
}

/// `named` holds, for each of the file's columns, the table's column that it is to be read as.
fn adapt(file: &LiveFile, stored: ParquetMetaData, named: &[Option<&Column>]) -> Result<ParquetMetaData, ParquetError> {
    let header = stored.file_metadata().clone();
    if named.len() != header.schema().get_fields().len() {
        return Err(ParquetError::General("it has a group without columns".into()));
    }
    let fields = header.schema().get_fields().iter().enumerate().map(|(position, field)| match named[position] {
        Some(column) => renamed(field, &column.name),
        None => renamed(field, &format!("\0{position}")),
    });
    let root =
        Type::group_type_builder(header.schema().name()).with_fields(fields.collect::<Result<_, _>>()?).build()?;
    let schema = Arc::new(SchemaDescriptor::new(Arc::new(root)));

    let is_untrusted = |leaf: usize| named[schema.get_column_root_idx(leaf)].is_some_and(|c| file.may_hold_nan(c));
    let untrusted: Vec<_> = (0..schema.num_columns()).filter(|leaf| is_untrusted(*leaf)).collect();
    let mut stored = stored.into_builder();
    let mut groups = Vec::new();
    for (ordinal, group) in stored.take_row_groups().into_iter().enumerate() {
        let mut chunks = group.columns().to_vec();
        for &leaf in &untrusted {
            chunks[leaf] = chunks[leaf].clone().into_builder().clear_statistics().build()?;
        }
        let mut adapted = RowGroupMetaData::builder(schema.clone()).set_column_metadata(chunks);
        // Row numbers are found by ordinals, which writers may leave out.
        if let Ok(ordinal) = ordinal.try_into() {
            adapted = adapted.set_ordinal(ordinal);
        }
        groups.push(adapted.set_num_rows(group.num_rows()).set_total_byte_size(group.total_byte_size()).build()?);
    }
    let mut column_index = stored.take_column_index();
    for group in column_index.iter_mut().flatten() {
        untrusted.iter().for_each(|leaf| group[*leaf] = ColumnIndexMetaData::NONE);
    }

    // The writer's Arrow schema is left behind with the other key-value pairs: it has the old names.
    let (created_by, orders) = (header.created_by().map(String::from), header.column_orders().cloned());
    let header = FileMetaData::new(header.version(), header.num_rows(), created_by, None, schema, orders);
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
