//! Reads a part of one data file.
//!
//! DataFusion's Parquet source does that wherever it would be right. It knows nothing of deletes, positions or field
//! ids, and takes a missing column for NULL, so every other file is read by field id and then filtered. Row
//! groups that queries keep reading come from the column cache instead (`cached`).

mod cached;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, RecordBatchOptions};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Int64Type, SchemaRef};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::ParquetAccessPlan;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig};
use datafusion::datasource::source::DataSource;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::projection::{ProjectionExprs, Projector};
use datafusion::physical_expr::utils::{collect_columns, reassign_expr_columns};
use futures::StreamExt;
use futures::stream::BoxStream;

use super::reader::Reader;
use super::source::IcebergSource;
use super::{FieldReader, Rows};
use crate::deletes::KeyFilter;
use crate::{BytesRead, Column, LiveFile, MetadataColumn, Table};
use cached::Caching;

type Batches = BoxStream<'static, Result<RecordBatch>>;

/// The row groups of a file that start within `bytes`.
pub(super) struct Split {
    pub file: Arc<LiveFile>,
    pub bytes: Range<u64>,
}

pub(super) struct SplitReader {
    table: Arc<Table>,
    /// With the projection and the filter that the optimizer pushed down, and no files.
    parquet: FileScanConfig,
    context: Arc<TaskContext>,
    bytes_read: Arc<BytesRead>,
    /// The field ids that the projection or the filter mention.
    mentioned: Vec<i32>,
    /// What the projection takes as its input.
    columns: Vec<Column>,
    schema: SchemaRef,
    projector: Projector,
    caching: Option<Caching>,
}

impl SplitReader {
    pub fn new(source: &IcebergSource, context: Arc<TaskContext>) -> Result<Self> {
        let (table, parquet, bytes_read) = (source.table.clone(), source.parquet.clone(), source.bytes_read.clone());
        let readable: Vec<_> = table.columns().iter().filter(|column| column.data_type.is_ok()).collect();
        let everything = || ProjectionExprs::from_indices(&Vec::from_iter(0..readable.len()), table.schema());
        let projection = parquet.file_source.projection().cloned().unwrap_or_else(everything);
        let positions = projection.column_indices();
        let filtered = parquet.file_source.filter().map(|filter| collect_columns(&filter)).unwrap_or_default();
        let mentioned = positions.iter().copied().chain(filtered.iter().map(|column| column.index()));
        let mentioned = mentioned.map(|position| readable[position].field_id).collect();
        let columns: Vec<_> = positions.iter().map(|position| readable[*position].clone()).collect();
        let schema = Arc::new(table.schema().project(&positions)?);
        let projector =
            projection.try_map_exprs(|expr| reassign_expr_columns(expr, &schema))?.make_projector(&schema)?;
        let caching = Caching::of(source, &columns, filtered.into_iter().map(|it| it.name().into()).collect());
        Ok(Self { table, parquet, context, bytes_read, mentioned, columns, schema, projector, caching })
    }

    pub async fn read(self: Arc<Self>, split: Split) -> Result<Batches> {
        let reader = self.table.reader(&split.file, self.bytes_read.clone()).await?;
        // Splits of one file may be read in different ways, so none of those decides which row groups it has.
        let plan = reader.footer.row_groups_in(&split.bytes);
        if let Some(groups) = self.cached_groups(&split.file, &reader.footer, plan.clone()) {
            self.table.storage.check_granted(split.file.location()).await?;
            return Ok(self.read_cached(split.file, reader, groups));
        }
        let is_plain = self.mentioned.iter().all(|field_id| reader.footer.plain.contains(field_id));
        if is_plain && self.table.deletes.runs(&split.file).is_empty() {
            self.read_by_name(&split.file, plan, reader)
        } else {
            self.read_by_id(split.file, plan, reader).await
        }
    }

    fn read_by_name(&self, file: &LiveFile, plan: ParquetAccessPlan, reader: Reader) -> Result<Batches> {
        let mut file = PartitionedFile::new("", file.bytes());
        file.extensions.insert(plan);
        file.extensions.insert(reader);
        let mut parquet = self.parquet.clone();
        parquet.file_groups = vec![FileGroup::new(vec![file])];
        Ok(parquet.open(0, self.context.clone())?.boxed())
    }

    async fn read_by_id(
        self: Arc<Self>,
        file: Arc<LiveFile>,
        mut plan: ParquetAccessPlan,
        reader: Reader,
    ) -> Result<Batches> {
        let (table, footer) = (&self.table, &reader.footer);
        if let Some(filter) = self.parquet.file_source.filter() {
            plan = footer.prune(plan, &filter, table.schema());
        }
        if plan.row_group_index_iter().next().is_none() {
            return Ok(futures::stream::empty().boxed());
        }
        if let Some(deleted) = table.deleted_positions(&file).await? {
            footer.skip_deleted(&mut plan, &deleted);
        }
        let keys = table.key_filter(&file).await?;
        let mut paths: Vec<_> = self.columns.iter().map(|column| vec![column.field.clone()]).collect();
        for field_id in keys.field_ids() {
            paths.push(table.known_path(field_id, &file)?);
        }
        let batch_rows = self.context.session_config().batch_size();
        let rows = FieldReader::new(table, &file, reader, &paths)?.read(plan, batch_rows)?;
        Ok(rows.map(move |rows| self.finish(&file, &keys, rows?)).boxed())
    }

    /// `rows` has the projection's columns, and then those of `keys`.
    fn finish(&self, file: &LiveFile, keys: &KeyFilter, rows: Rows) -> Result<RecordBatch> {
        let (stored, key_columns) = rows.columns.split_at(self.columns.len());
        let columns = self.columns.iter().zip(stored);
        let columns = columns.map(|(column, stored)| inherit(column, stored, file, &rows.positions)).collect();
        let options = RecordBatchOptions::new().with_row_count(Some(rows.positions.len()));
        let mut batch = RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)?;
        if !key_columns.is_empty() {
            batch = filter_record_batch(&batch, &keys.survivors(key_columns, batch.num_rows())?)?;
        }
        self.projector.project_batch(&batch)
    }
}

/// Fills in what rows have by where they are: <https://iceberg.apache.org/spec/#row-lineage-assignment>.
fn inherit(column: &Column, stored: &ArrayRef, file: &LiveFile, positions: &Int64Array) -> ArrayRef {
    let or_else = |inherited: &dyn Fn(i64) -> Option<i64>| -> ArrayRef {
        let rows = stored.as_primitive::<Int64Type>().iter().zip(positions.values());
        Arc::new(rows.map(|(own, position)| own.or_else(|| inherited(*position))).collect::<Int64Array>())
    };
    match column.metadata() {
        None | Some(MetadataColumn::File) => stored.clone(),
        Some(MetadataColumn::Position) => Arc::new(positions.clone()),
        Some(MetadataColumn::RowId) => or_else(&|position| file.first_row_id?.checked_add(position)),
        Some(MetadataColumn::LastUpdatedSequenceNumber) => or_else(&|_| file.inherited_sequence_number()),
    }
}
