//! `real` and `double precision`.

use std::fmt::LowerExp;
use std::io::Write;
use std::str::FromStr;

use super::calendar::write_padded;
use super::{invalid_syntax, trim};
use crate::{QueryError, SqlState, Type};

pub trait Float: Copy + FromStr + Into<f64> + LowerExp + ryu::Float {
    /// From this power of ten on, values are written with an exponent.
    const DIGITS: i32;
    const MANTISSA_BITS: u32;
}

impl Float for f32 {
    const DIGITS: i32 = f32::DIGITS as i32;
    const MANTISSA_BITS: u32 = f32::MANTISSA_DIGITS;
}

impl Float for f64 {
    const DIGITS: i32 = f64::DIGITS as i32;
    const MANTISSA_BITS: u32 = f64::MANTISSA_DIGITS;
}

pub fn parse<T: Float>(text: &str, ty: &Type) -> Result<T, QueryError> {
    let value: T = trim(text).parse().map_err(|_| invalid_syntax(ty, text))?;
    let wide: f64 = value.into();
    let has_nonzero_digit =
        text.bytes().take_while(|byte| !b"eE".contains(byte)).any(|byte| matches!(byte, b'1'..=b'9'));
    if has_nonzero_digit && (wide.is_infinite() || wide == 0.0) {
        return Err(SqlState::NumericValueOutOfRange.error(format!("\"{text}\" is out of range for type {ty}")));
    }
    Ok(value)
}

pub fn write<T: Float>(value: T, out: &mut Vec<u8>) {
    let wide: f64 = value.into();
    if wide.is_nan() {
        return out.extend_from_slice(b"NaN");
    }
    if wide.is_sign_negative() {
        out.push(b'-');
    }
    if wide.is_infinite() {
        out.extend_from_slice(b"Infinity");
    } else if wide == 0.0 {
        out.push(b'0');
    } else {
        Digits::shortest(value).write(T::DIGITS, out);
    }
}

/// A positive number, `significand * 10^exponent`, with no trailing zeros in the significand.
struct Digits {
    significand: u64,
    exponent: i32,
}

impl Digits {
    fn shortest<T: Float>(value: T) -> Self {
        let mut digits = Self::read(ryu::Buffer::new().format_finite(value).as_bytes());
        // PostgreSQL never writes a number halfway between two floats, so its 1e23 is 9.999999999999999e+22.
        let mut decimals = digits.significand.ilog10() as usize;
        while digits.is_halfway(T::MANTISSA_BITS) {
            decimals += 1;
            let mut buffer = [0; 32];
            if write!(&mut buffer[..], "{value:.decimals$e}").is_err() {
                break;
            }
            digits = Self::read(&buffer);
        }
        digits
    }

    /// Ignores a sign and padding.
    fn read(text: &[u8]) -> Self {
        let value = |digits: &[u8]| {
            digits.iter().filter(|byte| byte.is_ascii_digit()).fold(0, |sum, digit| sum * 10 + u64::from(digit - b'0'))
        };
        let (mantissa, power) = text.split_at(text.iter().position(|&byte| byte == b'e').unwrap_or(text.len()));
        let decimals = mantissa.iter().rev().position(|&byte| byte == b'.').unwrap_or(0);
        let power = value(power) as i32 * if power.contains(&b'-') { -1 } else { 1 };
        let mut digits = Self { significand: value(mantissa), exponent: power - decimals as i32 };
        while digits.significand >= 10 && digits.significand.is_multiple_of(10) {
            digits = Self { significand: digits.significand / 10, exponent: digits.exponent + 1 };
        }
        digits
    }

    /// Such a number needs exactly one bit more than a float has.
    fn is_halfway(&self, mantissa_bits: u32) -> bool {
        let odd = self.significand >> self.significand.trailing_zeros();
        let fives = u32::try_from(self.exponent).ok().and_then(|exponent| 5_u64.checked_pow(exponent));
        fives.and_then(|fives| fives.checked_mul(odd)).is_some_and(|bits| bits.ilog2() == mantissa_bits)
    }

    fn write(&self, exponent_from: i32, out: &mut Vec<u8>) {
        let mut buffer = itoa::Buffer::new();
        let digits = buffer.format(self.significand).as_bytes();
        let magnitude = self.exponent + digits.len() as i32 - 1;
        if !(-4..exponent_from).contains(&magnitude) {
            write_with_point(digits, 1, out);
            out.extend_from_slice(if magnitude < 0 { b"e-" } else { b"e+" });
            write_padded(magnitude.into(), 2, out);
        } else if magnitude < 0 {
            out.extend_from_slice(&b"0.000"[..(1 - magnitude) as usize]);
            out.extend_from_slice(digits);
        } else {
            write_with_point(digits, magnitude as usize + 1, out);
        }
    }
}

fn write_with_point(digits: &[u8], before_point: usize, out: &mut Vec<u8>) {
    let (whole, fraction) = digits.split_at(before_point.min(digits.len()));
    out.extend_from_slice(whole);
    out.resize(out.len() + before_point - whole.len(), b'0');
    if !fraction.is_empty() {
        out.push(b'.');
        out.extend_from_slice(fraction);
    }
}
