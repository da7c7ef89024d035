//! Cutting, building and encoding text.

use datafusion::common::ScalarValue;
use icepilot_sql::{Call, TextFunction};
use icepilot_types::Type;

use super::{Arguments, checked, given, quoted, with};
use crate::render::raised::NEGATIVE_LENGTH;

const LOWERCASE: &str = "abcdefghijklmnopqrstuvwxyz";
const UPPERCASE: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZ";

pub(super) fn render(function: TextFunction, call: &Call, arguments: &Arguments) -> Option<String> {
    use TextFunction as F;
    let [a, ..] = arguments.first();
    Some(match function {
        F::Initcap => {
            let runs = format!("regexp_extract_all({a}, '[a-zA-Z0-9]+|[^a-zA-Z0-9]+', 0)");
            let cased = format!("{} || {}", upper("left(run, 1)"), lower("substring(run, 2)"));
            format!("array_join(transform({runs}, run -> {cased}), '')")
        }
        F::ConcatWs => format!("concat_ws({})", arguments.sql.join(", ")),
        F::Ascii => format!("ascii({a})"),
        F::Encode if arguments.text(1) == Some("hex") => format!("lower(hex({a}))"),
        F::Encode if arguments.text(1) == Some("base64") => {
            // A line ends after 57 bytes, and one that ends in padding has fewer.
            format!(r"regexp_replace(translate(base64({a}), '\r\n', ''), '[^=]{{76}}', '$0\n')")
        }
        F::Sha256 => format!("unhex(sha2({a}, 256))"),
        F::ToHex if call.parameters[0] == Type::Int4 => format!("lower(right(hex({a}), 8))"),
        F::ToHex => format!("lower(hex({a}))"),
        F::ToUtf8 => a.into(),
        F::QuoteLiteral => with("text", [a], |[text]| {
            let doubled = format!("regexp_replace({text}, {}, '$0$0')", quoted(r"['\\]"));
            format!(r"if(contains({text}, '\\'), 'E', '') || '\'' || {doubled} || '\''")
        }),
        F::Format | F::Chr | F::Encode | F::Decode | F::QuoteIdent | F::FromUtf8 => return None,
    })
}

/// Of ASCII letters only.
pub(super) fn lower(text: &str) -> String {
    format!("translate({text}, '{UPPERCASE}', '{LOWERCASE}')")
}

pub(super) fn upper(text: &str) -> String {
    format!("translate({text}, '{LOWERCASE}', '{UPPERCASE}')")
}

/// To Spark a negative start counts from the end.
pub(super) fn substring(arguments: &Arguments) -> String {
    let [text, start, length, _] = arguments.first();
    let is_positive = |at: usize| matches!(arguments.exprs[at].as_literal(), Some(ScalarValue::Int32(Some(1..))));
    if (1..arguments.sql.len()).all(is_positive) {
        return format!("substring({})", arguments.sql.join(", "));
    }
    if length.is_empty() {
        return with("cut", [start], |[start]| format!("substring({text}, if({start} < 1, 1, {start}))"));
    }
    with("cut", [text, start, length], |[text, start, length]| {
        let kept = format!("int(greatest({length} + (least({start}, 1) - 1L), 0))");
        let part = format!("substring({text}, greatest({start}, 1), {kept})");
        given([text, start, length], &checked(&format!("{length} < 0"), NEGATIVE_LENGTH, &part))
    })
}
