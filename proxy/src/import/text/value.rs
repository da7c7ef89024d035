//! What a cell means, and the narrowest type that holds it.

use arrow::array::timezone::Tz;
use arrow::datatypes::{DataType, TimeUnit};

use super::number::{self, Number};
use super::time::Moment;
use crate::import::options::{DateOrder, DecimalMark};

/// A way to read the spellings that countries disagree on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Convention {
    pub decimal: DecimalMark,
    pub order: DateOrder,
}

impl Convention {
    /// No cell is both a number and a date, so two conventions cover all four combinations.
    pub const BOTH: [Self; 2] = [
        Self { decimal: DecimalMark::Point, order: DateOrder::Mdy },
        Self { decimal: DecimalMark::Comma, order: DateOrder::Dmy },
    ];
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value {
    Boolean(bool),
    Number(Number),
    /// Written with an exponent, or not finite. It has the exact number too, if that is known.
    Double(f64, Option<Number>),
    Moment(Moment),
}

impl Value {
    /// `None` is text.
    pub fn parse(text: &str, convention: Convention, zone: Option<Tz>) -> Option<Self> {
        let is = |word: &str| text.eq_ignore_ascii_case(word);
        if is("true") || is("false") {
            return Some(Self::Boolean(is("true")));
        }
        let moment = || Moment::parse(text, convention.order, zone).map(Self::Moment);
        Self::number(text, convention.decimal).filter(|_| !number::is_code_with_e(text)).or_else(moment)
    }

    /// A number or a boolean of JSON. `None` if no type holds all of its digits.
    pub fn literal(text: &str) -> Option<Self> {
        text.parse().ok().map(Self::Boolean).or_else(|| Self::number(text, DecimalMark::Point))
    }

    pub fn number(text: &str, decimal: DecimalMark) -> Option<Self> {
        Number::parse(text, decimal).map(Self::Number).or_else(|| {
            let (double, exact) = number::parse_double(text, decimal)?;
            // Some have more digits than a double holds.
            Some(exact.filter(|exact| exact.to_double().is_none()).map_or(Self::Double(double, exact), Self::Number))
        })
    }

    pub fn kind(self) -> Kind {
        match self {
            Self::Boolean(_) => Kind::Boolean,
            Self::Number(number) => Kind::Exact {
                digits: number.whole_digits(),
                scale: number.scale,
                fits_bigint: number.scale == 0 && i64::try_from(number.unscaled).is_ok(),
                fits_double: number.to_double().is_some(),
            },
            Self::Double(..) => Kind::Double,
            Self::Moment(Moment::Date(_)) => Kind::Date,
            Self::Moment(Moment::Local(_)) => Kind::Timestamp,
            Self::Moment(Moment::Instant(_)) => Kind::Timestamptz,
        }
    }
}

/// Whether it is a number, a date or a boolean under either convention.
pub fn is_typed(text: &str) -> bool {
    Convention::BOTH.iter().any(|convention| Value::parse(text, *convention, None).is_some())
}

/// How exports spell a missing value. In a column of text these stay text: "NA" is also Namibia.
pub fn is_null_marker(text: &str) -> bool {
    const MARKERS: [&str; 9] = ["NULL", "NA", "N/A", "\\N", "None", "NaT", "-", "\u{2013}", "\u{2014}"];
    const SPREADSHEET_ERRORS: [&str; 7] = ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"];
    text.len() <= 7 && MARKERS.iter().chain(&SPREADSHEET_ERRORS).any(|marker| text.eq_ignore_ascii_case(marker))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Empty,
    Boolean,
    /// `digits` are those before the point.
    Exact {
        digits: u8,
        scale: u8,
        fits_bigint: bool,
        fits_double: bool,
    },
    Double,
    Date,
    Timestamp,
    Timestamptz,
    Text,
}

impl Kind {
    /// The kind that holds the values of both, unless only text would.
    pub fn merge(self, other: Self) -> Option<Self> {
        use Kind::*;
        match (self, other) {
            (Empty, kind) | (kind, Empty) => Some(kind),
            (
                Exact { digits, scale, fits_bigint, fits_double },
                Exact { digits: more_digits, scale: more_scale, fits_bigint: also_bigint, fits_double: also_double },
            ) => {
                let (digits, scale) = (digits.max(more_digits), scale.max(more_scale));
                let (fits_bigint, fits_double) = (fits_bigint && also_bigint, fits_double && also_double);
                let fits_decimal = digits + scale <= Number::MAX_DIGITS;
                (fits_decimal || fits_double).then_some(Exact { digits, scale, fits_bigint, fits_double })
            }
            (Exact { fits_double, .. }, Double) | (Double, Exact { fits_double, .. }) => fits_double.then_some(Double),
            (Date, Timestamp) | (Timestamp, Date) => Some(Timestamp),
            _ => (self == other).then_some(self),
        }
    }

    pub fn is_number(self) -> bool {
        matches!(self, Self::Exact { .. } | Self::Double)
    }

    pub fn data_type(self) -> DataType {
        /// Beyond this many places, numbers are the output of floating-point arithmetic rather than amounts.
        const MAX_AMOUNT_SCALE: u8 = 9;
        match self {
            Self::Empty | Self::Text => DataType::Utf8,
            Self::Boolean => DataType::Boolean,
            Self::Exact { fits_bigint: true, .. } => DataType::Int64,
            Self::Exact { digits, scale, fits_double: true, .. }
                if scale > MAX_AMOUNT_SCALE || digits + scale > Number::MAX_DIGITS =>
            {
                DataType::Float64
            }
            // The spare digits are for the larger values of later imports.
            Self::Exact { digits, scale, .. } if digits + scale <= 15 => DataType::Decimal128(18, scale as i8),
            Self::Exact { scale, .. } => DataType::Decimal128(Number::MAX_DIGITS, scale as i8),
            Self::Double => DataType::Float64,
            Self::Date => DataType::Date32,
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::Timestamptz => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        }
    }
}
