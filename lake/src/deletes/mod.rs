//! Row-level deletes: which delete files apply to a data file, and the rows that they delete.

mod index;
mod keys;
mod positions;

pub(crate) use index::{DeleteIndex, Run};
pub use keys::DeletedKeys;
pub(crate) use keys::{KeyFilter, KeySet};

const CONCURRENT_READS: usize = 16;
