//! What the router has learned. The store keeps each lesson whole, and knows nothing of what is in it.

use chrono::{DateTime, Utc};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::database::{Lock, sql, to_json};
use crate::{Store, StoreError};

impl Store {
    /// By fingerprint, oldest first. One that doesn't read as a `Lesson` is left out, to be learned again.
    pub async fn lessons<Lesson: DeserializeOwned>(&self, engine: &str) -> Result<Vec<(u64, Lesson)>, StoreError> {
        let query = sql!("SELECT fingerprint, lesson FROM lessons WHERE engine = $1 ORDER BY saved_at", engine);
        let lessons = query.all(self, |row| Ok((row.get::<i64>("fingerprint")?, row.get::<String>("lesson")?))).await?;
        let read =
            |(fingerprint, text): (i64, String)| Some((fingerprint.cast_unsigned(), serde_json::from_str(&text).ok()?));
        Ok(lessons.into_iter().filter_map(read).collect())
    }

    /// Adds or replaces `lessons`, and keeps only the `keep` newest of the engine's.
    pub async fn save_lessons(
        &self,
        engine: &str,
        lessons: &[(u64, impl Serialize + Sync)],
        keep: u32,
        now: DateTime<Utc>,
    ) -> Result<(), StoreError> {
        let mut transaction = self.begin_under(Lock::Telemetry).await?;
        for (fingerprint, lesson) in lessons {
            let upsert = sql!(
                "INSERT INTO lessons VALUES ($1, $2, $3, $4)
                 ON CONFLICT (engine, fingerprint) DO UPDATE SET saved_at = $3, lesson = $4",
                engine,
                fingerprint.cast_signed(),
                now,
                to_json(lesson)?
            );
            upsert.run(&mut transaction).await?;
        }
        let purge = sql!(
            "DELETE FROM lessons WHERE engine = $1 AND fingerprint IN
             (SELECT fingerprint FROM lessons WHERE engine = $1 ORDER BY saved_at DESC LIMIT $2 OFFSET $2)",
            engine,
            keep
        );
        purge.run(&mut transaction).await?;
        Ok(transaction.commit().await?)
    }
}

#[cfg(test)]
mod tests {
    use chrono::TimeDelta;

    use super::*;

    #[tokio::test]
    async fn each_engine_keeps_its_newest_lessons() {
        let (_folder, store) = Store::temporary().await;
        for (second, (engine, fingerprint)) in (0..).zip([("b", 1), ("a", 1), ("a", 2), ("a", 1), ("a", u64::MAX)]) {
            let now = DateTime::UNIX_EPOCH + TimeDelta::seconds(second);
            store.save_lessons(engine, &[(fingerprint, second)], 2, now).await.unwrap();
        }
        assert_eq!(store.lessons::<i64>("a").await.unwrap(), [(1, 3), (u64::MAX, 4)]);
        assert_eq!(store.lessons::<i64>("b").await.unwrap(), [(1, 0)]);
    }
}
