//! Skipping files, row groups and pages never changes what a filter returns.

use std::sync::Arc;

use arrow::compute::concat_batches;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Operator, binary_expr};
use datafusion::prelude::{DataFrame, Expr, SessionConfig, SessionContext, col, lit};
use icepilot_lake::{IcebergProvider, Scan};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::data::{awkward, sorted_lines};
use crate::fixture::Fixture;

#[tokio::test(flavor = "multi_thread")]
async fn a_filter_returns_the_same_rows_as_it_does_in_memory() {
    let random = &mut StdRng::seed_from_u64(1);
    let mut files: Vec<_> = (0..10).map(|_| awkward(random, 6)).collect();
    let two_row_groups = [awkward(random, 1_000), awkward(random, 20)];
    files.push(concat_batches(&files[0].schema(), &two_row_groups).unwrap());
    let fixture = Fixture::with(&files).await;
    let table = fixture.table().await;

    let session = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(2));
    let stored = session.read_table(Arc::new(IcebergProvider { table: table.clone() })).unwrap();
    let in_memory = session.read_batches(files.clone()).unwrap();
    let mut filters_that_pruned = 0;
    for _ in 0..100 {
        let mut condition = || {
            let (file, column) = (files.choose(random).unwrap(), random.random_range(0..9));
            let value = ScalarValue::try_from_array(file.column(column), random.random_range(0..6)).unwrap();
            comparison(random, col(file.schema().field(column).name()), value)
        };
        let (first, second) = (condition(), condition());
        let filter = match random.random_range(0..6) {
            0 => first.and(second),
            1 => first.or(second),
            2 => !first,
            _ => first,
        };
        assert!(rows(&stored, &filter).await == rows(&in_memory, &filter).await, "{filter}");
        filters_that_pruned += usize::from(Scan::plan(&table, None, &[filter]).unwrap().files.len() < files.len());
    }
    assert!(filters_that_pruned > 50, "{filters_that_pruned}");
}

fn comparison(random: &mut StdRng, column: Expr, value: ScalarValue) -> Expr {
    use Operator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    match value.is_null() {
        true if random.random() => column.is_null(),
        true => column.is_not_null(),
        false => binary_expr(column, *[Eq, NotEq, Lt, LtEq, Gt, GtEq].choose(random).unwrap(), lit(value)),
    }
}

async fn rows(source: &DataFrame, filter: &Expr) -> Vec<String> {
    let found = source.clone().filter(filter.clone()).unwrap().select_columns(&["long", "double", "narrow"]).unwrap();
    sorted_lines(&found.collect().await.unwrap())
}
