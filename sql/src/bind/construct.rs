//! `ROW(…)`, `ARRAY[…]` and `map(…)`, whose literals and parameters take their types from where the whole is put.

use std::rc::Rc;

use arrow::array::new_empty_array;
use datafusion::logical_expr::Expr;
use icepilot_types::{SqlState, Type, list_array};

use super::call::no_function;
use super::coerce::{Mismatch, child_positions};
use super::typed::Typed;
use super::{Binder, Result};
use crate::Function;
use crate::error::unsupported;

/// Arrow's readers take 64 levels, of which a map needs two.
const MAX_TYPE_DEPTH: usize = 24;
const MAX_TYPE_PARTS: usize = 10_000;

#[derive(Clone, Copy)]
pub(super) enum Constructor {
    Row,
    Array,
    Map,
}

impl Binder<'_> {
    /// A value that stands as it is, with text for what is unknown, and that [`Self::resolve`] can still build anew.
    pub(super) fn construct(&mut self, constructor: Constructor, operands: Vec<Typed>) -> Result<Typed> {
        if !operands.is_empty() && operands.iter().all(|operand| !operand.unknown && operand.operands.is_none()) {
            return self.build(constructor, operands);
        }
        let mut untyped = parameters_in(&operands);
        untyped.retain(|&index| self.parameter_types.get(index) == Some(&None));
        let open: Rc<[Typed]> = operands.as_slice().into();
        let value = self.build(constructor, operands)?;
        for index in untyped {
            self.parameter_types[index].take_if(|ty| ty.contains(&|ty| *ty == Type::Text));
        }
        Ok(Typed { operands: Some(open), ..value })
    }

    /// Reads the unknown operands of a constructor as the parts of `ty` that they would be cast to.
    pub(super) fn resolve_operands(&mut self, mut value: Typed, ty: &Type) -> Result<Typed> {
        let (Some(operands), Some(positions)) = (value.operands.take(), child_positions(&value.ty, ty)) else {
            return Ok(value);
        };
        let wanted = ty.children();
        let (constructor, types): (_, Vec<Type>) = match ty {
            Type::Array(element) if operands.is_empty() => return empty_array(element),
            Type::Array(element) => (Constructor::Array, vec![element.as_ref().clone(); operands.len()]),
            Type::Map(..) => (Constructor::Map, wanted.into_iter().cloned().map(Type::array_of).collect()),
            _ => {
                let mut pairs: Vec<_> = positions.into_iter().zip(wanted).filter(|(from, _)| from.is_some()).collect();
                pairs.sort_by_key(|(from, _)| *from);
                (Constructor::Row, pairs.into_iter().map(|(_, ty)| ty.clone()).collect())
            }
        };
        let resolved = operands.iter().zip(&types).map(|(operand, ty)| self.resolve(operand.clone(), ty));
        let resolved = resolved.collect::<Result<_>>()?;
        self.build(constructor, resolved)
    }

    /// The type in which nested values meet, found child by child. Members are named as in the first struct that no
    /// `ROW` made.
    pub(super) fn common_nested_type(&self, values: &[&Typed], mismatch: Mismatch) -> Result<Type> {
        let shape = &values.iter().find(|value| !is_row(&value.ty)).unwrap_or(&values[0]).ty;
        let mut columns = vec![Vec::new(); shape.children().len()];
        for value in values {
            let positions = child_positions(&value.ty, shape).ok_or_else(|| mismatch(shape, &value.ty))?;
            for (column, position) in columns.iter_mut().zip(positions) {
                column.extend(within(value, position.ok_or_else(|| mismatch(shape, &value.ty))?)?);
            }
        }
        let children = columns.iter().map(|column| self.common_type(column, mismatch));
        let mut children: Vec<_> = children.collect::<Result<_>>()?;
        Ok(match shape {
            Type::Struct(members) => Type::Struct(members.iter().map(|(name, _)| name.clone()).zip(children).collect()),
            Type::Map(..) => Type::map_of(children.remove(0), children.remove(0)),
            _ => Type::array_of(children.remove(0)),
        })
    }

    fn build(&mut self, constructor: Constructor, operands: Vec<Typed>) -> Result<Typed> {
        match constructor {
            Constructor::Array if operands.is_empty() => empty_array(&Type::Text),
            Constructor::Array => {
                let (elements, ty) = self.unify(operands, "ARRAY")?;
                made(Function::MakeArray, elements, Type::array_of(ty))
            }
            Constructor::Row => {
                let members = self.resolve_each(operands, &Type::Text)?;
                let types =
                    members.iter().enumerate().map(|(position, member)| (row_member(position), member.ty.clone()));
                let ty = Type::Struct(types.collect());
                made(Function::MakeStruct, members, ty)
            }
            Constructor::Map => {
                let missing = no_function("map", &operands);
                let sides = self.resolve_each(operands, &Type::array_of(Type::Text))?;
                let (Type::Array(key), Type::Array(value)) = (&sides[0].ty, &sides[1].ty) else { return Err(missing) };
                let ty = Type::Map(key.clone(), value.clone());
                made(Function::MakeMap, sides, ty)
            }
        }
    }

    /// Reads as `ty` those that are unknown as a whole.
    fn resolve_each(&mut self, values: Vec<Typed>, ty: &Type) -> Result<Vec<Typed>> {
        values.into_iter().map(|value| if value.unknown { self.resolve(value, ty) } else { Ok(value) }).collect()
    }
}

fn made(function: Function, operands: Vec<Typed>, ty: Type) -> Result<Typed> {
    Ok(Typed::call(function, operands, within_limits(ty)?))
}

/// Through subqueries, a short statement could double a type again and again.
pub(super) fn within_limits(ty: Type) -> Result<Type> {
    let (mut level, mut parts) = (vec![&ty], 0);
    for _ in 0..=MAX_TYPE_DEPTH {
        level = level.into_iter().flat_map(Type::children).collect();
        parts += level.len();
        if level.iter().any(|ty| ty.is_document()) {
            return Err(unsupported("json within an array, a struct or a map"));
        }
    }
    if !level.is_empty() || parts > MAX_TYPE_PARTS {
        let message = format!("a type can have at most {MAX_TYPE_DEPTH} levels and {MAX_TYPE_PARTS} parts");
        return Err(SqlState::ProgramLimitExceeded.error(message));
    }
    Ok(ty)
}

/// What decides the type of one of the children of `value`: the operands that make it, or else a NULL of its type.
fn within(value: &Typed, position: usize) -> Result<Vec<Typed>> {
    match (&value.operands, &value.ty) {
        (Some(operands), Type::Array(_)) => Ok(operands.to_vec()),
        (Some(operands), Type::Map(..)) if operands[position].unknown => Ok(Vec::new()),
        (Some(operands), Type::Map(..)) => within(&operands[position], 0),
        (Some(operands), _) => Ok(vec![operands[position].clone()]),
        (None, ty) => Ok(vec![Typed::null(ty.children()[position].clone())?]),
    }
}

fn parameters_in(operands: &[Typed]) -> Vec<usize> {
    let parameters = |operand: &Typed| match (&operand.operands, &operand.expr) {
        (Some(operands), _) => parameters_in(operands),
        (None, Expr::Placeholder(parameter)) => parameter.id.parse().into_iter().collect(),
        (None, _) => Vec::new(),
    };
    operands.iter().flat_map(parameters).collect()
}

pub(super) fn empty_array(element: &Type) -> Result<Typed> {
    Typed::constant(&list_array([Some(0)].into_iter(), new_empty_array(&element.to_arrow()))?)
}

/// As PostgreSQL names them.
fn row_member(position: usize) -> String {
    format!("f{}", position + 1)
}

fn is_row(ty: &Type) -> bool {
    matches!(ty, Type::Struct(members) if members.iter().enumerate().all(|(at, (name, _))| *name == row_member(at)))
}
