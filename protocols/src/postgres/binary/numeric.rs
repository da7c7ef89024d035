//! `numeric`: digits in base 10,000, the power of the first, a sign, and the number of decimals shown.

use icepilot_types::{QueryError, SqlState};

use crate::postgres::codec::Reader;

const BASE: u16 = 10_000;
const POSITIVE: u16 = 0;
const NEGATIVE: u16 = 0x4000;
const NAN: u16 = 0xC000;
const INFINITY: u16 = 0xD000;
const NEGATIVE_INFINITY: u16 = 0xF000;
const MAX_SCALE: u16 = 0x3FFF;

pub fn write(unscaled: i128, scale: u8, out: &mut Vec<u8>) {
    // Least significant first. The point falls between two digits, so the lowest may be padded with zeros.
    let mut digits = [0; 11];
    let padding = (4 - u32::from(scale) % 4) % 4;
    let lowest_base = 10_u128.pow(4 - padding);
    digits[0] = (unscaled.unsigned_abs() % lowest_base) as u16 * 10_u16.pow(padding);
    let mut rest = unscaled.unsigned_abs() / lowest_base;
    let mut count = 1;
    while rest > 0 {
        digits[count] = (rest % u128::from(BASE)) as u16;
        rest /= u128::from(BASE);
        count += 1;
    }
    let weight = if unscaled == 0 { 0 } else { count as i16 - 1 - i16::from(scale.div_ceil(4)) };
    let digits = &digits[digits.iter().position(|&digit| digit != 0).unwrap_or(count)..count];
    let header = [digits.len() as u16, weight as u16, if unscaled < 0 { NEGATIVE } else { POSITIVE }, scale.into()];
    for word in header.iter().chain(digits.iter().rev()) {
        out.extend_from_slice(&word.to_be_bytes());
    }
}

/// Gives the value as text, so that both formats choose a precision and scale by the same rules.
pub fn to_text(bytes: &[u8]) -> Result<String, QueryError> {
    let invalid = || SqlState::InvalidBinaryRepresentation.error("incorrect binary data format for type numeric");
    let mut body = Reader(bytes);
    let (count, weight, sign, scale) = (body.u16()?, body.u16()? as i16, body.u16()?, body.u16()?);
    let digits = (0..count).map(|_| body.u16()).collect::<Result<Vec<_>, _>>()?;
    if body.finish().is_err() || scale > MAX_SCALE || digits.iter().any(|&digit| digit >= BASE) {
        return Err(invalid());
    }
    let sign = match sign {
        POSITIVE => "",
        NEGATIVE => "-",
        NAN => return Ok("NaN".to_owned()),
        INFINITY => return Ok("Infinity".to_owned()),
        NEGATIVE_INFINITY => return Ok("-Infinity".to_owned()),
        _ => return Err(invalid()),
    };
    let mut text: String = digits.iter().map(|digit| format!("{digit:04}")).collect();
    let exponent = 4 * (i64::from(weight) + 1 - i64::from(count));
    // Pads or cuts the digits to end at the scale. More than 38 of them overflow or give way anyway.
    let shift = (exponent + i64::from(scale)).min(64);
    text.extend((0..shift).map(|_| '0'));
    text.truncate(text.len().saturating_add_signed(shift.min(0) as isize));
    Ok(format!("{sign}0{text}e{}", exponent - shift))
}
