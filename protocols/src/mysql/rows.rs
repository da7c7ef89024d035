//! From record batches to rows: as text for a query, and in binary for a prepared statement.

use std::io::Write;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{ArrowPrimitiveType, Date32Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type};
use arrow::datatypes::{Time64MicrosecondType, TimestampMicrosecondType};
use chrono::{DateTime, Datelike, NaiveDateTime, Timelike};
use futures::TryStreamExt;
use icepilot_types::{QueryError, SqlState, TextWriter, Type, Zone};

use super::columns::type_of;
use super::error::{Code, Error, Failure};
use super::fields::{put_counted, put_written};
use super::packets::Output;
use crate::Rows;

/// How much output is gathered for one write.
pub const FLUSH_BYTES: usize = 64 << 10;
/// How much may wait for the engine's next batch. A small result thus leaves in one write, with its ending.
const HELD_BYTES: usize = 8 << 10;
const MICROS_PER_DAY: i64 = 86_400_000_000;
const NULL: u8 = 0xfb;
/// A binary row's bitmap of NULLs starts at this bit.
const FIRST_BIT: usize = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Text,
    Binary,
}

/// A place in a query's rows.
pub struct Cursor {
    rows: Rows,
    /// What is left of the last batch.
    left: Option<RecordBatch>,
    format: Format,
    zone: Zone,
}

impl Cursor {
    pub fn new(rows: Rows, format: Format, zone: Zone) -> Self {
        Self { rows, left: None, format, zone }
    }

    /// Sends up to `wanted` rows, and returns whether they ran out. Not safe to cancel, except to drop the cursor.
    pub async fn send(&mut self, mut wanted: usize, output: &mut Output) -> Result<bool, Failure> {
        while wanted > 0 {
            let batch = match self.left.take() {
                Some(batch) => batch,
                None => match self.rows.try_next().await? {
                    Some(batch) => batch,
                    None => return Ok(true),
                },
            };
            let count = wanted.min(batch.num_rows());
            self.left = (count < batch.num_rows()).then(|| batch.slice(count, batch.num_rows() - count));
            send(&batch.slice(0, count), self.format, &self.zone, output).await?;
            wanted -= count;
        }
        Ok(false)
    }
}

async fn send(batch: &RecordBatch, format: Format, zone: &Zone, output: &mut Output) -> Result<(), Failure> {
    let mut columns = Vec::new();
    for (values, field) in batch.columns().iter().zip(batch.schema_ref().fields()) {
        columns.push((values.nulls(), writer(values, &type_of(field)?, format, zone)?));
    }
    for row in 0..batch.num_rows() {
        output.send(|out| write_row(&columns, row, format, out));
        if output.waiting_bytes() > FLUSH_BYTES {
            output.flush().await?;
        }
    }
    if output.waiting_bytes() > HELD_BYTES { output.flush().await } else { Ok(()) }
}

fn write_row(columns: &[(Option<&NullBuffer>, WriteValue)], row: usize, format: Format, out: &mut Vec<u8>) {
    let bitmap = out.len() + 1;
    if format == Format::Binary {
        out.resize(bitmap + (FIRST_BIT + columns.len()).div_ceil(8), 0);
    }
    for (bit, (nulls, write)) in (FIRST_BIT..).zip(columns) {
        match format {
            _ if nulls.is_none_or(|nulls| nulls.is_valid(row)) => write(row, out),
            Format::Text => out.push(NULL),
            Format::Binary => out[bitmap + bit / 8] |= 1 << (bit % 8),
        }
    }
}

type WriteValue<'a> = Box<dyn Fn(usize, &mut Vec<u8>) + Send + Sync + 'a>;

fn writer<'a>(values: &'a ArrayRef, ty: &Type, format: Format, zone: &Zone) -> Result<WriteValue<'a>, Error> {
    if *values.data_type() != ty.to_arrow() {
        return Err(Code::NOT_SUPPORTED.error(format!("values of type {} can't be sent", values.data_type())));
    }
    let counted = |text: TextWriter<'a>| -> WriteValue<'a> {
        Box::new(move |row, out| put_written(out, |out| text.write(row, out)))
    };
    Ok(match (ty, format) {
        (Type::Bool, Format::Text) => {
            let values = values.as_boolean();
            Box::new(|row, out| out.extend([1, b'0' + u8::from(values.value(row))]))
        }
        (Type::Bool, Format::Binary) => {
            let values = values.as_boolean();
            Box::new(|row, out| out.push(values.value(row).into()))
        }
        (Type::Int2, Format::Binary) => fixed::<Int16Type, _>(values, i16::to_le_bytes),
        (Type::Int4, Format::Binary) => fixed::<Int32Type, _>(values, i32::to_le_bytes),
        (Type::Int8, Format::Binary) => fixed::<Int64Type, _>(values, i64::to_le_bytes),
        (Type::Float4, Format::Binary) => fixed::<Float32Type, _>(values, f32::to_le_bytes),
        (Type::Float8, Format::Binary) => fixed::<Float64Type, _>(values, f64::to_le_bytes),
        (Type::Bytea, _) => {
            let values = values.as_binary::<i32>();
            Box::new(|row, out| put_counted(values.value(row), out))
        }
        (Type::Date | Type::Time | Type::Timestamp | Type::Timestamptz, _) => {
            let (moments, has_date, has_time) = (moments(values, ty, zone)?, *ty != Type::Time, *ty != Type::Date);
            let write = if format == Format::Text { write_moment_as_text } else { write_moment };
            Box::new(move |row, out| put_written(out, |out| write(moments[row], has_date, has_time, out)))
        }
        _ if ty.is_nested() => counted(TextWriter::json(values, zone)?),
        _ => counted(TextWriter::new(values, zone)?),
    })
}

fn fixed<T: ArrowPrimitiveType, const N: usize>(values: &ArrayRef, bytes: fn(T::Native) -> [u8; N]) -> WriteValue<'_> {
    let values = values.as_primitive::<T>();
    Box::new(move |row, out| out.extend(bytes(values.value(row))))
}

/// What a calendar and a clock show for each row. A time of day counts its days from 1970.
fn moments(values: &ArrayRef, ty: &Type, zone: &Zone) -> Result<Vec<NaiveDateTime>, QueryError> {
    let local_micros = |row| match ty {
        _ if values.is_null(row) => Some(0),
        Type::Date => i64::from(values.as_primitive::<Date32Type>().value(row)).checked_mul(MICROS_PER_DAY),
        Type::Time => Some(values.as_primitive::<Time64MicrosecondType>().value(row)),
        Type::Timestamptz => zone.to_local(values.as_primitive::<TimestampMicrosecondType>().value(row)),
        _ => Some(values.as_primitive::<TimestampMicrosecondType>().value(row)),
    };
    let moment = |row| {
        let moment = local_micros(row).and_then(DateTime::from_timestamp_micros).map(|moment| moment.naive_utc());
        moment.filter(|moment| (0..=9999).contains(&moment.year())).ok_or_else(|| {
            let error = SqlState::DatetimeFieldOverflow.error(format!("a {ty} is outside MySQL's years 0 to 9999"));
            error.with_hint("Cast it to CHAR.")
        })
    };
    (0..values.len()).map(moment).collect()
}

fn write_moment_as_text(moment: NaiveDateTime, has_date: bool, has_time: bool, out: &mut Vec<u8>) {
    let hour = if has_date { moment.hour() } else { moment.ordinal0() * 24 + moment.hour() };
    if has_date {
        let _ = write!(out, "{:04}-{:02}-{:02}", moment.year(), moment.month(), moment.day());
        out.extend(has_time.then_some(b' '));
    }
    if has_time {
        let _ = write!(out, "{hour:02}:{:02}:{:02}", moment.minute(), moment.second());
    }
    if moment.nanosecond() > 0 {
        let _ = write!(out, ".{:06}", moment.nanosecond() / 1000);
    }
}

fn write_moment(moment: NaiveDateTime, has_date: bool, has_time: bool, out: &mut Vec<u8>) {
    const POSITIVE: u8 = 0;
    if has_date {
        out.extend((moment.year() as u16).to_le_bytes());
        out.extend([moment.month() as u8, moment.day() as u8]);
    } else {
        out.push(POSITIVE);
        out.extend(moment.ordinal0().to_le_bytes());
    }
    if has_time {
        out.extend([moment.hour() as u8, moment.minute() as u8, moment.second() as u8]);
    }
    if moment.nanosecond() > 0 {
        out.extend((moment.nanosecond() / 1000).to_le_bytes());
    }
}
