//! From SQL text to a typed plan with PostgreSQL's meaning.
//!
//! [`parse`] makes statements, and [`bind`] turns a query into a DataFusion logical plan over pinned tables.
//! Whatever the binder has no PostgreSQL meaning for is refused, so a plan means the same on every engine.

mod bind;
pub mod catalog;
mod error;
mod function;
pub mod mysql;
mod parse;
mod rows;

pub use bind::Settings;
pub use bind::condition::Condition;
pub use bind::decide::{BoundDecision, bind_decision};
pub use bind::decorrelate::{Reach, decorrelate};
pub use bind::mysql::Variable;
pub use bind::restrict::{BARRIER_ROWS, Mask, Restriction, Restrictions, RowFilter, is_barrier};
pub use bind::view::{StoredView, define_view, view_cycle, view_structure};
pub use bind::write::{
    BoundCall, BoundCopy, TemporaryTable, Writes, bind_alterations, bind_call, bind_definition, call_parameters, edits,
    not_a_table,
};
pub use bind::{BoundQuery, Context, Named, POSTGRES_VERSION, Parameters, Source, bind, no_such_table, versions};
pub use error::{from_datafusion, from_lake};
pub use function::*;
pub use parse::write::{
    AlterTable, CopyFrom, CreateTable, CreateView, Ddl, OnCommit, OwnRoutine, Procedure, Rename, Routine, SparkRoutine,
    Write, command_name,
};
pub use parse::{
    Control, Decide, ExplainOptions, Modes, Name, Placeholders, Query, SearchPath, SelectSyntax, Statement,
    WireCommand, locate, parse, redact,
};
