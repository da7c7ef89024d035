//! Catalogs: where each table's current metadata file is, and the atomic step that changes it.

mod sql;

use std::collections::BTreeMap;

use async_trait::async_trait;

use crate::{LakeError, TableName};
pub use sql::SqlCatalog;

/// The metadata location of every table in a catalog, as of one moment.
pub type Pointers = BTreeMap<TableName, String>;

#[async_trait]
pub trait Catalog: Send + Sync {
    fn name(&self) -> &str;

    /// The location under which new tables are created.
    fn warehouse(&self) -> &str;

    async fn pointers(&self) -> Result<Pointers, LakeError>;

    /// Moves all of the pointers or none. An error means that the outcome is unknown.
    async fn swap(&self, swaps: &[Swap]) -> Result<SwapOutcome, LakeError>;
}

#[derive(Clone, Debug)]
pub struct Swap {
    pub table: TableName,
    /// `None` creates the table, and its namespace if need be.
    pub from: Option<String>,
    pub to: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SwapOutcome {
    Swapped,
    /// Another writer got there first, and nothing changed.
    Stale,
}
