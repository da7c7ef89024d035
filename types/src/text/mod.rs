//! PostgreSQL 15's text forms, with `DateStyle = 'ISO, MDY'`, `IntervalStyle = postgres` and `bytea_output = hex`.

mod array;
mod bytes;
mod calendar;
mod datetime;
mod float;
mod interval;
mod number;
#[cfg(test)]
mod tests;
mod writer;
mod zone;

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Date32Array, FixedSizeBinaryArray, Float32Array, Float64Array, Int16Array,
    Int32Array, Int64Array, IntervalMonthDayNanoArray, StringArray, Time64MicrosecondArray, TimestampMicrosecondArray,
};

pub use self::writer::TextWriter;
pub use self::zone::Zone;
use crate::{QueryError, SqlState, Type};

/// Reads `text` as an array of one value in `ty.to_arrow()`. A `timestamptz` that names no zone is in `zone`.
///
/// A `numeric` ignores the precision and scale of `ty`, and gets the smallest that keep its written scale.
pub fn parse_text(text: &str, ty: &Type, zone: &Zone) -> Result<ArrayRef, QueryError> {
    if text.contains('\0') {
        return Err(SqlState::CharacterNotInRepertoire.error("invalid byte sequence for encoding \"UTF8\": 0x00"));
    }
    Ok(match ty {
        Type::Bool => Arc::new(BooleanArray::from(vec![parse_bool(text)?])),
        Type::Int2 => Arc::new(Int16Array::from_value(number::parse_integer(text, ty)?, 1)),
        Type::Int4 => Arc::new(Int32Array::from_value(number::parse_integer(text, ty)?, 1)),
        Type::Int8 => Arc::new(Int64Array::from_value(number::parse_integer(text, ty)?, 1)),
        Type::Numeric(_) => number::parse_numerics(&[Some(text)])?,
        Type::Float4 => Arc::new(Float32Array::from_value(float::parse(text, ty)?, 1)),
        Type::Float8 => Arc::new(Float64Array::from_value(float::parse(text, ty)?, 1)),
        Type::Text => Arc::new(StringArray::from(vec![text])),
        Type::Bytea => Arc::new(BinaryArray::from_iter_values([bytes::parse_bytea(text)?])),
        Type::Uuid => Arc::new(FixedSizeBinaryArray::new(16, bytes::parse_uuid(text)?.to_vec().into(), None)),
        Type::Date => Arc::new(Date32Array::from_value(datetime::parse_date(text)?, 1)),
        Type::Time => Arc::new(Time64MicrosecondArray::from_value(datetime::parse_time(text)?, 1)),
        Type::Timestamp => Arc::new(TimestampMicrosecondArray::from_value(datetime::parse_timestamp(text)?, 1)),
        Type::Timestamptz => {
            let micros = datetime::parse_timestamptz(text, zone)?;
            Arc::new(TimestampMicrosecondArray::from_value(micros, 1).with_data_type(ty.to_arrow()))
        }
        Type::Interval => Arc::new(IntervalMonthDayNanoArray::from_value(interval::parse(text)?, 1)),
        Type::Array(element) => array::parse(text, element, zone)?,
    })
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
