//! A cluster sends rows first, and only later word that they were the last. So its first rows are held back for a
//! moment: a small result then arrives whole or not at all, and can still move to another engine.

use std::future::ready;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use icepilot_types::QueryError;
use tokio::time::{Instant, timeout_at};

use crate::BatchStream;

const LONGEST_HOLD: Duration = Duration::from_secs(1);
const MOST_HELD_BYTES: usize = 4 << 20;

/// Gives back the same rows, or only the error if one comes while they are held.
pub(super) async fn hold(batches: BatchStream) -> Result<BatchStream, QueryError> {
    let mut rest = batches.try_filter(|batch| ready(batch.num_rows() > 0)).boxed().fuse();
    let (mut held, mut bytes) = (Vec::new(), 0);
    let mut next = rest.try_next().await?;
    let deadline = Instant::now() + LONGEST_HOLD;
    while let Some(batch) = next {
        bytes += batch.get_array_memory_size();
        held.push(batch);
        if bytes > MOST_HELD_BYTES {
            break;
        }
        next = timeout_at(deadline, rest.try_next()).await.unwrap_or(Ok(None))?;
    }
    Ok(stream::iter(held).map(Ok).chain(rest).boxed())
}
