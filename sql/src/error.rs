//! The errors of the layers below, as a client sees them.

use std::error::Error;

use arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use icepilot_lake::LakeError;
use icepilot_types::{QueryError, SqlState};
use sqlparser::ast::Ident;

pub fn from_lake(error: &LakeError) -> QueryError {
    let state = match error {
        LakeError::NoSuchCatalog(_) => SqlState::InvalidCatalogName,
        LakeError::NoSuchTable(_) => SqlState::UndefinedTable,
        LakeError::TableExists(_) => SqlState::DuplicateTable,
        LakeError::NoSuchNamespace(_) => SqlState::InvalidSchemaName,
        LakeError::NamespaceExists(_) => SqlState::DuplicateSchema,
        LakeError::NamespaceNotEmpty(_) | LakeError::ColumnInUse { .. } => SqlState::DependentObjectsStillExist,
        LakeError::NoSuchSnapshot { .. } => SqlState::UndefinedObject,
        LakeError::NoSuchColumn(_) => SqlState::UndefinedColumn,
        LakeError::ColumnExists(_) => SqlState::DuplicateColumn,
        LakeError::Invalid(_) => SqlState::InvalidParameterValue,
        LakeError::Denied { .. } => SqlState::InsufficientPrivilege,
        LakeError::NullValue { .. } => SqlState::NotNullViolation,
        LakeError::RowChangedTwice(_) => SqlState::CardinalityViolation,
        LakeError::MissingFile(_) => SqlState::UndefinedFile,
        LakeError::TruncatedFile { .. } | LakeError::CorruptFile { .. } => SqlState::DataCorrupted,
        LakeError::Catalog { .. } | LakeError::Storage { .. } | LakeError::Write { .. } => SqlState::IoError,
        LakeError::Unsupported { .. } => SqlState::FeatureNotSupported,
    };
    state.error(error.to_string())
}

pub fn from_datafusion(error: &DataFusionError) -> QueryError {
    for cause in std::iter::successors(Some(error as &dyn Error), |cause| (*cause).source()) {
        if let Some(ours) = cause.downcast_ref::<QueryError>() {
            return ours.clone();
        }
        if let Some(lake) = cause.downcast_ref::<LakeError>() {
            return from_lake(lake);
        }
    }
    match error.find_root() {
        DataFusionError::ArrowError(cause, _) => from_arrow(cause),
        DataFusionError::ParquetError(cause) => {
            SqlState::DataCorrupted.error(format!("a data file is corrupt: {cause}"))
        }
        DataFusionError::ResourcesExhausted(_) => SqlState::OutOfMemory
            .error("query needs more memory than the engine may use")
            .with_hint("Filter or aggregate earlier, or raise query_memory."),
        DataFusionError::NotImplemented(what) => SqlState::FeatureNotSupported.error(what.clone()),
        DataFusionError::Execution(message) if message.contains("more than one row") => {
            SqlState::CardinalityViolation.error("more than one row returned by a subquery used as an expression")
        }
        DataFusionError::Execution(message) => SqlState::DataException.error(message.clone()),
        other => SqlState::InternalError.error(other.to_string()),
    }
}

pub(crate) fn from_arrow(error: &ArrowError) -> QueryError {
    match error {
        ArrowError::DivideByZero => SqlState::DivisionByZero.error("division by zero"),
        ArrowError::ArithmeticOverflow(_) | ArrowError::CastError(_) => {
            SqlState::NumericValueOutOfRange.error("value out of range")
        }
        ArrowError::ParquetError(cause) => SqlState::DataCorrupted.error(format!("a data file is corrupt: {cause}")),
        other => SqlState::DataException.error(other.to_string()),
    }
}

pub(crate) fn unsupported(what: impl std::fmt::Display) -> QueryError {
    SqlState::FeatureNotSupported.error(format!("{what} is not supported"))
}

/// Points at a name in the statement, unless the error already points at something within it.
pub(crate) fn near(error: QueryError, name: Option<&Ident>) -> QueryError {
    match name {
        Some(name) => error.near(name.span.start.line, name.span.start.column),
        None => error,
    }
}

/// Converts the results of Arrow and DataFusion, whose error types `QueryError` can't name.
pub(crate) trait ForClient<T> {
    fn for_client(self) -> Result<T, QueryError>;
}

impl<T> ForClient<T> for Result<T, DataFusionError> {
    fn for_client(self) -> Result<T, QueryError> {
        self.map_err(|error| from_datafusion(&error))
    }
}

impl<T> ForClient<T> for Result<T, ArrowError> {
    fn for_client(self) -> Result<T, QueryError> {
        self.map_err(|error| from_arrow(&error))
    }
}
