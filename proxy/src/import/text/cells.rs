//! Cells to arrays of a primitive type.

use std::sync::Arc;

use anyhow::bail;
use arrow::array::{
    ArrayRef, BinaryBuilder, BooleanBuilder, Decimal128Builder, FixedSizeBinaryBuilder, Float32Builder, Float64Builder,
    Int64Builder, StringBuilder,
};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;

use super::column::Column;
use super::fit::{Misfit, Rules, boolean, double, real, unscaled, uuid};
use super::inference::Evidence;
use super::number;
use super::profile::Example;
use super::reader::{Cell, Declared, Reader};
use super::value::{Convention, is_null_marker};
use crate::import::names::type_name;
use crate::import::options::{Options, argument};
use crate::report;

pub struct CellBuilder {
    values: Values,
    rules: Rules,
}

enum Values {
    Text(StringBuilder),
    Boolean(BooleanBuilder),
    /// Integers, dates and times, which are cast to their type at the end.
    Whole(Int64Builder),
    Real(Float32Builder),
    Double(Float64Builder),
    Decimal {
        values: Decimal128Builder,
        limit: u128,
        scale: u8,
    },
    Uuid(FixedSizeBinaryBuilder),
    Bytes(BinaryBuilder),
}

impl CellBuilder {
    pub fn new(
        column: &Column,
        data_type: &DataType,
        evidence: &Evidence,
        options: &Options,
        notes: &mut Vec<String>,
    ) -> anyhow::Result<Self> {
        let Column { path, profile, reader, .. } = column;
        let values = match data_type {
            DataType::Utf8 => Values::Text(StringBuilder::new()),
            DataType::Boolean => Values::Boolean(BooleanBuilder::new()),
            DataType::Float32 => Values::Real(Float32Builder::new()),
            DataType::Float64 => Values::Double(Float64Builder::new()),
            DataType::Decimal128(precision @ ..=38, scale @ 0..) => Values::Decimal {
                values: Decimal128Builder::new().with_data_type(data_type.clone()),
                limit: 10u128.pow((*precision).into()),
                scale: scale.unsigned_abs(),
            },
            DataType::FixedSizeBinary(16) => Values::Uuid(FixedSizeBinaryBuilder::new(16)),
            DataType::Binary => Values::Bytes(BinaryBuilder::new()),
            _ if data_type.is_integer() || data_type.is_temporal() => Values::Whole(Int64Builder::new()),
            _ => bail!("column \"{path}\" is {}, which can only be imported from Parquet", type_name(data_type)),
        };
        let convention = match profile.values > 0 && (data_type.is_numeric() || data_type.is_temporal()) {
            true => Some(evidence.reading(column)?),
            false => evidence.flagged(data_type.is_numeric()),
        };
        let is_droppable =
            |unit| data_type.is_numeric() && (number::is_currency(unit) || matches!(reader.declared, Declared::Number));
        let unit = profile.unit.as_ref().filter(|(unit, _)| is_droppable(unit));
        if let Some((unit, Example { line, text })) = unit {
            notes.push(format!("column \"{path}\" is read without its {unit}, as in \"{text}\" on line {line}"));
        }
        if let Some(Example { line, text }) = &profile.first_null_marker {
            if !data_type.is_string() {
                let cells = report::count(profile.null_markers, "cell");
                notes.push(format!("column \"{path}\" has {cells} read as NULL, such as \"{text}\" on line {line}"));
            } else if ["NULL", "\\N"].contains(&text.as_str()) {
                let fix = format!("--null {} reads it as NULL", argument(text));
                notes.push(format!("\"{text}\" on line {line} stays text in column \"{path}\"; {fix}"));
            }
        }
        let zone = reader.zone.filter(|_| matches!(data_type, DataType::Timestamp(_, Some(_))));
        let rules = Rules {
            path: path.clone(),
            data_type: data_type.clone(),
            reader: Reader { zone, ..reader.clone() },
            convention: convention.map(|reading| Convention::BOTH[reading]),
            unit: unit.map(|(unit, _)| unit.clone()).unwrap_or_default(),
            drops_nanoseconds: options.drop_nanoseconds,
        };
        Ok(Self { values, rules })
    }

    /// Returns whether it took a value rather than a NULL.
    pub fn push(&mut self, written: Option<Cell>) -> Result<bool, Misfit> {
        fn some<T>(cell: Option<Cell>, read: impl Fn(Cell) -> Result<T, Misfit>) -> Result<Option<T>, Misfit> {
            cell.map(read).transpose()
        }
        let rules = &self.rules;
        let cell = written.map(|cell| Cell { text: cell.text.trim(), ..cell });
        let cell = cell.filter(|cell| !cell.text.is_empty() && !is_null_marker(cell.text));
        match &mut self.values {
            Values::Text(values) => {
                values.append_option(written.map(|cell| cell.text));
                return Ok(written.is_some());
            }
            Values::Boolean(values) => {
                values.append_option(some(cell, |cell| rules.or_misfit(cell, boolean(cell.text)))?)
            }
            Values::Whole(values) => values.append_option(some(cell, |cell| rules.whole(cell))?),
            Values::Real(values) => {
                values.append_option(some(cell, |cell| rules.read(cell, |value| real(double(value, cell)?)))?)
            }
            Values::Double(values) => {
                values.append_option(some(cell, |cell| rules.read(cell, |value| double(value, cell)))?)
            }
            Values::Decimal { values, limit, scale } => {
                let digits = |value| unscaled(value, *scale).filter(|unscaled| unscaled.unsigned_abs() < *limit);
                values.append_option(some(cell, |cell| rules.read(cell, digits))?);
            }
            Values::Uuid(values) => match some(cell, |cell| rules.or_misfit(cell, uuid(cell.text)))? {
                Some(uuid) => values.append_value(uuid).map_err(|error| error.to_string())?,
                None => values.append_null(),
            },
            Values::Bytes(values) => {
                let bytes = |cell: Cell| cell.text.strip_prefix("\\x").and_then(|digits| hex::decode(digits).ok());
                values.append_option(some(cell, |cell| bytes(cell).ok_or_else(|| "is not \\x and hex digits".into()))?);
            }
        }
        Ok(cell.is_some())
    }

    pub fn finish(&mut self) -> Result<ArrayRef, ArrowError> {
        Ok(match &mut self.values {
            Values::Text(values) => Arc::new(values.finish()),
            Values::Boolean(values) => Arc::new(values.finish()),
            Values::Whole(values) => cast(&values.finish(), &self.rules.data_type)?,
            Values::Real(values) => Arc::new(values.finish()),
            Values::Double(values) => Arc::new(values.finish()),
            Values::Decimal { values, .. } => Arc::new(values.finish()),
            Values::Uuid(values) => Arc::new(values.finish()),
            Values::Bytes(values) => Arc::new(values.finish()),
        })
    }
}
