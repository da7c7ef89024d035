//! Numbers in decimal, as they were written.

use std::cmp::Ordering;
use std::fmt;

const MAX_DIGITS: u32 = 38;

/// `digits` times ten to the `exponent`, with no zero at the end of `digits`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exact {
    digits: i128,
    exponent: i64,
    /// Whether it had over 38 digits. No column holds such a number exactly.
    is_cut: bool,
}

impl Exact {
    /// `text` is a JSON number.
    pub fn of(text: &str) -> Self {
        let (mantissa, power) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let beyond = if power.starts_with('-') { i32::MIN } else { i32::MAX };
        let mut exponent = i64::from(power.parse().unwrap_or(beyond));
        let (mut digits, mut is_fraction, mut is_cut) = (0, false, false);
        for byte in mantissa.bytes() {
            match byte {
                b'-' => {}
                b'.' => is_fraction = true,
                _ if digits < 10_i128.pow(MAX_DIGITS - 1) => {
                    digits = 10 * digits + i128::from(byte - b'0');
                    exponent -= i64::from(is_fraction);
                }
                _ => {
                    is_cut |= byte != b'0';
                    exponent += i64::from(!is_fraction);
                }
            }
        }
        while digits != 0 && digits % 10 == 0 {
            (digits, exponent) = (digits / 10, exponent + 1);
        }
        let digits = if mantissa.starts_with('-') { -digits } else { digits };
        Self { digits, exponent: if digits == 0 { 0 } else { exponent }, is_cut }
    }

    pub fn is_integer(self) -> bool {
        self.exponent >= 0
    }

    pub fn is_positive(self) -> bool {
        self.digits > 0
    }

    pub fn decimals(self) -> i64 {
        (-self.exponent).max(0)
    }

    pub fn times_ten_to(self, power: i8) -> Option<Self> {
        let exponent = if self.digits == 0 { 0 } else { self.exponent + i64::from(power) };
        (!self.is_cut).then_some(Self { exponent, ..self })
    }

    /// In units of ten to the minus `scale`, if 38 digits hold all of it.
    pub fn at_scale(self, scale: i8) -> Option<i128> {
        let moved = self.times_ten_to(scale)?;
        let units = moved.digits.checked_mul(10_i128.checked_pow(moved.exponent.try_into().ok()?)?)?;
        (units.unsigned_abs() < 10_u128.pow(MAX_DIGITS)).then_some(units)
    }

    pub fn as_i64(self) -> Option<i64> {
        self.at_scale(0)?.try_into().ok()
    }

    /// `step` is positive.
    pub fn is_multiple_of(self, step: Self) -> bool {
        let (tens, mut divisor) = (self.exponent - step.exponent, step.digits);
        for prime in [2, 5] {
            for _ in 0..tens.min(128) {
                divisor /= if divisor % prime == 0 { prime } else { 1 };
            }
        }
        self.digits == 0 || (!self.is_cut && tens >= 0 && self.digits % divisor == 0)
    }

    /// In the order of its size.
    fn magnitude(self) -> (i64, u128, bool) {
        let last = self.digits.unsigned_abs().checked_ilog10().unwrap_or(0);
        (self.exponent + i64::from(last), self.digits.unsigned_abs() * 10_u128.pow(MAX_DIGITS - 1 - last), self.is_cut)
    }
}

impl Ord for Exact {
    fn cmp(&self, other: &Self) -> Ordering {
        let by_size = self.magnitude().cmp(&other.magnitude());
        self.digits.signum().cmp(&other.digits.signum()).then(if self.digits < 0 { by_size.reverse() } else { by_size })
    }
}

impl PartialOrd for Exact {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// As a JSON number.
impl fmt::Display for Exact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.at_scale(0) {
            Some(integer) => integer.fmt(f),
            None => write!(f, "{}e{}", self.digits, self.exponent),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_digit_is_rounded() {
        let rising =
            ["-1e400", "-2", "-0.5", "0", "1e-400", "0.1", "9007199254740992", "9007199254740993", "1e99999999999"];
        assert!(rising.map(Exact::of).is_sorted_by(|a, b| a < b));
        assert_eq!(
            ["100", "1e2", "100.00", "0.1E+3", "-0.0"].map(|it| Exact::of(it).as_i64()),
            [100, 100, 100, 100, 0].map(Some)
        );
        assert_eq!(["0.12", "0.123", "1e36"].map(|it| Exact::of(it).at_scale(2)), [Some(12), None, None]);
        assert_eq!(Exact::of(&format!("1.{}1", "0".repeat(40))).at_scale(0), None);
        for (number, step, is_multiple) in
            [("19.99", "0.01", true), ("0.075", "0.01", false), ("1e30", "8", true), ("10", "4", false)]
        {
            assert_eq!(Exact::of(number).is_multiple_of(Exact::of(step)), is_multiple, "{number}");
        }
    }
}
