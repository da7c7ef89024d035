"""A read that an engine fails for its own reasons moves to another, unless it has given rows or is pinned."""

import pyarrow as pa
import pytest

from .harness.clients import tagged
from .harness.server import serve

ROWS = 300_000
# `a_small` is predicted to be as fast as `b_large`, and wins ties. It can't hold a join's table of ROWS keys.
ENGINES = """
[engines.a_small]
type = "datafusion"
memory = "2MiB"
[engines.b_large]
type = "datafusion"
"""
FIXED = "[groups.default]\nlearning = false\n"
JOIN = "SELECT count(*) AS n FROM failover.keys a JOIN failover.keys b ON a.k = b.k"
# It gives each row as it comes, and also keeps it for the next step.
LATE = """WITH RECURSIVE r(n) AS (SELECT 0::bigint UNION ALL SELECT k + 1 FROM r, failover.keys WHERE n = 0)
SELECT n FROM r"""


@pytest.fixture(scope="module", autouse=True)
def keys(lake):
    lake.write("failover.keys", pa.table({"k": range(ROWS)}))


@pytest.fixture(scope="module")
def server(lake, tmp_path_factory):
    with serve(tmp_path_factory.mktemp("failover"), lake.config() + ENGINES + FIXED) as server:
        yield server


def failure(client, sql, sqlstate):
    sql, tag = tagged(sql)
    return client.refusal(sql, sqlstate), client.recorded(tag)


def test_a_read_that_runs_out_of_memory_moves_on(server, protocol):
    before = server.metric("icepilot_engine_failovers_total")
    with server.client(protocol) as client:
        assert "engine a_small: chosen" in client.explain(JOIN)
        rows, record = client.observe(JOIN)
    assert rows == [(ROWS,)]
    assert (record["engine"], record["status"]) == ("b_large", "ok")
    assert record["reason"].startswith("failed over from a_small (query needs more memory")
    assert server.metric("icepilot_engine_failovers_total") == before + 1


def test_a_read_moves_to_an_engine_of_another_kind(lake, tmp_path):
    engines = '[engines.datafusion]\ntype = "datafusion"\nmemory = "2MiB"\n'
    engines += '[engines.duckdb]\ntype = "duckdb"\nlargest_scan = "1KiB"\n'
    with serve(tmp_path, lake.config() + engines) as server, server.client() as client:
        rows, record = client.observe(JOIN)
    assert (rows, record["engine"]) == ([(ROWS,)], "duckdb")
    assert record["reason"].startswith("failed over from datafusion")


def test_a_pinned_read_stays(server):
    with server.client(engine="a_small") as client:
        assert failure(client, JOIN, "53200")[1]["engine"] == "a_small"


def test_a_users_error_stays(client):
    _, record = failure(client, "SELECT 1 / (k - k) FROM failover.keys", "22012")
    assert record["engine"] == "a_small"


@pytest.mark.parametrize("cache", ["on", "off"])
def test_a_read_that_has_given_rows_fails_clearly(client, cache):
    client.rows(f"SET icepilot.result_cache = {cache}")
    message, record = failure(client, LATE, "53200")
    assert 'engine "a_small" failed after giving some rows' in message
    assert (record["engine"], record["status"]) == ("a_small", "failed")
    assert record["rows"] > 0


def test_a_write_moves_only_before_its_first_row(lake, client):
    table = lake.create("failover.written", pa.schema({"n": pa.int64()}))
    assert client.observe(f"INSERT INTO failover.written {JOIN}")[1]["engine"] == "b_large"
    assert "after giving some rows" in client.refusal(f"INSERT INTO failover.written {LATE}", "53200")
    assert client.rows("SELECT n FROM failover.written") == [(ROWS,)]
    assert len(table.refresh().snapshots()) == 1


def test_one_querys_want_of_memory_takes_no_engine_down(server, client):
    for _ in range(3):
        client.rows(JOIN)
    assert client.rows("SELECT name, status, circuit, running, failures_in_a_row FROM icepilot.engines") == [
        ("a_small", "up", "closed", 0, 0),
        ("b_large", "up", "closed", 0, 0),
    ]
    assert (server.metric("icepilot_engine_up"), server.metric("icepilot_engine_circuit_open")) == (2, 0)


def test_an_engine_that_keeps_running_out_of_memory_is_passed_over(lake, tmp_path):
    with serve(tmp_path, lake.config() + ENGINES) as server, server.client() as client:
        reasons = [client.observe(JOIN)[1]["reason"] for _ in range(3)]
        assert [reason.startswith("failed over") for reason in reasons] == [True, True, False]
        assert reasons[2] == "a_small has run out of memory on this query"
        assert client.observe("SELECT max(k) FROM failover.keys")[1]["engine"] == "a_small"


def test_when_every_engine_fails_the_client_is_told_why(lake, tmp_path):
    with serve(tmp_path, lake.config() + ENGINES + 'memory = "2MiB"\n') as server, server.client() as client:
        _, record = failure(client, JOIN, "53200")
    assert record["reason"].startswith("failed over from a_small")
