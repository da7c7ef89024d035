//! What other writers may not have done since a change was planned. One check per conflict.
//!
//! The checks compare the two versions' live files. So they hold across rollbacks, and need no snapshot in between.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use iceberg::spec::{FormatVersion, NestedFieldRef, Operation, SnapshotRef, Type};

use super::delta::{identities, identity, is_data};
use crate::{Change, Conflict, LiveFile, Table};

/// Returns the version to build on.
pub(crate) fn validate(change: &Change, latest: Option<Arc<Table>>) -> Result<Arc<Table>, Conflict> {
    let base = &change.base;
    let current = match (latest, &base.metadata_location) {
        (None, None) => return Ok(base.clone()),
        (Some(_), None) => return Err(Conflict::TableExists(base.name().clone())),
        (Some(latest), Some(_)) if !is_replaced(base, &latest) => latest,
        (_, Some(_)) => return Err(Conflict::TableGone(base.name().clone())),
    };
    if let Some(ending) = &change.ends
        && current.refs().get(&ending.branch).map(|target| target.snapshot_id) != Some(ending.head)
    {
        return Err(Conflict::BranchMoved(ending.branch.clone()));
    }
    if let Some(branch) = base.branch().filter(|_| !base.is_to_fork() && current.is_to_fork()) {
        return Err(Conflict::BranchMoved(branch.into()));
    }
    if (&current.metadata_location, current.snapshot_id()) != (&base.metadata_location, base.snapshot_id()) {
        same_format(change, &current)?;
        same_rows_as_verified(change, &current)?;
        no_column_made_required(change, current.metadata.current_schema().as_struct().fields())?;
        changed_files_are_live(change, &current)?;
        same_deletes_on_changed_files(change, &current)?;
        no_equality_deletes_on_moved_rows(change, &current)?;
        no_removed_deletes_on_other_files(change, &current)?;
        no_matching_rows_added(change, &current)?;
    }
    Ok(current)
}

/// `REPLACE TABLE` keeps the UUID, but starts a new history with new files. Expiry alone can cut a history short.
fn is_replaced(base: &Table, latest: &Table) -> bool {
    let is_new_root = |snapshot: &&SnapshotRef| {
        snapshot.parent_snapshot_id().is_none() && base.metadata.snapshot_by_id(snapshot.snapshot_id()).is_none()
    };
    let starts_anew =
        || latest.snapshot_id().is_none() || snapshots_since(base, latest).last().is_some_and(is_new_root);
    let keeps_no_file = || identities(base.data_files()).is_disjoint(&identities(latest.data_files()));
    latest.metadata.uuid() != base.metadata.uuid() || base.snapshot_id().is_some() && starts_anew() && keeps_no_file()
}

/// Data files of new rows suit every version. Deletes and copied rows were written for one.
fn same_format(change: &Change, current: &Table) -> Result<(), Conflict> {
    let is_upgraded = current.metadata.format_version() != change.base.metadata.format_version();
    let only_appends =
        change.changed.is_empty() && change.reads.is_empty() && change.added_files() == change.added.len();
    if is_upgraded && !only_appends { Err(Conflict::FormatUpgraded) } else { Ok(()) }
}

fn same_rows_as_verified(change: &Change, current: &Table) -> Result<(), Conflict> {
    let is_no_rewrite = |snapshot: &&SnapshotRef| snapshot.summary().operation != Operation::Replace;
    let is_stale = change.is_verified && snapshots_since(&change.base, current).iter().any(is_no_rewrite);
    if is_stale { Err(Conflict::Unverified) } else { Ok(()) }
}

fn no_column_made_required(change: &Change, fields: &[NestedFieldRef]) -> Result<(), Conflict> {
    for field in fields {
        let before = change.base.metadata.current_schema().field_by_id(field.id);
        let was_filled = before.map_or(field.initial_default.is_some(), |before| before.required);
        let may_be_null = || change.added_data().any(|file| file.null_value_counts().get(&field.id) != Some(&0));
        if field.required && !was_filled && may_be_null() {
            return Err(Conflict::ColumnRequired(field.name.clone()));
        }
        let children = match field.field_type.as_ref() {
            _ if before.is_none() => continue,
            Type::Struct(members) => members.fields().to_vec(),
            Type::List(list) => vec![list.element_field.clone()],
            Type::Map(map) => vec![map.key_field.clone(), map.value_field.clone()],
            Type::Primitive(_) | Type::Variant(_) => continue,
        };
        no_column_made_required(change, &children)?;
    }
    Ok(())
}

fn changed_files_are_live(change: &Change, current: &Table) -> Result<(), Conflict> {
    if change.changed.is_empty() {
        return Ok(());
    }
    let live: HashMap<_, _> = current.data_files().iter().map(|file| (file.location(), file)).collect();
    change.changed.iter().try_for_each(|file| match live.get(file.location()) {
        None => Err(Conflict::FileRemoved(file.location().into())),
        // The first commit after an upgrade gave its rows ids, which our copies of them lack.
        Some(live) if live.first_row_id != file.first_row_id => Err(Conflict::FormatUpgraded),
        Some(_) => Ok(()),
    })
}

/// Rows were read under the deletes of the base version. A rewrite can bear later equality deletes, which go on applying.
/// An older one, which comes back when `main` is set to another line of history, would not.
fn same_deletes_on_changed_files(change: &Change, current: &Table) -> Result<(), Conflict> {
    let read_at = change.base.snapshot().map(|snapshot| snapshot.sequence_number());
    for file in &change.changed {
        let (before, now) = (change.base.deletes_of(file), current.deletes_of(file));
        let (known, still_there) = (identities(&before), identities(&now));
        let is_borne = |deletes: &Arc<LiveFile>| {
            known.contains(&identity(&deletes.data))
                || change.is_rewrite() && deletes.is_equality_delete() && Some(deletes.sequence_number) > read_at
        };
        if !now.iter().all(is_borne) || !known.is_subset(&still_there) {
            return Err(Conflict::DeletesAdded);
        }
    }
    Ok(())
}

/// An equality delete is scoped by partition, so rows that change theirs would escape it or fall under it.
fn no_equality_deletes_on_moved_rows(change: &Change, current: &Table) -> Result<(), Conflict> {
    if !change.is_rewrite() || change.added.is_empty() {
        return Ok(());
    }
    let from: HashSet<_> = change.removed.iter().map(|file| file.partition()).collect();
    let to: HashSet<_> = change.added.iter().map(|(partition, _)| partition.clone()).collect();
    let known = identities(change.base.delete_files());
    let is_new = |deletes: &Arc<LiveFile>| deletes.is_equality_delete() && !known.contains(&identity(&deletes.data));
    if from != to && current.delete_files().iter().any(is_new) { Err(Conflict::DeletesAdded) } else { Ok(()) }
}

/// A rollback can bring back a data file whose deleted rows are listed in a delete file that is to go.
fn no_removed_deletes_on_other_files(change: &Change, current: &Table) -> Result<(), Conflict> {
    if change.removed.iter().all(|file| is_data(file)) {
        return Ok(());
    }
    let (known, removed) = (identities(change.base.data_files()), identities(&change.removed));
    let others = current.data_files().iter().filter(|file| !known.contains(&identity(&file.data)));
    let is_needed = others.flat_map(|file| current.deletes_of(file)).any(|it| removed.contains(&identity(&it.data)));
    if is_needed { Err(Conflict::DeletesAdded) } else { Ok(()) }
}

fn no_matching_rows_added(change: &Change, current: &Arc<Table>) -> Result<(), Conflict> {
    if change.reads.is_empty() {
        return Ok(());
    }
    // A compaction's files hold only old rows if they are as old as the base, or if no rows were added before them.
    let base = &change.base;
    let since = snapshots_since(base, current);
    let is_whole = since.last().is_some_and(|oldest| oldest.parent_snapshot_id() == base.snapshot_id());
    let adds_no_rows =
        |snapshot: &&&SnapshotRef| matches!(snapshot.summary().operation, Operation::Replace | Operation::Delete);
    let harmless: HashSet<_> =
        since.iter().rev().take_while(adds_no_rows).map(|snapshot| snapshot.snapshot_id()).collect();
    let base_number = base.snapshot().map(|snapshot| snapshot.sequence_number());
    let holds_old_rows = |file: &LiveFile| {
        is_whole
            && (harmless.contains(&file.snapshot_id)
                || current.metadata.format_version() > FormatVersion::V1 && Some(file.sequence_number) <= base_number)
    };
    let known = identities(base.data_files());
    let is_new = |file: &&Arc<LiveFile>| !known.contains(&identity(&file.data)) && !holds_old_rows(file);
    let new: Vec<_> = current.data_files().iter().filter(is_new).cloned().collect();
    let matches = !new.is_empty() && change.reads.iter().any(|scan| scan.may_match(current, &new));
    if matches { Err(Conflict::RowsAdded) } else { Ok(()) }
}

/// Newest first, back to the base's snapshot or as far as history goes.
fn snapshots_since<'a>(base: &Table, current: &'a Table) -> Vec<&'a SnapshotRef> {
    let ancestors = current.snapshot_id().into_iter().flat_map(|id| current.ancestors(id));
    ancestors.take_while(|snapshot| Some(snapshot.snapshot_id()) != base.snapshot_id()).collect()
}
