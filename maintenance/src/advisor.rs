//! The order that a table's rows should have, from the filters of its recent queries.

use icepilot_lake::SortKey;
use icepilot_store::{FilterKind, FilteredRead};

/// Counted in queries rather than in time, so that a table nobody reads for a week keeps its advice.
const HALF_LIFE_READS: f64 = 16.0;
/// A range leaves more to read after sorting than an equality does.
const RANGE_WEIGHT: f64 = 0.6;
/// How many times the leading column's weight another needs to replace it.
const CHALLENGE_RATIO: f64 = 2.0;
/// What a declared order weighs at least, so that one stray query doesn't replace it.
const DECLARED_WEIGHT: f64 = 1.0;
/// The share of the leading column's weight that earns second place.
const SECOND_SHARE: f64 = 0.25;

/// A column that sorting could help to skip by.
#[derive(Clone, Copy)]
pub(crate) struct Candidate<'a> {
    pub field_id: i32,
    pub name: &'a str,
}

/// `reads` are newest first. An empty order means the order of arrival.
pub(crate) fn advise(candidates: &[Candidate], declared: &[SortKey], reads: &[FilteredRead]) -> Vec<SortKey> {
    let mut ranked: Vec<_> = candidates.iter().map(|column| (column.name, weight(column.field_id, reads))).collect();
    ranked.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    let Some(&best) = ranked.first().filter(|(_, weight)| *weight > 0.0) else { return declared.to_vec() };

    let mut incumbents = declared.iter().filter_map(|key| ranked.iter().find(|(name, _)| *name == key.column).copied());
    let holder = incumbents.next().filter(|(_, weight)| best.1 < CHALLENGE_RATIO * weight.max(DECLARED_WEIGHT));
    let (leader, leader_weight) = holder.unwrap_or(best);
    let least =
        if holder.is_some() { CHALLENGE_RATIO * DECLARED_WEIGHT } else { 0.0 }.max(SECOND_SHARE * leader_weight);
    let second = ranked.iter().find(|(name, weight)| *name != leader && *weight >= least).map(|(name, _)| *name);
    if holder.is_some() && (second.is_none() || second == incumbents.next().map(|(name, _)| name)) {
        return declared.to_vec();
    }
    let key =
        |name| declared.iter().find(|key| key.column == name).cloned().unwrap_or_else(|| SortKey::ascending(name));
    [leader].into_iter().chain(second).map(key).collect()
}

fn weight(field_id: i32, reads: &[FilteredRead]) -> f64 {
    let strength = |read: &FilteredRead| {
        let own = read.filters.iter().filter(|filter| filter.field_id == field_id);
        let strengths = own.map(|filter| match filter.kind {
            FilterKind::Equality => 1.0,
            FilterKind::Range => RANGE_WEIGHT,
        });
        strengths.fold(0.0, f64::max)
    };
    reads.iter().enumerate().map(|(rank, read)| strength(read) * (-(rank as f64) / HALF_LIFE_READS).exp2()).sum()
}

#[cfg(test)]
mod tests {
    use icepilot_store::FilterColumn;

    use super::*;

    /// Columns are letters, with `a` to `c` sortable. A workload is runs of queries, oldest first, in which a
    /// lowercase letter is an equality and a capital a range.
    fn advice(declared: &str, workload: &[(usize, &str)]) -> String {
        let candidates = ["a", "b", "c"].map(|name| Candidate { field_id: name.as_bytes()[0].into(), name });
        let declared: Vec<_> = declared.chars().map(SortKey::ascending).collect();
        let filter = |letter: char| FilterColumn {
            field_id: letter.to_ascii_lowercase() as i32,
            name: "an older name".into(),
            kind: if letter.is_lowercase() { FilterKind::Equality } else { FilterKind::Range },
        };
        let read = |letters: &str| FilteredRead {
            started_at: chrono::DateTime::UNIX_EPOCH,
            bytes: 0,
            filters: letters.chars().map(filter).collect(),
        };
        let reads: Vec<_> = workload.iter().rev().flat_map(|(count, letters)| vec![read(letters); *count]).collect();
        advise(&candidates, &declared, &reads).into_iter().map(|key| key.column).collect()
    }

    #[test]
    fn the_order_follows_the_filters_without_flapping() {
        let alternating = [(1, "a"), (1, "b")].repeat(50);
        for (declared, workload, expected) in [
            ("", &[][..], ""),
            ("cba", &[], "cba"),
            ("", &[(1, "b")], "b"),
            ("", &[(9, "Ab")], "ba"),
            ("", &[(9, "AAb")], "ba"),
            ("", &[(9, "abC")], "ab"),
            ("", &[(30, "a"), (1, "b")], "a"),
            ("", &[(50, "z")], ""),
            ("", &[(50, "zc")], "c"),
            ("a", &[(1, "b")], "a"),
            ("a", &[(3, "b")], "b"),
            ("a", &[(99, "a"), (20, "b")], "ab"),
            ("a", &[(99, "a"), (30, "b")], "ba"),
            ("a", &[(99, "a"), (60, "b")], "b"),
            ("a", &alternating, "ab"),
            ("b", &alternating, "ba"),
            ("abc", &alternating, "abc"),
            ("zac", &[(9, "a")], "zac"),
        ] {
            assert_eq!(advice(declared, workload), expected, "{declared:?} {workload:?}");
        }
    }
}
