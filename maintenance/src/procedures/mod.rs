//! Maintenance that a user asks for, with the names, arguments and results of
//! [Spark's procedures](https://iceberg.apache.org/docs/latest/spark-procedures/).

mod options;
mod plan;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use chrono::Utc;
use datafusion::logical_expr::Expr;
use futures::FutureExt;
use icepilot_lake::{Lake, Order, Regrouping, Retention, Scan, Sizing, Table, TableName, Turns, back_off};
use icepilot_store::{Holder, OperationKind, Store, StoreError};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use crate::jobs::{Expire, Manifests, Orphans, Planned, PositionDeletes, Rollback, Statistics, boxed};
use crate::runner::{Attempt, Errand, Runner};
use crate::{Control, MaintenanceError, OrphanRequest, Report, Setup, Surveyor};

/// Each one rewrites the files again, so there are few.
pub(crate) const MAX_ATTEMPTS: u32 = 5;
const LEASE_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Procedures {
    pub(crate) runner: Arc<Runner>,
    /// Held while a call uses the resources.
    rewriting: Arc<Mutex<()>>,
}

#[derive(Clone, Debug)]
pub enum Request {
    RewriteDataFiles(RewriteRequest),
    /// Only its options and filters count.
    RewritePositionDeleteFiles(RewriteRequest),
    RewriteManifests(Regrouping),
    ExpireSnapshots(Retention),
    RemoveOrphanFiles(OrphanRequest),
    ComputeTableStats {
        snapshot_id: Option<i64>,
        columns: Option<Vec<String>>,
    },
    RollbackToSnapshot(i64),
}

#[derive(Clone, Debug, Default)]
pub struct RewriteRequest {
    pub strategy: Option<Strategy>,
    pub sort_order: Option<Order>,
    pub options: BTreeMap<String, String>,
    /// The `where` argument. A file that may hold a matching row is rewritten whole.
    pub filters: Vec<Expr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
#[strum(ascii_case_insensitive)]
pub enum Strategy {
    Binpack,
    Sort,
}

#[derive(Clone, Debug)]
pub struct Answer {
    /// `None` if there was nothing to do.
    pub report: Option<Report>,
    pub notices: Vec<String>,
}

type Notices = parking_lot::Mutex<Vec<String>>;

impl Procedures {
    /// A server's frees the leases that it held before its restart, and abandons its statements of then.
    pub async fn open(lake: Arc<Lake>, store: Store, setup: Setup) -> Result<Self, StoreError> {
        if setup.holder != Holder::command() {
            store.retire(&setup.holder, None).await?;
        }
        let runner = Runner { lake, store, setup, surveyor: Surveyor::default(), editing: Turns::default() };
        Ok(Self { runner: Arc::new(runner), rewriting: Arc::default() })
    }

    /// For statements that change rows. Side by side they would rewrite the same files, and a rewrite waits for them.
    pub fn editing(&self) -> &Turns {
        &self.runner.editing
    }

    pub async fn dry_run(&self, table: &TableName, request: &Request, user: &str) -> Result<Answer, MaintenanceError> {
        let notices = Notices::default();
        let job = self.plan(self.runner.latest(table).await?, request, user, &notices).await?;
        let plan = job.as_ref().map_or("nothing to do".into(), |job| {
            let proposal = job.proposal();
            format!("{}: {}; {}", proposal.kind, proposal.reason, describe_bytes(proposal.kind, proposal.planned_bytes))
        });
        notices.lock().push(format!("dry run: {plan}"));
        Ok(Answer { report: job.map(|job| job.estimate()), notices: notices.into_inner() })
    }

    /// Returns after its commit. With `stop`, or if it is dropped, it ends and cleans up, unless it has begun to commit.
    pub async fn call(
        &self,
        table: &TableName,
        request: Request,
        user: &str,
        stop: &CancellationToken,
    ) -> Result<Answer, MaintenanceError> {
        let stop = stop.child_token();
        let _stop_on_drop = stop.clone().drop_guard();
        let (this, table, user) = (self.clone(), table.clone(), user.to_owned());
        let task = self.runner.setup.runtime.spawn(async move { this.carry_out(&table, &request, &user, &stop).await });
        task.await.unwrap_or(Err(MaintenanceError::Panicked))
    }

    async fn carry_out(
        &self,
        table: &TableName,
        request: &Request,
        user: &str,
        stop: &CancellationToken,
    ) -> Result<Answer, MaintenanceError> {
        let (kind, notices, mut attempts) = (request.kind(), Notices::default(), 1);
        let resources = async { Some((kind == OperationKind::Compact).then(|| self.rewriting.lock())?.await) };
        let _resources = stop.run_until_cancelled(resources).await.ok_or(MaintenanceError::Interrupted)?;
        let report = loop {
            let mut control = Control::default();
            control.stop = stop.clone();
            let errand = Errand { table, kind, requested_by: Some(user), control };
            match self.runner.attempt(errand, |table| self.plan(table, request, user, &notices).boxed()).await? {
                Attempt::Needless => break None,
                Attempt::Blocked if stop.is_cancelled() => return Err(MaintenanceError::Interrupted),
                Attempt::Blocked => tokio::time::sleep(LEASE_PAUSE).await,
                Attempt::Recorded(Err(MaintenanceError::Conflict(it))) if it.is_race() && attempts < MAX_ATTEMPTS => {
                    back_off(attempts).await;
                    attempts += 1;
                }
                Attempt::Recorded(ending) => break Some(ending?),
            }
        };
        Ok(Answer { report, notices: notices.into_inner() })
    }

    async fn plan(&self, table: Arc<Table>, request: &Request, user: &str, notices: &Notices) -> Planned {
        let policy = self.runner.policy(table.name());
        Ok(match request {
            Request::RewriteDataFiles(request) => {
                boxed(plan::plan(&table, Sizing::of(&table, policy.target_file_bytes), request, user)?)
            }
            Request::RewritePositionDeleteFiles(RewriteRequest { options, filters, .. }) => {
                let (min_input_files, takes_all) = options::of_position_deletes(options)?;
                let matching = (!filters.is_empty()).then(|| Scan::plan(&table, None, filters)).transpose()?;
                let matching = matching.as_ref().map(|scan| &scan.files[..]);
                boxed(PositionDeletes::as_called(table, matching, min_input_files, takes_all))
            }
            Request::RewriteManifests(regrouping) => boxed(Manifests::plan(table, regrouping.clone(), 1)?),
            Request::ExpireSnapshots(retention) => {
                let older_than = retention.older_than.or(policy.snapshot_retention(Utc::now()).older_than);
                let expire = Expire::plan(table, Retention { older_than, ..retention.clone() })?;
                *notices.lock() = expire.notices().collect();
                boxed(expire.with_files(&self.runner.lake).await?)
            }
            Request::RemoveOrphanFiles(request) => boxed(Orphans::plan(&self.runner, table, request).await?),
            Request::ComputeTableStats { snapshot_id, columns } => {
                boxed(Statistics::plan(table, *snapshot_id, columns.as_deref()).await?)
            }
            Request::RollbackToSnapshot(to) => boxed(Some(Rollback::plan(table, *to).await?)),
        })
    }
}

impl Request {
    fn kind(&self) -> OperationKind {
        match self {
            Self::RewriteDataFiles(_) => OperationKind::Compact,
            Self::RewritePositionDeleteFiles(_) => OperationKind::PositionDeletes,
            Self::RewriteManifests(_) => OperationKind::Manifests,
            Self::ExpireSnapshots(_) => OperationKind::Expire,
            Self::RemoveOrphanFiles(_) => OperationKind::Orphans,
            Self::ComputeTableStats { .. } => OperationKind::Statistics,
            Self::RollbackToSnapshot(_) => OperationKind::Rollback,
        }
    }
}

/// An operation's `planned_bytes`, with what becomes of them.
pub fn describe_bytes(kind: OperationKind, bytes: u64) -> String {
    use OperationKind::*;
    let fate = match kind {
        Expire | Orphans => "free",
        Statistics => "read",
        Compact | Sort | PositionDeletes | Manifests | Rollback => "rewrite",
    };
    format!("{} to {fate}", ByteSize(bytes))
}
