//! Creating tables. A staged table gets its location and credentials from the server, and exists once it is committed.
//!
//! Some catalogs, such as S3 Tables, can't stage. There a table is drafted here instead, and its commit becomes a plain
//! create. That is as atomic, but the table can take no rows until then.

use std::sync::Arc;

use http::StatusCode;
use iceberg::spec::{FormatVersion, TableMetadata, TableMetadataBuilder};
use iceberg::{TableCreation, TableUpdate};
use serde_json::{Value, json};

use super::answer::Answer;
use super::client::{Client, Request};
use super::load::{self, TableResult};
use super::route::{Route, levels};
use crate::{LakeError, Storage, TableCommit, TableName, Version};

/// The location of a draft, which is never sent or written to.
const UNASSIGNED: &str = "/unassigned";

pub(super) async fn stage(
    client: &Arc<Client>,
    name: &TableName,
    mut creation: TableCreation,
) -> Result<Version, LakeError> {
    client.session().await?.routes.check(&levels(&name.namespace), Some(&name.table))?;
    creation.location.get_or_insert_with(|| UNASSIGNED.into());
    let draft = TableMetadataBuilder::from_table_creation(creation).and_then(TableMetadataBuilder::build);
    let draft = draft.map_err(|cause| LakeError::Invalid(cause.message().into()))?.metadata;
    let mut body = request_body(name, &draft);
    body["stage-create"] = true.into();
    let answer = client.send(request(name, &body)).await?;
    let answer = match location_asked_for(client, name, &answer).await? {
        Some(location) => {
            body["location"] = location.into();
            client.send(request(name, &body)).await?
        }
        None => answer,
    };
    match answer.status {
        StatusCode::CONFLICT => Err(LakeError::TableExists(name.clone())),
        _ if answer.is_not_found() => Err(LakeError::NoSuchNamespace(name.namespace.clone())),
        _ if answer.is_unsupported() && answer.message.to_lowercase().contains("stage") => {
            let storage = Storage::refusing(cannot_stage(name));
            Ok(Version { metadata_location: None, metadata: Arc::new(draft), refs: Arc::default(), storage })
        }
        _ => {
            let staged = answer.json::<TableResult>()?.version(client, name).await?;
            let wanted = draft.format_version();
            if staged.metadata.format_version() != wanted {
                let cause =
                    format!("catalog \"{}\" does not create tables of format version {}", name.catalog, wanted as u8);
                return Err(LakeError::Invalid(cause));
            }
            Ok(Version { metadata_location: None, ..staged })
        }
    }
}

pub(super) fn is_draft(commit: &TableCommit) -> bool {
    commit
        .updates
        .iter()
        .any(|update| matches!(update, TableUpdate::SetLocation { location } if location == UNASSIGNED))
}

/// The plain create that stands for a draft's commit.
pub(super) fn of_draft(commit: &TableCommit) -> Result<Request, LakeError> {
    let mut body = json!({ "name": commit.table.table, "stage-create": false, "properties": {} });
    for update in &commit.updates {
        match update {
            TableUpdate::AddSchema { schema } => body["schema"] = json!(schema),
            TableUpdate::AddSpec { spec } => body["partition-spec"] = json!({ "spec-id": 0, "fields": spec.fields() }),
            TableUpdate::AddSortOrder { sort_order } => body["write-order"] = json!(sort_order),
            TableUpdate::UpgradeFormatVersion { format_version } => set_format_version(&mut body, *format_version),
            TableUpdate::SetProperties { updates } => {
                updates.iter().for_each(|(key, value)| body["properties"][key] = json!(value));
            }
            TableUpdate::AssignUuid { .. }
            | TableUpdate::SetLocation { .. }
            | TableUpdate::SetCurrentSchema { .. }
            | TableUpdate::SetDefaultSpec { .. }
            | TableUpdate::SetDefaultSortOrder { .. } => {}
            _ => return Err(cannot_stage(&commit.table)),
        }
    }
    Ok(request(&commit.table, &body))
}

pub(super) fn cannot_stage(name: &TableName) -> LakeError {
    LakeError::Invalid(format!(
        "catalog \"{}\" has no staged create, so \"{}.{}\" must be created by a CREATE TABLE of its own, and filled afterwards",
        name.catalog, name.namespace, name.table
    ))
}

/// Glue chooses no location. When it asks for one, the table goes under its namespace's.
async fn location_asked_for(client: &Client, name: &TableName, answer: &Answer) -> Result<Option<String>, LakeError> {
    let is_asked = answer.status == StatusCode::BAD_REQUEST && answer.message.to_lowercase().contains("location");
    if !is_asked || name.table.contains('/') {
        return Ok(None);
    }
    let properties = load::namespace(client, &name.namespace).await?.unwrap_or_default();
    Ok(properties.get("location").map(|folder| format!("{}/{}", folder.trim_end_matches('/'), name.table)))
}

fn request(name: &TableName, body: &Value) -> Request {
    Request::post(Route::Tables(levels(&name.namespace)), body)
}

fn request_body(name: &TableName, draft: &TableMetadata) -> Value {
    let mut body = json!({
        "name": name.table,
        "schema": draft.current_schema().as_ref(),
        "partition-spec": draft.default_partition_spec().as_ref(),
        "write-order": draft.default_sort_order().as_ref(),
        "properties": draft.properties(),
    });
    set_format_version(&mut body, draft.format_version());
    if draft.location() != UNASSIGNED {
        body["location"] = draft.location().into();
    }
    body
}

fn set_format_version(body: &mut Value, version: FormatVersion) {
    body["properties"]["format-version"] = (version as u8).to_string().into();
}
