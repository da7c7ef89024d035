//! Between an object's OID and its name, as the `reg` types have it.

use icepilot_types::{CatalogType, QueryError, SqlState};

use super::CatalogCall;
use super::type_name::{find_type, format_type};
use crate::catalog::{FUNCTIONS, Oid, PG_CATALOG, builtin_function, builtin_type};
use crate::function::strings::quote_ident;
use crate::no_such_table;

impl CatalogCall {
    /// The OID itself if nothing has it.
    pub(super) fn name_of(&self, ty: CatalogType, oid: Oid) -> Result<String, QueryError> {
        let directory = || self.viewer().map(|viewer| &viewer.directory);
        let name = match ty {
            _ if oid == 0 => Some("-".into()),
            CatalogType::Regtype => builtin_type(oid).map(|_| format_type(oid, None)),
            CatalogType::Regproc => builtin_function(oid).map(|function| quote_ident(&function.name)),
            CatalogType::Regnamespace => directory()?.namespace(oid).map(|namespace| quote_ident(&namespace.name)),
            CatalogType::Regrole => directory()?.role(oid).map(|role| quote_ident(&role.name)),
            _ => {
                let viewer = self.viewer()?;
                viewer.directory.relation(oid).map(|relation| match quote_ident(&relation.name) {
                    name if viewer.directory.is_visible(relation, viewer.search_path()) => name,
                    name => format!("{}.{name}", quote_ident(&relation.namespace)),
                })
            }
        };
        Ok(name.unwrap_or_else(|| oid.to_string()))
    }

    pub(super) fn find(&self, ty: CatalogType, text: &str, is_required: bool) -> Result<Option<Oid>, QueryError> {
        if let Some(oid) = text.parse().ok().or((text == "-").then_some(0)).filter(|_| is_required) {
            return Ok(Some(oid));
        }
        let parts = || parse_ident(text, SqlState::InvalidName);
        let directory = || self.viewer().map(|viewer| &viewer.directory);
        let (found, state, kind) = match ty {
            CatalogType::Regtype => (find_type(text), SqlState::UndefinedObject, "type"),
            CatalogType::Regproc => {
                let parts = parts()?;
                let function = FUNCTIONS.iter().find(|function| is_builtin(&parts, &function.name));
                (function.map(|function| function.oid), SqlState::UndefinedFunction, "function")
            }
            CatalogType::Regnamespace => {
                let namespace = directory()?.namespace_named(&parts()?.join("."));
                (namespace.map(|namespace| namespace.oid), SqlState::InvalidSchemaName, "schema")
            }
            CatalogType::Regrole => {
                let name = parts()?.join(".");
                let role = directory()?.roles.iter().find(|role| role.name == name);
                (role.map(|role| role.oid), SqlState::UndefinedObject, "role")
            }
            _ => {
                let (viewer, parts) = (self.viewer()?, parts()?);
                let found = viewer.directory.resolve(&parts, viewer.search_path()).map(|relation| relation.oid);
                return if found.is_none() && is_required { Err(no_such_table(&parts)) } else { Ok(found) };
            }
        };
        if found.is_none() && is_required {
            return Err(state.error(format!("{kind} \"{text}\" does not exist")));
        }
        Ok(found)
    }
}

/// Whether `parts` spell `name`, alone or in `pg_catalog`.
pub(super) fn is_builtin(parts: &[String], name: &str) -> bool {
    parts == [name] || parts == [PG_CATALOG, name]
}

/// The folded parts of a dotted name.
pub(super) fn parse_ident(text: &str, if_invalid: SqlState) -> Result<Vec<String>, QueryError> {
    split(text, if_invalid == SqlState::InvalidName)
        .ok_or_else(|| if_invalid.error(format!("string is not a valid identifier: \"{text}\"")))
}

/// The `reg` types are lenient: they take any characters without quotes.
fn split(mut rest: &str, is_lenient: bool) -> Option<Vec<String>> {
    let mut parts = Vec::new();
    loop {
        let (part, after) = match rest.trim_start().strip_prefix('"') {
            Some(quoted) => split_quoted(quoted)?,
            None => split_bare(rest.trim_start(), is_lenient)?,
        };
        parts.push(Some(part).filter(|part| !part.is_empty())?);
        match after.trim_start() {
            "" => return Some(parts),
            after => rest = after.strip_prefix('.')?,
        }
    }
}

fn split_quoted(mut rest: &str) -> Option<(String, &str)> {
    let mut name = String::new();
    loop {
        let (part, after) = rest.split_once('"')?;
        name.push_str(part);
        let Some(after) = after.strip_prefix('"') else { return Some((name, after)) };
        name.push('"');
        rest = after;
    }
}

fn split_bare(text: &str, is_lenient: bool) -> Option<(String, &str)> {
    let (name, after) =
        text.split_at(text.find(|next: char| next == '.' || next.is_whitespace()).unwrap_or(text.len()));
    let is_letter = |next: char| next.is_ascii_alphabetic() || next == '_' || !next.is_ascii();
    let is_plain =
        name.starts_with(is_letter) && name.chars().all(|next| is_letter(next) || next.is_ascii_digit() || next == '$');
    (is_lenient || is_plain).then(|| (name.to_ascii_lowercase(), after))
}
