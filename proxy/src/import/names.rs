//! Matching a file's names to a table's, and showing names and types.

use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use icepilot_types::Type;

use super::options::argument;

/// Where `name` is among `names`: as it is, or else as the only one that differs just in case, spaces and underscores.
pub fn find(name: &str, names: &[&str]) -> Option<usize> {
    names.iter().position(|known| *known == name).or_else(|| {
        let mut similar = (0..names.len()).filter(|position| loosely(names[*position]).eq(loosely(name)));
        similar.next().filter(|_| similar.next().is_none())
    })
}

fn loosely(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|c| !c.is_whitespace() && *c != '_').flat_map(char::to_lowercase)
}

pub fn of(fields: &Fields) -> Vec<&str> {
    fields.iter().map(|field| field.name().as_str()).collect()
}

/// How flags and messages name a member of the struct at `parent`, which is empty for a row.
pub fn member(parent: &str, name: &str) -> String {
    if parent.is_empty() { name.into() } else { format!("{parent}.{name}") }
}

/// Likewise for the elements of a list and the values of a map.
pub fn element(parent: &str) -> String {
    format!("{parent}[]")
}

pub fn unknown(path: &str, owner: &str, names: &[&str]) -> String {
    let fix = format!("add it to the table, or pass --skip-column {}", argument(path));
    format!("column \"{path}\" is not in {owner}, which has {}; {fix}", names.join(", "))
}

/// As in `CREATE TABLE`, with quotes where a query will need them.
pub fn describe(fields: &Fields) -> String {
    let is_plain = |name: &str| {
        name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_')) && !name.starts_with(|c: char| c.is_numeric())
    };
    let columns = fields.iter().map(|field| match (field.name(), type_name(field.data_type())) {
        (name, kind) if is_plain(name) => format!("{name} {kind}"),
        (name, kind) => format!("\"{}\" {kind}", name.replace('"', "\"\"")),
    });
    columns.collect::<Vec<_>>().join(", ")
}

pub fn type_name(data_type: &DataType) -> String {
    if let Some((key, value)) = key_and_value(data_type) {
        return format!("map<{}, {}>", type_name(key.data_type()), type_name(value.data_type()));
    }
    match (data_type, Type::from_arrow(data_type)) {
        (DataType::Struct(fields), _) => format!("struct<{}>", describe(fields)),
        (DataType::List(element), _) => format!("{}[]", type_name(element.data_type())),
        (DataType::Timestamp(unit, zone), _) => {
            let precision = if *unit == TimeUnit::Nanosecond { "(9)" } else { "" };
            format!("{}{precision}", if zone.is_some() { "timestamptz" } else { "timestamp" })
        }
        (DataType::Time64(_), _) => "time".into(),
        (_, Some(Type::Numeric(numeric))) => format!("numeric({},{})", numeric.precision, numeric.scale),
        (_, Some(kind)) => kind.to_string(),
        (_, None) => data_type.to_string(),
    }
}

pub fn key_and_value(data_type: &DataType) -> Option<(&Field, &Field)> {
    let DataType::Map(entries, _) = data_type else { return None };
    let DataType::Struct(fields) = entries.data_type() else { return None };
    Some((fields.first()?, fields.get(1)?))
}
