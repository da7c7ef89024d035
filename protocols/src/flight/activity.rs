//! How long a connection or a session has had no call in progress.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

#[derive(Clone)]
pub struct Activity(Arc<Mutex<Calls>>);

struct Calls {
    in_progress: usize,
    last_ended: Instant,
}

/// A call, which is in progress until this is dropped.
pub struct Busy(Activity);

impl Activity {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Calls { in_progress: 0, last_ended: Instant::now() })))
    }

    pub fn begin(&self) -> Busy {
        self.0.lock().in_progress += 1;
        Busy(self.clone())
    }

    pub fn idle_time(&self) -> Duration {
        let calls = self.0.lock();
        if calls.in_progress == 0 { calls.last_ended.elapsed() } else { Duration::ZERO }
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let mut calls = self.0.0.lock();
        *calls = Calls { in_progress: calls.in_progress - 1, last_ended: Instant::now() };
    }
}
