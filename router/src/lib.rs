//! From a plan to a decision: guard, estimate, choose, admit.
//!
//! Nothing here knows of wire formats or of any one engine. Only [`Guarded::admit`] makes the [`Admitted`] value
//! that an engine runs, so there is no way around the guards.

mod choose;
mod engine;
mod estimate;
mod explain;
mod group;
mod guard;

pub use choose::{Decision, Objective, Profile};
pub use engine::{BatchStream, Engine, Ineligible, NamedEngine};
pub use estimate::{Comparison, Estimate, Filter, ScanEstimate, Shape};
pub use explain::explain;
pub use group::{Group, Slot};
pub use guard::{Admitted, Guarded, Guards, Mask, MaskRule, Refusal};
