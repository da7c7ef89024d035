//! Statements that change something. Their grammar is our own: sqlparser's has none of Iceberg's clauses, and dozens
//! from other dialects that would each have to be refused.

pub(crate) mod alter;
pub(crate) mod call;
pub(crate) mod copy;
pub(crate) mod create;
pub(crate) mod rows;
mod view;

use icepilot_lake::Command;

use super::reader::{Reader, Result};
use super::{Name, Query};
pub use alter::AlterTable;
pub use call::{OwnRoutine, Procedure, Routine, SparkRoutine};
pub use copy::CopyFrom;
pub(super) use create::select_into;
pub use create::{CreateTable, OnCommit};
pub use view::CreateView;

#[derive(Clone, Debug)]
pub enum Write {
    /// `INSERT`, `UPDATE`, `DELETE` or `MERGE`. The query's rows are the edits to make: see [`edits`](crate::edits).
    Rows {
        command: Command,
        table: Name,
        query: Query,
    },
    Copy(CopyFrom),
    Truncate(Vec<Name>),
    CreateTable(CreateTable),
    Define(Ddl),
    Call(Procedure),
    /// Whatever isn't known to be harmless is a write.
    Unsupported(String),
}

/// A change to a catalog that no transaction can hold.
#[derive(Clone, Debug)]
pub enum Ddl {
    CreateSchema { name: Name, if_not_exists: bool },
    DropSchema { name: Name, if_exists: bool, cascade: bool },
    DropTable { names: Vec<Name>, if_exists: bool },
    AlterTable { name: Name, if_exists: bool, alter: AlterTable },
    RenameTable { name: Name, if_exists: bool, to: Rename },
    CreateView(CreateView),
    DropView { names: Vec<Name>, if_exists: bool },
}

#[derive(Clone, Debug)]
pub enum Rename {
    /// With one part, it stays in its schema.
    Table(Name),
    Schema(String),
}

impl Write {
    /// As in the command tag.
    pub fn command(&self) -> &str {
        match self {
            Self::Rows { command, .. } => command_name(*command),
            Self::Copy(_) => "COPY",
            Self::Truncate(_) => "TRUNCATE TABLE",
            Self::CreateTable(_) => "CREATE TABLE",
            Self::Define(ddl) => ddl.command(),
            Self::Call(_) => "CALL",
            Self::Unsupported(command) => command,
        }
    }
}

impl Ddl {
    pub fn command(&self) -> &'static str {
        match self {
            Self::CreateSchema { .. } => "CREATE SCHEMA",
            Self::DropSchema { .. } => "DROP SCHEMA",
            Self::DropTable { .. } => "DROP TABLE",
            Self::AlterTable { .. } | Self::RenameTable { .. } => "ALTER TABLE",
            Self::CreateView(_) => "CREATE VIEW",
            Self::DropView { .. } => "DROP VIEW",
        }
    }
}

pub fn command_name(command: Command) -> &'static str {
    match command {
        Command::Insert => "INSERT",
        Command::Update => "UPDATE",
        Command::Delete => "DELETE",
        Command::Merge => "MERGE",
    }
}

/// Reads nothing, and returns `None`, if the statement is not one of ours.
pub(super) fn parse(reader: &mut Reader) -> Result<Option<Write>> {
    let write = if rows::is_next(reader) {
        rows::parse(reader)?
    } else if copy::is_next(reader) {
        copy::parse(reader)?
    } else if reader.takes("TRUNCATE") {
        reader.takes("TABLE");
        reader.takes("ONLY");
        let names = reader.list(Reader::name)?;
        reader.takes_any(&["RESTART IDENTITY", "CONTINUE IDENTITY"]);
        reader.takes_any(&["CASCADE", "RESTRICT"]);
        Write::Truncate(names)
    } else if reader.takes("CREATE TABLE") {
        create::parse(reader, false)?
    } else if reader.takes_any(&create::TEMPORARY) {
        create::parse(reader, true)?
    } else if reader.takes("CREATE VIEW") {
        view::parse(reader, false)?
    } else if reader.takes("CREATE OR REPLACE VIEW") {
        view::parse(reader, true)?
    } else if reader.takes("DROP VIEW") {
        let (if_exists, names) = (reader.takes("IF EXISTS"), reader.list(Reader::name)?);
        reader.takes_any(&["CASCADE", "RESTRICT"]);
        Write::Define(Ddl::DropView { names, if_exists })
    } else if reader.takes("ALTER TABLE") {
        Write::Define(alter::parse(reader)?)
    } else if reader.takes("DROP TABLE") {
        let (if_exists, names) = (reader.takes("IF EXISTS"), reader.list(Reader::name)?);
        reader.takes_any(&["CASCADE", "RESTRICT"]);
        Write::Define(Ddl::DropTable { names, if_exists })
    } else if reader.takes_any(&["CREATE SCHEMA", "CREATE NAMESPACE"]) {
        Write::Define(Ddl::CreateSchema { if_not_exists: reader.takes("IF NOT EXISTS"), name: reader.name()? })
    } else if reader.takes_any(&["DROP SCHEMA", "DROP NAMESPACE"]) {
        let (if_exists, name) = (reader.takes("IF EXISTS"), reader.name()?);
        Write::Define(Ddl::DropSchema {
            name,
            if_exists,
            cascade: !reader.takes("RESTRICT") && reader.takes("CASCADE"),
        })
    } else if reader.takes("CALL") {
        call::parse(reader)?
    } else {
        return Ok(None);
    };
    match (reader.sees_any(&["RETURNING", "ON CONFLICT", "PURGE", "AUTHORIZATION"]), write) {
        (_, refused @ Write::Unsupported(_)) => Ok(Some(refused)),
        (Some(clause), write) => Ok(Some(Write::Unsupported(format!("{} with {clause}", write.command())))),
        (None, write) => reader.end().map(|()| Some(write)),
    }
}
