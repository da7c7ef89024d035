//! DataFusion moves a select list below a filter when that narrows the rows. It would then fail on rejected ones.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::{
    ProjectionExec, all_columns, remove_unnecessary_projections, try_embed_projection,
};

/// Takes the place of DataFusion's rule of the same name.
#[derive(Debug)]
pub(super) struct ProjectionPushdown;

impl PhysicalOptimizerRule for ProjectionPushdown {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let plan = plan.transform_down(|node| match node.downcast_ref::<ProjectionExec>() {
            Some(projection)
                if !all_columns(projection.expr())
                    && let Some(filter) = projection.input().downcast_ref::<FilterExec>() =>
            {
                let narrowed = try_embed_projection(projection, filter)?;
                Ok(narrowed.map_or_else(|| Transformed::no(node.clone()), Transformed::yes))
            }
            _ => remove_unnecessary_projections(node),
        });
        Ok(plan?.data)
    }

    fn name(&self) -> &str {
        "ProjectionPushdown"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
