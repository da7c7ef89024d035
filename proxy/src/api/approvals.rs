//! Approvals, for whoever may see or decide them.

use icepilot_store::{Approval, ApprovalStatus};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::route::{Routes, get, post};
use super::{Answer, Call, Nothing, Remark};
use crate::gateway::Approvals;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Filter {
    pub status: Option<ApprovalStatus>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ApprovalList {
    pub approvals: Vec<Approval>,
}

pub(super) fn add(routes: &mut Routes) {
    routes.add(get("/approvals", "The statements that wait, or have waited"), list);
    routes.add(get("/approvals/{id}", "One, with its plan and its estimated effect"), show);
    routes.add(post("/approvals/{id}/approve", "Let a statement run, once"), |call, remark| decide(call, remark, true));
    routes.add(post("/approvals/{id}/deny", "Refuse a statement"), |call, remark| decide(call, remark, false));
}

async fn list(call: Call, filter: Filter) -> Answer<ApprovalList> {
    let mut approvals = Approvals(&call.store()).visible_to(&call.caller).await?;
    approvals.retain(|approval| filter.status.is_none_or(|status| approval.status == status));
    Ok(ApprovalList { approvals })
}

async fn show(call: Call, _: Nothing) -> Answer<Approval> {
    Ok(Approvals(&call.store()).find(&call.caller, call.id()?).await?)
}

async fn decide(call: Call, Remark { comment }: Remark, approves: bool) -> Answer<Approval> {
    let decided = Approvals(&call.store()).decide(&call.caller, call.id()?, approves, comment.as_deref()).await;
    if let (Err(error), Ok(gateway)) = (&decided, call.gateway()) {
        gateway.note_refusal(&call.caller, "api", &error.message);
    }
    Ok(decided?)
}
