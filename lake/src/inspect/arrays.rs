//! Columns from rows of any kind, with nested types spelled as scans spell them.

use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, MapArray, StructArray, TimestampMicrosecondArray, new_empty_array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field, Fields};
use datafusion::common::ScalarValue;
use iceberg::spec::PrimitiveLiteral;

pub(super) type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;
pub(super) type Columns = Vec<(&'static str, ArrayRef)>;

/// Declares functions that make an array from one value, which may be an `Option`, for each row.
macro_rules! columns {
    ($($name:ident: $value:ty => $array:ident,)*) => {$(
        pub(super) fn $name<'a, R, V: Into<Option<$value>>>(rows: &'a [R], value: impl Fn(&'a R) -> V) -> ArrayRef {
            Arc::new(rows.iter().map(|row| value(row).into()).collect::<arrow::array::$array>())
        }
    )*};
}

columns! {
    booleans: bool => BooleanArray,
    ints: i32 => Int32Array,
    longs: i64 => Int64Array,
    strings: String => StringArray,
    binaries: Vec<u8> => BinaryArray,
}

pub(super) fn instants<R, V: Into<Option<i64>>>(rows: &[R], epoch_ms: impl Fn(&R) -> V) -> ArrayRef {
    let micros = rows.iter().map(|row| epoch_ms(row).into()?.checked_mul(1000));
    Arc::new(micros.collect::<TimestampMicrosecondArray>().with_timezone("UTC"))
}

/// Iceberg's values in `data_type`, which may be wider than the type that they were written in.
pub(super) fn literals<'a>(
    values: impl Iterator<Item = Option<&'a PrimitiveLiteral>>,
    data_type: &DataType,
) -> Result<ArrayRef> {
    let null = ScalarValue::try_from(data_type)?;
    let scalar = |value: Option<&PrimitiveLiteral>| crate::schema::primitive_scalar(value?, data_type);
    let mut scalars = values.map(|value| scalar(value).unwrap_or_else(|| null.clone())).peekable();
    Ok(if scalars.peek().is_none() { new_empty_array(data_type) } else { ScalarValue::iter_to_array(scalars)? })
}

pub(super) fn structs(members: Vec<(impl Into<String>, ArrayRef)>) -> Result<ArrayRef> {
    let field = |(name, values): (_, ArrayRef)| (Field::new(name, values.data_type().clone(), true), values);
    let (fields, values): (Vec<_>, _) = members.into_iter().map(field).unzip();
    Ok(Arc::new(StructArray::try_new(fields.into(), values, None)?))
}

/// `elements` makes one array of the elements of all the lists.
pub(super) fn lists<E>(
    lists: impl Iterator<Item = Option<Vec<E>>>,
    elements: impl FnOnce(&[E]) -> Result<ArrayRef>,
) -> Result<ArrayRef> {
    let (all, offsets, nulls) = flatten(lists);
    let values = elements(&all)?;
    let field = Field::new_list_field(values.data_type().clone(), true);
    Ok(Arc::new(ListArray::try_new(field.into(), offsets, values, Some(nulls))?))
}

/// Each in order of its keys. An empty map is NULL, since `iceberg` reads an absent one as empty.
pub(super) fn maps<K: Ord, V>(
    maps: impl Iterator<Item = Vec<(K, V)>>,
    keys_and_values: impl FnOnce(&[(K, V)]) -> [ArrayRef; 2],
) -> Result<ArrayRef> {
    let (all, offsets, nulls) = flatten(maps.map(|mut entries| {
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        (!entries.is_empty()).then_some(entries)
    }));
    let [keys, values] = keys_and_values(&all);
    let (key, value) = (keys.data_type().clone(), values.data_type().clone());
    let pair = Fields::from(vec![Field::new("key", key, false), Field::new("value", value, true)]);
    let entries = StructArray::try_new(pair.clone(), vec![keys, values], None)?;
    Ok(Arc::new(MapArray::try_new(
        Field::new_struct("entries", pair, false).into(),
        offsets,
        entries,
        Some(nulls),
        false,
    )?))
}

fn flatten<E>(lists: impl Iterator<Item = Option<Vec<E>>>) -> (Vec<E>, OffsetBuffer<i32>, NullBuffer) {
    let lists: Vec<_> = lists.collect();
    let offsets = OffsetBuffer::from_lengths(lists.iter().map(|list| list.as_ref().map_or(0, Vec::len)));
    let nulls = lists.iter().map(Option::is_some).collect();
    (lists.into_iter().flatten().flatten().collect(), offsets, nulls)
}
