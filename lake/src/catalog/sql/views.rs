//! Views, as Iceberg's JDBC catalog keeps them: rows among the tables', whose `iceberg_type` is `VIEW`.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use iceberg::ViewUpdate;
use iceberg::spec::{ViewFormatVersion, ViewMetadata, ViewMetadataBuilder};

use super::database::{Statement, Transacted};
use super::namespaces::folder_name;
use super::{CommitFailure, SqlCatalog, check_length, check_name, check_place};
use crate::view::invalid;
use crate::{LakeError, TableName, View, ViewCommit, ViewCreation, Views};

#[async_trait]
impl Views for SqlCatalog {
    async fn load_view(&self, name: &TableName, max_age: Duration) -> Result<Option<Arc<View>>, LakeError> {
        let entries = self.rows.entries(max_age).await?;
        let Some(location) = entries.views.get(name) else { return Ok(None) };
        let read = async {
            let metadata = self.storage.read_json(location).await?;
            Ok::<_, LakeError>(Arc::new(View { name: name.clone(), metadata_location: location.clone(), metadata }))
        };
        Ok(Some(self.view_files.try_get_with((name.clone(), location.clone()), Box::pin(read)).await?))
    }

    /// Its folder is new, so that the upkeep of no table takes its files for orphans.
    async fn create_view(&self, name: &TableName, creation: ViewCreation) -> Result<Arc<View>, CommitFailure> {
        check_name(&name.table)?;
        let folder = self.namespace_properties(&name.namespace).await?.remove("location");
        let folder = folder.unwrap_or_else(|| self.default_location(&name.namespace));
        self.check_layout().await?;
        let stem: String = folder_name(&name.table).chars().take(40).collect();
        let location = format!("{}/{stem}-{}", folder.trim_end_matches('/'), uuid::Uuid::new_v4().simple());
        let ViewCreation { schema, version, properties } = creation;
        let built = ViewMetadataBuilder::new(location, schema, version, ViewFormatVersion::V1, properties);
        let built = built.and_then(ViewMetadataBuilder::build).map_err(|cause| invalid(name, cause.message()))?;
        self.swap_view(name, None, built.metadata).await?.ok_or_else(|| LakeError::TableExists(name.clone()).into())
    }

    async fn commit_view(&self, name: &TableName, commit: ViewCommit) -> Result<Arc<View>, CommitFailure> {
        let base = self.load_view(name, Duration::ZERO).await?.ok_or_else(|| LakeError::NoSuchTable(name.clone()))?;
        let stale = || CommitFailure::Stale(format!("view \"{name}\" was changed meanwhile"));
        if commit.uuid.is_some_and(|uuid| uuid != base.metadata.uuid()) {
            return Err(stale());
        }
        let next = commit.updates.into_iter().try_fold(base.metadata.clone().into_builder(), updated);
        let next = next.and_then(ViewMetadataBuilder::build).map_err(|cause| invalid(name, cause.message()))?.metadata;
        if (next.location(), next.uuid()) != (base.metadata.location(), base.metadata.uuid()) {
            return Err(invalid(name, "its location and its uuid cannot change").into());
        }
        self.swap_view(name, Some(&base.metadata_location), next).await?.ok_or_else(stale)
    }

    async fn drop_view(&self, name: &TableName) -> Result<(), LakeError> {
        self.require_view(name).await?;
        let sql = "DELETE FROM iceberg_tables
                   WHERE catalog_name = $1 AND table_namespace = $2 AND table_name = $3 AND iceberg_type = 'VIEW'";
        let delete = Statement::new(sql, [&name.catalog, &name.namespace, &name.table]);
        let is_dropped = self.rows.try_change(vec![delete.or_miss(), self.keep_namespace(&name.namespace)]).await?;
        if is_dropped { Ok(()) } else { Err(LakeError::NoSuchTable(name.clone())) }
    }
}

impl SqlCatalog {
    pub async fn rename_view(&self, from: &TableName, to: &TableName) -> Result<(), LakeError> {
        self.require_view(from).await?;
        if self.rename_row(from, to).await? {
            return Ok(());
        }
        self.require_view(from).await.and(Err(LakeError::TableExists(to.clone())))
    }

    async fn require_view(&self, name: &TableName) -> Result<(), LakeError> {
        let exists = self.rows.entries(Duration::ZERO).await?.views.contains_key(name);
        if exists { Ok(()) } else { Err(LakeError::NoSuchTable(name.clone())) }
    }

    /// Adding the column is left to the database's owner, as Iceberg leaves it: older programs take views for tables.
    async fn check_layout(&self) -> Result<(), LakeError> {
        match self.rows.texts::<1>(Statement::new("SELECT iceberg_type FROM iceberg_tables LIMIT 0", [])).await {
            Err(LakeError::Catalog { catalog, cause }) if cause.contains("iceberg_type") => Err(LakeError::Invalid(
                format!("catalog \"{catalog}\" cannot keep views until iceberg_tables has the column iceberg_type"),
            )),
            outcome => outcome.map(drop),
        }
    }

    /// `None` if the pointer was not at `from`.
    async fn swap_view(
        &self,
        name: &TableName,
        from: Option<&str>,
        metadata: ViewMetadata,
    ) -> Result<Option<Arc<View>>, CommitFailure> {
        let number = |location: &str| location.rsplit('/').next()?.split('-').next()?.parse::<u32>().ok();
        let number = from.and_then(number).map_or(0, |number| u64::from(number) + 1);
        let to = format!("{}/metadata/{number:05}-{}.metadata.json", metadata.location(), uuid::Uuid::new_v4());
        check_length("a metadata file's location", &to, 1000)?;
        check_place(&to)?;
        let json = serde_json::to_vec(&metadata).map_err(|cause| invalid(name, cause))?;
        self.storage.write(&to, json.into()).await?;

        let TableName { catalog, namespace, table } = name;
        let statement = match from {
            None => Statement::new(
                "INSERT INTO iceberg_tables (catalog_name, table_namespace, table_name, metadata_location, iceberg_type)
                 VALUES ($1, $2, $3, $4, 'VIEW') ON CONFLICT DO NOTHING",
                [catalog, namespace, table, &to],
            ),
            Some(from) => Statement::new(
                "UPDATE iceberg_tables SET metadata_location = $4, previous_metadata_location = $5
                 WHERE catalog_name = $1 AND table_namespace = $2 AND table_name = $3 AND metadata_location = $5",
                [catalog, namespace, table, &to, from],
            ),
        };
        let outcome = match self.rows.change(vec![statement.or_miss()]).await {
            Transacted::Committed => {
                return Ok(Some(Arc::new(View { name: name.clone(), metadata_location: to, metadata })));
            }
            Transacted::Unknown(cause) => return Err(CommitFailure::Unknown(self.rows.failure(cause))),
            Transacted::Missed => Ok(None),
            Transacted::RolledBack(cause) => Err(self.rows.failure(cause).into()),
        };
        self.storage.discard(&to).await;
        outcome
    }
}

fn updated(view: ViewMetadataBuilder, update: ViewUpdate) -> iceberg::Result<ViewMetadataBuilder> {
    match update {
        ViewUpdate::AssignUuid { uuid } => Ok(view.assign_uuid(uuid)),
        ViewUpdate::UpgradeFormatVersion { format_version } => view.upgrade_format_version(format_version),
        ViewUpdate::AddSchema { schema, .. } => Ok(view.add_schema(schema)),
        ViewUpdate::SetLocation { location } => Ok(view.set_location(location)),
        ViewUpdate::SetProperties { updates } => view.set_properties(updates),
        ViewUpdate::RemoveProperties { removals } => Ok(view.remove_properties(&removals)),
        ViewUpdate::AddViewVersion { view_version } => view.add_version(view_version),
        ViewUpdate::SetCurrentViewVersion { view_version_id } => view.set_current_version_id(view_version_id),
    }
}
