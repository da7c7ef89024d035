//! A call of `rewrite_data_files` that loses races, or its caller.

use std::time::Duration;

use futures::FutureExt;
use icepilot_maintenance::{Autonomy, MaintenanceError, RewriteRequest};
use icepilot_store::OperationStatus::{Succeeded, Yielded};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::catalog::Fault;
use crate::data::readings;
use crate::fixture::{Fixture, wait_for};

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

        match procedures
            .rewrite_data_files(&fixture.name, RewriteRequest::default(), "ana", &CancellationToken::new())
            .await
        {
            Ok(result) => assert_eq!((races, result.added_data_files_count), (2, 1)),
            Err(error) => assert!(races == 5 && matches!(error, MaintenanceError::Conflict(_)), "{error}"),
        }
        let statuses: Vec<_> = store.operations().await.unwrap().iter().map(|operation| operation.status).collect();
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
    tokio::select! { result = procedures.rewrite_data_files(&fixture.name, RewriteRequest::default(), "ana", &stop) => panic!("{result:?}"),
        _ = committing => {}
    }
    resume.send(()).unwrap();
    wait_for(&store, |operations| operations[0].status == Succeeded).await;
    assert_eq!((fixture.table().await.data_files().len(), fixture.rows().await.len()), (1, 100));
}
