//! Arithmetic that fails rather than wraps, and that divides `numeric` exactly.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Datum, Decimal128Array, Float64Array};
use arrow::compute::kernels::{cmp, numeric};
use arrow::compute::{binary as combine, cast};
use arrow::datatypes::{DataType, Decimal128Type, Float32Type, Float64Type, i256};
use arrow::error::ArrowError;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::ColumnarValue;
use icepilot_types::{Numeric, QueryError, SqlState, Type};

use super::convert::out_of_range;
use super::{Call, Function};
use crate::error::{ForClient, from_arrow};

pub(super) fn binary(call: &Call, arguments: &[ColumnarValue]) -> Result<ArrayRef, QueryError> {
    let datum = |argument: &ColumnarValue| -> Result<Box<dyn Datum>, QueryError> {
        Ok(match argument {
            ColumnarValue::Array(values) => Box::new(values.clone()),
            ColumnarValue::Scalar(value) => Box::new(value.to_scalar().for_client()?),
        })
    };
    let (left, right) = (datum(&arguments[0])?, datum(&arguments[1])?);
    let (left, right) = (left.as_ref(), right.as_ref());
    let values = match (&call.function, &call.parameters[..], &call.result) {
        (Function::Add, ..) => numeric::add(left, right),
        (Function::Subtract, ..) => numeric::sub(left, right),
        (Function::Multiply, ..) => numeric::mul(left, right),
        (Function::Modulo, ..) => numeric::rem(left, right),
        (_, [Type::Numeric(dividend), Type::Numeric(divisor)], Type::Numeric(quotient)) => {
            let arrays = ColumnarValue::values_to_arrays(arguments).for_client()?;
            divide_numeric(&arrays, quotient.scale + divisor.scale - dividend.scale)
        }
        (_, _, Type::Float4 | Type::Float8) => {
            check_float_divisor(&ColumnarValue::values_to_arrays(arguments).for_client()?)
                .and_then(|()| numeric::div(left, right))
        }
        _ => numeric::div(left, right),
    };
    let values = declared(values, &call.result)?;
    if call.result.is_float() {
        check_floats(&call.function, arguments, &values)?;
    }
    Ok(values)
}

/// Fails on an infinity or a zero that only the limits of a float explain.
pub(super) fn check_range(result: f64, must_be_finite: bool, must_not_be_zero: bool) -> Result<f64, QueryError> {
    match result {
        _ if result.is_infinite() && must_be_finite => {
            Err(SqlState::NumericValueOutOfRange.error("value out of range: overflow"))
        }
        0.0 if must_not_be_zero => Err(SqlState::NumericValueOutOfRange.error("value out of range: underflow")),
        _ => Ok(result),
    }
}

fn check_floats(function: &Function, arguments: &[ColumnarValue], results: &ArrayRef) -> Result<(), QueryError> {
    let doubles = |values: &ArrayRef| {
        cast(values, &DataType::Float64).map(|values| values.as_primitive::<Float64Type>().clone()).for_client()
    };
    let (results, can_underflow) = (doubles(results)?, matches!(function, Function::Multiply | Function::Divide));
    let is_suspect = |result: f64| result.is_infinite() | (can_underflow & (result == 0.0));
    // Without an early exit, the common case is a vectorized pass.
    if results.values().iter().filter(|result| is_suspect(**result)).count() == 0 {
        return Ok(());
    }
    let arrays = ColumnarValue::values_to_arrays(arguments).for_client()?;
    let (left, right) = (doubles(&arrays[0])?, doubles(&arrays[1])?);
    results.iter().zip(left.values().iter().zip(right.values())).try_for_each(|(result, (a, b))| {
        let are_finite = a.is_finite() && b.is_finite();
        check_range(result.unwrap_or(1.0), are_finite, can_underflow && are_finite && *a != 0.0 && *b != 0.0).map(drop)
    })
}

pub(super) fn unary(call: &Call, values: &ArrayRef) -> Result<ArrayRef, QueryError> {
    let result = match (&call.function, &call.parameters[0]) {
        (Function::Negate, _) => numeric::neg(values),
        (Function::Abs, ty) if !ty.is_float() => abs(values),
        (function, Type::Numeric(Numeric { scale, .. })) => {
            Ok(to_whole(function, values, 10_i128.pow((*scale).into())))
        }
        (Function::Abs, Type::Float4) => {
            Ok(Arc::new(values.as_primitive::<Float32Type>().unary::<_, Float32Type>(f32::abs)) as _)
        }
        (Function::CanonicalFloat, Type::Float4) => {
            let canonical = |value: f32| if value.is_nan() { f32::NAN } else { value + 0.0 };
            Ok(Arc::new(values.as_primitive::<Float32Type>().unary::<_, Float32Type>(canonical)) as _)
        }
        (function, _) => {
            let doubles = values.as_primitive::<Float64Type>();
            Ok(Arc::new(doubles.try_unary::<_, Float64Type, _>(|value| of_double(function, value))?) as _)
        }
    };
    declared(result, &call.result)
}

pub(super) fn power(arguments: &[ArrayRef]) -> Result<ArrayRef, QueryError> {
    let (bases, exponents) = (arguments[0].as_primitive::<Float64Type>(), arguments[1].as_primitive::<Float64Type>());
    let raise = |(base, exponent): (Option<f64>, Option<f64>)| {
        let Some((base, exponent)) = base.zip(exponent) else { return Ok(None) };
        let undefined = |why: &str| Err(SqlState::InvalidArgumentForPowerFunction.error(why));
        if base == 0.0 && exponent < 0.0 {
            undefined("zero raised to a negative power is undefined")
        } else if base < 0.0 && exponent.is_finite() && exponent.fract() != 0.0 {
            undefined("a negative number raised to a non-integer power yields a complex result")
        } else {
            let are_finite = base.is_finite() && exponent.is_finite();
            check_range(base.powf(exponent), are_finite, are_finite && base != 0.0).map(Some)
        }
    };
    Ok(Arc::new(bases.iter().zip(exponents).map(raise).collect::<Result<Float64Array, _>>()?))
}

fn of_double(function: &Function, value: f64) -> Result<f64, QueryError> {
    Ok(match function {
        Function::Sqrt if value < 0.0 => {
            return Err(SqlState::InvalidArgumentForPowerFunction.error("cannot take square root of a negative number"));
        }
        Function::Ln | Function::Log if value <= 0.0 => {
            return Err(
                SqlState::InvalidArgumentForLogarithm.error("cannot take logarithm of zero or a negative number")
            );
        }
        Function::Sqrt => value.sqrt(),
        Function::Ln => value.ln(),
        Function::Log => value.log10(),
        Function::Exp => check_range(value.exp(), value.is_finite(), value.is_finite())?,
        Function::Abs => value.abs(),
        Function::Round => value.round_ties_even(),
        Function::Trunc => value.trunc(),
        Function::Ceil => value.ceil(),
        Function::Floor => value.floor(),
        _ if value.is_nan() => f64::NAN,
        _ => value + 0.0,
    })
}

fn abs(values: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let is_negative = cmp::lt(values, &zero(values.data_type())?)?;
    arrow::compute::kernels::zip::zip(&is_negative, &numeric::neg(values)?, values)
}

/// `one` is 1 at the values' scale.
fn to_whole(function: &Function, values: &ArrayRef, one: i128) -> ArrayRef {
    let whole = |value: i128| match function {
        Function::Ceil => -(-value).div_euclid(one),
        Function::Floor => value.div_euclid(one),
        Function::Trunc => value / one,
        _ => divide_rounded(value, one),
    };
    Arc::new(values.as_primitive::<Decimal128Type>().unary::<_, Decimal128Type>(whole))
}

/// `shift` is the power of ten that brings the quotient of the unscaled values to the result's scale.
fn divide_numeric(arguments: &[ArrayRef], shift: u8) -> Result<ArrayRef, ArrowError> {
    let overflow = || ArrowError::ArithmeticOverflow(String::new());
    let factor = i256::from(10).checked_pow(shift.into()).ok_or_else(overflow)?;
    let narrow_factor = factor.to_i128();
    let divide = |dividend: i128, divisor: i128| match narrow_factor.and_then(|factor| dividend.checked_mul(factor)) {
        Some(shifted) => Some(divide_rounded(shifted, divisor)),
        None => {
            let half = i256::from_i128(dividend.signum() * (divisor.abs() / 2));
            let shifted = i256::from_i128(dividend).checked_mul(factor)?.checked_add(half)?;
            shifted.checked_div(i256::from_i128(divisor))?.to_i128()
        }
    };
    let (dividends, divisors) =
        (arguments[0].as_primitive::<Decimal128Type>(), arguments[1].as_primitive::<Decimal128Type>());
    let quotients: Decimal128Array =
        arrow::compute::try_binary(dividends, divisors, |dividend, divisor| match divisor {
            0 => Err(ArrowError::DivideByZero),
            _ => divide(dividend, divisor).ok_or_else(overflow),
        })?;
    Ok(Arc::new(quotients))
}

/// Rounds halves away from zero.
pub(super) fn divide_rounded(dividend: i128, divisor: i128) -> i128 {
    let rounds_up = (dividend % divisor).unsigned_abs() * 2 >= divisor.unsigned_abs();
    dividend / divisor + if rounds_up { dividend.signum() * divisor.signum() } else { 0 }
}

fn check_float_divisor(arguments: &[ArrayRef]) -> Result<(), ArrowError> {
    let (dividends, divisors) = (cast(&arguments[0], &DataType::Float64)?, cast(&arguments[1], &DataType::Float64)?);
    let fails = |dividend: f64, divisor: f64| f64::from(divisor == 0.0 && !dividend.is_nan());
    let failures: Float64Array =
        combine(dividends.as_primitive::<Float64Type>(), divisors.as_primitive::<Float64Type>(), fails)?;
    if arrow::compute::max(&failures) == Some(1.0) { Err(ArrowError::DivideByZero) } else { Ok(()) }
}

fn zero(data_type: &DataType) -> Result<impl Datum + use<>, ArrowError> {
    Ok(ScalarValue::new_zero(data_type)?.to_scalar()?)
}

/// Gives a kernel's result the precision that the binder promised, which only a capped one can exceed.
fn declared(values: Result<ArrayRef, ArrowError>, ty: &Type) -> Result<ArrayRef, QueryError> {
    let values = values.map_err(|error| match error {
        ArrowError::ArithmeticOverflow(_) => out_of_range(ty),
        other => from_arrow(&other),
    })?;
    let Type::Numeric(Numeric { precision, .. }) = ty else { return Ok(values) };
    let values = values.as_primitive::<Decimal128Type>().clone().with_data_type(ty.to_arrow());
    if *precision == Numeric::MAX_PRECISION {
        values.validate_decimal_precision(*precision).map_err(|_| out_of_range(ty))?;
    }
    Ok(Arc::new(values))
}
