//! The options of `DECLARE` and `FETCH`: <https://www.postgresql.org/docs/15/sql-fetch.html>.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CursorOptions {
    pub binary: bool,
    pub scroll: bool,
    /// Whether it outlives a transaction that commits.
    pub hold: bool,
}

/// `ALL` is a count that no result reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Forward(u64),
    Backward(u64),
    /// A negative one counts from the end.
    Absolute(i64),
    Relative(i64),
}
