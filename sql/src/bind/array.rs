//! The operators and functions of arrays.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Operator, lit};
use icepilot_types::{SqlState, Type};

use super::coerce::has_plain_equality;
use super::compare::no_operator;
use super::construct::Constructor;
use super::typed::Typed;
use super::{Binder, Result, fence};
use crate::error::unsupported;
use crate::{ArrayFunction, Function};

impl Binder<'_> {
    pub(super) fn array_function(&mut self, name: &str, arguments: &[Typed]) -> Result<Option<Typed>> {
        use ArrayFunction as F;
        let texts = |count: usize| vec![Type::Text; count];
        Ok(Some(match (name, arguments) {
            ("string_to_array", [_, _] | [_, _, _]) => {
                return self.overload(
                    Function::Array(F::Split),
                    arguments,
                    &texts(arguments.len()),
                    Type::array_of(Type::Text),
                );
            }
            ("array_to_string", [array, options @ ..]) if is_flat(array) && matches!(options.len(), 1 | 2) => {
                if array.ty == Type::array_of(Type::Bool) {
                    return Err(unsupported("array_to_string of booleans"));
                }
                let Some(mut operands) = self.converted(options, &texts(options.len()))? else { return Ok(None) };
                operands.insert(0, self.cast(array.clone(), &Type::array_of(Type::Text))?);
                Typed::call(Function::Array(F::Join), operands, Type::Text)
            }
            ("array_cat", [a, b]) => return self.of_two_arrays(F::Concat, a.clone(), b.clone()),
            ("array_append", [array, value]) if !value.ty.is_nested() => {
                let single = self.construct(Constructor::Array, vec![value.clone()])?;
                return self.of_two_arrays(F::Concat, array.clone(), single);
            }
            ("array_prepend", [value, array]) if !value.ty.is_nested() => {
                let single = self.construct(Constructor::Array, vec![value.clone()])?;
                return self.of_two_arrays(F::Concat, single, array.clone());
            }
            ("array_position", [array, value]) if is_flat(array) => {
                Typed::call(Function::Array(F::Position), self.with_element(array.clone(), value.clone())?, Type::Int4)
            }
            ("array_remove", [array, value]) if is_flat(array) => {
                let operands = self.with_element(array.clone(), value.clone())?;
                let ty = operands[0].ty.clone();
                Typed::call(Function::Array(F::Remove), operands, ty)
            }

            _ => return Ok(None),
        }))
    }

    /// `array_lower` or `array_upper`, of an array whose subscripts start at `first`.
    pub(super) fn array_bound(&mut self, name: &str, first: i32, arguments: Vec<Typed>) -> Result<Typed> {
        let length = self.function("array_length", arguments)?;
        Ok(match name {
            "array_lower" if length.is_null() => length,
            "array_lower" if length.literal().is_some() => Typed::integer(first),
            "array_lower" => {
                Typed::case([(length.expr.is_not_null(), Typed::integer(first))], Typed::null(Type::Int4)?)
            }
            _ if first == 1 => length,
            _ => Typed::call(Function::Add, [length, Typed::integer(first - 1)], Type::Int4),
        })
    }

    /// `||` with an array on either side.
    pub(super) fn join_arrays(&mut self, left: Typed, right: Typed) -> Result<Option<Typed>> {
        let is_element = |value: &Typed| !value.unknown && !value.ty.is_nested();
        match (is_element(&left), is_element(&right)) {
            (true, _) => self.array_function("array_prepend", &[left, right]),
            (_, true) => self.array_function("array_append", &[left, right]),
            _ => self.of_two_arrays(ArrayFunction::Concat, left, right),
        }
    }

    /// `None` unless both are arrays of single values.
    pub(super) fn of_two_arrays(&mut self, function: ArrayFunction, a: Typed, b: Typed) -> Result<Option<Typed>> {
        // Only concatenation converts the elements of one array to the type of the other's.
        let is_typed = |array: &Typed| !array.unknown && array.operands.is_none();
        if function != ArrayFunction::Concat && is_typed(&a) && is_typed(&b) && a.type_name() != b.type_name() {
            return Ok(None);
        }
        let (operands, ty) = self.unify_or(vec![a, b], |a, b| no_operator(a, "of arrays with", b))?;
        if !is_flat(&operands[0]) {
            return Ok(None);
        }
        if function == ArrayFunction::Concat {
            return Ok(Some(Typed::call(Function::Array(function), operands, ty)));
        }
        check_searchable(&ty)?;
        Ok(Some(Typed::call(Function::Array(function), operands, Type::Bool)))
    }

    pub(super) fn slice(&mut self, array: Typed, first: Option<Typed>, last: Option<Typed>) -> Result<Typed> {
        if !is_flat(&array) {
            return Err(unsupported(format_args!("a slice of type {}", array.type_name())));
        }
        let first = self.cast(first.unwrap_or(Typed::integer(1)), &Type::Int4)?;
        let (last, ty) = (self.cast(last.unwrap_or(Typed::integer(i32::MAX)), &Type::Int4)?, array.ty.clone());
        Ok(Typed::call(Function::Array(ArrayFunction::Slice), [array, first, last], ty))
    }

    /// The elements of a constant array, or `None` for any other.
    pub(super) fn constant_elements(&mut self, array: &Typed) -> Result<Option<Vec<Typed>>> {
        let Some(ScalarValue::List(list)) = array.literal().filter(|list| !list.is_null()) else { return Ok(None) };
        let elements = list.value(0);
        self.spend(elements.len())?;
        (0..elements.len()).map(|index| Typed::constant(&elements.slice(index, 1))).collect::<Result<_>>().map(Some)
    }

    /// Whether `test` holds between `value` and any of `elements`, or all of them.
    pub(super) fn test_each(
        &mut self,
        value: &Typed,
        elements: Vec<Typed>,
        is_all: bool,
        test: impl Fn(&mut Self, Typed, Typed) -> Result<Expr>,
    ) -> Result<Expr> {
        let mut tests = Vec::new();
        for element in elements {
            let value = self.copy(value)?;
            tests.push(test(self, value, element)?);
        }
        let joined = if is_all { super::typed::balanced(tests, Expr::and) } else { fence::any(tests) };
        Ok(joined.map_or(lit(is_all), |joined| if is_all { fence::list(joined) } else { joined }))
    }

    /// `value operator ANY (array)`, or `ALL`, of an array that is no constant.
    pub(super) fn compare_elements(
        &mut self,
        value: Typed,
        operator: Operator,
        array: Typed,
        is_all: bool,
    ) -> Result<Expr> {
        if !is_flat(&array) {
            return Err(SqlState::WrongObjectType.error("ANY and ALL need an array of single values or a subquery"));
        }
        let sought = if is_all { operator.negate().unwrap_or(operator) } else { operator };
        let found =
            Typed::call(Function::Array(ArrayFunction::Any(sought)), self.with_element(array, value)?, Type::Bool);
        Ok(if is_all { !found.expr } else { found.expr })
    }

    /// An array and a value to look for in it, in one type.
    fn with_element(&mut self, array: Typed, value: Typed) -> Result<[Typed; 2]> {
        let element = Typed::null(array.ty.children()[0].clone())?;
        let (mut pair, ty) = self.unify_or(vec![element, value], |a, b| no_operator(a, Operator::Eq, b))?;
        check_searchable(&ty)?;
        Ok([self.cast(array, &Type::array_of(ty))?, pair.remove(1)])
    }
}

fn is_flat(value: &Typed) -> bool {
    matches!(&value.ty, Type::Array(element) if !element.is_nested())
}

fn check_searchable(ty: &Type) -> Result<()> {
    if has_plain_equality(ty) { Ok(()) } else { Err(unsupported(format_args!("searching an array for type {ty}"))) }
}
