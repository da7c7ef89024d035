//! What the server tells the outside of itself: logs, metrics and traces. A query has one id in all of them.

mod logs;
mod metrics;
mod traces;

use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;

pub use self::metrics::Metrics;
pub use logs::{log_as_json, log_query, logs_as_json, start_logging};
pub use traces::Traces;

/// The default one is new. It is as long as a trace's id, and serves as one.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct QueryId(u128);

tokio::task_local! {
    static CURRENT: QueryId;
}

impl QueryId {
    /// What `work` logs has the id.
    pub fn scope<Work: Future>(self, work: Work) -> impl Future<Output = Work::Output> {
        CURRENT.scope(self, work)
    }
}

impl Default for QueryId {
    fn default() -> Self {
        Self(rand::random())
    }
}

impl fmt::Display for QueryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

impl FromStr for QueryId {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u128::from_str_radix(text, 16).map(Self)
    }
}
