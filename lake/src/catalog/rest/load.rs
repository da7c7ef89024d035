//! Loading a table, with the credentials that the catalog vends for it.

use std::sync::Arc;

use async_trait::async_trait;
use http::{HeaderValue, StatusCode};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::client::{Client, Request};
use super::route::{Route, levels};
use crate::storage::{Grant, Grantor, Properties, StorageCredential};
use crate::{LakeError, TableName, Version};

#[derive(Clone)]
pub(super) struct Loaded {
    pub version: Arc<Version>,
    /// A bearer token for this table's commits.
    pub token: Option<String>,
    etag: Option<HeaderValue>,
}

/// The spec's `LoadTableResult`.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct TableResult<'a> {
    metadata_location: Option<String>,
    #[serde(borrow)]
    metadata: &'a RawValue,
    #[serde(default)]
    config: Properties,
    storage_credentials: Option<Vec<StorageCredential>>,
}

pub(super) async fn table(
    client: &Arc<Client>,
    name: &TableName,
    known: Option<Loaded>,
) -> Result<Option<Loaded>, LakeError> {
    if client.session().await?.routes.check(&levels(&name.namespace), Some(&name.table)).is_err() {
        return Ok(None);
    }
    let mut request = Request::get(Route::table(name));
    request.if_none_match = known.as_ref().and_then(|known| known.etag.clone());
    let answer = client.send(request).await?;
    if answer.is_not_found() {
        return Ok(None);
    }
    if answer.status == StatusCode::NOT_MODIFIED && known.is_some() {
        return Ok(known);
    }
    let result: TableResult = answer.json()?;
    if result.metadata_location.is_none() {
        return Err(client.unavailable(format!("it gave no metadata-location for \"{name}\"")));
    }
    let token = result.config.get("token").map(String::from);
    let version = match known.filter(|known| known.version.metadata_location == result.metadata_location) {
        Some(known) => known.version,
        None => Arc::new(result.version(client, name).await?),
    };
    Ok(Some(Loaded { version, token, etag: answer.etag.clone() }))
}

/// Its properties, if it exists.
pub(super) async fn namespace(client: &Client, namespace: &str) -> Result<Option<Properties>, LakeError> {
    #[derive(Deserialize)]
    struct Namespace {
        #[serde(default)]
        properties: Properties,
    }
    let levels = levels(namespace);
    if client.session().await?.routes.check(&levels, None).is_err() {
        return Ok(None);
    }
    let answer = client.send(Request::get(Route::Namespace(levels))).await?;
    if answer.is_not_found() { Ok(None) } else { Ok(Some(answer.json::<Namespace>()?.properties)) }
}

impl TableResult<'_> {
    pub async fn version(self, client: &Arc<Client>, name: &TableName) -> Result<Version, LakeError> {
        let session = client.session().await?;
        // Such a server may filter rows or mask columns in its plans.
        if session
            .properties
            .with(&self.config)
            .get("scan-planning-mode")
            .is_some_and(|mode| mode.eq_ignore_ascii_case("server"))
        {
            return Err(LakeError::Invalid(format!(
                "\"{name}\" needs server-side scan planning, which icepilot does not support"
            )));
        }
        let storage = session.storage.granted(self.grant(), Reload { client: client.clone(), table: name.clone() });
        Version::parse(name, self.metadata_location, self.metadata.get(), storage)
    }

    fn grant(&self) -> Grant {
        Grant { config: self.config.clone(), credentials: self.storage_credentials.clone().unwrap_or_default() }
    }
}

/// Renews credentials by loading the table again, which every catalog that vends them can do.
struct Reload {
    client: Arc<Client>,
    table: TableName,
}

#[async_trait]
impl Grantor for Reload {
    async fn grant(&self) -> Result<Grant, LakeError> {
        let answer = self.client.send(Request::get(Route::table(&self.table))).await?;
        if answer.is_not_found() {
            let cause = "its vended credentials expired, and the catalog has no such table to renew them for";
            return Err(LakeError::Denied { subject: self.table.to_string(), cause: cause.into() });
        }
        Ok(answer.json::<TableResult>()?.grant())
    }
}
