//! The functions of numbers that aren't arithmetic or rounding.

use icepilot_types::{Numeric, Type};

use super::names::Target;
use super::typed::Typed;
use super::{Binder, Result};
use crate::{Function, MathFunction};

impl Binder<'_> {
    pub(super) fn math_function(&mut self, name: &str, arguments: &[Typed]) -> Result<Option<Typed>> {
        use MathFunction as F;
        let function = match (name, arguments) {
            ("sin", [_]) => F::Sin,
            ("cos", [_]) => F::Cos,
            ("tan", [_]) => F::Tan,
            ("cot", [_]) => F::Cot,
            ("asin", [_]) => F::Asin,
            ("acos", [_]) => F::Acos,
            ("atan", [_]) => F::Atan,
            ("atan2", [_, _]) => F::Atan2,
            ("sinh", [_]) => F::Sinh,
            ("cosh", [_]) => F::Cosh,
            ("tanh", [_]) => F::Tanh,
            ("cbrt", [_]) => F::Cbrt,
            ("degrees", [_]) => F::Degrees,
            ("radians", [_]) => F::Radians,
            ("gcd" | "lcm", [_, _]) => {
                let ty = if arguments.iter().any(|value| value.ty == Type::Int8) { Type::Int8 } else { Type::Int4 };
                let function = Function::Math(if name == "gcd" { F::Gcd } else { F::Lcm });
                return self.overload(function, arguments, &[ty.clone(), ty.clone()], ty);
            }
            ("width_bucket", [operands @ .., count]) if operands.len() == 3 => {
                return self.width_bucket(operands, count);
            }
            ("div" | "log", [a, b]) if arguments.iter().all(is_exact) => {
                let a = self.cast_to_target(a.clone(), Target::AnyNumeric)?;
                let b = self.cast_to_target(b.clone(), Target::AnyNumeric)?;
                return if name == "div" { self.whole_quotient(a, b) } else { self.logarithm(a, b) }.map(Some);
            }
            _ => return Ok(None),
        };
        self.overload(Function::Math(function), arguments, &vec![Type::Float8; arguments.len()], Type::Float8)
    }

    pub(super) fn shift(&mut self, function: MathFunction, value: Typed, bits: Typed) -> Result<Option<Typed>> {
        let ty = if value.ty.is_integer() { value.ty.clone() } else { Type::Int4 };
        self.overload(Function::Math(function), &[value, bits], &[ty.clone(), Type::Int4], ty)
    }

    fn width_bucket(&mut self, operands: &[Typed], count: &Typed) -> Result<Option<Typed>> {
        let is_numeric =
            operands.iter().all(is_exact) && operands.iter().any(|value| matches!(value.ty, Type::Numeric(_)));
        let (mut operands, ty) =
            if is_numeric { self.unify(operands.to_vec(), "width_bucket")? } else { (operands.to_vec(), Type::Float8) };
        operands.push(count.clone());
        self.overload(
            Function::Math(MathFunction::WidthBucket),
            &operands,
            &[ty.clone(), ty.clone(), ty, Type::Int4],
            Type::Int4,
        )
    }

    /// The remainder goes first, as a rounded quotient could reach the next whole number.
    fn whole_quotient(&mut self, dividend: Typed, divisor: Typed) -> Result<Typed> {
        let (a, b) = (self.copy(&dividend)?, self.copy(&divisor)?);
        let remainder = self.numeric_arithmetic(Function::Modulo, a, b)?;
        let multiple = self.numeric_arithmetic(Function::Subtract, dividend, remainder)?;
        let quotient = self.numeric_arithmetic(Function::Divide, multiple, divisor)?;
        self.whole(Function::Trunc, quotient)
    }

    fn logarithm(&mut self, base: Typed, value: Typed) -> Result<Typed> {
        let logarithms = [value, base]
            .map(|number| Ok(Typed::call(Function::Ln, [self.cast(number, &Type::Float8)?], Type::Float8)));
        let quotient = Typed::call(Function::Divide, logarithms.into_iter().collect::<Result<Vec<_>>>()?, Type::Float8);
        self.cast(quotient, &Type::Numeric(Numeric::DEFAULT))
    }
}

fn is_exact(value: &Typed) -> bool {
    value.unknown || value.ty.is_number() && !value.ty.is_float()
}
