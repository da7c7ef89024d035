//! Finding a branch's tables, and dropping branches and tags.

use std::sync::Arc;

use icepilot_access::Operation;
use icepilot_lake::{AsOf, Branch, Table};
use icepilot_sql::{BoundCall, from_lake};
use icepilot_types::{QueryError, SqlState};

use super::{Answer, invalid};
use crate::gateway::request::Request;
use crate::gateway::system::{integers, texts};
use crate::gateway::write::rejected;

const NAME_TABLES: &str = "The argument tables => ARRAY['…'] takes only those.";

impl Request {
    /// The call's branch, with all the tables that have it, or else those that it names. Each is on `main`.
    pub(super) async fn branch_of(&self, call: &BoundCall) -> Result<(String, Vec<Arc<Table>>), QueryError> {
        let (name, lake) = (call.required("branch")?, &self.shared.lake);
        Branch::check_name(&name).map_err(|cause| invalid(cause.to_string()))?;
        let mut tables = Vec::new();
        if let Some(named) = call.table_names("tables")? {
            for table in named {
                let table = self.target(&table).await?.name().clone();
                let latest = lake.latest(&table).await.map_err(|error| from_lake(&error))?;
                let lacks = || SqlState::UndefinedObject.error(format!("\"{table}\" has no branch \"{name}\""));
                tables.push(latest.filter(|it| it.has_ref(&name) && !it.has_tag(&name)).ok_or_else(lacks)?);
            }
        } else {
            tables = lake.branched_tables(Some(&name)).await.map_err(|cause| {
                tracing::warn!(%cause, "could not look for the tables of a branch");
                let message = format!("a table that may have branch \"{name}\" can't be loaded: see icepilot.tables");
                SqlState::ObjectNotInPrerequisiteState.error(message).with_hint(NAME_TABLES)
            })?;
        }
        tables.sort_by(|a, b| a.name().cmp(b.name()));
        tables.dedup_by(|a, b| a.name() == b.name());
        if !tables.iter().any(|table| self.knows(table.name())) {
            let error = SqlState::UndefinedObject.error(format!("branch \"{name}\" does not exist"));
            Err(error.with_hint("A branch begins with its first write, and icepilot.branches lists them."))
        } else if !tables.iter().all(|table| self.knows(table.name())) {
            Err(SqlState::InsufficientPrivilege.error(format!("permission denied for a table of branch \"{name}\"")))
        } else {
            Ok((name, tables))
        }
    }

    pub(super) async fn drop_branch(&self, call: &BoundCall) -> Answer {
        let (name, tables) = self.branch_of(call).await?;
        let parts: Vec<_> = tables.iter().flat_map(|table| table.branches()).filter(|it| it.name == name).collect();
        for part in &parts {
            // Whoever did all of its work may throw that away.
            let may = |operation| self.warden().may(operation, &part.table);
            let is_own = part.author.as_deref() == Some(self.identity.user());
            if !(is_own && may(Operation::Insert).or_else(|_| may(Operation::Update)).is_ok()) {
                self.may_redefine(Operation::Delete, &part.table).await?;
            }
        }
        self.clear("CALL", &Vec::from_iter(parts.iter().map(|it| (Operation::Delete, it.table.to_string())))).await?;
        self.shared.lake.drop_ref(&tables, &name).await.map_err(|conflict| rejected(&conflict))?;
        Ok(vec![texts(&parts, |part| Some(part.table.to_string())), integers(&parts, |part| Some(part.head))])
    }

    pub(super) async fn drop_tag(&self, call: &BoundCall) -> Answer {
        let (table, tag) = (self.target(&call.table).await?, call.required("tag")?);
        let acts = [Operation::Maintain, Operation::Delete].map(|operation| (operation, table.name().to_string()));
        for (operation, _) in &acts {
            self.may_redefine(*operation, table.name()).await?;
        }
        if !table.has_tag(&tag) {
            return Err(SqlState::UndefinedObject.error(format!("\"{}\" has no tag \"{tag}\"", table.name())));
        }
        let snapshot_id = table.at(&AsOf::Ref(tag.clone())).await.ok().and_then(|tagged| tagged.snapshot_id());
        self.clear("CALL", &acts).await?;
        let tables = [table];
        self.shared.lake.drop_ref(&tables, &tag).await.map_err(|conflict| rejected(&conflict))?;
        Ok(vec![texts(&tables, |table| Some(table.name().to_string())), integers(&tables, |_| snapshot_id)])
    }
}
