//! What manifests say of each file's values, in the form that DataFusion prunes by.
//!
//! Partition values join in as bounds: a file in the partition of one day holds only that day's timestamps.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, UInt64Array, new_null_array};
use arrow::datatypes::DataType;
use chrono::{Months, NaiveDate};
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::{Column as ColumnName, ScalarValue};
use iceberg::spec::{Literal, PrimitiveLiteral, Transform};
use iceberg::transform::create_transform_function;

use crate::{Column, LiveFile, Table};

const MICROS_PER_HOUR: i64 = 3_600_000_000;

/// One column's figures, with a row per data file. NULL means unknown.
pub(crate) struct Bounds {
    pub lower: ArrayRef,
    pub upper: ArrayRef,
    pub null_counts: ArrayRef,
}

pub(super) struct FileBounds<'a>(pub &'a Table);

impl Table {
    pub(crate) fn bounds_of(&self, name: &str) -> Option<&Bounds> {
        let (position, field) = self.schema().column_with_name(name)?;
        let column = self.column(name)?;
        Some(self.bounds[position].get_or_init(|| {
            let files = self.data_files();
            let (lower, upper): (Vec<_>, Vec<_>) = files.iter().map(|file| range(self, file, column)).unzip();
            let null_counts: UInt64Array = files.iter().map(|file| null_count(self, file, column)).collect();
            let data_type = field.data_type();
            Bounds {
                lower: array(lower, data_type),
                upper: array(upper, data_type),
                null_counts: Arc::new(null_counts),
            }
        }))
    }
}

impl PruningStatistics for FileBounds<'_> {
    fn min_values(&self, column: &ColumnName) -> Option<ArrayRef> {
        Some(self.0.bounds_of(&column.name)?.lower.clone())
    }

    fn max_values(&self, column: &ColumnName) -> Option<ArrayRef> {
        Some(self.0.bounds_of(&column.name)?.upper.clone())
    }

    fn null_counts(&self, column: &ColumnName) -> Option<ArrayRef> {
        Some(self.0.bounds_of(&column.name)?.null_counts.clone())
    }

    fn num_containers(&self) -> usize {
        self.0.data_files().len()
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        Some(Arc::new(self.0.data_files().iter().map(|file| file.rows()).collect::<UInt64Array>()))
    }

    /// Buckets have no order, but a file in another bucket than every wanted value holds none of them.
    fn contained(&self, name: &ColumnName, values: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        let (table, column) = (self.0, self.0.column(&name.name)?);
        let fields = table.metadata.partition_specs_iter().flat_map(|spec| spec.fields());
        let bucket = fields
            .filter(|field| field.source_id == column.field_id)
            .find_map(|field| matches!(field.transform, Transform::Bucket(_)).then_some(field.transform))?;
        if values.iter().any(|value| column.data_type.as_ref() != Ok(&value.data_type())) {
            return None;
        }
        let values = ScalarValue::iter_to_array(values.iter().cloned()).ok()?;
        let wanted = create_transform_function(&bucket).ok()?.transform(values).ok()?;
        let wanted = wanted.as_any().downcast_ref::<arrow::array::Int32Array>()?;
        let is_elsewhere = |file: &LiveFile| {
            partition_values(table, file, column).any(|(transform, value)| match value {
                Some(PrimitiveLiteral::Int(own)) => transform == bucket && !wanted.iter().any(|b| b == Some(*own)),
                _ => false,
            })
        };
        Some(table.data_files().iter().map(|file| is_elsewhere(file).then_some(false)).collect())
    }
}

type Range = (Option<PrimitiveLiteral>, Option<PrimitiveLiteral>);

fn range(table: &Table, file: &LiveFile, column: &Column) -> Range {
    if file.may_hold_nan(column) {
        return (None, None);
    }
    let lower = file.data.lower_bounds().get(&column.field_id).map(|datum| datum.literal().clone());
    let upper = file.data.upper_bounds().get(&column.field_id).map(|datum| datum.literal().clone());
    let implied = partition_values(table, file, column)
        .filter_map(|(transform, value)| Some(implied_range(transform, value?, column.data_type.as_ref().ok()?)));
    implied.fold((lower, upper), |known, implied| (known.0.or(implied.0), known.1.or(implied.1)))
}

fn null_count(table: &Table, file: &LiveFile, column: &Column) -> Option<u64> {
    // A list's counts are its elements', and say nothing of whether the list is NULL.
    let recorded = file.data.null_value_counts().get(&column.field_id).filter(|_| column.leaf_id == column.field_id);
    // Every transform but `void` maps NULL, and only NULL, to NULL.
    let implied = || {
        let (_, value) =
            partition_values(table, file, column).find(|(transform, _)| *transform == Transform::Identity)?;
        Some(if value.is_none() { file.rows() } else { 0 })
    };
    recorded.copied().or_else(implied)
}

/// The file's partition values that derive from `column`.
pub(super) fn partition_values<'a>(
    table: &'a Table,
    file: &'a LiveFile,
    column: &'a Column,
) -> impl Iterator<Item = (Transform, Option<&'a PrimitiveLiteral>)> {
    let fields = table.metadata.partition_spec_by_id(file.spec_id).map_or(&[][..], |spec| spec.fields());
    let own = fields.iter().zip(file.data.partition().iter()).filter(|(field, _)| field.source_id == column.field_id);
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
            let micros = |at: i64| at.checked_mul(MICROS_PER_HOUR);
            (from.and_then(micros).map(Long), until.and_then(micros).map(|at| Long(at - 1)))
        }
    };
    let months = |from: i64, until: i64| hours(first_day(from).map(|d| d * 24), first_day(until).map(|d| d * 24));
    match (transform, value) {
        (Transform::Identity, _) => (Some(value.clone()), Some(value.clone())),
        (Transform::Truncate(width), Int(n)) => (Some(Int(*n)), n.checked_add_unsigned(width).map(|end| Int(end - 1))),
        (Transform::Truncate(width), Long(n)) => (Some(Long(*n)), n.checked_add(i64::from(width) - 1).map(Long)),
        (Transform::Truncate(width), Int128(n)) => (Some(Int128(*n)), Some(Int128(n + i128::from(width) - 1))),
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

fn array(values: Vec<Option<PrimitiveLiteral>>, data_type: &DataType) -> ArrayRef {
    let count = values.len();
    let convert = || {
        let null = ScalarValue::try_from(data_type)?;
        let scalars = values.into_iter().map(|value| value.and_then(|v| scalar(v, data_type)).unwrap_or(null.clone()));
        ScalarValue::iter_to_array(scalars)
    };
    convert().unwrap_or_else(|_| new_null_array(data_type, count))
}

/// A bound in the column's current type, which may be wider than the one it was written in.
fn scalar(value: PrimitiveLiteral, data_type: &DataType) -> Option<ScalarValue> {
    use PrimitiveLiteral as Bound;
    Some(match (value, data_type) {
        (Bound::Boolean(value), DataType::Boolean) => value.into(),
        (Bound::Int(value), DataType::Int32) => value.into(),
        (Bound::Int(value), DataType::Int64) => i64::from(value).into(),
        (Bound::Int(days), DataType::Date32) => ScalarValue::Date32(Some(days)),
        (Bound::Long(value), DataType::Int64) => value.into(),
        (Bound::Long(micros), DataType::Time64(_)) => ScalarValue::Time64Microsecond(Some(micros)),
        (Bound::Long(micros), DataType::Timestamp(_, zone)) => {
            ScalarValue::TimestampMicrosecond(Some(micros), zone.clone())
        }
        (Bound::Float(value), DataType::Float32) if !value.is_nan() => value.0.into(),
        (Bound::Float(value), DataType::Float64) if !value.is_nan() => f64::from(value.0).into(),
        (Bound::Double(value), DataType::Float64) if !value.is_nan() => value.0.into(),
        (Bound::Int128(value), DataType::Decimal128(precision, scale)) => {
            ScalarValue::Decimal128(Some(value), *precision, *scale)
        }
        (Bound::String(value), DataType::Utf8) => ScalarValue::Utf8(Some(value)),
        (Bound::Binary(value), DataType::Binary) => ScalarValue::Binary(Some(value)),
        _ => return None,
    })
}
