//! Guards act on the plan, never on the text, and they bind admins too.
//!
//! A [`Warden`] tells the binder what to hide at each scan (`columns`), checks what a statement does to its tables
//! (`permit`), and judges its estimate (`cost`). A [`Meter`] holds it to the same limits while it runs.

mod approval;
mod budget;
mod columns;
mod constants;
mod cost;
mod derivation;
mod lineage;
mod meter;
mod part;
mod permit;
mod rewrite;
mod set;

use std::collections::HashMap;
use std::ops::Deref;

use arrow::datatypes::SchemaRef;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, LogicalPlan};
use icepilot_access::Rights;
use icepilot_sql::{BoundQuery, Restriction, Source, Writes, from_datafusion, from_lake};
use icepilot_types::QueryError;

use crate::estimate::{self, Estimate};
pub use approval::{Act, ApprovalRule};
pub use budget::{Budgets, Spent};
pub use columns::MaskTarget;
pub use constants::Constants;
pub use cost::{Measure, Money, Price};
pub use derivation::Derivation;
pub use meter::Meter;
pub use set::{Guard, GuardSet, Guards, Mode};

/// A group's guards, for one user.
#[derive(Clone, Copy)]
pub struct Warden<'a> {
    pub guards: &'a Guards,
    pub rights: &'a Rights,
}

/// A query with its restrictions in place and its cost estimated.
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
    pub writes: Option<Writes>,
    /// Whether two runs on the same tables may differ.
    pub is_volatile: bool,
    pub reads_session: bool,
    /// For an engine that can count the rows of a join: the most that one may give, and the error for more.
    pub row_limit: Option<(u64, QueryError)>,
    /// Whether nothing but counting them can hold it to that.
    pub(crate) must_be_counted: bool,
    restricted: HashMap<String, Restriction>,
    pub(crate) verdicts: Vec<(&'static str, Verdict)>,
}

/// What one guard made of a query.
#[derive(Clone, Debug)]
pub(crate) enum Verdict {
    Noted(String),
    Warned(QueryError),
    Refused(QueryError),
}

/// A query that every guard has passed, as far as its plan tells.
pub struct Admitted(Guarded);

impl Warden<'_> {
    /// `query` must have been bound with [`Self::restriction`]. One that is over a limit gets no further than
    /// manifests, and is refused by [`Guarded::admit`].
    pub async fn apply(self, query: BoundQuery) -> Result<Guarded, QueryError> {
        self.check_tables(&query)?;
        let BoundQuery { plan, columns, sources, restricted, writes, is_volatile, reads_session, .. } = query;
        let internal = |error| from_datafusion(&error);
        let plan = rewrite::prune_below_barriers(plan, &restricted).map_err(internal)?;
        let optimized = estimate::optimize(plan.clone()).map_err(|cause| cause.find_root().message().into_owned());
        let (estimate, optimized) = match optimized {
            Ok(optimized) => Estimate::of(optimized, &sources).map(|(estimate, pruned)| (estimate, Ok(pruned))),
            Err(why) => Estimate::of(plan.clone(), &sources).map(|(estimate, _)| (estimate, Err(why))),
        }
        .map_err(internal)?;
        let plan = rewrite::drop_unread_hashes(plan, &restricted, &sources, &estimate).map_err(internal)?;
        let (row_limit, verdicts) = (self.row_limit(), Vec::new());
        let mut query = Guarded {
            plan,
            optimized,
            columns,
            sources,
            estimate,
            writes,
            is_volatile,
            reads_session,
            row_limit,
            must_be_counted: false,
            restricted,
            verdicts,
        };
        query.verdicts = [self.judge_columns(&query), self.judge_files(&query)].concat();
        if query.refusal().is_none() {
            query.estimate.prune_row_groups().await.map_err(|error| from_lake(&error))?;
            self.judge_rows(&mut query);
        }
        Ok(query)
    }
}

impl Guarded {
    pub fn admit(self) -> Result<Admitted, QueryError> {
        self.refusal().cloned().map_or(Ok(Admitted(self)), Err)
    }

    pub fn refusal(&self) -> Option<&QueryError> {
        self.verdicts.iter().find_map(|(_, it)| if let Verdict::Refused(error) = it { Some(error) } else { None })
    }

    /// What guards in `warn` mode would have done.
    pub fn warnings(&self) -> impl Iterator<Item = &QueryError> {
        self.verdicts.iter().filter_map(|(_, it)| if let Verdict::Warned(warning) = it { Some(warning) } else { None })
    }

    /// Its one row, if planning has left nothing else to do.
    pub fn constants(&self) -> Option<Vec<&ScalarValue>> {
        fn constant(expr: &Expr) -> Option<&ScalarValue> {
            match expr {
                Expr::Alias(alias) => constant(&alias.expr),
                other => other.as_literal(),
            }
        }
        let Ok(LogicalPlan::Projection(select)) = &self.optimized else { return None };
        let is_one_row = matches!(&*select.input, LogicalPlan::EmptyRelation(empty) if empty.produce_one_row);
        (is_one_row && !select.expr.is_empty()).then(|| select.expr.iter().map(constant).collect())?
    }

    /// Whether any of its tables has rows or columns that are hidden from its user.
    pub fn is_restricted(&self) -> bool {
        self.restricted.values().any(|restriction| !restriction.is_empty())
    }
}

impl Verdict {
    fn of(mode: Mode, error: QueryError) -> Self {
        match mode {
            Mode::Enforce => Self::Refused(error),
            Mode::Warn => Self::Warned(error),
        }
    }
}

impl Deref for Admitted {
    type Target = Guarded;

    fn deref(&self) -> &Guarded {
        &self.0
    }
}
