//! A bound plan as an engine's SQL. Whatever has no rendering makes that engine ineligible for the query.
//!
//! Every name in the text is generated. Of the user's text only string constants get in, through [`Dialect::literal`].

pub mod expr;
pub mod order;
pub mod plan;
pub mod raised;
mod select;
pub mod template;
pub mod zone;

use std::fmt::Display;

use datafusion::common::{ScalarValue, TableReference};
use datafusion::logical_expr::expr::{AggregateFunction, WindowFunction};
use datafusion::logical_expr::{Expr, LogicalPlan, SortExpr};
use icepilot_lake::Column;
use icepilot_router::{Guarded, Ineligible};
use icepilot_sql::{Call, Source};
use icepilot_types::Type;

pub use select::Select;

pub type Sql = Result<String, Ineligible>;

/// Whether the text may hold a mask's key.
#[derive(Clone, Copy, PartialEq)]
pub enum Secrets {
    Included,
    Hidden,
}

/// One engine's SQL.
///
/// The provided methods write standard SQL. An engine overrides one to catch what it spells otherwise or gets wrong,
/// and hands the rest to the function of the same name in [`plan`] or [`expr`].
pub trait Dialect: Sized {
    fn guarded(&self) -> &Guarded;

    /// An Iceberg table as an item for a `FROM`, with its columns called as [`column_name`] says.
    fn relation(&self, alias: &str) -> Option<String>;

    /// With its type, so that the engine infers none.
    fn literal(&self, value: &ScalarValue) -> Sql;

    /// A cast that changes no value.
    fn cast(&self, sql: &str, ty: &Type) -> Sql;

    /// It should match every function without a wildcard, so that a new one has to choose.
    fn call(&self, call: &Call, arguments: &[Expr]) -> Sql;

    /// The engine's name for an aggregate or window function, if it has one that means the same.
    fn function_name<'a>(&self, name: &'a str) -> Result<&'a str, Ineligible>;

    fn select(&self, plan: &LogicalPlan) -> Result<Select, Ineligible> {
        plan::select(self, plan)
    }

    /// As a primary or in parentheses, so that precedence never matters.
    fn expr(&self, expr: &Expr) -> Sql {
        expr::expr(self, expr)
    }

    fn aggregate(&self, aggregate: &AggregateFunction) -> Sql {
        expr::aggregate(self, aggregate)
    }

    fn window(&self, window: &WindowFunction) -> Sql {
        expr::window(self, window)
    }

    /// Of a window frame's bound.
    fn frame_offset(&self, offset: &ScalarValue) -> Sql {
        self.literal(offset)
    }

    fn limit(&self, count: Option<i64>, offset: Option<i64>) -> Sql {
        let clause = |(word, rows): (&str, Option<i64>)| Some(format!("{word} {}", rows?));
        Ok([("LIMIT", count), ("OFFSET", offset)].into_iter().filter_map(clause).collect::<Vec<_>>().join(" "))
    }

    fn query(&self, plan: &LogicalPlan) -> Sql {
        Ok(self.select(plan)?.to_string())
    }

    /// A `SELECT` that has at most a `WHERE`.
    fn rows_of(&self, plan: &LogicalPlan) -> Result<Select, Ineligible> {
        let select = self.select(plan)?;
        Ok(if select.only_filters() { select } else { select.nested() })
    }

    fn list(&self, exprs: &[Expr]) -> Sql {
        Ok(each(exprs, |expr| self.expr(expr))?.join(", "))
    }

    fn sort_keys(&self, keys: &[SortExpr]) -> Sql {
        let key = |key: &SortExpr| {
            let (direction, nulls) =
                (if key.asc { "ASC" } else { "DESC" }, if key.nulls_first { "FIRST" } else { "LAST" });
            Ok(format!("{} {direction} NULLS {nulls}", self.expr(&key.expr)?))
        };
        Ok(each(keys, key)?.join(", "))
    }

    /// Only a scan's own columns are qualified, and only they carry users' names.
    fn column(&self, qualifier: Option<&TableReference>, name: &str) -> Sql {
        let Some(alias) = qualifier.map(TableReference::table) else { return Ok(name.into()) };
        match self.guarded().sources.get(alias) {
            // The working table of a recursive query.
            None => Ok(format!("{alias}_{name}")),
            Some(Source::Iceberg(table)) => {
                Ok(column_name(alias, table.column(name).ok_or_else(|| no_rendering(name))?))
            }
            Some(_) => Err(held_by_proxy()),
        }
    }
}

/// Those of a call, as bound and as rendered.
pub struct Arguments<'a> {
    pub exprs: &'a [Expr],
    pub sql: Vec<String>,
}

impl Arguments<'_> {
    /// Empty where there are fewer.
    pub fn first(&self) -> [&str; 4] {
        [0, 1, 2, 3].map(|position| self.sql.get(position).map_or("", String::as_str))
    }

    /// If it is a constant, and not NULL.
    pub fn text(&self, position: usize) -> Option<&str> {
        self.exprs.get(position)?.as_literal()?.try_as_str()?
    }
}

pub fn column_name(alias: &str, column: &Column) -> String {
    format!("{alias}_{}", column.field_id)
}

pub fn each<T>(items: &[T], render: impl Fn(&T) -> Sql) -> Result<Vec<String>, Ineligible> {
    items.iter().map(render).collect()
}

/// NULL if any argument is, whatever the others are.
pub fn strict(arguments: &[String], result: &str) -> String {
    format!("CASE WHEN {} IS NOT NULL THEN {result} END", arguments.join(" IS NOT NULL AND "))
}

pub fn no_rendering(what: impl Display) -> Ineligible {
    Ineligible(format!("{what} has no rendering with PostgreSQL's meaning"))
}

fn held_by_proxy() -> Ineligible {
    Ineligible("it can't read system, metadata or temporary tables".into())
}
