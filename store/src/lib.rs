//! Durable state in SQLite or PostgreSQL: queries, maintenance, incidents, patches, lineage, what routing has learned, keys,
//! budgets, approvals, the config's versions, the replicas and the audit chain.
//!
//! Nothing here knows of Iceberg or of SQL planning. No query waits for the store: its records travel by [`QueryLog`]
//! and [`AuditLog`]. A change does wait, for its own audit record.

mod approvals;
mod audit;
mod backup;
mod config_versions;
mod console_sessions;
mod database;
mod incidents;
mod intents;
mod keys;
mod leases;
mod lessons;
mod lineage;
mod migrations;
mod operations;
mod patches;
mod policies;
mod queries;
mod query_log;
mod replicas;
mod spending;
mod statements;
mod traffic;

pub use approvals::{Approval, ApprovalRequest, ApprovalStatus, MAX_PENDING, Ruling, Undecidable};
pub use audit::{AuditKey, AuditLog, AuditRecord, Break, Checkpoint, Event, EventKind};
pub use backup::BackupError;
pub use config_versions::ConfigVersion;
pub use console_sessions::Cookie;
pub use database::{Location, Store, StoreError};
pub use incidents::*;
pub use intents::{Intent, Wish};
pub use keys::StoredKey;
pub use leases::Holder;
pub use lineage::{Direction, Edge, Origin};
pub use operations::{Layout, Operation, OperationKind, OperationStatus, Outcome, Proposal};
pub use patches::{PatchStatus, StoredPatch};
pub use queries::{FilterColumn, FilterKind, FilteredRead, Interval, QueryRecord, QueryStatus, TableRead};
pub use query_log::{MAX_SQL_BYTES, QueryLog, Retention, cut};
pub use replicas::Member;
pub use spending::Spending;
pub use statements::{Statement, StatementKind};
pub use traffic::{QueryFilter, Traffic};
