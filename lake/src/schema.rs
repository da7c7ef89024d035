//! Iceberg's types as Arrow's, and back.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use iceberg::spec::{self, ListType, NestedField, PrimitiveType, Type};

use crate::{Feature, LakeError, TableName};

/// A top-level column of a table's current schema.
#[derive(Clone, Debug)]
pub struct Column {
    pub field_id: i32,
    pub name: String,
    /// How scans deliver it, or why they can't. Other columns of the table stay readable.
    pub data_type: Result<DataType, Feature>,
    /// The field ids under which manifests record its size: its own, or a list's element's.
    pub(crate) leaf_id: i32,
}

/// The one spelling of a list type, so that types from tables and from SQL compare equal.
pub fn list_of(element: DataType) -> DataType {
    DataType::new_list(element, true)
}

pub(crate) fn columns(schema: &spec::Schema) -> Vec<Column> {
    let column = |field: &Arc<NestedField>| {
        let unsupported = |kind: &str| Feature::ColumnType { column: field.name.clone(), kind: kind.into() };
        let (data_type, leaf_id) = match field.field_type.as_ref() {
            _ if field.initial_default.is_some() => (Err(Feature::DefaultValue(field.name.clone())), field.id),
            Type::Primitive(kind) => (to_arrow(kind).ok_or_else(|| unsupported(&kind.to_string())), field.id),
            Type::List(ListType { element_field: element }) => {
                let element_type = element.field_type.as_primitive_type().and_then(to_arrow);
                (element_type.map(list_of).ok_or_else(|| unsupported("nested list")), element.id)
            }
            Type::Struct(_) => (Err(unsupported("struct")), field.id),
            Type::Map(_) => (Err(unsupported("map")), field.id),
            Type::Variant(_) => (Err(unsupported("variant")), field.id),
        };
        Column { field_id: field.id, name: field.name.clone(), data_type, leaf_id }
    };
    schema.as_struct().fields().iter().map(column).collect()
}

fn to_arrow(kind: &PrimitiveType) -> Option<DataType> {
    Some(match kind {
        PrimitiveType::Boolean => DataType::Boolean,
        PrimitiveType::Int => DataType::Int32,
        PrimitiveType::Long => DataType::Int64,
        PrimitiveType::Float => DataType::Float32,
        PrimitiveType::Double => DataType::Float64,
        PrimitiveType::Decimal { precision, scale } => DataType::Decimal128(*precision as u8, *scale as i8),
        PrimitiveType::Date => DataType::Date32,
        PrimitiveType::Time => DataType::Time64(TimeUnit::Microsecond),
        PrimitiveType::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
        PrimitiveType::Timestamptz => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        PrimitiveType::String => DataType::Utf8,
        PrimitiveType::Uuid => DataType::FixedSizeBinary(16),
        PrimitiveType::Fixed(_) | PrimitiveType::Binary => DataType::Binary,
        PrimitiveType::TimestampNs | PrimitiveType::TimestamptzNs => return None,
    })
}

/// The schema of a new table that can hold `columns`. Every column is optional.
pub(crate) fn to_iceberg(table: &TableName, columns: &Schema) -> Result<spec::Schema, LakeError> {
    let count = columns.fields().len() as i32;
    let field = |(id, field): (i32, &Arc<Field>)| {
        let kind = match field.data_type() {
            DataType::List(element) | DataType::LargeList(element) => from_arrow(element.data_type()).map(|kind| {
                Type::List(ListType::new(NestedField::list_element(count + id, kind.into(), false).into()))
            }),
            other => from_arrow(other).map(Type::Primitive),
        };
        let feature = || Feature::ColumnType { column: field.name().clone(), kind: field.data_type().to_string() };
        let kind = kind.ok_or_else(|| LakeError::unsupported(table, feature()))?;
        Ok(Arc::new(NestedField::optional(id, field.name(), kind)))
    };
    let fields: Vec<_> = (1..).zip(columns.fields()).map(field).collect::<Result<_, LakeError>>()?;
    spec::Schema::builder().with_fields(fields).build().map_err(|cause| LakeError::write(table, cause))
}

fn from_arrow(data_type: &DataType) -> Option<PrimitiveType> {
    use DataType as Arrow;
    Some(match data_type {
        Arrow::Boolean => PrimitiveType::Boolean,
        Arrow::Int8 | Arrow::Int16 | Arrow::Int32 | Arrow::UInt8 | Arrow::UInt16 => PrimitiveType::Int,
        Arrow::Int64 | Arrow::UInt32 => PrimitiveType::Long,
        Arrow::UInt64 => PrimitiveType::Decimal { precision: 20, scale: 0 },
        Arrow::Float16 | Arrow::Float32 => PrimitiveType::Float,
        Arrow::Float64 => PrimitiveType::Double,
        Arrow::Decimal32(precision, scale)
        | Arrow::Decimal64(precision, scale)
        | Arrow::Decimal128(precision, scale) => {
            PrimitiveType::Decimal { precision: (*precision).into(), scale: (*scale).try_into().ok()? }
        }
        Arrow::Date32 | Arrow::Date64 => PrimitiveType::Date,
        Arrow::Time32(_) | Arrow::Time64(_) => PrimitiveType::Time,
        Arrow::Timestamp(_, None) => PrimitiveType::Timestamp,
        Arrow::Timestamp(_, Some(_)) => PrimitiveType::Timestamptz,
        Arrow::Null | Arrow::Utf8 | Arrow::LargeUtf8 | Arrow::Utf8View => PrimitiveType::String,
        Arrow::Binary | Arrow::LargeBinary | Arrow::BinaryView | Arrow::FixedSizeBinary(_) => PrimitiveType::Binary,
        Arrow::Dictionary(_, values) => return from_arrow(values),
        _ => return None,
    })
}
