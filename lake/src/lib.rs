//! Iceberg tables: catalogs, cached snapshots, pruning, scans, writers, commits and health.
//!
//! Nothing here knows of users, engines or wire formats. A [`Table`] is one immutable version of a table, so
//! everything derived from it can be cached. Only a catalog's pointers are ever refreshed.

mod branch;
mod catalog;
mod commit;
mod define;
mod deletes;
mod error;
mod evolution;
mod feature;
mod health;
mod history;
mod inspect;
mod lake;
mod loads;
mod manifests;
mod name;
mod outline;
mod portrait;
mod reach;
mod replay;
mod retention;
mod scan;
mod schema;
mod storage;
mod succession;
mod table;
mod turns;
mod view;
mod write;

pub use branch::{Branch, Merge, torn_merge};
use catalog::stood_in_for;
pub use catalog::{
    Catalog, CommitFailure, Database, JsonCommit, MetadataFile, Outcome, REST_PROPERTIES, RestCatalog, SqlCatalog,
    TableCommit, Version, is_within, rest_property,
};
pub use commit::{Amendment, Change, Commit, Conflict, Regrouping, back_off};
pub use define::{Alteration, Definition, NewColumn, PATH_PROPERTIES, SortTerm, Term, Transform};
pub use deletes::DeletedKeys;
pub use error::LakeError;
pub use evolution::{Evolution, Form};
pub use feature::Feature;
pub use health::{DeleteLoad, DeleteLoads, Health, Sizing};
pub use history::Cadence;
pub use iceberg::spec::DataFile;
pub use inspect::MetadataTable;
pub use lake::Lake;
pub use loads::{Load, Method, Moment, Nulls, Span, Tally};
pub use name::TableName;
pub use outline::{FieldId, Listing, Outline, RAW_PROPERTY, TAG_PROPERTY};
pub use portrait::{SizeBucket, SnapshotSummary};
pub use reach::{FileKind, Neighbour, Reach};
pub use replay::{Difference, Replay, without_maps};
pub use retention::{Expiry, Retention, WORK_BRANCH_LASTS, work_branch};
pub use scan::{BytesRead, IcebergProvider, Origin, PlannedProvider, Scan, Shape, Stored, Volume, Zone};
pub use schema::{Column, MetadataColumn};
pub use storage::{
    Place, PropertyKind, S3Settings, STORAGE_PROPERTIES, Storage, StoredFile, check_location, is_s3, local_path,
    storage_property,
};
pub use table::{AsOf, Chooser, Elsewhere, Held, Hold, LiveFile, Order, Partition, Pinned, SortKey, Table};
use table::{Caches, Positions};
pub use turns::{Turn, Turns, Urgency};
pub use view::{View, ViewCommit, ViewCreation, ViewDefinition, Views};
pub use write::{Command, Edit, FileLayout, Writing, merge_deletes, write_edits, write_rewritten};
