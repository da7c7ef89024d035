//! What makes rows out of values: `unnest`, series and recursion.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, RecursiveQuery, Unnest};
use icepilot_types::Type;

use super::literal::cast;
use super::{Dialect, Renderer, Sql, checked, each, no_rendering};
use crate::render::raised::TOO_LONG;

const MAX_SERIES_LENGTH: i64 = 10_000_000;

impl Renderer<'_> {
    /// A select list.
    pub(super) fn unnest(&self, unnest: &Unnest) -> Sql {
        let lists = each(&unnest.exec_columns, |list| Ok(format!("unnest({0}) AS {0}", list.name)))?;
        Ok(format!("* REPLACE ({})", lists.join(", ")))
    }

    /// An item for a `FROM`.
    pub(super) fn recursive(&self, query: &RecursiveQuery) -> Sql {
        let (name, fields) = (&query.name, query.static_term.schema().fields());
        let columns = each(fields, |field| Ok(format!("{name}_{}", field.name())))?;
        let items = each(fields, |field| Ok(format!("{name}_{0} AS {0}", field.name())))?;
        Ok(format!(
            "(WITH RECURSIVE {name}({}) AS (SELECT * FROM ({}) UNION{} SELECT * FROM ({})) SELECT {} FROM {name})",
            columns.join(", "),
            self.query(&query.static_term)?,
            if query.is_distinct { "" } else { " ALL" },
            self.query(&query.recursive_term)?,
            items.join(", "),
        ))
    }

    /// A list, from a start, a stop and a step.
    pub(super) fn series(&self, arguments: &[Expr]) -> Sql {
        let declined = || no_rendering("generate_series with this step");
        let [start, stop, step] = &each(arguments, |argument| self.expr(argument))?[..] else { return Err(declined()) };
        let count = |at: &dyn Fn(&str) -> String| format!("({} - {}) / {}", at(stop), at(start), at(step));
        let of_integers = || count(&|value| format!("CAST({value} AS hugeint)"));
        let series = format!("generate_series({start}, {stop}, {step})");
        let (count, series) = match arguments[2].as_literal() {
            Some(ScalarValue::Int32(Some(step))) if *step != 0 => {
                (of_integers(), cast(&series, &Type::array_of(Type::Int4)))
            }
            Some(ScalarValue::Int64(Some(step))) if *step != 0 => (of_integers(), series),
            Some(ScalarValue::IntervalMonthDayNano(Some(step)))
                if has_one_sign([step.months.into(), step.days.into(), step.nanoseconds]) =>
            {
                (count(&|value| format!("epoch_us({value})")), series)
            }
            _ => return Err(declined()),
        };
        Ok(format!("({})", checked(&format!("{count} >= {MAX_SERIES_LENGTH}"), TOO_LONG, &series)))
    }
}

fn has_one_sign(parts: [i64; 3]) -> bool {
    parts.iter().any(|part| *part > 0) != parts.iter().any(|part| *part < 0)
}
