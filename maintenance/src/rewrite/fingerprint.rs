//! A checksum of rows that ignores their order, and how they are cut into batches.

use std::hash::{BuildHasher, Hash};
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::buffer::NullBuffer;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use arrow::row::{RowConverter, SortField};
use foldhash::fast::FixedState;
use icepilot_lake::without_maps;

/// Any number would do.
const NULL: u64 = 0x9e37_79b9_7f4a_7c15;

/// Threads add to one together. Compare it only after their streams have ended.
#[derive(Debug, Default)]
pub(super) struct Fingerprint {
    rows: AtomicU64,
    /// A wrapping sum. With exclusive or, pairs of equal rows would cancel.
    checksum: AtomicU64,
}

impl Fingerprint {
    pub fn add(&self, batch: &RecordBatch) -> Result<(), ArrowError> {
        let mut hashes = vec![0; batch.num_rows()];
        batch.columns().iter().try_for_each(|values| add_column(&mut hashes, values))?;
        let finished = hashes.into_iter().map(|hash| foldhash::quality::FixedState::default().hash_one(hash));
        self.checksum.fetch_add(finished.fold(0, u64::wrapping_add), Ordering::Relaxed);
        self.rows.fetch_add(batch.num_rows() as u64, Ordering::Relaxed);
        Ok(())
    }

    pub fn include(&self, other: &Self) {
        self.checksum.fetch_add(other.checksum.load(Ordering::Relaxed), Ordering::Relaxed);
        self.rows.fetch_add(other.rows(), Ordering::Relaxed);
    }

    pub fn rows(&self) -> u64 {
        self.rows.load(Ordering::Relaxed)
    }
}

impl PartialEq for Fingerprint {
    fn eq(&self, other: &Self) -> bool {
        self.rows() == other.rows() && self.checksum.load(Ordering::Relaxed) == other.checksum.load(Ordering::Relaxed)
    }
}

/// Each row's hash so far is the seed for its next value, so values count by their column and their row.
fn add_column(hashes: &mut [u64], values: &ArrayRef) -> Result<(), ArrowError> {
    fn add(hashes: &mut [u64], nulls: Option<&NullBuffer>, values: impl Iterator<Item = impl Hash>) {
        for (row, (hash, value)) in hashes.iter_mut().zip(values).enumerate() {
            *hash = match nulls.is_some_and(|nulls| nulls.is_null(row)) {
                true => FixedState::with_seed(!hash.rotate_left(32)).hash_one(NULL),
                false => FixedState::with_seed(*hash).hash_one(value),
            };
        }
    }
    let (data, nulls) = (values.to_data(), values.nulls());
    match (values.data_type(), values.data_type().primitive_width()) {
        (_, Some(4)) => add(hashes, nulls, data.buffer::<u32>(0).iter()),
        (_, Some(8)) => add(hashes, nulls, data.buffer::<u64>(0).iter()),
        (DataType::Decimal128(..), _) => add(hashes, nulls, data.buffer::<i128>(0).iter()),
        (DataType::Utf8, _) => add(hashes, nulls, values.as_string::<i32>().iter().map(Option::unwrap_or_default)),
        _ => {
            let values = without_maps(values)?;
            let rows =
                RowConverter::new(vec![SortField::new(values.data_type().clone())])?.convert_columns(&[values])?;
            add(hashes, None, rows.iter().map(|row| row.data()));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Int32Array, Int32Builder, MapBuilder};

    use super::*;

    /// Zero stands for NULL.
    fn fingerprint(batches: &[&[[i32; 2]]]) -> Fingerprint {
        let fingerprint = Fingerprint::default();
        for rows in batches {
            let column = |at: usize| -> ArrayRef {
                Arc::new(rows.iter().map(|row| (row[at] != 0).then_some(row[at])).collect::<Int32Array>())
            };
            fingerprint.add(&RecordBatch::try_from_iter([("a", column(0)), ("b", column(1))]).unwrap()).unwrap();
        }
        fingerprint
    }

    #[test]
    fn only_the_rows_matter() {
        let original = fingerprint(&[&[[1, 2], [1, 2], [3, 0]]]);
        assert_eq!(original, fingerprint(&[&[[3, 0], [1, 2]], &[[1, 2]]]));
        for changed in [&[[1, 2], [3, 0]][..], &[[1, 2], [1, 2], [0, 3]], &[[1, 2], [1, 0], [3, 2]], &[[3, 0]; 3]] {
            assert_ne!(original, fingerprint(&[changed]), "{changed:?}");
        }
    }

    #[test]
    fn every_swap_of_two_values_shows() {
        let rows: Vec<_> = (0..24).map(|row| [row / 3 * 256, row * 7 % 24]).collect();
        let mut seen = std::collections::HashSet::from([fingerprint(&[&rows]).checksum.into_inner()]);
        for (a, b) in (0..24).flat_map(|a| (0..a / 3 * 3).map(move |b| (a, b))) {
            let mut swapped = rows.clone();
            (swapped[a][1], swapped[b][1]) = (rows[b][1], rows[a][1]);
            assert!(seen.insert(fingerprint(&[&swapped]).checksum.into_inner()), "{a} and {b}");
        }
    }

    #[test]
    fn maps_count_entry_by_entry() {
        let of_map = |entries: Option<&[(i32, Option<i32>)]>| {
            let mut map = MapBuilder::new(None, Int32Builder::new(), Int32Builder::new());
            for (key, value) in entries.unwrap_or_default() {
                map.keys().append_value(*key);
                map.values().append_option(*value);
            }
            map.append(entries.is_some()).unwrap();
            let fingerprint = Fingerprint::default();
            fingerprint.add(&RecordBatch::try_from_iter([("m", Arc::new(map.finish()) as _)]).unwrap()).unwrap();
            fingerprint
        };
        let maps = [None, Some(&[][..]), Some(&[(1, None)]), Some(&[(1, Some(2))]), Some(&[(2, Some(1))])];
        for (a, b) in maps.into_iter().flat_map(|a| maps.map(|b| (a, b))) {
            assert_eq!(of_map(a) == of_map(b), a == b, "{a:?} {b:?}");
        }
    }
}
