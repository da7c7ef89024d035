//! `CALL`, with arguments by position or by name.

use std::collections::HashMap;
use std::sync::Arc;

use icepilot_lake::SortTerm;
use icepilot_types::SqlState;
use sqlparser::ast;
use sqlparser::tokenizer::Token;

use super::rows::{Action, Dml};
use super::{Write, create};
use crate::error::unsupported;
use crate::parse::reader::{Reader, Result, within};
use crate::parse::{Name, Query, References, Syntax};

/// In Spark's order, and then our own.
const ARGUMENTS: [&str; 6] = ["table", "strategy", "sort_order", "options", "where", "dry_run"];

/// A call of `system.rewrite_data_files`.
#[derive(Clone, Debug)]
pub struct Procedure {
    /// The one before `system`, which the table's name then defaults to.
    pub(crate) catalog: Option<String>,
    /// Each has one expression, but for `options`, where keys and values alternate.
    pub(crate) arguments: Arc<HashMap<&'static str, Vec<ast::Expr>>>,
    pub(crate) parameter_count: usize,
}

pub(super) fn parse(reader: &mut Reader) -> Result<Write> {
    let name = reader.name()?;
    let catalog = match &name.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["system", "rewrite_data_files"] => None,
        [catalog, "system", "rewrite_data_files"] => Some(catalog.to_string()),
        _ => return Ok(Write::Unsupported(format!("procedure \"{}\"", name.join(".")))),
    };
    let (mut arguments, mut references) = (HashMap::new(), References::default());
    reader.parenthesized(|reader| {
        let is_named = reader.parser.peek_nth_token_ref(1).token == Token::RArrow;
        let given = is_named.then(|| reader.identifier()).transpose()?;
        reader.takes("=>");
        let name = match &given {
            Some(given) => ARGUMENTS.into_iter().find(|name| name == given),
            None => ARGUMENTS.get(arguments.len()).copied(),
        };
        let name = name.filter(|name| !arguments.contains_key(name)).ok_or_else(|| {
            let message = format!("argument \"{}\" is unknown or repeated", given.as_deref().unwrap_or("?"));
            SqlState::UndefinedFunction.error(message).with_hint(format!("It takes {}.", ARGUMENTS.join(", ")))
        })?;
        let values = if name == "options" { options(reader)? } else { vec![reader.expr()?] };
        references.collect(&values).map_err(|_| unsupported("a statement in an argument"))?;
        arguments.insert(name, values);
        Ok(())
    })?;
    let parameter_count = references.parameter_count()?;
    Ok(Write::Call(Procedure { catalog, arguments: arguments.into(), parameter_count }))
}

fn options(reader: &mut Reader) -> Result<Vec<ast::Expr>> {
    if reader.takes_any(&["NULL", "map ( )"]) {
        return Ok(Vec::new());
    }
    reader.expect("map")?;
    match reader.parenthesized(Reader::expr)? {
        pairs if pairs.len() % 2 == 0 => Ok(pairs),
        _ => Err(SqlState::InvalidParameterValue.error("options need a value for every key")),
    }
}

pub(crate) fn table_name(text: &str) -> Result<Name> {
    within(text, |reader| reader.name())
}

pub(crate) fn sort_order(text: &str) -> Result<Vec<SortTerm>> {
    within(text, create::sort_order)
}

/// A query for the rows of `table` that meet the condition in `text`.
pub(crate) fn rows_where(table: Name, text: &str) -> Result<Query> {
    let condition = Some(within(text, |reader| reader.expr())?);
    let action = Action::Change { assignments: None, others: Vec::new(), condition };
    let query = Query::of(Syntax::Dml(Dml { with: Vec::new(), table, alias: None, action }.into()))?;
    query.ok().filter(|query| query.references.relations.len() == 1).ok_or_else(|| unsupported("a subquery in where"))
}
