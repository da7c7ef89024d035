//! `icepilot.contracts` and `icepilot.patches`. They name fields and count records, as incidents do.

use std::sync::Arc;

use icepilot_ingest::{Gate, Patch};
use icepilot_types::QueryError;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Columns, Request, booleans, instants, integers, joined, store_failure, texts};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ContractState {
    pub name: String,
    pub version: String,
    pub owner: Option<String>,
    pub table: String,
    pub quarantine_table: String,
    pub key: Vec<String>,
    /// Null while the quarantine can't be read.
    pub quarantined: Option<u64>,
    /// Those in force.
    pub patches: usize,
    /// Why records are not getting through.
    pub problem: Option<String>,
}

pub async fn states(request: &Request) -> Vec<ContractState> {
    let state = |gate: &Gate, quarantined| ContractState {
        name: gate.contract.name.clone(),
        version: gate.contract.version.to_string(),
        owner: gate.contract.owner.clone(),
        table: gate.contract.table.to_string(),
        quarantine_table: gate.contract.quarantine().to_string(),
        key: gate.contract.key.clone(),
        quarantined,
        patches: gate.active_patches(),
        problem: gate.problem().map(|problem| request.warden().conceal_paths(problem)),
    };
    let mut states = Vec::new();
    for gate in visible(request) {
        let quarantined = gate.survey().await.ok().map(|survey| survey.records());
        states.push(state(&gate, quarantined));
    }
    states
}

pub(super) async fn read(request: Request) -> Result<Vec<ContractState>, QueryError> {
    Ok(states(&request).await)
}

/// Each with its table.
pub(super) async fn read_patches(request: Request) -> Result<Vec<(String, Patch)>, QueryError> {
    let mut all = Vec::new();
    for gate in visible(&request) {
        let own: Vec<Patch> = request.shared.store.patches(&gate.contract.name).await.map_err(store_failure)?;
        all.extend(own.into_iter().map(|patch| (gate.contract.table.to_string(), patch)));
    }
    all.sort_by_key(|(_, patch)| patch.id);
    Ok(all)
}

fn visible(request: &Request) -> Vec<Arc<Gate>> {
    let mut gates = request.shared.gates.all();
    gates.retain(|gate| request.warden().sees_whole(&gate.contract.table.to_string()));
    gates
}

pub(super) fn columns(rows: &[ContractState]) -> Columns {
    vec![
        ("name", texts(rows, |it| Some(&it.name))),
        ("version", texts(rows, |it| Some(&it.version))),
        ("owner", texts(rows, |it| it.owner.as_ref())),
        ("table_name", texts(rows, |it| Some(&it.table))),
        ("quarantine_table", texts(rows, |it| Some(&it.quarantine_table))),
        ("key", texts(rows, |it| joined(it.key.clone()))),
        ("quarantined", integers(rows, |it| it.quarantined)),
        ("patches", integers(rows, |it| Some(it.patches))),
        ("problem", texts(rows, |it| it.problem.as_ref())),
    ]
}

pub(super) fn patch_columns(rows: &[(String, Patch)]) -> Columns {
    vec![
        ("id", integers(rows, |(_, it)| Some(it.id))),
        ("contract", texts(rows, |(_, it)| Some(&it.contract))),
        ("table_name", texts(rows, |(table, _)| Some(table))),
        ("incident_id", integers(rows, |(_, it)| it.incident_id)),
        ("status", texts(rows, |(_, it)| Some(<&str>::from(it.status)))),
        ("kinds", texts(rows, |(_, it)| joined(it.body.kinds().into_iter().map(String::from)))),
        ("summary", texts(rows, |(_, it)| Some(it.body.summary()))),
        ("operations", texts(rows, |(_, it)| serde_json::to_string(&it.body.operations).ok())),
        ("doubts", texts(rows, |(_, it)| Some(it.body.doubts.join("; ")).filter(|all| !all.is_empty()))),
        ("passed", booleans(rows, |(_, it)| it.body.shadow.passed())),
        ("shadow", texts(rows, |(_, it)| Some(it.body.shadow.to_string()))),
        ("proposed_by", texts(rows, |(_, it)| it.proposed_by.as_ref())),
        ("created_at", instants(rows, |(_, it)| Some(it.created_at))),
        ("promoted_at", instants(rows, |(_, it)| it.promoted_at)),
        ("undo_until", instants(rows, |(_, it)| it.undo_until)),
    ]
}
