//! From arrays as a file stores them to arrays as the table has them now.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, ListArray, MapArray, StructArray};
use arrow::compute::{CastOptions, cast_with_options, is_null, nullif};
use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::internal_err;
use datafusion::error::Result;

use super::origin::{Origin, Shape, key_and_value};

/// The values of a field that lies `depth` structs deep in one of `siblings`. Inside a NULL struct, they are NULL.
pub(super) fn values(
    origin: &Origin,
    depth: usize,
    siblings: &[ArrayRef],
    rows: usize,
    wanted: &DataType,
) -> Result<ArrayRef> {
    match origin {
        Origin::Constant(value) => value.to_array_of_size(rows),
        Origin::Stored { position, shape: Shape::Struct(way) } if depth > 0 => {
            let around = &siblings[*position];
            let inside = values(&way[0], depth - 1, around.as_struct().columns(), rows, wanted)?;
            Ok(nullif(&inside, &is_null(around)?)?)
        }
        Origin::Stored { position, shape } => conform(&siblings[*position], shape, wanted),
    }
}

fn conform(stored: &ArrayRef, shape: &Shape, wanted: &DataType) -> Result<ArrayRef> {
    let nulls = stored.nulls().cloned();
    Ok(match (shape, wanted) {
        (Shape::Primitive, _) => promote(stored, wanted)?,
        (Shape::Struct(origins), DataType::Struct(fields)) => {
            let (members, rows) = (stored.as_struct().columns(), stored.len());
            let wanted = origins.iter().zip(fields);
            let members = wanted.map(|(origin, field)| values(origin, 0, members, rows, field.data_type()));
            Arc::new(StructArray::try_new_with_length(fields.clone(), members.collect::<Result<_>>()?, nulls, rows)?)
        }
        (Shape::List(shape), DataType::List(element)) => {
            let list = stored.as_list::<i32>();
            let elements = conform(list.values(), shape, element.data_type())?;
            Arc::new(ListArray::try_new(element.clone(), list.offsets().clone(), elements, nulls)?)
        }
        (Shape::Map(key_shape, value_shape), DataType::Map(field, _))
            if let Some((key, value)) = key_and_value(field) =>
        {
            let map = stored.as_map();
            let keys = conform(map.keys(), key_shape, key.data_type())?;
            let values = conform(map.values(), value_shape, value.data_type())?;
            let entries = StructArray::try_new(vec![key.clone(), value.clone()].into(), vec![keys, values], None)?;
            Arc::new(MapArray::try_new(field.clone(), map.offsets().clone(), entries, nulls, false)?)
        }
        _ => return internal_err!("{shape:?} is not the shape of {wanted}"),
    })
}

/// A value that doesn't fit is an error, never NULL.
fn promote(stored: &ArrayRef, wanted: &DataType) -> Result<ArrayRef> {
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    if let (DataType::Date32, DataType::Timestamp(..)) = (stored.data_type(), wanted) {
        // Every date fits in seconds, and Arrow checks for overflow from there on.
        return promote(&cast_with_options(stored, &DataType::Timestamp(TimeUnit::Second, None), &strict)?, wanted);
    }
    Ok(cast_with_options(stored, wanted, &strict)?)
}
