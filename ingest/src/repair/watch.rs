//! What the loop remembers of one gate. It can all be found again, but for the recent counts.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

use super::Survey;
use super::replay::Progress;
use crate::drift::Drift;
use crate::gate::{Kind, Submission};
use crate::{Contract, Receipt};

const WINDOW: Duration = Duration::from_secs(600);
const BUCKET: Duration = Duration::from_secs(10);
/// A replica that has not read the store for so long can commit nothing.
const STALE_FOR: Duration = Duration::from_secs(10);
const LEAST_RECORDS: u64 = 100;

#[derive(Default)]
pub struct Watch {
    turn: Arc<tokio::sync::Mutex<()>>,
    /// Since when, how many records, and how many of them were bad in a way that no patch repairs.
    counts: Mutex<VecDeque<(Instant, u64, u64)>>,
    pub(super) survey: tokio::sync::Mutex<Option<Arc<Survey>>>,
    pub(super) progress: tokio::sync::Mutex<Progress>,
    /// How many patches have been undone, and when that was first seen.
    undone: Mutex<Option<(usize, Instant)>>,
}

impl Watch {
    pub(super) fn turn(&self) -> Option<OwnedMutexGuard<()>> {
        self.turn.clone().try_lock_owned().ok()
    }

    pub(super) async fn wait_for_turn(&self) -> OwnedMutexGuard<()> {
        self.turn.clone().lock_owned().await
    }

    /// Whether another replica may still have let a row in by one of them.
    pub(super) fn is_lately_undone(&self, patches: usize) -> bool {
        let mut last = self.undone.lock();
        *last = last.filter(|(count, _)| *count == patches).or(Some((patches, Instant::now())));
        patches > 0 && last.is_some_and(|(_, since)| since.elapsed() < STALE_FOR)
    }

    pub fn count(
        &self,
        contract: &Contract,
        submission: &Submission,
        Receipt { accepted, quarantined, duplicates }: Receipt,
    ) {
        let count = |outcome: &'static str, records| {
            metrics::counter!("icepilot_ingest_records_total", "contract" => contract.name.clone(), "outcome" => outcome)
                .increment(records)
        };
        let records = || submission.parts.iter().flat_map(|part| &part.records);
        if records().next().is_some_and(|(entry, _)| entry.was.is_some()) {
            return count("replayed", accepted);
        }
        for (outcome, records) in
            [("accepted", accepted), ("quarantined", quarantined), ("duplicate", duplicates), ("replayed", 0)]
        {
            count(outcome, records);
        }
        let signatures = records()
            .filter_map(|(_, verdict)| verdict.refusal().filter(|it| it.kind == Kind::Drift)?.drift.as_deref());
        let drifted = signatures.filter(|it| Drift::parse(it).is_some_and(|it| !it.only_lacks())).count();
        let (all, bad) = (accepted + quarantined + duplicates, quarantined.saturating_sub(drifted as u64));
        let mut counts = self.counts.lock();
        counts.retain(|(since, ..)| since.elapsed() < WINDOW);
        match counts.back_mut().filter(|(since, ..)| since.elapsed() < BUCKET) {
            Some((_, records, failed)) => (*records, *failed) = (*records + all, *failed + bad),
            None => counts.push_back((Instant::now(), all, bad)),
        }
    }

    /// How many of how many recent records were bad, if that is more than the contract allows.
    pub(super) fn breach(&self, contract: &Contract) -> Option<(u64, u64)> {
        let counts = self.counts.lock();
        let recent = counts.iter().filter(|(since, ..)| since.elapsed() < WINDOW);
        let (all, bad) = recent.fold((0, 0), |(all, bad), (_, records, failed)| (all + records, bad + failed));
        (all >= LEAST_RECORDS && bad as f64 > contract.max_quarantined? * all as f64).then_some((bad, all))
    }
}
