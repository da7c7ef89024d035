"""Past a limit of the Postgres listener comes a clear refusal, and up to it things work."""

import struct
from contextlib import ExitStack, suppress

import psycopg
import pytest

from .harness.server import serve
from .harness.wait import wait_for
from .harness.wire import STARTUP, SYNC, Wire, bind, dial, execute, fields, parse, query

SMALL = """
[limits]
statement_size = "10KiB"
message_size = "100KiB"
parameters = 3
connections = 4
statements = 5
cursors = 2
"""
WIDE = "SELECT n, repeat('x', 100) FROM generate_series(1, 1000) n, demo.nums a (m), demo.nums b (k)"


@pytest.fixture(scope="module")
def small(lake, tmp_path_factory):
    with serve(tmp_path_factory.mktemp("small"), lake.config() + SMALL) as server:
        yield server


@pytest.fixture(scope="module")
def impatient(lake, tmp_path_factory):
    config = lake.config() + '[limits]\nlogin_timeout = "1s"\nidle_timeout = "1s"\n'
    with serve(tmp_path_factory.mktemp("impatient"), config) as server:
        yield server


@pytest.fixture
def limited(small):
    with small.client() as client:
        yield client


def farewell(connection):
    """The SQLSTATE with which the server ends a connection."""
    tag, body = Wire(connection).receive()
    assert (tag, fields(body)["S"]) == (b"E", "FATAL")
    with pytest.raises(ConnectionError):
        Wire(connection).receive()
    return fields(body)["C"]


def errors(client, data):
    return [body for tag, body in Wire(client.connection).exchange(data) if tag == b"E"]


def test_statement_size(limited):
    assert limited.value("SELECT 1".ljust(10240)) == 1
    assert "limit of 10240 bytes" in limited.refusal("SELECT 1".ljust(10241), "54000")
    assert errors(limited, parse("SELECT 1".ljust(10241)) + SYNC) == [b"54000"]


def test_message_size(limited):
    assert limited.connection.execute("SELECT length(%s)", ["x" * 100_000]).fetchall() == [(100_000,)]
    with pytest.raises(psycopg.OperationalError, match="limit of 102400 bytes"):
        limited.connection.execute("SELECT length(%s)", ["x" * 5_000_000])


def test_a_client_that_is_still_sending_always_learns_why_it_is_refused(small):
    for _ in range(25):
        with small.client() as client, pytest.raises(psycopg.OperationalError, match="limit of 102400 bytes"):
            client.connection.execute("SELECT length(%s)", ["x" * 5_000_000])


def test_a_message_is_refused_by_its_length_alone(client):
    Wire(client.connection).send(b"Q" + struct.pack("!i", 2**31 - 1))
    assert farewell(client.connection) == "08P01"


def test_parameters(limited):
    assert errors(limited, parse("SELECT $1, $2, $3") + SYNC) == []
    assert errors(limited, parse("SELECT $1, $2, $3, $4") + SYNC) == [b"54000"]


def test_prepared_statements(limited):
    assert errors(limited, b"".join(parse("SELECT 1", f"s{number}") for number in range(5)) + SYNC) == []
    assert "at most 5 prepared statements" in limited.refusal("PREPARE more AS SELECT 1", "54000")
    assert errors(limited, parse("SELECT 1") + SYNC) == []
    limited.rows("DEALLOCATE ALL")
    long = [errors(limited, parse("SELECT 1".ljust(10_000), f"s{number}") + SYNC) for number in range(5)]
    assert long == [[], [], [], [], [b"54000"]]


def test_cursors_and_portals(limited):
    limited.rows("BEGIN; DECLARE a CURSOR FOR SELECT 1")
    read = b"".join(bind(portal=name) + execute(name) for name in "xy")
    assert errors(limited, parse("SELECT 1") + read + bind(portal="b") + SYNC) == []
    limited.rows("SAVEPOINT s")
    assert "at most 2 open cursors" in limited.refusal("DECLARE c CURSOR FOR SELECT 1", "54000")
    limited.rows("ROLLBACK TO s; CLOSE b; DECLARE c CURSOR FOR SELECT 1")


def test_connections(small):
    def connect():
        with suppress(psycopg.OperationalError):
            return small.postgres()

    with ExitStack() as stack:
        connections = [stack.enter_context(wait_for("a seat", connect)) for _ in range(4)]
        with pytest.raises(psycopg.OperationalError, match="too many clients"):
            small.postgres()
        connections[0].close()
        assert stack.enter_context(wait_for("a seat", connect)).execute("SELECT 1").fetchall() == [(1,)]


def test_time_to_log_in(impatient):
    with dial(impatient.ports["postgres"]) as silent, dial(impatient.ports["postgres"]) as slow:
        slow.sendall(STARTUP[:10])
        assert farewell(slow) in ("08P01", "57P05")
        assert silent.recv(1) == b""


def test_idle_time(impatient):
    with dial(impatient.ports["postgres"]) as connection:
        Wire(connection).exchange(STARTUP)
        assert farewell(connection) == "57P05"


@pytest.mark.parametrize(
    ("sql", "sqlstate"),
    [("SET idle_session_timeout = 50", "57P05"), ("SET idle_in_transaction_session_timeout = 50; BEGIN", "25P03")],
)
def test_a_session_can_ask_for_less_idle_time(client, sql, sqlstate):
    Wire(client.connection).exchange(query(sql))
    assert farewell(client.connection) == sqlstate


def test_a_reader_that_stalls_for_too_long_loses_its_query(impatient):
    with dial(impatient.ports["postgres"]) as connection:
        wire = Wire(connection)
        wire.exchange(STARTUP)
        wire.send(query(WIDE))
        wire.until(b"D")
        wait_for("the query to end", lambda: impatient.metric("icepilot_queries_running") == 0)
        with pytest.raises(ConnectionError):
            wire.until(b"Z")


@pytest.mark.parametrize("sql", [WIDE, f"COPY ({WIDE}) TO STDOUT"], ids=["query", "copy"])
def test_a_stalled_reader_holds_its_query_back(small, limited, sql):
    before, wire = small.process.resident_bytes(), Wire(limited.connection)
    wire.send(query(sql))
    assert wire.receive()[0] in b"TH"
    wait_for("the server to wait", small.process.is_idle)
    # The whole result is over 25 GB.
    assert small.process.resident_bytes() - before < 300 * 2**20
    wire.hang_up()
    wait_for("the query to end", lambda: small.metric("icepilot_queries_running") == 0)


def test_long_lists_and_chains_work(client):
    listed = ", ".join(map(str, range(2, 200_002, 2)))
    assert client.value(f"SELECT count(*) FROM demo.nums WHERE n IN ({listed})") == 250
    assert (
        client.value(f"SELECT count(*) FROM demo.nums WHERE {' OR '.join(f'n = {2 * n}' for n in range(1000))}") == 250
    )
