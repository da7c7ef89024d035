//! The `information_schema` that MySQL sessions see in place of PostgreSQL's.

mod columns;
mod rows;

use std::sync::LazyLock;

use arrow::array::RecordBatch;
use datafusion::error::DataFusionError;
use icepilot_lake::TableName;
use icepilot_sql::Named;
use icepilot_sql::catalog::{Detail, Directory, INFORMATION_SCHEMA, PG_CATALOG, Relation};

use super::definition::Definition;
use super::provider::Provider;
use super::{Columns, Directories};
pub(in crate::gateway) use columns::definition;

pub(in crate::gateway) const CHARACTER_SET: &str = "utf8mb4";
pub(in crate::gateway) const COLLATION: &str = "utf8mb4_bin";

static DEFINITIONS: LazyLock<Vec<Definition>> = LazyLock::new(|| {
    let paragraphs = include_str!("information_schema.txt").split("\n\n").skip(1);
    paragraphs.filter_map(|text| Definition::parse(INFORMATION_SCHEMA, text)).collect()
});

pub(super) fn relation(name: &TableName, directories: &Directories) -> Option<Named> {
    let definition =
        DEFINITIONS.iter().find(|definition| definition.relation.name.eq_ignore_ascii_case(&name.table))?;
    Some(Provider::named(name, definition, directories, |provider, read| Box::pin(provider.mysql_rows(read))))
}

/// Among those that [`relations`] lists.
pub(in crate::gateway) fn find<'d>(directory: &'d Directory, name: &TableName) -> Option<&'d Relation> {
    let is_named = |relation: &&Relation| match name.namespace.as_str() {
        INFORMATION_SCHEMA => relation.name.eq_ignore_ascii_case(&name.table),
        _ => relation.name == name.table,
    };
    let candidates = relations(directory).filter(|relation| relation.namespace == name.namespace);
    candidates.filter(|_| name.catalog == directory.database).find(is_named)
}

fn relations(directory: &Directory) -> impl Iterator<Item = &Relation> {
    let is_listed = |relation: &&Relation| ![PG_CATALOG, INFORMATION_SCHEMA].contains(&relation.namespace.as_str());
    directory.relations().iter().filter(is_listed).chain(DEFINITIONS.iter().map(|definition| &definition.relation))
}

impl Provider {
    /// A relation that isn't named here is empty, as a lake has no such things.
    async fn mysql_rows(&self, read: &[usize]) -> Result<RecordBatch, DataFusionError> {
        use Detail::{Names, Session, Structures};
        let request = self.directories.request();
        let (detail, columns): (_, fn(&Directory) -> Columns) = match self.definition.relation.name.as_str() {
            "SESSION_VARIABLES" => {
                return self.definition.batch(read, rows::variables(&request.system_variables(false)));
            }
            "GLOBAL_VARIABLES" => return self.definition.batch(read, rows::variables(&request.system_variables(true))),
            "CHARACTER_SETS" => (Session, |_| rows::only("DESCRIPTION", "UTF-8 Unicode")),
            "COLLATIONS" => (Session, |_| rows::only("PAD_ATTRIBUTE", "NO PAD")),
            "COLLATION_CHARACTER_SET_APPLICABILITY" => (Session, |_| rows::only("COLLATION_NAME", COLLATION)),
            "ENGINES" => (Session, |_| rows::only("COMMENT", "Apache Iceberg tables")),
            "KEYWORDS" => (Session, |_| rows::keywords()),
            "SCHEMATA" => (Names, rows::schemata),
            "TABLES" => (self.names_unless(read, &["TABLE_ROWS", "DATA_LENGTH", "TABLE_COMMENT"]), rows::tables),
            "VIEWS" => (Structures, rows::views),
            "COLUMNS" => (Structures, columns::columns),
            _ => (Session, |_| Vec::new()),
        };
        self.of(read, detail, columns).await
    }
}
