//! What Parquet knows of a leaf column, and its Arrow type doesn't show.

use std::sync::Arc;

use anyhow::{Context, ensure};
use arrow::datatypes::{DataType, FieldRef, Fields, Schema, TimeUnit};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::{LogicalType, Type as PhysicalType};
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::{Int96, Int96Type};
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor};

use super::CORRUPT;
use crate::import::BATCH_ROWS;
use crate::import::input::Input;
use crate::import::problem::TOO_FINE;

/// The file's columns, in which 16 bytes are a UUID only if the file says so.
pub fn as_meant(footer: &ArrowReaderMetadata) -> Fields {
    retype(footer, &|leaf, data_type| match data_type {
        DataType::FixedSizeBinary(_) if leaf.logical_type_ref() != Some(&LogicalType::Uuid) => DataType::Binary,
        other => other.clone(),
    })
}

/// Spark's INT96 timestamps wrap around outside the years 1677 to 2262 when read as nanoseconds.
pub fn with_int96_as_microseconds(footer: ArrowReaderMetadata) -> anyhow::Result<ArrowReaderMetadata> {
    let fields = retype(&footer, &|leaf, data_type| match data_type {
        DataType::Timestamp(_, zone) if leaf.physical_type() == PhysicalType::INT96 => {
            DataType::Timestamp(TimeUnit::Microsecond, zone.clone())
        }
        other => other.clone(),
    });
    if fields == *footer.schema().fields() {
        return Ok(footer);
    }
    let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
    Ok(ArrowReaderMetadata::try_new(footer.metadata().clone(), options)?)
}

/// Read as microseconds, INT96 timestamps would lose their last digits unnoticed.
pub fn check_int96(input: &Input, footer: &ArrowReaderMetadata, roots: &[usize]) -> anyhow::Result<()> {
    let (file, schema) = (Arc::new(input.file()?), footer.parquet_schema());
    let is_checked = |leaf: &usize| {
        schema.column(*leaf).physical_type() == PhysicalType::INT96
            && roots.contains(&schema.get_column_root_idx(*leaf))
    };
    // The first eight bytes are the nanoseconds of the day.
    let is_whole = |value: &Int96| (u64::from(value.data()[1]) << 32 | u64::from(value.data()[0])).is_multiple_of(1000);
    for leaf in (0..schema.num_columns()).filter(is_checked) {
        for group in footer.metadata().row_groups() {
            let pages = SerializedPageReader::new(file.clone(), group.column(leaf), group.num_rows() as usize, None);
            let mut reader = ColumnReaderImpl::<Int96Type>::new(schema.column(leaf), Box::new(pages.context(CORRUPT)?));
            loop {
                let (mut definitions, mut repetitions, mut values) = (Vec::new(), Vec::new(), Vec::new());
                let read = reader.read_records(BATCH_ROWS, Some(&mut definitions), Some(&mut repetitions), &mut values);
                let (rows, ..) = read.context(CORRUPT)?;
                let name = schema.get_column_root(leaf).name();
                ensure!(values.iter().all(is_whole), "a timestamp in column \"{name}\" {TOO_FINE}");
                if rows == 0 {
                    break;
                }
            }
        }
    }
    Ok(())
}

type Retype<'a> = &'a dyn Fn(&ColumnDescriptor, &DataType) -> DataType;

fn retype(footer: &ArrowReaderMetadata, leaf_type: Retype) -> Fields {
    let mut leaves = footer.parquet_schema().columns().iter();
    footer.schema().fields().iter().map(|field| retype_field(field, &mut leaves, leaf_type)).collect()
}

/// Parquet lists its leaves depth first.
fn retype_field(field: &FieldRef, leaves: &mut std::slice::Iter<ColumnDescPtr>, leaf_type: Retype) -> FieldRef {
    let mut inner = |field| retype_field(field, leaves, leaf_type);
    let data_type = match field.data_type() {
        DataType::Struct(members) => DataType::Struct(members.iter().map(inner).collect()),
        DataType::List(element) => DataType::List(inner(element)),
        DataType::LargeList(element) => DataType::LargeList(inner(element)),
        DataType::FixedSizeList(element, size) => DataType::FixedSizeList(inner(element), *size),
        DataType::Map(entries, is_sorted) => DataType::Map(inner(entries), *is_sorted),
        other => leaves.next().map_or_else(|| other.clone(), |leaf| leaf_type(leaf, other)),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}
