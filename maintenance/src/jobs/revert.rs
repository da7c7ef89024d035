//! Takes commits out of a table, or puts them back, and keeps all that came after them.

use std::sync::Arc;

use async_trait::async_trait;
use icepilot_lake::{Amendment, AsOf, Change, Replay, Span, Table, WORK_BRANCH_LASTS, work_branch};
use icepilot_store::{OperationKind, Proposal};

use super::{Done, Job, Report, count, drop_branch};
use crate::runner::Run;
use crate::{Host, MaintenanceError};

pub(crate) struct Revert {
    table: Arc<Table>,
    /// Oldest first, each with the tag that is to keep it.
    loads: Vec<(Span, String)>,
    /// `None` puts them back.
    trial: Option<Trial>,
}

/// The verifiers that must still pass, on a branch, before `main` is touched.
#[derive(Clone)]
pub(crate) struct Trial {
    pub host: Arc<dyn Host>,
    pub verifiers: Vec<String>,
}

impl Revert {
    /// `None` if it has been done.
    pub fn plan(
        table: Arc<Table>,
        all: &[(Span, String)],
        trial: Option<Trial>,
    ) -> Result<Option<Self>, MaintenanceError> {
        let mut loads = Vec::new();
        for (span, tag) in all {
            let expired = || MaintenanceError::Unsafe(format!("the history of snapshot {} has expired", span.after));
            // Its tag outlasts the history of its rollback.
            let is_in = table.has_load(*span).or((trial.is_none() && table.has_tag(tag)).then_some(false));
            if is_in.ok_or_else(expired)? == trial.is_some() {
                loads.push((*span, tag.clone()));
            }
        }
        Ok((!loads.is_empty()).then_some(Self { table, loads, trial }))
    }

    /// The snapshot that is the whole answer, if no other commit has come since.
    fn destination(&self) -> Option<i64> {
        let (first, last) = (self.loads.first()?.0, self.loads.last()?.0);
        let is_one_run = self.loads.windows(2).all(|pair| pair[1].0.before == Some(pair[0].0.after));
        let (from, to) =
            if self.trial.is_some() { (Some(last.after), first.before) } else { (first.before, Some(last.after)) };
        to.filter(|_| is_one_run && self.table.snapshot_id() == from)
    }

    async fn change(&self, run: &Run<'_>) -> Result<Change, MaintenanceError> {
        let mut spans: Vec<_> = self.loads.iter().map(|(span, _)| *span).collect();
        if self.trial.is_some() {
            spans.reverse();
        }
        let mut change = Change::nothing(&self.table.writing(run.control.writing()));
        for Span { before, after } in &spans {
            let (from, to) = if self.trial.is_some() { (Some(*after), *before) } else { (*before, Some(*after)) };
            let next = async { Replay::between(&self.table, from, to).await?.back_onto(&change.preview()).await };
            match run.control.unless_stopped(next).await {
                Ok(next) => change = change.then(next),
                Err(error) => {
                    change.discard().await;
                    return Err(error);
                }
            }
        }
        Ok(change.reversing(&spans, self.trial.is_none()))
    }

    /// `prepare` makes the branch.
    async fn try_out(
        &self,
        run: &Run<'_>,
        prepare: impl Future<Output = Result<(), MaintenanceError>>,
    ) -> Result<(), MaintenanceError> {
        let (Some(Trial { host, verifiers }), Some(id)) = (&self.trial, &run.control.operation_id) else {
            return Ok(());
        };
        let outcome = async {
            prepare.await?;
            let branch = work_branch(id);
            let latest = run.runner.latest(self.table.name()).await?;
            latest.on_branch(Some(&branch)).await?.check_readable()?;
            let verdicts = run.control.stop.run_until_cancelled(host.verify(self.table.name(), Some(&branch))).await;
            let mut verdicts = verdicts.ok_or(MaintenanceError::Interrupted)?.into_iter();
            match verdicts.find(|verdict| verdict.failure.is_some() && verifiers.contains(&verdict.name)) {
                Some(verdict) => Err(MaintenanceError::Unsafe(format!("on a branch with the rollback, {verdict}"))),
                None => Ok(()),
            }
        };
        let outcome = outcome.await;
        drop_branch(run.runner, self.table.name(), id).await;
        outcome?;
        // What a commit did is told by the snapshots on both sides of it.
        let after = self.loads.iter().map(|(span, tag)| (tag.clone(), span.after));
        let before = self.loads.iter().filter_map(|(span, tag)| Some((format!("{tag}_before"), span.before?)));
        let tags = after.chain(before).collect();
        run.amend(&self.table, &Amendment::Tag(tags)).await
    }
}

#[async_trait]
impl Job for Revert {
    fn table(&self) -> &Arc<Table> {
        &self.table
    }

    fn proposal(&self) -> Proposal {
        let (verb, commits) =
            (if self.trial.is_some() { "take out" } else { "restore" }, count(self.loads.len(), "commit"));
        super::proposal(&self.table, OperationKind::Rollback, format!("{verb} {commits}"), 0)
    }

    fn estimate(&self) -> Report {
        let previous = self.table.snapshot_id();
        Report::Rollback { previous, current: self.destination().or(previous).unwrap_or_default() }
    }

    async fn run(&self, run: &Run) -> Result<Done, MaintenanceError> {
        let name = work_branch(run.control.operation_id.as_deref().unwrap_or_default());
        if let Some(to) = self.destination() {
            self.table.at(&AsOf::Snapshot(to)).await?;
            let max_age = WORK_BRANCH_LASTS + self.table.snapshot_age().unwrap_or_default();
            self.try_out(run, run.amend(&self.table, &Amendment::Branch { name, at: to, max_age })).await?;
            run.amend(&self.table, &Amendment::RollBack { to }).await?;
            return Ok(self.estimate().into());
        }
        let change = self.change(run).await?;
        // From here on a branch may have its files, so those that `main` doesn't take are left to orphan removal.
        self.try_out(run, run.commit_or_keep(&change.on_branch(&name))).await?;
        run.commit_or_keep(&change).await?;
        let current = run.runner.latest(self.table.name()).await?.snapshot_id().unwrap_or_default();
        Ok(Report::Rollback { previous: self.table.snapshot_id(), current }.into())
    }
}
