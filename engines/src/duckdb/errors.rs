//! DuckDB's messages as the errors that any engine would give.
//!
//! Its text goes no further than its first line: the rest quotes the rendered SQL, which can hold a mask's key.

use icepilot_lake::Scan;
use icepilot_sql::from_lake;
use icepilot_types::{QueryError, SqlState};

use crate::render::raised::{Raised, TIME_OUT_OF_RANGE};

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
    Some(if let Some(raised) = Raised::find(message) {
        raised.error()
    } else if says("More than one row returned by a subquery") {
        SqlState::CardinalityViolation.error("more than one row returned by a subquery used as an expression")
    } else if says("Date out of range") || says("not in timestamp range") {
        TIME_OUT_OF_RANGE.error()
    } else if says("Out of Range Error") || says("Conversion Error") && !says("Failure in decode") {
        SqlState::NumericValueOutOfRange.error("value out of range")
    } else if says("Out of Memory Error") {
        SqlState::OutOfMemory.error("query needs more memory than the engine may use")
    } else {
        return None;
    })
}
