"""The drivers of other languages, each as a program in tests/clients.

They reach the server over TLS, and check its certificate. Those for PostgreSQL also run against PostgreSQL itself,
which proves the answers that are expected.
"""

import json
import uuid
from urllib.parse import urlsplit

import psycopg
import pytest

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
