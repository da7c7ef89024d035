//! Parquet files, rewritten in the table's types.

mod convert;
mod leaves;

use anyhow::{Context, anyhow, bail, ensure};
use arrow::array::new_empty_array;
use arrow::datatypes::{DataType, FieldRef, SchemaRef};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::file::metadata::ParquetMetaData;

use super::input::Input;
use super::names;
use super::options::{Options, argument};
use super::shape::Shape;
use super::source::{Sink, Target};
use super::{BATCH_BYTES, BATCH_ROWS};
use crate::progress::Progress;
use convert::{Misfit, convert};

const CORRUPT: &str = "the Parquet file is truncated or corrupt";

/// Only the schema is kept, since the footers of thousands of files would add up.
pub struct ParquetFile {
    schema: SchemaRef,
    /// The positions of the columns that aren't skipped, each with the type that its values mean.
    columns: Vec<(usize, FieldRef)>,
}

impl ParquetFile {
    pub fn survey(input: &Input, options: &Options) -> anyhow::Result<Self> {
        let footer = footer(input)?;
        let columns = leaves::as_meant(&footer).iter().cloned().enumerate().collect::<Vec<_>>();
        let columns: Vec<_> = columns.into_iter().filter(|(_, field)| !options.skips(field.name())).collect();
        ensure!(!columns.is_empty(), "the file has no columns");
        Ok(Self { schema: footer.schema().clone(), columns })
    }

    pub fn column_names(&self) -> Vec<&str> {
        self.columns.iter().map(|(_, field)| field.name().as_str()).collect()
    }

    pub fn shapes(&self, options: &Options) -> anyhow::Result<Vec<Shape>> {
        let shape = |(_, field): &(usize, FieldRef)| {
            let (name, data_type) = (field.name(), field.data_type());
            let mut shape = Shape::declared(data_type).with_context(|| {
                format!(
                    "column \"{name}\" is {data_type}, which Iceberg has no type for; pass --skip-column {}",
                    argument(name)
                )
            })?;
            apply_flags(&mut shape, name, options);
            Ok(shape)
        };
        self.columns.iter().map(shape).collect()
    }

    pub fn check(&self, targets: &[Target], options: &Options) -> anyhow::Result<()> {
        for ((_, field), target) in self.columns.iter().zip(targets) {
            let nothing = new_empty_array(field.data_type());
            convert(&nothing, &target.data_type, field.name(), options).map_err(|misfit| anyhow!(misfit.cause))?;
        }
        Ok(())
    }

    pub fn read(
        &self,
        input: &Input,
        targets: &[Target],
        options: &Options,
        progress: &Progress,
        sink: Sink,
    ) -> anyhow::Result<()> {
        let footer = footer(input)?;
        ensure!(footer.schema() == &self.schema, "the file changed during the import");
        let roots: Vec<_> = self.columns.iter().map(|(root, _)| *root).collect();
        if !options.drop_nanoseconds {
            leaves::check_int96(input, &footer, &roots)?;
        }
        let total_rows = footer.metadata().file_metadata().num_rows().max(0) as u64;
        let batches = ParquetRecordBatchReaderBuilder::new_with_metadata(input.file()?, footer.clone())
            .with_projection(ProjectionMask::roots(footer.parquet_schema(), roots))
            .with_batch_size(batch_rows(footer.metadata()));
        let mut rows_read = 0;
        for batch in batches.build().context(CORRUPT)? {
            let batch = batch.context(CORRUPT)?;
            let mut arrays = Vec::new();
            for ((name, values), target) in self.column_names().into_iter().zip(batch.columns()).zip(targets) {
                let converted = convert(values, &target.data_type, name, options);
                let values =
                    converted.map_err(|Misfit { index, cause }| anyhow!("row {}: {cause}", rows_read + index + 1))?;
                if target.is_required
                    && let Some(index) = (0..values.len()).find(|index| values.is_null(*index))
                {
                    bail!("row {}: column \"{name}\" is NULL, but the table requires a value", rows_read + index + 1);
                }
                arrays.push(values);
            }
            sink(batch.num_rows(), arrays)?;
            rows_read += batch.num_rows();
            progress.advance(input.bytes.saturating_mul(batch.num_rows() as u64) / total_rows.max(1));
        }
        ensure!(rows_read as u64 == total_rows, "{CORRUPT}: it holds {rows_read} of its {total_rows} rows");
        Ok(())
    }
}

fn footer(input: &Input) -> anyhow::Result<ArrowReaderMetadata> {
    let footer = ArrowReaderMetadata::load(&input.file()?, ArrowReaderOptions::new()).context(CORRUPT)?;
    leaves::with_int96_as_microseconds(footer)
}

fn batch_rows(metadata: &ParquetMetaData) -> usize {
    let row_bytes = metadata.row_groups().iter().map(|group| group.total_byte_size() / group.num_rows().max(1)).max();
    (BATCH_BYTES / row_bytes.unwrap_or(1).max(1) as usize).clamp(1, BATCH_ROWS)
}

/// Leaves out the members that `--skip-column` names, and makes instants of local times under `--time-zone`.
fn apply_flags(shape: &mut Shape, path: &str, options: &Options) {
    match shape {
        Shape::Struct(members) => members.retain_mut(|(name, shape)| {
            let path = names::member(path, name);
            apply_flags(shape, &path, options);
            !options.skips(&path)
        }),
        Shape::List(shape) | Shape::Map(_, shape) => apply_flags(shape, &names::element(path), options),
        Shape::Declared(DataType::Timestamp(_, zone)) if options.time_zone.is_some() => *zone = Some("UTC".into()),
        Shape::Declared(_) | Shape::Cells(_) => {}
    }
}
