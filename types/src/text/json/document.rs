//! Values of the types `json` and `jsonb`.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use crate::{QueryError, SqlState};

const MAX_DEPTH: usize = 100;
/// `jsonb` writes out the zeros that an exponent stands for.
const MAX_EXPONENT: usize = 1000;

/// The top level of a document, with what lies below as it was written.
pub enum Json<'a> {
    /// Of a repeated key, the last value.
    Object(BTreeMap<String, &'a str>),
    Array(Vec<&'a str>),
    Scalar(&'a str),
}

impl<'a> Json<'a> {
    pub fn read(text: &'a str) -> Result<Self, QueryError> {
        Ok(match Self::kind(text) {
            "object" => {
                let members: BTreeMap<String, &RawValue> = serde_json::from_str(text).map_err(invalid)?;
                Self::Object(members.into_iter().map(|(key, value)| (key, value.get())).collect())
            }
            "array" => {
                let elements: Vec<&RawValue> = serde_json::from_str(text).map_err(invalid)?;
                Self::Array(elements.into_iter().map(RawValue::get).collect())
            }
            _ => Self::Scalar(check(text)?),
        })
    }

    /// As `json_typeof` names it.
    pub fn kind(text: &str) -> &'static str {
        match text.trim_ascii_start().bytes().next() {
            Some(b'{') => "object",
            Some(b'[') => "array",
            Some(b'"') => "string",
            Some(b't' | b'f') => "boolean",
            Some(b'n') => "null",
            _ => "number",
        }
    }

    pub fn quote(text: &str) -> String {
        serde_json::Value::from(text).to_string()
    }

    pub fn unquote(string: &str) -> Result<String, QueryError> {
        without_nul(serde_json::from_str(string).map_err(invalid)?)
    }
}

/// The document without the white space around it.
pub fn check(text: &str) -> Result<&str, QueryError> {
    serde_json::from_str::<&RawValue>(text).map(RawValue::get).map_err(invalid)
}

/// As `jsonb` prints it: shorter keys first, each key once, and numbers without exponents.
pub fn normalize(text: &str) -> Result<String, QueryError> {
    normalize_at(text, 0)
}

fn normalize_at(text: &str, depth: usize) -> Result<String, QueryError> {
    if depth > MAX_DEPTH {
        return Err(SqlState::ProgramLimitExceeded.error(format!("jsonb is nested over {MAX_DEPTH} levels deep")));
    }
    match Json::read(text)? {
        Json::Object(members) => {
            let mut members: Vec<_> = members.into_iter().collect();
            members.sort_by_key(|(key, _)| key.len());
            let member =
                |(key, value)| Ok(format!("{}: {}", Json::quote(&without_nul(key)?), normalize_at(value, depth + 1)?));
            Ok(format!("{{{}}}", members.into_iter().map(member).collect::<Result<Vec<_>, QueryError>>()?.join(", ")))
        }
        Json::Array(elements) => {
            let elements = elements.into_iter().map(|element| normalize_at(element, depth + 1));
            Ok(format!("[{}]", elements.collect::<Result<Vec<_>, _>>()?.join(", ")))
        }
        Json::Scalar(text) => match Json::kind(text) {
            "string" => Ok(Json::quote(&Json::unquote(text)?)),
            "number" => plain_number(text),
            _ => Ok(text.into()),
        },
    }
}

fn plain_number(text: &str) -> Result<String, QueryError> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let exponent = exponent.parse::<isize>().ok().filter(|exponent| exponent.unsigned_abs() <= MAX_EXPONENT);
    let exponent = exponent.ok_or_else(|| {
        SqlState::ProgramLimitExceeded
            .error(format!("a number in jsonb can have an exponent of at most {MAX_EXPONENT}"))
    })?;
    let (whole, decimals) =
        mantissa.trim_start_matches('-').split_once('.').unwrap_or((mantissa.trim_start_matches('-'), ""));
    let zeros = "0".repeat(exponent.unsigned_abs());
    let (digits, point) = match exponent {
        ..0 => (format!("{zeros}{whole}{decimals}"), whole.len()),
        _ => (format!("{whole}{decimals}{}", &zeros[decimals.len().min(zeros.len())..]), whole.len() + zeros.len()),
    };
    let (whole, decimals) = digits.split_at(point);
    let sign = if text.starts_with('-') && digits.contains(|digit| digit != '0') { "-" } else { "" };
    Ok(format!("{sign}{:0>1}{}{decimals}", whole.trim_start_matches('0'), if decimals.is_empty() { "" } else { "." }))
}

fn without_nul(text: String) -> Result<String, QueryError> {
    if text.contains('\0') {
        return Err(SqlState::UntranslatableCharacter.error("\\u0000 cannot be converted to text"));
    }
    Ok(text)
}

fn invalid(cause: serde_json::Error) -> QueryError {
    SqlState::InvalidTextRepresentation.error(format!("invalid input syntax for type json: {cause}"))
}
