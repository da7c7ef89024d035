//! A routing group: the engines, guards and limits that some users share.

use std::num::NonZeroUsize;

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::{Guards, NamedEngine, Objective};

pub struct Group {
    pub name: String,
    pub engines: Vec<NamedEngine>,
    pub objective: Objective,
    pub guards: Guards,
    slots: Option<Semaphore>,
}

impl Group {
    pub fn new(
        name: String,
        engines: Vec<NamedEngine>,
        objective: Objective,
        guards: Guards,
        max_concurrent: Option<NonZeroUsize>,
    ) -> Self {
        let slots = max_concurrent.map(|limit| Semaphore::new(limit.get().min(Semaphore::MAX_PERMITS)));
        Self { name, engines, objective, guards, slots }
    }

    /// Waits, in order of arrival, until the group may run another query. It counts until the slot is dropped.
    pub async fn slot(&self) -> Slot<'_> {
        Slot::among(self.slots.as_ref()).await
    }
}

/// A query's place among those that its group may run at once. The default one is under no limit.
#[derive(Default)]
pub struct Slot<'a> {
    slots: Option<&'a Semaphore>,
    permit: Option<SemaphorePermit<'a>>,
}

impl<'a> Slot<'a> {
    /// Lets another query run during a wait for the client, whose next query may be the one that it waits for.
    pub async fn yield_during<T>(&mut self, wait: impl Future<Output = T>) -> T {
        drop(self.permit.take());
        let outcome = wait.await;
        *self = Self::among(self.slots).await;
        outcome
    }

    async fn among(slots: Option<&'a Semaphore>) -> Self {
        let Some(semaphore) = slots else { return Self::default() };
        Self { slots, permit: semaphore.acquire().await.ok() }
    }
}
