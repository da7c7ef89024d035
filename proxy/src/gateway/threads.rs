//! Priority. Groups below the highest run on threads that the system's scheduler ranks lower, because only it can
//! stop an engine in the middle of a batch. A process may lower its threads without any privilege, but not raise them.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use anyhow::{Context, anyhow};
use thread_priority::ThreadPriority;
use tokio::runtime::{Builder, Handle, Runtime};

use crate::STACK_BYTES;
use crate::config::{Config, Priority};

pub(super) struct Threads {
    highest: Handle,
    lowered: BTreeMap<Priority, Runtime>,
}

impl Threads {
    pub fn start(config: &Config, highest: Handle) -> anyhow::Result<Self> {
        let priorities = || config.groups.values().map(|group| group.priority);
        let mut threads = Self { highest, lowered: BTreeMap::new() };
        for priority in priorities().filter(|priority| Some(*priority) < priorities().max()) {
            if let Entry::Vacant(entry) = threads.lowered.entry(priority) {
                let mut builder = Builder::new_multi_thread();
                builder.thread_name("icepilot-low").thread_stack_size(STACK_BYTES).enable_all();
                builder.on_thread_start(move || lower(priority));
                entry.insert(builder.build().context("could not start threads")?);
            }
        }
        Ok(threads)
    }

    pub fn of(&self, priority: Priority) -> Handle {
        self.lowered.get(&priority).map_or(&self.highest, Runtime::handle).clone()
    }

    pub fn are_lowered(&self, priority: Priority) -> bool {
        self.lowered.contains_key(&priority)
    }

    /// The threads that `start` makes, such as DuckDB's, inherit the priority.
    pub fn inherit<T: Send>(&self, priority: Priority, start: impl FnOnce() -> T + Send) -> anyhow::Result<T> {
        if !self.are_lowered(priority) {
            return Ok(start());
        }
        let lowered = || {
            lower(priority);
            start()
        };
        std::thread::scope(|scope| scope.spawn(lowered).join()).map_err(|_| anyhow!("could not start an engine"))
    }
}

impl Drop for Threads {
    /// Dropping a runtime would block, which a task may not.
    fn drop(&mut self) {
        std::mem::take(&mut self.lowered).into_values().for_each(Runtime::shutdown_background);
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
