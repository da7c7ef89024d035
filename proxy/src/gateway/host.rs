//! What the sentinel gets from the gateway, and what readers hear of its work.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use async_trait::async_trait;
use icepilot_lake::TableName;
use icepilot_maintenance::{Caution, EngineState, Host, Rerun, Verdict};
use icepilot_router::{Circuit, Group, Guarded, NamedEngine};
use icepilot_sql::Source;
use icepilot_types::SqlState;

use super::Gateway;
use super::request::Request;
use super::view::View;
use crate::notify;

#[async_trait]
impl Host for Gateway {
    async fn verify(&self, table: &TableName, branch: Option<&str>) -> Vec<Verdict> {
        self.shared().verify(table, &View::default().on(branch.map(Into::into))).await
    }

    fn can_rerun(&self, table: &TableName) -> bool {
        self.config().rerun_webhook(table).is_some()
    }

    async fn rerun(&self, request: &Rerun) -> Result<(), String> {
        notify::ask_for_rerun(&self.config(), request).await
    }

    fn leads(&self) -> bool {
        self.replicas().leads()
    }

    fn caution(&self) -> Caution {
        self.config().incidents.caution
    }

    fn engines(&self) -> Vec<EngineState> {
        let shared = self.shared();
        let is_down = |engine: &NamedEngine| engine.breaker().circuit == Circuit::Open;
        let state = |engine: &NamedEngine| {
            let depends = |group: &&Arc<Group>| {
                let (own, others): (Vec<_>, Vec<_>) = group.engines.iter().partition(|it| it.name == engine.name);
                !own.is_empty() && others.into_iter().all(is_down)
            };
            let sole_groups = shared.groups.values().filter(depends).map(|group| group.name.clone()).collect();
            EngineState { name: engine.name.clone(), is_down: is_down(engine), sole_groups }
        };
        shared.engines.iter().map(state).collect()
    }

    fn set_under_repair(&self, tables: HashMap<TableName, i64>) {
        *self.shared().under_repair.write() = tables;
    }
}

impl Request {
    pub fn tell_of_repairs(&self, query: &Guarded) {
        let under_repair = self.shared.under_repair.read();
        let repair = |source: &Source| match source {
            Source::Iceberg(table) => under_repair.get_key_value(table.name()).filter(|(name, _)| self.knows(name)),
            _ => None,
        };
        for (table, id) in query.sources.values().filter_map(repair).collect::<BTreeMap<_, _>>() {
            let message = format!("\"{table}\" is under repair, and its rows may be wrong or late: see incident {id}");
            self.docket.trace.tell(SqlState::Warning.error(message).with_hint("icepilot.incidents has its story."));
        }
    }
}
