//! PostgreSQL 15's text forms, with `DateStyle = 'ISO, MDY'`, `IntervalStyle = postgres` and `bytea_output = hex`.

mod array;
mod bytes;
mod calendar;
mod datetime;
mod float;
mod interval;
mod json;
mod number;
#[cfg(test)]
mod tests;
mod writer;
mod zone;

use std::sync::Arc;

use arrow::array::{
    ArrayRef, ArrowPrimitiveType, BinaryArray, BooleanArray, FixedSizeBinaryArray, PrimitiveArray, StringArray,
};
use arrow::datatypes::{
    Date32Type, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type, IntervalMonthDayNanoType,
    Time64MicrosecondType, TimestampMicrosecondType,
};

pub use self::json::Json;
pub use self::writer::TextWriter;
pub use self::zone::Zone;
use crate::{CatalogType, QueryError, SqlState, Type};

/// Reads `text` as an array of one value in `ty.to_arrow()`. A `timestamptz` that names no zone is in `zone`.
///
/// A `numeric`, or an array of them, ignores the precision and scale of `ty`, and gets the smallest that keep its
/// written scale. The name of an object stays text, for the binder to look up.
pub fn parse_text(text: &str, ty: &Type, zone: &Zone) -> Result<ArrayRef, QueryError> {
    check_no_nul(text)?;
    match ty {
        Type::Numeric(_) => number::parse_numerics(&[Some(text)]),
        Type::Array(element) if matches!(**element, Type::Numeric(_)) => {
            array::parse(&[Some(text)], ty, number::parse_numerics)
        }
        Type::Catalog(reg) if reg.names_an_object() && !is_digits(text) => parse_text(text, &Type::Text, zone),
        _ => parse_column(&[Some(text)], ty, zone),
    }
}

/// Reads each of `texts` into exactly `ty.to_arrow()`, so a `numeric` is rounded to the scale of `ty`.
pub fn parse_column(texts: &[Option<&str>], ty: &Type, zone: &Zone) -> Result<ArrayRef, QueryError> {
    texts.iter().flatten().try_for_each(|text| check_no_nul(text))?;
    Ok(match ty {
        Type::Bool => Arc::new(each::<_, BooleanArray>(texts, parse_bool)?),
        Type::Int2 => primitives::<Int16Type>(texts, ty, |text| number::parse_integer(text, ty))?,
        Type::Int4 => primitives::<Int32Type>(texts, ty, |text| number::parse_integer(text, ty))?,
        Type::Int8 => primitives::<Int64Type>(texts, ty, |text| number::parse_integer(text, ty))?,
        Type::Numeric(numeric) => primitives::<Decimal128Type>(texts, ty, |text| number::parse_into(text, *numeric))?,
        Type::Float4 => primitives::<Float32Type>(texts, ty, |text| float::parse(text, ty))?,
        Type::Float8 => primitives::<Float64Type>(texts, ty, |text| float::parse(text, ty))?,
        Type::Text => Arc::new(texts.iter().collect::<StringArray>()),
        Type::Json => Arc::new(each::<_, StringArray>(texts, |text| json::check(text).map(|_| text.to_owned()))?),
        Type::Jsonb => Arc::new(each::<_, StringArray>(texts, json::normalize)?),
        Type::Bytea => Arc::new(each::<_, BinaryArray>(texts, bytes::parse_bytea)?),
        Type::Uuid => {
            let uuids: Vec<_> = each(texts, bytes::parse_uuid)?;
            let bytes: Vec<u8> = uuids.iter().flat_map(|uuid| uuid.unwrap_or_default()).collect();
            Arc::new(FixedSizeBinaryArray::new(16, bytes.into(), Some(uuids.iter().map(Option::is_some).collect())))
        }
        Type::Date => primitives::<Date32Type>(texts, ty, datetime::parse_date)?,
        Type::Time => primitives::<Time64MicrosecondType>(texts, ty, datetime::parse_time)?,
        Type::Timestamp => primitives::<TimestampMicrosecondType>(texts, ty, datetime::parse_timestamp)?,
        Type::Timestamptz => {
            primitives::<TimestampMicrosecondType>(texts, ty, |text| datetime::parse_timestamptz(text, zone))?
        }
        Type::Interval => primitives::<IntervalMonthDayNanoType>(texts, ty, interval::parse)?,
        Type::Array(element) if !ty.is_json() => array::parse(texts, ty, |texts| parse_column(texts, element, zone))?,
        Type::Array(_) | Type::Struct(_) | Type::Map(..) => json::parse(texts, ty, zone)?,
        Type::Catalog(CatalogType::Name) => parse_column(texts, &Type::Text, zone)?,
        Type::Catalog(CatalogType::Char) => {
            Arc::new(each::<_, StringArray>(texts, |text| Ok(text.chars().take(1).collect::<String>()))?)
        }
        Type::Catalog(vector) if vector.is_vector() => {
            let listed = |text: &str| Ok(format!("{{{}}}", text.split_whitespace().collect::<Vec<_>>().join(",")));
            let arrays: Vec<_> = each(texts, listed)?;
            parse_column(&arrays.iter().map(Option::as_deref).collect::<Vec<_>>(), &vector.stored(), zone)?
        }
        Type::Catalog(_) => primitives::<Int64Type>(texts, ty, parse_oid)?,
    })
}

/// A negative number stands for the oid with the same bits.
fn parse_oid(text: &str) -> Result<i64, QueryError> {
    let number = trim(text).parse::<i64>().map_err(|_| invalid_syntax(&Type::OID, text))?;
    let oid = u32::try_from(number).or_else(|_| i32::try_from(number).map(i32::cast_unsigned));
    oid.map(i64::from)
        .map_err(|_| SqlState::NumericValueOutOfRange.error(format!("value \"{text}\" is out of range for type oid")))
}

fn each<T, C: FromIterator<Option<T>>>(
    texts: &[Option<&str>],
    parse: impl Fn(&str) -> Result<T, QueryError>,
) -> Result<C, QueryError> {
    texts.iter().map(|text| text.map(&parse).transpose()).collect::<Result<Vec<_>, _>>().map(C::from_iter)
}

fn primitives<T: ArrowPrimitiveType>(
    texts: &[Option<&str>],
    ty: &Type,
    parse: impl Fn(&str) -> Result<T::Native, QueryError>,
) -> Result<ArrayRef, QueryError> {
    let mut values = PrimitiveArray::<T>::builder(texts.len()).with_data_type(ty.to_arrow());
    for text in texts {
        values.append_option(text.map(&parse).transpose()?);
    }
    Ok(Arc::new(values.finish()))
}

fn check_no_nul(text: &str) -> Result<(), QueryError> {
    if text.contains('\0') {
        return Err(SqlState::CharacterNotInRepertoire.error("invalid byte sequence for encoding \"UTF8\": 0x00"));
    }
    Ok(())
}

fn parse_bool(text: &str) -> Result<bool, QueryError> {
    let word = trim(text).to_ascii_lowercase();
    let abbreviates = |full: &str| !word.is_empty() && full.starts_with(&word);
    match word.as_str() {
        "on" | "1" => Ok(true),
        "of" | "off" | "0" => Ok(false),
        _ if abbreviates("true") || abbreviates("yes") => Ok(true),
        _ if abbreviates("false") || abbreviates("no") => Ok(false),
        _ => Err(invalid_syntax(&Type::Bool, text)),
    }
}

fn invalid_syntax(ty: &Type, text: &str) -> QueryError {
    SqlState::InvalidTextRepresentation.error(format!("invalid input syntax for type {ty}: \"{text}\""))
}

/// C's `isspace`, which unlike Rust's ASCII white space has the vertical tab.
fn is_space(character: char) -> bool {
    matches!(character, ' ' | '\t'..='\r')
}

fn trim(text: &str) -> &str {
    text.trim_matches(is_space)
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Splits `text` after the longest run of characters that `accept` takes.
fn split_while(text: &str, accept: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|character| !accept(character)).unwrap_or(text.len()))
}

/// Whether there is a minus sign, and what follows the sign.
fn split_sign(text: &str) -> (bool, &str) {
    match text.strip_prefix('-') {
        Some(rest) => (true, rest),
        None => (false, text.strip_prefix('+').unwrap_or(text)),
    }
}
