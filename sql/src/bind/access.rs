//! Reaching into nested values: `s.a`, `(s).a`, `(s).*`, `l[1]` and `m['k']`.

use icepilot_types::{SqlState, Type};
use sqlparser::ast::{self, AccessExpr};

use super::coerce::{has_plain_equality, narrowed};
use super::query::Item;
use super::scope::{Clause, Scope};
use super::typed::Typed;
use super::{Binder, Result};
use crate::Function;
use crate::error::unsupported;
use crate::parse::folded;

impl<'a> Binder<'a> {
    /// `a.b.c` is a qualified column if it can be one, and otherwise members of the longest prefix that is a struct.
    pub(super) fn dotted(&mut self, parts: &[String], scope: &Scope) -> Result<Typed> {
        let column = |end: usize| self.column(scope, &parts[..end - 1], &parts[end - 1]);
        let is_missing = |state| matches!(state, SqlState::UndefinedColumn | SqlState::UndefinedTable);
        let missing = match column(parts.len()) {
            Err(error) if is_missing(error.state) => error,
            found => return found,
        };
        let prefix = (1..parts.len()).rev().map(|end| (end, column(end))).find(|(_, column)| match column {
            Ok(value) => matches!(value.ty, Type::Struct(_)),
            Err(error) => !is_missing(error.state),
        });
        let (end, row) = prefix.ok_or(missing)?;
        parts[end..].iter().try_fold(row?, |row, name| member(row, name))
    }

    pub(super) fn access(
        &mut self,
        root: &'a ast::Expr,
        chain: &'a [AccessExpr],
        clause: &mut Clause<'_, 'a>,
    ) -> Result<Typed> {
        let (mut value, rest) = match root {
            ast::Expr::Identifier(first) => {
                let parts: Vec<_> = [first].into_iter().chain(chain.iter().map_while(name_in)).map(folded).collect();
                (self.dotted(&parts, clause.scope)?, &chain[parts.len() - 1..])
            }
            _ => (self.expr(root, clause)?, chain),
        };
        for step in rest {
            value = match step {
                _ if is_star(step) => return Err(unsupported(".* outside a select list")),
                _ if let Some(name) = name_in(step) => member(value, &folded(name))?,
                AccessExpr::Subscript(ast::Subscript::Index { index }) => {
                    let index = self.expr(index, clause)?;
                    self.subscript(value, index)?
                }
                // Beside a slice, PostgreSQL takes every subscript for one, of a further dimension.
                AccessExpr::Subscript(ast::Subscript::Slice { lower_bound, upper_bound, stride: None })
                    if rest.iter().filter(|step| matches!(step, AccessExpr::Subscript(_))).count() == 1 =>
                {
                    let [first, last] =
                        [lower_bound, upper_bound].map(|bound| bound.as_ref().map(|bound| self.expr(bound, clause)));
                    self.slice(value, first.transpose()?, last.transpose()?)?
                }
                AccessExpr::Subscript(ast::Subscript::Slice { .. }) => {
                    return Err(unsupported("a slice beside another subscript"));
                }
                AccessExpr::Dot(other) => return Err(unsupported(format_args!("selecting {other} from a value"))),
            };
        }
        Ok(value)
    }

    /// The items that `expr` stands for, if it is `(s).*`. The parser makes a name of that star.
    pub(super) fn all_members(
        &mut self,
        expr: &'a ast::Expr,
        clause: &mut Clause<'_, 'a>,
    ) -> Result<Option<Vec<Item>>> {
        let ast::Expr::CompoundFieldAccess { root, access_chain } = expr else { return Ok(None) };
        let Some((_, chain)) = access_chain.split_last().filter(|(last, _)| is_star(last)) else { return Ok(None) };
        let row = self.access(root, chain, clause)?;
        let Type::Struct(members) = &row.ty else {
            return Err(SqlState::DatatypeMismatch.error(format!("type {} is not a struct", row.type_name())));
        };
        let item = |(name, _): &(String, Type)| Ok(Item { name: name.clone(), value: member(self.copy(&row)?, name)? });
        members.iter().map(item).collect::<Result<_>>().map(Some)
    }

    fn subscript(&mut self, value: Typed, index: Typed) -> Result<Typed> {
        match value.ty.clone() {
            Type::Array(element) => {
                Ok(Typed::call(Function::Element, [value, self.cast(index, &Type::Int4)?], *element))
            }
            Type::Catalog(ty) if ty.is_vector() => {
                let position = [self.cast(index, &Type::Int4)?, Typed::integer(1)];
                self.subscript(value.ordinary(), Typed::call(Function::Add, position, Type::Int4))
            }
            Type::Map(key, result) => {
                let index = self.resolve(index, &key)?;
                let index = narrowed(&index, &key, self.context.zone).unwrap_or(index);
                let (mut pair, key) = self.unify(vec![Typed::null(*key)?, index], "map key")?;
                if !has_plain_equality(&key) {
                    return Err(unsupported(format_args!("looking up a key of type {key}")));
                }
                let map = self.cast(value, &Type::Map(Box::new(key), result.clone()))?;
                Ok(Typed::call(Function::Lookup, [map, pair.remove(1)], *result))
            }
            _ => Err(SqlState::DatatypeMismatch.error(format!("cannot subscript type {}", value.type_name()))),
        }
    }
}

fn member(row: Typed, name: &str) -> Result<Typed> {
    let Type::Struct(members) = &row.ty else {
        let message = format!("cannot select member \"{name}\" of type {}, which is not a struct", row.type_name());
        return Err(SqlState::DatatypeMismatch.error(message));
    };
    let Some(position) = members.iter().position(|(other, _)| other == name) else {
        let error = SqlState::UndefinedColumn.error(format!("member \"{name}\" not found in type {}", row.ty));
        return Err(match members.iter().find(|(other, _)| other.eq_ignore_ascii_case(name)) {
            Some((near, _)) => error.with_hint(format!("Perhaps you meant \"{near}\", in double quotes.")),
            None => error,
        });
    };
    let ty = members[position].1.clone();
    Ok(Typed::call(Function::Member(position), [row], ty))
}

fn name_in(step: &AccessExpr) -> Option<&ast::Ident> {
    match step {
        AccessExpr::Dot(ast::Expr::Identifier(name)) => Some(name),
        _ => None,
    }
}

fn is_star(step: &AccessExpr) -> bool {
    name_in(step).is_some_and(|name| name.quote_style.is_none() && name.value == "*")
}
