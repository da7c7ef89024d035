//! PostgreSQL's names: for types, and for result columns without an alias.

use icepilot_types::{CatalogType, Numeric, QueryError, SqlState, Type};
use sqlparser::ast::{self, ArrayElemTypeDef as Element, DataType as Name, ExactNumberInfo, TimezoneInfo};

use super::Result;
use super::construct::within_limits;
use crate::catalog::{INFORMATION_SCHEMA, PG_CATALOG, builtin_type};
use crate::error::unsupported;
use crate::parse::{folded, name_parts};

/// What a cast asks for.
pub(super) enum Target {
    Exactly(Type),
    /// `numeric` without a scale keeps the value's own.
    AnyNumeric,
    Varchar {
        max_characters: i32,
    },
    /// `char(n)`, or `bpchar` of any length. There is no padded type, so only for a constant that needs no padding.
    Char(Option<u64>),
}

impl Target {
    fn into_type(self) -> Result<Type> {
        match self {
            Self::Exactly(ty) => Ok(ty),
            Self::AnyNumeric => Ok(Type::Numeric(Numeric::DEFAULT)),
            Self::Varchar { .. } => Ok(Type::Text),
            Self::Char(_) => Err(no_padding()),
        }
    }
}

pub(super) fn no_padding() -> QueryError {
    unsupported("type char").with_hint("Use text. Only a constant that needs no padding can be cast to char.")
}

/// The type of a column or a member that is declared as `name`.
pub(crate) fn type_of(name: &Name) -> Result<Type> {
    match target(name)?.into_type()? {
        ty if ty.is_document() => Err(unsupported(format_args!("storing type {ty}")).with_hint("Declare it as text.")),
        ty if ty.contains(&|ty| ty.is_oid() && *ty != Type::OID) => Err(unsupported(format_args!("storing type {ty}"))),
        ty => Ok(ty.stored()),
    }
}

pub(super) fn target(name: &Name) -> Result<Target> {
    let ty = match name {
        Name::Bool | Name::Boolean => Type::Bool,
        Name::SmallInt(None) | Name::Int2(None) => Type::Int2,
        Name::Int(None) | Name::Integer(None) | Name::Int4(None) => Type::Int4,
        Name::BigInt(None) | Name::Int8(None) => Type::Int8,
        Name::Real | Name::Float4 | Name::Float(ExactNumberInfo::Precision(..=24)) => Type::Float4,
        Name::DoublePrecision | Name::Double(ExactNumberInfo::None) | Name::Float8 | Name::Float(_) => Type::Float8,
        Name::Numeric(size) | Name::Decimal(size) | Name::Dec(size) => match *size {
            ExactNumberInfo::None => return Ok(Target::AnyNumeric),
            ExactNumberInfo::Precision(precision) => numeric(precision, 0)?,
            ExactNumberInfo::PrecisionAndScale(precision, scale) => numeric(precision, scale)?,
        },
        Name::Varchar(length) | Name::CharacterVarying(length) => match length {
            Some(ast::CharacterLength::IntegerLength { length, .. }) => {
                return Ok(Target::Varchar { max_characters: (*length).try_into().unwrap_or(i32::MAX) });
            }
            _ => Type::Text,
        },
        Name::Char(None) | Name::Character(None) => return Ok(Target::Char(Some(1))),
        Name::Char(Some(ast::CharacterLength::IntegerLength { length, .. }))
        | Name::Character(Some(ast::CharacterLength::IntegerLength { length, .. })) => {
            return Ok(Target::Char(Some(*length)));
        }
        Name::Text | Name::String(None) => Type::Text,
        Name::Bytea | Name::Binary(None) => Type::Bytea,
        Name::Uuid => Type::Uuid,
        Name::JSON => Type::Json,
        Name::JSONB => Type::Jsonb,
        Name::Date => Type::Date,
        Name::Time(None | Some(6), TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => Type::Time,
        Name::Timestamp(None | Some(6), TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => Type::Timestamp,
        Name::Timestamp(None | Some(6), TimezoneInfo::Tz | TimezoneInfo::WithTimeZone) => Type::Timestamptz,
        Name::Interval { fields: None, precision: None } => Type::Interval,
        Name::Array(Element::SquareBracket(element, _) | Element::AngleBracket(element)) => match target(element)? {
            Target::Varchar { .. } => return Err(unsupported(format_args!("type {name}"))),
            element => Type::array_of(element.into_type()?),
        },
        Name::Struct(members, _) => struct_type(members)?,
        Name::Map(key, value) => Type::map_of(type_of(key)?, type_of(value)?),
        Name::Regclass => Type::Catalog(CatalogType::Regclass),
        Name::Custom(written, modifiers) if let Some(target) = custom(&name_parts(written), modifiers) => {
            return target;
        }
        other => return Err(unsupported(format_args!("type {}", other.to_string().to_lowercase()))),
    };
    within_limits(ty).map(Target::Exactly)
}

/// A type that is written as a name, in quotes or with its schema, and not as a keyword.
fn custom(parts: &[String], modifiers: &[String]) -> Option<Result<Target>> {
    let name = match parts {
        [name] => name.as_str(),
        [schema, name] if schema == PG_CATALOG => name,
        [schema, domain] if schema == INFORMATION_SCHEMA => match domain.as_str() {
            "sql_identifier" => "name",
            "character_data" | "yes_or_no" => "text",
            "cardinal_number" => "int4",
            _ => return None,
        },
        _ => return None,
    };
    let sizes: Vec<u64> = modifiers.iter().map(|size| size.parse().ok()).collect::<Option<_>>()?;
    let (element, is_array) = name.strip_prefix('_').map_or((name, false), |element| (element, true));
    let ty = match (name, &sizes[..]) {
        ("numeric", []) => return Some(Ok(Target::AnyNumeric)),
        ("numeric", &[precision]) => return Some(numeric(precision, 0).map(Target::Exactly)),
        ("numeric", &[precision, scale]) => {
            return Some(numeric(precision, scale.try_into().ok()?).map(Target::Exactly));
        }
        ("varchar", &[length]) => return Some(Ok(Target::Varchar { max_characters: length.try_into().ok()? })),
        ("bpchar", [] | [_]) => return Some(Ok(Target::Char(sizes.first().copied()))),
        ("varchar", []) => Type::Text,
        ("long", []) => Type::Int8,
        (_, []) => Type::scalars().find(|ty| catalog_name(ty) == Some(element))?,
        _ => return None,
    };
    Some(within_limits(if is_array { Type::array_of(ty) } else { ty }).map(Target::Exactly))
}

/// As in `pg_type`.
fn catalog_name(ty: &Type) -> Option<&'static str> {
    builtin_type(ty.oid()).map(|ty| ty.name.as_str())
}

pub(super) fn first_part(name: &ast::ObjectName) -> Option<&ast::Ident> {
    name.0.first()?.as_ident()
}

fn struct_type(written: &[ast::StructField]) -> Result<Type> {
    let mut members: Vec<(String, Type)> = Vec::new();
    for member in written {
        let unnamed = || SqlState::SyntaxError.error(format!("the member \"{member}\" needs a name and a type"));
        let name = folded(member.field_name.as_ref().ok_or_else(unnamed)?);
        if members.iter().any(|(other, _)| *other == name) {
            return Err(SqlState::DuplicateColumn.error(format!("member \"{name}\" specified more than once")));
        }
        members.push((name, type_of(&member.field_type)?));
    }
    if members.is_empty() {
        return Err(unsupported("a struct without members"));
    }
    Ok(Type::Struct(members))
}

fn numeric(precision: u64, scale: i64) -> Result<Type> {
    match (precision.try_into(), scale.try_into()) {
        (Ok(precision @ 1..=Numeric::MAX_PRECISION), Ok(scale)) if scale <= precision => {
            Ok(Type::Numeric(Numeric { precision, scale }))
        }
        _ => Err(SqlState::FeatureNotSupported.error("numeric needs a precision from 1 to 38, and a scale within it")),
    }
}

pub(super) fn column_name(expr: &ast::Expr) -> String {
    own_name(expr).or_else(|| fallback_name(expr)).unwrap_or_else(|| "?column?".into())
}

/// A name that survives a cast or a `CASE` around the expression.
fn own_name(expr: &ast::Expr) -> Option<String> {
    use ast::Expr as E;
    let keyword = match expr {
        E::Identifier(name) => return Some(folded(name)),
        E::CompoundIdentifier(names) => return names.last().map(folded),
        E::CompoundFieldAccess { root, access_chain } => {
            let last_field = access_chain.iter().rev().find_map(|access| match access {
                ast::AccessExpr::Dot(field) => Some(field),
                ast::AccessExpr::Subscript(_) => None,
            });
            return own_name(last_field.unwrap_or(root));
        }
        E::Function(function) => return name_parts(&function.name).pop(),
        E::Nested(inner) | E::Cast { expr: inner, .. } | E::Collate { expr: inner, .. } => return own_name(inner),
        E::Case { else_result, .. } => return own_name(else_result.as_ref()?),
        E::Subquery(query) => return first_column_name(&query.body),
        E::Exists { negated: false, .. } => "exists",
        E::Array(_) => "array",
        E::Extract { .. } => "extract",
        E::Ceil { .. } => "ceil",
        E::Floor { .. } => "floor",
        E::Overlay { .. } => "overlay",
        E::BinaryOp { op: ast::BinaryOperator::Overlaps, .. } => "overlaps",
        E::Position { .. } => "position",
        E::AtTimeZone { .. } => "timezone",
        E::Substring { shorthand: true, .. } => "substr",
        E::Substring { .. } => "substring",
        E::Trim { trim_where: Some(ast::TrimWhereField::Leading), .. } => "ltrim",
        E::Trim { trim_where: Some(ast::TrimWhereField::Trailing), .. } => "rtrim",
        E::Trim { .. } => "btrim",
        _ => return None,
    };
    Some(keyword.into())
}

fn fallback_name(expr: &ast::Expr) -> Option<String> {
    match expr {
        ast::Expr::Nested(inner) | ast::Expr::CompoundFieldAccess { root: inner, .. } => fallback_name(inner),
        ast::Expr::Case { .. } => Some("case".into()),
        ast::Expr::Interval(_) => Some("interval".into()),
        ast::Expr::Cast { data_type, .. } | ast::Expr::TypedString(ast::TypedString { data_type, .. }) => {
            type_name(data_type)
        }
        _ => None,
    }
}

fn type_name(name: &Name) -> Option<String> {
    match name {
        Name::Array(Element::SquareBracket(element, _) | Element::AngleBracket(element)) => type_name(element),
        Name::Struct(..) => Some("struct".into()),
        Name::Map(..) => Some("map".into()),
        Name::Varchar(_) | Name::CharacterVarying(_) => Some("varchar".into()),
        Name::Char(_) | Name::Character(_) => Some("bpchar".into()),
        Name::Custom(written, _) if name_parts(written) != ["long"] => name_parts(written).pop(),
        _ => catalog_name(&target(name).ok()?.into_type().ok()?).map(str::to_owned),
    }
}

fn first_column_name(body: &ast::SetExpr) -> Option<String> {
    match body {
        ast::SetExpr::Select(select) => match select.projection.first()? {
            ast::SelectItem::UnnamedExpr(expr) => Some(column_name(expr)),
            ast::SelectItem::ExprWithAlias { alias, .. } => Some(folded(alias)),
            _ => None,
        },
        ast::SetExpr::Query(query) => first_column_name(&query.body),
        ast::SetExpr::SetOperation { left, .. } => first_column_name(left),
        _ => None,
    }
}
