//! Recent statements, guarded and routed under the config as it is and as it would be. None of them runs.

use std::collections::HashMap;
use std::sync::Arc;

use icepilot_access::Principal;
use icepilot_lake::TableName;
use icepilot_protocols::Protocol;
use icepilot_sql::mysql::{self, MysqlStatement};
use icepilot_sql::{Placeholders, Statement, Write};
use icepilot_store::{ConfigVersion, QueryFilter, QueryRecord};
use icepilot_types::{QueryError, SqlState};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio_util::task::AbortOnDropHandle;

use super::request::Request;
use super::{Gateway, Shared};
use crate::config::{Origin, anyone};

const SEARCHED_RECORDS: u32 = 10_000;
const PROTOCOLS: [Protocol; 5] = [Protocol::Postgres, Protocol::Mysql, Protocol::Flight, Protocol::Mcp, Protocol::Api];

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Replayed {
    pub sql: String,
    pub user_name: String,
    /// Among the latest 10,000 statements.
    pub runs: u64,
    pub change: Change,
    /// Why it was skipped.
    pub note: Option<String>,
    pub before: Option<Verdict>,
    pub after: Option<Verdict>,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Change {
    Same,
    Moved,
    Refused,
    Admitted,
    NeedsApproval,
    Skipped,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Verdict {
    pub group: String,
    pub engine: Option<String>,
    pub refusal: Option<String>,
    pub needs_approval: bool,
}

impl Gateway {
    /// The latest `limit` distinct statements, newest first.
    pub async fn replay(
        &self,
        version: ConfigVersion,
        only_user: Option<&str>,
        limit: usize,
    ) -> anyhow::Result<Vec<Replayed>> {
        let (now, then) = (self.shared(), self.rehearse(version).await?);
        now.log.flush().await;
        let filter = QueryFilter { user: only_user.map(String::from), ..QueryFilter::default() };
        let records = now.store.find_queries(&filter, SEARCHED_RECORDS).await?;
        let cpu = now.verifying.cpu.clone();
        let replay = async move {
            let mut replayed = Vec::new();
            for (record, protocol, runs) in distinct(records, &now.own_engine.name).into_iter().take(limit) {
                replayed.push(compare([&now, &then], record, protocol, runs).await);
            }
            replayed
        };
        Ok(AbortOnDropHandle::new(cpu.spawn(replay)).await?)
    }
}

/// No guard or rule bears on what reads only system tables.
fn distinct(records: Vec<(i64, QueryRecord)>, own_engine: &str) -> Vec<(QueryRecord, Protocol, u64)> {
    let (mut found, mut places) = (Vec::new(), HashMap::new());
    for (_, record) in
        records.into_iter().filter(|(_, it)| it.engine.as_deref() != Some(own_engine) && it.sql != "COMMIT")
    {
        let Some(protocol) = PROTOCOLS.into_iter().find(|protocol| protocol.name() == record.protocol) else {
            continue;
        };
        let key = [&record.user_name, &record.group_name, &record.protocol, &record.sql].map(String::clone);
        let place = *places.entry(key).or_insert_with(|| {
            found.push((record, protocol, 0));
            found.len() - 1
        });
        found[place].2 += 1;
    }
    found
}

async fn compare([now, then]: [&Arc<Shared>; 2], record: QueryRecord, protocol: Protocol, runs: u64) -> Replayed {
    let verdicts = async {
        // A session's own settings are not on record, but the group that they chose is.
        let chosen = Some(&*record.group_name).filter(|group| now.could_choose(&record, group));
        let before = now.request_like(&record, protocol, chosen)?.judge().await?;
        Ok::<_, String>((before, then.request_like(&record, protocol, chosen)?.judge().await?))
    };
    let verdicts = verdicts.await;
    let change = match &verdicts {
        Err(_) => Change::Skipped,
        Ok((before, after)) => match (&before.refusal, &after.refusal) {
            (None, Some(_)) => Change::Refused,
            (Some(_), None) => Change::Admitted,
            (None, None) if after.needs_approval && !before.needs_approval => Change::NeedsApproval,
            (None, None) if before.needs_approval && !after.needs_approval => Change::Admitted,
            _ if (&before.group, &before.engine) != (&after.group, &after.engine) => Change::Moved,
            _ => Change::Same,
        },
    };
    let (note, (before, after)) = (verdicts.as_ref().err().cloned(), verdicts.ok().unzip());
    Replayed { sql: record.sql, user_name: record.user_name, runs, change, note, before, after }
}

impl Shared {
    fn could_choose(&self, record: &QueryRecord, group: &str) -> bool {
        self.config.selectors.iter().any(|selector| selector.is_for_sessions_of(&record.user_name, group))
    }

    fn request_like(
        self: &Arc<Self>,
        record: &QueryRecord,
        protocol: Protocol,
        chosen: Option<&str>,
    ) -> Result<Request, String> {
        let standing = self.config.users.get(&record.user_name).map(|user| user.standing.clone());
        let standing = standing.or(self.logins.is_open().then(anyone)).ok_or("its user is not in the config")?;
        let principal = Arc::new(Principal::local(&record.user_name, standing));
        let origin = Origin { user: &record.user_name, protocol: Some(protocol), ..Origin::default() };
        let selected = self.config.group_for(self.config.membership(&principal), origin);
        let group = self.groups[chosen.filter(|group| self.could_choose(record, group)).unwrap_or(selected)].clone();
        let mut request = self.request_of(principal, group, &record.sql);
        request.variables = (protocol == Protocol::Mysql).then(Arc::default);
        // Nor is its search path on record, but the tables that it led to are.
        for table in record.scans.iter().filter_map(|scan| TableName::parse(&scan.table_name)) {
            Arc::make_mut(&mut request.identity).catalog = table.catalog;
            Arc::make_mut(&mut request.settings).search_path.push(table.namespace);
        }
        Ok(request)
    }
}

impl Request {
    /// The error says why there is no telling.
    async fn judge(&self) -> Result<Verdict, String> {
        use SqlState::*;
        let mut verdict = Verdict { group: self.identity.group.name.clone(), ..Verdict::default() };
        if let Some(dialect) = &self.identity.group.dialect {
            return Ok(Verdict { engine: Some(dialect.engine.name.clone()), ..verdict });
        }
        let statement = self.stored_statement().ok_or("its text is not stored whole, or is no one statement")?;
        match self.try_admitting(&statement, &mut verdict).await.map_err(|error| self.warden().conceal(error)) {
            Ok(()) => Ok(verdict),
            Err(error)
                if matches!(
                    error.state,
                    ReadOnlySqlTransaction | ConfigurationLimitExceeded | InsufficientPrivilege | FeatureNotSupported
                ) =>
            {
                Ok(Verdict { refusal: Some(error.message), ..verdict })
            }
            Err(_) if self.docket.text.contains(['$', '?']) => Err("its parameters or constants are not stored".into()),
            Err(error) => Err(error.message),
        }
    }

    fn stored_statement(&self) -> Option<Statement> {
        let text = &self.docket.text;
        match &self.variables {
            None => icepilot_sql::parse(text, Placeholders::Either).ok()?.pop().map(|(_, statement)| statement),
            Some(variables) => match mysql::parse(text, variables.mode).ok()?.pop()? {
                (_, MysqlStatement::Shared(statement)) => Some(statement),
                _ => None,
            },
        }
    }

    async fn try_admitting(&self, statement: &Statement, verdict: &mut Verdict) -> Result<(), QueryError> {
        let query = match statement {
            Statement::Query(query) | Statement::Explain { query, .. } => query,
            Statement::Write(write) => match self.check_may_write(write, false).map(|()| &**write)? {
                Write::Rows { query, .. } => query,
                _ => return Ok(()),
            },
            _ => return Ok(()),
        };
        let query = self.guarded(query, &[]).await?;
        query.refusal().cloned().map_or(Ok(()), Err)?;
        let mut decision = self.choose(&query)?;
        self.identity.group.guards.afford(&query, &mut decision)?;
        (verdict.engine, verdict.needs_approval) = (Some(decision.chosen()?.name.clone()), self.needs_approval(&query));
        Ok(())
    }
}
