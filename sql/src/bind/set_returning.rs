//! `unnest` and `generate_series`, in `FROM` and in a select list. Each is a list, whose elements become rows.

use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Expr, lit};
use icepilot_types::{SqlState, Type};
use sqlparser::ast;

use super::call::{Arguments, no_function};
use super::from::Input;
use super::query::Item;
use super::scope::{Clause, Computed, Scope};
use super::typed::Typed;
use super::{Binder, Result, plan};
use crate::error::unsupported;
use crate::parse::{folded, name_parts};
use crate::rows::series;
use crate::{Call, Function};

pub(super) fn is_set_returning(name: &str) -> bool {
    matches!(name, "unnest" | "generate_series")
}

/// A call in `FROM`.
pub(super) struct TableFunction<'a> {
    name: String,
    arguments: Vec<&'a ast::Expr>,
    with_ordinality: bool,
    pub alias: &'a Option<ast::TableAlias>,
}

impl<'a> TableFunction<'a> {
    pub fn of(factor: &'a ast::TableFactor) -> Result<Option<Self>> {
        use ast::TableFactor as Factor;
        let (name, arguments, &with_ordinality, alias) =
            match factor {
                Factor::UNNEST { alias, array_exprs, with_offset: false, with_ordinality, .. } => {
                    let (arguments, with_ordinality) = (array_exprs.iter().collect(), *with_ordinality);
                    return Ok(Some(Self { name: "unnest".into(), arguments, with_ordinality, alias }));
                }
                Factor::Function { name, args, with_ordinality, alias, .. } => (name, args, with_ordinality, alias),
                Factor::Table {
                    name, args: Some(call), with_ordinality, alias, sample: None, version: None, ..
                } if call.settings.is_none() => (name, &call.args, with_ordinality, alias),
                _ => return Ok(None),
            };
        let name = name_parts(name).join(".").trim_start_matches("pg_catalog.").to_owned();
        if !is_set_returning(&name) {
            return Err(unsupported(format_args!("table function \"{name}\"")));
        }
        let value = |argument: &'a ast::FunctionArg| match argument {
            ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(value)) => Ok(value),
            other => Err(unsupported(format_args!("the argument {other}"))),
        };
        Ok(Some(Self { name, arguments: arguments.iter().map(value).collect::<Result<_>>()?, with_ordinality, alias }))
    }
}

impl<'a> Binder<'a> {
    pub(super) fn table_function(&mut self, call: &TableFunction<'a>) -> Result<Input> {
        let name = call.name.as_str();
        let arguments = self.exprs(call.arguments.iter().copied(), &mut Clause::plain(&Scope::default(), "FROM"))?;
        // Several arrays are read side by side.
        let calls = match name {
            "unnest" if !arguments.is_empty() => arguments.into_iter().map(|array| vec![array]).collect(),
            _ => vec![arguments],
        };
        let own_name =
            call.alias.as_ref().filter(|_| calls.len() == 1).map_or(name.into(), |alias| folded(&alias.name));
        let (mut lists, mut lengths, mut columns) = (Vec::new(), Vec::new(), Vec::new());
        for arguments in calls {
            let (list, ty) = self.list(name, arguments)?;
            let typed = Typed::new(list.clone(), Type::array_of(ty.clone()));
            lengths.push(Typed::call(Function::Cardinality, [typed], Type::Int4));
            let element = Typed::column(&self.compute(&mut lists, list), ty.clone());
            match ty {
                Type::Struct(members) => {
                    columns.extend(members.into_iter().enumerate().map(|(position, (name, ty))| {
                        (name, Typed::call(Function::Member(position), [element.clone()], ty))
                    }))
                }
                _ => columns.push((own_name.clone(), element)),
            }
        }
        if call.with_ordinality {
            let longest = if lengths.len() == 1 { lengths.remove(0) } else { self.function("greatest", lengths)? };
            let bounds = vec![lit(1_i64), self.cast(longest, &Type::Int8)?.expr, lit(1_i64)];
            let positions = self.compute(&mut lists, series(bounds, &Type::Int8, self.context.zone));
            columns.push(("ordinality".into(), Typed::column(&positions, Type::Int8)));
        }
        let mut fields = Vec::new();
        for (_, value) in &mut columns {
            *value = Typed::column(&self.compute(&mut fields, value.expr.clone()), value.ty.clone());
        }
        let scope = Scope::of(&[name.into()], columns.into_iter().map(|(name, value)| (name, Ok(value))));
        Ok((plan::project(plan::unnest(plan::one_row(), lists)?, fields)?, scope))
    }

    /// A call in a select list. All those of one `SELECT` are read side by side.
    pub(super) fn set_returning(
        &mut self,
        name: &str,
        call: &'a ast::Function,
        clause: &mut Clause<'_, 'a>,
    ) -> Result<Typed> {
        let (Arguments { values, star: false, distinct: false, order_by: [] }, None, None) =
            (Arguments::of(call)?, &call.filter, &call.over)
        else {
            return Err(SqlState::WrongObjectType.error(format!("{name} is not an aggregate or window function")));
        };
        let misplaced = || unsupported(format_args!("a set-returning function in this place of {}", clause.name));
        let mut lists = clause.lists.take().ok_or_else(misplaced)?;
        let arguments = self.exprs(values, clause)?;
        let (list, ty) = self.list(name, arguments)?;
        let element = Typed::column(&self.compute(&mut lists, list), ty);
        clause.lists = Some(lists);
        Ok(element)
    }

    /// With the type of its elements.
    fn list(&mut self, name: &str, mut arguments: Vec<Typed>) -> Result<(Expr, Type)> {
        let missing = no_function(name, &arguments);
        let is_time = |value: &Typed| matches!(value.ty, Type::Date | Type::Timestamp | Type::Timestamptz);
        let (bounds, ty) = match (name, &arguments[..]) {
            ("unnest", [Typed { ty: Type::Array(element), expr, .. }]) => {
                return match element.as_ref() {
                    Type::Array(_) => Err(unsupported("unnest of an array of arrays")),
                    element => Ok((expr.clone(), element.clone())),
                };
            }
            ("generate_series", [start, stop, _]) if is_time(start) || is_time(stop) => {
                let step = self.implicit(arguments.remove(2), &Type::Interval)?.ok_or_else(|| missing.clone())?;
                let (bounds, ty) = self.unify_or(arguments, |_, _| missing.clone())?;
                let ty = if ty == Type::Date { Type::Timestamptz } else { ty };
                let bounds: Vec<_> = bounds.into_iter().map(|bound| self.cast(bound, &ty)).collect::<Result<_>>()?;
                ([bounds, vec![step]].concat(), ty)
            }
            ("generate_series", [_, _] | [_, _, _]) => {
                arguments.resize(3, Typed::integer(1));
                let (bounds, ty) = self.unify_or(arguments, |_, _| missing.clone())?;
                if !matches!(ty, Type::Int4 | Type::Int8 | Type::Numeric(_)) {
                    return Err(missing);
                }
                (bounds, ty)
            }
            _ => return Err(missing),
        };
        Ok((series(bounds.into_iter().map(|bound| bound.expr).collect(), &ty, self.context.zone), ty))
    }
}

/// The rows would be made whichever branch is taken, so PostgreSQL refuses these too.
pub(super) fn refuse_conditional(items: &[Item], lists: &[Computed]) -> Result<()> {
    let is_conditional = |expr: &Expr| match expr {
        Expr::ScalarFunction(function) => {
            Call::of(&function.func).is_some_and(|call| call.function == Function::Coalesce)
        }
        other => matches!(other, Expr::Case(_)),
    };
    let reads_list =
        |expr: &Expr| expr.column_refs().iter().any(|column| lists.iter().any(|list| list.field == column.name));
    let is_refused =
        |item: &Item| item.value.expr.exists(|expr| Ok(is_conditional(expr) && reads_list(expr))).unwrap_or(true);
    if !lists.is_empty() && items.iter().any(is_refused) {
        return Err(unsupported("a set-returning function within CASE or coalesce").with_hint("Move it to FROM."));
    }
    Ok(())
}
