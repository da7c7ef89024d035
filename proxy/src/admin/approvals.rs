//! `icepilot approvals`

use clap::{Args, Subcommand};
use icepilot_store::{Approval, ApprovalStatus};

use super::{Target, abridged, labelled, moment, table};
use crate::api::approvals::{ApprovalList, Filter};
use crate::api::{Nothing, Remark};
use crate::report;

#[derive(Subcommand)]
pub enum Action {
    /// List the statements that wait [default]
    List {
        /// Also those that were decided, used or have expired
        #[arg(long)]
        all: bool,
    },
    /// Show one, with its plan and its estimated effect
    Show { id: i64 },
    /// Let a statement run, once
    Approve(Decision),
    /// Refuse a statement
    Deny(Decision),
}

#[derive(Args)]
pub struct Decision {
    id: i64,
    /// The requester is shown it
    #[arg(long)]
    comment: Option<String>,
}

pub async fn run(target: Target, action: Option<Action>) -> anyhow::Result<()> {
    let api = target.store().await?;
    let (verb, Decision { id, comment }) = match action.unwrap_or(Action::List { all: false }) {
        Action::List { all } => {
            let filter = Filter { status: (!all).then_some(ApprovalStatus::Pending) };
            return report::show(api.get(&["approvals"], &filter).await?, list);
        }
        Action::Show { id } => return report::show(api.get(&["approvals", &id.to_string()], &Nothing {}).await?, show),
        Action::Approve(decision) => ("approve", decision),
        Action::Deny(decision) => ("deny", decision),
    };
    let decided: Approval = api.post(&["approvals", &id.to_string(), verb], &Remark { comment }).await?;
    report::show(decided, |decided| format!("approval {id} is {}", <&str>::from(decided.status)))
}

fn list(ApprovalList { approvals }: &ApprovalList) -> String {
    let row = |Approval { id, status, request, expires_at, .. }: &Approval| {
        [
            id.to_string(),
            <&str>::from(status).into(),
            request.user_name.clone(),
            moment(*expires_at),
            abridged(&request.sql),
        ]
    };
    table(["ID", "STATUS", "USER", "EXPIRES", "STATEMENT"], approvals.iter().map(row))
}

fn show(Approval { id, status, request, requested_at, expires_at, decided_by, comment, .. }: &Approval) -> String {
    let parameters = (1..).zip(&request.parameters).map(|(number, value)| format!("${number} = {value}"));
    let fields = [
        ("user", Some(format!("{}, in group {}", request.user_name, request.group_name))),
        ("requested", Some(moment(*requested_at))),
        ("expires", Some(moment(*expires_at))),
        ("rule", Some(request.reason.clone())),
        ("effect", Some(request.effect.clone())),
        ("statement", Some(request.sql.clone())),
        ("parameters", parameters.reduce(|list, next| format!("{list}\n{next}"))),
        ("plan", request.plan.clone()),
        ("decided by", decided_by.clone()),
        ("comment", comment.clone()),
    ];
    format!("approval {id} is {}{}", <&str>::from(status), labelled(fields))
}
