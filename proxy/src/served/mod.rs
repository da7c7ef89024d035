//! What stands behind `/iceberg`: the `sql` catalogs, as far as each user's guards allow.

mod guard;
mod key;
mod telemetry;
mod views;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use axum::Router;
use icepilot_lake::{Catalog, JsonCommit, Lake, MetadataFile, SqlCatalog, TableName};
use icepilot_protocols::iceberg::{self, Catalogs, Reply, Request, RestError, Warehouse};
use icepilot_protocols::{Backend, Login};
use icepilot_store::QueryLog;

use crate::config::Config;
use crate::gateway::Gateway;
use guard::Caller;

/// The storage settings that say where files are, and nothing of how to get at them.
const PUBLIC_SETTINGS: [&str; 8] = [
    "s3.endpoint",
    "s3.region",
    "s3.path-style-access",
    "s3.force-virtual-addressing",
    "client.region",
    "gcs.service.host",
    "adls.account-name",
    "adls.endpoint",
];

struct Served {
    config: Arc<Config>,
    gateway: Arc<Gateway>,
    lake: Arc<Lake>,
    log: QueryLog,
}

pub fn routes(config: Arc<Config>, gateway: Arc<Gateway>, lake: Arc<Lake>, log: QueryLog) -> anyhow::Result<Router> {
    let key = key::load(&config.data_dir)?;
    Ok(iceberg::routes(Arc::new(Served { config, gateway, lake, log }), &key))
}

#[async_trait]
impl Catalogs for Served {
    fn login(&self, user: &str) -> Login {
        self.gateway.login(user)
    }

    fn find(&self, warehouse: Option<&str>) -> Result<Warehouse, RestError> {
        let default = self.config.default_catalog();
        let wanted = warehouse.unwrap_or(default);
        let mut all = self.sql_catalogs();
        let by_location = all.find(|catalog| catalog.warehouse() == Some(wanted.trim_end_matches('/')));
        let catalog = self.catalog(by_location.map_or(wanted, Catalog::name))?;
        let setting = |key: &str| {
            // A URL may carry a login or a signature.
            let value = catalog.storage().properties().get(key).filter(|value| !value.contains(['@', '?']))?;
            Some((key.to_owned(), value.clone()))
        };
        let defaults = PUBLIC_SETTINGS.into_iter().filter_map(setting).collect();
        Ok(Warehouse { catalog: catalog.name().into(), is_default: catalog.name() == default, defaults })
    }

    async fn answer(&self, user: &str, catalog: &str, request: Request) -> Result<Reply, RestError> {
        let (catalog, caller) = (self.catalog(catalog)?, Caller::of(&self.config, user)?);
        caller.admit(catalog, &request).await?;
        Ok(match request {
            Request::ListNamespaces { parent } => Reply::Namespaces(children(catalog, parent.as_deref()).await?),
            Request::CreateNamespace { namespace, properties } => {
                catalog.create_namespace(&namespace, properties).await?;
                describe(catalog, namespace).await?
            }
            Request::LoadNamespace(namespace) => describe(catalog, namespace).await?,
            Request::CheckNamespace(namespace) => catalog.require_namespace(&namespace).await.map(done)?,
            Request::UpdateNamespace { namespace, updates, removals } => {
                let before = catalog.namespace_properties(&namespace).await?;
                catalog.update_namespace(&namespace, &updates, &removals).await?;
                let (removed, missing) = removals.into_iter().partition(|key| before.contains_key(key));
                Reply::NamespaceUpdated { updated: updates.into_keys().collect(), removed, missing }
            }
            Request::DropNamespace(namespace) => catalog.drop_namespace(&namespace).await.map(done)?,
            Request::ListTables(namespace) => {
                catalog.require_namespace(&namespace).await?;
                let all = catalog.table_names(Duration::ZERO).await?.into_iter();
                let names = all.filter(|name| name.namespace == namespace).map(|name| name.table).collect();
                Reply::Names { namespace, names }
            }
            Request::View(request) => views::answer(catalog, request).await.map_err(RestError::of_view)?,
            Request::CreateTable { name, creation, staged: true } => {
                Reply::Staged(catalog.stage_json(&name, *creation).await?)
            }
            Request::CreateTable { name, creation, staged: false } => {
                self.added(catalog.create_table(&name, *creation).await?, name)
            }
            Request::RegisterTable { name, metadata_location, overwrite } => {
                let file = catalog.read_candidate(&name, &metadata_location).await?;
                caller.may_register(catalog, &name, &file).await?;
                self.added(catalog.register_table(&name, file, overwrite).await?, name)
            }
            Request::LoadTable(name) => Reply::Table(catalog.metadata_file(&name).await?),
            Request::CheckTable(name) => catalog.metadata_location(&name).await.map(done)?,
            Request::CommitTable(commit) => {
                self.commit(catalog, vec![commit]).await?.pop().map_or(Reply::Done, Reply::Committed)
            }
            Request::CommitTransaction(commits) => self.commit(catalog, commits).await.map(done)?,
            Request::RenameTable { from, to } => {
                catalog.rename_table(&from, &to).await?;
                self.lake.announce_commit([to]);
                Reply::Done
            }
            Request::DropTable { name, purge: false } => catalog.drop_table(&name).await.map(done)?,
            Request::DropTable { name, purge: true } => {
                let all: Vec<_> = self.sql_catalogs().collect();
                catalog.purge_table(&name, &all).await.map(done)?
            }
            Request::Report { name, scan } => {
                let file = catalog.metadata_file(&name).await?;
                if let Some(record) = scan
                    .and_then(|scan| telemetry::record(&caller, &name, file.outline(), scan, self.gateway.engines()))
                {
                    self.log.record(record);
                }
                Reply::Done
            }
        })
    }
}

impl Served {
    fn sql_catalogs(&self) -> impl Iterator<Item = &SqlCatalog> {
        self.lake.catalogs().filter_map(Catalog::as_sql)
    }

    fn catalog(&self, name: &str) -> Result<&SqlCatalog, RestError> {
        self.sql_catalogs().find(|catalog| catalog.name() == name).ok_or_else(|| {
            let names: Vec<_> = self.sql_catalogs().map(Catalog::name).collect();
            let served = if names.is_empty() { "there are none".into() } else { names.join(", ") };
            RestError::no_such_warehouse(format!("warehouse \"{name}\" is not one of the sql catalogs: {served}"))
        })
    }

    async fn commit(
        &self,
        catalog: &SqlCatalog,
        commits: Vec<JsonCommit>,
    ) -> Result<Vec<Arc<MetadataFile>>, RestError> {
        let files = catalog.commit_json(&commits).await?;
        self.lake.announce_commit(commits.into_iter().map(|commit| commit.table));
        Ok(files)
    }

    fn added(&self, file: Arc<MetadataFile>, name: TableName) -> Reply {
        self.lake.announce_commit([name]);
        Reply::Table(file)
    }
}

async fn children(catalog: &SqlCatalog, parent: Option<&str>) -> Result<Vec<String>, RestError> {
    if let Some(parent) = parent {
        catalog.require_namespace(parent).await?;
    }
    let mut namespaces = catalog.namespaces().await?;
    namespaces.retain(|namespace| namespace.rsplit_once('.').map(|(parent, _)| parent) == parent);
    Ok(namespaces)
}

/// Trino can't create a table in a namespace that has no `location`.
async fn describe(catalog: &SqlCatalog, namespace: String) -> Result<Reply, RestError> {
    let mut properties = catalog.namespace_properties(&namespace).await?;
    properties.entry("location".into()).or_insert_with(|| catalog.default_location(&namespace));
    Ok(Reply::Namespace { namespace, properties })
}

fn done<T>(_: T) -> Reply {
    Reply::Done
}
