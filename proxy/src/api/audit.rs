//! The audit chain.

use icepilot_store::{AuditRecord, Checkpoint, Event, EventKind};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::VariantNames;

use super::route::{Need, Routes, get, post};
use super::{Answer, Call, Failure, page_size};

pub const MAX_CHECKPOINTS_BYTES: usize = 64 << 20;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Filter {
    kind: Option<String>,
    user: Option<String>,
    /// Only those with a lower `id`, for the next page.
    before: Option<i64>,
    /// 100 by default, and at most 1,000.
    limit: Option<u32>,
}

#[derive(Serialize, JsonSchema)]
struct AuditPage {
    records: Vec<Record>,
}

#[derive(Serialize, JsonSchema)]
struct Record {
    id: i64,
    #[serde(flatten)]
    event: Event,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Checkpoints {
    /// Earlier ends of the chain, against which a cut tail shows.
    #[serde(default)]
    pub checkpoints: Vec<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct WholeChain {
    pub records: i64,
    /// A line that stands for its end.
    pub checkpoint: String,
}

pub(super) fn add(routes: &mut Routes) {
    routes.add(get("/audit", "Audit records, newest first").searches(), list);
    let verifying = post("/audit/verify", "Check the chain").needs(Need::Admin).searches();
    routes.add(verifying.takes_bytes(2 * MAX_CHECKPOINTS_BYTES), verify);
}

async fn list(call: Call, Filter { kind, user, before, limit }: Filter) -> Answer<AuditPage> {
    if let Some(kind) = kind.as_deref().filter(|kind| !EventKind::VARIANTS.contains(kind)) {
        return Err(Failure::invalid(format!(
            "kind is \"{kind}\", but must be one of {}",
            EventKind::VARIANTS.join(", ")
        )));
    }
    call.gateway()?.audit().flush().await;
    let (whose, before) = (call.only_user().or(user.as_deref()), before.unwrap_or(i64::MAX));
    let mut found = call.store().find_audit_records((whose, kind.as_deref()), before, page_size(limit)?).await?;
    found.retain(|record| user.is_none() || record.event.user_name == user);
    Ok(AuditPage { records: found.into_iter().map(|AuditRecord { id, event, .. }| Record { id, event }).collect() })
}

async fn verify(call: Call, Checkpoints { checkpoints }: Checkpoints) -> Answer<WholeChain> {
    let read = |(number, line): (u32, &String)| {
        line.parse().map_err(|cause| Failure::invalid(format!("checkpoint {number}: {cause}")))
    };
    let checkpoints: Vec<Checkpoint> = (1..).zip(&checkpoints).map(read).collect::<Answer<_>>()?;
    let end = call.store().verify_audit(&checkpoints).await?;
    let end = end.map_err(|cause| Failure::conflict(format!("the audit chain is broken: {cause}")))?;
    Ok(WholeChain { records: end.id, checkpoint: end.to_string() })
}
