//! What a statement, a transaction or a compaction does to one table, as a plain value.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use iceberg::spec::{DataContentType, DataFile};

use super::delta::{Delta, files_of, identity};
use crate::{Chooser, LiveFile, Order, Partition, Scan, Table, Urgency};

/// A new snapshot for the branch that its base is on.
#[derive(Clone, Debug)]
pub struct Change {
    pub(super) base: Arc<Table>,
    pub(super) kind: Kind,
    /// Data and delete files.
    pub(super) added: Vec<(Partition, DataFile)>,
    /// Data and delete files of `base`.
    pub(super) removed: Vec<Arc<LiveFile>>,
    /// Data files of `base` whose rows were copied or deleted, so that nobody else may have changed them.
    pub(super) changed: Vec<Arc<LiveFile>>,
    /// Scans that must not match rows added meanwhile.
    pub(super) reads: Vec<Scan>,
    is_serializable: bool,
    /// Written for it, and then removed by a later step.
    superseded: Vec<String>,
    /// For the snapshot's summary.
    pub(super) notes: Vec<(String, String)>,
    /// Of the table, set in the same commit.
    pub(super) properties: HashMap<String, String>,
    pub(super) ends: Option<Ending>,
    /// Whether its files were another snapshot's first, and so are never its to delete.
    pub(crate) borrows_files: bool,
    /// Whether it was checked against all the rows of `base`, so that no other writer may have changed any.
    pub(super) is_verified: bool,
}

/// A branch that goes away in the same commit, provided that it has not moved.
#[derive(Clone, Debug)]
pub(crate) struct Ending {
    pub branch: String,
    pub head: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Kind {
    Edit,
    /// The same rows in other files, in this order.
    Rewrite(Order, Chooser),
    /// The same files in other manifests.
    Regroup(Regrouping),
}

/// Which manifests are to be written anew, from whatever version the commit finds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Regrouping {
    /// `None` for all.
    pub spec_id: Option<i32>,
    /// The partition fields that order the entries before the others do.
    pub sort_by: Vec<String>,
}

/// The files of an edit, as in [`Change`].
#[derive(Default)]
pub(crate) struct Edited {
    pub added: Vec<(Partition, DataFile)>,
    pub removed: Vec<Arc<LiveFile>>,
    pub changed: Vec<Arc<LiveFile>>,
}

impl Change {
    /// Committing it creates a staged table, and otherwise does nothing.
    pub fn nothing(base: &Arc<Table>) -> Self {
        Self::edit(base, Edited::default(), false)
    }

    /// Removes the rows of `base`. Those that others add before it commits stay.
    pub fn truncate(base: &Arc<Table>) -> Self {
        let (removed, changed) = (files_of(base).cloned().collect(), base.data_files().to_vec());
        Self::edit(base, Edited { added: Vec::new(), removed, changed }, false)
    }

    /// `added` must hold the live rows of the data files in `removed`. Deletes that apply to nothing else go with them.
    pub fn rewrite(
        base: &Arc<Table>,
        mut removed: Vec<Arc<LiveFile>>,
        added: Vec<(Partition, DataFile)>,
        (order, by): (Order, Chooser),
    ) -> Self {
        removed.retain(|file| file.data.content_type() == DataContentType::Data);
        let edited = Edited { added, changed: removed.clone(), removed };
        Self { kind: Kind::Rewrite(order, by), ..Self::edit(base, edited, false) }
    }

    pub fn regroup(base: &Arc<Table>, regrouping: Regrouping) -> Self {
        Self { kind: Kind::Regroup(regrouping), ..Self::nothing(base) }
    }

    /// The same deletes in other files.
    pub(crate) fn restate(base: &Arc<Table>, edited: Edited) -> Self {
        Self { kind: Kind::Rewrite(Order::Arrival, Chooser::Nobody), ..Self::edit(base, edited, false) }
    }

    pub(crate) fn edit(base: &Arc<Table>, Edited { added, removed, changed }: Edited, is_serializable: bool) -> Self {
        let (reads, superseded, notes, properties, ends, borrows_files, is_verified) = Default::default();
        let (base, kind) = (base.clone(), Kind::Edit);
        Self {
            base,
            kind,
            added,
            removed,
            changed,
            reads,
            is_serializable,
            superseded,
            notes,
            properties,
            ends,
            borrows_files,
            is_verified,
        }
    }

    pub(crate) fn noting(mut self, key: &str, value: String) -> Self {
        self.notes.push((key.into(), value));
        self
    }

    pub fn setting(self, properties: HashMap<String, String>) -> Self {
        Self { properties, ..self }
    }

    pub(crate) fn ending(self, ending: Ending) -> Self {
        Self { ends: Some(ending), ..self }
    }

    /// It will conflict with any commit since its base that is not a rewrite.
    pub fn verified(self, is_verified: bool) -> Self {
        Self { is_verified, ..self }
    }

    /// The same change, to be committed to a branch.
    pub fn on_branch(&self, name: &str) -> Self {
        let mut base = Table::clone(&self.base);
        base.branch = Some(name.into());
        Self { base: Arc::new(base), ..self.clone() }
    }

    /// Gives the statement's scans of this table. They matter only where its isolation level is serializable.
    pub fn having_read(mut self, scans: Vec<Scan>) -> Self {
        if self.is_serializable {
            self.reads.extend(scans);
        }
        self
    }

    /// What the table would be.
    pub fn preview(&self) -> Arc<Table> {
        if self.is_empty() {
            return self.base.clone();
        }
        Arc::new(self.base.with_files(Delta::of(self, &self.base).applied_to(&self.base)))
    }

    /// Both as one snapshot. `next` was planned on [`Self::preview`], or only appends.
    pub fn then(mut self, next: Change) -> Self {
        let own: HashSet<_> = self.added.iter().map(|(_, file)| file.file_path().to_owned()).collect();
        let gone: HashSet<_> = next.removed.iter().map(|file| identity(&file.data)).collect();
        let is_superseded = |(_, file): &mut (Partition, DataFile)| {
            let is_about_gone = file.referenced_data_file().is_some_and(|path| gone.contains(&(path.as_str(), None)));
            gone.contains(&identity(file)) || is_about_gone
        };
        self.superseded.extend(self.added.extract_if(.., is_superseded).map(|(_, file)| file.file_path().to_owned()));
        self.superseded.extend(next.superseded);
        self.added.extend(next.added);
        self.reads.extend(next.reads);
        self.properties.extend(next.properties);

        let is_of_base = |file: &Arc<LiveFile>| !own.contains(file.location());
        self.removed.extend(next.removed.into_iter().filter(is_of_base));
        self.changed.extend(next.changed.into_iter().filter(is_of_base));
        // Only rewrites alone may claim to change no rows, and then only of one order.
        if self.is_rewrite() && self.kind != next.kind {
            self.kind = Kind::Edit;
        }
        self
    }

    /// The version that it was planned on.
    pub fn base(&self) -> &Arc<Table> {
        &self.base
    }

    /// Whether it certainly changes no file. A rewrite of none still drops dangling deletes.
    pub fn is_empty(&self) -> bool {
        !self.is_rewrite() && self.added.is_empty() && self.removed.is_empty()
    }

    /// The number of data files that it adds.
    pub fn added_files(&self) -> usize {
        self.added_data().count()
    }

    /// The rows in those files.
    pub fn added_rows(&self) -> u64 {
        self.added_data().map(DataFile::record_count).sum()
    }

    /// The data files whose rows it copies or deletes.
    pub fn changed(&self) -> &[Arc<LiveFile>] {
        &self.changed
    }

    /// Every file written for it, superseded ones too.
    pub fn written(&self) -> Vec<String> {
        let added = self.added.iter().filter(|_| !self.borrows_files).map(|(_, file)| file.file_path().to_owned());
        let mut written: Vec<_> = added.chain(self.superseded.iter().cloned()).collect();
        written.sort();
        written.dedup();
        written
    }

    /// Deletes [`Self::written`], which is right only if it was certainly never committed.
    pub async fn discard(&self) {
        self.base.storage().discard_all(self.written()).await;
    }

    /// A Puffin file stays for as long as one of its vectors does.
    pub(super) async fn discard_superseded(&self) {
        let live: HashSet<_> = self.added.iter().map(|(_, file)| file.file_path()).collect();
        let unused = self.superseded.iter().filter(|location| !live.contains(location.as_str()));
        self.base.storage().discard_all(unused.cloned().collect()).await;
    }

    pub(super) fn added_data(&self) -> impl Iterator<Item = &DataFile> {
        self.added.iter().map(|(_, file)| file).filter(|file| file.content_type() == DataContentType::Data)
    }

    pub(super) fn is_rewrite(&self) -> bool {
        self.kind != Kind::Edit
    }

    pub(super) fn urgency(&self) -> Urgency {
        match self.kind {
            Kind::Edit if self.added_rows() < self.changed.iter().map(|file| file.rows()).sum() => Urgency::Erasure,
            Kind::Edit => Urgency::Ingestion,
            Kind::Rewrite(..) | Kind::Regroup(_) => Urgency::Optimization,
        }
    }
}
