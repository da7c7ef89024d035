//! Contracts, the gate that holds records to them, the quarantine, and the repair of drift.
//!
//! Nothing here knows of users, routing or how a request arrives. The `gate` judges each record by its `contract`, and
//! commits it to the table or to the quarantine. `repair` watches that, has `drift` draft a `patch`, and replays.

mod contract;
mod drift;
mod gate;
mod json;
mod kafka;
mod patch;
mod repair;
mod schema;

pub use contract::{Contract, Version, infer};
pub use gate::{Gate, GateError, Gates, Limits, Receipt, Services};
pub use json::{Body, decode_text};
pub use kafka::{Login, Mechanism, Subscription};
pub use patch::{Check, Operation, Patch, Plan, Shadow};
pub use repair::{Group, Survey};
