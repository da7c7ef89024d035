//! The closed set of SQL types, each with exactly one Arrow type.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, IntervalUnit, TimeUnit};

use crate::CatalogType;

/// Where Flight SQL's clients look for the name of a column's type.
const TYPE_NAME_KEY: &str = "ARROW:FLIGHT:SQL:TYPE_NAME";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    Bool,
    Int2,
    Int4,
    Int8,
    Numeric(Numeric),
    Float4,
    Float8,
    Text,
    Bytea,
    Uuid,
    Date,
    Time,
    Timestamp,
    Timestamptz,
    Interval,
    /// These two are text to Arrow, so only a [`Self::field`] tells them from it. Nothing nested holds them.
    Json,
    Jsonb,
    /// Iceberg's list. It has one dimension, and its elements may be lists of any lengths.
    Array(Box<Type>),
    /// At least one member, each with a name of its own.
    Struct(Vec<(String, Type)>),
    /// From keys, which are distinct and never NULL, to values.
    Map(Box<Type>, Box<Type>),
    /// Only the binder and the wire formats see these. A plan has their [`Self::stored`] types.
    Catalog(CatalogType),
}

/// Unlike PostgreSQL's, a `numeric` always has a fixed scale within 38 digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Numeric {
    pub precision: u8,
    pub scale: u8,
}

impl Numeric {
    pub const MAX_PRECISION: u8 = 38;
    /// Stands for `numeric` where no value or column gives it a scale.
    pub const DEFAULT: Self = Self { precision: Self::MAX_PRECISION, scale: 16 };

    /// Room for `digits` before the point, as far as 38 in all allow.
    pub fn with_digits(digits: u8, scale: u8) -> Self {
        Self { precision: digits.saturating_add(scale).clamp(1, Self::MAX_PRECISION), scale }
    }

    /// The digits before the point.
    pub fn digits(self) -> u8 {
        self.precision - self.scale
    }
}

impl Type {
    pub const OID: Self = Self::Catalog(CatalogType::Oid);
    pub const NAME: Self = Self::Catalog(CatalogType::Name);
    pub const CHAR: Self = Self::Catalog(CatalogType::Char);

    /// Every type that isn't nested.
    pub fn scalars() -> impl Iterator<Item = Self> {
        use Type::*;
        let numbers = [Int2, Int4, Int8, Numeric(self::Numeric::DEFAULT), Float4, Float8];
        let others = [Bool, Text, Bytea, Uuid, Date, Time, Timestamp, Timestamptz, Interval, Json, Jsonb];
        numbers.into_iter().chain(others).chain(CatalogType::ALL.map(Catalog))
    }

    pub fn to_arrow(&self) -> DataType {
        match self {
            Self::Bool => DataType::Boolean,
            Self::Int2 => DataType::Int16,
            Self::Int4 => DataType::Int32,
            Self::Int8 => DataType::Int64,
            Self::Numeric(numeric) => DataType::Decimal128(numeric.precision, numeric.scale as i8),
            Self::Float4 => DataType::Float32,
            Self::Float8 => DataType::Float64,
            Self::Text | Self::Json | Self::Jsonb => DataType::Utf8,
            Self::Bytea => DataType::Binary,
            Self::Uuid => DataType::FixedSizeBinary(16),
            Self::Date => DataType::Date32,
            Self::Time => DataType::Time64(TimeUnit::Microsecond),
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::Timestamptz => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            Self::Interval => DataType::Interval(IntervalUnit::MonthDayNano),
            Self::Array(element) => DataType::new_list(element.to_arrow(), true),
            Self::Struct(members) => {
                DataType::Struct(members.iter().map(|(name, ty)| Field::new(name, ty.to_arrow(), true)).collect())
            }
            Self::Map(key, value) => {
                let pair = vec![Field::new("key", key.to_arrow(), false), Field::new("value", value.to_arrow(), true)];
                DataType::Map(Arc::new(Field::new_struct("entries", pair, false)), false)
            }
            Self::Catalog(ty) => ty.stored().to_arrow(),
        }
    }

    /// A column of a result or of a catalog table, marked if its Arrow type doesn't tell what it is.
    pub fn field(&self, name: &str) -> Field {
        let marks = Self::marked().any(|ty| ty == *self).then(|| (TYPE_NAME_KEY.to_owned(), self.to_string()));
        Field::new(name, self.to_arrow(), true).with_metadata(marks.into_iter().collect())
    }

    /// The inverse of [`Self::field`], and otherwise [`Self::from_arrow`].
    pub fn of_field(field: &Field) -> Option<Self> {
        let named = |name: &String| Self::marked().find(|ty| ty.to_string() == *name);
        let marked = field.metadata().get(TYPE_NAME_KEY).and_then(named);
        marked.filter(|ty| ty.to_arrow() == *field.data_type()).or_else(|| Self::from_arrow(field.data_type()))
    }

    /// `json` or `jsonb`, if [`Self::field`] marked `field` as one.
    pub fn document_in(field: &Field) -> Option<Self> {
        Self::of_field(field).filter(Self::is_document)
    }

    fn marked() -> impl Iterator<Item = Self> {
        let with_array = |ty| [Self::Catalog(ty), Self::array_of(Self::Catalog(ty))];
        [Self::Json, Self::Jsonb].into_iter().chain(CatalogType::ALL.into_iter().flat_map(with_array))
    }

    /// The same type, with an ordinary one for each [`CatalogType`] in it.
    pub fn stored(&self) -> Self {
        match self {
            Self::Catalog(ty) => ty.stored(),
            Self::Array(element) => Self::array_of(element.stored()),
            Self::Struct(members) => {
                Self::Struct(members.iter().map(|(name, ty)| (name.clone(), ty.stored())).collect())
            }
            Self::Map(key, value) => Self::map_of(key.stored(), value.stored()),
            other => other.clone(),
        }
    }

    /// The number by which PostgreSQL knows it. What PostgreSQL lacks is `json`.
    pub fn oid(&self) -> u32 {
        self.oids().0
    }

    /// Its own oid, and that of an array of it.
    fn oids(&self) -> (u32, u32) {
        const JSON: u32 = 114;
        match self {
            Self::Bool => (16, 1000),
            Self::Int2 => (21, 1005),
            Self::Int4 => (23, 1007),
            Self::Int8 => (20, 1016),
            Self::Numeric(_) => (1700, 1231),
            Self::Float4 => (700, 1021),
            Self::Float8 => (701, 1022),
            Self::Text => (25, 1009),
            Self::Bytea => (17, 1001),
            Self::Uuid => (2950, 2951),
            Self::Date => (1082, 1182),
            Self::Time => (1083, 1183),
            Self::Timestamp => (1114, 1115),
            Self::Timestamptz => (1184, 1185),
            Self::Interval => (1186, 1187),
            Self::Json => (JSON, 199),
            Self::Jsonb => (3802, 3807),
            Self::Array(element) if !self.is_json() => (element.oids().1, JSON),
            Self::Array(_) | Self::Struct(_) | Self::Map(..) => (JSON, JSON),
            Self::Catalog(ty) => ty.oids(),
        }
    }

    /// `pg_attribute.atttypmod`: the precision and scale of a `numeric` or of an array of them, or else -1.
    pub fn modifier(&self) -> i32 {
        match self {
            Self::Numeric(Numeric { precision, scale }) => (i32::from(*precision) << 16 | i32::from(*scale)) + 4,
            Self::Array(element) if !self.is_json() => element.modifier(),
            _ => -1,
        }
    }

    /// `pg_type.typlen`, which is -1 where the length varies.
    pub fn length(&self) -> i16 {
        match self {
            Self::Bool | Self::Catalog(CatalogType::Char) => 1,
            Self::Int2 => 2,
            Self::Int4 | Self::Float4 | Self::Date => 4,
            Self::Int8 | Self::Float8 | Self::Time | Self::Timestamp | Self::Timestamptz => 8,
            Self::Uuid | Self::Interval => 16,
            Self::Numeric(_) | Self::Text | Self::Bytea | Self::Json | Self::Jsonb => -1,
            Self::Array(_) | Self::Struct(_) | Self::Map(..) => -1,
            Self::Catalog(CatalogType::Name) => 64,
            Self::Catalog(ty) if ty.is_vector() => -1,
            Self::Catalog(_) => 4,
        }
    }

    /// The type that holds values of `data_type`. Cast them to its [`Self::to_arrow`], which may differ.
    pub fn from_arrow(data_type: &DataType) -> Option<Self> {
        use DataType as Arrow;
        Some(match data_type {
            Arrow::Boolean => Self::Bool,
            Arrow::Int8 | Arrow::Int16 | Arrow::UInt8 => Self::Int2,
            Arrow::Int32 | Arrow::UInt16 => Self::Int4,
            Arrow::Int64 | Arrow::UInt32 | Arrow::UInt64 => Self::Int8,
            Arrow::Decimal32(precision, scale)
            | Arrow::Decimal64(precision, scale)
            | Arrow::Decimal128(precision, scale) => {
                Self::Numeric(Numeric { precision: *precision, scale: (*scale).try_into().ok()? })
            }
            Arrow::Float16 | Arrow::Float32 => Self::Float4,
            Arrow::Float64 => Self::Float8,
            Arrow::Utf8 | Arrow::LargeUtf8 | Arrow::Utf8View => Self::Text,
            Arrow::FixedSizeBinary(16) => Self::Uuid,
            Arrow::Binary | Arrow::LargeBinary | Arrow::BinaryView | Arrow::FixedSizeBinary(_) => Self::Bytea,
            Arrow::Date32 | Arrow::Date64 => Self::Date,
            Arrow::Time32(_) | Arrow::Time64(_) => Self::Time,
            Arrow::Timestamp(_, None) => Self::Timestamp,
            Arrow::Timestamp(_, Some(_)) => Self::Timestamptz,
            Arrow::Interval(_) | Arrow::Duration(_) => Self::Interval,
            Arrow::List(element) | Arrow::LargeList(element) => Self::array_of(Self::from_arrow(element.data_type())?),
            Arrow::Struct(fields) if !fields.is_empty() => {
                let member = |field: &Arc<Field>| Some((field.name().clone(), Self::from_arrow(field.data_type())?));
                Self::Struct(fields.iter().map(member).collect::<Option<_>>()?)
            }
            Arrow::Map(entries, _) => {
                let Self::Struct(pair) = Self::from_arrow(entries.data_type())? else { return None };
                let [(_, key), (_, value)] = pair.try_into().ok()?;
                Self::map_of(key, value)
            }
            Arrow::Dictionary(_, values) => return Self::from_arrow(values),
            _ => return None,
        })
    }

    pub fn array_of(element: Self) -> Self {
        Self::Array(Box::new(element))
    }

    pub fn map_of(key: Self, value: Self) -> Self {
        Self::Map(Box::new(key), Box::new(value))
    }

    /// The types one level down: an array's element, a struct's members, or a map's key and value.
    pub fn children(&self) -> Vec<&Self> {
        match self {
            Self::Array(element) => vec![element],
            Self::Struct(members) => members.iter().map(|(_, ty)| ty).collect(),
            Self::Map(key, value) => vec![key, value],
            _ => Vec::new(),
        }
    }

    /// Whether `test` holds for this type, or for any within it.
    pub fn contains(&self, test: &impl Fn(&Self) -> bool) -> bool {
        test(self) || self.children().into_iter().any(|child| child.contains(test))
    }

    pub fn is_nested(&self) -> bool {
        matches!(self, Self::Array(_) | Self::Struct(_) | Self::Map(..))
    }

    /// Whether its text form is JSON, because PostgreSQL has no such type that drivers decode.
    pub fn is_json(&self) -> bool {
        match self {
            Self::Array(element) => element.is_nested(),
            other => other.is_nested(),
        }
    }

    pub fn is_document(&self) -> bool {
        matches!(self, Self::Json | Self::Jsonb)
    }

    /// `oid`, or one of the `reg` types.
    pub fn is_oid(&self) -> bool {
        matches!(self, Self::Catalog(ty) if ty.stored() == Self::Int8)
    }

    pub fn is_integer(&self) -> bool {
        matches!(self, Self::Int2 | Self::Int4 | Self::Int8)
    }

    pub fn is_float(&self) -> bool {
        matches!(self, Self::Float4 | Self::Float8)
    }

    pub fn is_number(&self) -> bool {
        self.is_integer() || self.is_float() || matches!(self, Self::Numeric(_))
    }
}

/// As PostgreSQL's error messages spell it.
impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Bool => "boolean",
            Self::Int2 => "smallint",
            Self::Int4 => "integer",
            Self::Int8 => "bigint",
            Self::Numeric(_) => "numeric",
            Self::Float4 => "real",
            Self::Float8 => "double precision",
            Self::Text => "text",
            Self::Bytea => "bytea",
            Self::Uuid => "uuid",
            Self::Date => "date",
            Self::Time => "time without time zone",
            Self::Timestamp => "timestamp without time zone",
            Self::Timestamptz => "timestamp with time zone",
            Self::Interval => "interval",
            Self::Json => "json",
            Self::Jsonb => "jsonb",
            Self::Catalog(CatalogType::Char) => "\"char\"",
            Self::Catalog(ty) => ty.name(),
            Self::Array(element) => return write!(f, "{element}[]"),
            Self::Struct(members) => {
                let members: Vec<_> = members.iter().map(|(name, ty)| format!("{name} {ty}")).collect();
                return write!(f, "struct<{}>", members.join(", "));
            }
            Self::Map(key, value) => return write!(f, "map<{key}, {value}>"),
        })
    }
}
