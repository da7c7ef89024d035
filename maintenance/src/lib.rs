//! Operations on tables, the layout advisor, and the loop that runs them.
//!
//! Nothing here knows of wire formats or engines. The steps are kept apart: [`survey`] decides and returns a plain
//! [`Plan`], [`rewrite`] writes and verifies files, and [`Rewritten::commit`] makes them the table's. The [`Healer`]
//! takes those steps unasked, and [`Procedures`] when called.

mod advisor;
mod error;
mod healer;
mod operation;
mod planner;
mod policy;
mod procedures;
mod rewrite;
mod schedule;
mod survey;

pub use error::MaintenanceError;
pub use healer::Healer;
pub use planner::{Plan, RewriteGroup};
pub use policy::{Autonomy, Policies, Policy, Resources};
pub use procedures::{Procedures, RewriteRequest, RewriteResult, Strategy};
pub use rewrite::{Rewritten, rewrite};
pub use survey::{Workload, survey};
