//! What a query would take one engine: its fixed rates, its queue, and what earlier runs have shown.

use std::fmt;
use std::time::Duration;

use bytesize::ByteSize;
use serde::Deserialize;

use crate::learn::Topic;
use crate::{Circuit, Estimate, Guarded, Lesson, Money, NamedEngine, ScanEstimate};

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
    /// What is left of the costs of files and bytes for a scan whose columns are in the lake's column cache.
    pub cached_share: f64,
    /// These three are per million rows scanned, in a query with a join, an aggregate or a sort.
    pub join_ms: f64,
    pub aggregate_ms: f64,
    pub sort_ms: f64,
    pub threads: usize,
}

/// An engine that can run a query.
pub(crate) struct Candidate {
    pub engine: NamedEngine,
    pub predicted_ms: f64,
    /// From rates and the queue alone, in the group's objective.
    pub uncorrected_ms: f64,
    /// The same as latency, which is what a run can be held against.
    pub uncorrected_latency_ms: f64,
    pub queue: usize,
    pub lesson: Lesson,
    pub handicap: Option<Handicap>,
    /// How the work is shared, if the engine runs only part of it.
    pub split: Option<String>,
}

/// Why an engine comes after all that have none, whatever its prediction. The worst is last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Handicap {
    /// Of those that are too small, the largest is first.
    TooLarge {
        excess_bytes: u64,
        limit_bytes: u64,
    },
    LacksMemory,
    Down,
}

impl Profile {
    /// The engine's threads are shared with the `queue` of queries that it is running.
    pub fn predict_ms(&self, estimate: &Estimate, objective: Objective, queue: usize) -> f64 {
        let (read, shape) = (estimate.read(), estimate.shape);
        let rates = [(shape.joins, self.join_ms), (shape.aggregates, self.aggregate_ms), (shape.sorts, self.sort_ms)];
        let per_million_rows: f64 = rates.iter().filter(|(count, _)| *count > 0).map(|(_, rate)| rate).sum();
        let reading_ms = |ScanEstimate { scan, row_groups, files, .. }: &ScanEstimate| {
            let is_cached = self.cached_share < 1.0 && scan.is_likely_cached(*files);
            let mib = row_groups.bytes as f64 / f64::from(1 << 20);
            (self.per_file_ms * scan.files.len() as f64 + self.per_mib_ms * mib)
                * if is_cached { self.cached_share } else { 1.0 }
        };
        let work = estimate.scans.iter().map(reading_ms).sum::<f64>()
            + self.per_delete_file_ms * estimate.delete_files() as f64
            + per_million_rows * read.rows as f64 / 1e6;
        match objective {
            Objective::Latency => self.startup_ms + work * (1 + queue) as f64 / self.threads as f64,
            Objective::Cost => self.startup_ms + work,
        }
    }
}

impl Candidate {
    pub fn new(engine: NamedEngine, estimate: &Estimate, objective: Objective, topic: Option<&Topic>) -> Self {
        let (profile, queue, bytes) = (engine.engine.profile(), engine.running(), estimate.read().bytes);
        let lesson = topic.map(|topic| engine.lessons().on(topic)).unwrap_or_default();
        let too_large = engine.largest_scan_bytes.filter(|limit_bytes| bytes > *limit_bytes);
        let handicap = (engine.breaker().circuit == Circuit::Open)
            .then_some(Handicap::Down)
            .or(lesson.lacks_memory().then_some(Handicap::LacksMemory))
            .or(too_large.map(|limit_bytes| Handicap::TooLarge { excess_bytes: bytes - limit_bytes, limit_bytes }));
        let uncorrected_ms = profile.predict_ms(estimate, objective, queue);
        Self {
            engine,
            predicted_ms: uncorrected_ms,
            uncorrected_ms,
            uncorrected_latency_ms: profile.predict_ms(estimate, Objective::Latency, queue),
            queue,
            lesson,
            handicap,
            split: None,
        }
    }

    pub fn predicted_cost(&self, query: &Guarded) -> Money {
        let latency_ms = self.uncorrected_latency_ms * self.predicted_ms / self.uncorrected_ms;
        let latency = Duration::try_from_secs_f64(latency_ms / 1e3).unwrap_or_default();
        self.engine.price.of(query.estimate.read().bytes, latency)
    }
}

impl fmt::Display for Handicap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooLarge { limit_bytes, .. } => write!(f, "takes scans of up to {}", ByteSize(*limit_bytes)),
            Self::LacksMemory => f.write_str("has run out of memory on this query"),
            Self::Down => f.write_str("is down"),
        }
    }
}
