//! Errors that say where in a file they arose.

use std::fmt::{self, Display};
use std::path::Path;

use anyhow::anyhow;

use crate::report;

pub const TOO_FINE: &str = "is finer than the microseconds that its column holds; pass --drop-nanoseconds";
pub const NO_ZONE: &str = "has no offset, but the column is timestamptz; pass --time-zone";
pub const NO_SUCH_TIME: &str = "is skipped or repeated in that time zone, so it needs an offset";

/// A problem at a line of the file being read.
#[derive(Debug)]
pub struct AtLine(pub u64, pub String);

impl Display for AtLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.0, self.1)
    }
}

impl std::error::Error for AtLine {}

pub fn in_file(path: &Path, error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref::<AtLine>() {
        Some(problem) => anyhow!("{}:{problem}", path.display()),
        None => anyhow!("{}: {}", path.display(), report::one_line(&error)),
    }
}

pub fn note(path: &Path, note: impl Display) {
    report::tell(format_args!("note: {}: {note}", path.display()));
}

/// A cell as a message can show it.
pub fn shorten(text: &str) -> String {
    const SHOWN: usize = 60;
    let shown = text.chars().take(SHOWN).map(|c| if c.is_control() { ' ' } else { c });
    shown.chain(text.chars().nth(SHOWN).map(|_| '…')).collect()
}
