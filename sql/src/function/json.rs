//! `json` and `jsonb`. Both are held as text: `json` as it was written, and `jsonb` as PostgreSQL would print it.

use arrow::array::{Array, ArrayRef, AsArray};
use icepilot_types::{Json, QueryError, SqlState, TextWriter, Type, Zone};

use super::Call;
use super::rows::{Row, Rows, Value, Values};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum JsonFunction {
    /// By a key, or by an index from 0 that counts from the end if it is negative.
    Member,
    /// By an array of keys and indexes.
    Path,
    /// A string without its quotes, NULL for `null`, and anything else as it is.
    Text,
    Contains,
    Equals,
    /// Whether any of an array of texts is a key, an element or the string itself.
    HasAny,
    HasAll,
    TypeOf,
    ArrayLength,
    /// `to_json`
    From(Zone),
    /// Of keys and values in turn, all of them `json`.
    BuildObject,
    BuildArray,
}

pub(super) fn evaluate(function: &JsonFunction, call: &Call, arguments: &[ArrayRef]) -> Values {
    use JsonFunction as F;
    let (rows, all_rows) = (Rows::strict(arguments), Rows::requiring(0, arguments));
    match function {
        F::Member if call.parameters[1] == Type::Text => rows.texts(|row| match Json::read(row.text(0))? {
            Json::Object(members) => Ok(members.get(row.text(1)).copied()),
            _ => Ok(None),
        }),
        F::Member => rows.texts(|row| match Json::read(row.text(0))? {
            Json::Array(elements) => Ok(element(&elements, row.integer(1))),
            Json::Object(_) => Ok(None),
            // A `jsonb` scalar is stored as an array of one.
            _ => Ok(element(&[row.text(0)], row.integer(1)).filter(|_| call.result == Type::Jsonb)),
        }),
        F::Path => rows.texts(|row| follow(row.text(0), &keys(arguments, row))),
        F::Text => rows.texts(|row| match row.text(0) {
            "null" => Ok(None),
            text if text.starts_with('"') => Json::unquote(text).map(Some),
            text => Ok(Some(text.to_owned())),
        }),
        F::Contains => rows.booleans(|row| match (Json::read(row.text(0))?, Json::read(row.text(1))?) {
            (Json::Array(elements), Json::Scalar(wanted)) => {
                Ok(Some(elements.iter().any(|held| same_scalar(held, wanted))))
            }
            _ => contains(row.text(0), row.text(1)).map(Some),
        }),
        F::Equals => rows.booleans(|row| equals(row.text(0), row.text(1)).map(Some)),
        F::HasAny | F::HasAll => rows.booleans(|row| {
            let document = Json::read(row.text(0))?;
            let has = |key: &str| match &document {
                Json::Object(members) => members.contains_key(key),
                Json::Array(elements) => elements.contains(&Json::quote(key).as_str()),
                Json::Scalar(text) => *text == Json::quote(key),
            };
            let mut keys = keys(arguments, row).into_iter().flatten();
            Ok(Some(if *function == F::HasAny { keys.any(has) } else { keys.all(has) }))
        }),
        F::TypeOf => rows.texts(|row| Ok(Some(Json::kind(row.text(0))))),
        F::ArrayLength => rows.integers(|row| match Json::read(row.text(0))? {
            Json::Array(elements) => Ok(Some(elements.len() as i32)),
            _ => Err(SqlState::InvalidParameterValue.error("cannot get array length of a non-array")),
        }),
        F::From(zone) => {
            let writer = TextWriter::json(arguments[0].as_ref(), zone)?;
            rows.texts(|row| {
                let mut text = Vec::new();
                writer.write(row.index, &mut text);
                Ok(Some(String::from_utf8_lossy(&text).into_owned()))
            })
        }
        F::BuildArray => all_rows.texts(|row| {
            Ok(Some(format!(
                "[{}]",
                row.texts_from(0).map(|value| value.unwrap_or("null")).collect::<Vec<_>>().join(", ")
            )))
        }),
        F::BuildObject => all_rows.texts(|row| {
            let members =
                (0..arguments.len()).step_by(2).map(|at| member(row.optional_text(at), row.optional_text(at + 1)));
            Ok(Some(format!("{{{}}}", members.collect::<Result<Vec<_>, _>>()?.join(", "))))
        }),
    }
}

fn keys<'a>(arguments: &'a [ArrayRef], row: Row) -> Vec<Option<&'a str>> {
    let lists = arguments[1].as_list::<i32>();
    let (texts, offsets) = (lists.values().as_string::<i32>(), lists.value_offsets());
    (offsets[row.index] as usize..offsets[row.index + 1] as usize)
        .map(|at| texts.is_valid(at).then(|| texts.value(at)))
        .collect()
}

fn element<'a>(elements: &[&'a str], index: i32) -> Option<&'a str> {
    let index = if index < 0 { elements.len().checked_add_signed(index as isize)? } else { index as usize };
    elements.get(index).copied()
}

fn follow<'a>(mut document: &'a str, path: &[Option<&str>]) -> Value<&'a str> {
    for step in path {
        let next = match (Json::read(document)?, step) {
            (Json::Object(members), Some(key)) => members.get(*key).copied(),
            (Json::Array(elements), Some(index)) => {
                index.trim_ascii_start().parse().ok().and_then(|index| element(&elements, index))
            }
            _ => None,
        };
        let Some(next) = next else { return Ok(None) };
        document = next;
    }
    Ok(Some(document.trim_ascii()))
}

fn member(key: Option<&str>, value: Option<&str>) -> Result<String, QueryError> {
    let key = key.ok_or_else(|| SqlState::NullValueNotAllowed.error("null value not allowed for object key"))?;
    let quote = if key.starts_with('"') { "" } else { "\"" };
    Ok(format!("{quote}{key}{quote} : {}", value.unwrap_or("null")))
}

fn contains(whole: &str, part: &str) -> Result<bool, QueryError> {
    match (Json::read(whole)?, Json::read(part)?) {
        (Json::Object(held), Json::Object(wanted)) => {
            every(wanted.iter().map(|(key, part)| held.get(key).map_or(Ok(false), |whole| contains(whole, part))))
        }
        (Json::Array(held), Json::Array(wanted)) => every(wanted.iter().map(|part| {
            every(held.iter().map(|whole| contains(whole, part).map(|is_found| !is_found)))
                .map(|is_missing| !is_missing)
        })),
        (Json::Scalar(a), Json::Scalar(b)) => Ok(same_scalar(a, b)),
        _ => Ok(false),
    }
}

fn equals(a: &str, b: &str) -> Result<bool, QueryError> {
    match (Json::read(a)?, Json::read(b)?) {
        (Json::Object(a), Json::Object(b)) if a.keys().eq(b.keys()) => {
            every(a.values().zip(b.values()).map(|(a, b)| equals(a, b)))
        }
        (Json::Array(a), Json::Array(b)) if a.len() == b.len() => every(a.iter().zip(b).map(|(a, b)| equals(a, b))),
        (Json::Scalar(a), Json::Scalar(b)) => Ok(same_scalar(a, b)),
        _ => Ok(false),
    }
}

fn every(mut tests: impl Iterator<Item = Result<bool, QueryError>>) -> Result<bool, QueryError> {
    tests.find(|test| *test != Ok(true)).unwrap_or(Ok(true))
}

/// In `jsonb`, equal values differ at most in a number's trailing zeros.
fn same_scalar(a: &str, b: &str) -> bool {
    let [a, b] =
        [a, b].map(|text| if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text });
    a == b
}
