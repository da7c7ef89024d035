//! From record batches to Flight messages.

use arrow::array::{Array, AsArray, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::ipc::writer::IpcWriteOptions;
use arrow_flight::encode::FlightDataEncoderBuilder;
use arrow_flight::error::FlightError;
use arrow_flight::{FlightData, IpcMessage, SchemaAsIpc};
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use icepilot_types::{QueryError, SqlState};
use tonic::Status;

use super::status::{internal, to_status};
use crate::Rows;

/// Well under the 4 MiB that gRPC clients accept by default.
const MAX_BATCH_BYTES: usize = 2 << 20;
/// The most that an array adds to a message in padding and in the header.
const ARRAY_BYTES: usize = 256;

/// The schema is sent even if there are no rows.
pub fn encode(schema: SchemaRef, rows: Rows) -> BoxStream<'static, Result<FlightData, Status>> {
    let batches = rows
        .map_ok(|batch| stream::iter(split(batch)).map(Ok))
        .map_err(|error| FlightError::from(to_status(error)))
        .try_flatten();
    // The encoder's own splitting assumes rows of one size, and counts the whole buffer behind a slice.
    let encoder = FlightDataEncoderBuilder::new().with_schema(schema).with_max_flight_data_size(usize::MAX);
    encoder.build(batches).map_err(Status::from).boxed()
}

pub fn encode_schema(schema: &Schema) -> Result<Bytes, QueryError> {
    let message = IpcMessage::try_from(SchemaAsIpc::new(schema, &IpcWriteOptions::default()));
    message.map(|message| message.0).map_err(internal)
}

/// Adds Flight SQL's column metadata: `facts`, and a decimal's digits, which JDBC's driver reads from nowhere else.
pub fn annotate(field: &Field, mut facts: Vec<(&str, String)>) -> Field {
    if let DataType::Decimal128(precision, scale) = field.data_type() {
        facts.extend([("PRECISION", precision.to_string()), ("SCALE", scale.to_string())]);
    }
    let facts = facts.into_iter().map(|(key, value)| (format!("ARROW:FLIGHT:SQL:{key}"), value));
    field.clone().with_metadata(facts.chain(field.metadata().clone()).collect())
}

/// Gives `batch` the promised schema. Its types can differ only if a table has changed since the promise.
pub fn conform(batch: &RecordBatch, promised: &SchemaRef) -> Result<RecordBatch, QueryError> {
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(promised.clone(), batch.columns().to_vec(), &options).map_err(|error| {
        tracing::warn!(%error, "a result differs from the schema in its FlightInfo");
        SqlState::FeatureNotSupported
            .error("the result's types changed after the query was described")
            .with_hint("Run the query again.")
    })
}

/// A single row can't be split, however large.
fn split(batch: RecordBatch) -> Vec<RecordBatch> {
    let rows = batch.num_rows();
    if rows <= 1 || batch.columns().iter().map(|values| size_bytes(values)).sum::<usize>() <= MAX_BATCH_BYTES {
        return vec![batch];
    }
    [batch.slice(0, rows / 2), batch.slice(rows / 2, rows - rows / 2)].into_iter().flat_map(split).collect()
}

fn size_bytes(values: &dyn Array) -> usize {
    let span = |offsets: &[i32]| (offsets[offsets.len() - 1] - offsets[0]) as usize;
    let offsets_bytes = size_of::<i32>() * values.len();
    let data_bytes = match values.data_type() {
        DataType::Utf8 => offsets_bytes + span(values.as_string::<i32>().value_offsets()),
        DataType::Binary => offsets_bytes + span(values.as_binary::<i32>().value_offsets()),
        DataType::FixedSizeBinary(width) => *width as usize * values.len(),
        DataType::List(_) => {
            let lists = values.as_list::<i32>();
            let offsets = lists.value_offsets();
            offsets_bytes + size_bytes(&lists.values().slice(offsets[0] as usize, span(offsets)))
        }
        DataType::Map(..) => {
            let maps = values.as_map();
            let offsets = maps.value_offsets();
            offsets_bytes + size_bytes(&maps.entries().slice(offsets[0] as usize, span(offsets)))
        }
        DataType::Struct(_) => values.as_struct().columns().iter().map(|member| size_bytes(member)).sum(),
        other => other.primitive_width().unwrap_or(1) * values.len(),
    };
    ARRAY_BYTES + values.len().div_ceil(8) + data_bytes
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, StringArray};

    use super::*;

    #[tokio::test]
    async fn messages_stay_small_when_rows_are_uneven() {
        let large = "x".repeat(1 << 20);
        let values = StringArray::from_iter_values((0..1000).map(|row| if row < 10 { large.as_str() } else { "" }));
        let batch = RecordBatch::try_from_iter([("a", Arc::new(values) as ArrayRef)]).unwrap();
        let messages: Vec<_> = encode(batch.schema(), stream::iter([Ok(batch)]).boxed()).try_collect().await.unwrap();
        assert!(messages.iter().all(|message| message.data_body.len() < 3 << 20));
        assert!(messages.iter().map(|message| message.data_body.len()).sum::<usize>() > 10 << 20);
    }
}
