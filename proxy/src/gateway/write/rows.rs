//! The writes that a transaction can hold: from a statement to files, and the changes that would commit them.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use futures::{Stream, TryStreamExt, stream};
use icepilot_lake::{Change, Command, Edit, FileLayout, LakeError, Table, TableName, write_edits};
use icepilot_protocols::{Reply, Rows};
use icepilot_router::{BatchStream, Slot};
use icepilot_sql::{
    BoundCopy, CopyFrom, CreateTable, Name, Named, Query, Write, bind_definition, command_name, edits, from_lake,
};
use icepilot_types::{QueryError, SqlState};

use super::{Staged, Written};
use crate::gateway::record::Recorder;
use crate::gateway::request::Request;
use crate::gateway::session::unsupported;

/// Lets the lake's writer fail with the errors of its input as well as with its own.
struct Failure(QueryError);

impl From<LakeError> for Failure {
    fn from(error: LakeError) -> Self {
        Self(from_lake(&error))
    }
}

impl Request {
    pub(super) async fn stage(
        &self,
        write: &Write,
        parameters: &[ArrayRef],
        copied: Option<Rows>,
        recorder: &mut Recorder,
    ) -> Result<Written, QueryError> {
        let changed = |command, (change, rows)| (Reply::Changed { command, rows }, Staged::of(vec![change]));
        Ok(match (write, copied) {
            (Write::Rows { command, table, query }, _) => {
                changed(command_name(*command), self.change_rows(*command, table, query, parameters, recorder).await?)
            }
            (Write::Copy(copy), Some(rows)) => {
                let table = self.writable(&copy.table).await?;
                let copy = BoundCopy::new(copy, table.name(), &Named::Iceberg(table.clone()))?;
                changed("COPY", write_rows(&table, Command::Insert, rows, |batch| Ok(vec![copy.edit(&batch)?])).await?)
            }
            (Write::Truncate(names), _) => {
                let mut changes = HashMap::new();
                for name in names {
                    let table = self.writable(name).await?;
                    changes.insert(table.name().clone(), Change::truncate(&table));
                }
                (Reply::Done("TRUNCATE TABLE"), Staged::of(changes.into_values().collect()))
            }
            (Write::CreateTable(create), _) => match self.create(create, parameters, recorder).await? {
                Some((change, Some(rows))) => changed("SELECT", (change, rows)),
                created => {
                    (Reply::Done("CREATE TABLE"), Staged::of(created.into_iter().map(|(change, _)| change).collect()))
                }
            },
            (other, _) => return Err(unsupported(other.command())),
        })
    }

    /// What the client of a `COPY` is to send.
    pub async fn copy_columns(&self, copy: &CopyFrom) -> Result<SchemaRef, QueryError> {
        let (name, table) = match self.is_temporary(&Write::Copy(copy.clone())) {
            true => self.temporary(&copy.table).map(|(name, table)| (name, table.named()))?,
            false => self.writable(&copy.table).await.map(|table| (table.name().clone(), Named::Iceberg(table)))?,
        };
        Ok(BoundCopy::new(copy, &name, &table)?.columns)
    }

    /// The columns of a new table's query, if it has one, and its rows, if they are wanted.
    pub(super) async fn selected(
        &self,
        create: &CreateTable,
        parameters: &[ArrayRef],
        recorder: &mut Recorder,
    ) -> Result<(Option<SchemaRef>, Option<(BatchStream, Slot<'_>)>), QueryError> {
        Ok(match &create.query {
            None => (None, None),
            Some(query) if create.is_empty => (Some(self.route(query, parameters).await?.0.columns), None),
            Some(query) => {
                let (query, batches, slot) = self.open(query, parameters, recorder).await?;
                (Some(query.columns.clone()), Some((batches, slot)))
            }
        })
    }

    pub(super) async fn writable(&self, name: &Name) -> Result<Arc<Table>, QueryError> {
        let table = self.target(name).await?;
        self.check_one_catalog(table.name())?;
        self.identity.group.guards.check_unmasked(table.name())?;
        Ok(table)
    }

    async fn change_rows(
        &self,
        command: Command,
        name: &Name,
        query: &Query,
        parameters: &[ArrayRef],
        recorder: &mut Recorder,
    ) -> Result<(Change, u64), QueryError> {
        let table = self.writable(name).await?;
        let (query, batches, _slot) = self.open(query, parameters, recorder).await?;
        let (change, rows) = write_rows(&table, command, batches, |batch| edits(command, batch)).await?;
        let scans = query.estimate.scans.iter().map(|estimate| estimate.scan.clone());
        Ok((change.having_read(scans.filter(|scan| scan.table.name() == table.name()).collect()), rows))
    }

    /// With the number of rows selected, if any were. `None` if the table exists and that is allowed.
    async fn create(
        &self,
        create: &CreateTable,
        parameters: &[ArrayRef],
        recorder: &mut Recorder,
    ) -> Result<Option<(Change, Option<u64>)>, QueryError> {
        let (lake, name) = (&self.shared.lake, self.new_name(&create.name).await?);
        self.check_one_catalog(&name)?;
        self.identity.group.guards.check_unmasked(&name)?;
        let table = self.view.target(lake, &name).await.map_err(|error| from_lake(&error))?;
        match table.is_some() || self.is_view(&name).await? {
            true if create.if_not_exists => return Ok(None),
            true => return Err(from_lake(&LakeError::TableExists(name))),
            false => {}
        }
        let (selected, running) = self.selected(create, parameters, recorder).await?;
        let definition = self.without_tables(|context| bind_definition(create, selected.as_deref(), context))?;
        self.check_properties(definition.properties.keys())?;
        let table = lake.define(&name, &definition).await.map_err(|error| from_lake(&error))?;
        let Some((batches, _slot)) = running else { return Ok(Some((Change::nothing(&table), None))) };
        let (change, rows) =
            write_rows(&table, Command::Insert, batches, |batch| edits(Command::Insert, batch)).await?;
        Ok(Some((change, Some(rows))))
    }

    fn check_one_catalog(&self, table: &TableName) -> Result<(), QueryError> {
        match self.view.written_catalog().filter(|written| *written != table.catalog) {
            Some(written) => Err(SqlState::FeatureNotSupported
                .error(format!("a transaction that wrote to catalog \"{written}\" cannot write to \"{table}\""))
                .with_hint("A commit is atomic within one catalog.")),
            None => Ok(()),
        }
    }
}

/// Also returns how many rows there were.
async fn write_rows(
    table: &Arc<Table>,
    command: Command,
    batches: impl Stream<Item = Result<RecordBatch, QueryError>> + Send,
    edits_of: impl Fn(RecordBatch) -> Result<Vec<Edit>, QueryError> + Send + Sync,
) -> Result<(Change, u64), QueryError> {
    let rows = AtomicU64::new(0);
    let edits = batches.and_then(|batch| {
        rows.fetch_add(batch.num_rows() as u64, Ordering::Relaxed);
        std::future::ready(edits_of(batch).map(|edits| stream::iter(edits.into_iter().map(Ok::<_, QueryError>))))
    });
    let edits: futures::stream::BoxStream<_> = Box::pin(edits.try_flatten().map_err(Failure));
    let change = write_edits(table, command, FileLayout::of(table), edits).await.map_err(|Failure(error)| error)?;
    Ok((change, rows.into_inner()))
}
