//! Searching, joining and cutting arrays.

use icepilot_sql::ArrayFunction;

use super::{Arguments, given, quoted, with};

pub(super) fn render(function: ArrayFunction, arguments: &Arguments) -> String {
    use ArrayFunction as F;
    let [a, b, c, _] = arguments.first();
    let c = if c.is_empty() { "string(NULL)" } else { c };
    with("arrays", [a, b, c], |[a, b, c]| match function {
        F::Contains => given([a], &format!("forall({b}, held -> array_contains({a}, held) <=> true)")),
        F::Overlaps => given([a], &format!("exists({b}, held -> array_contains({a}, held) <=> true)")),
        F::Concat => format!("coalesce(concat({a}, {b}), {a}, {b})"),
        F::Slice => given([b, c], &format!("filter({a}, (held, place) -> place + 1 >= {b} AND place < {c})")),
        F::Position => format!("nullif(array_position(transform({a}, held -> held <=> {b}), true), 0)"),
        F::Remove => format!("filter({a}, held -> NOT held <=> {b})"),
        F::Any(operator) => format!("exists({a}, held -> {b} {operator} held)"),
        F::Join => format!("array_join(transform({a}, held -> coalesce(held, {c})), {b})"),
        F::Split => {
            let separator = format!("regexp_replace({b}, '[^a-zA-Z0-9]', {})", quoted(r"\\$0"));
            let parts = format!(
                "CASE WHEN {a} = '' THEN array() WHEN {b} IS NULL THEN regexp_extract_all({a}, '(?s).', 0) \
                 WHEN {b} = '' THEN array({a}) ELSE split({a}, {separator}) END"
            );
            given([a], &format!("transform({parts}, held -> if(held = {c}, NULL, held))"))
        }
    })
}
