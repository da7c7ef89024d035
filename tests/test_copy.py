"""`COPY FROM STDIN`. The cases' answers and SQLSTATEs are those of PostgreSQL 15."""

import asyncio
import struct
import subprocess
import uuid
from decimal import Decimal

import asyncpg
import psycopg
import pytest
from psycopg.pq import ExecStatus

from .harness.wire import Wire, message
from .test_types import NULLS, STORED, VALUES

BINARY_HEADER = b"PGCOPY\n\xff\r\n\0" + bytes(8)
BINARY_ROW = struct.pack("!hiii2s", 2, 4, 7, 2, b"hi")
CSV = "(FORMAT csv)"

# Options, data for the columns `n integer, t text`, and the rows.
LOADS = [
    ("", b"", []),
    ("", b"1\ta\n2\t\n\\N\t\\N\n3\tlast", [(1, "a"), (2, ""), (3, "last"), (None, None)]),
    ("", b"1\ta\r\n2\tb\r\n", [(1, "a"), (2, "b")]),
    ("", b"1\ta\r2\tb\r", [(1, "a"), (2, "b")]),
    ("", rb"1	\b\f\n\r\t\v\\\q\101\1011\x41\x4a1\xg\\N\303\251", [(1, "\b\f\n\r\t\v\\qAA1AJ1xg\\Né")]),
    ("", b"1\ta\\\nb\\\tc\n2\t\\\\N\n3\t\\\\.\n4\tx\\", [(1, "a\nb\tc"), (2, "\\N"), (3, "\\."), (4, "x")]),
    ("", b"1\ta\n\\.\nnot read\n", [(1, "a")]),
    ("", b"1\ta\r\n\\.\r\n", [(1, "a")]),
    ("(DELIMITER '|', NULL 'none', HEADER)", "x\n 1 |李\\|雷\nnone|none\n".encode(), [(1, "李|雷"), (None, None)]),
    (CSV, b'1,"a,""b""\r\nc"\n2,\n3,""\n"4", x"y,z" \\N\n', [(1, 'a,"b"\r\nc'), (2, None), (3, ""), (4, " xy,z \\N")]),
    (CSV, b'1,"a\nb"\r\n2,\\.\r\n3,"\n\\.\n"\r\n\\.\r\n4,x', [(1, "a\nb"), (2, "\\."), (3, "\n\\.\n")]),
    ("(FORMAT csv, HEADER)", b'"a\nb"\n1,a\n', [(1, "a")]),
    ("(FORMAT csv, HEADER)", b"", []),
    ("(FORMAT csv, HEADER match)", b'n,"t"\n1,a\n', [(1, "a")]),
    ("(FORMAT csv, QUOTE '|', ESCAPE '!', DELIMITER ';')", b"1;|a!|;!!!b|!\n2;|!!|\n", [(1, "a|;!!b!"), (2, "!")]),
    ("(FORMAT csv, NULL 'NA')", b'NA,"NA"\n1,\n', [(1, ""), (None, "NA")]),
    ("(FORMAT csv, FORCE_NULL (n, t))", b'"",""\n1,\n', [(1, None), (None, None)]),
    ("(FORMAT csv, FORCE_NOT_NULL (t))", b",\n", [(None, "")]),
    ("(FORMAT csv, FORCE_NULL (t), FORCE_NOT_NULL (t))", b'1,\n2,""\n', [(1, ""), (2, None)]),
    ("(FORMAT binary)", BINARY_HEADER + BINARY_ROW + struct.pack("!hiih", 2, -1, 0, -1), [(7, "hi"), (None, "")]),
    ("(FORMAT binary)", BINARY_HEADER[:-1] + b"\x03ext" + BINARY_ROW, [(7, "hi")]),
]
# Options, data, the SQLSTATE, and what the message must say.
FAULTS = [
    ("", b"1\ta\nx\tb\n", "22P02", 'type integer: "x" (COPY line 2, column "n")'),
    ("", b"1\ta\n9999999999\tb\n3\n", "22003", 'line 2, column "n"'),
    ("", b"1\ta\n2\n", "22P04", 'missing data for column "t" (COPY line 2)'),
    ("", b"1\ta\tb\n", "22P04", "extra data after last expected column (COPY line 1)"),
    ("", b"1\ta\n2\tb\r\n", "22P04", "literal carriage return found in data (COPY line 2)"),
    ("", b"1\ta\r\n2\tb\n", "22P04", "literal newline found in data (COPY line 2)"),
    ("", b"1\ta\n\\.x\n", "22P04", "end-of-copy marker corrupt"),
    ("", b"1\tcaf\xe9\n", "22021", '0xe9 (COPY line 1, column "t")'),
    ("", b"1\ta\\0b\n", "22021", "0x00"),
    (CSV, b'1,a\n2,"b\nc"\nx,d\n', "22P02", 'line 4, column "n"'),
    (CSV, b'1,"a', "22P04", "unterminated CSV quoted field"),
    (CSV, b"1,a\n2,b\rc\n", "22P04", "unquoted carriage return"),
    (CSV, b'"",a\n', "22P02", 'line 1, column "n"'),
    ("(FORMAT csv, HEADER)", b"n,t\n1,a\n\n", "22P04", 'missing data for column "t" (COPY line 3)'),
    ("(FORMAT csv, HEADER match)", b"t,n\n", "22P04", 'field 1: got "t", expected "n"'),
    ("(FORMAT csv, HEADER match)", b"n,t,u\n", "22P04", "wrong number of fields in header line"),
    ("(FORMAT csv, HEADER match)", b"", "22P04", "header line"),
    ("(FORMAT binary)", b"1\ta\n", "22P04", "signature not recognized"),
    ("(FORMAT binary)", b"", "22P04", "unexpected EOF"),
    ("(FORMAT binary)", BINARY_HEADER[:12] + b"\x02" + bytes(6), "22P04", "critical flags"),
    ("(FORMAT binary)", BINARY_HEADER + BINARY_ROW + BINARY_ROW[:-1], "22P04", "EOF in COPY data (COPY line 2)"),
    ("(FORMAT binary)", BINARY_HEADER + struct.pack("!hi", 1, -1), "22P04", "row field count is 1, expected 2"),
    ("(FORMAT binary)", BINARY_HEADER + struct.pack("!hi", 2, -2), "22P04", "invalid field size"),
    ("(FORMAT binary)", BINARY_HEADER + struct.pack("!hiqi", 2, 8, 7, -1), "22P03", 'line 1, column "n"'),
    ("(FORMAT binary)", BINARY_HEADER + b"\xff\xff" + BINARY_ROW, "22P04", "after EOF marker"),
]


@pytest.fixture
def create(client):
    def create(columns):
        name = f"copying.t{uuid.uuid4().hex}"
        client.rows("CREATE SCHEMA IF NOT EXISTS copying")
        client.rows(f"CREATE TABLE {name} ({columns})")
        return name

    return create


@pytest.fixture
def table(create):
    return create("n integer, t text")


def load(client, target, options, pieces):
    """Sends each piece as a message of its own, and returns the command tag."""
    with client.connection.cursor() as cursor:
        with cursor.copy(f"COPY {target} FROM STDIN {options}") as copy:
            for piece in pieces:
                copy.write(piece)
        return cursor.statusmessage


def whole(data):
    return [data]


def bytewise(data):
    return [data[start : start + 1] for start in range(len(data))] or [data]


@pytest.mark.parametrize("split", [whole, bytewise])
def test_formats(client, table, split):
    for options, data, rows in LOADS:
        with client.connection.transaction(force_rollback=True):
            assert load(client, table, options, split(data)) == f"COPY {len(rows)}", data
            assert client.rows(f"SELECT * FROM {table} ORDER BY n") == rows, data


@pytest.mark.parametrize("split", [whole, bytewise])
def test_bad_data_is_located_and_loads_nothing(client, table, split):
    for options, data, sqlstate, words in FAULTS:
        with pytest.raises(psycopg.Error) as raised:
            load(client, table, options, split(data))
        assert raised.value.sqlstate == sqlstate, data
        assert words in str(raised.value), data
    assert client.rows(f"SELECT * FROM {table}") == []


@pytest.mark.parametrize("kind", ["text", "binary"])
def test_every_type(pinned, create, kind):
    table = create(", ".join(f"{name} {stored.sql}" for name, stored in STORED.items()))
    with pinned.connection.cursor().copy(f"COPY {table} FROM STDIN (FORMAT {kind})") as copy:
        copy.set_types([stored.oid for stored in STORED.values()])
        copy.write_row(VALUES)
        copy.write_row(NULLS)
    assert pinned.rows(f"SELECT * FROM {table} ORDER BY small") == [VALUES, NULLS]


def test_values_meet_their_columns(client, create):
    table = create("id bigint NOT NULL, price numeric(4,2), prices numeric(4,2)[], note text")
    load(client, f"{table} (prices, price, id)", "", [b"{1.005,2}\t-1.005\t1\n"])
    assert client.rows(f"SELECT * FROM {table}") == [(1, Decimal("-1.01"), [Decimal("1.01"), Decimal("2.00")], None)]
    with pytest.raises(psycopg.errors.NumericValueOutOfRange, match='line 1, column "price"'):
        load(client, f"{table} (id, price)", "", [b"2\t99.995\n"])
    with pytest.raises(psycopg.errors.NotNullViolation, match='"id"'):
        load(client, f"{table} (id)", "", [b"2\n\\N\n"])


def test_asyncpg_loads_records_and_one_long_message(server, client, create):
    table = create("n integer, t text, point STRUCT<x int, y int>")
    where = dict(zip(("schema_name", "table_name"), table.split("."), strict=True))

    async def copy():
        connection = await asyncpg.connect(server.dsn())
        try:
            long = memoryview(b"2\t%s\t\\N\n" % (b"x" * 2**20) * 17)
            return [
                await connection.copy_records_to_table(**where, records=[(1, "a", '{"y": 2}')]),
                await connection.copy_to_table(**where, source=long),
            ]
        finally:
            await connection.close()

    assert asyncio.run(copy()) == ["COPY 1", "COPY 17"]
    sql = f"SELECT n, length(t), point, count(*) FROM {table} GROUP BY 1, 2, 3 ORDER BY 1"
    assert client.rows(sql) == [(1, 1, {"x": None, "y": 2}, 1), (2, 2**20, None, 17)]


def test_psql_goes_on_after_a_copy(server, table):
    script = f"COPY {table} FROM STDIN \\; SELECT sum(n) FROM {table};\n1\ta\n2\tb\n\\.\n"
    done = subprocess.run(["psql", "-XAt", server.dsn()], input=script, capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["COPY", "2", "3"]


@pytest.mark.parametrize(("data", "status"), [(b"1\ta\n", ExecStatus.COMMAND_OK), (b"1\n", ExecStatus.FATAL_ERROR)])
def test_the_extended_protocol(client, table, data, status):
    libpq = client.connection.pgconn
    libpq.nonblocking = 0
    assert libpq.exec_params(f"COPY {table} FROM STDIN".encode(), []).status == ExecStatus.COPY_IN
    libpq.put_copy_data(data)
    libpq.put_copy_end()
    assert (libpq.get_result().status, libpq.get_result()) == (status, None)
    assert client.value(f"SELECT count(*) FROM {table}") == (status == ExecStatus.COMMAND_OK)


def test_the_rest_is_ignored_after_an_error(client, table):
    good = b"1\ta\n" * 20_000
    with pytest.raises(psycopg.errors.InvalidTextRepresentation, match="line 20001,"):
        load(client, table, "", [good, b"x\ta\n", *[good] * 50])
    assert client.value(f"SELECT count(*) FROM {table}") == 0


def test_a_row_has_a_limit(client, table):
    with pytest.raises(psycopg.errors.ProgramLimitExceeded, match="line 2"):
        load(client, table, CSV, [b'1,a\n2,"', *[b"x" * 2**20] * 65])


@pytest.mark.parametrize(
    ("ending", "sqlstate"),
    [(message(b"f", b"changed my mind\0"), "57014"), (message(b"Q", b"SELECT 1\0"), "08P01"), (None, "57014")],
    ids=["CopyFail", "another message", "cancel"],
)
def test_an_interrupted_copy_loads_nothing(client, table, ending, sqlstate):
    wire = Wire(client.connection)
    wire.send(message(b"Q", f"COPY {table} FROM STDIN\0".encode()))
    assert wire.until(b"G") == []
    wire.send(message(b"d", b"1\ta\n" * 10_000))
    if ending:
        wire.send(ending)
    else:
        client.connection.cancel()
    assert wire.until(b"Z") == [sqlstate]
    assert client.value(f"SELECT count(*) FROM {table}") == 0


def test_a_disconnect_loads_nothing(server, client, table):
    tag = uuid.uuid4().hex
    with server.client() as other:
        wire = Wire(other.connection)
        wire.send(message(b"Q", f"COPY /* {tag} */ {table} FROM STDIN\0".encode()))
        wire.until(b"G")
        wire.send(message(b"d", b"1\ta\n" * 10_000))
        wire.hang_up()
    assert client.recorded(tag)["status"] != "ok"
    assert client.value(f"SELECT count(*) FROM {table}") == 0
