//! An Iceberg table as a relation in a cluster's SQL.

use std::collections::HashMap;

use arrow::datatypes::DataType;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use icepilot_lake::{Column, Feature, Origin, Pinned, Table};
use icepilot_router::{Ineligible, ScanEstimate};
use icepilot_sql::Source;

use super::check::check_table;
use super::reshape::{constant, null, reshape};
use super::{Endpoint, Reader};
use crate::render::{Sql, column_name};

/// All that a query reads of one table in its `FROM`.
struct TableScan<'a, R> {
    reader: &'a R,
    alias: &'a str,
    table: &'a Table,
    /// None where the result can't depend on the table, and several where the optimizer copied the scan.
    estimates: Vec<&'a ScanEstimate>,
}

/// What [`crate::render::Dialect::relation`] is to give for each alias.
pub(crate) fn relations(reader: &impl Reader, endpoint: &Endpoint) -> Result<HashMap<String, String>, Ineligible> {
    let (query, mut relations) = (reader.guarded(), HashMap::new());
    for (alias, source) in &query.sources {
        let Source::Iceberg(table) = source else { continue };
        let estimates = query.estimate.scans.iter().filter(|estimate| estimate.alias == *alias);
        let scan = TableScan { reader, alias, table, estimates: estimates.collect() };
        relations.insert(alias.clone(), format!("({}) AS {alias}_rows", scan.select(endpoint)?));
    }
    Ok(relations)
}

impl<R: Reader> TableScan<'_, R> {
    fn select(&self, endpoint: &Endpoint) -> Sql {
        // A table that was never written has no snapshot to name.
        if self.estimates.iter().all(|estimate| estimate.scan.files.is_empty()) {
            return Ok(format!("SELECT {} WHERE false", self.items(|_, ty| null(self.reader, ty))?));
        }
        let pinned = self.table.pinned().ok_or_else(|| self.refusal("has uncommitted changes, which it can't see"))?;
        check_table(self.table, &pinned, &R::LIMITATIONS).map_err(|why| self.refusal(&why))?;
        if self.estimates.iter().any(|estimate| estimate.scan.unreadable() == Some(Feature::Encryption)) {
            return Err(self.refusal("uses encryption, which it can't read"));
        }
        let stored = pinned.columns();
        // The bound plan names every column, so those that the result can't depend on stand there as NULL.
        let items = self.items(|column, ty| match self.reads(column) {
            true => self.value(&pinned, &stored, column, ty),
            false => null(self.reader, ty),
        })?;
        let snapshot = self.reader.snapshot(&endpoint.remote_name(self.table.name()), pinned.snapshot_id);
        Ok(format!("SELECT {items} FROM {snapshot} AS snapshot"))
    }

    fn reads(&self, column: &Column) -> bool {
        self.estimates.iter().flat_map(|estimate| &estimate.scan.columns).any(|read| read.field_id == column.field_id)
    }

    fn value(&self, pinned: &Pinned, stored: &[Column], column: &Column, wanted: &DataType) -> Sql {
        let unreachable = || self.refusal(&format!("has a column \"{}\" that it can't name", column.name));
        let named = |name: &str| format!("snapshot.{}", self.reader.identifier(name));
        if let Some(metadata) = column.metadata() {
            let is_free = |name: &&str| stored.iter().all(|column| !column.name.eq_ignore_ascii_case(name));
            return self.reader.metadata_column(metadata).filter(is_free).map(named).ok_or_else(unreachable);
        }
        match pinned.origin(column).ok_or_else(unreachable)? {
            Origin::Constant(value) => constant(self.reader, &value, wanted),
            Origin::Stored { position, shape } => {
                let stored = &stored[position];
                let (mut sql, data_type) = (named(&stored.name), stored.data_type.as_ref().map_err(|_| unreachable())?);
                // Iceberg's Java library looks a condition's names up in the current schema, whatever the snapshot,
                // and Trino takes a narrower decimal's statistics for damage.
                if pinned.has_lost_its_name(stored)
                    || pinned.has_widened_decimal(stored)
                    || has_misleading_bounds(data_type)
                    || self.may_keep_null_partition(pinned, column)
                {
                    sql = unprunable(&sql, data_type);
                }
                reshape(self.reader, &sql, &shape, data_type, wanted)
            }
        }
    }

    /// Iceberg's Java library puts a partition of NULLs below every value, and the engines then trust it to have
    /// applied `<` or `<>`. A lower bound keeps those rows out either way.
    fn may_keep_null_partition(&self, pinned: &Pinned, column: &Column) -> bool {
        let is_bounded = |estimate: &&ScanEstimate| estimate.conditions.iter().any(|each| bounds_below(each, column));
        !self.estimates.iter().all(is_bounded) && pinned.has_null_partition(column)
    }

    fn items(&self, value: impl Fn(&Column, &DataType) -> Sql) -> Sql {
        let mut items = Vec::new();
        for column in self.table.columns() {
            let Ok(data_type) = &column.data_type else { continue };
            items.push(format!("{} AS {}", value(column, data_type)?, column_name(self.alias, column)));
        }
        Ok(if items.is_empty() { format!("true AS {}_nothing", self.alias) } else { items.join(", ") })
    }

    fn refusal(&self, why: &str) -> Ineligible {
        Ineligible(format!("\"{}\" {why}", self.table.name()))
    }
}

fn bounds_below(condition: &Expr, column: &Column) -> bool {
    let is_column = |expr: &Expr| expr.try_as_col().is_some_and(|named| named.name == column.name);
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
            Operator::And => bounds_below(left, column) || bounds_below(right, column),
            Operator::Or => bounds_below(left, column) && bounds_below(right, column),
            Operator::Eq | Operator::Gt | Operator::GtEq => is_column(left) && right.as_literal().is_some(),
            _ => false,
        },
        Expr::InList(within) => !within.negated && is_column(&within.expr),
        _ => false,
    }
}

/// Iceberg's Java library takes a float's bounds to cover NaN, puts -0 below 0, and compares UUIDs as signed numbers.
fn has_misleading_bounds(data_type: &DataType) -> bool {
    match data_type {
        DataType::Struct(members) => members.iter().any(|member| has_misleading_bounds(member.data_type())),
        _ => data_type.is_floating() || matches!(data_type, DataType::FixedSizeBinary(_)),
    }
}

/// The same value, in a form that neither engine pushes a condition through.
fn unprunable(sql: &str, data_type: &DataType) -> String {
    match data_type.is_nested() {
        true => format!("element_at(transform(sequence(1, 1), once -> {sql}), 1)"),
        false => format!("greatest({sql}, {sql})"),
    }
}
