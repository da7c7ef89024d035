//! Reading JSON, one level of the type at a time. Numbers stay text until their type reads them, so none is rounded.

use std::collections::BTreeMap;

use arrow::array::ArrayRef;
use serde_json::value::RawValue;

use crate::text::{Zone, each, parse_column};
use crate::{QueryError, SqlState, Type, list_array, map_array, struct_array};

const MAX_QUOTED_BYTES: usize = 100;

pub fn parse(texts: &[Option<&str>], ty: &Type, zone: &Zone) -> Result<ArrayRef, QueryError> {
    let values = texts.iter().map(|text| text.map_or(Ok(None), |text| document(text, ty)));
    column(&values.collect::<Result<Vec<_>, _>>()?, ty, zone)
}

/// The elements of a JSON array of scalars, each as its type's own text.
pub fn split_scalars(text: &str, ty: &Type) -> Result<Vec<Option<String>>, QueryError> {
    elements(text, ty)?.into_iter().map(|json| json.map(|json| scalar(json, ty)).transpose()).collect()
}

/// `values` are well-formed JSON without white space around it.
fn column(values: &[Option<&str>], ty: &Type, zone: &Zone) -> Result<ArrayRef, QueryError> {
    match ty {
        Type::Array(element) => {
            let lists = split(values, |json| elements(json, ty))?;
            let elements: Vec<_> = lists.iter().flatten().flatten().copied().collect();
            list_array(lengths(&lists), column(&elements, element, zone)?)
        }
        Type::Map(key, value) => {
            let maps = split(values, |json| entries(json, ty))?;
            let entries = maps.iter().flatten().flatten();
            let (keys, values): (Vec<_>, Vec<_>) = entries.map(|(key, value)| (Some(key.as_str()), *value)).unzip();
            map_array(lengths(&maps), parse_column(&keys, key, zone)?, column(&values, value, zone)?)
        }
        Type::Struct(members) => {
            let mut columns = vec![vec![None; values.len()]; members.len()];
            for (row, object) in split(values, |json| entries(json, ty))?.into_iter().enumerate() {
                for (name, value) in object.unwrap_or_default() {
                    let missing =
                        || SqlState::InvalidTextRepresentation.error(format!("{ty} has no member \"{name}\""));
                    columns[members.iter().position(|member| member.0 == name).ok_or_else(missing)?][row] = value;
                }
            }
            let columns = columns.iter().zip(members).map(|(values, (_, ty))| column(values, ty, zone));
            let nulls = values.iter().map(Option::is_some).collect();
            struct_array(ty, columns.collect::<Result<_, _>>()?, Some(nulls))
        }
        _ => {
            let texts: Vec<_> = each(values, |json| scalar(json, ty))?;
            parse_column(&texts.iter().map(Option::as_deref).collect::<Vec<_>>(), ty, zone)
        }
    }
}

fn split<'a, T>(
    values: &[Option<&'a str>],
    parts: impl Fn(&'a str) -> Result<Vec<T>, QueryError>,
) -> Result<Vec<Option<Vec<T>>>, QueryError> {
    values.iter().map(|json| json.map(&parts).transpose()).collect()
}

fn lengths<T>(values: &[Option<Vec<T>>]) -> impl Iterator<Item = Option<usize>> {
    values.iter().map(|parts| parts.as_ref().map(Vec::len))
}

fn document<'a>(text: &'a str, ty: &Type) -> Result<Option<&'a str>, QueryError> {
    let value: Option<&RawValue> = serde_json::from_str(text).map_err(|cause| invalid(text, ty, &cause))?;
    Ok(value.map(RawValue::get))
}

fn elements<'a>(json: &'a str, ty: &Type) -> Result<Vec<Option<&'a str>>, QueryError> {
    let elements: Vec<Option<&RawValue>> = serde_json::from_str(json).map_err(|cause| invalid(json, ty, &cause))?;
    Ok(elements.into_iter().map(|element| element.map(RawValue::get)).collect())
}

/// In their written order. As in `jsonb`, the last of a repeated key counts.
fn entries<'a>(json: &'a str, ty: &Type) -> Result<Vec<(String, Option<&'a str>)>, QueryError> {
    let object: BTreeMap<String, &RawValue> = serde_json::from_str(json).map_err(|cause| invalid(json, ty, &cause))?;
    let mut entries: Vec<_> = object.into_iter().map(|(key, value)| (key, value.get())).collect();
    // Each value is a slice of `json`.
    entries.sort_by_key(|(_, value)| value.as_ptr());
    Ok(entries.into_iter().map(|(key, value)| (key, (value != "null").then_some(value))).collect())
}

fn scalar(json: &str, ty: &Type) -> Result<String, QueryError> {
    if json.starts_with(['"', '[', '{']) {
        return serde_json::from_str(json).map_err(|cause| invalid(json, ty, &cause));
    }
    Ok(json.to_owned())
}

fn invalid(json: &str, ty: &Type, cause: &serde_json::Error) -> QueryError {
    let shown = &json[..json.floor_char_boundary(MAX_QUOTED_BYTES)];
    let ellipsis = if shown.len() < json.len() { "..." } else { "" };
    let hint = match ty {
        _ if !cause.is_data() => format!("It must be JSON: {cause}."),
        Type::Array(_) if !ty.is_json() => "It must be a JSON array of single values.".to_owned(),
        Type::Array(_) => "It must be a JSON array.".to_owned(),
        Type::Struct(_) | Type::Map(..) => "It must be a JSON object.".to_owned(),
        _ => "It must be a single JSON value.".to_owned(),
    };
    SqlState::InvalidTextRepresentation
        .error(format!("invalid input syntax for type {ty}: \"{shown}{ellipsis}\""))
        .with_hint(hint)
}
