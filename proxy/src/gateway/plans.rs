//! Queries that were admitted before. A repeated one skips binding, the guards' work and the optimizer, so its key holds
//! all that those depend on.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use icepilot_access::Method;
use icepilot_lake::{Table, TableName};
use icepilot_router::{Admitted, ResultKey};
use icepilot_sql::{Named, Parameters, Query, SelectSyntax, Source};
use icepilot_types::QueryError;
use moka::policy::EvictionPolicy;
use moka::sync::Cache;

use super::docket::Disclosure;
use super::record::Recorder;
use super::request::Request;
use super::resolve::Resolved;

const LOOKUPS: &str = "icepilot_plan_cache_lookups_total";
const CAPACITY_BYTES: u64 = 128 << 20;
/// A plan keeps its version of each table in memory.
const KEPT_IDLE: Duration = Duration::from_secs(30);
const MAX_KEY_BYTES: usize = 16 << 10;

pub(super) struct Plans {
    cache: Cache<Key, Arc<Planned>>,
    /// Misses, and hits.
    lookups: [metrics::Counter; 2],
}

pub(super) struct Planned {
    pub query: Arc<Admitted>,
    /// Or why its result can't be used twice.
    pub result_key: Result<Arc<ResultKey>, &'static str>,
    disclosure: Option<Arc<Disclosure>>,
    /// So that no other table comes to have an address that is in the key.
    tables: Vec<Arc<Table>>,
}

#[derive(PartialEq, Eq, Hash)]
struct Key {
    user: (String, Method),
    group: String,
    /// MySQL names a result's columns by the text.
    text: Arc<str>,
    syntax: SelectSyntax,
    parameters: Vec<(DataType, ScalarValue)>,
    search_path: (String, Vec<String>),
    zone: String,
    /// A MySQL session's `sql_select_limit`.
    mysql: Option<String>,
    meanings: BTreeMap<TableName, Meaning>,
    filter_tables: BTreeMap<TableName, Meaning>,
}

#[derive(PartialEq, Eq, Hash)]
enum Meaning {
    /// By its address, since a [`Table`] never changes.
    Table(usize),
    View(String),
}

impl Plans {
    pub fn new() -> Self {
        let weigh = |key: &Key, planned: &Arc<Planned>| {
            let plans = 64 * key.text.len() + planned.result_key.as_ref().map_or(0, |key| 3 * key.bytes);
            let tables = planned.tables.iter().map(|table| table.weight());
            tables.fold(plans.try_into().unwrap_or(u32::MAX), u32::saturating_add)
        };
        let cache = Cache::builder().eviction_policy(EvictionPolicy::lru()).time_to_idle(KEPT_IDLE);
        metrics::describe_counter!(LOOKUPS, "Queries, by whether their plan was known");
        let lookups = ["miss", "hit"].map(|outcome| metrics::counter!(LOOKUPS, "outcome" => outcome));
        Self { cache: cache.max_capacity(CAPACITY_BYTES).weigher(weigh).build(), lookups }
    }
}

impl Request {
    pub async fn planned(
        &self,
        query: &Query,
        parameters: &[ArrayRef],
        recorder: &mut Recorder,
    ) -> Result<Arc<Planned>, QueryError> {
        if self.docket.text.len() > MAX_KEY_BYTES {
            self.leave_connection().await;
        }
        let resolved = self.resolve(query).await?;
        let key = self.plan_key(query, parameters, &resolved);
        let known = key.as_ref().and_then(|key| self.shared.plans.cache.get(key));
        self.shared.plans.lookups[usize::from(known.is_some())].increment(1);
        if let Some(planned) = known {
            let _ = planned.disclosure.clone().map(|disclosure| self.docket.disclosure.set(disclosure));
            recorder.planned(&planned.query.estimate);
            return Ok(planned);
        }
        self.leave_connection().await;
        let bound = self.bind_resolved(query, &resolved, Parameters::Values(parameters)).await?;
        let guarded = self.warden().apply(bound).await?;
        recorder.planned(&guarded.estimate);
        // Planning can't be interrupted, so a cancel or a timeout that came meanwhile has its turn before the query runs.
        tokio::task::yield_now().await;
        let query = Arc::new(guarded.admit()?);
        let is_lasting = !query.is_volatile
            && !query.reads_session
            && query.sources.values().all(|source| matches!(source, Source::Iceberg(_)));
        let planned = Arc::new(Planned {
            result_key: ResultKey::of(&query, &self.identity.group.name).map(Arc::new),
            query,
            disclosure: self.docket.disclosure.get().cloned(),
            tables: [&resolved.tables, &resolved.filter_tables].into_iter().flat_map(tables_of).collect(),
        });
        if let Some(key) = key.filter(|_| is_lasting) {
            self.shared.plans.cache.insert(key, planned.clone());
        }
        Ok(planned)
    }

    fn plan_key(&self, query: &Query, parameters: &[ArrayRef], resolved: &Resolved) -> Option<Key> {
        let bytes = self.docket.text.len()
            + parameters.iter().map(|it| it.to_data().get_slice_memory_size().unwrap_or(0)).sum::<usize>();
        let value = |value: &ArrayRef| {
            Some((value.data_type().clone(), ScalarValue::try_from_array(value, 0).ok()?.compacted()))
        };
        let meaning = |(name, named): (&TableName, &Named)| match named {
            Named::Iceberg(table) => Some((name.clone(), Meaning::Table(Arc::as_ptr(table).addr()))),
            Named::View(view) => Some((name.clone(), Meaning::View(view.location.clone()))),
            Named::Temporary { .. } | Named::System { .. } | Named::Unusable(_) => None,
        };
        let principal = self.identity.principal();
        Some(Key {
            syntax: SelectSyntax::of(query).filter(|_| bytes <= MAX_KEY_BYTES)?,
            meanings: resolved.tables.iter().map(meaning).collect::<Option<_>>()?,
            filter_tables: resolved.filter_tables.iter().map(meaning).collect::<Option<_>>()?,
            parameters: parameters.iter().map(value).collect::<Option<_>>()?,
            user: (principal.user.clone(), principal.method.clone()),
            group: self.identity.group.name.clone(),
            text: self.docket.text.clone(),
            search_path: (self.identity.catalog.clone(), self.settings.search_path.clone()),
            zone: self.settings.zone.name().into(),
            mysql: self.select_limit(),
        })
    }
}

fn tables_of(meanings: &HashMap<TableName, Named>) -> impl Iterator<Item = Arc<Table>> {
    meanings.values().filter_map(|named| if let Named::Iceberg(table) = named { Some(table.clone()) } else { None })
}
