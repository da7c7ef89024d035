//! `files`, `data_files` and `delete_files`: the snapshot's live manifest entries.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::ArrayRef;
use iceberg::spec::{DataFile, Datum};

use super::arrays::{Columns, Result, binaries, ints, lists, literals, longs, maps, strings, structs};
use super::partitions::Partitioning;
use crate::{LiveFile, Table};

type Counts = fn(&DataFile) -> &HashMap<i32, u64>;
type Bounds = fn(&DataFile) -> &HashMap<i32, Datum>;

pub(super) fn columns<'a>(table: &Table, files: impl Iterator<Item = &'a Arc<LiveFile>>) -> Result<Columns> {
    let rows: Vec<_> = files.map(Arc::as_ref).collect();
    let counts = |of: Counts| {
        let counts = rows.iter().map(|file| of(&file.data).iter().collect());
        maps(counts, |all| [ints(all, |entry| *entry.0), longs(all, |entry| *entry.1 as i64)])
    };
    let bounds = |of: Bounds| {
        let bounds = rows.iter().map(|file| of(&file.data).iter().collect());
        maps(bounds, |all| {
            [ints(all, |entry| *entry.0), binaries(all, |entry| Some(entry.1.to_bytes().ok()?.into_vec()))]
        })
    };
    let split_offsets = rows.iter().map(|file| file.data.split_offsets().map(Vec::from));
    let equality_ids = rows.iter().map(|file| file.data.equality_ids());

    let mut columns = vec![
        ("content", ints(&rows, |file| file.data.content_type() as i32)),
        ("file_path", strings(&rows, |file| file.location().to_owned())),
        ("file_format", strings(&rows, |file| file.data.file_format().to_string().to_uppercase())),
        ("spec_id", ints(&rows, |file| file.spec_id)),
    ];
    columns.extend(Partitioning::of(table)?.column(&rows)?.map(|values| ("partition", values)));
    columns.extend([
        ("record_count", longs(&rows, |file| file.rows() as i64)),
        ("file_size_in_bytes", longs(&rows, |file| file.bytes() as i64)),
        ("column_sizes", counts(DataFile::column_sizes)?),
        ("value_counts", counts(DataFile::value_counts)?),
        ("null_value_counts", counts(DataFile::null_value_counts)?),
        ("nan_value_counts", counts(DataFile::nan_value_counts)?),
        ("lower_bounds", bounds(DataFile::lower_bounds)?),
        ("upper_bounds", bounds(DataFile::upper_bounds)?),
        ("key_metadata", binaries(&rows, |file| file.data.key_metadata().map(Vec::from))),
        ("split_offsets", lists(split_offsets, |all| Ok(longs(all, |offset| *offset)))?),
        ("equality_ids", lists(equality_ids, |all| Ok(ints(all, |field_id| *field_id)))?),
        ("sort_order_id", ints(&rows, |file| file.data.sort_order_id())),
        ("first_row_id", longs(&rows, |file| file.first_row_id)),
        ("referenced_data_file", strings(&rows, |file| file.data.referenced_data_file())),
        ("content_offset", longs(&rows, |file| file.data.content_offset())),
        ("content_size_in_bytes", longs(&rows, |file| file.data.content_size_in_bytes())),
    ]);
    columns.extend(readable_metrics(table, &rows)?.map(|values| ("readable_metrics", values)));
    Ok(columns)
}

/// A member for each primitive field, in order of full names such as `place.city`.
fn readable_metrics(table: &Table, rows: &[&LiveFile]) -> Result<Option<ArrayRef>> {
    let mut fields: Vec<_> = table.metadata.current_schema().field_id_to_name_map().iter().collect();
    fields.sort_by_key(|(_, name)| *name);
    let mut members = Vec::new();
    for (field_id, name) in fields {
        let Some(data_type) = table.type_of_field(*field_id).filter(|data_type| !data_type.is_nested()) else {
            continue;
        };
        let count = |of: Counts| longs(rows, |file| of(&file.data).get(field_id).map(|count| *count as i64));
        let bound =
            |of: Bounds| literals(rows.iter().map(|file| of(&file.data).get(field_id).map(Datum::literal)), &data_type);
        let metrics = vec![
            ("column_size", count(DataFile::column_sizes)),
            ("value_count", count(DataFile::value_counts)),
            ("null_value_count", count(DataFile::null_value_counts)),
            ("nan_value_count", count(DataFile::nan_value_counts)),
            ("lower_bound", bound(DataFile::lower_bounds)?),
            ("upper_bound", bound(DataFile::upper_bounds)?),
        ];
        members.push((name, structs(metrics)?));
    }
    (!members.is_empty()).then(|| structs(members)).transpose()
}
