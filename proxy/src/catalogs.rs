//! Opens the configured catalogs, and finds tables by the names that commands are given.

use std::sync::Arc;

use anyhow::{Context, bail};
use icepilot_lake::{Catalog, Lake, SqlCatalog, TableName};

use crate::config::{CatalogConfig, Config};

pub async fn open(config: &Config) -> anyhow::Result<Arc<Lake>> {
    let mut catalogs = Vec::new();
    for (name, settings) in &config.catalogs {
        let catalog: Arc<dyn Catalog> = Arc::new(open_one(name, settings).await?);
        catalogs.push((catalog, settings.refresh));
    }
    Ok(Arc::new(Lake::new(catalogs)))
}

async fn open_one(name: &str, settings: &CatalogConfig) -> anyhow::Result<SqlCatalog> {
    let (database, warehouse) = (settings.database.display(), settings.warehouse.display());
    if settings.embedded {
        std::fs::create_dir_all(&settings.warehouse).with_context(|| format!("could not create {warehouse}"))?;
    }
    let is_new = !settings.database.exists();
    let catalog = SqlCatalog::open(name, &settings.database, &format!("file://{warehouse}")).await?;
    if is_new && !settings.embedded {
        tracing::warn!("catalog \"{name}\" is empty: {database} did not exist, and was created");
    }
    let names = catalog.names_in_database().await?;
    if !names.is_empty() && !names.iter().any(|other| other == name) {
        tracing::warn!(
            "catalog \"{name}\" has no tables, but {database} has some under \"{}\"; \
             the NAME in [catalogs.NAME] must be the one that their writer uses",
            names.join("\", \"")
        );
    }
    Ok(catalog)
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
