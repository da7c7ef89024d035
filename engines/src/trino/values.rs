//! A page's rows, from JSON to Arrow. Numbers are read from their own digits, so none passes through a double.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, IntervalMonthDayNanoArray, RecordBatch, RecordBatchOptions, StringArray,
    Time64MicrosecondArray,
};
use arrow::datatypes::{IntervalMonthDayNano, SchemaRef};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use icepilot_types::{QueryError, SqlState, Type, Zone, list_array, map_array, parse_column, struct_array};
use serde::Deserialize;
use serde_json::value::RawValue;

/// As JSON, and `None` for NULL.
type Cell<'a> = Option<&'a str>;
type Values = Result<ArrayRef, QueryError>;

pub(super) fn batch(rows: &str, types: &[Type], schema: &SchemaRef) -> Result<RecordBatch, QueryError> {
    let rows: Vec<Vec<Option<&RawValue>>> = read(rows)?;
    let rows: Vec<_> = rows.into_iter().map(|row| Some(cells(row))).collect();
    let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
    RecordBatch::try_new_with_options(schema.clone(), members(&rows, types.iter())?, &options).map_err(|_| malformed())
}

fn column(values: &[Cell], ty: &Type) -> Values {
    let all_start = |test: fn(char) -> bool| values.iter().flatten().all(|value| value.starts_with(test));
    match ty {
        Type::Array(element) => {
            let lists = each(values, list)?;
            let elements: Vec<_> = lists.iter().flatten().flatten().copied().collect();
            list_array(lengths(&lists), column(&elements, element)?)
        }
        Type::Struct(_) => {
            let nulls = values.iter().map(Option::is_some).collect();
            struct_array(ty, members(&each(values, list)?, ty.children().into_iter())?, Some(nulls))
        }
        // The rendered SQL gives the next three in forms of its own: pairs, three counts, and microseconds.
        Type::Map(..) if all_start(|first| first == '[') => {
            let maps = each(values, list)?;
            let pairs: Vec<_> = maps.iter().flatten().flatten().copied().collect();
            let sides = members(&each(&pairs, list)?, ty.children().into_iter())?;
            map_array(lengths(&maps), sides[0].clone(), sides[1].clone())
        }
        Type::Interval if all_start(|first| first == '[') => {
            Ok(Arc::new(IntervalMonthDayNanoArray::from(each(values, interval)?)))
        }
        Type::Time if all_start(|first| first != '"') => {
            Ok(Arc::new(Time64MicrosecondArray::from(each(values, read)?)))
        }
        Type::Map(key, value) => objects(values, key, value),
        Type::Bytea => {
            let bytes = each(values, |value| STANDARD.decode(text(value)?.as_bytes()).map_err(|_| malformed()))?;
            Ok(Arc::new(BinaryArray::from_iter(bytes)))
        }
        Type::Text | Type::Json => Ok(Arc::new(StringArray::from_iter(each(values, text)?))),
        _ => {
            let texts = each(values, |value| text(value).map(|text| as_in_postgres(text, ty)))?;
            parse_column(&texts.iter().map(Option::as_deref).collect::<Vec<_>>(), ty, &Zone::default())
        }
    }
}

/// The columns of some rows.
fn members<'a>(rows: &[Option<Vec<Cell>>], types: impl Iterator<Item = &'a Type>) -> Result<Vec<ArrayRef>, QueryError> {
    let member = |(position, ty): (usize, &Type)| {
        let values = rows.iter().map(|row| row.as_ref().map_or(Some(None), |row| row.get(position).copied()));
        column(&values.collect::<Option<Vec<_>>>().ok_or_else(malformed)?, ty)
    };
    types.enumerate().map(member).collect()
}

fn objects(maps: &[Cell], key: &Type, value: &Type) -> Values {
    let maps = each(maps, |map| Ok(Vec::from_iter(read::<BTreeMap<String, Option<&RawValue>>>(map)?)))?;
    let entries = || maps.iter().flatten().flatten();
    let keys: Vec<_> = entries().map(|(key, _)| serde_json::Value::from(key.as_str()).to_string()).collect();
    let keys: Vec<_> = keys.iter().map(|key| Some(key.as_str())).collect();
    map_array(lengths(&maps), column(&keys, key)?, column(&cells(entries().map(|entry| entry.1)), value)?)
}

fn interval(json: &str) -> Result<IntervalMonthDayNano, QueryError> {
    let [months, days, micros]: [i64; 3] = read(json)?;
    match (months.try_into(), days.try_into(), micros.checked_mul(1000)) {
        (Ok(months), Ok(days), Some(nanos)) => Ok(IntervalMonthDayNano::new(months, days, nanos)),
        _ => Err(SqlState::DatetimeFieldOverflow.error("interval out of range")),
    }
}

/// Trino signs its years and has a year 0. It spells an interval as `-1-2` or as `-3 04:05:06.789`, with one sign.
fn as_in_postgres<'a>(text: Cow<'a, str>, ty: &Type) -> Cow<'a, str> {
    let unsigned = text.trim_start_matches(['+', '-']);
    let sign = if text.starts_with('-') { "-" } else { "" };
    let spelled = match (ty, unsigned.split_once('-'), unsigned.split_once(' ')) {
        (Type::Date | Type::Timestamp | Type::Timestamptz, Some((year, rest)), _) => match year.parse::<u32>() {
            Ok(year) if year == 0 || sign == "-" => format!("{:04}-{rest} BC", u64::from(year) + 1),
            _ if text.starts_with('+') => unsigned.to_owned(),
            _ => return text,
        },
        (Type::Interval, Some((years, months)), _) => format!("{sign}{years} years {sign}{months} months"),
        (Type::Interval, _, Some((days, time))) => format!("{sign}{days} days {sign}{time}"),
        _ => return text,
    };
    spelled.into()
}

/// A string's characters, and anything else as it is written.
fn text(json: &str) -> Result<Cow<'_, str>, QueryError> {
    match json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(escaped) if escaped.contains('\\') => read(json).map(Cow::Owned),
        plain => Ok(plain.unwrap_or(json).into()),
    }
}

fn list(json: &str) -> Result<Vec<Cell<'_>>, QueryError> {
    read::<Vec<Option<&RawValue>>>(json).map(cells)
}

fn cells<'a>(values: impl IntoIterator<Item = Option<&'a RawValue>>) -> Vec<Cell<'a>> {
    values.into_iter().map(|value| value.map(RawValue::get)).collect()
}

fn lengths<T>(lists: &[Option<Vec<T>>]) -> impl Iterator<Item = Option<usize>> {
    lists.iter().map(|list| list.as_ref().map(Vec::len))
}

fn each<'a, T>(
    values: &[Cell<'a>],
    decode: impl Fn(&'a str) -> Result<T, QueryError>,
) -> Result<Vec<Option<T>>, QueryError> {
    values.iter().map(|value| value.map(&decode).transpose()).collect()
}

fn read<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T, QueryError> {
    serde_json::from_str(json).map_err(|_| malformed())
}

fn malformed() -> QueryError {
    SqlState::InternalError.error("Trino sent rows that don't fit their columns")
}
