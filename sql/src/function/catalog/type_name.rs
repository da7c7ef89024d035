//! The names of types, as SQL spells them.

use icepilot_types::SqlState;

use super::names::{is_builtin, parse_ident};
use crate::catalog::{Oid, TYPES, builtin_type};
use crate::function::strings::quote_ident;

/// A name in `pg_type`, and SQL's spellings of it. The first is the one that is printed.
const SPELLINGS: [(&str, &[&str]); 14] = [
    ("bool", &["boolean"]),
    ("int2", &["smallint"]),
    ("int4", &["integer", "int"]),
    ("int8", &["bigint"]),
    ("numeric", &["numeric", "decimal", "dec"]),
    ("float4", &["real"]),
    ("float8", &["double precision", "float"]),
    ("bpchar", &["character", "char"]),
    ("varchar", &["character varying", "char varying"]),
    ("time", &["time without time zone"]),
    ("timetz", &["time with time zone"]),
    ("timestamp", &["timestamp without time zone"]),
    ("timestamptz", &["timestamp with time zone"]),
    ("interval", &["interval"]),
];
/// What the modifiers of lengths and precisions have added to them.
const HEADER_BYTES: i32 = 4;

pub(super) fn format_type(oid: Oid, modifier: Option<i32>) -> String {
    let Some(ty) = builtin_type(oid) else { return if oid == 0 { "-" } else { "???" }.into() };
    if ty.element != 0 && ty.name.starts_with('_') {
        return format!("{}[]", format_type(ty.element, modifier));
    }
    let spelled = SPELLINGS.iter().find(|(name, _)| *name == ty.name);
    let spelled = spelled.map_or_else(|| quote_ident(&ty.name), |(_, spellings)| spellings[0].to_owned());
    match (ty.name.as_str(), modifier) {
        ("bpchar", Some(..0)) => ty.name.clone(),
        ("bpchar" | "varchar", Some(length @ 5..)) => format!("{spelled}({})", length - HEADER_BYTES),
        ("numeric", Some(size @ HEADER_BYTES..)) => {
            format!("numeric({},{})", (size - HEADER_BYTES) >> 16, (size - HEADER_BYTES) & 0x7ff)
        }
        ("time" | "timetz" | "timestamp" | "timestamptz", Some(digits @ 0..)) => {
            spelled.replacen(' ', &format!("({digits}) "), 1)
        }
        _ => spelled,
    }
}

pub(super) fn find_type(text: &str) -> Option<Oid> {
    let text = match text.split_once('(') {
        Some((before, rest)) => format!("{before} {}", rest.split_once(')')?.1),
        None => text.to_owned(),
    };
    let (name, is_array) = text.split_once('[').map_or((text.as_str(), false), |(element, _)| (element, true));
    let words = name.split_whitespace().collect::<Vec<_>>().join(" ").to_ascii_lowercase();
    let parts = match SPELLINGS.iter().find(|(_, spellings)| spellings.contains(&words.as_str())) {
        Some((name, _)) => vec![name.to_string()],
        None => parse_ident(name, SqlState::InvalidName).ok()?,
    };
    let ty = TYPES.iter().find(|ty| is_builtin(&parts, &ty.name))?;
    Some(if is_array { ty.array } else { ty.oid }).filter(|oid| *oid != 0)
}
