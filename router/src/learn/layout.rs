//! As much of a table's layout as decides whether earlier runs on it still say anything.

use icepilot_lake::Table;
use serde::{Deserialize, Serialize};

/// So many files may be added to a table of any size, before doubling counts.
const FEW_FILES: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Layout {
    files: usize,
    delete_files: usize,
    sorted_by: Vec<String>,
}

impl Layout {
    pub fn of(table: &Table) -> Self {
        let sorted_by = table.sort_order().into_iter().map(|key| key.column).collect();
        Self { files: table.data_files().len(), delete_files: table.delete_files().len(), sorted_by }
    }

    /// A quarter fewer files is the work of a rewrite. Appends count only once they have doubled the files.
    pub fn is_much_like(&self, earlier: &Self) -> bool {
        let is_near = |now: usize, then: usize| 4 * now >= 3 * then && now <= 2 * then + FEW_FILES;
        is_near(self.files, earlier.files)
            && is_near(self.delete_files, earlier.delete_files)
            && self.sorted_by == earlier.sorted_by
    }
}
