//! How a command ends: what it says of a failure, and a status that a script can act on.

use std::process::ExitCode;

use axum::http::StatusCode;
use icepilot_lake::LakeError;
use icepilot_store::StoreError;
use serde_json::json;

use crate::admin::Unreachable;
use crate::api::Failure;
use crate::config::Invalid;
use crate::{report, telemetry};

/// What clap can't see is wrong with the arguments.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

#[derive(Clone, Copy)]
enum Status {
    Failed = 1,
    Usage,
    InvalidConfig,
    Unreachable,
    NotPermitted,
    NotFound,
    Conflict,
}

pub fn conclude(outcome: anyhow::Result<()>, is_server: bool) -> ExitCode {
    // Whoever read the output has seen enough, as with `| head`.
    let Some(error) = outcome.err().filter(|error| !error.is::<report::OutputClosed>()) else {
        return ExitCode::SUCCESS;
    };
    let message = error.downcast_ref().map_or_else(|| report::one_line(&error), Invalid::to_string);
    let cause = error.downcast_ref::<Failure>().map(|failure| &failure.error);
    let hint = cause.and_then(|cause| cause.hint.as_ref());
    if report::is_json() {
        report::tell(
            json!({ "error": { "message": message, "hint": hint, "sqlstate": cause.map(|it| &it.sqlstate) } }),
        );
    } else if is_server && telemetry::logs_as_json() {
        tracing::error!("{message}");
    } else {
        message.lines().for_each(|line| report::tell(format_args!("error: {}", report::printable(line))));
        hint.inspect(|hint| report::tell(format_args!("hint: {}", report::printable(hint))));
    }
    ExitCode::from(status(&error) as u8)
}

fn status(error: &anyhow::Error) -> Status {
    match error.downcast_ref::<Failure>().map(|failure| (failure.status, &*failure.error.sqlstate)) {
        Some((_, Failure::BAD_CONFIG)) => Status::InvalidConfig,
        Some((StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _)) => Status::NotPermitted,
        Some((StatusCode::NOT_FOUND, _)) => Status::NotFound,
        Some((StatusCode::CONFLICT, _)) => Status::Conflict,
        Some((StatusCode::SERVICE_UNAVAILABLE, _)) => Status::Unreachable,
        _ if error.is::<Usage>() => Status::Usage,
        _ if error.is::<Invalid>() => Status::InvalidConfig,
        _ if error.is::<Unreachable>() || error.downcast_ref().is_some_and(StoreError::is_outage) => {
            Status::Unreachable
        }
        _ if matches!(error.downcast_ref(), Some(LakeError::NoSuchTable(_))) => Status::NotFound,
        _ => Status::Failed,
    }
}
