//! What a person or an agent can say of an incident. It only changes its status: the server's loop does the work.

use chrono::Utc;

use crate::{Fix, Incident, IncidentStatus, Step, Store, StoreError, Symptom};

#[derive(Clone, Debug)]
pub enum Order {
    /// It waits for an approval.
    Propose(Fix),
    Apply,
    /// Puts back what a rollback took out, or takes back a patch and its rows.
    Undo,
    Dismiss,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Unorderable {
    #[error("there is no incident {0}")]
    Unknown(i64),
    #[error("incident {0} is {1}")]
    Status(i64, IncidentStatus),
    #[error("incident {0} {1}")]
    Lacks(i64, &'static str),
    #[error("incident {0} has changed meanwhile; look at it again")]
    Changed(i64),
}

impl Incident {
    /// Whether it would take that order now.
    pub fn admits(&self, order: Order) -> Result<(), Unorderable> {
        follow(&mut self.clone(), order, "").map(drop)
    }
}

impl Store {
    /// `incident` is as `by` has seen it.
    pub async fn order(
        &self,
        incident: &mut Incident,
        order: Order,
        by: &str,
        comment: Option<&str>,
    ) -> Result<Result<(), Unorderable>, StoreError> {
        let (status, detail) = match follow(incident, order, by) {
            Ok(next) => next,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let detail = comment.iter().fold(detail, |detail, comment| format!("{detail}: {comment}"));
        let step = Step { actor: Some(by.into()), is_notable: true, ..Step::new(status, detail) };
        Ok(if self.record_step(incident, step).await? { Ok(()) } else { Err(Unorderable::Changed(incident.id)) })
    }
}

fn follow(incident: &mut Incident, order: Order, by: &str) -> Result<(IncidentStatus, String), Unorderable> {
    use IncidentStatus::*;
    let Incident { id, status, story, .. } = incident;
    let lacks = |what| Err(Unorderable::Lacks(*id, what));
    let is_waiting = matches!(status, Detected | Observed | Suggested | AwaitingApproval | Escalated);
    let is_of_engine = story.findings.iter().any(|it| matches!(it.symptom, Symptom::EngineFailing { .. }));
    match order {
        Order::Propose(Fix::Rollback) if story.first_suspect().is_none() => lacks("has no commit to roll back"),
        Order::Propose(Fix::RouteAround) if !is_of_engine => lacks("is about no engine"),
        Order::Propose(fix) if fix != Fix::RouteAround && story.tables().is_empty() => lacks("is about no table"),
        Order::Propose(_) if story.patch_id().is_some() && story.fixed_at.is_some() => {
            lacks("has a patch in force; undo that first")
        }
        Order::Propose(fix) if is_waiting => {
            let detail = format!("proposed to {fix}");
            (story.fix, story.proposed_by, story.approval_id) = (Some(fix), Some(by.into()), None);
            Ok((AwaitingApproval, detail))
        }
        Order::Apply if is_waiting => {
            let Some(fix) = &story.fix else { return lacks("has no fix; propose one first") };
            story.ordered_by = Some(by.into());
            Ok((Repairing, format!("ordered to {fix}")))
        }
        Order::Undo if !matches!(story.fix, Some(Fix::Rollback | Fix::Patch(_))) || story.fixed_at.is_none() => {
            lacks("has no rollback to undo, and no patch")
        }
        Order::Undo if story.undo_until.is_some_and(|until| until < Utc::now()) => lacks("is past its undo window"),
        Order::Undo
            if matches!(status, Resolved | Verifying | Escalated)
                || (*status == Dismissed && story.patch_id().is_some()) =>
        {
            story.ordered_by = Some(by.into());
            let what = story.patch_id().map_or("restore the commits".into(), |id| format!("take back patch {id}"));
            Ok((Undoing, format!("ordered to {what}")))
        }
        Order::Dismiss if is_waiting || *status == Verifying => Ok((Dismissed, "dismissed".into())),
        _ => Err(Unorderable::Status(*id, *status)),
    }
}
