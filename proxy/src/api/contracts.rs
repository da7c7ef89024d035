//! Contracts, their quarantines and their patches.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use icepilot_ingest::{Gate, Group, Patch, Shadow};
use icepilot_protocols::single::Row;
use icepilot_store::{Order, PatchStatus};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::incidents::{self, IncidentStory};
use super::route::{Routes, get, post};
use super::{Answer, Call, Failure, Nothing, Remark, page_size};
use crate::gateway::ContractState;

const LISTED_GROUPS: usize = 50;
const SHOWN_BYTES: usize = 4096;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ContractList {
    pub contracts: Vec<ContractState>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ContractDetail {
    pub contract: ContractState,
    /// As it was written.
    pub text: String,
    /// The 50 most common reasons.
    pub quarantine: Vec<ReasonCount>,
    /// Newest first.
    pub patches: Vec<PatchDetail>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ReasonCount {
    pub kind: String,
    /// Null for a caller from whom anything of the table is hidden, who gets one count for each kind.
    pub reason: Option<String>,
    pub records: u64,
    pub last_received_at: DateTime<Utc>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct PatchDetail {
    pub id: i64,
    pub incident_id: Option<i64>,
    pub status: PatchStatus,
    pub kinds: Vec<String>,
    pub summary: String,
    pub operations: Vec<Value>,
    /// Why a person must look at it.
    pub doubts: Vec<String>,
    pub shadow: Shadow,
    /// Null for the loop.
    pub proposed_by: Option<String>,
    pub created_at: DateTime<Utc>,
    pub promoted_at: Option<DateTime<Utc>>,
    pub undo_until: Option<DateTime<Utc>>,
    pub can_undo: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Paging {
    /// 100 by default, and at most 1,000.
    pub limit: Option<u32>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Quarantined {
    pub records: Vec<Record>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Record {
    /// Null, like `source`, `reason` and `raw`, for a caller from whom anything of the table is hidden.
    pub id: Option<String>,
    pub received_at: DateTime<Utc>,
    pub source: Option<String>,
    pub kind: String,
    pub reason: Option<String>,
    /// Its first 4,096 bytes, as text.
    pub raw: Option<String>,
}

pub(super) fn add(routes: &mut Routes) {
    routes.add(get("/contracts", "The contracts in force"), list);
    routes.add(get("/contracts/{name}", "One, with its quarantine and its patches"), show);
    routes.add(get("/contracts/{name}/quarantine", "Its latest quarantined records"), quarantine);
    routes.add(post("/patches/{id}/undo", "Take back a patch, and return its rows to quarantine"), undo);
}

async fn list(call: Call, _: Nothing) -> Answer<ContractList> {
    Ok(ContractList { contracts: call.viewer()?.contracts().await })
}

async fn show(call: Call, _: Nothing) -> Answer<ContractDetail> {
    let (contract, gate) = find(&call).await?;
    let patches: Vec<Patch> = call.store().patches(&contract.name).await?;
    let sees_reasons = call.viewer()?.warden().sees_raw_records_of(&gate.contract.table);
    let counts = gate.survey().await.map(|survey| count_reasons(&survey.groups, sees_reasons));
    let (text, patches) = (gate.contract.text.clone(), patches.into_iter().map(describe).collect());
    Ok(ContractDetail { contract, text, quarantine: counts.unwrap_or_default(), patches })
}

fn count_reasons(groups: &[Group], sees_reasons: bool) -> Vec<ReasonCount> {
    let mut counts = BTreeMap::new();
    for group in groups {
        let (kind, reason) = (group.kind.clone(), sees_reasons.then(|| group.reason.clone()));
        let none = ReasonCount { kind, reason, records: 0, last_received_at: group.last_received_at };
        let count = counts.entry((none.kind.clone(), none.reason.clone())).or_insert(none);
        count.records += group.records;
        count.last_received_at = count.last_received_at.max(group.last_received_at);
    }
    let mut counts = Vec::from_iter(counts.into_values());
    counts.sort_by_key(|count| Reverse(count.records));
    counts.truncate(LISTED_GROUPS);
    counts
}

/// By SQL, so that it takes the same rights and masks.
async fn quarantine(call: Call, Paging { limit }: Paging) -> Answer<Quarantined> {
    let (limit, table) = (page_size(limit)?, find(&call).await?.1.contract.quarantine());
    let sql = format!(
        "SELECT id, to_char(received_at, 'YYYY-MM-DD\"T\"HH24:MI:SS.US\"Z\"') AS received_at, source, kind, reason,
                left(encode(raw, 'hex'), {}) AS raw
         FROM {} AS q ORDER BY q.received_at DESC LIMIT {limit}",
        2 * SHOWN_BYTES,
        super::sql::quoted(&table)
    );
    let record = |row: Row| {
        let record: Record = serde_json::from_value(row.cells.into()).ok()?;
        let raw = record.raw.and_then(|raw| hex::decode(raw).ok()).map(|raw| String::from_utf8_lossy(&raw).into());
        Some(Record { raw, ..record })
    };
    Ok(Quarantined {
        records: super::sql::run(&call, sql, Vec::new(), None).await?.rows.into_iter().filter_map(record).collect(),
    })
}

async fn undo(call: Call, remark: Remark) -> Answer<IncidentStory> {
    let (id, known) = (call.id()?, call.viewer()?.contracts().await);
    let patch: Option<Patch> = call.store().patch(id).await?;
    let patch = patch.filter(|patch| known.iter().any(|contract| contract.name == patch.contract));
    let patch = patch.ok_or_else(|| Failure::missing(format!("there is no patch {id}")))?;
    let incident = patch.incident_id.filter(|_| patch.status == PatchStatus::Active);
    let incident = incident.ok_or_else(|| Failure::conflict(format!("patch {id} is not in force")))?;
    incidents::order(Call { subject: incident.to_string(), ..call }, remark, Order::Undo, "undo_fix").await
}

async fn find(call: &Call) -> Answer<(ContractState, Arc<Gate>)> {
    let state = call.viewer()?.contracts().await.into_iter().find(|contract| contract.name == call.subject);
    let missing = || Failure::missing(format!("there is no contract \"{}\"", call.subject));
    state.zip(call.gateway()?.gates().get(&call.subject)).ok_or_else(missing)
}

fn describe(
    Patch { id, incident_id, status, body, proposed_by, created_at, promoted_at, undo_until, .. }: Patch,
) -> PatchDetail {
    PatchDetail {
        kinds: body.kinds().into_iter().map(String::from).collect(),
        summary: body.summary(),
        operations: body.operations.iter().filter_map(|operation| serde_json::to_value(operation).ok()).collect(),
        doubts: body.doubts,
        shadow: body.shadow,
        can_undo: status == PatchStatus::Active && undo_until > Some(Utc::now()),
        id,
        incident_id,
        status,
        proposed_by,
        created_at,
        promoted_at,
        undo_until,
    }
}
