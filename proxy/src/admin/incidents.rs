//! `icepilot incidents`

use clap::{Args, Subcommand};
use icepilot_store::{Incident, Order, Step, Store, Unorderable};

use super::{labelled, moment};
use crate::config::Config;
use crate::report::{self, Align};
use crate::state;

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
    /// Have the server put back the commits that it rolled back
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

pub async fn run(config: &Config, action: Option<Action>) -> anyhow::Result<()> {
    let store = state::existing_store(config).await?;
    let (order, Decision { id, comment }) = match action.unwrap_or(Action::List { all: false }) {
        Action::List { all: true } => return list(&store.incidents().await?),
        Action::List { all: false } => return list(&store.open_incidents().await?),
        Action::Show { id } => return show(&find(&store, id).await?, &store.steps(Some(id), 0, u32::MAX).await?),
        Action::Apply(decision) => (Order::Apply, decision),
        Action::Undo(decision) => (Order::Undo, decision),
        Action::Dismiss(decision) => (Order::Dismiss, decision),
    };
    let mut incident = find(&store, id).await?;
    store.order(&mut incident, order, &state::operator(), comment.as_deref()).await??;
    let when = if incident.status.is_open() && !state::has_server(config) { ", once a server runs" } else { "" };
    report::print(format_args!("incident {id} is {}{when}", incident.status))
}

async fn find(store: &Store, id: i64) -> anyhow::Result<Incident> {
    Ok(store.incident(id).await?.ok_or(Unorderable::Unknown(id))?)
}

fn list(incidents: &[Incident]) -> anyhow::Result<()> {
    let row = |Incident { id, subject, status, opened_at, story, .. }: &Incident| {
        [
            id.to_string(),
            status.to_string(),
            moment(*opened_at),
            subject.clone(),
            story.kind().into(),
            story.summary().into(),
        ]
    };
    let columns = ["ID", "STATUS", "OPENED", "SUBJECT", "KIND", "SUMMARY"].map(|title| (title, Align::Left));
    report::print(report::table(columns, incidents.iter().map(row)))
}

fn show(Incident { id, subject, status, story, .. }: &Incident, steps: &[Step]) -> anyhow::Result<()> {
    let lines = |lines: Vec<String>| Some(lines.join("\n"));
    let step = |Step { at, status, actor, detail, .. }: &Step| {
        format!(
            "{} {status}{}: {detail}",
            moment(*at),
            actor.as_ref().map(|it| format!(" by {it}")).unwrap_or_default()
        )
    };
    let fields = [
        ("subject", Some(subject.clone())),
        ("found", lines(story.findings.iter().map(|finding| finding.detail.clone()).collect())),
        ("cause", Some(story.cause_name().into())),
        ("evidence", lines(story.evidence.clone())),
        ("job said", story.job_error.clone()),
        ("downstream", lines(story.blast_radius.clone())),
        ("fix", story.fix.as_ref().map(ToString::to_string)),
        ("timeline", lines(steps.iter().map(step).collect())),
    ];
    report::print(format_args!("incident {id} is {status}{}", labelled(fields)))
}
