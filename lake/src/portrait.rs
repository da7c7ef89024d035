//! What a table looks like, from its metadata alone. It holds none of its values.

use chrono::{DateTime, Utc};
use iceberg::spec::{Datum, PrimitiveLiteral, SnapshotRef};

use crate::history::writer;
use crate::{Column, Table};

/// The first bucket takes all smaller files too.
const LEAST_POWER: u32 = 10;

#[derive(Debug, PartialEq, Eq)]
pub struct SizeBucket {
    pub from_bytes: u64,
    pub until_bytes: u64,
    pub files: u64,
    pub bytes: u64,
}

pub struct SnapshotSummary {
    pub id: i64,
    pub committed_at: Option<DateTime<Utc>>,
    pub operation: String,
    pub writer: &'static str,
    pub added_rows: Option<u64>,
    pub deleted_rows: Option<u64>,
    pub total_files: Option<u64>,
}

impl Table {
    /// Its data files, by doubling sizes from the smallest to the largest.
    pub fn file_sizes(&self) -> Vec<SizeBucket> {
        buckets(&Vec::from_iter(self.data_files().iter().map(|file| file.bytes())))
    }

    /// Each data file's range of `column`, from 0 for the least bound to 1 for the greatest. One without bounds has it all.
    pub fn file_ranges(&self, column: &Column) -> Vec<(f64, f64)> {
        let ranges = self.data_files().iter().map(|file| {
            file.data.lower_bounds().get(&column.field_id).zip(file.data.upper_bounds().get(&column.field_id))
        });
        let texts = ranges.clone().flatten().flat_map(|(lower, upper)| [lower, upper]).filter_map(bytes_of);
        let shared = texts.reduce(|a, b| &a[..a.iter().zip(b).take_while(|(a, b)| a == b).count()]);
        let place = |bound| place(bound, shared.map_or(0, <[u8]>::len)).filter(|place| place.is_finite());
        let ranges: Vec<_> = ranges.map(|range| place(range?.0).zip(place(range?.1))).collect();
        let all = ranges.iter().flatten().copied();
        let (least, most) = all.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or_default();
        let scale = |place: f64| (place / 2.0 - least / 2.0) / (most / 2.0 - least / 2.0);
        let scaled = |(lower, upper)| (scale(lower), scale(upper));
        ranges.iter().map(|range| range.filter(|_| least < most).map_or((0.0, 1.0), scaled)).collect()
    }

    /// The current one and its ancestors, newest first.
    pub fn latest_snapshots(&self) -> impl Iterator<Item = SnapshotSummary> {
        self.snapshot_id().into_iter().flat_map(|id| self.ancestors(id)).map(summary)
    }
}

fn bytes_of(bound: &Datum) -> Option<&[u8]> {
    match bound.literal() {
        PrimitiveLiteral::String(text) => Some(text.as_bytes()),
        PrimitiveLiteral::Binary(bytes) => Some(bytes),
        _ => None,
    }
}

/// On a line. Text is placed by its first bytes after the `shared` ones.
fn place(bound: &Datum, shared: usize) -> Option<f64> {
    Some(match bound.literal() {
        PrimitiveLiteral::Boolean(flag) => u8::from(*flag).into(),
        PrimitiveLiteral::Int(number) => (*number).into(),
        PrimitiveLiteral::Long(number) => *number as f64,
        PrimitiveLiteral::Float(number) => number.0.into(),
        PrimitiveLiteral::Double(number) => number.0,
        PrimitiveLiteral::Int128(number) => *number as f64,
        PrimitiveLiteral::UInt128(number) => *number as f64,
        _ => bytes_of(bound)?[shared..].iter().take(8).rfold(0.0, |rest, byte| (rest + f64::from(*byte)) / 256.0),
    })
}

fn buckets(sizes: &[u64]) -> Vec<SizeBucket> {
    let power = |bytes: &u64| bytes.max(&1).ilog2().clamp(LEAST_POWER - 1, 62);
    let (Some(least), Some(most)) = (sizes.iter().map(power).min(), sizes.iter().map(power).max()) else {
        return Vec::new();
    };
    let bucket = |own: u32| {
        let sizes = sizes.iter().filter(|bytes| power(bytes) == own);
        let from_bytes = if own < LEAST_POWER { 0 } else { 1 << own };
        SizeBucket { from_bytes, until_bytes: 2 << own, files: sizes.clone().count() as u64, bytes: sizes.sum() }
    };
    (least..=most).map(bucket).collect()
}

fn summary(snapshot: &SnapshotRef) -> SnapshotSummary {
    let count = |key: &str| snapshot.summary().additional_properties.get(key)?.parse().ok();
    SnapshotSummary {
        id: snapshot.snapshot_id(),
        committed_at: DateTime::from_timestamp_millis(snapshot.timestamp_ms()),
        operation: snapshot.summary().operation.as_str().into(),
        writer: writer(snapshot),
        added_rows: count("added-records"),
        deleted_rows: count("deleted-records"),
        total_files: count("total-data-files"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_fall_into_doubling_buckets_without_gaps() {
        let found: Vec<_> =
            buckets(&[0, 1023, 4096]).iter().map(|it| (it.from_bytes, it.until_bytes, it.files)).collect();
        assert_eq!(found, [(0, 1024, 2), (1024, 2048, 0), (2048, 4096, 0), (4096, 8192, 1)]);
        assert_eq!(buckets(&[]), []);
    }
}
