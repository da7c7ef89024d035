//! Every move of a record is one commit across its contract's tables, so it is never in two of them, or in none.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::bail;
use arrow::array::{ArrayRef, RecordBatch, StringArray};
use futures::stream;
use icepilot_lake::{Change, Command, Commit, Edit, FileLayout, LakeError, Table, Writing, write_edits};
use icepilot_maintenance::Places;
use icepilot_store::{Event, EventKind, StatementKind};

use super::keys::{Encoder, Keys};
use super::{Columns, Entry, Gate, Tables};

/// Whoever holds it may commit.
#[derive(Default)]
pub struct Ledger {
    pub(super) keys: Keys,
    /// Of the quarantine.
    pub(super) ids: Keys,
}

#[derive(Default)]
pub struct Moves {
    pub main: Vec<Edit>,
    pub quarantine: Vec<Edit>,
    pub repaired: Vec<Edit>,
    /// Of the main table.
    pub properties: HashMap<String, String>,
}

/// The files that were written for each of the three, and the snapshots that were made.
#[derive(Default)]
pub struct Landed {
    pub files: [Vec<String>; 3],
    pub snapshots: Vec<i64>,
}

impl Ledger {
    /// Those that are there, with all but their raw bytes.
    pub async fn in_quarantine(
        &mut self,
        quarantine: &Arc<Table>,
        entries: impl Iterator<Item = &Entry> + Send,
    ) -> anyhow::Result<Vec<RecordBatch>> {
        if quarantine.data_files().is_empty() {
            return Ok(Vec::new());
        }
        let ids: ArrayRef = Arc::new(StringArray::from_iter(entries.map(|entry| Some(entry.id()))));
        let table = quarantine.with_metadata_columns();
        let projection =
            [Columns::named(&table, &["id", "kind", "reason", "drift"])?, Columns::of_place(&table).into()];
        let key = Encoder::new(&table, ["id"])?;
        self.ids.find((&table, &key), &[RecordBatch::try_from_iter([("id", ids)])?], projection.concat()).await
    }

    /// The table's rows with the keys of `wanted`, and where they are.
    pub async fn places(
        &mut self,
        table: &Arc<Table>,
        key: &[String],
        wanted: RecordBatch,
    ) -> anyhow::Result<Vec<RecordBatch>> {
        let table = table.with_metadata_columns();
        let [_, last] = Columns::of_place(&table);
        self.keys.find((&table, &Encoder::new(&table, key)?), &[wanted], (0..=last).collect()).await
    }
}

impl Gate {
    /// `None` if another writer came first, so that what was decided must be decided again. Not safe to cancel.
    pub(crate) async fn commit(
        &self,
        tables: &Tables,
        Moves { main, quarantine, repaired, properties }: Moves,
        events: Vec<Event>,
    ) -> anyhow::Result<Option<Landed>> {
        let user = events.first().and_then(|event| event.user_name.clone()).unwrap_or_default();
        let operation_id = uuid::Uuid::new_v4().simple().to_string();
        let (mut places, mut changes, mut landed) = (Places::default(), Vec::new(), Landed::default());
        let all =
            [(Some(&tables.main), main), (Some(&tables.quarantine), quarantine), (tables.repaired.as_ref(), repaired)];
        let stage = async {
            for (at, (table, mut edits)) in all.into_iter().enumerate() {
                edits.retain(|edit| edit.rows() > 0);
                let properties = if at == 0 { properties.clone() } else { HashMap::new() };
                let Some(table) = table.filter(|_| !edits.is_empty() || !properties.is_empty()) else { continue };
                let (command, kind) = match edits.iter().all(|edit| matches!(edit, Edit::Insert { .. })) {
                    true => (Command::Insert, StatementKind::Insert),
                    false => (Command::Update, StatementKind::Update),
                };
                places.append(self.services.procedures.enqueue((table.name(), kind), &user, &operation_id).await?);
                let writing = Writing {
                    operation_id: Some(operation_id.clone()),
                    user: Some(user.clone()),
                    ..Writing::default()
                };
                let edits = stream::iter(edits.into_iter().map(Ok::<_, LakeError>));
                let change = write_edits(&table.writing(writing), command, FileLayout::of(table), edits).await?;
                landed.files[at] = change.written();
                changes.push(change.verified(true).gated_by(&self.contract.name).setting(properties));
            }
            if !changes.is_empty() {
                self.services.store.audit(&events).await?;
                anyhow::ensure!(places.begin_commit().await?, "another replica has taken this one for gone");
            }
            Ok(())
        };
        let outcome = match stage.await {
            Ok(()) if changes.is_empty() => return Ok(Some(landed)),
            Ok(()) => match self.services.lake.commit(&changes).await {
                Commit::Applied(snapshots) => return Ok(Some(Landed { snapshots, ..landed })),
                Commit::Unknown(cause) => bail!("the commit's outcome is unknown: {cause}"),
                Commit::Rejected(conflict) => {
                    let failure = Event::new(EventKind::WriteFailed, "the gate's commit was rejected").by(&user);
                    let _ = self.services.store.audit(&[failure.on([tables.main.name()])]).await;
                    if conflict.is_race() { Ok(None) } else { Err(conflict.into()) }
                }
            },
            Err(error) => Err(error),
        };
        futures::future::join_all(changes.iter().map(Change::discard)).await;
        outcome
    }
}
