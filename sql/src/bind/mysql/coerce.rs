//! The conversions that MySQL makes unasked, and its casts. A boolean is a number to it.

use datafusion::logical_expr::{Operator, lit};
use icepilot_types::Type;
use sqlparser::ast::DataType;

use crate::bind::names::{self, Target};
use crate::bind::typed::Typed;
use crate::bind::{Binder, Result};
use crate::parse::mysql::shared_type;

impl Binder<'_> {
    /// The casts that PostgreSQL lacks, or that mean something else there. `None` for the others.
    pub(in crate::bind) fn mysql_conversion(&mut self, value: &Typed, to: &Type) -> Result<Option<Typed>> {
        let step = match (&value.ty, to) {
            (Type::Bytea, Type::Text) => return self.function("convert_from", vec![value.clone(), utf8()]).map(Some),
            (Type::Text, Type::Bytea) => return self.function("convert_to", vec![value.clone(), utf8()]).map(Some),
            (from, Type::Bool) if from.is_number() => {
                return Ok(Some(Typed::boolean(self.compare(value.clone(), Operator::NotEq, Typed::integer(0))?)));
            }
            (Type::Text, Type::Bool) => Type::Float8,
            (Type::Bool, _) if *to != Type::Int4 && (to.is_number() || *to == Type::Text) => Type::Int4,
            (Type::Timestamptz, Type::Text) => Type::Timestamp,
            _ => return Ok(None),
        };
        let value = self.cast(value.clone(), &step)?;
        self.cast(value, to).map(Some)
    }

    pub(super) fn mysql_cast(&mut self, value: Typed, name: &DataType) -> Result<Typed> {
        let target = match name {
            DataType::JSON => Target::Exactly(Type::Jsonb),
            other => names::target(&shared_type(other.clone()))?,
        };
        let value = match &target {
            Target::Exactly(ty) if ty.is_integer() && value.ty == Type::Text => {
                let exact = self.cast_to_target(value, Target::AnyNumeric)?;
                self.function("trunc", vec![exact])?
            }
            Target::Exactly(ty) if ty.is_number() => value,
            _ => self.shown(value)?,
        };
        let value = self.cast_to_target(value, target)?;
        let value = Typed { shown_scale: None, ..value };
        match name {
            DataType::Datetime(None | Some(0)) => self.mysql_function("whole seconds", vec![value]),
            _ => Ok(value),
        }
    }

    /// Text becomes a double, and a boolean 0 or 1.
    pub(super) fn as_number(&mut self, value: Typed) -> Result<Typed> {
        match value.ty {
            Type::Bool => self.cast(value, &Type::Int4),
            Type::Text => self.cast(value, &Type::Float8),
            _ => Ok(value),
        }
    }

    /// Readies values to be compared with each other.
    pub(in crate::bind) fn mysql_operands(&mut self, values: &mut [Typed]) -> Result<()> {
        let has = |test: fn(&Type) -> bool| values.iter().any(|value| !value.unknown && test(&value.ty));
        let (has_number, has_date) = (has(Type::is_number), has(|ty| *ty == Type::Date));
        let time = values.iter().map(|value| value.ty.clone()).find(is_time);
        for value in values {
            let to = match &value.ty {
                Type::Text if value.unknown => match value.as_text() {
                    Some(text) if has_date && text.contains(':') => Type::Timestamp,
                    Some(text) if has_number && text.parse::<i32>().is_err() => {
                        *value = self.cast_to_target(value.clone(), Target::AnyNumeric)?;
                        continue;
                    }
                    _ => continue,
                },
                Type::Bool if has_number => Type::Int4,
                Type::Text if has_number => Type::Float8,
                Type::Text if time == Some(Type::Time) => Type::Time,
                Type::Text if time.is_some() => Type::Timestamp,
                _ => continue,
            };
            *value = self.cast(value.clone(), &to)?;
        }
        Ok(())
    }

    /// Readies the results of a `CASE`, the sides of a `UNION` and the like. With text among them, all are text.
    pub(in crate::bind) fn mysql_alternatives(&mut self, values: &mut [Typed]) -> Result<()> {
        let has_number = values.iter().any(|value| value.ty.is_number());
        let is_text = |value: &Typed| value.ty == Type::Text && (!value.unknown || value.as_text().is_some());
        // A string that was written out beside a time is read as one.
        let has_time = values.iter().any(|value| is_time(&value.ty));
        let reads_as_time = |value: &Typed| {
            let is_dated = |text: &str| text.starts_with(|first: char| first.is_ascii_digit());
            has_time && value.unknown && value.as_text().is_some_and(is_dated)
        };
        let has_text = values.iter().any(|value| is_text(value) && !reads_as_time(value));
        for value in values.iter_mut().filter(|value| !value.unknown && !value.ty.is_nested()) {
            if has_text && value.ty != Type::Bytea {
                let shown = self.shown(value.clone())?;
                *value = self.cast(shown, &Type::Text)?;
            } else if has_number && value.ty == Type::Bool {
                *value = self.cast(value.clone(), &Type::Int4)?;
            }
        }
        Ok(())
    }
}

fn is_time(ty: &Type) -> bool {
    matches!(ty, Type::Date | Type::Time | Type::Timestamp | Type::Timestamptz)
}

fn utf8() -> Typed {
    Typed::unknown(lit("utf8"))
}
