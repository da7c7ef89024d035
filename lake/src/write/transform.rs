//! Partition transforms: <https://iceberg.apache.org/spec/#partition-transforms>.
//!
//! `iceberg` hashes and cuts text. Its arithmetic is not used: it puts the last second of a day before 1970 in the
//! next day, makes NULL of a year that it can't name, and overflows at the lowest integers.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ArrowNativeTypeOp, ArrowPrimitiveType, AsArray, Int32Array, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Date32Type, Decimal128Type, Int32Type, Int64Type, TimeUnit};
use arrow::error::ArrowError;
use chrono::Datelike;
use iceberg::spec::Transform;
use iceberg::transform::create_transform_function;

pub(crate) fn transform(transform: Transform, values: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let by_iceberg = |values| {
        let transformed = create_transform_function(&transform).and_then(|function| function.transform(values));
        transformed.map_err(|cause| ArrowError::ComputeError(cause.message().into()))
    };
    let months = || {
        periods(values, 24)?.try_unary::<_, Int32Type, _>(|days| {
            let date = Date32Type::to_naive_date_opt(days).ok_or_else(out_of_range)?;
            Ok::<_, ArrowError>((date.year() - 1970) * 12 + date.month0() as i32)
        })
    };
    match (transform, values.data_type()) {
        (Transform::Bucket(size) | Transform::Truncate(size), _) if !(1..=i32::MAX as u32).contains(&size) => {
            Err(ArrowError::ComputeError(format!("{transform} is not a valid transform")))
        }
        (Transform::Identity, _) => Ok(values.clone()),
        (Transform::Void, data_type) => Ok(new_null_array(data_type, values.len())),
        (Transform::Year, _) => Ok(Arc::new(months()?.unary::<_, Int32Type>(|months| months.div_euclid(12)))),
        (Transform::Month, _) => Ok(Arc::new(months()?)),
        (Transform::Day, _) => Ok(Arc::new(periods(values, 24)?.reinterpret_cast::<Date32Type>())),
        (Transform::Hour, _) => Ok(Arc::new(periods(values, 1)?)),
        (Transform::Truncate(width), DataType::Int32) => round_down::<Int32Type>(values, width as i32),
        (Transform::Truncate(width), DataType::Int64) => round_down::<Int64Type>(values, width.into()),
        (Transform::Truncate(width), DataType::Decimal128(..)) => round_down::<Decimal128Type>(values, width.into()),
        (Transform::Truncate(_), DataType::LargeBinary) => by_iceberg(cast(values, &DataType::Binary)?),
        (Transform::Bucket(_) | Transform::Truncate(_) | Transform::Unknown, _) => by_iceberg(values.clone()),
    }
}

/// Whole periods of `hours` since 1970, rounded down.
fn periods(values: &ArrayRef, hours: i64) -> Result<Int32Array, ArrowError> {
    let per_second = match values.data_type() {
        DataType::Date32 if hours == 24 => return Ok(values.as_primitive::<Date32Type>().reinterpret_cast()),
        DataType::Timestamp(TimeUnit::Microsecond, _) => 1_000_000,
        DataType::Timestamp(TimeUnit::Nanosecond, _) => 1_000_000_000,
        other => return Err(ArrowError::ComputeError(format!("a time transform does not apply to {other}"))),
    };
    let period = |ticks: i64| i32::try_from(ticks.div_euclid(hours * 3600 * per_second)).map_err(|_| out_of_range());
    cast(values, &DataType::Int64)?.as_primitive::<Int64Type>().try_unary(period)
}

fn round_down<T: ArrowPrimitiveType>(values: &ArrayRef, width: T::Native) -> Result<ArrayRef, ArrowError> {
    let rounded = values.as_primitive::<T>().try_unary::<_, T, _>(|value| {
        let rest = value.mod_wrapping(width);
        let rest = if rest.is_lt(T::Native::ZERO) { rest.add_wrapping(width) } else { rest };
        value.sub_checked(rest).map_err(|_| out_of_range())
    })?;
    Ok(Arc::new(rounded.with_data_type(values.data_type().clone())))
}

fn out_of_range() -> ArrowError {
    ArrowError::ComputeError("a value is out of range for its partition transform".into())
}

#[cfg(test)]
mod tests {
    use arrow::array::{BinaryArray, StringArray};
    use arrow::util::display::array_value_to_string;

    use super::*;

    fn applied(name: &str, data_type: &str, value: &str) -> String {
        let values: ArrayRef = match value.strip_prefix("0x") {
            Some(hex) => {
                let bytes = (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap());
                Arc::new(BinaryArray::from(vec![Some(&*bytes.collect::<Vec<_>>()), None]))
            }
            None => Arc::new(StringArray::from(vec![Some(value), None])),
        };
        match transform(name.parse().unwrap(), &cast(&values, &data_type.parse().unwrap()).unwrap()) {
            Ok(result) if result.is_null(1) => array_value_to_string(&result, 0).unwrap(),
            Ok(_) => "NULL became a value".into(),
            Err(_) => "refused".into(),
        }
    }

    const MICROS: &str = "Timestamp(Microsecond, None)";
    const NANOS: &str = "Timestamp(Nanosecond, None)";

    /// <https://iceberg.apache.org/spec/#appendix-b-32-bit-hash-requirements>
    #[test]
    fn buckets_follow_the_hashes_of_the_spec() {
        for (data_type, value, hash) in [
            ("Int32", "34", 2017239379),
            ("Int64", "34", 2017239379),
            ("Decimal128(9, 2)", "14.20", -500754589),
            ("Date32", "2017-11-16", -653330422),
            ("Time64(Microsecond)", "22:31:08", -662762989),
            (MICROS, "2017-11-16T22:31:08.000001", -1207196810),
            (NANOS, "2017-11-16T22:31:08.000001001", -1207196810),
            ("Utf8", "iceberg", 1210000089),
            ("FixedSizeBinary(16)", "0xf79c3e09677c4bbda4793f349cb785e7", 1488055340),
            ("LargeBinary", "0x00010203", -188683207),
        ] {
            assert_eq!(applied("bucket[2147483647]", data_type, value), (hash & i32::MAX).to_string(), "{data_type}");
        }
    }

    #[test]
    fn times_and_numbers_round_down() {
        for (name, data_type, value, expected) in [
            ("day", MICROS, "1969-12-30T23:59:59.5", "1969-12-30"),
            ("day", MICROS, "1969-12-31T00:00:00", "1969-12-31"),
            ("day", NANOS, "1969-12-31T23:59:59.999999999", "1969-12-31"),
            ("hour", MICROS, "1969-12-31T23:59:59.999999", "-1"),
            ("month", "Date32", "1969-12-31", "-1"),
            ("month", NANOS, "1971-02-01T00:00:00", "13"),
            ("year", MICROS, "1968-12-31T23:59:59.5", "-2"),
            ("hour", "Date32", "1970-01-01", "refused"),
            ("truncate[10]", "Int32", "-1", "-10"),
            ("truncate[10]", "Int64", "19", "10"),
            ("truncate[10]", "Int32", "-2147483648", "refused"),
            ("truncate[50]", "Decimal128(9, 2)", "10.65", "10.50"),
            ("truncate[2]", "Utf8", "é李雷", "é李"),
            ("truncate[3]", "LargeBinary", "0x0102030405", "010203"),
            ("unknown", "Int32", "1", "refused"),
        ] {
            assert_eq!(applied(name, data_type, value), expected, "{name} of {value}");
        }
    }
}
