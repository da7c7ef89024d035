//! Numbers as people write them. Codes that merely consist of digits are not numbers.

use std::net::Ipv4Addr;

use crate::import::options::DecimalMark;

const CURRENCIES: [char; 10] = ['$', '€', '£', '¥', '￥', '₹', '₩', '₽', '₺', '₪'];

/// `unscaled / 10^scale`, exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Number {
    pub unscaled: i128,
    pub scale: u8,
}

impl Number {
    pub const MAX_DIGITS: u8 = 38;

    pub fn parse(text: &str, decimal: DecimalMark) -> Option<Self> {
        let (is_negative, digits) = split_sign(text);
        let mark = decimal.character();
        if !digits.starts_with(|c: char| c.is_ascii_digit() || c == mark) {
            return None;
        }
        let (whole, fraction) = match digits.split_once(mark) {
            Some((_, "")) => return None,
            Some(parts) => parts,
            None => (digits, ""),
        };
        let is_phone = text.starts_with('+') && fraction.is_empty() && whole.len() >= 7;
        let has_leading_zero = whole.starts_with('0') && whole.len() > 1;
        let is_whole = is_digits(whole) || (is_grouped(whole) && text.parse::<Ipv4Addr>().is_err());
        if is_phone || has_leading_zero || !is_whole || !is_digits(fraction) {
            return None;
        }
        let mut digits = whole.bytes().chain(fraction.bytes()).filter(u8::is_ascii_digit);
        let size = digits.try_fold(0i128, |size, digit| size.checked_mul(10)?.checked_add((digit - b'0').into()))?;
        let scale = u8::try_from(fraction.len()).ok().filter(|scale| *scale <= Self::MAX_DIGITS)?;
        (size < 10i128.pow(Self::MAX_DIGITS.into()))
            .then_some(Self { unscaled: if is_negative { -size } else { size }, scale })
    }

    pub fn whole_digits(self) -> u8 {
        self.unscaled.unsigned_abs().checked_ilog10().map_or(0, |log| log as u8 + 1).saturating_sub(self.scale)
    }

    /// The unscaled value at another scale, unless that would drop a digit.
    pub fn at_scale(self, scale: u8) -> Option<i128> {
        let factor = 10i128.checked_pow(scale.abs_diff(self.scale).into())?;
        if scale >= self.scale {
            self.unscaled.checked_mul(factor)
        } else {
            (self.unscaled % factor == 0).then(|| self.unscaled / factor)
        }
    }

    /// The nearest double, if that still shows every digit that was written.
    pub fn to_double(self) -> Option<f64> {
        // Both operands are exact, so the quotient is rounded correctly.
        if self.unscaled.abs() < 10i128.pow(15) && self.scale <= 18 {
            return Some(self.unscaled as i64 as f64 / 10i64.pow(self.scale.into()) as f64);
        }
        let double: f64 = format!("{}e-{}", self.unscaled, self.scale).parse().ok()?;
        let written = self.unscaled.unsigned_abs().to_string();
        let written = written.trim_end_matches('0');
        let shows = |shown: String| shown.split('e').next().is_some_and(|digits| digits.replace('.', "") == written);
        let size = double.abs();
        let is_faithful = shows(format!("{size:e}")) || shows(format!("{size:.*e}", written.len().saturating_sub(1)));
        (is_faithful || self.unscaled == 0).then_some(double)
    }
}

/// Scientific notation, NaN and the infinities, with the exact number if that is known.
pub fn parse_double(text: &str, decimal: DecimalMark) -> Option<(f64, Option<Number>)> {
    /// From here on spreadsheets show a number rounded, as `1.23457E+11`, and save it so.
    const ROUNDED_FROM: f64 = 1e11;
    let Some((mantissa, exponent)) = text.split_once(['e', 'E']) else {
        let is_word = |double: &f64| !double.is_finite() && !text.contains(char::is_numeric);
        return text.parse().ok().filter(is_word).map(|double| (double, None));
    };
    let Number { unscaled, scale } = Number::parse(mantissa, decimal)?;
    let exponent = i32::from(exponent.parse::<i16>().ok()?) - i32::from(scale);
    let double: f64 = format!("{unscaled}e{exponent}").parse().ok()?;
    let exact = match u8::try_from(-exponent) {
        Ok(scale) => (scale <= Number::MAX_DIGITS).then_some(Number { unscaled, scale }),
        Err(_) if exponent < 0 || double.abs() >= ROUNDED_FROM => None,
        Err(_) => Some(Number { unscaled: double as i128, scale: 0 }),
    };
    (double.is_finite() && (double != 0.0 || unscaled == 0)).then_some((double, exact))
}

/// `12E345` is more often a code than a number, which programs write with a fraction or a signed exponent.
pub fn is_code_with_e(text: &str) -> bool {
    text.split_once(['e', 'E']).is_some_and(|(before, after)| before.len() > 1 && is_digits(before) && is_digits(after))
}

/// `555 123 456` may be a phone number. Only the rest of its column can tell.
pub fn is_spaced_code(text: &str) -> bool {
    text.len() >= 11 && text.split(' ').all(|group| group.len() == 3 && is_digits(group))
}

/// Whether a spreadsheet would show it as a day of the years 1990 to 2039.
pub fn is_like_serial(text: &str) -> bool {
    text.split(['.', ','])
        .next()
        .and_then(|days| days.parse().ok())
        .is_some_and(|days| (32_874..51_136).contains(&days))
}

pub fn is_padded(text: &str) -> bool {
    text.len() > 1 && text.starts_with('0') && is_digits(text)
}

/// Without a plus sign or leading zeros.
pub fn without_padding(text: &str) -> String {
    let (sign, digits) = text.strip_prefix('-').map_or(("", text.trim_start_matches('+')), |digits| ("-", digits));
    let rest = digits.trim_start_matches('0');
    let zero = if rest.len() < digits.len() && !rest.starts_with(|c: char| c.is_ascii_digit()) { "0" } else { "" };
    format!("{sign}{zero}{rest}")
}

pub fn is_currency(unit: &str) -> bool {
    unit.starts_with(CURRENCIES)
}

/// The figure, with full-width digits as ASCII, and the sign of a currency beside it or the unit after it.
pub fn split_unit(text: &str) -> Option<(String, &str)> {
    let has_digits = |text: &str| text.contains(char::is_numeric);
    let (before, unit, after) = match text.match_indices(CURRENCIES).next() {
        Some((at, sign)) => (&text[..at], sign, &text[at + sign.len()..]),
        None => {
            let figure = text.trim_end_matches(|c: char| c.is_alphabetic() || "%°/".contains(c));
            (figure, &text[figure.len()..], "")
        }
    };
    let narrow = |c| if ('＋'..='９').contains(&c) { char::from((c as u32 - 0xfee0) as u8) } else { c };
    let figure = || before.trim_end().chars().chain(after.trim_start().chars()).map(narrow).collect();
    (has_digits(before) != has_digits(after)).then(|| (figure(), unit))
}

impl DecimalMark {
    fn character(self) -> char {
        match self {
            Self::Point => '.',
            Self::Comma => ',',
        }
    }
}

/// Accountants put a negative amount in brackets, and some systems put the minus last.
fn split_sign(text: &str) -> (bool, &str) {
    let bracketed = || text.strip_prefix('(')?.strip_suffix(')');
    match text.strip_prefix(['-', '\u{2212}']).or_else(|| text.strip_suffix('-')).or_else(bracketed) {
        Some(digits) => (true, digits),
        None => (false, text.strip_prefix('+').unwrap_or(text)),
    }
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether the digits are in threes, or in twos before the last three as in India, with one mark between them.
fn is_grouped(whole: &str) -> bool {
    const MARKS: [char; 8] = [',', '.', ' ', '\'', '\u{2019}', '\u{a0}', '\u{2009}', '\u{202f}'];
    let Some(mark) = whole.chars().find(|c| !c.is_ascii_digit()).filter(|mark| MARKS.contains(mark)) else {
        return false;
    };
    let is_in = |size: usize| {
        let mut groups = whole.split(mark);
        groups.next().is_some_and(|first| (1..=size).contains(&first.len()))
            && groups.next_back().is_some_and(|last| last.len() == 3 && is_digits(last))
            && groups.all(|group| group.len() == size && is_digits(group))
    };
    is_in(3) || (mark == ',' && is_in(2))
}
