//! `propose_fix`, `propose_patch`, `apply_fix`, `undo_fix` and `dismiss_incident`. The loop does the work.

use arrow::datatypes::DataType;
use icepilot_access::{Operation, Scope};
use icepilot_ingest::Gate;
use icepilot_lake::TableName;
use icepilot_sql::BoundCall;
use icepilot_store::IncidentStatus::{AwaitingApproval, Detected};
use icepilot_store::{Fix, Incident, Order, Unorderable, Widening};
use icepilot_types::{QueryError, SqlState};

use super::{Answer, invalid};
use crate::gateway::request::Request;
use crate::gateway::system::{booleans, integers, store_failure, texts};

impl Request {
    /// It only asks a person, and so takes no right to the table, unless it sets another's fix aside.
    pub(super) async fn propose_fix(&self, call: &BoundCall) -> Answer {
        let incident = self.incident_to_propose_for(call).await?;
        let fix = match call.required("fix")?.as_str() {
            "maintain" => Fix::Maintain,
            "rollback" => Fix::Rollback,
            "rerun" => Fix::Rerun,
            "route_around" => Fix::RouteAround,
            "widen" => {
                let table = incident
                    .story
                    .tables()
                    .into_iter()
                    .next()
                    .ok_or_else(|| invalid("the incident is about no table"))?;
                let (column, to_name) = (call.required("column")?, call.required("type")?);
                Fix::Widen(vec![Widening { table, column, to: wide_type(&to_name)?.to_string(), to_name }])
            }
            other => {
                let error = invalid(format!("there is no fix \"{other}\""));
                return Err(error.with_hint("Use maintain, rollback, widen, route_around or rerun."));
            }
        };
        self.may_displace(&incident, Some(&fix)).await?;
        self.give(incident, Order::Propose(fix), call).await
    }

    /// Its shadow test runs on raw records, and so takes the right to read them.
    pub(super) async fn propose_patch(&self, call: &BoundCall) -> Answer {
        let mut incident = self.incident_to_propose_for(call).await?;
        let gate = incident.story.contract().and_then(|name| self.shared.gates.get(name));
        let gate = gate.ok_or_else(|| invalid(format!("incident {} is about no contract", incident.id)))?;
        self.may_redefine(Operation::Select, &gate.contract.table).await?;
        self.may_displace(&incident, None).await?;
        incident.admits(Order::Propose(Fix::Maintain)).map_err(refusal)?;
        let operations = serde_json::from_str(&call.required("operations")?);
        let operations = operations.map_err(|cause| invalid(format!("the operations can't be read: {cause}")))?;
        let (user, store) = (self.identity.user(), &self.shared.store);
        let tried = gate.propose(&incident, operations, user).await;
        let patch = tried
            .map_err(|cause| self.warden().conceal(SqlState::IoError.error(cause.to_string())))?
            .map_err(invalid)?;
        if let Some(fix) = Gate::fix_by(&patch) {
            let comment = call.text("comment");
            store
                .order(&mut incident, Order::Propose(fix), user, comment.as_deref())
                .await
                .map_err(store_failure)?
                .map_err(refusal)?;
        }
        let rows = [patch];
        Ok(vec![
            integers(&rows, |it| Some(it.id)),
            booleans(&rows, |it| it.body.shadow.passed()),
            texts(&rows, |it| Some(it.body.shadow.to_string())),
            texts(&rows, |_| Some(<&str>::from(incident.status))),
        ])
    }

    async fn incident_to_propose_for(&self, call: &BoundCall) -> Result<Incident, QueryError> {
        let incident = self.incident(call).await?;
        if !self.warden().rights.has_scope(Scope::TablesWrite) {
            let error = SqlState::InsufficientPrivilege.error("permission denied to propose a fix");
            return Err(error.with_hint(format!("The key lacks the scope {}.", Scope::TablesWrite)));
        }
        Ok(incident)
    }

    async fn may_displace(
        &self,
        Incident { story, status, .. }: &Incident,
        by: Option<&Fix>,
    ) -> Result<(), QueryError> {
        let displaces = story.fix.as_ref().is_some_and(|old| Some(old) != by || *status == Detected);
        if displaces && story.proposed_by.as_deref() != Some(self.identity.user()) {
            for table in story.tables() {
                self.may_redefine(Operation::Maintain, &(&table).into()).await?;
            }
        }
        Ok(())
    }

    /// It takes the rights that doing the same by hand would.
    pub(super) async fn order(&self, call: &BoundCall, order: Order) -> Answer {
        let incident = self.incident(call).await?;
        let (operations, tables): (&[_], _) = match (&order, &incident.story.fix) {
            (Order::Dismiss, _) => (&[Operation::Maintain], incident.story.tables()),
            (_, Some(Fix::Rollback)) => (&[Operation::Maintain, Operation::Delete], incident.story.targets()),
            (Order::Undo, Some(Fix::Patch(_))) => (&[Operation::Alter, Operation::Delete], incident.story.targets()),
            (_, Some(Fix::Patch(_))) => (&[Operation::Alter, Operation::Insert], incident.story.targets()),
            (_, Some(Fix::Widen(_))) => (&[Operation::Alter], incident.story.targets()),
            _ => (&[Operation::Maintain], incident.story.targets()),
        };
        let (story, is_to_apply) = (&incident.story, matches!(order, Order::Apply));
        if is_to_apply && story.proposed_by.as_deref() == Some(self.identity.user()) {
            let message = format!("the fix of incident {} can't be applied by the user who proposed it", incident.id);
            return Err(SqlState::InsufficientPrivilege.error(message).with_hint("Another approver must decide."));
        }
        // Or a gate could be outrun, and a denial overruled.
        let is_for_approver = matches!(incident.status, Detected | AwaitingApproval)
            || story.approval_id.is_some()
            || story.proposed_by.is_some();
        let needs_approver = tables.is_empty() || (is_to_apply && is_for_approver);
        if needs_approver && !self.warden().rights.approves() {
            let error =
                SqlState::InsufficientPrivilege.error(format!("permission denied to decide incident {}", incident.id));
            return Err(error.with_hint("It takes an admin or an approver, and of a key approvals:write."));
        }
        let mut acts = Vec::new();
        for parts in &tables {
            let table = TableName::from(parts);
            for operation in operations {
                self.may_redefine(*operation, &table).await?;
                acts.push((*operation, table.to_string()));
            }
        }
        self.await_approval_of_tables("CALL", &acts).await?;
        self.give(incident, order, call).await
    }

    async fn incident(&self, call: &BoundCall) -> Result<Incident, QueryError> {
        let id = call.integer("incident").ok_or_else(|| invalid("argument \"incident\" is needed"))?;
        let found = self.shared.store.incident(id).await.map_err(store_failure)?;
        found.filter(|incident| self.sees_incident(incident)).ok_or_else(|| refusal(Unorderable::Unknown(id)))
    }

    async fn give(&self, mut incident: Incident, order: Order, call: &BoundCall) -> Answer {
        self.identity.principal().check()?;
        let (user, comment) = (self.identity.user(), call.text("comment"));
        self.shared
            .store
            .order(&mut incident, order, user, comment.as_deref())
            .await
            .map_err(store_failure)?
            .map_err(refusal)?;
        let rows = [incident];
        Ok(vec![integers(&rows, |it| Some(it.id)), texts(&rows, |it| Some(<&str>::from(it.status)))])
    }
}

fn wide_type(name: &str) -> Result<DataType, QueryError> {
    let numeric = |name: &str| {
        let (digits, scale) = name.strip_prefix("numeric(")?.strip_suffix(')')?.split_once(',')?;
        Some(DataType::Decimal128(digits.trim().parse().ok()?, scale.trim().parse().ok()?))
    };
    match name.to_lowercase().as_str() {
        "bigint" => Ok(DataType::Int64),
        "double precision" => Ok(DataType::Float64),
        other => numeric(other).ok_or_else(|| invalid("type must be bigint, double precision or numeric(p, s)")),
    }
}

fn refusal(cause: Unorderable) -> QueryError {
    let state = match cause {
        Unorderable::Unknown(_) => SqlState::UndefinedObject,
        Unorderable::Status(..) | Unorderable::Lacks(..) => SqlState::ObjectNotInPrerequisiteState,
        Unorderable::Changed(_) => SqlState::SerializationFailure,
    };
    state.error(cause.to_string()).with_hint("icepilot.incidents shows how it stands.")
}
