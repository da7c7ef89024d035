//! Routing: drop the engines that can't run a query, and rank the rest by what it would take them.

use icepilot_types::{QueryError, SqlState};
use serde::Deserialize;

use crate::{Estimate, Guarded, Ineligible, NamedEngine};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Objective {
    /// The time until the last row.
    #[default]
    Latency,
    /// The processor time used.
    Cost,
}

/// What each kind of work costs an engine, in milliseconds of one thread.
#[derive(Clone, Copy, Debug)]
pub struct Profile {
    /// Not shared among threads.
    pub startup_ms: f64,
    pub per_file_ms: f64,
    pub per_delete_file_ms: f64,
    pub per_mib_ms: f64,
    /// These three are per million rows scanned, in a query with a join, an aggregate or a sort.
    pub join_ms: f64,
    pub aggregate_ms: f64,
    pub sort_ms: f64,
    pub threads: usize,
}

pub struct Decision {
    /// The eligible engines with their predictions in milliseconds, best first.
    pub ranked: Vec<(NamedEngine, f64)>,
    pub ineligible: Vec<(String, Ineligible)>,
    pub objective: Objective,
    pub pinned: Option<String>,
}

impl Profile {
    pub fn predict_ms(&self, estimate: &Estimate, objective: Objective) -> f64 {
        let (read, shape) = (estimate.read(), estimate.shape);
        let rates = [(shape.joins, self.join_ms), (shape.aggregates, self.aggregate_ms), (shape.sorts, self.sort_ms)];
        let per_million_rows: f64 = rates.iter().filter(|(count, _)| *count > 0).map(|(_, rate)| rate).sum();
        let work = self.per_file_ms * estimate.files() as f64
            + self.per_delete_file_ms * estimate.delete_files() as f64
            + self.per_mib_ms * read.bytes as f64 / f64::from(1 << 20)
            + per_million_rows * read.rows as f64 / 1e6;
        self.startup_ms + if objective == Objective::Latency { work / self.threads as f64 } else { work }
    }
}

impl Decision {
    pub fn new(query: &Guarded, engines: &[NamedEngine], objective: Objective, pinned: Option<&str>) -> Self {
        let (mut ranked, mut ineligible) = (Vec::new(), Vec::new());
        for candidate in engines {
            let verdict = match pinned {
                Some(pinned) if pinned != candidate.name => {
                    Err(Ineligible(format!("the session is pinned to {pinned}")))
                }
                _ => candidate.engine.supports(query),
            };
            match verdict {
                Ok(()) => {
                    ranked.push((candidate.clone(), candidate.engine.profile().predict_ms(&query.estimate, objective)))
                }
                Err(why) => ineligible.push((candidate.name.clone(), why)),
            }
        }
        ranked.sort_by(|a, b| a.1.total_cmp(&b.1));
        Self { ranked, ineligible, objective, pinned: pinned.map(String::from) }
    }

    pub fn chosen(&self) -> Result<&NamedEngine, QueryError> {
        self.ranked.first().map(|(engine, _)| engine).ok_or_else(|| self.refusal())
    }

    /// Why the chosen engine won.
    pub fn reason(&self) -> String {
        let measure = self.measure();
        match (&self.pinned, &self.ranked[..]) {
            (Some(_), _) => "pinned by the session".into(),
            (None, [(_, best), (second, next), ..]) => {
                format!("lowest predicted {measure}: {best:.2} ms, against {next:.2} ms on {}", second.name)
            }
            (None, _) => "the only eligible engine".into(),
        }
    }

    pub(crate) fn measure(&self) -> &'static str {
        match self.objective {
            Objective::Latency => "latency",
            Objective::Cost => "processor time",
        }
    }

    fn refusal(&self) -> QueryError {
        let is_relevant = |name: &String| self.pinned.as_ref().is_none_or(|pinned| pinned == name);
        let reasons = self.ineligible.iter().filter(|(name, _)| is_relevant(name));
        let reasons: Vec<_> = reasons.map(|(name, Ineligible(why))| format!("on {name}, {why}")).collect();
        let error = |message: String| SqlState::FeatureNotSupported.error(message);
        match (&self.pinned, reasons.is_empty()) {
            (None, true) => error("no engine of this group is available".into()),
            (None, false) => error(format!("no engine can run this query: {}", reasons.join("; "))),
            (Some(_), _) => error(format!("the pinned engine cannot run this query: {}", reasons.join("; ")))
                .with_hint("SET icepilot.engine = 'auto' lets another engine run it."),
        }
    }
}
