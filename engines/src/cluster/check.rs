//! The tables that a cluster would fail on or misread, whichever columns are asked for.

use std::collections::HashSet;

use arrow::datatypes::{DataType, FieldRef, TimeUnit};
use icepilot_lake::{Column, Pinned, Table};

use super::Limitations;

/// Fails with the end of a sentence about the table.
pub(super) fn check_table(table: &Table, pinned: &Pinned, limitations: &Limitations) -> Result<(), String> {
    let (name, version) = (table.name(), pinned.format_version());
    if version > limitations.newest_format_version {
        return Err(format!("has format version {version}, which it can't read"));
    }
    if limitations.folds_names && [&name.namespace, &name.table].iter().any(|name| name.to_lowercase() != **name) {
        return Err("has capitals in its name, which it can't spell".into());
    }
    // Both engines would take the rest for a metadata table, a branch or a snapshot.
    if name.table.contains(['$', '@', '#']) {
        return Err("has a name that means something else to it".into());
    }
    let keys: HashSet<_> = table.delete_files().iter().flat_map(|file| file.data.equality_ids()).flatten().collect();
    for columns in [pinned.columns(), pinned.current_columns()] {
        check_names(columns.iter().map(|column| &column.name))?;
        columns.iter().try_for_each(|column| check_column(column, limitations))?;
        if !keys.iter().all(|key| columns.iter().any(|column| column.field_id == *key)) {
            return Err("has equality deletes on a dropped or nested column, which it can't apply".into());
        }
    }
    Ok(())
}

fn check_column(column: &Column, limitations: &Limitations) -> Result<(), String> {
    let data_type = column.data_type.as_ref().map_err(|feature| format!("uses {feature}, which it can't read"))?;
    let lacks = |what| Err(format!("has {what} in column \"{}\", which it can't read", column.name));
    let mut pending = vec![data_type];
    while let Some(data_type) = pending.pop() {
        match data_type {
            DataType::Timestamp(TimeUnit::Nanosecond, _) => return lacks("nanoseconds"),
            DataType::Time64(_) if limitations.lacks_time => return lacks("the type time"),
            _ => check_names(children(data_type).iter().map(|child| child.name()))?,
        }
        pending.extend(children(data_type).iter().map(|child| child.data_type()));
    }
    Ok(())
}

fn check_names<'a>(mut siblings: impl Iterator<Item = &'a String>) -> Result<(), String> {
    let mut seen = HashSet::new();
    match siblings.find(|name| !seen.insert(name.to_lowercase())) {
        Some(name) => Err(format!("has \"{name}\" in two cases, which it can't tell apart")),
        None => Ok(()),
    }
}

/// A struct's members, a list's element, or a map's key and value.
pub(super) fn children(data_type: &DataType) -> &[FieldRef] {
    match data_type {
        DataType::Struct(members) => members,
        DataType::List(element) => std::slice::from_ref(element),
        DataType::Map(entries, _) => children(entries.data_type()),
        _ => &[],
    }
}
