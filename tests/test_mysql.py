"""Sessions over the MySQL protocol, with PyMySQL, Connector/Python, SQLAlchemy and Connector/J."""

import datetime as dt
import json
import ssl
import uuid
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import mysql.connector
import pandas as pd
import pyarrow as pa
import pymysql
import pytest
import sqlalchemy as sa
from pymysql.constants import CLIENT

from .clients.programs import java
from .harness.lake import Lake
from .harness.server import Login, serve
from .harness.tls import Authority
from .harness.wait import wait_for

CONFIG = """
[groups.agents.guards]
read_only = true
mask = { "lake.crm.people.email" = "hash", "lake.crm.people.born" = "null" }

[groups.frugal.guards]
max_scan = "1B"

[users]
root = { password = "root-secret", admin = true }
ana = { password = "ana-secret", group = "agents" }
fred = { password = "fred-secret", group = "frugal" }
"""
ROOT, ANA, FRED = (Login(name, f"{name}-secret") for name in ("root", "ana", "fred"))
ENDLESS = "SELECT count(*) FROM demo.nums a, demo.nums b, demo.nums c, demo.nums d WHERE a.n + b.n + c.n + d.n < 0"
TABLES = r"""
CREATE SCHEMA drivers;
CREATE TABLE drivers.written (id int, client text);
CREATE TABLE drivers.kinds (id bigint NOT NULL, name text DEFAULT 'it''s' COMMENT 'Who', price numeric(12,2),
  ratio float8, ok boolean, day date, at timestamp, seen timestamptz, raw bytea, tags int[]) COMMENT 'Of each type'
  TBLPROPERTIES ('format-version' = '3');
INSERT INTO drivers.kinds VALUES (1, 'Zoë \ ''', 12.5, 0.25, true, '2024-03-10', '2024-03-10 03:30:00.123456',
  '2024-03-10 03:30:00+00', '\x00ff27', '{1,2}');
INSERT INTO drivers.kinds (id, name) VALUES (2, NULL);
CREATE VIEW drivers.names AS SELECT name FROM drivers.kinds;
"""
COLUMNS = ("id", "name", "price", "ratio", "ok", "day", "at", "seen", "raw")
AT = dt.datetime(2024, 3, 10, 3, 30)
FIRST = (1, "Zoë \\ '", Decimal("12.50"), 0.25, 1, AT.date(), AT.replace(microsecond=123456), AT, b"\0\xff'")
KINDS = f"SELECT {', '.join(COLUMNS)} FROM drivers.kinds"
MATCHING = f"{KINDS} WHERE {' AND '.join(f'{column} = %s' for column in COLUMNS)}"


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("mysql-tls"))


@pytest.fixture(scope="module")
def server(authority, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mysql")
    lake = Lake(folder)
    lake.write("demo.nums", pa.table({"n": range(1, 501)}))
    lake.write("crm.people", pa.table({"id": [1], "email": ["ann@example.com"], "born": [dt.date(1990, 1, 1)]}))
    with serve(folder, lake.config() + authority.config() + CONFIG) as server:
        with server.postgres(ROOT) as connection:
            connection.execute(TABLES)
        yield server


@pytest.fixture
def root(server):
    with server.mysql(ROOT) as connection:
        yield connection


@pytest.fixture
def ana(server):
    with server.mysql(ANA, database="crm", client_flag=CLIENT.MULTI_STATEMENTS) as connection:
        yield connection


def connector(server, login=ROOT, **options):
    address = {"host": "127.0.0.1", "port": server.ports["mysql"], "user": login.user, "password": login.password}
    return mysql.connector.connect(**address, **{"autocommit": True, "use_pure": True, **options})


def rows(connection, sql, parameters=None, **options):
    with connection.cursor(**options) as cursor:
        cursor.execute(sql, parameters)
        return list(cursor.fetchall()) if cursor.description else []


def refusal(connection, sql):
    with pytest.raises(pymysql.MySQLError) as raised:
        rows(connection, sql)
    return raised.value.args[0]


@pytest.mark.parametrize("plugin", ["caching_sha2_password", "mysql_native_password"])
@pytest.mark.parametrize("is_clear", [True, False])
def test_login(server, plugin, is_clear):
    with connector(server, ANA, auth_plugin=plugin, ssl_disabled=is_clear, database="crm") as connection:
        assert rows(connection, "SELECT USER(), DATABASE()") == [("ana@127.0.0.1", "crm")]
    for login in (Login("ana", "wrong"), Login("ana", ""), Login("nobody", "ana-secret"), Login("nobody", "")):
        with pytest.raises(mysql.connector.Error, match=f"1045.*access denied for user '{login.user}'"):
            connector(server, login, auth_plugin=plugin, ssl_disabled=is_clear)


def test_a_database_is_a_namespace(server, root):
    with pytest.raises(pymysql.OperationalError, match=r"1049.*unknown database .*lake"):
        server.mysql(ROOT, database="lake")
    assert rows(root, "SELECT DATABASE()") == [(None,)]
    assert refusal(root, "SHOW TABLES") == 1046
    root.select_db("demo")
    assert rows(root, "SELECT count(*), DATABASE() FROM nums, lake.crm.people") == [(500, "demo")]
    names = ["crm", "demo", "drivers", "icepilot", "information_schema", "public"]
    assert rows(root, "SHOW DATABASES") == [(name,) for name in names]


def test_tls_can_be_required(authority, tmp_path):
    verified = ssl.create_default_context(cafile=authority.ca_file)
    with serve(tmp_path, authority.config(required=True)) as server:
        with pytest.raises(pymysql.OperationalError, match=r"3159.*requires TLS"):
            server.mysql()
        with server.mysql(ssl=verified, ssl_disabled=False) as connection:
            assert len(rows(connection, "SELECT REPEAT('x', 500) FROM generate_series(1, 5000) AS n")) == 5000


def test_text_statements(root):
    """PyMySQL puts the parameters into the text, bytes too."""
    assert rows(root, MATCHING, FIRST) == [FIRST]
    assert rows(root, f"{KINDS} WHERE id = 2") == [(2, *[None] * 8)]
    assert json.loads(rows(root, "SELECT tags FROM drivers.kinds WHERE ok")[0][0]) == [1, 2]
    with root.cursor() as cursor:
        assert cursor.executemany("INSERT INTO drivers.written VALUES (%s, %s)", [(1, "text"), (2, "text")]) == 2
        assert cursor.execute("UPDATE drivers.written SET id = 3 WHERE client = 'text' AND id = %s", [2]) == 1
    assert rows(root, "SELECT id, id FROM drivers.written WHERE client = 'text' ORDER BY 1") == [(1, 1), (3, 3)]


def test_prepared_statements(server):
    with connector(server) as connection, connection.cursor(prepared=True) as cursor:
        for parameters, expected in [(FIRST, [FIRST]), ((2, *FIRST[1:]), []), ((1, *[None] * 8), [])]:
            cursor.execute(MATCHING, parameters)
            assert cursor.fetchall() == expected
        cursor.execute(f"{KINDS} ORDER BY id LIMIT ?, ?", (1, 5))
        assert cursor.fetchall() == [(2, *[None] * 8)]
        cursor.execute("SELECT ? / 2, CONCAT(?, 'b'), DATE(?) + INTERVAL ? DAY, TIME(?)", (7, "a", AT, 2, AT))
        assert cursor.fetchall() == [(Decimal("3.5000"), "ab", dt.date(2024, 3, 12), dt.timedelta(hours=3.5))]
        cursor.executemany("INSERT INTO drivers.written VALUES (?, ?)", [(n, "prepared") for n in (1, 2)])
        cursor.execute("SELECT sum(id) FROM drivers.written WHERE client = ?", ["prepared"])
        assert cursor.fetchall() == [(3,)]


def test_a_prepared_statement_reads_variables_when_it_runs(server):
    with connector(server) as connection, connection.cursor(prepared=True) as cursor:
        for value in (1, 2):
            rows(connection, f"SET @n = {value}")
            cursor.execute("SELECT n FROM demo.nums WHERE n = @n")
            assert cursor.fetchall() == [(value,)]


def test_values_longer_than_a_packet(server, root):
    long = "x" * 17_000_000
    with connector(server, ssl_disabled=True) as connection:
        assert rows(connection, "SELECT LENGTH(?), 1", [long], prepared=True) == [(len(long), 1)]
    # Connector/Python can't read such a row.
    assert rows(root, f"SELECT CONCAT(x, x, x, x, x), 1 FROM (SELECT '{long[::5]}' AS x) t") == [(long, 1)]


def test_several_statements(server, ana):
    with ana.cursor() as cursor:
        cursor.execute("USE demo; SHOW TABLES; SELECT nothing; SET @ran = 1")
        assert cursor.nextset()
        assert cursor.fetchall() == (("nums",),)
        with pytest.raises(pymysql.OperationalError, match="1054"):
            cursor.nextset()
    assert rows(ana, "SELECT @ran") == [(None,)]
    with server.mysql(ANA) as single:
        assert refusal(single, "SELECT 1; SELECT 2") == 1064


def test_an_error_leaves_the_transaction_open(server, root):
    mine = "SELECT id FROM drivers.written WHERE client = 'open'"
    with server.mysql(ROOT, autocommit=False) as connection:
        rows(connection, "INSERT INTO drivers.written VALUES (1, 'open')")
        assert refusal(connection, "INSERT INTO drivers.written VALUES ('x', 'open')") == 1366
        assert (rows(connection, mine), rows(root, mine)) == ([(1,)], [])
        connection.commit()
        assert rows(root, mine) == [(1,)]
        for start in ("START TRANSACTION READ ONLY", "SET TRANSACTION READ ONLY", "SET transaction_read_only = 1"):
            rows(connection, start)
            assert refusal(connection, "DELETE FROM drivers.written") == 1792
            assert refusal(connection, "DROP TABLE drivers.written") == 1792
            connection.rollback()


def test_a_reset_and_a_change_of_user(server):
    with connector(server, database="crm") as connection:
        rows(connection, "SET @a = 1, time_zone = '+01:00'")
        connection.cmd_reset_connection()
        assert rows(connection, "SELECT @a, @@time_zone, email FROM people") == [(None, "SYSTEM", "ann@example.com")]
        connection.cmd_change_user(ANA.user, ANA.password, "crm")
        assert rows(connection, "SELECT born FROM people") == [(None,)]
        connection.cmd_reset_connection()
        assert rows(connection, "SELECT born FROM people") == [(None,)]
        with pytest.raises(mysql.connector.Error, match="1045"):
            connection.cmd_change_user(ROOT.user, "wrong")


@pytest.mark.parametrize(
    "what",
    [
        *("SCHEMAS", "FULL TABLES", "TABLE STATUS", "FULL FIELDS IN kinds IN drivers", "CREATE VIEW drivers.names"),
        *("COLUMNS FROM information_schema.TABLES", "CREATE DATABASE demo", "GRANTS", "FULL PROCESSLIST", "ENGINES"),
        *("CHARSET", "COLLATION WHERE Charset = 'utf8mb4'", "GLOBAL VARIABLES", "VARIABLES LIKE 'icepilot.%'"),
    ],
)
def test_show_has_rows(root, what):
    root.select_db("demo")
    assert rows(root, f"SHOW {what}")


@pytest.mark.parametrize("what", ["KEYS FROM nums", "TRIGGERS", "PROCEDURE STATUS", "STATUS", "ERRORS LIMIT 1"])
def test_show_has_none(root, what):
    root.select_db("demo")
    assert rows(root, f"SHOW {what}") == []


def test_every_table_of_information_schema_can_be_read(root):
    names = rows(root, "SHOW TABLES FROM information_schema")
    assert len(names) == 24
    for (name,) in names:
        rows(root, f"SELECT * FROM information_schema.{name}")


def test_variables(root):
    for name, value in rows(root, "SHOW VARIABLES"):
        ((read,),) = rows(root, f"SELECT @@{name}")
        assert str(read) == value or (read, value) in [(0, "OFF"), (1, "ON")], name
    rows(root, "SET NAMES utf8mb4 COLLATE utf8mb4_0900_ai_ci, character_set_results = NULL, time_zone = 'Asia/Tokyo'")
    assert rows(root, "SELECT seen FROM drivers.kinds WHERE ok") == [(AT + dt.timedelta(hours=9),)]
    assert refusal(root, "SET NAMES latin1") == refusal(root, "SET sql_mode = 'HIGH_NOT_PRECEDENCE'") == 1231
    assert refusal(root, "SET GLOBAL autocommit = 0") == refusal(root, "SET @@global.autocommit = 0") == 1142
    rows(root, "SET sql_mode = CONCAT(@@sql_mode, ',NO_BACKSLASH_ESCAPES')")
    assert rows(root, "SELECT %s", ["\\'"]) == [("\\'",)]
    rows(root, "SET max_execution_time = 50")
    assert refusal(root, ENDLESS) == 3024


def test_kill(server, root, ana):
    with server.mysql(ROOT) as busy, ThreadPoolExecutor() as pool:
        running = pool.submit(refusal, busy, ENDLESS)
        wait_for("it to run", lambda: ENDLESS in [row[-1] for row in rows(root, "SHOW FULL PROCESSLIST")])
        assert {row[1] for row in rows(ana, "SHOW PROCESSLIST")} == {"ana"}
        assert refusal(ana, f"KILL QUERY {busy.thread_id()}") == 1094
        rows(root, f"KILL QUERY {busy.thread_id()}")
        assert running.result() == 1317
        wait_for("the engine to stop", server.process.is_idle)
        rows(root, f"KILL QUERY {busy.thread_id()}")
        assert rows(busy, "SELECT CONNECTION_ID()") == [(busy.thread_id(),)]
        rows(root, f"KILL {busy.thread_id()}")
        wait_for("it to end", lambda: busy.thread_id() not in [row[0] for row in rows(root, "SHOW PROCESSLIST")])


def test_queries_are_routed_and_recorded(root, engine):
    tag = uuid.uuid4().hex
    rows(root, f"SET icepilot.engine = '{engine}', icepilot.result_cache = OFF")
    assert rows(root, f"SELECT max(n) / 3 AS `{tag}` FROM demo.nums") == [(Decimal("166.6667"),)]
    recorded = f"SELECT protocol, engine FROM icepilot.queries WHERE `sql` LIKE 'SELECT max%{tag}%'"
    assert wait_for("the record", lambda: rows(root, recorded)) == [("mysql", engine)]
    assert engine in str(rows(root, "EXPLAIN SELECT `n` FROM demo.nums"))


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM people",
        "SET @ran = 1; DROP TABLE people",
        "/*!50000 DELETE FROM people */",
        "SELECT 'a\\''; DELETE FROM people; -- '",
        "SELECT 1 # '\n; TRUNCATE people; -- '",
        "SELECT 1--1; DROP DATABASE crm",
        "EXPLAIN ANALYZE DELETE FROM people",
        "REPLACE INTO people (id) VALUES (2)",
        "LOAD DATA INFILE 'people.csv' INTO TABLE people",
        "SELECT id INTO spare FROM people",
        "CREATE TABLE spare AS SELECT 1",
    ],
)
def test_the_read_only_guard(ana, sql):
    assert refusal(ana, sql) == 1792
    assert rows(ana, "SELECT count(*), @ran, 'DROP TABLE people' FROM people") == [(1, None, "DROP TABLE people")]


def test_masks_and_the_scan_limit(server, ana, engine):
    with server.client(login=ANA) as client:
        hashed = client.value("SELECT email FROM crm.people")
    rows(ana, f"SET icepilot.engine = '{engine}', @copy = (SELECT email FROM people)")
    assert rows(ana, "SELECT EMAIL, `Born`, CONCAT(email), @copy FROM people") == [(hashed, None, hashed, hashed)]
    assert rows(ana, "SELECT id FROM people WHERE email LIKE 'ann%' OR born <=> '1990-01-01'") == []
    rows(ana, "SET icepilot.engine = 'auto'")
    assert rows(ana, "SHOW TABLES WHERE EXISTS (SELECT 1 FROM people WHERE email LIKE 'ann%')") == []
    assert rows(ana, "SHOW TABLE STATUS")[0][4] is None
    with server.mysql(FRED) as fred, pytest.raises(pymysql.MySQLError, match="limit of group"):
        rows(fred, "SELECT sum(n) FROM demo.nums")


@pytest.mark.parametrize("driver", ["pymysql", "mysqlconnector"])
def test_sqlalchemy_and_pandas(server, driver):
    url = f"mysql+{driver}://{ROOT.user}:{ROOT.password}@127.0.0.1:{server.ports['mysql']}/drivers"
    engine = sa.create_engine(url, poolclass=sa.NullPool)
    inspector = sa.inspect(engine)
    assert (inspector.get_table_names(), inspector.get_view_names()) == (["kinds", "written"], ["names"])
    assert "demo" in inspector.get_schema_names()
    assert not inspector.has_table("nothing")
    assert [column["name"] for column in inspector.get_columns("names")] == ["name"]
    kinds = sa.Table("kinds", sa.MetaData(), autoload_with=engine)
    types = ["BIGINT", "TEXT", "DECIMAL", "DOUBLE", "TINYINT", "DATE", "DATETIME", "TIMESTAMP", "LONGBLOB", "JSON"]
    assert [type(column.type).__name__ for column in kinds.c] == types
    assert (kinds.comment, kinds.c.name.comment, kinds.c.id.nullable) == ("Of each type", "Who", False)
    with engine.begin() as connection:
        assert connection.execute(sa.select(kinds).where(kinds.c.ok == sa.true())).all() == [(*FIRST, [1, 2])]
    frame = pd.DataFrame(
        {"id": [1, 2], "Name": ["a", None], "ratio": [0.5, 1e300], "at": [AT, AT], "ok": [True, False]}
    )
    frame.to_sql(driver, engine, schema="demo", index=False)
    assert pd.read_sql(f"SELECT * FROM demo.{driver} ORDER BY id", engine).equals(frame.astype({"ok": "int64"}))
    sa.Table(driver, sa.MetaData(), schema="demo").drop(engine)


def test_connector_j(server):
    address = f"jdbc:mysql://127.0.0.1:{server.ports['mysql']}/drivers?sslMode=REQUIRED"
    expected = {
        "valid": "true",
        "catalogs": "[crm, demo, drivers, icepilot, information_schema, public]",
        "tables": "[kinds TABLE, written TABLE, names VIEW]",
        "columns": "[id BIGINT NO, name TEXT YES, price DECIMAL YES, ratio DOUBLE YES, ok BIT YES, day DATE YES, "
        "at DATETIME YES, seen TIMESTAMP YES, raw LONGBLOB YES, tags JSON YES]",
        "digits": "[12 2]",
        "unanswered": "[]",
        "row": "[1 Zoë \\ ' 12.50 0.25 true 2024-03-10 2024-03-10T03:30:00.123456 [1,2]]",
        "max rows": "[1, 2]",
        "fetched": "125250",
        "timeout": "true",
        "read only": "true",
        "written": "[1, 2]",
    }
    modes = ("useInformationSchema=true", "useInformationSchema=false&useServerPrepStmts=true&useCursorFetch=true")
    found = java("ConnectorJ.java", "connector-j", ROOT.user, ROOT.password, *(f"{address}&{mode}" for mode in modes))
    in_both = {f"{number} {name}": value for number in (0, 1) for name, value in expected.items()}
    # Without `information_schema`, it reads these from the `mysql` database.
    assert found == in_both | {"1 unanswered": "[getColumnPrivileges, getTablePrivileges]"}
