//! PostgreSQL's types, their text forms and its errors: the words that planning and the wire formats share.
//!
//! Values travel as Arrow arrays, and a single value as an array of one.

mod error;
mod text;
mod types;

pub use error::{QueryError, SqlState};
pub use text::{TextWriter, Zone, parse_text};
pub use types::{Numeric, Type};
