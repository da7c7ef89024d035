//! Spark's failures as the errors that any engine would give.
//!
//! Of a rendered query, none of Spark's text reaches the client: it quotes the SQL, which can hold a mask's key.
//! Its conditions are listed at <https://spark.apache.org/docs/latest/sql-error-conditions.html>.

use std::error::Error;

use arrow::error::ArrowError;
use icepilot_types::{QueryError, SqlState};
use tonic::{Code, Status};

use crate::render::raised::{
    DANGLING_ESCAPE, DIVISION_BY_ZERO, OUT_OF_RANGE, Raised, TIME_OUT_OF_RANGE, ZERO_POSITION,
};

pub(super) const MANY_ROWS: Raised =
    Raised(SqlState::CardinalityViolation, "more than one row returned by a subquery used as an expression");
/// A longer run of hexadecimal digits may be part of a mask's key.
const MAX_LOGGED_DIGITS: usize = 7;

pub(super) enum Failure {
    Status(Box<Status>),
    Unreadable(ArrowError),
    CutShort,
    /// It answered from a session that lacks our settings.
    OtherSession,
    /// It can't tell us when it has lost a session.
    TooOld,
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        Self::Status(Box::new(status))
    }
}

impl From<ArrowError> for Failure {
    fn from(error: ArrowError) -> Self {
        Self::Unreadable(error)
    }
}

impl Failure {
    /// As in `[INVALID_HANDLE.SESSION_CLOSED] …`. Only the first counts, since users' values may follow it.
    pub fn condition(&self) -> Option<&str> {
        let is_name = |name: &&str| {
            name.len() > 3 && name.bytes().all(|byte| byte.is_ascii_uppercase() || matches!(byte, b'_' | b'.'))
        };
        self.first_line().split('[').skip(1).filter_map(|rest| Some(rest.split_once(']')?.0)).find(is_name)
    }

    pub fn is_lost_session(&self) -> bool {
        matches!(self, Self::OtherSession)
            || self.condition().is_some_and(|name| name.starts_with("INVALID_HANDLE.SESSION_"))
    }

    /// What isn't a matter of the query's values is Spark's fault or ours, so another engine may be tried.
    pub fn of_rendered(self) -> QueryError {
        self.of_values().map(Raised::error).or_else(|| self.of_engine()).unwrap_or_else(|| {
            tracing::error!(cause = self.cause(), "Spark failed on a rendered query");
            SqlState::InternalError.error("Spark could not run this query").with_hint("The server's log has the cause.")
        })
    }

    /// The statement is the client's own, so it may hear what Spark says of it.
    pub fn of_native(self) -> QueryError {
        let (message, code) = self.text().split_once(" SQLSTATE: ").unwrap_or((self.first_line(), ""));
        let state = match code.get(..5).unwrap_or_default() {
            "21000" => SqlState::CardinalityViolation,
            "22003" => SqlState::NumericValueOutOfRange,
            "22007" => SqlState::InvalidDatetimeFormat,
            "22008" => SqlState::DatetimeFieldOverflow,
            "22012" => SqlState::DivisionByZero,
            "22018" => SqlState::InvalidTextRepresentation,
            "42501" => SqlState::InsufficientPrivilege,
            "42703" => SqlState::UndefinedColumn,
            "42704" => SqlState::UndefinedObject,
            "42803" => SqlState::GroupingError,
            "42883" => SqlState::UndefinedFunction,
            "42K09" => SqlState::DatatypeMismatch,
            "42P01" => SqlState::UndefinedTable,
            "42P06" => SqlState::DuplicateSchema,
            "42P07" => SqlState::DuplicateTable,
            code if code.starts_with("0A") => SqlState::FeatureNotSupported,
            code if code.starts_with("22") => SqlState::DataException,
            code if code.starts_with("42") => SqlState::SyntaxError,
            _ if let Some(error) = self.of_engine() => return error,
            _ => SqlState::ExternalRoutineException,
        };
        state.error(message)
    }

    fn of_values(&self) -> Option<Raised> {
        let says = |text: &str| self.first_line().contains(text);
        let Some(condition) = self.condition() else {
            // Java's own, from its calendar.
            return (says("long overflow") || says("integer overflow")).then_some(TIME_OUT_OF_RANGE);
        };
        match condition.split('.').next()? {
            "USER_RAISED_EXCEPTION" if says(MANY_ROWS.1) => Some(MANY_ROWS),
            "USER_RAISED_EXCEPTION" => Raised::find(self.first_line()),
            "SCALAR_SUBQUERY_TOO_MANY_ROWS" => Some(MANY_ROWS),
            "DIVIDE_BY_ZERO" | "REMAINDER_BY_ZERO" => Some(DIVISION_BY_ZERO),
            "ARITHMETIC_OVERFLOW" | "BINARY_ARITHMETIC_OVERFLOW" | "CAST_OVERFLOW" => Some(OUT_OF_RANGE),
            "NUMERIC_VALUE_OUT_OF_RANGE" | "NUMERIC_OUT_OF_SUPPORTED_RANGE" => Some(OUT_OF_RANGE),
            // A text is cast only once its syntax has been checked.
            "CAST_INVALID_INPUT" => Some(OUT_OF_RANGE),
            "DATETIME_OVERFLOW" | "DATETIME_FIELD_OUT_OF_BOUNDS" | "INTERVAL_ARITHMETIC_OVERFLOW" => {
                Some(TIME_OUT_OF_RANGE)
            }
            "INVALID_INDEX_OF_ZERO" => Some(ZERO_POSITION),
            "INVALID_FORMAT" if condition.ends_with("ESC_AT_THE_END") => Some(DANGLING_ESCAPE),
            _ => None,
        }
    }

    fn of_engine(&self) -> Option<QueryError> {
        let says = |texts: &[&str]| texts.iter().any(|text| self.first_line().contains(text));
        let (state, message) = match self {
            Self::TooOld => (SqlState::ConnectionException, "this Spark is older than version 4"),
            Self::Unreadable(_) => (SqlState::InternalError, "Spark sent rows that are not valid Arrow"),
            Self::CutShort => (SqlState::ConnectionFailure, "Spark's answer ended before its last row"),
            Self::OtherSession => (SqlState::ConnectionFailure, "Spark lost the session"),
            Self::Status(status) => match status.code() {
                Code::Unauthenticated | Code::PermissionDenied => {
                    (SqlState::ConnectionException, "Spark refused the server's credentials")
                }
                Code::ResourceExhausted => (SqlState::InsufficientResources, "Spark is overloaded"),
                // Spark reports its own failures with these two, and those of the connection have a source.
                code if !matches!(code, Code::Internal | Code::Unknown) || status.source().is_some() => {
                    (SqlState::ConnectionFailure, "Spark can't be reached")
                }
                _ if says(&["h2 protocol error", "Unexpected EOF"]) => {
                    (SqlState::ConnectionFailure, "the connection to Spark was lost")
                }
                _ if self.is_lost_session() => (SqlState::ConnectionFailure, "Spark lost the session"),
                _ if says(&[
                    "SparkContext was shut down",
                    "SparkContext has been shutdown",
                    "stopped SparkContext",
                ]) =>
                {
                    (SqlState::AdminShutdown, "Spark is shutting down")
                }
                _ if says(&["OPERATION_CANCELED", "SPARK_JOB_CANCELLED"]) => {
                    (SqlState::QueryCanceled, "the query was cancelled on Spark")
                }
                _ if says(&["OutOfMemory", "Java heap space", "UNABLE_TO_ACQUIRE_MEMORY", "Not enough memory"])
                    || says(&["spark.driver.maxResultSize", "Cannot broadcast the table", "GC overhead limit"]) =>
                {
                    (SqlState::OutOfMemory, "query needs more memory than Spark may use")
                }
                _ if says(&["No space left on device"]) => (SqlState::DiskFull, "Spark has no disk space left"),
                _ if says(&["ExecutorLostFailure", "FetchFailed"]) => {
                    (SqlState::InsufficientResources, "Spark lost the executors that ran the query")
                }
                _ => return None,
            },
        };
        tracing::debug!(cause = self.cause(), "{message}");
        Some(state.error(message))
    }

    fn text(&self) -> &str {
        if let Self::Status(status) = self { status.message().trim_start() } else { "" }
    }

    fn first_line(&self) -> &str {
        self.text().lines().next().unwrap_or_default()
    }

    /// For the log.
    fn cause(&self) -> String {
        let text = match self {
            Self::Unreadable(error) => error.to_string(),
            Self::Status(status) if let Some(source) = status.source() => format!("{source:?}"),
            _ => self.first_line().into(),
        };
        let characters: Vec<char> = text.chars().collect();
        let runs = characters.chunk_by(|a, b| a.is_ascii_hexdigit() && b.is_ascii_hexdigit());
        runs.flat_map(|run| if run.len() > MAX_LOGGED_DIGITS { &['…'] } else { run }).collect()
    }
}
