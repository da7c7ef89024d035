//! DuckDB's messages as the errors that any engine would give.
//!
//! Its text goes no further than its first line: the rest quotes the rendered SQL, which can hold a mask's key.

use icepilot_lake::Scan;
use icepilot_sql::from_lake;
use icepilot_types::{QueryError, SqlState};

/// An error that PostgreSQL raises and DuckDB wouldn't, so that the rendered SQL has to.
#[derive(Clone, Copy)]
pub(super) struct Raised(SqlState, pub &'static str);

pub(super) const DIVISION_BY_ZERO: Raised = Raised(SqlState::DivisionByZero, "division by zero");
pub(super) const NOT_AN_INTEGER: Raised =
    Raised(SqlState::InvalidTextRepresentation, "invalid input syntax for an integer");
pub(super) const NOT_A_NUMBER: Raised =
    Raised(SqlState::InvalidTextRepresentation, "invalid input syntax for a number");
pub(super) const NOT_A_BOOLEAN: Raised =
    Raised(SqlState::InvalidTextRepresentation, "invalid input syntax for a boolean");
pub(super) const NOT_FINITE: Raised = Raised(SqlState::FeatureNotSupported, "numeric has neither NaN nor infinities");
pub(super) const NEGATIVE_ROOT: Raised =
    Raised(SqlState::InvalidArgumentForPowerFunction, "cannot take square root of a negative number");
pub(super) const UNDEFINED_POWER: Raised = Raised(SqlState::InvalidArgumentForPowerFunction, "the power is undefined");
pub(super) const UNDEFINED_LOGARITHM: Raised =
    Raised(SqlState::InvalidArgumentForLogarithm, "cannot take logarithm of zero or a negative number");
pub(super) const TIME_OUT_OF_RANGE: Raised = Raised(SqlState::DatetimeFieldOverflow, "date or time out of range");
pub(super) const NEGATIVE_LENGTH: Raised = Raised(SqlState::SubstringError, "negative substring length not allowed");
pub(super) const ZERO_POSITION: Raised = Raised(SqlState::InvalidParameterValue, "field position must not be zero");
pub(super) const TOO_LONG: Raised =
    Raised(SqlState::ProgramLimitExceeded, "the result of a function would be too long");
pub(super) const OUT_OF_RANGE: Raised = Raised(SqlState::NumericValueOutOfRange, "value out of range");
pub(super) const BAD_BUCKETS: Raised =
    Raised(SqlState::InvalidArgumentForWidthBucketFunction, "invalid operand, bounds or count for width_bucket");

const RAISED: &[Raised] = &[
    DIVISION_BY_ZERO,
    NOT_AN_INTEGER,
    NOT_A_NUMBER,
    NOT_A_BOOLEAN,
    NOT_FINITE,
    NEGATIVE_ROOT,
    UNDEFINED_POWER,
    UNDEFINED_LOGARITHM,
    TIME_OUT_OF_RANGE,
    NEGATIVE_LENGTH,
    ZERO_POSITION,
    TOO_LONG,
    OUT_OF_RANGE,
    BAD_BUCKETS,
];

pub(super) async fn diagnose(message: &str, scans: &[Scan]) -> QueryError {
    let message = message.lines().next().unwrap_or_default();
    if let Some(error) = of_values(message) {
        return error;
    }
    for scan in scans {
        if let Err(error) = scan.check_sizes().await {
            return from_lake(&error);
        }
    }
    if ["Binder Error", "Parser Error", "INTERNAL Error"].iter().any(|kind| message.contains(kind)) {
        tracing::error!(message, "DuckDB failed on a rendered query");
        return SqlState::InternalError
            .error("DuckDB could not plan this query")
            .with_hint("The server's log has the cause.");
    }
    if message.contains("HTTP") {
        return SqlState::IoError.error(format!("DuckDB could not reach the data: {message}"));
    }
    SqlState::DataCorrupted.error(format!("DuckDB could not read the data: {message}"))
}

fn of_values(message: &str) -> Option<QueryError> {
    let says = |text: &str| message.contains(text);
    Some(if let Some(Raised(state, text)) = RAISED.iter().copied().find(|raised| says(raised.1)) {
        state.error(text)
    } else if says("More than one row returned by a subquery") {
        SqlState::CardinalityViolation.error("more than one row returned by a subquery used as an expression")
    } else if says("Date out of range") || says("not in timestamp range") {
        TIME_OUT_OF_RANGE.0.error(TIME_OUT_OF_RANGE.1)
    } else if says("Out of Range Error") || says("Conversion Error") && !says("Failure in decode") {
        SqlState::NumericValueOutOfRange.error("value out of range")
    } else if says("Out of Memory Error") {
        SqlState::OutOfMemory.error("query needs more memory than the engine may use")
    } else {
        return None;
    })
}
