//! Iceberg tables: catalogs, cached snapshots, pruning, scans, writers, commits and health.
//!
//! Nothing here knows of users, engines or wire formats. A [`Table`] is one immutable version of a table, so
//! everything derived from it can be cached. Only a catalog's pointers are ever refreshed.

mod catalog;
mod commit;
mod error;
mod health;
mod lake;
mod manifests;
mod name;
mod scan;
mod schema;
mod storage;
mod table;
mod write;

pub use catalog::{Catalog, Pointers, SqlCatalog, Swap, SwapOutcome};
pub use commit::{Change, Commit, Conflict};
pub use error::{Feature, LakeError};
pub use health::{Health, Sizing, Status};
pub use iceberg::spec::DataFile;
pub use lake::Lake;
pub use name::TableName;
pub use scan::{BytesRead, IcebergProvider, Scan, Volume};
pub use schema::{Column, list_of};
pub use storage::local_path;
pub use table::{LiveFile, Partition, SortKey, Table};
pub use write::{FileLayout, write_files};
