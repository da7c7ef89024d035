//! `icepilot queries`

use clap::{Args, Subcommand};
use icepilot_store::{QueryFilter, QueryStatus};

use super::{Target, abridged, moment, table};
use crate::api::Nothing;
use crate::api::queries::{PastQuery, QueryPage, RunningQueries};
use crate::gateway::RunningQuery;
use crate::report;

#[derive(Subcommand)]
pub enum Action {
    /// List the latest queries, newest first [default]
    List(Filter),
    /// List those that are under way, on any replica
    Running,
    /// Cancel one, wherever it runs
    Cancel {
        /// As `queries running` shows it
        query_id: String,
    },
}

#[derive(Args, Default)]
pub struct Filter {
    /// ok, failed, rejected or cancelled
    #[arg(long)]
    status: Option<QueryStatus>,
    #[arg(long)]
    engine: Option<String>,
    #[arg(long)]
    user: Option<String>,
    #[arg(long)]
    group: Option<String>,
    /// A part of the SQL, or a query id
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// How many, up to 1,000 [default: 100]
    #[arg(long, value_name = "N")]
    limit: Option<u32>,
}

pub async fn run(target: Target, action: Option<Action>) -> anyhow::Result<()> {
    let api = target.server()?;
    match action.unwrap_or_else(|| Action::List(Filter::default())) {
        Action::List(Filter { status, engine, user, group, search, limit }) => {
            let filter = QueryFilter { status, engine, user, group, search, limit, before: None };
            report::show(api.get(&["queries"], &filter).await?, past)
        }
        Action::Running => report::show(api.get(&["queries", "running"], &Nothing {}).await?, running),
        Action::Cancel { query_id } => {
            let done: Nothing = api.post(&["queries", &query_id, "cancel"], &Nothing {}).await?;
            report::show(done, |_| format!("cancelled {query_id}"))
        }
    }
}

fn past(QueryPage { queries }: &QueryPage) -> String {
    let row = |it: &PastQuery| {
        let ([id, engine], status) =
            ([&it.query_id, &it.engine].map(|text| text.clone().unwrap_or("-".into())), <&str>::from(it.status));
        [
            id,
            moment(it.started_at),
            it.user_name.clone(),
            engine,
            status.into(),
            format!("{:.1}", it.duration_ms),
            abridged(&it.sql),
        ]
    };
    table(["ID", "STARTED", "USER", "ENGINE", "STATUS", "MS", "STATEMENT"], queries.iter().map(row))
}

fn running(RunningQueries { queries }: &RunningQueries) -> String {
    let row = |it: &RunningQuery| {
        let engine = it.engine.clone().unwrap_or("-".into());
        [
            it.query_id.clone(),
            moment(it.started_at),
            it.replica.clone(),
            it.user_name.clone(),
            engine,
            abridged(&it.sql),
        ]
    };
    table(["ID", "STARTED", "REPLICA", "USER", "ENGINE", "STATEMENT"], queries.iter().map(row))
}
