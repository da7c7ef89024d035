//! A branch that nobody has written to for `keep_branches` is dropped, from all its tables together.

use std::time::Instant;

use chrono::Utc;
use icepilot_lake::{Branch, Table};
use icepilot_store::{Event, EventKind};

use super::{Result, Sentinel};

impl Sentinel {
    pub(super) async fn drop_abandoned_branches(&self, table: &Table) -> Result<()> {
        let check_every = self.runner.policy(table.name()).check_every;
        for Branch { name, .. } in table.branches().into_iter().filter(|branch| self.is_abandoned(branch)) {
            // Finding its other tables means loading every one.
            {
                let mut seen_at = self.branches_seen_at.lock();
                seen_at.retain(|_, at| at.elapsed() < 10 * check_every);
                if seen_at.contains_key(&name) {
                    continue;
                }
                seen_at.insert(name.clone(), Instant::now());
            }
            let tables = self.runner.lake.branched_tables(Some(&name)).await?;
            let parts: Vec<_> = tables.iter().flat_map(|table| table.branches()).filter(|it| it.name == name).collect();
            if !parts.is_empty() && parts.iter().all(|part| self.is_abandoned(part)) {
                let heads: Vec<_> = parts.iter().map(|part| part.head.to_string()).collect();
                let detail = format!("drop abandoned branch \"{name}\", at snapshots {}", heads.join(", "));
                let event = Event::new(EventKind::Maintenance, detail).on(parts.iter().map(|part| &part.table));
                self.store().audit(&[event]).await?;
                self.runner.lake.drop_ref(&tables, &name).await?;
            }
        }
        Ok(())
    }

    /// Another engine's branch is its own to keep.
    fn is_abandoned(&self, branch: &Branch) -> bool {
        branch.is_ours
            && branch.updated_at.is_some_and(|at| at + self.runner.policy(&branch.table).keep_branches < Utc::now())
    }
}
