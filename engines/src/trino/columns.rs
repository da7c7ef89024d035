//! The columns of a statement in Trino's own dialect, in our types. Whatever has no counterpart is text.

use std::collections::HashSet;

use icepilot_types::{Numeric, Type};
use serde::Deserialize;
use serde_json::Value;

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Column {
    pub name: String,
    #[serde(default)]
    type_signature: Value,
}

impl Column {
    pub fn ty(&self) -> Type {
        if self.type_signature["rawType"] == "json" { Type::Json } else { type_of(&self.type_signature) }
    }
}

fn type_of(signature: &Value) -> Type {
    let argument = |position: usize| &signature["arguments"][position]["value"];
    let digits = |position| u8::try_from(argument(position).as_u64()?).ok();
    match signature["rawType"].as_str().unwrap_or_default() {
        "boolean" => Type::Bool,
        "tinyint" | "smallint" => Type::Int2,
        "integer" => Type::Int4,
        "bigint" => Type::Int8,
        "real" => Type::Float4,
        "double" => Type::Float8,
        "decimal" if let (Some(precision), Some(scale)) = (digits(0), digits(1)) => {
            Type::Numeric(Numeric { precision, scale })
        }
        "varbinary" => Type::Bytea,
        "uuid" => Type::Uuid,
        "date" => Type::Date,
        "time" => Type::Time,
        "timestamp" => Type::Timestamp,
        "timestamp with time zone" => Type::Timestamptz,
        "interval year to month" | "interval day to second" => Type::Interval,
        "array" => Type::array_of(type_of(argument(0))),
        "map" => {
            // Keys arrive as the names in a JSON object, which only some types can be read back from.
            let key = Some(type_of(argument(0))).filter(|key| !key.is_nested() && *key != Type::Bytea);
            Type::map_of(key.unwrap_or(Type::Text), type_of(argument(1)))
        }
        "row" if let Some(fields) = signature["arguments"].as_array() => row(fields),
        _ => Type::Text,
    }
}

/// A field without a name of its own is called after its position, as in PostgreSQL's rows.
fn row(fields: &[Value]) -> Type {
    let mut seen = HashSet::new();
    let member = |(position, field): (usize, &Value)| {
        let field = &field["value"];
        let name = field["fieldName"]["name"].as_str().filter(|name| seen.insert(name.to_string()));
        let name = name.map_or_else(|| format!("f{}", position + 1), str::to_owned);
        (name, type_of(field.get("typeSignature").unwrap_or(field)))
    };
    Type::Struct(fields.iter().enumerate().map(member).collect())
}
