//! What becomes of each judged record, given what the tables hold. It is decided anew if another writer comes first.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use anyhow::bail;
use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::row::Rows;
use chrono::Utc;
use icepilot_lake::{Edit, back_off};
use icepilot_store::{Event, EventKind};
use tokio::sync::oneshot;

use super::judge::Repair;
use super::keys::Encoder;
use super::quarantine::repaired_rows;
use super::tables::widen;
use super::{
    Columns, Entry, Gate, GateError, Judged, Kind, Ledger, Moves, Receipt, Refusal, Rules, Tables, Verdict, deletion,
    quarantined,
};
use crate::drift::Drift;

const MAX_ATTEMPTS: u32 = 30;

pub struct Submission {
    pub parts: Vec<Judged>,
    pub user: String,
    /// A property of the table, to be set with the rows.
    pub offsets: Option<(String, String)>,
}

pub(super) type Waiting = (Submission, oneshot::Sender<Result<Receipt, GateError>>);

/// The parts' rows in the table's columns, and after them the table's own that have the same keys.
struct Candidates {
    batches: Vec<RecordBatch>,
    keys: Vec<Rows>,
    whole: Encoder,
    /// Made only for those in which a key repeats.
    values: Vec<OnceCell<Option<Rows>>>,
}

/// A batch of the candidates, and a row of it.
type Spot = (usize, usize);

#[derive(Default)]
struct Decision<'a> {
    /// For each part, which of its rows go in.
    accepted: Vec<Vec<bool>>,
    repairs: Vec<(&'a Entry, &'a Repair)>,
    /// By id: what each record is to be in quarantine for, or `None` if it is to leave.
    fates: BTreeMap<&'a str, Option<(&'a Entry, &'a Refusal)>>,
    receipts: Vec<Receipt>,
}

/// What the quarantine has of the same records, by id.
type Present<'a> = foldhash::HashMap<&'a str, (Refusal, (&'a str, i64))>;

impl Gate {
    /// Returns once its records are committed, which goes on if it is dropped.
    pub(crate) async fn submit(self: &Arc<Self>, submission: Submission) -> Result<Receipt, GateError> {
        let (gate, (sender, receipt)) = (self.clone(), oneshot::channel());
        self.waiting.lock().push((submission, sender));
        self.services.runtime.spawn(async move { gate.take_turn().await });
        receipt.await.unwrap_or_else(|_| Err(GateError::Unavailable("the commit has crashed".into())))
    }

    async fn take_turn(&self) {
        let mut ledger = self.ledger.lock().await;
        let (mut submissions, senders): (Vec<_>, Vec<_>) =
            std::mem::take(&mut *self.waiting.lock()).into_iter().unzip();
        if submissions.is_empty() {
            return;
        }
        let (start, contract) = (Instant::now(), self.contract.name.clone());
        let outcome = self.commit_all(&mut ledger, &mut submissions).await.map_err(GateError::from);
        metrics::histogram!("icepilot_ingest_commit_duration_seconds", "contract" => contract).record(start.elapsed());
        self.note_problem("commits", outcome.as_ref().err().map(GateError::to_string));
        for (at, sender) in senders.into_iter().enumerate() {
            let receipt = outcome.as_ref().map(|receipts| receipts[at]).map_err(Clone::clone);
            receipt.iter().for_each(|receipt| self.watch.count(&self.contract, &submissions[at], *receipt));
            let _ = sender.send(receipt);
        }
    }

    async fn commit_all(&self, ledger: &mut Ledger, submissions: &mut [Submission]) -> anyhow::Result<Vec<Receipt>> {
        let rules = self.rules();
        for part in submissions.iter_mut().flat_map(|it| &mut it.parts).filter(|it| !Arc::ptr_eq(&it.rules, &rules)) {
            // A patch that it was judged by may have been undone.
            *part = self.judge_part(&rules, part.records.drain(..).map(|(entry, _)| entry).collect(), &[])?;
        }
        for attempt in 0..MAX_ATTEMPTS {
            if let Some(receipts) = self.attempt(ledger, &rules, submissions).await? {
                return Ok(receipts);
            }
            back_off(attempt.min(3)).await;
        }
        bail!("other writers keep changing {}", self.contract.table)
    }

    async fn attempt(
        &self,
        ledger: &mut Ledger,
        rules: &Rules,
        submissions: &[Submission],
    ) -> anyhow::Result<Option<Vec<Receipt>>> {
        let tables = Tables::ensure(&self.services.lake, rules).await?;
        let (table, parts) = (&tables.main, Vec::from_iter(submissions.iter().flat_map(|it| &it.parts)));
        let (key, names) =
            (Encoder::new(table, &self.contract.key)?, Vec::from_iter(rules.shape.fields().iter().map(|it| &*it.name)));
        let rows: Vec<_> = parts.iter().map(|part| widen(&part.rows, table.schema())).collect::<Result<_, _>>()?;
        let stored = ledger.keys.find((table, &key), &rows, Columns::named(table, &names)?).await?;
        let entries = Vec::from_iter(parts.iter().flat_map(|part| &part.records).map(|(entry, _)| entry));
        let present = ledger.in_quarantine(&tables.quarantine, entries.into_iter()).await?;

        let candidates = Candidates::new([rows, stored].concat(), &key, Encoder::new(table, names)?)?;
        let (moves, receipts) = plan(rules, &tables, submissions, candidates, &present)?;
        let (added, held) = (inserted(&moves.main), inserted(&moves.quarantine));
        let event = |(submission, receipt): (&Submission, &Receipt)| {
            let Receipt { accepted, quarantined, duplicates } = receipt;
            let detail = format!(
                "ingest by contract {}: {accepted} accepted, {quarantined} quarantined, {duplicates} duplicates",
                self.contract.name
            );
            Event::new(EventKind::Write, detail).by(&submission.user).on([table.name()])
        };
        let events = submissions.iter().zip(&receipts).map(event).collect();
        let Some(landed) = self.commit(&tables, moves, events).await? else { return Ok(None) };
        ledger.keys.note_commit((table, &key), &added, (&landed.files[0], &landed.snapshots))?;
        // A copy of a file holds other ids than those that were added.
        let files = if present.is_empty() { &landed.files[1][..] } else { &[] };
        ledger.ids.note_commit(
            (&tables.quarantine, &Encoder::new(&tables.quarantine, ["id"])?),
            &held,
            (files, &landed.snapshots),
        )?;
        Ok(Some(receipts))
    }
}

fn plan(
    rules: &Rules,
    tables: &Tables,
    submissions: &[Submission],
    candidates: Candidates,
    present: &[RecordBatch],
) -> anyhow::Result<(Moves, Vec<Receipt>)> {
    let spots = present.iter().flat_map(|batch| (0..batch.num_rows()).map(move |row| (Columns(batch), row)));
    let present = Present::from_iter(spots.map(|(it, row)| (it.text("id", row), (it.refusal(row), it.place(row)))));
    let conflict = Refusal::new(Kind::Conflict, "its key is there already, with other values".into());
    let Decision { accepted, mut repairs, mut fates, receipts } = decide(submissions, &candidates, &present, &conflict);

    let mut moves = Moves {
        properties: HashMap::from_iter(submissions.iter().filter_map(|it| it.offsets.clone())),
        ..Moves::default()
    };
    for (rows, accepted) in candidates.batches.iter().zip(accepted) {
        moves
            .main
            .push(Edit::Insert { rows: filter_record_batch(rows, &BooleanArray::from(accepted))?, row_ids: None });
    }
    fates.retain(|id, fate| fate.map(|(_, refusal)| refusal) != present.get(id).map(|(refusal, _)| refusal));
    moves.quarantine.push(deletion(fates.keys().filter_map(|id| Some(present.get(id)?.1))));
    moves.quarantine.push(quarantined(&tables.quarantine, &Vec::from_iter(fates.into_values().flatten()))?);
    let now = Utc::now();
    repairs.retain(|(_, repair)| rules.can_be_undone(&repair.patches, now));
    if let Some(repaired) = &tables.repaired {
        moves.repaired.push(Edit::Insert { rows: widen(&repaired_rows(&repairs)?, repaired.schema())?, row_ids: None });
    }
    Ok((moves, receipts))
}

fn decide<'a>(
    submissions: &'a [Submission],
    candidates: &Candidates,
    present: &'a Present,
    conflict: &'a Refusal,
) -> Decision<'a> {
    let (mut decision, parts) = (Decision::default(), submissions.iter().map(|it| it.parts.len()).sum());
    let mut taken: foldhash::HashMap<&[u8], Spot> = foldhash::HashMap::default();
    taken.reserve(candidates.keys.iter().map(Rows::num_rows).sum());
    for (batch, keys) in candidates.keys.iter().enumerate().skip(parts) {
        taken.extend(keys.iter().enumerate().map(|(row, key)| (key.data(), (batch, row))));
    }
    for submission in submissions {
        let mut receipt = Receipt::default();
        for part in &submission.parts {
            let (batch, mut accepted) = (decision.accepted.len(), vec![false; part.rows.num_rows()]);
            for (entry, verdict) in &part.records {
                let was = present.get(entry.id()).map(|(refusal, _)| refusal);
                let key = |row: usize| candidates.keys[batch].row(row).data();
                let is_same =
                    |row: &usize| taken.get(key(*row)).is_some_and(|other| candidates.are_same((batch, *row), *other));
                let refusal = match verdict {
                    // Somebody has deleted it meanwhile.
                    _ if entry.was.is_some() && was.is_none() => continue,
                    Verdict::Fits { row, .. } | Verdict::Held { row, .. } if is_same(row) => {
                        receipt.duplicates += 1;
                        None
                    }
                    // Alone, a record that was held with others may not look shifted.
                    _ if entry.was.is_none() && was.is_some_and(is_shift) => was,
                    Verdict::Held { refusal, .. } | Verdict::Refused(refusal) => Some(&**refusal),
                    Verdict::Fits { row, .. } if taken.contains_key(key(*row)) => Some(conflict),
                    Verdict::Fits { row, repair } => {
                        taken.insert(key(*row), (batch, *row));
                        decision.repairs.extend(repair.as_deref().map(|repair| (entry, repair)));
                        (accepted[*row], receipt.accepted) = (true, receipt.accepted + 1);
                        None
                    }
                };
                receipt.quarantined += u64::from(refusal.is_some());
                if refusal.is_some() || was.is_some() || decision.fates.contains_key(entry.id()) {
                    decision.fates.insert(entry.id(), refusal.map(|refusal| (entry, refusal)));
                }
            }
            decision.accepted.push(accepted);
        }
        decision.receipts.push(receipt);
    }
    decision
}

fn is_shift(refusal: &Refusal) -> bool {
    refusal.drift.as_deref().and_then(Drift::parse).is_some_and(|drift| drift.shifts().next().is_some())
}

fn inserted(edits: &[Edit]) -> Vec<RecordBatch> {
    edits
        .iter()
        .filter_map(|edit| if let Edit::Insert { rows, .. } = edit { Some(rows.clone()) } else { None })
        .collect()
}

impl Candidates {
    fn new(batches: Vec<RecordBatch>, key: &Encoder, whole: Encoder) -> anyhow::Result<Self> {
        let keys = batches.iter().map(|rows| key.encode(rows)).collect::<Result<_, _>>()?;
        Ok(Self { values: batches.iter().map(|_| OnceCell::new()).collect(), batches, keys, whole })
    }

    fn are_same(&self, one: Spot, other: Spot) -> bool {
        let values = |(batch, row): Spot| {
            self.values[batch]
                .get_or_init(|| self.whole.encode(&self.batches[batch]).ok())
                .as_ref()
                .map(|it| it.row(row))
        };
        values(one).is_some_and(|own| Some(own) == values(other))
    }
}
