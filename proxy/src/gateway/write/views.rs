//! Creating, replacing and dropping views.

use std::collections::BTreeSet;

use icepilot_access::Operation;
use icepilot_lake::{CommitFailure, LakeError, TableName};
use icepilot_sql::{CreateView, Name, Named, Parameters, define_view, from_lake, view_cycle};
use icepilot_store::Origin;
use icepilot_types::{QueryError, SqlState};

use super::staged::{lost_race, outcome_unknown};
use crate::gateway::request::Request;

impl Request {
    pub(super) async fn create_view(&self, create: &CreateView) -> Result<(), QueryError> {
        let (lake, name) = (&self.shared.lake, self.new_name(&create.name).await?);
        let replaced = lake.latest_view(&name).await.map_err(|error| from_lake(&error))?;
        let is_table = replaced.is_none() && self.is_table(&name).await?;
        match (is_table || replaced.is_some(), create) {
            (true, CreateView { if_not_exists: true, .. }) => return Ok(()),
            (true, CreateView { or_replace: false, .. }) => return Err(from_lake(&LakeError::TableExists(name))),
            _ if is_table => return Err(not_a_view(&name)),
            _ => {}
        }
        let operation = if replaced.is_some() { Operation::Alter } else { Operation::Create };
        self.warden().may(operation, &name)?;
        let mut resolved = self.resolve(&create.query).await?;
        // It is read with its reader's rights, and a reader without the mask may copy its rows to where its author can see.
        for (beneath, named) in &resolved.tables {
            if let Named::Iceberg(table) = named {
                self.warden().may(Operation::Select, beneath)?;
                self.warden().check_unrestricted(beneath, Some(table.outline()))?;
            }
        }
        if let Some(itself) = resolved.tables.get_mut(&name) {
            *itself = Named::Unusable(view_cycle(&name));
        }
        let bound = self.bind_resolved(&create.query, &resolved, Parameters::Values(&[])).await?;
        let definition = define_view(create, &name, &bound.columns, &resolved.tables, self.search_path())?;
        let columns: Vec<_> = definition.columns.iter().map(|column| column.name.clone()).collect();
        self.clear("CREATE VIEW", &[(operation, name.to_string())]).await?;
        self.ensure_public(&name).await?;
        lake.define_view(&name, definition, replaced.as_deref()).await.map_err(|failure| match failure {
            CommitFailure::Stale(cause) => lost_race(&cause),
            CommitFailure::Refused(cause) => from_lake(&cause),
            CommitFailure::Unknown(cause) => outcome_unknown(&cause),
        })?;
        if let Ok(query) = self.warden().apply(bound).await {
            self.note_lineage(&query, (&name, &columns), Origin::View).await;
        }
        Ok(())
    }

    pub(super) async fn drop_views(&self, names: &[Name], if_exists: bool) -> Result<(), QueryError> {
        let mut views = BTreeSet::new();
        for name in names {
            match self.existing_view(name).await {
                Err(error) if if_exists && error.state == SqlState::UndefinedTable => {}
                found => views.extend([found?]),
            }
        }
        if !views.is_empty() {
            self.clear("DROP VIEW", &self.may_drop(&views).await?).await?;
        }
        self.drop_all_views(&views).await
    }

    pub(super) async fn drop_all_views(&self, views: &BTreeSet<TableName>) -> Result<(), QueryError> {
        for view in views {
            match self.shared.lake.views(&view.catalog).map_err(|error| from_lake(&error))?.drop_view(view).await {
                Ok(()) | Err(LakeError::NoSuchTable(_)) => self.move_lineage(view, None).await,
                Err(error) => return Err(from_lake(&error)),
            }
        }
        Ok(())
    }

    async fn existing_view(&self, name: &Name) -> Result<TableName, QueryError> {
        let (candidates, otherwise) = self.changeable(name);
        for candidate in candidates {
            if self.is_view(&candidate).await? {
                return Ok(candidate);
            }
            if self.is_table(&candidate).await? {
                return Err(not_a_view(&candidate));
            }
        }
        Err(otherwise)
    }
}

fn not_a_view(name: &TableName) -> QueryError {
    SqlState::WrongObjectType.error(format!("\"{}.{}\" is not a view", name.namespace, name.table))
}
