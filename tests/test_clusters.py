"""Routing to a real Trino and Spark: by size, in parts, past failures, and with cancels and scan reports."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pyarrow as pa
import pytest

from .harness import events
from .harness.clients import tagged
from .harness.clusters import RestCatalog, get_json, running, start_trino
from .harness.deployment import CLUSTERS, SERVICE
from .harness.server import Login, serve
from .harness.services import free_port
from .harness.wait import wait_for

each_cluster = pytest.mark.parametrize("engine", CLUSTERS)

ROWS = 200_000
ROOT = Login("root", "root-secret")
USERS = f"""
[groups.clusters]
guards.read_only = true
[users]
root = {{ password = "root-secret", admin = true }}
{SERVICE.user} = {{ password = "{SERVICE.password}", group = "clusters" }}
"""


def in_process(largest_scan):
    """Config for a DataFusion that leaves larger scans to a cluster."""
    return f'[engines.datafusion]\ntype = "datafusion"\nlargest_scan = "{largest_scan}"\n'


@pytest.fixture(scope="module", autouse=True)
def many(lake):
    lake.write("clusters.many", pa.table({"n": range(ROWS), "m": range(ROWS)}), files=2)


@each_cluster
def test_a_large_scan_goes_to_a_cluster_and_comes_back_once_sorted(lake, clusters, engine, tmp_path):
    name, rows = f"clusters.events_{engine}", events.generate(100_000)
    lake.write(name, rows, files=4, properties={"write.parquet.row-group-limit": "2000"})
    sql = f"SELECT count(*), sum(id) FROM {name} WHERE device = 'device-0042'"
    config = lake.config() + in_process("150KiB") + clusters.config(engine)
    with serve(tmp_path, config) as server, server.client() as client:
        before, record = client.observe(sql)
        assert (record["engine"], record["reason"]) == (engine, "datafusion takes scans of up to 150.0 KiB")
        options = "sort_order => 'device', options => map('rewrite-all', 'true')"
        client.rows(f"CALL system.rewrite_data_files(table => '{name}', {options})")
        after, record = client.observe(sql)
    assert (after, record["engine"]) == (before, "datafusion")


@each_cluster
def test_an_odd_function_keeps_no_scan_off_a_cluster(lake, clusters, engine, tmp_path):
    sql = "SELECT to_char(sum(n), 'FM99,999,999,999') FROM clusters.many WHERE m >= 0"
    config = lake.config() + in_process("1KiB") + clusters.config(engine)
    with serve(tmp_path, config) as server, server.client() as client:
        rows, record = client.observe(sql)
        [part] = client.explain(f"VERBOSE {sql}").split("part:")[1:]
    assert rows == [(f"{sum(range(ROWS)):,}",)]
    assert (record["engine"], "split" in record["reason"]) == (engine, True)
    assert "sum(" in part.lower()


@each_cluster
def test_a_catalog_has_its_mapped_name_and_a_wrong_one_fails_over(lake, clusters, engine, tmp_path):
    sql = "SELECT max(n) FROM clusters.many"
    engines = clusters.config(engine, "right") + clusters.config(engine, "wrong", catalog="absent") + in_process("1KiB")
    with (
        serve(
            tmp_path,
            lake.config()
            + engines
            + '[groups.default]\nlearning = false\n[[rules]]\nshape = "aggregate"\nexclude = ["right"]\n',
        ) as server,
        server.client() as client,
    ):
        rows, record = client.observe(sql)
        assert (rows, record["engine"]) == ([(ROWS - 1,)], "datafusion")
        assert record["reason"].startswith("failed over from wrong")
        client.pin("right")
        assert clusters.catalog in client.explain("VERBOSE SELECT n FROM clusters.many")
        assert client.rows("SELECT n FROM clusters.many WHERE n = 5") == [(5,)]


@each_cluster
def test_a_cancel_is_seen_in_the_engines_own_list(clusters, pinned, engine):
    marker = str(free_port() * 1_000_003)
    sql, tag = tagged(f"SELECT count(*) FROM clusters.many a, clusters.many b WHERE a.n + b.n <> {marker}")

    def states():
        if engine == "trino":
            queries = [query for query in clusters.trino_queries() if marker in query["query"]]
            return {query.get("errorCode", {}).get("name", query["state"]) for query in queries}
        executions = [found for found in clusters.spark_status("sql?length=1000") if marker in json.dumps(found)]
        ids = {job for found in executions for key in ("runningJobIds", "failedJobIds") for job in found[key]}
        return {job["status"] for job in clusters.spark_status("jobs") if job["jobId"] in ids}

    wire = pinned.connection.pgconn
    wire.send_query(sql.encode())
    wait_for("the engine to run it", lambda: "RUNNING" in states(), seconds=180)
    pinned.connection.cancel_safe()
    assert wire.get_result().error_field(psycopg.pq.DiagnosticField.SQLSTATE) == b"57014"
    assert wire.get_result() is None
    wait_for("the engine to cancel it", lambda: states() == {"USER_CANCELED" if engine == "trino" else "FAILED"})
    assert pinned.recorded(tag)["status"] == "cancelled"


def test_a_clusters_report_counts_unless_it_is_of_a_routed_query(lake, clusters, tmp_path):
    """Trino 434 sends no reports. A native statement is not planned here, so it stands for Spark's own users."""
    catalog = clusters.catalog.replace("lake", "login")
    native = '[groups.native]\ndialect = "spark"\n[[selectors]]\ntag = "native"\ngroup = "native"\n'
    reported = "SELECT user_name, sql FROM icepilot.queries WHERE protocol = 'iceberg'"
    with (
        serve(tmp_path, lake.config() + clusters.config("spark", catalog=catalog) + native + USERS) as server,
        clusters.reading_from(server),
        server.client(login=ROOT) as routed,
        server.client(login=ROOT) as direct,
    ):
        direct.rows("SET icepilot.tag = 'native'")
        clusters.relay.seen.clear()
        assert routed.rows("SELECT n FROM clusters.many WHERE n = 5") == [(5,)]
        wait_for("its report", lambda: any(r.path.endswith("/metrics") and s == 204 for r, s in clusters.relay.seen))
        assert direct.rows(f"SELECT n FROM {catalog}.clusters.many WHERE m = 6") == [(6,)]
        found = wait_for("the direct query's report", lambda: routed.rows(reported))
    assert set(found) == {(SERVICE.user, "-- scan of lake.clusters.many, filtered by m")}


@pytest.mark.full
def test_killing_trino_under_load_fails_only_the_query_that_had_sent_rows(lake, cluster_server, tmp_path):
    port, catalog = free_port(), RestCatalog(f"http://127.0.0.1:{cluster_server.ports['http']}/iceberg")
    trino, stop, answers = start_trino(tmp_path / "trino", port, {"lake": catalog}), threading.Event(), []
    config = f'{lake.config()}{in_process("1KiB")}[engines.trino]\ntype = "trino"\nurl = "http://127.0.0.1:{port}"\n'

    def load(server):
        with server.client() as client:
            while not stop.is_set() and len(answers) < 2000:
                answers.append(client.value("SELECT sum(a.n) FROM clusters.many a JOIN clusters.many b USING (n)"))

    def is_busy():
        return len(answers) >= 4 and len(get_json(f"http://127.0.0.1:{port}/v1/query?state=RUNNING")) >= 3

    with (
        running(trino),
        serve(tmp_path, config + "[groups.default]\nmax_concurrent = 8\n") as server,
        server.client() as client,
        server.client() as reader,
        closing(reader.connection.cursor().stream("SELECT a.n, b.n FROM clusters.many a, clusters.many b")) as rows,
        ThreadPoolExecutor(4) as pool,
    ):
        next(rows)
        workers = [pool.submit(load, server) for _ in range(4)]
        try:
            wait_for("Trino to be busy", is_busy, seconds=300)
            trino.kill()
            enough = len(answers) + 12
            wait_for("more answers", lambda: len(answers) >= enough or any(worker.done() for worker in workers), 300)
        finally:
            stop.set()
        for worker in workers:
            worker.result()
        assert set(answers) == {sum(range(ROWS))}
        with pytest.raises(psycopg.OperationalError, match='engine "trino" failed after giving some rows'):
            sum(1 for _ in rows)
        assert client.value("SELECT count(*) FROM icepilot.queries WHERE reason LIKE 'failed over from trino%'") > 0
        assert client.value("SELECT status FROM icepilot.engines WHERE name = 'trino'") == "down"
