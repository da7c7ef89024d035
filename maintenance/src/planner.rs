//! Which files to rewrite together. Everything here is a function of its arguments.

use std::collections::HashSet;
use std::sync::Arc;

use icepilot_lake::{DeleteLoads, LiveFile, Sizing, SortKey, Table};
use icepilot_store::OperationKind;

/// Bounds what one sort spills. A group may always hold a few files of the target size.
const GROUP_BYTES: u64 = 4 << 30;
const GROUP_TARGET_FILES: u64 = 4;
/// Sorted rows measure up to two row groups a lookup, so anything near that has nothing to gain.
const SCATTERED_ROW_GROUPS: u64 = 3;
/// In a wide table a filter's column is a sliver of the bytes, yet reading all of it makes every query slow.
/// So this many queries that skipped none of it pay for a re-sort too.
const UNPRUNED_READS_PER_SORT: u64 = 10;

/// A rewrite of one table, committed as one snapshot. Even without groups it drops the deletes that apply to nothing.
#[derive(Clone, Debug)]
pub struct Plan {
    pub table: Arc<Table>,
    pub kind: OperationKind,
    pub reason: String,
    /// Empty keeps the order of arrival.
    pub sort_order: Vec<SortKey>,
    pub target_bytes: u64,
    pub groups: Vec<RewriteGroup>,
}

/// Files whose rows are sorted and written together: those of one partition, or any of older partition specs.
#[derive(Clone, Debug)]
pub struct RewriteGroup {
    pub files: Vec<Arc<LiveFile>>,
}

impl Plan {
    pub fn files(&self) -> Vec<Arc<LiveFile>> {
        self.groups.iter().flat_map(|group| group.files.clone()).collect()
    }
}

/// The files that are worth rewriting for the sake of the order's leading columns.
#[derive(Default)]
pub(crate) struct Scattered {
    pub columns: String,
    pub files: Vec<Arc<LiveFile>>,
    pub rows_per_lookup: u64,
}

/// The rewrite that is worth doing unasked, if any.
pub(crate) fn plan(
    table: &Arc<Table>,
    sizing: Sizing,
    sort_order: Vec<SortKey>,
    scattered: &Scattered,
) -> Option<Plan> {
    let loads = DeleteLoads::of(table);
    let small: Vec<_> = table.partitions().iter().flat_map(|(_, files)| sizing.worth_merging(files)).collect();
    let (small, unordered) = (locations(&small), locations(&scattered.files));
    let is_wanted_alone = |file: &LiveFile| unordered.contains(file.location()) || loads.is_worth_applying(file);
    let is_wanted = |file: &LiveFile| small.contains(file.location()) || is_wanted_alone(file);
    let mut groups = group(table, is_wanted, group_bytes(sizing.target_bytes));
    groups.retain(|group| group.files.len() > 1 || is_wanted_alone(&group.files[0]));

    let files = || groups.iter().flat_map(|group| &group.files);
    let (kind, reason) = if unordered.is_subset(&small) {
        let causes = [
            (files().filter(|file| small.contains(file.location())).count(), "small file", ""),
            (files().filter(|file| loads.is_worth_applying(file)).count(), "file", " with many deletes"),
            (loads.worth_dropping(), "dangling delete file", ""),
        ];
        let causes = causes.into_iter().filter(|(count, ..)| *count > 0);
        let causes =
            causes.map(|(count, noun, rest)| format!("{count} {noun}{}{rest}", if count > 1 { "s" } else { "" }));
        (OperationKind::Compact, causes.reduce(|list, cause| format!("{list}, {cause}"))?)
    } else {
        let Scattered { columns, files, rows_per_lookup } = scattered;
        let cost = format!("a lookup reads about {rows_per_lookup} of {} rows", rows(files));
        (OperationKind::Sort, format!("queries filter on \"{columns}\", and {cost}"))
    };
    Some(Plan { table: table.clone(), kind, reason, sort_order, target_bytes: sizing.target_bytes, groups })
}

/// Cuts the wanted files into groups of at most `max_bytes`.
///
/// Rows of older partition specs may land in any partition of the current one, so their files are pooled.
pub(crate) fn group(table: &Table, is_wanted: impl Fn(&LiveFile) -> bool, max_bytes: u64) -> Vec<RewriteGroup> {
    let current =
        table.partitions().into_iter().map(|(_, files)| files).filter(|files| table.has_current_spec(&files[0]));
    let outdated = table.data_files().iter().filter(|file| !table.has_current_spec(file)).cloned().collect();
    let packed = current.chain([outdated]).flat_map(|mut files| {
        files.retain(|file| is_wanted(file));
        pack(files, |file| file.bytes(), max_bytes)
    });
    packed.map(|files| RewriteGroup { files }).collect()
}

pub(crate) fn group_bytes(target_bytes: u64) -> u64 {
    GROUP_BYTES.max(target_bytes.saturating_mul(GROUP_TARGET_FILES))
}

/// Small enough that a lookup skips most of a file, and large enough to compress and scan well.
pub(crate) fn row_group_rows(rows: u64) -> u64 {
    (rows / 64).clamp(8_192, 131_072)
}

/// Whether sorting would let a lookup in a partition of `rows` read much less.
pub(crate) fn is_scattered(rows_per_lookup: u64, rows: u64) -> bool {
    rows_per_lookup > SCATTERED_ROW_GROUPS * row_group_rows(rows) && rows_per_lookup > rows / 10
}

/// Whether queries have read as much as a re-sort would. Each recent re-sort doubles the price, so workloads that
/// alternate cost a few rewrites a day at most.
pub(crate) fn has_paid_for_sort(
    bytes_read: impl Iterator<Item = u64>,
    column_bytes: u64,
    table_bytes: u64,
    recent_sorts: u32,
) -> bool {
    let share = |bytes: u64, whole: u64| bytes as f64 / whole.max(1) as f64;
    let reads_worth = |bytes| {
        let of_table = share(bytes, table_bytes) * UNPRUNED_READS_PER_SORT as f64;
        of_table.max(share(bytes, column_bytes).min(1.0))
    };
    bytes_read.map(reads_worth).sum::<f64>() >= UNPRUNED_READS_PER_SORT as f64 * f64::from(recent_sorts).exp2()
}

pub(crate) fn rows(files: &[Arc<LiveFile>]) -> u64 {
    files.iter().map(|file| file.rows()).sum()
}

pub(crate) fn bytes(files: &[Arc<LiveFile>]) -> u64 {
    files.iter().map(|file| file.bytes()).sum()
}

pub(crate) fn locations(files: &[Arc<LiveFile>]) -> HashSet<&str> {
    files.iter().map(|file| file.location()).collect()
}

/// Cuts `items` into runs of at most `max_bytes`. One that is larger stands alone.
fn pack<T>(items: Vec<T>, bytes_of: impl Fn(&T) -> u64, max_bytes: u64) -> Vec<Vec<T>> {
    let (mut runs, mut run_bytes): (Vec<Vec<T>>, u64) = (Vec::new(), 0);
    for item in items {
        let bytes = bytes_of(&item);
        run_bytes += bytes;
        match runs.last_mut() {
            Some(run) if run_bytes <= max_bytes => run.push(item),
            _ => {
                runs.push(vec![item]);
                run_bytes = bytes;
            }
        }
    }
    runs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_keep_their_order_and_their_bound() {
        assert_eq!(pack(vec![4, 6, 1, 20, 3, 3], |bytes| *bytes, 10), [&[4, 6][..], &[1], &[20], &[3, 3]]);
    }

    #[test]
    fn only_large_lookups_count_as_scattered() {
        for (rows_per_lookup, rows, expected) in [
            (20_000, 20_000, false),
            (50_000, 100_000, true),
            (16_384, 100_000, false),
            (90_000, 1_000_000, false),
            (500_000, 1_000_000, true),
        ] {
            assert_eq!(is_scattered(rows_per_lookup, rows), expected, "{rows_per_lookup} of {rows}");
        }
    }

    #[test]
    fn a_sort_is_paid_for_by_what_queries_read() {
        // The table has 1,000,000 bytes, and the column 1,000 of them.
        for (queries, bytes, recent_sorts, expected) in [
            (0, 0, 0, false),
            (1, 1_000_000, 0, true),
            (1, 1_000_000, 1, false),
            (9, 1_000, 0, false),
            (10, 1_000, 0, true),
            (20, 1_000, 1, true),
            (39, 1_000, 2, false),
            (500, 10, 0, false),
            (2_000, 1_000_000, 64, false),
        ] {
            let paid = has_paid_for_sort(std::iter::repeat_n(bytes, queries), 1_000, 1_000_000, recent_sorts);
            assert_eq!(paid, expected, "{queries} queries of {bytes} bytes after {recent_sorts} sorts");
        }
    }
}
