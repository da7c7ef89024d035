//! The binder: names and types are resolved as PostgreSQL does, straight into a DataFusion logical plan.
//!
//! Engines rely on the shape of the plan:
//! - Its nodes are scans, values, projections, filters, joins, aggregates, windows, sorts, limits and `UNION ALL`.
//! - Each scan has its own alias and a projection above it. Above that, every column is unqualified, has a
//!   generated name, and means one thing in the whole statement.
//! - Operands already have equal types, and every scalar function is a [`Call`](crate::Call).

mod aggregate;
mod call;
mod coerce;
mod compare;
mod datetime;
mod expr;
mod fence;
mod from;
mod literal;
mod names;
mod number;
mod operator;
mod plan;
mod predicate;
mod query;
mod scope;
mod select;
mod set_operation;
mod subquery;
mod typed;
mod window;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{Field, Schema, SchemaRef};
use chrono::{DateTime, Utc};
use datafusion::catalog::TableProvider;
use datafusion::logical_expr::LogicalPlan;
use icepilot_lake::{Table, TableName};
use icepilot_types::{QueryError, SqlState, Type, Zone};
use sqlparser::ast;

use crate::Query;
use crate::error::unsupported;
pub use call::POSTGRES_VERSION;
use scope::Scope;

const MAX_DEPTH: usize = 400;
/// Bounds the plan, which can outgrow the text where a `WITH` query or an operand is used twice.
const MAX_NODES: usize = 500_000;
const MAX_COLUMNS: usize = 1664;

type Result<T> = std::result::Result<T, QueryError>;

/// All that a query's meaning depends on, beside its text and parameters.
pub struct Context<'a> {
    pub tables: &'a HashMap<TableName, Source>,
    pub catalog: &'a str,
    pub search_path: &'a [String],
    pub user: &'a str,
    pub zone: &'a Zone,
    pub now: DateTime<Utc>,
}

#[derive(Clone, Debug)]
pub enum Source {
    Iceberg(Arc<Table>),
    /// Held by the proxy itself.
    System(Arc<dyn TableProvider>),
}

pub enum Parameters<'a> {
    /// To describe a query: the types that the client declared. The others are inferred.
    Declared(&'a [Option<Type>]),
    /// To run it: an array of one value each.
    Values(&'a [ArrayRef]),
}

#[derive(Clone, Debug)]
pub struct BoundQuery {
    pub plan: LogicalPlan,
    /// The result's names and types, whichever engine runs the plan. Names may repeat.
    pub columns: SchemaRef,
    pub parameters: Vec<Type>,
    /// What each scan reads, by its alias.
    pub sources: HashMap<String, Source>,
}

pub fn bind(query: &Query, context: &Context, parameters: Parameters) -> Result<BoundQuery> {
    let (mut parameter_types, values) = match parameters {
        Parameters::Declared(types) => (types.to_vec(), None),
        Parameters::Values(values) => {
            (values.iter().map(|value| Type::from_arrow(value.data_type())).collect(), Some(values))
        }
    };
    parameter_types.resize(parameter_types.len().max(query.parameter_count), None);
    let mut binder = Binder {
        context,
        parameter_types,
        parameter_values: values,
        sources: HashMap::new(),
        outer_scopes: Vec::new(),
        with_queries: Vec::new(),
        names_generated: 0,
        depth: 0,
        nodes: 0,
    };
    let relation = binder.query(&query.syntax)?;
    match relation.columns.len() {
        0 => return Err(unsupported("a result without columns")),
        1..=MAX_COLUMNS => {}
        _ => {
            return Err(
                SqlState::ProgramLimitExceeded.error(format!("a result can have at most {MAX_COLUMNS} columns"))
            );
        }
    }
    let fields: Vec<_> =
        relation.columns.iter().map(|column| Field::new(&column.name, column.ty.to_arrow(), true)).collect();
    Ok(BoundQuery {
        plan: relation.plan,
        columns: Arc::new(Schema::new(fields)),
        parameters: binder.parameter_types.into_iter().map(|ty| ty.unwrap_or(Type::Text)).collect(),
        sources: binder.sources,
    })
}

struct Binder<'a> {
    context: &'a Context<'a>,
    parameter_types: Vec<Option<Type>>,
    parameter_values: Option<&'a [ArrayRef]>,
    sources: HashMap<String, Source>,
    /// Of the queries around the subquery being bound, outermost first.
    outer_scopes: Vec<Scope>,
    with_queries: Vec<WithQuery<'a>>,
    names_generated: usize,
    depth: usize,
    nodes: usize,
}

/// Bound anew at each use, so that each has its own columns and its own pruning.
#[derive(Clone, Copy)]
struct WithQuery<'a> {
    definition: &'a ast::Cte,
    /// How many outer scopes its definition can see.
    outer_scopes: usize,
}

impl Binder<'_> {
    fn generate_name(&mut self) -> String {
        self.names_generated += 1;
        format!("c{}", self.names_generated)
    }

    /// Runs one level of recursion within the limits on depth and size.
    fn nested<T>(&mut self, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_DEPTH {
            return Err(
                SqlState::StatementTooComplex.error(format!("statement is nested over {MAX_DEPTH} levels deep"))
            );
        }
        self.spend(1)?;
        self.depth += 1;
        let bound = bind(self);
        self.depth -= 1;
        bound
    }

    fn spend(&mut self, nodes: usize) -> Result<()> {
        self.nodes += nodes;
        if self.nodes > MAX_NODES {
            return Err(SqlState::StatementTooComplex.error(format!("statement expands to over {MAX_NODES} nodes")));
        }
        Ok(())
    }
}
