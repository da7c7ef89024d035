//! What a statement refers to: the tables to resolve before it is bound, and its parameters.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use icepilot_lake::{MetadataTable, TableName};
use icepilot_types::{QueryError, SqlState};
use sqlparser::ast::{self, Visit, Visitor};

use super::{Name, Query, Write, folded, name_parts};
use crate::catalog::{PG_CATALOG, PG_TEMP};

/// The Postgres protocol counts parameters in 16 bits.
const MAX_PARAMETERS: usize = u16::MAX as usize;
const METADATA_COLUMNS: [&str; 4] = ["_file", "_pos", "_row_id", "_last_updated_sequence_number"];

#[derive(Debug, Default)]
pub(crate) struct References {
    /// Every name in a `FROM`, those of common table expressions included.
    pub relations: Vec<Name>,
    pub versions: Vec<(Name, ast::TableVersion)>,
    pub names_metadata_column: bool,
    highest_parameter: usize,
}

/// Where names without a catalog or a schema are looked for.
#[derive(Clone, Copy)]
pub struct SearchPath<'a> {
    pub catalog: &'a str,
    pub namespaces: &'a [String],
}

impl SearchPath<'_> {
    /// The tables that a name of one, two or more parts can mean, in the order to try them.
    ///
    /// Temporary tables come first, and then `pg_catalog`, unless the path gives it a place.
    pub fn candidates(self, name: &[String]) -> Vec<TableName> {
        let [table] = name else { return self.stated(name) };
        let is_placed = self.namespaces.iter().any(|namespace| namespace == PG_CATALOG);
        let implied = std::iter::once(PG_TEMP).chain((!is_placed).then_some(PG_CATALOG));
        let stated = self.stated(name).into_iter().filter(|name| name.namespace != PG_TEMP);
        implied.map(|namespace| TableName::new(self.catalog, namespace, table)).chain(stated).collect()
    }

    /// Without the schemas that are searched unasked.
    pub fn stated(self, name: &[String]) -> Vec<TableName> {
        let Self { catalog, namespaces } = self;
        let named = |catalog: &str, namespace: &str, table: &String| {
            TableName::new(catalog, if namespace == "pg_temp" { PG_TEMP } else { namespace }, table)
        };
        match name {
            [] => Vec::new(),
            [table] => namespaces.iter().map(|namespace| named(catalog, namespace, table)).collect(),
            [namespace, table] => vec![named(catalog, namespace, table)],
            [catalog, namespace @ .., table] => vec![named(catalog, &namespace.join("."), table)],
        }
    }
}

impl Query {
    /// For each name in the query, the tables that it can mean, to be resolved in one view before binding.
    pub fn lookups(&self, search_path: SearchPath) -> Vec<Vec<TableName>> {
        let relations = self.references.relations.iter().cloned();
        let inspected = relations.clone().filter_map(|name| Some(metadata_table(&name)?.0));
        let names: BTreeSet<_> = relations.chain(inspected).collect();
        names.iter().map(|name| search_path.candidates(name)).collect()
    }
}

/// Splits `shop."orders$files"` or `shop.orders.files`. A real table of that name comes first.
pub(crate) fn metadata_table(name: &[String]) -> Option<(Name, MetadataTable)> {
    let (last, rest) = name.split_last()?;
    match last.rsplit_once('$') {
        Some((table, kind)) => Some(([rest, &[table.into()]].concat(), kind.parse().ok()?)),
        None => Some((rest.to_vec(), last.parse().ok()?)).filter(|_| rest.len() > 1),
    }
}

impl References {
    /// Walks the whole of `syntax`, and stops at anything in it that writes.
    pub fn collect(&mut self, syntax: &impl Visit) -> Result<(), Box<Write>> {
        syntax.visit(self).break_value().map_or(Ok(()), |command| Err(Write::Unsupported(command).into()))
    }

    pub fn parameter_count(&self) -> Result<usize, QueryError> {
        match self.highest_parameter {
            count @ ..=MAX_PARAMETERS => Ok(count),
            count => Err(SqlState::UndefinedParameter.error(format!("there is no parameter ${count}"))),
        }
    }
}

impl Visitor for References {
    type Break = String;

    fn pre_visit_statement(&mut self, statement: &ast::Statement) -> ControlFlow<String> {
        ControlFlow::Break(format!("{} within a query", super::classify::first_word(statement)))
    }

    fn pre_visit_query(&mut self, query: &ast::Query) -> ControlFlow<String> {
        match query.locks.first() {
            Some(lock) => ControlFlow::Break(format!("SELECT FOR {}", lock.lock_type)),
            None => ControlFlow::Continue(()),
        }
    }

    fn pre_visit_select(&mut self, select: &ast::Select) -> ControlFlow<String> {
        if select.into.is_some() { ControlFlow::Break("SELECT INTO".into()) } else { ControlFlow::Continue(()) }
    }

    fn pre_visit_table_factor(&mut self, factor: &ast::TableFactor) -> ControlFlow<String> {
        if let ast::TableFactor::Table { name, version, args: None, .. } = factor {
            self.relations.push(name_parts(name));
            self.versions.extend(version.clone().map(|version| (name_parts(name), version)));
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &ast::Expr) -> ControlFlow<String> {
        let column = match expr {
            ast::Expr::Identifier(name) => Some(name),
            ast::Expr::CompoundIdentifier(parts) => parts.last(),
            _ => None,
        };
        let column = column.filter(|name| name.value.starts_with('_'));
        self.names_metadata_column |= column.is_some_and(|name| METADATA_COLUMNS.contains(&&*folded(name)));
        ControlFlow::Continue(())
    }

    fn pre_visit_value(&mut self, literal: &ast::ValueWithSpan) -> ControlFlow<String> {
        if let ast::Value::Placeholder(name) = &literal.value {
            let number = name.strip_prefix('$').and_then(|digits| digits.parse().ok());
            self.highest_parameter = self.highest_parameter.max(number.unwrap_or(0));
        }
        ControlFlow::Continue(())
    }
}
