//! Reading values that were sent in binary: parameters, and the fields of a `COPY`.

use std::sync::Arc;

use arrow::array::{ArrayRef, ArrowPrimitiveType, BinaryArray, BooleanArray, FixedSizeBinaryArray, PrimitiveArray};
use arrow::datatypes::{
    Date32Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type, IntervalMonthDayNano,
    IntervalMonthDayNanoType, Time64MicrosecondType, TimestampMicrosecondType,
};
use bytes::Buf;
use icepilot_types::{CatalogType, QueryError, SqlState, Type, Zone, list_array, parse_column, parse_text};

use super::{EPOCH_DAYS, EPOCH_MICROS, MICROS_PER_DAY, numeric};
use crate::postgres::codec::{Reader, utf8};
use crate::postgres::oids;

/// Gives an array of one value, of the type that [`parse_text`] would give.
pub fn decode(bytes: &[u8], ty: &Type, zone: &Zone) -> Result<ArrayRef, QueryError> {
    match ty {
        Type::Numeric(_) => parse_text(&numeric::to_text(bytes)?, ty, zone),
        Type::Array(element) if matches!(**element, Type::Numeric(_)) => {
            // As a literal, the elements get one precision and scale.
            let elements = split_array(bytes, ty, element)?.into_iter();
            let texts = elements.map(|bytes| bytes.map_or_else(|| Ok("NULL".to_owned()), numeric::to_text));
            parse_text(&format!("{{{}}}", texts.collect::<Result<Vec<_>, _>>()?.join(",")), ty, zone)
        }
        _ => decode_column(&[Some(bytes)], ty, zone),
    }
}

/// Gives exactly `ty.to_arrow()`, as [`parse_column`] does.
pub fn decode_column(values: &[Option<&[u8]>], ty: &Type, zone: &Zone) -> Result<ArrayRef, QueryError> {
    // This is what keeps `Buf`'s getters from panicking.
    let length = usize::try_from(ty.length()).ok().filter(|_| *ty != Type::NAME);
    if length.is_some_and(|length| values.iter().flatten().any(|bytes| bytes.len() != length)) {
        return Err(malformed(ty));
    }
    Ok(match ty {
        Type::Bool => Arc::new(values.iter().map(|&bytes| Some(bytes?[0] != 0)).collect::<BooleanArray>()),
        Type::Int2 => primitives::<Int16Type>(values, ty, |mut bytes| Some(bytes.get_i16()))?,
        Type::Int4 => primitives::<Int32Type>(values, ty, |mut bytes| Some(bytes.get_i32()))?,
        Type::Int8 => primitives::<Int64Type>(values, ty, |mut bytes| Some(bytes.get_i64()))?,
        Type::Numeric(_) => {
            let texts = each(values, numeric::to_text)?;
            parse_column(&texts.iter().map(Option::as_deref).collect::<Vec<_>>(), ty, zone)?
        }
        Type::Float4 => primitives::<Float32Type>(values, ty, |mut bytes| Some(bytes.get_f32()))?,
        Type::Float8 => primitives::<Float64Type>(values, ty, |mut bytes| Some(bytes.get_f64()))?,
        Type::Bytea => Arc::new(values.iter().collect::<BinaryArray>()),
        Type::Uuid => Arc::new(
            FixedSizeBinaryArray::try_from_sparse_iter_with_size(values.iter().copied(), 16)
                .map_err(|_| malformed(ty))?,
        ),
        // The least value means -infinity, which we lack. The greatest, infinity, overflows.
        Type::Date => primitives::<Date32Type>(values, ty, |mut bytes| {
            Some(bytes.get_i32()).filter(|&days| days != i32::MIN)?.checked_add(EPOCH_DAYS)
        })?,
        Type::Timestamp | Type::Timestamptz => primitives::<TimestampMicrosecondType>(values, ty, |mut bytes| {
            Some(bytes.get_i64()).filter(|&micros| micros != i64::MIN)?.checked_add(EPOCH_MICROS)
        })?,
        Type::Time => primitives::<Time64MicrosecondType>(values, ty, |mut bytes| {
            Some(bytes.get_i64()).filter(|micros| (0..=MICROS_PER_DAY).contains(micros))
        })?,
        Type::Interval => primitives::<IntervalMonthDayNanoType>(values, ty, |mut bytes| {
            let nanoseconds = bytes.get_i64().checked_mul(1000)?;
            Some(IntervalMonthDayNano { nanoseconds, days: bytes.get_i32(), months: bytes.get_i32() })
        })?,
        Type::Array(element) if !ty.is_json() => {
            let arrays = each(values, |bytes| split_array(bytes, ty, element))?;
            let elements: Vec<_> = arrays.iter().flatten().flatten().copied().collect();
            list_array(
                arrays.iter().map(|array| array.as_ref().map(Vec::len)),
                decode_column(&elements, element, zone)?,
            )?
        }
        Type::Catalog(CatalogType::Char) => {
            parse_column(&each(values, |bytes| if bytes == [0] { Ok("") } else { utf8(bytes) })?, ty, zone)?
        }
        Type::Catalog(vector) if vector.is_vector() => decode_column(values, &vector.stored(), zone)?,
        Type::Catalog(_) if ty.is_oid() => {
            primitives::<Int64Type>(values, ty, |mut bytes| Some(bytes.get_u32().into()))?
        }
        Type::Jsonb => parse_column(&each(values, jsonb)?, ty, zone)?,
        Type::Text | Type::Json | Type::Catalog(_) | Type::Array(_) | Type::Struct(_) | Type::Map(..) => {
            parse_column(&each(values, utf8)?, ty, zone)?
        }
    })
}

fn jsonb(bytes: &[u8]) -> Result<&str, QueryError> {
    utf8(bytes.strip_prefix(&[oids::JSONB_VERSION]).ok_or_else(|| malformed(&Type::Jsonb))?)
}

fn each<'a, T>(
    values: &[Option<&'a [u8]>],
    read: impl Fn(&'a [u8]) -> Result<T, QueryError>,
) -> Result<Vec<Option<T>>, QueryError> {
    values.iter().map(|bytes| bytes.map(&read).transpose()).collect()
}

/// `read` gives `None` for a date or a time that is out of range.
fn primitives<T: ArrowPrimitiveType>(
    values: &[Option<&[u8]>],
    ty: &Type,
    read: impl Fn(&[u8]) -> Option<T::Native>,
) -> Result<ArrayRef, QueryError> {
    let out_of_range = || SqlState::DatetimeFieldOverflow.error(format!("{ty} out of range"));
    let mut array = PrimitiveArray::<T>::builder(values.len()).with_data_type(ty.to_arrow());
    array.extend(each(values, |bytes| read(bytes).ok_or_else(out_of_range))?);
    Ok(Arc::new(array.finish()))
}

fn split_array<'a>(bytes: &'a [u8], ty: &Type, element: &Type) -> Result<Vec<Option<&'a [u8]>>, QueryError> {
    let mut body = Reader(bytes);
    let (dimensions, _has_nulls, oid) = (body.u32()?, body.u32()?, body.u32()?);
    if let Some(actual) = oids::declared_type(oid)?.filter(|actual| actual.oid() != element.oid()) {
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

fn malformed(ty: &Type) -> QueryError {
    SqlState::InvalidBinaryRepresentation.error(format!("incorrect binary data format for type {ty}"))
}
