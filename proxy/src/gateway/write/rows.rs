//! The writes that a transaction can hold: from a statement to files, and the changes that would commit them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::{Stream, TryStreamExt, stream};
use icepilot_access::Operation;
use icepilot_lake::{Change, Command, Edit, FileLayout, LakeError, Table, TableName, Writing, write_edits};
use icepilot_protocols::{Reply, Rows};
use icepilot_sql::{BoundCopy, CopyFrom, Name, Named, Query, Write, command_name, edits, from_lake};
use icepilot_types::{QueryError, SqlState};

use super::{Staged, Written};
use crate::gateway::record::Recorder;
use crate::gateway::request::Request;
use crate::gateway::session::unsupported;
use crate::gateway::stream::crashed;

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
        copied: Option<Rows>,
        recorder: &mut Recorder,
    ) -> Result<Written, QueryError> {
        let changed = |command, (change, rows)| (Reply::Changed { command, rows }, Staged::of(vec![change]));
        Ok(match (write, copied) {
            (Write::Rows { command, table, query }, _) => {
                changed(command_name(*command), self.change_rows(*command, table, query, recorder).await?)
            }
            (Write::Copy(copy), Some(rows)) => {
                let (table, copy) = self.copy_target(copy).await?;
                changed("COPY", write_rows(&table, Command::Insert, rows, |batch| Ok(vec![copy.edit(&batch)?])).await?)
            }
            (Write::Truncate(names), _) => (Reply::Done("TRUNCATE TABLE"), Staged::of(self.truncate(names).await?)),
            (Write::CreateTable(create), _) => match self.create(create, recorder).await? {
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
        if self.is_temporary(&Write::Copy(copy.clone())) {
            let (name, table) = self.temporary(&copy.table)?;
            return Ok(BoundCopy::new(copy, &name, &table.named())?.columns);
        }
        Ok(self.copy_target(copy).await?.1.columns)
    }

    /// It checks no permission: each kind of statement needs its own.
    pub async fn writable(&self, name: &Name) -> Result<Arc<Table>, QueryError> {
        let table = self.target(name).await?;
        self.check_one_catalog(table.name())?;
        Ok(table.writing(self.writing()))
    }

    pub fn writing(&self) -> Writing {
        let (operation_id, user) = (self.docket.operation_id.get().cloned(), Some(self.identity.user().into()));
        Writing { operation_id, user, ..Writing::default() }
    }

    async fn copy_target(&self, copy: &CopyFrom) -> Result<(Arc<Table>, BoundCopy), QueryError> {
        let (table, warden) = (self.writable(&copy.table).await?, self.warden());
        warden.may(Operation::Insert, table.name())?;
        let copy = BoundCopy::new(copy, table.name(), &Named::Iceberg(table.clone()))?;
        let field_ids: Vec<_> = copy.positions.iter().map(|at| table.columns()[*at].field_id).collect();
        warden.may_write(Operation::Insert, &table, &field_ids)?;
        warden.check_unfiltered(table.name())?;
        self.await_approval("COPY", &[(Operation::Insert, table.name().to_string())], None).await?;
        Ok((table, copy))
    }

    pub(super) async fn truncate(&self, names: &[Name]) -> Result<Vec<Change>, QueryError> {
        let mut changes = BTreeMap::new();
        for name in names {
            let table = self.writable(name).await?;
            self.warden().may_write(Operation::Delete, &table, &[])?;
            self.warden().check_unfiltered(table.name())?;
            changes.insert(table.name().to_string(), Change::truncate(&table));
        }
        let acts: Vec<_> = changes.keys().map(|name| (Operation::Delete, name.clone())).collect();
        self.await_approval_of_tables("TRUNCATE TABLE", &acts).await?;
        Ok(changes.into_values().collect())
    }

    async fn change_rows(
        &self,
        command: Command,
        name: &Name,
        query: &Query,
        recorder: &mut Recorder,
    ) -> Result<(Change, u64), QueryError> {
        let table = self.writable(name).await?;
        let (query, batches, _slot) = self.open((command_name(command), &[]), query, recorder).await?;
        // The guards have judged the table that the binder found, and no other may be written.
        let writes = query.writes.as_ref().filter(|writes| writes.table.name() == table.name()).ok_or_else(crashed)?;
        let (change, rows) =
            write_rows(&table, command, batches, |batch| edits(command, writes.checked(batch)?)).await?;
        self.note_writing(&query, &table).await;
        let scans = query.estimate.scans.iter().map(|estimate| estimate.scan.clone());
        Ok((change.having_read(scans.filter(|scan| scan.table.name() == table.name()).collect()), rows))
    }

    pub(super) fn check_one_catalog(&self, table: &TableName) -> Result<(), QueryError> {
        match self.view.written_catalog().filter(|written| *written != table.catalog) {
            Some(written) => Err(SqlState::FeatureNotSupported
                .error(format!("a transaction that wrote to catalog \"{written}\" cannot write to \"{table}\""))
                .with_hint("A commit is atomic within one catalog.")),
            None => Ok(()),
        }
    }
}

/// Also returns how many rows there were.
pub(super) async fn write_rows(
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
