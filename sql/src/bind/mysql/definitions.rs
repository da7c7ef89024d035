//! The functions of MySQL that are defined in PostgreSQL's SQL, in the list beside this file.

use std::collections::HashMap;
use std::mem::replace;
use std::sync::LazyLock;

use icepilot_types::Type;
use sqlparser::ast;

use crate::bind::scope::{Clause, Scope};
use crate::bind::typed::Typed;
use crate::bind::{Binder, Result};
use crate::parse::expression;

const LIST: &str = include_str!("functions.txt");

static DEFINITIONS: LazyLock<HashMap<&str, Vec<Definition>>> = LazyLock::new(|| {
    let mut definitions: HashMap<_, Vec<_>> = HashMap::new();
    for (names, definition) in entries().filter_map(Definition::parse) {
        names.split(", ").for_each(|name| definitions.entry(name).or_default().push(definition.clone()));
    }
    definitions
});

#[derive(Clone)]
struct Definition {
    parameters: Vec<Parameter>,
    body: ast::Expr,
}

/// What an argument is converted to.
#[derive(Clone)]
enum Parameter {
    Any,
    Number,
    /// The time of day of anything that has one.
    Clock,
    /// Only taken if it has this type already.
    Only(Type),
    Cast(Type),
}

/// An argument of the definition that is being bound.
pub(in crate::bind) struct Operand {
    value: Typed,
    is_used: bool,
}

impl Definition {
    fn parse(entry: &'static str) -> Option<(&'static str, Self)> {
        let (names, rest) = entry.split_once('(')?;
        let (parameters, body) = rest.split_once(") =")?;
        let parameters = parameters.split_terminator(", ").map(Parameter::named).collect::<Option<_>>()?;
        Some((names, Self { parameters, body: expression(body).ok()? }))
    }

    fn takes(&self, arguments: &[Typed]) -> bool {
        let fits =
            |(parameter, value): (&Parameter, &Typed)| !matches!(parameter, Parameter::Only(ty) if *ty != value.ty);
        self.parameters.len() == arguments.len() && self.parameters.iter().zip(arguments).all(fits)
    }
}

impl Parameter {
    fn named(name: &str) -> Option<Self> {
        Some(match name {
            "any" => Self::Any,
            "number" => Self::Number,
            "clock" => Self::Clock,
            "bytes" => Self::Only(Type::Bytea),
            "instant" => Self::Only(Type::Timestamptz),
            "only bigint" => Self::Only(Type::Int8),
            "only int" => Self::Only(Type::Int4),
            "bigint" => Self::Cast(Type::Int8),
            "bool" => Self::Cast(Type::Bool),
            "date" => Self::Cast(Type::Date),
            "datetime" => Self::Cast(Type::Timestamp),
            "double" => Self::Cast(Type::Float8),
            "int" => Self::Cast(Type::Int4),
            "json" => Self::Cast(Type::Jsonb),
            "text" => Self::Cast(Type::Text),
            _ => return None,
        })
    }
}

impl Binder<'_> {
    /// `None` if no definition has this name and these parameters.
    pub(super) fn defined(&mut self, name: &str, arguments: &[Typed]) -> Result<Option<Typed>> {
        let mut overloads = DEFINITIONS.get(name).into_iter().flatten();
        let Some(definition) = overloads.find(|definition| definition.takes(arguments)) else { return Ok(None) };
        let mut operands = Vec::new();
        for (parameter, value) in definition.parameters.iter().zip(arguments.iter().cloned()) {
            let value = match parameter {
                Parameter::Any | Parameter::Only(_) => self.resolve(value, &Type::Text)?,
                Parameter::Number => self.as_number(value)?,
                Parameter::Clock if value.ty == Type::Time => value,
                Parameter::Clock if value.as_text().is_some_and(|text| !text.contains('-')) => {
                    self.cast(value, &Type::Time)?
                }
                Parameter::Clock => self.cast(value, &Type::Timestamp).and_then(|time| self.cast(time, &Type::Time))?,
                Parameter::Cast(Type::Text) => self.texts(&[value])?.remove(0),
                Parameter::Cast(ty) => self.cast(value, ty)?,
            };
            operands.push(Operand { value: Typed { shown_scale: None, ..value }, is_used: false });
        }
        let (mysql, outer) = (self.mysql.take(), replace(&mut self.operands, operands));
        let value = self.expr(&definition.body, &mut Clause::plain(&Scope::default(), "a function"));
        (self.mysql, self.operands) = (mysql, outer);
        value.map(Some)
    }

    /// What a parameter stands for within a definition. `None` outside one.
    pub(in crate::bind) fn operand(&mut self, index: usize) -> Option<Result<Typed>> {
        let Operand { value, is_used } = self.operands.get_mut(index)?;
        let value = value.clone();
        Some(if replace(is_used, true) { self.copy(&value) } else { Ok(value) })
    }
}

/// Each starts on a line that isn't indented.
fn entries() -> impl Iterator<Item = &'static str> {
    let is_start = |at: &usize| LIST[*at..].starts_with(|next: char| next != ' ');
    let starts: Vec<_> = LIST.match_indices('\n').map(|(at, _)| at + 1).filter(is_start).chain([LIST.len()]).collect();
    let entries: Vec<_> = starts.windows(2).map(|ends| LIST[ends[0]..ends[1]].trim()).collect();
    entries.into_iter().filter(|entry| !entry.is_empty() && !entry.starts_with('#'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_entry_is_a_definition() {
        assert_eq!(entries().find(|entry| Definition::parse(entry).is_none()), None);
    }
}
