//! Arrays in a table's types. Members of structs go by name, and a value changes type only if it can change back.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{Array, ArrayRef, AsArray, Int64Array, ListArray, MapArray, StructArray, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Fields, Int64Type, TimeUnit};
use arrow::error::ArrowError;
use arrow::util::display::array_value_to_string;

use crate::import::names::{self, type_name};
use crate::import::options::Options;
use crate::import::problem::{NO_SUCH_TIME, NO_ZONE, TOO_FINE, shorten};

pub struct Misfit {
    /// In the array that was being converted.
    pub index: usize,
    pub cause: String,
}

impl From<ArrowError> for Misfit {
    fn from(error: ArrowError) -> Self {
        Self { index: 0, cause: error.to_string() }
    }
}

/// Types that don't go together fail even without any rows.
pub fn convert(values: &ArrayRef, target: &DataType, path: &str, options: &Options) -> Result<ArrayRef, Misfit> {
    use DataType::*;
    let found = values.data_type();
    let again = |data_type: &DataType| convert(&cast(values, data_type)?, target, path, options);
    let refuse = |cause| Err(Misfit { index: 0, cause });
    match (found, target, names::key_and_value(target)) {
        (Null, ..) => Ok(new_null_array(target, values.len())),
        (Dictionary(_, plain), ..) => again(plain),
        (LargeList(element) | FixedSizeList(element, _), ..) => again(&List(element.clone())),
        (Struct(_), Struct(fields), _) => Ok(Arc::new(by_name(values.as_struct(), fields, path, options)?)),
        (List(_), List(element), _) => {
            let list = values.as_list::<i32>();
            let elements = convert(list.values(), element.data_type(), &names::element(path), options);
            let elements = elements.map_err(|misfit| misfit.within(list.offsets()))?;
            Ok(Arc::new(ListArray::try_new(element.clone(), list.offsets().clone(), elements, list.nulls().cloned())?))
        }
        (Map(..), Map(entry, _), Some((key, value))) => {
            let (map, path) = (values.as_map(), names::element(path));
            let part = |values, to| convert(values, to, &path, options).map_err(|misfit| misfit.within(map.offsets()));
            let parts = vec![part(map.keys(), key.data_type())?, part(map.values(), value.data_type())?];
            let entries = StructArray::try_new(vec![key.clone(), value.clone()].into(), parts, None)?;
            Ok(Arc::new(MapArray::try_new(entry.clone(), map.offsets().clone(), entries, map.nulls().cloned(), false)?))
        }
        (Timestamp(unit, None), Timestamp(_, Some(_)), _) => match options.time_zone {
            Some(zone) => convert(&in_zone(values, *unit, zone, path)?, target, path, options),
            None => refuse(format!("the time in column \"{path}\" {NO_ZONE}")),
        },
        _ if is_convertible(found, target) => exactly(values, target, path, options),
        _ => refuse(format!("column \"{path}\" is {} here, but {} in the table", type_name(found), type_name(target))),
    }
}

impl Misfit {
    /// From the index of an element to that of its list.
    fn within(self, offsets: &[i32]) -> Self {
        Self { index: offsets.partition_point(|start| *start as usize <= self.index).saturating_sub(1), ..self }
    }
}

fn by_name(values: &StructArray, fields: &Fields, path: &str, options: &Options) -> Result<StructArray, Misfit> {
    let known = names::of(fields);
    let mut members = vec![None; fields.len()];
    for (field, member) in values.fields().iter().zip(values.columns()) {
        let inner = names::member(path, field.name());
        if options.skips(&inner) {
            continue;
        }
        let position = names::find(field.name(), &known).filter(|position| members[*position].is_none());
        let position = position.ok_or_else(|| Misfit { index: 0, cause: names::unknown(&inner, path, &known) })?;
        members[position] = Some(convert(member, fields[position].data_type(), &inner, options)?);
    }
    let members = members.into_iter().zip(fields);
    let members =
        members.map(|(member, field)| member.unwrap_or_else(|| new_null_array(field.data_type(), values.len())));
    Ok(StructArray::try_new(fields.clone(), members.collect(), values.nulls().cloned())?)
}

fn is_convertible(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    match (from, to) {
        (Utf8 | LargeUtf8 | Utf8View, Utf8) | (Binary | LargeBinary | BinaryView | FixedSizeBinary(_), Binary) => true,
        (Binary, FixedSizeBinary(_)) => true,
        (Date32 | Date64, Date32 | Timestamp(_, None)) | (Time32(_) | Time64(_), Time64(_)) => true,
        (Timestamp(_, None), Date32) => true,
        // Between a local time and an instant lies a time zone that nobody gave.
        (Timestamp(_, from), Timestamp(_, to)) => from.is_some() == to.is_some(),
        _ => from == to || (from.is_numeric() && to.is_numeric()),
    }
}

fn in_zone(values: &ArrayRef, unit: TimeUnit, zone: Tz, path: &str) -> Result<ArrayRef, Misfit> {
    let instants = cast(values, &DataType::Timestamp(unit, Some(zone.to_string().into())))?;
    match (0..values.len()).find(|index| instants.is_null(*index) && values.is_valid(*index)) {
        Some(index) => Err(misfit(values, index, path, NO_SUCH_TIME)),
        None => Ok(instants),
    }
}

fn exactly(values: &ArrayRef, target: &DataType, path: &str, options: &Options) -> Result<ArrayRef, Misfit> {
    let found = values.data_type();
    if found == target {
        return Ok(values.clone());
    }
    let unit = |data_type: &DataType| match data_type {
        DataType::Timestamp(unit, _) | DataType::Time64(unit) => Some(*unit),
        _ => None,
    };
    let loses_nanoseconds = (unit(found), unit(target)) == (Some(TimeUnit::Nanosecond), Some(TimeUnit::Microsecond));
    if loses_nanoseconds && options.drop_nanoseconds {
        // A cast would round times before 1970 up.
        let micros: Int64Array =
            cast(values, &DataType::Int64)?.as_primitive::<Int64Type>().unary(|n| n.div_euclid(1000));
        return Ok(cast(&micros, target)?);
    }
    // What doesn't fit becomes NULL here, and so differs on the way back.
    let converted = cast(values, target)?;
    if values.logical_null_count() == values.len() {
        return Ok(converted);
    }
    let back = cast(&converted, found)?;
    let differs = |index: &usize| *back.slice(*index, 1) != *values.slice(*index, 1);
    match (*back != **values).then(|| (0..values.len()).find(differs)).flatten() {
        None => Ok(converted),
        Some(index) if loses_nanoseconds => Err(misfit(values, index, path, TOO_FINE)),
        Some(index) => Err(misfit(values, index, path, &format!("does not fit {}", type_name(target)))),
    }
}

fn misfit(values: &ArrayRef, index: usize, path: &str, cause: &str) -> Misfit {
    let value = array_value_to_string(values, index).unwrap_or_else(|_| "the value".into());
    Misfit { index, cause: format!("{} in column \"{path}\" {cause}", shorten(&value)) }
}
