//! A file's column metrics, mostly from its Parquet footer: <https://iceberg.apache.org/spec/#data-file-fields>.

use std::collections::HashMap;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Float32Type, Float64Type};
use iceberg::spec::{DataFileBuilder, Datum, PrimitiveLiteral, PrimitiveType, Schema};
use parquet::file::metadata::ParquetMetaData;
use parquet::file::statistics::Statistics;

use super::conform::member;
use super::file_schema::path_to;
use crate::Table;

/// By field id.
pub(super) type NanCounts = HashMap<i32, u64>;

const DEFAULT_LENGTH: usize = 16;

/// The fields that get counts or bounds, by id.
///
/// Those in lists and maps get only a size: Parquet's counts for them mix up NULL lists, empty lists and NULL elements.
pub(super) struct Measured(HashMap<i32, Leaf>);

struct Leaf {
    path: Vec<usize>,
    kind: PrimitiveType,
    mode: Mode,
}

/// The table's `write.metadata.metrics.*` setting for a field.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    None,
    Counts,
    Truncate(usize),
}

impl Measured {
    /// `mode_of` takes a field's dotted name.
    pub fn new(schema: &Schema, mode_of: impl Fn(&str) -> Mode) -> Self {
        let leaves = schema.field_id_to_fields().iter().filter_map(|(&id, field)| {
            let kind = field.field_type.as_primitive_type()?.clone();
            let (path, mode) = (path_to(schema.as_struct().fields(), id)?, mode_of(schema.name_by_field_id(id)?));
            (mode != Mode::None).then_some((id, Leaf { path, kind, mode }))
        });
        Self(leaves.collect())
    }

    /// Parquet cuts its statistics at 64 bytes, which is enough for the default length in any characters.
    pub fn needs_whole_values(&self) -> bool {
        self.0.values().any(|leaf| match (leaf.mode, &leaf.kind) {
            (Mode::Truncate(length), PrimitiveType::String | PrimitiveType::Binary) => length > DEFAULT_LENGTH,
            (_, kind) => matches!(kind, PrimitiveType::Fixed(65..)),
        })
    }

    pub fn count_nan(&self, rows: &RecordBatch, counts: &mut NanCounts) {
        for (id, leaf) in &self.0 {
            let values = member(rows, &leaf.path);
            let count = match values.data_type() {
                DataType::Float32 => {
                    values.as_primitive::<Float32Type>().iter().flatten().filter(|v| v.is_nan()).count()
                }
                DataType::Float64 => {
                    values.as_primitive::<Float64Type>().iter().flatten().filter(|v| v.is_nan()).count()
                }
                _ => continue,
            };
            *counts.entry(*id).or_default() += count as u64;
        }
    }

    pub fn describe(&self, footer: &ParquetMetaData, entry: &mut DataFileBuilder) -> iceberg::Result<()> {
        let [mut sizes, mut value_counts, mut null_counts] = <[HashMap<i32, u64>; 3]>::default();
        let [mut lower_bounds, mut upper_bounds] = <[HashMap<i32, Datum>; 2]>::default();
        for (position, column) in footer.file_metadata().schema_descr().columns().iter().enumerate() {
            let chunks = || footer.row_groups().iter().map(|group| group.column(position));
            let id = column.self_type().get_basic_info().id();
            sizes.insert(id, chunks().map(|chunk| chunk.compressed_size() as u64).sum());

            let Some(Leaf { kind, mode, .. }) = self.0.get(&id) else { continue };
            value_counts.insert(id, chunks().map(|chunk| chunk.num_values() as u64).sum());
            let null_count = chunks().map(|chunk| chunk.statistics()?.null_count_opt()).sum::<Option<u64>>();
            null_counts.extend(null_count.map(|count| (id, count)));

            let Mode::Truncate(length) = *mode else { continue };
            let (mut lower, mut upper) = (Vec::new(), Vec::new());
            for statistics in chunks().filter_map(|chunk| chunk.statistics()) {
                lower.extend(statistics.min_bytes_opt().map(|bytes| datum(statistics, bytes, kind)).transpose()?);
                upper.extend(statistics.max_bytes_opt().map(|bytes| datum(statistics, bytes, kind)).transpose()?);
            }
            let lower = lower.into_iter().filter(|bound| !bound.is_nan()).reduce(|a, b| if b < a { b } else { a });
            let upper = upper.into_iter().filter(|bound| !bound.is_nan()).reduce(|a, b| if b > a { b } else { a });
            if lower.as_ref().zip(upper.as_ref()).is_some_and(|(lower, upper)| is_order_disputed(lower, upper)) {
                continue;
            }
            lower_bounds.extend(lower.map(|bound| (id, truncate_lower(bound, length))));
            upper_bounds.extend(upper.and_then(|bound| truncate_upper(bound, length)).map(|bound| (id, bound)));
        }
        entry.column_sizes(sizes).value_counts(value_counts).null_value_counts(null_counts);
        entry.lower_bounds(lower_bounds).upper_bounds(upper_bounds);
        Ok(())
    }
}

impl Mode {
    pub const FULL: Self = Self::Truncate(usize::MAX);

    pub fn of(table: &Table, name: &str) -> Self {
        let own = table.property(&format!("write.metadata.metrics.column.{name}"));
        let setting = own.or(table.property("write.metadata.metrics.default")).unwrap_or_default().to_ascii_lowercase();
        match setting.as_str() {
            "none" => Self::None,
            "counts" => Self::Counts,
            "full" => Self::FULL,
            other => {
                let length = || other.strip_prefix("truncate(")?.strip_suffix(')')?.parse().ok();
                Self::Truncate(length().unwrap_or(DEFAULT_LENGTH))
            }
        }
    }
}

/// Iceberg's Java library compares UUIDs as signed numbers. Bounds across the sign would make it skip rows that match.
pub(crate) fn is_order_disputed(lower: &Datum, upper: &Datum) -> bool {
    match (lower.literal(), upper.literal()) {
        (PrimitiveLiteral::UInt128(lower), PrimitiveLiteral::UInt128(upper)) => (lower ^ upper) >> 127 == 1,
        _ => false,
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
