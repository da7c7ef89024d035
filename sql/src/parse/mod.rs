//! From text to statements. Parsing has no effects and consults no catalog.

mod chains;
mod classify;
mod control;
mod decide;
pub(crate) mod depth;
mod dialect;
pub(crate) mod mysql;
mod position;
mod reader;
mod redact;
mod references;
pub(crate) mod travel;
mod wire;
pub(crate) mod write;

use std::hash::{Hash, Hasher};
use std::ops::ControlFlow;
use std::sync::Arc;

use icepilot_types::QueryError;
use sqlparser::ast;

use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};

pub use control::{Control, Modes};
pub use decide::Decide;
use dialect::Postgres;
pub use position::locate;
use position::{Offsets, syntax_error};
use reader::Reader;
pub use redact::redact;
pub(crate) use references::References;
pub use references::SearchPath;
pub(crate) use references::metadata_table;
pub use wire::WireCommand;
use write::Write;
use write::rows::Dml;

/// The parts of a dotted name, as PostgreSQL folds them.
pub type Name = Vec<String>;

#[derive(Clone, Debug)]
pub enum Statement {
    Query(Query),
    /// The query may be that of a write, which is planned and never run.
    Explain {
        query: Query,
        options: ExplainOptions,
    },
    Control(Control),
    Write(Box<Write>),
    Decide(Decide),
    Wire(Box<WireCommand>),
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

/// Something that gives rows, and that only reads, all the way down.
#[derive(Clone, Debug)]
pub struct Query {
    pub(crate) syntax: Arc<Syntax>,
    pub(crate) references: Arc<References>,
    pub(crate) parameter_count: usize,
    /// Whether it names `set_config`, whose effects are found by binding it.
    pub may_set_config: bool,
    /// `None` if it is in PostgreSQL's dialect.
    pub(crate) mysql: Option<Arc<mysql::MysqlQuery>>,
}

/// A query that only reads, as a key. Spacing and comments don't count.
#[derive(Clone)]
pub struct SelectSyntax(Arc<Syntax>);

#[derive(Debug)]
pub(crate) enum Syntax {
    Select(Box<ast::Query>),
    /// Gives the edits that the statement calls for.
    Dml(Box<Dml>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Placeholders {
    /// `$1`
    #[default]
    Numbered,
    /// `$1` or `?`
    Either,
}

/// Returns each statement with its text.
pub fn parse(sql: &str, placeholders: Placeholders) -> Result<Vec<(&str, Statement)>, QueryError> {
    let tokens = tokenize(&Postgres { placeholders, ..Postgres::default() }, sql)?;
    let mut offsets = Offsets::new(sql);
    let mut statements = Vec::new();
    for tokens in tokens.split(|token| token.token == Token::SemiColon) {
        let Some(first) = tokens.iter().find(|token| !matches!(token.token, Token::Whitespace(_))) else { continue };
        let (start, end) = (tokens[0].span.start, tokens[tokens.len() - 1].span.end);
        let text = offsets.of(start)..offsets.of(end);
        let command = first.token.to_string().to_uppercase();
        let mut tokens = prepare(tokens, placeholders)?;
        let dialect = Postgres { placeholders, travels: travel::respell(&mut tokens), ..Postgres::default() };
        let mut reader = Reader::new(&dialect, tokens, &sql[..text.end], end);
        statements.push((sql[text].trim(), classify::statement(&mut reader, command)?));
    }
    Ok(statements)
}

pub(crate) fn expression(sql: &str) -> Result<ast::Expr, QueryError> {
    reader::within(sql, |reader| reader.expr())
}

impl SelectSyntax {
    pub fn of(query: &Query) -> Option<Self> {
        Some(Self(query.syntax.clone())).filter(|syntax| syntax.tree().is_some())
    }

    fn tree(&self) -> Option<&ast::Query> {
        if let Syntax::Select(query) = &*self.0 { Some(query) } else { None }
    }
}

impl PartialEq for SelectSyntax {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.tree() == other.tree()
    }
}

impl Eq for SelectSyntax {}

/// Walking the tree would take long, so a key should have the text beside it.
impl Hash for SelectSyntax {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl Query {
    /// The inner error is a write that hides in `syntax`.
    fn of(syntax: Syntax) -> Result<Result<Self, Write>, QueryError> {
        let mut references = References::default();
        let collected = match &syntax {
            Syntax::Select(query) => references.collect(query),
            Syntax::Dml(dml) => {
                references.relations.push(dml.table.clone());
                references.collect(dml)
            }
        };
        let parameter_count = references.parameter_count()?;
        let may_set_config = matches!(&syntax, Syntax::Select(query) if calls(query, "set_config"));
        let (syntax, references) = (syntax.into(), references.into());
        let query = Self { syntax, references, parameter_count, may_set_config, mysql: None };
        Ok(collected.map(|()| query).map_err(|write| *write))
    }
}

fn calls(query: &ast::Query, function: &str) -> bool {
    let visit = |expr: &ast::Expr| match expr {
        ast::Expr::Function(call) if name_parts(&call.name).last().is_some_and(|name| name == function) => {
            ControlFlow::Break(())
        }
        _ => ControlFlow::Continue(()),
    };
    ast::visit_expressions(query, visit).is_break()
}

/// An identifier as PostgreSQL folds it.
pub(crate) fn folded(identifier: &ast::Ident) -> String {
    match identifier.quote_style {
        Some(_) => identifier.value.clone(),
        None => identifier.value.to_ascii_lowercase(),
    }
}

pub(crate) fn name_parts(name: &ast::ObjectName) -> Name {
    name.0.iter().map(|part| part.as_ident().map_or_else(|| part.to_string(), folded)).collect()
}

fn tokenize(dialect: &Postgres, sql: &str) -> Result<Vec<TokenWithSpan>, QueryError> {
    depth::check_text(dialect, sql)?;
    Tokenizer::new(dialect, sql).tokenize_with_location().map_err(|cause| syntax_error(cause.into(), Location::empty()))
}

/// Respells what sqlparser can't read: the `>>>` that closes three types, the `*` of `(s).*`, and `?` as an operator.
fn respell(tokens: &[TokenWithSpan], placeholders: Placeholders) -> Vec<TokenWithSpan> {
    let mut respelled: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    for TokenWithSpan { token, span } in tokens {
        let follows_question = respelled
            .pop_if(|last| last.token == Token::Question && matches!(token, Token::Pipe | Token::Ampersand))
            .is_some();
        let follows_row =
            || matches!(&respelled[..], [.., a, b] if a.token == Token::RParen && b.token == Token::Period);
        let (token, times) = match token {
            Token::CustomBinaryOperator(signs) if signs.bytes().all(|sign| sign == b'>') => (Token::Gt, signs.len()),
            Token::Placeholder(name) if name == "?" && placeholders == Placeholders::Numbered => (Token::Question, 1),
            Token::Pipe if follows_question => (Token::QuestionPipe, 1),
            Token::Ampersand if follows_question => (Token::QuestionAnd, 1),
            Token::Mul if follows_row() => (Token::make_word("*", None), 1),
            other => (other.clone(), 1),
        };
        respelled.extend(std::iter::repeat_n(TokenWithSpan::new(token, *span), times));
    }
    respelled
}

/// Numbers the `?` parameters, and refuses a statement that could exhaust the stack.
fn prepare(tokens: &[TokenWithSpan], placeholders: Placeholders) -> Result<Vec<TokenWithSpan>, QueryError> {
    let mut tokens = dialect::respell(respell(tokens, placeholders));
    drop_for_read_only(&mut tokens);
    chains::flatten(&mut tokens);
    depth::check_tokens(&tokens)?;
    let is_question_mark = |token: &Token| matches!(token, Token::Placeholder(name) if name == "?");
    for (number, mark) in (1_usize..).zip(tokens.iter_mut().filter(|token| is_question_mark(&token.token))) {
        mark.token = Token::Placeholder(format!("${number}"));
    }
    Ok(tokens)
}

/// It means nothing, and sqlparser can't read it.
fn drop_for_read_only(tokens: &mut Vec<TokenWithSpan>) {
    let mut words = tokens.iter().enumerate().rev().filter(|(_, token)| !matches!(token.token, Token::Whitespace(_)));
    let mut ends_with = |wanted| words.next().filter(|(_, token)| travel::is(token, wanted)).map(|(index, _)| index);
    if let Some(index) = ends_with("ONLY").and_then(|_| ends_with("READ")).and_then(|_| ends_with("FOR")) {
        tokens.truncate(index.max(1));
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
            Statement::Write(write) => format!("write/{}", write.command()),
            Statement::Decide(decide) => format!("decide/{}", decide.approves),
            Statement::Wire(command) => format!("wire/{}", command.command()),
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
            ("WITH g AS (DELETE FROM t RETURNING n) SELECT count(*) FROM g", "write/DELETE within a query"),
            ("SELECT (WITH g AS (UPDATE t SET n = 1 RETURNING n) SELECT 1)", "write/UPDATE within a query"),
            ("WITH g (n) AS (SELECT 1), h AS (SELECT 2) DELETE FROM t", "write/DELETE"),
            ("INSERT INTO t WITH g AS (DELETE FROM u RETURNING n) SELECT 1", "write/DELETE within a query"),
            ("EXPLAIN ANALYZE INSERT INTO t VALUES (0)", "write/EXPLAIN ANALYZE of INSERT"),
            ("EXPLAIN (ANALYZE, COSTS off) SELECT 1", "explain/true"),
            ("SELECT n INTO spare FROM t UNION SELECT 1", "write/SELECT INTO"),
            ("SELECT n FROM t FOR UPDATE", "write/SELECT FOR UPDATE"),
            ("COPY t TO '/tmp/t'", "write/COPY"),
            ("COPY t TO STDOUT", "wire/COPY TO"),
            ("COPY (DELETE FROM t RETURNING n) TO STDOUT", "write/DELETE within a query"),
            ("DECLARE c CURSOR FOR SELECT n FROM t FOR UPDATE", "write/SELECT FOR UPDATE"),
            ("SELECT n FROM t WHERE n=? OR n<?", "query/2"),
            ("SELECT $3", "query/3"),
            ("CALL system.approve(1); call SYSTEM.deny($1, 'no')", "decide/true decide/false"),
            ("SELECT struct FROM t at", "query/0"),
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
    fn nested_calls_are_parsed_once() {
        assert_eq!(kinds(&format!("SELECT {}1{}", "abs(".repeat(40), ")".repeat(40))), "query/0");
    }

    #[test]
    fn long_chains_are_refused_but_long_lists_are_not() {
        assert_eq!(kinds(&format!("SELECT 1{}", "+1".repeat(60_000))), "54001");
        assert_eq!(kinds(&format!("SELECT 1 IN (0{})", ", -1".repeat(60_000))), "query/0");
    }
}
