//! Takes each open incident one step further. All that it goes by is in the store, so a restart picks up where it was.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use chrono::Utc;
use icepilot_lake::{Hold, TableName};
use icepilot_store::IncidentStatus::*;
use icepilot_store::{ApprovalRequest, ApprovalStatus, Fix, Incident, Step};
use tokio_util::sync::CancellationToken;

use super::verify::Standing;
use super::{Result, Sentinel, isolated};
use crate::Autonomy;

const REQUESTER: &str = "system:incidents";
/// Lets the other findings of one cause come in, before anything is done about the first.
const SETTLE: Duration = Duration::from_secs(1);
const AFTER_FAILURE: Duration = Duration::from_secs(10);

/// What the loop remembers of the open incidents.
#[derive(Default)]
pub(super) struct Desk {
    /// Each incident as it was last looked at, and when it is due again unless it changes.
    seen: HashMap<i64, (Incident, Instant)>,
    /// Keep expiry from the snapshots that a rollback will need.
    holds: HashMap<i64, Vec<Hold>>,
}

impl Sentinel {
    pub(super) async fn respond(&self, desk: &mut Desk, stop: &CancellationToken) -> Result<()> {
        let open = self.store().open_incidents().await?;
        let is_in_hand = |it: &&Incident| matches!(it.status, AwaitingApproval | Repairing | Verifying | Undoing);
        self.publish(&open.iter().filter(is_in_hand).collect::<Vec<_>>(), open.len());
        desk.seen.retain(|id, _| open.iter().any(|it| it.id == *id));
        desk.holds.retain(|id, _| open.iter().filter(is_in_hand).any(|it| it.id == *id));
        for mut incident in open.into_iter().take_while(|_| !stop.is_cancelled() && self.host.leads()) {
            if desk.seen.get(&incident.id).is_some_and(|(seen, due)| *seen == incident && Instant::now() < *due) {
                continue;
            }
            let went_well = isolated("respond to an incident", self.take_step(&mut incident, desk, stop)).await;
            let check_every = |parts| self.runner.policy(&TableName::from(parts)).check_every;
            let pause = match incident.status {
                _ if !went_well => AFTER_FAILURE,
                Observed | Suggested | Escalated => incident.story.tables().first().map_or(SETTLE, check_every),
                _ => Duration::ZERO,
            };
            desk.seen.insert(incident.id, (incident, Instant::now() + pause));
        }
        Ok(())
    }

    fn publish(&self, in_hand: &[&Incident], open: usize) {
        let changes_rows =
            |it: &&&Incident| matches!(it.story.fix, Some(Fix::Rollback | Fix::Rerun | Fix::Widen(_) | Fix::Patch(_)));
        let tables = |it: &&Incident| Vec::from_iter(it.story.tables().iter().map(|parts| (parts.into(), it.id)));
        self.host.set_under_repair(in_hand.iter().filter(changes_rows).flat_map(tables).collect());
        metrics::gauge!("icepilot_incidents_open").set(open as f64);
    }

    async fn take_step(&self, incident: &mut Incident, desk: &mut Desk, stop: &CancellationToken) -> Result<()> {
        match incident.status {
            Detected if Utc::now() < incident.since + SETTLE => return Ok(()),
            Repairing => return self.apply(incident, stop).await,
            Undoing => return self.undo(incident, stop).await,
            _ => {}
        }
        let Some(standing) = stop.run_until_cancelled(self.standing(incident)).await.transpose()? else {
            return Ok(());
        };
        match (standing, incident.status) {
            (Standing::Gone, _) => self.advance(incident, Dismissed, "its tables have been dropped or replaced").await,
            (Standing::Cleared(how), _) => self.advance(incident, Resolved, how).await,
            (standing, Verifying) => self.judge_fix(incident, standing).await,
            (_, Detected) => self.decide(incident).await,
            (_, AwaitingApproval) => {
                desk.holds.insert(incident.id, self.hold_suspects(incident).await);
                self.ask(incident, "a proposal needs a person's word").await
            }
            _ => Ok(()),
        }
    }

    async fn decide(&self, incident: &mut Incident) -> Result<()> {
        incident.story.blast_radius = self.blast_radius(&incident.story).await?;
        let (autonomy, reached) = (self.autonomy(&incident.story), incident.story.blast_radius.len());
        let Some(fix) = incident.story.fix.clone().filter(|_| autonomy > Autonomy::Observe) else {
            return match (autonomy, incident.story.cause) {
                (Autonomy::Observe, _) => self.advance(incident, Observed, "the policy is to observe").await,
                (_, None) => self.advance(incident, Escalated, "it fits no known pattern").await,
                (_, Some(cause)) => {
                    self.advance(incident, Escalated, format!("there is no safe fix for {cause}")).await
                }
            };
        };
        let plan = format!("{fix}, with a blast radius of {reached}");
        let gates: Vec<_> = self.gates(incident).await?.iter().map(ToString::to_string).collect();
        match autonomy {
            Autonomy::Observe | Autonomy::Suggest => self.advance(incident, Suggested, plan).await,
            _ if !gates.is_empty() => self.ask(incident, &gates.join(", and ")).await,
            _ if incident.story.proposed_by.is_some() => self.ask(incident, "a proposal needs a person's word").await,
            // The queue of maintenance asks for its own approvals.
            Autonomy::ActWithApproval if fix != Fix::Maintain => self.ask(incident, "autonomy act_with_approval").await,
            _ => self.advance(incident, Repairing, plan).await,
        }
    }

    /// Asks for an approval, or follows the one that it has asked for.
    async fn ask(&self, incident: &mut Incident, reason: &str) -> Result<()> {
        let (story, now) = (&incident.story, Utc::now());
        let Some(fix) = &story.fix else { return self.advance(incident, Escalated, "it has no fix").await };
        let asked = match story.approval_id.filter(|_| incident.status == AwaitingApproval) {
            Some(id) => self.store().approval(id, now).await?,
            None => None,
        };
        if asked.as_ref().is_some_and(|approval| approval.status == ApprovalStatus::Pending) {
            return Ok(());
        }
        let tables: Vec<_> = story.targets().iter().map(|parts| parts.join(".")).collect();
        let requester = story.proposed_by.as_deref().unwrap_or(REQUESTER);
        let found = story.findings.iter().map(|finding| finding.detail.as_str());
        let plan: Vec<_> = found.chain(story.evidence.iter().map(String::as_str)).collect();
        let request = ApprovalRequest {
            user_name: requester.into(),
            group_name: REQUESTER.into(),
            command: "FIX".into(),
            sql: format!("CALL system.apply_fix({})", incident.id),
            reason: reason.into(),
            effect: format!("{fix}: {}, with a blast radius of {}", tables.join(", "), story.blast_radius.len()),
            plan: Some(plan.join("\n")),
            tables,
            ..ApprovalRequest::default()
        };
        let commits = story.findings.iter().filter(|it| it.commit.is_some() && *fix == Fix::Rollback).count();
        let subject = format!("{REQUESTER} {} {fix:?} {commits} {requester} {}", incident.id, request.tables.join(" "));
        let (only, times) = (asked.as_ref().map(|it| it.id), (now, now + (self.runner.setup.approval_time)()));
        let claimed = self.store().claim_approval(subject.as_bytes(), only, &request, times).await?;
        let Some(approval) = claimed.or(asked) else {
            return self.advance(incident, Escalated, "too many approvals are waiting to ask for another").await;
        };
        let (id, by) = (approval.id, approval.decided_by.clone());
        incident.story.approval_id = Some(id);
        let step = match approval.status {
            ApprovalStatus::Pending => {
                Step::new(AwaitingApproval, format!("approval {id} is needed to {}: {reason}", request.effect))
            }
            ApprovalStatus::Used => {
                incident.story.ordered_by.clone_from(&by);
                Step { actor: by, ..Step::new(Repairing, format!("approval {id} was given")) }
            }
            ApprovalStatus::Denied => Step { actor: by, ..Step::new(Escalated, format!("approval {id} was denied")) },
            ApprovalStatus::Approved | ApprovalStatus::Expired => {
                Step::new(Escalated, format!("approval {id} has expired"))
            }
        };
        self.record(incident, step).await.map(drop)
    }

    async fn hold_suspects(&self, incident: &Incident) -> Vec<Hold> {
        let mut holds = Vec::new();
        for finding in &incident.story.findings {
            if let (Some(commit), Some((parts, _))) = (&finding.commit, &finding.table)
                && let Ok(table) = self.runner.lake.table(&parts.into()).await
            {
                holds.extend(commit.before.into_iter().chain([commit.after]).map(|id| table.hold_snapshot(id)));
            }
        }
        holds
    }
}
