//! A table's own metadata as tables, with Spark's columns:
//! <https://iceberg.apache.org/docs/latest/spark-queries/#inspecting-tables>.

mod arrays;
mod files;
mod manifests;
mod partitions;
mod snapshots;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;

use crate::{LakeError, Table};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum MetadataTable {
    Snapshots,
    History,
    Refs,
    Manifests,
    /// Data files and delete files.
    Files,
    DataFiles,
    DeleteFiles,
    Partitions,
}

#[derive(Debug)]
struct Provider {
    kind: MetadataTable,
    table: Arc<Table>,
    schema: SchemaRef,
}

impl MetadataTable {
    /// Whether it shows values of the table's columns, as bounds, partitions or the paths of files.
    pub fn reveals_values(self, table: &Table) -> bool {
        match self {
            Self::Snapshots => {
                let mut keys =
                    table.metadata.snapshots().flat_map(|snapshot| snapshot.summary().additional_properties.keys());
                keys.any(|key| key.starts_with("partitions."))
            }
            Self::History | Self::Refs => false,
            Self::Manifests | Self::Files | Self::DataFiles | Self::DeleteFiles | Self::Partitions => true,
        }
    }

    /// Its rows are built only when it is scanned.
    pub fn provider(self, table: &Arc<Table>) -> Result<Arc<dyn TableProvider>, LakeError> {
        Ok(Arc::new(Provider { kind: self, table: table.clone(), schema: self.rows(table, 0)?.schema() }))
    }

    fn rows(self, table: &Table, limit: usize) -> Result<RecordBatch, LakeError> {
        let (data, deletes) = (table.data_files().iter(), table.delete_files().iter());
        let columns = match self {
            Self::Snapshots => snapshots::snapshots(table, limit),
            Self::History => snapshots::history(table, limit),
            Self::Refs => snapshots::refs(table, limit),
            Self::Manifests => manifests::columns(table, limit),
            Self::Files => files::columns(table, data.chain(deletes).take(limit)),
            Self::DataFiles => files::columns(table, data.take(limit)),
            Self::DeleteFiles => files::columns(table, deletes.take(limit)),
            Self::Partitions => partitions::columns(table, limit),
        };
        let batch = |columns: arrays::Columns| {
            Ok(RecordBatch::try_from_iter_with_nullable(
                columns.into_iter().map(|(name, values)| (name, values, true)),
            )?)
        };
        columns.and_then(batch).map_err(|cause| LakeError::corrupt(table.metadata.location(), cause))
    }
}

#[async_trait]
impl TableProvider for Provider {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let rows = self.kind.rows(&self.table, limit.unwrap_or(usize::MAX))?;
        Ok(MemorySourceConfig::try_new_exec(&[vec![rows]], self.schema(), projection.cloned())?)
    }
}
