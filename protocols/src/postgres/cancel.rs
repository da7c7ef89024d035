//! Finding the query that a `CancelRequest`, which comes on a connection of its own, means to stop.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct CancelKey {
    pub process_id: i32,
    pub secret: i32,
}

type Current = Arc<Mutex<CancellationToken>>;

#[derive(Default)]
pub struct Cancellations(Mutex<HashMap<CancelKey, Current>>);

impl Cancellations {
    pub fn register(&self, process_id: i32) -> Registration<'_> {
        loop {
            let key = CancelKey { process_id, secret: rand::random() };
            if let Entry::Vacant(entry) = self.0.lock().entry(key) {
                return Registration { all: self, key, current: entry.insert(Current::default()).clone() };
            }
        }
    }

    /// Says whether the key is of a connection here.
    pub fn cancel(&self, key: CancelKey) -> bool {
        self.0.lock().get(&key).inspect(|current| current.lock().cancel()).is_some()
    }
}

pub struct Registration<'a> {
    all: &'a Cancellations,
    pub key: CancelKey,
    current: Current,
}

impl Registration<'_> {
    pub fn token(&self) -> CancellationToken {
        self.current.lock().clone()
    }

    /// Keeps the requests so far from stopping later work.
    pub fn forget_requests(&self) {
        let mut current = self.current.lock();
        if current.is_cancelled() {
            *current = CancellationToken::new();
        }
    }
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        self.all.0.lock().remove(&self.key);
    }
}
