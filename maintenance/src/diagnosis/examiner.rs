//! Diagnoses many tables at once. What was measured of a table holds until it gets a commit or a filtered query.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use chrono::Utc;
use icepilot_lake::{Column, Health, Order, Sizing, SortKey, Table, TableName};
use icepilot_store::{Operation, Store};
use moka::sync::Cache;

use super::{Diagnosis, Facts, findings};
use crate::advisor::{Drift, WEIGHED_READS};
use crate::{Policy, Workload};

const KEPT_IDLE: Duration = Duration::from_secs(3600);

pub struct Examiner(Cache<TableName, Arc<Measured>>);

/// What the store knew of all tables at one moment.
pub struct Round<'a> {
    examiner: &'a Examiner,
    store: Option<&'a Store>,
    latest_reads: HashMap<String, i64>,
    escalated: Vec<Operation>,
}

struct Measured {
    table: Weak<Table>,
    /// The target size of files, and the latest query with a filter.
    basis: (u64, Option<i64>),
    health: Health,
    filtered: Option<(Column, usize)>,
    sort_drift: Option<f64>,
}

impl Default for Examiner {
    fn default() -> Self {
        Self(Cache::builder().time_to_idle(KEPT_IDLE).build())
    }
}

impl Examiner {
    /// Without a store, or while it fails, nothing is known of queries or operations.
    pub async fn round<'a>(&'a self, store: Option<&'a Store>) -> Round<'a> {
        let mut round = Round { examiner: self, store, latest_reads: HashMap::new(), escalated: Vec::new() };
        if let Some(store) = store {
            round.latest_reads = store.latest_filtered_reads().await.unwrap_or_default();
            round.escalated = store.escalated_operations().await.unwrap_or_default();
        }
        round
    }
}

impl Round<'_> {
    pub async fn diagnose(&self, table: &Arc<Table>, policy: Policy) -> Diagnosis {
        let (now, sizing, uuid) = (Utc::now(), Sizing::of(table, policy.target_file_bytes), table.uuid());
        let basis = (sizing.target_bytes, self.latest_reads.get(&uuid).copied());
        let measured = match self.examiner.0.get(table.name()) {
            Some(known) if known.table.as_ptr() == Arc::as_ptr(table) && known.basis == basis => known,
            _ => self.measure(table, sizing, basis).await,
        };
        let expiry = table.expiry(&policy.snapshot_retention(now), now).ok().filter(|_| table.allows_deleting_files());
        let diagnosis = Diagnosis {
            health: measured.health.clone(),
            expirable_snapshots: expiry.map_or(0, |expiry| expiry.snapshots.len()),
            sort_drift: measured.sort_drift,
            insights: Vec::new(),
        };
        // The name may have been another table's.
        let name = table.name().to_string();
        let is_own =
            |it: &&Operation| it.proposal.table_uuid.as_ref().is_none_or(|own| *own == uuid) && it.table_name() == name;
        let escalated = self.escalated.iter().filter(is_own).collect();
        let filtered = measured.filtered.as_ref().map(|(column, reads)| (column, *reads));
        let mut insights = findings::all(&Facts { table, sizing, diagnosis: &diagnosis, filtered, escalated });
        insights.sort_by_key(|insight| std::cmp::Reverse(insight.severity));
        Diagnosis { insights, ..diagnosis }
    }

    async fn measure(&self, table: &Arc<Table>, sizing: Sizing, basis: (u64, Option<i64>)) -> Arc<Measured> {
        let (mut workload, mut is_whole) = (Workload::default(), true);
        if let Some(store) = self.store.filter(|_| basis.1.is_some()) {
            let reads = store.filtered_reads(&table.uuid(), WEIGHED_READS as u32).await;
            (is_whole, workload.reads) = (reads.is_ok(), reads.unwrap_or_default());
        }
        let filtered =
            workload.columns(table).into_iter().map(|it| (it, workload.filters_on(it))).find(|(_, reads)| *reads > 0);
        let (health, mut sort_drift) = (Health::of(table, sizing), None);
        if let Some((column, _)) = filtered.filter(|_| table.check_readable().is_ok()) {
            let own = Some(table.order()).filter(|order| order.columns().contains(&column.name.as_str()));
            let order = own.unwrap_or_else(|| Order::Keys(vec![SortKey::ascending(&column.name)]));
            // A file that can't be read is for a query to report, and spoils no other figure.
            let drift = Drift::of(table, &order).await.ok();
            is_whole &= drift.is_some();
            sort_drift = drift.map(|drift| drift.rows_per_lookup as f64 / health.rows.max(1) as f64);
        }
        let filtered = filtered.map(|(column, reads)| (column.clone(), reads));
        let measured = Arc::new(Measured { table: Arc::downgrade(table), basis, health, filtered, sort_drift });
        if is_whole {
            self.examiner.0.insert(table.name().clone(), measured.clone());
        }
        measured
    }
}
