"""Temporary tables, which even a read-only user may have."""

from contextlib import ExitStack

import psycopg
import pyarrow as pa
import pytest

from .harness.lake import Lake
from .harness.server import Login, serve
from .harness.wait import wait_for

CONFIG = """
[groups.agents.guards]
read_only = true
mask = { "lake.public.people.email" = "hash" }

[users]
root = { password = "secret", admin = true }
ana = { password = "secret", group = "agents" }
"""
ROOT, ANA = Login("root", "secret"), Login("ana", "secret")
# Each is run here and in PostgreSQL, and every statement must end alike.
SCRIPTS = {
    "probe": ['CREATE TEMP TABLE "#p"(c int)', 'DROP TABLE "#p"', "SELECT 1", 'SELECT * FROM "#p"'],
    "types": [
        "CREATE LOCAL TEMPORARY TABLE t (a smallint NOT NULL, b interval, c text DEFAULT 'x', "
        "d numeric(5, 1), e int[])",
        "INSERT INTO t (a, b, d, e) VALUES (1, '1 day', 2.25, '{1,2}')",
        "INSERT INTO t (a) VALUES (2), (NULL)",
        "INSERT INTO t (a, b) VALUES (3, 'no interval')",
        "INSERT INTO t (a) VALUES (40000)",
        "SELECT * FROM pg_temp.t",
    ],
    "from queries": [
        "CREATE TEMP TABLE t (a) AS SELECT n, n * 2 AS b FROM generate_series(1, 3) n",
        "SELECT a INTO TEMP u FROM t WHERE a > 1 UNION ALL SELECT 9",
        "SELECT * INTO TEMPORARY TABLE w FROM u WHERE false",
        "CREATE TEMP TABLE x AS SELECT a FROM t WITH NO DATA",
        "INSERT INTO t SELECT a + 3, b FROM t",
        "SELECT * FROM t LEFT JOIN u USING (a) LEFT JOIN w USING (a) LEFT JOIN x USING (a) ORDER BY 1",
    ],
    "changes": [
        "CREATE TEMP TABLE t AS SELECT n, 0 AS m FROM generate_series(1, 20000) n",
        "UPDATE t SET m = n WHERE n % 3 = 0",
        "DELETE FROM t WHERE n % 5 = 0 OR n < 9000",
        "MERGE INTO t USING (VALUES (9001), (1)) s (k) ON n = k WHEN MATCHED THEN DELETE "
        "WHEN NOT MATCHED THEN INSERT VALUES (k, 7)",
        "MERGE INTO t USING (VALUES (1), (1)) s (k) ON n = k WHEN MATCHED THEN UPDATE SET m = 0",
        "UPDATE t SET m = 1 / (n - 19999)",
        "SELECT count(*), sum(n), sum(m) FROM t",
        "TRUNCATE t",
        "SELECT count(*) FROM t",
    ],
    "names": [
        "CREATE TEMP TABLE t (a int)",
        "CREATE TEMP TABLE t (a int)",
        "CREATE TEMP TABLE IF NOT EXISTS t (b int)",
        "CREATE TEMP TABLE u (a int, a int)",
        "CREATE TEMP TABLE public.u (a int)",
        "CREATE TABLE u (a int) ON COMMIT DROP",
        "CREATE TABLE pg_temp.u (a int)",
        "SELECT table_name, table_type::text FROM information_schema.tables "
        "WHERE table_schema LIKE 'pg_temp%' ORDER BY 1",
        "SELECT relpersistence, relnamespace = pg_my_temp_schema() AS own FROM pg_class WHERE oid = 't'::regclass",
        "DROP TABLE pg_temp.u, pg_temp.absent",
        "DROP TABLE IF EXISTS pg_temp.u, pg_temp.absent",
        "DISCARD TEMP",
        "SELECT * FROM t",
        "CREATE TEMP TABLE t (a int)",
        "DISCARD ALL",
        "SELECT * FROM t",
    ],
    "transactions": [
        "CREATE TEMP TABLE t AS SELECT 1 AS n",
        "BEGIN; INSERT INTO t VALUES (2); SAVEPOINT s; DROP TABLE t; CREATE TEMP TABLE u (n int); "
        "ROLLBACK TO s; COMMIT",
        "BEGIN; DELETE FROM t; CREATE TEMP TABLE u (n int); DISCARD TEMP; ROLLBACK",
        "INSERT INTO t VALUES (3); SELECT 1 / 0",
        "SELECT * FROM t ORDER BY n",
        "SELECT * FROM u",
    ],
    "on commit": [
        "CREATE TEMP TABLE gone (n int) ON COMMIT DROP",
        "SELECT * FROM gone",
        "BEGIN",
        "CREATE TEMP TABLE gone ON COMMIT DROP AS SELECT 1 AS n",
        "CREATE TEMP TABLE emptied (n int) ON COMMIT DELETE ROWS",
        "CREATE TEMP TABLE kept (n int) ON COMMIT PRESERVE ROWS",
        "INSERT INTO emptied SELECT n FROM gone",
        "INSERT INTO kept SELECT n FROM emptied",
        "COMMIT",
        "SELECT * FROM gone",
        "INSERT INTO emptied VALUES (2)",
        "SELECT * FROM emptied UNION ALL SELECT * FROM kept",
    ],
}


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    lake = Lake(tmp_path_factory.mktemp("beside"))
    lake.write("public.people", pa.table({"id": [1, 2, 3], "email": ["ann@x", "bob@x", "cy@x"]}))
    return lake


@pytest.fixture(scope="module")
def server(lake, tmp_path_factory):
    with serve(tmp_path_factory.mktemp("server"), lake.config() + CONFIG) as server:
        yield server


@pytest.fixture
def reader(server):
    with server.client(login=ANA, cached=True) as client:
        yield client


def outcome(connection, sql):
    try:
        cursor = connection.execute(sql)
    except psycopg.Error as error:
        return error.sqlstate
    if cursor.description is None:
        return max(cursor.rowcount, 0)
    return [(column.name, column.type_code) for column in cursor.description], cursor.fetchall()


@pytest.mark.parametrize("script", SCRIPTS)
def test_they_behave_as_in_postgres(reader, postgres_database, script):
    with psycopg.connect(postgres_database, autocommit=True) as real:
        for sql in SCRIPTS[script]:
            assert outcome(reader.connection, sql) == outcome(real, sql), sql


def test_rows_are_copied_in_and_joined_with_the_lake(reader):
    reader.rows("CREATE TEMP TABLE wanted (id int, note text DEFAULT 'copied')")
    with reader.connection.cursor().copy("COPY wanted (id) FROM STDIN") as copy:
        copy.write("1\n3\n5\n")
    joined = "SELECT p.id, note FROM people p JOIN wanted USING (id) ORDER BY 1"
    assert reader.rows(joined) == [(1, "copied"), (3, "copied")]
    reader.connection.execute("INSERT INTO wanted VALUES (%s, %s)", [2, "bound"])
    assert reader.rows(joined) == [(1, "copied"), (2, "bound"), (3, "copied")]
    reader.pin("duckdb")
    assert "temporary tables" in reader.refusal(joined, "0A000")


def test_each_session_has_its_own(server, protocol):
    with (
        server.client(protocol, login=ANA, cached=True) as one,
        server.client(protocol, login=ANA, cached=True) as other,
    ):
        one.rows("CREATE TEMP TABLE mine AS SELECT 1 AS n")
        other.refusal("SELECT n FROM pg_temp_1.mine", "42P01")
        assert other.rows("SELECT 1 FROM pg_class WHERE relname = 'mine'") == []
        other.rows("CREATE TEMP TABLE mine AS SELECT 2 AS n")
        assert [client.value("SELECT n FROM mine") for client in (one, other)] == [1, 2]


def test_they_open_no_way_to_write_to_the_lake_or_past_a_mask(reader, lake):
    reader.rows(
        "CREATE TEMP TABLE copied AS SELECT * FROM people; CREATE TEMP TABLE guesses AS SELECT 'ann@x' AS email"
    )
    assert reader.rows("SELECT email FROM copied ORDER BY id") == reader.rows("SELECT email FROM people ORDER BY id")
    assert reader.value("SELECT count(*) FROM guesses JOIN people USING (email)") == 0
    for sql in [
        "INSERT INTO public.people SELECT * FROM copied",
        "CREATE TABLE lasting AS SELECT * FROM copied",
        "TRUNCATE copied, people",
        "DROP TABLE copied, people",
        "ALTER TABLE copied SET SCHEMA public",
        "CREATE TEMP TABLE people (id int); DELETE FROM public.people",
        "CREATE TEMP TABLE people (id int); DROP TABLE people; DELETE FROM people",
        "CREATE TEMP TABLE people (id int); DISCARD TEMP; DELETE FROM people",
        "CREATE TEMP TABLE people (id int) ON COMMIT DROP; COMMIT; DELETE FROM people",
        "CREATE TEMP TABLE x AS WITH gone AS (DELETE FROM people RETURNING id) SELECT * FROM gone",
    ]:
        reader.refusal(sql, "25006")
    reader.rows("CREATE TEMP TABLE people (id int)")
    reader.rows("PREPARE wipe AS DELETE FROM people")
    reader.rows("EXECUTE wipe")
    reader.rows("DROP TABLE people")
    reader.refusal("EXECUTE wipe", "25006")
    assert lake.catalog.list_tables("public") == [("public", "people")]
    assert len(lake.catalog.load_table("public.people").scan().to_arrow()) == 3


def test_a_commit_to_the_lake_takes_them_along_or_fails_with_them(server):
    with server.client(login=ROOT) as writer, server.client(login=ROOT) as rival:
        writer.rows("CREATE SCHEMA race; CREATE TABLE race.t AS SELECT 1 AS n; CREATE TEMP TABLE log (n int)")
        writer.refusal("ALTER TABLE log ADD COLUMN m int", "0A000")
        writer.refusal("DROP TABLE log, race.t", "0A000")
        writer.rows("BEGIN; UPDATE race.t SET n = 2; INSERT INTO log VALUES (2); COMMIT")
        writer.rows("BEGIN; UPDATE race.t SET n = 3; INSERT INTO log VALUES (3)")
        rival.rows("UPDATE race.t SET n = 4")
        writer.refusal("COMMIT", "40001")
        assert writer.rows("SELECT n FROM log") == [(2,)]


def fill(client, name, megabytes):
    """Returns the SQLSTATE if they don't fit."""
    rows = f"SELECT repeat((n % 10)::text, 1 << 10) FROM generate_series(1, {megabytes << 10}) n"
    count = outcome(client.connection, f"CREATE TEMP TABLE {name} AS {rows}")
    return count if isinstance(count, str) else count >> 10


def test_a_session_holds_a_bounded_amount_savepoints_included(reader):
    assert fill(reader, "a", 130) == 130
    reader.rows("BEGIN; SAVEPOINT s; DROP TABLE a")
    assert fill(reader, "b", 130) == "53400"
    reader.rows("ROLLBACK")
    reader.rows("DROP TABLE a")
    assert fill(reader, "b", 130) == 130


def test_the_defaults_of_columns_count_too(reader):
    assert fill(reader, "a", 250) == 250
    reader.refusal(f"CREATE TEMP TABLE b (x text DEFAULT '{'x' * (7 << 20)}')", "53400")


@pytest.mark.full
def test_all_sessions_hold_a_bounded_amount_and_a_disconnect_frees_its_share(server):
    with ExitStack() as stack:
        *full, last = (stack.enter_context(server.client(login=ANA)) for _ in range(5))
        assert [fill(client, "a", 230) for client in (*full, last)] == [230, 230, 230, 230, "53400"]
        full[0].connection.close()
        wait_for("the room to be freed", lambda: fill(last, "a", 230) == 230)
