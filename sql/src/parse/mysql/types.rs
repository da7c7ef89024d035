//! MySQL's names of types.

use sqlparser::ast::{DataType, ExactNumberInfo, TimezoneInfo};

/// PostgreSQL's name for the narrowest type that holds every value of `name`.
pub(crate) fn shared_type(name: DataType) -> DataType {
    use DataType as T;
    match name {
        T::TinyInt(Some(1)) => T::Boolean,
        T::TinyInt(_) | T::TinyIntUnsigned(_) | T::SmallInt(_) | T::SmallIntUnsigned(_) => T::Int(None),
        T::MediumInt(_) | T::MediumIntUnsigned(_) | T::Int(_) | T::Integer(_) => T::Int(None),
        T::IntUnsigned(_) | T::IntegerUnsigned(_) | T::BigInt(_) => T::BigInt(None),
        T::Signed | T::SignedInteger | T::Unsigned | T::UnsignedInteger => T::BigInt(None),
        T::BigIntUnsigned(_) => T::Decimal(ExactNumberInfo::Precision(20)),
        T::Decimal(ExactNumberInfo::None) | T::Numeric(ExactNumberInfo::None) | T::Dec(ExactNumberInfo::None) => {
            T::Decimal(ExactNumberInfo::Precision(10))
        }
        T::Float(ExactNumberInfo::None) => T::Float4,
        T::Real => T::Float8,
        T::Char(length) | T::Character(length) | T::Nvarchar(length) => T::Varchar(length),
        T::TinyText | T::MediumText | T::LongText => T::Text,
        T::Binary(_) | T::Varbinary(_) | T::TinyBlob | T::Blob(_) | T::MediumBlob | T::LongBlob => T::Bytea,
        T::Time(_, zone) => T::Time(None, zone),
        T::Datetime(_) => T::Timestamp(None, TimezoneInfo::None),
        T::Timestamp(_, TimezoneInfo::None) => T::Timestamp(None, TimezoneInfo::Tz),
        other => other,
    }
}
