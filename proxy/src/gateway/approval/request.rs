//! A statement that needs approval asks for it, and waits or is turned away with the id.

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytesize::ByteSize;
use chrono::Utc;
use icepilot_access::Operation;
use icepilot_lake::TableName;
use icepilot_router::{Act, ApprovalRule, Guard, Guarded, Mode};
use icepilot_sql::{Named, Source};
use icepilot_store::{Approval, ApprovalRequest, ApprovalStatus, MAX_PENDING, MAX_SQL_BYTES};
use icepilot_types::{QueryError, SqlState};
use tokio::time::Instant;

use crate::gateway::request::Request;
use crate::gateway::system::store_failure;

/// A decision may be made by another process, of which only the store knows.
const LOOK_EVERY: Duration = Duration::from_millis(200);

impl Request {
    /// Returns at once if no rule matches what the statement does: `acts`, and those of its `query`.
    pub async fn await_approval(&self, command: &str, acts: &[Act], query: Option<&Guarded>) -> Result<(), QueryError> {
        let guards = &self.identity.group.guards.set;
        if !guards.has_approval_rules() {
            return Ok(());
        }
        let acts = [acts, &query.map(|query| self.acts_of(query)).unwrap_or_default()].concat();
        let rule = |mode| guards.approval_rule(mode, &acts, query.map_or(0, |query| query.estimate.file_bytes()));
        if let Some(rule) = rule(Mode::Warn) {
            self.docket.trace.warn(SqlState::InsufficientPrivilege.error(format!("approval is needed for {rule}")));
        }
        let Some(rule) = rule(Mode::Enforce) else { return Ok(()) };
        let request = async {
            self.check_approvable(command, rule, query)?;
            self.approval_request(command, rule.to_string(), &acts, query).await
        };
        self.obtain_approval(&acts, request).await
    }

    /// For a statement that can have anything done to the tables that a pattern matches, so that every rule counts.
    pub async fn await_approval_of_any(&self, command: &str, tables: &str) -> Result<(), QueryError> {
        if !self.identity.group.guards.set.enforces(|guard| matches!(guard, Guard::Approval(_))) {
            return Ok(());
        }
        let (acts, reason) = ([(Operation::Maintain, tables.to_owned())], "a change of policy".into());
        self.obtain_approval(&acts, self.approval_request(command, reason, &acts, None)).await
    }

    /// For a merge. `effect` is its diff, and `reason` why it needs an approval even if no rule matches.
    pub async fn await_approval_of_merge(
        &self,
        acts: &[Act],
        effect: String,
        reason: Option<String>,
    ) -> Result<(), QueryError> {
        let rule = |mode| self.identity.group.guards.set.approval_rule(mode, acts, 0);
        if let Some(rule) = rule(Mode::Warn) {
            self.docket.trace.warn(SqlState::InsufficientPrivilege.error(format!("approval is needed for {rule}")));
        }
        let Some(reason) = reason.or(rule(Mode::Enforce).map(ApprovalRule::to_string)) else { return Ok(()) };
        let request = async {
            Ok(ApprovalRequest { effect, ..self.approval_request("MERGE BRANCH", reason, acts, None).await? })
        };
        self.obtain_approval(acts, request).await
    }

    async fn obtain_approval(
        &self,
        acts: &[Act],
        request: impl Future<Output = Result<ApprovalRequest, QueryError>>,
    ) -> Result<(), QueryError> {
        if let Some((id, subject)) = self.docket.approval.get() {
            let replaced =
                || SqlState::InsufficientPrivilege.error(format!("a table was replaced since approval {id}"));
            return if *subject == self.subject(acts) { Ok(()) } else { Err(replaced()) };
        }
        let request = request.await?;
        let wait = self.docket.cancel.run_until_cancelled(self.in_time(self.wait(&request, acts)));
        let cancelled = || Err(SqlState::QueryCanceled.error("canceling statement due to user request"));
        let _ = self.docket.approval.set((Box::pin(wait).await.unwrap_or_else(cancelled)?, self.subject(acts)));
        Ok(())
    }

    pub fn needs_approval(&self, query: &Guarded) -> bool {
        let guards = &self.identity.group.guards.set;
        guards.approval_rule(Mode::Enforce, &self.acts_of(query), query.estimate.file_bytes()).is_some()
    }

    /// A plan has nothing left of the views that it was made from.
    fn acts_of(&self, query: &Guarded) -> Vec<Act> {
        let views = self.docket.views.lock();
        query.acts().into_iter().chain(views.iter().map(|view| (Operation::Select, view.clone()))).collect()
    }

    /// For a statement that acts on tables by name. It looks twice, as another table may take a name while it waits.
    pub async fn await_approval_of_tables(&self, command: &str, acts: &[Act]) -> Result<(), QueryError> {
        for _ in 0..if self.identity.group.guards.set.has_approval_rules() { 2 } else { 0 } {
            for name in acts.iter().filter_map(|(_, name)| TableName::parse(name)) {
                let table = self.shared.lake.latest(&name).await.ok().flatten();
                self.docket.meanings.lock().extend(table.map(|table| format!("{name} {}", table.uuid())));
            }
            self.await_approval(command, acts, None).await?;
        }
        Ok(())
    }

    pub fn note_meanings(&self, tables: &HashMap<TableName, Named>) {
        for (name, named) in tables.iter().filter(|_| self.identity.group.guards.set.has_approval_rules()) {
            let meaning = match named {
                Named::Iceberg(table) => table.uuid(),
                Named::View(view) => {
                    self.docket.views.lock().insert(name.to_string());
                    view.location.clone()
                }
                _ => continue,
            };
            self.docket.meanings.lock().insert(format!("{name} {meaning}"));
        }
    }

    /// An approver must be shown all that decides what the statement does, and none of that may change afterwards.
    fn check_approvable(&self, command: &str, rule: &ApprovalRule, query: Option<&Guarded>) -> Result<(), QueryError> {
        let is_sessions = |source: &Source| matches!(source, Source::Temporary(..) | Source::System(_));
        let obstacle = match query {
            _ if command == "COPY" => "takes its rows from the client",
            _ if self.docket.text.len() > MAX_SQL_BYTES => "is too long to be shown whole",
            _ if query.map_or(self.docket.reads_session.load(Ordering::Relaxed), |query| query.reads_session) => {
                "reads a setting or a variable"
            }
            Some(query) if query.sources.values().any(is_sessions) => "reads a temporary table or a system table",
            _ => return Ok(()),
        };
        let error = SqlState::InsufficientPrivilege
            .error(format!("approval is needed for {rule}, but the statement {obstacle}"));
        Err(error.with_hint("Only a statement of up to 16 KiB that holds all its values can be approved."))
    }

    async fn approval_request(
        &self,
        command: &str,
        reason: String,
        acts: &[Act],
        query: Option<&Guarded>,
    ) -> Result<ApprovalRequest, QueryError> {
        let mut tables: Vec<_> = acts.iter().map(|(_, name)| name.trim_end_matches('.').to_owned()).collect();
        tables.sort();
        tables.dedup();
        let plan = |query| {
            Ok::<_, QueryError>(icepilot_router::explain(query, &self.identity.group, &self.choose(query)?).join("\n"))
        };
        Ok(ApprovalRequest {
            user_name: self.identity.principal().user.clone(),
            group_name: self.identity.group.name.clone(),
            command: command.into(),
            sql: self.docket.stored_sql(),
            parameters: self.docket.stored_parameters(),
            tables,
            reason,
            plan: query.map(plan).transpose()?,
            effect: self.effect(acts, query).await,
        })
    }

    async fn effect(&self, acts: &[Act], query: Option<&Guarded>) -> String {
        let (mut parts, scans) = (Vec::new(), query.map_or(&[][..], |query| &query.estimate.scans));
        for (operation, name) in acts.iter().filter(|(operation, _)| *operation != Operation::Select) {
            let own = scans.iter().filter(|it| it.scan.table.name().to_string() == *name).map(|it| it.row_groups.rows);
            let size = match (operation, query) {
                (Operation::Update | Operation::Delete, Some(_)) => {
                    Some(format!("up to {} rows", own.max().unwrap_or(0)))
                }
                (Operation::Insert | Operation::Create, _) => None,
                _ => self.size_of(name).await,
            };
            parts.push(format!(
                "{operation} {}{}",
                name.trim_end_matches('.'),
                size.map(|size| format!(": {size}")).unwrap_or_default()
            ));
        }
        parts.extend(query.filter(|_| !scans.is_empty()).map(|Guarded { estimate, .. }| {
            let read = estimate.read();
            format!("read about {} rows: {} in {} files", read.rows, ByteSize(read.bytes), estimate.files())
        }));
        parts.extend(self.settings.branch.as_ref().map(|branch| format!("on branch {branch}")));
        parts.join("; ")
    }

    async fn size_of(&self, name: &str) -> Option<String> {
        let outline = self.latest_outline(&TableName::parse(name)?).await.ok()??;
        Some(format!("{} rows, {}", outline.rows?, ByteSize(outline.bytes?)))
    }

    /// Returns the id of the approval that it has spent.
    async fn wait(&self, request: &ApprovalRequest, acts: &[Act]) -> Result<i64, QueryError> {
        let (store, subject, only) = (&self.shared.store, self.subject(acts), self.wanted_approval()?);
        let deadline = Instant::now() + self.settings.timeout("icepilot.approval_wait").unwrap_or_default();
        loop {
            let times = (Utc::now(), Utc::now() + self.shared.config.approvals.expire_after);
            let claimed = store.claim_approval(&subject, only, request, times).await.map_err(store_failure)?;
            let mut approval = claimed.ok_or_else(|| unclaimed(only))?;
            self.docket.awaits_approval.store(approval.status != ApprovalStatus::Used, Ordering::Relaxed);
            if approval.status == ApprovalStatus::Used {
                return Ok(approval.id);
            } else if approval.status == ApprovalStatus::Pending && Instant::now() < deadline {
                let notice =
                    SqlState::Warning.error(format!("waiting for approval {}, for {}", approval.id, request.reason));
                self.docket.trace.tell(notice.with_hint(how_to_decide(approval.id)));
            }
            while approval.status == ApprovalStatus::Pending && Instant::now() < deadline {
                tokio::time::sleep(LOOK_EVERY).await;
                approval = store.approval(approval.id, Utc::now()).await.map_err(store_failure)?.unwrap_or(approval);
            }
            // One that another session has spent meanwhile is asked for anew.
            if !matches!(approval.status, ApprovalStatus::Approved | ApprovalStatus::Used) {
                return Err(unapproved(&approval));
            }
        }
    }

    /// All that the statement's meaning depends on, but for the rows of the tables and the clock.
    fn subject(&self, acts: &[Act]) -> Vec<u8> {
        let (docket, settings, identity) = (&self.docket, &self.settings, &self.identity);
        let types = docket.parameters.iter().map(|value| value.data_type());
        let parameters: Vec<_> = types.zip(docket.parameter_texts()).collect();
        let session =
            (&identity.catalog, &settings.search_path, settings.zone.name(), docket.mysql, self.select_limit());
        let who = (&identity.principal().user, &identity.group.name, &settings.branch);
        format!("{:?}", (who, session, &docket.text, parameters, acts, &*docket.meanings.lock())).into_bytes()
    }

    fn wanted_approval(&self) -> Result<Option<i64>, QueryError> {
        let invalid = |_| SqlState::InvalidParameterValue.error("icepilot.approval is not an approval's id");
        self.settings.label("icepilot.approval").map(|id| id.parse().map_err(invalid)).transpose()
    }
}

fn unclaimed(only: Option<i64>) -> QueryError {
    match only {
        Some(id) => SqlState::InsufficientPrivilege
            .error(format!("approval {id} is not for this statement, or was used, or has expired"))
            .with_hint("RESET icepilot.approval, to ask for a new one."),
        None => SqlState::ConfigurationLimitExceeded
            .error(format!("the user has {MAX_PENDING} approvals waiting already"))
            .with_hint("They must be decided, or expire, before another is asked for."),
    }
}

fn unapproved(Approval { id, status, request, decided_by, comment, .. }: &Approval) -> QueryError {
    match status {
        ApprovalStatus::Pending => SqlState::ObjectNotInPrerequisiteState
            .error(format!("approval {id} is pending, for {}", request.reason))
            .with_hint(format!("{} Then run the same statement again.", how_to_decide(*id))),
        ApprovalStatus::Denied => {
            let why = comment.as_ref().map(|comment| format!(": {comment}")).unwrap_or_default();
            let by = decided_by.as_deref().unwrap_or_default();
            SqlState::InsufficientPrivilege.error(format!("approval {id} was denied by \"{by}\"{why}"))
        }
        _ => SqlState::InsufficientPrivilege.error(format!("approval {id} has expired")),
    }
}

fn how_to_decide(id: i64) -> String {
    format!("An approver can CALL system.approve({id}), and icepilot.approvals shows how it stands.")
}
