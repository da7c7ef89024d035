//! `ALTER TABLE`

use icepilot_lake::Alteration;
use sqlparser::ast;

use super::create::{self, ColumnSyntax};
use super::{Ddl, Rename};
use crate::error::unsupported;
use crate::parse::Name;
use crate::parse::reader::{Reader, Result};

#[derive(Clone, Debug)]
pub struct AlterTable(pub(crate) Vec<Step>);

/// Types and constants wait for the binder.
#[derive(Clone, Debug)]
pub(crate) enum Step {
    AddColumn { parent: Name, column: ColumnSyntax, if_not_exists: bool },
    SetType(Name, ast::DataType),
    SetDefault(String, ast::Expr),
    Ready(Alteration),
}

pub(super) fn parse(reader: &mut Reader) -> Result<Ddl> {
    let if_exists = reader.takes("IF EXISTS");
    reader.takes("ONLY");
    let name = reader.name()?;
    Ok(if reader.takes("RENAME TO") {
        Ddl::RenameTable { name, if_exists, to: Rename::Table(reader.name()?) }
    } else if reader.takes("SET SCHEMA") {
        Ddl::RenameTable { name, if_exists, to: Rename::Schema(reader.name()?.join(".")) }
    } else {
        Ddl::AlterTable { name, if_exists, alter: AlterTable(reader.list(step)?) }
    })
}

fn step(reader: &mut Reader) -> Result<Step> {
    let alteration = if reader.takes("ADD PARTITION FIELD") {
        Alteration::AddPartitionField { term: create::term(reader)?, name: reader.after("AS", Reader::identifier)? }
    } else if reader.takes("DROP PARTITION FIELD") {
        Alteration::DropPartitionField(create::term(reader)?)
    } else if reader.takes("REPLACE PARTITION FIELD") {
        let old = create::term(reader)?;
        reader.expect("WITH")?;
        Alteration::ReplacePartitionField { old, new: create::term(reader)? }
    } else if reader.takes("WRITE ORDERED BY") {
        Alteration::SetSortOrder(create::sort_order(reader)?)
    } else if reader.takes("WRITE UNORDERED") {
        Alteration::SetSortOrder(Vec::new())
    } else if reader.takes_any(&["SET TBLPROPERTIES", "SET"]) {
        Alteration::SetProperties(reader.parenthesized(create::property)?.into_iter().collect())
    } else if reader.takes_any(&["UNSET TBLPROPERTIES IF EXISTS", "UNSET TBLPROPERTIES", "RESET"]) {
        Alteration::RemoveProperties(reader.parenthesized(Reader::text)?)
    } else if reader.takes_any(&["ADD COLUMN", "ADD"]) {
        create::refuse_constraints(reader)?;
        let (if_not_exists, mut parent) = (reader.takes("IF NOT EXISTS"), reader.name()?);
        let column = create::column(reader, parent.pop().unwrap_or_default())?;
        return Ok(Step::AddColumn { parent, column, if_not_exists });
    } else if reader.takes_any(&["DROP COLUMN", "DROP"]) {
        create::refuse_constraints(reader)?;
        let (if_exists, path) = (reader.takes("IF EXISTS"), reader.name()?);
        reader.takes_any(&["CASCADE", "RESTRICT"]);
        Alteration::DropColumn { path, if_exists }
    } else if reader.takes_any(&["RENAME COLUMN", "RENAME"]) {
        let path = reader.name()?;
        reader.expect("TO")?;
        Alteration::RenameColumn { path, to: reader.identifier()? }
    } else if reader.takes_any(&["ALTER COLUMN", "ALTER"]) {
        return column_step(reader);
    } else {
        return reader.expected("ADD, DROP, RENAME, ALTER, SET, RESET, REPLACE or WRITE");
    };
    Ok(Step::Ready(alteration))
}

fn column_step(reader: &mut Reader) -> Result<Step> {
    let path = reader.name()?;
    Ok(if reader.takes_any(&["SET DATA TYPE", "TYPE"]) {
        Step::SetType(path, reader.data_type()?)
    } else if reader.takes("DROP NOT NULL") {
        Step::Ready(Alteration::MakeOptional(path))
    } else if reader.takes("SET NOT NULL") {
        return Err(unsupported("SET NOT NULL").with_hint("Iceberg can't make a column required once it exists."));
    } else if reader.takes("DROP DEFAULT") {
        Step::Ready(Alteration::SetDefault { path, value: None })
    } else if reader.takes("COMMENT") {
        Step::Ready(Alteration::SetComment { path, comment: reader.text()? })
    } else if reader.takes("SET DEFAULT") {
        let [column] = <[String; 1]>::try_from(path).map_err(|_| unsupported("SET DEFAULT on a member"))?;
        Step::SetDefault(column, create::default(reader)?)
    } else {
        return reader.expected("TYPE, DROP NOT NULL, SET DEFAULT, DROP DEFAULT or COMMENT");
    })
}
