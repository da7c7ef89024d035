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
    pub async fn slot(&self) -> Option<SemaphorePermit<'_>> {
        self.slots.as_ref()?.acquire().await.ok()
    }
}
