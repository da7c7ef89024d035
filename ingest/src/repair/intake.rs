//! What the sentinel has the gate do.

use std::sync::Arc;

use anyhow::{Context, ensure};
use async_trait::async_trait;
use chrono::{DateTime, Utc};
use icepilot_maintenance::{Autonomy, Intake};
use icepilot_store::{Cause, PatchStatus, Symptom};

use crate::gate::Tables;
use crate::{Gate, Gates, Patch};

#[async_trait]
impl Intake for Gates {
    fn allowance(&self, contract: &str, causes: &[Cause]) -> Autonomy {
        self.get(contract).map_or(Autonomy::Observe, |gate| gate.contract.allowance(causes))
    }

    async fn promote(&self, patch_id: i64) -> Result<DateTime<Utc>, String> {
        let promote = async {
            let (gate, patch) = self.patch(patch_id).await?;
            gate.promote(patch).await
        };
        promote.await.map_err(|error| error.to_string())
    }

    async fn take_back(&self, patch_id: i64) -> Result<u64, String> {
        let take_back = async {
            let (gate, patch) = self.patch(patch_id).await?;
            // As a task, as no commit may be cancelled.
            self.services.runtime.spawn(async move { gate.undo(patch).await }).await?
        };
        take_back.await.map_err(|error| error.to_string())
    }

    async fn has_cleared(&self, symptom: &Symptom) -> Result<bool, String> {
        let (Symptom::Drift { contract, .. } | Symptom::Quarantine { contract }) = symptom else { return Ok(false) };
        let Some(gate) = self.get(contract) else { return Ok(false) };
        let survey = gate.survey().await.map_err(|error| error.to_string())?;
        Ok(match symptom {
            Symptom::Drift { signature, .. } => {
                survey.groups.iter().flat_map(|it| &it.drift).all(|it| it.signature() != *signature)
            }
            _ => survey.groups.is_empty() || gate.watch.breach(&gate.contract).is_none(),
        })
    }
}

impl Gates {
    async fn patch(&self, id: i64) -> anyhow::Result<(Arc<Gate>, Patch)> {
        let patch: Patch = self.services.store.patch(id).await?.with_context(|| format!("there is no patch {id}"))?;
        let gate =
            self.get(&patch.contract).with_context(|| format!("there is no contract {} any more", patch.contract))?;
        gate.open().await.map(|()| (gate, patch))
    }
}

impl Gate {
    /// Records and rules may have changed since it was drafted, so it is tried again.
    async fn promote(&self, mut patch: Patch) -> anyhow::Result<DateTime<Utc>> {
        if let (PatchStatus::Active, Some(until)) = (patch.status, patch.undo_until) {
            return Ok(until);
        }
        ensure!(patch.status != PatchStatus::Undone, "it has been undone");
        // Or the loop could empty the record of repairs, knowing nothing of this patch.
        let _turn = self.watch.wait_for_turn().await;
        self.refresh().await?;
        let (rules, plan) = (self.rules(), &mut patch.body);
        plan.shadow = self.try_out(rules.clone(), plan.operations.clone(), plan.drift.clone()).await?.shadow;
        let (now, passed) = (Utc::now(), plan.shadow.passed());
        if passed {
            // Before it is in force, since a column that can't be added would shut the gate.
            Tables::ensure(&self.services.lake, &rules.trying(&plan.operations)).await?;
            (patch.promoted_at, patch.undo_until) = (Some(now), Some(now + self.contract.undo_window));
        }
        patch.status = if passed { PatchStatus::Active } else { PatchStatus::Failed };
        self.services.store.update_patch(&patch).await?;
        self.refresh().await?;
        patch.undo_until.with_context(|| patch.body.shadow.to_string())
    }

    async fn undo(&self, patch: Patch) -> anyhow::Result<u64> {
        // Or the loop would take the rows back first, and they would not be counted.
        let _turn = self.watch.wait_for_turn().await;
        self.services.store.update_patch(&Patch { status: PatchStatus::Undone, ..patch }).await?;
        self.take_back(&self.refresh().await?).await
    }
}
