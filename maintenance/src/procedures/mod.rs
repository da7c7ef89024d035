//! Maintenance that a user asks for, with the names, arguments and results of
//! [Spark's procedures](https://iceberg.apache.org/docs/latest/spark-procedures/#rewrite_data_files).

mod options;
mod plan;

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::logical_expr::Expr;
use icepilot_lake::{Change, Lake, LakeError, Sizing, SortKey, TableName, Turns};
use icepilot_store::Store;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use crate::operation::Operations;

use crate::{MaintenanceError, Plan, Policies, Resources, planner};

/// Each one rewrites the files again, so there are few.
const MAX_ATTEMPTS: u32 = 5;

#[derive(Clone)]
pub struct Procedures {
    pub(crate) operations: Arc<Operations>,
    /// Held while a call uses the resources.
    rewriting: Arc<Mutex<()>>,
}

#[derive(Clone, Debug, Default)]
pub struct RewriteRequest {
    pub strategy: Option<Strategy>,
    pub sort_order: Option<Vec<SortKey>>,
    pub options: BTreeMap<String, String>,
    /// The `where` argument. A file that may hold a matching row is rewritten whole.
    pub filters: Vec<Expr>,
    pub dry_run: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
#[strum(ascii_case_insensitive)]
pub enum Strategy {
    Binpack,
    Sort,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RewriteResult {
    pub rewritten_data_files_count: i32,
    /// In a dry run, an estimate.
    pub added_data_files_count: i32,
    pub rewritten_bytes_count: i64,
    /// Always zero, because a rewrite commits whole or fails.
    pub failed_data_files_count: i32,
    pub removed_delete_files_count: i32,
}

impl Procedures {
    pub fn new(lake: Arc<Lake>, store: Store, policies: Policies, resources: Resources) -> Self {
        let operations = Operations { lake, store, policies, resources, turns: Turns::default() };
        Self { operations: Arc::new(operations), rewriting: Arc::default() }
    }

    /// Returns after its commit. With `stop`, or if it is dropped, it ends and cleans up, unless it has begun to commit.
    pub async fn rewrite_data_files(
        &self,
        table: &TableName,
        request: RewriteRequest,
        user: &str,
        stop: &CancellationToken,
    ) -> Result<RewriteResult, MaintenanceError> {
        if request.dry_run {
            return Ok(self.plan(table, &request, user).await?.as_ref().map(estimate).unwrap_or_default());
        }
        let stop = stop.child_token();
        let _stop_on_drop = stop.clone().drop_guard();
        let (this, table, user) = (self.clone(), table.clone(), user.to_owned());
        let task = tokio::spawn(async move { this.rewrite(&table, &request, &user, &stop).await });
        task.await.unwrap_or(Err(MaintenanceError::Panicked))
    }

    async fn rewrite(
        &self,
        table: &TableName,
        request: &RewriteRequest,
        user: &str,
        stop: &CancellationToken,
    ) -> Result<RewriteResult, MaintenanceError> {
        let wait = async { (self.operations.turns.wait_for(table).await, self.rewriting.lock().await) };
        let _held = stop.run_until_cancelled(wait).await.ok_or(MaintenanceError::Interrupted)?;
        let mut attempt = 1;
        loop {
            let Some(plan) = self.plan(table, request, user).await? else { return Ok(RewriteResult::default()) };
            match self.operations.run(&plan, stop).await? {
                Err(MaintenanceError::Conflict(conflict)) if conflict.is_race() && attempt < MAX_ATTEMPTS => {
                    attempt += 1
                }
                ending => return ending,
            }
        }
    }

    async fn plan(
        &self,
        name: &TableName,
        request: &RewriteRequest,
        user: &str,
    ) -> Result<Option<Plan>, MaintenanceError> {
        let table = self.operations.lake.latest(name).await?.ok_or_else(|| LakeError::NoSuchTable(name.clone()))?;
        let sizing = Sizing::of(&table, (self.operations.policies)(name).target_file_bytes);
        plan::plan(&table, sizing, request, user)
    }
}

impl RewriteResult {
    pub(crate) fn of(plan: &Plan, added_data_files: usize, removed_delete_files: usize) -> Self {
        let (files, count) = (plan.files(), |count: usize| i32::try_from(count).unwrap_or(i32::MAX));
        Self {
            rewritten_data_files_count: count(files.len()),
            added_data_files_count: count(added_data_files),
            rewritten_bytes_count: planner::bytes(&files).try_into().unwrap_or(i64::MAX),
            failed_data_files_count: 0,
            removed_delete_files_count: count(removed_delete_files),
        }
    }
}

fn estimate(plan: &Plan) -> RewriteResult {
    let added = plan.groups.iter().map(|group| planner::bytes(&group.files).div_ceil(plan.target_bytes) as usize);
    let left = Change::rewrite(&plan.table, plan.files(), Vec::new(), Vec::new()).preview().delete_files().len();
    RewriteResult::of(plan, added.sum(), plan.table.delete_files().len() - left)
}
