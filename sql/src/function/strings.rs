//! Building, quoting and encoding text.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray};
use arrow::datatypes::Int64Type;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use icepilot_types::{QueryError, SqlState, Type, Zone, parse_text};

use super::Call;
use super::keywords::needs_quotes;
use super::rows::{Row, Rows, Value, Values, check_growth};
use crate::error::unsupported;

const BASE64_LINE_BYTES: usize = 57;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TextFunction {
    /// Only ASCII letters and digits make words, as in the C collation.
    Initcap,
    /// Of texts, like `Format`.
    ConcatWs,
    Format,
    Ascii,
    Chr,
    /// Of a `bytea` and the name of an encoding.
    Encode,
    Decode,
    Sha256,
    /// Of an `integer` or a `bigint`, in two's complement.
    ToHex,
    QuoteIdent,
    QuoteLiteral,
    /// The bytes of a text.
    ToUtf8,
    FromUtf8,
}

pub(super) fn evaluate(function: TextFunction, call: &Call, arguments: &[ArrayRef]) -> Values {
    use TextFunction as F;
    let rows = Rows::strict(arguments);
    match function {
        F::Initcap => rows.texts(|row| Ok(Some(initcap(row.text(0))))),
        F::ConcatWs => Rows::requiring(1, arguments).texts(|row| {
            check_growth("concat_ws", row.text(0).len() * (arguments.len() - 1))?;
            Ok(Some(row.texts_from(1).flatten().collect::<Vec<_>>().join(row.text(0))))
        }),
        F::Format => {
            Rows::requiring(1, arguments).texts(|row| format(row.text(0), &row.texts_from(1).collect::<Vec<_>>()))
        }
        F::Ascii => rows.integers(|row| Ok(Some(row.text(0).chars().next().map_or(0, |first| first as i32)))),
        F::Chr => rows.texts(|row| chr(row.integer(0))),
        F::Encode => rows.texts(|row| encode(row.bytes(0), row.text(1))),
        F::Decode => binaries(rows, |row| decode(row.text(0), row.text(1))),
        F::Sha256 => {
            binaries(rows, |row| Ok(Some(ring::digest::digest(&ring::digest::SHA256, row.bytes(0)).as_ref().to_vec())))
        }
        F::ToHex if call.parameters[0] == Type::Int4 => rows.texts(|row| Ok(Some(format!("{:x}", row.integer(0))))),
        F::ToHex => rows.texts(|row| Ok(Some(format!("{:x}", row.get::<Int64Type>(0))))),
        F::QuoteIdent => rows.texts(|row| Ok(Some(quote_ident(row.text(0))))),
        F::QuoteLiteral => rows.texts(|row| Ok(Some(quote_literal(row.text(0))))),
        F::ToUtf8 => binaries(rows, |row| Ok(Some(row.text(0).into()))),
        F::FromUtf8 => rows.texts(|row| match std::str::from_utf8(row.bytes(0)) {
            Ok(text) if !text.contains('\0') => Ok(Some(text)),
            _ => Err(SqlState::CharacterNotInRepertoire.error("invalid byte sequence for encoding \"UTF8\"")),
        }),
    }
}

fn binaries<'a>(rows: Rows<'a>, compute: impl FnMut(Row<'a>) -> Value<Vec<u8>>) -> Values {
    Ok(Arc::new(BinaryArray::from_iter(rows.map(compute).collect::<Result<Vec<_>, _>>()?)))
}

fn initcap(text: &str) -> String {
    let before = [' '].into_iter().chain(text.chars());
    let cased = |(character, before): (char, char)| {
        if before.is_ascii_alphanumeric() { character.to_ascii_lowercase() } else { character.to_ascii_uppercase() }
    };
    text.chars().zip(before).map(cased).collect()
}

fn chr(code: i32) -> Value<String> {
    match u32::try_from(code).map(char::from_u32) {
        Err(_) => Err(invalid("character number must be positive")),
        Ok(Some('\0') | None) => {
            Err(SqlState::ProgramLimitExceeded.error(format!("character {code} is not permitted")))
        }
        Ok(Some(character)) => Ok(Some(character.into())),
    }
}

/// A specifier is `%[position$][-][width]type`.
fn format(template: &str, values: &[Option<&str>]) -> Value<String> {
    let given_bytes = template.len() + values.iter().flatten().map(|value| value.len()).sum::<usize>();
    let (mut text, mut rest, mut next) = (String::new(), template, 0);
    while let Some((before, after)) = rest.split_once('%') {
        text += before;
        if let Some(after) = after.strip_prefix('%') {
            text.push('%');
            rest = after;
            continue;
        }
        let end = after.find(|character| !matches!(character, '0'..='9' | '$' | '-'));
        let (options, kind) = after.split_at(end.ok_or_else(|| invalid("unterminated format() type specifier"))?);
        let number = |digits: &str| digits.parse::<usize>().map_err(|_| invalid("invalid format() specifier"));
        let (position, options) =
            options.split_once('$').map_or((Ok(next + 1), options), |(at, rest)| (number(at), rest));
        next = position?;
        let width = match options.trim_start_matches('-') {
            "" => 0,
            digits => number(digits)?,
        };
        check_growth("format", width)?;
        let value = next.checked_sub(1).and_then(|index| values.get(index));
        let written = match (kind.chars().next(), *value.ok_or_else(|| invalid("too few arguments for format()"))?) {
            (Some('s'), value) => value.unwrap_or_default().to_owned(),
            (Some('L'), value) => value.map_or("NULL".into(), quote_literal),
            (Some('I'), Some(name)) => quote_ident(name),
            (Some('I'), None) => {
                return Err(SqlState::NullValueNotAllowed.error("NULL cannot be formatted as an identifier"));
            }
            (Some('*'), _) => return Err(unsupported("a width from an argument of format()")),
            _ => return Err(invalid("unrecognized format() type specifier")),
        };
        let padding = " ".repeat(width.saturating_sub(written.chars().count()));
        text.extend(if options.starts_with('-') { [written, padding] } else { [padding, written] });
        check_growth("format", text.len().saturating_sub(given_bytes))?;
        rest = &kind[1..];
    }
    Ok(Some(text + rest))
}

pub(crate) fn quote_ident(name: &str) -> String {
    let is_plain = name.starts_with(|first| matches!(first, 'a'..='z' | '_'))
        && name.chars().all(|character| matches!(character, 'a'..='z' | '0'..='9' | '_'))
        && !needs_quotes(name);
    if is_plain { name.into() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

fn quote_literal(text: &str) -> String {
    format!("{}'{}'", if text.contains('\\') { "E" } else { "" }, text.replace('\\', r"\\").replace('\'', "''"))
}

fn encode(bytes: &[u8], encoding: &str) -> Value<String> {
    let line = |bytes: &[u8]| STANDARD.encode(bytes) + if bytes.len() == BASE64_LINE_BYTES { "\n" } else { "" };
    let escaped = |&byte: &u8| match byte {
        0 | 128.. => format!("\\{byte:03o}"),
        b'\\' => r"\\".into(),
        _ => char::from(byte).into(),
    };
    Ok(Some(match encoding.to_ascii_lowercase().as_str() {
        "hex" => hex::encode(bytes),
        "base64" => bytes.chunks(BASE64_LINE_BYTES).map(line).collect(),
        "escape" => bytes.iter().map(escaped).collect(),
        _ => return Err(invalid(format!("unrecognized encoding: \"{encoding}\""))),
    }))
}

fn decode(text: &str, encoding: &str) -> Value<Vec<u8>> {
    let as_bytea = |text: &str| {
        let value = [parse_text(text, &Type::Bytea, &Zone::default())?];
        Rows::strict(&value).map(|row| Ok(Some(row.bytes(0).to_vec()))).next().unwrap_or(Ok(None))
    };
    match encoding.to_ascii_lowercase().as_str() {
        "hex" => as_bytea(&format!("\\x{text}")),
        "base64" => STANDARD
            .decode(text.replace([' ', '\t', '\n', '\r'], ""))
            .map(Some)
            .map_err(|_| invalid("invalid base64 sequence")),
        "escape" if text.starts_with("\\x") => {
            Err(SqlState::InvalidTextRepresentation.error("invalid input syntax for type bytea"))
        }
        "escape" => as_bytea(text),
        _ => Err(invalid(format!("unrecognized encoding: \"{encoding}\""))),
    }
}

fn invalid(why: impl Into<String>) -> QueryError {
    SqlState::InvalidParameterValue.error(why)
}
