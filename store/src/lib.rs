//! Durable state in SQLite: the queries that ran, the operations on tables, and what routing has learned.
//!
//! Nothing here knows of Iceberg or of SQL planning. No query waits for the store: records travel by [`QueryLog`].

mod database;
mod lessons;
mod operations;
mod queries;
mod query_log;

pub use database::{Store, StoreError};
pub use operations::{Intent, Layout, Operation, OperationKind, OperationStatus, Outcome, SortHistory};
pub use queries::{FilterColumn, FilterKind, FilteredRead, QueryRecord, QueryStatus, TableRead};
pub use query_log::{MAX_SQL_BYTES, QueryLog};
