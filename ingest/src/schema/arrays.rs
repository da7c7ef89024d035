//! Between records and Arrow's arrays.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Date32Array, Decimal128Array, Float64Array, Int64Array, ListArray,
    RecordBatch, StringArray, StructArray, TimestampMicrosecondArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{Date32Type, Decimal128Type, Field, Float64Type, Int64Type, TimestampMicrosecondType};
use arrow::error::ArrowError;
use chrono::SecondsFormat;

use super::{Shape, date_of, instant_of};
use crate::json::Json;

impl Shape {
    /// Of a struct, for records that it has found no fault in.
    pub fn rows<'a, 'b: 'a>(&self, records: impl Iterator<Item = &'a Json<'b>>) -> Result<RecordBatch, ArrowError> {
        Ok(self.array(&Vec::from_iter(records.map(Some)))?.as_struct().into())
    }

    /// The records that rows were made from. They may have other columns too.
    pub fn records(&self, rows: RecordBatch) -> Vec<Json<'static>> {
        let rows = StructArray::from(rows);
        (0..rows.len()).map(|row| self.value(&rows, row).unwrap_or(Json::Null)).collect()
    }

    fn array(&self, values: &[Option<&Json>]) -> Result<ArrayRef, ArrowError> {
        let each = || values.iter().map(|value| value.filter(|it| !it.is_null()));
        let nulls =
            || Some(NullBuffer::from_iter(each().map(|value| value.is_some()))).filter(|it| it.null_count() > 0);
        Ok(match self {
            Self::Text => Arc::new(StringArray::from_iter(each().map(|it| it?.as_text()))),
            Self::Json => Arc::new(StringArray::from_iter(each().map(|it| it.map(Json::to_string)))),
            Self::Integer => Arc::new(Int64Array::from_iter(each().map(|it| it?.as_exact()?.as_i64()))),
            Self::Decimal(scale) => {
                let units = each().map(|it| it?.as_exact()?.at_scale(*scale));
                Arc::new(Decimal128Array::from_iter(units).with_data_type(self.data_type()))
            }
            Self::Double => Arc::new(Float64Array::from_iter(each().map(|it| it?.as_double()))),
            Self::Boolean => {
                Arc::new(BooleanArray::from_iter(each().map(|it| it.map(|it| matches!(it, Json::Bool(true))))))
            }
            Self::Timestamp => {
                let micros = each().map(|it| Some(instant_of(it?.as_text()?)?.timestamp_micros()));
                Arc::new(TimestampMicrosecondArray::from_iter(micros).with_data_type(self.data_type()))
            }
            Self::Date => {
                let days = each().map(|it| date_of(it?.as_text()?).map(Date32Type::from_naive_date));
                Arc::new(Date32Array::from_iter(days))
            }
            Self::Struct(fields) => {
                let column = |field: &super::Field| {
                    let mut cursor = 0;
                    field.shape.array(&Vec::from_iter(each().map(|it| it?.get_from(&field.name, &mut cursor))))
                };
                let columns = fields.iter().map(column).collect::<Result<_, _>>()?;
                Arc::new(StructArray::try_new(fields.iter().map(super::Field::to_arrow).collect(), columns, nulls())?)
            }
            Self::List(shape) => {
                let lists = || each().map(|it| it.map_or(&[][..], Json::elements));
                let elements = shape.array(&Vec::from_iter(lists().flatten().map(Some)))?;
                let (field, offsets) = (
                    Field::new_list_field(shape.data_type(), true),
                    OffsetBuffer::from_lengths(lists().map(<[_]>::len)),
                );
                Arc::new(ListArray::try_new(field.into(), offsets, elements, nulls())?)
            }
        })
    }

    fn value(&self, values: &dyn Array, row: usize) -> Option<Json<'static>> {
        Some(match self {
            _ if values.is_null(row) => return None,
            Self::Text => Json::text(values.as_string_opt::<i32>()?.value(row)),
            Self::Json => Json::parse(values.as_string_opt::<i32>()?.value(row).as_bytes()).ok()?.into_owned(),
            Self::Integer => Json::number(values.as_primitive_opt::<Int64Type>()?.value(row)),
            Self::Decimal(_) => Json::number(values.as_primitive_opt::<Decimal128Type>()?.value_as_string(row)),
            Self::Double => {
                Json::number(Some(values.as_primitive_opt::<Float64Type>()?.value(row)).filter(|it| it.is_finite())?)
            }
            Self::Boolean => Json::Bool(values.as_boolean_opt()?.value(row)),
            Self::Timestamp => {
                let at = values.as_primitive_opt::<TimestampMicrosecondType>()?.value_as_datetime(row)?;
                Json::text(at.and_utc().to_rfc3339_opts(SecondsFormat::AutoSi, true))
            }
            Self::Date => Json::text(values.as_primitive_opt::<Date32Type>()?.value_as_date(row)?.to_string()),
            Self::Struct(fields) => {
                let members = values.as_struct_opt()?;
                let member = |field: &super::Field| field.shape.value(members.column_by_name(&field.name)?, row);
                Json::object(fields.iter().filter_map(|field| Some((&field.name, member(field)?))))
            }
            Self::List(shape) => {
                let elements = values.as_list_opt::<i32>()?.value(row);
                Json::List((0..elements.len()).map(|at| shape.value(&elements, at).unwrap_or(Json::Null)).collect())
            }
        })
    }
}
