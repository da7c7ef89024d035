//! Statements that only the Postgres protocol can carry out: those of cursors and prepared statements, and `COPY TO`.

use icepilot_types::{CopyFormat, CursorOptions, Direction, SqlState, Type};
use sqlparser::ast;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::control::quoted;
use super::reader::{Reader, Result, within};
use super::write::{Write, copy, rows};
use super::{Query, Statement, Syntax, classify};

#[derive(Clone, Debug)]
pub enum WireCommand {
    Prepare {
        name: String,
        /// Has a column of each type that is listed, if any is.
        types: Option<Query>,
        statement: Statement,
    },
    Execute {
        name: String,
        arguments: Arguments,
    },
    Declare {
        name: String,
        options: CursorOptions,
        query: Query,
    },
    Fetch {
        name: String,
        direction: Direction,
    },
    Move {
        name: String,
        direction: Direction,
    },
    /// `None` is `ALL`.
    Close(Option<String>),
    CopyOut {
        query: Query,
        format: CopyFormat,
    },
}

#[derive(Clone, Debug)]
pub struct Arguments(Vec<ast::Expr>);

impl WireCommand {
    pub fn command(&self) -> &'static str {
        match self {
            Self::Prepare { .. } => "PREPARE",
            Self::Execute { .. } => "EXECUTE",
            Self::Declare { .. } => "DECLARE",
            Self::Fetch { .. } => "FETCH",
            Self::Move { .. } => "MOVE",
            Self::Close(_) => "CLOSE",
            Self::CopyOut { .. } => "COPY TO",
        }
    }
}

impl Arguments {
    /// The query of one row that has them as `types`. `None` if there are none.
    pub fn as_query(&self, types: &[Type]) -> Result<Option<Query>> {
        let (given, expected) = (self.0.len(), types.len());
        if given != expected {
            let error = SqlState::SyntaxError.error("wrong number of parameters for prepared statement");
            return Err(error.with_hint(format!("Expected {expected} parameters but got {given}.")));
        }
        let types = types.iter().map(|ty| within(&ty.to_string(), |reader| reader.data_type()));
        row_of(self.0.iter().cloned(), types.collect::<Result<_>>()?)
    }
}

/// Reads nothing, and returns `None`, if the statement is not one of these. A write that hides in one is a write.
pub(super) fn parse(reader: &mut Reader) -> Result<Option<Statement>> {
    let command = if reader.takes("PREPARE") {
        Ok(prepare(reader)?)
    } else if reader.takes("EXECUTE") {
        let name = reader.identifier()?;
        let arguments = if reader.sees("(") { reader.parenthesized(Reader::expr)? } else { Vec::new() };
        Ok(WireCommand::Execute { name, arguments: Arguments(arguments) })
    } else if reader.takes("DECLARE") {
        let (name, options) = (reader.identifier()?, cursor_options(reader)?);
        query(reader)?.map(|query| WireCommand::Declare { name, options, query })
    } else if reader.takes("FETCH") {
        Ok(WireCommand::Fetch { direction: direction(reader)?, name: reader.identifier()? })
    } else if reader.takes("MOVE") {
        Ok(WireCommand::Move { direction: direction(reader)?, name: reader.identifier()? })
    } else if reader.takes("CLOSE") {
        Ok(WireCommand::Close(reader.unless("ALL", Reader::identifier)?))
    } else if copy::is_to_client(reader) {
        let query = copy_source(reader)?;
        let format = copy::to_client(reader)?;
        query.map(|query| WireCommand::CopyOut { query, format })
    } else {
        return Ok(None);
    };
    reader.end()?;
    Ok(Some(command.map_or_else(|write| Statement::Write(write.into()), |command| Statement::Wire(command.into()))))
}

/// A write is an error, since `Query` can't hold one.
type Read = std::result::Result<Query, Write>;

fn query(reader: &mut Reader) -> Result<Read> {
    Query::of(Syntax::Select(reader.run(Parser::parse_query)?))
}

fn prepare(reader: &mut Reader) -> Result<WireCommand> {
    let name = reader.identifier()?;
    let types = if reader.sees("(") { reader.parenthesized(Reader::data_type)? } else { Vec::new() };
    reader.expect("AS")?;
    let Some(command) =
        reader.sees_any(&["SELECT", "WITH", "VALUES", "TABLE", "(", "INSERT", "UPDATE", "DELETE", "MERGE"])
    else {
        return reader.expected("a query, INSERT, UPDATE, DELETE or MERGE");
    };
    let types = row_of(std::iter::repeat(ast::Expr::value(ast::Value::Null)), types)?;
    Ok(WireCommand::Prepare { name, types, statement: classify::statement(reader, command.into())? })
}

fn row_of(values: impl Iterator<Item = ast::Expr>, types: Vec<ast::DataType>) -> Result<Option<Query>> {
    if types.is_empty() {
        return Ok(None);
    }
    let cast = |(value, data_type)| {
        let (kind, expr) = (ast::CastKind::Cast, Box::new(value));
        ast::SelectItem::UnnamedExpr(ast::Expr::Cast { kind, expr, data_type, array: false, format: None })
    };
    let mut query = within("SELECT 1", |reader| reader.run(Parser::parse_query))?;
    if let ast::SetExpr::Select(select) = query.body.as_mut() {
        select.projection = values.zip(types).map(cast).collect();
    }
    let refuse = |write: Write| crate::error::unsupported(write.command());
    Query::of(Syntax::Select(query))?.map(Some).map_err(refuse)
}

fn cursor_options(reader: &mut Reader) -> Result<CursorOptions> {
    let (mut options, mut never_scrolls) = (CursorOptions::default(), false);
    while !reader.takes("CURSOR") {
        if reader.takes("BINARY") {
            options.binary = true;
        } else if reader.takes("SCROLL") {
            options.scroll = true;
        } else if reader.takes("NO SCROLL") {
            never_scrolls = true;
        } else if !reader.takes_any(&["INSENSITIVE", "ASENSITIVE"]) {
            return reader.expected("CURSOR");
        }
    }
    if options.scroll && never_scrolls {
        return Err(SqlState::InvalidCursorDefinition.error("cannot specify both SCROLL and NO SCROLL"));
    }
    options.hold = !reader.takes("WITHOUT HOLD") && reader.takes("WITH HOLD");
    reader.expect("FOR").map(|()| options)
}

fn direction(reader: &mut Reader) -> Result<Direction> {
    let words = ["NEXT", "PRIOR", "FIRST", "LAST", "ABSOLUTE", "RELATIVE", "FORWARD", "BACKWARD"];
    // A last word is the cursor's name, whatever else it could mean.
    let is_name = reader.parser.peek_nth_token_ref(1).token == Token::EOF;
    let direction = match words.into_iter().find(|word| !is_name && reader.takes(word)) {
        Some("NEXT") => Direction::Forward(1),
        Some("PRIOR") => Direction::Backward(1),
        Some("FIRST") => Direction::Absolute(1),
        Some("LAST") => Direction::Absolute(-1),
        Some("ABSOLUTE") => Direction::Absolute(integer(reader)?),
        Some("RELATIVE") => Direction::Relative(integer(reader)?),
        word => {
            let count = match reader.parser.peek_token().token {
                Token::Number(..) | Token::Minus | Token::Plus => integer(reader)?,
                _ if reader.takes("ALL") => i64::MAX,
                _ => 1,
            };
            let is_backward = (word == Some("BACKWARD")) != (count < 0);
            if is_backward {
                Direction::Backward(count.unsigned_abs())
            } else {
                Direction::Forward(count.unsigned_abs())
            }
        }
    };
    reader.takes_any(&["FROM", "IN"]);
    Ok(direction)
}

fn integer(reader: &mut Reader) -> Result<i64> {
    let sign = if !reader.takes("+") && reader.takes("-") { -1 } else { 1 };
    match &reader.parser.peek_token_ref().token {
        Token::Number(digits, _) if let Ok(number) = digits.parse::<i64>() => {
            reader.parser.advance_token();
            Ok(sign * number)
        }
        _ => reader.expected("an integer"),
    }
}

/// A table is copied by a query too, so that it is guarded and masked like one.
fn copy_source(reader: &mut Reader) -> Result<Read> {
    reader.expect("COPY")?;
    if reader.takes("(") {
        let query = query(reader)?;
        reader.expect(")")?;
        return Ok(query);
    }
    let (table, columns) = (reader.name()?, rows::column_list(reader)?);
    let mut seen = std::collections::HashSet::new();
    if let Some(name) = columns.iter().find(|name| !seen.insert(*name)) {
        return Err(SqlState::DuplicateColumn.error(format!("column \"{name}\" specified more than once")));
    }
    let list = |names: &[String], separator| names.iter().map(|name| quoted(name)).collect::<Vec<_>>().join(separator);
    let columns = if columns.is_empty() { "*".into() } else { list(&columns, ", ") };
    within(&format!("SELECT {columns} FROM {}", list(&table, ".")), query)
}
