"""Each function breaks something, and returns the pipelines that it has touched."""

from collections.abc import Callable
from itertools import pairwise

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.catalog.rest import RestCatalog

from ..harness.pipeline import USUAL_COMMITS, USUAL_ROWS, Pipeline, incidents, report_run, run_behind_another
from ..harness.relay import Response
from ..harness.wait import wait_for
from .stage import Stage

Case = Callable[[Stage], list[Pipeline]]


def null_batch(stage: Stage) -> list[Pipeline]:
    pipeline = stage.pipeline("null_batch").start()
    pipeline.load(nulls=stage.random.uniform(0.4, 1), is_bad=True)
    return [pipeline]


def null_batch_before_good_ones(stage: Stage) -> list[Pipeline]:
    pipeline = stage.pipeline("null_then_good").start()
    pipeline.insert(stage.client, nulls=1, is_bad=True)
    for _ in range(stage.random.randint(1, 3)):
        pipeline.load()
    return [pipeline]


def null_batch_compacted(stage: Stage) -> list[Pipeline]:
    pipeline = stage.pipeline("null_compacted").start()
    pipeline.load(nulls=0.9, is_bad=True)
    stage.client.rows(f"CALL system.rewrite_data_files('{pipeline.name}', options => map('rewrite-all', 'true'))")
    return [pipeline]


def nulls_passed_downstream(stage: Stage) -> list[Pipeline]:
    source, copy = stage.pipeline("null_source").start(0), stage.pipeline("null_copy").start(0)
    for is_bad in [False] * USUAL_COMMITS + [True]:
        first = source.next_id
        snapshot = source.load(nulls=is_bad, is_bad=is_bad)
        rows = f"SELECT * FROM {source.name} FOR VERSION AS OF {snapshot} WHERE id >= {first}"
        stage.client.rows(f"INSERT INTO {copy.name} {rows}")
    copy.good, copy.bad = source.good, source.bad
    return [source, copy]


def duplicated_rows(stage: Stage) -> list[Pipeline]:
    pipeline = stage.pipeline("duplicated").start()
    pipeline.commit(pa.concat_tables([pipeline.rows(is_bad=True)] * stage.random.randint(6, 12)))
    return [pipeline]


def overwrite_with_few_rows(stage: Stage) -> list[Pipeline]:
    pipeline = stage.pipeline("short_overwrite").start(overwrites=True)
    pipeline.load(stage.random.randint(1, 40), is_bad=True, overwrites=True)
    return [pipeline]


def overwrite_with_nulls(stage: Stage) -> list[Pipeline]:
    pipeline = stage.pipeline("null_overwrite").start(overwrites=True)
    pipeline.load(nulls=0.8, is_bad=True, overwrites=True)
    return [pipeline]


def job_failed(stage: Stage) -> list[Pipeline]:
    return [fail(stage, begin(stage, stage.pipeline("failed_job").start()))]


def job_failed_halfway(stage: Stage) -> list[Pipeline]:
    pipeline = begin(stage, stage.pipeline("partial_load").start())
    pipeline.load(stage.random.randint(1, 40), is_bad=True)
    return [fail(stage, pipeline)]


def begin(stage: Stage, pipeline: Pipeline) -> Pipeline:
    report_run(stage.server, pipeline.name, "START", outputs=[pipeline.name])
    return pipeline


def fail(stage: Stage, pipeline: Pipeline) -> Pipeline:
    report_run(stage.server, pipeline.name, "FAIL")
    stage.reruns[pipeline.full_name] = lambda: rerun(stage, pipeline)
    return pipeline


def rerun(stage: Stage, *pipelines: Pipeline) -> None:
    for pipeline in pipelines:
        pipeline.load()
        report_run(stage.server, pipeline.name, "COMPLETE")


def missed_run(stage: Stage) -> list[Pipeline]:
    """No policy says how fresh it should be. It is loaded every hour."""
    pipeline = stage.pipeline("hourly").start_in_the_past(range(12, 3, -1))
    stage.reruns[pipeline.full_name] = pipeline.load
    return [pipeline]


def stale_upstream(stage: Stage) -> list[Pipeline]:
    chain = [stage.pipeline(f"stale_{name}") for name in ("raw", "clean", "report")]
    for source, target in pairwise(chain):
        report_run(stage.server, target.name, "COMPLETE", [source.name], [target.name])
    for hours, pipeline in zip([4, 3, 2], chain, strict=True):
        pipeline.start_in_the_past([hours])
    stage.reruns[chain[0].full_name] = lambda: rerun(stage, *chain)
    wait_for("both to be found stale", lambda: all(incidents(stage.client, it.full_name) for it in chain[1:]))
    return chain


def flood_of_small_files(stage: Stage) -> list[Pipeline]:
    pipeline = stage.pipeline("small_files").start(0)
    folder = f"{pipeline.table.location().removeprefix('file://')}/metadata"
    paths = [f"{folder}/{number}.parquet" for number in range(stage.random.randint(110, 140))]
    for path in paths:
        pq.write_table(pipeline.rows(2), path)
    served = RestCatalog("served", uri=f"http://127.0.0.1:{stage.server.ports['http']}/iceberg")
    served.load_table(pipeline.name).add_files([f"file://{path}" for path in paths])
    return [pipeline]


def engine_down(stage: Stage) -> list[Pipeline]:
    stage.engine.layers.append(lambda request, upstream: Response(503))
    return []


def everything_deleted(stage: Stage) -> list[Pipeline]:
    """Somebody may have meant it, so its rows come back only if a person says so."""
    pipeline = stage.pipeline("emptied").start()
    stage.client.rows(f"DELETE FROM {pipeline.name}")
    pipeline.good.clear()
    return [pipeline]


def nulls_beside_personal_data(stage: Stage) -> list[Pipeline]:
    pipeline = stage.pipeline("personal").start()
    stage.client.rows(f"ALTER TABLE {pipeline.name} SET TBLPROPERTIES ('icepilot.tag.note' = 'pii')")
    pipeline.load(nulls=1, is_bad=True)
    return [pipeline]


def unexplained_surge(stage: Stage) -> list[Pipeline]:
    pipeline = stage.pipeline("surge").start()
    pipeline.load(USUAL_ROWS * stage.random.randint(6, 20), is_bad=True)
    return [pipeline]


def unexplained_drop(stage: Stage) -> list[Pipeline]:
    pipeline = stage.pipeline("drop").start()
    pipeline.load(stage.random.randint(1, 40), is_bad=True)
    return [pipeline]


def column_dropped(stage: Stage) -> list[Pipeline]:
    pipeline = stage.pipeline("dropped").start()
    stage.client.rows(f"ALTER TABLE {pipeline.name} DROP COLUMN {stage.random.choice(['amount', 'note'])}")
    return [pipeline]


def values_moved_to_a_new_column(stage: Stage) -> list[Pipeline]:
    pipeline = stage.pipeline("moved").start()
    stage.client.rows(f"ALTER TABLE {pipeline.name} ADD COLUMN amount_cents int")
    pipeline.commit(pipeline.rows(is_bad=True).rename_columns(["id", "amount_cents", "note"]))
    return [pipeline]


def source_widened(stage: Stage) -> list[Pipeline]:
    pipeline = stage.pipeline("widened").start()
    stage.client.rows(f"CREATE TABLE drill.narrow_copy AS SELECT * FROM {pipeline.name}")
    stage.client.rows(f"ALTER TABLE {pipeline.name} ALTER COLUMN amount TYPE bigint")
    return [pipeline]


def partitioning_dropped(stage: Stage) -> list[Pipeline]:
    pipeline = stage.pipeline("unpartitioned")
    stage.client.rows("CREATE SCHEMA IF NOT EXISTS drill")
    stage.client.rows(f"CREATE TABLE {pipeline.name} (id bigint, amount int, note text) PARTITIONED BY (note)")
    pipeline.insert(stage.client)
    stage.client.rows(f"ALTER TABLE {pipeline.name} DROP PARTITION FIELD note")
    return [pipeline]


def query_slowed(stage: Stage) -> list[Pipeline]:
    pipeline = stage.pipeline("slowed").start(1)
    sql = f"SELECT sum(amount) FROM {pipeline.name}"
    with stage.server.client() as client:
        client.rows("SET icepilot.tag = 'narrow'")
        for _ in range(9):
            client.rows(sql)
        for _ in range(6):
            run_behind_another(stage.server, client, sql)
    return [pipeline]


WITH_A_SAFE_FIX: list[Case] = [
    null_batch,
    null_batch_before_good_ones,
    null_batch_compacted,
    nulls_passed_downstream,
    duplicated_rows,
    overwrite_with_few_rows,
    overwrite_with_nulls,
    job_failed,
    job_failed_halfway,
    missed_run,
    stale_upstream,
    flood_of_small_files,
    engine_down,
]
FOR_A_PERSON: list[Case] = [
    everything_deleted,
    nulls_beside_personal_data,
    unexplained_surge,
    unexplained_drop,
    column_dropped,
    values_moved_to_a_new_column,
    source_widened,
    partitioning_dropped,
    query_slowed,
]
