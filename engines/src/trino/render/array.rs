//! Searching, joining and cutting arrays.

use datafusion::logical_expr::Operator;
use icepilot_sql::ArrayFunction;
use icepilot_types::Type;

use super::{Arguments, bind, given};

pub(super) fn render(function: ArrayFunction, types: &[Type], arguments: &Arguments) -> Option<String> {
    use ArrayFunction as F;
    let [a, b, c, _] = arguments.first();
    let third = if c.is_empty() { "CAST(NULL AS varchar)" } else { c };
    let of_two = |body: &dyn Fn(&str, &str) -> String| bind("arrays", [a, b], |[a, b]| body(a, b));
    let is_found = |a: &str| format!("wanted IS NOT NULL AND any_match({a}, held -> held IS NOT DISTINCT FROM wanted)");
    Some(match function {
        F::Contains => of_two(&|a, b| given(&[a], &format!("all_match({b}, wanted -> {})", is_found(a)))),
        F::Overlaps => of_two(&|a, b| given(&[a], &format!("any_match({b}, wanted -> {})", is_found(a)))),
        F::Concat => of_two(&|a, b| format!("coalesce(concat({a}, {b}), {a}, {b})")),
        F::Slice => bind("arrays", [a, b, c], |[a, first, last]| {
            let first = format!("greatest(CAST({first} AS bigint), 1)");
            format!("slice({a}, {first}, greatest({last} - {first} + 1, 0))")
        }),
        F::Position => of_two(&|a, b| {
            format!("nullif(array_position(transform({a}, held -> held IS NOT DISTINCT FROM {b}), true), 0)")
        }),
        F::Remove => of_two(&|a, b| format!("filter({a}, held -> held IS DISTINCT FROM {b})")),
        F::Any(_) if types[1].is_nested() => return None,
        F::Any(operator) => any(a, operator, b),
        // Its own leaves a separator behind where it skips a NULL.
        F::Join => bind("arrays", [a, b, third], |[a, separator, filler]| {
            let texts = format!("filter(transform({a}, held -> coalesce(held, {filler})), held -> held IS NOT NULL)");
            format!("array_join({texts}, {separator})")
        }),
        F::Split => bind("arrays", [a, b, third], |[text, delimiter, null]| {
            let parts = format!(
                "CASE WHEN {text} = '' THEN ARRAY[] WHEN {delimiter} = '' THEN ARRAY[{text}] \
                 WHEN {delimiter} IS NULL THEN regexp_extract_all({text}, '(?s).') ELSE split({text}, {delimiter}) END"
            );
            given(&[text], &format!("transform({parts}, held -> nullif(held, {null}))"))
        }),
    })
}

/// `value operator ANY (array)`, for plain elements.
pub(super) fn any(array: &str, operator: Operator, value: &str) -> String {
    bind("arrays", [array, value], |[array, value]| format!("any_match({array}, held -> {value} {operator} held)"))
}
