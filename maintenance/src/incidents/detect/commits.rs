//! Bad commits: null spikes, and loads of the wrong size.

use std::collections::HashSet;
use std::sync::Arc;

use icepilot_lake::{Load, Replay, Span, Table, Tally};
use icepilot_store::{Cause, Direction, Finding, Fix, IncidentStatus, Story, Suspect, Symptom};

use super::baseline;
use crate::incidents::correlate::{Kin, Raised};
use crate::incidents::{Result, Sentinel, finding};

const BASELINE_COMMITS: usize = 12;
/// With fewer of its kind in the baseline, a commit is somebody's own doing and no pipeline's.
const USUAL_COMMITS: usize = 3;

impl Sentinel {
    pub(super) async fn check_commit(&self, table: &Arc<Table>, load: &Load, looks_upstream: bool) -> Result<Raised> {
        let incidents = self.store().incidents_on(&table.name().to_string()).await?;
        // What a person has dismissed is the new normal.
        let standing = incidents.iter().filter(|it| it.status != IncidentStatus::Dismissed);
        let bad: HashSet<_> =
            standing.flat_map(|it| &it.story.findings).filter_map(|it| Some(it.commit.as_ref()?.after)).collect();
        let earlier = table.loads().skip_while(|other| other.span != load.span).skip(1);
        let earlier: Vec<_> = earlier.filter(|other| !bad.contains(&other.span.after)).take(BASELINE_COMMITS).collect();
        if earlier.len() < baseline::LEAST_COMMITS || bad.contains(&load.span.after) {
            return Ok(Raised::Done);
        }
        let (Some(tally), mut tallies) = (self.tally(table, load.span).await?, Vec::new()) else {
            return Ok(Raised::Done);
        };
        for other in &earlier {
            tallies.extend(self.tally(table, other.span).await?);
        }
        let usual: Vec<&Tally> = tallies.iter().map(Arc::as_ref).collect();
        let columns: Vec<_> = table.columns().iter().map(|column| (column.field_id, column.name.as_str())).collect();
        let Some((symptom, detail)) = baseline::judge(&tally, &usual, &columns) else { return Ok(Raised::Done) };
        // A batch of the gate is as large as what happened to be waiting.
        if load.is_gated && symptom != Symptom::NullSpike {
            return Ok(Raised::Done);
        }
        // A few rows that somebody adds by hand are no load that has fallen short.
        if symptom == Symptom::VolumeDrop && earlier.iter().all(|other| other.writer != load.writer) {
            return Ok(Raised::Done);
        }

        let upstream = self.related(table.name(), Direction::Upstream).await?;
        // Their commits came first, but may not have been seen yet.
        for source in upstream.iter().rev().filter(|_| looks_upstream) {
            crate::incidents::isolated("check a table upstream", Box::pin(self.check_history(source, false))).await;
        }
        let commit = Suspect {
            before: load.span.before,
            after: load.span.after,
            writer: load.run_id.iter().fold(load.writer.clone(), |writer, id| format!("{writer} in {id}")),
            may_be_meant: load.is_merge
                || load.is_gated
                || tally.added_rows == 0
                || baseline::peers(&tally, &usual).len() < USUAL_COMMITS,
        };
        let mut story = Story {
            evidence: vec![
                format!(
                    "the first bad snapshot is {}, an {} by {} at {}",
                    commit.after,
                    kind_of(&tally),
                    commit.writer,
                    load.at
                ),
                format!("the last good one is {}", commit.before.map_or("none".into(), |id| id.to_string())),
            ],
            findings: vec![Finding { commit: Some(commit), ..finding(table, symptom.clone(), detail) }],
            ..Story::default()
        };
        let schema_before = earlier[0].schema_id.filter(|id| Some(*id) != load.schema_id);
        let evolution = schema_before.map(|id| table.evolution_since((id, table.form().1))).unwrap_or_default();
        story.evidence.extend(evolution.iter().map(|step| format!("just before it, {step}")));
        (story.cause, story.fix) = match symptom {
            // The values have most likely gone to another column, and the writer will go on so.
            Symptom::NullSpike if !evolution.is_empty() => (Some(Cause::SchemaDrift), None),
            Symptom::NullSpike => (Some(Cause::NullBatch), Some(Fix::Rollback)),
            Symptom::RowsLost { .. } if tally.added_rows == 0 => (Some(Cause::MassDelete), Some(Fix::Rollback)),
            Symptom::RowsLost { .. } => (Some(Cause::PartialOverwrite), Some(Fix::Rollback)),
            // Its rows may be right, and all that there were. Only a failed job says otherwise.
            Symptom::VolumeDrop => (None, None),
            _ => match duplication(table, load.span, earlier[0].span).await {
                Some(evidence) => {
                    story.evidence.push(evidence);
                    (Some(Cause::DuplicatedRows), Some(Fix::Rollback))
                }
                None => (None, None),
            },
        };
        self.raise(story, Kin::among(&upstream)).await
    }

    pub(in crate::incidents) async fn tally(&self, table: &Table, span: Span) -> Result<Option<Arc<Tally>>> {
        let key = (table.uuid(), span);
        if let Some(known) = self.tallies.get(&key) {
            return Ok(known);
        }
        let tally = table.tally(span).await?.map(Arc::new);
        self.tallies.insert(key, tally.clone());
        Ok(tally)
    }
}

fn kind_of(tally: &Tally) -> &'static str {
    match tally.method {
        icepilot_lake::Method::Append => "append",
        icepilot_lake::Method::Overwrite => "overwrite",
        icepilot_lake::Method::Delta => "edit",
    }
}

/// The evidence, if at least half of a load's rows are copies of its others, and the load before had next to none.
/// It reads both, and says nothing of one that is too large to compare.
async fn duplication(table: &Table, load: Span, previous: Span) -> Option<String> {
    let count =
        async |span: Span| Replay::between(table, span.before, Some(span.after)).await.ok()?.distinct_rows().await.ok();
    let (rows, distinct) = count(load).await.filter(|(rows, distinct)| *rows >= 2 * distinct)?;
    count(previous).await.filter(|(rows, distinct)| 10 * distinct >= 9 * rows)?;
    Some(format!("its {rows} rows are copies of {distinct}"))
}
