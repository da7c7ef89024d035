//! Reads whole files on several threads.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::stream::{RecordBatchReceiverStream, RecordBatchStreamAdapter};
use datafusion::prelude::SessionConfig;
use futures::{StreamExt, TryStreamExt};
use icepilot_lake::{MetadataColumn, Scan};

use super::fingerprint::Fingerprint;

const SAMPLE_ROWS: usize = 128;

/// The scan's live rows with their lineage, each added to `fingerprint`. With one thread they keep their order.
pub(super) fn rows(
    scan: &Scan,
    threads: usize,
    batch_rows: usize,
    fingerprint: &Arc<Fingerprint>,
) -> Result<SendableRecordBatchStream> {
    let plan = scan.execution_plan(Some(carried_columns(scan)), None, threads, Arc::default())?;
    let context = context(batch_rows);
    let part = |index| -> Result<SendableRecordBatchStream> {
        let fingerprint = fingerprint.clone();
        let batches = plan.execute(index, context.clone())?.map(move |batch| {
            let batch = batch?;
            fingerprint.add(&batch)?;
            Ok(batch)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(plan.schema(), batches)))
    };
    let parts = (0..plan.output_partitioning().partition_count()).map(part).collect::<Result<_>>()?;
    Ok(in_background(plan.schema(), parts))
}

/// The size of a row in memory, judged by the first few. File sizes say little of it, as they are compressed.
pub(super) async fn row_bytes(scan: &Scan) -> Result<usize> {
    let mut batches =
        scan.execution_plan(Some(carried_columns(scan)), None, 1, Arc::default())?.execute(0, context(SAMPLE_ROWS))?;
    let sample = batches.try_next().await?;
    Ok(sample.map_or(0, |batch| batch.get_array_memory_size() / batch.num_rows().max(1)).max(1))
}

/// Drives each stream on a task of its own, and interleaves their batches. Dropping the result stops the tasks.
pub(super) fn in_background(schema: SchemaRef, streams: Vec<SendableRecordBatchStream>) -> SendableRecordBatchStream {
    let mut output = RecordBatchReceiverStream::builder(schema, streams.len().max(1));
    for mut stream in streams {
        let sender = output.tx();
        output.spawn(async move {
            while let Some(batch) = stream.try_next().await? {
                if sender.send(Ok(batch)).await.is_err() {
                    break;
                }
            }
            Ok(())
        });
    }
    output.build()
}

/// All but those that say where a row is stored.
fn carried_columns(scan: &Scan) -> Vec<usize> {
    let columns = scan.table.columns().iter().enumerate();
    let carried = columns.filter(|(_, column)| column.metadata().is_none_or(MetadataColumn::is_lineage));
    carried.map(|(position, _)| position).collect()
}

fn context(batch_rows: usize) -> Arc<TaskContext> {
    Arc::new(TaskContext::default().with_session_config(SessionConfig::new().with_batch_size(batch_rows)))
}
