//! Taking back a patch's rows. Each that it let in has its raw bytes on record until the undo window ends.

use std::collections::{HashMap, HashSet};

use anyhow::bail;
use chrono::{TimeDelta, Utc};
use futures::TryStreamExt;
use icepilot_lake::{Change, Commit, Scan, back_off};
use icepilot_store::{Event, EventKind, Incident, IncidentStatus, PatchStatus};

use super::{ACTOR, BYTES_AT_ONCE};
use crate::drift::{Drift, Sign};
use crate::gate::{Columns, Entry, Kind, Ledger, Moves, Refusal, Rules, Tables, deletion, digest_of, quarantined};
use crate::json::Json;
use crate::schema::Shape;
use crate::{Gate, Patch};

const MAX_RACES: u32 = 30;

struct Repaired {
    entry: Entry,
    refusal: Refusal,
    key: Json<'static>,
    digest: String,
    place: (String, i64),
}

impl Gate {
    /// Of every patch that is undone. Returns how many rows went back to the quarantine. Not safe to cancel.
    pub(super) async fn take_back(&self, promoted: &[Patch]) -> anyhow::Result<u64> {
        let (mut returned, mut races) = (0, 0);
        while races < MAX_RACES {
            let mut ledger = self.ledger.lock().await;
            let tables = Tables::ensure(&self.services.lake, &self.rules()).await?;
            let records = undone(&tables, promoted).await?;
            if records.is_empty() {
                *self.watch.survey.lock().await = None;
                return Ok(returned);
            }
            let (moves, rows) = self.plan_return(&mut ledger, &tables, (&records, promoted)).await?;
            let event =
                Event::new(EventKind::Write, format!("{rows} rows of an undone patch go back to the quarantine"));
            match self.commit(&tables, moves, vec![event.by(ACTOR).on([tables.main.name()])]).await? {
                Some(_) => returned += rows,
                None => {
                    races += 1;
                    back_off(2).await
                }
            }
        }
        bail!("other writers keep changing {}", self.contract.table)
    }

    /// Another replica may have used a patch for a moment after it was undone. Past every window, the record is emptied.
    pub(super) async fn tidy_repairs(&self, promoted: &[Patch]) -> anyhow::Result<()> {
        let found = self.services.lake.tables(&[self.contract.repaired()]).await?.into_values().next();
        let Some(table) = found.filter(|table| !table.data_files().is_empty()) else { return Ok(()) };
        if self.watch.is_lately_undone(promoted.iter().filter(|patch| patch.status == PatchStatus::Undone).count()) {
            self.take_back(promoted).await?;
        } else if promoted.iter().all(|patch| patch.undo_until < Some(Utc::now() - TimeDelta::seconds(5))) {
            // The seconds are for an undo that was ordered at the last moment.
            let is_undoing = |it: &Incident| it.status == IncidentStatus::Undoing;
            if !self.services.store.incidents_on(&self.contract.table.to_string()).await?.iter().any(is_undoing) {
                let event = Event::new(EventKind::Write, "emptied, as no patch can be undone any more");
                self.services.store.audit(&[event.by(ACTOR).on([table.name()])]).await?;
                if let Commit::Unknown(cause) =
                    self.services.lake.commit(&[Change::truncate(&table).verified(true)]).await
                {
                    bail!("could not empty {}: {cause}", table.name());
                }
            }
        }
        Ok(())
    }

    /// A row that somebody has deleted stays gone, and one that has other values by now stays as it is.
    async fn plan_return(
        &self,
        ledger: &mut Ledger,
        tables: &Tables,
        (records, promoted): (&[Repaired], &[Patch]),
    ) -> anyhow::Result<(Moves, u64)> {
        let fields = self.contract.shape.fields().iter().filter(|field| self.contract.key.contains(&field.name));
        let shape = Shape::Struct(fields.cloned().collect());
        let wanted = shape.rows(records.iter().map(|record| &record.key))?;
        let found = ledger.places(&tables.main, &self.contract.key, wanted).await?;
        let held = ledger
            .in_quarantine(&tables.quarantine, Vec::from_iter(records.iter().map(|it| &it.entry)).into_iter())
            .await?;

        let whole = Rules::new(self.contract.clone(), promoted.iter().map(Into::into).collect()).shape;
        let mut there = HashMap::new();
        for rows in &found {
            let digests = whole.records(rows.clone()).into_iter().map(|row| digest_of(&row));
            there.extend(digests.enumerate().map(|(row, digest)| (digest, Columns(rows).place(row))));
        }
        let held: HashSet<_> =
            held.iter().flat_map(|it| (0..it.num_rows()).map(|row| Columns(it).text("id", row))).collect();
        let taken = Vec::from_iter(records.iter().filter_map(|record| Some((record, there.remove(&record.digest)?))));
        let returning =
            taken.iter().filter(|(it, _)| !held.contains(it.entry.id())).map(|(it, _)| (&it.entry, &it.refusal));
        let (returning, rows) = (Vec::from_iter(returning), taken.len() as u64);
        let moves = Moves {
            main: vec![deletion(taken.iter().map(|(_, place)| *place))],
            quarantine: vec![quarantined(&tables.quarantine, &returning)?],
            repaired: vec![deletion(records.iter().map(|it| (&*it.place.0, it.place.1)))],
            ..Moves::default()
        };
        Ok((moves, rows))
    }
}

async fn undone(tables: &Tables, promoted: &[Patch]) -> anyhow::Result<Vec<Repaired>> {
    let Some(table) = &tables.repaired else { return Ok(Vec::new()) };
    let (table, mut records, mut bytes) = (table.with_metadata_columns(), Vec::<Repaired>::new(), 0);
    let own = Columns::named(&table, &["received_at", "source", "patches", "key", "drift", "digest", "raw"])?;
    let mut batches =
        Scan::plan(&table, None, &[])?.newest_first(Some([own, Columns::of_place(&table).into()].concat()))?;
    while let Some(batch) = batches.try_next().await? {
        let columns = Columns(&batch);
        for row in 0..batch.num_rows() {
            let used =
                promoted.iter().filter(|it| columns.text("patches", row).split(',').any(|id| id.parse() == Ok(it.id)));
            if used.clone().any(|patch| patch.status == PatchStatus::Undone) {
                let drift = drift_of(used, Drift::parse(columns.text("drift", row)).unwrap_or_default());
                let (file, position) = columns.place(row);
                records.push(Repaired {
                    entry: columns.entry(row),
                    refusal: Refusal { drift: Some(drift.signature()), ..Refusal::new(Kind::Drift, drift.to_string()) },
                    key: Json::parse(columns.text("key", row).as_bytes()).map_err(anyhow::Error::msg)?.into_owned(),
                    digest: columns.text("digest", row).into(),
                    place: (file.into(), position),
                });
                bytes += records.last().map_or(0, |record| record.entry.weight());
                if bytes >= BYTES_AT_ONCE {
                    return Ok(records);
                }
            }
        }
    }
    Ok(records)
}

/// What a record returns with: the drift that its patches were for, but only the shifts that it had itself.
fn drift_of<'a>(patches: impl Iterator<Item = &'a Patch>, mut own: Drift) -> Drift {
    for (patch, sign) in patches.flat_map(|patch| patch.body.drift.open_signs().map(move |sign| (patch, sign))) {
        let is_its_own = match sign {
            Sign::Shifted(path, by) | Sign::MayHaveShifted(path, by) => {
                patch.status == PatchStatus::Undone && own.0.remove(&Sign::Rescaled(path.clone(), *by))
            }
            _ => true,
        };
        own.0.extend(is_its_own.then(|| sign.clone()));
    }
    own
}
