//! A table scan and its columns.

use datafusion::common::TableReference;
use icepilot_lake::Column;
use icepilot_router::Ineligible;
use icepilot_sql::Source;

use super::{Renderer, Sql, no_rendering};

pub(crate) fn column_name(alias: &str, column: &Column) -> String {
    format!("{alias}_{}", column.field_id)
}

impl Renderer<'_> {
    pub(super) fn scan(&self, alias: &str) -> Sql {
        if self.is_working_table(alias) {
            return Ok(alias.into());
        }
        self.relations.get(alias).cloned().ok_or_else(system_table)
    }

    /// Only a scan's own columns are qualified, and only they carry users' names.
    pub(super) fn column(&self, qualifier: Option<&TableReference>, name: &str) -> Sql {
        let Some(alias) = qualifier.map(TableReference::table) else { return Ok(name.into()) };
        if self.is_working_table(alias) {
            return Ok(format!("{alias}_{name}"));
        }
        let Some(Source::Iceberg(table)) = self.query.sources.get(alias) else { return Err(system_table()) };
        Ok(column_name(alias, table.column(name).ok_or_else(|| no_rendering(name))?))
    }

    /// Of a recursive query.
    fn is_working_table(&self, alias: &str) -> bool {
        !self.query.sources.contains_key(alias)
    }
}

fn system_table() -> Ineligible {
    Ineligible("it can't read system tables or metadata tables".into())
}
