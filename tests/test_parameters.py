"""What a statement says of its parameters, columns and errors, the binary formats, and very large statements."""

import asyncio
import datetime as dt
import uuid
from decimal import Decimal

import asyncpg
import psycopg
import pytest

INFERRED = [
    "SELECT $1",
    "SELECT id FROM shop.orders WHERE id = $1 AND $2 < placed_at AND status LIKE $3 LIMIT $4 OFFSET $5",
    "SELECT id FROM shop.customers WHERE id IN ($1, $2) AND born BETWEEN $3 AND $4 AND $5 AND credit > $6",
    "SELECT id FROM shop.orders WHERE id = ANY ($1) AND status <> ALL ($2) AND $3 = ANY (tags) AND tags @> $4",
    "SELECT id + $1, $2 * score, signed_up + $3, signed_up - $4, name || $5 FROM shop.customers",
    "SELECT coalesce($1, id), CASE WHEN $2 THEN $3 ELSE born END, nullif(name, $4) FROM shop.customers",
    "SELECT substr($1, $2, $3), left($4, $5), round(credit, $6), sqrt($7), to_timestamp($8) FROM shop.customers",
    "SELECT $1::numeric, $2::int2[], CAST($3 AS uuid), $4::jsonb, $5::interval, $1 + 1",
    "SELECT id FROM shop.orders UNION SELECT $1",
    "SELECT * FROM (VALUES (1, 'a'), ($1, $2)) v",
    "SELECT tags[$1], ARRAY[id, $2], lag(id, $3) OVER (ORDER BY id), ntile($4) OVER () FROM shop.orders",
    "SELECT status FROM shop.orders GROUP BY 1 HAVING count(*) > $1 AND $2 IN (SELECT born FROM shop.customers)",
    "SELECT generate_subscripts(tags, $1), array_length(tags, $2) FROM shop.orders",
    "SELECT * FROM generate_series(1, $1), date_trunc($2, now())",
    "SELECT 1 FROM pg_class WHERE oid = $1 AND relname = $2 AND relkind = $3 AND oid = ANY ($4) AND oid = $5::regclass",
    "SELECT format_type($1, $2), has_table_privilege($3::text, $4)",
]
VALUES = {
    "bool": True,
    "int2": -32768,
    "int4": 7,
    "int8": 2**63 - 1,
    "numeric": Decimal("-12345678901234567890.000100"),
    "float4": 1.5,
    "float8": -1e300,
    "text": 'é, "x"',
    "bytea": b"\0\xff",
    "uuid": uuid.UUID(int=2**127 + 5),
    "date": dt.date(1969, 7, 20),
    "time": dt.time(23, 59, 59, 999999),
    "timestamp": dt.datetime(1999, 12, 31, 23, 59, 59, 1),
    "timestamptz": dt.datetime(2024, 2, 29, tzinfo=dt.timezone.utc),
    "interval": dt.timedelta(days=-3, microseconds=5),
    "oid": 2**32 - 1,
    "name": "orders",
    '"char"': b"r",
}


def with_asyncpg(server, use):
    async def run():
        connection = await asyncpg.connect(server.dsn())
        try:
            return await use(connection)
        finally:
            await connection.close()

    return asyncio.run(run())


def inferred(connection, sql):
    prepared = connection.pgconn.prepare(b"", sql.encode())
    assert not prepared.error_message, prepared.error_message
    described = connection.pgconn.describe_prepared(b"")
    return [described.param_type(index) for index in range(described.nparams)]


@pytest.mark.parametrize("sql", INFERRED)
def test_parameters_get_the_types_that_postgres_infers(oracle, client, sql):
    assert inferred(client.connection, sql) == inferred(oracle.connection, sql)


def test_every_type_and_its_array_travels_in_binary(server):
    columns = {**VALUES, **{f"{name}[]": [value, None] for name, value in VALUES.items()}, "jsonb": '{"a": 1}'}
    sql = "SELECT " + ", ".join(f"${number}::{name}" for number, name in enumerate(columns, 1))
    row = with_asyncpg(server, lambda connection: connection.fetchrow(sql, *columns.values()))
    assert dict(zip(columns, row, strict=True)) == columns


def test_an_object_is_named_by_a_parameter(server):
    sql = "SELECT attname FROM pg_attribute WHERE attrelid = $1::regclass AND attnum = $2"
    assert with_asyncpg(server, lambda connection: connection.fetchval(sql, "shop.orders", 2)) == "customer_id"


def test_a_pool_resets_the_connections_that_it_takes_back(server):
    async def use_twice():
        async with asyncpg.create_pool(server.dsn(), min_size=1, max_size=1) as pool:
            await pool.execute("SET TimeZone = 'Asia/Tokyo'")
            sql = "SELECT array_agg(n ORDER BY n), current_setting('TimeZone') FROM demo.nums WHERE n = ANY ($1)"
            return tuple(await pool.fetchrow(sql, [9, 2, 900]))

    assert asyncio.run(use_twice()) == ([2, 9], "UTC")


def test_a_driver_prepares_again_when_a_table_has_changed(server):
    async def read_twice(connection):
        await connection.execute("CREATE SCHEMA stale; CREATE TABLE stale.t AS SELECT 1 AS n")
        before = await connection.fetchrow("SELECT * FROM stale.t")
        await connection.execute("ALTER TABLE stale.t ADD m int")
        return tuple(before), tuple(await connection.fetchrow("SELECT * FROM stale.t"))

    assert with_asyncpg(server, read_twice) == ((1,), (1, None))


def test_a_numeric_column_tells_its_precision_and_scale(client):
    [credit, name] = client.connection.execute("SELECT credit, name FROM shop.customers").description
    assert (credit.precision, credit.scale, name.precision) == (12, 2, None)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT 'é', nothing FROM shop.orders",
        "SELECT id,\n  o.nothing FROM shop.orders o",
        "SELECT abs(x.id) FROM shop.orders",
        "SELECT 1 FROM shop.orders JOIN shop.nothing ON true",
        "SELECT 1 + nothing(2)",
        "SELECT id FROM shop.orders, shop.customers",
    ],
)
def test_an_error_has_the_position_that_postgres_gives(oracle, client, sql):
    def failure(connection):
        with pytest.raises(psycopg.Error) as caught:
            connection.execute(sql)
        return caught.value.sqlstate, caught.value.diag.statement_position

    assert failure(client.connection) == failure(oracle.connection)


def test_long_lists_and_chains_work(pinned, full):
    count = "SELECT count(*) FROM demo.nums WHERE "
    evens = ", ".join(map(str, range(0, 200_000 if full else 20_000, 2)))
    assert pinned.value(f"{count} n IN ({evens})") == 250
    assert pinned.value(count + " OR ".join(f"n = {3 * n}" for n in range(1000))) == 166
    assert pinned.value(count + " OR ".join(f"(n > {5 * n} AND n < {5 * n + 2})" for n in range(1000))) == 100


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT n" + " + n" * 5000 + " FROM demo.nums",
        "SELECT 1" + "::int" * 5000,
        "SELECT true" + " IS TRUE" * 5000,
        "SELECT " + "(" * 5000 + "1" + ")" * 5000,
        "SELECT 1" + " UNION SELECT 1" * 5000,
        "SELECT 1 FROM " + ", ".join(f"abs(1) t{n}" for n in range(5000)),
    ],
    ids=["sum", "casts", "tests", "parentheses", "unions", "joins"],
)
def test_what_is_nested_too_deeply_is_refused(client, sql):
    client.refusal(sql, "54001")
    assert client.value("SELECT 1") == 1
