//! Building and encoding text.

use icepilot_sql::{Call, TextFunction};
use icepilot_types::Type;

use super::{Arguments, strict};

pub(super) fn render(function: TextFunction, call: &Call, arguments: &Arguments) -> Option<String> {
    use TextFunction as F;
    let [a, ..] = arguments.first();
    Some(match function {
        F::Initcap => {
            let runs = format!("regexp_extract_all({a}, '[a-zA-Z0-9]+|[^a-zA-Z0-9]+')");
            let cased = "if(regexp_matches(run, '^[a-zA-Z0-9]'), upper(run[1]) || lower(run[2:]), run)";
            format!("array_to_string(list_transform({runs}, lambda run: {cased}), '')")
        }
        F::ConcatWs if arguments.sql.len() > 1 => {
            strict(&arguments.sql[..1], &format!("concat_ws({})", arguments.sql.join(", ")))
        }
        F::Ascii => format!("ascii({a})"),
        F::Encode if arguments.text(1) == Some("hex") => format!("lower(hex({a}))"),
        F::Encode if arguments.text(1) == Some("base64") => {
            // A line ends after 57 bytes, and one that ends in padding has fewer.
            format!("regexp_replace(to_base64({a}), '([^=]{{76}})', '\\1' || chr(10), 'g')")
        }
        F::Sha256 => format!("unhex(sha256({a}))"),
        F::ToHex if call.parameters[0] == Type::Int4 => format!("lower(right(to_hex({a}), 8))"),
        F::ToHex => format!("lower(to_hex({a}))"),
        F::ToUtf8 => format!("encode({a})"),
        F::ConcatWs | F::Format | F::Chr | F::Encode | F::Decode | F::QuoteIdent | F::QuoteLiteral | F::FromUtf8 => {
            return None;
        }
    })
}
