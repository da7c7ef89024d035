//! DuckDB's SQL, where it isn't the standard's.

mod array;
mod call;
mod convert;
mod divide;
mod literal;
mod math;
mod pattern;
mod rows;
mod text;
mod time;
mod zone;

use std::collections::HashMap;

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::expr::InSubquery;
use datafusion::logical_expr::{Aggregate, BinaryExpr, Expr, Like, LogicalPlan, Operator, lit};
use icepilot_router::{Guarded, Ineligible};
use icepilot_sql::Call;
use icepilot_types::Type;

use crate::render::raised::Raised;
use crate::render::{self, Arguments, Dialect, Secrets, Select, Sql, each, no_rendering, strict};
pub(super) use literal::{check_type, quoted, type_name};

pub(super) struct Renderer<'a> {
    pub query: &'a Guarded,
    /// Each Iceberg table as an item for a `FROM`, by its alias.
    pub relations: HashMap<&'a str, String>,
    pub secrets: Secrets,
}

impl Dialect for Renderer<'_> {
    fn guarded(&self) -> &Guarded {
        self.query
    }

    fn relation(&self, alias: &str) -> Option<String> {
        self.relations.get(alias).cloned()
    }

    fn literal(&self, value: &ScalarValue) -> Sql {
        literal::literal(value)
    }

    fn cast(&self, sql: &str, ty: &Type) -> Sql {
        Ok(literal::cast(sql, ty))
    }

    fn call(&self, call: &Call, arguments: &[Expr]) -> Sql {
        self.function(call, arguments)
    }

    fn function_name<'a>(&self, name: &'a str) -> Result<&'a str, Ineligible> {
        match name {
            "var" => Ok("var_samp"),
            "count" | "sum" | "avg" | "min" | "max" | "bool_and" | "bool_or" | "string_agg" | "array_agg" => Ok(name),
            "stddev" | "stddev_pop" | "var_pop" | "covar_pop" | "bit_and" | "bit_or" | "bit_xor" => Ok(name),
            "row_number" | "rank" | "dense_rank" | "percent_rank" | "cume_dist" | "ntile" => Ok(name),
            "lag" | "lead" | "first_value" | "last_value" | "nth_value" => Ok(name),
            other => Err(no_rendering(other)),
        }
    }

    fn select(&self, plan: &LogicalPlan) -> Result<Select, Ineligible> {
        Ok(match plan {
            LogicalPlan::Unnest(unnest) => {
                Select { items: Some(vec![self.unnest(unnest)?]), ..self.rows_of(&unnest.input)? }.nested()
            }
            LogicalPlan::RecursiveQuery(query) => Select::from(self.recursive(query)?),
            LogicalPlan::Aggregate(aggregate) => {
                let mut mended = aggregate.clone();
                mended.aggr_expr = results_from_rows(aggregate);
                render::plan::select(self, &LogicalPlan::Aggregate(mended))?
            }
            standard => render::plan::select(self, standard)?,
        })
    }

    fn expr(&self, expr: &Expr) -> Sql {
        match expr {
            Expr::Like(like) => self.like(like),
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::BitwiseXor, right }) => {
                Ok(format!("xor({}, {})", self.expr(left)?, self.expr(right)?))
            }
            // Its optimizer makes that comparison false rather than NULL.
            Expr::InSubquery(within) if compares_a_null_per_row(within) => {
                Err(no_rendering("IN with a correlated subquery and a constant NULL"))
            }
            Expr::ScalarFunction(function) if function.name() == "generate_series" => self.series(&function.args),
            standard => render::expr::expr(self, standard),
        }
    }
}

impl Renderer<'_> {
    fn like(&self, like: &Like) -> Sql {
        if like.negated || like.case_insensitive || like.escape_char.is_some() {
            return Err(no_rendering("this LIKE"));
        }
        // DuckDB has no default escape, and naming one turns off its fast paths.
        let pattern = like.pattern.as_literal().and_then(|pattern| pattern.try_as_str()?);
        let escape = if pattern.is_some_and(|pattern| !pattern.contains('\\')) { "" } else { " ESCAPE '\\'" };
        Ok(format!("({} LIKE {}{escape})", self.expr(&like.expr)?, self.expr(&like.pattern)?))
    }
}

fn compares_a_null_per_row(InSubquery { expr, subquery, .. }: &InSubquery) -> bool {
    let is_null = |expr: &Expr| expr.as_literal().is_some_and(ScalarValue::is_null);
    let has_null = |expr: &Expr| expr.exists(|expr| Ok(is_null(expr))).unwrap_or(true);
    let selects_null = |node: &LogicalPlan| {
        Ok(matches!(node, LogicalPlan::Projection(projection) if projection.expr.iter().any(has_null)))
    };
    !subquery.outer_ref_columns.is_empty() && (has_null(expr) || subquery.subquery.exists(selects_null).unwrap_or(true))
}

/// Without a `FILTER`, DuckDB answers an ungrouped `min` or `max` from statistics that keep only 8 bytes of a string.
fn results_from_rows(aggregate: &Aggregate) -> Vec<Expr> {
    let mut results = aggregate.aggr_expr.clone();
    for (result, field) in results.iter_mut().zip(aggregate.schema.fields()) {
        if aggregate.group_expr.is_empty()
            && Type::from_arrow(field.data_type()) == Some(Type::Text)
            && let Expr::Alias(alias) = result
            && let Expr::AggregateFunction(call) = alias.expr.as_mut()
            && matches!(call.func.name(), "min" | "max")
        {
            call.params.filter.get_or_insert_with(|| Box::new(lit(true)));
        }
    }
    results
}

/// `body` with `name` standing for `value`, whose text then isn't repeated. No subquery can be in `body`.
///
/// Nor should it fail: DuckDB may run it on all of a column's dictionary, whichever rows a filter has left.
fn named(value: &str, name: &str, body: &str) -> String {
    format!("list_transform([{value}], lambda {name}: {body})[1]")
}

fn checked(condition: &str, error: Raised, result: &str) -> String {
    format!("CASE WHEN {condition} THEN error('{}') ELSE {result} END", error.1)
}
