//! Limits on what a query may cost, judged from its estimate. A refusal says what would make it cheaper.

use std::fmt;
use std::time::Duration;

use bytesize::ByteSize;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use icepilot_lake::Column;
use icepilot_sql::Restriction;
use icepilot_types::{QueryError, SqlState};

use super::{Guard, Guarded, Guards, Mode, Verdict, Warden};
use crate::ScanEstimate;
use crate::estimate::{compared_columns, most_rows};

/// Each is named as its limit is in the config.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
pub enum Measure {
    #[strum(serialize = "max_scan")]
    Bytes,
    #[strum(serialize = "max_files")]
    Files,
    /// Of the step that makes the most.
    #[strum(serialize = "max_rows")]
    Rows,
    #[strum(serialize = "max_cost")]
    Cost,
    #[strum(serialize = "max_result_rows")]
    ResultRows,
    #[strum(serialize = "daily_scan")]
    DailyBytes,
    #[strum(serialize = "daily_cost")]
    DailyCost,
}

/// In millionths of whatever unit the engines are priced in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Money(pub u64);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Price {
    pub per_tib: Money,
    /// Of a query's time on the engine.
    pub per_hour: Money,
}

impl Measure {
    pub fn show(self, amount: u64) -> String {
        match self {
            Self::Bytes | Self::DailyBytes => ByteSize(amount).to_string(),
            Self::Files => format!("{amount} files"),
            Self::Rows | Self::ResultRows => format!("{amount} rows"),
            Self::Cost | Self::DailyCost => Money(amount).to_string(),
        }
    }
}

impl Money {
    pub fn units(self) -> f64 {
        self.0 as f64 / 1e6
    }
}

impl fmt::Display for Money {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let exact = format!("{}.{:06}", self.0 / 1_000_000, self.0 % 1_000_000);
        f.write_str(&exact[..exact.trim_end_matches('0').len().max(exact.len() - 4)])
    }
}

impl Price {
    /// Rounded up, so that many small queries are not free.
    pub fn of(self, bytes: u64, time: Duration) -> Money {
        let scanned = self.per_tib.0 as f64 * bytes as f64 / (1_u64 << 40) as f64;
        Money((scanned + self.per_hour.0 as f64 * time.as_secs_f64() / 3600.0).ceil() as u64)
    }
}

impl Guards {
    /// `finding` says what the query would do, or has done.
    pub(crate) fn over_limit(&self, finding: &str, measure: Measure, limit: u64) -> QueryError {
        let message = format!("{finding}, over the {} limit of group \"{}\"", measure.show(limit), self.group);
        SqlState::ConfigurationLimitExceeded.error(message)
    }

    /// What each limit of `measure` says to `amount`.
    fn judge(
        &self,
        measure: Measure,
        amount: u64,
        explain: impl Fn() -> (String, String),
    ) -> Vec<(&'static str, Verdict)> {
        let verdict = |(limit, mode)| {
            if amount <= limit {
                return Verdict::Noted(format!("passed, {} of {}", measure.show(amount), measure.show(limit)));
            }
            let (finding, hint) = explain();
            Verdict::of(mode, self.over_limit(&finding, measure, limit).with_hint(hint))
        };
        self.set.limits(measure).map(|limit| (measure.into(), verdict(limit))).collect()
    }
}

impl Warden<'_> {
    /// From manifests alone.
    pub(super) fn judge_files(self, query: &Guarded) -> Vec<(&'static str, Verdict)> {
        let (estimate, mut verdicts) = (&query.estimate, Vec::new());
        let sizes = [(Measure::Bytes, estimate.file_bytes()), (Measure::Files, estimate.files() as u64)];
        for (measure, amount) in sizes {
            let size = |it: &&ScanEstimate| {
                if measure == Measure::Bytes { it.files.bytes } else { it.scan.files.len() as u64 }
            };
            verdicts.extend(self.guards.judge(measure, amount, || {
                let largest = estimate.scans.iter().max_by_key(size);
                let table = largest.map(|it| it.scan.table.name().to_string()).unwrap_or_default();
                (format!("query would scan {} of \"{table}\"", measure.show(amount)), cheaper_scan(query, measure))
            }));
        }
        for (guard, mode) in &self.guards.set.0 {
            let Guard::PartitionFilter(tables) = guard else { continue };
            let is_named = |it: &&ScanEstimate| tables.matches_in_any_case(&it.scan.table.name().to_string());
            let scans = estimate.scans.iter().filter(is_named).filter(|it| query.restricted.contains_key(&it.alias));
            let verdict = scans
                .filter_map(|it| unfiltered(it, &query.restricted[&it.alias]))
                .next()
                .map(|error| Verdict::of(*mode, error));
            verdicts.push((guard.name(), verdict.unwrap_or(Verdict::Noted("passed".into()))));
        }
        verdicts
    }

    /// Once row groups are pruned.
    pub(super) fn judge_rows(self, query: &mut Guarded) {
        if self.guards.set.limits(Measure::Rows).next().is_none() {
            return;
        }
        let peak = most_rows(query.optimized.as_ref().unwrap_or(&query.plan), &query.estimate);
        let verdicts = self.guards.judge(Measure::Rows, peak.rows, || {
            let hint = if peak.is_join { JOIN_HINT.into() } else { cheaper_scan(query, Measure::Rows) };
            (format!("query would make about {} rows", peak.rows), hint)
        });
        query.verdicts.extend(verdicts);
        query.must_be_counted = query.row_limit.as_ref().is_some_and(|(limit, _)| peak.at_worst > *limit);
    }

    pub(super) fn row_limit(self) -> Option<(u64, QueryError)> {
        let enforced = self.guards.set.limits(Measure::Rows).filter(|(_, mode)| *mode == Mode::Enforce);
        let limit = enforced.map(|(limit, _)| limit).min()?;
        let error = self.guards.over_limit("query was stopped as a step of it made more rows", Measure::Rows, limit);
        Some((limit, error.with_hint(JOIN_HINT)))
    }
}

const JOIN_HINT: &str = "Join on equal values of a key, or filter the join's sides first.";

/// For the scan that reads the most.
pub(super) fn cheaper_scan(query: &Guarded, measure: Measure) -> String {
    let helpful = query.estimate.scans.iter().max_by_key(|scan| scan.files.bytes).and_then(|largest| {
        let (table, hidden) = (&largest.scan.table, query.restricted.get(&largest.alias)?);
        let is_open = |column: &&Column| {
            largest.filters.iter().all(|filter| filter.column.field_id != column.field_id) && is_plain(column, hidden)
        };
        let sorted = table.sort_order().first().and_then(|key| table.column(&key.column));
        table.partition_columns().chain(sorted).find(is_open).map(|column| column.name.clone())
    });
    match (helpful, measure) {
        (Some(column), _) => format!("A condition on \"{column}\" may let it skip files."),
        (None, Measure::Files | Measure::Rows) => "Add a condition that lets it skip files.".into(),
        (None, _) => "Select fewer columns, or add a condition that lets it skip files.".into(),
    }
}

fn is_plain(column: &Column, hidden: &Restriction) -> bool {
    !hidden.denied.contains(&column.field_id) && hidden.masks.iter().all(|(field_id, _)| *field_id != column.field_id)
}

/// The refusal for a scan of a partitioned table that may read every partition.
fn unfiltered(ScanEstimate { scan, conditions, .. }: &ScanEstimate, hidden: &Restriction) -> Option<QueryError> {
    let columns: Vec<_> = scan.table.partition_columns().map(|column| column.name.as_str()).collect();
    if columns.is_empty() || conditions.iter().any(|condition| narrows(condition, &columns)) {
        return None;
    }
    let message = format!("query would scan \"{}\" without a filter on its partitions", scan.table.name());
    let open = scan.table.partition_columns().filter(|column| is_plain(column, hidden));
    let hint = match open.map(|column| format!("\"{}\"", column.name)).reduce(|all, name| format!("{all} or {name}")) {
        Some(names) => format!("Compare {names} itself with a constant, as with =, IN or BETWEEN."),
        None => "The columns that it is partitioned by are hidden, so only an admin can change that.".into(),
    };
    Some(SqlState::ConfigurationLimitExceeded.error(message).with_hint(hint))
}

fn narrows(condition: &Expr, columns: &[&str]) -> bool {
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
            narrows(left, columns) || narrows(right, columns)
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            narrows(left, columns) && narrows(right, columns)
        }
        comparison => compared_columns(comparison).iter().any(|(name, _)| columns.contains(name)),
    }
}
