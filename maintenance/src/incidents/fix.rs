//! The fixes. Each may be applied twice, as it is after a crash, and does no more for that.

use std::sync::Arc;

use chrono::Utc;
use futures::FutureExt;
use icepilot_lake::{Alteration, LakeError, Outcome, Span, Table, TableName};
use icepilot_store::IncidentStatus::{Dismissed, Escalated, Repairing, Verifying};
use icepilot_store::{Direction, Fix, Incident, OperationKind, Symptom, Widening, Wish};
use tokio_util::sync::CancellationToken;

use super::{Rerun, Result, Sentinel, span_of};
use crate::healer::wish;
use crate::jobs::{Revert, Trial, boxed};
use crate::procedures::MAX_ATTEMPTS;
use crate::runner::{Attempt, Errand};
use crate::{Control, MaintenanceError};

impl Sentinel {
    pub(super) async fn apply(&self, incident: &mut Incident, stop: &CancellationToken) -> Result<()> {
        let Some(fix) = incident.story.fix.clone() else {
            return self.advance(incident, Escalated, "it has no fix").await;
        };
        let targets: Vec<TableName> = incident.story.targets().iter().map(Into::into).collect();
        if incident.story.passed.is_empty() && fix != Fix::Maintain {
            let Some(verdicts) = stop.run_until_cancelled(self.verdicts(&targets)).await else { return Ok(()) };
            let all = verdicts.len();
            incident.story.passed = verdicts.into_iter().filter(|it| it.failure.is_none()).map(|it| it.name).collect();
            // After a crash halfway, it would be too late to ask.
            if !incident.story.passed.is_empty() {
                let detail = format!("{} of {all} verifiers pass before the fix", incident.story.passed.len());
                return self.advance(incident, Repairing, detail).await;
            }
        }
        let outcome = match &fix {
            Fix::Maintain => self.maintain(&targets, incident.story.ordered_by.as_deref()).await,
            Fix::Rollback => match self.roll_back(incident, &targets, stop).await.transpose() {
                Some(outcome) => outcome,
                None => return Ok(()),
            },
            Fix::Widen(all) => self.widen(all).await,
            Fix::RouteAround => Ok("queries go to the other engines while its circuit is open".into()),
            Fix::Rerun => self.rerun(incident, targets.first(), stop).await,
            Fix::Patch(patch) => self.promote(incident, patch.id).await,
        };
        match outcome {
            Err(MaintenanceError::Interrupted) if stop.is_cancelled() => Ok(()),
            Err(error) => {
                // A rollback of some of its tables may have to be undone.
                incident.story.fixed_at = incident.story.fixed_at.or((targets.len() > 1).then(Utc::now));
                self.advance(incident, Escalated, format!("could not {fix}: {error}")).await
            }
            Ok(detail) => {
                (incident.story.fixed_at, incident.story.is_tagged) = (Some(Utc::now()), fix == Fix::Rollback);
                self.advance(incident, Verifying, detail).await
            }
        }
    }

    pub(super) async fn undo(&self, incident: &mut Incident, stop: &CancellationToken) -> Result<()> {
        if let Some(id) = incident.story.patch_id() {
            return stop.run_until_cancelled(self.take_back(incident, id)).await.unwrap_or(Ok(()));
        }
        for table in incident.story.targets() {
            match self.revert(incident, &(&table).into(), None, stop).await {
                Ok(true) => {}
                Ok(false) => return Ok(()),
                Err(MaintenanceError::Interrupted) if stop.is_cancelled() => return Ok(()),
                Err(error) => {
                    return self.advance(incident, Escalated, format!("could not undo the rollback: {error}")).await;
                }
            }
        }
        incident.story.fixed_at = None;
        // Whoever asks for the commits back has found them good.
        let status = if incident.story.ordered_by.take().is_some() { Dismissed } else { Escalated };
        self.advance(incident, status, "the rollback is undone, and the commits are back").await
    }

    async fn promote(&self, incident: &mut Incident, id: i64) -> Result<String> {
        let until = self.intake.promote(id).await.map_err(MaintenanceError::Unsafe)?;
        incident.story.undo_until = Some(until);
        Ok(format!(
            "patch {id} is in force, and the quarantine is being replayed; it can be undone until {}",
            until.format("%F %T UTC")
        ))
    }

    /// The records wait again, for another patch or for their sender.
    async fn take_back(&self, incident: &mut Incident, id: i64) -> Result<()> {
        let rows = self.intake.take_back(id).await.map_err(MaintenanceError::Unsafe)?;
        let story = &mut incident.story;
        (story.fix, story.fixed_at, story.undo_until, story.approval_id) = (None, None, None, None);
        (story.proposed_by, story.ordered_by) = (None, None);
        self.advance(incident, Escalated, format!("patch {id} is undone, and {rows} rows are back in quarantine")).await
    }

    async fn maintain(&self, tables: &[TableName], ordered_by: Option<&str>) -> Result<String> {
        let Some(user) = ordered_by else {
            self.runner.lake.announce_commit(tables.iter().cloned());
            return Ok("the queue of maintenance has it, within the table's window, budget and approvals".into());
        };
        for table in tables {
            for kind in [OperationKind::Compact, OperationKind::PositionDeletes, OperationKind::Manifests] {
                self.store()
                    .enqueue(&Wish { requested_by: Some(user.into()), ..wish(table, kind) }, Utc::now())
                    .await?;
            }
        }
        Ok("compaction is queued".into())
    }

    /// `None` if it has to wait.
    async fn roll_back(
        &self,
        incident: &Incident,
        tables: &[TableName],
        stop: &CancellationToken,
    ) -> Result<Option<String>> {
        let trial = Trial { host: self.host.clone(), verifiers: incident.story.passed.clone() };
        for table in tables {
            if !self.revert(incident, table, Some(&trial), stop).await? {
                return Ok(None);
            }
        }
        let tags: Vec<_> = incident.story.findings.iter().filter_map(|finding| finding.tag(incident.id)).collect();
        let mut detail = format!("tried on a branch, and rolled back; the bad commits are tagged {}", tags.join(", "));
        if let Some(table) =
            tables.first().filter(|table| incident.story.has_failed_job() && self.host.can_rerun(table))
        {
            // The rollback stands, whatever the orchestrator says.
            let rerun = self.rerun(incident, Some(table), stop).await;
            detail = format!("{detail}; {}", rerun.unwrap_or_else(|error| error.to_string()));
        }
        Ok(Some(detail))
    }

    /// Without a trial it restores. Returns `false` while other work has the table, as other incidents must not wait.
    async fn revert(
        &self,
        incident: &Incident,
        name: &TableName,
        trial: Option<&Trial>,
        stop: &CancellationToken,
    ) -> Result<bool> {
        let loads_in = |table: &Table| -> Vec<(Span, String)> {
            let own = incident
                .story
                .findings
                .iter()
                .filter(|it| it.table.as_ref().is_some_and(|(_, uuid)| *uuid == table.uuid()));
            own.filter_map(|finding| Some((span_of(finding.commit.as_ref()?), finding.tag(incident.id)?))).collect()
        };
        let plan = |table: Arc<Table>| {
            let loads = loads_in(&table);
            std::future::ready(Revert::plan(table, &loads, trial.cloned()).map(boxed)).boxed()
        };
        let (by, mut attempts) = (format!("incident {}", incident.id), 1);
        loop {
            let mut control = Control::default();
            control.stop = stop.child_token();
            match self
                .runner
                .attempt(Errand { table: name, kind: OperationKind::Rollback, requested_by: Some(&by), control }, plan)
                .await?
            {
                Attempt::Needless | Attempt::Recorded(Ok(_)) => return Ok(true),
                Attempt::Blocked => return Ok(false),
                Attempt::Recorded(Err(MaintenanceError::Conflict(it))) if it.is_race() && attempts < MAX_ATTEMPTS => {
                    attempts += 1
                }
                Attempt::Recorded(Err(error)) => return Err(error),
            }
        }
    }

    async fn widen(&self, all: &[Widening]) -> Result<String> {
        for Widening { table, column, to, .. } in all {
            let promotion = Alteration::Promote { path: vec![column.clone()], to: to.parse()? };
            match self.runner.lake.alter(&*self.runner.latest(&table.into()).await?, &[promotion]).await {
                Outcome::Applied => {}
                Outcome::Stale => return Err(LakeError::Invalid("other writers keep changing the table".into()).into()),
                Outcome::Refused(cause) => return Err(cause.into()),
                Outcome::Unknown(cause) => return Err(MaintenanceError::CommitUnknown(cause)),
            }
        }
        Ok("the columns are widened".into())
    }

    async fn rerun(&self, incident: &Incident, table: Option<&TableName>, stop: &CancellationToken) -> Result<String> {
        let unset = || MaintenanceError::InvalidOption("the table's policy has no rerun webhook".into());
        let table = table.filter(|table| self.host.can_rerun(table)).ok_or_else(unset)?.clone();
        let failed = incident.story.findings.iter().find_map(|finding| match &finding.symptom {
            Symptom::JobFailed { job } if finding.table_name() == Some(table.to_string()) => Some(job.clone()),
            _ => None,
        });
        let writers = self.store().edges(&table.to_string(), Direction::Upstream).await?;
        let job = failed.or_else(|| writers.into_iter().find_map(|edge| edge.job));
        let request = Rerun { incident_id: incident.id, table, job, downstream: incident.story.blast_radius.clone() };
        let outcome = stop.run_until_cancelled(self.host.rerun(&request)).await.ok_or(MaintenanceError::Interrupted)?;
        outcome
            .map_err(|cause| MaintenanceError::Unsafe(format!("the orchestrator did not take the request: {cause}")))?;
        Ok("the orchestrator has taken the request".into())
    }
}
