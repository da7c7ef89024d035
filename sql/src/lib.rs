//! From SQL text to a typed plan with PostgreSQL's meaning.
//!
//! [`parse`] makes statements, and [`bind`] turns a query into a DataFusion logical plan over pinned tables.
//! Whatever the binder has no PostgreSQL meaning for is refused, so a plan means the same on every engine.

mod bind;
mod error;
mod function;
mod parse;
mod rows;

pub use bind::decorrelate::{Reach, decorrelate};
pub use bind::write::{BoundCopy, RewriteCall, bind_alterations, bind_call, bind_definition, call_parameters, edits};
pub use bind::{BoundQuery, Context, POSTGRES_VERSION, Parameters, Source, bind, no_such_table, versions};
pub use error::{from_datafusion, from_lake};
pub use function::*;
pub use parse::write::{AlterTable, CopyFrom, CreateTable, Ddl, Procedure, Rename, Write, command_name};
pub use parse::{Control, ExplainOptions, Name, Placeholders, Query, SearchPath, Statement, parse};
