//! The servers that share the store, and what they tell each other. The store knows nothing of what that means.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::database::{Row, insert_rows, sql, to_json, values};
use crate::{Holder, Store, StoreError};

const KEPT_MESSAGES: i64 = 10_000;

#[derive(Clone, Debug)]
pub struct Member<Card> {
    /// It is another after each time that the replica was dropped.
    pub id: i64,
    pub holder: Holder,
    /// How often it has renewed its membership. Clocks differ, so the others watch this for a change.
    pub beat: i64,
    /// `None` if it is of another version, and doesn't read.
    pub card: Option<Card>,
}

impl Store {
    /// Joins, or renews. Returns all the members, the oldest first.
    pub async fn renew_membership<Card: Serialize + DeserializeOwned>(
        &self,
        Holder(holder): &Holder,
        card: &Card,
    ) -> Result<Vec<Member<Card>>, StoreError> {
        // Without the lock, which a replica that has frozen may hold.
        let renew = sql!(
            "INSERT INTO replicas (holder, beat, card) VALUES ($1, 0, $2)
             ON CONFLICT (holder) DO UPDATE SET beat = replicas.beat + 1, card = $2 RETURNING id",
            holder,
            to_json(card)?
        );
        renew.value::<i64>(self).await?;
        let member = |row: &Row| {
            let (id, holder, beat) = (row.get("id")?, Holder(row.get("holder")?), row.get("beat")?);
            Ok(Member { id, holder, beat, card: row.json("card").ok() })
        };
        Ok(sql!("SELECT * FROM replicas ORDER BY id").all(self, member).await?)
    }

    /// It changes with each renewal of any member, and is zero without members.
    pub async fn beats(&self) -> Result<i64, StoreError> {
        Ok(sql!("SELECT CAST(coalesce(sum(beat + 1), 0) AS bigint) FROM replicas").value(self).await?)
    }

    /// For a server that is gone: its leases are freed, and its statements abandoned, so that none of its work can
    /// commit any more. Given `last_beat`, it does nothing to one that has renewed since.
    pub async fn retire(&self, Holder(holder): &Holder, last_beat: Option<i64>) -> Result<(), StoreError> {
        let mut transaction = self.begin_write().await?;
        let drop = sql!("DELETE FROM replicas WHERE holder = $1 AND ($2 IS NULL OR beat = $2)", holder, last_beat);
        if drop.run(&mut transaction).await? > 0 || last_beat.is_none() {
            sql!("DELETE FROM leases WHERE holder = $1", holder).run(&mut transaction).await?;
            sql!("UPDATE intents SET is_abandoned = true WHERE holder = $1", holder).run(&mut transaction).await?;
        }
        Ok(transaction.commit().await?)
    }

    pub async fn send(&self, Holder(sender): &Holder, messages: &[impl Serialize + Sync]) -> Result<(), StoreError> {
        let rows =
            messages.iter().map(|message| Ok(values![sender, to_json(message)?])).collect::<sqlx::Result<_>>()?;
        let mut transaction = self.begin_write().await?;
        insert_rows(&mut transaction, "messages (sender, body)", rows).await?;
        let purge = sql!("DELETE FROM messages WHERE id <= (SELECT max(id) FROM messages) - $1", KEPT_MESSAGES);
        purge.run(&mut transaction).await?;
        Ok(transaction.commit().await?)
    }

    pub async fn last_message_id(&self) -> Result<i64, StoreError> {
        Ok(sql!("SELECT coalesce(max(id), 0) FROM messages").value(self).await?)
    }

    /// Those of other replicas, in order and with their ids. One that doesn't read is `None`.
    pub async fn messages<Message: DeserializeOwned>(
        &self,
        Holder(reader): &Holder,
        after_id: i64,
    ) -> Result<Vec<(i64, Option<Message>)>, StoreError> {
        let query = sql!("SELECT * FROM messages WHERE id > $1 AND sender <> $2 ORDER BY id", after_id, reader);
        Ok(query.all(self, |row| Ok((row.get("id")?, row.json("body").ok()))).await?)
    }
}
