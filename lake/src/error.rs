use std::sync::Arc;

use crate::{Feature, TableName};

/// Cloneable, because callers that wait on one cached load all get its result.
#[derive(Clone, Debug, thiserror::Error)]
pub enum LakeError {
    #[error("catalog \"{0}\" does not exist")]
    NoSuchCatalog(String),
    #[error("relation \"{}.{}\" does not exist", .0.namespace, .0.table)]
    NoSuchTable(TableName),
    #[error("relation \"{}.{}\" already exists", .0.namespace, .0.table)]
    TableExists(TableName),
    #[error("schema \"{0}\" does not exist")]
    NoSuchNamespace(String),
    #[error("schema \"{0}\" already exists")]
    NamespaceExists(String),
    #[error("schema \"{0}\" is not empty")]
    NamespaceNotEmpty(String),
    #[error("\"{table}\" has no {wanted}")]
    NoSuchSnapshot { table: TableName, wanted: String },
    #[error("column \"{0}\" does not exist")]
    NoSuchColumn(String),
    #[error("column \"{0}\" already exists")]
    ColumnExists(String),
    #[error("cannot drop column \"{column}\" because the table's {user} depends on it")]
    ColumnInUse { column: String, user: &'static str },
    /// A request that can never succeed as it stands, such as a name that can't be stored.
    #[error("{0}")]
    Invalid(String),
    /// Credentials that are missing, wrong or expired, or that don't allow it. `subject` is a catalog or a location.
    #[error("access to \"{subject}\" was denied: {cause}")]
    Denied { subject: String, cause: String },
    #[error("null value in column \"{column}\" of relation \"{}\" violates not-null constraint", .table.table)]
    NullValue { table: TableName, column: String },
    #[error("a statement cannot change a row of \"{0}\" twice")]
    RowChangedTwice(TableName),
    #[error("catalog \"{catalog}\" is unavailable: {cause}")]
    Catalog { catalog: String, cause: String },
    #[error("file \"{0}\" is missing")]
    MissingFile(String),
    #[error("file \"{location}\" is truncated: it has {found_bytes} of its {expected_bytes} bytes")]
    TruncatedFile { location: String, found_bytes: u64, expected_bytes: u64 },
    #[error("file \"{location}\" is corrupt: {cause}")]
    CorruptFile { location: String, cause: String },
    #[error("could not access \"{location}\": {cause}")]
    Storage { location: String, cause: String },
    #[error("\"{subject}\" uses {feature}, which icepilot does not support yet")]
    Unsupported { subject: String, feature: Feature },
    #[error("could not write to \"{table}\": {cause}")]
    Write { table: TableName, cause: String },
}

impl LakeError {
    pub(crate) fn corrupt(location: &str, cause: impl ToString) -> Self {
        Self::CorruptFile { location: location.into(), cause: cause.to_string() }
    }

    pub(crate) fn unsupported(subject: impl ToString, feature: Feature) -> Self {
        Self::Unsupported { subject: subject.to_string(), feature }
    }

    pub(crate) fn write(table: &TableName, cause: impl ToString) -> Self {
        Self::Write { table: table.clone(), cause: cause.to_string() }
    }
}

impl From<Arc<LakeError>> for LakeError {
    fn from(shared: Arc<LakeError>) -> Self {
        Arc::unwrap_or_clone(shared)
    }
}

impl From<LakeError> for datafusion::error::DataFusionError {
    fn from(error: LakeError) -> Self {
        Self::External(Box::new(error))
    }
}
