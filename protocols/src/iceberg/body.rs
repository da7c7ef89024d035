//! The JSON bodies of requests.

use std::collections::{BTreeMap, HashMap};

use axum::http::StatusCode;
use iceberg::spec::{FormatVersion, Schema, SortOrder, UnboundPartitionSpec};
use iceberg::{TableCreation, TableRequirement};
use icepilot_lake::{JsonCommit, TableName};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Request, RestError};

#[derive(Deserialize)]
struct Identifier {
    namespace: Vec<String>,
    name: String,
}

#[derive(Deserialize)]
struct Commit {
    identifier: Option<Identifier>,
    requirements: Vec<TableRequirement>,
    updates: Vec<Value>,
}

pub fn create_namespace(body: &[u8]) -> Result<Request, RestError> {
    #[derive(Deserialize)]
    struct Body {
        namespace: Vec<String>,
        properties: Option<HashMap<String, String>>,
    }
    let Body { namespace, properties } = parse(body)?;
    if let Some(level) = namespace.iter().find(|level| level.contains('.')) {
        let message = format!("the namespace level \"{level}\" holds a dot, which a SQL catalog puts between levels");
        return Err(RestError::bad_request(message));
    }
    Ok(Request::CreateNamespace { namespace: namespace.join("."), properties: properties.unwrap_or_default() })
}

pub fn update_namespace(namespace: String, body: &[u8]) -> Result<Request, RestError> {
    #[derive(Deserialize)]
    struct Body {
        updates: Option<BTreeMap<String, String>>,
        removals: Option<Vec<String>>,
    }
    let Body { updates, removals } = parse(body)?;
    let (updates, removals) = (updates.unwrap_or_default(), removals.unwrap_or_default());
    if let Some(key) = removals.iter().find(|key| updates.contains_key(*key)) {
        let message = format!("the property \"{key}\" is both set and removed");
        return Err(RestError::new(StatusCode::UNPROCESSABLE_ENTITY, "UnprocessableEntityException", message));
    }
    Ok(Request::UpdateNamespace { namespace, updates, removals })
}

pub fn create_table(name: impl Fn(&str) -> TableName, body: &[u8]) -> Result<Request, RestError> {
    #[derive(Deserialize)]
    #[serde(rename_all = "kebab-case")]
    struct Body {
        name: String,
        location: Option<String>,
        schema: Value,
        partition_spec: Option<UnboundPartitionSpec>,
        write_order: Option<SortOrder>,
        stage_create: Option<bool>,
        properties: Option<HashMap<String, String>>,
    }
    let body: Body = parse(body)?;
    let creation = TableCreation {
        name: body.name,
        location: body.location,
        schema: schema(&body.schema)?,
        partition_spec: body.partition_spec,
        sort_order: body.write_order,
        properties: body.properties.unwrap_or_default(),
        format_version: FormatVersion::V2,
    };
    let staged = body.stage_create.unwrap_or_default();
    Ok(Request::CreateTable { name: name(&creation.name), creation: Box::new(creation), staged })
}

pub fn register(name: impl Fn(&str) -> TableName, body: &[u8]) -> Result<Request, RestError> {
    #[derive(Deserialize)]
    #[serde(rename_all = "kebab-case")]
    struct Body {
        name: String,
        metadata_location: String,
        overwrite: Option<bool>,
    }
    let Body { name: table, metadata_location, overwrite } = parse(body)?;
    Ok(Request::RegisterTable { name: name(&table), metadata_location, overwrite: overwrite.unwrap_or_default() })
}

pub fn commit(table: TableName, body: &[u8]) -> Result<Request, RestError> {
    let Commit { requirements, updates, .. } = parse(body)?;
    Ok(Request::CommitTable(JsonCommit { table, requirements, updates }))
}

pub fn transaction(catalog: &str, body: &[u8]) -> Result<Request, RestError> {
    #[derive(Deserialize)]
    #[serde(rename_all = "kebab-case")]
    struct Body {
        table_changes: Vec<Commit>,
    }
    let named = |Commit { identifier, requirements, updates }| {
        let identifier = identifier.ok_or_else(|| RestError::bad_request("each table change needs an identifier"))?;
        Ok(JsonCommit { table: Identifier::within(identifier, catalog), requirements, updates })
    };
    let commits: Result<_, RestError> = parse::<Body>(body)?.table_changes.into_iter().map(named).collect();
    commits.map(Request::CommitTransaction)
}

/// The old name and the new.
pub fn rename(catalog: &str, body: &[u8]) -> Result<(TableName, TableName), RestError> {
    #[derive(Deserialize)]
    struct Body {
        source: Identifier,
        destination: Identifier,
    }
    let Body { source, destination } = parse(body)?;
    Ok((source.within(catalog), destination.within(catalog)))
}

pub fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, RestError> {
    serde_json::from_slice(body).map_err(|cause| RestError::bad_request(format!("the body is malformed: {cause}")))
}

/// The `iceberg` crate doesn't say which column it stumbled over.
fn schema(json: &Value) -> Result<Schema, RestError> {
    Schema::deserialize(json).map_err(|cause| {
        let mut fields = json["fields"].as_array().into_iter().flatten();
        RestError::bad_request(match fields.find(|field| iceberg::spec::Type::deserialize(&field["type"]).is_err()) {
            Some(field) => format!("column {} can't be created with the type {}", field["name"], field["type"]),
            None => format!("the schema is malformed: {cause}"),
        })
    })
}

impl Identifier {
    fn within(self, catalog: &str) -> TableName {
        TableName::new(catalog, self.namespace.join("."), self.name)
    }
}
