//! Arrays of nested values, built in the Arrow spelling of their [`Type`].

use std::collections::HashSet;
use std::fmt::Display;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ListArray, MapArray, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field};
use arrow::row::{RowConverter, SortField};

use crate::{QueryError, SqlState, Type};

/// Each list takes as many of `elements` as its length says. One without a length is NULL.
pub fn list_array(lengths: impl Iterator<Item = Option<usize>>, elements: ArrayRef) -> Result<ArrayRef, QueryError> {
    let (offsets, nulls) = layout(lengths)?;
    let field = Arc::new(Field::new_list_field(elements.data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(field, offsets, elements, nulls).map_err(malformed)?))
}

pub fn struct_array(ty: &Type, members: Vec<ArrayRef>, nulls: Option<NullBuffer>) -> Result<ArrayRef, QueryError> {
    let DataType::Struct(fields) = ty.to_arrow() else { return Err(malformed(format_args!("{ty} is no struct"))) };
    Ok(Arc::new(StructArray::try_new(fields, members, nulls).map_err(malformed)?))
}

/// As [`list_array`], and refuses a key that is NULL or that a map has twice.
pub fn map_array(
    lengths: impl Iterator<Item = Option<usize>>,
    keys: ArrayRef,
    values: ArrayRef,
) -> Result<ArrayRef, QueryError> {
    let (offsets, nulls) = layout(lengths)?;
    check_keys(&keys, &offsets)?;
    let pair =
        vec![Field::new("key", keys.data_type().clone(), false), Field::new("value", values.data_type().clone(), true)];
    let entries = StructArray::try_new(pair.into(), vec![keys, values], None).map_err(malformed)?;
    let field = Arc::new(Field::new("entries", entries.data_type().clone(), false));
    Ok(Arc::new(MapArray::try_new(field, offsets, entries, nulls, false).map_err(malformed)?))
}

/// For each member of `to`, the position of the member of `from` that a cast takes it from, if there is one.
///
/// Structs that share a name are matched by name, and others by position. `None` if that would drop a member.
pub fn member_pairs(from: &[(String, Type)], to: &[(String, Type)]) -> Option<Vec<Option<usize>>> {
    let by_name: Vec<_> = to.iter().map(|(name, _)| from.iter().position(|(other, _)| other == name)).collect();
    match by_name.iter().flatten().count() {
        0 => (from.len() == to.len()).then(|| (0..to.len()).map(Some).collect()),
        shared => (shared == from.len()).then_some(by_name),
    }
}

fn layout(lengths: impl Iterator<Item = Option<usize>>) -> Result<(OffsetBuffer<i32>, Option<NullBuffer>), QueryError> {
    let lengths: Vec<_> = lengths.collect();
    if i32::try_from(lengths.iter().flatten().sum::<usize>()).is_err() {
        return Err(SqlState::ProgramLimitExceeded.error("a batch of arrays or maps has too many elements"));
    }
    let nulls: NullBuffer = lengths.iter().map(Option::is_some).collect();
    let offsets = OffsetBuffer::from_lengths(lengths.into_iter().map(Option::unwrap_or_default));
    Ok((offsets, (nulls.null_count() > 0).then_some(nulls)))
}

fn check_keys(keys: &ArrayRef, offsets: &[i32]) -> Result<(), QueryError> {
    if keys.null_count() > 0 {
        return Err(SqlState::InvalidParameterValue.error("a map's key cannot be NULL"));
    }
    let rows = RowConverter::new(vec![SortField::new(keys.data_type().clone())])
        .and_then(|converter| converter.convert_columns(std::slice::from_ref(keys)))
        .map_err(|_| SqlState::FeatureNotSupported.error("making a map whose keys hold maps is not supported"))?;
    for bounds in offsets.windows(2) {
        let mut seen = HashSet::new();
        if !(bounds[0]..bounds[1]).all(|index| seen.insert(rows.row(index as usize))) {
            return Err(SqlState::InvalidParameterValue.error("a map cannot have the same key twice"));
        }
    }
    Ok(())
}

fn malformed(cause: impl Display) -> QueryError {
    SqlState::InternalError.error(format!("could not build a nested value: {cause}"))
}
