//! What the engines in this process can't be made to do: be down, be overloaded, or fail on cue.

use std::collections::HashMap;

use arrow::array::Int32Array;
use async_trait::async_trait;
use datafusion::logical_expr::LogicalPlanBuilder;
use icepilot_access::Rights;
use icepilot_lake::BytesRead;
use icepilot_sql::{BoundQuery, HashKey};

use super::*;
use crate::{Circuit, Engine, Guarded, Guards, Ineligible, NamedEngine, Objective, Profile, Warden};

/// Gives a batch of so many rows, or an error, for each step.
struct Scripted(Vec<Result<usize, SqlState>>);

#[async_trait]
impl Engine for Scripted {
    fn supports(&self, _: &Guarded) -> Result<(), Ineligible> {
        Ok(())
    }

    fn profile(&self) -> Profile {
        Profile {
            startup_ms: 1.0,
            per_file_ms: 0.0,
            per_delete_file_ms: 0.0,
            per_mib_ms: 0.0,
            cached_share: 1.0,
            join_ms: 0.0,
            aggregate_ms: 0.0,
            sort_ms: 0.0,
            threads: 1,
        }
    }

    async fn execute(&self, _: &Admitted, _: Arc<BytesRead>) -> Result<BatchStream, QueryError> {
        let steps = self.0.clone().into_iter().map(|step| step.map(batch).map_err(|state| state.error("on cue")));
        Ok(stream::iter(steps).boxed())
    }

    async fn describe(&self, _: &Admitted) -> Result<String, QueryError> {
        Ok(format!("{:?}", self.0))
    }

    async fn probe(&self) -> Result<(), QueryError> {
        self.0.iter().try_for_each(|step| step.map(drop).map_err(|state| state.error("on cue")))
    }
}

fn batch(rows: usize) -> RecordBatch {
    RecordBatch::try_from_iter([("n", Arc::new(Int32Array::from(vec![1; rows])) as _)]).unwrap()
}

fn engines(first: Vec<Result<usize, SqlState>>) -> [NamedEngine; 2] {
    [("first", first), ("second", vec![Ok(7)])]
        .map(|(name, steps)| NamedEngine::new(name.into(), Arc::new(Scripted(steps)), None))
}

/// The sizes of the batches and the code of any error, with the engine that had the query last.
async fn outcome(engines: &[NamedEngine]) -> String {
    let (plan, columns) = (LogicalPlanBuilder::empty(true).build().unwrap(), batch(0).schema());
    let hash_key = HashKey::derive(b"key");
    let guards = Guards { group: "default".into(), set: Default::default(), hash_key };
    let query = Warden { guards: &guards, rights: &Rights::new(Vec::new(), false, false) }
        .apply(BoundQuery {
            plan,
            columns,
            parameters: vec![],
            sources: HashMap::new(),
            restricted: HashMap::new(),
            writes: None,
            reads_session: false,
            is_volatile: false,
            assignments: Vec::new(),
        })
        .await
        .unwrap();
    let objective = Objective::Latency;
    let mut ranked: Vec<_> =
        engines.iter().map(|engine| Candidate::new(engine.clone(), &query.estimate, objective, None)).collect();
    crate::choose::rank(&mut ranked);
    let decision = Decision { ranked, ineligible: vec![], objective, pinned: None, topic: None };
    let (query, trace) = (Arc::new(query.admit().unwrap()), Arc::new(Trace::default()));
    let step = |step: Result<RecordBatch, QueryError>| match step {
        Ok(batch) => batch.num_rows().to_string(),
        Err(error) => error.state.code().to_owned(),
    };
    let steps: Vec<_> =
        decision.run(query, Trials::Never, Meter::unlimited(trace.clone())).unwrap().map(step).collect().await;
    format!("{} on {}", steps.join(" "), trace.route().unwrap().engine)
}

#[tokio::test]
async fn only_an_engines_own_failure_before_a_row_moves_a_query() {
    for (steps, expected) in [
        (vec![Ok(1), Ok(0), Ok(2)], "1 2 on first"),
        (vec![Err(SqlState::AdminShutdown)], "7 on second"),
        (vec![Err(SqlState::InsufficientResources)], "7 on second"),
        (vec![Err(SqlState::InternalError)], "7 on second"),
        (vec![Ok(0), Err(SqlState::OutOfMemory)], "7 on second"),
        (vec![Ok(1), Err(SqlState::AdminShutdown)], "1 57P01 on first"),
        (vec![Err(SqlState::DivisionByZero)], "22012 on first"),
        (vec![Err(SqlState::QueryCanceled)], "57014 on first"),
        (vec![Err(SqlState::UndefinedFile)], "58P01 on first"),
    ] {
        let engines = engines(steps);
        assert_eq!(outcome(&engines).await, expected);
        assert_eq!(engines[0].running(), 0);
    }
}

#[tokio::test]
async fn a_clusters_first_rows_are_held_back_so_that_the_query_can_still_move() {
    for (steps, expected) in [
        (vec![Ok(1), Ok(0), Ok(2)], "1 2 on first"),
        (vec![Ok(1), Ok(2), Err(SqlState::AdminShutdown)], "7 on second"),
        (vec![Ok(1), Err(SqlState::FeatureNotSupported)], "7 on second"),
        (vec![Ok(1), Err(SqlState::DivisionByZero)], "22012 on first"),
        (vec![Ok(2_000_000), Err(SqlState::AdminShutdown)], "2000000 57P01 on first"),
    ] {
        assert_eq!(outcome(&engines(steps).map(|engine| engine.in_cluster(true))).await, expected);
    }
}

#[tokio::test]
async fn only_an_engine_that_is_unavailable_is_spared_further_queries() {
    for (state, circuit, failures) in [
        (SqlState::AdminShutdown, Circuit::Open, 3),
        (SqlState::InsufficientResources, Circuit::Open, 3),
        (SqlState::OutOfMemory, Circuit::Closed, 0),
        (SqlState::InternalError, Circuit::Closed, 0),
    ] {
        let engines = engines(vec![Err(state)]);
        for _ in 0..5 {
            assert_eq!(outcome(&engines).await, "7 on second");
        }
        let breaker = engines[0].breaker();
        assert_eq!((breaker.circuit, breaker.failures_in_a_row), (circuit, failures), "{state:?}");
    }
}

#[tokio::test]
async fn an_engine_that_fails_its_probe_is_the_last_resort() {
    let engines = engines(vec![Ok(1), Err(SqlState::AdminShutdown)]);
    engines[0].probe().await;
    assert_eq!(outcome(&engines).await, "7 on second");
    assert_eq!(outcome(&engines[..1]).await, "1 57P01 on first");
}
