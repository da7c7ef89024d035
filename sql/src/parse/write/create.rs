//! `CREATE TABLE`, with Iceberg's clauses as Spark spells them, or in `WITH` as Trino does.

use std::collections::HashMap;
use std::ops::ControlFlow;

use icepilot_lake::{SortTerm, Term, Transform};
use icepilot_types::SqlState;
use sqlparser::ast;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::Write;
use crate::catalog::PG_TEMP;
use crate::error::unsupported;
use crate::parse::reader::{Reader, Result, within};
use crate::parse::{Name, Query, SearchPath, Syntax, name_parts};

pub(super) const TEMPORARY: [&str; 6] = [
    "CREATE TEMP TABLE",
    "CREATE TEMPORARY TABLE",
    "CREATE LOCAL TEMP TABLE",
    "CREATE LOCAL TEMPORARY TABLE",
    "CREATE GLOBAL TEMP TABLE",
    "CREATE GLOBAL TEMPORARY TABLE",
];

#[derive(Clone, Debug, Default)]
pub struct CreateTable {
    /// That of a temporary table has its schema.
    pub name: Name,
    pub on_commit: OnCommit,
    pub if_not_exists: bool,
    pub query: Option<Query>,
    /// `WITH NO DATA`
    pub is_empty: bool,
    pub(crate) columns: Vec<ColumnSyntax>,
    /// New names for the first columns of `query`.
    pub(crate) column_names: Vec<String>,
    pub(crate) partitioning: Vec<Term>,
    pub(crate) sort_order: Vec<SortTerm>,
    pub(crate) properties: HashMap<String, String>,
}

/// What becomes of a temporary table when a transaction commits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnCommit {
    #[default]
    PreserveRows,
    DeleteRows,
    Drop,
}

#[derive(Clone, Debug)]
pub(crate) struct ColumnSyntax {
    pub name: String,
    pub data_type: ast::DataType,
    pub required: bool,
    pub default: Option<ast::Expr>,
    pub comment: Option<String>,
}

pub(super) fn parse(reader: &mut Reader, is_temporary: bool) -> Result<Write> {
    let mut table =
        CreateTable { if_not_exists: reader.takes("IF NOT EXISTS"), name: reader.name()?, ..CreateTable::default() };
    if is_temporary {
        table.name = temporary(table.name)?;
    }
    if reader.sees("(") && matches!(reader.parser.peek_nth_token_ref(2).token, Token::Comma | Token::RParen) {
        table.column_names = reader.parenthesized(Reader::identifier)?;
    } else if reader.sees("(") {
        table.columns = reader.parenthesized(|reader| {
            refuse_constraints(reader)?;
            let name = reader.identifier()?;
            column(reader, name)
        })?;
    }
    while clause(reader, &mut table)? {}
    if table.columns.is_empty() {
        reader.expect("AS")?;
        match Query::of(Syntax::Select(reader.run(Parser::parse_query)?))? {
            Ok(query) => table.query = Some(query),
            Err(nested) => return Ok(nested),
        }
        table.is_empty = !reader.takes("WITH DATA") && reader.takes("WITH NO DATA");
    }
    Ok(Write::CreateTable(table))
}

/// Breaks with the write that a `SELECT INTO TEMP` is. Any other query is left as it was.
pub(in crate::parse) fn select_into(mut query: Box<ast::Query>) -> Result<ControlFlow<Write, Box<ast::Query>>> {
    let mut first = query.body.as_mut();
    let into = loop {
        match first {
            ast::SetExpr::SetOperation { left, .. } => first = left.as_mut(),
            ast::SetExpr::Select(select) => break select.into.take_if(|into| into.temporary),
            _ => break None,
        }
    };
    let Some(into) = into else { return Ok(ControlFlow::Continue(query)) };
    let name = temporary(name_parts(&into.name))?;
    let create = |query| Write::CreateTable(CreateTable { name, query: Some(query), ..CreateTable::default() });
    Ok(ControlFlow::Break(Query::of(Syntax::Select(query))?.map_or_else(|nested| nested, create)))
}

fn temporary(name: Name) -> Result<Name> {
    match &name[..] {
        [table] => Ok(vec![PG_TEMP.into(), table.clone()]),
        _ if is_in_temporary_schema(&name) => Ok(name),
        _ => Err(SqlState::InvalidTableDefinition.error("cannot create temporary relation in non-temporary schema")),
    }
}

fn is_in_temporary_schema(name: &Name) -> bool {
    SearchPath { catalog: "", namespaces: &[] }.stated(name).iter().any(|name| name.namespace == PG_TEMP)
}

/// What follows a column's name.
pub(super) fn column(reader: &mut Reader, name: String) -> Result<ColumnSyntax> {
    let data_type = reader.data_type()?;
    let mut column = ColumnSyntax { name, data_type, required: false, default: None, comment: None };
    loop {
        if reader.takes("NOT NULL") {
            column.required = true;
        } else if reader.takes("DEFAULT") {
            column.default = Some(default(reader)?);
        } else if reader.takes("COMMENT") {
            column.comment = Some(reader.text()?);
        } else if !reader.takes("NULL") {
            return refuse_constraints(reader).map(|()| column);
        }
    }
}

/// Stops before `NOT NULL`, which would otherwise be read as an operator.
pub(super) fn default(reader: &mut Reader) -> Result<ast::Expr> {
    let value = reader.run(Parser::parse_prefix)?;
    if !reader.parser.consume_token(&Token::DoubleColon) {
        return Ok(value);
    }
    let (kind, data_type) = (ast::CastKind::DoubleColon, reader.data_type()?);
    Ok(ast::Expr::Cast { kind, expr: value.into(), data_type, array: false, format: None })
}

pub(super) fn refuse_constraints(reader: &Reader) -> Result<()> {
    let constraints = ["PRIMARY KEY", "FOREIGN KEY", "UNIQUE", "CHECK", "REFERENCES", "CONSTRAINT", "GENERATED"];
    match reader.sees_any(&constraints) {
        Some(constraint) => Err(unsupported(constraint).with_hint("Iceberg enforces NOT NULL, and no other rule.")),
        None => Ok(()),
    }
}

/// Returns whether there was one.
fn clause(reader: &mut Reader, table: &mut CreateTable) -> Result<bool> {
    if reader.takes_any(&["PARTITIONED BY", "PARTITION BY"]) {
        table.partitioning = reader.parenthesized(term)?;
    } else if reader.takes_any(&["SORTED BY", "ORDER BY", "WRITE ORDERED BY"]) {
        table.sort_order = sort_order(reader)?;
    } else if reader.takes("ON COMMIT") {
        if !is_in_temporary_schema(&table.name) {
            return Err(SqlState::InvalidTableDefinition.error("ON COMMIT can only be used on temporary tables"));
        }
        table.on_commit = match () {
            () if reader.takes("DELETE ROWS") => OnCommit::DeleteRows,
            () if reader.takes("DROP") => OnCommit::Drop,
            () => reader.expect("PRESERVE ROWS").map(|()| OnCommit::PreserveRows)?,
        };
    } else if reader.takes("COMMENT") {
        table.properties.insert("comment".into(), reader.text()?);
    } else if reader.takes_any(&["WITH", "TBLPROPERTIES"]) {
        reader.parenthesized(|reader| {
            if reader.takes("partitioning =") {
                table.partitioning = quoted_list(reader, term)?;
            } else if reader.takes("sorted_by =") {
                table.sort_order = quoted_list(reader, sort_term)?;
            } else {
                table.properties.extend([property(reader)?]);
            }
            Ok(())
        })?;
    } else {
        return Ok(reader.takes("USING iceberg"));
    }
    Ok(true)
}

pub(super) fn property(reader: &mut Reader) -> Result<(String, String)> {
    let key = match reader.text()? {
        key if key == "format_version" => "format-version".into(),
        key if key == "format" => "write.format.default".into(),
        key => key,
    };
    reader.expect("=")?;
    Ok((key, reader.text()?))
}

/// `ARRAY['day(at)', 'region']`
fn quoted_list<T>(reader: &mut Reader, item: fn(&mut Reader) -> Result<T>) -> Result<Vec<T>> {
    reader.expect("ARRAY [")?;
    let items = reader.list(|reader| within(&reader.text()?, item))?;
    reader.expect("]").map(|()| items)
}

/// A column, or a transform of one. A width or a count may come before the column or after it.
pub(super) fn term(reader: &mut Reader) -> Result<Term> {
    let name = reader.name()?;
    if !reader.sees("(") {
        return Ok(Term { path: name, transform: Transform::Identity });
    }
    let (mut paths, mut numbers) = (Vec::new(), Vec::new());
    reader.parenthesized(|reader| match reader.parser.peek_token_ref().token {
        Token::Number(..) => reader.text().map(|digits| numbers.push(digits.parse::<i32>().unwrap_or(0) as u32)),
        _ => reader.name().map(|path| paths.push(path)),
    })?;
    let transform = match (name.join(".").trim_end_matches('s'), &numbers[..]) {
        ("identity", []) => Some(Transform::Identity),
        ("year", []) => Some(Transform::Year),
        ("month", []) => Some(Transform::Month),
        ("day" | "date", []) => Some(Transform::Day),
        ("hour", []) => Some(Transform::Hour),
        ("void", []) => Some(Transform::Void),
        ("bucket", [count @ (1..)]) => Some(Transform::Bucket(*count)),
        ("truncate", [width @ (1..)]) => Some(Transform::Truncate(*width)),
        _ => None,
    };
    match (transform, <[Name; 1]>::try_from(paths)) {
        (Some(transform), Ok([path])) => Ok(Term { path, transform }),
        _ => Err(SqlState::InvalidParameterValue
            .error(format!("invalid transform \"{}\"", name.join(".")))
            .with_hint("Use year(c), month(c), day(c), hour(c), bucket(N, c) or truncate(N, c), with N above 0.")),
    }
}

pub(super) fn sort_order(reader: &mut Reader) -> Result<Vec<SortTerm>> {
    if reader.sees("(") { reader.parenthesized(sort_term) } else { reader.list(sort_term) }
}

/// NULL sorts lowest unless told otherwise, as in Iceberg's other writers.
fn sort_term(reader: &mut Reader) -> Result<SortTerm> {
    let term = term(reader)?;
    let descending = !reader.takes("ASC") && reader.takes("DESC");
    let nulls_first = reader.takes("NULLS FIRST") || !reader.takes("NULLS LAST") && !descending;
    Ok(SortTerm { term, descending, nulls_first })
}
