//! Takes records off the query's path, and writes them in batches.

use std::time::Duration;

use chrono::Utc;
use tokio::sync::{mpsc, oneshot, watch};

use crate::{QueryRecord, Store};

/// Longer SQL, or a longer error, is cut here and ends in `…`.
pub const MAX_SQL_BYTES: usize = 16 << 10;
const QUEUE_RECORDS: usize = 16_384;
const BATCH_RECORDS: usize = 1_024;
/// How long records gather after a write, so that a busy server doesn't sync the disk for each one.
const GATHER: Duration = Duration::from_millis(20);
const PURGE_EVERY: Duration = Duration::from_secs(60);

/// What is kept of the log.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub age: Duration,
    pub queries: u64,
}

#[derive(Clone, Debug)]
pub struct QueryLog {
    queue: mpsc::Sender<Message>,
    retention: watch::Sender<Retention>,
}

enum Message {
    Record(Box<QueryRecord>),
    Flush(oneshot::Sender<()>),
}

impl QueryLog {
    /// Spawns the writer, which ends after the last clone is dropped.
    pub fn start(store: Store, retention: Retention) -> Self {
        let ((queue, messages), (retention, retained)) = (mpsc::channel(QUEUE_RECORDS), watch::channel(retention));
        count_dropped(0);
        tokio::spawn(write_until_closed(store, messages, retained));
        Self { queue, retention }
    }

    pub fn retain(&self, retention: Retention) {
        self.retention.send_replace(retention);
    }

    /// Never waits. When the writer is too far behind, the record is dropped and counted.
    pub fn record(&self, mut record: QueryRecord) {
        (record.sql, record.error) = (cut(record.sql), record.error.map(cut));
        if self.queue.try_send(Message::Record(Box::new(record))).is_err() {
            count_dropped(1);
        }
    }

    /// Returns once everything recorded before it is committed, or counted as dropped.
    pub async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        // Either step fails only when the writer is gone, which leaves nothing to wait for.
        if self.queue.send(Message::Flush(done)).await.is_ok() {
            let _ = flushed.await;
        }
    }
}

async fn write_until_closed(
    store: Store,
    mut queue: mpsc::Receiver<Message>,
    mut retention: watch::Receiver<Retention>,
) {
    let mut purges = tokio::time::interval(PURGE_EVERY);
    purges.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        let (mut messages, Retention { age, queries }) = (Vec::new(), *retention.borrow_and_update());
        tokio::select! {
            received = queue.recv_many(&mut messages, BATCH_RECORDS) => match received {
                0 => return,
                _ => write(&store, messages).await,
            },
            Ok(()) = retention.changed() => purges.reset_immediately(),
            _ = purges.tick() => match store.purge_queries(Utc::now() - age, queries).await {
                Ok(true) => purges.reset_immediately(),
                Ok(false) => {}
                Err(error) => tracing::warn!(%error, "could not purge old queries"),
            },
        }
    }
}

async fn write(store: &Store, messages: Vec<Message>) {
    let (mut records, mut waiters) = (Vec::new(), Vec::new());
    for message in messages {
        match message {
            Message::Record(record) => records.push(*record),
            Message::Flush(done) => waiters.push(done),
        }
    }
    if !records.is_empty()
        && let Err(error) = store.insert_queries(&records).await
    {
        if !store.is_down() {
            tracing::warn!(%error, queries = records.len(), "could not record queries");
        }
        count_dropped(records.len());
    }
    if waiters.is_empty() && records.len() < BATCH_RECORDS {
        tokio::time::sleep(GATHER).await;
    }
    for done in waiters {
        // Its caller may have stopped waiting.
        let _ = done.send(());
    }
}

fn count_dropped(records: usize) {
    metrics::counter!("icepilot_telemetry_dropped_total").increment(records as u64);
}

pub fn cut(text: String) -> String {
    if text.len() > MAX_SQL_BYTES { format!("{}…", &text[..text.floor_char_boundary(MAX_SQL_BYTES)]) } else { text }
}

#[cfg(test)]
mod tests {
    use chrono::{SubsecRound, TimeDelta};

    use super::*;
    use crate::{FilterColumn, FilterKind, QueryStatus, TableRead};

    const MONTH: Retention = Retention { age: Duration::from_secs(30 * 24 * 3600), queries: u64::MAX };

    fn record(user: &str, status: QueryStatus) -> QueryRecord {
        let filters = vec![FilterColumn {
            field_id: 2,
            name: "device".into(),
            kind: FilterKind::Equality,
            values: vec![(Some("a".into()), None)],
        }];
        QueryRecord {
            query_id: Some("an id".into()),
            routing: None,
            started_at: Utc::now().trunc_subsecs(6),
            user_name: user.into(),
            group_name: "default".into(),
            protocol: "postgres".into(),
            sql: "SELECT 1".into(),
            engine: Some("duckdb".into()),
            reason: None,
            status,
            sqlstate: None,
            error: None,
            duration_ms: 2.0,
            rows: 1,
            files_scanned: 3,
            bytes_scanned: 4,
            cost: 5,
            warnings: None,
            approval_id: Some(6),
            scans: vec![TableRead {
                table_name: "lake.a.b".into(),
                table_uuid: "a uuid".into(),
                bytes: 4,
                rows: 2,
                filters,
            }],
        }
    }

    async fn store_with(records: &[QueryRecord]) -> (tempfile::TempDir, Store) {
        let (folder, store) = Store::temporary().await;
        let log = QueryLog::start(store, MONTH);
        records.iter().for_each(|record| log.record(record.clone()));
        log.flush().await;
        let reopened =
            Store::open(&crate::Location::File(folder.path().join("store.db")), crate::AuditKey::new(b"key")).await;
        (folder, reopened.unwrap())
    }

    #[tokio::test]
    async fn flushed_records_survive_a_reopening() {
        let records = [record("ana", QueryStatus::Ok), record("bo", QueryStatus::Failed)];
        let (_folder, store) = store_with(&records).await;
        let [first, second] = [0, 1].map(|at| (at as i64 + 1, records[at].clone()));
        assert_eq!(store.queries(None, 0, 10).await.unwrap(), [first.clone(), second.clone()]);
        assert_eq!(store.queries(Some("ana"), 0, 10).await.unwrap(), [first]);
        assert_eq!(store.queries(None, 1, 10).await.unwrap(), [second]);
        assert_eq!(store.filtered_reads("a uuid", 10).await.unwrap().len(), 1, "a failed query is no evidence");
    }

    #[tokio::test]
    async fn each_read_of_a_large_batch_stays_with_its_query() {
        let mut records = vec![record("ana", QueryStatus::Ok); 203];
        records.iter_mut().enumerate().for_each(|(at, record)| record.scans[0].table_uuid = format!("{}", at % 100));
        let (_folder, store) = store_with(&records).await;
        let latest = (103..203).map(|at| (format!("{}", at % 100), at + 1)).collect();
        assert_eq!(store.latest_filtered_reads().await.unwrap(), latest);
        assert_eq!(store.queries(None, 0, 999).await.unwrap(), (1..).zip(records).collect::<Vec<_>>());
    }

    #[tokio::test]
    async fn a_purge_takes_old_queries_with_their_reads() {
        let new = record("ana", QueryStatus::Ok);
        let old = QueryRecord { started_at: new.started_at - TimeDelta::days(31), ..new.clone() };
        let (_folder, store) = store_with(&[old, new.clone()]).await;
        store.purge_queries(new.started_at - MONTH.age, 2).await.unwrap();
        assert_eq!(store.queries(None, 0, 10).await.unwrap(), [(2, new)]);
        assert_eq!(store.filtered_reads("a uuid", 10).await.unwrap().len(), 1);
    }

    #[test]
    fn long_sql_is_cut_between_characters_and_overflow_is_dropped() {
        let (queue, mut messages) = mpsc::channel(1);
        let log = QueryLog { queue, retention: watch::Sender::new(MONTH) };
        log.record(QueryRecord { sql: "李".repeat(MAX_SQL_BYTES), ..record("ana", QueryStatus::Ok) });
        log.record(record("bo", QueryStatus::Ok));
        let Ok(Message::Record(kept)) = messages.try_recv() else { panic!("the first record is queued") };
        assert_eq!(kept.sql, "李".repeat(MAX_SQL_BYTES / 3) + "…");
        assert!(messages.is_empty());
    }
}
