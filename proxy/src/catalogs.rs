//! Opens the configured catalogs, and finds tables by the names that commands are given.

use std::sync::Arc;

use anyhow::{Context, bail};
use icepilot_lake::{Catalog, Database, Lake, RestCatalog, SqlCatalog, Storage, TableName, local_path};

use crate::config::{CatalogConfig, CatalogKind, Config};

/// A catalog that is down or broken fails only the statements that name it.
pub async fn open(config: &Config) -> anyhow::Result<Arc<Lake>> {
    let mut catalogs = Vec::new();
    for (name, settings) in &config.catalogs {
        let catalog: Arc<dyn Catalog> = match &settings.kind {
            CatalogKind::Sql { database, warehouse } => open_sql(name, settings, database, warehouse).await?,
            CatalogKind::Rest { timeout } => Arc::new(RestCatalog::new(name, settings.properties.clone(), *timeout)?),
        };
        catalogs.push((catalog, settings.refresh));
    }
    Ok(Arc::new(Lake::new(catalogs).with_column_cache(config.column_cache.map(|size| size.as_u64()))))
}

async fn open_sql(
    name: &str,
    settings: &CatalogConfig,
    database: &Database,
    warehouse: &str,
) -> anyhow::Result<Arc<SqlCatalog>> {
    let (address, is_new) = (settings.address(), settings.missing_file().is_some());
    let catalog =
        Arc::new(SqlCatalog::open(name, database, warehouse, Storage::new(settings.properties.clone())).await?);
    if let Some(folder) = local_path(warehouse).filter(|_| settings.embedded) {
        std::fs::create_dir_all(folder).with_context(|| format!("could not create {folder}"))?;
        catalog.names_in_database().await?;
    } else if matches!(database, Database::Sqlite(_)) {
        warn_of_mistakes(catalog.clone(), address, is_new).await;
    } else {
        // Nothing waits for a server that may not answer.
        tokio::spawn(warn_of_mistakes(catalog.clone(), address, is_new));
    }
    Ok(catalog)
}

async fn warn_of_mistakes(catalog: Arc<SqlCatalog>, address: String, is_new: bool) {
    let name = catalog.name();
    match catalog.names_in_database().await {
        Err(error) => tracing::warn!("{error}"),
        Ok(_) if is_new => tracing::warn!("catalog \"{name}\" is empty: {address} did not exist, and was created"),
        Ok(names) if names.is_empty() || names.iter().any(|other| other == name) => {}
        Ok(names) => tracing::warn!(
            "catalog \"{name}\" has no tables, but {address} has some under \"{}\"; \
             the NAME in [catalogs.NAME] must be the one that their writer uses",
            names.join("\", \"")
        ),
    }
}

/// Reads `namespace.table` or `catalog.namespace.table`. As in SQL, the first of three parts is a catalog.
pub fn table_name(config: &Config, text: &str) -> anyhow::Result<TableName> {
    let parts: Vec<_> = text.split('.').collect();
    match parts.as_slice() {
        _ if parts.contains(&"") => bail!("table name \"{text}\" has an empty part"),
        [namespace, table] => Ok(TableName::new(config.default_catalog(), *namespace, *table)),
        [catalog, namespace @ .., table] if config.catalogs.contains_key(*catalog) => {
            Ok(TableName::new(*catalog, namespace.join("."), *table))
        }
        [catalog, _, ..] => bail!("catalog \"{catalog}\" does not exist"),
        _ => bail!("table name \"{text}\" needs a namespace, as in shop.{text}"),
    }
}
