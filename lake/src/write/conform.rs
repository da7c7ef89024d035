//! Making columns fit a file's schema exactly: its types, its field ids and what it requires.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, ListArray, MapArray, RecordBatch, StructArray, UInt32Array, new_null_array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{CastOptions, cast_with_options, nullif, take};
use arrow::datatypes::{DataType, Field, Fields, SchemaRef, Time64MicrosecondType};
use arrow::error::ArrowError;
use arrow::temporal_conversions::MICROSECONDS_IN_DAY;

use crate::{LakeError, TableName};

/// Why values don't fit. A NULL comes with the dotted name of its field.
enum Misfit {
    Null(String),
    Other(ArrowError),
}

/// In the result, the members of a NULL struct are NULL too, and lists and maps hold nothing that no row refers to.
pub(super) fn conform(table: &TableName, schema: &SchemaRef, columns: &[ArrayRef]) -> Result<RecordBatch, LakeError> {
    if columns.len() != schema.fields().len() {
        let cause = format!("rows have {} columns, not {}", columns.len(), schema.fields().len());
        return Err(LakeError::write(table, cause));
    }
    let column = |(field, values): (&Arc<Field>, &ArrayRef)| {
        fit(field, values, None).map_err(|misfit| match misfit {
            Misfit::Null(column) => LakeError::NullValue { table: table.clone(), column },
            Misfit::Other(cause) => {
                LakeError::Invalid(format!("a value does not fit column \"{}\": {cause}", field.name()))
            }
        })
    };
    let columns = schema.fields().iter().zip(columns).map(column).collect::<Result<_, _>>()?;
    RecordBatch::try_new(schema.clone(), columns).map_err(|cause| LakeError::write(table, cause))
}

/// The values that `path` leads to in conformed rows.
pub(super) fn member<'a>(rows: &'a RecordBatch, path: &[usize]) -> &'a ArrayRef {
    path[1..].iter().fold(rows.column(path[0]), |parent, position| parent.as_struct().column(*position))
}

fn fit(field: &Field, values: &ArrayRef, parent: Option<&NullBuffer>) -> Result<ArrayRef, Misfit> {
    let parent = parent.filter(|parent| parent.null_count() > 0);
    let values = match parent {
        _ if values.data_type().is_null() => new_null_array(field.data_type(), values.len()),
        Some(parent) => nullif(values, &BooleanArray::new(!parent.inner(), None))?,
        None => values.clone(),
    };
    if !field.is_nullable() && values.logical_null_count() > parent.map_or(0, NullBuffer::null_count) {
        return Err(Misfit::Null(field.name().clone()));
    }
    convert(field.data_type(), &values).map_err(|misfit| match misfit {
        Misfit::Null(member) => Misfit::Null(format!("{}.{member}", field.name())),
        other => other,
    })
}

fn convert(to: &DataType, values: &ArrayRef) -> Result<ArrayRef, Misfit> {
    let cast = |to| cast_with_options(values, to, &CastOptions { safe: false, ..CastOptions::default() });
    let nulls = values.nulls().cloned();
    Ok(match (to, values.data_type()) {
        (DataType::Struct(fields), DataType::Struct(_)) => Arc::new(fit_members(fields, values.as_struct())?),
        (DataType::List(element), DataType::List(_)) => {
            let list = values.as_list::<i32>();
            let (offsets, elements) = referenced(list.offsets(), list.nulls(), list.values().clone())?;
            Arc::new(ListArray::try_new(element.clone(), offsets, fit(element, &elements, None)?, nulls)?)
        }
        (DataType::List(_), DataType::LargeList(element) | DataType::FixedSizeList(element, _)) => {
            convert(to, &cast(&DataType::List(element.clone()))?)?
        }
        (DataType::Map(entry, _), DataType::Map(..)) => {
            let map = values.as_map();
            let (offsets, entries) = referenced(map.offsets(), map.nulls(), Arc::new(map.entries().clone()))?;
            let entries = convert(entry.data_type(), &entries)?.as_struct().clone();
            Arc::new(MapArray::try_new(entry.clone(), offsets, entries, nulls, false)?)
        }
        (to, from) if to.is_nested() => return Err(ArrowError::CastError(format!("it is of type {from}")).into()),
        (DataType::Time64(_), _) => {
            let times = cast(to)?;
            // SQL has a time 24:00.
            if times.as_primitive::<Time64MicrosecondType>().iter().flatten().any(|time| time >= MICROSECONDS_IN_DAY) {
                return Err(ArrowError::CastError("Iceberg's times end before 24:00".into()).into());
            }
            times
        }
        (to, _) => cast(to)?,
    })
}

fn fit_members(fields: &Fields, values: &StructArray) -> Result<StructArray, Misfit> {
    if fields.len() != values.num_columns() {
        return Err(
            ArrowError::CastError(format!("it has {} members, not {}", values.num_columns(), fields.len())).into()
        );
    }
    let members = fields.iter().zip(values.columns()).map(|(field, member)| fit(field, member, values.nulls()));
    Ok(StructArray::try_new(fields.clone(), members.collect::<Result<_, _>>()?, values.nulls().cloned())?)
}

/// Leaves out the elements outside a slice and behind a NULL, which may be anything.
fn referenced(
    offsets: &OffsetBuffer<i32>,
    nulls: Option<&NullBuffer>,
    elements: ArrayRef,
) -> Result<(OffsetBuffer<i32>, ArrayRef), ArrowError> {
    let ranges = || {
        let is_null = |row| nulls.is_some_and(|nulls| nulls.is_null(row));
        offsets
            .windows(2)
            .enumerate()
            .map(move |(row, at)| if is_null(row) { 0..0 } else { at[0] as u32..at[1] as u32 })
    };
    if ranges().map(|range| range.len()).sum::<usize>() == elements.len() {
        return Ok((offsets.clone(), elements));
    }
    let elements = take(&elements, &UInt32Array::from_iter_values(ranges().flatten()), None)?;
    Ok((OffsetBuffer::from_lengths(ranges().map(|range| range.len())), elements))
}

impl From<ArrowError> for Misfit {
    fn from(cause: ArrowError) -> Self {
        Self::Other(cause)
    }
}
