//! Sorts a syntax tree into a read, a write or a statement about the session.

use std::ops::ControlFlow;
use std::sync::Arc;

use icepilot_types::{QueryError, SqlState};
use sqlparser::ast::{self, Visit, Visitor};

use super::{Control, ExplainOptions, Query, Statement, folded, name_parts};
use crate::error::unsupported;

/// The Postgres protocol counts parameters in 16 bits.
const MAX_PARAMETERS: usize = u16::MAX as usize;

/// `command` is the statement's first word.
pub(super) fn statement(syntax: ast::Statement, command: String) -> Result<Statement, QueryError> {
    use ast::Statement as Syntax;
    let control = match syntax {
        Syntax::Query(query) => return inspect(*query),
        Syntax::Explain { analyze, verbose, options, statement: explained, .. } => {
            return explain(*explained, analyze, verbose, &options.unwrap_or_default());
        }
        Syntax::Set(set) => assignment(set)?,
        Syntax::Reset(ast::ResetStatement { reset }) => match reset {
            ast::Reset::ALL => Control::ResetAll,
            ast::Reset::ConfigurationParameter(name) => {
                Control::Set { name: setting(&name), value: None, local: false }
            }
        },
        Syntax::ShowVariable { variable } => {
            Control::Show(match variable.iter().map(folded).collect::<Vec<_>>().join(".").as_str() {
                "time.zone" => "timezone".into(),
                "transaction.isolation.level" => "transaction_isolation".into(),
                name => name.to_ascii_lowercase(),
            })
        }
        Syntax::StartTransaction { statements, .. } if statements.is_empty() => Control::Begin,
        Syntax::Commit { chain: false, .. } => Control::Commit,
        Syntax::Rollback { chain: false, savepoint: None } => Control::Rollback,
        Syntax::Rollback { chain: false, savepoint: Some(name) } => Control::RollbackTo(folded(&name)),
        Syntax::Savepoint { name } => Control::Savepoint(folded(&name)),
        Syntax::ReleaseSavepoint { name } => Control::Release(folded(&name)),
        Syntax::Deallocate { name, .. } => {
            Control::Deallocate(Some(folded(&name)).filter(|folded| folded != "all" || name.quote_style.is_some()))
        }
        Syntax::Discard { object_type: ast::DiscardObject::ALL } => Control::DiscardAll,
        Syntax::Copy { to: true, target: ast::CopyTarget::Stdout, .. }
        | Syntax::Commit { .. }
        | Syntax::Rollback { .. }
        | Syntax::Discard { .. }
        | Syntax::Declare { .. }
        | Syntax::Fetch { .. }
        | Syntax::Close { .. }
        | Syntax::Prepare { .. }
        | Syntax::Execute { .. }
        | Syntax::ExplainTable { .. }
        | Syntax::ShowTables { .. }
        | Syntax::ShowSchemas { .. }
        | Syntax::ShowDatabases { .. }
        | Syntax::LISTEN { .. }
        | Syntax::UNLISTEN { .. } => return Ok(Statement::Other { command }),
        _ => return Ok(Statement::Write { command }),
    };
    Ok(Statement::Control(control))
}

fn explain(
    explained: ast::Statement,
    mut analyze: bool,
    mut verbose: bool,
    options: &[ast::UtilityOption],
) -> Result<Statement, QueryError> {
    let command = first_word(&explained);
    let query = match statement(explained, command)? {
        Statement::Query(query) => query,
        write @ Statement::Write { .. } => return Ok(write),
        _ => return Err(SqlState::SyntaxError.error("syntax error: only a query can be explained")),
    };
    for ast::UtilityOption { name, arg } in options {
        let value = arg.as_ref().map(|value| value.to_string().to_ascii_lowercase());
        let is_on = !matches!(value.as_deref(), Some("off" | "false" | "0"));
        match folded(name).as_str() {
            "analyze" => analyze = is_on,
            "verbose" => verbose = is_on,
            "costs" | "timing" | "summary" | "buffers" => {}
            "format" if value.as_deref() == Some("text") => {}
            other => return Err(unsupported(format_args!("EXPLAIN option \"{other}\""))),
        }
    }
    Ok(Statement::Explain { query, options: ExplainOptions { analyze, verbose } })
}

fn assignment(set: ast::Set) -> Result<Control, QueryError> {
    let (name, values, local) = match set {
        ast::Set::SingleAssignment { scope, variable, values, .. } => {
            (setting(&variable), values, scope == Some(ast::ContextModifier::Local))
        }
        ast::Set::SetTimeZone { local, value } => ("timezone".into(), vec![value], local),
        ast::Set::SetNames { charset_name, .. } => {
            ("client_encoding".into(), vec![ast::Expr::Identifier(charset_name)], false)
        }
        ast::Set::SetTransaction { snapshot: None, .. } => return Ok(Control::SetTransaction),
        other => return Err(unsupported(other)),
    };
    let text = |value: &ast::Expr| match value {
        ast::Expr::Identifier(word) if name == "timezone" => word.value.clone(),
        ast::Expr::Identifier(word) => folded(word),
        ast::Expr::Value(literal) => literal.value.clone().into_string().unwrap_or_else(|| literal.to_string()),
        other => other.to_string(),
    };
    let is_default = matches!(&values[..], [ast::Expr::Identifier(word)] if folded(word) == "default");
    let value = (!is_default).then(|| values.iter().map(text).collect::<Vec<_>>().join(", "));
    Ok(Control::Set { name, value, local })
}

fn setting(name: &ast::ObjectName) -> String {
    name_parts(name).join(".").to_ascii_lowercase()
}

fn first_word(statement: &ast::Statement) -> String {
    statement.to_string().split_whitespace().next().unwrap_or_default().into()
}

fn inspect(query: ast::Query) -> Result<Statement, QueryError> {
    let mut inspector = Inspector::default();
    if let ControlFlow::Break(command) = query.visit(&mut inspector) {
        return Ok(Statement::Write { command });
    }
    let Inspector { relations, parameter_count } = inspector;
    if parameter_count > MAX_PARAMETERS {
        return Err(SqlState::UndefinedParameter.error(format!("there is no parameter ${parameter_count}")));
    }
    Ok(Statement::Query(Query { syntax: Arc::new(query), relations: relations.into(), parameter_count }))
}

/// Walks a whole query, and stops at anything that writes.
#[derive(Default)]
struct Inspector {
    relations: Vec<Vec<String>>,
    parameter_count: usize,
}

impl Visitor for Inspector {
    type Break = String;

    fn pre_visit_statement(&mut self, statement: &ast::Statement) -> ControlFlow<String> {
        ControlFlow::Break(first_word(statement))
    }

    fn pre_visit_query(&mut self, query: &ast::Query) -> ControlFlow<String> {
        match query.locks.first() {
            Some(lock) => ControlFlow::Break(format!("SELECT FOR {}", lock.lock_type)),
            None => ControlFlow::Continue(()),
        }
    }

    fn pre_visit_select(&mut self, select: &ast::Select) -> ControlFlow<String> {
        if select.into.is_some() { ControlFlow::Break("SELECT INTO".into()) } else { ControlFlow::Continue(()) }
    }

    fn pre_visit_relation(&mut self, name: &ast::ObjectName) -> ControlFlow<String> {
        self.relations.push(name_parts(name));
        ControlFlow::Continue(())
    }

    fn pre_visit_value(&mut self, literal: &ast::ValueWithSpan) -> ControlFlow<String> {
        if let ast::Value::Placeholder(name) = &literal.value {
            let number = name.strip_prefix('$').and_then(|digits| digits.parse().ok());
            self.parameter_count = self.parameter_count.max(number.unwrap_or(0));
        }
        ControlFlow::Continue(())
    }
}
