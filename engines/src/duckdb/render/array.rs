//! Searching, joining and cutting arrays.

use icepilot_sql::ArrayFunction;

use super::{Arguments, strict};

pub(super) fn render(function: ArrayFunction, arguments: &Arguments) -> Option<String> {
    use ArrayFunction as F;
    let ([a, b, c, _], count) = (arguments.first(), arguments.sql.len());
    // A lambda can hold no subquery, so the value travels beside each element.
    let paired = |value: &str| format!("list_zip({a}, list_resize([{value}], len({a}), {value}))");
    Some(match function {
        F::Contains => strict(&arguments.sql, &format!("list_has_all({a}, {b}) AND len({b}) = list_count({b})")),
        F::Overlaps => format!("list_has_any({a}, {b})"),
        F::Concat => format!("CASE WHEN {a} IS NOT NULL OR {b} IS NOT NULL THEN list_concat({a}, {b}) END"),
        F::Slice => strict(&arguments.sql, &format!("list_slice({a}, greatest({b}, 1), greatest({c}, 0))")),
        F::Position => format!("list_position({a}, {b})"),
        F::Remove => {
            let kept = format!("list_filter({}, lambda pair: pair[1] IS DISTINCT FROM pair[2])", paired(b));
            strict(&arguments.sql[..1], &format!("list_transform({kept}, lambda pair: pair[1])"))
        }
        F::Any(operator) => {
            let verdicts = format!("list_transform({}, lambda pair: pair[2] {operator} pair[1])", paired(b));
            let is_known = format!("len({a}) = 0 OR {b} IS NOT NULL AND len({a}) = list_count({a})");
            format!("CASE WHEN list_contains({verdicts}, true) THEN true WHEN {is_known} THEN false END")
        }
        F::Join => {
            // Its own takes only a constant separator.
            arguments.text(1)?;
            let filled = format!("list_transform({}, lambda pair: coalesce(pair[1], pair[2]))", paired(c));
            let texts = if count > 2 { filled.as_str() } else { a };
            strict(&arguments.sql[..1], &format!("coalesce(list_aggregate({texts}, 'string_agg', {b}), '')"))
        }
        F::Split if count == 2 => format!(
            "CASE WHEN {a} = '' THEN [] WHEN {a} IS NULL THEN NULL WHEN {b} = '' THEN [{a}] \
             ELSE string_split({a}, coalesce({b}, '')) END"
        ),
        F::Split => return None,
    })
}
