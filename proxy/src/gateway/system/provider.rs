//! A relation of a system catalog as a table. Its rows are made when it is scanned.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::error::DataFusionError;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use futures::future::BoxFuture;
use icepilot_lake::TableName;
use icepilot_sql::Named;
use icepilot_sql::catalog::{Detail, Directory};

use super::definition::Definition;
use super::{Columns, Directories};

/// Makes the columns at the given positions.
type Rows = for<'p> fn(&'p Provider, &'p [usize]) -> BoxFuture<'p, Result<RecordBatch, DataFusionError>>;

pub(super) struct Provider {
    pub definition: &'static Definition,
    pub directories: Directories,
    catalog: String,
    rows: Rows,
}

impl Provider {
    pub fn named(name: &TableName, definition: &'static Definition, directories: &Directories, rows: Rows) -> Named {
        let provider = Self { definition, directories: directories.clone(), catalog: name.catalog.clone(), rows };
        Named::System { provider: Arc::new(provider), types: definition.types() }
    }

    /// The names of relations are enough, unless one of `columns` is read.
    pub fn names_unless(&self, read: &[usize], columns: &[&str]) -> Detail {
        let is_read = |name: &&str| self.definition.schema.index_of(name).is_ok_and(|at| read.contains(&at));
        if columns.iter().any(is_read) { Detail::Structures } else { Detail::Names }
    }

    pub async fn of(
        &self,
        read: &[usize],
        detail: Detail,
        columns: impl FnOnce(&Directory) -> Columns,
    ) -> Result<RecordBatch, DataFusionError> {
        let directory = self.directory(detail).await?;
        self.definition.batch(read, columns(&directory))
    }

    pub async fn directory(&self, detail: Detail) -> Result<Arc<Directory>, DataFusionError> {
        self.directories.get(&self.catalog, detail).await.map_err(|error| DataFusionError::External(error.into()))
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
        let read = projection.cloned().unwrap_or_else(|| (0..self.definition.schema.fields().len()).collect());
        let rows = (self.rows)(self, &read).await?;
        let schema = rows.schema();
        Ok(MemorySourceConfig::try_new_exec(&[vec![rows]], schema, None)?)
    }
}

impl fmt::Debug for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.definition.relation.name)
    }
}
