//! Reads whole files on several threads.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::stream::{RecordBatchReceiverStream, RecordBatchStreamAdapter};
use datafusion::prelude::SessionConfig;
use futures::{StreamExt, TryStreamExt, stream};
use icepilot_lake::{LiveFile, MetadataColumn, Scan};

use super::fingerprint::Fingerprint;

const SAMPLE_ROWS: usize = 128;
/// What a thread may read before those ahead of it are done.
const BATCHES_AHEAD: usize = 8;

/// The scan's live rows with their lineage, each added to `fingerprint`. With one thread they keep their order.
pub(super) fn rows(
    scan: &Scan,
    threads: usize,
    batch_rows: usize,
    fingerprint: &Arc<Fingerprint>,
) -> Result<SendableRecordBatchStream> {
    let (schema, parts) = parts(scan, threads, batch_rows, fingerprint)?;
    Ok(in_background(schema, parts, threads))
}

/// The same in the files' order. Threads take turns at short runs of files, so only small files are read in parallel.
pub(super) fn rows_in_order(
    scan: &Scan,
    threads: usize,
    batch_rows: usize,
    fingerprint: &Arc<Fingerprint>,
) -> Result<SendableRecordBatchStream> {
    let (mut runs, mut batches) = (Vec::<Vec<_>>::new(), 0);
    for file in &scan.files {
        let own = (file.rows() as usize).div_ceil(batch_rows).max(1);
        match runs.last_mut() {
            Some(run) if batches + own <= BATCHES_AHEAD => run.push(file.clone()),
            _ => {
                runs.push(vec![file.clone()]);
                batches = 0;
            }
        }
        batches += own;
    }
    let schema = Arc::new(scan.table.schema().project(&carried_columns(scan))?);
    let (table, fingerprint) = (scan.table.clone(), fingerprint.clone());
    let start = move |files: Vec<Arc<LiveFile>>| -> Result<_> {
        let is_large = files.iter().map(|file| file.rows()).sum::<u64>() > (BATCHES_AHEAD * batch_rows) as u64;
        let (schema, parts) = parts(&Scan::of_files(&table, files)?, 1, batch_rows, &fingerprint)?;
        let read = move || in_background(schema, parts, BATCHES_AHEAD);
        // A large file waits for its turn, as it would hold a whole row group meanwhile.
        Ok(if is_large { stream::once(async { read() }).flatten().boxed() } else { read().boxed() })
    };
    let started = stream::iter(runs).map(start).map(std::future::ready).buffered(threads + 1);
    Ok(Box::pin(RecordBatchStreamAdapter::new(schema, started.try_flatten())))
}

fn parts(
    scan: &Scan,
    threads: usize,
    batch_rows: usize,
    fingerprint: &Arc<Fingerprint>,
) -> Result<(SchemaRef, Vec<SendableRecordBatchStream>)> {
    let (plan, context) =
        (scan.execution_plan(Some(carried_columns(scan)), None, threads, Arc::default())?, context(batch_rows));
    // So that threads share a large file too.
    let plan = plan.repartitioned(threads, context.session_config().options())?.unwrap_or(plan);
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
    Ok((plan.schema(), parts))
}

/// The size of a row in memory, judged by the first few. File sizes say little of it, as they are compressed.
pub(super) async fn row_bytes(scan: &Scan) -> Result<usize> {
    let mut batches =
        scan.execution_plan(Some(carried_columns(scan)), None, 1, Arc::default())?.execute(0, context(SAMPLE_ROWS))?;
    let sample = batches.try_next().await?;
    Ok(sample.map_or(0, |batch| batch.get_array_memory_size() / batch.num_rows().max(1)).max(1))
}

/// Drives each stream on a task of its own, and interleaves their batches. Dropping the result stops the tasks.
pub(super) fn in_background(
    schema: SchemaRef,
    streams: Vec<SendableRecordBatchStream>,
    buffered_batches: usize,
) -> SendableRecordBatchStream {
    let mut output = RecordBatchReceiverStream::builder(schema, buffered_batches.max(1));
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
