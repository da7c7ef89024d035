"""A session with each driver. Those of other languages are programs in tests/clients.

They reach the server over TLS, and check its certificate. Those for PostgreSQL also run against PostgreSQL itself,
which proves the answers that are expected.
"""

import asyncio
import datetime as dt
import io
import json
import uuid
from contextlib import closing
from decimal import Decimal
from urllib.parse import urlsplit

import asyncpg
import pandas as pd
import psycopg
import psycopg2.extras
import pyarrow as pa
import pytest
import sqlalchemy as sa
from adbc_driver_flightsql import dbapi as flightsql
from adbc_driver_postgresql import dbapi as adbc
from sqlalchemy import orm

from .clients.programs import go, java, node, odbc
from .harness.lake import Lake
from .harness.server import ANYONE, serve
from .harness.services import new_database
from .harness.tls import Authority

TABLES = """
CREATE SCHEMA demo;
CREATE SCHEMA drivers;
CREATE TABLE demo.nums (n int NOT NULL);
INSERT INTO demo.nums SELECT n FROM generate_series(1, 500) AS n;
CREATE TABLE drivers.written (id int, client text);
CREATE TABLE drivers.kinds
  (id bigint, name text, price numeric(12,2), ratio float8, ok boolean, day date, at timestamptz, tags int[]);
INSERT INTO drivers.kinds VALUES (1, 'Zoë', 12.5, 0.25, true, '2024-03-10', '2024-03-10 03:30:00.123456+00', '{1,2}');
INSERT INTO drivers.kinds (id) VALUES (2);
"""
DAY, AT = dt.date(2024, 3, 10), dt.datetime(2024, 3, 10, 3, 30, 0, 123456, dt.timezone.utc)
KINDS = [(1, "Zoë", Decimal("12.50"), 0.25, True, DAY, AT, [1, 2]), (2, *[None] * 7)]
COLUMNS = ("id", "name", "price", "ratio", "ok", "day", "at", "tags")


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("drivers-tls"))


@pytest.fixture(scope="module")
def server(authority, tmp_path_factory):
    folder = tmp_path_factory.mktemp("drivers")
    users = f'[users]\n{ANYONE.user} = {{ password = "{ANYONE.password}" }}\n'
    catalogs = Lake(folder).config() + Lake(folder, "other").config()
    with serve(folder, catalogs + users + authority.config()) as server:
        create_tables(server.dsn())
        yield server


@pytest.fixture(scope="module", params=["icepilot", pytest.param("postgresql", marks=pytest.mark.full)])
def url(request, authority):
    if request.param == "icepilot":
        return f"{request.getfixturevalue('server').dsn()}?sslmode=verify-full&sslrootcert={authority.ca_file}"
    return create_tables(new_database(request.getfixturevalue("postgres_url")))


def create_tables(url):
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(TABLES)
    return url


def written(url, client):
    with psycopg.connect(url) as connection:
        rows = connection.execute("SELECT id FROM drivers.written WHERE client = %s ORDER BY id", [client])
        return [number for (number,) in rows]


def matching(placeholders):
    """A query with a parameter for each column, which finds the first of `KINDS`."""
    conditions = (f"{column} = {placeholder}" for column, placeholder in zip(COLUMNS, placeholders, strict=True))
    return f"SELECT * FROM drivers.kinds WHERE {' AND '.join(conditions)}"


@pytest.mark.parametrize("binary", [False, True])
def test_psycopg(url, binary):
    """It prepares a statement at its sixth run."""
    name = f"psycopg {binary}"
    with psycopg.connect(url) as connection, connection.cursor(binary=binary) as cursor:
        for _ in range(7):
            assert cursor.execute(matching(["%s"] * 7 + ["%s::int[]"]), KINDS[0]).fetchall() == KINDS[:1]
        assert list(cursor.stream("SELECT * FROM drivers.kinds ORDER BY id")) == KINDS
        assert psycopg.types.TypeInfo.fetch(connection, "int4").array_oid == 1007
        cursor.executemany("INSERT INTO drivers.written VALUES (%s, %s)", [(1, name), (2, name)])
        with pytest.raises(psycopg.errors.UndefinedTable), connection.transaction():
            cursor.execute("SELECT * FROM drivers.nothing")
        with cursor.copy("COPY drivers.written FROM STDIN") as copy:
            copy.write_row((3, name))
    assert written(url, name) == [1, 2, 3]


def test_psycopg2(url):
    """It puts the parameters into the text, each with a cast."""
    with closing(psycopg2.connect(url)) as connection, connection, connection.cursor() as cursor:
        cursor.execute(matching(["%s"] * 8), KINDS[0])
        assert cursor.fetchall() == KINDS[:1]
        cursor.execute("SELECT %s, %s, %s, 2 IN %s", [b"\0\xff", dt.timedelta(1, 2), "it's \\", (1, 2)])
        binary, *others = cursor.fetchone()
        assert [bytes(binary), *others] == [b"\0\xff", dt.timedelta(1, 2), "it's \\", True]
        rows = [(1, "psycopg2"), (2, "psycopg2")]
        psycopg2.extras.execute_values(cursor, "INSERT INTO drivers.written VALUES %s", rows)
        cursor.copy_expert("COPY drivers.written FROM STDIN WITH CSV", io.StringIO("3,psycopg2\n"))
        cursor.copy_expert("COPY (SELECT name FROM drivers.kinds WHERE ok) TO STDOUT CSV HEADER", out := io.StringIO())
        assert out.getvalue() == "name\nZoë\n"
    assert written(url, "psycopg2") == [1, 2, 3]


def test_asyncpg(url):
    async def session():
        async with asyncpg.create_pool(url, min_size=1, max_size=1) as pool:
            found = await pool.fetch(matching(f"${number}" for number in range(1, 9)), *KINDS[0])
            assert [tuple(row) for row in found] == KINDS[:1]
            async with pool.acquire() as connection, connection.transaction(isolation="repeatable_read"):
                assert sum([n async for (n,) in connection.cursor("SELECT n FROM demo.nums", prefetch=70)]) == 125250
                await connection.executemany("INSERT INTO drivers.written VALUES ($1, 'asyncpg')", [(1,), (2,)])
                await connection.copy_records_to_table("written", schema_name="drivers", records=[(3, "asyncpg")])

    asyncio.run(session())
    assert written(url, "asyncpg") == [1, 2, 3]


@pytest.mark.parametrize("driver", ["psycopg2", "psycopg"])
def test_sqlalchemy(url, driver):
    engine = sa.create_engine(url.replace("postgresql:", f"postgresql+{driver}:"), poolclass=sa.NullPool)
    kinds = sa.Table("kinds", sa.MetaData(), schema="drivers", autoload_with=engine)
    table = sa.Table("written", sa.MetaData(), schema="drivers", autoload_with=engine)

    class Written:
        pass

    orm.registry().map_imperatively(Written, table, primary_key=list(table.columns))
    with orm.Session(engine) as session, session.begin():
        everything = sa.select(kinds).order_by(kinds.c.id).execution_options(yield_per=1)
        assert session.execute(everything).all() == KINDS
        session.add_all(Written(id=number, client=f"orm {driver}") for number in (1, 2, 4, 5))
        session.get(Written, (4, f"orm {driver}")).id = 3
        session.delete(session.get(Written, (5, f"orm {driver}")))
    assert written(url, f"orm {driver}") == [1, 2, 3]


def test_adbc_for_postgresql(url):
    """It reads by a binary `COPY`, and ingests by one."""
    with adbc.connect(url) as connection, connection.cursor() as cursor:
        rows = cursor.execute("SELECT * FROM drivers.kinds ORDER BY id").fetchall()
        assert rows == [(*KINDS[0][:2], "12.50", *KINDS[0][3:]), KINDS[1]]
        assert cursor.execute("SELECT n FROM demo.nums WHERE n = $1", [5]).fetchall() == [(5,)]
        cursor.executemany("INSERT INTO drivers.written VALUES ($1, $2)", [(1, "adbc"), (2, "adbc")])
        last = pa.table({"id": pa.array([3], pa.int32()), "client": ["adbc"]})
        assert cursor.adbc_ingest("written", last, "append", db_schema_name="drivers") == 1
        connection.commit()
    assert written(url, "adbc") == [1, 2, 3]


def round_trip(connection, name):
    """Has pandas create a table, replace it and add to it."""
    frame = pd.DataFrame({"n": [1, 2], "name": ["Zoë", None], "ratio": [0.5, None], "ok": [True, False]})
    frame["at"] = pd.Series([AT, None], dtype="datetime64[ns, UTC]")
    frame[["name"]].to_sql(name, connection, schema="drivers", index=False)
    frame[:1].to_sql(name, connection, schema="drivers", index=False, if_exists="replace")
    frame[1:].to_sql(name, connection, schema="drivers", index=False, if_exists="append")
    found = pd.read_sql(f"SELECT * FROM drivers.{name} ORDER BY n", connection)
    pd.testing.assert_frame_equal(found.astype({"at": frame["at"].dtype}), frame)


def test_pandas_through_sqlalchemy(url):
    url = url.replace("postgresql:", "postgresql+psycopg:")
    round_trip(sa.create_engine(url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool), "by_sqlalchemy")


def test_pandas_through_adbc(url):
    with adbc.connect(url, autocommit=True) as connection:
        round_trip(connection, "by_adbc")


def test_pandas_through_flight_sql(server, authority):
    options = {"username": ANYONE.user, "password": ANYONE.password}
    options["adbc.flight.sql.client_option.tls_root_certs"] = authority.ca_file.read_text()
    with flightsql.connect(f"grpc+tls://localhost:{server.ports['flight']}", options, autocommit=True) as connection:
        round_trip(connection, "by_flight")


def test_pgjdbc(request, url):
    parts, tag = urlsplit(url), f"tag{uuid.uuid4().hex}"
    address = f"jdbc:postgresql://{parts.hostname}:{parts.port}{parts.path}?{parts.query}"
    assert java("PgJdbc.java", "pgjdbc", address, parts.username, parts.password, tag) == {
        "valid": "true",
        "read committed": "true",
        "keywords": "true",
        "columns": "[n int4 NO]",
        "kinds": "[id int8 -5, name text 12, price numeric 2, ratio float8 8, ok bool -7, day date 91, "
        "at timestamptz 93, tags _int4 2003]",
        "numeric": "[12 2]",
        "catalogs": "true",
        "schemas": "[drivers]",
        "tables": "[kinds TABLE]",
        "primary keys": "[]",
        "foreign keys": "[]",
        "indexes": "[]",
        "types": "true",
        "longest name": "63",
        "unanswered": "[]",
        "result columns": "[id int8, id int8, tags _int4]",
        "prepared on the server": "true",
        "eight runs": "[[1, Zoë, 12.50, 0.25, true, 2024-03-10, 2024-03-10T03:30:00.123456Z, [1, 2]]]",
        "bound each way": "9" * 24,
        "timeout": "57014",
        "fetched": "500 125250",
        "batch": "[1, 1, 1]",
        "error": "42P01",
    }
    assert written(url, "pgjdbc") == [1, 2, 3]
    if request.node.callspec.params["url"] == "icepilot":
        with request.getfixturevalue("server").client() as client:
            client.recorded(tag)
            runs = f"SELECT rows FROM icepilot.queries WHERE sql LIKE 'SELECT /* {tag}%'"
            assert client.rows(runs) == [(500,)]


def test_psqlodbc(url):
    assert odbc(url) == {
        "by default": "[5, 6]",
        "tables": "[('kinds', 'TABLE')]",
        "columns": "[('n', 'int4', 0)]",
        "numeric": "[(12, 2)]",
        "primary keys": "[]",
        "foreign keys": "[]",
        "indexes": "[]",
        "row id": "[]",
        "procedures": "[]",
        "row": "1 Zoë 12.50 0.25 True 2024-03-10 2024-03-10 03:30:00.123456",
        "fetched": "True",
        "error": "42P01",
    }
    assert written(url, "odbc") == [1, 2, 3]


def test_node_postgres(url):
    row = {"id": "1", "name": "Zoë", "price": "12.50", "ratio": 0.25, "ok": True}
    assert {name: json.loads(value) for name, value in node(url).items()} == {
        "simple": [[{"one": 1}], [{"count": "500"}]],
        "row": [row | {"at": "2024-03-10T03:30:00.123Z", "tags": [1, 2]}],
        "named": [[[5]], [[6]]],
        "pieces": [200, 200, 100],
        "error": ["42P01", "15"],
        "inserted": 3,
    }
    assert written(url, "node") == [1, 2, 3]


@pytest.mark.full
def test_pgx(url):
    row = "1 Zoë 12.50 0.25 true 2024-03-10 2024-03-10T03:30:00.123456Z [1 2]"
    modes = ["cache statement", "cache describe", "describe exec", "exec", "simple protocol"]
    assert go(url) == {"ping": "<nil>", **dict.fromkeys(modes, row), "pipeline": "100 22012", "copied": "3"}
    assert written(url, "pgx") == [1, 2, 3]


@pytest.mark.full
def test_flight_sql_jdbc(server, authority):
    address = f"jdbc:arrow-flight-sql://localhost:{server.ports['flight']}"
    secure, plain = f"{address}?tlsRootCerts={authority.ca_file}", f"{address}?useEncryption=false&catalog=other"
    assert java("FlightJdbc.java", "flight-sql-jdbc", secure, ANYONE.user, ANYONE.password, plain) == {
        "answer": "[42]",
        "catalog": "[other]",
        "error": "true",
        "parameters": "1",
        "bound": "[5]",
        "row": "[1 Zoë 12.50 0.25 true 2024-03-10 [1,2]]",
        "parameter kinds": r"[true, 7, 9007199254740993, 1.5, 12.50, \x00ff, 2024-03-10, 03:30:01, "
        "2024-03-10 03:30:00.123, 2024-03-10 03:30:00.123+00, null]",
        "repeated names": "1 2",
        "digits": "12 2",
        "instant": "2024-03-10T03:30:00.123456Z",
        "timeout": "true",
        "product": "icepilot",
        "catalogs": "[lake, other]",
        "schemas": "[lake drivers]",
        "table types": "[LOCAL TEMPORARY, SYSTEM TABLE, TABLE, VIEW]",
        "tables": "[kinds]",
        "columns": "[n integer NO]",
        "numeric": "[12 2]",
        "keys": "[[], [], [], []]",
        "unanswered": "[]",
        "full outer joins": "true",
        "inserted": "1",
        "deleted": "4",
    }
    with server.client() as client:
        assert client.recorded("endless")["status"] == "cancelled"
    assert written(server.dsn(), "flight") == [1, 2, 3]
