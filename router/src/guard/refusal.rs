use std::fmt;

use bytesize::ByteSize;
use icepilot_types::{QueryError, SqlState};

/// Why a guard stopped a statement.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    ReadOnly {
        command: String,
        group: String,
    },
    TooCostly {
        bytes: u64,
        limit_bytes: u64,
        table: String,
        group: String,
        helpful_column: Option<String>,
    },
    Masked {
        table: String,
        group: String,
    },
    /// A mask that names no column may be a typo for the one that needs it.
    DanglingMask {
        table: String,
        column: String,
        group: String,
    },
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ReadOnly { command, group } => write!(f, "cannot execute {command} in read-only group \"{group}\""),
            Self::TooCostly { bytes, limit_bytes, table, group, .. } => write!(
                f,
                "query would scan {} of \"{table}\", over the {} limit of group \"{group}\"",
                ByteSize(*bytes),
                ByteSize(*limit_bytes),
            ),
            Self::Masked { table, group } => {
                write!(f, "not permitted on \"{table}\", as group \"{group}\" masks columns of it")
            }
            Self::DanglingMask { table, column, group } => {
                write!(f, "group \"{group}\" masks \"{column}\" of \"{table}\", which has no such column")
            }
        }
    }
}

impl From<Refusal> for QueryError {
    fn from(refusal: Refusal) -> Self {
        let message = refusal.to_string();
        match refusal {
            Refusal::ReadOnly { .. } => SqlState::ReadOnlySqlTransaction.error(message),
            Refusal::TooCostly { helpful_column, .. } => {
                SqlState::ConfigurationLimitExceeded.error(message).with_hint(match helpful_column {
                    Some(column) => format!("A condition on \"{column}\" may let it skip files."),
                    None => "Select fewer columns, or add a condition that lets it skip files.".into(),
                })
            }
            Refusal::Masked { .. } => {
                SqlState::InsufficientPrivilege.error(message).with_hint("It could reveal what is masked.")
            }
            Refusal::DanglingMask { .. } => SqlState::InsufficientPrivilege
                .error(message)
                .with_hint("The table stays closed to the group until an admin corrects the mask."),
        }
    }
}
