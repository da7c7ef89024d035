//! Literals and parameters. A parameter's value is bound like a literal, so that it prunes like one.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::Placeholder;
use datafusion::logical_expr::{Expr, lit};
use icepilot_types::{Numeric, SqlState, Type, parse_text};
use sqlparser::ast::{self, Value};

use super::typed::Typed;
use super::{Binder, Result};
use crate::error::unsupported;

impl Binder<'_> {
    pub(super) fn literal(&mut self, value: &Value) -> Result<Typed> {
        match value {
            Value::Number(digits, _) => self.number(digits),
            Value::Boolean(value) => Ok(Typed::boolean(lit(*value))),
            Value::Null => Ok(Typed::unknown(lit(ScalarValue::Utf8(None)))),
            Value::SingleQuotedString(text)
            | Value::EscapedStringLiteral(text)
            | Value::UnicodeStringLiteral(text)
            | Value::NationalStringLiteral(text)
            | Value::DollarQuotedString(ast::DollarQuotedString { value: text, .. }) => Ok(Typed::unknown(lit(text))),
            Value::Placeholder(name) => self.parameter(name),
            other => Err(unsupported(format_args!("the literal {other}"))),
        }
    }

    pub(super) fn number(&self, digits: &str) -> Result<Typed> {
        match (digits.parse::<i32>(), digits.parse::<i64>()) {
            (Ok(small), _) => Ok(Typed::integer(small)),
            (_, Ok(big)) => Ok(Typed::new(lit(big), Type::Int8)),
            _ => {
                let exact = parse_text(digits, &Type::Numeric(Numeric::DEFAULT), self.context.zone);
                // Past 38 digits, as in 1e100, only a float can hold it.
                let float = |error| {
                    if digits.contains(['e', 'E']) {
                        parse_text(digits, &Type::Float8, self.context.zone)
                    } else {
                        Err(error)
                    }
                };
                Typed::constant(&exact.or_else(float)?)
            }
        }
    }

    /// `INTERVAL '3 days'` or `INTERVAL '3' DAY`
    pub(super) fn interval(&mut self, interval: &ast::Interval) -> Result<Typed> {
        let written = match interval.value.as_ref() {
            ast::Expr::Value(literal) if interval.last_field.is_none() => literal.value.clone().into_string(),
            _ => None,
        };
        let text = match (written, &interval.leading_field) {
            (Some(text), None) => text,
            (Some(count), Some(unit)) if count.trim().parse::<i64>().is_ok() => format!("{count} {unit}"),
            _ => return Err(unsupported(interval)),
        };
        Typed::constant(&parse_text(&text, &Type::Interval, self.context.zone)?)
    }

    fn parameter(&mut self, name: &str) -> Result<Typed> {
        let missing = || SqlState::UndefinedParameter.error(format!("there is no parameter {name}"));
        let index = name
            .strip_prefix('$')
            .and_then(|digits| digits.parse::<usize>().ok()?.checked_sub(1))
            .ok_or_else(missing)?;
        if let Some(operand) = self.operand(index) {
            return operand;
        }
        let Some(values) = self.parameter_values else {
            return match self.parameter_types.get(index).ok_or_else(missing)? {
                // As its value will be.
                Some(ty) => Typed::null(ty.stored()),
                None => Ok(Typed::unknown(Expr::Placeholder(Placeholder::new_with_field(index.to_string(), None)))),
            };
        };
        match values.get(index).ok_or_else(missing)? {
            value if value.data_type().is_null() => self.literal(&Value::Null),
            value => Typed::constant(value),
        }
    }
}
