//! Parquet files, rewritten in the table's types. A value is converted only if converting it back gives it again.

use std::fs::File;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef, TimeUnit};
use arrow::util::display::array_value_to_string;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::Type as PhysicalType;

use super::BATCH_ROWS;
use super::columns::type_name;
use super::input::Input;
use super::source::Sink;
use crate::progress::Progress;

const CORRUPT: &str = "the Parquet file is truncated or corrupt";
const TOO_FINE: &str = "is finer than the microseconds that a table holds";

/// Only the schema is kept, since the footers of thousands of files would add up.
pub struct ParquetFile {
    schema: SchemaRef,
}

impl ParquetFile {
    pub fn survey(input: &Input) -> anyhow::Result<Self> {
        let footer =
            ArrowReaderMetadata::load(&File::open(&input.path)?, ArrowReaderOptions::new()).context(CORRUPT)?;
        ensure!(!footer.schema().fields().is_empty(), "the file has no columns");
        Ok(Self { schema: footer.schema().clone() })
    }

    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    pub fn check(&self, targets: &[DataType]) -> anyhow::Result<()> {
        for (field, target) in self.schema.fields().iter().zip(targets) {
            if !is_convertible(field.data_type(), target) {
                let (found, wanted) = (type_name(field.data_type()), type_name(target));
                bail!("column \"{}\" is {found} here, but {wanted} in the table", field.name());
            }
        }
        Ok(())
    }

    pub fn read(&self, input: &Input, targets: &[DataType], progress: &Progress, sink: Sink) -> anyhow::Result<()> {
        let file = File::open(&input.path)?;
        let footer = ArrowReaderMetadata::load(&file, ArrowReaderOptions::new()).context(CORRUPT)?;
        ensure!(footer.schema() == &self.schema, "the file changed during the import");
        let total_rows = footer.metadata().file_metadata().num_rows().max(0) as u64;
        let footer = with_int96_as_microseconds(&file, footer)?;
        let mut rows_read = 0;
        for batch in batches(&file, &footer, ProjectionMask::all())? {
            let batch = batch?;
            let columns = self.schema.fields().iter().zip(batch.columns()).zip(targets);
            let arrays = columns.map(|((field, values), target)| convert(field.name(), values, target, rows_read));
            sink(batch.num_rows(), arrays.collect::<anyhow::Result<_>>()?)?;
            rows_read += batch.num_rows();
            progress.advance(input.bytes * batch.num_rows() as u64 / total_rows.max(1));
        }
        ensure!(rows_read as u64 == total_rows, "{CORRUPT}: it holds {rows_read} of its {total_rows} rows");
        Ok(())
    }
}

fn batches(
    file: &File,
    footer: &ArrowReaderMetadata,
    columns: ProjectionMask,
) -> anyhow::Result<impl Iterator<Item = anyhow::Result<RecordBatch>> + use<>> {
    let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file.try_clone()?, footer.clone());
    let reader = builder.with_projection(columns).with_batch_size(BATCH_ROWS).build().context(CORRUPT)?;
    Ok(reader.map(|batch| batch.context(CORRUPT)))
}

/// Spark's INT96 timestamps wrap around outside the years 1677 to 2262 when read as nanoseconds, and lose digits
/// unnoticed when read as microseconds. So they are read both ways first, and must agree.
fn with_int96_as_microseconds(file: &File, footer: ArrowReaderMetadata) -> anyhow::Result<ArrowReaderMetadata> {
    let leaves = footer.parquet_schema();
    let int96 = (0..leaves.num_columns()).filter(|leaf| leaves.column(*leaf).physical_type() == PhysicalType::INT96);
    let mut fields: Vec<Field> = footer.schema().fields().iter().map(|field| field.as_ref().clone()).collect();
    let mut roots = Vec::new();
    for root in int96.map(|leaf| leaves.get_column_root_idx(leaf)) {
        match fields[root].data_type().clone() {
            DataType::Timestamp(TimeUnit::Nanosecond, zone) => {
                fields[root].set_data_type(DataType::Timestamp(TimeUnit::Microsecond, zone));
                roots.push(root);
            }
            DataType::Timestamp(..) => {}
            _ => bail!("column \"{}\" nests INT96 timestamps, which import does not support", fields[root].name()),
        }
    }
    if roots.is_empty() {
        return Ok(footer);
    }
    let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
    let coarse = ArrowReaderMetadata::try_new(footer.metadata().clone(), options)?;
    let columns = ProjectionMask::roots(leaves, roots);
    let mut rows_read = 0;
    for (nanos, micros) in batches(file, &footer, columns.clone())?.zip(batches(file, &coarse, columns)?) {
        let (nanos, micros) = (nanos?, micros?);
        for (column, field) in nanos.schema().fields().iter().enumerate() {
            let (fine, coarse) =
                (cast(nanos.column(column), &DataType::Int64)?, cast(micros.column(column), &DataType::Int64)?);
            let mut pairs = fine.as_primitive::<Int64Type>().iter().zip(coarse.as_primitive::<Int64Type>());
            if let Some(row) = pairs.position(|(fine, coarse)| fine != coarse.map(|micros| micros.wrapping_mul(1000))) {
                bail!("row {}, column \"{}\": the timestamp {TOO_FINE}", rows_read + row + 1, field.name());
            }
        }
        rows_read += nanos.num_rows();
    }
    Ok(coarse)
}

fn is_convertible(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    match (from, to) {
        (Null, _) => true,
        (Dictionary(_, values), _) => is_convertible(values, to),
        (List(from) | LargeList(from), List(to)) => is_convertible(from.data_type(), to.data_type()),
        (Utf8 | LargeUtf8 | Utf8View, Utf8) | (Binary | LargeBinary | BinaryView | FixedSizeBinary(_), Binary) => true,
        (Date32 | Date64, Date32 | Timestamp(_, None)) | (Time32(_) | Time64(_), Time64(_)) => true,
        // Between a local time and an instant lies a time zone that nobody gave.
        (Timestamp(_, from), Timestamp(_, to)) => from.is_some() == to.is_some(),
        _ => from == to || (from.is_numeric() && to.is_numeric()),
    }
}

fn convert(name: &str, values: &ArrayRef, target: &DataType, rows_before: usize) -> anyhow::Result<ArrayRef> {
    let failure = || format!("could not convert column \"{name}\"");
    let found = values.data_type();
    if let DataType::Dictionary(_, plain) = found {
        return convert(name, &cast(values, plain).with_context(failure)?, target, rows_before);
    }
    // What doesn't fit becomes NULL here, and so differs on the way back.
    let converted = cast(values, target).with_context(failure)?;
    if found == target || values.logical_null_count() == values.len() {
        return Ok(converted);
    }
    let back = cast(&converted, found).with_context(failure)?;
    let differs = |row: &usize| *back.slice(*row, 1) != *values.slice(*row, 1);
    let Some(row) = (*back != **values).then(|| (0..values.len()).find(differs)).flatten() else {
        return Ok(converted);
    };
    let cause = match found {
        DataType::Timestamp(TimeUnit::Nanosecond, _) | DataType::Time64(TimeUnit::Nanosecond) => TOO_FINE.into(),
        _ => format!("does not fit {}", type_name(target)),
    };
    bail!("row {}, column \"{name}\": {} {cause}", rows_before + row + 1, array_value_to_string(values, row)?)
}
