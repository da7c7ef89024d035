//! The two functions that exist for the sake of rows: the list behind `generate_series`, and a subquery's only row.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Decimal128Type, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, TimestampMicrosecondType,
};
use chrono::{DateTime, Months, TimeDelta};
use datafusion::error::DataFusionError;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use icepilot_types::{QueryError, SqlState, Type, Zone, list_array};

use crate::error::ForClient;

/// The lists of one batch of rows are in memory together.
const MAX_SERIES_VALUES: usize = 10_000_000;

/// The list from a start to a stop, by a step. Its elements are integers, `numeric` or timestamps.
pub(crate) fn series(arguments: Vec<Expr>, element: &Type, zone: &Zone) -> Expr {
    let zone = if *element == Type::Timestamptz { zone.clone() } else { Zone::default() };
    // Volatile, or the optimizer would write a long list into the plan.
    let signature = Signature::any(3, Volatility::Volatile);
    ScalarUDF::new_from_impl(Series { element: element.clone(), zone, signature }).call(arguments)
}

/// `value`, unless the subquery that it came from had more `rows` than one.
pub(crate) fn only_row(value: Expr, rows: Expr) -> Expr {
    ScalarUDF::new_from_impl(OnlyRow(Signature::any(2, Volatility::Immutable))).call(vec![value, rows])
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Series {
    element: Type,
    zone: Zone,
    signature: Signature,
}

impl ScalarUDFImpl for Series {
    fn name(&self) -> &str {
        if self.zone.is_utc() { "generate_series" } else { "generate_series_in_zone" }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType, DataFusionError> {
        Ok(Type::array_of(self.element.clone()).to_arrow())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue, DataFusionError> {
        let arguments = call.args.into_iter().map(|argument| argument.into_array(call.number_rows));
        let lists = self.lists(&arguments.collect::<Result<Vec<_>, _>>()?);
        lists.map(ColumnarValue::Array).map_err(|error| DataFusionError::External(Box::new(error)))
    }
}

impl Series {
    fn lists(&self, arguments: &[ArrayRef]) -> Result<ArrayRef, QueryError> {
        let (starts, stops) = (numbers(&arguments[0])?, numbers(&arguments[1])?);
        let intervals = arguments[2].as_primitive_opt::<IntervalMonthDayNanoType>();
        let steps = match intervals {
            Some(intervals) => intervals.iter().map(|step| step.map(nanoseconds)).collect(),
            None => numbers(&arguments[2])?,
        };
        let (mut values, mut lengths) = (Vec::new(), Vec::new());
        for (row, ((start, stop), step)) in starts.into_iter().zip(stops).zip(steps).enumerate() {
            let before = values.len();
            if let (Some(start), Some(stop), Some(step)) = (start, stop, step) {
                if step == 0 {
                    return Err(SqlState::InvalidParameterValue.error("step size cannot equal zero"));
                }
                let next = |value: &i128| match intervals {
                    Some(intervals) => self.later(*value as i64, intervals.value(row)).map(i128::from),
                    None => value.checked_add(step),
                };
                let is_within = |value: &i128| if step > 0 { *value <= stop } else { *value >= stop };
                let series = std::iter::successors(Some(start), next).take_while(is_within);
                values.extend(series.take(MAX_SERIES_VALUES + 1 - before));
            }
            if values.len() > MAX_SERIES_VALUES {
                let message = format!("generate_series can make at most {MAX_SERIES_VALUES} values at a time");
                return Err(SqlState::ProgramLimitExceeded.error(message));
            }
            lengths.push(Some(values.len() - before));
        }
        let elements: ArrayRef = match self.element.to_arrow() {
            ty @ DataType::Decimal128(..) => Arc::new(Decimal128Array::from(values).with_data_type(ty)),
            ty => {
                cast(&Int64Array::from_iter_values(values.into_iter().map(|value| value as i64)), &ty).for_client()?
            }
        };
        list_array(lengths.into_iter(), elements)
    }

    /// Months and then days are added on the zone's calendar, and the rest to the instant.
    fn later(&self, mut micros: i64, step: IntervalMonthDayNano) -> Option<i64> {
        for (months, days) in [(step.months, 0), (0, step.days)].into_iter().filter(|part| *part != (0, 0)) {
            let local = DateTime::from_timestamp_micros(self.zone.to_local(micros)?)?;
            let count = Months::new(months.unsigned_abs());
            let local = if months < 0 { local.checked_sub_months(count)? } else { local.checked_add_months(count)? };
            micros = self.zone.to_utc(local.checked_add_signed(TimeDelta::days(days.into()))?.timestamp_micros())?;
        }
        micros.checked_add(step.nanoseconds / 1000)
    }
}

/// Integers as they are, `numeric` without its point, and timestamps in microseconds.
fn numbers(values: &ArrayRef) -> Result<Vec<Option<i128>>, QueryError> {
    let widened = |value: Option<i64>| value.map(i128::from);
    Ok(match values.data_type() {
        DataType::Decimal128(..) => values.as_primitive::<Decimal128Type>().iter().collect(),
        DataType::Timestamp(..) => values.as_primitive::<TimestampMicrosecondType>().iter().map(widened).collect(),
        _ => cast(values, &DataType::Int64).for_client()?.as_primitive::<Int64Type>().iter().map(widened).collect(),
    })
}

/// With 30 days to a month, as intervals compare.
fn nanoseconds(step: IntervalMonthDayNano) -> i128 {
    (i128::from(step.months) * 30 + i128::from(step.days)) * 86_400_000_000_000 + i128::from(step.nanoseconds)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct OnlyRow(Signature);

impl ScalarUDFImpl for OnlyRow {
    fn name(&self) -> &str {
        "only_row"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType, DataFusionError> {
        Ok(types[0].clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue, DataFusionError> {
        let counts = cast(&call.args[1].to_array(call.number_rows)?, &DataType::Int64)?;
        if counts.as_primitive::<Int64Type>().iter().flatten().any(|rows| rows > 1) {
            let message = "more than one row returned by a subquery used as an expression";
            return Err(DataFusionError::External(Box::new(SqlState::CardinalityViolation.error(message))));
        }
        Ok(call.args[0].clone())
    }
}
