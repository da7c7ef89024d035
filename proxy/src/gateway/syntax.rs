//! Queries that were parsed before. Parsing depends on nothing but the text, so all sessions share them.

use std::time::Duration;

use icepilot_sql::{Placeholders, Query, Statement};
use icepilot_types::QueryError;
use moka::policy::EvictionPolicy;
use moka::sync::Cache;

use super::session::LONG_TEXT_BYTES;

const CAPACITY_BYTES: u64 = 16 << 20;
const KEPT_IDLE: Duration = Duration::from_secs(30);

/// For each text, the part of it that is the query, and the query.
pub(super) struct ParsedQueries(Cache<(String, Placeholders), (std::ops::Range<usize>, Query)>);

impl ParsedQueries {
    pub fn new() -> Self {
        let cache = Cache::builder().eviction_policy(EvictionPolicy::lru()).time_to_idle(KEPT_IDLE);
        let weigh = |(text, _): &(String, Placeholders), _: &_| (8192 + 128 * text.len()) as u32;
        Self(cache.max_capacity(CAPACITY_BYTES).weigher(weigh).build())
    }

    /// Returns each statement with its text.
    pub fn parse<'a>(&self, sql: &'a str, placeholders: Placeholders) -> Result<Vec<(&'a str, Statement)>, QueryError> {
        if sql.len() >= LONG_TEXT_BYTES {
            return icepilot_sql::parse(sql, placeholders);
        }
        let key = (sql.to_owned(), placeholders);
        if let Some((text, query)) = self.0.get(&key) {
            return Ok(vec![(&sql[text], Statement::Query(query))]);
        }
        let statements = icepilot_sql::parse(sql, placeholders)?;
        if let [(text, Statement::Query(query))] = &statements[..] {
            let start = text.as_ptr().addr() - sql.as_ptr().addr();
            self.0.insert(key, (start..start + text.len(), query.clone()));
        }
        Ok(statements)
    }
}
