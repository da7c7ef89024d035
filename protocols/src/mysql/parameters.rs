//! A prepared statement's parameters, from MySQL's binary forms to arrays of one value.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, Float32Array, Float64Array, NullArray};
use icepilot_types::{Numeric, Type, Zone, parse_text};

use super::columns::type_code::*;
use super::error::{Code, Error};
use super::fields::{Reader, utf8};

const UNSIGNED_FLAG: u8 = 0x80;

/// The type in which a client sends a parameter.
#[derive(Clone, Copy)]
pub struct Sent {
    code: u8,
    is_unsigned: bool,
}

impl Sent {
    pub fn read(body: &mut Reader) -> Result<Self, Error> {
        Ok(Self { code: body.u8()?, is_unsigned: body.u8()? & UNSIGNED_FLAG != 0 })
    }

    /// A value keeps the client's type, except that a string or an integer becomes what the statement has `inferred`.
    pub fn value(self, body: &mut Reader, inferred: &Type, zone: &Zone) -> Result<ArrayRef, Error> {
        let (text, ty) = match self.code {
            NULL => return Ok(null()),
            FLOAT => return Ok(Arc::new(Float32Array::from(vec![f32::from_bits(body.u32()?)]))),
            DOUBLE => return Ok(Arc::new(Float64Array::from(vec![f64::from_bits(body.unsigned(8)?)]))),
            VARCHAR | BIT | JSON | ENUM..=STRING => return string(body.counted()?, inferred, zone),
            TINY => self.integer(body, 1, inferred)?,
            SHORT | YEAR => self.integer(body, 2, inferred)?,
            LONG | INT24 => self.integer(body, 4, inferred)?,
            LONGLONG => self.integer(body, 8, inferred)?,
            DECIMAL | NEWDECIMAL => (utf8(body.counted()?)?.into(), Type::Numeric(Numeric::DEFAULT)),
            DATE => (timestamp(body.counted()?)?, Type::Date),
            DATETIME | TIMESTAMP if *inferred == Type::Timestamptz => (timestamp(body.counted()?)?, Type::Timestamptz),
            DATETIME | TIMESTAMP => (timestamp(body.counted()?)?, Type::Timestamp),
            TIME => time(body.counted()?, inferred)?,
            other => return Err(Code::NOT_SUPPORTED.error(format!("parameters of type {other} are not supported"))),
        };
        Ok(parse_text(&text, &ty, zone)?)
    }

    fn integer(self, body: &mut Reader, width: usize, inferred: &Type) -> Result<(String, Type), Error> {
        let (bits, spare) = (body.unsigned(width)?, 64 - 8 * width);
        let value = if self.is_unsigned { i128::from(bits) } else { ((bits << spare).cast_signed() >> spare).into() };
        let ty = match inferred {
            Type::Bool if matches!(value, 0 | 1) => Type::Bool,
            Type::Int2 if i16::try_from(value).is_ok() => Type::Int2,
            Type::Int4 if i32::try_from(value).is_ok() => Type::Int4,
            _ if i64::try_from(value).is_ok() => Type::Int8,
            _ => Type::Numeric(Numeric::DEFAULT),
        };
        Ok((value.to_string(), ty))
    }
}

pub fn null() -> ArrayRef {
    Arc::new(NullArray::new(1))
}

/// Drivers don't agree on which types mean bytes and which text.
pub fn string(bytes: &[u8], inferred: &Type, zone: &Zone) -> Result<ArrayRef, Error> {
    Ok(match inferred {
        Type::Bytea => Arc::new(BinaryArray::from_vec(vec![bytes])),
        Type::Array(_) if !inferred.is_json() => parse_text(&as_array(utf8(bytes)?), inferred, zone)?,
        _ => parse_text(utf8(bytes)?, inferred, zone)?,
    })
}

/// Lists are sent to the client as JSON, so they may come back that way.
fn as_array(text: &str) -> String {
    let Ok(elements) = serde_json::from_str::<Vec<&serde_json::value::RawValue>>(text) else { return text.into() };
    let element = |raw: &&serde_json::value::RawValue| match serde_json::from_str::<String>(raw.get()) {
        Ok(string) => format!("\"{}\"", string.replace('\\', "\\\\").replace('"', "\\\"")),
        Err(_) => raw.get().to_owned(),
    };
    format!("{{{}}}", elements.iter().map(element).collect::<Vec<_>>().join(","))
}

fn timestamp(bytes: &[u8]) -> Result<String, Error> {
    let bytes: [u8; 11] = padded(bytes, &[0, 4, 7, 11])?;
    let mut fields = Reader(&bytes);
    let (year, month, day, hour) = (fields.u16()?, fields.u8()?, fields.u8()?, fields.u8()?);
    Ok(format!("{year:04}-{month:02}-{day:02} {}", clock(hour.into(), fields)?))
}

/// MySQL's `TIME` is a span too.
fn time(bytes: &[u8], inferred: &Type) -> Result<(String, Type), Error> {
    let bytes: [u8; 12] = padded(bytes, &[0, 8, 12])?;
    let mut fields = Reader(&bytes);
    let (is_negative, hours) = (fields.u8()? != 0, fields.unsigned(4)? * 24 + fields.unsigned(1)?);
    let ty = if is_negative || hours >= 24 || *inferred == Type::Interval { Type::Interval } else { Type::Time };
    Ok((format!("{}{}", if is_negative { "-" } else { "" }, clock(hours, fields)?), ty))
}

fn clock(hours: u64, mut fields: Reader) -> Result<String, Error> {
    match (fields.u8()?, fields.u8()?, fields.u32()?) {
        (minutes, seconds, micros @ ..1_000_000) => Ok(format!("{hours:02}:{minutes:02}:{seconds:02}.{micros:06}")),
        (.., micros) => Err(Code::WRONG_ARGUMENTS.error(format!("a time can't have {micros} microseconds"))),
    }
}

/// The fields that are left out are zero.
fn padded<const N: usize>(bytes: &[u8], lengths: &[usize]) -> Result<[u8; N], Error> {
    if !lengths.contains(&bytes.len()) {
        return Err(Code::MALFORMED.error(format!("a date or a time can't take {} bytes", bytes.len())));
    }
    Ok(std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0)))
}
