//! From a stream of batches to encoded row groups.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, Float32Type, Float64Type, Schema};
use futures::{Stream, StreamExt, stream};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::errors::ParquetError;

use super::metrics::NanCounts;

pub(super) struct Encoded {
    pub chunks: Vec<ArrowColumnChunk>,
    pub nan_counts: NanCounts,
}

/// Regroups rows into runs of `max_rows`, ending one early once it holds `max_bytes`.
pub(super) fn split<E>(
    rows: impl Stream<Item = Result<RecordBatch, E>>,
    max_rows: usize,
    max_bytes: usize,
) -> impl Stream<Item = Result<Vec<RecordBatch>, E>> {
    stream::try_unfold((Box::pin(rows.fuse()), None), move |(mut rows, mut rest)| async move {
        let (mut group, mut group_rows, mut group_bytes) = (Vec::new(), 0, 0);
        while group_rows < max_rows && (group_bytes < max_bytes || group_rows == 0) {
            let batch: RecordBatch = match rest.take() {
                Some(batch) => batch,
                None => match rows.next().await {
                    Some(batch) => batch?,
                    None => break,
                },
            };
            let taken = batch.slice(0, batch.num_rows().min(max_rows - group_rows));
            if taken.num_rows() < batch.num_rows() {
                rest = Some(batch.slice(taken.num_rows(), batch.num_rows() - taken.num_rows()));
            }
            group_rows += taken.num_rows();
            group_bytes +=
                taken.columns().iter().filter_map(|c| c.to_data().get_slice_memory_size().ok()).sum::<usize>();
            group.push(taken);
        }
        Ok((group_rows > 0).then_some((group, (rows, rest))))
    })
}

impl Encoded {
    pub fn of(
        factory: &ArrowRowGroupWriterFactory,
        schema: &Schema,
        batches: Vec<RecordBatch>,
    ) -> Result<Self, ParquetError> {
        // Every writable column has exactly one leaf.
        let mut writers = factory.create_column_writers(0)?;
        let mut nan_counts = NanCounts::new();
        for batch in batches {
            for ((field, values), writer) in schema.fields().iter().zip(batch.columns()).zip(&mut writers) {
                let values = conform(field, values)?;
                if let (Some(id), Some(count)) = (field_id(field), count_nan(&values)) {
                    *nan_counts.entry(id).or_default() += count as u64;
                }
                compute_leaves(field, &values)?.iter().try_for_each(|leaf| writer.write(leaf))?;
            }
        }
        Ok(Self { chunks: writers.into_iter().map(|writer| writer.close()).collect::<Result<_, _>>()?, nan_counts })
    }
}

fn conform(field: &Field, values: &ArrayRef) -> Result<ArrayRef, ParquetError> {
    let invalid =
        |cause: &dyn std::fmt::Display| ParquetError::General(format!("column \"{}\": {cause}", field.name()));
    if !field.is_nullable() && values.logical_null_count() > 0 {
        return Err(invalid(&"it is required, but a value is NULL"));
    }
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    cast_with_options(values, field.data_type(), &strict).map_err(|cause| invalid(&cause))
}

fn field_id(field: &Field) -> Option<i32> {
    field.metadata().get(PARQUET_FIELD_ID_META_KEY)?.parse().ok()
}

fn count_nan(values: &dyn Array) -> Option<usize> {
    match values.data_type() {
        DataType::Float32 => Some(values.as_primitive::<Float32Type>().iter().flatten().filter(|v| v.is_nan()).count()),
        DataType::Float64 => Some(values.as_primitive::<Float64Type>().iter().flatten().filter(|v| v.is_nan()).count()),
        _ => None,
    }
}
