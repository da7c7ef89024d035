//! Values in the binary format, which PostgreSQL defines by each type's `send` and `recv` functions.

mod decode;
mod numeric;
#[cfg(test)]
mod tests;
mod writer;

pub use decode::{decode, decode_column};
pub use writer::BinaryWriter;

/// From Arrow's epoch, 1970, to PostgreSQL's, 2000.
const EPOCH_DAYS: i32 = 10_957;
const MICROS_PER_DAY: i64 = 86_400_000_000;
const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * MICROS_PER_DAY;
