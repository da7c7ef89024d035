//! Functions in `FROM`, and those that give rows in a select list. Each column is a list, whose elements become rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, StringArray};
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Expr, LogicalPlan, lit};
use icepilot_types::{SqlState, Type, list_array};
use sqlparser::ast;

use super::call::{Arguments, function_name, no_function};
use super::catalog::REGCLASS;
use super::construct::empty_array;
use super::from::Input;
use super::query::Item;
use super::scope::{Clause, Computed, Scope};
use super::typed::Typed;
use super::{Binder, Result, plan};
use crate::error::unsupported;
use crate::function::{Keyword, keywords};
use crate::parse::folded;
use crate::rows::series;
use crate::{Call, Function};

pub(super) fn is_set_returning(name: &str) -> bool {
    matches!(name, "unnest" | "generate_series" | "generate_subscripts")
        || matches!(name, "pg_get_keywords" | "pg_partition_ancestors" | EXPAND_ARRAY)
}

/// An array's elements as `x`, with their positions as `n`.
const EXPAND_ARRAY: &str = "information_schema._pg_expandarray";

/// A column of a function's rows.
struct List {
    /// `None` if it is named after the function or its alias.
    name: Option<&'static str>,
    values: Expr,
    element: Type,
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
        let name = function_name(name);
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
        let table = name.rsplit('.').next().unwrap_or(name).to_owned();
        let alias = call.alias.as_ref().map_or(table.clone(), |alias| folded(&alias.name));
        if !is_set_returning(name) {
            return self.single_row(call, arguments, table, alias);
        }
        // Several arrays are read side by side.
        let calls = match name {
            "unnest" if !arguments.is_empty() => arguments.into_iter().map(|array| vec![array]).collect(),
            _ => vec![arguments],
        };
        let own_name = if calls.len() == 1 { alias } else { table.clone() };
        let calls: Vec<_> = calls.into_iter().map(|arguments| self.lists(name, arguments)).collect::<Result<_>>()?;
        let (mut lists, mut lengths, mut columns) = (Vec::new(), Vec::new(), Vec::new());
        for List { name, values, element: ty } in calls.into_iter().flatten() {
            let typed = Typed::new(values.clone(), Type::array_of(ty.clone()));
            lengths.push(Typed::call(Function::Cardinality, [typed], Type::Int4));
            let element = Typed::column(&self.compute(&mut lists, values), ty.clone());
            match (name, ty) {
                (Some(name), _) => columns.push((name.into(), element)),
                (None, Type::Struct(members)) => {
                    columns.extend(members.into_iter().enumerate().map(|(position, (name, ty))| {
                        (name, Typed::call(Function::Member(position), [element.clone()], ty))
                    }))
                }
                (None, _) => columns.push((own_name.clone(), element)),
            }
        }
        if call.with_ordinality {
            let longest = if lengths.len() == 1 { lengths.remove(0) } else { self.function("greatest", lengths)? };
            let bounds = vec![lit(1_i64), self.cast(longest, &Type::Int8)?.expr, lit(1_i64)];
            let positions = self.compute(&mut lists, series(bounds, &Type::Int8, self.context.zone));
            columns.push(("ordinality".into(), Typed::column(&positions, Type::Int8)));
        }
        self.table_of(plan::unnest(plan::one_row(), lists)?, table, columns)
    }

    /// Any other function is a table of one row.
    fn single_row(
        &mut self,
        call: &TableFunction,
        arguments: Vec<Typed>,
        table: String,
        column: String,
    ) -> Result<Input> {
        let value = self.function(&call.name, arguments).map_err(|error| match error.state {
            SqlState::UndefinedFunction => unsupported(format_args!("table function \"{}\"", call.name)),
            _ => error,
        })?;
        let mut columns = vec![(column, self.resolve(value, &Type::Text)?)];
        columns.extend(call.with_ordinality.then(|| ("ordinality".into(), Typed::new(lit(1_i64), Type::Int8))));
        self.table_of(plan::one_row(), table, columns)
    }

    fn table_of(&mut self, rows: LogicalPlan, table: String, mut columns: Vec<(String, Typed)>) -> Result<Input> {
        let mut fields = Vec::new();
        for (_, value) in &mut columns {
            *value = Typed::column(&self.compute(&mut fields, value.expr.clone()), value.ty.clone());
        }
        let scope = Scope::of(&[table], columns.into_iter().map(|(name, value)| (name, Ok(value))));
        Ok((plan::project(rows, fields)?, scope))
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
        let (mut names, mut elements) = (Vec::new(), Vec::new());
        for List { name, values, element } in self.lists(name, arguments)? {
            names.extend(name.map(|name| (name.to_owned(), element.clone())));
            elements.push(Typed::column(&self.compute(&mut lists, values), element));
        }
        clause.lists = Some(lists);
        Ok(if elements.len() == 1 {
            elements.remove(0)
        } else {
            Typed::call(Function::MakeStruct, elements, Type::Struct(names))
        })
    }

    fn lists(&mut self, name: &str, arguments: Vec<Typed>) -> Result<Vec<List>> {
        let list = |name, (values, element)| List { name, values, element };
        Ok(match (name, &arguments[..]) {
            ("pg_get_keywords", []) => keyword_lists()?,
            // No table is a partition of another.
            ("pg_partition_ancestors", [_]) if self.converted(&arguments, &[REGCLASS])?.is_some() => {
                vec![list(Some("relid"), (empty_array(&REGCLASS)?.expr, REGCLASS))]
            }
            ("generate_subscripts", [_, _]) => {
                let bounds =
                    vec![self.function("array_lower", arguments.clone())?, self.function("array_upper", arguments)?];
                vec![list(None, self.list("generate_series", bounds)?)]
            }
            (EXPAND_ARRAY, [array]) => {
                let again = self.copy(array)?;
                let positions = vec![Typed::integer(1), self.function("cardinality", vec![again])?];
                let (elements, positions) = (self.list("unnest", arguments)?, self.list("generate_series", positions)?);
                vec![list(Some("x"), elements), list(Some("n"), positions)]
            }
            _ => vec![list(None, self.list(name, arguments)?)],
        })
    }

    /// With the type of its elements.
    fn list(&mut self, name: &str, arguments: Vec<Typed>) -> Result<(Expr, Type)> {
        let missing = no_function(name, &arguments);
        let mut arguments: Vec<_> = arguments.into_iter().map(Typed::ordinary).collect();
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

fn keyword_lists() -> Result<Vec<List>> {
    let keywords = keywords();
    let list = |name, element, values: ArrayRef| {
        let values = Typed::constant(&list_array([Some(keywords.len())].into_iter(), values)?)?.expr;
        Ok(List { name: Some(name), values, element })
    };
    let texts = |text: fn(&Keyword) -> &'static str| Arc::new(StringArray::from_iter_values(keywords.iter().map(text)));
    let are_bare: BooleanArray = keywords.iter().map(|keyword| Some(keyword.is_bare_label)).collect();
    let lists: [Result<List>; 5] = [
        list("word", Type::Text, texts(|keyword| keyword.word)),
        list("catcode", Type::CHAR, texts(|keyword| keyword.code)),
        list("barelabel", Type::Bool, Arc::new(are_bare)),
        list("catdesc", Type::Text, texts(|keyword| keyword.category)),
        list("baredesc", Type::Text, texts(|it| if it.is_bare_label { "can be bare label" } else { "requires AS" })),
    ];
    lists.into_iter().collect()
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
