//! The formats that are asserted.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::LazyLock;

use chrono::{DateTime, NaiveDate, Timelike, Utc};
use regex::Regex;

use crate::json::Json;

const LABEL: &str = "[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?";
const ATOM: &str = "[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+";
const URI_TEXT: &str = r"([A-Za-z0-9._~:/?#\[\]@!$&'()*+,;=-]|%[0-9A-Fa-f]{2})*";

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum Format {
    DateTime,
    Date,
    Time,
    Duration,
    Uuid,
    Email,
    Hostname,
    Ipv4,
    Ipv6,
    Uri,
    UriReference,
    Regex,
    JsonPointer,
    // The rest are OpenAPI's, for numbers.
    Double,
    Float,
    Int32,
    Int64,
    Decimal,
}

macro_rules! is_whole_match {
    ($text:expr, $pattern:literal) => {{
        static WHOLE: LazyLock<Option<Regex>> =
            LazyLock::new(|| Regex::new(&format!("^(?:{})$", format!($pattern))).ok());
        WHOLE.as_ref().is_some_and(|regex| regex.is_match($text))
    }};
}

impl Format {
    pub fn allows(self, value: &Json) -> bool {
        let integer = || value.as_exact().and_then(|it| it.as_i64());
        match (self, value) {
            (Self::Int32, Json::Number(_)) => integer().is_some_and(|it| i32::try_from(it).is_ok()),
            (Self::Int64, Json::Number(_)) => integer().is_some(),
            (_, Json::Text(text)) => self.allows_text(text),
            _ => true,
        }
    }

    fn allows_text(self, text: &str) -> bool {
        match self {
            Self::DateTime => instant_of(text).is_some(),
            Self::Date => date_of(text).is_some(),
            Self::Time => instant_of(&format!("2000-01-01T{text}")).is_some(),
            Self::Duration => {
                !text.ends_with(['P', 'T'])
                    && is_whole_match!(
                        text,
                        "P([0-9]+W|([0-9]+Y)?([0-9]+M)?([0-9]+D)?(T([0-9]+H)?([0-9]+M)?([0-9]+S)?)?)"
                    )
            }
            Self::Uuid => text.len() == 36 && uuid::Uuid::try_parse(text).is_ok(),
            Self::Email => {
                is_whole_match!(text, r#"({ATOM}(\.{ATOM})*|"[ !#-~]*")@({LABEL}(\.{LABEL})*|\[[0-9A-Fa-f.:IPv]+\])"#)
            }
            Self::Hostname => text.len() <= 253 && is_whole_match!(text, r"{LABEL}(\.{LABEL})*"),
            Self::Ipv4 => text.parse::<Ipv4Addr>().is_ok(),
            Self::Ipv6 => text.parse::<Ipv6Addr>().is_ok(),
            Self::Uri => is_whole_match!(text, "[A-Za-z][A-Za-z0-9+.-]*:{URI_TEXT}"),
            Self::UriReference => is_whole_match!(text, "{URI_TEXT}"),
            Self::Regex => Regex::new(text).is_ok(),
            Self::JsonPointer => {
                text.is_empty()
                    || (text.starts_with('/') && text.split('~').skip(1).all(|it| it.starts_with(['0', '1'])))
            }
            Self::Double | Self::Float | Self::Int32 | Self::Int64 | Self::Decimal => true,
        }
    }
}

/// RFC 3339, in which only the last minute of a day in UTC can have a leap second.
pub fn instant_of(text: &str) -> Option<DateTime<Utc>> {
    let is_strict = matches!(text.as_bytes().get(10), Some(b'T' | b't')) && text.is_ascii();
    let at = DateTime::parse_from_rfc3339(text).ok().filter(|_| is_strict)?.to_utc();
    (at.nanosecond() < 1_000_000_000 || (at.hour(), at.minute()) == (23, 59)).then_some(at)
}

pub fn date_of(text: &str) -> Option<NaiveDate> {
    let is_in_place = |(at, byte): (usize, u8)| if at == 4 || at == 7 { byte == b'-' } else { byte.is_ascii_digit() };
    text.parse().ok().filter(|_| text.len() == 10 && text.bytes().enumerate().all(is_in_place))
}
