//! The operators and functions of `json` and `jsonb`.

use icepilot_types::{SqlState, Type};
use sqlparser::ast::BinaryOperator;

use super::construct::Constructor;
use super::typed::Typed;
use super::{Binder, Result};
use crate::error::unsupported;
use crate::{Function, JsonFunction};

impl Binder<'_> {
    /// `None` if the operands have no such operator.
    pub(super) fn json_operator(
        &mut self,
        left: Typed,
        operator: &BinaryOperator,
        right: Typed,
    ) -> Result<Option<Typed>> {
        use BinaryOperator as O;
        let (ty, texts) = (left.ty.clone(), Type::array_of(Type::Text));
        let (function, parameter, result) = match operator {
            O::Arrow | O::LongArrow if right.ty.is_integer() => (JsonFunction::Member, Type::Int4, ty.clone()),
            O::Arrow | O::LongArrow => (JsonFunction::Member, Type::Text, ty.clone()),
            O::HashArrow | O::HashLongArrow => (JsonFunction::Path, texts, ty.clone()),
            O::AtArrow => return self.json_test(JsonFunction::Contains, left, right),
            O::ArrowAt => return self.json_test(JsonFunction::Contains, right, left),
            _ if ty != Type::Jsonb => return Ok(None),
            O::QuestionPipe => (JsonFunction::HasAny, texts, Type::Bool),
            O::QuestionAnd => (JsonFunction::HasAll, texts, Type::Bool),
            O::Question => {
                let Some(key) = self.implicit(right, &Type::Text)? else { return Ok(None) };
                let (is_null, keys) = (self.copy(&key)?.expr.is_null(), self.construct(Constructor::Array, vec![key])?);
                let keys = Typed::case([(is_null, Typed::null(texts)?)], keys);
                return self.json_operator(left, &O::QuestionPipe, keys);
            }
            other => return Err(unsupported(format_args!("operator {other} of jsonb"))),
        };
        if !ty.is_document() {
            return Ok(None);
        }
        let found = self.overload(Function::Json(function), &[left, right], &[ty, parameter], result)?;
        Ok(if matches!(operator, O::LongArrow | O::HashLongArrow) { found.map(as_text) } else { found })
    }

    /// A test of two `jsonb` values.
    pub(super) fn json_test(&mut self, test: JsonFunction, left: Typed, right: Typed) -> Result<Option<Typed>> {
        let operands = [self.document(left, &Type::Jsonb)?, self.document(right, &Type::Jsonb)?];
        self.overload(Function::Json(test), &operands, &[Type::Jsonb, Type::Jsonb], Type::Bool)
    }

    pub(super) fn json_function(&mut self, name: &str, arguments: &[Typed]) -> Result<Option<Typed>> {
        let (ty, action) = match name.split_once('_') {
            Some(("json", action)) => (Type::Json, action),
            Some(("jsonb", action)) => (Type::Jsonb, action),
            Some(("to", "json")) => (Type::Json, "from"),
            Some(("to", "jsonb")) => (Type::Jsonb, "from"),
            _ => return Ok(None),
        };
        let made = match (action, arguments) {
            ("typeof" | "array_length", [value]) => {
                let (function, result) = if action == "typeof" {
                    (JsonFunction::TypeOf, Type::Text)
                } else {
                    (JsonFunction::ArrayLength, Type::Int4)
                };
                let value = self.document(value.clone(), &ty)?;
                return self.overload(Function::Json(function), &[value], &[ty], result);
            }
            ("extract_path" | "extract_path_text", [value, path @ ..]) if !path.is_empty() => {
                let operands = [self.document(value.clone(), &ty)?, self.construct(Constructor::Array, path.to_vec())?];
                let parameters = [ty.clone(), Type::array_of(Type::Text)];
                let found = self.overload(Function::Json(JsonFunction::Path), &operands, &parameters, ty)?;
                return Ok(if action == "extract_path" { found } else { found.map(as_text) });
            }
            ("from", [value]) if name.starts_with("to") => self.as_json(value)?,
            ("build_array", []) => self.cast(Typed::text("[]"), &Type::Json)?,
            ("build_object", []) => self.cast(Typed::text("{}"), &Type::Json)?,
            ("build_object", _) if arguments.len() % 2 == 1 => {
                return Err(SqlState::InvalidParameterValue.error("argument list must have even number of elements"));
            }
            ("build_object", _)
                if arguments.iter().step_by(2).any(|key| key.ty.is_nested() || key.ty.is_document()) =>
            {
                return Err(
                    SqlState::InvalidParameterValue.error("key value must be scalar, not array, composite, or json")
                );
            }
            ("build_array" | "build_object", _) => {
                let function =
                    if action == "build_array" { JsonFunction::BuildArray } else { JsonFunction::BuildObject };
                let parts: Vec<_> = arguments.iter().map(|value| self.as_json(value)).collect::<Result<_>>()?;
                Typed::call(Function::Json(function), parts, Type::Json)
            }
            _ => return Ok(None),
        };
        self.cast(made, &ty).map(Some)
    }

    fn as_json(&mut self, value: &Typed) -> Result<Typed> {
        match self.resolve(value.clone(), &Type::Text)? {
            value if value.ty.is_document() => self.cast(value, &Type::Json),
            value if matches!(value.ty, Type::Catalog(_)) => {
                self.cast(value, &Type::Text).and_then(|it| self.as_json(&it))
            }
            value => {
                Ok(Typed::call(Function::Json(JsonFunction::From(self.context.zone.clone())), [value], Type::Json))
            }
        }
    }

    /// A parameter that was described as a document has its value as text.
    fn document(&mut self, value: Typed, ty: &Type) -> Result<Typed> {
        let may_be_parameter = value.ty == Type::Text && value.literal().is_some() && !self.parameter_types.is_empty();
        if may_be_parameter { self.cast(value, ty) } else { Ok(value) }
    }
}

fn as_text(value: Typed) -> Typed {
    Typed::call(Function::Json(JsonFunction::Text), [value], Type::Text)
}
