//! `icepilot incidents`

use clap::{Args, Subcommand};

use super::{Target, labelled, moment, table};
use crate::api::incidents::{Filter, Incident, IncidentList, IncidentStory, Moment};
use crate::api::{Nothing, Remark};
use crate::{report, state};

#[derive(Subcommand)]
pub enum Action {
    /// List the open incidents [default]
    List {
        /// Also those that are closed
        #[arg(long)]
        all: bool,
    },
    /// Tell one's whole story
    Show { id: i64 },
    /// Have the server apply its fix
    Apply(Decision),
    /// Have the server undo its rollback, or take back its patch
    Undo(Decision),
    /// Close it as no trouble. Its commits count as normal from then on
    Dismiss(Decision),
}

#[derive(Args)]
pub struct Decision {
    id: i64,
    /// For its timeline
    #[arg(long)]
    comment: Option<String>,
}

pub async fn run(target: Target, action: Option<Action>) -> anyhow::Result<()> {
    let api = target.store().await?;
    let (verb, Decision { id, comment }) = match action.unwrap_or(Action::List { all: false }) {
        Action::List { all } => return report::show(api.get(&["incidents"], &Filter { all }).await?, list),
        Action::Show { id } => return report::show(api.get(&["incidents", &id.to_string()], &Nothing {}).await?, show),
        Action::Apply(decision) => ("apply", decision),
        Action::Undo(decision) => ("undo", decision),
        Action::Dismiss(decision) => ("dismiss", decision),
    };
    let has_server = target.url.is_some() || state::has_server(&target.setup.load()?);
    let story: IncidentStory = api.post(&["incidents", &id.to_string(), verb], &Remark { comment }).await?;
    let when = if story.incident.is_open && !has_server { ", once a server runs" } else { "" };
    report::show(story, |story| format!("incident {id} is {}{when}", story.incident.status))
}

fn list(IncidentList { incidents }: &IncidentList) -> String {
    let row = |Incident { id, subject, status, opened_at, kind, summary, .. }: &Incident| {
        [id.to_string(), status.to_string(), moment(*opened_at), subject.clone(), kind.clone(), summary.clone()]
    };
    table(["ID", "STATUS", "OPENED", "SUBJECT", "KIND", "SUMMARY"], incidents.iter().rev().map(row))
}

fn show(IncidentStory { incident, timeline }: &IncidentStory) -> String {
    let step = |Moment { at, status, actor, detail }: &Moment| {
        format!(
            "{} {status}{}: {detail}",
            moment(*at),
            actor.as_ref().map(|it| format!(" by {it}")).unwrap_or_default()
        )
    };
    let fields = [
        ("subject", Some(incident.subject.clone())),
        ("found", Some(incident.findings.join("\n"))),
        ("cause", Some(incident.cause.clone())),
        ("evidence", Some(incident.evidence.join("\n"))),
        ("job said", incident.job_error.clone()),
        ("downstream", Some(incident.downstream.join("\n"))),
        ("fix", incident.fix.clone()),
        ("timeline", Some(Vec::from_iter(timeline.iter().map(step)).join("\n"))),
    ];
    format!("incident {} is {}{}", incident.id, incident.status, labelled(fields))
}
