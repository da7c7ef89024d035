"""Sessions over the Postgres protocol."""

import asyncio

import asyncpg
import psycopg
import pytest
from psycopg.pq import TransactionStatus
from psycopg.types.numeric import Int2, Int8

from .harness.wire import Wire, message


def test_column_names_may_repeat(pinned):
    cursor = pinned.connection.execute("SELECT n, t.* FROM demo.nums t WHERE n = 1")
    assert ([column.name for column in cursor.description], cursor.fetchall()) == (["n", "n"], [(1, 1)])


@pytest.mark.parametrize("binary", [False, True], ids=["text", "binary"])
@pytest.mark.parametrize("nine", [Int2(9), Int8(9), "9"], ids=["int2", "int8", "untyped"])
def test_answers_hold_once_the_driver_prepares(pinned, nine, binary):
    mark = "%b" if binary and nine != "9" else "%t"
    for _ in range(8):
        cursor = pinned.connection.execute(f"SELECT n FROM demo.nums WHERE n = {mark}", [nine], binary=binary)
        assert cursor.fetchall() == [(9,)]


def test_a_prepared_statement_takes_new_values(pinned):
    sql = "SELECT count(*) FROM demo.nums WHERE n <= %s"
    for limit in (3, 0, 100):
        assert pinned.connection.execute(sql, [limit], prepare=True).fetchall() == [(limit,)]


def test_a_portal_resumes_where_it_stopped(server, engine):
    async def read_in_sevens():
        connection = await asyncpg.connect(server.dsn())
        try:
            await connection.execute(f"SET icepilot.engine = '{engine}'")
            async with connection.transaction():
                return [n async for (n,) in connection.cursor("SELECT n FROM demo.nums ORDER BY n", prefetch=7)]
        finally:
            await connection.close()

    assert asyncio.run(read_in_sevens()) == list(range(1, 501))


def test_a_simple_query_may_hold_several_statements_or_none(client):
    cursor = client.connection.execute("SELECT 1; SELECT ';'")
    assert [result.fetchall() for result in cursor.results()] == [[(1,)], [(";",)]]
    assert client.rows("-- ping") == []


def test_an_error_aborts_a_transaction_until_it_is_rolled_back(client):
    info = client.connection.info
    client.rows("BEGIN")
    assert client.value("SELECT 1") == 1
    assert info.transaction_status == TransactionStatus.INTRANS
    client.refusal("SELECT n / (n - n) FROM demo.nums", "22012")
    assert info.transaction_status == TransactionStatus.INERROR
    client.refusal("SELECT 1", "25P02")
    client.rows("ROLLBACK")
    assert info.transaction_status == TransactionStatus.IDLE
    assert client.value("SELECT 1") == 1


def test_a_savepoint_contains_an_error(client):
    with client.connection.transaction():
        with pytest.raises(psycopg.errors.UndefinedTable), client.connection.transaction():
            client.rows("SELECT * FROM demo.nothing")
        assert client.value("SELECT count(*) FROM demo.nums") == 500


def test_the_extended_protocol_recovers_from_errors(pinned):
    execute = pinned.connection.execute
    with pytest.raises(psycopg.errors.InvalidTextRepresentation):
        execute("SELECT n FROM demo.nums WHERE n = %s", ["nine"])
    with pytest.raises(psycopg.errors.DivisionByZero):
        execute("SELECT n / %s FROM demo.nums", [0])
    assert execute("SELECT n FROM demo.nums WHERE n = %s", [9]).fetchall() == [(9,)]


def test_clients_are_told_the_settings_that_they_rely_on(client):
    status = client.connection.info.parameter_status
    assert client.connection.info.server_version >= 150000
    assert (status("client_encoding"), status("integer_datetimes")) == ("UTF8", "on")
    assert status("standard_conforming_strings") == "on"
    client.rows("SET TIME ZONE 'Asia/Tokyo'")
    assert status("TimeZone") == "Asia/Tokyo"


def test_writes_have_their_command_tags(client):
    client.rows("CREATE SCHEMA tags")
    for sql, tag in [
        ("CREATE TABLE tags.t AS SELECT n FROM demo.nums WHERE n <= 3", "SELECT 3"),
        ("INSERT INTO tags.t VALUES (4), (5)", "INSERT 0 2"),
        ("UPDATE tags.t SET n = 0 WHERE n < 4", "UPDATE 3"),
        ("DELETE FROM tags.t WHERE n > 9", "DELETE 0"),
        ("MERGE INTO tags.t USING (VALUES (5)) AS s (n) ON t.n = s.n WHEN MATCHED THEN DELETE", "MERGE 1"),
    ]:
        assert client.connection.execute(sql).statusmessage == tag


def test_the_portal_of_a_write_runs_once(client):
    client.rows("CREATE SCHEMA portals; CREATE TABLE portals.t (n integer)")
    parse = message(b"P", b"\0INSERT INTO portals.t VALUES (1), (2)\0\0\0")
    execute = message(b"E", b"\0\0\0\0\1")
    wire = Wire(client.connection)
    wire.send(parse + message(b"B", bytes(8)) + execute + execute + message(b"S"))
    assert wire.until(b"Z") == ["INSERT 0 2", "55000"]
    # The error has undone the pipeline.
    assert client.value("SELECT count(*) FROM portals.t") == 0


@pytest.mark.parametrize(
    "change",
    ["DateStyle = German", "client_encoding = LATIN1", "extra_float_digits = 0", "IntervalStyle = iso_8601"],
)
def test_a_setting_that_would_change_values_is_refused(client, change):
    client.refusal(f"SET {change}", "22023")


def test_show(client):
    listed = {name: value for name, value, _ in client.rows("SHOW ALL")}
    assert (listed["TimeZone"], listed["icepilot.group"]) == ("UTC", "default")
    assert client.records("SHOW TIME ZONE") == [{"TimeZone": "UTC"}]
    assert client.value("SHOW SESSION AUTHORIZATION") == "anyone"
    assert client.value("SHOW TRANSACTION ISOLATION LEVEL") == "read committed"
    client.refusal("SET icepilot.engin = duckdb", "42704")


def test_the_search_path_finds_tables_and_is_reset_to_that_of_the_login(server):
    with psycopg.connect(server.dsn(), options='-c search_path="$user",Demo', autocommit=True) as connection:
        connection.execute("SET search_path = shop")
        assert connection.execute("SELECT id FROM orders WHERE id = 101").fetchall() == [(101,)]
        connection.execute("DISCARD ALL")
        assert connection.execute("SELECT count(*) FROM nums").fetchall() == [(500,)]


def test_set_config_takes_a_parameter_and_the_client_is_told(client):
    client.connection.execute("SELECT set_config('TimeZone', %s, false)", ["Asia/Tokyo"])
    assert client.connection.info.parameter_status("TimeZone") == "Asia/Tokyo"
    assert client.value("SELECT pg_backend_pid()") == client.connection.info.backend_pid
