//! A rewrite that a cluster does, and that is verified here.
//!
//! An engine that can rewrite a branch is given one, and `main` gets the new files only once they are verified. Any other
//! commits to `main` by itself, so its rewrite can only be verified afterwards, and rolled back.

use std::sync::Arc;

use async_trait::async_trait;
use icepilot_lake::{
    Amendment, AsOf, Change, Chooser, Commit, LakeError, LiveFile, Order, TableName, WORK_BRANCH_LASTS, back_off,
    work_branch,
};
use icepilot_store::OperationKind;

use crate::rewrite::{compare, files_only_in};
use crate::runner::{Run, Runner};
use crate::{Control, MaintenanceError, Plan, RewriteResult, Setup, planner};

type Rewritten = (RewriteResult, Vec<Arc<LiveFile>>);

#[async_trait]
pub trait Remote: Send + Sync {
    /// Whether it follows an order, and can be told to take every file.
    fn can_sort(&self) -> bool;

    fn can_rewrite_branches(&self) -> bool;

    /// Returns after the engine's last commit, or with its error. Dropping the future cancels it.
    async fn rewrite(&self, request: &RemoteRewrite) -> Result<(), String>;
}

#[derive(Clone, Debug)]
pub struct RemoteRewrite {
    pub table: TableName,
    /// `None` for `main`.
    pub branch: Option<String>,
    pub order: Order,
    /// Otherwise those that the engine finds too small or too large.
    pub takes_every_file: bool,
    pub target_bytes: u64,
}

pub(super) struct Delegation<'a>(&'a dyn Remote, RemoteRewrite);

impl<'a> Delegation<'a> {
    pub fn of(plan: &Plan, setup: &'a Setup) -> Option<Self> {
        let (remote, over_bytes) = setup.remote.as_ref()?;
        let (bytes, is_sort) = (planner::bytes(&plan.files()), plan.kind == OperationKind::Sort);
        let is_most = 2 * bytes >= planner::bytes(plan.table.data_files());
        let request = RemoteRewrite {
            table: plan.table.name().clone(),
            branch: None,
            order: if remote.can_sort() { plan.arrangement.order.clone() } else { Order::Arrival },
            takes_every_file: is_sort || bytes == planner::bytes(plan.table.data_files()),
            target_bytes: plan.target_bytes,
        };
        (bytes > *over_bytes && (!is_sort || (remote.can_sort() && is_most))).then(|| Self(remote.as_ref(), request))
    }
}

/// Files that `main` did not take are orphans from then on.
pub(crate) async fn drop_branch(runner: &Runner, table: &TableName, operation_id: &str) {
    let name = work_branch(operation_id);
    for attempt in 1..=3 {
        if let Ok(latest) = runner.latest(table).await
            && (!latest.has_ref(&name)
                || matches!(runner.lake.amend(&latest, &Amendment::DropBranch(name.clone())).await, Commit::Applied(_)))
        {
            return;
        }
        back_off(attempt).await;
    }
    tracing::warn!(%table, "could not drop branch \"{name}\", which will expire");
}

pub(super) async fn rewrite(
    run: &Run<'_>,
    plan: &Plan,
    Delegation(remote, request): Delegation<'_>,
) -> Result<Rewritten, MaintenanceError> {
    let (true, Some(id), Some(at)) =
        (remote.can_rewrite_branches(), &run.control.operation_id, plan.table.snapshot_id())
    else {
        return on_main(run, plan, remote, request).await;
    };
    let name = work_branch(id);
    let outcome = async {
        // Its age is that of its snapshot, which is as old as the table's last commit.
        let max_age = WORK_BRANCH_LASTS + plan.table.snapshot_age().unwrap_or_default();
        run.amend(&plan.table, &Amendment::Branch { name: name.clone(), at, max_age }).await?;
        on_branch(run, plan, remote, RemoteRewrite { branch: Some(name.clone()), ..request }).await
    };
    let outcome = outcome.await;
    drop_branch(run.runner, plan.table.name(), id).await;
    outcome
}

async fn on_branch(
    run: &Run<'_>,
    plan: &Plan,
    remote: &dyn Remote,
    request: RemoteRewrite,
) -> Result<Rewritten, MaintenanceError> {
    run.control.unless_stopped(async { remote.rewrite(&request).await.map_err(MaintenanceError::Remote) }).await?;
    let (base, head) = (&plan.table, AsOf::Ref(request.branch.unwrap_or_default()));
    let branch = run.runner.latest(base.name()).await?.at(&head).await?;
    let (removed, added) = (files_only_in(base, &branch), files_only_in(&branch, base));
    let mut result = RewriteResult::default();
    if !removed.is_empty() || !added.is_empty() {
        let files = added.iter().map(|file| (file.partition(), file.data.clone())).collect();
        let target = base.writing(run.control.writing());
        let change = Change::rewrite(&target, removed.clone(), files, (request.order, plan.arrangement.chooser));
        let preview = change.preview();
        result.add(&removed, added.len(), base.delete_files().len() - preview.delete_files().len());
        compare(&[base.clone(), preview], &run.runner.setup.resources, run.control).await?;
        run.commit_or_keep(&change).await?;
    }
    Ok((result, added))
}

async fn on_main(
    run: &Run<'_>,
    plan: &Plan,
    remote: &dyn Remote,
    request: RemoteRewrite,
) -> Result<Rewritten, MaintenanceError> {
    run.begin_commit().await?;
    let Some(ending) = run.control.stop.run_until_cancelled(remote.rewrite(&request)).await else {
        return Err(MaintenanceError::CommitUnknown(LakeError::Invalid("the engine was told to stop".into())));
    };
    // Even one that failed may have committed. What is committed is checked to the end, whoever says stop.
    let mut control = run.control.clone();
    control.stop = Control::default().stop;
    let (latest, mut result, mut written) =
        (run.runner.latest(&request.table).await?, RewriteResult::default(), Vec::new());
    for versions in latest.rewrites_since(&plan.table).await? {
        let [before, after] = &versions;
        let verdict = compare(&versions, &run.runner.setup.resources, &control).await;
        if let (Err(MaintenanceError::RowsDiffer { .. }), Some(to)) = (&verdict, before.snapshot_id())
            && latest.snapshot_id() == after.snapshot_id()
            && let Err(error) = run.amend(&latest, &Amendment::RollBack { to }).await
        {
            tracing::error!(table = %request.table, %error, "could not roll back a rewrite that changed rows");
        }
        verdict?;
        let (added, dropped) =
            (files_only_in(after, before), before.delete_files().len().saturating_sub(after.delete_files().len()));
        result.add(&files_only_in(before, after), added.len(), dropped);
        written.extend(added);
    }
    ending.map_err(MaintenanceError::Remote)?;
    let chooser = plan.arrangement.chooser;
    if chooser != Chooser::Nobody && latest.order() == plan.table.order() {
        run.amend(&latest, &Amendment::Declare(request.order, chooser)).await?;
    }
    Ok((result, written))
}
