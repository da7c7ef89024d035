//! A piece of a guarded query, for running it on two engines.

use std::collections::HashSet;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::LogicalPlan;

use super::Guarded;
use crate::estimate::{self, Estimate};

impl Guarded {
    /// `plan` must be cut from this query's own, and its rows go nowhere but back into that, so that every mask is applied.
    /// The guards' verdict and the pruning carry over.
    pub fn part(&self, plan: LogicalPlan) -> Self {
        let mut aliases = HashSet::new();
        // The walk fails only if its closure does.
        let _ = plan.apply_with_subqueries(|node| {
            if let LogicalPlan::TableScan(scan) = node {
                aliases.insert(scan.table_name.table().to_owned());
            }
            Ok(TreeNodeRecursion::Continue)
        });
        let sources = self.sources.iter().filter(|(alias, _)| aliases.contains(*alias));
        let scans = self.estimate.scans.iter().filter(|scan| aliases.contains(&scan.alias));
        Self {
            optimized: Err("it is a part of a query".into()),
            columns: plan.schema().inner().clone(),
            sources: sources.map(|(alias, source)| (alias.clone(), source.clone())).collect(),
            estimate: Estimate { scans: scans.cloned().collect(), shape: self.estimate.shape },
            plan,
            ..self.clone()
        }
    }

    /// For a part that DataFusion is to run.
    pub fn optimize(self) -> Self {
        let optimized = estimate::optimize(self.plan.clone());
        Self { optimized: optimized.map_err(|cause| cause.find_root().message().into_owned()), ..self }
    }
}
