"""A group with a `dialect` hands each statement to its engine as it was written, once."""

import socket
import uuid
from contextlib import contextmanager

import psycopg
import pyarrow as pa
import pytest

from .harness.clients import tagged
from .harness.deployment import CLUSTERS
from .harness.process import run
from .harness.server import Login, serve, write_config
from .harness.wait import wait_for

each_cluster = pytest.mark.parametrize("engine", CLUSTERS)

CONFIG = """
[engines.datafusion]
type = "datafusion"

[groups]
trino = { dialect = "trino" }
spark = { dialect = "spark" }
narrow = { dialect = "trino", max_concurrent = 1, queue_timeout = "200ms" }
brief = { dialect = "trino", statement_timeout = "1s" }
readers = { guards.read_only = true }
capped = { guards.max_scan = "1GiB" }
masked = { guards.mask = { "lake.shop.customers.email" = "null" } }

[users]
root = { password = "secret", admin = true }
readers = { password = "secret", group = "readers" }
capped = { password = "secret", group = "capped" }
masked = { password = "secret", group = "masked" }
"""
SELECTORS = "".join(
    f'[[selectors]]\ntag = "{name}"\ngroup = "{name}"\n' for name in ("trino", "spark", "narrow", "brief", "readers")
)
ROOT = Login("root", "secret")
# Neither is PostgreSQL's SQL, nor the other's.
OWN_SQL = {
    "trino": "SELECT 7 / 2 AS n, cardinality(filter(ARRAY[1, 2], x -> x > 1)) AS n, 'a\\' AS s",
    "spark": "SELECT 7 div 2 AS n, size(filter(array(1, 2), x -> x > 1)) AS `n`, 'a\\\\' AS s",
}
ENDLESS = "SELECT sum(a * b % c) FROM " + ", ".join(f"UNNEST(sequence(1, 9999)) t{name}({name})" for name in "abc")


@pytest.fixture(scope="module")
def server(lake, clusters, tmp_path_factory):
    config = lake.config() + "".join(map(clusters.config, CLUSTERS)) + CONFIG + SELECTORS
    with serve(tmp_path_factory.mktemp("native"), config) as server:
        yield server


@pytest.fixture
def root(server):
    with server.client(login=ROOT) as client:
        yield client


@contextmanager
def speaking(server, group, protocol="postgres"):
    with server.client(protocol, login=ROOT, cached=True) as client:
        client.rows(f"SET icepilot.tag = '{group}'")
        yield client


@pytest.fixture
def table(lake, clusters):
    """Its name on the engines, and PyIceberg's handle."""
    name = f"native.t{uuid.uuid4().hex}"
    return f"{clusters.catalog}.{name}", lake.create(name, pa.schema({"n": pa.int64()}))


@each_cluster
def test_a_query_has_the_engines_meaning_and_is_logged(server, root, engine, protocol):
    sql, tag = tagged(f"{OWN_SQL[engine]}; -- done")
    with speaking(server, engine, protocol) as client:
        assert client.rows(sql) == [(3, 1, "a\\")]
        assert client.value("SHOW icepilot.group") == engine
    record = root.recorded(tag)
    assert (record["group_name"], record["engine"], record["status"], record["rows"]) == (engine, engine, "ok", 1)


@each_cluster
def test_listings_and_errors_are_the_engines(server, clusters, engine):
    with speaking(server, engine, "flight") as client:
        assert "orders" in [value for row in client.rows(f"SHOW TABLES FROM {clusters.catalog}.shop") for value in row]
    with speaking(server, engine) as client:
        client.refusal("SELECT 1 +* 2", "42601")
        client.refusal(f"SELECT * FROM {clusters.catalog}.shop.absent", "42P01")


@each_cluster
def test_a_described_write_runs_once(server, engine, protocol, table):
    name, handle = table
    with speaking(server, engine, protocol) as client, client.connection.cursor() as cursor:
        cursor.execute(f"INSERT INTO {name} VALUES (1), (2)", **({"prepare": True} if protocol == "postgres" else {}))
        if (engine, protocol) == ("trino", "postgres"):
            assert cursor.rowcount == 2
    assert (len(handle.refresh().snapshots()), len(handle.scan().to_arrow())) == (1, 2)


def test_describing_runs_no_write(server, table):
    name, handle = table
    for engine, sql in [
        ("trino", f"EXPLAIN ANALYZE INSERT INTO {name} VALUES (1)"),
        ("spark", f"WITH one AS (SELECT 1) INSERT INTO {name} SELECT * FROM one"),
    ]:
        with speaking(server, engine) as client:
            wire = client.connection.pgconn
            assert wire.prepare(b"write", sql.encode()).status == psycopg.pq.ExecStatus.COMMAND_OK
            assert wire.describe_prepared(b"write").status == psycopg.pq.ExecStatus.COMMAND_OK
    assert not handle.refresh().snapshots()


def test_nothing_is_cached(server):
    with speaking(server, "trino") as client:
        assert client.value("SELECT uuid()") != client.value("SELECT uuid()")


def test_what_would_mislead_is_refused(server, table):
    name, handle = table
    with speaking(server, "trino") as client:
        for sql in ("USE a.b", "SET SESSION query_max_run_time = '1s'"):
            client.refusal(sql, "0A000")
        for begin, sqlstate in [("BEGIN", "25001"), ("BEGIN READ ONLY", "25006")]:
            client.rows(begin)
            client.refusal(f"INSERT INTO {name} VALUES (1)", sqlstate)
            client.rows("ROLLBACK")
    assert not handle.refresh().snapshots()


def test_the_groups_queue_timeout_and_cancel_hold(server, root, clusters):
    def state(tag):
        return [q.get("errorCode", {}).get("name", q["state"]) for q in clusters.trino_queries() if tag in q["query"]]

    sql, tag = tagged(ENDLESS)
    with speaking(server, "narrow") as first, speaking(server, "narrow") as second:
        first.connection.pgconn.send_query(sql.encode())
        wait_for("Trino to run it", lambda: state(tag) == ["RUNNING"])
        second.refusal("SELECT 1", "57014")
        first.connection.cancel_safe()
        wait_for("Trino to cancel it", lambda: state(tag) == ["USER_CANCELED"])
    assert root.recorded(tag)["status"] == "cancelled"
    with speaking(server, "brief") as client:
        assert "statement timeout" in client.refusal(ENDLESS, "57014")


@pytest.mark.parametrize("user", ["readers", "capped", "masked"])
def test_no_selector_moves_a_guarded_user_in(server, user):
    with server.client(login=Login(user, "secret")) as client:
        client.rows("SET icepilot.tag = 'trino'")
        assert client.value("SHOW icepilot.group") == user
        client.refusal(OWN_SQL["trino"], "42601", "42703", "42883", "0A000")


def test_a_prepared_statement_stays_out_of_a_guarded_group(server, table):
    name, handle = table
    with speaking(server, "trino") as client:
        client.connection.pgconn.prepare(b"write", f"INSERT INTO {name} VALUES (1)".encode())
        client.rows("SET icepilot.tag = 'readers'")
        result = client.connection.pgconn.exec_prepared(b"write", [])
    assert result.error_field(psycopg.pq.DiagnosticField.SQLSTATE) == b"42501"
    assert not handle.refresh().snapshots()


@pytest.fixture
def absent_trino():
    """Config for one at a port that is taken and not listened on."""
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        yield f'[engines.trino]\ntype = "trino"\nurl = "http://127.0.0.1:{unheard.getsockname()[1]}"\n'


def test_an_engine_that_is_down_gets_no_stand_in(lake, absent_trino, tmp_path):
    config = f'{absent_trino}[engines.datafusion]\ntype = "datafusion"\n[groups.default]\ndialect = "trino"\n'
    with serve(tmp_path, lake.config() + config) as server, server.client() as client:
        client.refusal("SELECT 1", "08006")


@pytest.mark.parametrize("guard", ["read_only = true", 'max_scan = "1GiB"', 'mask = { "lake.a.b.c" = "null" }'])
def test_a_dialect_with_a_guard_is_a_config_error(lake, absent_trino, tmp_path, guard):
    config = write_config(tmp_path, f'{lake.config()}{absent_trino}[groups.raw]\ndialect = "trino"\nguards.{guard}\n')
    result = run(tmp_path, "serve", "--config", config)
    assert (result.returncode != 0, "can't have guards" in result.stderr) == (True, True)
