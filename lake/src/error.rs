use std::sync::Arc;

use crate::TableName;

/// Cloneable, because callers that wait on one cached load all get its result.
#[derive(Clone, Debug, thiserror::Error)]
pub enum LakeError {
    #[error("catalog \"{0}\" does not exist")]
    NoSuchCatalog(String),
    #[error("relation \"{}.{}\" does not exist", .0.namespace, .0.table)]
    NoSuchTable(TableName),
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

/// What Iceberg allows and icepilot refuses by name, rather than misread.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Feature {
    #[error("position delete files")]
    PositionDeletes,
    #[error("equality delete files")]
    EqualityDeletes,
    #[error("deletion vectors")]
    DeletionVectors,
    #[error("data files in {0} format")]
    FileFormat(String),
    #[error("encryption")]
    Encryption,
    #[error("a name mapping (its columns have no field ids)")]
    NameMapping,
    #[error("a partition value in place of column \"{0}\"")]
    PartitionOnlyColumn(String),
    #[error("INT96 timestamps")]
    Int96,
    #[error("the type {kind} in column \"{column}\"")]
    ColumnType { column: String, kind: String },
    #[error("a default value for column \"{0}\"")]
    DefaultValue(String),
    #[error("row lineage (format version 3) in a write")]
    RowLineage,
    #[error("partitioning in an import")]
    PartitionedAppend,
    #[error("storage other than the local disk")]
    RemoteStorage,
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
