//! The `icepilot` namespace: tables that the proxy answers from its own state.

mod engines;
mod operations;
mod queries;
mod tables;

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use arrow::datatypes::SchemaRef;
use chrono::{DateTime, Utc};
use datafusion::catalog::streaming::StreamingTable;
use datafusion::error::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use icepilot_sql::Source;
use icepilot_types::{QueryError, SqlState};

use super::{Identity, Shared};

pub(super) const NAMESPACE: &str = "icepilot";

type Columns = Vec<(&'static str, ArrayRef)>;
/// Rows come in pages, so that a long history is never in memory whole.
type Pages<Row> = BoxStream<'static, Result<Vec<Row>, QueryError>>;

/// Nothing is read until the table is scanned.
pub(super) fn table(name: &str, shared: &Arc<Shared>, identity: &Identity) -> Option<Source> {
    let (shared, only_user) = (shared.clone(), (!identity.admin).then(|| identity.client.user.clone()));
    match name {
        "queries" => source(queries::columns, move || queries::read(shared.clone(), only_user.clone())),
        "engines" => source(engines::columns, move || stream::iter([Ok(engines::read(&shared))]).boxed()),
        "tables" => source(tables::columns, move || stream::once(tables::read(shared.clone())).boxed()),
        "operations" => source(operations::columns, move || stream::once(operations::read(shared.clone())).boxed()),
        _ => None,
    }
}

fn source<Row: 'static>(
    columns: fn(&[Row]) -> Columns,
    read: impl Fn() -> Pages<Row> + Send + Sync + 'static,
) -> Option<Source> {
    let batch = move |rows: &[Row]| {
        RecordBatch::try_from_iter_with_nullable(columns(rows).into_iter().map(|(name, values)| (name, values, true)))
    };
    let schema = batch(&[]).ok()?.schema();
    let batches = move || {
        read().map(move |page| Ok(batch(&page.map_err(|error| DataFusionError::External(error.into()))?)?)).boxed()
    };
    let partition = Arc::new(Partition { schema: schema.clone(), batches: Box::new(batches) });
    Some(Source::System(Arc::new(StreamingTable::try_new(schema, vec![partition]).ok()?)))
}

struct Partition {
    schema: SchemaRef,
    batches: Box<dyn Fn() -> BoxStream<'static, Result<RecordBatch, DataFusionError>> + Send + Sync>,
}

impl PartitionStream for Partition {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), (self.batches)()))
    }
}

impl fmt::Debug for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("system table")
    }
}

fn store_failure(error: icepilot_store::StoreError) -> QueryError {
    tracing::error!(%error, "could not read the store");
    SqlState::IoError.error("could not read icepilot's own state").with_hint("The server's log has the cause.")
}

fn texts<'a, Row, Text: AsRef<str>>(rows: &'a [Row], value: impl Fn(&'a Row) -> Option<Text>) -> ArrayRef {
    Arc::new(rows.iter().map(value).collect::<StringArray>())
}

fn integers<Row, Integer: TryInto<i64>>(rows: &[Row], value: impl Fn(&Row) -> Option<Integer>) -> ArrayRef {
    Arc::new(rows.iter().map(|row| value(row)?.try_into().ok()).collect::<Int64Array>())
}

fn floats<Row>(rows: &[Row], value: impl Fn(&Row) -> Option<f64>) -> ArrayRef {
    Arc::new(rows.iter().map(value).collect::<Float64Array>())
}

fn instants<Row>(rows: &[Row], value: impl Fn(&Row) -> Option<DateTime<Utc>>) -> ArrayRef {
    let micros: TimestampMicrosecondArray = rows.iter().map(|row| Some(value(row)?.timestamp_micros())).collect();
    Arc::new(micros.with_timezone("UTC"))
}

/// NULL for an empty list.
fn joined(names: impl IntoIterator<Item = String>) -> Option<String> {
    names.into_iter().reduce(|list, name| format!("{list}, {name}"))
}
