//! Files that store their columns alike, as one `SELECT`.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchIterator, UInt64Array};
use arrow::datatypes::Fields;
use arrow::error::ArrowError;
use datafusion::common::ScalarValue;
use icepilot_lake::{LakeError, LiveFile};
use roaring::RoaringTreemap;

use super::deletes::{self, Keys};
use super::row::Row;
use super::{Relation, TableScan, TemporaryTable, cast, read_parquet};

/// A file, with all that it takes to read it.
pub(super) struct Member<'a> {
    file: &'a LiveFile,
    recipe: Arc<Recipe>,
    constants: Vec<ScalarValue>,
    deleted: Option<Arc<RoaringTreemap>>,
}

/// What the files of a group have in common.
#[derive(PartialEq, Eq, Hash)]
struct Recipe {
    /// DuckDB finds the columns of a later file by the names in the first, and casts them to its types.
    stored: Fields,
    has_int96: bool,
    items: String,
    key_joins: String,
}

impl<'a> Member<'a> {
    pub async fn of(scan: &TableScan<'_>, file: &'a LiveFile, keys: &Keys) -> Result<Self, LakeError> {
        let read = scan.outputs.iter().filter(|output| output.is_read);
        let field_ids: Vec<_> = read.map(|output| output.column.field_id).chain(keys.field_ids()).collect();
        let stored = scan.table.origins(file, &field_ids).await?;
        let deleted = scan.table.deleted_positions(file).await?;

        let origins = field_ids.into_iter().zip(&stored.origins).collect::<HashMap<_, _>>();
        let mut row = Row { file, stored: stored.schema.fields(), constants: Vec::new() };
        let items = scan.items(scan.outputs.iter().map(|output| match origins.get(&output.column.field_id) {
            Some(origin) => row.column(output, origin),
            None => cast("NULL", output.data_type),
        }));
        let key_joins = keys.joins(&mut row, &origins);
        let recipe =
            Arc::new(Recipe { stored: stored.schema.fields().clone(), has_int96: stored.has_int96, items, key_joins });
        Ok(Self { file, recipe, constants: row.constants, deleted })
    }
}

pub(super) fn union(scan: &TableScan, members: Vec<Member>, keys: &Keys) -> Result<Relation, LakeError> {
    let (mut groups, mut positions) = (Vec::<Vec<_>>::new(), HashMap::new());
    for member in members {
        let position = *positions.entry(member.recipe.clone()).or_insert(groups.len());
        groups.resize_with(groups.len().max(position + 1), Vec::new);
        groups[position].push(member);
    }
    let may_hold_nan = scan.may_hold_nan() || keys.field_ids().next().is_some();
    let (mut selects, mut tables) = (Vec::new(), Vec::new());
    for (position, group) in groups.iter().enumerate() {
        let relation = select(&format!("{}_{position}", scan.alias), group, may_hold_nan)?;
        selects.push(relation.sql);
        tables.extend(relation.tables);
    }
    Ok(Relation { sql: format!("({})", selects.join("\nUNION ALL ")), tables })
}

fn select(name: &str, group: &[Member], may_hold_nan: bool) -> Result<Relation, LakeError> {
    let Member { file, recipe, constants, .. } = &group[0];
    let files: Vec<_> = group.iter().map(|member| member.file).collect();
    // Renaming them all also uncovers `file_index` and `file_row_number`, where a file has columns of those names.
    let columns: Vec<_> = (0..recipe.stored.len()).map(|position| format!("c{position}")).collect();
    let source = read_parquet(&files, may_hold_nan);
    let mut sql = format!("SELECT {}\nFROM {source} AS stored({})", recipe.items, columns.join(", "));
    let mut tables = Vec::new();
    if !constants.is_empty() {
        let corrupt =
            |cause: ArrowError| LakeError::CorruptFile { location: file.location().into(), cause: cause.to_string() };
        let batch = constants_of(group).map_err(corrupt)?;
        sql += &format!("\nJOIN {name}_files AS file ON file.place = stored.file_index");
        let rows = Box::new(RecordBatchIterator::new([Ok(batch.clone())], batch.schema()));
        tables.push(TemporaryTable { name: format!("{name}_files"), rows });
    }
    if group.iter().any(|member| member.deleted.is_some()) {
        sql += &format!("\nANTI JOIN {name}_deleted AS deleted");
        sql += " ON deleted.place = stored.file_index AND deleted.pos = stored.file_row_number";
        let rows = deletes::positions(group.iter().map(|member| member.deleted.clone()).collect());
        tables.push(TemporaryTable { name: format!("{name}_deleted"), rows });
    }
    Ok(Relation { sql: sql + &recipe.key_joins, tables })
}

/// A row for each file, under its place in the group.
fn constants_of(group: &[Member]) -> Result<RecordBatch, ArrowError> {
    let places: ArrayRef = Arc::new(UInt64Array::from_iter_values(0..group.len() as u64));
    let mut columns = vec![("place".to_owned(), places)];
    for position in 0..group[0].constants.len() {
        let values = ScalarValue::iter_to_array(group.iter().map(|member| member.constants[position].clone()))?;
        columns.push((format!("v{position}"), values));
    }
    RecordBatch::try_from_iter(columns)
}
