//! What a query would read and do, from its optimized plan and the tables' metadata.

mod filters;
mod joins;
mod optimize;
mod rows;

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::datasource::provider_as_source;
use datafusion::error::DataFusionError;
use datafusion::logical_expr::{Expr, LogicalPlan};
use icepilot_lake::{Column, LakeError, PlannedProvider, Scan, Volume};
use icepilot_sql::Source;

pub(crate) use filters::compared_columns;
pub use filters::{Comparison, Filter};
pub(crate) use optimize::optimize;
pub(crate) use rows::most_rows;

#[derive(Clone, Debug, Default)]
pub struct Estimate {
    /// A scan that the result can't depend on is absent. One that the optimizer copied comes several times.
    pub scans: Vec<ScanEstimate>,
    pub shape: Shape,
}

#[derive(Clone, Debug)]
pub struct ScanEstimate {
    pub alias: String,
    pub scan: Scan,
    /// What the optimizer pushed down to it.
    pub conditions: Vec<Expr>,
    pub filters: Vec<Filter>,
    pub join_keys: Vec<Column>,
    /// Left after pruning files.
    pub files: Volume,
    /// Left after pruning row groups too.
    pub row_groups: Volume,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shape {
    pub joins: usize,
    pub aggregates: usize,
    /// Windows count as sorts.
    pub sorts: usize,
}

impl Estimate {
    /// From manifests alone. It gives the plan back with its files pruned, so that no run of it need do that again.
    pub(crate) fn of(
        plan: LogicalPlan,
        sources: &HashMap<String, Source>,
    ) -> Result<(Self, LogicalPlan), DataFusionError> {
        let mut estimate = Self::default();
        let pruned = plan.transform_down_with_subqueries(|mut node| {
            match &mut node {
                LogicalPlan::Join(_) => estimate.shape.joins += 1,
                LogicalPlan::Aggregate(_) => estimate.shape.aggregates += 1,
                LogicalPlan::Sort(_) | LogicalPlan::Window(_) => estimate.shape.sorts += 1,
                LogicalPlan::TableScan(node) => {
                    if let Some(Source::Iceberg(table)) = sources.get(node.table_name.table()) {
                        let scan = Scan::plan(table, node.projection.as_deref(), &node.filters)?;
                        node.source = provider_as_source(Arc::new(PlannedProvider(scan.clone())));
                        let (alias, files) = (node.table_name.table().to_owned(), scan.file_volume());
                        let (conditions, filters) = (node.filters.clone(), filters::of(table, &node.filters));
                        estimate.scans.push(ScanEstimate {
                            alias,
                            scan,
                            conditions,
                            filters,
                            join_keys: Vec::new(),
                            files,
                            row_groups: files,
                        });
                    }
                }
                _ => {}
            }
            Ok(Transformed::yes(node))
        });
        let plan = pruned?.data;
        let keys = if estimate.shape.joins > 0 { joins::keys(&plan) } else { Vec::new() };
        for ScanEstimate { alias, scan, join_keys, .. } in &mut estimate.scans {
            let own = || keys.iter().filter(|key| key.relation.as_ref().is_some_and(|it| it.table() == alias));
            *join_keys =
                scan.columns.iter().filter(|column| own().any(|key| key.name == column.name)).cloned().collect();
        }
        Ok((estimate, plan))
    }

    pub(crate) async fn prune_row_groups(&mut self) -> Result<(), LakeError> {
        for estimate in self.scans.iter_mut().filter(|estimate| estimate.scan.unreadable().is_none()) {
            estimate.row_groups = estimate.scan.row_group_volume().await?;
        }
        Ok(())
    }

    pub fn files(&self) -> usize {
        self.scans.iter().map(|estimate| estimate.scan.files.len()).sum()
    }

    pub fn delete_files(&self) -> usize {
        self.scans.iter().map(|estimate| estimate.scan.delete_files()).sum()
    }

    /// What `max_scan` limits.
    pub fn file_bytes(&self) -> u64 {
        self.scans.iter().map(|estimate| estimate.files.bytes).sum()
    }

    /// What an engine would really read.
    pub fn read(&self) -> Volume {
        self.scans.iter().map(|estimate| estimate.row_groups).sum()
    }
}
