//! The table that rows go to. A new one, and its namespace, outlast only a commit.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{anyhow, bail};
use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use futures::{Stream, TryStreamExt};
use icepilot_lake::{Command, Commit, Definition, Edit, FileLayout, Lake, LakeError, Table, TableName, write_edits};

/// Creates a table with `columns`, and has `fill` commit to it. If that fails, a namespace made for it is dropped.
pub async fn create<T>(
    lake: &Lake,
    name: &TableName,
    columns: &Schema,
    fill: impl AsyncFnOnce(Arc<Table>) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let catalog = lake.catalog(&name.catalog)?;
    let made_namespace = !catalog.has_namespace(&name.namespace).await?
        && match catalog.create_namespace(&name.namespace, HashMap::new()).await {
            Err(LakeError::NamespaceExists(_)) => false,
            outcome => outcome.map(|()| true)?,
        };
    let outcome = async { fill(lake.define(name, &Definition::of(columns)).await?).await }.await;
    if made_namespace && outcome.as_ref().is_err_and(|error| !error.is::<OutcomeUnknown>()) {
        match catalog.drop_namespace(&name.namespace).await {
            // Another writer has come to use it.
            Ok(()) | Err(LakeError::NamespaceNotEmpty(_)) => {}
            Err(error) => tracing::warn!("could not drop the empty schema \"{}\" again: {error}", name.namespace),
        }
    }
    outcome
}

/// Adds `rows`, which have the table's columns in order, in one commit. Returns how many there were.
pub async fn append(
    lake: &Lake,
    table: &Arc<Table>,
    layout: FileLayout,
    rows: impl Stream<Item = anyhow::Result<RecordBatch>> + Send,
) -> anyhow::Result<u64> {
    let mut count = 0;
    let edits = rows.map_ok(|rows| {
        count += rows.num_rows() as u64;
        Edit::Insert { rows, row_ids: None }
    });
    let change = write_edits(table, Command::Insert, layout, edits).await?;
    match lake.commit(std::slice::from_ref(&change)).await {
        Commit::Applied(_) => Ok(count),
        Commit::Rejected(conflict) => {
            change.discard().await;
            bail!("nothing was imported: {conflict}")
        }
        Commit::Unknown(cause) => Err(anyhow!("{cause}").context(OutcomeUnknown(table.name().clone()))),
    }
}

#[derive(Debug)]
struct OutcomeUnknown(TableName);

impl std::fmt::Display for OutcomeUnknown {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the commit may or may not have been applied, so check {} before trying again", self.0)
    }
}
