//! Trino's failures as the errors that any engine would give.
//!
//! Its messages quote SQL and name files and hosts, so only the user who wrote the SQL sees them.

use icepilot_types::{QueryError, SqlState};
use serde::Deserialize;

use crate::render::raised::{DANGLING_ESCAPE, DIVISION_BY_ZERO, OUT_OF_RANGE, Raised};

/// For the rare value that Trino can't compute exactly. Another engine is tried.
pub(super) const UNFAITHFUL: Raised =
    Raised(SqlState::FeatureNotSupported, "Trino can't compute one of these values as PostgreSQL does");
pub(super) const SECOND_ROW: Raised =
    Raised(SqlState::CardinalityViolation, "more than one row returned by a subquery used as an expression");

/// Who wrote the SQL, and so whose fault it is if Trino rejects it.
#[derive(Clone, Copy)]
pub(super) enum Author {
    Renderer,
    User,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Failure {
    message: Option<String>,
    error_name: String,
    error_type: String,
    error_location: Option<Location>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Location {
    line_number: u64,
    column_number: u64,
}

impl Failure {
    pub fn for_client(&self, author: Author, query_id: &str) -> QueryError {
        let name = &self.error_name;
        if let Some((state, what)) = self.of_cluster() {
            return state.error(format!("Trino {what} ({name})"));
        }
        let known = match author {
            Author::Renderer => self.of_rendered(),
            Author::User => self.of_written(),
        };
        known.unwrap_or_else(|| {
            tracing::error!(query_id, name, "Trino failed on a query");
            let error = SqlState::InternalError.error(format!("Trino could not run this query ({name})"));
            error.with_hint(format!("Trino has the cause, under query {query_id}."))
        })
    }

    fn message(&self) -> &str {
        self.message.as_deref().unwrap_or_default()
    }

    fn of_cluster(&self) -> Option<(SqlState, &'static str)> {
        use SqlState as S;
        Some(match self.error_name.as_str() {
            "SERVER_STARTING_UP" => (S::CannotConnectNow, "is starting up"),
            "SERVER_SHUTTING_DOWN" => (S::AdminShutdown, "is shutting down"),
            "NO_NODES_AVAILABLE"
            | "REMOTE_HOST_GONE"
            | "REMOTE_TASK_ERROR"
            | "REMOTE_TASK_MISMATCH"
            | "TOO_MANY_REQUESTS_FAILED"
            | "PAGE_TRANSPORT_ERROR"
            | "PAGE_TRANSPORT_TIMEOUT"
            | "ABANDONED_TASK" => (S::ConnectionFailure, "lost a worker"),
            "USER_CANCELED" | "ADMINISTRATIVELY_KILLED" => (S::QueryCanceled, "was told to cancel the query"),
            "ABANDONED_QUERY" => (S::QueryCanceled, "gave up waiting for the rows to be fetched"),
            "EXCEEDED_SPILL_LIMIT" | "OUT_OF_SPILL_SPACE" => (S::DiskFull, "has no room to spill"),
            name if name.contains("MEMORY") => (S::OutOfMemory, "has too little memory for the query"),
            // One query's own excess says nothing of the cluster's health.
            name if name.starts_with("EXCEEDED_") => (S::FeatureNotSupported, "has a limit that the query exceeds"),
            "QUERY_REJECTED" => (S::InsufficientResources, "has no resources for the query"),
            _ if self.error_type == "INSUFFICIENT_RESOURCES" => {
                (S::InsufficientResources, "has no resources for the query")
            }
            _ => return None,
        })
    }

    fn of_rendered(&self) -> Option<QueryError> {
        let own = || [UNFAITHFUL, SECOND_ROW].into_iter().find(|raised| raised.1 == self.message());
        Some(match self.error_name.as_str() {
            "GENERIC_USER_ERROR" if let Some(raised) = own().or_else(|| Raised::find(self.message())) => raised.error(),
            "DIVISION_BY_ZERO" => DIVISION_BY_ZERO.error(),
            // Text is checked before it is cast, so only its size can fail.
            "NUMERIC_VALUE_OUT_OF_RANGE" | "INVALID_CAST_ARGUMENT" => OUT_OF_RANGE.error(),
            "SUBQUERY_MULTIPLE_ROWS" => SECOND_ROW.error(),
            "INVALID_FUNCTION_ARGUMENT" if self.message().starts_with("Escape character") => DANGLING_ESCAPE.error(),
            name @ ("INVALID_FUNCTION_ARGUMENT"
            | "NOT_SUPPORTED"
            | "UNSUPPORTED_SUBQUERY"
            | "TOO_MANY_ARGUMENTS"
            | "COMPILER_ERROR"
            | "QUERY_EXCEEDED_COMPILER_LIMIT"
            | "QUERY_TEXT_TOO_LARGE"
            | "QUERY_HAS_TOO_MANY_STAGES"
            | "OPTIMIZER_TIMEOUT"
            | "PAGE_TOO_LARGE") => {
                SqlState::FeatureNotSupported.error(format!("this query is beyond Trino's limits ({name})"))
            }
            _ => return None,
        })
    }

    fn of_written(&self) -> Option<QueryError> {
        use SqlState as S;
        let state = match self.error_name.as_str() {
            "TRANSACTION_CONFLICT" | "ICEBERG_COMMIT_ERROR" => S::StatementCompletionUnknown,
            _ if self.error_type != "USER_ERROR" => return None,
            "PERMISSION_DENIED" => S::InsufficientPrivilege,
            "CATALOG_NOT_FOUND" | "MISSING_CATALOG_NAME" => S::InvalidCatalogName,
            "SCHEMA_NOT_FOUND" | "MISSING_SCHEMA_NAME" => S::InvalidSchemaName,
            "TABLE_NOT_FOUND" => S::UndefinedTable,
            "COLUMN_NOT_FOUND" => S::UndefinedColumn,
            "FUNCTION_NOT_FOUND" | "OPERATOR_NOT_FOUND" | "PROCEDURE_NOT_FOUND" => S::UndefinedFunction,
            "TYPE_NOT_FOUND" | "NOT_FOUND" => S::UndefinedObject,
            "SCHEMA_ALREADY_EXISTS" => S::DuplicateSchema,
            "TABLE_ALREADY_EXISTS" => S::DuplicateTable,
            "COLUMN_ALREADY_EXISTS" | "DUPLICATE_COLUMN_NAME" => S::DuplicateColumn,
            "SCHEMA_NOT_EMPTY" => S::DependentObjectsStillExist,
            "AMBIGUOUS_NAME" => S::AmbiguousColumn,
            "TYPE_MISMATCH" => S::DatatypeMismatch,
            "EXPRESSION_NOT_AGGREGATE" | "NESTED_AGGREGATION" => S::GroupingError,
            "DIVISION_BY_ZERO" => S::DivisionByZero,
            "NUMERIC_VALUE_OUT_OF_RANGE" => S::NumericValueOutOfRange,
            "INVALID_CAST_ARGUMENT" | "INVALID_LITERAL" => S::InvalidTextRepresentation,
            "INVALID_FUNCTION_ARGUMENT" | "INVALID_PROCEDURE_ARGUMENT" => S::InvalidParameterValue,
            "SUBQUERY_MULTIPLE_ROWS" => S::CardinalityViolation,
            "CONSTRAINT_VIOLATION" => S::NotNullViolation,
            "READ_ONLY_VIOLATION" => S::ReadOnlySqlTransaction,
            "NOT_SUPPORTED" | "UNSUPPORTED_SUBQUERY" | "INCOMPATIBLE_CLIENT" => S::FeatureNotSupported,
            "GENERIC_USER_ERROR" => S::DataException,
            _ => S::SyntaxError,
        };
        let error = state.error(self.message());
        Some(match &self.error_location {
            Some(location) => error.near(location.line_number, location.column_number),
            None => error,
        })
    }
}
