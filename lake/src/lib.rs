//! Iceberg tables: catalogs, cached snapshots, pruning, scans, writers, commits and health.
//!
//! Nothing here knows of users, engines or wire formats. A [`Table`] is one immutable version of a table, so
//! everything derived from it can be cached. Only a catalog's pointers are ever refreshed.

mod catalog;
mod commit;
mod define;
mod deletes;
mod error;
mod feature;
mod health;
mod inspect;
mod lake;
mod manifests;
mod name;
mod scan;
mod schema;
mod storage;
mod table;
mod write;

pub use iceberg::spec::DataFile;
pub use catalog::*;
pub use commit::*;
pub use define::*;
pub use deletes::*;
pub use error::*;
pub use feature::*;
pub use health::*;
pub use inspect::*;
pub use lake::*;
pub use name::*;
pub use scan::*;
pub use schema::*;
pub use storage::*;
pub use table::*;
pub use write::*;
