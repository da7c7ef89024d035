//! What makes rows out of values: `VALUES`, `unnest` and series.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{Unnest, Values};
use icepilot_router::Ineligible;
use icepilot_types::Type;

use super::{Dialect, Renderer, Select, Sql, each, interval, no_rendering, raise, time, with};
use crate::render::raised::TOO_LONG;

const MAX_SERIES_LENGTH: i64 = 10_000_000;

impl Renderer<'_> {
    /// Spark's own `VALUES` takes only what it can fold.
    pub(super) fn computed_values(&self, values: &Values) -> Result<Select, Ineligible> {
        let branches = each(&values.values, |row| {
            let pairs: Vec<_> = row.iter().zip(values.schema.fields()).collect();
            let items = each(&pairs, |(value, field)| Ok(format!("{} AS {}", self.expr(value)?, field.name())))?;
            Ok(format!("SELECT {}", items.join(", ")))
        })?;
        Ok(Select::from(format!("({})", branches.join(" UNION ALL "))))
    }

    /// The lists are the last columns.
    pub(super) fn unnest(&self, unnest: &Unnest) -> Result<Select, Ineligible> {
        let mut kept = unnest.input.schema().columns();
        kept.retain(|column| !unnest.exec_columns.contains(column));
        let mut items = each(&kept, |column| self.column(column.relation.as_ref(), &column.name))?;
        let names: Vec<_> = unnest.exec_columns.iter().map(|list| list.name.as_str()).collect();
        let lists = each(&names, |list| Ok(format!("coalesce({list}, array())")))?;
        items.push(format!("inline(arrays_zip({})) AS ({})", lists.join(", "), names.join(", ")));
        Ok(Select { items: Some(items), ..self.rows_of(&unnest.input)? }.nested())
    }

    /// A list, from a start, a stop and a step.
    pub(super) fn series(&self, series: &ScalarFunction) -> Sql {
        let declined = || no_rendering("generate_series with this step");
        let [start, stop, step] = &series.args[..] else { return Err(declined()) };
        let (start, stop) = (self.expr(start)?, self.expr(stop)?);
        Ok(match step.as_literal().ok_or_else(declined)? {
            ScalarValue::Int32(Some(step)) if *step != 0 => sequence(&start, &stop, (*step).into(), "int"),
            ScalarValue::Int64(Some(step)) if *step != 0 => sequence(&start, &stop, *step, "bigint"),
            step => {
                let step = interval::fixed_micros(step).filter(|step| *step != 0).ok_or_else(declined)?;
                let instants = sequence(&time::micros(&start), &time::micros(&stop), step, "bigint");
                let ty = series.func.return_type(&[]).ok().as_ref().and_then(Type::from_arrow).ok_or_else(declined)?;
                self.cast(&format!("transform({instants}, micros -> {})", time::from_micros("micros")), &ty)?
            }
        })
    }
}

fn sequence(start: &str, stop: &str, step: i64, ty: &str) -> String {
    with("bounds", [start, stop], |[start, stop]| {
        format!(
            "CASE WHEN {start} {} {stop} THEN array() \
             WHEN (CAST({stop} AS double) - {start}) / {step} >= {MAX_SERIES_LENGTH} THEN {} \
             ELSE sequence({start}, {stop}, CAST({step} AS {ty})) END",
            if step > 0 { '>' } else { '<' },
            raise(TOO_LONG),
        )
    })
}
