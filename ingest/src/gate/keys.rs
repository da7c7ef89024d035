//! Which keys a table has. Memory holds only fingerprints, which can say no; a yes is always read from the table.
//!
//! Files are fingerprinted once a batch's keys fall within their bounds, so keys that only grow load nothing.

use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::row::{RowConverter, Rows, SortField};
use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::logical_expr::{Accumulator, Expr, ident, lit};
use foldhash::HashSet;
use futures::TryStreamExt;
use icepilot_lake::{Scan, Table};

/// Past so many, a fingerprint takes four bytes, as its shard stands for two more.
const SHARDS: usize = 1 << 16;

#[derive(Default)]
pub struct Keys {
    /// The table's UUID, and the field ids of its key.
    of: (String, Vec<i32>),
    hasher: foldhash::quality::RandomState,
    first: HashSet<u64>,
    shards: Vec<HashSet<u32>>,
    /// The data files whose keys are all among them.
    files: HashSet<String>,
    /// A snapshot all of whose files were, and the commits since whose keys are too.
    complete: Option<(i64, Vec<i64>)>,
}

/// Turns some of a table's columns into bytes that are equal if the values are.
pub struct Encoder {
    names: Vec<String>,
    converter: RowConverter,
}

impl Encoder {
    pub fn new(table: &Table, names: impl IntoIterator<Item = impl Into<String>>) -> anyhow::Result<Self> {
        let names = Vec::from_iter(names.into_iter().map(Into::into));
        let field = |name: &String| Ok(SortField::new(table.schema().field_with_name(name)?.data_type().clone()));
        Ok(Self { converter: RowConverter::new(names.iter().map(field).collect::<anyhow::Result<_>>()?)?, names })
    }

    pub fn encode(&self, rows: &RecordBatch) -> anyhow::Result<Rows> {
        Ok(self.converter.convert_columns(&self.columns(rows)?)?)
    }

    fn columns(&self, rows: &RecordBatch) -> anyhow::Result<Vec<ArrayRef>> {
        self.names.iter().map(|name| Ok(rows.column(rows.schema_ref().index_of(name)?).clone())).collect()
    }

    /// By their first column.
    fn range_of(&self, batches: &[RecordBatch]) -> anyhow::Result<[Expr; 2]> {
        let firsts =
            batches.iter().map(|rows| Ok(self.columns(rows)?.remove(0))).collect::<anyhow::Result<Vec<_>>>()?;
        let (mut least, mut most) =
            (MinAccumulator::try_new(firsts[0].data_type())?, MaxAccumulator::try_new(firsts[0].data_type())?);
        for values in firsts.chunks(1) {
            least.update_batch(values)?;
            most.update_batch(values)?;
        }
        Ok([ident(&self.names[0]).gt_eq(lit(least.evaluate()?)), ident(&self.names[0]).lt_eq(lit(most.evaluate()?))])
    }
}

impl Keys {
    /// The table's newest row for each key of `wanted` that it has. `projection` must include the key.
    pub async fn find(
        &mut self,
        (table, key): (&Arc<Table>, &Encoder),
        wanted: &[RecordBatch],
        projection: Vec<usize>,
    ) -> anyhow::Result<Vec<RecordBatch>> {
        let mut found = Vec::new();
        if table.data_files().is_empty() || wanted.iter().all(|rows| rows.num_rows() == 0) {
            return Ok(found);
        }
        let range = key.range_of(wanted)?;
        self.catch_up(table, key, &range).await?;
        let encoded: Vec<_> = wanted.iter().map(|rows| key.encode(rows)).collect::<Result<_, _>>()?;
        let mut sought =
            HashSet::from_iter(encoded.iter().flatten().map(|it| it.data()).filter(|it| self.may_have(it)));
        if sought.is_empty() {
            return Ok(found);
        }
        let mut batches = Scan::plan(table, None, &range)?.newest_first(Some(projection))?;
        while !sought.is_empty()
            && let Some(batch) = batches.try_next().await?
        {
            let is_sought =
                BooleanArray::from_iter(key.encode(&batch)?.iter().map(|it| Some(sought.remove(it.data()))));
            if is_sought.true_count() > 0 {
                found.push(filter_record_batch(&batch, &is_sought)?);
            }
        }
        Ok(found)
    }

    /// After a commit of ours to `table`, which added no other keys than these.
    pub fn note_commit(
        &mut self,
        (table, key): (&Table, &Encoder),
        added: &[RecordBatch],
        (files, snapshots): (&[String], &[i64]),
    ) -> anyhow::Result<()> {
        self.turn_to(table, key);
        added.iter().try_for_each(|rows| self.add(key, rows))?;
        self.files.extend(files.iter().cloned());
        self.complete.iter_mut().for_each(|(_, own)| own.extend(snapshots));
        Ok(())
    }

    async fn catch_up(&mut self, table: &Arc<Table>, key: &Encoder, range: &[Expr]) -> anyhow::Result<()> {
        self.turn_to(table, key);
        let locations = || table.data_files().iter().map(|file| file.location());
        // A compaction makes new files, and no new keys.
        let has_all = |(id, own): &(i64, Vec<i64>)| {
            table.edits_since(*id).is_some_and(|all| all.iter().all(|it| own.contains(it)))
        };
        let mut unknown = table.data_files().to_vec();
        unknown.retain(|file| !self.files.contains(file.location()));
        if !unknown.is_empty() && !self.complete.as_ref().is_some_and(has_all) {
            unknown = Scan::plan(table, None, range)?.files;
            unknown.retain(|file| !self.files.contains(file.location()));
            let projection = key.names.iter().map(|name| table.schema().index_of(name)).collect::<Result<_, _>>()?;
            // With the deleted rows, which a rollback may bring back.
            let mut batches =
                Scan::plan(&table.stored_in(unknown.clone()), None, &[])?.newest_first(Some(projection))?;
            while let Some(batch) = batches.try_next().await? {
                self.add(key, &batch)?;
            }
        }
        self.files.extend(unknown.iter().map(|file| file.location().into()));
        self.complete =
            table.snapshot_id().filter(|_| locations().all(|it| self.files.contains(it))).map(|id| (id, Vec::new()));
        if self.files.len() > 2 * table.data_files().len() {
            self.files = locations().filter(|it| self.files.contains(*it)).map(String::from).collect();
        }
        Ok(())
    }

    fn turn_to(&mut self, table: &Table, key: &Encoder) {
        let of = (table.uuid(), key.names.iter().filter_map(|name| Some(table.column(name)?.field_id)).collect());
        if self.of != of {
            *self = Self { of, ..Self::default() };
        }
    }

    fn add(&mut self, key: &Encoder, rows: &RecordBatch) -> anyhow::Result<()> {
        for row in &key.encode(rows)? {
            let print = self.hasher.hash_one(row.data());
            if self.first.len() < SHARDS {
                self.first.insert(print);
            } else {
                self.shards.resize_with(SHARDS, HashSet::default);
                self.shards[(print >> 48) as usize].insert(print as u32);
            }
        }
        Ok(())
    }

    fn may_have(&self, key: &[u8]) -> bool {
        let print = self.hasher.hash_one(key);
        self.first.contains(&print)
            || self.shards.get((print >> 48) as usize).is_some_and(|it| it.contains(&(print as u32)))
    }
}
