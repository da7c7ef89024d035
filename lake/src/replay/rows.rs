//! Rows by their values. Each stands for its keyed hash of 128 bits, so that wide rows take no more memory than narrow.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, ListArray, RecordBatch, StringArray, StructArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Field, Int64Type};
use arrow::error::ArrowError;
use arrow::row::{RowConverter, SortField};
use datafusion::error::DataFusionError;
use datafusion::physical_plan::execute_stream;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};

use crate::{LakeError, LiveFile, Scan, Table, TableName};

/// They take about 400 MiB.
pub(super) const MAX_ROWS: usize = 10_000_000;

type Key = [u64; 2];
pub(super) type Counts = HashMap<Key, i64>;

pub(super) struct Matcher([RandomState; 2]);

/// A table's columns, and then `_file` and `_pos`.
pub(super) struct Rows {
    table: TableName,
    batch: RecordBatch,
    keys: Vec<Key>,
}

impl Matcher {
    pub fn of(table: &Table) -> Result<Self, LakeError> {
        table.check_writable().map(|()| Self(Default::default()))
    }

    pub async fn count(
        &self,
        table: &Arc<Table>,
        files: Vec<Arc<LiveFile>>,
        by: i64,
        counts: &mut Counts,
    ) -> Result<(), LakeError> {
        let mut batches = self.read(table, files)?;
        while let Some(rows) = batches.try_next().await? {
            rows.keys.into_iter().for_each(|key| *counts.entry(key).or_default() += by);
            if counts.len() > MAX_ROWS {
                let name = table.name();
                return Err(LakeError::Invalid(format!(
                    "the changed files of \"{name}\" have over {MAX_ROWS} rows to compare"
                )));
            }
        }
        Ok(())
    }

    /// Only the rows that are in `counts` already.
    pub async fn count_known(
        &self,
        table: &Arc<Table>,
        files: Vec<Arc<LiveFile>>,
        by: i64,
        counts: &mut Counts,
    ) -> Result<(), LakeError> {
        let mut batches = self.read(table, files)?;
        while let Some(rows) = batches.try_next().await? {
            for key in rows.keys {
                counts.entry(key).and_modify(|count| *count += by);
            }
        }
        Ok(())
    }

    /// The live rows of those files.
    pub fn read(
        &self,
        table: &Arc<Table>,
        files: Vec<Arc<LiveFile>>,
    ) -> Result<BoxStream<'_, Result<Rows, LakeError>>, LakeError> {
        if files.is_empty() {
            return Ok(futures::stream::empty().boxed());
        }
        let (width, name) = (table.schema().fields().len(), table.name().clone());
        let scan = Scan::of_files(&table.with_metadata_columns(), files)?;
        let plan = scan.execution_plan(Some((0..width + 2).collect()), None, 1, Arc::default());
        let batches = plan.and_then(|plan| execute_stream(plan, Arc::default())).map_err(|it| unreadable(&name, it))?;
        let keyed = batches.map(move |batch| {
            let batch = batch.map_err(|cause| unreadable(&name, cause))?;
            let keys = self.keys(&batch.columns()[..width]).map_err(|cause| unreadable(&name, cause.into()))?;
            Ok(Rows { table: name.clone(), batch, keys })
        });
        Ok(keyed.boxed())
    }

    fn keys(&self, columns: &[ArrayRef]) -> Result<Vec<Key>, ArrowError> {
        let columns: Vec<_> = columns.iter().map(without_maps).collect::<Result<_, _>>()?;
        let fields = columns.iter().map(|values| SortField::new(values.data_type().clone())).collect();
        let rows = RowConverter::new(fields)?.convert_columns(&columns)?;
        Ok(rows.iter().map(|row| self.0.each_ref().map(|state| state.hash_one(row.data()))).collect())
    }
}

impl Rows {
    /// Keeps as many of each row as are `wanted`, and takes them off.
    pub fn take(self, wanted: &mut Counts) -> Result<Self, LakeError> {
        let is_wanted =
            |key: &Key| Some(wanted.get_mut(key).filter(|left| **left > 0).map(|left| *left -= 1).is_some());
        let kept: BooleanArray = self.keys.iter().map(is_wanted).collect();
        let batch = filter_record_batch(&self.batch, &kept).map_err(|cause| unreadable(&self.table, cause.into()))?;
        Ok(Self { batch, keys: Vec::new(), ..self })
    }

    pub fn values(&self) -> Result<RecordBatch, LakeError> {
        let own: Vec<_> = (0..self.batch.num_columns() - 2).collect();
        self.batch.project(&own).map_err(|cause| unreadable(&self.table, cause.into()))
    }

    pub fn files(&self) -> StringArray {
        self.batch.column(self.batch.num_columns() - 2).as_string().clone()
    }

    pub fn positions(&self) -> Int64Array {
        self.batch.column(self.batch.num_columns() - 1).as_primitive::<Int64Type>().clone()
    }
}

fn unreadable(table: &TableName, cause: DataFusionError) -> LakeError {
    match cause.find_root() {
        DataFusionError::External(cause) if let Some(cause) = cause.downcast_ref::<LakeError>() => cause.clone(),
        _ => LakeError::corrupt(&table.to_string(), cause),
    }
}

/// Arrow's row format has no maps, so each becomes the list of its entries.
pub fn without_maps(values: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let field = |values: &ArrayRef| Arc::new(Field::new_list_field(values.data_type().clone(), true));
    let list = |offsets: &OffsetBuffer<i32>, elements: &ArrayRef| -> Result<ArrayRef, ArrowError> {
        let elements = without_maps(elements)?;
        Ok(Arc::new(ListArray::try_new(field(&elements), offsets.clone(), elements, values.nulls().cloned())?))
    };
    match values.data_type() {
        DataType::List(_) => list(values.as_list().offsets(), values.as_list::<i32>().values()),
        DataType::Map(..) => list(values.as_map().offsets(), &(Arc::new(values.as_map().entries().clone()) as _)),
        DataType::Struct(_) => {
            let columns: Vec<_> = values.as_struct().columns().iter().map(without_maps).collect::<Result<_, _>>()?;
            let (fields, nulls) = (columns.iter().map(field).collect(), values.nulls().cloned());
            Ok(Arc::new(StructArray::try_new_with_length(fields, columns, nulls, values.len())?))
        }
        _ => Ok(values.clone()),
    }
}
