//! What Trino and Spark share: where they are, and how they read the very snapshots that a query was bound to.
//!
//! Unlike the engines in this process, they find a table through their own catalog. They are given its snapshot's id,
//! so a later commit changes nothing, and a table that was dropped and made again is an error and never other rows.

mod check;
mod reshape;
mod scan;

use std::collections::BTreeMap;

use icepilot_lake::{MetadataColumn, TableName};
use icepilot_types::Type;
use url::Url;

use crate::render::{Dialect, Sql};
pub(crate) use scan::relations;

/// Has no `Debug`, since it holds secrets.
#[derive(Clone, PartialEq)]
pub struct Endpoint {
    pub url: Url,
    pub user: String,
    pub password: Option<String>,
    pub token: Option<String>,
    /// Trusted beside the system's authorities.
    pub ca_pem: Option<Vec<u8>>,
    /// From our names to the engine's. One that is left out is the same there.
    pub catalogs: BTreeMap<String, String>,
    /// How many cores the cluster gives a query.
    pub threads: usize,
}

/// What is wrong with an [`Endpoint`], as a lowercase fragment that holds no secret.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadEndpoint(pub String);

/// How a dialect reads Iceberg tables.
pub(crate) trait Reader: Dialect {
    const LIMITATIONS: Limitations;

    /// Quoted, whatever it holds.
    fn identifier(&self, name: &str) -> String;

    /// An item for a `FROM`, without an alias. `name` has the engine's name for the catalog.
    fn snapshot(&self, name: &TableName, snapshot_id: i64) -> String;

    /// A value of the struct type `ty`.
    fn structure(&self, members: &[String], ty: &Type) -> Sql;

    /// A column or member that is not nested, as the dialect holds values of `ty`.
    fn stored(&self, sql: &str, _ty: &Type) -> Sql {
        Ok(sql.into())
    }

    /// The engine's name for it, unquoted.
    fn metadata_column(&self, _column: MetadataColumn) -> Option<&'static str> {
        None
    }
}

/// What keeps an engine from a whole table.
pub(crate) struct Limitations {
    pub newest_format_version: u8,
    /// It folds the names of namespaces and tables to lowercase, even in quotes.
    pub folds_names: bool,
    /// It can't load a table that has a `time` anywhere.
    pub lacks_time: bool,
}

impl Endpoint {
    pub(crate) fn remote_name(&self, name: &TableName) -> TableName {
        TableName { catalog: self.catalogs.get(&name.catalog).unwrap_or(&name.catalog).clone(), ..name.clone() }
    }
}
