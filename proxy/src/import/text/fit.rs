//! Whether a type can hold a cell exactly, and what would help if it can't.

use arrow::datatypes::{DataType, Date32Type, TimeUnit};
use chrono::{NaiveDateTime, NaiveTime};

use super::inference::{no_century, question};
use super::number;
use super::reader::{Cell, Declared, Reader};
use super::time::{Moment, parse_time_of_day};
use super::value::{Convention, Value};
use crate::import::names::type_name;
use crate::import::options::argument;
use crate::import::problem::{NO_SUCH_TIME, NO_ZONE, TOO_FINE, shorten};

pub struct Rules {
    pub path: String,
    pub data_type: DataType,
    pub reader: Reader,
    /// `None` if the survey didn't see these cells. Each must then have just one reading.
    pub convention: Option<Convention>,
    /// The one that numbers may have beside them.
    pub unit: String,
    pub drops_nanoseconds: bool,
}

/// Completes a sentence about a cell.
pub type Misfit = String;

impl Rules {
    pub fn read<T>(&self, cell: Cell, fit: impl Fn(Value) -> Option<T>) -> Result<T, Misfit> {
        let read = |convention| {
            let value = self.reader.read(cell, convention);
            value.filter(|(_, unit)| unit.is_empty() || *unit == self.unit).map(|(value, _)| value)
        };
        let value = match self.convention {
            Some(convention) => read(convention),
            None => match Convention::BOTH.map(read) {
                [Some(one), Some(other)] if one != other && !matches!(one, Value::Double(nan, _) if nan.is_nan()) => {
                    return Err(question(self.data_type.is_numeric()).into());
                }
                [one, other] => one.or(other),
            },
        };
        self.or_misfit(cell, value.and_then(fit))
    }

    /// An integer, or a date or a time as the count of its type's units.
    pub fn whole(&self, cell: Cell) -> Result<i64, Misfit> {
        let moment = || self.read(cell, |value| if let Value::Moment(moment) = value { Some(moment) } else { None });
        match &self.data_type {
            DataType::Int32 => self.read(cell, |value| i32::try_from(unscaled(value, 0)?).ok().map(i64::from)),
            DataType::Date32 => match moment()? {
                Moment::Date(date) => Ok(Date32Type::from_naive_date(date).into()),
                Moment::Local(at) if at.time() == NaiveTime::MIN => Ok(Date32Type::from_naive_date(at.date()).into()),
                Moment::Local(_) | Moment::Instant(_) => Err("has a time of day, but the column is date".into()),
            },
            DataType::Time64(unit) => {
                let time = self.or_misfit(cell, parse_time_of_day(cell.text))?;
                self.since_1970(chrono::DateTime::UNIX_EPOCH.date_naive().and_time(time), *unit)
            }
            DataType::Timestamp(unit, zone) => match (moment()?.with_time(self.reader.zone), zone) {
                (Moment::Instant(instant), Some(_)) => self.since_1970(instant.naive_utc(), *unit),
                (Moment::Local(local), None) => self.since_1970(local, *unit),
                (_, None) => Err("has an offset, but the column is timestamp, which would lose it".into()),
                (_, Some(_)) => Err(if self.reader.zone.is_some() { NO_SUCH_TIME } else { NO_ZONE }.into()),
            },
            _ => self.read(cell, |value| unscaled(value, 0)?.try_into().ok()),
        }
    }

    fn since_1970(&self, time: NaiveDateTime, unit: TimeUnit) -> Result<i64, Misfit> {
        let time = time.and_utc();
        match unit {
            TimeUnit::Nanosecond => {
                time.timestamp_nanos_opt().ok_or_else(|| "is outside the years 1677 to 2262".into())
            }
            _ if self.drops_nanoseconds || time.timestamp_subsec_nanos().is_multiple_of(1000) => {
                Ok(time.timestamp_micros())
            }
            _ => Err(TOO_FINE.into()),
        }
    }

    pub fn or_misfit<T>(&self, cell: Cell, fitted: Option<T>) -> Result<T, Misfit> {
        fitted.ok_or_else(|| {
            format!("{}{}", self.cause(cell), self.fix(cell).map_or(String::new(), |fix| format!("; {fix}")))
        })
    }

    fn cause(&self, cell: Cell) -> String {
        if self.data_type.is_temporal() && Moment::has_short_year(cell.text) {
            no_century(&self.path)
        } else {
            format!("does not fit {}", type_name(&self.data_type))
        }
    }

    fn fix(&self, cell: Cell) -> Option<String> {
        let read = |reader: &Reader| Convention::BOTH.iter().find_map(|convention| reader.read(cell, *convention));
        let as_number = read(&Reader { declared: Declared::Number, zone: None });
        let is_plain = read(&self.reader).is_some_and(|(_, unit)| unit.is_empty() || unit == self.unit);
        match as_number {
            Some(_) if self.data_type.is_temporal() => {
                let example = argument(&format!("{}=excel", self.path));
                Some(format!(
                    "pass --date {example} for a spreadsheet's serial numbers, or else unix, unix-ms or %Y%m%d"
                ))
            }
            Some((Value::Double(double, None), _)) if double.is_finite() && self.data_type.is_numeric() => {
                Some("a spreadsheet may have rounded it".into())
            }
            Some((_, unit)) if self.data_type.is_numeric() && !is_plain && self.unit.is_empty() => {
                let dropped =
                    if unit.is_empty() && number::is_padded(cell.text) { "leading zeros" } else { "unit or sign" };
                Some(format!("--number {} drops its {dropped}", argument(&self.path)))
            }
            _ if is_plain || Moment::has_short_year(cell.text) => None,
            _ => Some(format!("--null {} reads it as NULL", argument(&shorten(cell.text)))),
        }
    }
}

/// A column that is already boolean takes PostgreSQL's other spellings too.
pub fn boolean(text: &str) -> Option<bool> {
    let is_among = |words: [&str; 6]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
    let is_true = is_among(["true", "t", "yes", "y", "on", "1"]);
    (is_true || is_among(["false", "f", "no", "n", "off", "0"])).then_some(is_true)
}

pub fn unscaled(value: Value, scale: u8) -> Option<i128> {
    let (Value::Number(number) | Value::Double(_, Some(number))) = value else { return None };
    number.at_scale(scale)
}

pub fn double(value: Value, cell: Cell) -> Option<f64> {
    let double = match value {
        Value::Number(number) => number.to_double()?,
        Value::Double(double, _) => double,
        Value::Boolean(_) | Value::Moment(_) => return None,
    };
    Some(if double == 0.0 && cell.text.starts_with('-') { -0.0 } else { double })
}

/// Either the number is a `real` exactly, or it is how one is written.
pub fn real(double: f64) -> Option<f32> {
    let real = double as f32;
    (double.is_nan() || f64::from(real) == double || real.to_string().parse() == Ok(double)).then_some(real)
}

pub fn uuid(text: &str) -> Option<[u8; 16]> {
    let bare = text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or(text);
    hex::decode(bare.replace('-', "")).ok()?.try_into().ok()
}
