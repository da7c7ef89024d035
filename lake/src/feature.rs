/// What Iceberg allows and icepilot refuses by name, rather than misread.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Feature {
    #[error("data files in {0} format")]
    FileFormat(String),
    #[error("delete files in {0} format")]
    DeleteFormat(String),
    #[error("encryption")]
    Encryption,
    #[error("columns with neither field ids nor a name mapping")]
    NoFieldIds,
    #[error("the type {kind} in column \"{column}\"")]
    ColumnType { column: String, kind: String },
    #[error("a snapshot that has no manifest list")]
    InlineManifests,
    #[error("an unknown transform in a write")]
    UnknownTransform,
}
