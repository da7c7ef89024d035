//! The ways in which a value of one type can stand for one of another. Each loses nothing, or reads nothing.

use chrono::{DateTime, SecondsFormat};
use serde::{Deserialize, Serialize};

use crate::json::{Exact, Json};
use crate::schema::{Format, Schema, Shape};

const CURRENCY_SIGNS: [char; 6] = ['$', '€', '£', '¥', '₹', '₩'];
/// From 1973 to 5138, in microseconds. No number is in it both as seconds and as milliseconds.
const EPOCH_MICROS: std::ops::Range<i128> = 10_i128.pow(14)..10_i128.pow(17);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Reading {
    NumberText,
    BooleanText,
    /// To text.
    Number,
    EpochSeconds,
    EpochMillis,
}

/// Of a field that a patch adds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum FieldType {
    String,
    Integer,
    Number,
    Double,
    Boolean,
    Timestamp,
    Date,
    Json,
}

pub struct Money {
    pub symbol: Option<char>,
    pub amount: Exact,
}

impl Reading {
    /// The one that gives a value of that shape.
    pub fn of(value: &Json, shape: &Shape) -> Option<Self> {
        let all: &[_] = match shape {
            Shape::Integer | Shape::Decimal(_) | Shape::Double => &[Self::NumberText],
            Shape::Boolean => &[Self::BooleanText],
            Shape::Text => &[Self::Number],
            Shape::Timestamp => &[Self::EpochSeconds, Self::EpochMillis],
            Shape::Date | Shape::Json | Shape::Struct(_) | Shape::List(_) => &[],
        };
        all.iter().copied().find(|reading| reading.read(value).is_some())
    }

    pub fn read(self, value: &Json) -> Option<Json<'static>> {
        let in_text = || Json::parse(value.as_text()?.as_bytes()).ok().map(Json::into_owned);
        let instant = |scale| {
            let micros = value.as_exact().or_else(|| in_text()?.as_exact())?.at_scale(scale)?;
            let at = DateTime::from_timestamp_micros(micros as i64).filter(|_| EPOCH_MICROS.contains(&micros))?;
            Some(Json::text(at.to_rfc3339_opts(SecondsFormat::AutoSi, true)))
        };
        match (self, value) {
            (Self::NumberText, _) => in_text().filter(|it| matches!(it, Json::Number(_))),
            (Self::BooleanText, _) => value.as_text()?.to_lowercase().parse().ok().map(Json::Bool),
            (Self::Number, Json::Number(text)) => Some(Json::text(&**text)),
            (Self::Number, _) => None,
            (Self::EpochSeconds, _) => instant(6),
            (Self::EpochMillis, _) => instant(3),
        }
    }
}

impl Money {
    /// Commas must stand between thousands, and there are two decimals at most, so that `1.450` is not taken for either
    /// of the amounts that it may be. A plain number is none.
    pub fn of(value: &Json) -> Option<Self> {
        let text = value.as_text()?.trim();
        let (sign, text) = text.strip_prefix('-').map_or(("", text), |rest| ("-", rest));
        let symbol = text.chars().next().filter(|first| CURRENCY_SIGNS.contains(first));
        let number = text[symbol.map_or(0, char::len_utf8)..].trim_start();
        let (whole, cents) = number.split_once('.').unwrap_or((number, "0"));
        let groups = Vec::from_iter(whole.split(','));
        let is_grouped =
            groups.len() > 1 && (1..=3).contains(&groups[0].len()) && groups[1..].iter().all(|it| it.len() == 3);
        let is_money = (is_grouped || (symbol.is_some() && groups.len() == 1)) && cents.len() <= 2;
        let plain = format!("{sign}{}.{cents}", groups.concat());
        let amount = Json::parse(plain.as_bytes()).ok()?.as_exact().filter(|_| is_money)?;
        Some(Self { symbol, amount })
    }
}

impl FieldType {
    /// The narrowest that holds all of `values`, none of which is null.
    pub fn of(values: &[&Json]) -> Self {
        let holds = |kind: &Self, value: &Json| match kind {
            Self::Boolean => matches!(value, Json::Bool(_)),
            Self::Integer => matches!(value, Json::Number(text) if text.parse::<i64>().is_ok()),
            Self::Number => value.as_exact().and_then(|it| it.at_scale(18)).is_some(),
            // One that was not printed from a double would lose digits.
            Self::Double => value.as_double().is_some_and(|it| Json::number(it) == *value),
            Self::Timestamp => value.as_text().is_some() && Format::DateTime.allows(value),
            Self::Date => value.as_text().is_some() && Format::Date.allows(value),
            Self::String => value.as_text().is_some(),
            Self::Json => true,
        };
        let all = [Self::Boolean, Self::Integer, Self::Number, Self::Double, Self::Timestamp, Self::Date, Self::String];
        match values {
            [] => Self::String,
            _ => all.into_iter().find(|kind| values.iter().all(|value| holds(kind, value))).unwrap_or(Self::Json),
        }
    }

    /// Its `type` and its `format`.
    pub fn keywords(self) -> (Option<&'static str>, Option<&'static str>) {
        match self {
            Self::String => (Some("string"), None),
            Self::Integer => (Some("integer"), None),
            Self::Number => (Some("number"), None),
            Self::Double => (Some("number"), Some("double")),
            Self::Boolean => (Some("boolean"), None),
            Self::Timestamp => (Some("string"), Some("date-time")),
            Self::Date => (Some("string"), Some("date")),
            Self::Json => (None, None),
        }
    }

    pub fn schema(self) -> Schema {
        let (kind, format) = self.keywords();
        let kind = kind.map(|kind| ("type", Json::List(vec![Json::text(kind), Json::Null])));
        let written = Json::object(kind.into_iter().chain(format.map(|format| ("format", Json::text(format)))));
        Schema::read(&written).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_money_that_can_mean_one_amount_is_read() {
        let cents = |text: &str| Money::of(&Json::text(text)).and_then(|it| it.amount.at_scale(2));
        assert_eq!(["$1,450.00", "-€ 3.5", "1,450", "$0"].map(cents), [145_000, -350, 145_000, 0].map(Some));
        assert_eq!(["€1.450", "1.450,00", "$14,50", "1450", "$", "$1e3", ",450"].map(cents), [None; 7]);
    }
}
