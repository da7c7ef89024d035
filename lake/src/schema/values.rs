//! Iceberg's values as Arrow's: bounds, partition values and defaults.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, ListArray, MapArray, StructArray, new_empty_array, new_null_array};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::ScalarValue;
use iceberg::spec::{Literal, NestedField, PrimitiveLiteral, Type};

use super::to_arrow;

const MICROS_PER_DAY: i64 = 86_400_000_000;

/// Which default fills the members that a struct's value leaves out: <https://iceberg.apache.org/spec/#default-values>.
type MemberDefault = fn(&NestedField) -> Option<&Literal>;

/// What rows hold that were written before the field was added. `None` if it doesn't fit the field's type.
pub(crate) fn initial_default(field: &NestedField) -> Option<ScalarValue> {
    row(field.initial_default.as_ref(), &field.field_type, |member| member.initial_default.as_ref()).and_then(from_row)
}

pub(super) fn write_default(field: &NestedField) -> Option<ScalarValue> {
    let value = field.write_default.as_ref()?;
    row(Some(value), &field.field_type, |member| member.write_default.as_ref()).and_then(from_row)
}

pub(crate) fn null(data_type: &DataType) -> Option<ScalarValue> {
    from_row(new_null_array(data_type, 1))
}

/// A value may be narrower than `data_type` after a promotion, and wider in time travel to before one.
pub(crate) fn primitive_scalar(value: &PrimitiveLiteral, data_type: &DataType) -> Option<ScalarValue> {
    use PrimitiveLiteral as Value;
    Some(match (value, data_type) {
        (Value::Boolean(value), DataType::Boolean) => (*value).into(),
        (Value::Int(value), DataType::Int32) => (*value).into(),
        (Value::Int(value), DataType::Int64) => i64::from(*value).into(),
        (Value::Int(days), DataType::Date32) => ScalarValue::Date32(Some(*days)),
        (Value::Int(days), DataType::Timestamp(unit, _)) => {
            let per_day = if *unit == TimeUnit::Nanosecond { MICROS_PER_DAY * 1000 } else { MICROS_PER_DAY };
            primitive_scalar(&Value::Long(i64::from(*days).checked_mul(per_day)?), data_type)?
        }
        (Value::Long(value), DataType::Int32) => i32::try_from(*value).ok()?.into(),
        (Value::Long(value), DataType::Int64) => (*value).into(),
        (Value::Long(micros), DataType::Time64(_)) => ScalarValue::Time64Microsecond(Some(*micros)),
        (Value::Long(nanos), DataType::Timestamp(TimeUnit::Nanosecond, zone)) => {
            ScalarValue::TimestampNanosecond(Some(*nanos), zone.clone())
        }
        (Value::Long(micros), DataType::Timestamp(_, zone)) => {
            ScalarValue::TimestampMicrosecond(Some(*micros), zone.clone())
        }
        (Value::Float(value), DataType::Float32) => value.0.into(),
        (Value::Float(value), DataType::Float64) => f64::from(value.0).into(),
        (Value::Double(value), DataType::Float32) => (value.0 as f32).into(),
        (Value::Double(value), DataType::Float64) => value.0.into(),
        (Value::Int128(value), DataType::Decimal128(precision, scale)) => {
            ScalarValue::Decimal128(Some(*value), *precision, *scale)
        }
        (Value::String(value), DataType::Utf8) => ScalarValue::Utf8(Some(value.clone())),
        (Value::UInt128(uuid), DataType::FixedSizeBinary(16)) => {
            ScalarValue::FixedSizeBinary(16, Some(uuid.to_be_bytes().into()))
        }
        (Value::Binary(uuid), DataType::FixedSizeBinary(16)) if uuid.len() == 16 => {
            ScalarValue::FixedSizeBinary(16, Some(uuid.clone()))
        }
        (Value::Binary(value), DataType::Binary) => ScalarValue::Binary(Some(value.clone())),
        // The bounds of a date that became a timestamp stay undecoded, since only their length tells which they are.
        (Value::Binary(bytes), DataType::Date32 | DataType::Timestamp(..)) => match bytes[..].try_into() {
            Ok(days) => primitive_scalar(&Value::Int(i32::from_le_bytes(days)), data_type)?,
            Err(_) => primitive_scalar(&Value::Long(i64::from_le_bytes(bytes[..].try_into().ok()?)), data_type)?,
        },
        _ => return None,
    })
}

fn from_row(row: ArrayRef) -> Option<ScalarValue> {
    Some(match row.data_type() {
        DataType::Struct(_) => ScalarValue::Struct(Arc::new(row.as_struct().clone())),
        DataType::List(_) => ScalarValue::List(Arc::new(row.as_list().clone())),
        DataType::Map(..) => ScalarValue::Map(Arc::new(row.as_map().clone())),
        _ => ScalarValue::try_from_array(&row, 0).ok()?,
    })
}

/// An array of one value.
fn row(value: Option<&Literal>, kind: &Type, default: MemberDefault) -> Option<ArrayRef> {
    let data_type = to_arrow(kind).ok()?;
    let Some(value) = value else { return Some(new_null_array(&data_type, 1)) };
    Some(match (value, kind, data_type) {
        (Literal::Primitive(value), _, data_type) => primitive_scalar(value, &data_type)?.to_array().ok()?,
        (Literal::Struct(values), Type::Struct(members), DataType::Struct(fields)) => {
            let members = members.fields().iter().zip(values.iter());
            let columns = members.map(|(member, value)| row(value.or(default(member)), &member.field_type, default));
            Arc::new(StructArray::try_new_with_length(fields, columns.collect::<Option<_>>()?, None, 1).ok()?)
        }
        (Literal::List(elements), Type::List(list), DataType::List(field)) => {
            let values = rows(elements, &list.element_field, default)?;
            Arc::new(ListArray::try_new(field, OffsetBuffer::from_lengths([elements.len()]), values, None).ok()?)
        }
        (Literal::Map(entries), Type::Map(map), DataType::Map(field, _)) => {
            let DataType::Struct(fields) = field.data_type().clone() else { return None };
            let (keys, values): (Vec<_>, Vec<_>) = entries.clone().into_iter().map(|(k, v)| (Some(k), v)).unzip();
            let columns = vec![rows(&keys, &map.key_field, default)?, rows(&values, &map.value_field, default)?];
            let entries = StructArray::try_new(fields, columns, None).ok()?;
            Arc::new(MapArray::try_new(field, OffsetBuffer::from_lengths([keys.len()]), entries, None, false).ok()?)
        }
        _ => return None,
    })
}

fn rows(values: &[Option<Literal>], field: &NestedField, default: MemberDefault) -> Option<ArrayRef> {
    let mut parts = vec![new_empty_array(&to_arrow(&field.field_type).ok()?)];
    for value in values {
        parts.push(row(value.as_ref(), &field.field_type, default)?);
    }
    arrow::compute::concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>()).ok()
}
