//! Nested values as JSON: a list is an array, and a struct or a map is an object.
//!
//! Scalars within are spelled as by <https://www.postgresql.org/docs/15/functions-json.html>'s `to_json`.

mod document;
mod read;
mod write;

pub use document::{Json, check, normalize};
pub use read::{parse, split_scalars};
pub use write::writer;
