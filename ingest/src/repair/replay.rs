//! Each quarantined record is tried once under each set of rules. It leaves in the commit that adds its row.

use std::collections::HashMap;
use std::sync::Arc;

use futures::TryStreamExt;
use icepilot_lake::{LiveFile, Scan, Table};

use super::{ACTOR, BYTES_AT_ONCE};
use crate::Gate;
use crate::gate::{Columns, Entry, Kind, Rules, Submission, Verdict};

/// In one look, beside those that move.
const MOST_TRIED: usize = 100_000;

#[derive(Default)]
pub struct Progress {
    rules: Option<Arc<Rules>>,
    /// For each of the quarantine's files, the position that is to be tried next.
    next: HashMap<String, i64>,
}

impl Gate {
    pub(super) async fn replay(self: &Arc<Self>, most: usize) -> anyhow::Result<()> {
        let (mut progress, rules) = (self.watch.progress.lock().await, self.rules());
        if !progress.rules.as_ref().is_some_and(|last| Arc::ptr_eq(last, &rules)) {
            *progress = Progress { rules: Some(rules), next: HashMap::new() };
        }
        let table = self.services.lake.table(&self.contract.quarantine()).await?.with_metadata_columns();
        let start =
            |file: &Arc<LiveFile>| (file.location().into(), progress.next.get(file.location()).copied().unwrap_or(0));
        let mut next: HashMap<String, i64> = table.data_files().iter().map(start).collect();
        for _ in 0..MOST_TRIED.div_ceil(most) {
            let (entries, gate) = (take(&table, &mut next, most).await?, self.clone());
            if entries.is_empty() {
                break;
            }
            let parts = tokio::task::spawn_blocking(move || gate.judge(entries)).await??;
            // One that is held may be in the table too, if another replica let it in at the same moment.
            let may_move = |(entry, verdict): &(Entry, Verdict)| {
                matches!(verdict, Verdict::Held { .. }) || entry.was.as_deref() != verdict.refusal()
            };
            if parts.iter().flat_map(|part| &part.records).any(may_move) {
                self.submit(Submission { parts, user: ACTOR.into(), offsets: None }).await?;
                break;
            }
        }
        progress.next = next;
        Ok(())
    }
}

/// The oldest first, so that of two with one key the earlier wins.
async fn take(table: &Arc<Table>, next: &mut HashMap<String, i64>, most: usize) -> anyhow::Result<Vec<Entry>> {
    let own = Columns::named(table, &["received_at", "source", "kind", "reason", "drift", "raw"])?;
    let (projection, mut entries) = ([own, Columns::of_place(table).into()].concat(), Vec::new());
    let mut bytes = 0;
    for file in table.data_files() {
        let Some(next) = next.get_mut(file.location()).filter(|next| **next < file.rows() as i64) else { continue };
        let mut batches = Scan::of_files(table, vec![file.clone()])?.newest_first(Some(projection.clone()))?;
        while let Some(batch) = batches.try_next().await? {
            let columns = Columns(&batch);
            for row in 0..batch.num_rows() {
                let position = columns.place(row).1;
                if entries.len() == most || bytes >= BYTES_AT_ONCE {
                    return Ok(entries);
                } else if position >= *next {
                    // A conflict stays, or it would take the place of a row that somebody has deleted.
                    let was = Some(columns.refusal(row)).filter(|was| was.kind != Kind::Conflict);
                    entries.extend(was.map(|was| columns.entry(row).replayed(was)).inspect(|it| bytes += it.weight()));
                    *next = position + 1;
                }
            }
        }
        *next = i64::MAX;
    }
    Ok(entries)
}
