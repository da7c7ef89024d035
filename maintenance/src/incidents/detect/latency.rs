//! Known queries that have become slow. It reads the store's records, so it adds nothing to a query's own time.

use std::collections::{HashMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};

use icepilot_lake::{Health, Sizing};
use icepilot_store::{Cause, Fix, QueryRecord, QueryStatus, Story, Symptom};

use crate::incidents::correlate::Kin;
use crate::incidents::{Result, Sentinel, finding};

/// A busy server's queries are only sampled.
const RECORDS_PER_LOOK: u32 = 500;
const KNOWN_QUERIES: usize = 10_000;
const USUAL_RUNS: usize = 20;
/// To know a query, and in a row to call it slow.
const LEAST_RUNS: usize = 5;
const RUNS_TO_RECOVER: usize = 3;
const SLOWDOWN: f64 = 3.0;
const LEAST_SLOWDOWN_MS: f64 = 50.0;

#[derive(Default)]
pub struct Latencies {
    last_id: i64,
    /// By the hash of its group, its text and roughly how many rows it gives.
    queries: HashMap<u64, Known>,
}

#[derive(Default)]
struct Known {
    /// Slow runs stay out of these, or a regression would soon be its own baseline.
    usual: VecDeque<Run>,
    slow_in_a_row: usize,
    latest_ms: VecDeque<f64>,
}

#[derive(Clone, Copy, Debug)]
struct Run {
    ms: f64,
    files: u64,
    bytes: u64,
}

impl Latencies {
    pub fn has_recovered(&self, query: u64, limit_ms: f64) -> bool {
        let latest = self.queries.get(&query).map(|known| &known.latest_ms);
        latest.is_some_and(|latest| latest.len() == RUNS_TO_RECOVER && latest.iter().all(|ms| *ms <= limit_ms))
    }

    fn observe(&mut self, query: u64, run: Run) -> Option<Run> {
        if self.queries.len() >= KNOWN_QUERIES {
            self.queries.retain(|key, known| known.usual.len() >= LEAST_RUNS && (key ^ query) % 8 != 1);
        }
        self.queries.entry(query).or_default().observe(run)
    }
}

impl Known {
    /// Returns the usual run, at the moment when the query has become slow.
    fn observe(&mut self, run: Run) -> Option<Run> {
        push(&mut self.latest_ms, run.ms, RUNS_TO_RECOVER);
        let mut sorted = Vec::from(self.usual.clone());
        sorted.sort_by(|a, b| a.ms.total_cmp(&b.ms));
        match sorted.get(sorted.len() / 2).filter(|usual| sorted.len() >= LEAST_RUNS && run.ms > limit_ms(usual)) {
            Some(usual) => {
                self.slow_in_a_row += 1;
                (self.slow_in_a_row == LEAST_RUNS).then_some(*usual)
            }
            None => {
                self.slow_in_a_row = 0;
                push(&mut self.usual, run, USUAL_RUNS);
                None
            }
        }
    }
}

impl Sentinel {
    pub(in crate::incidents) async fn check_latency(&self) -> Result<()> {
        let (newest, seen) = (self.store().last_query_id().await?, self.latencies.lock().last_id);
        if newest == seen {
            return Ok(());
        }
        let records =
            self.store().queries(None, seen.max(newest - i64::from(RECORDS_PER_LOOK)), RECORDS_PER_LOOK).await?;
        self.latencies.lock().last_id = records.last().map_or(newest, |(id, _)| *id);
        let is_run =
            |it: &QueryRecord| it.status == QueryStatus::Ok && it.files_scanned > 0 && it.approval_id.is_none();
        for (id, record) in records.iter().filter(|(_, record)| is_run(record)) {
            let mut hasher = DefaultHasher::new();
            (&record.group_name, &record.sql, record.rows.max(1).ilog(8)).hash(&mut hasher);
            let run = Run { ms: record.duration_ms, files: record.files_scanned, bytes: record.bytes_scanned };
            let usual = self.latencies.lock().observe(hasher.finish(), run);
            // What the last server saw is only a baseline.
            if let Some(usual) = usual.filter(|_| seen > 0 || newest <= i64::from(RECORDS_PER_LOOK)) {
                self.diagnose_latency((*id, record), hasher.finish(), usual, run).await?;
            }
        }
        Ok(())
    }

    async fn diagnose_latency(
        &self,
        (id, record): (i64, &QueryRecord),
        query: u64,
        usual: Run,
        now: Run,
    ) -> Result<()> {
        let mut scans: Vec<_> = record.scans.iter().collect();
        scans.sort_by_key(|scan| std::cmp::Reverse(scan.bytes));
        let (mut largest, mut degraded) = (None, None);
        for scan in scans {
            let Some(table) = self.table_named(&scan.table_name).await else { continue };
            let health = Health::of(&table, Sizing::of(&table, self.runner.policy(table.name()).target_file_bytes));
            if (health.excess_files > 0 && now.files >= 2 * usual.files) || health.excess_delete_files > 0 {
                degraded.get_or_insert((table.clone(), health.excess_files + health.excess_delete_files));
            }
            largest.get_or_insert(table);
        }
        let has_grown = 2.0 * now.bytes as f64 / usual.bytes.max(1) as f64 >= now.ms / usual.ms;
        let Some(table) = degraded.as_ref().map(|(table, _)| table).or(largest.as_ref().filter(|_| !has_grown)) else {
            // It takes as much longer as it reads more.
            self.latencies.lock().queries.remove(&query);
            return Ok(());
        };
        let detail = format!("query {id} of icepilot.queries took {:.0} ms, against {:.0} ms", now.ms, usual.ms);
        let engine = record.engine.as_deref().unwrap_or("no engine");
        let mut story = Story {
            findings: vec![finding(table, Symptom::Latency { query, limit_ms: limit_ms(&usual) }, detail)],
            evidence: vec![format!("it read {} files on {engine}, against {}", now.files, usual.files)],
            ..Story::default()
        };
        if let Some((_, excess)) = degraded {
            story.evidence.push(format!("compaction would do away with {excess} files"));
            (story.cause, story.fix) = (Some(Cause::PoorLayout), Some(Fix::Maintain));
        }
        self.raise(story, Kin::default()).await.map(drop)
    }
}

fn limit_ms(usual: &Run) -> f64 {
    (SLOWDOWN * usual.ms).max(usual.ms + LEAST_SLOWDOWN_MS)
}

fn push<T>(latest: &mut VecDeque<T>, item: T, at_most: usize) {
    latest.push_back(item);
    latest.drain(..latest.len().saturating_sub(at_most));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_query_is_slow_once_it_stays_so() {
        for (times, expected) in [
            ([vec![20.0; 5], vec![90.0; 5]].concat(), 1),
            ([vec![20.0; 5], vec![90.0; 50]].concat(), 1),
            ([vec![20.0; 4], vec![90.0; 1]].concat(), 0),
            ([vec![20.0; 5], vec![90.0; 4], vec![20.0], vec![90.0; 4]].concat(), 0),
            ([vec![1.0; 5], vec![30.0; 9]].concat(), 0),
            ([vec![500.0; 5], vec![900.0; 9]].concat(), 0),
        ] {
            let mut known = Known::default();
            let raised = times.iter().filter_map(|ms| known.observe(Run { ms: *ms, files: 1, bytes: 1 })).count();
            assert_eq!(raised, expected, "{times:?}");
        }
    }
}
