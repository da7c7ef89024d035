//! Tidying up after operations and statements whose process died.

use chrono::Utc;
use icepilot_lake::{LakeError, Table, TableName};
use icepilot_store::{Operation, OperationKind, OperationStatus, Outcome, Statement};

use super::{Run, Runner};
use crate::{Control, MaintenanceError, jobs};

impl Runner {
    /// One whose catalog or storage is down is left for a later call.
    pub async fn recover(&self) -> Result<(), MaintenanceError> {
        let operations = self.store.abandoned_operations(Utc::now()).await?;
        for operation in operations.into_iter().filter(|it| self.is_ours(&(&it.proposal.table).into())) {
            let outcome = match self.tidy_after(&operation).await {
                Ok(outcome) => outcome,
                Err(MaintenanceError::Lake(LakeError::Catalog { .. } | LakeError::Storage { .. })) => continue,
                Err(error) => Outcome { error: Some(error.to_string()), ..OperationStatus::Interrupted.into() },
            };
            let status: &str = outcome.status.into();
            tracing::warn!(table = operation.table_name(), "operation {} was cut short, and is {status}", operation.id);
            self.store.finish_operation(operation.id, &outcome, Utc::now()).await?;
        }
        let statements = self.store.abandoned_statements().await?;
        for (id, statement) in statements.into_iter().filter(|(_, it)| self.is_ours(&(&it.table).into())) {
            match self.delete_files_of(&statement).await {
                Err(MaintenanceError::Lake(LakeError::Catalog { .. } | LakeError::Storage { .. })) => {}
                // Whatever else stays behind is an orphan.
                _ => self.store.end_statements(&[id]).await?,
            }
        }
        Ok(())
    }

    async fn delete_files_of(&self, statement: &Statement) -> Result<(), MaintenanceError> {
        if !statement.is_committing {
            let [catalog, namespace, name] = &statement.table;
            let table = self.latest(&TableName::new(catalog, namespace, name)).await?;
            for location in self.leftovers(&table, &statement.operation_id).await? {
                table.storage().delete(&location).await?;
            }
        }
        Ok(())
    }

    async fn tidy_after(&self, operation: &Operation) -> Result<Outcome, MaintenanceError> {
        let [catalog, namespace, name] = operation.proposal.table.clone();
        let (table, control) = (self.latest(&TableName::new(catalog, namespace, name)).await?, Control::default());
        if operation.proposal.table_uuid.as_ref().is_some_and(|uuid| *uuid != table.uuid()) {
            // Its files may be live in the table that had this name.
            let error = Some("another table has its name by now".into());
            return Ok(Outcome { error, ..OperationStatus::Unknown.into() });
        }
        let run = Run::new(self, operation.id, &control);
        let id = operation.operation_id.as_deref().filter(|id| !id.is_empty());
        let has_committed = match (operation.proposal.kind, &operation.proposal.metadata_location, id) {
            (OperationKind::Expire, Some(planned_on), _) => {
                jobs::finish_expiry(&run, &table.earlier_version(planned_on).await?, &table).await?.is_some()
            }
            (.., Some(id)) => {
                // A commit that was on its way may yet arrive.
                if !operation.is_committing {
                    run.delete(&table, self.leftovers(&table, id).await?).await?;
                }
                jobs::drop_branch(self, table.name(), id).await;
                table.has_commit_of(id)
            }
            _ => false,
        };
        Ok(match (has_committed, operation.is_committing) {
            (true, _) => Outcome { after: Some(jobs::layout(&table)), ..OperationStatus::Succeeded.into() },
            (false, true) => OperationStatus::Unknown.into(),
            (false, false) => OperationStatus::Interrupted.into(),
        })
    }

    /// The files that an operation wrote, and that the table doesn't reach.
    async fn leftovers(&self, table: &Table, operation_id: &str) -> Result<Vec<String>, MaintenanceError> {
        let name = |location: &str| location.rsplit('/').next().unwrap_or(location).to_owned();
        let mut written = Vec::new();
        for folder in [table.data_folder(), table.metadata_folder()?] {
            let listed = table.storage().list(&folder).await?.into_iter().map(|file| file.location);
            written.extend(listed.filter(|location| name(location).contains(operation_id)));
        }
        if !written.is_empty() {
            // By name, which is unique here, whatever the spelling of the folder.
            let reach = self.lake.reach(table.name(), &table.version()).await?;
            let reached: std::collections::HashSet<_> = reach.keys().map(|location| name(location)).collect();
            written.retain(|location| !reached.contains(&name(location)));
        }
        Ok(written)
    }
}
