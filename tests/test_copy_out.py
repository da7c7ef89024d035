"""`COPY TO STDOUT`, byte for byte and message for message as PostgreSQL sends it."""

import asyncio
import io
import subprocess
from contextlib import closing

import asyncpg
import psycopg2
import pytest

from .harness.wire import SYNC, Wire, extended, query

AWKWARD = r"""(VALUES (E'a\tb\nc\rd\\e\b\f\013\001'), ('\.'), ('\N'), (''), (NULL), ('"q" |,;!'), ('NA'), (' 李 '))"""
SOURCES = [
    "(SELECT * FROM shop.customers ORDER BY id)",
    "(SELECT * FROM shop.orders ORDER BY id)",
    '(SELECT id, name AS "a,""b\t" FROM shop.customers WHERE false)',
    """(SELECT '{"a": 1}'::jsonb, '\\x00ff'::bytea, interval '1 day', 1::int2, 1::int2)""",
    AWKWARD,
]
OPTIONS = [
    "",
    "(FORMAT binary)",
    "(FORMAT csv)",
    "(HEADER, DELIMITER '|', NULL 'NA', ENCODING 'UTF8')",
    "(FORMAT csv, HEADER true, FORCE_QUOTE *)",
    "(FORMAT 'csv', DELIMITER ';', QUOTE '|', ESCAPE '!', NULL 'NA')",
    "WITH CSV HEADER DELIMITER AS E'\\t' FORCE QUOTE *",
    "BINARY",
]
OTHERS = [
    "COPY (SELECT 1 AS a, 2 AS b) TO STDOUT (FORMAT csv, FORCE_QUOTE (b))",
    "COPY (SELECT 1 AS a, 2 AS b) TO STDOUT CSV FORCE QUOTE a, b",
    "COPY (SELECT 1) TO STDOUT; SELECT 2",
    "COPY (SELECT 1) TO STDOUT (FORMAT csv, FORCE_QUOTE (b))",
    "COPY (SELECT 1) TO STDOUT (FORCE_QUOTE *)",
    "COPY (SELECT 1) TO STDOUT (FORMAT csv, FORCE_NULL (a))",
    "COPY (SELECT 1) TO STDOUT (FORMAT csv, HEADER match)",
    "COPY (SELECT 1) TO STDOUT (FORMAT binary, HEADER)",
    "COPY (SELECT 1) TO STDOUT (FORMAT binary, DELIMITER ',')",
    "COPY (SELECT 1) TO STDOUT (FORMAT csv, NULL '\"')",
    "COPY (SELECT 1) TO STDOUT (NULL E'\\n')",
    "COPY (SELECT 1) TO STDOUT (DELIMITER 'a')",
    "COPY (SELECT 1) TO STDOUT (FORMAT xml)",
    "COPY shop.nothing TO STDOUT",
    "COPY shop.orders (nothing) TO STDOUT",
    "COPY shop.orders (id, id) TO STDOUT",
    'COPY shop.orders ("id"" FROM shop.orders --") TO STDOUT',
    "COPY shop.orders FROM STDIN (FORMAT csv, FORCE_QUOTE *)",
]


@pytest.fixture
def answers(client, oracle):
    oracle.connection.execute("SET TimeZone = 'UTC'")
    return lambda data: (Wire(client.connection).exchange(data), Wire(oracle.connection).exchange(data))


@pytest.mark.parametrize("options", OPTIONS)
def test_formats(answers, options):
    for source in SOURCES:
        sql = f"COPY {source} TO STDOUT {options}"
        for data in (query(sql), extended(sql) + SYNC):
            ours, theirs = answers(data)
            assert ours == theirs, sql
            assert ours[-2][1].startswith(b"COPY "), sql


def test_options_and_their_faults(answers):
    for sql in OTHERS:
        ours, theirs = answers(query(sql))
        assert ours == theirs, sql


def test_a_table(answers):
    for source in ("shop.orders", 'shop."customers" (name, id)'):
        ours, theirs = answers(query(f"COPY {source} TO STDOUT"))
        assert sorted(ours) == sorted(theirs)


def test_an_error_ends_a_copy_that_has_begun(client):
    sql = "COPY (SELECT 1 / (n - 100000) FROM generate_series(1, 100000) n) TO STDOUT"
    answer = Wire(client.connection).exchange(query(sql))
    assert answer[-2:] == [(b"E", b"22012"), (b"Z", b"I")]
    assert (b"c", b"") not in answer


@pytest.mark.parametrize("kind", ["text", "csv", "binary"])
def test_what_goes_out_can_come_back(pinned, engine, kind):
    table = f"copied.{engine}_{kind}"
    pinned.rows(f"CREATE SCHEMA IF NOT EXISTS copied; CREATE TABLE {table} AS SELECT * FROM shop.orders WITH NO DATA")
    cursor = pinned.connection.cursor()
    with cursor.copy(f"COPY shop.orders TO STDOUT (FORMAT {kind})") as copy:
        data = b"".join(copy)
    with cursor.copy(f"COPY {table} FROM STDIN (FORMAT {kind})") as copy:
        copy.write(data)
    assert pinned.rows(f"SELECT * FROM {table} ORDER BY id") == pinned.rows("SELECT * FROM shop.orders ORDER BY id")


def test_psql(server, tmp_path):
    command = f"\\copy (SELECT n FROM demo.nums WHERE n < 3 ORDER BY n) TO '{tmp_path}/out.csv' WITH CSV HEADER"
    done = subprocess.run(["psql", "-X", server.dsn(), "-c", command], capture_output=True, text=True, check=True)
    assert (done.stdout, (tmp_path / "out.csv").read_text()) == ("COPY 2\n", "n\n1\n2\n")


def test_psycopg2(server):
    with closing(psycopg2.connect(server.dsn(), options="-c search_path=demo")) as connection:
        connection.cursor().copy_to(copied := io.StringIO(), "nums", columns=["n"])
    assert sorted(map(int, copied.getvalue().split())) == list(range(1, 501))


def test_asyncpg(server):
    async def copy():
        connection = await asyncpg.connect(server.dsn())
        sql = "SELECT n, 'a' AS t FROM demo.nums WHERE n = 7"
        tag = await connection.copy_from_query(sql, output=copied, format="csv", header=True, force_quote=["t"])
        await connection.close()
        return tag

    copied = io.BytesIO()
    assert (asyncio.run(copy()), copied.getvalue()) == ("COPY 1", b'n,t\n7,"a"\n')
