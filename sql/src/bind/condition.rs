//! A condition on the rows of a batch, such as a contract's invariant. It reads no table and knows no session.

use std::collections::HashMap;

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use chrono::Utc;
use datafusion::common::DFSchema;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::physical_expr::create_physical_expr;
use icepilot_types::{SqlState, Type, Zone};
use sqlparser::ast;

use super::scope::{Clause, Scope};
use super::typed::Typed;
use super::{Binder, Context, Parameters, Result, Settings};
use crate::SearchPath;
use crate::catalog::Lookup;
use crate::error::{ForClient, unsupported};
use crate::parse::{References, expression};

#[derive(Debug)]
pub struct Condition(ast::Expr);

struct NoSession;

impl Condition {
    pub fn parse(text: &str) -> Result<Self> {
        let (condition, mut references) = (expression(text)?, References::default());
        references.collect(&condition).map_err(|_| unsupported("a write in a condition"))?;
        if references.parameter_count()? > 0 || !references.relations.is_empty() {
            return Err(unsupported("a parameter or a table in a condition"));
        }
        Ok(Self(condition))
    }

    /// It is bound anew each time, so `now()` moves on. A batch without rows shows whether it fits the columns.
    pub fn evaluate(&self, rows: &RecordBatch) -> Result<BooleanArray> {
        let (tables, versions) = (HashMap::new(), HashMap::new());
        let context = Context {
            tables: &tables,
            versions: &versions,
            restrictions: None,
            filter_tables: &tables,
            search_path: SearchPath { catalog: "", namespaces: &[] },
            directory: &Lookup::default(),
            user: "",
            settings: &NoSession,
            zone: &Zone::default(),
            now: Utc::now(),
        };
        let columns = rows.schema_ref().fields().iter().map(|field| {
            let ty = Type::from_arrow(field.data_type()).ok_or_else(|| unsupported(field.data_type()));
            (field.name().clone(), ty.map(|ty| Typed::column(field.name(), ty)))
        });
        let (scope, mut binder) = (Scope::of(&[], columns), Binder::new(&context, Parameters::Values(&[]), 0));
        let value = binder.expr(&self.0, &mut Clause::plain(&scope, "a condition"))?;
        let value = binder
            .implicit(value, &Type::Bool)?
            .ok_or_else(|| SqlState::DatatypeMismatch.error("it is no condition"))?;
        let schema = DFSchema::try_from(rows.schema()).for_client()?;
        let physical = create_physical_expr(&value.expr, &schema, &ExecutionProps::new()).for_client()?;
        Ok(physical.evaluate(rows).and_then(|it| it.into_array(rows.num_rows())).for_client()?.as_boolean().clone())
    }
}

impl Settings for NoSession {
    fn get(&self, _: &str) -> Option<String> {
        None
    }

    fn process_id(&self) -> i32 {
        0
    }

    fn attribute(&self, _: &str) -> Option<&str> {
        None
    }
}
