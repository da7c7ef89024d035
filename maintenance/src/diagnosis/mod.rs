//! A table's health as a whole: its figures, what they call for, and the status that follows.

mod examiner;
mod findings;

use icepilot_lake::{Column, Health, Sizing, Table};
use icepilot_store::Operation;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use examiner::{Examiner, Round};
pub(crate) use findings::{CRITICAL_FILES, EXCESS_MANIFESTS};

#[derive(Clone, Debug)]
pub struct Diagnosis {
    pub health: Health,
    pub expirable_snapshots: usize,
    /// The share of all rows that a lookup reads in files which drift. `None` unless queries filter.
    pub sort_drift: Option<f64>,
    /// The gravest first.
    pub insights: Vec<Insight>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Insight {
    pub dimension: Dimension,
    pub severity: Severity,
    pub finding: String,
    pub figure: f64,
    /// The one that `figure` has reached.
    pub threshold: f64,
    pub cause: String,
    pub action: String,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::IntoStaticStr, strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Dimension {
    Files,
    Manifests,
    Snapshots,
    Deletes,
    Partitions,
    SortDrift,
    /// An operation that didn't help.
    Maintenance,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::IntoStaticStr,
    strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Severity {
    Low,
    Medium,
    High,
    Critical,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::IntoStaticStr, strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Status {
    Healthy,
    Warning,
    Critical,
}

/// What findings are drawn from.
struct Facts<'a> {
    table: &'a Table,
    sizing: Sizing,
    diagnosis: &'a Diagnosis,
    /// The column that queries filter on most, and how many of the latest did.
    filtered: Option<(&'a Column, usize)>,
    escalated: Vec<&'a Operation>,
}

impl Diagnosis {
    pub fn status(&self) -> Status {
        match self.insights.first().map(|insight| insight.severity) {
            None | Some(Severity::Low) => Status::Healthy,
            Some(Severity::Medium | Severity::High) => Status::Warning,
            Some(Severity::Critical) => Status::Critical,
        }
    }
}
