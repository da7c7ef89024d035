//! Tables that have gone too long without a commit.

use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use icepilot_lake::Table;
use icepilot_store::{Cause, Direction, Finding, Fix, Story, Symptom};

use super::baseline::LEAST_COMMITS;
use crate::incidents::correlate::Kin;
use crate::incidents::{Result, Sentinel, finding, in_words};

const COMMITS_JUDGED: usize = 2_000;
const LEAST_LIMIT: Duration = Duration::from_secs(15 * 60);
/// Of the longest pause that a table has had.
const PAUSE_FACTOR: u32 = 3;

impl Sentinel {
    pub(in crate::incidents) async fn check_freshness(&self, table: &Arc<Table>) -> Result<()> {
        let Some((limit, since)) = self.breach(table).zip(written_at(table)) else { return Ok(()) };
        let upstream = self.related(table.name(), Direction::Upstream).await?;
        let in_breach = upstream.iter().rev().find_map(|source| Some((source, self.breach(source)?)));
        // Some sources never change, so silence is only a sign when it is of them all, and of one that used to keep step.
        let latest = upstream.iter().max_by_key(|source| written_at(source));
        let lately = table.loads().nth(2).map_or(DateTime::<Utc>::MIN_UTC, |load| load.at)..=since;
        let silent =
            latest.filter(|source| written_at(source).is_some_and(|at| lately.contains(&at))).map(|it| (it, limit));
        let (root, root_limit) = in_breach.or(silent).unwrap_or((table, limit));

        let mut story =
            Story { findings: vec![stale(root, root_limit)], cause: Some(Cause::StalledWriter), ..Story::default() };
        story
            .evidence
            .extend(root.loads().next().map(|load| format!("its last writer was {}, at {}", load.writer, load.at)));
        if root.name() != table.name() {
            story.findings.push(stale(table, limit));
            story.evidence.push(format!("{} is made from {}", table.name(), root.name()));
            story.cause = Some(Cause::StaleUpstream);
        }
        story.fix = self.host.can_rerun(root.name()).then_some(Fix::Rerun);
        self.raise(story, Kin { began: Some(since), ..Kin::among(&upstream) }).await.map(drop)
    }

    /// The limit that it is over.
    pub(in crate::incidents) fn breach(&self, table: &Table) -> Option<Duration> {
        let (policy, age) = (self.runner.policy(table.name()), (Utc::now() - written_at(table)?).to_std().ok()?);
        if let Some(limit) = policy.freshness {
            return (age > limit).then_some(limit);
        }
        let times: Vec<_> =
            table.loads().take_while(|_| age > LEAST_LIMIT).take(COMMITS_JUDGED).map(|it| it.at).collect();
        // One that fell silent long before anybody looked has been retired.
        usual_limit(&times).filter(|limit| age > *limit && age <= 2 * *limit + policy.check_every)
    }
}

/// `times` are newest first. A table that was loaded in one go has no rhythm, however many commits that took.
fn usual_limit(times: &[DateTime<Utc>]) -> Option<Duration> {
    let pauses: Vec<_> = times.windows(2).filter_map(|pair| (pair[0] - pair[1]).to_std().ok()).collect();
    let limit = (*pauses.iter().max()? * PAUSE_FACTOR).max(LEAST_LIMIT);
    (times.len() >= LEAST_COMMITS && pauses.iter().sum::<Duration>() >= limit).then_some(limit)
}

/// Where expiry has left only rewrites, the latest that it can have been.
fn written_at(table: &Table) -> Option<DateTime<Utc>> {
    let oldest = || DateTime::from_timestamp_millis(table.ancestors(table.snapshot_id()?).last()?.timestamp_ms());
    table.loads().next().map(|load| load.at).or_else(oldest)
}

fn stale(table: &Table, limit: Duration) -> Finding {
    let symptom = Symptom::Freshness { limit_ms: limit.as_millis() as u64 };
    finding(table, symptom, format!("{} has had no commit for over {}", table.name(), in_words(limit)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_table_with_a_rhythm_has_a_limit() {
        for (minutes, expected) in [
            (vec![0, 60, 120, 180, 240], Some(180)),
            (vec![0, 60, 120, 180], None),
            (vec![0, 1, 2, 3, 4, 5], None),
            ((0..30).collect(), Some(15)),
            (vec![0, 1, 2, 3, 1440], None),
            (vec![0, 1, 1440, 1441, 2880, 2881, 4320, 4321], Some(3 * 1439)),
        ] {
            let times: Vec<_> = minutes.iter().rev().map(|it| DateTime::from_timestamp(60 * it, 0).unwrap()).collect();
            assert_eq!(usual_limit(&times).map(|limit| limit.as_secs() / 60), expected, "{minutes:?}");
        }
    }
}
