//! Reading a parameter that was sent in binary.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, BinaryArray, BooleanArray, FixedSizeBinaryArray, ListArray, PrimitiveArray,
    new_empty_array, new_null_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::concat;
use arrow::datatypes::{
    Date32Type, Field, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type, IntervalMonthDayNano,
    IntervalMonthDayNanoType, Time64MicrosecondType, TimestampMicrosecondType,
};
use bytes::Buf;
use icepilot_types::{QueryError, SqlState, Type, Zone, parse_text};

use super::{EPOCH_DAYS, EPOCH_MICROS, MICROS_PER_DAY, numeric};
use crate::postgres::codec::{Reader, utf8};
use crate::postgres::oids;

/// Gives an array of one value, of the type that [`parse_text`] would give.
pub fn decode(bytes: &[u8], ty: &Type) -> Result<ArrayRef, QueryError> {
    // This is what keeps `Buf`'s getters from panicking.
    if usize::try_from(oids::length(ty)).is_ok_and(|length| length != bytes.len()) {
        return Err(malformed(ty));
    }
    let mut bytes = bytes;
    let out_of_range = || SqlState::DatetimeFieldOverflow.error(format!("{ty} out of range"));
    Ok(match ty {
        Type::Bool => Arc::new(BooleanArray::from(vec![bytes.get_u8() != 0])),
        Type::Int2 => one::<Int16Type>(bytes.get_i16(), ty),
        Type::Int4 => one::<Int32Type>(bytes.get_i32(), ty),
        Type::Int8 => one::<Int64Type>(bytes.get_i64(), ty),
        Type::Numeric(_) => parse_text(&numeric::to_text(bytes)?, ty, &Zone::default())?,
        Type::Float4 => one::<Float32Type>(bytes.get_f32(), ty),
        Type::Float8 => one::<Float64Type>(bytes.get_f64(), ty),
        Type::Text => parse_text(utf8(bytes)?, ty, &Zone::default())?,
        Type::Bytea => Arc::new(BinaryArray::from_iter_values([bytes])),
        Type::Uuid => Arc::new(FixedSizeBinaryArray::new(16, bytes.to_vec().into(), None)),
        // The least value means -infinity, which we lack. The greatest, infinity, overflows.
        Type::Date => {
            let days = Some(bytes.get_i32()).filter(|&days| days != i32::MIN);
            one::<Date32Type>(days.and_then(|days| days.checked_add(EPOCH_DAYS)).ok_or_else(out_of_range)?, ty)
        }
        Type::Timestamp | Type::Timestamptz => {
            let micros = Some(bytes.get_i64()).filter(|&micros| micros != i64::MIN);
            let micros = micros.and_then(|micros| micros.checked_add(EPOCH_MICROS));
            one::<TimestampMicrosecondType>(micros.ok_or_else(out_of_range)?, ty)
        }
        Type::Time => match bytes.get_i64() {
            micros @ 0..=MICROS_PER_DAY => one::<Time64MicrosecondType>(micros, ty),
            _ => return Err(out_of_range()),
        },
        Type::Interval => {
            let nanoseconds = bytes.get_i64().checked_mul(1000).ok_or_else(out_of_range)?;
            let interval = IntervalMonthDayNano { nanoseconds, days: bytes.get_i32(), months: bytes.get_i32() };
            one::<IntervalMonthDayNanoType>(interval, ty)
        }
        Type::Array(element) => decode_array(&split_array(bytes, ty, element)?, ty, element)?,
    })
}

fn one<T: ArrowPrimitiveType>(value: T::Native, ty: &Type) -> ArrayRef {
    Arc::new(PrimitiveArray::<T>::from_value(value, 1).with_data_type(ty.to_arrow()))
}

fn split_array<'a>(bytes: &'a [u8], ty: &Type, element: &Type) -> Result<Vec<Option<&'a [u8]>>, QueryError> {
    let mut body = Reader(bytes);
    let (dimensions, _has_nulls, oid) = (body.u32()?, body.u32()?, body.u32()?);
    if let Some(actual) = oids::declared_type(oid)?.filter(|actual| oids::of(actual) != oids::of(element)) {
        let message = format!("binary data has array element type {actual} instead of expected {element}");
        return Err(SqlState::DatatypeMismatch.error(message));
    }
    let (count, lower_bound) = if dimensions == 0 { (0, 1) } else { (body.u32()?, body.i32()?) };
    if dimensions > 1 || (count > 0 && lower_bound != 1) {
        return Err(SqlState::FeatureNotSupported.error("arrays with several dimensions or bounds are not supported"));
    }
    let elements = (0..count).map(|_| body.value()).collect::<Result<_, _>>()?;
    body.finish().map_err(|_| malformed(ty))?;
    Ok(elements)
}

fn decode_array(elements: &[Option<&[u8]>], ty: &Type, element: &Type) -> Result<ArrayRef, QueryError> {
    if let Type::Numeric(_) = element {
        // As a literal, the elements get one precision and scale.
        let texts = elements.iter().map(|bytes| bytes.map_or_else(|| Ok("NULL".to_owned()), numeric::to_text));
        let literal = format!("{{{}}}", texts.collect::<Result<Vec<_>, _>>()?.join(","));
        return parse_text(&literal, ty, &Zone::default());
    }
    let null = new_null_array(&element.to_arrow(), 1);
    let mut values = vec![new_empty_array(&element.to_arrow())];
    for bytes in elements {
        values.push(bytes.map_or_else(|| Ok(null.clone()), |bytes| decode(bytes, element))?);
    }
    let values = concat(&values.iter().map(AsRef::as_ref).collect::<Vec<_>>()).map_err(|_| malformed(ty))?;
    let field = Arc::new(Field::new_list_field(element.to_arrow(), true));
    Ok(Arc::new(ListArray::new(field, OffsetBuffer::from_lengths([values.len()]), values, None)))
}

fn malformed(ty: &Type) -> QueryError {
    SqlState::InvalidBinaryRepresentation.error(format!("incorrect binary data format for type {ty}"))
}
