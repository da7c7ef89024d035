//! MySQL's names for our types, and the definition of a result's column.

use arrow::datatypes::{Field, Schema};
use icepilot_types::{Numeric, Type};

use super::error::{Code, Error};
use super::fields::put_counted;

/// `utf8mb4_bin`, since text is compared byte by byte.
pub const UTF8: u8 = 46;
const BINARY: u8 = 63;
const BYTES_PER_CHARACTER: u32 = 4;
/// The `decimals` of a type that has no fixed number.
const FLOATING: u8 = 31;
const BLOB_FLAG: u16 = 1 << 4;
const BINARY_FLAG: u16 = 1 << 7;
const MAX_COLUMNS: usize = u16::MAX as usize;

/// <https://dev.mysql.com/doc/dev/mysql-server/latest/field__types_8h.html>
pub mod type_code {
    pub const DECIMAL: u8 = 0;
    pub const TINY: u8 = 1;
    pub const SHORT: u8 = 2;
    pub const LONG: u8 = 3;
    pub const FLOAT: u8 = 4;
    pub const DOUBLE: u8 = 5;
    pub const NULL: u8 = 6;
    pub const TIMESTAMP: u8 = 7;
    pub const LONGLONG: u8 = 8;
    pub const INT24: u8 = 9;
    pub const DATE: u8 = 10;
    pub const TIME: u8 = 11;
    pub const DATETIME: u8 = 12;
    pub const YEAR: u8 = 13;
    pub const VARCHAR: u8 = 15;
    pub const BIT: u8 = 16;
    pub const JSON: u8 = 245;
    pub const NEWDECIMAL: u8 = 246;
    pub const ENUM: u8 = 247;
    pub const BLOB: u8 = 252;
    pub const VAR_STRING: u8 = 253;
    pub const STRING: u8 = 254;
}

pub struct Column<'a> {
    /// Empty in a query's result.
    pub table: &'a str,
    pub name: &'a str,
    pub ty: Type,
}

impl<'a> Column<'a> {
    pub fn all_of(schema: &'a Schema) -> Result<Vec<Self>, Error> {
        // A count of 0 would be read as an OK.
        if !(1..=MAX_COLUMNS).contains(&schema.fields().len()) {
            return Err(Code::TOO_MANY_COLUMNS.error(format!("a result must have from 1 to {MAX_COLUMNS} columns")));
        }
        schema.fields().iter().map(|field| Ok(Self { table: "", name: field.name(), ty: type_of(field)? })).collect()
    }

    pub fn parameter(ty: &Type) -> Self {
        Self { table: "", name: "?", ty: ty.stored() }
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        const FIXED_PART_BYTES: u8 = 12;
        let (code, length, decimals) = layout(&self.ty);
        let (collation, flags) = match code {
            type_code::VAR_STRING | type_code::STRING | type_code::JSON => (UTF8, 0),
            type_code::BLOB => (BINARY, BINARY_FLAG | BLOB_FLAG),
            // With the flag, Connector/J would give a boolean as bytes.
            type_code::TINY => (BINARY, 0),
            _ => (BINARY, BINARY_FLAG),
        };
        for name in ["def", "", self.table, self.table, self.name, self.name] {
            put_counted(name.as_bytes(), out);
        }
        out.extend([FIXED_PART_BYTES, collation, 0]);
        out.extend(length.to_le_bytes());
        out.push(code);
        out.extend(flags.to_le_bytes());
        out.extend([decimals, 0, 0]);
    }
}

/// Never a [`Type::Catalog`].
pub fn type_of(field: &Field) -> Result<Type, Error> {
    let unknown = || Code::NOT_SUPPORTED.error(format!("values of type {} can't be sent", field.data_type()));
    Type::of_field(field).map(|ty| ty.stored()).ok_or_else(unknown)
}

/// The type's code, the length of its longest text in bytes, and its digits after the point.
fn layout(ty: &Type) -> (u8, u32, u8) {
    use type_code::*;
    match ty {
        // Drivers take a length of 1 to mean a boolean.
        Type::Bool => (TINY, 1, 0),
        Type::Int2 => (SHORT, 6, 0),
        Type::Int4 => (LONG, 11, 0),
        Type::Int8 => (LONGLONG, 20, 0),
        &Type::Numeric(Numeric { precision, scale }) => {
            (NEWDECIMAL, u32::from(precision) + 1 + u32::from(scale > 0), scale)
        }
        Type::Float4 => (FLOAT, 12, FLOATING),
        Type::Float8 => (DOUBLE, 22, FLOATING),
        Type::Text | Type::Interval => (VAR_STRING, 65_535 * BYTES_PER_CHARACTER, 0),
        Type::Uuid => (STRING, 36 * BYTES_PER_CHARACTER, 0),
        Type::Bytea => (BLOB, u32::MAX, 0),
        Type::Date => (DATE, 10, 0),
        Type::Time => (TIME, 17, 6),
        Type::Timestamp => (DATETIME, 26, 6),
        Type::Timestamptz => (TIMESTAMP, 26, 6),
        Type::Json | Type::Jsonb | Type::Array(_) | Type::Struct(_) | Type::Map(..) => (JSON, u32::MAX, 0),
        Type::Catalog(ty) => layout(&ty.stored()),
    }
}
