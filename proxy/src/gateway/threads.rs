//! Priority. Groups below the highest run on threads that the system's scheduler ranks lower, because only it can
//! stop an engine in the middle of a batch. A process may lower its threads without any privilege, but not raise them.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use anyhow::{Context, anyhow};
use parking_lot::Mutex;
use thread_priority::ThreadPriority;
use tokio::runtime::{Builder, Handle, Runtime};

use crate::STACK_BYTES;
use crate::config::Priority;

pub(super) struct Threads {
    highest: Handle,
    lowered: Mutex<BTreeMap<Priority, Runtime>>,
}

impl Threads {
    pub fn new(highest: Handle) -> Self {
        Self { highest, lowered: Mutex::default() }
    }

    /// `None` is the highest. Others are started when they are first asked for.
    pub fn of(&self, lowered: Option<Priority>) -> anyhow::Result<Handle> {
        let Some(priority) = lowered else { return Ok(self.highest.clone()) };
        Ok(match self.lowered.lock().entry(priority) {
            Entry::Occupied(entry) => entry.get().handle().clone(),
            Entry::Vacant(entry) => {
                let mut builder = Builder::new_multi_thread();
                builder.thread_name("icepilot-low").thread_stack_size(STACK_BYTES).enable_all();
                builder.on_thread_start(move || lower(priority));
                entry.insert(builder.build().context("could not start threads")?).handle().clone()
            }
        })
    }
}

/// The threads that `start` makes, such as DuckDB's, inherit the priority.
pub(super) fn inherit<T: Send>(lowered: Option<Priority>, start: impl FnOnce() -> T + Send) -> anyhow::Result<T> {
    let Some(priority) = lowered else { return Ok(start()) };
    let lowered = || {
        lower(priority);
        start()
    };
    std::thread::scope(|scope| scope.spawn(lowered).join()).map_err(|_| anyhow!("could not start an engine"))
}

impl Drop for Threads {
    /// Dropping a runtime would block, which a task may not.
    fn drop(&mut self) {
        std::mem::take(self.lowered.get_mut()).into_values().for_each(Runtime::shutdown_background);
    }
}

fn lower(priority: Priority) {
    let outcome = match priority {
        // Any other thread that wakes takes over at once, where a high `nice` would let this one finish its slice.
        #[cfg(target_os = "linux")]
        Priority::Low => {
            use thread_priority::{NormalThreadSchedulePolicy, ThreadSchedulePolicy, thread_native_id};
            let idle = ThreadSchedulePolicy::Normal(NormalThreadSchedulePolicy::Idle);
            thread_priority::set_thread_priority_and_policy(thread_native_id(), ThreadPriority::Min, idle)
        }
        _ => thread_priority::set_current_thread_priority(ThreadPriority::Min),
    };
    if let Err(error) = outcome {
        static WARNING: std::sync::Once = std::sync::Once::new();
        WARNING.call_once(|| tracing::warn!("could not lower a thread, so `priority` may have no effect: {error}"));
    }
}
