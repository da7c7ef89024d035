//! Trigonometry, buckets and the functions of integers.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type, i256};
use icepilot_types::{QueryError, SqlState, Type, Zone};

use super::Call;
use super::convert::{convert, out_of_range};
use super::number::check_range;
use super::rows::{Row, Rows, Values};
use crate::error::ForClient;

/// Up to `Atan2`, they take doubles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MathFunction {
    Sin,
    Cos,
    Tan,
    Cot,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Tanh,
    Cbrt,
    Degrees,
    Radians,
    Atan2,
    /// Of a value and two bounds, all doubles or all of one `numeric` type, and a count.
    WidthBucket,
    Gcd,
    Lcm,
    /// Bits that leave the type are lost, and the count is taken modulo 32, or 64 for a `bigint`.
    ShiftLeft,
    ShiftRight,
}

pub(super) fn evaluate(function: MathFunction, call: &Call, arguments: &[ArrayRef]) -> Values {
    use MathFunction as F;
    let rows = Rows::strict(arguments);
    let compute: fn(f64) -> f64 = match function {
        F::Sin => f64::sin,
        F::Cos => f64::cos,
        F::Tan => f64::tan,
        F::Cot => |angle| 1.0 / angle.tan(),
        F::Asin => f64::asin,
        F::Acos => f64::acos,
        F::Atan => f64::atan,
        F::Sinh => f64::sinh,
        F::Cosh => f64::cosh,
        F::Tanh => f64::tanh,
        F::Cbrt => f64::cbrt,
        F::Degrees => |angle| angle / 1_f64.to_radians(),
        F::Radians => f64::to_radians,
        F::Atan2 => {
            let angle = |row: Row| Ok(Some(row.get::<Float64Type>(0).atan2(row.get::<Float64Type>(1))));
            return rows.primitives::<Float64Type>(&call.result, angle);
        }
        F::WidthBucket => return rows.integers(|row| width_bucket(row, &call.parameters[0]).map(Some)),
        F::Gcd | F::Lcm | F::ShiftLeft | F::ShiftRight => return of_integers(function, &call.result, arguments),
    };
    let checked = |value: f64| match compute(value) {
        result if result.is_nan() && !value.is_nan() => {
            Err(SqlState::NumericValueOutOfRange.error("input is out of range"))
        }
        result if matches!(function, F::Degrees | F::Radians) => check_range(result, value.is_finite(), value != 0.0),
        result => Ok(result),
    };
    Ok(Arc::new(arguments[0].as_primitive::<Float64Type>().try_unary::<_, Float64Type, _>(checked)?))
}

fn of_integers(function: MathFunction, ty: &Type, arguments: &[ArrayRef]) -> Values {
    let wide: Vec<_> =
        arguments.iter().map(|values| cast(values, &DataType::Int64).for_client()).collect::<Result<_, _>>()?;
    let results = Rows::strict(&wide).primitives::<Int64Type>(&Type::Int8, |row| {
        let (a, b) = (row.get::<Int64Type>(0), row.get::<Int64Type>(1));
        let bits = b as u32 % if *ty == Type::Int8 { 64 } else { 32 };
        let result = match (function, ty) {
            (MathFunction::Gcd, _) => i64::try_from(gcd(a, b)).ok(),
            (MathFunction::Lcm, _) => {
                let multiple = (a.unsigned_abs() / gcd(a, b).max(1)).checked_mul(b.unsigned_abs());
                multiple.and_then(|multiple| multiple.try_into().ok())
            }
            (MathFunction::ShiftRight, _) => Some(a >> bits),
            (_, Type::Int2) => Some(((a << bits) as i16).into()),
            (_, Type::Int4) => Some(((a << bits) as i32).into()),
            _ => Some(a << bits),
        };
        result.map(Some).ok_or_else(|| out_of_range(ty))
    })?;
    convert(&results, &Type::Int8, ty, &Zone::default())
}

fn gcd(a: i64, b: i64) -> u64 {
    let (mut a, mut b) = (a.unsigned_abs(), b.unsigned_abs());
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}

fn width_bucket(row: Row, ty: &Type) -> Result<i32, QueryError> {
    let count = row.integer(3);
    if count <= 0 {
        return Err(bad_buckets("count must be greater than zero"));
    }
    if *ty != Type::Float8 {
        let [value, low, high] = [0, 1, 2].map(|argument| i256::from_i128(row.get::<Decimal128Type>(argument)));
        return bucket(value, low, high, count, || ((value - low) * i256::from(count) / (high - low)).as_i128() as i32);
    }
    let [value, low, high] = [0, 1, 2].map(|argument| row.get::<Float64Type>(argument));
    if value.is_nan() || !(high - low).is_finite() {
        return Err(bad_buckets("the operand cannot be NaN, and the bounds must be finite"));
    }
    bucket(value, low, high, count, || (f64::from(count) * (value - low) / (high - low)) as i32)
}

/// `within` counts the whole buckets before a value that lies between the bounds.
fn bucket<T: PartialOrd>(value: T, low: T, high: T, count: i32, within: impl Fn() -> i32) -> Result<i32, QueryError> {
    if low == high {
        return Err(bad_buckets("lower bound cannot equal upper bound"));
    }
    let (is_before, is_past) = if low < high { (value < low, value >= high) } else { (value > low, value <= high) };
    match (is_before, is_past) {
        (true, _) => Ok(0),
        (_, true) => count.checked_add(1).ok_or_else(|| out_of_range(&Type::Int4)),
        _ => Ok(within().min(count - 1) + 1),
    }
}

fn bad_buckets(why: &str) -> QueryError {
    SqlState::InvalidArgumentForWidthBucketFunction.error(why)
}
