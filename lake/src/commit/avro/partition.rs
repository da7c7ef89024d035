//! Partition values in a manifest, and their summaries in its list: <https://iceberg.apache.org/spec/#avro>.

use apache_avro::types::Value;
use iceberg::Result;
use iceberg::spec::{
    Datum, FieldSummary, Literal, PartitionSpec, PrimitiveLiteral, PrimitiveType, Struct, StructType, Type,
};
use serde_json::{Value as Json, json};

use super::{invalid, record, schema};
use crate::write::is_order_disputed;

pub(super) struct PartitionFields(Vec<Field>);

struct Field {
    id: i32,
    /// One that Avro allows. Readers go by the id.
    name: String,
    kind: PrimitiveType,
}

impl PartitionFields {
    pub fn new(spec: &PartitionSpec, types: &StructType) -> Self {
        let fields = spec.fields().iter().zip(types.fields()).map(|(field, typed)| Field {
            id: field.field_id,
            name: avro_name(&field.name),
            // Only a void field can be of a nested type, and it is always NULL.
            kind: typed.field_type.as_primitive_type().cloned().unwrap_or(PrimitiveType::Int),
        });
        Self(fields.collect())
    }

    pub fn avro_fields(&self, with_logical_types: bool) -> Vec<Json> {
        self.0
            .iter()
            .map(|field| schema::optional(field.id, &field.name, field.avro_type(with_logical_types)))
            .collect()
    }

    pub fn record(&self, values: &Struct) -> Result<Value> {
        let fields = self.0.iter().zip(values.iter()).map(|(field, value)| {
            Ok((field.name.as_str(), value.map(|value| field.avro_value(value)).transpose()?.into()))
        });
        Ok(record(fields.collect::<Result<Vec<_>>>()?))
    }

    /// A summary without bounds says that all values are NULL, so where one can't have any there are no summaries.
    pub fn summaries(&self, partitions: &[&Struct]) -> Result<Option<Vec<FieldSummary>>> {
        let summary = |(position, field): (usize, &Field)| {
            let values = partitions.iter().filter_map(|values| values.iter().nth(position).flatten());
            let datums: Vec<_> = values.map(|value| field.datum(value)).collect::<Result<_>>()?;
            let numbers = || datums.iter().filter(|datum| !datum.is_nan());
            let lower = numbers().reduce(|a, b| if b < a { b } else { a });
            let upper = numbers().reduce(|a, b| if b > a { b } else { a });
            let summary = FieldSummary {
                contains_null: datums.len() < partitions.len(),
                contains_nan: Some(datums.iter().any(Datum::is_nan)),
                lower_bound: lower.map(Datum::to_bytes).transpose()?,
                upper_bound: upper.map(Datum::to_bytes).transpose()?,
            };
            Ok(lower.zip(upper).is_none_or(|(lower, upper)| !is_order_disputed(lower, upper)).then_some(summary))
        };
        self.0.iter().enumerate().map(summary).collect()
    }
}

impl Field {
    fn avro_type(&self, with_logical_type: bool) -> Json {
        let fixed =
            |size| json!({ "type": "fixed", "name": format!("fixed_{}", self.id.unsigned_abs()), "size": size });
        let timestamp =
            |name, is_utc| (json!({ "type": "long" }), json!({ "logicalType": name, "adjust-to-utc": is_utc }));
        let (mut stored, logical) = match self.kind {
            PrimitiveType::Boolean => return "boolean".into(),
            PrimitiveType::Int => return "int".into(),
            PrimitiveType::Long => return "long".into(),
            PrimitiveType::Float => return "float".into(),
            PrimitiveType::Double => return "double".into(),
            PrimitiveType::String => return "string".into(),
            PrimitiveType::Binary => return "bytes".into(),
            PrimitiveType::Fixed(size) => return fixed(size as usize),
            PrimitiveType::Uuid => (fixed(16), json!({ "logicalType": "uuid" })),
            PrimitiveType::Decimal { precision, scale } => (
                fixed(decimal_bytes(precision)),
                json!({ "logicalType": "decimal", "precision": precision, "scale": scale }),
            ),
            PrimitiveType::Date => (json!({ "type": "int" }), json!({ "logicalType": "date" })),
            PrimitiveType::Time => (json!({ "type": "long" }), json!({ "logicalType": "time-micros" })),
            PrimitiveType::Timestamp => timestamp("timestamp-micros", false),
            PrimitiveType::Timestamptz => timestamp("timestamp-micros", true),
            PrimitiveType::TimestampNs => timestamp("timestamp-nanos", false),
            PrimitiveType::TimestamptzNs => timestamp("timestamp-nanos", true),
        };
        if let (true, Json::Object(stored), Json::Object(logical)) = (with_logical_type, &mut stored, logical) {
            stored.extend(logical);
        }
        stored
    }

    fn avro_value(&self, value: &Literal) -> Result<Value> {
        let datum = self.datum(value)?;
        Ok(match (datum.literal(), &self.kind) {
            (PrimitiveLiteral::Boolean(value), _) => (*value).into(),
            (PrimitiveLiteral::Int(value), _) => (*value).into(),
            (PrimitiveLiteral::Long(value), _) => (*value).into(),
            (PrimitiveLiteral::Float(value), _) => if value.is_nan() { f32::NAN } else { value.0 }.into(),
            (PrimitiveLiteral::Double(value), _) => if value.is_nan() { f64::NAN } else { value.0 }.into(),
            (PrimitiveLiteral::String(value), _) => value.as_str().into(),
            (PrimitiveLiteral::Binary(bytes), PrimitiveType::Fixed(_)) => Value::Fixed(bytes.len(), bytes.clone()),
            (PrimitiveLiteral::Binary(bytes), _) => Value::Bytes(bytes.clone()),
            (PrimitiveLiteral::UInt128(value), _) => Value::Fixed(16, value.to_be_bytes().into()),
            (PrimitiveLiteral::Int128(value), PrimitiveType::Decimal { precision, .. })
                if matches!(value >> (8 * decimal_bytes(*precision) - 1), 0 | -1) =>
            {
                let size = decimal_bytes(*precision);
                Value::Fixed(size, value.to_be_bytes()[16 - size..].into())
            }
            _ => return Err(self.misfit()),
        })
    }

    /// In the field's current type, which may have been promoted since the file was written.
    fn datum(&self, value: &Literal) -> Result<Datum> {
        let value = value.as_primitive_literal().ok_or_else(|| self.misfit())?;
        let bytes = match (&value, &self.kind) {
            (PrimitiveLiteral::Int(value), PrimitiveType::Long) => return Ok(Datum::long(*value)),
            (PrimitiveLiteral::Float(value), PrimitiveType::Double) => return Ok(Datum::double(value.0)),
            (PrimitiveLiteral::Binary(value), PrimitiveType::Uuid) => value.clone(),
            (value, kind) if !kind.compatible(value) => return Err(self.misfit()),
            (PrimitiveLiteral::Boolean(value), _) => vec![u8::from(*value)],
            (PrimitiveLiteral::Int(value), _) => value.to_le_bytes().into(),
            (PrimitiveLiteral::Long(value), _) => value.to_le_bytes().into(),
            (PrimitiveLiteral::Float(value), _) => value.to_le_bytes().into(),
            (PrimitiveLiteral::Double(value), _) => value.to_le_bytes().into(),
            (PrimitiveLiteral::String(value), _) => value.as_bytes().into(),
            (PrimitiveLiteral::Binary(value), _) => value.clone(),
            (PrimitiveLiteral::Int128(value), _) => value.to_be_bytes().into(),
            (PrimitiveLiteral::UInt128(value), _) => value.to_be_bytes().into(),
            (PrimitiveLiteral::AboveMax | PrimitiveLiteral::BelowMin, _) => return Err(self.misfit()),
        };
        Datum::try_from_bytes(&bytes, self.kind.clone())
    }

    fn misfit(&self) -> iceberg::Error {
        invalid(format!("a value of partition field \"{}\" does not fit its type, {}", self.name, self.kind))
    }
}

fn decimal_bytes(precision: u32) -> usize {
    Type::decimal_required_bytes(precision).map_or(16, |bytes| bytes.min(16) as usize)
}

/// With each character that Avro forbids spelled as `_x` and its code, as other writers do.
fn avro_name(name: &str) -> String {
    let spelled = name.char_indices().map(|(at, character)| match character {
        '0'..='9' if at == 0 => format!("_{character}"),
        'a'..='z' | 'A'..='Z' | '0'..='9' | '_' => character.into(),
        other => format!("_x{:X}", u32::from(other)),
    });
    spelled.collect()
}
