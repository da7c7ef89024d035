//! From the quarantine to incidents: each drift gets one, with the patch that would repair it.

use std::sync::Arc;

use anyhow::Context;
use chrono::{TimeDelta, Utc};
use futures::TryStreamExt;
use icepilot_lake::Scan;
use icepilot_maintenance::Sentinel;
use icepilot_store::{Cause, Finding, Fix, Incident, IncidentStatus, PatchStatus, Patching, Story, Symptom};

use super::Group;
use crate::drift::{Diagnosis, Drift, Sample, classify};
use crate::gate::{Columns, Rules, history};
use crate::json::Json;
use crate::{Gate, Operation, Patch, Plan, Shadow, patch};

/// At most so many records, and bytes.
const SAMPLED: (usize, usize) = (5000, 32 << 20);
/// Lets more records of one drift come in, before it is judged by the first.
const SETTLE: TimeDelta = TimeDelta::seconds(1);
/// Fewer records that lack a field are only bad ones, and fewer of any drift may be strays.
const MANY_RECORDS: u64 = 10;
/// With so many incidents open, no more is for a few records, and none is for many.
const MAX_OPEN_INCIDENTS: (usize, usize) = (5, 25);
const DISMISSED_FOR: TimeDelta = TimeDelta::days(1);

impl Gate {
    /// Tries somebody's patch for an incident, and stores it whether or not it passes. The inner error is theirs.
    pub async fn propose(
        &self,
        incident: &Incident,
        operations: Vec<Operation>,
        user: &str,
    ) -> anyhow::Result<Result<Patch, String>> {
        let Some(Symptom::Drift { signature, .. }) = incident.story.findings.first().map(|it| &it.symptom) else {
            return Ok(Err(format!("incident {} is about no drift", incident.id)));
        };
        self.open().await?;
        let (rules, drift) = (self.rules(), Drift::parse(signature).context("the incident's drift can't be read")?);
        if let Err(problem) = patch::check(&operations, &rules.schema) {
            return Ok(Err(problem));
        }
        let plan = self.try_out(rules, operations, drift).await?;
        self.store_patch(plan, Some((incident.id, user))).await.map(Ok)
    }

    pub(super) async fn try_out(
        &self,
        rules: Arc<Rules>,
        operations: Vec<Operation>,
        drift: Drift,
    ) -> anyhow::Result<Plan> {
        let sample = self.sample(&rules, &drift).await?;
        let run = move || Plan {
            shadow: Shadow::run(&rules, &operations, &drift, &sample),
            operations,
            doubts: Vec::new(),
            drift,
        };
        Ok(tokio::task::spawn_blocking(run).await?)
    }

    pub(super) async fn report(&self, sentinel: &Sentinel) -> anyhow::Result<()> {
        let (survey, contract, store) = (self.survey().await?, &self.contract, &self.services.store);
        metrics::gauge!("icepilot_quarantine_records", "contract" => contract.name.clone())
            .set(survey.records() as f64);
        if survey.groups.is_empty() {
            return Ok(());
        }
        let drifts = survey.groups.iter().filter_map(|group| Some((group, group.drift.as_ref()?)));
        let drifts =
            Vec::from_iter(drifts.filter(|(group, drift)| !drift.only_lacks() || group.records >= MANY_RECORDS));
        let mut incidents = store.incidents_on(&contract.table.to_string()).await?;
        incidents.extend(
            store
                .open_incidents()
                .await?
                .into_iter()
                .filter(|it| incidents.iter().all(|own| own.id != it.id))
                .collect::<Vec<_>>(),
        );
        incidents.retain(|incident| incident.story.contract() == Some(&contract.name));
        let is_known = |symptom: &Symptom, group: &Group| {
            let stands = |it: &Incident| it.since > (Utc::now() - DISMISSED_FOR).min(group.last_received_at);
            let mut same = incidents.iter().filter(|it| it.story.findings.iter().any(|own| own.symptom == *symptom));
            same.any(|it| it.status.is_open() || (it.status == IncidentStatus::Dismissed && stands(it)))
        };
        let open = Vec::from_iter(incidents.iter().filter(|incident| incident.status.is_open()).map(|it| it.status));
        // The patch that is on its way may repair the others too.
        let is_busy = open
            .iter()
            .any(|it| matches!(it, IncidentStatus::Detected | IncidentStatus::Repairing | IncidentStatus::Undoing));
        let has_room = |group: &Group| {
            open.len() < if group.records < MANY_RECORDS { MAX_OPEN_INCIDENTS.0 } else { MAX_OPEN_INCIDENTS.1 }
        };
        for (group, drift) in drifts.iter().filter(|(group, _)| !is_busy && has_room(group)) {
            let symptom = Symptom::Drift { contract: contract.name.clone(), signature: drift.signature() };
            if !is_known(&symptom, group) && group.first_received_at < Utc::now() - SETTLE {
                let detail = format!("{} records have drifted from contract {}: {drift}", group.records, contract.name);
                if self.report_drift(sentinel, self.finding(symptom, detail).await?, drift).await? {
                    return Ok(());
                }
            }
        }
        let symptom = Symptom::Quarantine { contract: contract.name.clone() };
        if let Some((bad, all)) = self
            .watch
            .breach(contract)
            .filter(|_| !drifts.iter().any(|(_, it)| it.only_lacks()) && !is_known(&symptom, &survey.groups[0]))
        {
            let detail = format!(
                "{bad} of the last {all} records were quarantined, more than contract {} allows",
                contract.name
            );
            let evidence =
                survey.groups.iter().take(3).map(|it| format!("{} records: {}", it.records, it.reason)).collect();
            let findings = vec![self.finding(symptom, detail).await?];
            sentinel.report(Story { findings, cause: Some(Cause::BadRecords), evidence, ..Story::default() }).await?;
        }
        Ok(())
    }

    /// Says whether its records still drift so. Otherwise they only wait to be replayed.
    async fn report_drift(&self, sentinel: &Sentinel, finding: Finding, drift: &Drift) -> anyhow::Result<bool> {
        let (rules, drift) = (self.rules(), drift.clone());
        let sample = self.sample(&rules, &drift).await?;
        let diagnose = move || {
            let mut first = rules.open_case(sample.records.first()?.clone());
            drift.shifts().for_each(|shift| rules.hold(&mut first, shift));
            rules.refusal(&first)?.drift.filter(|signature| *signature == drift.signature())?;
            let Diagnosis { operations, doubts, mut evidence, gone } = classify(&rules, &drift, &sample);
            evidence.extend(gone.iter().map(|path| format!("no other field stands for {path}")));
            let problem = if gone.is_empty() { patch::check(&operations, &rules.schema).err() } else { None };
            let plan = (gone.is_empty() && problem.is_none()).then(|| Plan {
                shadow: Shadow::run(&rules, &operations, &drift, &sample),
                operations,
                doubts,
                drift,
            });
            evidence.extend(problem);
            Some((Story { cause: (!gone.is_empty()).then_some(Cause::FieldGone), evidence, ..Story::default() }, plan))
        };
        let Some((mut story, plan)) = tokio::task::spawn_blocking(diagnose).await? else { return Ok(false) };
        let mut drafted = None;
        if let Some(mut plan) = plan {
            let earlier: Vec<Patch> = self.services.store.promoted_patches(&self.contract.name).await?;
            let is_redone = |it: &&Patch| {
                it.status == PatchStatus::Undone && it.body.operations.iter().any(|own| plan.operations.contains(own))
            };
            plan.doubts.extend(
                earlier.iter().find(is_redone).map(|it| format!("it does what patch {} did, which was undone", it.id)),
            );
            let patch = drafted.insert(self.store_patch(plan, None).await?);
            story.cause = patch.body.causes().pop();
            story.evidence.push(format!(
                "patch {} would {}, and {}",
                patch.id,
                patch.body.summary(),
                patch.body.shadow
            ));
            story.fix = Self::fix_by(patch);
        }
        sentinel.report(Story { findings: vec![finding.clone()], ..story }).await?;
        let incidents = self.services.store.incidents_on(&self.contract.table.to_string()).await?;
        if let Some((patch, incident)) = drafted.zip(incidents.iter().find(|it| it.story.findings.contains(&finding))) {
            self.services.store.link_patch(patch.id, incident.id).await?;
        }
        Ok(true)
    }

    /// `None` for one that has failed its test.
    pub fn fix_by(Patch { id, body, .. }: &Patch) -> Option<Fix> {
        let patching =
            Patching { id: *id, summary: body.summary(), causes: body.causes(), doubts: body.doubts.clone() };
        body.shadow.passed().then_some(Fix::Patch(patching))
    }

    async fn store_patch(&self, plan: Plan, proposal: Option<(i64, &str)>) -> anyhow::Result<Patch> {
        let patch = Patch {
            id: 0,
            contract: self.contract.name.clone(),
            incident_id: proposal.map(|(id, _)| id),
            status: if plan.shadow.passed() { PatchStatus::Draft } else { PatchStatus::Failed },
            body: plan,
            proposed_by: proposal.map(|(_, user)| user.into()),
            created_at: Utc::now(),
            promoted_at: None,
            undo_until: None,
        };
        Ok(Patch { id: self.services.store.add_patch(&patch).await?, ..patch })
    }

    async fn finding(&self, symptom: Symptom, detail: String) -> anyhow::Result<Finding> {
        let table = self.services.lake.table(&self.contract.table).await?;
        Ok(Finding { table: Some((table.name().parts(), table.uuid())), symptom, commit: None, detail })
    }

    async fn sample(&self, rules: &Rules, drift: &Drift) -> anyhow::Result<Sample> {
        let (lake, signature) = (&self.services.lake, drift.signature());
        let (table, mut records, mut bytes) = (lake.table(&self.contract.quarantine()).await?, Vec::new(), 0);
        let mut batches =
            Scan::plan(&table, None, &[])?.newest_first(Some(Columns::named(&table, &["drift", "raw"])?))?;
        'reading: while let Some(batch) = batches.try_next().await? {
            for row in (0..batch.num_rows()).filter(|row| Columns(&batch).text("drift", *row) == signature) {
                let raw = Columns(&batch).entry(row).raw;
                records.extend(Json::parse(&raw).map(Json::into_owned));
                bytes += raw.len();
                if records.len() >= SAMPLED.0 || bytes >= SAMPLED.1 {
                    break 'reading;
                }
            }
        }
        Ok(Sample { records, history: history(rules, &lake.table(&self.contract.table).await?).await? })
    }
}
