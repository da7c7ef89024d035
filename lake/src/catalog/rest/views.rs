//! Views, in a catalog that says that it has them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use http::StatusCode;
use iceberg::spec::ViewMetadata;
use serde::Deserialize;
use serde_json::{Value, json};

use super::RestCatalog;
use super::answer::Answer;
use super::client::Request;
use super::route::{Route, levels};
use crate::view::keeps_no_views;
use crate::{CommitFailure, LakeError, TableName, View, ViewCommit, ViewCreation, Views};

#[async_trait]
impl Views for RestCatalog {
    async fn load_view(&self, name: &TableName, max_age: Duration) -> Result<Option<Arc<View>>, LakeError> {
        let session = self.client.session().await?;
        if !session.routes.has_views || session.routes.check(&levels(&name.namespace), Some(&name.table)).is_err() {
            return Ok(None);
        }
        let (cached, arrived_at) = (self.views.get_with_by_ref(name, Arc::default), Instant::now());
        // A missing view may have been created a moment ago.
        let is_usable =
            |view: &Option<_>, asked_at| asked_at > arrived_at || (view.is_some() && arrived_at - asked_at < max_age);
        let fetch = |_| async {
            let answer = self.client.send(Request::get(Route::view(name))).await?;
            if answer.is_not_found() { Ok(None) } else { loaded(name, &answer).map(Some) }
        };
        cached.get(is_usable, fetch).await
    }

    async fn create_view(&self, name: &TableName, creation: ViewCreation) -> Result<Arc<View>, CommitFailure> {
        let session = self.client.session().await?;
        if !session.routes.has_views {
            return Err(keeps_no_views(&name.catalog).into());
        }
        session.routes.check(&levels(&name.namespace), Some(&name.table))?;
        let _changing = self.changing([name], true);
        let ViewCreation { schema, version, properties } = creation;
        let body = json!({ "name": name.table, "schema": schema, "view-version": version, "properties": properties });
        let answer = self.change_view(Request::post(Route::Views(levels(&name.namespace)), &body)).await?;
        match answer.status {
            StatusCode::CONFLICT => Err(LakeError::TableExists(name.clone()).into()),
            _ if answer.is_not_found() => Err(LakeError::NoSuchNamespace(name.namespace.clone()).into()),
            _ => Ok(loaded(name, &answer)?),
        }
    }

    async fn commit_view(&self, name: &TableName, commit: ViewCommit) -> Result<Arc<View>, CommitFailure> {
        let _changing = self.changing([name], false);
        let requirements = commit.uuid.map(|uuid| json!({ "type": "assert-view-uuid", "uuid": uuid.to_string() }));
        let mut updates: Vec<_> = commit.updates.iter().map(|update| json!(update)).collect();
        // Iceberg's own parser takes a missing field, but not a null one.
        for update in updates.iter_mut().filter_map(Value::as_object_mut) {
            update.retain(|_, value| !value.is_null());
        }
        let body = json!({ "requirements": requirements.as_slice(), "updates": updates });
        let answer = self.change_view(Request::post(Route::view(name), &body)).await?;
        match answer.status {
            StatusCode::CONFLICT => Err(CommitFailure::Stale(answer.cause())),
            _ if answer.is_not_found() => Err(LakeError::NoSuchTable(name.clone()).into()),
            _ => Ok(loaded(name, &answer)?),
        }
    }

    async fn drop_view(&self, name: &TableName) -> Result<(), LakeError> {
        let _changing = self.changing([name], true);
        let answer = self.client.send(Request::delete(Route::view(name))).await?;
        if answer.is_not_found() { Err(LakeError::NoSuchTable(name.clone())) } else { answer.done() }
    }
}

impl RestCatalog {
    async fn change_view(&self, request: Request) -> Result<Answer, CommitFailure> {
        match self.client.send(request).await.map_err(LakeError::from) {
            Ok(answer) if answer.status.is_server_error() => Err(CommitFailure::Unknown(answer.error())),
            Err(cause @ LakeError::Catalog { .. }) => Err(CommitFailure::Unknown(cause)),
            outcome => Ok(outcome?),
        }
    }
}

fn loaded(name: &TableName, answer: &Answer) -> Result<Arc<View>, LakeError> {
    #[derive(Deserialize)]
    #[serde(rename_all = "kebab-case")]
    struct ViewResult {
        metadata_location: String,
        metadata: ViewMetadata,
    }
    let ViewResult { metadata_location, metadata } = answer.json()?;
    Ok(Arc::new(View { name: name.clone(), metadata_location, metadata }))
}
