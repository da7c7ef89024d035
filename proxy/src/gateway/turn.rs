//! What an admitted query waits for: a result that it can use again, or a slot in its group.

use icepilot_router::{Admitted, Lead, ResultKey, Slot, Turn};
use icepilot_sql::Source;
use icepilot_types::QueryError;

use super::request::{Request, is_own};

impl Request {
    /// For rows that go to the client. The source of a write is always read anew.
    pub async fn turn(&self, query: &Admitted) -> Result<Turn<'_>, QueryError> {
        let (queue, user) = (&self.identity.group.queue, &self.identity.client.user);
        match self.result_key(query) {
            Ok(key) => self.shared.results.turn(key, queue, user).await,
            Err(_) => Ok(Turn::Run(self.slot(query).await?, Lead::default())),
        }
    }

    /// Queries on system tables need none, so a full group can still be looked into.
    pub async fn slot(&self, query: &Admitted) -> Result<Slot<'_>, QueryError> {
        if is_own(query) && !query.sources.values().any(|source| matches!(source, Source::Temporary(_))) {
            return Ok(Slot::default());
        }
        self.identity.group.queue.slot(&self.identity.client.user).await
    }

    pub fn explain_cache(&self, query: &Admitted) -> String {
        match self.result_key(query) {
            Ok(key) if self.shared.results.holds(&key) => "result cache: hit".into(),
            Ok(_) => "result cache: miss".into(),
            Err(why) => format!("result cache: not used, {why}"),
        }
    }

    fn result_key(&self, query: &Admitted) -> Result<ResultKey, &'static str> {
        let group = &self.identity.group;
        if !group.result_cache {
            Err("it is off for the group")
        } else if !self.settings.result_cache {
            Err("it is off for the session")
        } else if self.settings.engine.is_some() {
            Err("the session is pinned to an engine")
        } else {
            ResultKey::of(query, &group.name)
        }
    }
}
