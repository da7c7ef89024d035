//! The columns of a file, as Arrow and Parquet see them: <https://iceberg.apache.org/spec/#parquet>.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use iceberg::metadata_columns as reserved;
use iceberg::spec::{NestedField, NestedFieldRef, PrimitiveType, Schema, Type};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowRowGroupWriterFactory, ArrowWriterOptions};
use parquet::basic::{Compression, GzipLevel, LogicalType, Repetition, TimeUnit, Type as Physical, ZstdLevel};
use parquet::errors::{ParquetError, Result};
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{ColumnPath, SchemaDescriptor, Type as ParquetType, TypePtr};

use super::metrics::{Measured, Mode};
use crate::{FileLayout, LakeError, Table};

pub(super) struct FileSchema {
    /// With field ids, and with the fields that Iceberg requires marked so.
    pub arrow: SchemaRef,
    pub measured: Measured,
    options: ArrowWriterOptions,
}

impl FileSchema {
    pub fn of_rows(table: &Table, has_lineage: bool, layout: FileLayout) -> Result<Self, LakeError> {
        let mut fields = table.metadata.current_schema().as_struct().fields().to_vec();
        if has_lineage {
            let lineage = [reserved::row_id_field(), reserved::last_updated_sequence_number_field()];
            fields.extend(
                lineage.map(|field| NestedField::optional(field.id, &field.name, PrimitiveType::Long.into()).into()),
            );
        }
        let mut properties = WriterProperties::builder();
        for column in table.columns().iter().filter(|column| column.field.field_type.is_primitive()) {
            let setting = |key| table.property(&format!("write.parquet.bloom-filter-{key}.column.{}", column.name));
            let is_asked_for = setting("enabled").map(|is| is.eq_ignore_ascii_case("true"));
            if is_asked_for.unwrap_or(table.writing.bloom_filters.contains(&column.name)) {
                let path = || ColumnPath::new(vec![column.name.clone()]);
                let chance = setting("fpp").and_then(|it| it.parse().ok()).filter(|it| *it > 0.0 && *it < 1.0);
                properties = properties
                    .set_column_bloom_filter_fpp(path(), chance.unwrap_or(0.01))
                    .set_column_bloom_filter_ndv(path(), layout.row_group_rows.clamp(1, 1 << 20) as u64);
            }
        }
        Self::new(table, fields, properties, |name| Mode::of(table, name))
    }

    /// With whole paths as bounds, by which readers tell the one data file that it is about.
    pub fn of_position_deletes(table: &Table) -> Result<Self, LakeError> {
        let fields = vec![reserved::delete_file_path_field().clone(), reserved::delete_file_pos_field().clone()];
        Self::new(table, fields, WriterProperties::builder(), |_| Mode::FULL)
    }

    pub fn start_file(&self) -> Result<(SerializedFileWriter<Vec<u8>>, ArrowRowGroupWriterFactory)> {
        ArrowWriter::try_new_with_options(Vec::new(), self.arrow.clone(), self.options.clone())?
            .into_serialized_writer()
    }

    fn new(
        table: &Table,
        fields: Vec<NestedFieldRef>,
        properties: WriterPropertiesBuilder,
        mode_of: impl Fn(&str) -> Mode,
    ) -> Result<Self, LakeError> {
        let failed = |cause: &dyn ToString| LakeError::write(table.name(), cause.to_string());
        if fields.is_empty() {
            return Err(failed(&"it has no columns"));
        }
        let root =
            to_parquet(&fields).and_then(|fields| ParquetType::group_type_builder("table").with_fields(fields).build());
        let root = root.map_err(|cause| failed(&cause))?;
        let iceberg = Schema::builder().with_fields(fields).build().map_err(|cause| failed(&cause))?;
        let arrow = iceberg::arrow::schema_to_arrow_schema(&iceberg).map_err(|cause| failed(&cause))?;
        let measured = Measured::new(&iceberg, mode_of);

        // In small row groups a column of distinct values would otherwise be stored as a dictionary and its indexes.
        let mut properties = properties.set_compression(compression(table)).set_dictionary_page_size_limit(64 << 10);
        // A lookup decodes a page of each column.
        properties = properties.set_data_page_row_count_limit(8192);
        if measured.needs_whole_values() {
            properties = properties.set_statistics_truncate_length(None);
        }
        let options = ArrowWriterOptions::new()
            .with_properties(properties.build())
            .with_parquet_schema(SchemaDescriptor::new(Arc::new(root)))
            .with_skip_arrow_metadata(true);
        Ok(Self { arrow: Arc::new(arrow), measured, options })
    }
}

/// The positions that lead to a field through structs. One in a list or a map has none.
pub(super) fn path_to(fields: &[NestedFieldRef], field_id: i32) -> Option<Vec<usize>> {
    fields.iter().enumerate().find_map(|(position, field)| match field.field_type.as_ref() {
        _ if field.id == field_id => Some(vec![position]),
        Type::Struct(members) => Some([vec![position], path_to(members.fields(), field_id)?].concat()),
        _ => None,
    })
}

fn compression(table: &Table) -> Compression {
    match table.property("write.parquet.compression-codec").map(str::to_ascii_lowercase).as_deref() {
        Some("snappy") => Compression::SNAPPY,
        Some("gzip") => Compression::GZIP(GzipLevel::default()),
        Some("lz4" | "lz4_raw") => Compression::LZ4_RAW,
        Some("uncompressed") => Compression::UNCOMPRESSED,
        _ => Compression::ZSTD(ZstdLevel::default()),
    }
}

/// Arrow's own conversion leaves UUIDs unmarked, and stores one-digit decimals in 64 bits.
fn to_parquet(fields: &[NestedFieldRef]) -> Result<Vec<TypePtr>> {
    let convert = |field: &NestedFieldRef| {
        let repetition = if field.required { Repetition::REQUIRED } else { Repetition::OPTIONAL };
        let repeated = |name, fields: &[NestedFieldRef]| {
            let group = ParquetType::group_type_builder(name).with_repetition(Repetition::REPEATED);
            Ok::<_, ParquetError>(vec![Arc::new(group.with_fields(to_parquet(fields)?).build()?)])
        };
        let (logical, children) = match field.field_type.as_ref() {
            Type::Primitive(kind) => return primitive(field, kind, repetition).map(Arc::new),
            Type::Struct(members) => (None, to_parquet(members.fields())?),
            Type::List(list) => (Some(LogicalType::List), repeated("list", std::slice::from_ref(&list.element_field))?),
            Type::Map(map) => {
                (Some(LogicalType::Map), repeated("key_value", &[map.key_field.clone(), map.value_field.clone()])?)
            }
            Type::Variant(_) => return Err(ParquetError::NYI(format!("\"{}\" is a variant", field.name))),
        };
        let group = ParquetType::group_type_builder(&field.name).with_repetition(repetition).with_id(Some(field.id));
        group.with_logical_type(logical).with_fields(children).build().map(Arc::new)
    };
    fields.iter().map(convert).collect()
}

fn primitive(field: &NestedField, kind: &PrimitiveType, repetition: Repetition) -> Result<ParquetType> {
    let plain = |physical| ParquetType::primitive_type_builder(&field.name, physical);
    let marked = |physical, logical| plain(physical).with_logical_type(Some(logical));
    let timestamp =
        |unit, is_adjusted_to_u_t_c| marked(Physical::INT64, LogicalType::Timestamp { is_adjusted_to_u_t_c, unit });
    let builder = match *kind {
        PrimitiveType::Boolean => plain(Physical::BOOLEAN),
        PrimitiveType::Int => plain(Physical::INT32),
        PrimitiveType::Long => plain(Physical::INT64),
        PrimitiveType::Float => plain(Physical::FLOAT),
        PrimitiveType::Double => plain(Physical::DOUBLE),
        PrimitiveType::Decimal { precision, scale } => {
            let bytes =
                Type::decimal_required_bytes(precision).map_err(|cause| ParquetError::External(cause.into()))?;
            let (precision, scale) = (precision as i32, scale as i32);
            let stored = match precision {
                ..=9 => plain(Physical::INT32),
                10..=18 => plain(Physical::INT64),
                _ => plain(Physical::FIXED_LEN_BYTE_ARRAY).with_length(bytes as i32),
            };
            let logical = LogicalType::Decimal { scale, precision };
            stored.with_logical_type(Some(logical)).with_precision(precision).with_scale(scale)
        }
        PrimitiveType::Date => marked(Physical::INT32, LogicalType::Date),
        PrimitiveType::Time => {
            marked(Physical::INT64, LogicalType::Time { is_adjusted_to_u_t_c: false, unit: TimeUnit::MICROS })
        }
        PrimitiveType::Timestamp => timestamp(TimeUnit::MICROS, false),
        PrimitiveType::Timestamptz => timestamp(TimeUnit::MICROS, true),
        PrimitiveType::TimestampNs => timestamp(TimeUnit::NANOS, false),
        PrimitiveType::TimestamptzNs => timestamp(TimeUnit::NANOS, true),
        PrimitiveType::String => marked(Physical::BYTE_ARRAY, LogicalType::String),
        PrimitiveType::Uuid => marked(Physical::FIXED_LEN_BYTE_ARRAY, LogicalType::Uuid).with_length(16),
        PrimitiveType::Fixed(length) => plain(Physical::FIXED_LEN_BYTE_ARRAY).with_length(length.try_into()?),
        PrimitiveType::Binary => plain(Physical::BYTE_ARRAY),
    };
    builder.with_repetition(repetition).with_id(Some(field.id)).build()
}
