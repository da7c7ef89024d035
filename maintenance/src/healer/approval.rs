//! The loop asks a person as a statement would, and the approval covers one operation on one table.

use std::time::Duration;

use chrono::Utc;
use icepilot_lake::Table;
use icepilot_store::{ApprovalRequest, ApprovalStatus, Intent};

use super::Healer;
use super::work::table_of;
use crate::jobs::Planned;
use crate::{Autonomy, MaintenanceError, describe_bytes};

const REQUESTER: &str = "system:maintenance";
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// When so many approvals wait that no other is taken.
const CROWDED_PAUSE: Duration = Duration::from_secs(60);

pub(super) enum Consent {
    /// The approval is spent.
    Given,
    Needless,
    AskAgainIn(Duration),
}

impl Healer {
    /// Those that wait for a person cost no catalog a request.
    pub(super) async fn without_pending_approvals(
        &self,
        intents: Vec<Intent>,
    ) -> Result<Vec<Intent>, MaintenanceError> {
        let mut ready = Vec::new();
        for intent in intents {
            let autonomy = self.runner.policy(&table_of(&intent)).autonomy(intent.wish.kind);
            let id = intent
                .approval_id
                .filter(|_| autonomy == Autonomy::ActWithApproval && intent.wish.requested_by.is_none());
            let approval = if let Some(id) = id { self.runner.store.approval(id, Utc::now()).await? } else { None };
            ready.extend(approval.is_none_or(|approval| approval.status != ApprovalStatus::Pending).then_some(intent));
        }
        Ok(ready)
    }

    pub(super) async fn consent(
        &self,
        intent: &mut Intent,
        table: &Table,
        plan: impl Future<Output = Planned>,
    ) -> Result<Consent, MaintenanceError> {
        let (store, now, kind) = (&self.runner.store, Utc::now(), intent.wish.kind);
        // An attempt that had to give way has not used it up.
        let approved_table = self.notes.lock().get(&intent.id).and_then(|notes| notes.approved_table.clone());
        if let Some(id) = intent.approval_id.filter(|_| approved_table == Some(table.uuid()))
            && let Some(earlier) = store.approval(id, now).await?
            && earlier.status == ApprovalStatus::Used
            && now < earlier.expires_at
        {
            return Ok(Consent::Given);
        }
        let Some(proposal) = plan.await?.map(|job| job.proposal()) else { return Ok(Consent::Needless) };
        let request = ApprovalRequest {
            user_name: REQUESTER.into(),
            group_name: REQUESTER.into(),
            command: "MAINTAIN".into(),
            sql: format!("icepilot maintain {} --only {kind}", table.name()),
            tables: vec![table.name().to_string()],
            reason: "autonomy act_with_approval".into(),
            effect: format!("{} {}: {}", proposal.kind, table.name(), describe_bytes(kind, proposal.planned_bytes)),
            plan: Some(proposal.reason),
            ..ApprovalRequest::default()
        };
        let (subject, times) =
            (format!("{REQUESTER} {kind} {}", table.uuid()), (now, now + (self.runner.setup.approval_time)()));
        let Some(approval) = store.claim_approval(subject.as_bytes(), None, &request, times).await? else {
            return Ok(Consent::AskAgainIn(CROWDED_PAUSE));
        };
        intent.approval_id = Some(approval.id);
        Ok(match approval.status {
            ApprovalStatus::Used => {
                self.notes.lock().entry(intent.id).or_default().approved_table = Some(table.uuid());
                Consent::Given
            }
            ApprovalStatus::Denied => Consent::AskAgainIn((approval.expires_at - now).to_std().unwrap_or_default()),
            ApprovalStatus::Pending | ApprovalStatus::Approved | ApprovalStatus::Expired => {
                Consent::AskAgainIn(LOOK_EVERY)
            }
        })
    }
}
