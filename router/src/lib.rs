//! From a plan to a decision: guard, estimate, choose, admit.
//!
//! Nothing here knows of wire formats or of any one engine. Only [`Guarded::admit`] makes the [`Admitted`] value
//! that an engine runs, so there is no way around the guards.

mod breaker;
mod cache;
mod choose;
mod engine;
mod estimate;
mod explain;
mod group;
mod guard;
mod learn;
mod predict;
mod run;
mod scans;

pub use breaker::{Breaker, Circuit};
pub use cache::{Lead, ResultCache, ResultKey, Reuse, Turn};
pub use choose::Decision;
pub use engine::{BatchStream, Engine, Ineligible, NamedEngine, conform};
pub use estimate::{Comparison, Estimate, Filter, ScanEstimate, Shape};
pub use explain::explain;
pub use group::{Action, Dialect, Feature, Group, Queue, QueueLimits, Rule, Slot};
pub use guard::{
    Act, Admitted, ApprovalRule, Budgets, Constants, Derivation, Guard, GuardSet, Guarded, Guards, MaskTarget, Measure,
    Meter, Mode, Money, Price, Spent, Warden,
};
pub use learn::{Fingerprint, Lesson, Lessons};
pub use predict::{Objective, Profile};
pub use run::{Route, Trace, Trials};
