//! The errors that rendered SQL raises by itself.

use icepilot_types::{QueryError, SqlState};

/// An error that PostgreSQL raises and an engine wouldn't, so that the rendered SQL has to.
#[derive(Clone, Copy)]
pub struct Raised(pub SqlState, pub &'static str);

pub const DIVISION_BY_ZERO: Raised = Raised(SqlState::DivisionByZero, "division by zero");
pub const NOT_AN_INTEGER: Raised = Raised(SqlState::InvalidTextRepresentation, "invalid input syntax for an integer");
pub const NOT_A_NUMBER: Raised = Raised(SqlState::InvalidTextRepresentation, "invalid input syntax for a number");
pub const NOT_A_BOOLEAN: Raised = Raised(SqlState::InvalidTextRepresentation, "invalid input syntax for a boolean");
pub const NOT_FINITE: Raised = Raised(SqlState::FeatureNotSupported, "numeric has neither NaN nor infinities");
pub const NEGATIVE_ROOT: Raised =
    Raised(SqlState::InvalidArgumentForPowerFunction, "cannot take square root of a negative number");
pub const UNDEFINED_POWER: Raised = Raised(SqlState::InvalidArgumentForPowerFunction, "the power is undefined");
pub const UNDEFINED_LOGARITHM: Raised =
    Raised(SqlState::InvalidArgumentForLogarithm, "cannot take logarithm of zero or a negative number");
pub const TIME_OUT_OF_RANGE: Raised = Raised(SqlState::DatetimeFieldOverflow, "date or time out of range");
pub const NEGATIVE_LENGTH: Raised = Raised(SqlState::SubstringError, "negative substring length not allowed");
pub const ZERO_POSITION: Raised = Raised(SqlState::InvalidParameterValue, "field position must not be zero");
pub const TOO_LONG: Raised = Raised(SqlState::ProgramLimitExceeded, "the result of a function would be too long");
pub const OUT_OF_RANGE: Raised = Raised(SqlState::NumericValueOutOfRange, "value out of range");
pub const BAD_BUCKETS: Raised =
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

/// PostgreSQL fails on it only for the texts that match up to there.
pub const DANGLING_ESCAPE: Raised =
    Raised(SqlState::FeatureNotSupported, "this engine can't match a LIKE pattern that ends with its escape character");

impl Raised {
    /// The one that an engine's message tells of.
    pub fn find(message: &str) -> Option<Self> {
        RAISED.iter().copied().find(|raised| message.contains(raised.1))
    }

    pub fn error(self) -> QueryError {
        self.0.error(self.1)
    }
}
