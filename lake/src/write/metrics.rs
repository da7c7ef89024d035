//! A data file's column metrics, from its Parquet footer: <https://iceberg.apache.org/spec/#data-file-fields>.

use std::collections::HashMap;

use iceberg::spec::{DataFileBuilder, Datum, PrimitiveLiteral, PrimitiveType};
use parquet::file::metadata::ParquetMetaData;
use parquet::file::statistics::Statistics;

use crate::{Column, Table};

pub(super) type NanCounts = HashMap<i32, u64>;

#[derive(Default)]
pub(super) struct Metrics {
    sizes: HashMap<i32, u64>,
    value_counts: HashMap<i32, u64>,
    null_counts: HashMap<i32, u64>,
    nan_counts: NanCounts,
    lower: HashMap<i32, Datum>,
    upper: HashMap<i32, Datum>,
}

/// The table's `write.metadata.metrics.*` setting for a column.
#[derive(Clone, Copy, PartialEq)]
enum Mode {
    None,
    Counts,
    Truncate(usize),
}

impl Metrics {
    pub fn of(table: &Table, footer: &ParquetMetaData, nan_counts: NanCounts) -> iceberg::Result<Self> {
        let mut metrics = Self::default();
        let fields = table.metadata.current_schema().as_struct().fields();
        for (leaf, (column, field)) in table.columns().iter().zip(fields).enumerate() {
            let chunks = || footer.row_groups().iter().map(|group| group.column(leaf));
            let (id, mode) = (column.leaf_id, Mode::of(table, column));
            metrics.sizes.insert(id, chunks().map(|chunk| chunk.compressed_size() as u64).sum());
            // Parquet's counts for a list mix up NULL lists, empty lists and NULL elements.
            let Some(kind) = field.field_type.as_primitive_type().filter(|_| mode != Mode::None) else { continue };
            metrics.value_counts.insert(id, chunks().map(|chunk| chunk.num_values() as u64).sum());
            let null_count = chunks().map(|chunk| chunk.statistics()?.null_count_opt()).sum::<Option<u64>>();
            metrics.null_counts.extend(null_count.map(|count| (id, count)));
            metrics.nan_counts.extend(nan_counts.get_key_value(&id));

            let Mode::Truncate(length) = mode else { continue };
            let (mut lower, mut upper) = (Vec::new(), Vec::new());
            for statistics in chunks().filter_map(|chunk| chunk.statistics()) {
                lower.extend(statistics.min_bytes_opt().map(|bytes| datum(statistics, bytes, kind)).transpose()?);
                upper.extend(statistics.max_bytes_opt().map(|bytes| datum(statistics, bytes, kind)).transpose()?);
            }
            let lower = lower.into_iter().filter(|bound| !bound.is_nan()).reduce(|a, b| if b < a { b } else { a });
            let upper = upper.into_iter().filter(|bound| !bound.is_nan()).reduce(|a, b| if b > a { b } else { a });
            metrics.lower.extend(lower.map(|bound| (id, truncate_lower(bound, length))));
            metrics.upper.extend(upper.and_then(|bound| truncate_upper(bound, length)).map(|bound| (id, bound)));
        }
        Ok(metrics)
    }

    pub fn describe(self, entry: &mut DataFileBuilder) {
        entry
            .column_sizes(self.sizes)
            .value_counts(self.value_counts)
            .null_value_counts(self.null_counts)
            .nan_value_counts(self.nan_counts)
            .lower_bounds(self.lower)
            .upper_bounds(self.upper);
    }
}

impl Mode {
    fn of(table: &Table, column: &Column) -> Self {
        let own = table.property(&format!("write.metadata.metrics.column.{}", column.name));
        let setting = own.or(table.property("write.metadata.metrics.default")).unwrap_or_default().to_ascii_lowercase();
        match setting.as_str() {
            "none" => Self::None,
            "counts" => Self::Counts,
            "full" => Self::Truncate(usize::MAX),
            other => {
                let length = || other.strip_prefix("truncate(")?.strip_suffix(')')?.parse().ok();
                Self::Truncate(length().unwrap_or(16))
            }
        }
    }
}

/// Parquet and Iceberg serialize single values alike, except for decimals that Parquet stores as integers.
fn datum(statistics: &Statistics, bytes: &[u8], kind: &PrimitiveType) -> iceberg::Result<Datum> {
    match (kind, statistics) {
        (PrimitiveType::Decimal { .. }, Statistics::Int32(_) | Statistics::Int64(_)) => {
            Datum::try_from_bytes(&bytes.iter().rev().copied().collect::<Vec<_>>(), kind.clone())
        }
        _ => Datum::try_from_bytes(bytes, kind.clone()),
    }
}

fn truncate_lower(bound: Datum, length: usize) -> Datum {
    match (bound.data_type(), bound.literal()) {
        (PrimitiveType::String, PrimitiveLiteral::String(text)) => {
            Datum::string(text.chars().take(length).collect::<String>())
        }
        (PrimitiveType::Binary, PrimitiveLiteral::Binary(bytes)) => Datum::binary(bytes.iter().copied().take(length)),
        _ => bound,
    }
}

fn truncate_upper(bound: Datum, length: usize) -> Option<Datum> {
    match (bound.data_type(), bound.literal()) {
        (PrimitiveType::String, PrimitiveLiteral::String(text)) if text.chars().count() > length => {
            successor(&text.chars().take(length).collect::<String>()).map(Datum::string)
        }
        (PrimitiveType::Binary, PrimitiveLiteral::Binary(bytes)) if bytes.len() > length => {
            let last = bytes[..length].iter().rposition(|byte| *byte < u8::MAX)?;
            Some(Datum::binary(bytes[..last].iter().copied().chain([bytes[last] + 1])))
        }
        _ => Some(bound),
    }
}

/// A string above every one that starts with `prefix`, if there is one.
pub(crate) fn successor(prefix: &str) -> Option<String> {
    let (at, next) = prefix.char_indices().rev().find_map(|(at, last)| Some((at, (last..=char::MAX).nth(1)?)))?;
    Some(format!("{}{next}", &prefix[..at]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn truncated_upper_bounds_stay_above_the_value() {
        for (value, expected) in [
            ("ab", Some("ab")),
            ("abc", Some("ac")),
            ("é李雷", Some("é杏")),
            ("a\u{D7FF}z", Some("a\u{E000}")),
            ("a\u{10FFFF}z", Some("b")),
            ("\u{10FFFF}\u{10FFFF}z", None),
        ] {
            assert_eq!(truncate_upper(Datum::string(value), 2), expected.map(Datum::string), "{value}");
        }
        assert_eq!(truncate_upper(Datum::binary([1, 255, 7]), 2), Some(Datum::binary([2])));
        assert_eq!(truncate_upper(Datum::binary([255, 255, 7]), 2), None);
    }
}
