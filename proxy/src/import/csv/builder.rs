//! Cells to arrays of the table's types. A cell that a type can't hold exactly is refused.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{
    ArrayRef, BooleanBuilder, Date32Builder, Decimal128Builder, Float32Builder, Float64Builder, Int32Builder,
    Int64Builder, StringBuilder, Time64MicrosecondBuilder, TimestampMicrosecondBuilder,
};
use arrow::datatypes::{DataType, Date32Type};
use chrono::{NaiveTime, Timelike};

use super::time::{Moment, parse_time_of_day};
use super::value::{Convention, Value, is_null_marker};
use crate::import::columns::type_name;

pub struct ColumnBuilder {
    values: Values,
    data_type: DataType,
    convention: Convention,
    zone: Option<Tz>,
}

enum Values {
    Text(StringBuilder),
    Boolean(BooleanBuilder),
    Int(Int32Builder),
    Bigint(Int64Builder),
    Real(Float32Builder),
    Double(Float64Builder),
    Decimal { values: Decimal128Builder, limit: u128, scale: u8 },
    Date(Date32Builder),
    Time(Time64MicrosecondBuilder),
    Timestamp(TimestampMicrosecondBuilder),
    Timestamptz(TimestampMicrosecondBuilder),
}

#[derive(Clone, Copy)]
enum Misfit {
    WrongType,
    TooFine,
    NoZone,
}

impl ColumnBuilder {
    /// `None` for a type that CSV has no spelling of.
    pub fn new(data_type: &DataType, convention: Convention, zone: Option<Tz>) -> Option<Self> {
        let timestamps = || TimestampMicrosecondBuilder::new().with_data_type(data_type.clone());
        let values = match data_type {
            DataType::Utf8 => Values::Text(StringBuilder::new()),
            DataType::Boolean => Values::Boolean(BooleanBuilder::new()),
            DataType::Int32 => Values::Int(Int32Builder::new()),
            DataType::Int64 => Values::Bigint(Int64Builder::new()),
            DataType::Float32 => Values::Real(Float32Builder::new()),
            DataType::Float64 => Values::Double(Float64Builder::new()),
            DataType::Decimal128(precision, scale) => Values::Decimal {
                values: Decimal128Builder::new().with_data_type(data_type.clone()),
                limit: 10u128.checked_pow((*precision).into())?,
                scale: (*scale).try_into().ok()?,
            },
            DataType::Date32 => Values::Date(Date32Builder::new()),
            DataType::Time64(_) => Values::Time(Time64MicrosecondBuilder::new()),
            DataType::Timestamp(_, None) => Values::Timestamp(timestamps()),
            DataType::Timestamp(_, Some(_)) => Values::Timestamptz(timestamps()),
            _ => return None,
        };
        let zone = zone.filter(|_| matches!(values, Values::Timestamptz(_)));
        Some(Self { values, data_type: data_type.clone(), convention, zone })
    }

    /// `None` is NULL. The error completes a sentence about the cell.
    pub fn push(&mut self, cell: Option<&str>) -> Result<(), String> {
        self.try_push(cell).map_err(|misfit| match misfit {
            Misfit::WrongType => format!("does not fit {}", type_name(&self.data_type)),
            Misfit::TooFine => "is finer than the microseconds that a table holds; --text keeps it as text".into(),
            Misfit::NoZone if self.zone.is_some() => "is skipped or repeated in that time zone; add its offset".into(),
            Misfit::NoZone => "has no offset, but the column is timestamptz; pass --time-zone".into(),
        })
    }

    fn try_push(&mut self, cell: Option<&str>) -> Result<(), Misfit> {
        let text = cell.map(str::trim).filter(|text| !text.is_empty() && !is_null_marker(text));
        let value = || text.map(|text| Value::parse(text, self.convention, self.zone).ok_or(Misfit::WrongType));
        match &mut self.values {
            Values::Text(values) => values.append_option(cell),
            Values::Boolean(values) => values.append_option(text.map(boolean).transpose()?),
            Values::Int(values) => values.append_option(convert(value(), |value| unscaled(value, 0)?.try_into().ok())?),
            Values::Bigint(values) => {
                values.append_option(convert(value(), |value| unscaled(value, 0)?.try_into().ok())?);
            }
            Values::Real(values) => values.append_option(convert(value(), real)?),
            Values::Double(values) => values.append_option(convert(value(), double)?),
            Values::Decimal { values, limit, scale } => {
                let fit = |value| unscaled(value, *scale).filter(|unscaled| unscaled.unsigned_abs() < *limit);
                values.append_option(convert(value(), fit)?);
            }
            Values::Date(values) => values.append_option(convert(value(), days)?),
            Values::Time(values) => values.append_option(text.map(time_of_day).transpose()?),
            Values::Timestamp(values) => values.append_option(value().map(|value| local(value?)).transpose()?),
            Values::Timestamptz(values) => values.append_option(value().map(|value| instant(value?)).transpose()?),
        }
        Ok(())
    }

    pub fn finish(&mut self) -> ArrayRef {
        match &mut self.values {
            Values::Text(values) => Arc::new(values.finish()),
            Values::Boolean(values) => Arc::new(values.finish()),
            Values::Int(values) => Arc::new(values.finish()),
            Values::Bigint(values) => Arc::new(values.finish()),
            Values::Real(values) => Arc::new(values.finish()),
            Values::Double(values) => Arc::new(values.finish()),
            Values::Decimal { values, .. } => Arc::new(values.finish()),
            Values::Date(values) => Arc::new(values.finish()),
            Values::Time(values) => Arc::new(values.finish()),
            Values::Timestamp(values) | Values::Timestamptz(values) => Arc::new(values.finish()),
        }
    }
}

fn convert<T>(value: Option<Result<Value, Misfit>>, fit: impl Fn(Value) -> Option<T>) -> Result<Option<T>, Misfit> {
    value.map(|value| fit(value?).ok_or(Misfit::WrongType)).transpose()
}

/// A column that is already boolean takes PostgreSQL's other spellings too.
fn boolean(text: &str) -> Result<bool, Misfit> {
    let is_among = |words: [&str; 6]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
    let is_true = is_among(["true", "t", "yes", "y", "on", "1"]);
    (is_true || is_among(["false", "f", "no", "n", "off", "0"])).then_some(is_true).ok_or(Misfit::WrongType)
}

fn unscaled(value: Value, scale: u8) -> Option<i128> {
    let Value::Number(number) = value else { return None };
    number.at_scale(scale)
}

fn double(value: Value) -> Option<f64> {
    match value {
        Value::Number(number) => number.to_double(),
        Value::Double(double) => Some(double),
        Value::Boolean(_) | Value::Moment(_) => None,
    }
}

/// Either the number is a `real` exactly, or it is how one is written.
fn real(value: Value) -> Option<f32> {
    let double = double(value)?;
    let real = double as f32;
    (double.is_nan() || f64::from(real) == double || real.to_string().parse() == Ok(double)).then_some(real)
}

fn days(value: Value) -> Option<i32> {
    match value {
        Value::Moment(Moment::Date(date)) => Some(Date32Type::from_naive_date(date)),
        Value::Moment(Moment::Local(local)) if local.time() == NaiveTime::MIN => {
            Some(Date32Type::from_naive_date(local.date()))
        }
        _ => None,
    }
}

fn time_of_day(text: &str) -> Result<i64, Misfit> {
    let time = parse_time_of_day(text).ok_or(Misfit::WrongType)?;
    micros(time.num_seconds_from_midnight().into(), time.nanosecond())
}

fn local(value: Value) -> Result<i64, Misfit> {
    match value {
        Value::Moment(Moment::Date(date)) => micros(date.and_time(NaiveTime::MIN).and_utc().timestamp(), 0),
        Value::Moment(Moment::Local(local)) => micros(local.and_utc().timestamp(), local.nanosecond()),
        _ => Err(Misfit::WrongType),
    }
}

fn instant(value: Value) -> Result<i64, Misfit> {
    match value {
        Value::Moment(Moment::Instant(instant)) => micros(instant.timestamp(), instant.nanosecond()),
        Value::Moment(Moment::Local(_)) => Err(Misfit::NoZone),
        _ => Err(Misfit::WrongType),
    }
}

fn micros(seconds: i64, nanos: u32) -> Result<i64, Misfit> {
    nanos.is_multiple_of(1000).then(|| seconds * 1_000_000 + i64::from(nanos / 1000)).ok_or(Misfit::TooFine)
}
