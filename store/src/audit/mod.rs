//! The audit chain. Each record is sealed together with the seal of the one before, by a key that the store doesn't hold.

mod config;
mod queue;
mod spool;
mod verify;

use std::fmt;

use chrono::{DateTime, Utc};
use ring::hmac;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::database::{Row, Transaction, insert_rows, sql, values, without_nul};
use crate::query_log::cut;
use crate::{Store, StoreError};
pub use queue::AuditLog;
pub use verify::{Break, Checkpoint};

#[derive(Clone)]
pub struct AuditKey(hmac::Key);

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum EventKind {
    Login,
    LoginFailed,
    Refusal,
    /// What a guard in `warn` mode would have refused.
    Warning,
    Approval,
    Config,
    Key,
    /// Recorded before the change, which may then fail.
    Write,
    WriteFailed,
    Maintenance,
    Incident,
    /// Stands for records that came faster than they could be written.
    Gap,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Event {
    pub at: DateTime<Utc>,
    /// As text, since that is what is sealed.
    pub kind: String,
    pub user_name: Option<String>,
    pub table_name: Option<String>,
    pub detail: String,
    pub sql: Option<String>,
}

#[derive(Clone, Debug)]
pub struct AuditRecord {
    pub id: i64,
    pub event: Event,
    previous: String,
    pub seal: String,
}

impl Event {
    pub fn new(kind: EventKind, detail: impl Into<String>) -> Self {
        let (kind, detail) = (<&str>::from(kind).into(), cut(detail.into()));
        Self { at: Utc::now(), kind, user_name: None, table_name: None, detail, sql: None }
    }

    pub fn by(self, user: &str) -> Self {
        Self { user_name: Some(user.into()), ..self }
    }

    pub fn on(self, tables: impl IntoIterator<Item = impl ToString>) -> Self {
        let names = tables.into_iter().map(|table| table.to_string());
        Self { table_name: names.reduce(|list, name| format!("{list}, {name}")).map(cut), ..self }
    }

    pub fn with_sql(self, sql: String) -> Self {
        Self { sql: Some(cut(sql)), ..self }
    }

    /// As it will be read back, which is what must be sealed.
    fn as_stored(&self) -> Self {
        let stored = |text: &String| without_nul(text).into_owned();
        let [user_name, table_name, sql] =
            [&self.user_name, &self.table_name, &self.sql].map(|it| it.as_ref().map(stored));
        Self { at: self.at, kind: stored(&self.kind), user_name, table_name, detail: stored(&self.detail), sql }
    }
}

impl AuditKey {
    pub fn new(secret: &[u8]) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, secret))
    }

    /// No two lists of parts give the same bytes, and `purpose` keeps one use of the key from standing for another.
    pub(crate) fn digest(&self, purpose: &str, parts: &[Option<&[u8]>]) -> String {
        let mut context = hmac::Context::with_key(&self.0);
        for part in [Some(purpose.as_bytes())].iter().chain(parts) {
            context.update(&part.map_or(u64::MAX, |part| part.len() as u64).to_be_bytes());
            context.update(part.unwrap_or_default());
        }
        hex::encode(context.sign())
    }

    fn seal(&self, previous: &str, Event { at, kind, user_name, table_name, detail, sql }: &Event) -> String {
        let at = at.timestamp_micros().to_string();
        let parts = [Some(&at), Some(kind), user_name.as_ref(), table_name.as_ref(), Some(detail), sql.as_ref()];
        let parts = parts.map(|part| part.map(String::as_bytes));
        self.digest("record", &[&[Some(previous.as_bytes())], &parts[..]].concat())
    }
}

impl fmt::Debug for AuditKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

impl Store {
    /// Returns once the events are on disk. A change must not go ahead if this fails.
    pub async fn audit(&self, events: &[Event]) -> Result<(), StoreError> {
        let mut transaction = self.begin_write().await?;
        self.append(&mut transaction, events).await?;
        Ok(transaction.commit().await?)
    }

    /// The records after `after_id`, of one user or of all, in order.
    pub async fn audit_records(
        &self,
        user: Option<&str>,
        after_id: i64,
        limit: u32,
    ) -> Result<Vec<AuditRecord>, StoreError> {
        let text = "SELECT * FROM audit WHERE id > $1 AND ($2 IS NULL OR user_name = $2) ORDER BY id LIMIT $3";
        Ok(sql!(text, after_id, user, limit).all(self, record).await?)
    }

    /// Newest first.
    pub async fn find_audit_records(
        &self,
        (user, kind): (Option<&str>, Option<&str>),
        before_id: i64,
        limit: u32,
    ) -> Result<Vec<AuditRecord>, StoreError> {
        let query = sql!(
            "SELECT * FROM audit WHERE id < $1 AND ($2 IS NULL OR user_name = $2) AND ($3 IS NULL OR kind = $3)
             ORDER BY id DESC LIMIT $4",
            before_id,
            user,
            kind,
            limit
        );
        Ok(query.all(self, record).await?)
    }

    /// Whether the key sealed the chain's first record or its last. With another, the next record would break it.
    pub async fn has_own_key(&self) -> Result<bool, StoreError> {
        let ends = sql!("SELECT * FROM audit WHERE id IN (SELECT min(id) FROM audit UNION SELECT max(id) FROM audit)");
        let ends = ends.all(self, record).await?;
        Ok(ends.is_empty() || ends.iter().any(|it| self.key.seal(&it.previous, &it.event) == it.seal))
    }

    /// `transaction` must hold the write lock, which is what keeps the chain whole between processes.
    pub(crate) async fn append(&self, transaction: &mut Transaction, events: &[Event]) -> sqlx::Result<()> {
        let last = sql!("SELECT id, seal FROM audit ORDER BY id DESC LIMIT 1");
        let last = last.first(&mut *transaction, |row| Ok((row.get("id")?, row.get("seal")?))).await?;
        let ((last_id, mut last_seal), mut rows): ((i64, String), _) = (last.unwrap_or_default(), Vec::new());
        for (event, count) in events.iter().map(Event::as_stored).zip(1..) {
            let seal = self.key.seal(&last_seal, &event);
            let (id, previous) = (last_id.saturating_add(count), std::mem::replace(&mut last_seal, seal.clone()));
            let Event { at, kind, user_name, table_name, detail, sql } = event;
            rows.push(values![id, at, kind, user_name, table_name, detail, sql, previous, seal]);
        }
        insert_rows(transaction, "audit", rows).await
    }
}

fn record(row: &Row) -> sqlx::Result<AuditRecord> {
    let event = Event {
        at: row.time("at")?,
        kind: row.get("kind")?,
        user_name: row.get("user_name")?,
        table_name: row.get("table_name")?,
        detail: row.get("detail")?,
        sql: row.get("sql")?,
    };
    Ok(AuditRecord { id: row.get("id")?, event, previous: row.get("previous")?, seal: row.get("seal")? })
}
