//! A first draft of a contract, which all of its samples pass.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;

use super::Contract;
use crate::json::Json;
use crate::patch::FieldType;
use crate::schema::Format;

/// Returns YAML. Without a `key`, it is a field that no two records share a value of.
pub fn infer(name: &str, table: &str, key: &[String], samples: &[Bytes]) -> Result<String, String> {
    let read = |(number, bytes)| match Json::parse(bytes) {
        Ok(record @ Json::Object(_)) => Ok(record),
        Ok(_) => Err(format!("record {number} is not an object")),
        Err(cause) => Err(format!("record {number} is not JSON: {cause}")),
    };
    let records: Vec<_> = (1..).zip(samples.iter().map(|it| &it[..])).map(read).collect::<Result<_, _>>()?;
    let first = records.first().ok_or("there are no records")?;
    let key = match key {
        [] => vec![guess_key(first, &records).ok_or("no field tells the records apart; give --key")?],
        given => given.iter().map(String::as_str).collect(),
    };
    let mut by_key = HashMap::new();
    for (number, record) in (1..).zip(&records) {
        let values = Vec::from_iter(key.iter().map(|name| record.get(name).map(Json::canonical)));
        if by_key
            .insert(values, record)
            .is_some_and(|earlier| earlier != record && key.iter().all(|it| record.get(it).is_some()))
        {
            return Err(format!("record {number} has the key of an earlier one, with other values"));
        }
    }
    let draft = Json::object([
        ("name", Json::text(name)),
        ("version", Json::text("1.0.0")),
        ("table", Json::text(table)),
        ("key", Json::List(key.into_iter().map(Json::text).collect())),
        ("schema", schema_of(&Vec::from_iter(&records))),
    ]);
    Ok(Contract::read(serde_saphyr::to_string(&draft).map_err(|error| error.to_string())?)?.text)
}

fn guess_key<'a>(first: &'a Json, records: &[Json]) -> Option<&'a str> {
    let tells_apart = |name: &&str| {
        let values =
            records.iter().filter_map(|it| it.get(name)).filter(|it| matches!(it, Json::Text(_) | Json::Number(_)));
        HashSet::<_>::from_iter(values.map(Json::canonical)).len() == records.len()
    };
    first
        .members()
        .iter()
        .map(|(name, _)| &**name)
        .filter(tells_apart)
        .min_by_key(|it| !it.to_lowercase().ends_with("id"))
}

fn schema_of(all: &[&Json]) -> Json<'static> {
    let values = Vec::from_iter(all.iter().copied().filter(|value| !value.is_null()));
    let are_all = |test: fn(&Json) -> bool| !values.is_empty() && values.iter().all(|value| test(value));
    let (kind, mut rest) = if are_all(|it| matches!(it, Json::Object(_))) {
        (Some("object"), members_of(&values))
    } else if are_all(|it| matches!(it, Json::List(_))) {
        (Some("array"), vec![("items", schema_of(&Vec::from_iter(values.iter().flat_map(|it| it.elements()))))])
    } else if are_all(|it| it.as_text().is_some() && Format::Uuid.allows(it)) {
        (Some("string"), vec![("format", Json::text("uuid"))])
    } else {
        let (kind, format) = FieldType::of(&values).keywords();
        (kind, Vec::from_iter(format.map(|format| ("format", Json::text(format)))))
    };
    let is_nullable = values.len() < all.len();
    let types =
        |kind| if is_nullable { Json::List(vec![Json::text(kind), Json::text("null")]) } else { Json::text(kind) };
    rest.splice(..0, kind.map(|kind| ("type", types(kind))));
    Json::object(rest)
}

fn members_of(objects: &[&Json]) -> Vec<(&'static str, Json<'static>)> {
    let mut seen = HashSet::new();
    let names = objects.iter().flat_map(|it| it.members()).map(|(name, _)| &**name).filter(|name| seen.insert(*name));
    let members =
        Vec::from_iter(names.map(|name| (name, Vec::from_iter(objects.iter().filter_map(|it| it.get(name))))));
    let required =
        members.iter().filter(|(_, values)| values.len() == objects.len()).map(|(name, _)| Json::text(*name));
    vec![
        ("required", Json::List(required.collect())),
        ("properties", Json::object(members.iter().map(|(name, values)| (*name, schema_of(values))))),
    ]
}
