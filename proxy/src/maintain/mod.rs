//! What maintenance gets from the config, and `icepilot maintain`.

mod command;
mod remote;
mod threads;

use std::sync::Arc;

use icepilot_lake::TableName;
use icepilot_maintenance::{Resources, Setup};
use icepilot_store::Holder;
use tokio::runtime::Handle;
use tokio::sync::watch;

use crate::config::Config;
pub use command::{Options, run};
pub use threads::Threads;

/// For a process that runs no queries, and has no replicas.
pub fn setup(configs: watch::Receiver<Arc<Config>>, holder: Holder, runtime: Handle) -> anyhow::Result<Setup> {
    let config = configs.borrow().clone();
    let (settings, [policies, guards, approvals]) = (&config.maintenance, [configs.clone(), configs.clone(), configs]);
    let remote = settings.remote.as_ref().map(remote::open).transpose()?;
    Ok(Setup {
        policies: Arc::new(move |table: &TableName| policies.borrow().policy(table)),
        resources: Resources {
            memory_bytes: settings.memory.as_u64().try_into().unwrap_or(usize::MAX),
            threads: settings.threads.get(),
            spill_dir: config.spill_dir(),
        },
        runtime,
        holder,
        is_ours: Arc::new(|_| true),
        remote: remote.map(|remote| (remote, settings.remote_over.as_u64())),
        is_busy: Arc::new(|| false),
        masked_fields: Arc::new(move |table| guards.borrow().all_guards().masked_columns(table)),
        approval_time: Arc::new(move || approvals.borrow().approvals.expire_after),
    })
}
