//! Writing a column's values in binary.

use arrow::array::{Array, ArrowPrimitiveType, AsArray};
use arrow::datatypes::{
    Date32Type, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type, IntervalMonthDayNanoType,
    Time64MicrosecondType, TimestampMicrosecondType,
};
use bytes::BufMut;
use icepilot_types::{CatalogType, QueryError, TextWriter, Type, Zone};

use super::{EPOCH_DAYS, EPOCH_MICROS, numeric};
use crate::postgres::codec::{write_null, write_value};
use crate::postgres::oids;

type WriteRow<'a> = Box<dyn Fn(usize, &mut Vec<u8>) + Send + Sync + 'a>;

/// Looks at a column's type once, so that each value costs one call and no allocation.
pub struct BinaryWriter<'a>(WriteRow<'a>);

impl<'a> BinaryWriter<'a> {
    /// `ty` is the column's [`oids::column_type`].
    pub fn new(values: &'a dyn Array, ty: &Type, zone: &Zone) -> Result<Self, QueryError> {
        Ok(Self(match ty {
            Type::Bool => {
                let values = values.as_boolean();
                Box::new(|row, out| out.push(values.value(row).into()))
            }
            Type::Int2 => primitive::<Int16Type>(values, |value, out| out.put_i16(value)),
            Type::Int4 => primitive::<Int32Type>(values, |value, out| out.put_i32(value)),
            Type::Int8 => primitive::<Int64Type>(values, |value, out| out.put_i64(value)),
            &Type::Numeric(ty) => {
                primitive::<Decimal128Type>(values, move |value, out| numeric::write(value, ty.scale, out))
            }
            Type::Float4 => primitive::<Float32Type>(values, |value, out| out.put_f32(value)),
            Type::Float8 => primitive::<Float64Type>(values, |value, out| out.put_f64(value)),
            Type::Jsonb => {
                let values = values.as_string::<i32>();
                Box::new(|row, out| {
                    out.push(oids::JSONB_VERSION);
                    out.extend_from_slice(values.value(row).as_bytes());
                })
            }
            Type::Catalog(CatalogType::Char) => {
                let values = values.as_string::<i32>();
                Box::new(|row, out| out.push(values.value(row).bytes().next().unwrap_or(0)))
            }
            Type::Catalog(vector) if vector.is_vector() => return Self::new(values, &vector.stored(), zone),
            Type::Catalog(_) if ty.is_oid() => primitive::<Int64Type>(values, |oid, out| out.put_u32(oid as u32)),
            Type::Text | Type::Json | Type::Catalog(_) => {
                let values = values.as_string::<i32>();
                Box::new(|row, out| out.extend_from_slice(values.value(row).as_bytes()))
            }
            Type::Bytea => {
                let values = values.as_binary::<i32>();
                Box::new(|row, out| out.extend_from_slice(values.value(row)))
            }
            Type::Uuid => {
                let values = values.as_fixed_size_binary();
                Box::new(|row, out| out.extend_from_slice(values.value(row)))
            }
            Type::Date => primitive::<Date32Type>(values, |days, out| out.put_i32(days.saturating_sub(EPOCH_DAYS))),
            Type::Time => primitive::<Time64MicrosecondType>(values, |micros, out| out.put_i64(micros)),
            Type::Timestamp | Type::Timestamptz => primitive::<TimestampMicrosecondType>(values, |micros, out| {
                out.put_i64(micros.saturating_sub(EPOCH_MICROS))
            }),
            Type::Interval => primitive::<IntervalMonthDayNanoType>(values, |interval, out| {
                out.put_i64(interval.nanoseconds / 1000);
                out.put_i32(interval.days);
                out.put_i32(interval.months);
            }),
            Type::Array(element) if !element.is_nested() => list(values, element, zone)?,
            // `json` is the same in both formats.
            Type::Array(_) | Type::Struct(_) | Type::Map(..) => {
                let json = TextWriter::new(values, zone)?;
                Box::new(move |row, out| json.write(row, out))
            }
        }))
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

fn list<'a>(lists: &'a dyn Array, element: &Type, zone: &Zone) -> Result<WriteRow<'a>, QueryError> {
    let lists = lists.as_list::<i32>();
    let (offsets, values) = (lists.value_offsets(), lists.values());
    let (elements, element_oid) = (BinaryWriter::new(values, element, zone)?, element.oid());
    Ok(Box::new(move |row, out| {
        let indexes = offsets[row] as usize..offsets[row + 1] as usize;
        let dimensions = i32::from(!indexes.is_empty());
        out.put_i32(dimensions);
        out.put_i32(indexes.clone().any(|index| values.is_null(index)).into());
        out.put_u32(element_oid);
        if dimensions > 0 {
            let lower_bound = 1;
            out.put_u32(indexes.len() as u32);
            out.put_i32(lower_bound);
        }
        for index in indexes {
            if values.is_null(index) {
                write_null(out);
            } else {
                write_value(out, |out| elements.write(index, out));
            }
        }
    }))
}
