//! Reads fields by id from one Parquet file, be it of data or of deletes.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion::datasource::physical_plan::parquet::{Int96Coercer, ParquetAccessPlan};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use iceberg::spec::NestedFieldRef;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask, RowNumber};
use parquet::errors::ParquetError;

use super::reader::{Reader, failure};
use super::{Origin, Shape, conform};
use crate::{Feature, LakeError, LiveFile, Table, schema};

const BATCH_ROWS: usize = 8192;

pub(crate) struct FieldReader {
    reader: Reader,
    fields: Vec<WantedField>,
    /// The positions of the file's columns that hold them, in order.
    roots: Vec<usize>,
}

struct WantedField {
    /// Counts among `roots` only, as the decoded batches do.
    origin: Origin,
    depth: usize,
    data_type: DataType,
}

pub(crate) struct Rows {
    pub positions: Int64Array,
    /// One for each field that was asked for, in the table's types.
    pub columns: Vec<ArrayRef>,
}

impl FieldReader {
    /// Each of `paths` is a field after the structs around it.
    pub fn new(
        table: &Table,
        file: &LiveFile,
        reader: Reader,
        paths: &[Vec<NestedFieldRef>],
    ) -> Result<Self, LakeError> {
        let mut fields = Vec::new();
        for path in paths {
            let depth = path.len() - 1;
            let feature = |kind| Feature::ColumnType { column: path[depth].name.clone(), kind };
            let data_type = schema::to_arrow(&path[depth].field_type)
                .map_err(|kind| LakeError::unsupported(table.name(), feature(kind)))?;
            fields.push(WantedField { origin: reader.footer.fields.origin(table, file, path)?, depth, data_type });
        }
        let mut roots: Vec<_> = fields.iter_mut().filter_map(|field| field.root().copied()).collect();
        roots.sort_unstable();
        roots.dedup();
        for position in fields.iter_mut().filter_map(WantedField::root) {
            *position = roots.partition_point(|root| root < position);
        }
        Ok(Self { reader, fields, roots })
    }

    /// Every row of a delete file. It must store all of `paths`, since a default in place of one would delete others.
    pub async fn read_delete_file(
        table: &Table,
        file: &LiveFile,
        paths: &[Vec<NestedFieldRef>],
    ) -> Result<BoxStream<'static, Result<Rows, LakeError>>, LakeError> {
        let reader = Self::new(table, file, table.reader(file, Arc::default()).await?, paths)?;
        if let Some((_, path)) = reader.fields.iter().zip(paths).find(|(field, _)| !is_stored(&field.origin)) {
            let cause = format!("it lacks the column \"{}\"", path[path.len() - 1].name);
            return Err(LakeError::corrupt(file.location(), cause));
        }
        let everything = ParquetAccessPlan::new_all(reader.reader.footer.metadata.num_row_groups());
        reader.read(everything, BATCH_ROWS)
    }

    pub fn read(
        self,
        plan: ParquetAccessPlan,
        batch_rows: usize,
    ) -> Result<BoxStream<'static, Result<Rows, LakeError>>, LakeError> {
        let location = self.reader.location.clone();
        let batches = self.decode(plan, batch_rows).map_err(|error| failure(&location, error))?;
        Ok(batches.map(move |batch| self.conform(&batch.map_err(|error| failure(&location, error))?)).boxed())
    }

    /// The columns of `roots`, and then the rows' positions.
    fn decode(
        &self,
        plan: ParquetAccessPlan,
        batch_rows: usize,
    ) -> Result<BoxStream<'static, Result<RecordBatch, ParquetError>>, ParquetError> {
        let footer = &self.reader.footer;
        let descriptor = footer.metadata.file_metadata().schema_descr();
        let position = Field::new("\0position", DataType::Int64, false).with_extension_type(RowNumber);
        let mut options = ArrowReaderOptions::new().with_virtual_columns(vec![Arc::new(position)])?;
        // As nanoseconds, which is the default, years after 2262 would wrap around.
        if footer.has_int96
            && let Some(schema) = Int96Coercer::new(descriptor, &footer.schema, &TimeUnit::Microsecond).coerce()
        {
            options = options.with_schema(Arc::new(schema));
        }
        let metadata = ArrowReaderMetadata::try_new(footer.metadata.clone(), options)?;
        let mut builder = ParquetRecordBatchStreamBuilder::new_with_metadata(self.reader.clone(), metadata)
            .with_projection(ProjectionMask::roots(descriptor, self.roots.iter().copied()))
            .with_row_groups(plan.row_group_indexes())
            .with_batch_size(batch_rows);
        let selection = plan.into_overall_row_selection(footer.metadata.row_groups());
        if let Some(selection) = selection.map_err(|cause| ParquetError::External(cause.into()))? {
            builder = builder.with_row_selection(selection);
        }
        Ok(builder.build()?.into_stream().boxed())
    }

    fn conform(&self, batch: &RecordBatch) -> Result<Rows, LakeError> {
        let corrupt = |cause: &dyn ToString| LakeError::corrupt(&self.reader.location, cause.to_string());
        let positions = batch.columns().get(self.roots.len()).and_then(|column| column.as_primitive_opt());
        let positions = positions.ok_or_else(|| corrupt(&"its rows can't be numbered"))?.clone();
        let values = |WantedField { origin, depth, data_type }: &WantedField| {
            conform::values(origin, *depth, batch.columns(), batch.num_rows(), data_type)
        };
        let columns = self.fields.iter().map(values).collect::<Result<_, _>>().map_err(|cause| corrupt(&cause))?;
        Ok(Rows { positions, columns })
    }
}

impl WantedField {
    fn root(&mut self) -> Option<&mut usize> {
        match &mut self.origin {
            Origin::Stored { position, .. } => Some(position),
            Origin::Constant(_) => None,
        }
    }
}

fn is_stored(origin: &Origin) -> bool {
    match origin {
        Origin::Stored { shape: Shape::Struct(members), .. } => members.iter().all(is_stored),
        Origin::Stored { .. } => true,
        Origin::Constant(_) => false,
    }
}
