//! What stands behind `/iceberg`: the `sql` catalogs, as far as each user's guards allow.

mod guard;
mod listing;
mod telemetry;
mod views;

use std::sync::Arc;

use async_trait::async_trait;
use axum::Router;
use icepilot_access::{Logins, Principal};
use icepilot_lake::{Catalog, JsonCommit, Lake, MetadataFile, SqlCatalog, TableName};
use icepilot_protocols::Backend;
use icepilot_protocols::iceberg::{self, Catalogs, Reply, Request, RestError, Warehouse};
use icepilot_store::{Event, EventKind, QueryLog};

use crate::gateway::Gateway;
use guard::{Caller, Change};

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
    gateway: Gateway,
    lake: Arc<Lake>,
    log: QueryLog,
}

pub fn routes(gateway: Gateway) -> Router {
    iceberg::routes(Arc::new(Served { lake: gateway.lake(), log: gateway.log(), gateway }))
}

#[async_trait]
impl Catalogs for Served {
    fn logins(&self) -> Arc<Logins> {
        self.gateway.logins()
    }

    fn find(&self, principal: &Principal, warehouse: Option<&str>) -> Result<Warehouse, RestError> {
        let config = self.gateway.config();
        let default = config.default_catalog();
        let wanted = warehouse.unwrap_or(default);
        let by_location =
            self.known_to(principal).find(|catalog| catalog.warehouse() == Some(wanted.trim_end_matches('/')));
        let catalog = self.catalog(principal, by_location.map_or(wanted, Catalog::name))?;
        let setting = |key: &str| {
            // A URL may carry a login or a signature.
            let value = catalog.storage().properties().get(key).filter(|value| !value.contains(['@', '?']))?;
            Some((key.to_owned(), value.clone()))
        };
        let defaults = PUBLIC_SETTINGS.into_iter().filter_map(setting).collect();
        Ok(Warehouse { catalog: catalog.name().into(), is_default: catalog.name() == default, defaults })
    }

    async fn answer(&self, principal: &Principal, catalog: &str, request: Request) -> Result<Reply, RestError> {
        let catalog = self.catalog(principal, catalog)?;
        let viewer = self.gateway.viewer(principal, None);
        let caller = Caller { principal, warden: viewer.warden(), config: viewer.config() };
        let answer = async {
            match caller.admit(catalog, &request).await? {
                Some(change) => self.on_record(principal, change, self.carry_out(&caller, catalog, request)).await,
                None => self.carry_out(&caller, catalog, request).await,
            }
        };
        answer.await.inspect_err(|error| {
            if error.is_forbidden() {
                self.gateway.note_refusal(principal, "iceberg", error.message());
            }
        })
    }
}

impl Served {
    /// `work` starts only once the audit chain has the change.
    async fn on_record(
        &self,
        principal: &Principal,
        Change { what, names }: Change,
        work: impl Future<Output = Result<Reply, RestError>>,
    ) -> Result<Reply, RestError> {
        let event = |kind, detail| Event::new(kind, detail).by(&principal.user).on(&names);
        let detail = format!("{what}, by {} over iceberg", principal.method);
        self.gateway.store().audit(&[event(EventKind::Write, detail)]).await.map_err(|error| {
            tracing::error!(%error, "could not write to the audit chain");
            RestError::unavailable("nothing was changed, as the audit record could not be written")
        })?;
        work.await
            .inspect_err(|error| self.gateway.audit().record(event(EventKind::WriteFailed, error.message().into())))
    }

    async fn carry_out(&self, caller: &Caller<'_>, catalog: &SqlCatalog, request: Request) -> Result<Reply, RestError> {
        Ok(match request {
            Request::ListNamespaces { parent } => {
                let mut namespaces = caller.listing(catalog, parent.as_deref()).await?.namespaces;
                namespaces.retain(|namespace| namespace.rsplit_once('.').map(|(outer, _)| outer) == parent.as_deref());
                Reply::Namespaces(namespaces)
            }
            Request::CreateNamespace { namespace, properties } => {
                catalog.create_namespace(&namespace, properties).await?;
                describe(catalog, namespace).await?
            }
            Request::LoadNamespace(namespace) => {
                caller.require_namespace(catalog, &namespace).await?;
                describe(catalog, namespace).await?
            }
            Request::CheckNamespace(namespace) => caller.require_namespace(catalog, &namespace).await.map(done)?,
            Request::UpdateNamespace { namespace, updates, removals } => {
                let before = catalog.namespace_properties(&namespace).await?;
                catalog.update_namespace(&namespace, &updates, &removals).await?;
                let (removed, missing) = removals.into_iter().partition(|key| before.contains_key(key));
                Reply::NamespaceUpdated { updated: updates.into_keys().collect(), removed, missing }
            }
            Request::DropNamespace(namespace) => catalog.drop_namespace(&namespace).await.map(done)?,
            Request::ListTables(namespace) => {
                let all = caller.listing(catalog, Some(&namespace)).await?.tables.into_iter();
                let names = all.filter(|name| name.namespace == namespace).map(|name| name.table).collect();
                Reply::Names { namespace, names }
            }
            Request::View(request) => views::answer(caller, catalog, request).await.map_err(RestError::of_view)?,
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
            Request::LoadTable(name) => {
                let file = catalog.metadata_file(&name).await?;
                caller.may_load(&name, Some(&file))?;
                Reply::Table(file)
            }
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
                    .and_then(|scan| telemetry::record(caller, &name, file.outline(), scan, &self.gateway.engines()))
                {
                    self.log.record(record);
                }
                Reply::Done
            }
        })
    }

    fn sql_catalogs(&self) -> impl Iterator<Item = &SqlCatalog> {
        self.lake.catalogs().filter_map(Catalog::as_sql)
    }

    fn known_to<'a>(&'a self, principal: &'a Principal) -> impl Iterator<Item = &'a SqlCatalog> {
        self.sql_catalogs().filter(|catalog| principal.rights().knows_catalog(catalog.name()))
    }

    fn catalog<'a>(&'a self, principal: &'a Principal, name: &str) -> Result<&'a SqlCatalog, RestError> {
        self.known_to(principal).find(|catalog| catalog.name() == name).ok_or_else(|| {
            let names: Vec<_> = self.known_to(principal).map(Catalog::name).collect();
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

/// Trino can't create a table in a namespace that has no `location`.
async fn describe(catalog: &SqlCatalog, namespace: String) -> Result<Reply, RestError> {
    let mut properties = catalog.namespace_properties(&namespace).await?;
    properties.entry("location".into()).or_insert_with(|| catalog.default_location(&namespace));
    Ok(Reply::Namespace { namespace, properties })
}

fn done<T>(_: T) -> Reply {
    Reply::Done
}
