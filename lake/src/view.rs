//! Views: <https://iceberg.apache.org/view-spec/>. The lake stores their SQL, and never reads it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use iceberg::ViewUpdate;
use iceberg::spec::{Schema, ViewMetadata, ViewRepresentation, ViewVersion};
use serde_json::json;

use crate::{Column, CommitFailure, Lake, LakeError, NewColumn, TableName, define};

/// The views of a catalog. They share their names with its tables.
#[async_trait]
pub trait Views: Send + Sync {
    async fn load_view(&self, name: &TableName, max_age: Duration) -> Result<Option<Arc<View>>, LakeError>;

    async fn create_view(&self, name: &TableName, creation: ViewCreation) -> Result<Arc<View>, CommitFailure>;

    async fn commit_view(&self, name: &TableName, commit: ViewCommit) -> Result<Arc<View>, CommitFailure>;

    /// Never deletes files.
    async fn drop_view(&self, name: &TableName) -> Result<(), LakeError>;
}

/// One immutable version of a view.
#[derive(Debug)]
pub struct View {
    pub name: TableName,
    pub metadata_location: String,
    pub metadata: ViewMetadata,
}

pub struct ViewCreation {
    pub schema: Schema,
    pub version: ViewVersion,
    pub properties: HashMap<String, String>,
}

pub struct ViewCommit {
    /// That of the view which the updates are meant for.
    pub uuid: Option<uuid::Uuid>,
    pub updates: Vec<ViewUpdate>,
}

pub struct ViewDefinition {
    pub dialect: &'static str,
    pub sql: String,
    pub columns: Vec<NewColumn>,
    pub default_catalog: String,
    pub default_namespace: String,
    pub summary: HashMap<String, String>,
    pub comment: Option<String>,
}

impl View {
    /// Each dialect that it is written in, with its query.
    pub fn representations(&self) -> impl Iterator<Item = (&str, &str)> {
        let all = self.metadata.current_version().representations().iter();
        all.map(|ViewRepresentation::Sql(query)| (query.dialect.as_str(), query.sql.as_str()))
    }

    /// For the names in its query that have none.
    pub fn default_catalog(&self) -> &str {
        self.metadata.current_version().default_catalog().unwrap_or(&self.name.catalog)
    }

    pub fn default_namespace(&self) -> String {
        self.metadata.current_version().default_namespace().as_ref().join(".")
    }

    pub fn columns(&self) -> Vec<Column> {
        self.metadata.current_schema().as_struct().fields().iter().map(Column::new).collect()
    }

    pub fn comment(&self) -> Option<&str> {
        self.metadata.properties().get("comment").map(String::as_str)
    }

    /// What the writer of the current version noted.
    pub fn summary(&self, key: &str) -> Option<&str> {
        self.metadata.current_version().summary().get(key).map(String::as_str)
    }
}

impl Lake {
    pub async fn view(&self, name: &TableName) -> Result<Option<Arc<View>>, LakeError> {
        self.view_within(name, |attached| attached.refresh).await
    }

    /// For a listing, so it may be as old as an [`Outline`](crate::Outline).
    pub async fn listed_view(&self, name: &TableName) -> Result<Option<Arc<View>>, LakeError> {
        self.view_within(name, crate::lake::Attached::patience).await
    }

    /// The view as the catalog has it now, whatever `refresh` allows.
    pub async fn latest_view(&self, name: &TableName) -> Result<Option<Arc<View>>, LakeError> {
        self.view_within(name, |_| Duration::ZERO).await
    }

    /// Creates a view, or adds a version to the one that is `replaced`.
    pub async fn define_view(
        &self,
        name: &TableName,
        definition: ViewDefinition,
        replaced: Option<&View>,
    ) -> Result<(), CommitFailure> {
        let (views, creation) = (self.views(&name.catalog)?, definition.creation(name)?);
        let Some(View { metadata, .. }) = replaced else { return views.create_view(name, creation).await.map(drop) };
        let ViewCreation { schema, version, properties } = creation;
        let next = metadata.clone().into_builder().set_current_version(version, schema);
        let next = next.and_then(|next| next.set_properties(properties)?.build());
        let updates = next.map_err(|cause| invalid(name, cause.message()))?.changes;
        views.commit_view(name, ViewCommit { uuid: Some(metadata.uuid()), updates }).await.map(drop)
    }

    pub fn views(&self, catalog: &str) -> Result<&dyn Views, LakeError> {
        self.catalog(catalog)?.views().ok_or_else(|| keeps_no_views(catalog))
    }

    async fn view_within(
        &self,
        name: &TableName,
        max_age: fn(&crate::lake::Attached) -> Duration,
    ) -> Result<Option<Arc<View>>, LakeError> {
        let Ok(attached) = self.attached(&name.catalog) else { return Ok(None) };
        let Some(views) = attached.catalog.views() else { return Ok(None) };
        views.load_view(name, max_age(attached)).await
    }
}

impl ViewDefinition {
    fn creation(self, name: &TableName) -> Result<ViewCreation, LakeError> {
        // Other engines know the catalog by other names, and the spec lets its own go unnamed.
        let version = json!({
            "version-id": 1,
            "schema-id": 0,
            "timestamp-ms": chrono::Utc::now().timestamp_millis(),
            "summary": self.summary,
            "representations": [{ "type": "sql", "sql": self.sql, "dialect": self.dialect }],
            "default-catalog": Some(self.default_catalog).filter(|catalog| *catalog != name.catalog),
            "default-namespace": self.default_namespace.split('.').collect::<Vec<_>>(),
        });
        Ok(ViewCreation {
            schema: define::plain_schema(&self.columns)?,
            version: serde_json::from_value(version).map_err(|cause| invalid(name, cause))?,
            properties: self.comment.map(|comment| ("comment".into(), comment)).into_iter().collect(),
        })
    }
}

pub(crate) fn keeps_no_views(catalog: &str) -> LakeError {
    LakeError::Invalid(format!("catalog \"{catalog}\" does not keep views"))
}

pub(crate) fn invalid(name: &TableName, cause: impl std::fmt::Display) -> LakeError {
    LakeError::Invalid(format!("cannot define view \"{name}\": {cause}"))
}
