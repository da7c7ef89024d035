//! `INSERT`

use datafusion::logical_expr::LogicalPlan;
use icepilot_types::SqlState;
use sqlparser::ast;

use super::Target;
use crate::bind::scope::{Output, Relation, Scope};
use crate::bind::typed::Typed;
use crate::bind::{Binder, Result, plan};

impl<'a> Binder<'a> {
    pub(super) fn insert(
        &mut self,
        target: &Target,
        columns: &[String],
        source: Option<&'a ast::Query>,
    ) -> Result<(LogicalPlan, Vec<Typed>)> {
        let Some(source) = source else { return Ok((plan::one_row(), target.row(&[], Vec::new())?)) };
        let (plan, positions, values) = match source.body.as_ref() {
            ast::SetExpr::Values(values) if is_bare(source) => {
                let positions = filled(target, columns, values.rows.first().map_or(0, |row| row.len()))?;
                let Relation { plan, columns } = self.inserted_values(target, &positions, values)?;
                (plan, positions, columns.iter().map(Output::value).collect())
            }
            _ => {
                let Relation { plan, columns: outputs } = self.query(source)?;
                let positions = filled(target, columns, outputs.len())?;
                let values = outputs.iter().zip(&positions).map(|(output, &position)| {
                    let value = output.unknown.clone().unwrap_or_else(|| output.value());
                    self.assign(value, &target.types[position], &target.column(position).name)
                });
                let values = values.collect::<Result<_>>()?;
                (plan, positions, values)
            }
        };
        Ok((plan, target.row(&positions, values)?))
    }

    /// Unlike in a query, each value goes to its column's type by itself, and may be `DEFAULT`.
    fn inserted_values(&mut self, target: &Target, positions: &[usize], values: &'a ast::Values) -> Result<Relation> {
        let (scope, mut rows) = (Scope::default(), Vec::new());
        for row in &values.rows {
            if row.len() != positions.len() {
                return Err(SqlState::SyntaxError.error("VALUES lists must all be the same length"));
            }
            let cells = row.iter().zip(positions).map(|(cell, at)| Ok(self.stored(target, *at, cell, &scope)?.expr));
            rows.push(cells.collect::<Result<_>>()?);
        }
        self.rows(rows, positions.iter().map(|position| target.types[*position].clone()).collect())
    }
}

/// The positions of the columns that `count` values go to.
pub(super) fn filled(target: &Target, columns: &[String], count: usize) -> Result<Vec<usize>> {
    let mut positions = target.positions(columns.iter())?;
    if count > positions.len() {
        return Err(SqlState::SyntaxError.error("INSERT has more expressions than target columns"));
    }
    if count < columns.len().max(1) {
        return Err(SqlState::SyntaxError.error("INSERT has more target columns than expressions"));
    }
    positions.truncate(count);
    Ok(positions)
}

fn is_bare(query: &ast::Query) -> bool {
    query.with.is_none() && query.order_by.is_none() && query.limit_clause.is_none() && query.fetch.is_none()
}
