//! PostgreSQL's types, their text forms and its errors: the words that planning and the wire formats share.
//!
//! Values travel as Arrow arrays, and a single value as an array of one.

mod catalog;
mod copy;
mod cursor;
mod error;
mod nested;
mod text;
mod types;

pub use catalog::CatalogType;
pub use copy::{CopyFormat, CopyHeader, CopyKind};
pub use cursor::{CursorOptions, Direction};
pub use error::{QueryError, SqlState};
pub use nested::{list_array, map_array, member_pairs, struct_array};
pub use text::{Json, TextWriter, Zone, parse_column, parse_text};
pub use types::{Numeric, Type};
