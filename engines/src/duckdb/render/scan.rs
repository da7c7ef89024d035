//! A table scan, as a read of its pruned files.

use std::collections::HashSet;

use datafusion::common::TableReference;
use icepilot_lake::{Column, Table, local_path};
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
        let columns: Vec<_> = table
            .columns()
            .iter()
            .filter_map(|column| {
                Some((
                    column,
                    format!("{alias}_{}", column.field_id),
                    Type::from_arrow(column.data_type.as_ref().ok()?)?,
                ))
            })
            .collect();
        let list = |item: &dyn Fn(&Column, &str, &Type) -> String| {
            columns.iter().map(|(column, name, ty)| item(column, name, ty)).collect::<Vec<_>>().join(", ")
        };
        if files.is_empty() {
            return Ok(format!(
                "(SELECT {} WHERE false)",
                list(&|_, name, ty| format!("{} AS {name}", cast("NULL", ty)))
            ));
        }
        let mut read = scans().flat_map(|scan| &scan.columns);
        let may_hold_nan = read.any(|column| files.iter().any(|file| file.may_hold_nan(column)));
        let paths: Vec<_> = files.iter().map(|file| self.path(file.location())).collect::<Result<_, _>>()?;
        let call =
            format!("read_parquet([{}], hive_partitioning = false, can_have_nan = {may_hold_nan}", paths.join(", "));

        // Given a schema, DuckDB has no row counts to order joins by, so it gets one only where it must.
        let needs_type = |ty: &Type| matches!(ty, Type::Uuid | Type::Time | Type::Array(_));
        if self.by_field_id.contains(alias) || columns.iter().any(|(_, _, ty)| needs_type(ty)) {
            let field = |column: &Column, name: &str, ty: &Type| {
                format!("{}: {{name: '{name}', type: '{}', default_value: NULL}}", column.field_id, type_name(ty))
            };
            return Ok(format!("{call}, schema = MAP {{{}}})", list(&field)));
        }
        Ok(format!("{call}) AS {alias}({})", list(&|_, name, _| name.into())))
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
