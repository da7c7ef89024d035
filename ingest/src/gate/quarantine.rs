//! The two tables that hold records as they were sent: the quarantine, and the record of what patches have let in.

use std::sync::Arc;

use anyhow::Context;
use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray,
};
use arrow::datatypes::TimestampMicrosecondType;
use bytes::Bytes;
use chrono::{DateTime, Utc};
use icepilot_lake::{Edit, Table};

use super::Entry;
use super::judge::Repair;
use super::tables::widen;

const MAX_REASON_BYTES: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    Malformed,
    Invalid,
    Invariant,
    /// Its key is taken by another record.
    Conflict,
    Drift,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub kind: Kind,
    /// It names fields and rules, and never a value.
    pub reason: String,
    /// Its signature. Of another kind, only the shifts that it came with.
    pub drift: Option<String>,
}

/// Rows that were read from one of the two, with any of its columns. Those that are absent or NULL read as empty.
pub struct Columns<'a>(pub &'a RecordBatch);

impl Refusal {
    pub fn new(kind: Kind, mut reason: String) -> Self {
        reason.truncate(reason.floor_char_boundary(MAX_REASON_BYTES));
        Self { kind, reason, drift: None }
    }
}

pub(super) fn quarantine_rows(records: &[(&Entry, &Refusal)]) -> anyhow::Result<RecordBatch> {
    let refusals = || records.iter().map(|(_, refusal)| refusal);
    let own = [
        ("kind", texts(refusals().map(|it| Some(<&str>::from(it.kind))))),
        ("reason", texts(refusals().map(|it| Some(&it.reason)))),
        ("drift", texts(refusals().map(|it| it.drift.as_ref()))),
    ];
    rows(records.iter().map(|(entry, _)| *entry), own)
}

pub(super) fn repaired_rows(records: &[(&Entry, &Repair)]) -> anyhow::Result<RecordBatch> {
    let ids = |repair: &Repair| Vec::from_iter(repair.patches.iter().map(i64::to_string)).join(",");
    let own = [
        ("patches", texts(records.iter().map(|(_, repair)| Some(ids(repair))))),
        ("key", texts(records.iter().map(|(_, repair)| Some(&repair.key)))),
        ("drift", texts(records.iter().map(|(_, repair)| repair.shifts.as_ref()))),
        ("digest", texts(records.iter().map(|(_, repair)| Some(&repair.digest)))),
    ];
    rows(records.iter().map(|(entry, _)| *entry), own)
}

/// The edit that puts them in quarantine.
pub fn quarantined(quarantine: &Table, records: &[(&Entry, &Refusal)]) -> anyhow::Result<Edit> {
    Ok(Edit::Insert { rows: widen(&quarantine_rows(records)?, quarantine.schema())?, row_ids: None })
}

pub fn deletion<'a>(places: impl IntoIterator<Item = (&'a str, i64)>) -> Edit {
    let (files, positions): (Vec<_>, Vec<_>) = places.into_iter().unzip();
    Edit::Delete { files: files.into(), positions: Int64Array::from(positions) }
}

fn rows<'a, const N: usize>(
    entries: impl Iterator<Item = &'a Entry> + Clone,
    own: [(&str, ArrayRef); N],
) -> anyhow::Result<RecordBatch> {
    let times =
        TimestampMicrosecondArray::from_iter_values(entries.clone().map(|it| it.received_at.timestamp_micros()));
    let first = [
        ("id", texts(entries.clone().map(|entry| Some(entry.id())))),
        ("received_at", Arc::new(times.with_timezone("UTC"))),
        ("source", texts(entries.clone().map(|entry| Some(&*entry.source)))),
    ];
    let raw: ArrayRef = Arc::new(BinaryArray::from_iter_values(entries.map(|entry| &entry.raw)));
    Ok(RecordBatch::try_from_iter(first.into_iter().chain(own).chain([("raw", raw)]))?)
}

fn texts(values: impl Iterator<Item = Option<impl AsRef<str>>>) -> ArrayRef {
    Arc::new(StringArray::from_iter(values))
}

impl<'a> Columns<'a> {
    /// The positions of these columns in a table's schema.
    pub fn named(table: &Table, names: &[&str]) -> anyhow::Result<Vec<usize>> {
        let position =
            |name: &&str| table.schema().index_of(name).with_context(|| format!("{} lacks {name}", table.name()));
        names.iter().map(position).collect()
    }

    /// Those of `_file` and `_pos`, in a table that has them. They must come last in what is read.
    pub fn of_place(table: &Table) -> [usize; 2] {
        let own = table.columns().iter().filter(|column| column.data_type.is_ok() && !column.is_metadata()).count();
        [own, own + 1]
    }

    pub fn text(&self, column: &str, row: usize) -> &'a str {
        let texts = self.0.column_by_name(column).and_then(|it| it.as_string_opt::<i32>());
        texts.filter(|texts| texts.is_valid(row)).map_or("", |texts| texts.value(row))
    }

    pub fn place(&self, row: usize) -> (&'a str, i64) {
        let [.., files, positions] = self.0.columns() else { return ("", 0) };
        (files.as_string::<i32>().value(row), positions.as_primitive::<arrow::datatypes::Int64Type>().value(row))
    }

    pub fn received_at(&self, row: usize) -> DateTime<Utc> {
        let times =
            self.0.column_by_name("received_at").and_then(|it| it.as_primitive_opt::<TimestampMicrosecondType>());
        times.and_then(|times| DateTime::from_timestamp_micros(times.value(row))).unwrap_or_default()
    }

    pub fn refusal(&self, row: usize) -> Refusal {
        let drift = Some(self.text("drift", row)).filter(|signature| !signature.is_empty()).map(String::from);
        Refusal {
            kind: self.text("kind", row).parse().unwrap_or(Kind::Invalid),
            reason: self.text("reason", row).into(),
            drift,
        }
    }

    pub fn entry(&self, row: usize) -> Entry {
        let raw =
            self.0.column_by_name("raw").and_then(|it| it.as_binary_opt::<i32>()).map_or(&[][..], |it| it.value(row));
        Entry::new(Bytes::copy_from_slice(raw), self.text("source", row).into(), self.received_at(row))
    }
}
