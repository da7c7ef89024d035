//! The functions that give each row a new value.

use std::sync::Arc;

use arrow::array::{ArrayRef, FixedSizeBinaryArray, Float64Array, TimestampMicrosecondArray};
use icepilot_types::Type;

/// None takes an argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum VolatileFunction {
    Random,
    ClockTimestamp,
    RandomUuid,
}

pub(super) fn evaluate(function: VolatileFunction, rows: usize) -> ArrayRef {
    match function {
        VolatileFunction::Random => Arc::new(Float64Array::from_iter_values((0..rows).map(|_| rand::random::<f64>()))),
        VolatileFunction::ClockTimestamp => {
            let instants = (0..rows).map(|_| chrono::Utc::now().timestamp_micros());
            Arc::new(TimestampMicrosecondArray::from_iter_values(instants).with_data_type(Type::Timestamptz.to_arrow()))
        }
        VolatileFunction::RandomUuid => {
            let bytes: Vec<u8> = (0..rows).flat_map(|_| uuid::Uuid::new_v4().into_bytes()).collect();
            Arc::new(FixedSizeBinaryArray::new(16, bytes.into(), None))
        }
    }
}
