//! Guards act on the plan, never on the text, and they bind admins too.

mod mask;
mod part;
mod refusal;

use std::collections::HashMap;
use std::ops::Deref;

use arrow::datatypes::SchemaRef;
use datafusion::logical_expr::LogicalPlan;
use icepilot_lake::TableName;
use icepilot_sql::{BoundQuery, HashKey, Source, Statement, from_datafusion, from_lake};
use icepilot_types::QueryError;

use crate::estimate::{self, Estimate};
pub use mask::{Mask, MaskRule};
pub use refusal::Refusal;

pub struct Guards {
    /// Named in refusals.
    pub group: String,
    pub read_only: bool,
    pub max_scan_bytes: Option<u64>,
    pub masks: Vec<MaskRule>,
    pub hash_key: HashKey,
}

/// A query with its masks applied and its cost estimated.
#[derive(Clone)]
#[non_exhaustive]
pub struct Guarded {
    /// As bound, for engines that do their own optimizing.
    pub plan: LogicalPlan,
    /// Or why DataFusion's optimizer gave up on it.
    pub optimized: Result<LogicalPlan, String>,
    pub columns: SchemaRef,
    pub sources: HashMap<String, Source>,
    pub estimate: Estimate,
    /// Whether two runs on the same tables may differ.
    pub is_volatile: bool,
    pub(crate) masked: Vec<(String, Mask)>,
    pub(crate) refusal: Option<Refusal>,
}

/// A query that every guard has passed.
pub struct Admitted(Guarded);

impl Guards {
    pub fn check_statement(&self, statement: &Statement) -> Result<(), Refusal> {
        match statement {
            Statement::Write(write) if self.read_only => {
                Err(Refusal::ReadOnly { command: write.command().into(), group: self.group.clone() })
            }
            _ => Ok(()),
        }
    }

    /// For whatever would reach past a mask: changing the table, or reading its files' statistics. Even an insert
    /// would, as guesses put into a hashed column can be joined on.
    pub fn check_unmasked(&self, table: &TableName) -> Result<(), Refusal> {
        match self.masks.iter().find(|rule| rule.covers(table)) {
            Some(_) => Err(Refusal::Masked { table: table.to_string(), group: self.group.clone() }),
            None => Ok(()),
        }
    }

    /// Hides the partition values in the paths of a plan or an error, as in `/email=…/`, if anything is masked.
    pub fn conceal(&self, text: String) -> String {
        if self.masks.is_empty() {
            return text;
        }
        let folder = |part: &str| match part.split_once('=') {
            Some((column, _)) if part.ends_with('/') && !column.contains(' ') => format!("{column}=…/"),
            _ => part.into(),
        };
        text.split_inclusive('/').map(folder).collect()
    }

    /// A query over its cost limit gets no further than manifests, and is refused by [`Guarded::admit`].
    pub async fn apply(&self, query: BoundQuery) -> Result<Guarded, QueryError> {
        let BoundQuery { plan, columns, sources, is_volatile, .. } = query;
        let (mut plan, masked) = mask::apply(self, plan, &sources)?;
        let optimized = estimate::optimize(plan.clone()).map_err(|cause| cause.find_root().message().into_owned());
        let estimate = Estimate::of(optimized.as_ref().unwrap_or(&plan), &sources);
        let mut estimate = estimate.map_err(|error| from_datafusion(&error))?;
        if masked.iter().any(|(_, mask)| *mask == Mask::Hash) {
            plan = mask::drop_unread_hashes(plan, &estimate).map_err(|error| from_datafusion(&error))?;
        }
        let refusal = self.check_cost(&estimate).err();
        if refusal.is_none() {
            estimate.prune_row_groups().await.map_err(|error| from_lake(&error))?;
        }
        Ok(Guarded { plan, optimized, columns, sources, estimate, is_volatile, masked, refusal })
    }

    fn check_cost(&self, estimate: &Estimate) -> Result<(), Refusal> {
        let bytes = estimate.file_bytes();
        let largest = estimate.scans.iter().max_by_key(|scan| scan.files.bytes);
        let Some((limit_bytes, largest)) = self.max_scan_bytes.filter(|limit| bytes > *limit).zip(largest) else {
            return Ok(());
        };
        let table = &largest.scan.table;
        let is_open = |name: &String| {
            largest.filters.iter().all(|filter| filter.column.name != *name)
                && self.masks.iter().all(|rule| rule.column != *name)
        };
        let partitioned = table.columns().iter().filter(|column| table.is_partitioned_by(column));
        let mut helpful = partitioned
            .map(|column| column.name.clone())
            .chain(table.sort_order().into_iter().take(1).map(|key| key.column));
        let (table, group) = (table.name().to_string(), self.group.clone());
        Err(Refusal::TooCostly { bytes, limit_bytes, table, group, helpful_column: helpful.find(is_open) })
    }
}

impl Guarded {
    pub fn admit(mut self) -> Result<Admitted, Refusal> {
        self.refusal.take().map_or(Ok(Admitted(self)), Err)
    }
}

impl Deref for Admitted {
    type Target = Guarded;

    fn deref(&self) -> &Guarded {
        &self.0
    }
}
