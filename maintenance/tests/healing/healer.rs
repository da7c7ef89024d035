//! The loop as a whole, from recorded queries to a new layout.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use chrono::Utc;
use datafusion::prelude::{col, lit};
use icepilot_lake::{Scan, TableName, local_path};
use icepilot_maintenance::{Autonomy, Healer, Policy, Setup};
use icepilot_store::OperationStatus::{Failed, Interrupted, Succeeded, Suggested};
use icepilot_store::{
    FilterColumn, FilterKind, Layout, Operation, OperationKind, OperationStatus, Proposal, QueryLog, QueryRecord,
    QueryStatus, Store, TableRead,
};
use tokio_util::sync::CancellationToken;

use crate::catalog::{FaultyCatalog, State};
use crate::data::{readings, sorted_lines};
use crate::fixture::{Fixture, lake_of, statuses, wait_for};

const NEVER: Duration = Duration::MAX;

async fn healer(fixture: &Fixture, layout: Autonomy, check_every: Duration) -> (Healer, Store) {
    let (procedures, store) = fixture.procedures(layout, check_every).await;
    (Healer::new(procedures), store)
}

/// Checks the table and works off the queue. Returns how the last operation ended, if there was one.
async fn check(healer: &Healer, fixture: &Fixture, store: &Store) -> Option<OperationStatus> {
    let before = store.operations().await.unwrap().len();
    healer.check(&fixture.name).await.unwrap();
    while healer.work(|_| true, &CancellationToken::new()).await.unwrap() {}
    statuses(&store.operations().await.unwrap()[before..]).pop()
}

/// Records `queries` of `count(*) WHERE column = 2500`, and returns the rows that one reads.
async fn look_up(fixture: &Fixture, store: &Store, column: &str, queries: usize) -> u64 {
    let table = fixture.table().await;
    let projection = [table.schema().index_of(column).unwrap()];
    let scan = Scan::plan(&table, Some(&projection), &[col(column).eq(lit(2_500i64))]).unwrap();
    let volume = scan.row_group_volume().await.unwrap();
    let field_id = table.column(column).unwrap().field_id;
    let filters = vec![FilterColumn {
        field_id,
        name: column.into(),
        kind: FilterKind::Equality,
        values: vec![(Some("2500".into()), Some("2500".into()))],
    }];
    let record = QueryRecord {
        query_id: None,
        routing: None,
        started_at: Utc::now(),
        user_name: "ana".into(),
        group_name: "default".into(),
        protocol: "postgres".into(),
        sql: String::new(),
        engine: None,
        reason: None,
        status: QueryStatus::Ok,
        sqlstate: None,
        error: None,
        duration_ms: 1.0,
        rows: 1,
        files_scanned: scan.files.len() as u64,
        bytes_scanned: volume.bytes,
        cost: 0,
        warnings: None,
        approval_id: None,
        scans: vec![TableRead {
            table_name: fixture.name.to_string(),
            table_uuid: table.uuid(),
            bytes: volume.bytes,
            rows: volume.rows,
            filters,
        }],
    };
    let log = QueryLog::start(
        store.clone(),
        icepilot_store::Retention { age: Duration::from_secs(1 << 30), queries: u64::MAX },
    );
    (0..queries).for_each(|_| log.record(record.clone()));
    log.flush().await;
    volume.rows
}

#[tokio::test(flavor = "multi_thread")]
async fn the_layout_follows_the_filters_and_then_rests() {
    let files = readings(0..10, 8_000);
    let fixture = Fixture::with(&files).await;
    let (healer, store) = healer(&fixture, Autonomy::ActAndReport, NEVER).await;
    assert_eq!(check(&healer, &fixture, &store).await, Some(Succeeded));
    assert_eq!(check(&healer, &fixture, &store).await, None);

    for column in ["device", "site"] {
        assert_eq!(look_up(&fixture, &store, column, 1).await, 80_000);
        assert_eq!(check(&healer, &fixture, &store).await, None, "one query pays for no sort");
        look_up(&fixture, &store, column, 29).await;
        assert_eq!(check(&healer, &fixture, &store).await, Some(Succeeded), "{column}");
        assert!(look_up(&fixture, &store, column, 50).await <= 2 * 8_192);
        assert_eq!(check(&healer, &fixture, &store).await, None);
    }
    let operations = store.operations().await.unwrap();
    for sort in &operations[1..] {
        let (predicted, measured) = (sort.proposal.predicted_saving.unwrap(), sort.measured_saving.unwrap());
        assert!(predicted > 0.75 && (predicted - measured).abs() < 0.15, "{predicted} and {measured}");
    }
    let describe = |op: &Operation| {
        format!(
            "{:?} {:?} {} to {}",
            op.proposal.kind,
            op.proposal.sort_columns.first(),
            op.proposal.before.files,
            op.outcome.after.unwrap().files
        )
    };
    let expected = ["Compact None 10 to 1", "Sort Some(\"device\") 1 to 1", "Sort Some(\"site\") 1 to 1"];
    assert_eq!(operations.iter().map(describe).collect::<Vec<_>>(), expected);
    assert!(fixture.rows().await == sorted_lines(&files));
}

#[tokio::test(flavor = "multi_thread")]
async fn autonomy_decides_what_a_check_does() {
    for (layout, expected, files) in [
        (Autonomy::Observe, &[][..], 5),
        (Autonomy::Suggest, &[Suggested], 5),
        (Autonomy::ActWithApproval, &[Suggested], 5),
        (Autonomy::ActAndReport, &[Succeeded], 1),
        (Autonomy::Autonomous, &[Succeeded], 1),
    ] {
        let fixture = Fixture::with(&readings(0..5, 10)).await;
        let (healer, store) = healer(&fixture, layout, NEVER).await;
        for _ in 0..3 {
            check(&healer, &fixture, &store).await;
        }
        let statuses = statuses(&store.operations().await.unwrap());
        assert_eq!((&statuses[..], fixture.table().await.data_files().len()), (expected, files), "{layout:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_whose_rows_were_just_changed_is_left_to_its_writer_until_it_is_critical() {
    for (files, check_every, expected) in
        [(5, NEVER, None), (5, Duration::ZERO, Some(Succeeded)), (101, NEVER, Some(Succeeded))]
    {
        let fixture = Fixture::with(&readings(0..files, 2)).await;
        fixture.delete_first(1).await;
        let (healer, store) = healer(&fixture, Autonomy::Autonomous, check_every).await;
        assert_eq!(check(&healer, &fixture, &store).await, expected, "{files} files, every {check_every:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hung_catalog_holds_up_neither_another_nor_the_shutdown() {
    let fixture = Fixture::with(&[]).await;
    let hung = FaultyCatalog::open("hung", fixture.folder.path()).await;
    *hung.state.lock() = State::Hung;
    let fixture = Fixture { lake: lake_of([&hung, &fixture.catalog]), ..fixture };
    let (healer, store) = healer(&fixture, Autonomy::ActAndReport, NEVER).await;
    let shutdown = CancellationToken::new();
    let running = tokio::spawn(healer.run(shutdown.clone()));
    for round in 1..=2 {
        fixture.append(&readings(0..5, 10)).await;
        wait_for(&store, |operations| operations.iter().filter(|op| op.outcome.status == Succeeded).count() == round)
            .await;
    }
    shutdown.cancel();
    running.await.unwrap();
    assert_eq!(*fixture.catalog.listings.lock(), 1, "a listing that isn't cheap waits for the policy");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_loop_wakes_on_a_commit_and_gets_past_a_broken_table() {
    let fixture = Fixture::with(&[]).await;
    let broken = Fixture { name: TableName::new("lake", "iot", "broken"), ..fixture.clone() };
    broken.append(&readings(0..5, 10)).await;
    std::fs::remove_file(local_path(broken.table().await.data_files()[0].location()).unwrap()).unwrap();
    let (healer, store) = healer(&fixture, Autonomy::ActAndReport, NEVER).await;
    let leftover = Proposal {
        table: ["lake", "iot", "readings"].map(String::from),
        table_uuid: None,
        metadata_location: None,
        kind: OperationKind::Compact,
        reason: String::new(),
        requested_by: None,
        sort_columns: Vec::new(),
        before: Layout::default(),
        planned_bytes: 0,
        predicted_saving: None,
    };
    store.start_operation("left-over", &leftover, Utc::now()).await.unwrap();

    let shutdown = CancellationToken::new();
    let running = tokio::spawn(healer.run(shutdown.clone()));
    fixture.append(&readings(0..5, 10)).await;
    wait_for(&store, |operations| statuses(operations) == [Interrupted, Failed, Succeeded]).await;
    shutdown.cancel();
    running.await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn the_loop_finds_a_table_that_it_saw_no_commit_to() {
    let fixture = Fixture::with(&readings(0..5, 10)).await;
    fixture.lake.commit_seen().await;
    let (healer, store) = healer(&fixture, Autonomy::ActAndReport, Duration::from_millis(20)).await;
    let shutdown = CancellationToken::new();
    let running = tokio::spawn(healer.run(shutdown.clone()));
    wait_for(&store, |operations| statuses(operations) == [Succeeded]).await;
    shutdown.cancel();
    running.await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn erasures_go_first_and_then_the_table_with_the_most_to_gain() {
    let fixture = Fixture::with(&[]).await;
    let policy =
        Policy { layout: Autonomy::Autonomous, check_every: Duration::ZERO, erases_deletes: true, ..Policy::DEFAULT };
    let (procedures, store) = fixture.start(fixture.setup(policy)).await;
    let healer = Healer::new(procedures);
    for (table, files, rows) in [("few", 5, 5_000), ("many", 9, 10), ("erased", 1, 100)] {
        let fixture = Fixture { name: TableName::new("lake", "iot", table), ..fixture.clone() };
        fixture.append(&readings(0..files, rows)).await;
        if table == "erased" {
            fixture.merge_on_read().await;
            fixture.delete_first(1).await;
        }
        healer.check(&fixture.name).await.unwrap();
        healer.check(&fixture.name).await.unwrap();
    }
    assert_eq!(store.intents().await.unwrap().len(), 3);
    while healer.work(|_| true, &CancellationToken::new()).await.unwrap() {}
    let order: Vec<_> = store.operations().await.unwrap().into_iter().map(|op| op.proposal.table[2].clone()).collect();
    assert_eq!(order, ["erased", "many", "few"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn only_work_that_nobody_asked_for_gives_way_to_queries() {
    for is_requested in [true, false] {
        let (fixture, was_asked) = (Fixture::with(&readings(0..5, 10)).await, Arc::new(AtomicBool::new(false)));
        let (asked, policy) = (was_asked.clone(), Policy { layout: Autonomy::Autonomous, ..Policy::DEFAULT });
        let is_busy = Arc::new(move || {
            asked.store(true, Ordering::Relaxed);
            true
        });
        let (procedures, store) = fixture.start(Setup { is_busy, ..fixture.setup(policy) }).await;
        let healer = Healer::new(procedures);
        if is_requested {
            healer.request(&fixture.name, OperationKind::Compact, "ana").await.unwrap();
        }
        assert_eq!(check(&healer, &fixture, &store).await, Some(Succeeded));
        assert_eq!(was_asked.load(Ordering::Relaxed), !is_requested);
    }
}
