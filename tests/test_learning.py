"""Predictions corrected by runs: what counts as a run, what is kept, and what goes stale."""

import json
import re
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import pairwise
from pathlib import Path

import psycopg
import pyarrow as pa
import pytest

from .harness import events
from .harness.server import serve
from .harness.wait import wait_for

MIGRATIONS = Path(__file__).parent.parent / "store/src/migrations/sqlite"
# Their rates are the same, so `a` wins until runs tell them apart.
TWINS = '[engines.a]\ntype = "datafusion"\n[engines.b]\ntype = "datafusion"\n'
ENDLESS = "SELECT count(*) FROM demo.nums a, demo.nums b, demo.nums c, demo.nums d WHERE a.n + b.n < c.n + d.n"


@pytest.fixture(scope="module")
def server(lake, tmp_path_factory):
    with serve(tmp_path_factory.mktemp("learning"), lake.config() + TWINS) as server:
        yield server


@pytest.fixture
def table(lake, request):
    """Of this test alone, so that nothing has been learned of it."""
    name = "learning." + re.sub(r"\W", "_", request.node.name)
    lake.write(name, events.generate(120), files=4)
    return name


def runs(client, sql):
    return {engine: int(n) for engine, n in re.findall(r"learned on (\w+) from (\d+) runs", client.explain(sql))}


def chosen(client, sql):
    return re.search(r"engine (\w+): chosen", client.explain(sql))[1]


def store(folder):
    return closing(sqlite3.connect(folder / "icepilot-data" / "store.db", isolation_level=None))


def test_queries_that_differ_in_constants_share_their_runs(client, table):
    sql = "SELECT sum(id + {0}), max(reading) * {0} FROM {1} WHERE account IN ({2}) AND device > 'd{0}' LIMIT {0}"
    assert runs(client, sql.format(9, table, "1, 2")) == {}
    for n in range(1, 4):
        client.rows(sql.format(n, table, ", ".join(map(str, range(1000, 1000 + n * 5)))))
    sql = sql.format(9, table, "1000, 1001")
    assert runs(client, sql) == {"a": 3}
    assert re.search(r"from 3 runs: [\d.]+ times the [\d.]+ ms that its rates predict", client.explain(sql))
    for old, new in [("sum(", "min("), ("device >", "device <>"), ("account IN", "id + 999 IN")]:
        assert runs(client, sql.replace(old, new)) == {}, new


def test_errors_cancels_and_cache_hits_teach_nothing(client, table):
    failing = f"SELECT 1 / (id - id) FROM {table}"
    client.refusal(failing, "22012")
    assert runs(client, failing) == {}

    client.rows("SET icepilot.result_cache = on")
    cached = f"SELECT max(id) FROM {table}"
    assert [client.observe(cached)[1]["engine"] for _ in range(3)] == ["a", "cache", "cache"]
    assert runs(client, cached) == {"a": 1}

    client.rows("SET statement_timeout = '200ms'")
    client.refusal(ENDLESS, "57014")
    client.rows("SET statement_timeout = 0")
    assert runs(client, ENDLESS) == {}


def test_a_slow_client_teaches_nothing(server, client):
    sql = "SELECT a.n FROM demo.nums a, demo.nums b, demo.nums c WHERE c.n <= 40"
    with server.client("flight") as slow, slow.connection.cursor() as cursor:
        cursor.execute(sql)
        batches = cursor.fetch_record_batch()
        time.sleep(2)
        assert sum(map(len, batches)) == 10_000_000
    assert runs(client, sql) == {}


def test_trials_are_a_bounded_share_of_runs(client, table):
    sql = f"SELECT max(id) FROM {table}"
    records = [client.observe(sql)[1] for _ in range(17)]
    trials = [run for run, record in enumerate(records, 1) if record["reason"].startswith("a trial")]
    assert trials[0] == 8
    assert all(later - earlier >= 8 for earlier, later in pairwise(trials))
    assert [run for run, record in enumerate(records, 1) if record["engine"] == "b"] == trials


def test_writes_and_pinned_sessions_are_never_trials(lake, server, client, table):
    lake.create(f"{table}_out", pa.schema({"id": pa.int64()}))
    insert = f"INSERT INTO {table}_out SELECT max(id) FROM {table}"
    assert {client.observe(insert)[1]["engine"] for _ in range(10)} == {"a"}
    with server.client(engine="b") as pinned:
        assert {pinned.observe(f"SELECT min(id) FROM {table}")[1]["engine"] for _ in range(10)} == {"b"}


def test_lessons_outlast_appends_but_not_a_rewrite(client, table):
    sql = f"SELECT max(id) FROM {table}"
    client.rows(sql)
    for _ in range(3):
        client.rows(f"INSERT INTO {table} (id) VALUES (1)")
    assert runs(client, sql) == {"a": 1}
    client.rows(f"CALL system.rewrite_data_files('{table}', options => map('rewrite-all', 'true'))")
    assert runs(client, sql) == {}
    client.rows(sql)
    assert runs(client, sql) == {"a": 1}


def test_a_busy_engine_loses_to_an_idle_one(server, client, table):
    sql = f"SELECT max(id) FROM {table}"
    with server.client(engine="a") as busy, ThreadPoolExecutor() as pool:
        running = pool.submit(busy.rows, ENDLESS)
        try:
            wait_for("a to be busy", lambda: client.value("SELECT running FROM icepilot.engines WHERE name = 'a'"))
            assert re.search("engine a: lost.*; running 1 queries", client.explain(sql))
        finally:
            busy.connection.cancel()
            with suppress(psycopg.errors.QueryCanceled):
                running.result()
    wait_for("a to be chosen again", lambda: chosen(client, sql) == "a")


def test_what_is_learned_survives_a_restart_and_decides_the_engine(lake, table, tmp_path):
    sql = f"SELECT max(id) FROM {table}"
    with serve(tmp_path, lake.config() + TWINS) as server, server.client() as observer:
        for engine, count in [("a", 3), ("b", 4)]:
            with server.client(engine=engine) as client:
                # A run teaches nothing if its client was the slower.
                for _ in range(100):
                    if runs(observer, sql).get(engine, 0) < count:
                        client.rows(sql)
                    else:
                        break

    # Real timings would make either the winner, so they are replaced. Each has an outlier that favors `a`.
    with store(tmp_path) as database:
        for engine, ratios in [("a", [5, 0.001, 5]), ("b", [900, 2, 2, 2])]:
            update = "UPDATE lessons SET lesson = json_set(lesson, '$.ratios', json(?)) WHERE engine = ?"
            assert database.execute(update, (json.dumps(ratios), engine)).rowcount == 1
        database.execute("INSERT INTO lessons VALUES ('a', 1, 1, 'not a lesson')")
    with serve(tmp_path, lake.config() + TWINS) as server, server.client() as client:
        assert runs(client, sql) == {"a": 3, "b": 4}
        assert "learned on b from 4 runs: 2.00 times" in client.explain(sql)
        assert client.observe(sql)[1]["engine"] == "b"


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_a_store_of_an_older_version_opens_whole(lake, table, tmp_path, version):
    sql = f"SELECT max(id) FROM {table} WHERE account > 7"
    with serve(tmp_path, lake.config()) as server, server.client() as client:
        _, record = client.observe(sql)
    # The same rows in the schema of that time.
    [path] = tmp_path.rglob("store.db")
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as old:
        for migration in sorted(MIGRATIONS.iterdir())[:version]:
            old.executescript(migration.read_text())
        old.execute("ATTACH ? AS new", (str(path),))
        for name in ("queries", "filtered_reads"):
            columns = ", ".join(
                column for (column,) in old.execute(f"SELECT name FROM pragma_table_info('{name}', 'main')")
            )
            old.execute(f"INSERT INTO main.{name} SELECT {columns} FROM new.{name}")
        old.executescript(f"DETACH new; PRAGMA user_version = {version}")
        path.unlink()
        old.execute("VACUUM INTO ?", (str(path),))
    with serve(tmp_path, lake.config()) as server, server.client() as client:
        as_of_then = record | {"query_id": None, "routing": None}
        assert client.records(f"SELECT * FROM icepilot.queries WHERE id = {record['id']}") == [as_of_then]
        client.rows(sql)
        with store(tmp_path) as database:
            wait_for("a lesson to be saved", lambda: database.execute("SELECT * FROM lessons").fetchall())


def test_too_large_a_scan_goes_to_a_larger_engine_until_a_rewrite_shrinks_it(lake, tmp_path):
    lake.write("learning.scattered", events.generate(30_000), files=2)
    engines = '[engines.a]\ntype = "datafusion"\nlargest_scan = "100KiB"\n[engines.b]\ntype = "datafusion"\n'
    sql = "SELECT sum(id), max(reading) FROM learning.scattered WHERE device = 'device-0042'"
    with serve(tmp_path, lake.config() + engines) as server, server.client() as client:
        answer, record = client.observe(sql)
        assert (record["engine"], record["reason"]) == ("b", "a takes scans of up to 100.0 KiB")
        with server.client(engine="a") as pinned:
            assert pinned.rows(sql) == answer
        client.rows(
            "CALL system.rewrite_data_files('learning.scattered', strategy => 'sort', sort_order => 'device',"
            " options => map('rewrite-all', 'true', 'target-file-size-bytes', '50000'))"
        )
        rows, record = client.observe(sql)
        assert (rows, record["engine"]) == (answer, "a")
