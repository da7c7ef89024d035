//! What a field's values are like, to compare new ones with the table's.

use std::collections::HashSet;

use chrono::Utc;

use crate::json::{Json, Path};
use crate::schema::{Shape, date_of, instant_of};

/// Fewer earlier values say nothing.
const LEAST_HISTORY: usize = 10;
/// In powers of ten, so about three times.
const SIZE_TOLERANCE: f64 = 0.45;
const YEAR_SECONDS: f64 = 365.0 * 86_400.0;
/// Short texts, and so few different ones, are the names of a fixed set.
const LABELS: (f64, usize) = (16.0, 20);

pub enum Profile {
    Sizes(Spread),
    /// In seconds.
    Times(Spread),
    Texts {
        lengths: Spread,
        values: Vec<String>,
    },
    Other,
}

/// Numbers in order.
pub struct Spread(Vec<f64>);

impl Spread {
    fn of(values: impl IntoIterator<Item = f64>) -> Self {
        let mut values = Vec::from_iter(values);
        values.sort_unstable_by(f64::total_cmp);
        Self(values)
    }

    /// In powers of ten. Zero has no size.
    pub fn of_sizes(values: impl IntoIterator<Item = f64>) -> Self {
        Self::of(values.into_iter().filter(|value| *value != 0.0).map(|value| value.abs().log10()))
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// NaN without values, so that no comparison holds.
    pub fn quantile(&self, share: f64) -> f64 {
        self.0.get((share * self.0.len().saturating_sub(1) as f64).round() as usize).copied().unwrap_or(f64::NAN)
    }

    pub fn largest_step(&self) -> f64 {
        self.0.windows(2).map(|pair| pair[1] - pair[0]).fold(0.0, f64::max)
    }

    /// The standard error of the difference between its median and that of `count` more values like it.
    pub fn chance(&self, count: usize) -> f64 {
        let deviation = (self.quantile(0.75) - self.quantile(0.25)) / 1.35;
        1.25 * deviation * (1.0 / count as f64 + 1.0 / self.count() as f64).sqrt()
    }
}

impl Profile {
    pub fn of<'a>(records: impl IntoIterator<Item = &'a Json<'static>>, path: &Path, shape: &Shape) -> Self {
        let values = Vec::from_iter(records.into_iter().flat_map(|record| record.all_at(&path.0)));
        let texts = || values.iter().filter_map(|value| value.as_text());
        match shape {
            _ if shape.is_numeric() => Self::Sizes(Spread::of_sizes(values.iter().filter_map(|it| it.as_double()))),
            Shape::Timestamp | Shape::Date => {
                let instant = |text| instant_of(text).or_else(|| Some(date_of(text)?.and_hms_opt(0, 0, 0)?.and_utc()));
                Self::Times(Spread::of(texts().filter_map(instant).map(|at| at.timestamp() as f64)))
            }
            Shape::Text => Self::Texts {
                lengths: Spread::of(texts().map(|text| text.len() as f64)),
                values: texts().map(String::from).collect(),
            },
            _ => Self::Other,
        }
    }

    /// The power of ten by which its numbers are larger than the `usual` ones, if they are too far from them.
    pub fn shift(&self, usual: &Self) -> Option<i8> {
        let (Self::Sizes(own), Self::Sizes(usual_sizes)) = (self, usual) else { return None };
        let by = (own.quantile(0.5) - usual_sizes.quantile(0.5)).round() as i8;
        self.misfit(usual).and(Some(by)).filter(|by| *by != 0)
    }

    /// Whether a change of unit would show.
    pub fn can_tell_size(&self, usual: &Self) -> bool {
        matches!((self, usual), (Self::Sizes(own), Self::Sizes(usual))
            if usual.count() >= LEAST_HISTORY && SIZE_TOLERANCE + 3.0 * usual.chance(own.count()) < 1.3)
    }

    /// The share of its texts that are among the `usual` ones.
    pub fn overlap(&self, usual: &Self) -> f64 {
        let (Self::Texts { values, .. }, Self::Texts { values: usual, .. }) = (self, usual) else { return 0.0 };
        let known = HashSet::<_>::from_iter(usual);
        values.iter().filter(|value| known.contains(value)).count() as f64 / values.len().max(1) as f64
    }

    /// How it is out of the `usual` range, if it is.
    pub fn misfit(&self, usual: &Self) -> Option<String> {
        match (self, usual) {
            (_, Self::Sizes(usual) | Self::Times(usual) | Self::Texts { lengths: usual, .. })
                if usual.count() < LEAST_HISTORY =>
            {
                None
            }
            (Self::Sizes(own), Self::Sizes(usual)) => {
                let (gap, allowed) =
                    (|at| own.quantile(at) - usual.quantile(at), SIZE_TOLERANCE + 3.0 * usual.chance(own.count()));
                let is_mixed = own.count() >= 2 * LEAST_HISTORY
                    && gap(0.1).abs().max(gap(0.9).abs()) > 2.0 * allowed + SIZE_TOLERANCE;
                match gap(0.5) {
                    by if by.abs() > allowed => Some(format!(
                        "is about {:.0} times {} than usual",
                        10_f64.powf(by.abs()),
                        if by > 0.0 { "larger" } else { "smaller" }
                    )),
                    _ => is_mixed.then(|| "has values far from its usual sizes".into()),
                }
            }
            (Self::Times(own), Self::Times(usual)) => {
                let (first, last, middle) = (usual.quantile(0.0), usual.quantile(1.0), own.quantile(0.5));
                let slack = last - first + YEAR_SECONDS;
                let is_far = middle < first - slack || middle > last.max(Utc::now().timestamp() as f64) + slack;
                is_far.then(|| "is years from its usual times".into())
            }
            (Self::Texts { lengths: own, values }, Self::Texts { lengths, values: known }) if !values.is_empty() => {
                let distinct = HashSet::<_>::from_iter(known).len();
                let are_labels =
                    lengths.quantile(1.0) <= LABELS.0 && distinct <= LABELS.1 && known.len() >= 5 * distinct;
                let is_unlike =
                    own.quantile(0.5) > 3.0 * lengths.quantile(1.0) || 3.0 * own.quantile(0.5) < lengths.quantile(0.0);
                (is_unlike || (are_labels && self.overlap(usual) < 0.5))
                    .then(|| "has texts unlike its usual ones".into())
            }
            _ => None,
        }
    }
}
