//! Kernels over arrays, which count from 1, and over structs and maps.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int32Array, UInt32Array, make_comparator};
use arrow::compute::{SortOptions, interleave, is_null, nullif, take};
use arrow::datatypes::{DataType, Int32Type};
use icepilot_types::{QueryError, SqlState, Type, list_array, map_array, struct_array};

use crate::error::ForClient;

type Values = Result<ArrayRef, QueryError>;

pub(super) fn make_array(elements: &[ArrayRef]) -> Values {
    let rows = elements[0].len();
    let indexes: Vec<_> = (0..rows).flat_map(|row| (0..elements.len()).map(move |element| (element, row))).collect();
    let values = interleave(&elements.iter().map(AsRef::as_ref).collect::<Vec<_>>(), &indexes).for_client()?;
    list_array(std::iter::repeat_n(Some(elements.len()), rows), values)
}

pub(super) fn make_map(arguments: &[ArrayRef]) -> Values {
    let keys = nullif(&arguments[0], &is_null(&arguments[1]).for_client()?).for_client()?;
    let values = nullif(&arguments[1], &is_null(&keys).for_client()?).for_client()?;
    if !lengths(&keys).eq(lengths(&values)) {
        return Err(SqlState::InvalidParameterValue.error("a map needs as many values as keys"));
    }
    map_array(lengths(&keys), child(&keys, 0)?, child(&values, 0)?)
}

/// The values of one of [`Type::children`], without what Arrow may keep under a NULL or outside a slice.
pub(super) fn child(values: &ArrayRef, position: usize) -> Values {
    let stored = match values.data_type() {
        DataType::Struct(_) => {
            return nullif(values.as_struct().column(position), &is_null(values).for_client()?).for_client();
        }
        DataType::Map(..) => values.as_map().entries().column(position),
        _ => values.as_list::<i32>().values(),
    };
    take(stored, &UInt32Array::from_iter_values(spans(values).flatten().flatten()), None).for_client()
}

/// Values of type `to` with the NULLs and lengths of `values`, and with `children` as [`child`] gives them.
pub(super) fn with_children(values: &ArrayRef, to: &Type, mut children: Vec<ArrayRef>) -> Values {
    match to {
        Type::Struct(_) => struct_array(to, children, values.nulls().cloned()),
        Type::Map(..) => map_array(lengths(values), children.remove(0), children.remove(0)),
        _ => list_array(lengths(values), children.remove(0)),
    }
}

/// Each map's keys or values, as an array.
pub(super) fn map_side(maps: &ArrayRef, position: usize) -> Values {
    list_array(lengths(maps), child(maps, position)?)
}

pub(super) fn element(arguments: &[ArrayRef]) -> Values {
    let (lists, positions) = (&arguments[0], arguments[1].as_primitive::<Int32Type>());
    let index = |(span, position): (Option<Range<u32>>, Option<i32>)| {
        span?.nth(usize::try_from(position?).ok()?.checked_sub(1)?)
    };
    let indexes: UInt32Array = spans(lists).zip(positions).map(index).collect();
    take(lists.as_list::<i32>().values(), &indexes, None).for_client()
}

pub(super) fn lookup(arguments: &[ArrayRef]) -> Values {
    let (maps, wanted) = (arguments[0].as_map(), &arguments[1]);
    let compare = make_comparator(maps.keys(), wanted, SortOptions::default()).for_client()?;
    let index = |(row, span): (usize, Option<Range<u32>>)| span?.find(|&index| compare(index as usize, row).is_eq());
    take(maps.values(), &spans(&arguments[0]).enumerate().map(index).collect::<UInt32Array>(), None).for_client()
}

pub(super) fn cardinality(values: &ArrayRef) -> ArrayRef {
    Arc::new(lengths(values).map(|length| Some(length? as i32)).collect::<Int32Array>())
}

pub(super) fn is_element(arguments: &[ArrayRef]) -> Values {
    let test = |(row, list): (usize, Option<ArrayRef>)| {
        let Some(list) = list else { return Ok(None) };
        let equal = arrow::compute::kernels::cmp::eq(&list, &arrow::array::Scalar::new(arguments[0].slice(row, 1)))?;
        Ok(if equal.true_count() > 0 { Some(true) } else { (equal.null_count() == 0).then_some(false) })
    };
    let found: Result<BooleanArray, arrow::error::ArrowError> =
        arguments[1].as_list::<i32>().iter().enumerate().map(test).collect();
    Ok(Arc::new(found.for_client()?))
}

/// Where each array's elements or each map's entries are stored.
fn spans(values: &ArrayRef) -> impl Iterator<Item = Option<Range<u32>>> {
    let offsets =
        values.as_map_opt().map_or_else(|| values.as_list::<i32>().value_offsets(), |maps| maps.value_offsets());
    (0..values.len()).map(|row| values.is_valid(row).then(|| offsets[row] as u32..offsets[row + 1] as u32))
}

fn lengths(values: &ArrayRef) -> impl Iterator<Item = Option<usize>> {
    spans(values).map(|span| Some(span?.len()))
}
