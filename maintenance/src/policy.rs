//! What an admin allows the loop to do, and with what.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use icepilot_lake::TableName;

/// How far unasked work may go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Autonomy {
    Observe,
    Suggest,
    ActWithApproval,
    ActAndReport,
    Autonomous,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    pub layout: Autonomy,
    pub check_every: Duration,
    /// `None` leaves it to the table's `write.target-file-size-bytes`.
    pub target_file_bytes: Option<u64>,
}

/// Asked anew for every check, so it must be cheap, and its answers may change.
pub type Policies = Arc<dyn Fn(&TableName) -> Policy + Send + Sync>;

/// What one rewrite may use. The loop runs one at a time, and so do procedures.
#[derive(Clone, Debug)]
pub struct Resources {
    pub memory_bytes: usize,
    pub threads: usize,
    pub spill_dir: PathBuf,
}
