//! Takes intents from the queue, the most pressing first, and plans each anew.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use chrono::{DateTime, Utc};
use futures::FutureExt;
use icepilot_lake::{LakeError, TableName, Urgency};
use icepilot_store::{Intent, OperationKind};
use tokio_util::sync::CancellationToken;

use super::Healer;
use super::approval::Consent;
use super::needs::{Needs, Occasion};
use super::schedule::backoff;
use crate::procedures::MAX_ATTEMPTS;
use crate::runner::{Attempt, Errand};
use crate::{Autonomy, Control, MaintenanceError, Policy};

/// Another process may have enqueued something, and only the store knows.
pub(super) const LOOK_EVERY: Duration = Duration::from_millis(500);
const OVERDUE: Duration = Duration::from_secs(600);
pub(super) const LONGEST_QUIET: Duration = Duration::from_secs(300);

/// What becomes of an intent.
enum Fate {
    Settled,
    /// Nothing went wrong.
    Waits(Duration),
    SetBack(Duration),
}

impl Healer {
    /// Takes the first of the `chosen` intents that is due, and says whether there was one. Not safe to cancel.
    pub async fn work(
        &self,
        chosen: impl Fn(&Intent) -> bool,
        stop: &CancellationToken,
    ) -> Result<bool, MaintenanceError> {
        let (store, now) = (&self.runner.store, Utc::now());
        let mut due = store.intents().await?;
        due.retain(|intent| chosen(intent) && intent.not_before <= now && self.is_in_window(intent, now));
        let Some(mut intent) = most_pressing(self.without_pending_approvals(due).await?, now) else { return Ok(false) };
        // Not even a panic over one table's files ends the loop.
        let fate = AssertUnwindSafe(self.pursue(&mut intent, stop)).catch_unwind().await;
        match fate.unwrap_or(Fate::SetBack(LONGEST_QUIET)) {
            // It stays as it is, for the next start.
            _ if stop.is_cancelled() => {}
            Fate::Settled => {
                self.notes.lock().remove(&intent.id);
                store.settle_intent(&intent).await?
            }
            Fate::Waits(wait) => store.postpone_intent(&intent.postponed(Utc::now() + wait)).await?,
            Fate::SetBack(first_wait) => {
                let wait = backoff(first_wait, intent.attempts).mul_f64(rand::random_range(0.5..=1.0));
                intent.attempts = intent.attempts.saturating_add(1);
                store.postpone_intent(&intent.postponed(Utc::now() + wait)).await?;
            }
        }
        Ok(true)
    }

    pub(super) async fn keep_working(&self, catalog: &str, shutdown: &CancellationToken) {
        let mut enqueued = self.enqueued.subscribe();
        while !shutdown.is_cancelled() {
            let is_ours = |intent: &Intent| intent.wish.table[0] == catalog && self.runner.is_ours(&table_of(intent));
            match self.work(is_ours, shutdown).await {
                Ok(true) => continue,
                Ok(false) => {}
                Err(_) if self.runner.store.is_down() => {}
                Err(error) => tracing::warn!(%error, "could not use the queue of maintenance"),
            }
            shutdown.run_until_cancelled(tokio::time::timeout(LOOK_EVERY, enqueued.changed())).await;
        }
    }

    fn is_in_window(&self, intent: &Intent, now: DateTime<Utc>) -> bool {
        !is_optional(intent) || self.runner.policy(&table_of(intent)).window.is_none_or(|window| window.is_open(now))
    }

    async fn pursue(&self, intent: &mut Intent, stop: &CancellationToken) -> Fate {
        let (name, requested_by) = (table_of(intent), intent.wish.requested_by.clone());
        let mut control = Control::default();
        (control.stop, control.gives_way) =
            (stop.child_token(), is_optional(intent).then(|| self.runner.setup.is_busy.clone()));
        let (kind, policy) = (intent.wish.kind, self.runner.policy(&name));
        let errand = || Errand { table: &name, kind, requested_by: requested_by.as_deref(), control: control.clone() };
        let error = match self.attempt(intent, errand(), policy).await {
            Ok(fate) => return fate,
            Err(MaintenanceError::Interrupted) => return Fate::Waits(LOOK_EVERY),
            Err(MaintenanceError::Lake(LakeError::NoSuchTable(_))) if requested_by.is_none() => return Fate::Settled,
            Err(error) => error,
        };
        if let Err(unrecorded) = self.runner.record_refusal(&errand(), &error).await {
            tracing::warn!(table = %name, %error, %unrecorded, "could not plan an operation, nor record that");
        }
        let is_final =
            requested_by.is_some() || (kind == OperationKind::Orphans && matches!(error, MaintenanceError::Unsafe(_)));
        if is_final { Fate::Settled } else { Fate::SetBack(policy.check_every) }
    }

    async fn attempt(&self, intent: &mut Intent, errand: Errand<'_>, policy: Policy) -> Result<Fate, MaintenanceError> {
        let (kind, is_requested, control) = (errand.kind, errand.requested_by.is_some(), errand.control.clone());
        let table = control.unless_stopped(self.runner.latest(errand.table)).await?;
        let occasion = if is_requested { Occasion::Request } else { Occasion::Run(intent.attempts) };
        let plan = |table| async move { Needs::of(&self.runner, table, occasion).await?.job(kind).await }.boxed();
        let rewrites = matches!(kind, OperationKind::Compact | OperationKind::PositionDeletes);
        if rewrites && !is_requested && self.is_being_edited(&table, intent).await? {
            return Ok(Fate::Waits((policy.check_every.min(LONGEST_QUIET) / 4).max(LOOK_EVERY)));
        }
        match policy.autonomy(kind) {
            _ if is_requested => {}
            Autonomy::Observe | Autonomy::Suggest => return Ok(Fate::Settled),
            Autonomy::ActWithApproval => {
                match self.consent(intent, &table, control.unless_stopped(plan(table.clone()))).await? {
                    Consent::Given => {}
                    Consent::Needless => return Ok(Fate::Settled),
                    Consent::AskAgainIn(wait) => return Ok(Fate::Waits(wait)),
                }
            }
            Autonomy::ActAndReport | Autonomy::Autonomous => {}
        }
        let resources = async { Some(rewrites.then(|| self.rewriting.lock())?.await) };
        let _resources = control.stop.run_until_cancelled(resources).await;
        let attempt = tokio::select! {
            attempt = self.runner.attempt(errand, plan) => attempt?,
            never = self.stop_for_erasure(intent, &control.stop), if rewrites && is_optional(intent) => match never {},
        };
        if let Attempt::Recorded(Err(error)) = &attempt
            && !matches!(error, MaintenanceError::Conflict(_) | MaintenanceError::Interrupted)
        {
            // Whoever approved it should hear of the failure before it is tried again.
            intent.approval_id = None;
        }
        Ok(match attempt {
            Attempt::Needless | Attempt::Recorded(Ok(_)) => Fate::Settled,
            Attempt::Blocked => Fate::Waits(LOOK_EVERY),
            Attempt::Recorded(Err(MaintenanceError::Conflict(_)))
                if !is_requested || intent.attempts + 1 < MAX_ATTEMPTS =>
            {
                Fate::SetBack(Duration::ZERO)
            }
            Attempt::Recorded(Err(MaintenanceError::Interrupted)) => Fate::Waits(LOOK_EVERY),
            Attempt::Recorded(Err(_)) if is_requested => Fate::Settled,
            Attempt::Recorded(Err(_)) => Fate::SetBack(policy.check_every.saturating_mul(2)),
        })
    }
}

/// By priority, then what a person asked for or has waited long, then by the best score that its table has, and for
/// one table in the order of the sequence.
fn most_pressing(intents: Vec<Intent>, now: DateTime<Utc>) -> Option<Intent> {
    let mut best_scores = HashMap::new();
    for Intent { wish, .. } in &intents {
        let best: &mut f64 = best_scores.entry(wish.table.clone()).or_default();
        *best = best.max(wish.score);
    }
    let rank = |Intent { wish, not_before, .. }: &Intent| {
        (wish.priority, wish.requested_by.is_some(), *not_before + OVERDUE < now, best_scores[&wish.table])
    };
    let place = |Intent { wish, id, .. }: &Intent| (wish.kind, *id);
    intents
        .into_iter()
        .min_by(|a, b| rank(b).partial_cmp(&rank(a)).unwrap_or(std::cmp::Ordering::Equal).then(place(a).cmp(&place(b))))
}

fn is_optional(intent: &Intent) -> bool {
    intent.wish.requested_by.is_none() && intent.wish.priority == Urgency::Optimization as u8
}

pub(super) fn table_of(intent: &Intent) -> TableName {
    (&intent.wish.table).into()
}
