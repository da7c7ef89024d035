//! What one manifest entry says of a column's values.
//!
//! Partition values join in as bounds: a file in the partition of one day holds only that day's timestamps.

use arrow::datatypes::{DataType, TimeUnit};
use chrono::{Months, NaiveDate};
use datafusion::common::ScalarValue;
use iceberg::spec::{Literal, PrimitiveLiteral, Transform};

use crate::schema::primitive_scalar;
use crate::{Column, LiveFile, Table};

const MICROS_PER_HOUR: i64 = 3_600_000_000;

type Range<T = PrimitiveLiteral> = (Option<T>, Option<T>);

/// No value of `column` lies outside. The ends may be truncated, and so need not be values themselves.
pub(super) fn range(table: &Table, file: &LiveFile, column: &Column) -> Range<ScalarValue> {
    let data_type = match &column.data_type {
        // Writers disagree on the order of UUIDs.
        Ok(DataType::FixedSizeBinary(_)) | Err(_) => return (None, None),
        Ok(_) if file.may_hold_nan(column) => return (None, None),
        Ok(data_type) => data_type,
    };
    let lower = file.data.lower_bounds().get(&column.field_id).map(|datum| datum.literal().clone());
    let upper = file.data.upper_bounds().get(&column.field_id).map(|datum| datum.literal().clone());
    let implied = partition_values(table, file, column.field_id)
        .filter_map(|(transform, value)| Some(implied_range(transform, value?, data_type)));
    let (lower, upper) = implied.fold((lower, upper), |known, implied| (known.0.or(implied.0), known.1.or(implied.1)));
    let bound = |value: Option<PrimitiveLiteral>| primitive_scalar(&value.filter(|value| !value.is_nan())?, data_type);
    (bound(lower), bound(upper))
}

pub(super) fn null_count(table: &Table, file: &LiveFile, column: &Column) -> Option<u64> {
    // A nested column's counts are its leaves', and say nothing of whether it is NULL itself.
    column.field.field_type.as_primitive_type()?;
    let implied = || Some(if identity_value(table, file, column.field_id)?.is_none() { file.rows() } else { 0 });
    file.data.null_value_counts().get(&column.field_id).copied().or_else(implied)
}

/// The number of buckets that `column` is hashed into, and the one that the file is in.
pub(super) fn bucket(table: &Table, file: &LiveFile, column: &Column) -> Option<(u32, i32)> {
    partition_values(table, file, column.field_id).find_map(|partition| match partition {
        (Transform::Bucket(count @ 1..), Some(PrimitiveLiteral::Int(own))) => Some((count, *own)),
        _ => None,
    })
}

/// The value, possibly NULL, that the field has in all of the file's rows because it is partitioned by it.
pub(super) fn identity_value<'a>(
    table: &'a Table,
    file: &'a LiveFile,
    field_id: i32,
) -> Option<Option<&'a PrimitiveLiteral>> {
    let mut values = partition_values(table, file, field_id);
    values.find_map(|(transform, value)| (transform == Transform::Identity).then_some(value))
}

/// The file's partition values that derive from a field.
fn partition_values<'a>(
    table: &'a Table,
    file: &'a LiveFile,
    field_id: i32,
) -> impl Iterator<Item = (Transform, Option<&'a PrimitiveLiteral>)> {
    let fields = table.metadata.partition_spec_by_id(file.spec_id).map_or(&[][..], |spec| spec.fields());
    let own = fields.iter().zip(file.data.partition().iter()).filter(move |(field, _)| field.source_id == field_id);
    own.map(|(field, value)| match value {
        Some(Literal::Primitive(value)) => (field.transform, Some(value)),
        _ => (field.transform, None),
    })
}

/// The values that a transform maps to `value`: <https://iceberg.apache.org/spec/#partition-transforms>.
fn implied_range(transform: Transform, value: &PrimitiveLiteral, data_type: &DataType) -> Range {
    use PrimitiveLiteral::{Int, Int128, Long, String};
    let first_day = |months: i64| {
        let epoch = NaiveDate::default();
        Some((epoch.checked_add_months(Months::new(months.try_into().ok()?))? - epoch).num_days())
    };
    let hours = |from: Option<i64>, until: Option<i64>| match data_type {
        DataType::Date32 => (from.map(|at| Int((at / 24) as i32)), until.map(|at| Int((at / 24 - 1) as i32))),
        _ => {
            let per_micro = if matches!(data_type, DataType::Timestamp(TimeUnit::Nanosecond, _)) { 1000 } else { 1 };
            let ticks = |at: i64| at.checked_mul(MICROS_PER_HOUR * per_micro);
            (from.and_then(ticks).map(Long), until.and_then(ticks).map(|at| Long(at - 1)))
        }
    };
    let months = |from: i64, until: i64| hours(first_day(from).map(|d| d * 24), first_day(until).map(|d| d * 24));
    match (transform, value) {
        (Transform::Identity, _) => (Some(value.clone()), Some(value.clone())),
        // Truncating the least integers wraps around, so a partition that overflows implies nothing.
        (Transform::Truncate(width @ 1..), Int(n)) => {
            n.checked_add_unsigned(width - 1).map(|end| (Int(*n), Int(end))).unzip()
        }
        (Transform::Truncate(width @ 1..), Long(n)) => {
            n.checked_add(i64::from(width) - 1).map(|end| (Long(*n), Long(end))).unzip()
        }
        (Transform::Truncate(width @ 1..), Int128(n)) => {
            n.checked_add(i128::from(width) - 1).map(|end| (Int128(*n), Int128(end))).unzip()
        }
        (Transform::Truncate(_), String(prefix)) => (Some(value.clone()), crate::write::successor(prefix).map(String)),
        // Old writers put times before 1970 one partition too high, so those up to 0 imply nothing.
        (Transform::Year | Transform::Month | Transform::Day | Transform::Hour, Int(n @ 1..)) => {
            let n = i64::from(*n);
            match transform {
                Transform::Year => months(n * 12, n * 12 + 12),
                Transform::Month => months(n, n + 1),
                Transform::Day => hours(Some(n * 24), Some(n * 24 + 24)),
                _ => hours(Some(n), Some(n + 1)),
            }
        }
        _ => (None, None),
    }
}
