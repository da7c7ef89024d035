//! A client of the REST catalog protocol:
//! <https://github.com/apache/iceberg/blob/main/open-api/rest-catalog-open-api.yaml>

mod answer;
mod auth;
mod cached;
mod client;
mod commit;
mod create;
mod list;
mod load;
mod route;
mod views;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures::future::try_join_all;
use http::StatusCode;
use iceberg::TableCreation;
use moka::sync::Cache;
use serde_json::json;

use crate::{
    Catalog, LakeError, Listing, Outcome, PropertyKind, TableCommit, TableName, Version, View, Views, check_location,
};
use cached::Cached;
use client::{Client, Request};
use load::Loaded;
use route::{Route, identifier, levels};

const CACHED_TABLES: u64 = 4096;

pub struct RestCatalog {
    client: Arc<Client>,
    warehouse: Option<String>,
    names: Cached<Arc<Vec<TableName>>>,
    listing: Cached<Arc<Listing>>,
    tables: Cache<TableName, Arc<Cached<Option<Loaded>>>>,
    views: Cache<TableName, Arc<Cached<Option<Arc<View>>>>>,
}

pub const REST_PROPERTIES: [(PropertyKind, &[&str]); 3] = [
    (PropertyKind::Url, &["uri", "oauth2-server-uri"]),
    (PropertyKind::Flag, &["rest.sigv4-enabled", "view-endpoints-supported"]),
    (
        PropertyKind::Text,
        &[
            "warehouse",
            "prefix",
            "namespace-separator",
            "rest-page-size",
            "token",
            "credential",
            "scope",
            "audience",
            "resource",
            "rest.signing-name",
            "rest.signing-region",
            "rest.access-key-id",
            "rest.secret-access-key",
            "rest.session-token",
        ],
    ),
];

/// `None` for a name that a REST catalog doesn't read, but for its storage.
pub fn rest_property(key: &str) -> Option<PropertyKind> {
    let known = REST_PROPERTIES.iter().find(|(_, names)| names.contains(&key));
    known.map(|(kind, _)| *kind).or(key.starts_with("header.").then_some(PropertyKind::Text))
}

impl RestCatalog {
    /// Checks `properties`, and contacts nothing. `timeout` bounds each request.
    pub fn new(name: &str, properties: BTreeMap<String, String>, timeout: Duration) -> Result<Self, LakeError> {
        // It may as well be a name that only the server understands.
        let warehouse = properties.get("warehouse").filter(|warehouse| check_location(warehouse).is_ok()).cloned();
        Ok(Self {
            client: Arc::new(Client::new(name, properties.into(), timeout).map_err(LakeError::Invalid)?),
            warehouse,
            names: Cached::default(),
            listing: Cached::default(),
            views: Cache::builder().max_capacity(CACHED_TABLES).time_to_idle(Duration::from_secs(600)).build(),
            tables: Cache::builder().max_capacity(CACHED_TABLES).time_to_idle(Duration::from_secs(600)).build(),
        })
    }

    async fn load_one(&self, name: &TableName, max_age: Duration) -> Result<Option<Arc<Version>>, LakeError> {
        let cached = self.tables.get_with_by_ref(name, Arc::default);
        let arrived_at = Instant::now();
        // A missing table may have been created a moment ago.
        let is_usable = |loaded: &Option<_>, asked_at| {
            asked_at > arrived_at || (loaded.is_some() && arrived_at - asked_at < max_age)
        };
        let loaded = cached.get(is_usable, |known| load::table(&self.client, name, known.flatten())).await?;
        Ok(loaded.map(|loaded| loaded.version))
    }

    fn changing<'a>(&'a self, tables: impl IntoIterator<Item = &'a TableName>, listing: bool) -> Changing<'a> {
        Changing { catalog: self, tables: tables.into_iter().collect(), listing }
    }
}

/// Expires what a request may have changed, however that request ends.
struct Changing<'a> {
    catalog: &'a RestCatalog,
    tables: Vec<&'a TableName>,
    listing: bool,
}

impl Drop for Changing<'_> {
    fn drop(&mut self) {
        self.tables.iter().filter_map(|name| self.catalog.tables.get(*name)).for_each(|cached| cached.expire());
        self.tables.iter().filter_map(|name| self.catalog.views.get(*name)).for_each(|cached| cached.expire());
        if self.listing {
            self.catalog.names.expire();
            self.catalog.listing.expire();
        }
    }
}

#[async_trait]
impl Catalog for RestCatalog {
    fn name(&self) -> &str {
        &self.client.name
    }

    fn warehouse(&self) -> Option<&str> {
        self.warehouse.as_deref()
    }

    fn views(&self) -> Option<&dyn Views> {
        Some(self)
    }

    async fn namespaces(&self) -> Result<Vec<String>, LakeError> {
        Ok(list::namespaces(&self.client).await?.iter().map(|levels| levels.join(".")).collect())
    }

    async fn has_namespace(&self, namespace: &str) -> Result<bool, LakeError> {
        Ok(load::namespace(&self.client, namespace).await?.is_some())
    }

    async fn create_namespace(&self, namespace: &str, properties: HashMap<String, String>) -> Result<(), LakeError> {
        let (levels, _changing) = (levels(namespace), self.changing([], true));
        self.client.session().await?.routes.check(&levels, None)?;
        let request = Request::post(Route::Namespaces, &json!({ "namespace": levels, "properties": properties }));
        let answer = self.client.send(request).await?;
        match answer.status {
            StatusCode::CONFLICT => Err(LakeError::NamespaceExists(namespace.into())),
            _ => answer.done(),
        }
    }

    async fn drop_namespace(&self, namespace: &str) -> Result<(), LakeError> {
        let _changing = self.changing([], true);
        let answer = self.client.send(Request::delete(Route::Namespace(levels(namespace)))).await?;
        match answer.status {
            _ if answer.is_not_found() => Err(LakeError::NoSuchNamespace(namespace.into())),
            status if status == StatusCode::CONFLICT || answer.is("NamespaceNotEmptyException") => {
                Err(LakeError::NamespaceNotEmpty(namespace.into()))
            }
            _ => answer.done(),
        }
    }

    async fn table_names(&self, max_age: Duration) -> Result<Vec<TableName>, LakeError> {
        let arrived_at = Instant::now();
        let is_usable = |_: &_, asked_at| asked_at > arrived_at || arrived_at - asked_at < max_age;
        let names = self.names.get(is_usable, |_| async { list::tables(&self.client).await.map(Arc::new) });
        Ok(names.await?.to_vec())
    }

    async fn listing(&self, max_age: Duration) -> Result<Arc<Listing>, LakeError> {
        let arrived_at = Instant::now();
        let is_usable = |_: &_, asked_at| asked_at > arrived_at || arrived_at - asked_at < max_age;
        self.listing.get(is_usable, |_| async { list::everything(&self.client).await.map(Arc::new) }).await
    }

    /// The protocol has no view of several tables, so each is as of its own moment.
    async fn load(&self, names: &[TableName], max_age: Duration) -> Result<Vec<Option<Arc<Version>>>, LakeError> {
        try_join_all(names.iter().map(|name| self.load_one(name, max_age))).await
    }

    async fn stage(&self, name: &TableName, creation: TableCreation) -> Result<Version, LakeError> {
        create::stage(&self.client, name, creation).await
    }

    async fn commit(&self, commits: &[TableCommit]) -> Outcome {
        let _changing = self.changing(commits.iter().map(|commit| &commit.table), commits.iter().any(commit::creates));
        let token = |table| self.tables.get(table)?.last()??.token;
        commit::send(&self.client, commits, commits.first().and_then(|commit| token(&commit.table))).await
    }

    async fn rename_table(&self, from: &TableName, to: &TableName) -> Result<(), LakeError> {
        let _changing = self.changing([from, to], true);
        self.client.session().await?.routes.check(&levels(&to.namespace), Some(&to.table))?;
        let names = json!({ "source": identifier(from), "destination": identifier(to) });
        let answer = self.client.send(Request::post(Route::Rename, &names)).await?;
        match answer.status {
            _ if answer.is("NoSuchNamespaceException") => Err(LakeError::NoSuchNamespace(to.namespace.clone())),
            _ if answer.is_not_found() => Err(LakeError::NoSuchTable(from.clone())),
            StatusCode::CONFLICT => Err(LakeError::TableExists(to.clone())),
            _ => answer.done(),
        }
    }

    async fn drop_table(&self, name: &TableName) -> Result<(), LakeError> {
        let _changing = self.changing([name], true);
        // Some servers purge unless they are told not to.
        let answer = self.client.send(Request::delete(Route::table(name)).query("purgeRequested", "false")).await?;
        if answer.is_not_found() { Err(LakeError::NoSuchTable(name.clone())) } else { answer.done() }
    }
}
