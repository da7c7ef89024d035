//! A session's temporary tables. They are a value, so a savepoint is a copy and a rollback puts the copy back.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::{BooleanArray, RecordBatch, UInt64Array};
use arrow::compute::{concat_batches, filter_record_batch, take_record_batch};
use arrow::error::ArrowError;
use bytesize::ByteSize;
use datafusion::common::ScalarValue;
use icepilot_lake::NewColumn;
use icepilot_sql::catalog::PG_TEMP;
use icepilot_sql::{Ddl, Name, Named, OnCommit, SearchPath, TemporaryTable, Write};
use icepilot_types::{QueryError, SqlState};

const MAX_TABLES: usize = 1000;
const MAX_SESSION_BYTES: usize = 256 << 20;
const MAX_SERVER_BYTES: usize = 1 << 30;
/// Rows that come a few at a time are gathered into chunks of about this size.
const SMALL_CHUNK_BYTES: usize = 32 << 10;
/// Roughly what the definition of a column takes, without its texts.
const COLUMN_BYTES: usize = 512;

static SERVER_BYTES: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Default)]
pub struct Temporaries {
    tables: Arc<BTreeMap<String, Temporary>>,
    /// Of every charge that is alive, those that only a savepoint holds included.
    session_bytes: Arc<AtomicUsize>,
}

#[derive(Clone)]
pub(super) struct Temporary {
    pub table: Arc<TemporaryTable>,
    on_commit: OnCommit,
    chunks: Vec<Arc<Chunk>>,
    /// For its columns, whose defaults and comments can be large.
    definition: Arc<Charge>,
}

struct Chunk {
    rows: RecordBatch,
    charge: Charge,
}

/// Counts against the limits for as long as it lives.
struct Charge {
    bytes: usize,
    session_bytes: Arc<AtomicUsize>,
}

/// The names of the temporary tables, as they will be after the statements that it was shown.
pub(super) struct TemporaryNames(BTreeSet<String>);

impl Temporaries {
    pub(super) fn get(&self, name: &str) -> Option<&Temporary> {
        self.tables.get(name)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&String, &Temporary)> {
        self.tables.iter()
    }

    pub(super) fn names(&self) -> TemporaryNames {
        TemporaryNames(self.tables.keys().cloned().collect())
    }

    /// Whether `write` changes temporary tables and nothing else.
    pub(super) fn are_all_changed_by(&self, write: &Write) -> bool {
        changes_only(write, |name| self.tables.contains_key(name))
    }

    /// An empty table that is not among them yet.
    pub(super) fn blank(&self, table: TemporaryTable, on_commit: OnCommit) -> Result<Temporary, QueryError> {
        if self.tables.len() == MAX_TABLES {
            let message = format!("a session can have at most {MAX_TABLES} temporary tables");
            return Err(SqlState::ProgramLimitExceeded.error(message));
        }
        let weight = |column: &NewColumn| {
            let default = column.default.as_ref().map_or(0, ScalarValue::size);
            COLUMN_BYTES + 2 * column.name.len() + default + column.comment.as_ref().map_or(0, String::len)
        };
        let definition = Charge::new(table.columns.iter().map(weight).sum(), &self.session_bytes)?.into();
        Ok(Temporary { table: table.into(), on_commit, chunks: Vec::new(), definition })
    }

    pub(super) fn insert(&mut self, name: &str, table: Temporary) {
        Arc::make_mut(&mut self.tables).insert(name.into(), table);
    }

    pub(super) fn remove(&mut self, name: &str) -> Option<Temporary> {
        Arc::make_mut(&mut self.tables).remove(name)
    }

    pub(super) fn clear(&mut self) {
        self.tables = Arc::default();
    }

    /// As they are once a transaction has committed.
    pub(super) fn committed(mut self) -> Self {
        if self.tables.values().any(|table| table.on_commit != OnCommit::PreserveRows) {
            let tables = Arc::make_mut(&mut self.tables);
            tables.retain(|_, table| table.on_commit != OnCommit::Drop);
            tables.values_mut().filter(|table| table.on_commit == OnCommit::DeleteRows).for_each(Temporary::truncate);
        }
        self
    }
}

impl TemporaryNames {
    /// As [`Temporaries::are_all_changed_by`], for a statement that has yet to run.
    pub fn foresee(&mut self, write: &Write) -> bool {
        let is_temporary = changes_only(write, |name| self.0.contains(name));
        match write {
            Write::CreateTable(create) if is_temporary => self.0.extend(create.name.last().cloned()),
            Write::Define(Ddl::DropTable { names, .. }) if is_temporary => {
                self.0.retain(|own| names.iter().all(|dropped| dropped.last() != Some(own)));
            }
            _ => {}
        }
        is_temporary
    }
}

impl Temporary {
    pub fn named(&self) -> Named {
        Named::Temporary {
            table: self.table.clone(),
            rows: self.chunks.iter().map(|chunk| chunk.rows.clone()).collect(),
        }
    }

    pub fn row_count(&self) -> usize {
        self.chunks.iter().map(|chunk| chunk.rows.num_rows()).sum()
    }

    pub fn bytes(&self) -> usize {
        self.chunks.iter().map(|chunk| chunk.charge.bytes).sum()
    }

    pub fn truncate(&mut self) {
        self.chunks.clear();
    }

    /// `rows` have the table's schema.
    pub fn append(&mut self, rows: &RecordBatch) -> Result<(), QueryError> {
        if rows.num_rows() == 0 {
            return Ok(());
        }
        let rows = match self.chunks.pop_if(|last| last.charge.bytes < SMALL_CHUNK_BYTES) {
            Some(last) => concat_batches(&self.table.schema, [&last.rows, rows]),
            // A copy, since a slice would keep the whole of its source in memory.
            None => take_record_batch(rows, &UInt64Array::from_iter_values(0..rows.num_rows() as u64)),
        };
        self.push(rows.map_err(internal)?)
    }

    /// `removed` says for each of the first rows whether it goes.
    pub fn remove(&mut self, mut removed: impl Iterator<Item = bool>) -> Result<(), QueryError> {
        for chunk in std::mem::take(&mut self.chunks) {
            let kept: Vec<_> = (0..chunk.rows.num_rows()).map(|_| !removed.next().unwrap_or(false)).collect();
            if !kept.contains(&false) {
                self.chunks.push(chunk);
            } else if kept.contains(&true) {
                self.push(filter_record_batch(&chunk.rows, &BooleanArray::from(kept)).map_err(internal)?)?;
            }
        }
        Ok(())
    }

    fn push(&mut self, rows: RecordBatch) -> Result<(), QueryError> {
        let charge = Charge::new(rows.get_array_memory_size(), &self.definition.session_bytes)?;
        self.chunks.push(Arc::new(Chunk { rows, charge }));
        Ok(())
    }
}

impl Charge {
    fn new(bytes: usize, session_bytes: &Arc<AtomicUsize>) -> Result<Self, QueryError> {
        let [in_session, in_server] =
            [session_bytes.as_ref(), &SERVER_BYTES].map(|total| total.fetch_add(bytes, Ordering::Relaxed) + bytes);
        let charge = Self { bytes, session_bytes: session_bytes.clone() };
        let (whose, limit) = match () {
            () if in_session > MAX_SESSION_BYTES => ("a session", MAX_SESSION_BYTES),
            () if in_server > MAX_SERVER_BYTES => ("all sessions", MAX_SERVER_BYTES),
            () => return Ok(charge),
        };
        let message = format!("the temporary tables of {whose} can hold at most {}", ByteSize(limit as u64));
        Err(SqlState::ConfigurationLimitExceeded.error(message).with_hint("Drop some, or use a table of the lake."))
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.session_bytes.fetch_sub(self.bytes, Ordering::Relaxed);
        SERVER_BYTES.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

fn changes_only(write: &Write, exists: impl Fn(&str) -> bool) -> bool {
    let is_stated = |name: &Name| {
        SearchPath { catalog: "", namespaces: &[] }.stated(name).iter().any(|name| name.namespace == PG_TEMP)
    };
    let is_temporary = |name: &Name| is_stated(name) || matches!(&name[..], [table] if exists(table));
    match write {
        Write::CreateTable(create) => is_stated(&create.name),
        Write::Rows { table, .. } => is_temporary(table),
        Write::Copy(copy) => is_temporary(&copy.table),
        Write::Truncate(names) | Write::Define(Ddl::DropTable { names, .. }) => names.iter().all(is_temporary),
        Write::Define(_) | Write::Call(_) | Write::Unsupported(_) => false,
    }
}

pub(super) fn internal(cause: ArrowError) -> QueryError {
    icepilot_sql::from_datafusion(&cause.into())
}
