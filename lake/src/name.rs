use std::fmt;

/// A table's full name. In SQL these are the database, the schema and the table.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TableName {
    pub catalog: String,
    /// The levels of a nested namespace are joined by dots, as SQL catalogs store them.
    pub namespace: String,
    pub table: String,
}

impl TableName {
    pub fn new(catalog: impl Into<String>, namespace: impl Into<String>, table: impl Into<String>) -> Self {
        Self { catalog: catalog.into(), namespace: namespace.into(), table: table.into() }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.catalog, self.namespace, self.table)
    }
}
