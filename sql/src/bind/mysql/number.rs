//! MySQL's arithmetic: integers are 64 bits wide, `/` never truncates, and a divisor of zero gives NULL.
//!
//! A quotient is shown with four more decimals than its dividend, but what is computed from it starts from all the
//! digits that it has. So `1 / 3 * 100` is 33.3333.

use datafusion::common::ScalarValue;
use icepilot_types::{Numeric, Type};
use sqlparser::ast::BinaryOperator;

use crate::Function;
use crate::bind::compare::no_operator;
use crate::bind::names::Target;
use crate::bind::typed::Typed;
use crate::bind::{Binder, Result};
use crate::error::unsupported;

const MORE_DECIMALS: u8 = 4;
const MAX_SHOWN_SCALE: u8 = 24;

impl Binder<'_> {
    /// Rounds a value that has more digits than it shows.
    pub(in crate::bind) fn shown(&mut self, mut value: Typed) -> Result<Typed> {
        match (value.shown_scale.take(), &value.ty) {
            (Some(scale), Type::Numeric(numeric)) => {
                let rounded = Numeric::with_digits(numeric.digits() + 1, scale.min(MAX_SHOWN_SCALE));
                self.cast(value, &Type::Numeric(rounded))
            }
            _ => Ok(value),
        }
    }

    pub(super) fn mysql_arithmetic(&mut self, left: Typed, operator: &BinaryOperator, right: Typed) -> Result<Typed> {
        let missing = no_operator(left.type_name(), operator, right.type_name());
        let Some([left, right]) = self.numbers(left, right)? else { return Err(missing) };
        let (widest, together) = (Typed::widest_shown([&left, &right]), scale(&left) + scale(&right));
        let (function, shown_scale) = match operator {
            BinaryOperator::Divide => return self.mysql_quotient(left, right),
            BinaryOperator::Multiply => (Function::Multiply, widest.map(|_| together.min(MAX_SHOWN_SCALE))),
            BinaryOperator::Minus => (Function::Subtract, widest),
            _ => (Function::Add, widest),
        };
        Ok(Typed { shown_scale, ..self.arithmetic(function, left, right)?.ok_or(missing)? })
    }

    pub(in crate::bind) fn mysql_quotient(&mut self, dividend: Typed, divisor: Typed) -> Result<Typed> {
        let divisor = self.unless_zero(divisor)?;
        if dividend.ty.is_float() {
            return Ok(Typed::call(Function::Divide, [dividend, divisor], Type::Float8));
        }
        let shown_scale = Some((scale(&dividend) + MORE_DECIMALS).min(MAX_SHOWN_SCALE));
        Ok(Typed { shown_scale, ..self.numeric_arithmetic(Function::Divide, dividend, divisor)? })
    }

    pub(super) fn mysql_negation(&mut self, value: Typed) -> Result<Typed> {
        let (shown_scale, value) = (value.shown_scale, self.as_number(value)?);
        let value = match &value.ty {
            ty if ty.is_integer() => self.cast(value, &Type::Int8)?,
            ty if ty.is_number() => value,
            ty => return Err(no_operator("", "-", ty)),
        };
        let ty = value.ty.clone();
        Ok(Typed { shown_scale, ..Typed::call(Function::Negate, [value], ty) })
    }

    /// The functions whose types depend on those of their arguments. `None` if `name` isn't one of them.
    pub(super) fn mysql_number_function(&mut self, name: &str, arguments: &[Typed]) -> Result<Option<Typed>> {
        match (name, arguments) {
            ("div" | "mod", [left, right]) => {
                let Some([left, right]) = self.numbers(left.clone(), right.clone())? else { return Ok(None) };
                let shown_scale = Typed::widest_shown([&left, &right]).filter(|_| name == "mod");
                let kind = if left.ty.is_float() {
                    "double"
                } else if left.ty.is_integer() && right.ty.is_integer() {
                    "integer"
                } else {
                    "decimal"
                };
                let operands = vec![left, self.unless_zero(right)?];
                Ok(Some(Typed { shown_scale, ..self.mysql_function(&format!("{kind} {name}"), operands)? }))
            }
            ("ceil" | "ceiling" | "floor" | "round", [value]) => match self.as_number(value.clone())? {
                value if value.ty.is_integer() => Ok(Some(value)),
                value => self.function(name, vec![value]).map(Some),
            },
            ("round" | "truncate", [value, decimals]) => {
                let (value, decimals) =
                    (self.as_number(value.clone())?, self.constant_or(decimals.clone(), Typed::integer(0))?);
                if value.ty.is_float() {
                    return self.mysql_function(&format!("double {name}"), vec![value, decimals]).map(Some);
                }
                let (is_whole, name) = (value.ty.is_integer(), if name == "round" { name } else { "trunc" });
                // It never shows more decimals than it has.
                let decimals = match (decimals.as_integer(), &value.ty) {
                    (Some(wanted), Type::Numeric(_)) => Typed::integer(wanted.clamp(-24, scale(&value).into()) as i32),
                    _ => decimals,
                };
                let rounded = self.function(name, vec![value, decimals])?;
                if is_whole { self.cast(rounded, &Type::Int8).map(Some) } else { Ok(Some(rounded)) }
            }
            ("format", [value, decimals]) => {
                let decimals = self.constant_or(decimals.clone(), Typed::integer(0))?.as_integer();
                let decimals = decimals.ok_or_else(|| unsupported("FORMAT with decimals that are not a constant"))?;
                let fraction = "0".repeat(decimals.clamp(0, 16) as usize);
                let template = format!("FM{}990{}{fraction}", "999,".repeat(6), if decimals > 0 { "." } else { "" });
                let value =
                    self.as_number(value.clone()).and_then(|value| self.cast_to_target(value, Target::AnyNumeric))?;
                self.function("to_char", vec![value, Typed::text(&template)]).map(Some)
            }
            _ => Ok(None),
        }
    }

    /// Both as doubles if either is a float, and as 64 bits if both are integers. `None` unless they are numbers.
    fn numbers(&mut self, left: Typed, right: Typed) -> Result<Option<[Typed; 2]>> {
        // A NULL or a parameter takes the type of the other.
        let mut settle = |value: Typed, other: &Typed| {
            let is_open = value.unknown && value.as_text().is_none() && other.ty.is_number();
            if is_open { self.resolve(value, &other.ty) } else { self.as_number(value) }
        };
        let left = settle(left, &right)?;
        let right = settle(right, &left)?;
        let ty = match (&left.ty, &right.ty) {
            (a, b) if !a.is_number() || !b.is_number() => return Ok(None),
            (a, b) if a.is_float() || b.is_float() => Type::Float8,
            (a, b) if a.is_integer() && b.is_integer() => Type::Int8,
            _ => return Ok(Some([left, right])),
        };
        Ok(Some([self.cast(left, &ty)?, self.cast(right, &ty)?]))
    }

    fn unless_zero(&mut self, divisor: Typed) -> Result<Typed> {
        let is_zero =
            |constant: &ScalarValue| ScalarValue::new_zero(&constant.data_type()).is_ok_and(|zero| zero == *constant);
        match divisor.literal().filter(|_| !divisor.ty.is_float()) {
            Some(constant) if is_zero(constant) => Typed::null(divisor.ty),
            Some(_) => Ok(divisor),
            None => self.function("nullif", vec![divisor, Typed::integer(0)]),
        }
    }
}

impl Typed {
    /// The most decimals that any of `values` shows, if any has more than it shows.
    pub(in crate::bind) fn widest_shown<'v>(values: impl IntoIterator<Item = &'v Self> + Clone) -> Option<u8> {
        values.clone().into_iter().find(|value| value.shown_scale.is_some())?;
        values.into_iter().map(scale).max()
    }
}

/// As it is shown.
fn scale(value: &Typed) -> u8 {
    match value.ty {
        Type::Numeric(numeric) => value.shown_scale.unwrap_or(numeric.scale),
        _ => 0,
    }
}
