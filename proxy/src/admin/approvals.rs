//! `icepilot approvals`

use chrono::Utc;
use clap::{Args, Subcommand};
use icepilot_store::{Approval, ApprovalStatus, Ruling, Store, Undecidable};

use super::{labelled, moment};
use crate::config::Config;
use crate::report::{self, Align};
use crate::state;

const LISTED_CHARACTERS: usize = 80;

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

pub async fn run(config: &Config, action: Option<Action>) -> anyhow::Result<()> {
    let store = state::existing_store(config).await?;
    match action.unwrap_or(Action::List { all: false }) {
        Action::List { all } => {
            let approvals = store.approvals(None, Utc::now()).await?;
            list(approvals.iter().filter(|approval| all || approval.status == ApprovalStatus::Pending))
        }
        Action::Show { id } => show(&store.approval(id, Utc::now()).await?.ok_or(Undecidable::Unknown(id))?),
        Action::Approve(decision) => decide(&store, decision, true).await,
        Action::Deny(decision) => decide(&store, decision, false).await,
    }
}

async fn decide(store: &Store, Decision { id, comment }: Decision, approves: bool) -> anyhow::Result<()> {
    let by = state::operator();
    // The operator's own login to icepilot most likely has the same name.
    if store.approval(id, Utc::now()).await?.is_some_and(|it| by.strip_prefix("local:") == Some(&it.request.user_name))
    {
        return Err(Undecidable::OwnRequest(id).into());
    }
    let decided =
        store.decide_approval(Ruling { id, approves, by: &by, comment: comment.as_deref() }, Utc::now()).await??;
    report::print(format_args!("approval {id} is {}", <&str>::from(decided.status)))
}

fn list<'a>(approvals: impl Iterator<Item = &'a Approval>) -> anyhow::Result<()> {
    let row = |Approval { id, status, request, expires_at, .. }: &Approval| {
        let sql = request.sql.split_whitespace().collect::<Vec<_>>().join(" ");
        let sql = sql.char_indices().nth(LISTED_CHARACTERS).map_or(sql.clone(), |(end, _)| format!("{}…", &sql[..end]));
        [id.to_string(), <&str>::from(status).into(), request.user_name.clone(), moment(*expires_at), sql]
    };
    let columns = ["ID", "STATUS", "USER", "EXPIRES", "STATEMENT"].map(|title| (title, Align::Left));
    report::print(report::table(columns, approvals.map(row)))
}

fn show(
    Approval { id, status, request, requested_at, expires_at, decided_by, comment, .. }: &Approval,
) -> anyhow::Result<()> {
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
    report::print(format_args!("approval {id} is {}{}", <&str>::from(status), labelled(fields)))
}
