//! `POST /ingest/{contract}`

use std::sync::Arc;
use std::time::Duration;

use axum::body::{BodyDataStream, HttpBody};
use axum::extract::{Path, Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json, Router, routing};
use futures::StreamExt;
use icepilot_access::Principal;
use icepilot_ingest::{GateError, Receipt};
use icepilot_protocols::Protocol;
use icepilot_types::SqlState;

use crate::api::Failure;
use crate::gateway::Gateway;

/// Many clients read no answer until they have sent all, and would see only a broken connection.
const DISCARD_FOR: Duration = Duration::from_secs(2);
const GZIP_START: [u8; 2] = [0x1f, 0x8b];

pub fn routes(gateway: Gateway) -> Router {
    Router::new().route("/ingest/{contract}", routing::post(answer)).with_state(gateway)
}

async fn answer(
    State(gateway): State<Gateway>,
    Extension(caller): Extension<Arc<Principal>>,
    Path(contract): Path<String>,
    request: Request,
) -> Response {
    let (head, body) = request.into_parts();
    let (promised_bytes, mut body) = (body.size_hint().lower() as usize, body.into_data_stream());
    match receive(&gateway, &caller, &contract, &head.headers, (&mut body, promised_bytes)).await {
        Ok(receipt) => Json(receipt).into_response(),
        Err(failure) => {
            let _ = tokio::time::timeout(DISCARD_FOR, async { while let Some(Ok(_)) = body.next().await {} }).await;
            let may_pass = matches!(failure.status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE);
            (may_pass.then_some([(header::RETRY_AFTER, "1")]), failure).into_response()
        }
    }
}

async fn receive(
    gateway: &Gateway,
    caller: &Principal,
    contract: &str,
    headers: &HeaderMap,
    (body, promised_bytes): (&mut BodyDataStream, usize),
) -> Result<Receipt, Failure> {
    let gates = gateway.gates();
    let gate = gates.get(contract).ok_or_else(|| Failure::missing(format!("there is no contract \"{contract}\"")))?;
    let permission = gateway.viewer(caller, Some(Protocol::Api)).may_ingest(&gate.contract.table).await;
    permission.inspect_err(|error| gateway.note_refusal(caller, "ingest", &error.message))?;
    let is_known = |it: &header::HeaderValue| {
        ["gzip", "x-gzip", "identity"].iter().any(|known| it.as_bytes().eq_ignore_ascii_case(known.as_bytes()))
    };
    if !headers.get(header::CONTENT_ENCODING).is_none_or(is_known) {
        return Err(Failure {
            status: StatusCode::UNSUPPORTED_MEDIA_TYPE,
            ..Failure::invalid("the only Content-Encoding is gzip")
        });
    } else if gateway.running().is_draining() {
        return Err(SqlState::AdminShutdown.error("the server is shutting down").into());
    }
    let says_gzip =
        headers.get(header::CONTENT_ENCODING).is_some_and(|it| it.as_bytes().to_ascii_lowercase().ends_with(b"gzip"));
    let body = body.enumerate().map(move |(at, chunk)| match chunk {
        Ok(chunk) if at == 0 && says_gzip && chunk.iter().zip(GZIP_START).any(|(own, byte)| *own != byte) => {
            Err(GateError::Unreadable("it is said to be gzip, and is not".into()))
        }
        chunk => chunk.map_err(|_| GateError::Unreadable("it was cut short".into())),
    });
    gates.receive(gate, caller.user.clone(), (body, promised_bytes)).await.map_err(failure)
}

fn failure(error: GateError) -> Failure {
    let (state, hint) = match error {
        GateError::Unreadable(_) => (SqlState::InvalidParameterValue, "Nothing was stored."),
        GateError::TooLarge(_) => (SqlState::ProgramLimitExceeded, "Nothing was stored."),
        GateError::Full => (SqlState::InsufficientResources, "Nothing was stored. Send it again in a moment."),
        GateError::Unavailable(_) => (SqlState::IoError, "Send it again: no record is stored twice."),
    };
    let failure = Failure::from(state.error(error.to_string()).with_hint(hint));
    if matches!(error, GateError::Full) {
        Failure { status: StatusCode::TOO_MANY_REQUESTS, ..failure }
    } else {
        failure
    }
}
