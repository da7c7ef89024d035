//! A change of unit passes any schema. It shows as all of a field's values growing or shrinking by one large factor.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use super::profile::Spread;

const HISTORY: usize = 2048;
const LEAST_HISTORY: usize = 100;
/// So that one large batch doesn't become the whole history.
const LEARNED_PER_BATCH: usize = 512;
/// Smaller batches are judged with the values that came just before them.
const LEAST_JUDGED: usize = 20;
const WINDOW: usize = 32;
/// A part of a batch counts from so many values on, and in the new unit and the old from one in so many.
const LEAST_PART: usize = 5;
const NEW_PART: usize = 20;
const OLD_PART: usize = 50;
/// In powers of ten: eight times, and how far the quartiles may be from moving alike.
const LEAST_SHIFT: f64 = 0.9;
const UNEVENNESS: f64 = 0.5;

/// The usual size of one field's numbers.
#[derive(Default)]
pub struct Level {
    /// Of records that were let in.
    history: VecDeque<f64>,
    /// Of all records.
    window: VecDeque<f64>,
}

pub struct Shift {
    /// A power of ten.
    pub by: i8,
    /// The sizes that are usual.
    range: RangeInclusive<f64>,
    extent: Extent,
}

enum Extent {
    /// The batch as a whole shows it.
    Whole,
    /// Most of what has come lately has shifted, but not all of it need have.
    Most,
    /// Only some values, which are far out.
    Some,
    /// Nothing shows it but a value that is far out, and a patch for just that.
    Suspected,
}

impl Shift {
    /// `None` for a value that has not shifted, and otherwise whether that is sure.
    pub fn of(&self, value: f64) -> Option<bool> {
        let size = value.abs().log10();
        let (is_usual, fits) = (self.range.contains(&size), self.range.contains(&(size - f64::from(self.by))));
        let is_beyond = if self.by > 0 { size > *self.range.end() } else { size < *self.range.start() };
        match self.extent {
            Extent::Whole => Some(true),
            _ if value == 0.0 => None,
            Extent::Most => (is_beyond || fits).then_some(!is_usual),
            Extent::Some => is_beyond.then_some(true),
            Extent::Suspected => (is_beyond && fits).then_some(false),
        }
    }
}

impl Level {
    pub fn learn(&mut self, values: &[f64]) {
        let sample = values.iter().rev().step_by(values.len().div_ceil(LEARNED_PER_BATCH).max(1)).rev();
        keep_last(&mut self.history, sample.copied().filter(|value| *value != 0.0), HISTORY);
    }

    /// Whether a sample of a large request is as usual. Its parts may then be far from that only by their order.
    pub fn is_calm(&self, sample: &[f64]) -> bool {
        shift(&Spread::of_sizes(sample.iter().copied()), &Spread::of_sizes(self.history.iter().copied())).is_none()
    }

    /// `expected` is the shift that a patch in force undoes.
    pub fn judge(&mut self, values: &[f64], expected: Option<i8>, is_calm: bool) -> Option<Shift> {
        let own = Spread::of_sizes(values.iter().copied());
        keep_last(&mut self.window, values.iter().copied().filter(|value| *value != 0.0), WINDOW);
        if self.history.len() < LEAST_HISTORY || own.count() == 0 || self.counts_on(&own) {
            return None;
        }
        // The first few of a shift get in before it shows, and must not count as usual.
        let usual = Spread::of_sizes(self.history.range(..self.history.len() - WINDOW).copied());
        let range = usual.quantile(0.01) - UNEVENNESS..=usual.quantile(0.99) + UNEVENNESS;
        let is_large = own.count() >= LEAST_JUDGED;
        let judged: &[f64] = if is_large { values } else { self.window.make_contiguous() };
        let all = Spread::of_sizes(judged.iter().copied());
        let those =
            |test: &dyn Fn(f64) -> bool| Spread::of_sizes(judged.iter().copied().filter(|it| test(it.abs().log10())));
        let is_sizable = |part: &Spread, one_in: usize| part.count() >= LEAST_PART.max(all.count() / one_in);

        // Some senders may have changed and others not yet, or the change may have come within the batch.
        let of_all = shift(&all, &usual).filter(|_| all.count() >= LEAST_JUDGED && !is_calm).map(|by| {
            let old = those(&|size| range.contains(&size) && !range.contains(&(size - f64::from(by))));
            (by, if is_large && !is_sizable(&old, OLD_PART) { Extent::Whole } else { Extent::Most })
        });
        let of_some = || {
            let beyond = [those(&|size| size > *range.end()), those(&|size| size < *range.start())];
            let extent = |part: &Spread| if 2 * part.count() > all.count() { Extent::Most } else { Extent::Some };
            beyond
                .iter()
                .filter(|part| is_sizable(part, NEW_PART))
                .find_map(|part| Some((shift(part, &usual)?, extent(part))))
        };
        let (by, extent) = of_all.or_else(of_some).or(expected.map(|by| (by, Extent::Suspected)))?;
        Some(Shift { by, range, extent })
    }

    /// A counter may grow by any factor, if it has been rising and goes on from where it was.
    fn counts_on(&self, own: &Spread) -> bool {
        let quarter = self.history.len() / 4;
        let [first, last] =
            [0, 3 * quarter].map(|at| Spread::of_sizes(self.history.range(at..).take(quarter).copied()));
        first.quantile(1.0) < last.quantile(0.0)
            && (last.quantile(0.0)..=last.quantile(1.0) + UNEVENNESS).contains(&own.quantile(0.0))
            && own.largest_step() < LEAST_SHIFT
    }
}

fn shift(own: &Spread, usual: &Spread) -> Option<i8> {
    let [low, middle, high] = [0.25, 0.5, 0.75].map(|at| own.quantile(at) - usual.quantile(at));
    let chance = usual.chance(own.count());
    let is_shifted = middle.abs() >= LEAST_SHIFT.max(5.0 * chance)
        && [low, high].iter().all(|gap| (gap - middle).abs() <= UNEVENNESS + 2.0 * chance && gap / middle > 0.5);
    is_shifted.then(|| middle.round() as i8)
}

fn keep_last(kept: &mut VecDeque<f64>, values: impl Iterator<Item = f64>, count: usize) {
    kept.extend(values);
    kept.drain(..kept.len().saturating_sub(count));
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn a_hundredfold_is_caught_and_chance_is_not() {
        let mut random = StdRng::seed_from_u64(1);
        for (decades, size) in [(0.1, 20), (1.0, 20), (2.0, 30), (3.0, 100), (6.0, 1000)] {
            let mut batch = |count, factor: f64| {
                Vec::from_iter((0..count).map(|_| factor * 10_f64.powf(random.random::<f64>() * decades)))
            };
            let mut level = Level::default();
            level.learn(&batch(500, 1.0));
            for _ in 0..200 {
                assert_eq!(level.judge(&batch(size, 1.0), None, false).map(|it| it.by), None, "{decades}");
                assert_eq!(level.judge(&batch(1, 1.0), None, false).map(|it| it.by), None, "{decades}");
            }
            assert_eq!(
                [100.0, 0.01].map(|factor| level.judge(&batch(size, factor), None, false).map(|it| it.by)),
                [Some(2), Some(-2)],
                "{decades}"
            );
        }
    }

    #[test]
    fn of_a_batch_in_both_units_only_the_new_is_held() {
        let amount = |at: i32| f64::from(1000 + at * 7919 % 9000);
        for (shifted, factor) in [(30, 100.0), (50, 0.01), (85, 100.0), (85, 0.01)] {
            let mut level = Level::default();
            level.learn(&Vec::from_iter((0..500).map(amount)));
            let values = Vec::from_iter((0..100).map(|at| amount(at) * if at < shifted { factor } else { 1.0 }));
            let shift = level.judge(&values, None, false).unwrap();
            assert!(values.iter().map(|value| shift.of(*value) == Some(true)).eq((0..100).map(|at| at < shifted)));
        }
    }

    #[test]
    fn of_single_records_only_the_first_four_get_in() {
        let (amount, mut level) = (|at: i32| f64::from(1000 + at * 7919 % 9000), Level::default());
        level.learn(&Vec::from_iter((0..200).map(amount)));
        for at in 0..50 {
            let value = 100.0 * amount(at);
            let is_held = level.judge(&[value], None, false).and_then(|shift| shift.of(value)).is_some();
            assert_eq!(is_held, at >= 4, "{at}");
            level.learn(if is_held { &[] } else { std::slice::from_ref(&value) });
        }
    }

    #[test]
    fn a_fixed_price_is_no_counter() {
        let mut level = Level::default();
        level.learn(&[999.0; 200]);
        assert!(level.judge(&[[999.0].as_slice(), &[99_900.0; 500]].concat(), None, false).is_some());
    }

    #[test]
    fn a_counter_is_no_shift() {
        let mut level = Level::default();
        level.learn(&Vec::from_iter((1..=100).map(f64::from)));
        assert_eq!(level.judge(&Vec::from_iter((101..10_000).rev().map(f64::from)), None, false).map(|it| it.by), None);
    }
}
