//! How a request fails: a status, and a body of one shape.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router, middleware};
use icepilot_store::StoreError;
use icepilot_types::{QueryError, SqlState};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::Invalid;
use crate::gateway::store_failure;
use crate::report;

#[derive(Debug, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[error("{}", error.message)]
pub struct Failure {
    #[serde(skip)]
    pub status: StatusCode,
    pub error: Cause,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Cause {
    pub message: String,
    /// What to do about it.
    pub hint: Option<String>,
    #[serde(default)]
    pub sqlstate: String,
}

impl Failure {
    /// PostgreSQL's `config_file_error`.
    pub const BAD_CONFIG: &str = "F0000";

    pub fn invalid(message: impl Into<String>) -> Self {
        SqlState::InvalidParameterValue.error(message.into()).into()
    }

    pub fn missing(message: impl Into<String>) -> Self {
        SqlState::UndefinedObject.error(message.into()).into()
    }

    pub fn conflict(message: impl Into<String>) -> Self {
        SqlState::ObjectNotInPrerequisiteState.error(message.into()).into()
    }
}

/// Also where no route has the request. No answer may be kept by a browser or a proxy.
pub(super) fn in_json(routes: Router) -> Router {
    let wrong_method = async || Failure {
        status: StatusCode::METHOD_NOT_ALLOWED,
        ..Failure::invalid("the route doesn't take that method")
    };
    let unstored = async |mut response: Response| {
        response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
        response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        response
    };
    routes
        .method_not_allowed_fallback(wrong_method)
        .fallback(async || Failure::missing("there is no such route; /api/v1/openapi.json lists them"))
        .layer(middleware::map_response(unstored))
}

impl From<QueryError> for Failure {
    fn from(QueryError { state, message, hint, .. }: QueryError) -> Self {
        use SqlState::*;
        let status = match state {
            InvalidPassword | InvalidAuthorizationSpecification => StatusCode::UNAUTHORIZED,
            InsufficientPrivilege | ReadOnlySqlTransaction | ConfigurationLimitExceeded => StatusCode::FORBIDDEN,
            UndefinedObject | UndefinedTable | InvalidCatalogName | InvalidSchemaName => StatusCode::NOT_FOUND,
            ObjectNotInPrerequisiteState | SerializationFailure | QueryCanceled => StatusCode::CONFLICT,
            ProgramLimitExceeded => StatusCode::PAYLOAD_TOO_LARGE,
            _ if matches!(&state.code()[..2], "08" | "40" | "53" | "57" | "58" | "XX") => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            _ => StatusCode::BAD_REQUEST,
        };
        Self { status, error: Cause { message, hint, sqlstate: state.code().into() } }
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        store_failure(error).into()
    }
}

impl From<Invalid> for Failure {
    fn from(Invalid(cause): Invalid) -> Self {
        let Self { status, error } = Self::invalid(cause);
        Self { status, error: Cause { sqlstate: Self::BAD_CONFIG.into(), ..error } }
    }
}

/// Of a change of the config, which only an admin asks for.
impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        error.downcast::<StoreError>().map_or_else(|other| Invalid(report::one_line(&other)).into(), Self::from)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let challenge = (self.status == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        (self.status, challenge, Json(self)).into_response()
    }
}
