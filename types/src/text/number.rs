//! Integers and `numeric`.

use std::num::{IntErrorKind, ParseIntError};
use std::str::FromStr;
use std::sync::Arc;

use arrow::array::{ArrayRef, Decimal128Array};

use super::{invalid_syntax, is_digits, split_sign, trim};
use crate::{Numeric, QueryError, SqlState, Type};

const MAX_DIGITS: i64 = Numeric::MAX_PRECISION as i64;

pub fn parse_integer<T: FromStr<Err = ParseIntError>>(text: &str, ty: &Type) -> Result<T, QueryError> {
    trim(text).parse().map_err(|error: ParseIntError| match error.kind() {
        IntErrorKind::PosOverflow | IntErrorKind::NegOverflow => {
            SqlState::NumericValueOutOfRange.error(format!("value \"{text}\" is out of range for type {ty}"))
        }
        _ => invalid_syntax(ty, text),
    })
}

pub fn write_integer(value: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

/// Reads the values into the smallest type that holds them all, with their written scales.
pub fn parse_numerics(texts: &[Option<&str>]) -> Result<ArrayRef, QueryError> {
    let values = texts.iter().map(|text| text.map(Decimal::parse).transpose()).collect::<Result<Vec<_>, _>>()?;
    let nonzero = values.iter().flatten().filter(|value| value.unscaled != 0);
    let digits = nonzero.map(|value| value.numeric.digits()).max().unwrap_or(0);
    let scale = values.iter().flatten().map(|value| value.numeric.scale).max().unwrap_or(0);
    if digits + scale > Numeric::MAX_PRECISION {
        return Err(too_many_digits());
    }
    let rescale = |value: Decimal| value.unscaled * 10_i128.pow((scale - value.numeric.scale).into());
    let array: Decimal128Array = values.into_iter().map(|value| value.map(rescale)).collect();
    Ok(Arc::new(array.with_data_type(Type::Numeric(Numeric::with_digits(digits, scale)).to_arrow())))
}

/// The unscaled value, rounded half away from zero.
pub fn parse_into(text: &str, to: Numeric) -> Result<i128, QueryError> {
    let Decimal { unscaled, numeric: from } = Decimal::parse(text)?;
    let factor = 10_i128.pow(from.scale.abs_diff(to.scale).into());
    let rescaled = match from.scale > to.scale {
        true => Some((unscaled + unscaled.signum() * (factor / 2)) / factor),
        false => unscaled.checked_mul(factor),
    };
    rescaled
        .filter(|value| value.unsigned_abs() < 10_u128.pow(to.precision.into()))
        .ok_or_else(|| SqlState::NumericValueOutOfRange.error("numeric field overflow"))
}

pub fn write_numeric(unscaled: i128, scale: usize, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(unscaled.unsigned_abs()).as_bytes();
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    if unscaled < 0 {
        out.push(b'-');
    }
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    if scale > 0 {
        out.push(b'.');
        out.resize(out.len() + scale - fraction.len(), b'0');
        out.extend_from_slice(fraction);
    }
}

struct Decimal {
    unscaled: i128,
    numeric: Numeric,
}

impl Decimal {
    fn parse(text: &str) -> Result<Self, QueryError> {
        let invalid = || invalid_syntax(&Type::Numeric(Numeric::DEFAULT), text);
        let (is_negative, unsigned) = split_sign(trim(text));
        if ["nan", "inf", "infinity"].iter().any(|special| unsigned.eq_ignore_ascii_case(special)) {
            return Err(SqlState::FeatureNotSupported
                .error(format!("numeric value \"{text}\" is not supported"))
                .with_hint("Use double precision for NaN and infinities."));
        }
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let exponent = i64::from(exponent.parse::<i32>().map_err(|_| invalid())?);
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let written = [whole, fraction].concat();
        if written.is_empty() || !is_digits(&written) {
            return Err(invalid());
        }

        let significant = written.trim_start_matches('0');
        let written_scale = fraction.len() as i64 - exponent;
        let digits = if significant.is_empty() { 0 } else { (significant.len() as i64 - written_scale).max(0) };
        // Trailing zeros give way when they are all that doesn't fit.
        let scale = written_scale.min(MAX_DIGITS - digits).max(0);
        let kept = significant.trim_end_matches('0');
        let zeros = (significant.len() - kept.len()) as i64 + scale - written_scale;
        let magnitude = match kept.parse::<i128>() {
            _ if kept.is_empty() => 0,
            Ok(kept) if digits <= MAX_DIGITS && zeros >= 0 => kept * 10_i128.pow(zeros as u32),
            _ => return Err(too_many_digits()),
        };
        let unscaled = if is_negative { -magnitude } else { magnitude };
        Ok(Self { unscaled, numeric: Numeric::with_digits(digits as u8, scale as u8) })
    }
}

fn too_many_digits() -> QueryError {
    SqlState::NumericValueOutOfRange
        .error("value overflows numeric format")
        .with_hint("A numeric holds at most 38 digits. Round the value, or use double precision.")
}
