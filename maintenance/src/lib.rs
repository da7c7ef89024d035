//! Operations on tables, the layout advisor, and the loop that runs them.
//!
//! Nothing here knows of wire formats or engines. Each operation is one of `jobs`: a plan as a plain value, which
//! `runner` carries out under a lease and on the record. The [`Healer`] plans them unasked, from a table's health and
//! the `advisor`'s choice of a layout, and [`Procedures`] when called. The [`Sentinel`] takes any trouble, of layout
//! or not, from its detection to a verified fix, as one of `incidents`.

mod advisor;
mod diagnosis;
mod error;
mod healer;
mod history;
mod incidents;
mod jobs;
mod planner;
mod policy;
mod procedures;
mod rewrite;
mod runner;
mod sample;
mod survey;

pub use advisor::Workload;
pub use diagnosis::{Diagnosis, Dimension, Examiner, Insight, Round, Severity, Status};
pub use error::MaintenanceError;
pub use healer::{Healer, SEQUENCE};
pub use incidents::{Caution, EngineState, Host, Intake, Rerun, Sentinel, Verdict};
pub use jobs::{MismatchMode, OrphanRequest, Remote, RemoteRewrite, Report, RewriteResult};
pub use planner::{Arrangement, Plan, RewriteGroup};
pub use policy::{Autonomy, Policies, Policy, Resources, Setup, Window};
pub use procedures::{Answer, Procedures, Request, RewriteRequest, Strategy, describe_bytes};
pub use rewrite::{Rewritten, rewrite};
pub use runner::{Control, Places, urgency_of};
pub use survey::{Bounds, Survey, Surveyor};
