"""The engine works only while a client wants its rows."""

import threading
from contextlib import suppress

import psycopg
import pyarrow as pa
import pytest
from adbc_driver_manager import dbapi as adbc

from .harness.clients import tagged
from .harness.server import serve
from .harness.wait import wait_for

# Each has a million million rows to get through.
SILENT = "SELECT sum((a.n + b.n) % 7) FROM endless.many a CROSS JOIN endless.many b"
UNMATCHED = "SELECT count(*) FROM endless.many a JOIN endless.many b ON a.n + b.n < 0"
STREAMING = "SELECT a.n, b.n AS m FROM endless.many a CROSS JOIN endless.many b"


@pytest.fixture(scope="module")
def server(lake, tmp_path_factory):
    """Its own, so that its CPU time is these queries' alone, and one that won't stop ends with this module."""
    lake.write("endless.many", pa.table({"n": range(1_000_000)}))
    with serve(tmp_path_factory.mktemp("endless"), lake.config()) as server:
        yield server


def wait_until_working(server):
    wait_for(
        "the engine to work", lambda: server.metric("icepilot_queries_running") == 1 and not server.process.is_idle()
    )


def assert_stopped(server, tag):
    wait_for("no running query", lambda: server.metric("icepilot_queries_running") == 0, seconds=30)
    wait_for("the server's CPU time to stop growing", server.process.is_idle, seconds=30)
    with server.client() as client:
        assert client.recorded(tag)["status"] == "cancelled"


def assert_held_back(server, resident_bytes_before):
    wait_for("the server to wait for its client", server.process.is_idle)
    assert server.metric("icepilot_queries_running") == 1
    assert server.process.resident_bytes() - resident_bytes_before < 512 << 20


@pytest.mark.parametrize("sql", [SILENT, UNMATCHED], ids=["sum", "join without a match"])
def test_a_cancel_request_stops_the_query_and_spares_the_session(server, pinned, sql):
    sql, tag = tagged(sql)
    wire = pinned.connection.pgconn
    wire.send_query(sql.encode())
    wait_until_working(server)
    pinned.connection.cancel_safe()
    assert_stopped(server, tag)
    assert wire.get_result().error_field(psycopg.pq.DiagnosticField.SQLSTATE) == b"57014"
    assert wire.get_result() is None
    assert pinned.value("SELECT count(*) FROM demo.nums") == 500


def test_a_disconnect_stops_the_query(server, pinned):
    sql, tag = tagged(SILENT)
    pinned.connection.pgconn.send_query(sql.encode())
    wait_until_working(server)
    pinned.connection.close()
    assert_stopped(server, tag)


def test_a_dropped_flight_call_stops_the_query(server, flight):
    sql, tag = tagged(SILENT)

    def read(cursor):
        with suppress(adbc.Error, OSError, pa.ArrowException):
            cursor.execute(sql)
            cursor.fetchall()

    with flight.connection.cursor() as cursor:
        reader = threading.Thread(target=read, args=[cursor], daemon=True)
        reader.start()
        try:
            wait_until_working(server)
        finally:
            cursor.adbc_cancel()
            reader.join(timeout=30)
    assert_stopped(server, tag)


def test_a_slow_postgres_client_holds_the_engine_back(server, pinned):
    sql, tag = tagged(STREAMING)
    resident_bytes, wire = server.process.resident_bytes(), pinned.connection.pgconn
    wire.send_query(sql.encode())
    wire.set_single_row_mode()
    assert wire.get_result().ntuples == 1
    assert_held_back(server, resident_bytes)
    pinned.connection.close()
    assert_stopped(server, tag)


def test_a_slow_flight_client_holds_the_engine_back(server, flight):
    sql, tag = tagged(STREAMING)
    resident_bytes = server.process.resident_bytes()
    with flight.connection.execute(sql) as cursor:
        assert cursor.fetchone() is not None
        assert_held_back(server, resident_bytes)
    assert_stopped(server, tag)
