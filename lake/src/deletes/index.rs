//! Matches delete files to data files: <https://iceberg.apache.org/spec/#scan-planning>.

use std::collections::HashMap;
use std::sync::Arc;

use iceberg::spec::TableMetadata;
use uuid::Uuid;

use crate::{Feature, LiveFile, Partition, Table};

/// A version's delete files, in lists by what they can apply to.
pub(crate) struct DeleteIndex {
    pub files: Vec<Arc<LiveFile>>,
    pub unreadable: Option<Feature>,
    lists: Vec<DeleteList>,
    scopes: HashMap<Scope, usize>,
}

pub(super) struct DeleteList {
    /// Names it in caches.
    pub id: Uuid,
    /// Oldest first, and all of one kind.
    pub files: Vec<Arc<LiveFile>>,
}

#[derive(PartialEq, Eq, Hash)]
enum Scope {
    VectorOf(String),
    PositionsOf(String),
    PositionsIn(Partition),
    KeysIn(Partition),
    KeysEverywhere,
}

/// The files of one list from `start` on, which are those new enough to apply to some data file.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Run {
    list: usize,
    start: usize,
}

impl Table {
    /// The delete files that apply to a data file.
    pub fn deletes_of(&self, file: &LiveFile) -> Vec<Arc<LiveFile>> {
        let may_name_it = |delete: &&Arc<LiveFile>| {
            let (lower, upper) = delete.path_bounds();
            delete.data.referenced_data_file().is_some()
                || (lower.is_none_or(|lower| lower <= file.location())
                    && upper.is_none_or(|upper| file.location() <= upper))
        };
        let runs = self.deletes.runs(file).into_iter();
        runs.flat_map(|run| &self.deletes.list(run).files[run.start..]).filter(may_name_it).cloned().collect()
    }
}

impl DeleteIndex {
    pub fn new(metadata: &TableMetadata, mut files: Vec<Arc<LiveFile>>) -> Self {
        files.sort_by_key(|file| file.sequence_number);
        let (mut lists, mut scopes) = (Vec::new(), HashMap::new());
        for file in &files {
            let list = *scopes.entry(Scope::of(metadata, file)).or_insert_with(|| {
                lists.push(DeleteList { id: Uuid::new_v4(), files: Vec::new() });
                lists.len() - 1
            });
            lists[list].files.push(file.clone());
        }
        Self { unreadable: files.iter().find_map(|file| file.unreadable()), files, lists, scopes }
    }

    pub fn runs(&self, file: &LiveFile) -> Vec<Run> {
        if self.files.is_empty() {
            return Vec::new();
        }
        let run = |scope: Scope| {
            let list = *self.scopes.get(&scope)?;
            let files = &self.lists[list].files;
            // Positions apply to data of their own commit too. Keys don't, so that one commit can replace a row.
            let start = files.partition_point(|delete| {
                delete.sequence_number < file.sequence_number
                    || (delete.sequence_number == file.sequence_number && delete.is_equality_delete())
            });
            (start < files.len()).then_some(Run { list, start })
        };
        // A vector holds whatever position files deleted before it.
        let positions = match run(Scope::VectorOf(file.location().into())) {
            Some(vector) => [Some(vector), None],
            None => [run(Scope::PositionsOf(file.location().into())), run(Scope::PositionsIn(file.partition()))],
        };
        let keys = [run(Scope::KeysIn(file.partition())), run(Scope::KeysEverywhere)];
        positions.into_iter().chain(keys).flatten().collect()
    }

    /// How many different files `runs` hold.
    pub fn count<'a>(&self, runs: impl Iterator<Item = &'a Run>) -> usize {
        let mut longest = vec![0; self.lists.len()];
        for run in runs {
            longest[run.list] = longest[run.list].max(self.lists[run.list].files.len() - run.start);
        }
        longest.into_iter().sum()
    }

    pub(super) fn list(&self, run: Run) -> &DeleteList {
        &self.lists[run.list]
    }
}

impl Scope {
    fn of(metadata: &TableMetadata, delete: &LiveFile) -> Self {
        if delete.is_equality_delete() {
            let is_global = metadata.partition_spec_by_id(delete.spec_id).is_some_and(|spec| spec.is_unpartitioned());
            return if is_global { Self::KeysEverywhere } else { Self::KeysIn(delete.partition()) };
        }
        match delete.referenced_data_file() {
            Some(location) if delete.is_deletion_vector() => Self::VectorOf(location),
            Some(location) => Self::PositionsOf(location),
            None => Self::PositionsIn(delete.partition()),
        }
    }
}
