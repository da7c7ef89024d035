//! `manifests`: the snapshot's manifest list.

use iceberg::spec::ManifestContentType::{self, Data, Deletes};
use iceberg::spec::{Datum, FieldSummary, Literal, ManifestFile, Transform, Type};

use super::arrays::{Columns, Result, booleans, ints, lists, longs, strings, structs};
use crate::Table;
use crate::manifests::Layout;

/// What a manifest holds of one partition field, with bounds as they would stand in a partition's path.
struct Summary<'a> {
    field: &'a FieldSummary,
    lower_bound: Option<String>,
    upper_bound: Option<String>,
}

pub(super) fn columns(table: &Table, limit: usize) -> Result<Columns> {
    let rows: Vec<_> = table.manifests.iter().take(limit).map(|manifest| &manifest.listed).collect();
    let count = |content: ManifestContentType, of: fn(&ManifestFile) -> Option<u32>| {
        ints(
            &rows,
            |manifest| if manifest.content == content { of(manifest).map(|count| count as i32) } else { Some(0) },
        )
    };
    let summaries = rows.iter().map(|manifest| summaries(table, manifest)).collect::<Result<Vec<_>>>()?;
    let summaries = lists(summaries.into_iter(), |all| {
        structs(vec![
            ("contains_null", booleans(all, |summary| summary.field.contains_null)),
            ("contains_nan", booleans(all, |summary| summary.field.contains_nan)),
            ("lower_bound", strings(all, |summary| summary.lower_bound.clone())),
            ("upper_bound", strings(all, |summary| summary.upper_bound.clone())),
        ])
    })?;
    Ok(vec![
        ("content", ints(&rows, |manifest| manifest.content as i32)),
        ("path", strings(&rows, |manifest| manifest.manifest_path.clone())),
        ("length", longs(&rows, |manifest| manifest.manifest_length)),
        ("partition_spec_id", ints(&rows, |manifest| manifest.partition_spec_id)),
        ("added_snapshot_id", longs(&rows, |manifest| manifest.added_snapshot_id)),
        ("added_data_files_count", count(Data, |manifest| manifest.added_files_count)),
        ("existing_data_files_count", count(Data, |manifest| manifest.existing_files_count)),
        ("deleted_data_files_count", count(Data, |manifest| manifest.deleted_files_count)),
        ("added_delete_files_count", count(Deletes, |manifest| manifest.added_files_count)),
        ("existing_delete_files_count", count(Deletes, |manifest| manifest.existing_files_count)),
        ("deleted_delete_files_count", count(Deletes, |manifest| manifest.deleted_files_count)),
        ("partition_summaries", summaries),
    ])
}

fn summaries<'a>(table: &Table, manifest: &'a ManifestFile) -> Result<Option<Vec<Summary<'a>>>> {
    let Some(fields) = &manifest.partitions else { return Ok(None) };
    let layout = Layout::of(&table.metadata, manifest.partition_spec_id)?;
    let described = fields.iter().zip(layout.spec.fields()).zip(layout.partition_type.fields());
    let summaries = described.map(|((field, partition_field), typed)| {
        let readable = |bound: &[u8]| readable(bound, partition_field.transform, &typed.field_type);
        let [lower_bound, upper_bound] =
            [&field.lower_bound, &field.upper_bound].map(|bound| readable(bound.as_ref()?));
        Summary { field, lower_bound, upper_bound }
    });
    Ok(Some(summaries.collect()))
}

fn readable(bound: &[u8], transform: Transform, kind: &Type) -> Option<String> {
    let value = Datum::try_from_bytes(bound, kind.as_primitive_type()?.clone()).ok()?;
    Some(transform.to_human_string(kind, Some(&Literal::from(value))))
}
