//! The type that a new table gives a column, as it widens from file to file.

use std::sync::Arc;

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, Fields, TimeUnit};

use super::names;
use super::text::Kind;

#[derive(Clone)]
pub enum Shape {
    /// Inferred from text.
    Cells(Kind),
    /// A primitive type from Parquet, which text has to fit.
    Declared(DataType),
    Struct(Vec<(String, Shape)>),
    List(Box<Shape>),
    Map(Box<Shape>, Box<Shape>),
}

impl Shape {
    /// `None` for a type that Iceberg has nothing like.
    pub fn declared(data_type: &DataType) -> Option<Self> {
        use DataType::*;
        let inner = |field: &Field| Self::declared(field.data_type());
        if let Some((key, value)) = names::key_and_value(data_type) {
            return Some(Self::Map(inner(key)?.into(), inner(value)?.into()));
        }
        Some(Self::Declared(match data_type {
            Null => return Some(Self::Cells(Kind::Empty)),
            Dictionary(_, values) => return Self::declared(values),
            Struct(fields) => {
                let members = fields.iter().map(|field| Some((field.name().clone(), inner(field)?)));
                return members.collect::<Option<_>>().map(Self::Struct);
            }
            List(element) | LargeList(element) | FixedSizeList(element, _) => {
                return Some(Self::List(inner(element)?.into()));
            }
            Boolean | Float64 | FixedSizeBinary(16) => data_type.clone(),
            Int8 | Int16 | Int32 | UInt8 | UInt16 => Int32,
            Int64 | UInt32 => Int64,
            UInt64 => Decimal128(20, 0),
            Float16 | Float32 => Float32,
            Decimal32(digits, scale)
            | Decimal64(digits, scale)
            | Decimal128(digits, scale)
            | Decimal256(digits, scale) => decimal(i16::from(*digits) - i16::from(*scale), *scale),
            Date32 | Date64 => Date32,
            Time32(_) | Time64(_) => Time64(TimeUnit::Microsecond),
            Timestamp(_, zone) => Timestamp(TimeUnit::Microsecond, zone.as_ref().map(|_| "UTC".into())),
            Utf8 | LargeUtf8 | Utf8View => Utf8,
            Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Binary,
            _ => return None,
        }))
    }

    /// Makes room for `other`. Columns that only text can hold now are added to `clashes`.
    pub fn widen(&mut self, other: Self, path: &str, clashes: &mut Vec<String>) {
        match (&mut *self, other) {
            (_, Self::Cells(Kind::Empty)) => {}
            (Self::Cells(Kind::Empty), other) | (Self::Cells(_), other @ Self::Declared(_)) => *self = other,
            (Self::Declared(one), Self::Declared(other)) => *one = wider(one, &other),
            (Self::Cells(one), Self::Cells(other)) if one.merge(other).is_some() => {
                *one = one.merge(other).unwrap_or(Kind::Text);
            }
            (Self::List(one), Self::List(other)) => one.widen(*other, &names::element(path), clashes),
            (Self::Map(key, value), Self::Map(other_key, other_value)) => {
                key.widen(*other_key, path, clashes);
                value.widen(*other_value, &names::element(path), clashes);
            }
            (Self::Struct(members), Self::Struct(others)) => {
                let known: Vec<_> = members.iter().map(|(name, _)| name.as_str()).collect();
                let positions: Vec<_> = others.iter().map(|(name, _)| names::find(name, &known)).collect();
                for ((name, shape), position) in others.into_iter().zip(positions) {
                    match position {
                        Some(position) => members[position].1.widen(shape, &names::member(path, &name), clashes),
                        None => members.push((name, shape)),
                    }
                }
            }
            // Reading tells what doesn't fit these.
            (Self::Declared(_) | Self::Map(..), _) => {}
            (_, other @ Self::Map(..)) => *self = other,
            (Self::Cells(Kind::Text), _) => {}
            _ => {
                clashes.push(path.into());
                *self = Self::Cells(Kind::Text);
            }
        }
    }

    pub fn data_type(&self) -> DataType {
        match self {
            Self::Cells(kind) => kind.data_type(),
            Self::Declared(data_type) => data_type.clone(),
            // Parquet has no struct without members.
            Self::Struct(members) if members.is_empty() => DataType::Utf8,
            Self::Struct(members) => DataType::Struct(
                members.iter().map(|(name, shape)| Field::new(name, shape.data_type(), true)).collect(),
            ),
            Self::List(element) => DataType::new_list(element.data_type(), true),
            Self::Map(key, value) => {
                let entry = [Field::new("key", key.data_type(), false), Field::new("value", value.data_type(), true)];
                DataType::Map(Arc::new(Field::new_struct("entries", Fields::from_iter(entry), false)), false)
            }
        }
    }
}

/// Where neither holds the other, the first stays, and reading tells what doesn't fit it.
fn wider(one: &DataType, other: &DataType) -> DataType {
    use DataType::*;
    let digits_and_scale = |data_type: &DataType| match data_type {
        Int32 => Some((10, 0)),
        Int64 => Some((19, 0)),
        Decimal128(precision, scale) => Some((i16::from(*precision) - i16::from(*scale), *scale)),
        _ => None,
    };
    match (one, other, digits_and_scale(one).zip(digits_and_scale(other))) {
        _ if one == other => one.clone(),
        (Int32 | Int64, Int32 | Int64, _) => Int64,
        (.., Some((one, other))) => decimal(one.0.max(other.0), one.1.max(other.1)),
        _ if one.is_numeric() && other.is_numeric() => Float64,
        (Date32, Timestamp(_, None), _) => other.clone(),
        _ => one.clone(),
    }
}

fn decimal(whole_digits: i16, scale: i8) -> DataType {
    let most = i16::from(DECIMAL128_MAX_PRECISION);
    let scale = i16::from(scale).clamp(0, most);
    DataType::Decimal128((whole_digits + scale).clamp(1, most) as u8, scale as i8)
}
