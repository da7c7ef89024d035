//! The types of arithmetic.
//!
//! PostgreSQL's `numeric` has a scale per value. Ours has one per expression: sums keep the larger scale, products
//! add the scales, and quotients have at least [`QUOTIENT_SCALE`] decimals.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Operator, lit};
use icepilot_types::{Numeric, Type};

use super::coerce::wider;
use super::typed::Typed;
use super::{Binder, Result};
use crate::Function;
use crate::error::unsupported;

const QUOTIENT_SCALE: u8 = Numeric::DEFAULT.scale;
/// Factors are rounded so that a product has at most this many decimals, and so room for 14 digits before them.
const MAX_PRODUCT_SCALE: u8 = 24;

impl Binder<'_> {
    /// `None` if the operands have no such operator.
    pub(super) fn arithmetic(&mut self, function: Function, left: Typed, right: Typed) -> Result<Option<Typed>> {
        let ty = match wider(&left.ty, &right.ty).filter(Type::is_number) {
            None => return Ok(None),
            Some(ty) if ty.is_float() && function == Function::Modulo => return Ok(None),
            Some(Type::Float4) if left.ty != right.ty => Type::Float8,
            Some(Type::Numeric(_)) => return self.numeric_arithmetic(function, left, right).map(Some),
            Some(ty) => ty,
        };
        Ok(Some(Typed::call(function, [self.cast(left, &ty)?, self.cast(right, &ty)?], ty)))
    }

    /// Both operands are integers or `numeric`.
    pub(super) fn numeric_arithmetic(&mut self, function: Function, left: Typed, right: Typed) -> Result<Typed> {
        let [mut a, mut b] = [&left, &right].map(|operand| self.numeric_for(operand).unwrap_or(Numeric::DEFAULT));
        let result = match function {
            Function::Multiply => {
                while a.scale + b.scale > MAX_PRODUCT_SCALE {
                    let finer = if a.scale > b.scale { &mut a } else { &mut b };
                    *finer = Numeric::with_digits(finer.digits() + 1, finer.scale - 1);
                }
                Numeric::with_digits(a.digits() + b.digits(), a.scale + b.scale)
            }
            Function::Divide => Numeric::with_digits(a.digits() + b.scale + 1, QUOTIENT_SCALE.max(a.scale)),
            _ => {
                let result = Numeric::with_digits(a.digits().max(b.digits()) + 1, a.scale.max(b.scale));
                (a, b) = (result, result);
                result
            }
        };
        let operands = [self.cast(left, &Type::Numeric(a))?, self.cast(right, &Type::Numeric(b))?];
        Ok(Typed::call(function, operands, Type::Numeric(result)))
    }

    /// `round`, `trunc`, `ceil` and `floor` of a number, to a whole one.
    pub(super) fn whole(&mut self, function: Function, value: Typed) -> Result<Typed> {
        Ok(match value.ty {
            Type::Numeric(numeric) => {
                Typed::call(function, [value], Type::Numeric(Numeric::with_digits(numeric.digits() + 1, 0)))
            }
            _ => Typed::call(function, [self.cast(value, &Type::Float8)?], Type::Float8),
        })
    }

    /// `round` and `trunc` of an integer or a `numeric`, to some decimals.
    pub(super) fn with_decimals(&mut self, function: Function, value: Typed, decimals: &Typed) -> Result<Typed> {
        let numeric = self.numeric_for(&value).unwrap_or(Numeric::DEFAULT);
        let decimals = match decimals.as_integer() {
            Some(decimals @ -24..=24) => decimals as i8,
            None if decimals.is_null() => return Typed::null(Type::Numeric(numeric)),
            _ => return Err(unsupported("rounding to anything but a constant of at most 24 decimals")),
        };
        let result = Type::Numeric(Numeric::with_digits(numeric.digits() + 1, decimals.max(0) as u8));
        if decimals >= numeric.scale as i8 || decimals >= 0 && function == Function::Round {
            return self.cast(value, &result);
        }
        let shifted = self.numeric_arithmetic(Function::Multiply, value, power_of_ten(decimals))?;
        let whole = self.whole(function, shifted)?;
        let shifted_back = self.numeric_arithmetic(Function::Multiply, whole, power_of_ten(-decimals))?;
        self.cast(shifted_back, &result)
    }

    pub(super) fn sign(&mut self, value: Typed) -> Result<Typed> {
        let ty =
            if matches!(value.ty, Type::Numeric(_)) { Type::Numeric(Numeric::with_digits(1, 0)) } else { Type::Float8 };
        let mut branches = Vec::new();
        if value.ty.is_float() {
            let (operand, nan) = (self.copy(&value)?, Typed::new(lit(f64::NAN), Type::Float8));
            branches.push((self.compare(operand, Operator::Eq, nan)?, self.cast(Typed::integer(0), &ty)?));
        }
        for (operator, sign) in [(Operator::Gt, 1), (Operator::Lt, -1), (Operator::Eq, 0)] {
            let operand = self.copy(&value)?;
            branches.push((self.compare(operand, operator, Typed::integer(0))?, self.cast(Typed::integer(sign), &ty)?));
        }
        Ok(Typed::case(branches, Typed::null(ty)?))
    }

    /// Computes in double precision. Of `numeric` arguments the result is `numeric`, as in PostgreSQL.
    pub(super) fn transcendental(&mut self, function: Function, arguments: Vec<Typed>) -> Result<Typed> {
        let has = |test: fn(&Type) -> bool| arguments.iter().any(|argument| test(&argument.ty));
        let is_numeric = has(|ty| matches!(ty, Type::Numeric(_))) && !has(Type::is_float);
        let doubles: Vec<_> =
            arguments.into_iter().map(|value| self.cast(value, &Type::Float8)).collect::<Result<_>>()?;
        let result = Typed::call(function, doubles, Type::Float8);
        if is_numeric { self.cast(result, &Type::Numeric(Numeric::DEFAULT)) } else { Ok(result) }
    }
}

pub(super) fn power_of_ten(exponent: i8) -> Typed {
    let (digits, scale) = (exponent.max(-1) + 1, (-exponent).max(0));
    let numeric = Numeric::with_digits(digits as u8, scale as u8);
    let unscaled = 10_i128.pow(exponent.max(0) as u32);
    Typed::new(lit(ScalarValue::Decimal128(Some(unscaled), numeric.precision, scale)), Type::Numeric(numeric))
}
