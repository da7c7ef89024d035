//! What the sentinel needs from the program around it: SQL, engines, webhooks and the gate.

use std::collections::HashMap;
use std::fmt;

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use icepilot_lake::TableName;
use icepilot_store::{Cause, Symptom};

use crate::Autonomy;

#[async_trait]
pub trait Host: Send + Sync {
    /// Runs all of the table's verifiers, on a branch or on `main`. One that can't be run has failed.
    async fn verify(&self, table: &TableName, branch: Option<&str>) -> Vec<Verdict>;

    fn can_rerun(&self, table: &TableName) -> bool;

    /// Returns once the orchestrator has taken the request. It may be asked twice for one incident.
    async fn rerun(&self, request: &Rerun) -> Result<(), String>;

    /// Of all replicas, one looks after the incidents.
    fn leads(&self) -> bool;

    fn caution(&self) -> crate::Caution;

    fn engines(&self) -> Vec<EngineState>;

    /// The tables whose readers are to be told of an incident, from now on.
    fn set_under_repair(&self, tables: HashMap<TableName, i64>);
}

/// The gate that records come through. Each step may be asked for twice, and does no more for that.
#[async_trait]
pub trait Intake: Send + Sync {
    /// The lowest level that the contract has for these kinds of drift.
    fn allowance(&self, contract: &str, causes: &[Cause]) -> Autonomy;

    /// Puts a patch in force, if it still passes its shadow test. Returns until when that can be undone.
    async fn promote(&self, patch_id: i64) -> Result<DateTime<Utc>, String>;

    /// Returns how many of its rows have gone back to the quarantine.
    async fn take_back(&self, patch_id: i64) -> Result<u64, String>;

    async fn has_cleared(&self, symptom: &Symptom) -> Result<bool, String>;
}

#[derive(Clone, Debug)]
pub struct Verdict {
    /// With its table's.
    pub name: String,
    pub failure: Option<String>,
}

#[derive(Debug)]
pub struct Rerun {
    pub incident_id: i64,
    pub table: TableName,
    pub job: Option<String>,
    /// The other tables that wait for it.
    pub downstream: Vec<String>,
}

pub struct EngineState {
    pub name: String,
    pub is_down: bool,
    /// The groups that have it, and no other engine that is up.
    pub sole_groups: Vec<String>,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "verifier {} {}", self.name, self.failure.as_deref().unwrap_or("passes"))
    }
}
