//! The entries that a change adds to and removes from one particular version of its table.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use iceberg::spec::{DataContentType, DataFile, Operation, Summary};

use super::change::Kind;
use crate::{Change, LiveFile, Partition, Regrouping, Table, Writing, history};

pub(super) struct Delta {
    pub added: Vec<Arc<LiveFile>>,
    pub removed: Vec<Arc<LiveFile>>,
    pub is_rewrite: bool,
    pub regrouping: Option<Regrouping>,
}

/// Deletion vectors share their file, so an offset is part of what names an entry.
pub(crate) type Identity<'a> = (&'a str, Option<i64>);

pub(crate) fn identity(file: &DataFile) -> Identity<'_> {
    (file.file_path(), file.content_offset())
}

pub(crate) fn identities(files: &[Arc<LiveFile>]) -> HashSet<Identity<'_>> {
    files.iter().map(|file| identity(&file.data)).collect()
}

impl Delta {
    pub fn of(change: &Change, current: &Table) -> Self {
        let file_sequence_number = current.metadata.next_sequence_number();
        // Rewritten rows keep the age of the snapshot that they were read from, so that later deletes apply to them.
        let read = change.base.snapshot().filter(|_| change.is_rewrite());
        let sequence_number = read.map_or(file_sequence_number, |read| read.sequence_number());
        let entry = |(partition, data): &(Partition, DataFile)| {
            let (data, spec_id) = (data.clone(), partition.spec_id);
            Arc::new(LiveFile {
                data,
                sequence_number,
                spec_id,
                snapshot_id: 0,
                file_sequence_number,
                first_row_id: None,
            })
        };
        let named = identities(&change.removed);
        let is_named = |file: &&Arc<LiveFile>| !named.is_empty() && named.contains(&identity(&file.data));
        let removed = files_of(current).filter(is_named).cloned().collect();
        let regrouping = if let Kind::Regroup(regrouping) = &change.kind { Some(regrouping.clone()) } else { None };
        let added = change.added.iter().map(entry).collect();
        let mut delta = Self { added, removed, is_rewrite: change.is_rewrite(), regrouping };
        let drops_dangling = matches!(change.kind, Kind::Rewrite(..)) || !change.changed.is_empty();
        if drops_dangling && !current.delete_files().is_empty() {
            delta.removed.extend(delta.dangling(current));
        }
        delta
    }

    pub fn is_empty(&self) -> bool {
        self.added.is_empty() && self.removed.is_empty() && self.regrouping.is_none()
    }

    /// The live files afterwards.
    pub fn applied_to(&self, current: &Table) -> Vec<Arc<LiveFile>> {
        let removed = identities(&self.removed);
        files_of(current).filter(|file| !removed.contains(&identity(&file.data))).chain(&self.added).cloned().collect()
    }

    /// Totals are counted afresh, whatever earlier writers recorded:
    /// <https://iceberg.apache.org/spec/#optional-snapshot-summary-fields>.
    pub fn summary(&self, current: &Table, writing: &Writing) -> Summary {
        let mut figures = HashMap::new();
        let (added, removed, total) = (tally(&self.added), tally(&self.removed), tally(&self.applied_to(current)));
        for (index, (name, _)) in FIGURES.iter().enumerate() {
            let gone = if matches!(*name, "data-files" | "records") { "deleted" } else { "removed" };
            let changes = [("added", added[index]), (gone, removed[index])].into_iter().filter(|(_, count)| *count > 0);
            let total = (index < FIGURES_WITH_TOTALS).then_some(("total", total[index]));
            figures.extend(changes.chain(total).map(|(prefix, count)| (format!("{prefix}-{name}"), count.to_string())));
        }
        let partitions: HashSet<_> = self.added.iter().chain(&self.removed).map(|file| file.partition()).collect();
        figures.insert("changed-partition-count".into(), partitions.len().to_string());
        figures.insert("engine-name".into(), "icepilot".into());
        figures.insert("engine-version".into(), env!("CARGO_PKG_VERSION").into());
        figures.extend(writing.operation_id.clone().map(|id| (history::OPERATION_ID.into(), id)));
        figures.extend(writing.user.clone().map(|user| (history::USER.into(), user)));

        let operation = match self.added.iter().filter(|file| is_data(file)).count() {
            _ if self.is_rewrite => Operation::Replace,
            0 => Operation::Delete,
            count if count == self.added.len() && self.removed.is_empty() => Operation::Append,
            _ => Operation::Overwrite,
        };
        Summary { operation, additional_properties: figures }
    }

    /// The delete files of `current` that would apply to no data file any more.
    fn dangling(&self, current: &Table) -> Vec<Arc<LiveFile>> {
        let after = current.with_files(self.applied_to(current));
        let added = identities(&self.added);
        let mut unused: HashSet<_> = after.delete_files().iter().map(Arc::as_ptr).collect();
        for file in after.data_files() {
            // Whatever its scope, an earlier position delete can't name a file that is new.
            let is_new = added.contains(&identity(&file.data));
            for deletes in after.deletes_of(file).iter().filter(|deletes| !is_new || deletes.is_equality_delete()) {
                unused.remove(&Arc::as_ptr(deletes));
            }
        }
        current.delete_files().iter().filter(|deletes| unused.contains(&Arc::as_ptr(deletes))).cloned().collect()
    }
}

pub(crate) fn is_data(file: &LiveFile) -> bool {
    file.data.content_type() == DataContentType::Data
}

pub(crate) fn files_of(table: &Table) -> impl Iterator<Item = &Arc<LiveFile>> {
    table.data_files().iter().chain(table.delete_files())
}

/// A figure's name, and what a file adds to it.
type Figure = (&'static str, fn(&LiveFile) -> u64);

const FIGURES_WITH_TOTALS: usize = 6;
const FIGURES: [Figure; 9] = [
    ("data-files", |file| is_data(file).into()),
    ("records", |file| u64::from(is_data(file)) * file.rows()),
    ("files-size", |file| file.data.content_size_in_bytes().map_or(file.bytes(), i64::unsigned_abs)),
    ("delete-files", |file| (!is_data(file)).into()),
    ("position-deletes", |file| u64::from(file.is_position_delete()) * file.rows()),
    ("equality-deletes", |file| u64::from(file.is_equality_delete()) * file.rows()),
    ("position-delete-files", |file| (file.is_position_delete() && !file.is_deletion_vector()).into()),
    ("equality-delete-files", |file| file.is_equality_delete().into()),
    ("dvs", |file| file.is_deletion_vector().into()),
];

fn tally(files: &[Arc<LiveFile>]) -> [u64; FIGURES.len()] {
    FIGURES.map(|(_, of)| files.iter().map(|file| of(file)).fold(0, u64::saturating_add))
}
