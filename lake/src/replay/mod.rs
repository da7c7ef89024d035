//! What changed between two snapshots, done again to a third. It merges a branch, and backwards it reverts a commit.
//!
//! While the files that changed are still as they were, it is a matter of files. Otherwise rows are matched by their
//! values, wherever a compaction has put them, and only a row that both sides changed is a conflict.

mod rows;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use iceberg::spec::FormatVersion;

use crate::commit::{Edited, files_of, identities, identity, is_data, validate};
use crate::{Change, Command, Conflict, Edit, FileLayout, LakeError, LiveFile, Table, write_edits};
pub use rows::without_maps;
use rows::{Counts, MAX_ROWS, Matcher};

pub struct Replay {
    from: Arc<Table>,
    to: Arc<Table>,
}

/// An updated row counts as both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Difference {
    pub inserted: u64,
    pub deleted: u64,
}

impl Replay {
    /// `None` is before the first snapshot.
    pub async fn between(table: &Table, from: Option<i64>, to: Option<i64>) -> Result<Self, LakeError> {
        Ok(Self { from: table.as_of(from, None).await?.into(), to: table.as_of(to, None).await?.into() })
    }

    pub async fn difference(&self) -> Result<Difference, LakeError> {
        let (gone, new) = (self.from.files_unlike(&self.to), self.to.files_unlike(&self.from));
        if gone.is_empty() && new.iter().all(|file| self.to.deletes_of(file).is_empty()) {
            return Ok(Difference { inserted: new.iter().map(|file| file.rows()).sum(), deleted: 0 });
        }
        if self.is_too_large_to_compare() {
            return Ok(self.difference_of_files());
        }
        let counts = self.net_rows(&Matcher::of(&self.to)?).await?;
        let sum = |sign: i64| counts.values().map(|count| (sign * count).max(0).unsigned_abs()).sum();
        Ok(Difference { inserted: sum(1), deleted: sum(-1) })
    }

    /// How many rows it adds, and how many different ones.
    pub async fn distinct_rows(&self) -> Result<(u64, u64), LakeError> {
        let counts = self.net_rows(&Matcher::of(&self.to)?).await?;
        let added = counts.values().filter(|count| **count > 0);
        Ok(added.fold((0, 0), |(all, distinct), count| (all + count.unsigned_abs(), distinct + 1)))
    }

    /// For a merge. `target` is a version of the same table, and takes over the added files if it can.
    pub async fn onto(&self, target: &Arc<Table>) -> Result<Change, Conflict> {
        if !identities(&only_in(&self.to, &self.from)).is_disjoint(&identities(target.data_files())) {
            let table = target.name();
            return Err(LakeError::Invalid(format!("main of \"{table}\" already has files of the branch")).into());
        }
        self.apply(target, true).await
    }

    /// For a revert. It borrows no file, as one that a snapshot of `main` has once removed would be deleted with that
    /// snapshot, live or not, in an expiry by Iceberg's Java library.
    pub async fn back_onto(&self, target: &Arc<Table>) -> Result<Change, Conflict> {
        let arrived = target.files_unlike(&self.from);
        if !arrived.is_empty() && !self.to.files_unlike(&self.from).is_empty() {
            let matcher = Matcher::of(target)?;
            let returning = self.net_rows(&matcher).await?.into_iter().filter(|(_, count)| *count > 0);
            let balance = self.balance(&matcher, target, returning.map(|(row, _)| (row, 0)).collect()).await?;
            let rows = balance.values().map(|count| (*count).max(0).unsigned_abs()).sum();
            if rows > 0 {
                return Err(Conflict::RowsBack { table: target.name().clone(), rows });
            }
        }
        self.apply(target, false).await
    }

    async fn apply(&self, target: &Arc<Table>, may_borrow: bool) -> Result<Change, Conflict> {
        match self.by_files(target, may_borrow) {
            Some(change) => Ok(change),
            None => Box::pin(self.by_rows(target)).await,
        }
    }

    fn is_too_large_to_compare(&self) -> bool {
        let rows = |files: Vec<Arc<LiveFile>>| files.iter().map(|file| file.rows()).sum::<u64>();
        rows(self.from.files_unlike(&self.to)).max(rows(self.to.files_unlike(&self.from))) > MAX_ROWS as u64
    }

    /// A row that was only copied counts as an updated one.
    fn difference_of_files(&self) -> Difference {
        let rows = |files: Vec<Arc<LiveFile>>| {
            let of_data = files.iter().filter(|file| is_data(file)).map(|file| file.rows()).sum::<u64>();
            (of_data, files.iter().map(|file| file.rows()).sum::<u64>() - of_data)
        };
        let (inserted, marked) = rows(only_in(&self.to, &self.from));
        let (removed, unmarked) = rows(only_in(&self.from, &self.to));
        Difference { inserted, deleted: (removed + marked).saturating_sub(unmarked) }
    }

    fn by_files(&self, target: &Arc<Table>, may_borrow: bool) -> Option<Change> {
        let (added, removed) = (only_in(&self.to, &self.from), only_in(&self.from, &self.to));
        // Added files all get one new sequence number, which older deletes don't reach and equality deletes need.
        let own = identities(&added);
        let stands_alone = |file: &Arc<LiveFile>| {
            file.is_position_delete() || self.to.deletes_of(file).iter().all(|it| own.contains(&identity(&it.data)))
        };
        let takes_only_vectors = target.metadata.format_version() >= FormatVersion::V3;
        let is_outdated =
            |file: &Arc<LiveFile>| takes_only_vectors && file.is_position_delete() && !file.is_deletion_vector();
        let is_simple = !added.iter().chain(&removed).any(|file| file.is_equality_delete())
            && !added.iter().any(is_outdated)
            && added.iter().all(stands_alone)
            && !added.iter().any(|file| is_data(file) && may_lack_required(file, target))
            && (may_borrow || added.is_empty());
        let added = added.iter().map(|file| (file.partition(), file.data.clone())).collect::<Vec<_>>();
        let changed = self.from.files_unlike(&self.to);
        let on = |base| {
            let edited = Edited { added: added.clone(), removed: removed.clone(), changed: changed.clone() };
            Change::edit(base, edited, false)
        };
        let is_new = files_of(target).all(|file| !own.contains(&identity(&file.data)));
        (is_simple && is_new && validate(&on(&self.from), Some(target.clone())).is_ok()).then(|| {
            let mut change = on(target);
            change.borrows_files = !added.is_empty();
            change
        })
    }

    async fn by_rows(&self, target: &Arc<Table>) -> Result<Change, Conflict> {
        let matcher = Matcher::of(target)?;
        let net = self.net_rows(&matcher).await?;
        let part = |sign: i64| net.iter().map(move |(row, count)| (*row, sign * count)).filter(|(_, count)| *count > 0);
        let (mut inserted, mut deleted): (Counts, Counts) = (part(1).collect(), part(-1).collect());
        let mut places = Vec::new();
        if !deleted.is_empty() {
            // Of equal rows, any may be the one that both sides deleted. So none of them may have gone.
            let balance = self.balance(&matcher, target, deleted.keys().map(|row| (*row, 0)).collect()).await?;
            let arrived = target.files_unlike(&self.from);
            let rows = balance.values().map(|count| (-count).max(0).unsigned_abs()).sum();
            if rows > 0 {
                return Err(Conflict::RowsChanged { table: target.name().clone(), rows });
            }
            let (changed, is_new) = (self.from.files_unlike(&self.to), identities(&arrived));
            let was_changed = identities(&changed);
            let stayed = target
                .data_files()
                .iter()
                .filter(|file| was_changed.contains(&identity(&file.data)) && !is_new.contains(&identity(&file.data)));
            places = stayed.chain(&arrived).cloned().collect();
        }
        let deletes = matcher.read(target, places)?.map(|rows| {
            let rows = rows?.take(&mut deleted)?;
            Ok::<_, LakeError>(Edit::Delete { files: rows.files(), positions: rows.positions() })
        });
        let inserts = matcher
            .read(&self.to, self.to.files_unlike(&self.from))?
            .map(|rows| Ok(Edit::Insert { rows: rows?.take(&mut inserted)?.values()?, row_ids: None }));
        let edits = deletes.chain(inserts).try_filter(|edit| std::future::ready(edit.rows() > 0)).boxed();
        let change = write_edits(target, Command::Merge, FileLayout::of(target), edits).await?;
        match deleted.values().chain(inserted.values()).map(|count| count.unsigned_abs()).sum() {
            0 => Ok(change),
            rows => {
                change.discard().await;
                Err(Conflict::RowsChanged { table: target.name().clone(), rows })
            }
        }
    }

    /// How many more of each of those rows `target` has than there were at the start.
    async fn balance(&self, matcher: &Matcher, target: &Arc<Table>, mut rows: Counts) -> Result<Counts, LakeError> {
        matcher.count_known(&self.from, self.from.files_unlike(target), -1, &mut rows).await?;
        matcher.count_known(target, target.files_unlike(&self.from), 1, &mut rows).await?;
        Ok(rows)
    }

    /// How many more of each row there are afterwards.
    async fn net_rows(&self, matcher: &Matcher) -> Result<Counts, LakeError> {
        let mut counts = Counts::new();
        matcher.count(&self.from, self.from.files_unlike(&self.to), -1, &mut counts).await?;
        matcher.count(&self.to, self.to.files_unlike(&self.from), 1, &mut counts).await?;
        Ok(counts)
    }
}

fn only_in(table: &Table, other: &Table) -> Vec<Arc<LiveFile>> {
    let others: HashSet<_> = files_of(other).map(|file| identity(&file.data)).collect();
    files_of(table).filter(|file| !others.contains(&identity(&file.data))).cloned().collect()
}

/// Whether it may have nulls in a column that has been made required.
fn may_lack_required(file: &LiveFile, table: &Table) -> bool {
    let was_optional = |id| table.metadata.schemas_iter().filter_map(|it| it.field_by_id(id)).any(|it| !it.required);
    let mut required = table.metadata.current_schema().as_struct().fields().iter().filter(|field| field.required);
    required.any(|field| was_optional(field.id) && file.data.null_value_counts().get(&field.id) != Some(&0))
}

impl Table {
    /// Its data files that `other` lacks, or has under other deletes.
    pub fn files_unlike(&self, other: &Table) -> Vec<Arc<LiveFile>> {
        let others: HashMap<_, _> = other.data_files().iter().map(|file| (file.location(), file)).collect();
        let differs = |file: &&Arc<LiveFile>| {
            let same = others.get(file.location());
            same.is_none_or(|same| identities(&other.deletes_of(same)) != identities(&self.deletes_of(file)))
        };
        self.data_files().iter().filter(differs).cloned().collect()
    }
}
