//! `SET`, of system variables and of the user's own.

use sqlparser::ast::{self, Expr};
use sqlparser::tokenizer::Token;

use super::tokens::between;
use super::{SqlMode, parse_one};
use crate::parse::reader::{Reader, Result};
use crate::{Statement, Variable};

#[derive(Clone, Debug)]
pub struct Assignment {
    pub variable: Variable,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub enum Value {
    Default,
    Null,
    Integer(i64),
    Text(String),
    /// A query for it.
    Computed(Statement),
}

pub(super) fn parse(reader: &mut Reader, sql: &str, mode: SqlMode) -> Result<Vec<Assignment>> {
    let groups = reader.list(|reader| {
        if reader.takes_any(&["NAMES", "CHARACTER SET", "CHARSET"]) {
            return names(reader);
        }
        let variable = variable(reader)?;
        if !reader.parser.consume_token(&Token::Assignment) {
            reader.expect("=")?;
        }
        let value = value(reader, matches!(variable, Variable::System(_)), sql, mode)?;
        Ok(vec![Assignment { variable, value }])
    })?;
    Ok(groups.into_iter().flatten().collect())
}

fn names(reader: &mut Reader) -> Result<Vec<Assignment>> {
    let set = reader.unless("DEFAULT", Reader::text)?.map_or(Value::Default, Value::Text);
    let collation = reader.after("COLLATE", Reader::text)?.map_or(Value::Default, Value::Text);
    let assigned = |name: String, value: &Value| Assignment { variable: Variable::System(name), value: value.clone() };
    let sets = ["client", "connection", "results"].map(|side| assigned(format!("character_set_{side}"), &set));
    Ok(sets.into_iter().chain([assigned("collation_connection".into(), &collation)]).collect())
}

fn variable(reader: &mut Reader) -> Result<Variable> {
    let is_global = reader.takes_any(&["GLOBAL", "PERSIST", "PERSIST_ONLY"]);
    reader.takes_any(&["SESSION", "LOCAL"]);
    let name = reader.name()?.join(".").to_ascii_lowercase();
    Ok(Variable::written(&name).unwrap_or(if is_global { Variable::Global(name) } else { Variable::System(name) }))
}

/// A system variable takes a bare word as text.
fn value(reader: &mut Reader, takes_words: bool, sql: &str, mode: SqlMode) -> Result<Value> {
    if reader.takes("DEFAULT") {
        return Ok(Value::Default);
    }
    let (expr, text) = written(reader, sql)?;
    Ok(match expr {
        Expr::Identifier(word) if takes_words && !word.value.starts_with('@') => Value::Text(word.value),
        Expr::Value(ast::ValueWithSpan { value: ast::Value::SingleQuotedString(text), .. }) => Value::Text(text),
        Expr::Value(ast::ValueWithSpan { value: ast::Value::Null, .. }) => Value::Null,
        _ if let Ok(integer) = text.parse() => Value::Integer(integer),
        _ => Value::Computed(parse_one(&format!("SELECT {text} LIMIT 1"), mode)?),
    })
}

/// An expression, and its text.
pub(super) fn written<'s>(reader: &mut Reader, sql: &'s str) -> Result<(Expr, &'s str)> {
    let (first, expr) = (reader.parser.peek_token_ref().span, reader.expr()?);
    Ok((expr, between(first, reader.parser.get_current_token().span, sql)))
}
