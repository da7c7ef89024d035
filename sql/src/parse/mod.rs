//! From text to statements. Parsing has no effects and consults no catalog.

mod classify;
mod dialect;

use std::sync::Arc;

use icepilot_lake::TableName;
use icepilot_types::{QueryError, SqlState};
use sqlparser::ast;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};

use dialect::Postgres;

/// Bounds the depth of a syntax tree, and so the stack. Lists of values don't count.
const MAX_WORDS_AND_OPERATORS: usize = 50_000;
const MAX_NESTING: usize = 100;

#[derive(Clone, Debug)]
pub enum Statement {
    Query(Query),
    Explain {
        query: Query,
        options: ExplainOptions,
    },
    Control(Control),
    /// Changes something, or might. Whatever isn't known to be harmless is a write.
    Write {
        command: String,
    },
    /// Harmless, but not supported.
    Other {
        command: String,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct ExplainOptions {
    pub analyze: bool,
    pub verbose: bool,
}

/// A statement about the session itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Control {
    /// Without a value it is a `RESET`.
    Set {
        name: String,
        value: Option<String>,
        local: bool,
    },
    ResetAll,
    Show(String),
    SetTransaction,
    Begin,
    Commit,
    Rollback,
    Savepoint(String),
    Release(String),
    RollbackTo(String),
    /// `None` is `ALL`.
    Deallocate(Option<String>),
    DiscardAll,
}

/// A query that only reads, all the way down.
#[derive(Clone, Debug)]
pub struct Query {
    pub(crate) syntax: Arc<ast::Query>,
    /// Every name in a `FROM`, those of common table expressions included.
    relations: Arc<[Vec<String>]>,
    pub(crate) parameter_count: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placeholders {
    /// `$1`
    Numbered,
    /// `$1` or `?`
    Either,
}

/// Returns each statement with its text.
pub fn parse(sql: &str, placeholders: Placeholders) -> Result<Vec<(&str, Statement)>, QueryError> {
    let dialect = Postgres(placeholders);
    let tokens = Tokenizer::new(&dialect, sql).tokenize_with_location().map_err(|cause| syntax_error(cause.into()))?;
    let mut offsets = Offsets { sql, at: 0, location: Location::new(1, 1) };
    let mut statements = Vec::new();
    for tokens in tokens.split(|token| token.token == Token::SemiColon) {
        let Some(first) = tokens.iter().find(|token| !matches!(token.token, Token::Whitespace(_))) else { continue };
        let text = offsets.of(tokens[0].span.start)..offsets.of(tokens[tokens.len() - 1].span.end);
        let command = first.token.to_string().to_uppercase();
        let mut parser =
            Parser::new(&dialect).with_recursion_limit(MAX_NESTING).with_tokens_with_locations(prepare(tokens)?);
        let syntax = parser.parse_statement().map_err(syntax_error)?;
        if parser.peek_token_ref().token != Token::EOF {
            return parser.expected("end of statement", parser.peek_token()).map_err(syntax_error);
        }
        statements.push((sql[text].trim(), classify::statement(syntax, command)?));
    }
    Ok(statements)
}

impl Query {
    /// Every table that the query may name, to be resolved in one view before binding.
    pub fn table_names(&self, catalog: &str, search_path: &[String]) -> Vec<TableName> {
        self.relations.iter().flat_map(|parts| candidates(parts, catalog, search_path)).collect()
    }
}

/// The tables that a name of one, two or three parts can mean, in the order to try them.
pub(crate) fn candidates(parts: &[String], catalog: &str, search_path: &[String]) -> Vec<TableName> {
    match parts {
        [] => Vec::new(),
        [table] => search_path.iter().map(|namespace| TableName::new(catalog, namespace, table)).collect(),
        [namespace, table] => vec![TableName::new(catalog, namespace, table)],
        [catalog, namespace @ .., table] => vec![TableName::new(catalog, namespace.join("."), table)],
    }
}

/// An identifier as PostgreSQL folds it.
pub(crate) fn folded(identifier: &ast::Ident) -> String {
    match identifier.quote_style {
        Some(_) => identifier.value.clone(),
        None => identifier.value.to_ascii_lowercase(),
    }
}

pub(crate) fn name_parts(name: &ast::ObjectName) -> Vec<String> {
    name.0.iter().map(|part| part.as_ident().map_or_else(|| part.to_string(), folded)).collect()
}

/// Numbers the `?` parameters, and refuses a statement that could exhaust the stack.
fn prepare(tokens: &[TokenWithSpan]) -> Result<Vec<TokenWithSpan>, QueryError> {
    let (mut tokens, mut question_marks, mut weight) = (tokens.to_vec(), 0, 0);
    let mut starts_item = false;
    for TokenWithSpan { token, .. } in &mut tokens {
        match token {
            Token::Whitespace(_) => continue,
            Token::Placeholder(name) if name == "?" => {
                question_marks += 1;
                *name = format!("${question_marks}");
            }
            Token::Comma | Token::LParen | Token::RParen => {}
            Token::Number(..) | Token::SingleQuotedString(_) | Token::Placeholder(_) => {}
            _ => weight += usize::from(!starts_item),
        }
        starts_item = *token == Token::Comma;
    }
    if weight > MAX_WORDS_AND_OPERATORS {
        let message = format!("statement has over {MAX_WORDS_AND_OPERATORS} words and operators");
        return Err(SqlState::StatementTooComplex.error(message));
    }
    Ok(tokens)
}

fn syntax_error(cause: ParserError) -> QueryError {
    match cause {
        ParserError::TokenizerError(cause) | ParserError::ParserError(cause) => {
            SqlState::SyntaxError.error(format!("syntax error: {cause}"))
        }
        ParserError::RecursionLimitExceeded => {
            SqlState::StatementTooComplex.error(format!("statement is nested over {MAX_NESTING} levels deep"))
        }
    }
}

/// Turns the tokenizer's lines and columns, asked for in order, into byte offsets.
struct Offsets<'a> {
    sql: &'a str,
    at: usize,
    location: Location,
}

impl Offsets<'_> {
    fn of(&mut self, wanted: Location) -> usize {
        for character in self.sql[self.at..].chars() {
            if self.location >= wanted {
                break;
            }
            self.at += character.len_utf8();
            let Location { line, column } = self.location;
            self.location =
                if character == '\n' { Location::new(line + 1, 1) } else { Location::new(line, column + 1) };
        }
        self.at
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kinds(sql: &str) -> String {
        let kind = |(_, statement): &(&str, Statement)| match statement {
            Statement::Query(query) => format!("query/{}", query.parameter_count),
            Statement::Explain { options, .. } => format!("explain/{}", options.analyze),
            Statement::Control(_) => "control".into(),
            Statement::Write { command } => format!("write/{command}"),
            Statement::Other { command } => format!("other/{command}"),
        };
        match parse(sql, Placeholders::Either) {
            Ok(statements) => statements.iter().map(kind).collect::<Vec<_>>().join(" "),
            Err(error) => error.state.code().into(),
        }
    }

    #[test]
    fn writes_are_found_wherever_they_hide() {
        for (sql, expected) in [
            ("SELECT 'DROP TABLE t', 1 AS \"delete\" -- ; DROP TABLE t", "query/0"),
            ("/* hi */ SELECT 1; COMMIT; BEGIN READ WRITE; DELETE FROM t", "query/0 control control write/DELETE"),
            ("WITH g AS (DELETE FROM t RETURNING n) SELECT count(*) FROM g", "write/DELETE"),
            ("SELECT (WITH g AS (UPDATE t SET n = 1 RETURNING n) SELECT 1)", "write/UPDATE"),
            ("EXPLAIN ANALYZE INSERT INTO t VALUES (0)", "write/INSERT"),
            ("EXPLAIN (ANALYZE, COSTS off) SELECT 1", "explain/true"),
            ("SELECT n INTO spare FROM t UNION SELECT 1", "write/SELECT INTO"),
            ("SELECT n FROM t FOR UPDATE", "write/SELECT FOR UPDATE"),
            ("COPY t TO '/tmp/t'", "write/COPY"),
            ("COPY t TO STDOUT", "other/COPY"),
            ("SELECT n FROM t WHERE n=? OR n<?", "query/2"),
            ("SELECT $3", "query/3"),
            (" ; /* nothing */ ;", ""),
            ("SELECT 1 2 3", "42601"),
        ] {
            assert_eq!(kinds(sql), expected, "{sql}");
        }
    }

    #[test]
    fn each_statement_keeps_its_text() {
        let statements = parse("SELECT 'é;';\r\n  /* 李 */ SELECT\n2 ;", Placeholders::Numbered).unwrap();
        assert_eq!(statements.iter().map(|(text, _)| *text).collect::<Vec<_>>(), ["SELECT 'é;'", "/* 李 */ SELECT\n2"]);
    }

    #[test]
    fn long_chains_are_refused_but_long_lists_are_not() {
        assert_eq!(kinds(&format!("SELECT 1{}", "+1".repeat(60_000))), "54001");
        assert_eq!(kinds(&format!("SELECT 1 IN (0{})", ", -1".repeat(60_000))), "query/0");
    }
}
