//! The operators and functions of regular expressions.

use icepilot_types::{SqlState, Type};

use super::compare::no_operator;
use super::typed::Typed;
use super::{Binder, Result};
use crate::error::unsupported;
use crate::{Function, Pattern, PatternFunction};

impl Binder<'_> {
    /// `None` unless `name` with these arguments is a function of a pattern.
    pub(super) fn pattern_function(&mut self, name: &str, arguments: &[Typed]) -> Result<Option<Typed>> {
        use PatternFunction as F;
        let texts = || Type::array_of(Type::Text);
        let (function, operands, result) = match name {
            "regexp_like" => (F::Matches, 2, Type::Bool),
            "regexp_replace" => (F::Replace { all: false }, 3, Type::Text),
            "regexp_match" => (F::Match, 2, texts()),
            "regexp_split_to_array" => (F::SplitToArray, 2, texts()),
            "regexp_count" => (F::Count, 2, Type::Int4),
            "regexp_substr" => (F::Substr, 2, Type::Text),
            _ => return Ok(None),
        };
        // A start and an occurrence come before the flags, and are taken only at their default of 1.
        let numbers = match function {
            F::Count => 1,
            F::Substr => 2,
            _ => 0,
        };
        let Some((operands, options)) = arguments.split_at_checked(operands) else { return Ok(None) };
        let (numbers, flags) = options.split_at(options.len().min(numbers));
        if numbers.iter().any(|number| number.as_integer() != Some(1)) || flags.iter().any(|flag| flag.ty.is_integer())
        {
            return Err(unsupported(format_args!("{name} with a start, an occurrence or a group")));
        }
        match flags {
            [] => self.search(function, operands, Typed::text(""), result),
            [flags] => self.search(function, operands, flags.clone(), result),
            _ => Ok(None),
        }
    }

    /// `operands` are the text, the pattern, and whatever else `function` takes.
    pub(super) fn search(
        &mut self,
        mut function: PatternFunction,
        operands: &[Typed],
        flags: Typed,
        result: Type,
    ) -> Result<Option<Typed>> {
        let Some(mut operands) = self.converted(operands, &vec![Type::Text; operands.len()])? else { return Ok(None) };
        let pattern = self.constant_text(operands.remove(1), "a regular expression")?;
        let Some((pattern, mut flags)) = pattern.zip(self.constant_text(flags, "an option")?) else {
            return Typed::null(result).map(Some);
        };
        if flags.contains('g') {
            let PatternFunction::Replace { all } = &mut function else {
                return Err(SqlState::InvalidParameterValue.error("only regexp_replace takes the \"global\" option"));
            };
            *all = true;
            flags.retain(|flag| flag != 'g');
        }
        let pattern = Pattern::new(function, &pattern, &flags)?;
        Ok(Some(Typed::call(Function::Pattern(function, pattern), operands, result)))
    }

    pub(super) fn similar(&mut self, text: Typed, pattern: Typed, escape: &str) -> Result<Typed> {
        let missing = no_operator(text.type_name(), "~", pattern.type_name());
        let mut operands = self.converted(&[text, pattern], &[Type::Text, Type::Text])?.ok_or(missing)?;
        let Some(pattern) = self.constant_text(operands.remove(1), "a pattern of SIMILAR TO")? else {
            return Typed::null(Type::Bool);
        };
        Ok(Typed::call(
            Function::Pattern(PatternFunction::Matches, Pattern::similar(&pattern, escape)?),
            operands,
            Type::Bool,
        ))
    }

    /// `None` for NULL, which a parameter also is while it is described.
    fn constant_text(&mut self, value: Typed, what: &str) -> Result<Option<String>> {
        match &self.resolve(value, &Type::Text)? {
            value if value.is_null() => Ok(None),
            value if let Some(text) = value.as_text() => Ok(Some(text.into())),
            // `||` of a parameter that has no value yet.
            value if self.parameter_values.is_none() && !value.expr.any_column_refs() => Ok(None),
            _ => Err(unsupported(format_args!("{what} that is not a constant"))),
        }
    }
}
