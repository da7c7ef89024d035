//! The numbers by which PostgreSQL knows its types.

use arrow::datatypes::Field;
use icepilot_types::{CatalogType, Numeric, QueryError, SqlState, Type};

const UNSPECIFIED: u32 = 0;
const UNKNOWN: u32 = 705;
pub const JSON: u32 = 114;
pub const JSONB: u32 = 3802;
/// The first byte of a `jsonb` in the binary format.
pub const JSONB_VERSION: u8 = 1;
/// `varchar` and `bpchar`, each with its array's oid.
const TEXT_ALIASES: [(u32, u32); 2] = [(1043, 1015), (1042, 1014)];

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
    ty.oid()
}

/// `None` if the client leaves the type to the server, as it does with JSON, which can spell any nested type.
pub fn declared_type(oid: u32) -> Result<Option<Type>, QueryError> {
    if matches!(oid, UNSPECIFIED | UNKNOWN | JSON | JSONB) {
        return Ok(None);
    }
    let of_catalogs = CatalogType::ALL.into_iter().filter(|ty| !ty.is_vector()).map(Type::Catalog);
    let own = SCALARS.into_iter().chain(of_catalogs).map(|ty| ((ty.oid(), Type::array_of(ty.clone()).oid()), ty));
    let mut known = own.chain(TEXT_ALIASES.map(|oids| (oids, Type::Text)));
    match known.find(|((scalar, array), _)| oid == *scalar || oid == *array) {
        Some(((scalar, _), ty)) if oid == scalar => Ok(Some(ty)),
        Some((_, element)) => Ok(Some(Type::array_of(element))),
        None => Err(SqlState::FeatureNotSupported.error(format!("the type with OID {oid} is not supported"))),
    }
}

/// The type of a result column, which must be in that type's own Arrow type.
pub fn column_type(field: &Field) -> Result<Type, QueryError> {
    let data_type = field.data_type();
    Type::of_field(field)
        .filter(|ty| ty.to_arrow().equals_datatype(data_type))
        .ok_or_else(|| SqlState::FeatureNotSupported.error(format!("values of type {data_type} cannot be sent")))
}
