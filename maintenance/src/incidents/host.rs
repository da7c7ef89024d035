//! What the sentinel needs from the program around it: SQL, engines and webhooks.

use std::collections::HashMap;
use std::fmt;

use async_trait::async_trait;
use icepilot_lake::TableName;

#[async_trait]
pub trait Host: Send + Sync {
    /// Runs all of the table's verifiers, on a branch or on `main`. One that can't be run has failed.
    async fn verify(&self, table: &TableName, branch: Option<&str>) -> Vec<Verdict>;

    fn can_rerun(&self, table: &TableName) -> bool;

    /// Returns once the orchestrator has taken the request. It may be asked twice for one incident.
    async fn rerun(&self, request: &Rerun) -> Result<(), String>;

    fn engines(&self) -> Vec<EngineState>;

    /// The tables whose readers are to be told of an incident, from now on.
    fn set_under_repair(&self, tables: HashMap<TableName, i64>);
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
