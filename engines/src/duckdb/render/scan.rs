//! A table scan, as a read of its pruned files by field id.

use std::collections::HashSet;

use datafusion::common::TableReference;
use icepilot_lake::{Table, local_path};
use icepilot_router::Ineligible;
use icepilot_sql::Source;
use icepilot_types::Type;

use super::literal::{cast, quoted, type_name};
use super::{Renderer, Sql, no_rendering};

impl Renderer<'_> {
    pub(super) fn scan(&self, alias: &str) -> Sql {
        let table = self.table(alias)?;
        let scans = || {
            self.query.estimate.scans.iter().filter(|estimate| estimate.alias == alias).map(|estimate| &estimate.scan)
        };
        let mut seen = HashSet::new();
        let files: Vec<_> = scans().flat_map(|scan| &scan.files).filter(|file| seen.insert(file.location())).collect();
        let (mut fields, mut nulls, mut may_hold_nan) = (Vec::new(), Vec::new(), false);
        for column in table.columns() {
            let Some(ty) = column.data_type.as_ref().ok().and_then(Type::from_arrow) else { continue };
            let is_read = scans().any(|scan| scan.columns.iter().any(|read| read.field_id == column.field_id));

            let (id, name) = (column.field_id, format!("{alias}_{}", column.field_id));
            fields.push(format!("{id}: {{name: '{name}', type: '{}', default_value: NULL}}", type_name(&ty)));
            nulls.push(format!("{} AS {name}", cast("NULL", &ty)));
            may_hold_nan |= is_read && files.iter().any(|file| file.may_hold_nan(column));
        }
        if files.is_empty() {
            return Ok(format!("(SELECT {} WHERE false)", nulls.join(", ")));
        }
        let paths: Vec<_> = files.iter().map(|file| self.path(file.location())).collect::<Result<_, _>>()?;
        Ok(format!(
            "read_parquet([{}], schema = MAP {{{}}}, hive_partitioning = false, can_have_nan = {may_hold_nan})",
            paths.join(", "),
            fields.join(", "),
        ))
    }

    /// Only a scan's own columns are qualified, and only they carry users' names.
    pub(super) fn column(&self, qualifier: Option<&TableReference>, name: &str) -> Sql {
        let Some(alias) = qualifier.map(TableReference::table) else { return Ok(name.into()) };
        let column = self.table(alias)?.column(name).ok_or_else(|| no_rendering(name))?;
        Ok(format!("{alias}_{}", column.field_id))
    }

    fn table(&self, alias: &str) -> Result<&Table, Ineligible> {
        match self.query.sources.get(alias) {
            Some(Source::Iceberg(table)) => Ok(table),
            _ => Err(Ineligible("it can't read system tables".into())),
        }
    }

    fn path(&self, location: &str) -> Sql {
        let is_allowed = |path: &&str| self.folders.iter().any(|folder| path.starts_with(folder));
        match local_path(location).filter(is_allowed) {
            None => Err(Ineligible("a data file lies outside the warehouses".into())),
            Some(path) if path.contains(['*', '?', '[']) => {
                Err(Ineligible("a data file's path would be read as a pattern".into()))
            }
            Some(path) => Ok(quoted(path)),
        }
    }
}
