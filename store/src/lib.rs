//! Durable state in SQLite: queries, maintenance, incidents, lineage, what routing has learned, keys, budgets,
//! approvals and the audit chain.
//!
//! Nothing here knows of Iceberg or of SQL planning. No query waits for the store: its records travel by [`QueryLog`]
//! and [`AuditLog`]. A change does wait, for its own audit record.

mod approvals;
mod audit;
mod database;
mod incidents;
mod intents;
mod keys;
mod leases;
mod lessons;
mod lineage;
mod operations;
mod policies;
mod queries;
mod query_log;
mod spending;
mod statements;

pub use approvals::{Approval, ApprovalRequest, ApprovalStatus, MAX_PENDING, Ruling, Undecidable};
pub use audit::{AuditKey, AuditLog, AuditRecord, Break, Checkpoint, Event, EventKind};
pub use database::{Store, StoreError};
pub use incidents::*;
pub use intents::{Intent, Wish};
pub use keys::StoredKey;
pub use leases::Holder;
pub use lineage::{Direction, Edge, Origin};
pub use operations::{Layout, Operation, OperationKind, OperationStatus, Outcome, Proposal};
pub use queries::{FilterColumn, FilterKind, FilteredRead, Interval, QueryRecord, QueryStatus, TableRead};
pub use query_log::{MAX_SQL_BYTES, QueryLog, cut};
pub use spending::Spending;
pub use statements::{Statement, StatementKind};
