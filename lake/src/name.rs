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

    /// From its text. All dots but the first and the last are taken to be the namespace's.
    pub fn parse(full: &str) -> Option<Self> {
        let (catalog, rest) = full.split_once('.')?;
        let (namespace, table) = rest.rsplit_once('.').filter(|(_, table)| !table.is_empty())?;
        Some(Self::new(catalog, namespace, table))
    }

    pub fn parts(&self) -> [String; 3] {
        [&self.catalog, &self.namespace, &self.table].map(String::clone)
    }
}

impl From<&[String; 3]> for TableName {
    fn from([catalog, namespace, table]: &[String; 3]) -> Self {
        Self::new(catalog, namespace, table)
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.catalog, self.namespace, self.table)
    }
}
