//! What the runs of one fingerprint on one engine have shown.

use serde::{Deserialize, Serialize};

use super::layout::Layout;

const KEPT_RUNS: usize = 9;
/// The fewest whose median ignores an outlier, such as a first run on cold caches.
pub(crate) const TRUSTED_RUNS: usize = 3;
/// Once may be the fault of the queries beside it.
const OUT_OF_MEMORY_RUNS: u32 = 2;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Lesson {
    /// Of each scan's table, at the first run.
    pub(super) layouts: Vec<Layout>,
    /// The time taken over the time predicted, for the latest runs, oldest first.
    ratios: Vec<f64>,
    runs: u64,
    /// Since the last run that ended well.
    out_of_memory_runs: u32,
    /// The runs that the engine has won since it last let another be tried.
    #[serde(skip)]
    pub(super) wins: u32,
    #[serde(skip)]
    pub(super) is_unsaved: bool,
}

impl Lesson {
    pub(super) fn new(layouts: Vec<Layout>) -> Self {
        Self { layouts, ..Self::default() }
    }

    pub(crate) fn add_run(&mut self, ratio: f64) {
        if !ratio.is_normal() {
            return;
        }
        self.ratios.drain(..self.ratios.len().saturating_sub(KEPT_RUNS - 1));
        self.ratios.push(ratio);
        (self.runs, self.out_of_memory_runs, self.is_unsaved) = (self.runs.saturating_add(1), 0, true);
    }

    pub(crate) fn add_out_of_memory(&mut self) {
        (self.out_of_memory_runs, self.is_unsaved) = (self.out_of_memory_runs.saturating_add(1), true);
    }

    pub(crate) fn runs(&self) -> u64 {
        self.runs
    }

    /// What to multiply a prediction by, once there are enough runs to tell.
    pub(crate) fn correction(&self) -> Option<f64> {
        let mut ratios = self.ratios.clone();
        ratios.sort_by(f64::total_cmp);
        (ratios.len() >= TRUSTED_RUNS).then(|| ratios[(ratios.len() - 1) / 2])
    }

    pub(crate) fn best_ratio(&self) -> Option<f64> {
        self.ratios.iter().copied().reduce(f64::min)
    }

    pub(crate) fn lacks_memory(&self) -> bool {
        self.out_of_memory_runs >= OUT_OF_MEMORY_RUNS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_correction_ignores_outliers_and_follows_a_lasting_change() {
        for (ratios, expected) in [
            (vec![2.0, 2.0], None),
            (vec![900.0, 2.0, 2.0], Some(2.0)),
            (vec![2.0, 0.001, 2.0, f64::NAN, f64::INFINITY], Some(2.0)),
            ([vec![2.0; 100], vec![7.0; 4]].concat(), Some(2.0)),
            ([vec![2.0; 100], vec![7.0; 5]].concat(), Some(7.0)),
        ] {
            let mut lesson = Lesson::default();
            ratios.iter().for_each(|ratio| lesson.add_run(*ratio));
            assert_eq!(lesson.correction(), expected, "{ratios:?}");
            assert!(lesson.ratios.len() <= KEPT_RUNS);
        }
    }
}
