//! The query engines, and the rendering of plans as their SQL.
//!
//! Nothing here knows of users or guards. An engine declines whatever it can't run with PostgreSQL's meaning.

mod datafusion;
mod duckdb;

pub use datafusion::DataFusion;
pub use duckdb::{DuckDb, LoadError};

/// What an engine in this process may use.
#[derive(Clone, Debug)]
pub struct Limits {
    pub memory_bytes: u64,
    pub threads: usize,
    /// For what doesn't fit in memory.
    pub spill_dir: std::path::PathBuf,
}
