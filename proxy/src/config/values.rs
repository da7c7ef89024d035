//! Values that have a spelling of their own.

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use bytesize::ByteSize;
use chrono::NaiveTime;
use icepilot_access::Operation;
use icepilot_maintenance::Window;
use icepilot_router::Money;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use strum::VariantArray;

use super::suggest::did_you_mean;

/// A password or key, which no message or log shows.
#[derive(Clone, PartialEq)]
pub struct Secret(pub(super) String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Serde's own message for another type would quote the value.
        match toml::Value::deserialize(deserializer)? {
            toml::Value::String(text) if text.is_empty() => Err(D::Error::custom("a password or key can't be empty")),
            toml::Value::String(text) => Ok(Self(text)),
            _ => Err(D::Error::custom("a password or key must be a string in quotes")),
        }
    }
}

/// Of money.
#[derive(Clone, Copy, Default)]
pub struct Amount(pub Money);

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match f64::deserialize(deserializer) {
            Ok(units) if units == 0.0 || (1e-6..1e12).contains(&units) => Ok(Self(Money((units * 1e6).round() as u64))),
            _ => Err(D::Error::custom("an amount of money is a number such as 2.5, to a millionth")),
        }
    }
}

/// A list that is not empty, in which `write`, `ddl` and `all` stand for several.
pub struct Operations(pub Vec<Operation>);

impl<'de> Deserialize<'de> for Operations {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        use Operation::*;
        let (names, all) = (Vec::<String>::deserialize(deserializer)?, Operation::VARIANTS);
        let stands_for = |name: &String, operation: &Operation| match name.as_str() {
            "all" => true,
            "write" => matches!(operation, Insert | Update | Delete),
            "ddl" => matches!(operation, Create | Alter | Drop),
            name => operation.to_string() == name,
        };
        let unknown = names.iter().find(|name| !all.iter().any(|operation| stands_for(name, operation)));
        if names.is_empty() || unknown.is_some() {
            let known: Vec<_> = all.iter().map(Operation::to_string).collect();
            let hint = unknown.map(|name| did_you_mean(name, known.iter().map(String::as_str))).unwrap_or_default();
            return Err(D::Error::custom(format!("expected some of {}, write, ddl and all{hint}", known.join(", "))));
        }
        Ok(Self(all.iter().filter(|it| names.iter().any(|name| stands_for(name, it))).copied().collect()))
    }
}

/// More than zero bytes.
#[derive(Clone, Copy)]
pub struct Size(pub ByteSize);

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match toml::Value::deserialize(deserializer)? {
            toml::Value::String(text) => text,
            other => other.to_string(),
        };
        match text.trim().parse() {
            Ok(ByteSize(0)) => Err(D::Error::custom("a size must be more than zero")),
            Ok(size) => Ok(Self(size)),
            Err(_) => Err(D::Error::custom(format!("\"{text}\" is not a size such as \"512MiB\""))),
        }
    }
}

#[derive(Clone, Copy)]
pub struct SizeOrOff(pub Option<ByteSize>);

impl<'de> Deserialize<'de> for SizeOrOff {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let parse = |text: &str| match text {
            "off" => Some(None),
            _ => text.parse().ok().map(|size| Some(size).filter(|size| *size > ByteSize(0))),
        };
        spelled(deserializer, "\"off\" or a size such as \"512MiB\"", parse).map(Self)
    }
}

#[derive(Clone, Copy)]
pub struct Period(pub Duration);

impl<'de> Deserialize<'de> for Period {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Adding a longer one to the clock could overflow.
        const CENTURY: Duration = Duration::from_secs(100 * 366 * 24 * 3600);
        let parse = |text: &str| humantime::parse_duration(text).ok().filter(|period| *period <= CENTURY);
        spelled(deserializer, "a duration such as \"30s\" or \"5d\"", parse).map(Self)
    }
}

#[derive(Clone, Copy)]
pub struct Hours(pub Window);

impl<'de> Deserialize<'de> for Hours {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let time = |text: &str| NaiveTime::parse_from_str(&text.trim().replace("24:00", "00:00"), "%H:%M").ok();
        let parse = |text: &str| {
            let (from, until) = text.split_once('-').filter(|(from, until)| from.trim() != until.trim())?;
            Some(Window { from: time(from)?, until: time(until)? })
        };
        spelled(deserializer, "a window of two times in UTC such as \"22:00-06:00\"", parse).map(Self)
    }
}

#[derive(Clone, Copy)]
pub struct Address(pub SocketAddr);

impl<'de> Deserialize<'de> for Address {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let parse = |text: &str| text.replacen("localhost:", "127.0.0.1:", 1).parse().ok();
        spelled(deserializer, "an IP address and port such as \"127.0.0.1:5433\"", parse).map(Self)
    }
}

fn spelled<'de, D: Deserializer<'de>, T>(
    deserializer: D,
    expected: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<T, D::Error> {
    let text = String::deserialize(deserializer).map_err(|_| D::Error::custom(format!("expected {expected}")))?;
    parse(text.trim()).ok_or_else(|| D::Error::custom(format!("\"{text}\" is not {expected}")))
}
