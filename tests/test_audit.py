"""The audit chain: what goes into it, and what stays out."""

import re
import sqlite3
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext

import psycopg
import pyarrow as pa
import pymysql
import pytest
from adbc_driver_manager import dbapi as adbc

from .harness.clients import ALL_PROTOCOLS, ENGINES, ERRORS, Client
from .harness.lake import Lake, data_files, split
from .harness.layout import operations
from .harness.process import run
from .harness.served import SCHEMA, Served, commit, update
from .harness.server import Login, policy, serve
from .harness.wait import wait_for

CONFIG = """
[groups.masked.guards]
mask = { "lake.kept.people.email" = "hash", "lake.kept.people.pin" = "null" }

[groups.readers.guards]
read_only = true

[groups.held.guards]
approval = [{ on = ["delete"] }]

[users]
root = { password = "root-secret", admin = true }
ana = { password = "ana-secret", group = "masked" }
rita = { password = "rita-secret", group = "readers" }
lou = { password = "lou-secret" }
hal = { password = "hal-secret", group = "held" }
"""
ROOT, ANA, RITA, LOU, HAL = (Login(name, f"{name}-secret") for name in ("root", "ana", "rita", "lou", "hal"))


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    lake = Lake(tmp_path_factory.mktemp("kept"))
    lake.write("kept.people", pa.table({"id": [1], "email": ["a@example.com"], "pin": [1], "city": ["Oslo"]}))
    lake.write("kept.notes", pa.table({"id": [1], "body": ["hello"]}))
    return lake


@pytest.fixture(scope="module")
def server(lake, tmp_path_factory):
    with serve(tmp_path_factory.mktemp("audited"), lake.config() + CONFIG) as server:
        yield server


@pytest.fixture(scope="module")
def folder(server):
    return server.process.log.parent


@pytest.fixture(scope="module")
def root(server):
    with server.client(login=ROOT) as client:
        client.rows("CREATE VIEW kept.contacts AS SELECT id, lower(email) AS address FROM kept.people")
        yield client


@pytest.fixture(params=ALL_PROTOCOLS)
def protocol(request):
    return request.param


@pytest.fixture
def table(root):
    name = f"kept.t{uuid.uuid4().hex[:8]}"
    root.rows(f"CREATE TABLE {name} AS SELECT 1::bigint AS id")
    return name


@pytest.fixture
def recorded(root):
    """Waits for `count` records of a kind since the test began, and returns all that there are."""
    start = root.value("SELECT max(id) FROM icepilot.audit")

    def recorded(kind, count=1):
        def probe():
            found = root.records(f"SELECT * FROM icepilot.audit WHERE id > {start} AND kind = '{kind}' ORDER BY id")
            return len(found) >= count and found

        return wait_for(f"{count} of {kind} in the audit chain", probe, 30)

    return recorded


@contextmanager
def connect(server, login, protocol="postgres"):
    with closing(getattr(server, protocol)(login)) as connection:
        yield Client(connection)


def store(folder):
    return closing(sqlite3.connect(folder / "icepilot-data/store.db", isolation_level=None, timeout=60))


def stored(folder):
    """All that a server has written, but for the lake."""
    files = [folder / "server.log", *(folder / "icepilot-data").glob("store.db*")]
    return b"".join(file.read_bytes() for file in files).decode("latin-1")


def test_logins_are_recorded_and_no_password_is(server, folder, recorded, protocol):
    with connect(server, LOU, protocol) as client:
        client.rows("SELECT 1")
    [login] = recorded("login")
    assert login["user_name"] == "lou"
    assert re.fullmatch(rf"by password, over {protocol} from 127\.0\.0\.1", login["detail"])

    for wrong in [Login("lou", "almost-right"), Login("nobody", "x")]:
        with pytest.raises(ERRORS), connect(server, wrong, protocol) as client:
            client.rows("SELECT 1")
    failures = recorded("login_failed", 2)
    assert {failure["user_name"] for failure in failures} == {"lou", None}
    assert all(f"over {protocol}" in failure["detail"] for failure in failures)
    assert re.findall("lou-secret|almost-right", stored(folder)) == []


def test_a_password_typed_as_the_name_is_not_stored(server, folder, recorded, protocol):
    password = secret()
    with pytest.raises(ERRORS), connect(server, Login(password, "x"), protocol) as client:
        client.rows("SELECT 1")
    recorded("login_failed")
    assert re.findall(password, stored(folder)) == []


def test_refusals_are_recorded(server, table, recorded, protocol):
    with connect(server, RITA, protocol) as client, pytest.raises(ERRORS, match="read-only"):
        client.rows(f"DELETE FROM {table}")
    [refusal] = recorded("refusal")
    assert (refusal["user_name"], refusal["sql"]) == ("rita", f"DELETE FROM {table}")
    assert re.search(f"read-only.*over {protocol}", refusal["detail"])


def test_users_see_only_their_own_records(server, table):
    with connect(server, RITA) as client:
        assert client.rows("SELECT DISTINCT user_name FROM icepilot.audit") == [("rita",)]


def test_each_step_of_an_approval_is_recorded(server, root, table, recorded):
    sql = f"DELETE FROM {table}"
    with server.client("flight", login=HAL) as client:
        id = re.search(r"approval (\d+)", client.refusal(sql, "55000"))[1]
        root.rows(f"CALL system.approve({id})")
        client.rows(sql)
        again = re.search(r"approval (\d+)", client.refusal(sql, "55000"))[1]
        root.rows(f"CALL system.deny({again})")
    steps = recorded("approval", 5)
    assert [(step["user_name"], step["detail"]) for step in steps] == [
        ("hal", f"requested approval {id}"),
        ("root", f"approved approval {id}"),
        ("hal", f"used approval {id}"),
        ("hal", f"requested approval {again}"),
        ("root", f"denied approval {again}"),
    ]
    assert {(step["table_name"], step["sql"]) for step in steps} == {(f"lake.{table}", sql)}
    assert recorded("write")[0]["detail"].endswith(f"with approval {id}")


def test_keys_are_recorded_by_their_ids(folder, recorded):
    key = re.search(r"ipk_\S+", run(folder, "keys", "create", "rita").stdout)[0]
    id = re.fullmatch(r'created (\S+) for "rita" with tables:read', recorded("key")[0]["detail"])[1]
    assert run(folder, "keys", "revoke", id).returncode == 0
    assert recorded("key", 2)[1]["detail"] == f"revoked {id}"
    assert key[-20:] not in stored(folder)


def test_writes_are_recorded(server, recorded, protocol):
    table = f"kept.w_{protocol}"
    statements = [
        f"CREATE TABLE {table} (id int)",
        f"INSERT INTO {table} VALUES (1), (2)",
        f"UPDATE {table} SET id = 3 WHERE id = 1",
        f"DELETE FROM {table} WHERE id = 2",
        f"ALTER TABLE {table} ADD COLUMN n int",
        f"TRUNCATE TABLE {table}",
        f"DROP TABLE {table}",
    ]
    with connect(server, ROOT, protocol) as client:
        for sql in statements:
            client.rows(sql)
    writes = recorded("write")
    assert [(it["user_name"], it["table_name"], it["sql"]) for it in writes] == [
        ("root", f"lake.{table}", sql) for sql in statements
    ]
    assert all(re.match(f"{it['sql'].split()[0]}.* over {protocol}$", it["detail"]) for it in writes)


def test_only_a_transaction_that_commits_has_a_record_of_that(root, table, recorded):
    for end in ["ROLLBACK", "COMMIT"]:
        for sql in ["BEGIN", f"INSERT INTO {table} VALUES (2)", end]:
            root.rows(sql)
    writes = recorded("write")
    within = "INSERT within a transaction"
    assert [write["detail"].partition(",")[0] for write in writes] == [within, within, "COMMIT"]
    assert {write["table_name"] for write in writes} == {f"lake.{table}"}


def test_a_commit_that_loses_a_race_is_recorded_as_failed(server, root, table, recorded):
    with connect(server, ROOT) as loser:
        loser.rows("BEGIN")
        loser.rows(f"UPDATE {table} SET id = 2")
        root.rows(f"UPDATE {table} SET id = 3")
        loser.refusal("COMMIT", "40001")
    [failure] = recorded("write_failed")
    assert "could not commit" in failure["detail"]
    assert failure["table_name"] == f"lake.{table}"


def test_the_served_catalog_records_writes_failures_and_refusals(server, recorded):
    served, path = Served(server, ROOT), "namespaces/kept/tables/served"
    served.pyiceberg().create_table("kept.served", pa.schema({"id": pa.int64()})).append(pa.table({"id": [1]}))
    served.refusal(
        409, "POST", path, commit(requirements=[{"type": "assert-current-schema-id", "current-schema-id": 9}])
    )
    Served(server, RITA).refusal(403, "DELETE", path)
    served.call("DELETE", path)
    writes = recorded("write")
    assert [(write["user_name"], write["table_name"]) for write in writes] == [("root", "lake.kept.served")] * 4
    assert all(write["detail"].endswith("over iceberg") for write in writes)
    assert [failure["table_name"] for failure in recorded("write_failed")] == ["lake.kept.served"]
    assert [refusal["user_name"] for refusal in recorded("refusal")] == ["rita"]


def test_an_import_is_recorded(folder, table, recorded, tmp_path, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "olga")
    (tmp_path / "rows.csv").write_text("id\n2\n")
    assert run(folder, "import", table, tmp_path / "rows.csv").returncode == 0
    [write] = recorded("write")
    assert (write["user_name"], write["table_name"]) == ("local:olga", f"lake.{table}")
    assert write["detail"] == "import of 1 file"


def test_writers_in_several_processes_keep_one_chain(server, folder, table, recorded):
    def insert(number):
        with connect(server, ROOT) as client:
            client.rows(f"INSERT INTO {table} VALUES ({number})")

    with ThreadPoolExecutor(6) as pool:
        made = [pool.submit(run, folder, "keys", "create", "rita") for _ in range(3)]
        list(pool.map(insert, range(6)))
        assert [outcome.result().returncode for outcome in made] == [0] * 3
    assert (len(recorded("write")), len(recorded("key"))) == (6, 3)
    assert "is whole" in run(folder, "audit", "verify").stdout


def test_config_changes_are_recorded_by_name_alone(tmp_path):
    first = '[users.ann]\npassword = "first-secret"\n[users.bo]\npassword = "x"\n[groups.old]\n'
    second = '[users.ann]\npassword = "second-secret"\n[users.bo]\npassword = "x"\n[groups.new]\n'

    def changes(config):
        with serve(tmp_path, config), store(tmp_path) as database:
            return [detail for (detail,) in database.execute("SELECT detail FROM audit WHERE kind = 'config'")]

    at_first = changes(first)
    assert {"added users.ann", "added groups.old"} <= set(at_first)
    assert changes(f"# A remark.\n{first}") == at_first
    assert sorted(changes(second)[len(at_first) :]) == ["added groups.new", "changed users.ann", "removed groups.old"]
    assert "-secret" not in stored(tmp_path)
    assert "is whole" in run(tmp_path, "audit", "verify").stdout


@contextmanager
def unwritable(folder):
    with store(folder) as database:
        database.execute("CREATE TRIGGER jam BEFORE INSERT ON audit BEGIN SELECT RAISE(ABORT, 'jammed'); END")
    try:
        yield
    finally:
        with store(folder) as database:
            database.execute("DROP TRIGGER jam")


def contents(lake):
    """The rows of its catalog, which every commit changes."""
    with closing(sqlite3.connect(lake.uri.removeprefix("sqlite:///"), timeout=60)) as database:
        return [database.execute(f"SELECT * FROM iceberg_{it}").fetchall() for it in ("tables", "namespace_properties")]


def fragment(lake, name):
    rows = pa.table({"id": range(100)})
    table = lake.create(name, rows.schema)
    with table.transaction() as transaction:
        for part in split(rows, 10):
            transaction.append(part)
    return table


def test_compaction_waits_until_it_can_be_recorded(tmp_path):
    lake = Lake(tmp_path)
    with serve(tmp_path, lake.config() + policy("lake.*", "act_and_report")) as server, unwritable(tmp_path):
        table = fragment(lake, "kept.crumbs")
        server.process.wait_for_output(r"crumbs.*jammed|jammed.*crumbs", 30)
        assert len(data_files(table)) == 10
    with serve(tmp_path, lake.config() + policy("lake.*", "act_and_report")) as server, server.client() as client:
        [operation] = wait_for("a compaction", lambda: operations(client, "lake.kept.crumbs"))
        began, ended = client.records("SELECT * FROM icepilot.audit WHERE kind = 'maintenance' ORDER BY id")
    assert began["detail"].startswith(f"operation {operation['id']} began")
    assert ended["detail"] == f"operation {operation['id']} ended: succeeded"
    assert began["table_name"] == ended["table_name"] == "lake.kept.crumbs"
    assert len(data_files(table)) == 1


def test_no_statement_changes_anything_without_its_record(lake, server, folder, root, table):
    fragment(lake, "kept.fragments")
    before = contents(lake)
    with connect(server, ROOT) as block:
        block.rows("BEGIN")
        block.rows(f"INSERT INTO {table} VALUES (2)")
        with unwritable(folder):
            block.refusal("COMMIT", "58030")
            for sql in [
                f"INSERT INTO {table} VALUES (2)",
                f"UPDATE {table} SET id = 2",
                f"DELETE FROM {table}",
                f"MERGE INTO {table} USING (SELECT 1) one ON true WHEN MATCHED THEN DELETE",
                f"TRUNCATE {table}",
                f"ALTER TABLE {table} ADD n int",
                f"ALTER TABLE {table} SET TBLPROPERTIES ('a' = 'b')",
                f"ALTER TABLE {table} RENAME TO spare",
                f"DROP TABLE {table}",
                "CREATE TABLE kept.spare (id int)",
                "CREATE TABLE kept.spare AS SELECT 1 AS id",
                "CREATE VIEW kept.spare AS SELECT 1 AS id",
                "DROP VIEW kept.contacts",
                "CREATE SCHEMA spare",
                "CALL system.rewrite_data_files('kept.fragments')",
            ]:
                assert "nothing was changed" in root.refusal(sql, "58030"), sql
            with (
                pytest.raises(psycopg.errors.IoError),
                root.connection.cursor().copy(f"COPY {table} FROM STDIN") as rows,
            ):
                rows.write_row([2])
            assert root.rows(f"SELECT id FROM {table}") == [(1,)]
    assert contents(lake) == before
    root.rows(f"INSERT INTO {table} VALUES (2)")


def test_no_other_way_changes_anything_without_its_record(lake, server, folder, root, table, tmp_path):
    served, path = Served(server, ROOT), f"namespaces/kept/tables/{table.partition('.')[2]}"
    (tmp_path / "rows.csv").write_text("id\n2\n")
    before = contents(lake)
    with connect(server, ROOT, "flight") as flight, connect(server, ROOT, "mysql") as mysql, unwritable(folder):
        with pytest.raises(pymysql.Error, match="audit record"):
            mysql.rows(f"DELETE FROM {table}")
        for name, mode in [(table.partition(".")[2], "append"), (table.partition(".")[2], "replace"), ("x", "create")]:
            with flight.connection.cursor() as cursor, pytest.raises(adbc.Error, match="audit record"):
                cursor.adbc_ingest(name, pa.table({"id": [2]}), mode=mode, db_schema_name="kept")
        for call in [
            ("POST", "namespaces", {"namespace": ["spare"]}),
            ("POST", "namespaces/kept/properties", {"updates": {"a": "b"}}),
            ("POST", "namespaces/kept/tables", {"name": "spare", "schema": SCHEMA}),
            ("POST", path, commit(update("set-properties", updates={"a": "b"}))),
            ("DELETE", path),
        ]:
            assert "audit record" in served.refusal(503, *call)
        assert "nothing was imported" in run(folder, "import", table, tmp_path / "rows.csv").stderr
    assert contents(lake) == before


def test_no_key_or_approval_comes_without_its_record(server, folder, root, table, recorded):
    keys = run(folder, "keys", "list").stdout
    with server.client("flight", login=HAL) as client:
        approved, pending = (
            re.search(r"approval (\d+)", client.refusal(f"DELETE FROM {table} WHERE id = {id}", "55000"))[1]
            for id in (1, 2)
        )
        root.rows(f"CALL system.approve({approved})")
        with unwritable(folder):
            made = run(folder, "keys", "create", "rita")
            root.refusal(f"CALL system.approve({pending})", "58030")
            client.refusal(f"DELETE FROM {table} WHERE id = 1", "58030")
            server.postgres(ANA).close()
    assert (made.returncode != 0, made.stdout) == (True, "")
    assert run(folder, "keys", "list").stdout == keys
    statuses = root.rows(f"SELECT status FROM icepilot.approvals WHERE id IN ({approved}, {pending}) ORDER BY id")
    assert statuses == [("approved",), ("pending",)]
    assert root.rows(f"SELECT id FROM {table}") == [(1,)]
    # A login changes nothing, so its record can come late.
    wait_for("the login's record", lambda: "ana" in [login["user_name"] for login in recorded("login")], 30)


def secret():
    """Digits, so that it can be a number as well as a part of a text."""
    return str(uuid.uuid4().int)[:15]


def settle(root):
    """Waits until all that ended before is in the store."""
    root.observe("SELECT count(*) FROM icepilot.audit")


def leaks(client, root, folder, statements):
    """Those of `statements` that leave their `{}` behind, each with where. One that starts with `!` is to fail."""
    secrets = {secret(): sql for sql in statements}
    for value, sql in secrets.items():
        with pytest.raises(ERRORS) if sql.startswith("!") else nullcontext():
            client.rows(sql.lstrip("!").replace("{}", value))
    settle(root)
    text = stored(folder)
    return {sql[:200]: text[at - 100 : at + 30] for value, sql in secrets.items() if (at := text.find(value)) >= 0}


COMPARISONS = [
    "SELECT id FROM kept.people WHERE email = '{}@example.com'",
    "SELECT id FROM kept.people WHERE '{}' <> lower(email) AND id > 0",
    "SELECT id FROM kept.people WHERE email IN ('a', '{}', 'b')",
    "SELECT id FROM kept.people WHERE email LIKE '%{}%'",
    "SELECT id FROM kept.people WHERE pin BETWEEN 1 AND {}",
    "SELECT id FROM kept.people WHERE pin = -{} OR city = 'Oslo'",
    "SELECT CASE email WHEN '{}' THEN 1 END FROM kept.people",
    "SELECT email FROM kept.people GROUP BY email HAVING email > '{}'",
    "SELECT 1 FROM (SELECT email AS e FROM kept.people) s WHERE e = '{}'",
    "SELECT 1 FROM kept.people p JOIN (SELECT '{}' AS e) s ON p.email = s.e",
    "SELECT 1 FROM kept.people p JOIN kept.notes n ON p.email = n.body WHERE n.body = '{}'",
    "SELECT 1 FROM kept.notes WHERE body = '{}' AND body IN (SELECT email FROM kept.people)",
    "SELECT 1 FROM kept.contacts WHERE address = '{}'",
    "!SELECT id FROM kept.people WHERE pin = 'x{}'",
    "!SELECT nothing FROM kept.people WHERE email = '{}'",
    "!SELECT id FROM kept.people WHERE email = = '{}'",
    "!SELECT id FROM kept.people WHERE email '{}' '",
    "!SELECT id FROM kept.people WHERE email IN '{}'",
    "!SELECT id FROM kept.people WHERE email = '{}",
]


@pytest.mark.parametrize("login", [ANA, ROOT], ids=["masked", "admin"])
def test_what_is_compared_with_a_masked_column_is_not_stored(server, folder, root, protocol, login):
    with connect(server, login, protocol) as client:
        assert leaks(client, root, folder, COMPARISONS) == {}


@pytest.mark.parametrize("engine", ENGINES)
def test_no_engine_gets_such_a_literal_stored(server, folder, root, engine):
    statements = [*COMPARISONS[:5], "!SELECT id FROM kept.people WHERE (city || '{}')::int = pin"]
    with server.client(engine=engine, login=ROOT) as client:
        assert leaks(client, root, folder, statements) == {}


def test_what_is_written_to_a_masked_column_is_not_stored(server, folder, root, protocol):
    statements = [
        "INSERT INTO kept.people VALUES (2, '{}', 0, 'Rome')",
        "INSERT INTO kept.people (id, pin) SELECT 2, {}",
        "UPDATE kept.people SET email = '{}' WHERE id = 2",
        "DELETE FROM kept.people WHERE email = '{}' OR id = 2",
        f"CREATE TABLE kept.found_{protocol} AS SELECT id FROM kept.people WHERE email = '{{}}'",
        "!INSERT INTO kept.people (pin) VALUES ('x{}')",
    ]
    with connect(server, ROOT, protocol) as client:
        assert leaks(client, root, folder, statements) == {}
    with connect(server, RITA, protocol) as client:
        assert leaks(client, root, folder, [f"!{sql.lstrip('!')}" for sql in statements]) == {}


def test_no_form_of_postgres_gets_such_a_literal_stored(server, folder, root):
    where = "FROM kept.people WHERE email"
    statements = [
        f"SELECT id {where} = E'\\t{{}}'",
        f"SELECT id {where} = $x${{}}$x$",
        f"SELECT id {where} = ANY('{{a,{{}}}}')",
        f"SELECT id {where} = U&'{{}}'",
        f"SELECT id {where} = '{{}}' AND city = '{'x' * 20_000}'",
        f"SELECT id {where} = '{{}}{'x' * 20_000}'",
        "SELECT id FROM kept.people ORDER BY email = '{}'",
        "SELECT count(*) FILTER (WHERE email = '{}') FROM kept.people",
        f"SELECT 1; SELECT id {where} = '{{}}'; SELECT 2",
        "SELECT 1 FROM kept.people JOIN (SELECT body AS email FROM kept.notes WHERE body = '{}') n USING (email)",
        f"EXPLAIN SELECT id {where} = '{{}}'",
        f"EXPLAIN ANALYZE SELECT id {where} = '{{}}'",
        f"PREPARE a AS SELECT id {where} = '{{}}'; EXECUTE a",
        f"PREPARE b(text) AS SELECT id {where} = $1; EXECUTE b('{{}}')",
        f"BEGIN; DECLARE c CURSOR FOR SELECT id {where} = '{{}}'; FETCH ALL FROM c; COMMIT",
        f"CREATE VIEW kept.one AS SELECT id {where} = '{{}}'; SELECT * FROM kept.one",
        f"CREATE TEMPORARY TABLE one AS SELECT id {where} = '{{}}'",
        "MERGE INTO kept.people USING (SELECT 1) s ON email = '{}' WHEN MATCHED THEN DELETE",
        "CALL system.rewrite_data_files(table => 'kept.people', where => 'email = ''{}''')",
        f"!SELECT id {where} = '{{}}' FOR UPDATE OF nothing",
        f"!SELECT id {where} = '{{}}'::uuid::text",
    ]
    with connect(server, ROOT) as client:
        assert leaks(client, root, folder, statements) == {}


def test_a_set_operation_gets_no_such_literal_stored(folder, root):
    sql = "SELECT body FROM kept.notes WHERE body = '{{}}' {} SELECT email FROM kept.people"
    assert leaks(root, root, folder, [sql.format("INTERSECT"), sql.format("EXCEPT")]) == {}


def test_no_quoting_of_mysql_gets_such_a_literal_stored(server, folder, root):
    where = "SELECT `id` FROM kept.people WHERE `email` ="
    quotings = ['"{}"', r"'it\'s {}'", "'a' '{}'", "_utf8mb4'{}'", "/*! '{}' */"]
    statements = [*(f"{where} {it}" for it in quotings), f'!{where} "{{}}', "SET @wanted = '{}'"]
    with connect(server, ROOT, "mysql") as client:
        assert leaks(client, root, folder, statements) == {}


@pytest.mark.parametrize(("protocol", "placeholders"), [("postgres", ("%s", "%s")), ("flight", ("$1", "$2"))])
def test_an_approval_stores_no_such_literal_or_parameter(server, folder, root, protocol, placeholders):
    literal, parameter = secret(), secret()
    sql = "DELETE FROM kept.people WHERE email IN ('{}', {}) AND city = {}".format(literal, *placeholders)
    with connect(server, HAL, protocol) as client, client.connection.cursor() as cursor:
        if protocol == "postgres":
            cursor.execute("SET icepilot.approval_wait = 0")
        with pytest.raises(ERRORS, match="is pending"):
            cursor.execute(sql, [parameter, "Oslo"])
    [approval] = root.records("SELECT * FROM icepilot.approvals ORDER BY id DESC LIMIT 1")
    assert approval["parameters"] == "?, Oslo"
    assert not re.search(f"{literal}|{parameter}", str(approval))
    settle(root)
    assert not re.search(f"{literal}|{parameter}", stored(folder))


def test_other_literals_stay(server, root, protocol):
    with connect(server, ANA, protocol) as client:
        for sql, expected in [
            ("SELECT 'x', 5 FROM kept.notes WHERE body = 'hello'", "'x', 5 FROM kept.notes WHERE body = 'hello'"),
            (
                "SELECT email FROM kept.people WHERE city = 'Oslo' AND email = 'a' AND id < 9 LIMIT 5",
                "WHERE city = 'Oslo' AND email = ? AND id < 9 LIMIT 5",
            ),
        ]:
            assert client.observe(sql)[1]["sql"].endswith(expected)
