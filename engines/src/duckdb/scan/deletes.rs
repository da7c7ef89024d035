//! Deleted rows as tables to anti-join: <https://iceberg.apache.org/spec/#scan-planning>.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, RecordBatchIterator, RecordBatchReader, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema};
use futures::{StreamExt, TryStreamExt, stream};
use icepilot_lake::{DeletedKeys, LakeError, LiveFile, Origin, Partition};
use icepilot_router::Ineligible;
use roaring::RoaringTreemap;

use super::row::Row;
use super::{CONCURRENT_READS, TableScan, TemporaryTable, loses_nanoseconds};

const BATCH_ROWS: usize = 1 << 16;

/// The equality deletes that apply to some file of a scan.
pub(super) struct Keys {
    tables: Vec<KeyTable>,
    partition_numbers: HashMap<Partition, i64>,
}

/// The delete files that compare the same columns. Global ones are kept apart: with an `OR` it would be no hash join.
struct KeyTable {
    name: String,
    fields: Vec<(i32, DataType)>,
    is_global: bool,
    files: Vec<(Arc<LiveFile>, Arc<DeletedKeys>)>,
}

impl Keys {
    pub async fn of(scan: &TableScan<'_>) -> Result<Self, LakeError> {
        let mut applying = BTreeMap::new();
        for file in &scan.files {
            for delete in scan.table.deletes_of(file).into_iter().filter(|delete| delete.is_equality_delete()) {
                let reaches_beyond = delete.partition() != file.partition();
                applying.entry((delete.sequence_number, delete.location().to_owned())).or_insert((delete, false)).1 |=
                    reaches_beyond;
            }
        }
        let read = |(file, is_global): (Arc<LiveFile>, bool)| async move {
            scan.table.deleted_keys(&file).await.map(|keys| (file, keys, is_global))
        };
        let reads: Vec<_> = applying.into_values().map(read).collect();
        let files: Vec<_> = stream::iter(reads).buffered(CONCURRENT_READS).try_collect().await?;

        let (mut tables, mut partition_numbers) = (BTreeMap::new(), HashMap::new());
        for (file, keys, is_global) in files {
            let (name, next) = (format!("{}_keys_{}", scan.alias, tables.len()), partition_numbers.len() as i64);
            partition_numbers.entry(file.partition()).or_insert(next);
            let types = keys.rows.columns().iter().map(|column| column.data_type().clone());
            let fields: Vec<_> = keys.field_ids.iter().copied().zip(types).collect();
            let table = tables.entry((fields.clone(), is_global));
            table.or_insert(KeyTable { name, fields, is_global, files: Vec::new() }).files.push((file, keys));
        }
        Ok(Self { tables: tables.into_values().collect(), partition_numbers })
    }

    pub fn field_ids(&self) -> impl Iterator<Item = i32> {
        self.tables.iter().flat_map(|table| &table.fields).map(|(field_id, _)| *field_id)
    }

    /// The anti-joins that take the deleted rows out of a file. `origins` has those of [`Self::field_ids`].
    pub fn joins(&self, row: &mut Row, origins: &HashMap<i32, &Origin>) -> String {
        let join = |KeyTable { name, fields, is_global, .. }: &KeyTable| {
            let mut conditions = Vec::new();
            for (position, (field_id, data_type)) in fields.iter().enumerate() {
                let (stored, deleted) = (row.key(origins[field_id], data_type), format!("{name}.k{position}"));
                conditions.push(format!("{stored} IS NOT DISTINCT FROM {deleted}"));
                if data_type.is_floating() {
                    // Iceberg tells -0 from 0.
                    let is_minus_zero = |sql: &str| format!("({sql} = 0 AND signbit({sql}))");
                    conditions.push(format!(
                        "{} IS NOT DISTINCT FROM {}",
                        is_minus_zero(&stored),
                        is_minus_zero(&deleted)
                    ));
                }
            }
            if !is_global {
                let number = self.partition_number(row.file);
                conditions.push(format!("{} = {name}.partition_number", row.constant(number.into())));
            }
            // Where statistics prove its last condition true, DuckDB empties an anti-join even if no key is left to
            // match. They don't see through `xor`.
            let sequence_number = row.constant(row.file.sequence_number.into());
            conditions.push(format!("xor({sequence_number}, 0) < {name}.sequence_number"));
            format!("\nANTI JOIN {name} ON {}", conditions.join(" AND "))
        };
        self.tables.iter().map(join).collect()
    }

    pub fn into_tables(self) -> Vec<TemporaryTable> {
        let temporary = |table: &KeyTable| {
            let keys =
                table.fields.iter().enumerate().map(|(at, (_, ty))| Field::new(format!("k{at}"), ty.clone(), true));
            let scope = ["partition_number", "sequence_number"].map(|name| Field::new(name, DataType::Int64, false));
            let schema = Arc::new(Schema::new(keys.chain(scope).collect::<Vec<_>>()));
            let batch = |(file, keys): &(Arc<LiveFile>, Arc<DeletedKeys>)| {
                let repeated = |value| Arc::new(Int64Array::from_value(value, keys.rows.num_rows())) as ArrayRef;
                let scope = [self.partition_number(file), file.sequence_number].map(repeated);
                RecordBatch::try_new(schema.clone(), [keys.rows.columns(), &scope].concat())
            };
            let batches: Vec<_> = table.files.iter().filter(|(_, keys)| keys.rows.num_rows() > 0).map(batch).collect();
            TemporaryTable { name: table.name.clone(), rows: Box::new(RecordBatchIterator::new(batches, schema)) }
        };
        self.tables.iter().map(temporary).collect()
    }

    fn partition_number(&self, file: &LiveFile) -> i64 {
        self.partition_numbers.get(&file.partition()).copied().unwrap_or(-1)
    }
}

pub(super) fn check_keys(scan: &TableScan) -> Result<(), Ineligible> {
    let field_ids = scan.table.delete_files().iter().flat_map(|file| file.data.equality_ids()).flatten();
    if field_ids.filter_map(|field_id| scan.table.type_of_field(field_id)).any(|ty| loses_nanoseconds(&ty)) {
        return Err(Ineligible("it would lose the nanoseconds of an equality delete's key".into()));
    }
    Ok(())
}

/// The deleted positions of each file in turn, under its place among them. They are unpacked only as they are read.
pub(super) fn positions(files: Vec<Option<Arc<RoaringTreemap>>>) -> Box<dyn RecordBatchReader + Send> {
    let fields = vec![Field::new("place", DataType::UInt64, false), Field::new("pos", DataType::Int64, false)];
    let schema = Arc::new(Schema::new(fields));
    let mut pairs = (0..).zip(files).flat_map(|(place, deleted): (u64, _)| {
        deleted.into_iter().flat_map(Arc::unwrap_or_clone).map(move |position| (place, position as i64))
    });
    let batch_schema = schema.clone();
    let batches = std::iter::from_fn(move || {
        let (places, positions): (Vec<_>, Vec<_>) = pairs.by_ref().take(BATCH_ROWS).unzip();
        let columns: Vec<ArrayRef> = vec![Arc::new(UInt64Array::from(places)), Arc::new(Int64Array::from(positions))];
        (!columns[0].is_empty()).then(|| RecordBatch::try_new(batch_schema.clone(), columns))
    });
    Box::new(RecordBatchIterator::new(batches, schema))
}
