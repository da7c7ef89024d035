//! Kernels over arrays, which count from 1.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int32Array, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::Int32Type;
use icepilot_types::QueryError;

use crate::error::ForClient;

pub(super) fn element(arguments: &[ArrayRef]) -> Result<ArrayRef, QueryError> {
    let (lists, positions) = (arguments[0].as_list::<i32>(), arguments[1].as_primitive::<Int32Type>());
    let index = |(row, position): (usize, Option<i32>)| {
        let position = position.filter(|at| lists.is_valid(row) && (1..=lists.value_length(row)).contains(at))?;
        Some((lists.value_offsets()[row] + position - 1) as u32)
    };
    take(lists.values(), &positions.iter().enumerate().map(index).collect::<UInt32Array>(), None).for_client()
}

pub(super) fn cardinality(lists: &ArrayRef) -> ArrayRef {
    let lists = lists.as_list::<i32>();
    Arc::new((0..lists.len()).map(|row| lists.is_valid(row).then(|| lists.value_length(row))).collect::<Int32Array>())
}

pub(super) fn is_element(arguments: &[ArrayRef]) -> Result<ArrayRef, QueryError> {
    let test = |(row, list): (usize, Option<ArrayRef>)| {
        let Some(list) = list else { return Ok(None) };
        let equal = arrow::compute::kernels::cmp::eq(&list, &arrow::array::Scalar::new(arguments[0].slice(row, 1)))?;
        Ok(if equal.true_count() > 0 { Some(true) } else { (equal.null_count() == 0).then_some(false) })
    };
    let found: Result<BooleanArray, arrow::error::ArrowError> =
        arguments[1].as_list::<i32>().iter().enumerate().map(test).collect();
    Ok(Arc::new(found.for_client()?))
}
