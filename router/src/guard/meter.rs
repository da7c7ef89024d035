//! Holds a query to its limits and its user's budgets while it runs, since an estimate can be wrong.

use std::sync::Arc;

use chrono::Utc;
use futures::{StreamExt, TryStreamExt, future};
use icepilot_types::{QueryError, SqlState};

use super::cost::cheaper_scan;
use super::{Admitted, Budgets, Guard, Guarded, Guards, Measure, Mode, Money, Spent};
use crate::{BatchStream, Decision, Ineligible, Trace};

/// Dropping it charges the user for what the trace shows by then.
pub struct Meter {
    pub(crate) trace: Arc<Trace>,
    ceilings: Vec<Ceiling>,
    hold: Option<Hold>,
}

struct Ceiling {
    of: fn(Spent) -> u64,
    room: u64,
    mode: Mode,
    error: QueryError,
}

struct Hold {
    budgets: Arc<Budgets>,
    user: String,
    estimate: Spent,
}

impl Meter {
    pub fn unlimited(trace: Arc<Trace>) -> Self {
        Self { trace, ceilings: Vec::new(), hold: None }
    }

    /// Fails if the query wouldn't fit into what is left of a budget.
    pub fn start(
        guards: &Guards,
        (budgets, user): (&Arc<Budgets>, &str),
        query: &Admitted,
        decision: &Decision,
        trace: Arc<Trace>,
    ) -> Result<Self, QueryError> {
        let estimate = Spent { bytes: query.estimate.read().bytes, cost: decision.predicted_cost(query).0 };
        let (mut meter, mut before) = (Self::unlimited(trace), Spent::default());
        for (guard, mode) in &guards.set.0 {
            let Guard::Limit(measure, limit) = *guard else { continue };
            let of: fn(Spent) -> u64 = match measure {
                Measure::Bytes | Measure::DailyBytes => |spent| spent.bytes,
                Measure::Cost | Measure::DailyCost => |spent| spent.cost,
                Measure::Files | Measure::Rows | Measure::ResultRows => continue,
            };
            let (room, error) = if matches!(measure, Measure::DailyBytes | Measure::DailyCost) {
                if *mode == Mode::Enforce && budgets.is_blind() {
                    let error = SqlState::IoError.error("the daily budget can't be checked while the store is down");
                    return Err(error.with_hint("Try again later."));
                }
                if meter.hold.is_none() {
                    before = budgets.hold(user, Utc::now().date_naive(), estimate);
                    meter.hold = Some(Hold { budgets: budgets.clone(), user: user.into(), estimate });
                }
                let room = limit.saturating_sub(of(before));
                let [left, limit] = [room, limit].map(|amount| measure.show(amount));
                let message =
                    format!("query takes more than the {left} that is left of the daily {limit} of user \"{user}\"");
                let hint = format!("{} The budget is renewed at midnight UTC.", cheaper_scan(query, measure));
                (room, SqlState::ConfigurationLimitExceeded.error(message).with_hint(hint))
            } else if *mode == Mode::Warn && measure == Measure::Bytes && query.estimate.file_bytes() > limit {
                continue;
            } else {
                let error = guards.over_limit("query was stopped as it took more than was estimated", measure, limit);
                (limit, error.with_hint(cheaper_scan(query, measure)))
            };
            meter.ceilings.push(Ceiling { of, room, mode: *mode, error });
        }
        meter.check_against(estimate).map(|()| meter)
    }

    pub(crate) fn has_ceilings(&self) -> bool {
        !self.ceilings.is_empty()
    }

    pub(crate) fn check(&mut self) -> Result<(), QueryError> {
        self.check_against(self.trace.spent())
    }

    fn check_against(&mut self, spent: Spent) -> Result<(), QueryError> {
        for Ceiling { mode, error, .. } in self.ceilings.extract_if(.., |ceiling| (ceiling.of)(spent) > ceiling.room) {
            match mode {
                Mode::Enforce => return Err(error),
                Mode::Warn => self.trace.warn(error),
            }
        }
        Ok(())
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        if let Some(Hold { budgets, user, estimate }) = &self.hold {
            budgets.settle(user, Utc::now().date_naive(), *estimate, self.trace.spent());
        }
    }
}

impl Guards {
    /// Rules out the engines on which the query would cost too much, and fails if that is all of them.
    pub fn afford(&self, query: &Guarded, decision: &mut Decision) -> Result<(), QueryError> {
        let enforced = self.set.limits(Measure::Cost).filter(|(_, mode)| *mode == Mode::Enforce);
        let Some(limit) = enforced.map(|(limit, _)| limit).min() else { return Ok(()) };
        let mut least: Option<u64> = None;
        for dear in decision.ranked.extract_if(.., |candidate| candidate.predicted_cost(query).0 > limit) {
            let cost = dear.predicted_cost(query);
            least = Some(least.map_or(cost.0, |least| least.min(cost.0)));
            decision.ineligible.push((dear.engine.name, Ineligible(format!("it would cost {cost}, over max_cost"))));
        }
        match least.filter(|_| decision.ranked.is_empty()) {
            Some(least) => Err(self
                .over_limit(&format!("query would cost {}", Money(least)), Measure::Cost, limit)
                .with_hint(cheaper_scan(query, Measure::Cost))),
            None => Ok(()),
        }
    }

    /// A result that is too long ends in an error, and never just early.
    pub fn cap(&self, mut batches: BatchStream, trace: &Arc<Trace>) -> BatchStream {
        for (limit, mode) in self.set.limits(Measure::ResultRows) {
            let error = self.over_limit("the result has more rows", Measure::ResultRows, limit);
            let mut error = Some(error.with_hint("Add a LIMIT, a condition or an aggregate."));
            let (mut rows, trace) = (0, trace.clone());
            let count = move |batch: arrow::array::RecordBatch| {
                rows += batch.num_rows() as u64;
                match (error.take_if(|_| rows > limit), mode) {
                    (Some(error), Mode::Enforce) => return future::err(error),
                    (Some(warning), Mode::Warn) => trace.warn(warning),
                    (None, _) => {}
                }
                future::ok(batch)
            };
            batches = batches.and_then(count).boxed();
        }
        batches
    }
}
