"""Each function makes a change that is no trouble, to a table that has been loaded as usual."""

from collections.abc import Callable

from ..harness.pipeline import USUAL_ROWS, Pipeline, report_run
from .stage import Stage


def usual_nulls(stage: Stage, pipeline: Pipeline) -> None:
    for _ in range(4):
        pipeline.load()


def a_few_new_nulls(stage: Stage, pipeline: Pipeline) -> None:
    pipeline.load(nulls=0.02)


def a_busy_day(stage: Stage, pipeline: Pipeline) -> None:
    pipeline.load(int(USUAL_ROWS * stage.random.uniform(2, 3.5)))


def a_quiet_day(stage: Stage, pipeline: Pipeline) -> None:
    pipeline.load(int(USUAL_ROWS * stage.random.uniform(0.35, 0.6)))


def a_full_reload(stage: Stage, pipeline: Pipeline) -> None:
    pipeline.load(len(pipeline.good), overwrites=True)


def compaction(stage: Stage, pipeline: Pipeline) -> None:
    stage.client.rows(
        f"CALL system.rewrite_data_files('{pipeline.name}', 'sort', 'amount', map('rewrite-all', 'true'))"
    )


def expiry(stage: Stage, pipeline: Pipeline) -> None:
    stage.client.rows(f"CALL system.expire_snapshots('{pipeline.name}', now(), 1)")
    pipeline.load()


def some_rows_deleted(stage: Stage, pipeline: Pipeline) -> None:
    every = stage.random.randint(4, 50)
    stage.client.rows(f"DELETE FROM {pipeline.name} WHERE id % {every} = 0")
    pipeline.good = {number for number in pipeline.good if number % every}


def rows_with_nulls_updated(stage: Stage, pipeline: Pipeline) -> None:
    stage.client.rows(f"ALTER TABLE {pipeline.name} SET TBLPROPERTIES ('write.update.mode' = 'merge-on-read')")
    stage.client.rows(f"UPDATE {pipeline.name} SET amount = amount + 1 WHERE note IS NULL")


def a_column_added(stage: Stage, pipeline: Pipeline) -> None:
    stage.client.rows(f"ALTER TABLE {pipeline.name} ADD COLUMN channel text")
    pipeline.insert(stage.client)


def a_column_widened(stage: Stage, pipeline: Pipeline) -> None:
    stage.client.rows(f"ALTER TABLE {pipeline.name} ALTER COLUMN amount TYPE bigint")


def a_partition_field_added(stage: Stage, pipeline: Pipeline) -> None:
    stage.client.rows(f"ALTER TABLE {pipeline.name} ADD PARTITION FIELD note")
    pipeline.insert(stage.client)


def nulls_on_a_branch(stage: Stage, pipeline: Pipeline) -> None:
    with stage.server.client() as client:
        client.rows("SET icepilot.branch = 'experiment'")
        client.rows(f"UPDATE {pipeline.name} SET amount = NULL")


def a_job_completed(stage: Stage, pipeline: Pipeline) -> None:
    pipeline.load()
    report_run(stage.server, pipeline.name, "COMPLETE", ["demo.nums"], [pipeline.name])


def a_job_stopped_by_hand(stage: Stage, pipeline: Pipeline) -> None:
    report_run(stage.server, pipeline.name, "ABORT", outputs=[pipeline.name])


HARMLESS: list[Callable[[Stage, Pipeline], None]] = [
    usual_nulls,
    a_few_new_nulls,
    a_busy_day,
    a_quiet_day,
    a_full_reload,
    compaction,
    expiry,
    some_rows_deleted,
    rows_with_nulls_updated,
    a_column_added,
    a_column_widened,
    a_partition_field_added,
    nulls_on_a_branch,
    a_job_completed,
    a_job_stopped_by_hand,
]
