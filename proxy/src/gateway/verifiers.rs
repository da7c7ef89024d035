//! A policy's assertions about a table. They see it whole, past every guard, so all that they tell is whether they hold.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{AsArray, RecordBatch};
use futures::{StreamExt, TryStreamExt};
use icepilot_access::Principal;
use icepilot_lake::TableName;
use icepilot_maintenance::Verdict;
use icepilot_protocols::Reply;
use icepilot_sql::{Placeholders, Statement};
use icepilot_types::QueryError;

use super::Shared;
use super::request::Request;
use super::stream::{self, Pace, crashed};
use super::view::View;
use crate::config::anyone;

const DEADLINE: Duration = Duration::from_secs(600);

impl Shared {
    pub(super) async fn verify(self: &Arc<Self>, table: &TableName, view: &View) -> Vec<Verdict> {
        let mut verdicts = Vec::new();
        for (name, sql) in self.config.verifiers(table) {
            let failure = match self.ask(table, &sql, view).await.as_deref() {
                Ok([answer]) if answer.num_rows() == 1 && answer.num_columns() == 1 => {
                    match answer.column(0).as_boolean_opt().map(|answer| answer.true_count()) {
                        Some(1) => None,
                        Some(_) => Some("fails".into()),
                        None => Some("gives no boolean".into()),
                    }
                }
                Ok(_) => Some("does not give one value".into()),
                // The message may quote a value.
                Err(error) => Some(format!("ends in error {}, which icepilot.queries has", error.state.code())),
            };
            verdicts.push(Verdict { name: format!("\"{name}\" of {table}"), failure });
        }
        verdicts
    }

    async fn ask(self: &Arc<Self>, table: &TableName, sql: &str, view: &View) -> Result<Vec<RecordBatch>, QueryError> {
        let Some((_, Statement::Query(query))) = icepilot_sql::parse(sql, Placeholders::Numbered)?.pop() else {
            return Err(crashed());
        };
        let principal = Arc::new(Principal::system("verifier", anyone()));
        let mut request = Request { view: view.clone(), ..self.request_of(principal, self.verifying.clone(), sql) };
        Arc::make_mut(&mut request.identity).catalog = table.catalog.clone();
        let settings = Arc::make_mut(&mut request.settings);
        (settings.search_path, settings.statement_timeout) = (vec![table.namespace.clone()], Some(DEADLINE));
        match stream::start(request, query, None, Pace::Engine).await? {
            Reply::Rows { rows, .. } => rows.take(2).try_collect().await,
            _ => Err(crashed()),
        }
    }
}
