//! Checking the chain. Whoever cuts its tail leaves a whole chain, so that shows only against a checkpoint kept elsewhere.

use std::fmt;
use std::str::FromStr;

use futures::TryStreamExt;

use super::record;
use crate::database::sql;
use crate::{Store, StoreError};

/// The last record of the chain at some time.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Checkpoint {
    pub id: i64,
    seal: String,
}

/// The first thing that is wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Break {
    #[error("record 1 was altered, or the audit key is not the one that sealed it")]
    FirstAltered,
    #[error("record {0} was altered")]
    Altered(i64),
    #[error("record {0} was removed")]
    Removed(i64),
    #[error("record {id} was reordered: it is now at {moved_to}")]
    Reordered { id: i64, moved_to: i64 },
    #[error("record {first} was removed, as the tail was cut: the checkpoint is of record {checkpoint}")]
    Cut { first: i64, checkpoint: i64 },
    #[error("record {0} is not that of the checkpoint: the tail was cut at or before it, and has grown again")]
    Replaced(i64),
}

impl Store {
    /// Returns the chain's end.
    pub async fn verify_audit(&self, checkpoints: &[Checkpoint]) -> Result<Result<Checkpoint, Break>, StoreError> {
        let mut waiting: Vec<_> = checkpoints.iter().filter(|checkpoint| checkpoint.id > 0).collect();
        waiting.sort_by_key(|checkpoint| -checkpoint.id);
        let mut transaction = self.begin_read().await?;
        let (mut rows, mut last) = (transaction.stream("SELECT * FROM audit ORDER BY id"), Checkpoint::default());
        while let Some(row) = rows.try_next().await? {
            let (id, stored_id) = (last.id + 1, row.get::<i64>("id")?);
            let sealed = record(&row).ok().filter(|it| self.key.seal(&it.previous, &it.event) == it.seal);
            last = match sealed {
                Some(record) if record.previous == last.seal && stored_id == id => Checkpoint { id, seal: record.seal },
                Some(record) if record.previous == last.seal => return Ok(Err(Break::Altered(id))),
                None if stored_id <= id => {
                    return Ok(Err(if id == 1 { Break::FirstAltered } else { Break::Altered(id) }));
                }
                _ => return Ok(Err(self.missing(&last, stored_id).await?)),
            };
            while let Some(checkpoint) = waiting.pop_if(|checkpoint| checkpoint.id == id) {
                if *checkpoint != last {
                    return Ok(Err(Break::Replaced(id)));
                }
            }
        }
        Ok(match waiting.first() {
            Some(checkpoint) => Err(Break::Cut { first: last.id + 1, checkpoint: checkpoint.id }),
            None => Ok(last),
        })
    }

    /// What became of the record that followed `last`.
    async fn missing(&self, last: &Checkpoint, after_id: i64) -> sqlx::Result<Break> {
        let later = sql!("SELECT min(id) FROM audit WHERE id > $1 AND previous = $2", after_id, &last.seal);
        let moved_to: Option<i64> = later.value(self).await?;
        let id = last.id + 1;
        Ok(moved_to.map_or(Break::Removed(id), |moved_to| Break::Reordered { id, moved_to }))
    }
}

const HEADING: &str = "icepilot-audit-checkpoint";

impl fmt::Display for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{HEADING} {} {}", self.id, self.seal)
    }
}

impl FromStr for Checkpoint {
    type Err = &'static str;

    fn from_str(line: &str) -> Result<Self, Self::Err> {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [HEADING, "0"] => Ok(Self::default()),
            [HEADING, id, seal]
                if let (Ok(id @ 1..), Ok(32)) = (id.parse(), hex::decode(seal).map(|seal| seal.len())) =>
            {
                Ok(Self { id, seal: seal.to_ascii_lowercase() })
            }
            _ => Err("it is not a line that `icepilot audit checkpoint` printed"),
        }
    }
}
