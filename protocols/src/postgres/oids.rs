//! The numbers by which PostgreSQL knows its types.

use arrow::datatypes::DataType;
use icepilot_types::{Numeric, QueryError, SqlState, Type};

const UNSPECIFIED: u32 = 0;
const UNKNOWN: u32 = 705;
pub const JSON: u32 = 114;
pub const JSONB: u32 = 3802;
/// The first byte of a `jsonb` in the binary format.
pub const JSONB_VERSION: u8 = 1;
/// `varchar`, `bpchar` and `name`, each with its array's oid.
const TEXT_ALIASES: [(u32, u32); 3] = [(1043, 1015), (1042, 1014), (19, 1003)];

pub const SCALARS: [Type; 15] = [
    Type::Bool,
    Type::Int2,
    Type::Int4,
    Type::Int8,
    Type::Numeric(Numeric::DEFAULT),
    Type::Float4,
    Type::Float8,
    Type::Text,
    Type::Bytea,
    Type::Uuid,
    Type::Date,
    Type::Time,
    Type::Timestamp,
    Type::Timestamptz,
    Type::Interval,
];

pub fn of(ty: &Type) -> u32 {
    with_array(ty).0
}

/// The oids of `ty` and of an array of it.
fn with_array(ty: &Type) -> (u32, u32) {
    match ty {
        Type::Bool => (16, 1000),
        Type::Int2 => (21, 1005),
        Type::Int4 => (23, 1007),
        Type::Int8 => (20, 1016),
        Type::Numeric(_) => (1700, 1231),
        Type::Float4 => (700, 1021),
        Type::Float8 => (701, 1022),
        Type::Text => (25, 1009),
        Type::Bytea => (17, 1001),
        Type::Uuid => (2950, 2951),
        Type::Date => (1082, 1182),
        Type::Time => (1083, 1183),
        Type::Timestamp => (1114, 1115),
        Type::Timestamptz => (1184, 1185),
        Type::Interval => (1186, 1187),
        Type::Json => (JSON, 199),
        Type::Jsonb => (JSONB, 3807),
        Type::Array(element) if !ty.is_json() => (with_array(element).1, JSON),
        Type::Array(_) | Type::Struct(_) | Type::Map(..) => (JSON, JSON),
    }
}

/// `None` if the client leaves the type to the server, as it does with JSON, which can spell any nested type.
pub fn declared_type(oid: u32) -> Result<Option<Type>, QueryError> {
    if matches!(oid, UNSPECIFIED | UNKNOWN | JSON | JSONB) {
        return Ok(None);
    }
    let mut known =
        SCALARS.map(|ty| (with_array(&ty), ty)).into_iter().chain(TEXT_ALIASES.map(|oids| (oids, Type::Text)));
    match known.find(|((scalar, array), _)| oid == *scalar || oid == *array) {
        Some(((scalar, _), ty)) if oid == scalar => Ok(Some(ty)),
        Some((_, element)) => Ok(Some(Type::Array(Box::new(element)))),
        None => Err(SqlState::FeatureNotSupported.error(format!("the type with OID {oid} is not supported"))),
    }
}

/// `pg_type.typlen`, which is -1 where the length varies.
pub fn length(ty: &Type) -> i16 {
    match ty {
        Type::Bool => 1,
        Type::Int2 => 2,
        Type::Int4 | Type::Float4 | Type::Date => 4,
        Type::Int8 | Type::Float8 | Type::Time | Type::Timestamp | Type::Timestamptz => 8,
        Type::Uuid | Type::Interval => 16,
        Type::Numeric(_) | Type::Text | Type::Bytea | Type::Json | Type::Jsonb => -1,
        Type::Array(_) | Type::Struct(_) | Type::Map(..) => -1,
    }
}

/// The type of a result column, which must be in that type's own Arrow type.
pub fn column_type(data_type: &DataType) -> Result<Type, QueryError> {
    Type::from_arrow(data_type)
        .filter(|ty| ty.to_arrow().equals_datatype(data_type))
        .ok_or_else(|| SqlState::FeatureNotSupported.error(format!("values of type {data_type} cannot be sent")))
}
