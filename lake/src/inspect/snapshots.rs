//! `snapshots`, `history` and `refs`, which come from the table's metadata file alone.

use std::collections::HashSet;
use std::iter::successors;

use iceberg::spec::{SnapshotReference, SnapshotRetention};

use super::arrays::{Columns, Result, booleans, instants, ints, longs, maps, strings};
use crate::Table;

pub(super) fn snapshots(table: &Table, limit: usize) -> Result<Columns> {
    let mut rows: Vec<_> = table.metadata.snapshots().take(limit).collect();
    rows.sort_by_key(|snapshot| (snapshot.timestamp_ms(), snapshot.sequence_number(), snapshot.snapshot_id()));
    let summaries = rows.iter().map(|snapshot| snapshot.summary().additional_properties.iter().collect());
    let summary =
        maps(summaries, |all| [strings(all, |entry| entry.0.clone()), strings(all, |entry| entry.1.clone())])?;
    Ok(vec![
        ("committed_at", instants(&rows, |snapshot| snapshot.timestamp_ms())),
        ("snapshot_id", longs(&rows, |snapshot| snapshot.snapshot_id())),
        ("parent_id", longs(&rows, |snapshot| snapshot.parent_snapshot_id())),
        ("operation", strings(&rows, |snapshot| snapshot.summary().operation.as_str().to_owned())),
        ("manifest_list", strings(&rows, |snapshot| snapshot.manifest_list().to_owned())),
        ("summary", summary),
    ])
}

pub(super) fn history(table: &Table, limit: usize) -> Result<Columns> {
    let metadata = &table.metadata;
    let rows: Vec<_> = metadata.history().iter().take(limit).collect();
    let parent_of = |id: i64| metadata.snapshot_by_id(id)?.parent_snapshot_id();
    // The count bounds a walk that corrupt parents would make endless.
    let line = successors(metadata.current_snapshot_id(), |id| parent_of(*id)).take(metadata.snapshots().len());
    let ancestors: HashSet<_> = line.filter(|id| metadata.snapshot_by_id(*id).is_some()).collect();
    Ok(vec![
        ("made_current_at", instants(&rows, |entry| entry.timestamp_ms)),
        ("snapshot_id", longs(&rows, |entry| entry.snapshot_id)),
        ("parent_id", longs(&rows, |entry| parent_of(entry.snapshot_id))),
        ("is_current_ancestor", booleans(&rows, |entry| ancestors.contains(&entry.snapshot_id))),
    ])
}

pub(super) fn refs(table: &Table, limit: usize) -> Result<Columns> {
    let rows: Vec<_> = table.refs().iter().take(limit).collect();
    let retention = |reference: &SnapshotReference| match reference.retention {
        SnapshotRetention::Branch { max_ref_age_ms, min_snapshots_to_keep, max_snapshot_age_ms } => {
            (max_ref_age_ms, min_snapshots_to_keep, max_snapshot_age_ms)
        }
        SnapshotRetention::Tag { max_ref_age_ms } => (max_ref_age_ms, None, None),
    };
    Ok(vec![
        ("name", strings(&rows, |(name, _)| name.to_string())),
        ("type", strings(&rows, |(_, reference)| if reference.is_branch() { "BRANCH" } else { "TAG" }.to_owned())),
        ("snapshot_id", longs(&rows, |(_, reference)| reference.snapshot_id)),
        ("max_reference_age_in_ms", longs(&rows, |(_, reference)| retention(reference).0)),
        ("min_snapshots_to_keep", ints(&rows, |(_, reference)| retention(reference).1)),
        ("max_snapshot_age_in_ms", longs(&rows, |(_, reference)| retention(reference).2)),
    ])
}
