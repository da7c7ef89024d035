"""Every type, as a result and as a parameter, in each format of each protocol."""

import asyncio
import datetime as dt
import uuid
from decimal import Decimal
from typing import NamedTuple

import asyncpg
import pyarrow as pa
import pytest


class Kind(NamedTuple):
    sql: str
    oid: int
    arrow: pa.DataType
    value: object


STORED = {
    "flag": Kind("boolean", 16, pa.bool_(), True),
    "small": Kind("integer", 23, pa.int32(), -2147483648),
    "big": Kind("bigint", 20, pa.int64(), 9007199254740993),
    "single": Kind("real", 700, pa.float32(), 1.5),
    "wide": Kind("double precision", 701, pa.float64(), -0.1),
    "amount": Kind("numeric(20,4)", 1700, pa.decimal128(20, 4), Decimal("-1234567890123456.0050")),
    "words": Kind("text", 25, pa.string(), "Zoë's \\ 李雷"),
    "raw": Kind("bytea", 17, pa.binary(), b"\x00\xff'"),
    "token": Kind("uuid", 2950, pa.uuid(), uuid.UUID("f79c3e09-677c-4bbd-a479-3f349cb785e7")),
    "born": Kind("date", 1082, pa.date32(), dt.date(1969, 12, 31)),
    "alarm": Kind("time", 1083, pa.time64("us"), dt.time(23, 59, 59, 999999)),
    "wall": Kind("timestamp", 1114, pa.timestamp("us"), dt.datetime(1999, 12, 31, 23, 59, 59, 250000)),
    "instant": Kind(
        "timestamptz", 1184, pa.timestamp("us", "UTC"), dt.datetime(2024, 3, 10, 3, 30, 0, 1, dt.timezone.utc)
    ),
    "tags": Kind("text[]", 1009, pa.list_(pa.string()), ["a,b", None, 'q"t', "NULL"]),
}
# Iceberg has no column of these types.
COMPUTED = {
    "tiny": Kind("smallint", 21, pa.int16(), -32768),
    "span": Kind("interval", 1186, pa.month_day_nano_interval(), dt.timedelta(days=3, seconds=5, microseconds=7)),
}
KINDS = STORED | COMPUTED
SELECT_ALL = f"SELECT {', '.join(STORED)} FROM types.kinds ORDER BY id"
VALUES = tuple(kind.value for kind in STORED.values())
NULLS = (None,) * len(STORED)


@pytest.fixture(scope="module", autouse=True)
def table(lake):
    columns = {name: pa.array([kind.value, None], kind.arrow) for name, kind in STORED.items()}
    lake.write("types.kinds", pa.table({"id": [1, 2], **columns}))


@pytest.mark.parametrize("binary", [False, True], ids=["text", "binary"])
def test_psycopg_results(pinned, binary):
    cursor = pinned.connection.execute(SELECT_ALL, binary=binary)
    assert [(c.name, c.type_code) for c in cursor.description] == [(name, kind.oid) for name, kind in STORED.items()]
    assert cursor.fetchall() == [VALUES, NULLS]


@pytest.mark.parametrize("mark", ["%t", "%b"], ids=["text", "binary"])
@pytest.mark.parametrize("name", KINDS)
def test_psycopg_parameters(pinned, name, mark):
    kind, execute = KINDS[name], pinned.connection.execute
    for value in (kind.value, None):
        cursor = execute(f"SELECT CAST({mark} AS {kind.sql})", [value], binary=mark == "%b")
        assert (cursor.description[0].type_code, cursor.fetchall()) == (kind.oid, [(value,)])
    if name in STORED:
        assert execute(f"SELECT id FROM types.kinds WHERE {name} = {mark}", [kind.value]).fetchall() == [(1,)]


def test_asyncpg_has_its_parameter_types_inferred(server, engine):
    async def check():
        connection = await asyncpg.connect(server.dsn())
        try:
            await connection.execute(f"SET icepilot.engine = '{engine}'")
            assert [tuple(row) for row in await connection.fetch(SELECT_ALL)] == [VALUES, NULLS]
            for name, kind in STORED.items():
                statement = await connection.prepare(f"SELECT id FROM types.kinds WHERE {name} = $1")
                assert [parameter.oid for parameter in statement.get_parameters()] == [kind.oid], name
                assert await statement.fetchval(kind.value) == 1, name
            for kind in COMPUTED.values():
                assert await connection.fetchval(f"SELECT $1::{kind.sql}", kind.value) == kind.value
        finally:
            await connection.close()

    asyncio.run(check())


def on_the_wire(kind):
    """Flight SQL has a UUID as its 16 bytes."""
    values = pa.array([kind.value, None], kind.arrow)
    return values.storage if isinstance(values, pa.ExtensionArray) else values


def test_flight_results(flight):
    with flight.connection.execute(SELECT_ALL) as cursor:
        rows = cursor.fetch_arrow_table()
    assert rows.equals(pa.table({name: on_the_wire(kind) for name, kind in STORED.items()}))


@pytest.mark.parametrize("name", STORED)
def test_flight_parameters(flight, name):
    parameters = pa.record_batch([on_the_wire(STORED[name])[:1]], names=["value"])
    with flight.connection.execute(f"SELECT id FROM types.kinds WHERE {name} = ?", parameters) as cursor:
        assert cursor.fetchall() == [(1,)]
