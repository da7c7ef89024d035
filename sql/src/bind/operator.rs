//! Binary operators other than comparisons.

use datafusion::logical_expr::{Operator, binary_expr};
use icepilot_types::Type;
use sqlparser::ast::BinaryOperator;

use super::compare::no_operator;
use super::typed::Typed;
use super::{Binder, Result, fence};
use crate::error::unsupported;
use crate::{ArrayFunction, Function, MathFunction, PatternFunction};

impl Binder<'_> {
    pub(super) fn operator(&mut self, left: Typed, operator: &BinaryOperator, right: Typed) -> Result<Typed> {
        let missing = no_operator(left.type_name(), operator, right.type_name());
        let (left, right) = (left.ordinary(), right.ordinary());
        let result = match operator {
            _ if is_of_json(&left, operator, &right) => self.json_operator(left, operator, right)?,
            BinaryOperator::Plus => self.calculate(Function::Add, left, right)?,
            BinaryOperator::Minus => self.calculate(Function::Subtract, left, right)?,
            BinaryOperator::Multiply => self.calculate(Function::Multiply, left, right)?,
            BinaryOperator::Divide => self.calculate(Function::Divide, left, right)?,
            BinaryOperator::Modulo => self.calculate(Function::Modulo, left, right)?,
            BinaryOperator::PGExp => Some(self.function("power", vec![left, right])?),
            BinaryOperator::BitwiseAnd => self.bitwise(left, Operator::BitwiseAnd, right)?,
            BinaryOperator::BitwiseOr => self.bitwise(left, Operator::BitwiseOr, right)?,
            BinaryOperator::PGBitwiseXor => self.bitwise(left, Operator::BitwiseXor, right)?,
            BinaryOperator::PGBitwiseShiftLeft => self.shift(MathFunction::ShiftLeft, left, right)?,
            BinaryOperator::PGBitwiseShiftRight => self.shift(MathFunction::ShiftRight, left, right)?,
            BinaryOperator::StringConcat if [&left, &right].iter().any(|side| matches!(side.ty, Type::Array(_))) => {
                self.join_arrays(left, right)?
            }
            BinaryOperator::StringConcat => {
                let is_text_operator = [&left.ty, &right.ty].contains(&&Type::Text)
                    && [&left.ty, &right.ty].iter().all(|ty| !ty.is_nested() && **ty != Type::Bytea);
                is_text_operator.then(|| self.concatenate(left, right)).transpose()?
            }
            BinaryOperator::PGOverlap => self.of_two_arrays(ArrayFunction::Overlaps, left, right)?,
            BinaryOperator::AtArrow => self.of_two_arrays(ArrayFunction::Contains, left, right)?,
            BinaryOperator::ArrowAt => self.of_two_arrays(ArrayFunction::Contains, right, left)?,
            BinaryOperator::PGStartsWith => Some(self.function("starts_with", vec![left, right])?),
            BinaryOperator::PGLikeMatch => Some(Typed::boolean(self.like(left, right, None, false)?)),
            BinaryOperator::PGILikeMatch => Some(Typed::boolean(self.like(left, right, None, true)?)),
            BinaryOperator::PGRegexMatch | BinaryOperator::PGRegexIMatch => {
                let flags = Typed::text(if *operator == BinaryOperator::PGRegexIMatch { "i" } else { "" });
                self.search(PatternFunction::Matches, &[left, right], flags, Type::Bool)?
            }
            other if let Some(positive) = negation_of(other) => {
                Some(Typed::boolean(!self.operator(left, &positive, right)?.expr))
            }
            other => return Err(unsupported(format_args!("operator {other}"))),
        };
        result.ok_or(missing)
    }

    pub(super) fn calculate(&mut self, function: Function, left: Typed, right: Typed) -> Result<Option<Typed>> {
        // An operand of unknown type is read as the other's, or as what can be added to that.
        let partner = |other: &Type| match (&function, other) {
            (Function::Add, Type::Timestamp | Type::Timestamptz | Type::Time) => Type::Interval,
            (Function::Add, Type::Date) => Type::Int4,
            (Function::Multiply | Function::Divide, Type::Interval) => Type::Float8,
            _ => other.clone(),
        };
        let left = self.resolve(left, &partner(&right.ty))?;
        let right = self.resolve(right, &partner(&left.ty))?;
        if left.ty.is_number() && right.ty.is_number() {
            self.arithmetic(function, left, right)
        } else {
            self.datetime_arithmetic(function, left, right)
        }
    }

    pub(super) fn concatenate(&mut self, left: Typed, right: Typed) -> Result<Typed> {
        let (left, right) = (self.cast(left, &Type::Text)?, self.cast(right, &Type::Text)?);
        Ok(match left.as_text().zip(right.as_text()) {
            Some((left, right)) => Typed::text(&format!("{left}{right}")),
            None => Typed::new(binary_expr(left.expr, Operator::StringConcat, right.expr), Type::Text),
        })
    }

    fn bitwise(&mut self, left: Typed, operator: Operator, right: Typed) -> Result<Option<Typed>> {
        let (mut operands, ty) = self.unify_or(vec![left, right], |a, b| no_operator(a, operator, b))?;
        // The optimizer's algebra of bits, such as `x # x = 0`, forgets NULLs.
        let (left, right) = (fence::around(operands.remove(0).expr, ty.clone()), operands.remove(0).expr);
        Ok(ty.is_integer().then(|| Typed::new(binary_expr(left, operator, right), ty)))
    }
}

fn is_of_json(left: &Typed, operator: &BinaryOperator, right: &Typed) -> bool {
    use BinaryOperator as O;
    match operator {
        O::Arrow | O::LongArrow | O::HashArrow | O::HashLongArrow | O::Question | O::QuestionAnd | O::QuestionPipe => {
            true
        }
        O::StringConcat if [left, right].iter().any(|side| side.ty == Type::Text && !side.unknown) => false,
        _ => left.ty == Type::Jsonb || right.ty == Type::Jsonb,
    }
}

fn negation_of(operator: &BinaryOperator) -> Option<BinaryOperator> {
    Some(match operator {
        BinaryOperator::PGNotLikeMatch => BinaryOperator::PGLikeMatch,
        BinaryOperator::PGNotILikeMatch => BinaryOperator::PGILikeMatch,
        BinaryOperator::PGRegexNotMatch => BinaryOperator::PGRegexMatch,
        BinaryOperator::PGRegexNotIMatch => BinaryOperator::PGRegexIMatch,
        _ => return None,
    })
}
