//! For contracts, which are read and written as YAML.

use std::collections::HashMap;
use std::fmt;

use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Exact, Json};

struct AnyValue;

impl Json<'static> {
    /// serde hands a decimal over as a double. This finds its digits again, in the `text` that it was read from.
    pub fn restore_digits(&mut self, text: &str) -> Result<(), String> {
        let mut written = HashMap::<_, Vec<_>>::new();
        let words = text.split(|it: char| !it.is_ascii_alphanumeric() && !"+-._".contains(it));
        for number in words.filter_map(|word| Json::parse(word.trim_start_matches('+').as_bytes()).ok()) {
            if let Some(double) = number.as_double() {
                written.entry(double.to_bits()).or_default().push(number.into_owned());
            }
        }
        self.restore(&written)
    }

    fn restore(&mut self, written: &HashMap<u64, Vec<Self>>) -> Result<(), String> {
        let alike = self.as_double().and_then(|double| written.get(&double.to_bits())).map_or(&[][..], |all| all);
        match (&mut *self, alike) {
            (Self::List(all), _) => all.iter_mut().try_for_each(|it| it.restore(written))?,
            (Self::Object(all), _) => all.iter_mut().try_for_each(|(_, it)| it.restore(written))?,
            (_, [first, rest @ ..]) if rest.iter().all(|other| other == first) => *self = first.clone(),
            // Integers come whole.
            (_, all) if all.iter().all(|it| it.as_exact().is_some_and(Exact::is_integer)) => {}
            (number, _) => return Err(format!("two numbers near {number} differ only past their 15th digit")),
        }
        Ok(())
    }
}

impl<'de> Deserialize<'de> for Json<'static> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue)
    }
}

impl<'de> Visitor<'de> for AnyValue {
    type Value = Json<'static>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Json::Null)
    }

    fn visit_none<E>(self) -> Result<Self::Value, E> {
        Ok(Json::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Self::Value, E> {
        Ok(Json::Bool(flag))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Self::Value, E> {
        Ok(Json::number(number))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Self::Value, E> {
        Ok(Json::number(number))
    }

    fn visit_i128<E>(self, number: i128) -> Result<Self::Value, E> {
        Ok(Json::number(number))
    }

    fn visit_u128<E>(self, number: u128) -> Result<Self::Value, E> {
        Ok(Json::number(number))
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<Self::Value, E> {
        if number.is_finite() { Ok(Json::number(number)) } else { Err(E::custom("a number must be finite")) }
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Json::text(text))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut all: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| all.next_element().transpose()).collect::<Result<_, _>>().map(Json::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut all: A) -> Result<Self::Value, A::Error> {
        let members = std::iter::from_fn(|| all.next_entry::<String, _>().transpose());
        members.collect::<Result<Vec<_>, _>>().map(Json::object)
    }
}

impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => serializer.serialize_unit(),
            Self::Bool(flag) => flag.serialize(serializer),
            Self::Number(text) => text.parse::<serde_json::Number>().ok().serialize(serializer),
            Self::Text(text) => text.serialize(serializer),
            Self::List(elements) => elements.serialize(serializer),
            Self::Object(members) => serializer.collect_map(members.iter().map(|(name, value)| (name, value))),
        }
    }
}
