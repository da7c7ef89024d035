//! `partitions`, and the one struct that holds a partition of any of the table's specs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use iceberg::spec::DataContentType::{self, Data, EqualityDeletes, PositionDeletes};
use iceberg::spec::{Literal, PrimitiveLiteral, Transform};

use super::arrays::{Columns, Result, instants, ints, literals, longs, structs};
use crate::manifests::Layout;
use crate::{LiveFile, Table};

/// Every field that a spec ever had, by its id: <https://iceberg.apache.org/spec/#partition-statistics-file>.
pub(super) struct Partitioning(BTreeMap<i32, Field>);

struct Field {
    name: String,
    data_type: DataType,
    /// By the id of each spec that has it.
    positions: HashMap<i32, usize>,
}

struct Partition<'a> {
    files: Vec<&'a LiveFile>,
    newest: &'a LiveFile,
}

pub(super) fn columns(table: &Table, limit: usize) -> Result<Columns> {
    let partitioning = Partitioning::of(table)?;
    let added_at = |file: &LiveFile| Some(table.metadata.snapshot_by_id(file.snapshot_id)?.timestamp_ms());
    let (mut rows, mut positions) = (Vec::new(), HashMap::new());
    // A partition's row sums all its files, so only a limit of 0 spares any.
    for file in table.data_files().iter().chain(table.delete_files()).map(Arc::as_ref).take_while(|_| limit > 0) {
        let values: Vec<_> = partitioning.0.values().map(|field| field.value_in(file)).collect();
        let position = *positions.entry(values).or_insert_with(|| {
            rows.push(Partition { files: Vec::new(), newest: file });
            rows.len() - 1
        });
        let partition = &mut rows[position];
        partition.files.push(file);
        if added_at(file) > added_at(partition.newest) {
            partition.newest = file;
        }
    }

    let newest: Vec<_> = rows.iter().map(|partition| partition.newest).collect();
    let count = |content| ints(&rows, |partition| partition.files_of(content).count() as i32);
    let sum = |content, of: fn(&LiveFile) -> u64| {
        longs(&rows, |partition| partition.files_of(content).map(of).fold(0, i64::saturating_add_unsigned))
    };
    let mut columns = match partitioning.column(&newest)? {
        Some(values) => vec![("partition", values), ("spec_id", ints(&newest, |file| file.spec_id))],
        None => Vec::new(),
    };
    columns.extend([
        ("record_count", sum(Data, LiveFile::rows)),
        ("file_count", count(Data)),
        ("total_data_file_size_in_bytes", sum(Data, LiveFile::bytes)),
        ("position_delete_record_count", sum(PositionDeletes, LiveFile::rows)),
        ("position_delete_file_count", count(PositionDeletes)),
        ("equality_delete_record_count", sum(EqualityDeletes, LiveFile::rows)),
        ("equality_delete_file_count", count(EqualityDeletes)),
        ("last_updated_at", instants(&newest, |file| added_at(file))),
        ("last_updated_snapshot_id", longs(&newest, |file| added_at(file).map(|_| file.snapshot_id))),
    ]);
    Ok(columns)
}

impl Partitioning {
    /// A field has its newest name. A `void` one, which is how version 1 drops a field, has its former type.
    pub fn of(table: &Table) -> Result<Self> {
        let mut specs: Vec<_> = table.metadata.partition_specs_iter().collect();
        specs.sort_by_key(|spec| Reverse(spec.spec_id()));
        let mut fields = BTreeMap::new();
        for spec in specs {
            let layout = Layout::of(&table.metadata, spec.spec_id())?;
            for (position, (own, typed)) in spec.fields().iter().zip(layout.partition_type.fields()).enumerate() {
                let Ok(data_type) = crate::schema::to_arrow(&typed.field_type) else { continue };
                let new = Field { name: own.name.clone(), data_type: data_type.clone(), positions: HashMap::new() };
                let field = fields.entry(own.field_id).or_insert(new);
                if own.transform != Transform::Void {
                    field.data_type = data_type;
                    field.positions.insert(spec.spec_id(), position);
                }
            }
        }
        // A dropped field's name may be taken by a later one.
        let mut names = HashSet::new();
        for (field_id, field) in fields.iter_mut().rev() {
            if !names.insert(field.name.clone()) {
                field.name = format!("{}_{field_id}", field.name);
            }
        }
        Ok(Self(fields))
    }

    /// `None` for a table that was never partitioned.
    pub fn column(&self, files: &[&LiveFile]) -> Result<Option<ArrayRef>> {
        let member = |field: &Field| {
            Ok((field.name.clone(), literals(files.iter().map(|file| field.value_in(file)), &field.data_type)?))
        };
        let members = self.0.values().map(member).collect::<Result<Vec<_>>>()?;
        (!members.is_empty()).then(|| structs(members)).transpose()
    }
}

impl Field {
    fn value_in<'a>(&self, file: &'a LiveFile) -> Option<&'a PrimitiveLiteral> {
        match file.data.partition().fields().get(*self.positions.get(&file.spec_id)?)? {
            Some(Literal::Primitive(value)) => Some(value),
            _ => None,
        }
    }
}

impl Partition<'_> {
    fn files_of(&self, content: DataContentType) -> impl Iterator<Item = &LiveFile> {
        self.files.iter().copied().filter(move |file| file.data.content_type() == content)
    }
}
