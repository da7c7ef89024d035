//! A statement's parameter types and result columns, found without running it.

use icepilot_protocols::Description;
use icepilot_sql::{Control, CreateTable, Parameters, Statement, WireCommand, Write, bind_decision, call_parameters};
use icepilot_types::{QueryError, Type};

use super::call;
use super::request::Request;
use super::session::unsupported;
use super::stream::{EXPLAIN_COLUMN, text_column};

impl Request {
    pub async fn describe(&self, statement: &Statement, declared: &[Option<Type>]) -> Result<Description, QueryError> {
        let as_declared = || declared.iter().map(|ty| ty.clone().unwrap_or(Type::Text)).collect();
        let bind = |query| self.bind(query, Parameters::Declared(declared));
        let (parameters, columns) = match statement {
            Statement::Query(query) => bind(query).await.map(|bound| (bound.parameters, Some(bound.columns)))?,
            Statement::Explain { query, .. } => (bind(query).await?.parameters, Some(text_column(EXPLAIN_COLUMN))),
            Statement::Control(Control::Show(name)) => (as_declared(), Some(self.show_rows(name.as_deref())?.schema())),
            Statement::Wire(command) => match command.as_ref() {
                WireCommand::Declare { query, .. } | WireCommand::CopyOut { query, .. } => {
                    (bind(query).await?.parameters, None)
                }
                _ => (as_declared(), None),
            },
            Statement::Control(_) => (as_declared(), None),
            Statement::Decide(decide) => (
                self.without_tables(|context| bind_decision(decide, context, Parameters::Declared(declared)))?
                    .parameters,
                None,
            ),
            Statement::Other { command } => return Err(unsupported(command)),
            Statement::Write(write) => match write.as_ref() {
                Write::Rows { query, .. } | Write::CreateTable(CreateTable { query: Some(query), .. }) => {
                    (bind(query).await?.parameters, None)
                }
                Write::Call(call) => (
                    self.without_tables(|context| call_parameters(call, context, declared))?,
                    Some(call::columns(call.routine)),
                ),
                Write::Copy(_) | Write::Truncate(_) | Write::CreateTable(_) | Write::Define(_) => (as_declared(), None),
                Write::Unsupported(command) => return Err(unsupported(command)),
            },
        };
        Ok(Description { parameters, columns })
    }
}
