//! A value as the snapshot's schema has it, in the names and types that the query was bound to.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use icepilot_lake::{Origin, Shape};
use icepilot_router::Ineligible;
use icepilot_types::Type;

use super::Reader;
use super::check::children;
use crate::render::{Sql, no_rendering};

/// Gives `sql` itself where nothing has changed, so that the engine can still prune by it.
pub(super) fn reshape(reader: &impl Reader, sql: &str, shape: &Shape, stored: &DataType, wanted: &DataType) -> Sql {
    let (stored_children, wanted_children) = (children(stored), children(wanted));
    // Numbered by depth, so that no parameter hides another.
    let [first, second] = ["k", "v"].map(|prefix| format!("{prefix}{}", depth(wanted)));
    let each = |sql: &str, function: &str, parameter: &str, shape: &Shape, at: usize| {
        let body = reshape(reader, parameter, shape, stored_children[at].data_type(), wanted_children[at].data_type())?;
        let parameters = if wanted_children.len() == 1 { first.clone() } else { format!("({first}, {second})") };
        Ok(if body == parameter { sql.to_owned() } else { format!("{function}({sql}, {parameters} -> {body})") })
    };
    match shape {
        Shape::Primitive => {
            let value = reader.stored(sql, &type_of(stored)?)?;
            if stored == wanted { Ok(value) } else { reader.cast(&value, &type_of(wanted)?) }
        }
        Shape::List(element) => each(sql, "transform", &first, element, 0),
        Shape::Map(key, value) => {
            each(&each(sql, "transform_keys", &first, key, 0)?, "transform_values", &second, value, 1)
        }
        Shape::Struct(origins) => {
            let member = |at: usize| format!("{sql}.{}", reader.identifier(stored_children[at].name()));
            let value = |(origin, wanted): (&Origin, &DataType)| match origin {
                Origin::Constant(value) => constant(reader, value, wanted),
                Origin::Stored { position, shape } => {
                    reshape(reader, &member(*position), shape, stored_children[*position].data_type(), wanted)
                }
            };
            let pairs = origins.iter().zip(wanted_children.iter().map(|field| field.data_type()));
            let members = pairs.map(value).collect::<Result<Vec<_>, _>>()?;
            if stored == wanted && members.iter().enumerate().all(|(at, value)| *value == member(at)) {
                return Ok(sql.into());
            }
            Ok(format!("CASE WHEN {sql} IS NOT NULL THEN {} END", reader.structure(&members, &type_of(wanted)?)?))
        }
    }
}

pub(super) fn constant(reader: &impl Reader, value: &ScalarValue, wanted: &DataType) -> Sql {
    if value.is_null() { null(reader, wanted) } else { reader.literal(value) }
}

pub(super) fn null(reader: &impl Reader, wanted: &DataType) -> Sql {
    reader.cast("NULL", &type_of(wanted)?)
}

fn type_of(data_type: &DataType) -> Result<Type, Ineligible> {
    Type::from_arrow(data_type).ok_or_else(|| no_rendering(data_type))
}

fn depth(data_type: &DataType) -> usize {
    children(data_type).iter().map(|child| 1 + depth(child.data_type())).max().unwrap_or(0)
}
