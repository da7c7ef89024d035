"""Cursors and portals as drivers use them, in a group that runs one query at a time."""

import asyncio
import time
import uuid
from contextlib import closing

import asyncpg
import psycopg
import psycopg2
import pyarrow as pa
import pytest

from .harness.clients import tagged
from .harness.server import serve
from .harness.wait import wait_for
from .harness.wire import SYNC, Wire, bind, execute, parse

NUMS = "SELECT n FROM demo.nums ORDER BY n"
ROWS = 200_000
LONG = "SELECT n FROM cursors.long"


@pytest.fixture(scope="module")
def server(lake, tmp_path_factory):
    lake.write("cursors.long", pa.table({"n": range(ROWS)}))
    with serve(tmp_path_factory.mktemp("cursors"), lake.config() + "[groups.default]\nmax_concurrent = 1\n") as server:
        yield server


def test_a_portal_is_one_run_of_its_query(pinned):
    (sql, tag), wire, numbers = tagged(NUMS), Wire(pinned.connection), []
    pinned.rows("BEGIN READ ONLY")
    answer = wire.exchange(parse(sql) + bind(portal="C_1") + execute("C_1", 7) + SYNC)
    while True:
        numbers += [int(body[6:]) for kind, body in answer if kind == b"D"]
        if answer[-2][0] != b"s":
            break
        answer = wire.exchange(execute("C_1", 7) + SYNC)
    pinned.rows("COMMIT")
    assert (len(numbers), sum(numbers), pinned.recorded(tag)["rows"]) == (500, 125250, 500)
    runs = f"SELECT count(*) FROM icepilot.queries WHERE sql LIKE '%{tag}%' AND sql NOT LIKE '%icepilot.queries%'"
    assert pinned.value(runs) == 1


def test_open_cursors_leave_the_slot_to_other_queries(pinned):
    with pinned.connection.transaction():
        cursors = [pinned.connection.cursor(f"c{number}").execute(LONG) for number in range(4)]
        for cursor in cursors:
            assert len(cursor.fetchmany(10_000)) == 10_000
            assert pinned.value("SELECT sum(n) FROM demo.nums") == 125250
        for cursor in cursors:
            cursor.scroll(ROWS - 10_001)
            assert len(cursor.fetchall()) == 1
            cursor.close()


def test_a_held_cursor_outlives_the_string_and_the_block_that_declared_it(pinned):
    cursor = pinned.connection.execute(f"BEGIN; DECLARE k CURSOR WITH HOLD FOR {NUMS}; FETCH 2 IN k")
    assert cursor.set_result(-1).fetchall() == [(1,), (2,)]
    pinned.rows("COMMIT")
    assert pinned.rows("FETCH 1 IN k") == [(3,)]


def test_a_held_cursor_lets_go_of_its_engine(server, pinned):
    sql, tag = tagged(LONG)
    pinned.rows(f"BEGIN; DECLARE k CURSOR WITH HOLD FOR {sql}")
    first = pinned.rows("FETCH 5 k")
    pinned.rows("COMMIT")
    assert pinned.recorded(tag)["status"] == "ok"
    wait_for("the slot", lambda: server.metric("icepilot_group_running") == 0)
    assert sorted(first + pinned.rows("FETCH ALL k")) == [(n,) for n in range(ROWS)]


def test_the_wait_between_fetches_is_no_part_of_the_timeout(client):
    client.rows(f"SET statement_timeout = '3s'; BEGIN; DECLARE c CURSOR FOR {LONG}")
    time.sleep(3.1)
    assert client.connection.execute("MOVE ALL c").statusmessage == f"MOVE {ROWS}"
    client.rows("SET statement_timeout = '50ms'")
    endless = "SELECT count(*) FROM cursors.long a, cursors.long b WHERE a.n + b.n < 0"
    assert "timeout" in client.refusal(f"DECLARE d CURSOR FOR {endless}", "57014")


@pytest.mark.parametrize("binary", [False, True], ids=["text", "binary"])
def test_psycopg(client, binary):
    with client.connection.cursor("named", binary=binary, scrollable=True, withhold=True) as cursor:
        cursor.execute("SELECT n FROM demo.nums WHERE n > %s ORDER BY n", [100])
        assert ([column.name for column in cursor.description], cursor.fetchmany(2)) == (["n"], [(101,), (102,)])
        cursor.scroll(-2)
        assert list(cursor) == [(n,) for n in range(101, 501)]


def test_psycopg2(server):
    with closing(psycopg2.connect(server.dsn())) as connection, connection.cursor("named", withhold=True) as cursor:
        cursor.itersize = 7
        cursor.execute(NUMS)
        assert cursor.fetchone() == (1,)
        connection.commit()
        assert list(cursor) == [(n,) for n in range(2, 501)]


def test_asyncpg_moves_a_portal_by_its_name(server):
    async def read():
        connection = await asyncpg.connect(server.dsn())
        async with connection.transaction():
            cursor = await connection.cursor(NUMS)
            found = await cursor.forward(10), [n for (n,) in await cursor.fetch(2)]
        await connection.close()
        return found

    assert asyncio.run(read()) == (10, [11, 12])


@pytest.fixture
def table(client):
    name = f"cursors.t{uuid.uuid4().hex}"
    client.rows(f"CREATE TABLE {name} (n int NOT NULL)")
    return name


def test_asyncpgs_executemany_is_one_commit(server, lake, client, table):
    async def insert(*numbers):
        connection = await asyncpg.connect(server.dsn())
        try:
            await connection.executemany(f"INSERT INTO {table} VALUES ($1)", [(n,) for n in numbers])
        finally:
            await connection.close()

    with pytest.raises(asyncpg.NotNullViolationError):
        asyncio.run(insert(1, 2, None, 3))
    asyncio.run(insert(4, 5, 6))
    assert client.rows(f"SELECT n FROM {table} ORDER BY n") == [(4,), (5,), (6,)]
    assert len(lake.catalog.load_table(table).snapshots()) == 1


def test_a_pipeline_goes_on_after_an_error(client, table):
    connection, insert = client.connection, f"INSERT INTO {table} VALUES (%s)"

    def insert_a_null():
        connection.cursor().executemany(insert, [(1,), (None,)])
        pipeline.sync()

    with connection.pipeline() as pipeline:
        with pytest.raises(psycopg.errors.NotNullViolation):
            insert_a_null()
        pipeline.sync()
        connection.execute(insert, [2])
    assert client.rows(f"SELECT n FROM {table}") == [(2,)]
