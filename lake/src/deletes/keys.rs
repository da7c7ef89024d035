//! Equality delete files: <https://iceberg.apache.org/spec/#equality-delete-files>.
//!
//! All that share a scope are merged, so that a row costs one lookup however many of them there are.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, Field, Float32Type, Float64Type, Schema};
use arrow::error::ArrowError;
use arrow::row::{RowConverter, SortField};
use futures::{StreamExt, TryStreamExt, stream};

use super::CONCURRENT_READS;
use super::index::DeleteList;
use crate::scan::FieldReader;
use crate::{LakeError, LiveFile, Table, schema};

/// The rows of one equality delete file. NULL equals NULL here, and NaN equals NaN.
#[derive(Debug)]
pub struct DeletedKeys {
    /// They may have been dropped since, and may lie inside structs.
    pub field_ids: Vec<i32>,
    /// A column for each of `field_ids`, in its current type.
    pub rows: RecordBatch,
}

/// The keys that some delete files hold for one list of columns.
pub(crate) struct KeySet {
    field_ids: Vec<i32>,
    converter: RowConverter,
    /// The greatest sequence number at which each key was deleted.
    deleted_at: HashMap<Box<[u8]>, i64>,
}

/// The equality deletes in scope for one data file.
pub(crate) struct KeyFilter {
    scopes: Vec<Arc<Vec<KeySet>>>,
    sequence_number: i64,
}

impl Table {
    pub async fn deleted_keys(&self, delete_file: &LiveFile) -> Result<Arc<DeletedKeys>, LakeError> {
        let key = (delete_file.location().to_owned(), self.schema_key);
        Ok(self.caches.keys.try_get_with(key, Box::pin(self.read_keys(delete_file))).await?)
    }

    pub(crate) async fn key_filter(&self, file: &LiveFile) -> Result<KeyFilter, LakeError> {
        let mut scopes = Vec::new();
        for run in self.deletes.runs(file) {
            let list = self.deletes.list(run);
            if list.files[0].is_equality_delete() {
                scopes.push(self.caches.key_sets.try_get_with(list.id, Box::pin(self.merge_keys(list))).await?);
            }
        }
        Ok(KeyFilter { scopes, sequence_number: file.sequence_number })
    }

    async fn read_keys(&self, delete: &LiveFile) -> Result<Arc<DeletedKeys>, LakeError> {
        let corrupt = |cause: &dyn ToString| LakeError::corrupt(delete.location(), cause.to_string());
        let field_ids = delete.data.equality_ids().filter(|ids| !ids.is_empty());
        let field_ids = field_ids.ok_or_else(|| corrupt(&"its manifest entry names no equality columns"))?;
        let (mut paths, mut fields) = (Vec::new(), Vec::new());
        for &field_id in &field_ids {
            let path = self.known_path(field_id, delete)?;
            let key = &path[path.len() - 1];
            let data_type = schema::to_arrow(&key.field_type).ok().filter(|data_type| !data_type.is_nested());
            let data_type = data_type.ok_or_else(|| corrupt(&format!("its key \"{}\" is not primitive", key.name)))?;
            fields.push(Field::new(&key.name, data_type, true));
            paths.push(path);
        }
        let schema = Arc::new(Schema::new(fields));
        let (mut stored, mut batches) = (FieldReader::read_delete_file(self, delete, &paths).await?, Vec::new());
        while let Some(rows) = stored.try_next().await? {
            let batch = RecordBatch::try_new(schema.clone(), rows.columns.iter().map(with_one_nan).collect());
            batches.push(batch.map_err(|cause| corrupt(&cause))?);
        }
        let rows = concat_batches(&schema, &batches).map_err(|cause| corrupt(&cause))?;
        Ok(Arc::new(DeletedKeys { field_ids, rows }))
    }

    async fn merge_keys(&self, list: &DeleteList) -> Result<Arc<Vec<KeySet>>, LakeError> {
        let read = |delete: Arc<LiveFile>| async move { self.deleted_keys(&delete).await.map(|keys| (delete, keys)) };
        // In order, so that a later delete of a key overwrites an earlier one.
        let mut reads = stream::iter(list.files.clone()).map(read).buffered(CONCURRENT_READS);
        let mut sets = Vec::new();
        while let Some((delete, keys)) = reads.try_next().await? {
            add(&mut sets, &keys, delete.sequence_number)
                .map_err(|cause| LakeError::corrupt(delete.location(), cause))?;
        }
        Ok(Arc::new(sets))
    }
}

impl KeySet {
    pub fn weight(&self) -> usize {
        self.deleted_at.keys().map(|key| 48 + key.len()).sum()
    }
}

impl KeyFilter {
    /// The fields that [`Self::survivors`] needs, with repeats.
    pub fn field_ids(&self) -> Vec<i32> {
        self.sets().flat_map(|set| set.field_ids.iter().copied()).collect()
    }

    /// Which rows no later commit deleted. `columns` are those of [`Self::field_ids`].
    pub fn survivors(&self, columns: &[ArrayRef], rows: usize) -> Result<BooleanArray, ArrowError> {
        let (mut survives, mut columns) = (vec![true; rows], columns.iter().map(with_one_nan));
        for set in self.sets() {
            let keys = set.converter.convert_columns(&Vec::from_iter(columns.by_ref().take(set.field_ids.len())))?;
            for (survives, key) in survives.iter_mut().zip(&keys) {
                *survives &= set.deleted_at.get(key.as_ref()).is_none_or(|at| *at <= self.sequence_number);
            }
        }
        Ok(survives.into())
    }

    fn sets(&self) -> impl Iterator<Item = &KeySet> {
        self.scopes.iter().flat_map(|sets| sets.iter())
    }
}

fn add(sets: &mut Vec<KeySet>, keys: &DeletedKeys, sequence_number: i64) -> Result<(), ArrowError> {
    let columns = keys.rows.columns();
    let position = sets.iter().position(|set| set.field_ids == keys.field_ids).unwrap_or(sets.len());
    if position == sets.len() {
        let converter = RowConverter::new(columns.iter().map(|key| SortField::new(key.data_type().clone())).collect())?;
        sets.push(KeySet { field_ids: keys.field_ids.clone(), converter, deleted_at: HashMap::new() });
    }
    let set = &mut sets[position];
    let rows = set.converter.convert_columns(columns)?;
    set.deleted_at.extend(rows.iter().map(|key| (key.as_ref().into(), sequence_number)));
    Ok(())
}

/// Keys are compared by their bits, of which NaN has many patterns.
fn with_one_nan(keys: &ArrayRef) -> ArrayRef {
    match keys.data_type() {
        DataType::Float32 => Arc::new(
            keys.as_primitive::<Float32Type>().unary::<_, Float32Type>(|key| if key.is_nan() { f32::NAN } else { key }),
        ),
        DataType::Float64 => Arc::new(
            keys.as_primitive::<Float64Type>().unary::<_, Float64Type>(|key| if key.is_nan() { f64::NAN } else { key }),
        ),
        _ => keys.clone(),
    }
}
