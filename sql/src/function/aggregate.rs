//! DataFusion's aggregates, mended where they differ from PostgreSQL's.
//!
//! Its `min` and `max` of groups lose NaN and the infinities. Over a moving frame, they keep their last value when
//! only NULLs are left, and a sum of floats never recovers from a NaN or a huge value that has left the frame.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Float64Array, new_empty_array};
use arrow::compute::concat;
use arrow::datatypes::{DataType, FieldRef, Float64Type, Schema};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature};
use datafusion::physical_expr::PhysicalExpr;

/// Under the same name. Floats must be doubles, and for `min` and `max` canonical ones.
pub(crate) fn mended(function: Arc<AggregateUDF>) -> Arc<AggregateUDF> {
    Arc::new(AggregateUDF::new_from_impl(Mended(function)))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Mended(Arc<AggregateUDF>);

impl AggregateUDFImpl for Mended {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.0.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn state_fields(&self, arguments: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.0.state_fields(arguments)
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.0.accumulator(arguments)
    }

    fn groups_accumulator_supported(&self, arguments: AccumulatorArgs) -> bool {
        matches!(self.name(), "min" | "max") && *arguments.return_type() == DataType::Float64
    }

    fn create_groups_accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(Extremes { is_max: self.name() == "max", of_groups: Vec::new() }))
    }

    fn create_sliding_accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Frame {
            values: new_empty_array(arguments.expr_fields[0].data_type()),
            function: self.0.clone(),
            result: arguments.return_field,
            schema: arguments.schema.clone(),
            exprs: arguments.exprs.to_vec(),
            fields: arguments.expr_fields.to_vec(),
        }))
    }
}

/// The `min` or `max` of doubles in each group.
struct Extremes {
    is_max: bool,
    of_groups: Vec<Option<f64>>,
}

impl GroupsAccumulator for Extremes {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.of_groups.resize(group_count, None);
        for (row, (value, group)) in values[0].as_primitive::<Float64Type>().iter().zip(groups).enumerate() {
            let is_wanted = filter.is_none_or(|filter| filter.is_valid(row) && filter.value(row));
            if let Some(value) = value.filter(|_| is_wanted)
                && self.of_groups[*group].is_none_or(|known| value.total_cmp(&known).is_gt() == self.is_max)
            {
                self.of_groups[*group] = Some(value);
            }
        }
        Ok(())
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.update_batch(states, groups, filter, group_count)
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        Ok(Arc::new(Float64Array::from(emit_to.take_needed(&mut self.of_groups))))
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.evaluate(emit_to)?])
    }

    fn size(&self) -> usize {
        self.of_groups.capacity() * size_of::<Option<f64>>()
    }
}

/// A moving frame that is aggregated anew for each row, as PostgreSQL does for these functions.
#[derive(Debug)]
struct Frame {
    values: ArrayRef,
    function: Arc<AggregateUDF>,
    result: FieldRef,
    schema: Schema,
    exprs: Vec<Arc<dyn PhysicalExpr>>,
    fields: Vec<FieldRef>,
}

impl Frame {
    fn aggregated(&self) -> Result<Box<dyn Accumulator>> {
        let mut accumulator = self.function.accumulator(AccumulatorArgs {
            return_field: self.result.clone(),
            schema: &self.schema,
            ignore_nulls: false,
            order_bys: &[],
            is_reversed: false,
            name: self.function.name(),
            is_distinct: false,
            exprs: &self.exprs,
            expr_fields: &self.fields,
        })?;
        accumulator.update_batch(std::slice::from_ref(&self.values))?;
        Ok(accumulator)
    }
}

impl Accumulator for Frame {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.values = concat(&[&self.values, &values[0]])?;
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let leaving = values[0].len().min(self.values.len());
        self.values = self.values.slice(leaving, self.values.len() - leaving);
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.aggregated()?.evaluate()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.aggregated()?.state()
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        datafusion::common::internal_err!("a window's frame has no partial states to merge")
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.values.get_array_memory_size()
    }
}
