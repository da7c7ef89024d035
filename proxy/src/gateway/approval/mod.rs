//! Approvals, as approvers see and decide them. `request` has the side of the statement that waits.

mod request;

use chrono::Utc;
use icepilot_access::Principal;
use icepilot_protocols::Reply;
use icepilot_sql::{Decide, Parameters, bind_decision};
use icepilot_store::{Approval, Ruling, Store, Undecidable};
use icepilot_types::{QueryError, SqlState};

use super::request::Request;
use super::system::store_failure;

pub struct Approvals<'a>(pub &'a Store);

impl Approvals<'_> {
    /// Those who may not decide see only their own.
    pub async fn visible_to(&self, principal: &Principal) -> Result<Vec<Approval>, QueryError> {
        self.0.approvals(only_user(principal), Utc::now()).await.map_err(store_failure)
    }

    pub async fn find(&self, principal: &Principal, id: i64) -> Result<Approval, QueryError> {
        let found = self.0.approval(id, Utc::now()).await.map_err(store_failure)?;
        let is_visible = |it: &Approval| only_user(principal).is_none_or(|user| user == it.request.user_name);
        found.filter(is_visible).ok_or_else(|| refusal(Undecidable::Unknown(id)))
    }

    pub async fn decide(
        &self,
        principal: &Principal,
        id: i64,
        approves: bool,
        comment: Option<&str>,
    ) -> Result<Approval, QueryError> {
        if !principal.rights().approves() {
            let error = SqlState::InsufficientPrivilege.error("permission denied to decide approvals");
            return Err(
                error.with_hint("It takes an admin or a role with approver = true, and of a key approvals:write.")
            );
        }
        let ruling = Ruling { id, approves, by: &principal.user, comment };
        self.0.decide_approval(ruling, Utc::now()).await.map_err(store_failure)?.map_err(refusal)
    }
}

impl Request {
    /// It takes effect at once, whatever becomes of a transaction around it.
    pub async fn decide(&self, decide: &Decide) -> Result<Reply, QueryError> {
        self.docket.disclose_definition();
        let parameters = Parameters::Values(&self.docket.parameters);
        let decision = self.without_tables(|context| bind_decision(decide, context, parameters))?;
        let id = decision.id.ok_or_else(|| SqlState::NullValueNotAllowed.error("an approval's id can't be NULL"))?;
        let approvals = Approvals(&self.shared.store);
        approvals.decide(self.identity.principal(), id, decide.approves, decision.comment.as_deref()).await?;
        Ok(Reply::Done("CALL"))
    }
}

fn only_user(principal: &Principal) -> Option<&str> {
    let rights = principal.rights();
    (!rights.approves() && !rights.sees_everyone()).then_some(&principal.user)
}

fn refusal(cause: Undecidable) -> QueryError {
    let state = match cause {
        Undecidable::Unknown(_) => SqlState::UndefinedObject,
        Undecidable::OwnRequest(_) => SqlState::InsufficientPrivilege,
        Undecidable::Closed(..) => SqlState::ObjectNotInPrerequisiteState,
    };
    state.error(cause.to_string())
}
