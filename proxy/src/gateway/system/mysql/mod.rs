//! The `information_schema` that MySQL sessions see in place of PostgreSQL's.

mod columns;
mod rows;

use std::fmt;
use std::sync::{Arc, LazyLock};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::error::DataFusionError;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use icepilot_lake::TableName;
use icepilot_sql::Named;
use icepilot_sql::catalog::{Detail, Directory, INFORMATION_SCHEMA, PG_CATALOG, Relation};

use super::postgres::schema::Definition;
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
    let provider = Arc::new(Provider { definition, catalog: name.catalog.clone(), directories: directories.clone() });
    Some(Named::System { provider, types: definition.types() })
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

struct Provider {
    definition: &'static Definition,
    catalog: String,
    directories: Directories,
}

impl Provider {
    /// A relation that isn't named here is empty, as a lake has no such things.
    async fn rows(&self, read: &[&str]) -> Result<RecordBatch, DataFusionError> {
        use Detail::{Names, Session, Structures};
        let request = self.directories.request();
        let has_details = read.iter().any(|name| ["TABLE_ROWS", "DATA_LENGTH", "TABLE_COMMENT"].contains(name));
        let (detail, columns): (_, fn(&Directory) -> Columns) = match self.definition.relation.name.as_str() {
            "SESSION_VARIABLES" => return self.definition.batch(rows::variables(&request.system_variables(false))),
            "GLOBAL_VARIABLES" => return self.definition.batch(rows::variables(&request.system_variables(true))),
            "CHARACTER_SETS" => (Session, |_| rows::only("DESCRIPTION", "UTF-8 Unicode")),
            "COLLATIONS" => (Session, |_| rows::only("PAD_ATTRIBUTE", "NO PAD")),
            "COLLATION_CHARACTER_SET_APPLICABILITY" => (Session, |_| rows::only("COLLATION_NAME", COLLATION)),
            "ENGINES" => (Session, |_| rows::only("COMMENT", "Apache Iceberg tables")),
            "KEYWORDS" => (Session, |_| rows::keywords()),
            "SCHEMATA" => (Names, rows::schemata),
            "TABLES" => (if has_details { Structures } else { Names }, rows::tables),
            "VIEWS" => (Structures, rows::views),
            "COLUMNS" => (Structures, columns::columns),
            _ => (Session, |_| Vec::new()),
        };
        let directory = self.directories.get(&self.catalog, detail).await;
        let directory = directory.map_err(|error| DataFusionError::External(error.into()))?;
        self.definition.batch(columns(&directory))
    }
}

#[async_trait]
impl TableProvider for Provider {
    fn schema(&self) -> SchemaRef {
        self.definition.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>, DataFusionError> {
        let fields = self.definition.schema.fields().iter().enumerate();
        let read = fields.filter(|(position, _)| projection.is_none_or(|read| read.contains(position)));
        let read: Vec<_> = read.map(|(_, field)| field.name().as_str()).collect();
        let rows = self.rows(&read).await?;
        Ok(MemorySourceConfig::try_new_exec(&[vec![rows]], self.schema(), projection.cloned())?)
    }
}

impl fmt::Debug for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.definition.relation.name)
    }
}
