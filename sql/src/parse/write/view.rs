//! `CREATE VIEW`

use icepilot_types::SqlState;
use sqlparser::parser::Parser;

use super::{Ddl, Write};
use crate::parse::reader::{Reader, Result};
use crate::parse::{Name, Query, Syntax};

#[derive(Clone, Debug)]
pub struct CreateView {
    pub name: Name,
    pub or_replace: bool,
    pub if_not_exists: bool,
    pub query: Query,
    /// The query as it was written.
    pub(crate) sql: String,
    /// New names for the first columns of `query`.
    pub(crate) column_names: Vec<String>,
    pub(crate) comment: Option<String>,
}

pub(super) fn parse(reader: &mut Reader, or_replace: bool) -> Result<Write> {
    let (if_not_exists, name) = (!or_replace && reader.takes("IF NOT EXISTS"), reader.name()?);
    let column_names = if reader.sees("(") { reader.parenthesized(Reader::identifier)? } else { Vec::new() };
    let comment = reader.after("COMMENT", Reader::text)?;
    reader.expect("AS")?;
    let sql = reader.rest().trim().to_owned();
    let query = match Query::of(Syntax::Select(reader.run(Parser::parse_query)?))? {
        Ok(query) => query,
        Err(nested) => return Ok(nested),
    };
    if query.parameter_count > 0 {
        return Err(SqlState::UndefinedParameter.error("a view cannot have parameters"));
    }
    let view = CreateView { name, or_replace, if_not_exists, query, sql, column_names, comment };
    Ok(Write::Define(Ddl::CreateView(view)))
}
