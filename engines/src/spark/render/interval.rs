//! Intervals, as structs of months, days and microseconds. Spark's own can't be taken apart without loss.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, IntervalMonthDayNanoArray, RecordBatch};
use arrow::datatypes::{DataType, Int32Type, Int64Type, IntervalMonthDayNano, Schema};
use datafusion::common::ScalarValue;
use icepilot_sql::{DateField, TimeFunction};
use icepilot_types::{QueryError, SqlState};

use super::time::{MICROS_PER_DAY, from_micros, micros};
use super::{Arguments, checked, given, raise, with};
use crate::render::raised::{DIVISION_BY_ZERO, TIME_OUT_OF_RANGE};

/// Gives those of a result's `columns` that are intervals their own type.
pub(crate) fn with_intervals(batch: RecordBatch, columns: &Schema) -> Result<RecordBatch, QueryError> {
    let misfit = || SqlState::InternalError.error("Spark sent other columns than it was asked for");
    if batch.num_columns() < columns.fields().len() {
        return Err(misfit());
    }
    let mut arrays = Vec::new();
    for (values, column) in batch.columns().iter().zip(columns.fields()) {
        let is_interval = matches!(column.data_type(), DataType::Interval(_));
        arrays.push((column.name(), if is_interval { packed(values).ok_or_else(misfit)?? } else { values.clone() }));
    }
    if arrays.is_empty() { Ok(batch) } else { RecordBatch::try_from_iter(arrays).map_err(|_| misfit()) }
}

fn packed(values: &ArrayRef) -> Option<Result<ArrayRef, QueryError>> {
    let [months, days, micros] = values.as_struct_opt()?.columns() else { return None };
    let (months, days) = (months.as_primitive_opt::<Int32Type>()?, days.as_primitive_opt::<Int32Type>()?);
    let micros = micros.as_primitive_opt::<Int64Type>()?;
    let interval = |row| {
        let nanos = micros.value(row).checked_mul(1000).ok_or_else(|| TIME_OUT_OF_RANGE.error())?;
        Ok(IntervalMonthDayNano::new(months.value(row), days.value(row), nanos))
    };
    let intervals = (0..values.len()).map(|row| values.is_valid(row).then(|| interval(row)).transpose());
    Some(intervals.collect::<Result<IntervalMonthDayNanoArray, _>>().map(|intervals| Arc::new(intervals) as _))
}

/// The length of a constant interval that has no months.
pub(super) fn fixed_micros(interval: &ScalarValue) -> Option<i64> {
    let ScalarValue::IntervalMonthDayNano(Some(span @ IntervalMonthDayNano { months: 0, .. })) = interval else {
        return None;
    };
    i64::from(span.days).checked_mul(MICROS_PER_DAY)?.checked_add(span.nanoseconds / 1000)
}

/// From parts of any size, which are NULL only if they have overflowed.
fn span([months, days, micros]: [String; 3]) -> String {
    let fitted = |part: String, ty: &str| format!("coalesce(try_cast({part} AS {ty}), {})", raise(TIME_OUT_OF_RANGE));
    let (months, days, micros) = (fitted(months, "int"), fitted(days, "int"), fitted(micros, "bigint"));
    format!("named_struct('months', {months}, 'days', {days}, 'micros', {micros})")
}

fn parts(interval: &str) -> [String; 3] {
    ["months", "days", "micros"].map(|part| format!("{interval}.{part}"))
}

pub(super) fn combined(a: &str, operator: char, b: &str) -> String {
    let function = if operator == '+' { "try_add" } else { "try_subtract" };
    with("spans", [a, b], |[a, b]| {
        let (left, right) = (parts(a), parts(b));
        given([a, b], &span([0, 1, 2].map(|at| format!("{function}({}, {})", left[at], right[at]))))
    })
}

pub(super) fn times(interval: &str, factor: &str) -> String {
    with("spans", [interval, factor], |[interval, factor]| {
        given([interval, factor], &span(parts(interval).map(|part| format!("try_multiply({part}, {factor})"))))
    })
}

pub(super) fn add_to(timestamp: &str, interval: &str) -> String {
    with("span", [interval], |[interval]| {
        let [months, days, micros] = parts(interval);
        format!("{timestamp} + make_interval(0, {months}, 0, {days}, 0, 0, {micros} * 0.000001BD)")
    })
}

pub(super) fn elapsed(later: &str, earlier: &str) -> String {
    with("gap", [&format!("({} - {})", micros(later), micros(earlier))], |[gap]| {
        given([gap], &format!("struct(0, {gap} div {MICROS_PER_DAY}, {gap} % {MICROS_PER_DAY})"))
    })
}

pub(super) fn length(interval: &str) -> String {
    with("span", [interval], |[span]| format!("({span}.months * 30L + {span}.days) * {MICROS_PER_DAY} + {span}.micros"))
}

/// Its days, or else its epoch, for which a year has 365.25 days and each further month 30.
pub(super) fn extract(field: DateField, interval: &str) -> String {
    if field == DateField::Day {
        return format!("{interval}.days");
    }
    with("span", [interval], |[span]| {
        let quarter_days = format!("{span}.months div 12 * 1461 + ({span}.months % 12 * 30L + {span}.days) * 4");
        format!("({quarter_days}) * {} + {span}.micros", MICROS_PER_DAY / 4)
    })
}

pub(super) fn render(function: TimeFunction, arguments: &Arguments) -> Option<String> {
    use TimeFunction as F;
    let [a, b, c, _] = arguments.first();
    let first_year = |moment: &str, years: i32| {
        format!("(year({moment}) - pmod(year({moment}) - {}, {years}))", i32::from(years > 10))
    };
    Some(match function {
        F::Bin => {
            let stride = fixed_micros(arguments.exprs[0].as_literal()?).filter(|stride| *stride > 0)?;
            with("moment", [&micros(b)], |[at]| from_micros(&format!("{at} - pmod({at} - {}, {stride})", micros(c))))
        }
        F::Age => with("moments", [a, b], |[a, b]| given([a, b], &age(a, b))),
        F::JustifyDays | F::JustifyHours | F::JustifyInterval => {
            with("span", [a], |[interval]| given([interval], &justified(function, parts(interval))))
        }
        F::MakeTime => with("parts", [a, b, &format!("rint({c} * 1e6D)")], |[hour, minute, micros]| {
            let time = format!("({hour} * 60D + {minute}) * 6e7D + {micros}");
            let is_bad = format!("least({hour}, {minute}, {micros}) < 0 OR {minute} > 59 OR {micros} > 6e7D");
            let is_bad = format!("{is_bad} OR {time} > {MICROS_PER_DAY}");
            given([hour, minute, micros], &checked(&is_bad, TIME_OUT_OF_RANGE, &time))
        }),
        F::MakeInterval => {
            let values: [&str; 7] = arguments.sql.iter().map(String::as_str).collect::<Vec<_>>().try_into().ok()?;
            with("parts", values, |values @ [years, months, weeks, days, hours, minutes, seconds]| {
                let clock = format!("try_multiply({hours} * 60L + {minutes}, 60000000)");
                let micros = format!("try_add({clock}, try_cast(rint({seconds} * 1e6D) AS bigint))");
                given(values, &span([format!("{years} * 12L + {months}"), format!("{weeks} * 7L + {days}"), micros]))
            })
        }
        F::Multiply => with("scaling", [a, b], |[a, b]| given([a, b], &scaled(a, '*', b))),
        F::Divide => with("scaling", [a, b], |[a, b]| {
            given([a, b], &checked(&format!("{b} = 0"), DIVISION_BY_ZERO, &scaled(a, '/', b)))
        }),
        F::OfInterval(DateField::Year) => format!("{a}.months div 12"),
        F::OfInterval(DateField::Month) => format!("{a}.months % 12"),
        F::OfInterval(DateField::Hour) => format!("{a}.micros div 3600000000"),
        F::OfInterval(DateField::Minute) => format!("{a}.micros div 60000000 % 60"),
        F::OfInterval(_) => format!("{a}.micros % 60000000"),
        F::Period { years } => with("moment", [a], |[moment]| {
            let first = first_year(moment, years);
            format!("floor({first} / {years}) + int({} AND {first} > 0)", years > 10)
        }),
        F::StartOfPeriod { years } => with("moment", [a], |[at]| format!("make_date({}, 1, 1)", first_year(at, years))),
        F::SinceMidnight => with("time", [a], |[time]| given([time], &format!("struct(0, 0, {time})"))),
        F::TimeOfDay => format!("pmod({a}.micros, {MICROS_PER_DAY})"),
        F::Overlaps => return None,
    })
}

/// Days are borrowed from the month of the earlier timestamp.
fn age(a: &str, b: &str) -> String {
    with("ends", [&format!("greatest({a}, {b})"), &format!("least({a}, {b})")], |[later, earlier]| {
        let [late, early] = [later, earlier].map(|moment| format!("pmod({}, {MICROS_PER_DAY})", micros(moment)));
        let days = format!("(day({later}) - day({earlier}) - int({late} < {early}))");
        with("gap", [&days, &format!("if({a} < {b}, -1, 1)")], |[days, sign]| {
            let months = format!("(year({later}) - year({earlier})) * 12 + month({later}) - month({earlier})");
            format!(
                "struct({sign} * ({months} - int({days} < 0)), \
                 {sign} * ({days} + if({days} < 0, day(last_day({earlier})), 0)), \
                 {sign} * pmod({late} - {early}, {MICROS_PER_DAY}))"
            )
        })
    })
}

fn justified(function: TimeFunction, [months, days, micros]: [String; 3]) -> String {
    let all_days = format!("({months} * 30L + {days})");
    let in_micros = |days: &str| format!("(CAST({days} AS decimal(20, 0)) * {MICROS_PER_DAY} + {micros})");
    let split = |total: &str| (format!("{total} div {MICROS_PER_DAY}"), format!("{total} % {MICROS_PER_DAY}"));
    span(match function {
        TimeFunction::JustifyDays => [format!("{all_days} div 30"), format!("{all_days} % 30"), micros],
        TimeFunction::JustifyHours => {
            let (days, micros) = split(&in_micros(&days));
            [months, days, micros]
        }
        _ => {
            let (days, micros) = split(&in_micros(&all_days));
            [format!("{days} div 30"), format!("{days} % 30"), micros]
        }
    })
}

/// Fractions of months and days spill into the smaller units.
fn scaled(interval: &str, operator: char, factor: &str) -> String {
    let [months, days, micros] = parts(interval).map(|part| format!("({part} {operator} {factor})"));
    let whole = |x: &str| format!("({x} - {x} % 1)");
    let to_millionths = |x: String| format!("(rint({x} * 1e6D) / 1e6D)");
    with("more_days", [&to_millionths(format!("{months} % 1 * 30"))], |[spilled]| {
        let seconds = to_millionths(format!("({days} % 1 + {spilled} - {}) * 86400", whole(spilled)));
        with("more_seconds", [&seconds], |[seconds]| {
            let days = format!("{} + {} + {}", whole(&days), whole(spilled), whole(&format!("{seconds} / 86400")));
            span([whole(&months), days, format!("rint({micros} + {seconds} % 86400 * 1e6D)")])
        })
    })
}
