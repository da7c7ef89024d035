//! Keeps DataFusion's optimizer from the rewrites that would change an answer.
//!
//! The optimized plan also chooses the files that every other engine reads, so declining an engine is no cure.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{BinaryExpr, Expr, Limit, LogicalPlan, Operator, binary_expr, lit};
use icepilot_types::Type;

use super::query::field;
use super::scope::{Computed, Output};
use super::typed::{Typed, balanced};
use super::{Binder, Result, plan};
use crate::{Call, Function};

/// How many earlier operands of an `AND` or an `OR` are repeated before one that can fail.
const MAX_GUARDS: usize = 8;

/// The same value, which no rewrite can look into.
pub(super) fn around(expr: Expr, ty: Type) -> Expr {
    Typed::call(Function::Fence, [Typed::new(expr, ty.clone())], ty).expr
}

/// An `IN` list. The optimizer combines two lists as sets, and forgets that a NULL is neither in nor out of them.
///
/// It also takes `IN` with a subquery never to be NULL.
pub(super) fn list(list: Expr) -> Expr {
    around(list, Type::Bool)
}

/// The `OR` of the operands. The optimizer makes a list of those that are equalities.
pub(super) fn any(operands: Vec<Expr>) -> Option<Expr> {
    let has_equality = operands.iter().any(|operand| sides(operand, Operator::Eq).is_some());
    balanced(operands, Expr::or).map(|any| if has_equality { list(any) } else { any })
}

/// Frees the lists of a condition that only has to be true, where NULL is as good as false, so that they prune.
pub(super) fn lift(condition: Expr) -> Expr {
    let is_list =
        |expr: &Expr| matches!(expr, Expr::InList(_) | Expr::InSubquery(_)) || sides(expr, Operator::Or).is_some();
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) => {
            binary_expr(lift(*left), op, lift(*right))
        }
        Expr::ScalarFunction(mut call)
            if Call::of(&call.func).is_some_and(|call| call.function == Function::Fence) && is_list(&call.args[0]) =>
        {
            lift(call.args.remove(0))
        }
        // True if found, or else NULL or false.
        Expr::Case(mut case)
            if let [(_, found), (_, unknown)] = &case.when_then_expr[..]
                && **found == lit(true)
                && unknown.as_literal().is_some_and(ScalarValue::is_null)
                && case.else_expr.as_deref() == Some(&lit(false))
                && leaves_the_row(&case.when_then_expr[0].0) =>
        {
            *case.when_then_expr.swap_remove(0).0
        }
        other => other,
    }
}

/// The input of an unnest. The optimizer believes that the keys of its groups stay unique when rows are repeated.
pub(super) fn forget_keys(input: LogicalPlan) -> Result<LogicalPlan> {
    let dependencies = input.schema().functional_dependencies();
    if dependencies.is_empty() {
        return Ok(input);
    }
    let mut fields = plan::fields(&input);
    for (position, key) in fields.iter_mut().enumerate() {
        if dependencies.iter().any(|dependency| dependency.source_indices.contains(&position)) {
            key.expr = around(std::mem::take(&mut key.expr), plan::type_of(&input, &key.field)?);
        }
    }
    plan::project(input, fields)
}

/// Makes fields of a window's computed keys. The planner can't tell that it has sorted by some of them.
pub(super) fn keys_below(input: LogicalPlan, window: &mut Computed) -> Result<LogicalPlan> {
    let Expr::WindowFunction(call) = &mut window.expr else { return Ok(input) };
    let keys = call.params.partition_by.iter_mut().chain(call.params.order_by.iter_mut().map(|key| &mut key.expr));
    let mut computed = Vec::new();
    for key in keys.filter(|key| !matches!(key, Expr::Column(_) | Expr::Literal(..))) {
        let name = format!("{}_key{}", window.field, computed.len());
        computed.push(Computed { expr: std::mem::replace(key, field(&name)), field: name });
    }
    if computed.is_empty() {
        return Ok(input);
    }
    let fields = [plan::fields(&input), computed].concat();
    plan::project(input, fields)
}

/// Tells equal calls of a volatile function apart, since each has a value of its own.
pub(super) fn numbered(value: Typed, number: usize) -> Typed {
    Typed::call(Function::Fence, [value.clone(), Typed::integer(number as i32)], value.ty)
}

/// A condition that always holds. The optimizer would drop a recursion's columns that only its next round reads.
pub(super) fn needs_all(columns: &[Output]) -> Expr {
    let is_null = columns.iter().map(|column| around(column.value().expr.is_null(), Type::Bool).is_not_null());
    balanced(is_null.collect(), Expr::and).unwrap_or(lit(true))
}

/// An aggregate without keys. A condition without columns would be moved below it, where false still leaves one row.
pub(super) fn above_total(total: LogicalPlan) -> LogicalPlan {
    LogicalPlan::Limit(Limit { skip: None, fetch: Some(Box::new(lit(1_i64))), input: Arc::new(total) })
}

/// Whether `expr` fails on the kind of value that people test for first, such as a divisor of zero.
pub(super) fn can_fail(expr: &Expr) -> bool {
    contains(expr, |expr| match expr {
        Expr::ScalarFunction(function) if let Some(call) = Call::of(&function.func) => match call.function {
            Function::Divide | Function::Modulo => function.args[1].as_literal().is_none(),
            _ => call.is_partial(),
        },
        _ => false,
    })
}

impl Binder<'_> {
    /// `AND` or `OR`. Engines evaluate operands in any order, and PostgreSQL's users count on `n <> 0 AND 1 / n > 0`.
    pub(super) fn connect(&mut self, mut operands: Vec<Expr>, is_or: bool) -> Result<Option<Expr>> {
        let mut guards: Vec<Expr> = Vec::new();
        let fallible: Vec<_> = operands.iter().map(can_fail).collect();
        let last_fallible = fallible.iter().rposition(|can_fail| *can_fail);
        for (operand, can_fail) in operands.iter_mut().zip(fallible).take(last_fallible.map_or(0, |last| last + 1)) {
            if leaves_the_row(operand) || may_be_join_key(operand) {
                continue;
            }
            if !can_fail {
                guards.extend((guards.len() < MAX_GUARDS).then(|| operand.clone()));
                continue;
            }
            let mut decided = Vec::new();
            for guard in &guards {
                let decides = binary_expr(self.copy_expr(guard)?, Operator::IsNotDistinctFrom, lit(is_or));
                decided.push((decides, Typed::boolean(lit(is_or))));
            }
            if !decided.is_empty() {
                *operand = Typed::case(decided, Typed::boolean(std::mem::take(operand))).expr;
            }
        }
        Ok(if is_or { any(operands) } else { balanced(operands, Expr::and) })
    }
}

fn leaves_the_row(expr: &Expr) -> bool {
    contains(expr, |expr| {
        matches!(expr, Expr::ScalarSubquery(_) | Expr::Exists(_) | Expr::InSubquery(_) | Expr::OuterReferenceColumn(..))
    })
}

fn may_be_join_key(expr: &Expr) -> bool {
    sides(expr, Operator::Eq).is_some_and(|sides| sides.into_iter().all(Expr::any_column_refs))
}

fn sides(expr: &Expr, operator: Operator) -> Option<[&Expr; 2]> {
    match expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if *op == operator => Some([left, right]),
        _ => None,
    }
}

fn contains(expr: &Expr, test: impl Fn(&Expr) -> bool) -> bool {
    expr.exists(|expr| Ok(test(expr))).unwrap_or(true)
}
