//! The relations that the proxy answers from its own state: those of the `icepilot` namespace, PostgreSQL's and MySQL's.

mod approvals;
mod audit;
mod branches;
pub(super) mod contracts;
mod definition;
mod directory;
pub(super) mod engines;
pub(super) mod incidents;
mod insights;
mod intents;
mod lineage;
pub(super) mod mysql;
mod oids;
pub(super) mod operations;
mod policies;
mod postgres;
mod provider;
mod queries;
mod structure;
pub(super) mod tables;

use std::fmt;
use std::sync::{Arc, LazyLock};

use arrow::array::{
    ArrayRef, BooleanArray, Float64Array, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray,
};
use arrow::datatypes::SchemaRef;
use chrono::{DateTime, Utc};
use datafusion::catalog::streaming::StreamingTable;
use datafusion::error::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use icepilot_lake::TableName;
use icepilot_sql::Named;
use icepilot_sql::catalog::{INFORMATION_SCHEMA, PG_CATALOG, PG_TEMP, Relation, RelationKind};
use icepilot_store::StoreError;
use icepilot_types::{QueryError, SqlState, Type};

use super::approval::Approvals;
use super::request::Request;
pub use contracts::ContractState;
pub(super) use directory::Directories;
pub use engines::status as engine_status;

const NAMESPACE: &str = "icepilot";
const PAGE_ROWS: u32 = 4096;

type Columns = Vec<(&'static str, ArrayRef)>;
/// Rows come in pages, so that a long history is never in memory whole.
type Pages<Row> = BoxStream<'static, Result<Vec<Row>, QueryError>>;

/// A namespace of the lake that has such a name is out of reach.
pub(super) fn is_reserved(namespace: &str) -> bool {
    [NAMESPACE, PG_CATALOG, INFORMATION_SCHEMA, PG_TEMP, "pg_temp"].contains(&namespace)
}

pub(super) fn has(name: &TableName) -> bool {
    postgres::has(name) || (name.namespace == NAMESPACE && OWN.iter().any(|relation| relation.name == name.table))
}

/// Nothing is read until the relation is scanned.
pub(super) fn relation(name: &TableName, request: &Request, directories: &Directories) -> Option<Named> {
    match name.namespace.as_str() {
        NAMESPACE => table(&name.table, request.clone()),
        INFORMATION_SCHEMA if request.variables.is_some() => mysql::relation(name, directories),
        PG_CATALOG | INFORMATION_SCHEMA if request.shared.lake.catalog(&name.catalog).is_ok() => {
            postgres::relation(name, directories)
        }
        _ => None,
    }
}

/// Those of [`table`], for a listing. The OID of their schema is left for it.
static OWN: LazyLock<Vec<Relation>> = LazyLock::new(|| {
    let tables = [
        ("engines", engines::columns(&[])),
        ("operations", operations::columns(&[])),
        ("queries", queries::columns(&[])),
        ("tables", tables::columns(&[])),
        ("approvals", approvals::columns(&[])),
        ("audit", audit::columns(&[])),
        ("insights", insights::columns(&[])),
        ("intents", intents::columns(&[])),
        ("incidents", incidents::columns(&[])),
        ("incident_steps", incidents::step_columns(&[])),
        ("lineage", lineage::columns(&[])),
        ("branches", branches::columns(&[])),
        ("policies", policies::columns(&[])),
        ("contracts", contracts::columns(&[])),
        ("patches", contracts::patch_columns(&[])),
    ];
    let relations = tables.into_iter().zip(16_001..).map(|((name, columns), oid)| {
        let typed = columns.iter().filter_map(|(name, values)| Some((*name, Type::from_arrow(values.data_type())?)));
        let (structure, kind) = (Arc::new(structure::of_columns(typed)), RelationKind::View);
        Relation {
            oid,
            namespace: NAMESPACE.into(),
            namespace_oid: 0,
            name: name.into(),
            kind,
            changes: Vec::new(),
            structure,
        }
    });
    relations.collect()
});

fn table(name: &str, request: Request) -> Option<Named> {
    let approvals =
        async |request: Request| Approvals(&request.shared.store).visible_to(request.identity.principal()).await;
    match name {
        "queries" => source(queries::columns, move || queries::read(&request)),
        "audit" => source(audit::columns, move || audit::read(&request)),
        "approvals" => source(approvals::columns, move || stream::once(approvals(request.clone())).boxed()),
        "engines" => source(engines::columns, move || stream::iter([Ok(engines::read(&request))]).boxed()),
        "tables" => source(tables::columns, move || stream::once(tables::read(request.clone())).boxed()),
        "operations" => source(operations::columns, move || stream::once(operations::read(request.clone())).boxed()),
        "insights" => source(insights::columns, move || stream::once(insights::read(request.clone())).boxed()),
        "intents" => source(intents::columns, move || stream::once(intents::read(request.clone())).boxed()),
        "incidents" => source(incidents::columns, move || stream::once(incidents::read(request.clone())).boxed()),
        "incident_steps" => source(incidents::step_columns, move || incidents::read_steps(request.clone())),
        "lineage" => source(lineage::columns, move || lineage::read(request.clone())),
        "branches" => source(branches::columns, move || stream::once(branches::read(request.clone())).boxed()),
        "contracts" => source(contracts::columns, move || stream::once(contracts::read(request.clone())).boxed()),
        "patches" => {
            source(contracts::patch_columns, move || stream::once(contracts::read_patches(request.clone())).boxed())
        }
        "policies" => source(policies::columns, move || stream::once(policies::read(request.clone())).boxed()),
        _ => None,
    }
}

/// `page` is given the id that its rows come after, and how many it may have.
fn paged<Row: Send + 'static, Page: Future<Output = Result<Vec<Row>, StoreError>> + Send + 'static>(
    page: impl Fn(i64, u32) -> Page + Send + 'static,
    id: fn(&Row) -> i64,
) -> Pages<Row> {
    let pages = stream::try_unfold(Some(0), move |after_id| {
        let page = after_id.map(|after_id| page(after_id, PAGE_ROWS));
        async move {
            let Some(page) = page else { return Ok(None) };
            let rows = page.await.map_err(store_failure)?;
            let next = rows.last().map(id).filter(|_| rows.len() == PAGE_ROWS as usize);
            Ok(Some((rows, next)))
        }
    });
    pages.boxed()
}

fn source<Row: 'static>(
    columns: fn(&[Row]) -> Columns,
    read: impl Fn() -> Pages<Row> + Send + Sync + 'static,
) -> Option<Named> {
    let batch = move |rows: &[Row]| {
        RecordBatch::try_from_iter_with_nullable(columns(rows).into_iter().map(|(name, values)| (name, values, true)))
    };
    let schema = batch(&[]).ok()?.schema();
    let batches = move || {
        read().map(move |page| Ok(batch(&page.map_err(|error| DataFusionError::External(error.into()))?)?)).boxed()
    };
    let partition = Arc::new(Partition { schema: schema.clone(), batches: Box::new(batches) });
    Some(Named::System {
        provider: Arc::new(StreamingTable::try_new(schema, vec![partition]).ok()?),
        types: Vec::new(),
    })
}

struct Partition {
    schema: SchemaRef,
    batches: Box<dyn Fn() -> BoxStream<'static, Result<RecordBatch, DataFusionError>> + Send + Sync>,
}

impl PartitionStream for Partition {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), (self.batches)()))
    }
}

impl fmt::Debug for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("system table")
    }
}

pub fn store_failure(error: StoreError) -> QueryError {
    tracing::error!(%error, "could not use the store");
    SqlState::IoError.error("could not use icepilot's own state").with_hint("The server's log has the cause.")
}

pub(super) fn texts<'a, Row, Text: AsRef<str>>(rows: &'a [Row], value: impl Fn(&'a Row) -> Option<Text>) -> ArrayRef {
    Arc::new(rows.iter().map(value).collect::<StringArray>())
}

pub(super) fn integers<Row, Integer: TryInto<i64>>(rows: &[Row], value: impl Fn(&Row) -> Option<Integer>) -> ArrayRef {
    Arc::new(rows.iter().map(|row| value(row)?.try_into().ok()).collect::<Int64Array>())
}

pub(super) fn booleans<Row>(rows: &[Row], value: impl Fn(&Row) -> bool) -> ArrayRef {
    Arc::new(rows.iter().map(|row| Some(value(row))).collect::<BooleanArray>())
}

fn floats<Row>(rows: &[Row], value: impl Fn(&Row) -> Option<f64>) -> ArrayRef {
    Arc::new(rows.iter().map(value).collect::<Float64Array>())
}

fn instants<Row>(rows: &[Row], value: impl Fn(&Row) -> Option<DateTime<Utc>>) -> ArrayRef {
    let micros: TimestampMicrosecondArray = rows.iter().map(|row| Some(value(row)?.timestamp_micros())).collect();
    Arc::new(micros.with_timezone("UTC"))
}

/// NULL for an empty list.
fn joined(names: impl IntoIterator<Item = String>) -> Option<String> {
    names.into_iter().reduce(|list, name| format!("{list}, {name}"))
}
