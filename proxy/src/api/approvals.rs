//! Approvals, for whoever may see or decide them.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, Query, State};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use icepilot_store::{Approval, ApprovalStatus};
use icepilot_types::SqlState;
use serde::{Deserialize, Serialize};

use super::{Answer, Caller};
use crate::gateway::Gateway;

const MAX_BODY_BYTES: usize = 16 << 10;

#[derive(Deserialize)]
struct Filter {
    status: Option<ApprovalStatus>,
}

#[derive(Serialize)]
struct Approvals {
    approvals: Vec<Approval>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Verb {
    Approve,
    Deny,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Remark {
    comment: Option<String>,
}

pub(super) fn routes(gateway: Arc<Gateway>) -> Router {
    Router::new()
        .route("/approvals", get(list))
        .route("/approvals/{id}", get(show))
        .route("/approvals/{id}/{verb}", post(decide))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(gateway)
}

async fn list(
    State(gateway): State<Arc<Gateway>>,
    Extension(caller): Caller,
    Query(filter): Query<Filter>,
) -> Answer<Approvals> {
    let mut approvals = gateway.approvals().visible_to(&caller).await?;
    approvals.retain(|approval| filter.status.is_none_or(|status| approval.status == status));
    Ok(Json(Approvals { approvals }))
}

async fn show(State(gateway): State<Arc<Gateway>>, Extension(caller): Caller, Path(id): Path<i64>) -> Answer<Approval> {
    Ok(Json(gateway.approvals().find(&caller, id).await?))
}

async fn decide(
    State(gateway): State<Arc<Gateway>>,
    Extension(caller): Caller,
    Path((id, verb)): Path<(i64, Verb)>,
    body: Bytes,
) -> Answer<Approval> {
    let remark = if body.trim_ascii().is_empty() { Ok(Remark::default()) } else { serde_json::from_slice(&body) };
    let unreadable =
        |cause| SqlState::InvalidParameterValue.error(format!("the body is not {{\"comment\": …}}: {cause}"));
    let (comment, approvals) = (remark.map_err(unreadable)?.comment, gateway.approvals());
    let decided = approvals.decide(&caller, id, verb == Verb::Approve, comment.as_deref()).await;
    Ok(Json(decided.inspect_err(|error| gateway.note_refusal(&caller, "api", &error.message))?))
}
