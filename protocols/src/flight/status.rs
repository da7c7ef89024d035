//! How an error reaches a Flight client.

use std::fmt::Display;

use icepilot_types::{QueryError, SqlState};
use tonic::{Code, Status};

/// The message travels percent-encoded in a header, and gRPC clients refuse more than 8 KiB of headers.
const MAX_MESSAGE_BYTES: usize = 1500;

pub fn to_status(error: QueryError) -> Status {
    let shown = &error.message[..error.message.floor_char_boundary(MAX_MESSAGE_BYTES)];
    let ellipsis = if shown.len() < error.message.len() { "..." } else { "" };
    let mut message = format!("{shown}{ellipsis} (SQLSTATE {})", error.state.code());
    if let Some(hint) = &error.hint {
        message.push_str(". HINT: ");
        message.push_str(&hint[..hint.floor_char_boundary(MAX_MESSAGE_BYTES / 2)]);
    }
    Status::new(grpc_code(error.state), message)
}

/// A SQLSTATE's first two characters are its class, which decides for all but a few.
fn grpc_code(state: SqlState) -> Code {
    match (state, &state.code()[..2]) {
        (SqlState::InsufficientPrivilege | SqlState::ReadOnlySqlTransaction, _) => Code::PermissionDenied,
        (SqlState::QueryCanceled, _) => Code::Cancelled,
        (SqlState::DataCorrupted | SqlState::UndefinedFile, _) => Code::DataLoss,
        (SqlState::DuplicateSchema | SqlState::DuplicateTable, _) => Code::AlreadyExists,
        // `Aborted` would invite the client to send the write again.
        (SqlState::StatementCompletionUnknown, _) => Code::Unknown,
        (SqlState::UndefinedTable, _) | (_, "26" | "34" | "3D" | "3F") => Code::NotFound,
        (SqlState::ProtocolViolation, _) | (_, "21" | "22" | "23" | "42" | "54") => Code::InvalidArgument,
        (_, "0A") => Code::Unimplemented,
        (_, "24" | "25" | "2B" | "3B" | "55") => Code::FailedPrecondition,
        (_, "28") => Code::Unauthenticated,
        (_, "40") => Code::Aborted,
        (_, "53") => Code::ResourceExhausted,
        (_, "08" | "57") => Code::Unavailable,
        _ => Code::Internal,
    }
}

pub fn shutting_down() -> QueryError {
    SqlState::AdminShutdown.error("the server is shutting down")
}

pub fn cancelled() -> QueryError {
    SqlState::QueryCanceled.error("canceling statement due to user request")
}

pub fn stalled() -> QueryError {
    SqlState::IdleSessionTimeout.error("the client was idle for too long in the middle of a call")
}

pub fn unsupported(what: impl Display) -> QueryError {
    SqlState::FeatureNotSupported.error(format!("{what} is not supported"))
}

pub fn malformed(cause: impl Display) -> QueryError {
    SqlState::ProtocolViolation.error(format!("could not read the message: {cause}"))
}

pub fn internal(cause: impl Display) -> QueryError {
    tracing::error!(%cause, "a Flight call failed");
    SqlState::InternalError.error("the call ended unexpectedly")
}
