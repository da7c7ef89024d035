//! From rows in any order to files of one partition each, in bounded memory.
//!
//! One file is open at a time. The first partition to grow large streams into it, while the others wait in memory and
//! then on disk. So however rows are scattered, a partition gets no more files than its size calls for.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::concat_batches;
use iceberg::spec::DataFile;

use super::conform::conform;
use super::files::{FileWriter, Target};
use super::partitioner::{Partitioner, Share};
use super::spill::{Chunk, Spill};
use super::{FileLayout, FileSchema, Order, Output, blocking, bytes_of};
use crate::{LakeError, Partition, Table};

pub(super) struct Fanout<'a> {
    table: &'a Table,
    schema: Arc<FileSchema>,
    partitioner: Arc<Partitioner>,
    order: Option<Arc<Order>>,
    /// What the waiting rows may take, and likewise those being sorted.
    budget_bytes: usize,
    /// Split together, because many small batches cost more than their rows.
    arrivals: Batches,
    waiting: BTreeMap<Vec<u8>, Waiting>,
    waiting_bytes: usize,
    spill: Option<Spill>,
    streaming: Option<(Vec<u8>, Arc<Target>)>,
    /// Rows of the streaming partition.
    unsorted: Batches,
    files: FileWriter<'a>,
}

struct Waiting {
    partition: Partition,
    spilled: Vec<Chunk>,
    held: Batches,
}

#[derive(Default)]
struct Batches {
    batches: Vec<RecordBatch>,
    bytes: usize,
}

impl<'a> Fanout<'a> {
    pub fn new(
        output: &'a Output,
        schema: FileSchema,
        order: Option<Order>,
        layout: FileLayout,
    ) -> Result<Self, LakeError> {
        let schema = Arc::new(schema);
        Ok(Self {
            table: &output.table,
            partitioner: Arc::new(Partitioner::of(&output.table)?),
            files: FileWriter::new(output, schema.clone(), order.as_ref().map(|order| order.id), layout)?,
            schema,
            order: order.map(Arc::new),
            // Rows are joined into one batch at times, whose offsets have 31 bits.
            budget_bytes: (layout.buffer_bytes / 3).min(1 << 30),
            arrivals: Batches::default(),
            waiting: BTreeMap::new(),
            waiting_bytes: 0,
            spill: None,
            streaming: None,
            unsorted: Batches::default(),
        })
    }

    pub async fn write(&mut self, columns: &[ArrayRef]) -> Result<(), LakeError> {
        let rows = conform(self.table.name(), &self.schema.arrow, columns)?;
        if rows.num_rows() == 0 {
            return Ok(());
        }
        if self.partitioner.is_unpartitioned() {
            let shares = self.partitioner.split(&rows).map_err(|cause| LakeError::write(self.table.name(), cause))?;
            return self.place(shares, 0).await;
        }
        self.arrivals.push(rows);
        if self.arrivals.bytes >= self.budget_bytes / 4 {
            self.split_arrivals().await?;
        }
        Ok(())
    }

    /// Says that the rows to come are likely of other partitions, so that one of those may stream next.
    pub async fn turn(&mut self) -> Result<(), LakeError> {
        if self.streaming.is_some() && !self.partitioner.is_unpartitioned() {
            self.split_arrivals().await?;
            self.sort().await?;
            self.streaming = None;
        }
        Ok(())
    }

    pub async fn finish(mut self) -> Result<Vec<(Partition, DataFile)>, LakeError> {
        self.split_arrivals().await?;
        while let Some((key, waiting)) = self.waiting.pop_first() {
            self.stream(key, waiting).await?;
        }
        self.sort().await?;
        self.files.finish().await
    }

    async fn split_arrivals(&mut self) -> Result<(), LakeError> {
        let (batches, partitioner) = (take(&mut self.arrivals).batches, self.partitioner.clone());
        if batches.is_empty() {
            return Ok(());
        }
        let split = move || partitioner.split(&concat_batches(batches[0].schema_ref(), &batches)?);
        let shares = blocking(self.table, split).await?;
        self.place(shares, self.budget_bytes / 8).await
    }

    /// A partition is large once `large_bytes` of it wait.
    async fn place(&mut self, shares: Vec<Share>, large_bytes: usize) -> Result<(), LakeError> {
        for Share { key, partition, rows } in shares {
            if self.streaming.as_ref().is_some_and(|(streaming, _)| *streaming == key) {
                self.pass_on(rows).await?;
                continue;
            }
            let fresh = || Waiting { partition, spilled: Vec::new(), held: Batches::default() };
            let waiting = self.waiting.entry(key.clone()).or_insert_with(fresh);
            self.waiting_bytes += waiting.held.push(rows);
            let may_stream = self.streaming.is_none() && waiting.held.bytes >= large_bytes;
            if let Some(waiting) = may_stream.then(|| self.waiting.remove(&key)).flatten() {
                self.stream(key, waiting).await?;
            }
        }
        if self.waiting_bytes > self.budget_bytes {
            self.spill_waiting().await?;
        }
        Ok(())
    }

    async fn spill_waiting(&mut self) -> Result<(), LakeError> {
        let (spill, mut waiting) = (self.spill.take(), take(&mut self.waiting));
        let set_aside = move || {
            let spill = spill.map_or_else(Spill::new, Ok)?;
            for waiting in waiting.values_mut().filter(|waiting| !waiting.held.batches.is_empty()) {
                waiting.spilled.push(spill.put(&take(&mut waiting.held).batches)?);
            }
            Ok((Some(spill), waiting))
        };
        (self.spill, self.waiting) = blocking(self.table, set_aside).await?;
        self.waiting_bytes = 0;
        Ok(())
    }

    /// Makes a partition the streaming one, starting with the rows that have waited.
    async fn stream(&mut self, key: Vec<u8>, waiting: Waiting) -> Result<(), LakeError> {
        self.sort().await?;
        self.streaming = Some((key, Arc::new(Target { partition: waiting.partition, deletes_from: None })));
        self.waiting_bytes -= waiting.held.bytes;
        for chunk in waiting.spilled {
            let rows = blocking(self.table, move || chunk.read()).await?;
            self.pass_on(rows).await?;
        }
        for rows in waiting.held.batches {
            self.pass_on(rows).await?;
        }
        Ok(())
    }

    async fn pass_on(&mut self, rows: RecordBatch) -> Result<(), LakeError> {
        if let (None, Some((_, target))) = (&self.order, &self.streaming) {
            return self.files.write(target, rows).await;
        }
        self.unsorted.push(rows);
        if self.unsorted.bytes >= self.budget_bytes {
            self.sort().await?;
        }
        Ok(())
    }

    async fn sort(&mut self) -> Result<(), LakeError> {
        let batches = take(&mut self.unsorted).batches;
        if let (Some(order), Some((_, target)), false) = (self.order.clone(), &self.streaming, batches.is_empty()) {
            self.files.write(target, blocking(self.table, move || order.sort(batches)).await?).await?;
            self.files.end_run().await?;
        }
        Ok(())
    }
}

impl Batches {
    /// Returns the bytes that `rows` add, which for a few rows are mostly those of their arrays' bookkeeping.
    fn push(&mut self, rows: RecordBatch) -> usize {
        let bytes = bytes_of(&rows) + 256 * rows.num_columns();
        self.bytes += bytes;
        self.batches.push(rows);
        bytes
    }
}
