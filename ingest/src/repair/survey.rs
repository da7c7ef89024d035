//! What the quarantine holds, counted by why.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use chrono::{DateTime, Utc};
use futures::TryStreamExt;
use icepilot_lake::{Scan, Table};

use crate::Gate;
use crate::drift::Drift;
use crate::gate::{Columns, Kind};

/// Records with further reasons are counted by their kind alone.
const MAX_GROUPS: usize = 1000;
/// A large quarantine that keeps changing is counted for no more than one part in so many of the time.
const REST: u32 = 10;
const LARGE_ROWS: usize = 100_000;

pub struct Survey {
    /// The largest first.
    pub groups: Vec<Group>,
    snapshot_id: Option<i64>,
    good_until: Instant,
}

#[derive(Clone)]
pub struct Group {
    pub kind: String,
    pub reason: String,
    pub records: u64,
    pub last_received_at: DateTime<Utc>,
    pub(super) first_received_at: DateTime<Utc>,
    pub(super) drift: Option<Drift>,
}

impl Gate {
    pub async fn survey(&self) -> anyhow::Result<Arc<Survey>> {
        let mut last = self.watch.survey.lock().await;
        let table = self.services.lake.table(&self.contract.quarantine()).await?;
        match last.clone().filter(|it| it.snapshot_id == table.snapshot_id() || Instant::now() < it.good_until) {
            Some(survey) => Ok(survey),
            None => Ok(last.insert(Survey::of(&table).await?.into()).clone()),
        }
    }
}

impl Survey {
    pub fn records(&self) -> u64 {
        self.groups.iter().map(|group| group.records).sum()
    }

    async fn of(table: &Arc<Table>) -> anyhow::Result<Self> {
        let (start, mut groups, mut rows) = (Instant::now(), BTreeMap::<String, Group>::new(), 0);
        let projection = Columns::named(table, &["received_at", "kind", "reason", "drift"])?;
        let mut batches = Scan::plan(table, None, &[])?.newest_first(Some(projection))?;
        while let Some(batch) = batches.try_next().await? {
            let columns = Columns(&batch);
            for row in 0..batch.num_rows() {
                let ([kind, reason, signature], at) =
                    (["kind", "reason", "drift"].map(|it| columns.text(it, row)), columns.received_at(row));
                let signature = if kind == <&str>::from(Kind::Drift) { signature } else { "" };
                let key = if signature.is_empty() { reason } else { signature };
                let (key, reason, signature) = match groups.len() < MAX_GROUPS || groups.contains_key(key) {
                    true => (key, reason, signature),
                    false => (kind, "other reasons", ""),
                };
                if let Some(group) = groups.get_mut(key) {
                    group.records += 1;
                    (group.first_received_at, group.last_received_at) =
                        (group.first_received_at.min(at), group.last_received_at.max(at));
                } else {
                    let drift = Drift::parse(signature);
                    let (kind, reason) = (kind.into(), drift.as_ref().map_or(reason.into(), Drift::to_string));
                    groups.insert(
                        key.into(),
                        Group { kind, reason, records: 1, first_received_at: at, last_received_at: at, drift },
                    );
                }
            }
            rows += batch.num_rows();
        }
        let mut groups = Vec::from_iter(groups.into_values());
        groups.sort_by_key(|group| std::cmp::Reverse(group.records));
        let rest = if rows < LARGE_ROWS { 0 } else { REST };
        Ok(Self { groups, snapshot_id: table.snapshot_id(), good_until: Instant::now() + rest * start.elapsed() })
    }
}
