//! What observed runs add to an engine's fixed rates. It is all in memory: the proxy saves and restores it.

mod explore;
mod fingerprint;
mod layout;
mod lesson;

use std::sync::Arc;

use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use parking_lot::Mutex;

use crate::Guarded;
pub(crate) use explore::claim_trial;
pub use fingerprint::Fingerprint;
use layout::Layout;
pub use lesson::Lesson;
pub(crate) use lesson::TRUSTED_RUNS;

/// What a lesson is about: queries of one fingerprint, on tables laid out much as they are now.
#[derive(Clone, Debug)]
pub(crate) struct Topic {
    pub fingerprint: Fingerprint,
    layouts: Vec<Layout>,
}

/// One engine's lessons. The least recently used make room.
pub struct Lessons(Cache<Fingerprint, Arc<Mutex<Lesson>>>);

impl Topic {
    /// `None` for a query that scans no table.
    pub fn of(query: &Guarded, group: &str) -> Option<Self> {
        let layouts: Vec<_> = query.estimate.scans.iter().map(|estimate| Layout::of(&estimate.scan.table)).collect();
        (!layouts.is_empty()).then(|| Self { fingerprint: Fingerprint::of(query, group), layouts })
    }

    fn is_served_by(&self, lesson: &Lesson) -> bool {
        self.layouts.len() == lesson.layouts.len()
            && self.layouts.iter().zip(&lesson.layouts).all(|(now, then)| now.is_much_like(then))
    }
}

impl Lessons {
    pub const CAPACITY: u32 = 10_000;

    pub(crate) fn new() -> Self {
        Self(Cache::builder().max_capacity(Self::CAPACITY.into()).eviction_policy(EvictionPolicy::lru()).build())
    }

    pub fn restore(&self, fingerprint: Fingerprint, lesson: Lesson) {
        self.0.insert(fingerprint, Arc::new(Mutex::new(lesson)));
    }

    /// Those that have changed since the last call.
    pub fn take_unsaved(&self) -> Vec<(Fingerprint, Lesson)> {
        let unsaved = self.0.iter().filter_map(|(fingerprint, lesson)| {
            let mut lesson = lesson.lock();
            std::mem::take(&mut lesson.is_unsaved).then(|| (*fingerprint, lesson.clone()))
        });
        unsaved.collect()
    }

    /// One of no runs, if there is none or it is stale.
    pub(crate) fn on(&self, topic: &Topic) -> Lesson {
        let lesson = self.0.get(&topic.fingerprint).map(|lesson| lesson.lock().clone());
        lesson.filter(|lesson| topic.is_served_by(lesson)).unwrap_or_default()
    }

    pub(crate) fn update<T>(&self, topic: &Topic, change: impl FnOnce(&mut Lesson) -> T) -> T {
        let lesson = self.0.get_with(topic.fingerprint, Arc::default);
        let mut lesson = lesson.lock();
        if !topic.is_served_by(&lesson) {
            *lesson = Lesson::new(topic.layouts.clone());
        }
        change(&mut lesson)
    }
}
