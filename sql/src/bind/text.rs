//! The functions that build, quote and encode text.

use icepilot_types::Type;

use super::typed::Typed;
use super::{Binder, Result};
use crate::{Function, TextFunction};

impl Binder<'_> {
    pub(super) fn text_function(&mut self, name: &str, arguments: &[Typed]) -> Result<Option<Typed>> {
        use TextFunction as F;
        use Type::{Bytea, Int4, Int8, Text};
        let is_utf8 =
            |name: &Typed| name.as_text().is_some_and(|name| name.replace('-', "").eq_ignore_ascii_case("utf8"));
        let (function, parameters, result): (_, &[Type], _) = match (name, arguments) {
            ("initcap", _) => (F::Initcap, &[Text], Text),
            ("ascii", _) => (F::Ascii, &[Text], Int4),
            ("chr", _) => (F::Chr, &[Int4], Text),
            ("encode", _) => (F::Encode, &[Bytea, Text], Text),
            ("decode", _) => (F::Decode, &[Text, Text], Bytea),
            ("sha256", _) => (F::Sha256, &[Bytea], Bytea),
            ("to_hex", [Typed { ty: Int4, .. }]) => (F::ToHex, &[Int4], Text),
            ("to_hex", [Typed { ty: Int8, .. }]) => (F::ToHex, &[Int8], Text),
            ("quote_ident", _) => (F::QuoteIdent, &[Text], Text),
            ("convert_to", [text, encoding]) if is_utf8(encoding) => {
                return self.overload(Function::Text(F::ToUtf8), std::slice::from_ref(text), &[Text], Bytea);
            }
            ("convert_from", [bytes, encoding]) if is_utf8(encoding) => {
                return self.overload(Function::Text(F::FromUtf8), std::slice::from_ref(bytes), &[Bytea], Text);
            }
            ("quote_literal", [value]) => {
                return Ok(Some(Typed::call(
                    Function::Text(F::QuoteLiteral),
                    [self.cast(value.clone(), &Text)?],
                    Text,
                )));
            }
            ("quote_nullable", [_]) => {
                let quoted = self.function("quote_literal", arguments.to_vec())?;
                return self.function("coalesce", vec![quoted, Typed::text("NULL")]).map(Some);
            }
            ("bit_length", [_]) => {
                let bytes = self.function("octet_length", arguments.to_vec())?;
                return self.calculate(Function::Multiply, bytes, Typed::integer(8));
            }
            ("concat_ws" | "format", [first, values @ ..])
                if first.ty == Text && (name == "format" || !values.is_empty()) =>
            {
                let texts: Vec<_> = arguments.iter().map(|value| self.printed(value.clone())).collect::<Result<_>>()?;
                return Ok(Some(Typed::call(
                    Function::Text(if name == "format" { F::Format } else { F::ConcatWs }),
                    texts,
                    Text,
                )));
            }
            ("overlay", [text, placed, start]) => {
                let placed = self.resolve(placed.clone(), &Text)?;
                let again = self.copy(&placed)?;
                let length = self.function("length", vec![again])?;
                return self.text_function(name, &[text.clone(), placed, start.clone(), length]);
            }
            ("overlay", _) => {
                return self
                    .converted(arguments, &[Text, Text, Int4, Int4])?
                    .map(|parts| self.overlay(&parts))
                    .transpose();
            }
            _ => return Ok(None),
        };
        self.overload(Function::Text(function), arguments, parameters, result)
    }

    /// A value as a client would get it, which unlike a cast writes booleans as `t` and `f`.
    pub(super) fn printed(&mut self, value: Typed) -> Result<Typed> {
        let is_boolean = value.ty == Type::Bool;
        let text = self.cast(value, &Type::Text)?;
        if is_boolean { self.function("left", vec![text, Typed::integer(1)]) } else { Ok(text) }
    }

    /// Of a text, what is placed in it, a start and a length.
    fn overlay(&mut self, parts: &[Typed]) -> Result<Typed> {
        let kept = Typed::call(Function::Subtract, [self.copy(&parts[2])?, Typed::integer(1)], Type::Int4);
        let resumed = Typed::call(Function::Add, [parts[2].clone(), parts[3].clone()], Type::Int4);
        let before = Typed::call(Function::Substring, [self.copy(&parts[0])?, Typed::integer(1), kept], Type::Text);
        let head = self.concatenate(before, parts[1].clone())?;
        self.concatenate(head, Typed::call(Function::Substring, [parts[0].clone(), resumed], Type::Text))
    }
}
