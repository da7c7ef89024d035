//! Sorts a syntax tree into a read, a write or a statement about the session.

use icepilot_types::{QueryError, SqlState};
use sqlparser::ast;
use sqlparser::parser::Parser;

use super::reader::Reader;
use super::write::{self, Write};
use super::{Control, ExplainOptions, Query, Statement, folded, name_parts};
use crate::error::unsupported;

/// `command` is the statement's first word.
pub(super) fn statement(reader: &mut Reader, command: String) -> Result<Statement, QueryError> {
    if reader.takes("EXPLAIN") {
        return explain(reader);
    }
    if let Some(write) = write::parse(reader)? {
        return Ok(Statement::Write(write.into()));
    }
    let syntax = reader.run(Parser::parse_statement)?;
    reader.end()?;
    sorted(syntax, command)
}

fn sorted(syntax: ast::Statement, command: String) -> Result<Statement, QueryError> {
    use ast::Statement as Syntax;
    let control = match syntax {
        Syntax::Query(query) => {
            let query = Query::of(super::Syntax::Select(query))?;
            return Ok(query.map_or_else(|write| Statement::Write(write.into()), Statement::Query));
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
        Syntax::StartTransaction { statements, modes, .. } if statements.is_empty() => {
            Control::Begin { read_only: read_only(&modes) }
        }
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
        _ => return Ok(Statement::Write(Write::Unsupported(command).into())),
    };
    Ok(Statement::Control(control))
}

fn explain(reader: &mut Reader) -> Result<Statement, QueryError> {
    let has_options = reader.sees("(") && reader.sees_any(&["( SELECT", "( WITH", "( VALUES", "( ("]).is_none();
    let options = if has_options { reader.run(Parser::parse_utility_options)? } else { Vec::new() };
    let (mut analyze, mut verbose) = (reader.takes_any(&["ANALYZE", "ANALYSE"]), reader.takes("VERBOSE"));
    for ast::UtilityOption { name, arg } in &options {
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
    let refuse = |what: String| Ok(Statement::Write(Write::Unsupported(what).into()));
    let command = reader.parser.peek_token_ref().token.to_string().to_uppercase();
    let query = match (command != "EXPLAIN").then(|| statement(reader, command)).transpose()? {
        Some(Statement::Query(query)) => query,
        Some(Statement::Write(write)) => match *write {
            Write::Unsupported(what) => return refuse(what),
            _ if analyze => return refuse(format!("EXPLAIN ANALYZE of {}", write.command())),
            Write::Rows { query, .. } => query,
            _ => return refuse(format!("EXPLAIN of {}", write.command())),
        },
        _ => return Err(SqlState::SyntaxError.error("syntax error: only a query can be explained")),
    };
    Ok(Statement::Explain { query, options: ExplainOptions { analyze, verbose } })
}

fn read_only(modes: &[ast::TransactionMode]) -> Option<bool> {
    modes.iter().rev().find_map(|mode| match mode {
        ast::TransactionMode::AccessMode(access) => Some(*access == ast::TransactionAccessMode::ReadOnly),
        ast::TransactionMode::IsolationLevel(_) => None,
    })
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
        ast::Set::SetTransaction { snapshot: None, modes, session } => {
            return Ok(Control::SetTransaction { read_only: read_only(&modes), for_session: session });
        }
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

pub(super) fn first_word(statement: &ast::Statement) -> String {
    statement.to_string().split_whitespace().next().unwrap_or_default().into()
}
