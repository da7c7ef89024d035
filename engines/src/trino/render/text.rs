//! Cutting, building and encoding text.

use icepilot_sql::{Call, JsonFunction, TextFunction};
use icepilot_types::Type;

use super::literal::{array, cast};
use super::{Arguments, bind, checked, fail, given};
use crate::render::raised::{NEGATIVE_LENGTH, TOO_LONG, ZERO_POSITION};
use crate::trino::errors::UNFAITHFUL;

const LOWERCASE: &str = "abcdefghijklmnopqrstuvwxyz";
const UPPERCASE: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZ";

pub(super) fn lower(text: &str) -> String {
    ascii_case(text, "lower", UPPERCASE, LOWERCASE)
}

pub(super) fn upper(text: &str) -> String {
    ascii_case(text, "upper", LOWERCASE, UPPERCASE)
}

/// Its own function is faster, but right only for text that is all ASCII.
fn ascii_case(text: &str, function: &str, from: &str, to: &str) -> String {
    bind("cased", [text], |[text]| {
        format!("if(length({text}) = length(to_utf8({text})), {function}({text}), translate({text}, '{from}', '{to}'))")
    })
}

/// To Trino, a start before the text counts from its end.
pub(super) fn substring(arguments: &Arguments) -> String {
    let [text, start, length, _] = arguments.first();
    if length.is_empty() {
        return format!("substr({text}, greatest({start}, 1))");
    }
    bind("cut", [text, start, length], |[text, start, length]| {
        let part = format!("substr({text}, greatest({start}, 1), CAST({length} AS bigint) + least({start}, 1) - 1)");
        checked(&format!("{length} < 0 AND {text} IS NOT NULL AND {start} IS NOT NULL"), NEGATIVE_LENGTH, &part)
    })
}

pub(super) fn right(text: &str, count: &str) -> String {
    bind("cut", [text, count], |[text, count]| {
        format!("substr({text}, 1 + if({count} < 0, -CAST({count} AS bigint), greatest(length({text}) - {count}, 0)))")
    })
}

pub(super) fn trim(side: &str, arguments: &Arguments) -> String {
    format!("trim({side} {} FROM {})", arguments.sql.get(1).map_or("' '", String::as_str), arguments.sql[0])
}

pub(super) fn split_part(text: &str, delimiter: &str, position: &str) -> String {
    bind("cut", [text, delimiter, position], |values @ [text, delimiter, position]| {
        let parts = format!("if({delimiter} = '', ARRAY[{text}], split({text}, {delimiter}))");
        let part = format!("coalesce(element_at({parts}, {position}), '')");
        given(&values, &checked(&format!("{position} = 0"), ZERO_POSITION, &part))
    })
}

pub(super) fn replace(text: &str, from: &str, to: &str) -> String {
    bind("changed", [text, from, to], |[text, from, to]| {
        format!("if({from} = '' AND {to} IS NOT NULL, {text}, replace({text}, {from}, {to}))")
    })
}

pub(super) fn repeat(text: &str, times: &str) -> String {
    bind("padded", [text, times], |[text, times]| {
        let repeated = format!("rpad('', length({text}) * greatest({times}, 0), if({text} = '', ' ', {text}))");
        checked(&format!("length(to_utf8({text})) * (CAST({times} AS bigint) - 1) > 200000"), TOO_LONG, &repeated)
    })
}

pub(super) fn pad(function: &str, text: &str, length: &str, fill: &str) -> String {
    bind("padded", [text, length, fill], |values @ [text, length, fill]| {
        let padded = format!("{function}({text}, greatest({length}, 0), {fill})");
        let padded = format!("if({fill} = '', substr({text}, 1, {length}), {padded})");
        given(&values, &checked(&format!("{length} > 10000"), TOO_LONG, &padded))
    })
}

pub(super) fn render(function: TextFunction, call: &Call, arguments: &Arguments) -> Option<String> {
    use TextFunction as F;
    let [a, ..] = arguments.first();
    Some(match function {
        F::Initcap => {
            format!("regexp_replace({a}, '([a-zA-Z0-9])([a-zA-Z0-9]*)', word -> upper(word[1]) || lower(word[2]))")
        }
        F::ConcatWs if arguments.sql.len() > 1 => {
            format!("array_join(filter({}, part -> part IS NOT NULL), {a})", array(&arguments.sql[1..]))
        }
        F::Ascii => bind("cut", [a], |[a]| format!("if({a} = '', 0, codepoint(CAST({a} AS varchar(1))))")),
        F::Chr => bind("code", [a], |[code]| {
            let is_bad = format!("{code} NOT BETWEEN 1 AND 1114111 OR {code} BETWEEN 55296 AND 57343");
            format!("if({is_bad}, {}, chr({code}))", fail(UNFAITHFUL))
        }),
        F::Encode if arguments.text(1) == Some("hex") => format!("lower(to_hex({a}))"),
        // A line ends after 57 bytes, and one that ends in padding has fewer.
        F::Encode if arguments.text(1) == Some("base64") => {
            format!("regexp_replace(to_base64({a}), '[^=]{{76}}', '$0' || chr(10))")
        }
        F::Sha256 => format!("sha256({a})"),
        F::ToHex => {
            let bits = if call.parameters[0] == Type::Int4 { 32 } else { 64 };
            format!("regexp_replace(lower(to_hex(to_big_endian_{bits}({a}))), '^0+(?=.)')")
        }
        F::QuoteLiteral => bind("changed", [a], |[a]| {
            format!(r"if(strpos({a}, '\') > 0, 'E''', '''') || regexp_replace({a}, '[\\'']', '$0$0') || ''''")
        }),
        F::ToUtf8 => format!("to_utf8({a})"),
        F::ConcatWs | F::Format | F::Encode | F::Decode | F::QuoteIdent | F::FromUtf8 => return None,
    })
}

/// Only writing it: Trino's parser reorders members and respells numbers.
pub(super) fn json(function: &JsonFunction, call: &Call, arguments: &Arguments) -> Option<String> {
    use JsonFunction as F;
    let [a, ..] = arguments.first();
    let or_null = |value: &String| format!("coalesce({value}, 'null')");
    let enclosed = |open: char, parts: Vec<String>, close: char| {
        format!("'{open}' || array_join({}, ', ') || '{close}'", cast(&array(&parts), &Type::array_of(Type::Text)))
    };
    Some(match (function, call.parameters.first()?) {
        (F::From(_), Type::Bool | Type::Int2 | Type::Int4 | Type::Int8 | Type::Numeric(_)) => a.into(),
        (F::From(_), Type::Text) => {
            let named = r#"element_at(map(ARRAY[8, 9, 10, 12, 13, 34, 92], split('b t n f r " \', ' ')), code)"#;
            let escape = format!(r"'\' || coalesce({named}, format('u%04x', code))");
            let escape = super::named("codepoint(CAST(found[1] AS varchar(1)))", "code", &escape);
            format!(r#"'"' || regexp_replace({a}, '([\x00-\x1f"\\])', found -> {escape}) || '"'"#)
        }
        (F::BuildArray, _) => enclosed('[', arguments.sql.iter().map(or_null).collect(), ']'),
        (F::BuildObject, _) => {
            let member = |at: usize| {
                arguments.text(at).filter(|key| key.starts_with('"'))?;
                Some(format!("{} || ' : ' || {}", arguments.sql[at], or_null(arguments.sql.get(at + 1)?)))
            };
            enclosed('{', (0..arguments.sql.len()).step_by(2).map(member).collect::<Option<_>>()?, '}')
        }
        (F::From(_) | F::Member | F::Path | F::Text | F::Contains | F::Equals, _) => return None,
        (F::HasAny | F::HasAll | F::TypeOf | F::ArrayLength, _) => return None,
    })
}
