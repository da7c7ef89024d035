//! Each kind of statement in MySQL's dialect: how it is admitted, described and run.

use std::sync::Arc;

use arrow::array::ArrayRef;
use datafusion::common::ScalarValue;
use futures::TryStreamExt;
use icepilot_protocols::{Description, Kill, Reply, Session as _};
use icepilot_sql::from_datafusion;
use icepilot_sql::mysql::{self, Assignment, MysqlStatement, Show, Value};
use icepilot_types::{QueryError, Type};

use super::Connection;
use super::show::Shown;
use crate::gateway::session::Parsed;
use crate::gateway::stream::{Pace, crashed, one_batch};

#[derive(Clone)]
pub struct Statement(Arc<Kind>);

enum Kind {
    Shared(Arc<Parsed>),
    Use(String),
    /// With its text, here and below.
    Set(Vec<Assignment>, String),
    Show(Show, String),
    Kill(u64, Kill),
}

impl Connection {
    /// The read-only guard sees the whole text first, so that nothing of a refused one runs.
    pub(super) fn parse_text(&self, sql: &str) -> Result<Vec<Statement>, QueryError> {
        let statements = mysql::parse(sql, self.variables().mode).map_err(|error| self.session.refuse(sql, error))?;
        let admit = |(text, statement): (&str, MysqlStatement)| {
            let kind = match statement {
                MysqlStatement::Shared(statement) => Kind::Shared(self.session.adopt(text, statement)?),
                MysqlStatement::Use(database) => Kind::Use(database),
                MysqlStatement::Set(assignments) => Kind::Set(assignments, text.into()),
                MysqlStatement::Show(show) => Kind::Show(show, text.into()),
                MysqlStatement::Kill { id, only_query: true } => Kind::Kill(id, Kill::Query),
                MysqlStatement::Kill { id, only_query: false } => Kind::Kill(id, Kill::Connection),
            };
            Ok(Statement(Arc::new(kind)))
        };
        statements.into_iter().map(admit).collect()
    }

    pub(super) async fn describe_statement(
        &mut self,
        Statement(kind): &Statement,
        declared: &[Option<Type>],
    ) -> Result<Description, QueryError> {
        let columns = match kind.as_ref() {
            Kind::Shared(parsed) => return self.session.describe(parsed, declared).await,
            Kind::Show(show, text) => match self.show(show, text).await? {
                Shown::Query(parsed) => return self.session.describe(&parsed, declared).await,
                Shown::Rows(rows) => Some(rows.schema()),
            },
            Kind::Use(_) | Kind::Set(..) | Kind::Kill(..) => None,
        };
        Ok(Description { parameters: Vec::new(), columns })
    }

    pub(super) async fn run_statement(
        &mut self,
        Statement(kind): &Statement,
        parameters: &[ArrayRef],
        pace: Pace,
    ) -> Result<Reply, QueryError> {
        match kind.as_ref() {
            Kind::Shared(parsed) => {
                self.rules.prepare(&mut self.session, parsed, self.autocommit).await?;
                self.rules.execute(&mut self.session, parsed, parameters, pace).await
            }
            Kind::Show(show, text) => match self.show(show, text).await? {
                Shown::Query(parsed) => self.session.execute(&parsed, parameters).await,
                Shown::Rows(rows) => Ok(one_batch(rows)),
            },
            Kind::Use(database) => self.use_database(database).await.map(|()| Reply::Done("USE")),
            Kind::Kill(id, kill) => self.process.kill(*id, *kill).await.map(|()| Reply::Done("KILL")),
            Kind::Set(assignments, text) => {
                let mut values = Vec::new();
                for Assignment { value, .. } in assignments {
                    values.push(self.evaluate(value, text).await?);
                }
                for (Assignment { variable, .. }, value) in assignments.iter().zip(values) {
                    self.assign(variable, value).await?;
                }
                Ok(Reply::Done("SET"))
            }
        }
    }

    /// `None` is `DEFAULT`.
    async fn evaluate(&mut self, value: &Value, text: &str) -> Result<Option<ScalarValue>, QueryError> {
        Ok(Some(match value {
            Value::Default => return Ok(None),
            Value::Null => ScalarValue::Null,
            Value::Integer(integer) => (*integer).into(),
            Value::Text(text) => text.as_str().into(),
            Value::Computed(query) => {
                let parsed = self.session.adopt(text, query.clone())?;
                let Reply::Rows { rows, .. } = self.session.execute(&parsed, &[]).await? else { return Err(crashed()) };
                let batches: Vec<_> = rows.try_collect().await?;
                let row = batches.iter().find(|batch| batch.num_rows() > 0).ok_or_else(crashed)?;
                ScalarValue::try_from_array(row.column(0), 0).map_err(|error| from_datafusion(&error))?.compacted()
            }
        }))
    }
}
