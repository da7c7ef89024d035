//! A mask replaces its column at the table scan, so no alias, filter, join, error or pruning can reach the raw value.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, ScalarValue};
use datafusion::error::DataFusionError;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, lit};
use icepilot_lake::{Table, TableName};
use icepilot_sql::{Call, Function, HashKey, Source, from_datafusion};
use icepilot_types::{QueryError, Type};
use serde::Deserialize;

use super::{Guards, Refusal};
use crate::Estimate;

/// The one that reveals less comes last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Mask {
    /// Equal values stay equal, so that they can still be counted and joined. Only text and integers can hold a
    /// hash: other types read as NULL.
    Hash,
    Null,
}

/// Names match in any case, and a column stays masked when it is renamed.
#[derive(Clone, Debug)]
pub struct MaskRule {
    pub table: TableName,
    pub column: String,
    pub mask: Mask,
}

impl MaskRule {
    pub fn covers(&self, table: &TableName) -> bool {
        self.table.to_string().eq_ignore_ascii_case(&table.to_string())
    }
}

/// Returns the masked plan, and the full names of the columns masked in it.
pub(super) fn apply(
    guards: &Guards,
    plan: LogicalPlan,
    sources: &HashMap<String, Source>,
) -> Result<(LogicalPlan, Vec<(String, Mask)>), QueryError> {
    let (mut by_alias, mut masked) = (HashMap::new(), Vec::new());
    for (alias, source) in sources {
        let table = match source {
            Source::Iceberg(table) => table,
            Source::Metadata { table, kind, .. } if kind.reveals_values(table) => {
                guards.check_unmasked(table.name())?;
                continue;
            }
            Source::Metadata { .. } | Source::System(_) | Source::Temporary(_) => continue,
        };
        let masks = masks_of(guards, table)?;
        masked.extend(masks.iter().map(|(column, mask)| (format!("{}.{column}", table.name()), *mask)));
        by_alias.extend((!masks.is_empty()).then_some((alias.as_str(), masks)));
    }
    if by_alias.is_empty() {
        return Ok((plan, masked));
    }
    masked.sort();
    masked.dedup();
    let plan = plan.transform_up_with_subqueries(|node| match &node {
        LogicalPlan::TableScan(scan) if let Some(masks) = by_alias.get(scan.table_name.table()) => {
            cover(node, masks, &guards.hash_key).map(Transformed::yes)
        }
        _ => Ok(Transformed::no(node)),
    });
    Ok((plan.map_err(|error| from_datafusion(&error))?.data, masked))
}

/// Puts NULL for each hash that the result can't depend on, so that an engine is given the key only where it needs it.
pub(super) fn drop_unread_hashes(plan: LogicalPlan, estimate: &Estimate) -> Result<LogicalPlan, DataFusionError> {
    let is_read = |column: &Column| {
        let alias = column.relation.as_ref().map(|relation| relation.table());
        let scans = estimate.scans.iter().filter(|estimate| alias.is_none_or(|alias| estimate.alias == alias));
        scans.flat_map(|estimate| &estimate.scan.columns).any(|read| read.name == column.name)
    };
    let replace = |expr: Expr| {
        if let Expr::ScalarFunction(function) = &expr
            && let Some(Call { function: Function::Hash(_), result, .. }) = Call::of(&function.func)
            && matches!(&function.args[..], [Expr::Column(column)] if !is_read(column))
        {
            return Ok(Transformed::yes(lit(ScalarValue::try_from(result.to_arrow())?)));
        }
        Ok(Transformed::no(expr))
    };
    Ok(plan.transform_up_with_subqueries(|node| node.map_expressions(|expr| expr.transform(replace)))?.data)
}

/// By the columns' current names.
fn masks_of(guards: &Guards, table: &Table) -> Result<HashMap<String, Mask>, Refusal> {
    let mut masks: HashMap<String, Mask> = HashMap::new();
    let name = table.name().to_string();
    for rule in guards.masks.iter().filter(|rule| rule.covers(table.name())) {
        let field_ids = table.field_ids_ever_named(&rule.column);
        if field_ids.is_empty() {
            let (table, column, group) = (name, rule.column.clone(), guards.group.clone());
            return Err(Refusal::DanglingMask { table, column, group });
        }
        for column in table.columns().iter().filter(|column| field_ids.contains(&column.field_id)) {
            let ty = column.data_type.as_ref().ok().and_then(Type::from_arrow);
            let mask = if ty.as_ref().and_then(HashKey::digits_for).is_some() { rule.mask } else { Mask::Null };
            masks.entry(column.name.clone()).and_modify(|known| *known = mask.max(*known)).or_insert(mask);
        }
        // Other writers spell partition values out in a file's path.
        let path = table.columns().iter().find(|column| column.is_metadata() && column.name == "_file");
        masks.extend(path.map(|column| (column.name.clone(), Mask::Null)));
    }
    Ok(masks)
}

/// A projection with the scan's own fields, so that the plan above it stays as it is.
fn cover(scan: LogicalPlan, masks: &HashMap<String, Mask>, key: &HashKey) -> Result<LogicalPlan, DataFusionError> {
    let mut exprs = Vec::new();
    for (qualifier, field) in scan.schema().iter() {
        let raw = Expr::Column(Column::from((qualifier, field)));
        let value = match (masks.get(field.name()), Type::from_arrow(field.data_type())) {
            (None, _) => {
                exprs.push(raw);
                continue;
            }
            (Some(Mask::Hash), Some(ty)) => {
                Call::new(Function::Hash(key.clone()), vec![ty.clone()], ty).with(vec![raw])
            }
            (Some(_), _) => lit(ScalarValue::try_from(field.data_type())?),
        };
        exprs.push(value.alias_qualified(qualifier.cloned(), field.name()));
    }
    Projection::try_new(exprs, Arc::new(scan)).map(LogicalPlan::Projection)
}
