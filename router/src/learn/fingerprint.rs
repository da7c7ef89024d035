//! What makes two queries alike: the shape of their plans, their tables, and roughly how much they read.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::mem::discriminant;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::Guarded;

/// Scans of fewer rows are all of one size, which an engine's start-up time hides.
const SMALL_ROWS: u64 = 1 << 12;
/// A constant can make a scan a thousand times larger, and the small one says little of the large one.
const SIZE_CLASS_FACTOR: u64 = 8;

/// The same after a restart. Another release may compute another, and then learns anew.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fingerprint(pub u64);

impl Fingerprint {
    /// Groups differ in memory and priority, so each learns for itself.
    pub(super) fn of(query: &Guarded, group: &str) -> Self {
        let mut hasher = DefaultHasher::new();
        group.hash(&mut hasher);
        // Neither visitor fails.
        let _ = query.plan.apply_with_subqueries(|node| {
            discriminant(node).hash(&mut hasher);
            match node {
                LogicalPlan::Values(_) => return Ok(TreeNodeRecursion::Continue),
                LogicalPlan::Join(join) => join.join_type.hash(&mut hasher),
                _ => {}
            }
            node.apply_expressions(|root| root.apply(|expr| Ok(hash_expr(expr, &mut hasher))))
        });
        for estimate in &query.estimate.scans {
            estimate.scan.table.uuid().hash(&mut hasher);
        }
        query.estimate.read().rows.max(SMALL_ROWS).ilog(SIZE_CLASS_FACTOR).hash(&mut hasher);
        Self(hasher.finish())
    }
}

fn hash_expr(expr: &Expr, hasher: &mut DefaultHasher) -> TreeNodeRecursion {
    match expr {
        // Leaving no trace, they make lists of any length alike.
        Expr::Literal(..) => return TreeNodeRecursion::Continue,
        Expr::Column(column) => column.name.hash(hasher),
        Expr::BinaryExpr(binary) => binary.op.hash(hasher),
        Expr::ScalarFunction(call) => call.name().hash(hasher),
        Expr::AggregateFunction(call) => (call.func.name(), call.params.distinct).hash(hasher),
        Expr::WindowFunction(call) => call.fun.name().hash(hasher),
        _ => {}
    }
    discriminant(expr).hash(hasher);
    TreeNodeRecursion::Continue
}
