//! MySQL's aggregates, by the ones that PostgreSQL has.

use datafusion::logical_expr::Expr;
use icepilot_types::Type;
use sqlparser::ast;

use crate::bind::construct::Constructor;
use crate::bind::typed::{Typed, balanced};
use crate::bind::{Binder, Result};

pub(super) fn shared_name(name: &str) -> &str {
    match name {
        "any_value" => "min",
        "group_concat" => "string_agg",
        "std" | "stddev" => "stddev_pop",
        "variance" => "var_pop",
        other => other,
    }
}

impl Binder<'_> {
    /// The arguments for the aggregate that has the shared `name`.
    pub(in crate::bind) fn mysql_arguments(
        &mut self,
        name: &str,
        call: &ast::Function,
        mut arguments: Vec<Typed>,
    ) -> Result<Vec<Typed>> {
        let value = match (name, &mut arguments[..]) {
            ("string_agg", [_, ..]) => {
                return Ok(vec![self.mysql_function("concat", arguments)?, Typed::text(separator(call))]);
            }
            // A row with a NULL in it isn't counted.
            ("count", [_, _, ..]) => {
                let tests = arguments.iter().map(|value| Ok(self.copy(value)?.expr.is_not_null()));
                let is_whole = balanced(tests.collect::<Result<_>>()?, Expr::and);
                let row = self.construct(Constructor::Row, arguments)?;
                let otherwise = Typed::null(row.ty.clone())?;
                Typed::case(is_whole.map(|is_whole| (is_whole, row)), otherwise)
            }
            ("min" | "max", [value]) if value.ty == Type::Bool => self.as_number(value.clone())?,
            ("sum" | "avg", [value]) if value.ty == Type::Float4 => self.cast(value.clone(), &Type::Float8)?,
            ("sum" | "avg", [value]) => self.as_number(value.clone())?,
            ("stddev_pop" | "stddev_samp" | "var_pop" | "var_samp", [value]) => {
                self.cast(value.clone(), &Type::Float8)?
            }
            _ => return Ok(arguments),
        };
        Ok(vec![value])
    }
}

fn separator(call: &ast::Function) -> &str {
    match &call.args {
        ast::FunctionArguments::List(list)
            if let Some(ast::FunctionArgumentClause::Separator(literal)) = list.clauses.last()
                && let ast::Value::SingleQuotedString(text) = &literal.value =>
        {
            text
        }
        _ => ",",
    }
}
