//! `/api/v1`

mod approvals;
mod lineage;

use std::sync::Arc;

use axum::extract::{ConnectInfo, Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json, Router};
use icepilot_access::Principal;
use icepilot_maintenance::Sentinel;
use icepilot_protocols::{Authorization, Backend, HttpCaller};
use icepilot_types::{QueryError, SqlState};

use crate::gateway::Gateway;

type Answer<T> = Result<Json<T>, Failure>;
type Caller = Extension<Arc<Principal>>;

struct Failure(QueryError);

pub fn routes(gateway: Arc<Gateway>, sentinel: Arc<Sentinel>) -> Router {
    logged_in(approvals::routes(gateway.clone()).merge(lineage::routes(gateway.clone(), sentinel)), gateway)
}

/// Gives each request its [`Principal`], or answers 401.
pub fn logged_in(routes: Router, gateway: Arc<Gateway>) -> Router {
    routes.route_layer(from_fn_with_state(gateway, log_in))
}

async fn log_in(
    State(gateway): State<Arc<Gateway>>,
    ConnectInfo(HttpCaller(caller)): ConnectInfo<HttpCaller>,
    mut request: Request,
    next: Next,
) -> Result<Response, Failure> {
    let principal = Authorization::of(request.headers()).log_in(gateway.logins(), caller).await?;
    request.extensions_mut().insert(principal);
    Ok(next.run(request).await)
}

impl From<QueryError> for Failure {
    fn from(error: QueryError) -> Self {
        Self(error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let QueryError { state, message, hint, .. } = self.0;
        let status = match state {
            SqlState::InvalidPassword | SqlState::InvalidAuthorizationSpecification => StatusCode::UNAUTHORIZED,
            SqlState::InsufficientPrivilege => StatusCode::FORBIDDEN,
            SqlState::UndefinedObject => StatusCode::NOT_FOUND,
            SqlState::ObjectNotInPrerequisiteState => StatusCode::CONFLICT,
            SqlState::InvalidParameterValue => StatusCode::BAD_REQUEST,
            SqlState::ProgramLimitExceeded => StatusCode::PAYLOAD_TOO_LARGE,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        let challenge = (status == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        let body = serde_json::json!({ "error": { "message": message, "hint": hint, "sqlstate": state.code() } });
        (status, challenge, Json(body)).into_response()
    }
}
