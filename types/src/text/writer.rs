//! Writing a column's values as text.

use arrow::array::{Array, ArrowPrimitiveType, AsArray};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type,
    IntervalMonthDayNanoType, IntervalUnit, Time64MicrosecondType, TimeUnit, TimestampMicrosecondType,
};

use super::{Zone, array, bytes, calendar, float, interval, json, number};
use crate::{QueryError, SqlState};

pub(super) type WriteRow<'a> = Box<dyn Fn(usize, &mut Vec<u8>) + Send + Sync + 'a>;

/// Looks at a column's type once, so that each value costs one call and no allocation.
pub struct TextWriter<'a>(WriteRow<'a>);

impl<'a> TextWriter<'a> {
    /// `values` must be in a [`crate::Type::to_arrow`] type. A `timestamptz` is shown in `zone`.
    pub fn new(values: &'a dyn Array, zone: &Zone) -> Result<Self, QueryError> {
        Ok(Self(match values.data_type() {
            DataType::Null => Box::new(|_, _| {}),
            DataType::Boolean => {
                let values = values.as_boolean();
                Box::new(|row, out| out.push(if values.value(row) { b't' } else { b'f' }))
            }
            DataType::Int16 => primitive::<Int16Type>(values, number::write_integer),
            DataType::Int32 => primitive::<Int32Type>(values, number::write_integer),
            DataType::Int64 => primitive::<Int64Type>(values, number::write_integer),
            &DataType::Decimal128(_, scale @ 0..) => {
                primitive::<Decimal128Type>(values, move |value, out| number::write_numeric(value, scale as usize, out))
            }
            DataType::Float32 => primitive::<Float32Type>(values, float::write),
            DataType::Float64 => primitive::<Float64Type>(values, float::write),
            DataType::Utf8 => {
                let values = values.as_string::<i32>();
                Box::new(|row, out| out.extend_from_slice(values.value(row).as_bytes()))
            }
            DataType::Binary => {
                let values = values.as_binary::<i32>();
                Box::new(|row, out| bytes::write_bytea(values.value(row), out))
            }
            DataType::FixedSizeBinary(16) => {
                let values = values.as_fixed_size_binary();
                Box::new(|row, out| bytes::write_uuid(values.value(row), out))
            }
            DataType::Date32 => primitive::<Date32Type>(values, calendar::write_date),
            DataType::Time64(TimeUnit::Microsecond) => primitive::<Time64MicrosecondType>(values, calendar::write_time),
            DataType::Timestamp(TimeUnit::Microsecond, stored_zone) => {
                let zone = stored_zone.is_some().then(|| zone.clone());
                primitive::<TimestampMicrosecondType>(values, move |micros, out| {
                    calendar::write_timestamp(micros, zone.as_ref(), out)
                })
            }
            DataType::Interval(IntervalUnit::MonthDayNano) => {
                primitive::<IntervalMonthDayNanoType>(values, interval::write)
            }
            DataType::List(element) if !element.data_type().is_nested() => list(values, zone)?,
            DataType::List(_) | DataType::Struct(_) | DataType::Map(..) => json::writer(values, zone)?,
            other => {
                return Err(SqlState::FeatureNotSupported.error(format!("values of type {other} have no text form")));
            }
        }))
    }

    /// Writes values as `to_json` does.
    pub fn json(values: &'a dyn Array, zone: &Zone) -> Result<Self, QueryError> {
        json::writer(values, zone).map(Self)
    }

    /// Appends the value at `row`, which must not be null.
    pub fn write(&self, row: usize, out: &mut Vec<u8>) {
        (self.0)(row, out);
    }
}

fn primitive<'a, T: ArrowPrimitiveType>(
    values: &'a dyn Array,
    write: impl Fn(T::Native, &mut Vec<u8>) + Send + Sync + 'a,
) -> WriteRow<'a> {
    let values = values.as_primitive::<T>();
    Box::new(move |row, out| write(values.value(row), out))
}

fn list<'a>(lists: &'a dyn Array, zone: &Zone) -> Result<WriteRow<'a>, QueryError> {
    let lists = lists.as_list::<i32>();
    let (offsets, nulls) = (lists.value_offsets(), lists.values().logical_nulls());
    let elements = TextWriter::new(lists.values(), zone)?;
    Ok(Box::new(move |row, out| {
        let (first, end) = (offsets[row] as usize, offsets[row + 1] as usize);
        out.push(b'{');
        for index in first..end {
            if index > first {
                out.push(b',');
            }
            if nulls.as_ref().is_some_and(|nulls| nulls.is_null(index)) {
                out.extend_from_slice(b"NULL");
            } else {
                let start = out.len();
                elements.write(index, out);
                array::quote_element(start, out);
            }
        }
        out.push(b'}');
    }))
}
