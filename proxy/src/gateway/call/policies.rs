//! `set_policy`, and `maintain`, which does now what a table's policy calls for.

use icepilot_access::Operation;
use icepilot_maintenance::{Autonomy, Healer, SEQUENCE, describe_bytes};
use icepilot_sql::BoundCall;
use icepilot_store::{Event, EventKind, OperationKind};
use icepilot_types::SqlState;

use super::spark::failure;
use super::{Answer, invalid};
use crate::gateway::request::Request;
use crate::gateway::system::{integers, store_failure, texts};
use crate::gateway::write::interruptible;

const MAX_POLICY_BYTES: usize = 4 << 10;

impl Request {
    /// It queues the steps, and doesn't wait for them.
    pub(super) async fn maintain(&self, call: &BoundCall) -> Answer {
        let table = self.target(&call.table).await?.name().clone();
        self.may_redefine(Operation::Maintain, &table).await?;
        self.view.release();
        let mut steps = SEQUENCE.to_vec();
        if let Some(named) = call.texts("steps") {
            if let Some(unknown) = named.iter().find(|name| SEQUENCE.iter().all(|step| step.to_string() != **name)) {
                let known = SEQUENCE.map(<&str>::from).join(", ");
                return Err(invalid(format!("there is no step \"{unknown}\"")).with_hint(format!("Use {known}.")));
            }
            steps.retain(|step| named.contains(&step.to_string()));
        } else if self.shared.config.policy(&table).retention < Autonomy::ActAndReport {
            // What can't be undone has to be asked for by name.
            steps.retain(|step| !matches!(step, OperationKind::Expire | OperationKind::Orphans));
        }
        let (healer, mut rows) = (Healer::new(self.shared.procedures.clone()), Vec::new());
        if !call.is_true("dry_run") {
            self.clear("CALL", &[(Operation::Maintain, table.to_string())]).await?;
        }
        for step in steps {
            rows.push(if call.is_true("dry_run") {
                let proposal =
                    interruptible(self, async { healer.preview(&table, step).await.map_err(failure) }).await?;
                let plan = proposal.map(|it| format!("{}; {}", it.reason, describe_bytes(it.kind, it.planned_bytes)));
                (step, Some(self.warden().conceal_paths(plan.unwrap_or("nothing to do".into()))), None)
            } else {
                (step, None, Some(healer.request(&table, step, self.identity.user()).await.map_err(failure)?))
            });
        }
        Ok(vec![
            texts(&rows, |(step, ..)| Some(<&str>::from(step))),
            texts(&rows, |(_, plan, _)| plan.as_ref()),
            integers(&rows, |(.., intent_id)| *intent_id),
        ])
    }

    /// Returns all the policies that have been set so.
    pub(super) async fn set_policy(&self, call: &BoundCall) -> Answer {
        let (config, store) = (&self.shared.config, &self.shared.store);
        if !self.warden().rights.sets_policy() {
            let error = SqlState::InsufficientPrivilege.error("permission denied to set a policy");
            return Err(error.with_hint("It takes an admin, and of a key policies:write."));
        }
        let (tables, settings) = (call.required("tables")?, call.text("settings").filter(|it| !it.trim().is_empty()));
        if let Some(settings) = &settings {
            if tables.len() + settings.len() > MAX_POLICY_BYTES {
                return Err(SqlState::ProgramLimitExceeded.error(format!("a policy can take {MAX_POLICY_BYTES} bytes")));
            }
            config
                .read_policy(&tables, settings)
                .map_err(|cause| invalid(format!("the policy is not valid: {cause}")))?;
        }
        self.await_approval_of_any("CALL", &tables).await?;
        let detail = format!("policy for {tables}: {}", settings.as_deref().unwrap_or("removed"));
        store.audit(&[Event::new(EventKind::Config, detail).by(self.identity.user())]).await.map_err(store_failure)?;
        store.set_policy(&tables, settings.as_deref()).await.map_err(store_failure)?;
        let all = store.policies().await.map_err(store_failure)?;
        config.adopt_policies(all.clone());
        Ok(vec![texts(&all, |(tables, _)| Some(tables)), texts(&all, |(_, settings)| Some(settings))])
    }
}
