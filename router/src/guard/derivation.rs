//! What a statement that stores a query's result takes from which table.

use std::collections::BTreeSet;

use datafusion::logical_expr::Expr;
use icepilot_lake::TableName;
use icepilot_sql::Source;

use super::Guarded;
use super::lineage::Lineage;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Derivation {
    pub source: TableName,
    pub column: String,
    /// Among the columns that are stored. `None` for one that only decides which rows there are.
    pub position: Option<usize>,
    pub is_copy: bool,
}

impl Guarded {
    /// What row filters read is none of the statement's own doing.
    pub fn derivations(&self) -> BTreeSet<Derivation> {
        let table_of = |alias: &str| match self.sources.get(alias) {
            Some(Source::Iceberg(table)) if self.restricted.contains_key(alias) => Some(table.name().clone()),
            _ => None,
        };
        let (lineage, outputs) = (Lineage::of(&self.plan, &self.sources), self.plan.schema().columns());
        let stored = self.writes.as_ref().map_or(&outputs[..], |writes| writes.new_row(&outputs));
        let mut all = BTreeSet::new();
        for (position, output) in stored.iter().cloned().map(Expr::Column).enumerate() {
            let copied = lineage.copied(&output);
            for (alias, column) in lineage.behind(&output) {
                let (position, is_copy) = (Some(position), copied.contains(&(alias, column)));
                all.extend(table_of(alias).map(|source| Derivation {
                    source,
                    column: column.into(),
                    position,
                    is_copy,
                }));
            }
        }
        for scan in &self.estimate.scans {
            for column in scan.scan.columns.iter().filter(|column| !column.is_metadata()) {
                let Some(source) = table_of(&scan.alias) else { continue };
                if !all.iter().any(|it| it.source == source && it.column == column.name) {
                    all.insert(Derivation { source, column: column.name.clone(), position: None, is_copy: false });
                }
            }
        }
        all
    }
}
