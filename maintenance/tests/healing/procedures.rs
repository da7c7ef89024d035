//! Calls that lose races or their caller, and engines that rewrite badly.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::FutureExt;
use icepilot_lake::{
    Alteration, Amendment, Catalog, Change, Chooser, Commit, Conflict, LakeError, Order, Retention, TableName,
    write_rewritten,
};
use icepilot_maintenance::{
    Answer, Autonomy, Dimension, Examiner, Healer, MaintenanceError, Policy, Remote, RemoteRewrite, Report, Request,
    RewriteRequest, RewriteResult, Setup,
};
use icepilot_store::OperationStatus::{Failed, Succeeded, Unknown, Yielded};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::catalog::Fault;
use crate::data::readings;
use crate::fixture::{Fixture, LAYOUT, read, statuses, wait_for};

fn compaction() -> Request {
    Request::RewriteDataFiles(RewriteRequest::default())
}

fn result_of(answer: Answer) -> RewriteResult {
    let Some(Report::DataFiles(result)) = answer.report else { panic!("{answer:?}") };
    result
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_that_loses_a_race_plans_again_a_few_times() {
    for (races, expected) in [(2, &[Yielded, Yielded, Succeeded][..]), (5, &[Yielded; 5])] {
        let fixture = Fixture::with(&readings(0..5, 20)).await;
        fixture.merge_on_read().await;
        let (procedures, store) = fixture.procedures(Autonomy::Observe, Duration::MAX).await;
        let delete = |rows| {
            let other = fixture.elsewhere();
            Fault::Race(async move { other.delete_first(rows).await }.boxed())
        };
        fixture.catalog.faults.lock().extend((1..=races).map(delete));

        match procedures.call(&fixture.name, compaction(), "ana", &CancellationToken::new()).await {
            Ok(answer) => assert_eq!((races, result_of(answer).added_files), (2, 1)),
            Err(error) => assert!(races == 5 && matches!(error, MaintenanceError::Conflict(_)), "{error}"),
        }
        let operations = store.operations().await.unwrap();
        assert_eq!(operations[0].outcome.conflict, Some(("deletes_added".into(), "icepilot".into())));
        let statuses = statuses(&operations);
        assert_eq!((&statuses[..], fixture.rows().await.len()), (expected, 100 - races));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_commit_is_finished_and_recorded_after_its_caller_has_gone() {
    let fixture = Fixture::with(&readings(0..5, 20)).await;
    let (procedures, store) = fixture.procedures(Autonomy::Observe, Duration::MAX).await;
    let ((announce, committing), (resume, resumed)) = (oneshot::channel(), oneshot::channel());
    let pause = async move {
        announce.send(()).unwrap();
        resumed.await.unwrap()
    };
    fixture.catalog.faults.lock().push_back(Fault::Race(pause.boxed()));
    let stop = CancellationToken::new();
    tokio::select! { result = procedures.call(&fixture.name, compaction(), "ana", &stop) => panic!("{result:?}"),
        _ = committing => {}
    }
    resume.send(()).unwrap();
    wait_for(&store, |operations| operations[0].outcome.status == Succeeded).await;
    assert_eq!((fixture.table().await.data_files().len(), fixture.rows().await.len()), (1, 100));
}

#[tokio::test(flavor = "multi_thread")]
async fn with_partial_progress_a_conflict_costs_only_its_own_part() {
    let fixture = Fixture::with(&readings(0..6, 20)).await;
    fixture.merge_on_read().await;
    let (procedures, _) = fixture.procedures(Autonomy::Observe, Duration::MAX).await;
    let other = fixture.elsewhere();
    fixture.catalog.faults.lock().push_back(Fault::Race(async move { other.delete_first(1).await }.boxed()));
    let options = [("partial-progress.enabled", "true"), ("rewrite-all", "true"), ("max-file-group-size-bytes", "1")];
    let options = options.map(|(name, value)| (name.into(), value.into())).into();
    let request = Request::RewriteDataFiles(RewriteRequest { options, ..RewriteRequest::default() });
    let result = result_of(procedures.call(&fixture.name, request, "ana", &CancellationToken::new()).await.unwrap());
    assert_eq!((result.failed_files, result.rewritten_files, fixture.rows().await.len()), (1, 5, 119));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tag_that_is_made_while_its_snapshot_is_being_expired_keeps_it() {
    let fixture = Fixture::with(&readings(0..1, 5)).await;
    let first = fixture.table().await.snapshot_id().unwrap();
    fixture.append(&readings(1..2, 5)).await;
    let base = fixture.table().await;
    let retention = Retention { older_than: Some(chrono::DateTime::<chrono::Utc>::MAX_UTC), ..Retention::default() };
    let snapshots = base.expiry(&retention, chrono::Utc::now()).unwrap().snapshots;
    assert_eq!(snapshots, [first].into());
    fixture.tag("late", first).await;
    let commit = fixture.lake.amend(&base, &Amendment::Expire { snapshots, refs: Vec::new() }).await;
    assert!(matches!(commit, Commit::Rejected(Conflict::Contended)), "{commit:?}");
    assert_eq!(fixture.metadata().await.snapshots().len(), 2);
}

/// Writes each file anew, without its first `lost_rows`.
struct Engine {
    fixture: Fixture,
    lost_rows: usize,
}

#[async_trait]
impl Remote for Engine {
    fn can_sort(&self) -> bool {
        false
    }

    fn can_rewrite_branches(&self) -> bool {
        false
    }

    async fn rewrite(&self, _: &RemoteRewrite) -> Result<(), String> {
        let (table, mut added) = (self.fixture.table().await, Vec::new());
        for rows in read(&table, table.data_files()).await {
            let rows = Ok::<_, LakeError>(rows.slice(self.lost_rows, rows.num_rows() - self.lost_rows));
            added.extend(write_rewritten(&table, LAYOUT, futures::stream::iter([rows])).await.unwrap());
        }
        let change = Change::rewrite(&table, table.data_files().to_vec(), added, (Order::Arrival, Chooser::Nobody));
        self.fixture.apply(change).await;
        Ok(())
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rewrite_that_loses_rows_is_undone_and_neither_that_nor_a_useless_one_is_repeated() {
    for (lost_rows, expected) in [(1, Failed), (0, Succeeded)] {
        let fixture = Fixture::with(&readings(0..5, 20)).await;
        let (rows, engine) = (fixture.rows().await, Arc::new(Engine { fixture: fixture.elsewhere(), lost_rows }));
        let policy = Policy { layout: Autonomy::Autonomous, ..Policy::DEFAULT };
        let (procedures, store) = fixture.start(Setup { remote: Some((engine, 0)), ..fixture.setup(policy) }).await;
        let healer = Healer::new(procedures);
        for _ in 0..2 {
            healer.check(&fixture.name).await.unwrap();
            healer.work(|_| true, &CancellationToken::new()).await.unwrap();
            for intent in store.intents().await.unwrap() {
                store.postpone_intent(&intent.postponed(chrono::Utc::now())).await.unwrap();
            }
        }
        let operations = store.operations().await.unwrap();
        assert_eq!((statuses(&operations), operations[0].outcome.escalation.is_some()), (vec![expected], true));
        assert_eq!(fixture.rows().await, rows);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_escalation_ends_when_a_person_runs_the_step_even_in_vain() {
    let fixture = Fixture::with(&readings(0..5, 20)).await;
    let engine = Arc::new(Engine { fixture: fixture.elsewhere(), lost_rows: 0 });
    let policy = Policy { layout: Autonomy::Autonomous, ..Policy::DEFAULT };
    let (procedures, store) = fixture.start(Setup { remote: Some((engine, 0)), ..fixture.setup(policy) }).await;
    let (healer, stop) = (Healer::new(procedures.clone()), CancellationToken::new());
    healer.check(&fixture.name).await.unwrap();
    healer.work(|_| true, &stop).await.unwrap();
    let examiner = Examiner::default();
    let gravest = async || {
        examiner.round(Some(&store)).await.diagnose(&fixture.table().await, policy).await.insights[0].dimension
    };
    assert_eq!(gravest().await, Dimension::Maintenance);

    let options = [("min-input-files".into(), "99".into())].into();
    let request = Request::RewriteDataFiles(RewriteRequest { options, ..RewriteRequest::default() });
    assert_eq!(procedures.call(&fixture.name, request, "ana", &stop).await.unwrap().report, None);
    assert_eq!(gravest().await, Dimension::Files);
}

#[tokio::test(flavor = "multi_thread")]
async fn recovery_leaves_the_files_of_a_table_whose_name_has_passed_to_another() {
    let fixture = Fixture::with(&readings(0..5, 20)).await;
    let (procedures, store) = fixture.procedures(Autonomy::Observe, Duration::MAX).await;
    procedures.call(&fixture.name, compaction(), "ana", &CancellationToken::new()).await.unwrap();
    // As if the process had died after the commit.
    let done = store.operations().await.unwrap().remove(0);
    store.start_operation(&done.operation_id.unwrap(), &done.proposal, chrono::Utc::now()).await.unwrap();
    let renamed = Fixture { name: TableName::new("lake", "iot", "old"), ..fixture.clone() };
    fixture.catalog.rename_table(&fixture.name, &renamed.name).await.unwrap();
    fixture.append(&readings(0..1, 1)).await;
    let folder = renamed.table().await.data_folder();
    fixture.alter(Alteration::SetProperties([("write.data.path".into(), folder)].into())).await;

    Healer::new(procedures).recover().await.unwrap();
    assert_eq!(statuses(&store.operations().await.unwrap()), [Succeeded, Unknown]);
    assert_eq!(renamed.elsewhere().rows().await.len(), 100);
}
