"""SIGTERM lets what is under way finish, takes on nothing new, and ends in status 0."""

import signal
from contextlib import ExitStack, contextmanager, suppress
from urllib.error import HTTPError

import pyarrow as pa
import pymysql
import pytest

from .harness.api import Api
from .harness.clients import ALL_PROTOCOLS, ERRORS, sqlstate_of, tagged
from .harness.lake import Lake
from .harness.pending import ENDLESS
from .harness.replicas import outcome
from .harness.server import serve
from .harness.wait import wait_for
from .harness.wire import STARTUP, Wire, dial, fields, query
from .upkeep import stored

# More than the sockets and the drivers hold, so it runs until its client has read on.
ROWS = 500 * 500
LARGE = "SELECT repeat('x', 400 + a.n % 2) AS filler FROM demo.nums a CROSS JOIN demo.nums b"
MYSQL_SHUTDOWN = 1053


@pytest.fixture
def lake(tmp_path):
    lake = Lake(tmp_path)
    lake.write("demo.nums", pa.table({"n": pa.array(range(1, 501), pa.int32())}))
    lake.write("demo.written", pa.table({"n": [0]}))
    return lake


@pytest.fixture
def serving(lake, tmp_path):
    """By default the timeout is longer than any test waits."""
    return lambda timeout="10m": serve(tmp_path, f'drain_timeout = "{timeout}"\n' + lake.config())


def drain(server):
    def is_unready():
        try:
            server.get("/readyz")
        except HTTPError as error:
            return error.code == 503

    server.process.child.send_signal(signal.SIGTERM)
    wait_for("/readyz to fail", is_unready)


def exit_status(server):
    return server.process.child.wait(timeout=60)


def assert_is_shutdown(error):
    if isinstance(error, pymysql.Error):
        assert error.args[0] == MYSQL_SHUTDOWN, error
    else:
        assert sqlstate_of(error) in ("57P01", "57P03"), error


def first_error(wire):
    return fields(next(body for kind, body in iter(wire.receive, None) if kind == b"E"))["C"]


def written(lake):
    return sorted(lake.catalog.load_table("demo.written").scan().to_arrow()["n"].to_pylist())


@contextmanager
def session(server, protocol):
    """Its server may be gone before it is closed."""
    with ExitStack() as stack:
        yield stack.enter_context(server.client(protocol))
        with suppress(*ERRORS):
            stack.close()


@contextmanager
def reading(client, protocol, sql):
    """Reads the first rows, and yields what reads the rest and counts all."""
    if protocol == "flight":
        with client.connection.cursor() as cursor:
            cursor.execute(sql)
            batches = cursor.fetch_record_batch()
            first = len(batches.read_next_batch())
            yield lambda: first + sum(map(len, batches))
        return
    if protocol == "mysql":
        cursor = client.connection.cursor(pymysql.cursors.SSCursor)
        cursor.execute(sql)
        rows = cursor.fetchall_unbuffered()
    else:
        rows = client.connection.cursor().stream(sql, size=1000)
    next(rows)
    yield lambda: 1 + sum(1 for _ in rows)


@pytest.mark.parametrize("protocol", ALL_PROTOCOLS)
def test_a_running_statement_finishes_and_nothing_new_begins(serving, protocol):
    sql, tag = tagged(LARGE)
    with serving() as server, session(server, protocol) as busy, session(server, protocol) as idle:
        with reading(busy, protocol, sql) as read_on:
            wait_for("the server to wait for its client", server.process.is_idle)
            assert server.metric("icepilot_queries_running") == 1
            drain(server)
            server.get("/healthz")
            with pytest.raises(ERRORS) as refused:
                idle.rows("SELECT count(*) FROM demo.nums")
            assert_is_shutdown(refused.value)
            if protocol == "postgres":
                # libpq gives no SQLSTATE for a connection that fails.
                with dial(server.ports["postgres"]) as connection:
                    (wire := Wire(connection)).send(STARTUP)
                    assert first_error(wire) == "57P03"
            else:
                with pytest.raises(ERRORS) as refused, server.client(protocol):
                    pass
                assert_is_shutdown(refused.value)
            assert Api(server).refusal(503, "POST", "/sql", {"sql": "SELECT 1"}).startswith("57P0")
            assert read_on() == ROWS
        # Open sessions that do nothing don't hold it up.
        assert exit_status(server) == 0
    with serving() as server, server.client() as client:
        assert (client.recorded(tag)["status"], client.recorded(tag)["rows"]) == ("ok", ROWS)


@pytest.mark.parametrize("protocol", ALL_PROTOCOLS)
def test_a_transaction_with_writes_goes_on_to_its_commit(lake, serving, protocol):
    with serving() as server, session(server, protocol) as writer, session(server, protocol) as reader:
        for client, sql in [(writer, "INSERT INTO demo.written VALUES (1)"), (reader, "SELECT * FROM demo.written")]:
            client.rows("BEGIN")
            client.rows(sql)
        drain(server)
        with pytest.raises(ERRORS) as refused:
            reader.rows("INSERT INTO demo.written VALUES (3)")
        assert_is_shutdown(refused.value)
        writer.rows("INSERT INTO demo.written VALUES (2)")
        writer.rows("COMMIT")
        assert exit_status(server) == 0
    assert written(lake) == [0, 1, 2]


@pytest.mark.parametrize("ending", ["timeout", "second signal"])
def test_what_does_not_finish_is_cut_off_and_leaves_nothing(lake, serving, ending):
    before = stored(lake.warehouse)
    with (
        serving("2s" if ending == "timeout" else "10m") as server,
        server.client() as reader,
        server.client() as writer,
    ):
        writer.rows("BEGIN")
        writer.rows("INSERT INTO demo.written VALUES (1)")
        (wire := Wire(reader.connection)).send(query(ENDLESS))
        wait_for("it to run", lambda: server.metric("icepilot_queries_running"))
        drain(server)
        if ending == "second signal":
            server.process.child.send_signal(signal.SIGTERM)
        assert exit_status(server) == 0
        assert first_error(wire) == "57P01"
        assert outcome(writer, "COMMIT") != "ok"
    assert written(lake) == [0]
    with serving():
        wait_for("the transaction's files to go", lambda: stored(lake.warehouse) == before)
