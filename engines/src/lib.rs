//! The query engines, and the rendering of plans as their SQL.
//!
//! Nothing here knows of users or guards. An engine declines whatever it can't run with PostgreSQL's meaning.

mod cluster;
mod datafusion;
mod duckdb;
mod render;
mod spark;
mod split;
mod trino;

use icepilot_lake::Scan;
use icepilot_router::Ineligible;

pub use cluster::{BadEndpoint, Endpoint};
pub use datafusion::DataFusion;
pub use duckdb::{DuckDb, LoadError};
pub use spark::Spark;
pub use split::Split;
pub use trino::Trino;

/// What an engine in this process may use.
#[derive(Clone, Debug)]
pub struct Limits {
    pub memory_bytes: u64,
    pub threads: usize,
    /// For what doesn't fit in memory.
    pub spill_dir: std::path::PathBuf,
}

/// Neither engine reads what the lake can't, such as ORC.
fn check_readable(scan: &Scan) -> Result<(), Ineligible> {
    let why = |feature| Ineligible(format!("\"{}\" uses {feature}, which it can't read", scan.table.name()));
    scan.unreadable().map(why).map_or(Ok(()), Err)
}
