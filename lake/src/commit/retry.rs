//! Backing off from other writers.

use std::time::{Duration, Instant};

use crate::Table;

const MIN_WAIT: Duration = Duration::from_millis(10);
const MAX_WAIT: Duration = Duration::from_secs(2);

/// By the table's `commit.retry.*` properties.
pub(super) struct Backoff {
    retries: u32,
    max_retries: u64,
    min_wait: Duration,
    max_wait: Duration,
    started: Instant,
    timeout: Duration,
}

/// Waits before the next try at something that lost a race `attempt` times before.
pub async fn back_off(attempt: u32) {
    tokio::time::sleep(jittered(MIN_WAIT, attempt, MAX_WAIT)).await;
}

impl Backoff {
    pub fn of(table: &Table) -> Self {
        let time = |key, default| table.setting(key).map_or(default, Duration::from_millis);
        Self {
            retries: 0,
            max_retries: table.setting("commit.retry.num-retries").unwrap_or(10),
            min_wait: time("commit.retry.min-wait-ms", MIN_WAIT),
            max_wait: time("commit.retry.max-wait-ms", MAX_WAIT),
            started: Instant::now(),
            timeout: time("commit.retry.total-timeout-ms", Duration::from_secs(60)),
        }
    }

    /// Waits for the next attempt, or says at once that there is none.
    pub async fn pause(&mut self) -> bool {
        let time_left = self.timeout.saturating_sub(self.started.elapsed());
        if time_left.is_zero() || u64::from(self.retries) >= self.max_retries {
            return false;
        }
        tokio::time::sleep(jittered(self.min_wait, self.retries, self.max_wait).min(time_left)).await;
        self.retries += 1;
        true
    }
}

/// Doubles with each attempt. The jitter stays at the limit too, or racing writers would fall into step there.
fn jittered(min: Duration, attempt: u32, max: Duration) -> Duration {
    let longest = min.saturating_mul(2 << attempt.min(20)).min(max);
    rand::random_range(longest / 2..=longest)
}
