//! MySQL's functions. One that isn't here or among the definitions doesn't exist, whatever PostgreSQL has.

use datafusion::logical_expr::{Expr, Operator};
use icepilot_types::{SqlState, Type};
use sqlparser::ast;

use super::Variable;
use super::aggregate::shared_name;
use crate::bind::aggregate::is_aggregate;
use crate::bind::call::{Arguments, function_name, no_function};
use crate::bind::scope::Clause;
use crate::bind::typed::{Typed, balanced};
use crate::bind::{Binder, Result};
use crate::error::unsupported;

impl<'a> Binder<'a> {
    pub(super) fn mysql_call(&mut self, call: &'a ast::Function, clause: &mut Clause<'_, 'a>) -> Result<Typed> {
        let name = function_name(&call.name).to_ascii_lowercase();
        if call.null_treatment.is_some() || !call.within_group.is_empty() {
            return Err(unsupported(call));
        }
        if call.over.is_some() || is_aggregate(shared_name(&name)) {
            return self.aggregate_or_window(shared_name(&name), call, clause);
        }
        let Arguments { values, distinct: false, order_by: [], star: false } = Arguments::of(call)? else {
            return Err(no_function(&name, &[]));
        };
        match self.mysql_call_with_unit(&name, &values, clause)? {
            Some(value) => Ok(value),
            None => self.mysql_call_of(&name, values, clause),
        }
    }

    /// The functions that SQL spells with keywords.
    pub(super) fn mysql_special_call(
        &mut self,
        expr: &'a ast::Expr,
        clause: &mut Clause<'_, 'a>,
    ) -> Result<Option<Typed>> {
        use ast::{CeilFloorKind::DateTimeField as Plain, DateTimeField::NoDateTime, Expr as E};
        let (name, arguments): (String, Vec<&ast::Expr>) = match expr {
            E::Extract { field, expr, .. } => (field.to_string().to_ascii_lowercase(), vec![expr]),
            E::Ceil { expr, field: Plain(NoDateTime) } => ("ceil".into(), vec![expr]),
            E::Floor { expr, field: Plain(NoDateTime) } => ("floor".into(), vec![expr]),
            E::Position { expr, r#in } => ("locate".into(), vec![expr, r#in]),
            E::Substring { expr, substring_from, substring_for, .. } => (
                "substring".into(),
                [expr].into_iter().chain(substring_from).chain(substring_for).map(AsRef::as_ref).collect(),
            ),
            E::Trim { expr, trim_what: None, trim_where: None, trim_characters: None } => ("trim".into(), vec![expr]),
            // PostgreSQL takes each character of it by itself.
            E::Trim { trim_what: Some(what), .. } if !is_one_character(what) => {
                return Err(unsupported("TRIM of anything but one constant character"));
            }
            _ => return Ok(None),
        };
        self.mysql_call_of(&name, arguments, clause).map(Some)
    }

    pub(super) fn mysql_call_of(
        &mut self,
        name: &str,
        arguments: impl IntoIterator<Item = &'a ast::Expr>,
        clause: &mut Clause<'_, 'a>,
    ) -> Result<Typed> {
        let arguments = arguments.into_iter().map(|value| self.precise(value, clause)).collect::<Result<_>>()?;
        self.mysql_function(name, arguments)
    }

    pub(super) fn mysql_function(&mut self, name: &str, arguments: Vec<Typed>) -> Result<Typed> {
        let families = [Self::mysql_number_function, Self::mysql_time_function, Self::of_many, Self::defined];
        let found = families.into_iter().find_map(|family| family(self, name, &arguments).transpose());
        let value = found.unwrap_or_else(|| Err(no_function(name, &arguments)))?;
        let is_a_choice = matches!(name, "abs" | "coalesce" | "greatest" | "if" | "ifnull" | "least" | "nullif");
        Ok(if is_a_choice { Typed { shown_scale: Typed::widest_shown(&arguments), ..value } } else { value })
    }

    /// Those that take any number of arguments, or ask the session.
    fn of_many(&mut self, name: &str, arguments: &[Typed]) -> Result<Option<Typed>> {
        Ok(Some(match (name, arguments) {
            ("database" | "schema", []) => self.variable(&Variable::Database)?,
            ("user" | "current_user" | "session_user" | "system_user", []) => self.variable(&Variable::Account)?,
            ("connection_id", []) => self.variable(&Variable::ConnectionId)?,
            ("version", []) => self.variable(&Variable::System("version".into()))?,
            ("coalesce", [_, ..]) | ("ifnull", [_, _]) => self.function("coalesce", arguments.to_vec())?,
            ("nullif", [_, _]) => self.function(name, arguments.to_vec())?,
            ("if", [condition, then, otherwise]) => {
                let condition = self.cast(condition.clone(), &Type::Bool)?;
                let (mut results, _) = self.unify(vec![then.clone(), otherwise.clone()], "IF")?;
                Typed::case([(condition.expr, results.remove(0))], results.remove(0))
            }
            ("greatest" | "least", [_, _, ..]) => {
                let mut values = arguments.to_vec();
                self.mysql_operands(&mut values)?;
                let tests = values.iter().map(|value| Ok(self.copy(value)?.expr.is_null()));
                let (has_null, extreme) =
                    (balanced(tests.collect::<Result<_>>()?, Expr::or), self.function(name, values)?);
                let null = Typed::null(extreme.ty.clone())?;
                Typed::case(has_null.map(|has_null| (has_null, null)), extreme)
            }
            ("concat", [_, ..]) => {
                let texts = self.texts(arguments)?;
                self.joined_texts(texts)?
            }
            ("concat_ws", [_, _, ..]) => self.texts(arguments).and_then(|texts| self.function(name, texts))?,
            ("field", [value, choices @ ..]) if !choices.is_empty() => {
                let mut branches = Vec::new();
                for (position, choice) in (1..).zip(choices) {
                    let value = self.copy(value)?;
                    branches.push((self.compare(value, Operator::Eq, choice.clone())?, Typed::integer(position)));
                }
                Typed::case(branches, Typed::integer(0))
            }
            ("elt", [position, choices @ ..]) if !choices.is_empty() => {
                let mut branches = Vec::new();
                for (number, choice) in (1..).zip(self.texts(choices)?) {
                    let position = self.copy(position)?;
                    branches.push((self.compare(position, Operator::Eq, Typed::integer(number))?, choice));
                }
                Typed::case(branches, Typed::null(Type::Text)?)
            }
            ("json_array" | "json_object", _) => {
                let values = arguments.iter().map(|value| self.shown(value.clone())).collect::<Result<_>>()?;
                self.function(&name.replace("json", "jsonb_build"), values)?
            }
            ("json_extract", [document, path]) => {
                let path = self.constant_or(path.clone(), Typed::text("$"))?;
                let steps =
                    json_steps(path.as_text().ok_or_else(|| unsupported("a JSON path that is not a constant"))?)?;
                let document = self.cast(document.clone(), &Type::Jsonb)?;
                if steps.is_empty() {
                    document
                } else {
                    self.function("jsonb_extract_path", [vec![document], steps].concat())?
                }
            }
            _ => return Ok(None),
        }))
    }

    pub(super) fn texts(&mut self, values: &[Typed]) -> Result<Vec<Typed>> {
        let text = |value: &Typed| self.shown(value.clone()).and_then(|value| self.cast(value, &Type::Text));
        values.iter().map(text).collect()
    }

    /// As a tree of logarithmic depth. NULL if any is.
    fn joined_texts(&mut self, mut texts: Vec<Typed>) -> Result<Typed> {
        if texts.len() == 1 {
            return Ok(texts.remove(0));
        }
        let right = self.joined_texts(texts.split_off(texts.len() / 2))?;
        self.joined_texts(texts).and_then(|left| self.concatenate(left, right))
    }
}

fn is_one_character(expr: &ast::Expr) -> bool {
    matches!(expr, ast::Expr::Value(literal) if literal.value.clone().into_string().is_some_and(|text| text.chars().count() == 1))
}

/// The keys and positions of `$.a."b c"[0]`.
fn json_steps(path: &str) -> Result<Vec<Typed>> {
    let invalid =
        || SqlState::FeatureNotSupported.error(format!("the JSON path \"{path}\" is not only keys and positions"));
    let (mut rest, mut steps) = (path.strip_prefix('$').ok_or_else(invalid)?, Vec::new());
    while !rest.is_empty() {
        let next = if let Some(quoted) = rest.strip_prefix(".\"") {
            quoted.split_once('"').filter(|(key, _)| !key.contains('\\'))
        } else if let Some(bare) = rest.strip_prefix('.') {
            let end = bare.find(|next: char| !next.is_alphanumeric() && next != '_').unwrap_or(bare.len());
            Some(bare.split_at(end)).filter(|_| end > 0)
        } else {
            let position = rest.strip_prefix('[').and_then(|inside| inside.split_once(']'));
            position.filter(|(position, _)| position.parse::<u32>().is_ok())
        };
        let step;
        (step, rest) = next.ok_or_else(invalid)?;
        steps.push(Typed::text(step));
    }
    Ok(steps)
}
