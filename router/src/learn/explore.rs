//! When a run goes to an engine that is predicted to lose, since only a run can show that the prediction is wrong.
//!
//! There is no chance in it: the best engine's wins pay for each trial.

use super::Topic;
use crate::predict::{Candidate, Handicap};

/// At most one run in so many is a trial, while the engine tried has too few runs to be judged by.
const RUNS_PER_EARLY_TRIAL: u32 = 8;
const RUNS_PER_LATER_TRIAL: u32 = 32;
/// What a trial may be predicted to lose, as a share of the runs since the last one.
const REGRET_SHARE: f64 = 0.1;

/// Counts a run of `topic`, and returns the place in `ranked` of the engine to try, if a trial is due.
pub(crate) fn claim_trial(topic: &Topic, ranked: &[Candidate]) -> Option<usize> {
    let best = ranked.first().filter(|_| ranked.len() > 1)?;
    best.engine.lessons().update(topic, |lesson| {
        lesson.wins = lesson.wins.saturating_add(1);
        let due = ranked.iter().enumerate().skip(1).filter(|(_, other)| is_due(other, best.predicted_ms, lesson.wins));
        let (place, _) = due.min_by_key(|(_, other)| other.lesson.runs())?;
        lesson.wins = 0;
        Some(place)
    })
}

fn is_due(other: &Candidate, best_ms: f64, wins: u32) -> bool {
    let (runs_per_trial, hoped_ms) = match (&other.handicap, other.lesson.correction()) {
        (Some(Handicap::TooLarge { .. } | Handicap::Down), _) => return false,
        // The whole of a run that fails is lost.
        (Some(Handicap::LacksMemory), _) => (RUNS_PER_LATER_TRIAL, best_ms + other.predicted_ms),
        (None, Some(_)) => (RUNS_PER_LATER_TRIAL, other.predicted_ms),
        // What slows the best engine down may not trouble this one.
        (None, None) => {
            let untried_ms = other.predicted_ms.min(other.uncorrected_ms);
            (RUNS_PER_EARLY_TRIAL, other.lesson.best_ratio().map_or(untried_ms, |ratio| ratio * other.uncorrected_ms))
        }
    };
    wins >= runs_per_trial && hoped_ms - best_ms <= REGRET_SHARE * best_ms * f64::from(wins)
}
