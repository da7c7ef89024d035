//! `CommandGetXdbcTypeInfo`: the scalar types that a table's column can have.

use arrow_flight::sql::metadata::{XdbcTypeInfo, XdbcTypeInfoData, XdbcTypeInfoDataBuilder};
use arrow_flight::sql::{Nullable, Searchable, XdbcDataType as Xdbc, XdbcDatetimeSubcode as Subcode};
use icepilot_types::{Numeric, QueryError, Type};

use crate::flight::status::internal;

/// Each with its size: in digits for a number, in characters for a date or time, and otherwise in bytes.
const TYPES: [(Type, Xdbc, i32); 14] = [
    (Type::Bool, Xdbc::XdbcBit, 1),
    (Type::Int2, Xdbc::XdbcSmallint, 5),
    (Type::Int4, Xdbc::XdbcInteger, 10),
    (Type::Int8, Xdbc::XdbcBigint, 19),
    (Type::Numeric(Numeric::DEFAULT), Xdbc::XdbcDecimal, Numeric::MAX_PRECISION as i32),
    (Type::Float4, Xdbc::XdbcReal, 7),
    (Type::Float8, Xdbc::XdbcDouble, 15),
    (Type::Text, Xdbc::XdbcVarchar, i32::MAX),
    (Type::Bytea, Xdbc::XdbcVarbinary, i32::MAX),
    (Type::Uuid, Xdbc::XdbcBinary, 16),
    (Type::Date, Xdbc::XdbcDate, 10),
    (Type::Time, Xdbc::XdbcTime, 15),
    (Type::Timestamp, Xdbc::XdbcTimestamp, 26),
    (Type::Timestamptz, Xdbc::XdbcTimestamp, 32),
];

pub fn all() -> Result<XdbcTypeInfoData, QueryError> {
    let mut builder = XdbcTypeInfoDataBuilder::new();
    TYPES.into_iter().for_each(|(ty, data_type, size)| builder.append(describe(&ty, data_type, size)));
    builder.build().map_err(internal)
}

fn describe(ty: &Type, data_type: Xdbc, size: i32) -> XdbcTypeInfo {
    let (is_numeric, is_text) = (matches!(ty, Type::Numeric(_)), *ty == Type::Text);
    let quote = (!ty.is_number() && *ty != Type::Bool).then(|| "'".to_owned());
    let datetime_subcode = match ty {
        // A date shares this code.
        Type::Date => Some(Subcode::XdbcSubcodeYear),
        Type::Time => Some(Subcode::XdbcSubcodeTime),
        Type::Timestamp => Some(Subcode::XdbcSubcodeTimestamp),
        Type::Timestamptz => Some(Subcode::XdbcSubcodeTimestampWithTimezone),
        _ => None,
    };
    let scales = match ty {
        Type::Numeric(_) => Some((0, size)),
        Type::Time | Type::Timestamp | Type::Timestamptz => Some((6, 6)),
        _ => ty.is_integer().then_some((0, 0)),
    };
    XdbcTypeInfo {
        type_name: ty.to_string(),
        data_type,
        column_size: Some(size),
        literal_prefix: quote.clone(),
        literal_suffix: quote,
        create_params: is_numeric.then(|| vec!["precision".into(), "scale".into()]),
        nullable: Nullable::NullabilityNullable,
        case_sensitive: is_text,
        searchable: if is_text { Searchable::Full } else { Searchable::Basic },
        unsigned_attribute: ty.is_number().then_some(false),
        fixed_prec_scale: false,
        auto_increment: ty.is_number().then_some(false),
        local_type_name: None,
        minimum_scale: scales.map(|(least, _)| least),
        maximum_scale: scales.map(|(_, most)| most),
        sql_data_type: if datetime_subcode.is_some() { Xdbc::XdbcDatetime } else { data_type },
        datetime_subcode,
        num_prec_radix: ty.is_number().then_some(10),
        interval_precision: None,
    }
}
