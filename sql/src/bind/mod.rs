//! The binder: names and types are resolved as PostgreSQL does, straight into a DataFusion logical plan.
//!
//! Engines rely on the shape of the plan:
//! - Its nodes are scans, values, projections, filters, joins, aggregates, windows, sorts, limits, `UNION ALL`,
//!   unnests and recursive queries.
//! - Each scan has an alias and a projection above it. Above that, every column is unqualified, has a
//!   generated name, and means one thing in the whole statement.
//! - Operands already have equal types, and every scalar function is a [`Call`](crate::Call), but for the two
//!   in `rows.rs`.
//! - `LATERAL` can copy a part of the plan, with its names and aliases.

mod access;
mod aggregate;
mod array;
mod calendar;
mod call;
mod catalog;
mod catalog_type;
mod coerce;
mod compare;
pub(crate) mod condition;
mod construct;
mod datetime;
pub(crate) mod decide;
pub(crate) mod decorrelate;
mod expr;
mod fence;
mod frame;
mod from;
mod grouping;
mod json;
mod literal;
mod math;
pub(crate) mod mysql;
mod names;
mod number;
mod operator;
mod ordered_set;
mod pattern;
mod plan;
mod predicate;
mod query;
mod regression;
pub(crate) mod restrict;
mod scope;
mod select;
mod set_operation;
mod set_returning;
mod setting;
mod subquery;
mod table;
mod text;
mod typed;
pub(crate) mod view;
mod window;
mod with;
pub(crate) mod write;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{Schema, SchemaRef};
use chrono::{DateTime, Utc};
use datafusion::catalog::TableProvider;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::LogicalPlan;
use icepilot_lake::{AsOf, MetadataTable, Table, TableName};
use icepilot_types::{QueryError, SqlState, Type, Zone};
use sqlparser::ast;

use crate::error::unsupported;
use crate::parse::Syntax;
use crate::parse::depth::{MAX_DEPTH, too_deep};
use crate::parse::mysql::MysqlQuery;
use crate::{Control, Query, SearchPath};
pub use call::POSTGRES_VERSION;
use restrict::{Restriction, Restrictions};
use scope::{Clause, Scope};
pub use setting::Settings;
pub use table::{Named, no_such_table, versions};
use view::StoredView;
use with::WithQuery;
use write::Writes;

/// Bounds the plan, which can outgrow the text where a `WITH` query or an operand is used twice.
const MAX_NODES: usize = 500_000;
const MAX_COLUMNS: usize = 1664;

type Result<T> = std::result::Result<T, QueryError>;

/// All that a query's meaning depends on, beside its text and parameters.
pub struct Context<'a> {
    pub tables: &'a HashMap<TableName, Named>,
    /// The past versions that [`versions`] asked for.
    pub versions: &'a HashMap<(TableName, AsOf), Arc<Table>>,
    /// `None` only within a guard's own expression.
    pub restrictions: Option<&'a dyn Restrictions>,
    /// Those that row filters read.
    pub filter_tables: &'a HashMap<TableName, Named>,
    pub search_path: SearchPath<'a>,
    pub directory: &'a crate::catalog::Lookup,
    pub user: &'a str,
    pub settings: &'a dyn Settings,
    pub zone: &'a Zone,
    pub now: DateTime<Utc>,
}

#[derive(Clone, Debug)]
pub enum Source {
    Iceberg(Arc<Table>),
    Metadata {
        table: Arc<Table>,
        kind: MetadataTable,
        provider: Arc<dyn TableProvider>,
    },
    /// Held by the proxy itself.
    System(Arc<dyn TableProvider>),
    /// Held by the session.
    /// With its [tags](TemporaryTable::tags).
    Temporary(Arc<dyn TableProvider>, Arc<[BTreeSet<String>]>),
}

#[derive(Clone, Copy)]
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
    /// What was done to each scan of an Iceberg table, but for those within row filters.
    pub restricted: HashMap<String, Restriction>,
    /// If its rows are the edits of an Iceberg table.
    pub writes: Option<Writes>,
    /// Whether it reads a setting or a variable that the session can change.
    pub reads_session: bool,
    /// Whether it reads the clock or draws random values, so that two runs can differ.
    pub is_volatile: bool,
    /// What its calls of `set_config` ask for, to be applied when it runs.
    pub assignments: Vec<Control>,
}

pub fn bind(query: &Query, context: &Context, parameters: Parameters) -> Result<BoundQuery> {
    let mut binder = Binder::new(context, parameters, query.parameter_count);
    binder.names_metadata_column = query.references.names_metadata_column;
    binder.mysql = query.mysql.as_deref();
    let relation = match query.syntax.as_ref() {
        Syntax::Select(select) => binder.query(select)?,
        Syntax::Dml(dml) => binder.dml(dml)?,
    };
    binder.check_assignments(&query.syntax)?;
    let relation = binder.for_clients(relation)?;
    match relation.columns.len() {
        0 => return Err(unsupported("a result without columns")),
        1..=MAX_COLUMNS => {}
        _ => {
            return Err(
                SqlState::ProgramLimitExceeded.error(format!("a result can have at most {MAX_COLUMNS} columns"))
            );
        }
    }
    let fields: Vec<_> = relation.columns.iter().map(|column| column.ty.field(&column.name)).collect();
    Ok(BoundQuery {
        plan: relation.plan,
        columns: Arc::new(Schema::new(fields)),
        parameters: binder.parameters(),
        sources: binder.sources,
        restricted: binder.restricted,
        writes: binder.writes,
        reads_session: binder.reads_session,
        is_volatile: binder.is_volatile,
        assignments: binder.assignments,
    })
}

struct Binder<'a> {
    context: &'a Context<'a>,
    parameter_types: Vec<Option<Type>>,
    parameter_values: Option<&'a [ArrayRef]>,
    sources: HashMap<String, Source>,
    restricted: HashMap<String, Restriction>,
    writes: Option<Writes>,
    reads_session: bool,
    /// Only then do tables show `_file` and the like.
    names_metadata_column: bool,
    /// Of the queries around the subquery being bound, outermost first.
    outer_scopes: Vec<Scope>,
    with_queries: Vec<WithQuery<'a>>,
    /// The views being bound, outermost first.
    open_views: Vec<(&'a TableName, &'a StoredView)>,
    /// Unless what is being bound is in PostgreSQL's dialect, as every view is.
    mysql: Option<&'a MysqlQuery>,
    /// Of the MySQL function whose definition is being bound.
    operands: Vec<mysql::Operand>,
    is_volatile: bool,
    assignments: Vec<Control>,
    names_generated: usize,
    depth: usize,
    nodes: usize,
}

impl<'a> Binder<'a> {
    fn new(context: &'a Context<'a>, parameters: Parameters<'a>, parameter_count: usize) -> Self {
        let (mut parameter_types, parameter_values) = match parameters {
            Parameters::Declared(types) => (types.to_vec(), None),
            Parameters::Values(values) => {
                (values.iter().map(|value| Type::from_arrow(value.data_type())).collect(), Some(values))
            }
        };
        parameter_types.resize(parameter_types.len().max(parameter_count), None);
        Self {
            context,
            parameter_types,
            parameter_values,
            sources: HashMap::new(),
            restricted: HashMap::new(),
            writes: None,
            reads_session: false,
            names_metadata_column: false,
            outer_scopes: Vec::new(),
            with_queries: Vec::new(),
            open_views: Vec::new(),
            mysql: None,
            operands: Vec::new(),
            is_volatile: false,
            assignments: Vec::new(),
            names_generated: 0,
            depth: 0,
            nodes: 0,
        }
    }

    fn parameters(&self) -> Vec<Type> {
        self.parameter_types.iter().map(|ty| ty.clone().unwrap_or(Type::Text)).collect()
    }

    /// The value of an expression that reads no row, as `ty` if one is given.
    fn constant(&mut self, expr: &'a ast::Expr, ty: Option<&Type>, clause: &'static str) -> Result<ScalarValue> {
        let value = self.expr(expr, &mut Clause::plain(&Scope::default(), clause))?;
        let value = match ty {
            Some(ty) => self.cast(value, ty)?,
            None => self.resolve(value, &Type::Text)?,
        };
        value.literal().cloned().ok_or_else(|| unsupported(format_args!("a value in {clause} that is not a constant")))
    }

    fn generate_name(&mut self) -> String {
        self.names_generated += 1;
        format!("c{}", self.names_generated)
    }

    /// Runs one level of recursion within the limits on depth and size.
    fn nested<T>(&mut self, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_DEPTH {
            return Err(too_deep());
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
