//! `INSERT`, `UPDATE`, `DELETE` and `MERGE`.

use std::ops::ControlFlow;

use icepilot_lake::Command;
use icepilot_types::SqlState;
use sqlparser::ast::{self, Visit, Visitor};
use sqlparser::keywords::{Keyword, RESERVED_FOR_TABLE_ALIAS};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::Write;
use crate::error::unsupported;
use crate::parse::reader::{Reader, Result};
use crate::parse::{Name, Query, Syntax};

#[derive(Debug)]
pub(crate) struct Dml {
    pub with: Vec<ast::Cte>,
    pub table: Name,
    pub alias: Option<String>,
    pub action: Action,
}

#[derive(Debug)]
pub(crate) enum Action {
    /// Without a source it is `DEFAULT VALUES`.
    Insert {
        columns: Vec<String>,
        source: Option<Box<ast::Query>>,
    },
    /// `UPDATE`, or without assignments `DELETE`.
    Change {
        assignments: Option<Vec<Assignment>>,
        others: Vec<ast::TableWithJoins>,
        condition: Option<ast::Expr>,
    },
    Merge {
        source: Box<ast::TableFactor>,
        on: ast::Expr,
        clauses: Vec<When>,
    },
}

pub(crate) type Assignment = (String, ast::Expr);

#[derive(Debug)]
pub(crate) struct When {
    pub case: Case,
    pub condition: Option<ast::Expr>,
    pub then: Then,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Case {
    Matched,
    OnlyInSource,
    OnlyInTarget,
}

#[derive(Debug)]
pub(crate) enum Then {
    /// Without values it is `DEFAULT VALUES`.
    Insert {
        columns: Vec<String>,
        values: Vec<ast::Expr>,
    },
    Update(Vec<Assignment>),
    Delete,
    Nothing,
}

/// Looks past a `WITH`, to the word after the last of its parentheses.
pub(super) fn is_next(reader: &Reader) -> bool {
    if !reader.sees("WITH") {
        return reader.sees_any(&["INSERT", "UPDATE", "DELETE", "MERGE"]).is_some();
    }
    let (mut depth, mut has_closed) = (0_i32, false);
    for index in reader.parser.index().. {
        match &reader.parser.token_at(index).token {
            Token::EOF => break,
            Token::Whitespace(_) => continue,
            Token::LParen => depth += 1,
            Token::RParen => depth -= 1,
            Token::Word(word) if has_closed && word.keyword != Keyword::AS => {
                return matches!(word.keyword, Keyword::INSERT | Keyword::UPDATE | Keyword::DELETE | Keyword::MERGE);
            }
            _ => {}
        }
        has_closed = depth == 0 && reader.parser.token_at(index).token == Token::RParen;
    }
    false
}

pub(super) fn parse(reader: &mut Reader) -> Result<Write> {
    if reader.sees("WITH RECURSIVE") {
        return Ok(Write::Unsupported("WITH RECURSIVE".into()));
    }
    let with = reader.after("WITH", |reader| reader.list(|reader| reader.run(Parser::parse_cte)))?;
    let (command, action): (_, fn(&mut Reader) -> Result<Action>) = if reader.takes("INSERT INTO") {
        (Command::Insert, insert)
    } else if reader.takes("UPDATE") {
        (Command::Update, update)
    } else if reader.takes("DELETE FROM") {
        (Command::Delete, |reader| change(reader, None, "USING"))
    } else if reader.takes("MERGE INTO") {
        (Command::Merge, merge)
    } else {
        return reader.expected("INSERT INTO, UPDATE, DELETE FROM or MERGE INTO");
    };
    reader.takes("ONLY");
    let table = reader.name()?;
    let has_bare_alias = command != Command::Insert
        && matches!(&reader.parser.peek_token_ref().token, Token::Word(word) if !RESERVED_FOR_TABLE_ALIAS.contains(&word.keyword))
        && reader.sees_any(&["AND", "OR", "NOT", "NULL", "TRUE", "FALSE", "ALL", "FROM"]).is_none();
    let alias = (reader.takes("AS") || has_bare_alias).then(|| reader.identifier()).transpose()?;
    let dml = Dml { with: with.unwrap_or_default(), table: table.clone(), alias, action: action(reader)? };
    Ok(match Query::of(Syntax::Dml(dml.into()))? {
        Ok(query) => Write::Rows { command, table, query },
        Err(nested) => nested,
    })
}

fn insert(reader: &mut Reader) -> Result<Action> {
    let columns = column_list(reader)?;
    let source = (!reader.takes("DEFAULT VALUES")).then(|| reader.run(Parser::parse_query)).transpose()?;
    Ok(Action::Insert { columns, source })
}

fn update(reader: &mut Reader) -> Result<Action> {
    let assignments = assignments(reader)?;
    change(reader, Some(assignments), "FROM")
}

fn change(reader: &mut Reader, assignments: Option<Vec<Assignment>>, others_word: &str) -> Result<Action> {
    let others = reader.after(others_word, |reader| reader.list(|reader| reader.run(Parser::parse_table_and_joins)))?;
    Ok(Action::Change {
        assignments,
        others: others.unwrap_or_default(),
        condition: reader.after("WHERE", Reader::expr)?,
    })
}

fn merge(reader: &mut Reader) -> Result<Action> {
    reader.expect("USING")?;
    let source = reader.run(Parser::parse_table_factor)?.into();
    reader.expect("ON")?;
    let (on, mut clauses) = (reader.expr()?, Vec::<When>::new());
    while clauses.is_empty() || reader.sees("WHEN") {
        let next = when(reader)?;
        if clauses.iter().any(|earlier| earlier.case == next.case && earlier.condition.is_none()) {
            return Err(
                SqlState::SyntaxError.error("unreachable WHEN clause specified after unconditional WHEN clause")
            );
        }
        clauses.push(next);
    }
    Ok(Action::Merge { source, on, clauses })
}

fn when(reader: &mut Reader) -> Result<When> {
    let case = if reader.takes("WHEN NOT MATCHED BY SOURCE") {
        Case::OnlyInTarget
    } else if reader.takes_any(&["WHEN NOT MATCHED BY TARGET", "WHEN NOT MATCHED"]) {
        Case::OnlyInSource
    } else {
        reader.expect("WHEN MATCHED").map(|()| Case::Matched)?
    };
    let condition = reader.after("AND", Reader::expr)?;
    reader.expect("THEN")?;
    let then = if reader.takes("DO NOTHING") {
        Then::Nothing
    } else if case == Case::OnlyInSource {
        reader.expect("INSERT")?;
        let columns = column_list(reader)?;
        let values = match reader.takes("DEFAULT VALUES") {
            true => Vec::new(),
            false => reader.expect("VALUES").and_then(|()| reader.parenthesized(Reader::expr))?,
        };
        Then::Insert { columns, values }
    } else if reader.takes("DELETE") {
        Then::Delete
    } else {
        reader.expect("UPDATE").and_then(|()| assignments(reader)).map(Then::Update)?
    };
    Ok(When { case, condition, then })
}

/// The list that may follow a table's name. Parentheses there may also open a query.
pub(in crate::parse) fn column_list(reader: &mut Reader) -> Result<Vec<String>> {
    let is_list = reader.sees("(") && reader.sees_any(&["( SELECT", "( WITH", "( VALUES (", "( ("]).is_none();
    if is_list { reader.parenthesized(Reader::identifier) } else { Ok(Vec::new()) }
}

fn assignments(reader: &mut Reader) -> Result<Vec<Assignment>> {
    reader.expect("SET")?;
    let groups = reader.list(|reader| {
        if !reader.sees("(") {
            let column = reader.identifier()?;
            if reader.sees_any(&[".", "["]).is_some() {
                return Err(unsupported("assigning to a part of a column")
                    .with_hint("Name the column alone, without its table, and assign all of it."));
            }
            return reader.expect("=").and_then(|()| Ok(vec![(column, reader.expr()?)]));
        }
        let columns = reader.parenthesized(Reader::identifier)?;
        reader.expect("=")?;
        reader.takes("ROW");
        if reader.sees("( SELECT") {
            return Err(unsupported("assigning several columns from one subquery"));
        }
        let values = reader.parenthesized(Reader::expr)?;
        if values.len() != columns.len() {
            return Err(SqlState::SyntaxError.error("number of columns does not match number of values"));
        }
        Ok(columns.into_iter().zip(values).collect())
    })?;
    Ok(groups.into_iter().flatten().collect())
}

impl Visit for Dml {
    fn visit<V: Visitor>(&self, visitor: &mut V) -> ControlFlow<V::Break> {
        let assigned = |assignments: &[Assignment], visitor: &mut V| {
            assignments.iter().try_for_each(|(_, value)| value.visit(visitor))
        };
        self.with.visit(visitor)?;
        match &self.action {
            Action::Insert { source, .. } => source.visit(visitor),
            Action::Change { assignments, others, condition } => {
                assigned(assignments.as_deref().unwrap_or_default(), visitor)?;
                others.visit(visitor)?;
                condition.visit(visitor)
            }
            Action::Merge { source, on, clauses } => {
                source.visit(visitor)?;
                on.visit(visitor)?;
                clauses.iter().try_for_each(|When { condition, then, .. }| {
                    condition.visit(visitor)?;
                    match then {
                        Then::Insert { values, .. } => values.visit(visitor),
                        Then::Update(assignments) => assigned(assignments, visitor),
                        Then::Delete | Then::Nothing => ControlFlow::Continue(()),
                    }
                })
            }
        }
    }
}
