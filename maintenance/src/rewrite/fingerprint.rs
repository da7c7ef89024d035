//! A checksum of rows that ignores their order, and how they are cut into batches.

use std::hash::{DefaultHasher, Hasher};
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::RecordBatch;
use arrow::error::ArrowError;
use arrow::row::{RowConverter, SortField};

/// Threads add to one together. Compare it only after their streams have ended.
#[derive(Debug, Default)]
pub(super) struct Fingerprint {
    rows: AtomicU64,
    /// A wrapping sum. With exclusive or, pairs of equal rows would cancel.
    checksum: AtomicU64,
}

impl Fingerprint {
    pub fn add(&self, batch: &RecordBatch) -> Result<(), ArrowError> {
        let fields = batch.columns().iter().map(|values| SortField::new(values.data_type().clone())).collect();
        let rows = RowConverter::new(fields)?.convert_columns(batch.columns())?;
        let hashes = rows.iter().map(|row| {
            let mut hasher = DefaultHasher::new();
            hasher.write(row.data());
            hasher.finish()
        });
        self.checksum.fetch_add(hashes.fold(0, u64::wrapping_add), Ordering::Relaxed);
        self.rows.fetch_add(batch.num_rows() as u64, Ordering::Relaxed);
        Ok(())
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

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Int32Array};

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
}
