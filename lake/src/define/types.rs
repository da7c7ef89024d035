//! Arrow's types and values as Iceberg's.

use arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion::common::ScalarValue;
use iceberg::spec::{ListType, Literal, MapType, NestedField, PrimitiveType, StructType, Type};

/// Hands out field ids that the table has never used.
pub(super) struct FieldIds(i32);

impl FieldIds {
    pub fn after(last: i32) -> Self {
        Self(last)
    }

    pub fn next(&mut self) -> i32 {
        self.0 += 1;
        self.0
    }
}

/// The narrowest type that holds every value of `data_type`. Everything within it is optional.
pub(super) fn from_arrow(data_type: &DataType, ids: &mut FieldIds) -> Option<Type> {
    let mut inner = |field: &Field| Some((ids.next(), from_arrow(field.data_type(), ids)?));
    Some(match data_type {
        DataType::List(element) | DataType::LargeList(element) | DataType::FixedSizeList(element, _) => {
            let (id, kind) = inner(element)?;
            Type::List(ListType::new(NestedField::list_element(id, kind, false).into()))
        }
        DataType::Struct(members) if !members.is_empty() => {
            let members = members.iter().map(|member| {
                let (id, kind) = inner(member)?;
                Some(NestedField::optional(id, member.name(), kind).into())
            });
            Type::Struct(StructType::new(members.collect::<Option<_>>()?))
        }
        DataType::Map(entries, _) => {
            let DataType::Struct(pair) = entries.data_type() else { return None };
            let ((key_id, key), (value_id, value)) = (inner(pair.first()?)?, inner(pair.get(1)?)?);
            Type::Map(MapType::optional(key_id, key, value_id, value))
        }
        DataType::Dictionary(_, values) => return from_arrow(values, ids),
        other => Type::Primitive(primitive(other)?),
    })
}

pub(super) fn primitive(data_type: &DataType) -> Option<PrimitiveType> {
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
        Arrow::Timestamp(TimeUnit::Nanosecond, None) => PrimitiveType::TimestampNs,
        Arrow::Timestamp(TimeUnit::Nanosecond, Some(_)) => PrimitiveType::TimestamptzNs,
        Arrow::Timestamp(_, None) => PrimitiveType::Timestamp,
        Arrow::Timestamp(_, Some(_)) => PrimitiveType::Timestamptz,
        Arrow::Null | Arrow::Utf8 | Arrow::LargeUtf8 | Arrow::Utf8View => PrimitiveType::String,
        Arrow::FixedSizeBinary(16) => PrimitiveType::Uuid,
        Arrow::Binary | Arrow::LargeBinary | Arrow::BinaryView | Arrow::FixedSizeBinary(_) => PrimitiveType::Binary,
        _ => return None,
    })
}

/// A default as metadata can store it. JSON has no NaN and no infinities.
pub(super) fn literal(value: &ScalarValue) -> Option<Literal> {
    use ScalarValue as Value;
    Some(match value {
        Value::Boolean(value) => Literal::bool((*value)?),
        Value::Int16(value) => Literal::int((*value)?),
        Value::Int32(value) | Value::Date32(value) => Literal::int((*value)?),
        Value::Int64(value) | Value::Time64Microsecond(value) | Value::TimestampMicrosecond(value, _) => {
            Literal::long((*value)?)
        }
        Value::Float32(value) => Literal::float(value.filter(|value| value.is_finite())?),
        Value::Float64(value) => Literal::double(value.filter(|value| value.is_finite())?),
        Value::Decimal128(value, ..) => Literal::decimal((*value)?),
        Value::Utf8(text) => Literal::string(text.as_ref()?),
        Value::Binary(bytes) => Literal::binary(bytes.clone()?),
        Value::FixedSizeBinary(_, bytes) => Literal::uuid(uuid::Uuid::from_slice(bytes.as_ref()?).ok()?),
        _ => return None,
    })
}
