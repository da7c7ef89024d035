//! What makes rows out of values, and the form in which the result's rows travel.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, LogicalPlan, Unnest};
use icepilot_router::Ineligible;
use icepilot_types::{Numeric, Type};

use super::literal::cast;
use super::time::{MICROS_PER_DAY, from_micros, micros};
use super::{Dialect, Renderer, Select, Sql, checked, each, named, no_rendering, numeric};
use crate::render::raised::TOO_LONG;

const MAX_SERIES_LENGTH: i64 = 10_000_000;
/// Trino's `sequence` makes no more.
const MAX_SEQUENCE_LENGTH: i64 = 10_000;

impl Renderer<'_> {
    pub(super) fn unnest(&self, unnest: &Unnest) -> Result<Select, Ineligible> {
        let lists = &unnest.exec_columns;
        // It spreads an array's rows over columns, so each element is put in a row of its own.
        let arrays = each(lists, |list| Ok(format!("transform({}, element -> ROW(element))", list.name)))?;
        let elements = each(lists, |list| Ok(format!("{}_element", list.name)))?;
        let items = each(&unnest.input.schema().columns(), |column| match lists.contains(column) {
            true => Ok(format!("{0}_element AS {0}", column.name)),
            false => self.column(column.relation.as_ref(), &column.name),
        })?;
        let (input, arrays, elements) = (self.select(&unnest.input)?, arrays.join(", "), elements.join(", "));
        let from = format!("{} CROSS JOIN UNNEST({arrays}) AS elements({elements})", input.nested().from);
        Ok(Select { items: Some(items), ..Select::from(from) }.nested())
    }

    /// An array, from a start, a stop and a step.
    pub(super) fn series(&self, arguments: &[Expr]) -> Sql {
        let declined = || no_rendering("generate_series with this step");
        let [start, stop, step] = arguments else { return Err(declined()) };
        let step = match step.as_literal() {
            Some(ScalarValue::Int32(Some(step))) => i128::from(*step),
            Some(ScalarValue::Int64(Some(step))) => i128::from(*step),
            Some(ScalarValue::Decimal128(Some(step), ..)) => *step,
            Some(ScalarValue::IntervalMonthDayNano(Some(step))) if step.months == 0 => {
                i128::from(step.days) * i128::from(MICROS_PER_DAY) + i128::from(step.nanoseconds / 1000)
            }
            _ => 0,
        };
        if step == 0 {
            return Err(declined());
        }
        let (ty, whole) = (self.type_of(start)?, Type::Numeric(Numeric::with_digits(Numeric::MAX_PRECISION, 0)));
        let [start, stop] = [self.expr(start)?, self.expr(stop)?].map(|end| match ty {
            Type::Numeric(_) => numeric::unscaled(&end, 0),
            Type::Timestamp | Type::Timestamptz => cast(&micros(&cast(&end, &Type::Timestamp)), &whole),
            _ => cast(&end, &whole),
        });
        let (step, most) = (format!("decimal '{step}'"), MAX_SEQUENCE_LENGTH);
        let value = format!("(ends[1] + (chunk * {most} + place) * {step})");
        let value = match ty {
            Type::Numeric(numeric) => numeric::scaled(&value, numeric),
            Type::Timestamp | Type::Timestamptz => from_micros(&value),
            _ => value,
        };
        let chunk = format!("sequence(0, least(steps - chunk * {most}, {most} - 1))");
        let chunk = format!("transform({chunk}, place -> {})", cast(&value, &ty));
        let values = format!("flatten(transform(sequence(0, steps / {most}), chunk -> {chunk}))");
        let steps = numeric::quotient("(ends[2] - ends[1])", &step);
        let values = named(&format!("CAST({steps} AS bigint)"), "steps", &values);
        let values = checked(&format!("{steps} >= {MAX_SERIES_LENGTH}"), TOO_LONG, &values);
        let values = format!("if(sign(ends[2] - ends[1]) * sign({step}) >= 0, {values})");
        Ok(named(&format!("ROW({start}, {stop})"), "ends", &values))
    }

    /// With each map as an array of pairs. As a JSON object it would lose its order, and some keys.
    pub(super) fn for_sending(&self, plan: &LogicalPlan, select: Select) -> Result<Select, Ineligible> {
        let types: Vec<_> = plan.schema().fields().iter().map(|field| Type::from_arrow(field.data_type())).collect();
        if !types.iter().flatten().any(has_map) {
            return Ok(select);
        }
        let mut select = if select.order_by.is_none() { select.nested() } else { select };
        let names = each(&plan.schema().columns(), |column| self.column(column.relation.as_ref(), &column.name))?;
        let items = select.items.take().unwrap_or_else(|| names.clone());
        let item = |((item, name), ty): ((String, &String), &Option<Type>)| match ty {
            Some(ty) if has_map(ty) => as_pairs(item.strip_suffix(&format!(" AS {name}")).unwrap_or(&item), ty),
            _ => item,
        };
        Ok(Select { items: Some(items.into_iter().zip(&names).zip(&types).map(item).collect()), ..select })
    }
}

fn has_map(ty: &Type) -> bool {
    ty.contains(&|ty| matches!(ty, Type::Map(..)))
}

fn as_pairs(value: &str, ty: &Type) -> String {
    let row = || {
        let member = |(position, ty)| as_pairs(&format!("part[{}]", position + 1), ty);
        format!("ROW({})", ty.children().into_iter().enumerate().map(member).collect::<Vec<_>>().join(", "))
    };
    match ty {
        _ if !has_map(ty) => value.into(),
        Type::Array(element) => format!("transform({value}, part -> {})", as_pairs("part", element)),
        Type::Map(..) => format!("transform(map_entries({value}), part -> {})", row()),
        _ => named(value, "part", &format!("if(part IS NOT NULL, {})", row())),
    }
}
