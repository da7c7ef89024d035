//! A query whose top an engine can't run: it runs the parts below, and DataFusion finishes from their rows.

mod cut;
mod part;
mod rows;

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::error::DataFusionError;
use datafusion::logical_expr::LogicalPlan;
use icepilot_lake::BytesRead;
use icepilot_router::{Admitted, BatchStream, Engine, Guarded, Ineligible, Profile};
use icepilot_sql::Source;
use icepilot_types::QueryError;

use part::Part;

/// For a million rows to leave one engine and go through the rest of the query in the other.
const HANDOVER_MS: f64 = 150.0;

/// An engine for the one query that it was planned for.
pub struct Split {
    remote: Arc<dyn Engine>,
    local: Arc<dyn Engine>,
    /// Scans each part as a table.
    top: Guarded,
    /// With the columns, conditions and limits that the optimizer moved into them.
    parts: Vec<Guarded>,
    handed_rows: u64,
}

impl Split {
    /// `None` unless `remote` can do all the reading of Iceberg tables, and `local` can do the rest.
    pub fn plan(query: &Guarded, remote: Arc<dyn Engine>, local: Arc<dyn Engine>) -> Option<Self> {
        let top = query.part(cut::cut(query, &remote).ok()?);
        if top.sources.values().any(|source| matches!(source, Source::Iceberg(_))) {
            return None;
        }
        let top = top.optimize();
        local.supports(&top).ok()?;
        let parts = parts_of(top.optimized.as_ref().ok()?).ok().filter(|parts| !parts.is_empty())?;
        parts.iter().try_for_each(|part| remote.supports(part)).ok()?;
        let handed_rows = parts.iter().map(rows::handed_over).fold(0, u64::saturating_add);
        Some(Self { remote, local, top, parts, handed_rows })
    }
}

fn parts_of(top: &LogicalPlan) -> Result<Vec<Guarded>, DataFusionError> {
    let mut parts = Vec::new();
    top.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node
            && let Some(part) = source_as_provider(&scan.source)?.downcast_ref::<Part>()
        {
            parts.push(part.narrowed(scan.projection.as_ref(), &scan.filters, scan.fetch)?);
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(parts)
}

#[async_trait]
impl Engine for Split {
    fn supports(&self, _: &Guarded) -> Result<(), Ineligible> {
        Ok(())
    }

    fn profile(&self) -> Profile {
        let remote = self.remote.profile();
        let starts_ms = remote.startup_ms * self.parts.len() as f64 + self.local.profile().startup_ms;
        Profile { startup_ms: starts_ms + HANDOVER_MS * self.handed_rows as f64 / 1e6, ..remote }
    }

    /// DataFusion's stream owns those of the parts, so they end together.
    async fn execute(&self, _: &Admitted, bytes_read: Arc<BytesRead>) -> Result<BatchStream, QueryError> {
        self.local.execute(&self.top.clone().admit()?, bytes_read).await
    }

    async fn describe(&self, _: &Admitted) -> Result<String, QueryError> {
        let mut text = self.local.describe(&self.top.clone().admit()?).await?;
        for part in &self.parts {
            text += &format!("part:\n{}\n", self.remote.describe(&part.clone().admit()?).await?);
        }
        Ok(text)
    }
}

impl fmt::Display for Split {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (parts, plural) = (self.parts.len(), if self.parts.len() == 1 { "" } else { "s" });
        write!(f, "split: it runs {parts} part{plural} and hands about {} rows to DataFusion", self.handed_rows)
    }
}
