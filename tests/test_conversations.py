"""Whole sessions, in which every message must be the one that PostgreSQL sends."""

import uuid

import psycopg
import pytest

from .harness.services import new_database
from .harness.wire import SYNC, Wire, bind, close, describe, execute, extended, parse, query

FIVE = "SELECT n FROM generate_series(1, 5) n ORDER BY n"
MANY = "SELECT n, repeat('x', 20) AS filler FROM generate_series(1, 30000) n ORDER BY n"
ROWS = "SELECT n FROM t ORDER BY n"
TABLE = "CREATE TABLE t (n int NOT NULL)"


def pipeline(*statements):
    return b"".join(map(extended, statements)) + SYNC


def moves(*directions):
    return [f"{command} {direction} c" for direction in directions for command in ("FETCH", "MOVE", "FETCH")]


# A string is a simple query.
CONVERSATIONS = {
    "a held cursor, as psqlODBC uses it": [
        f"BEGIN; DECLARE k CURSOR WITH HOLD FOR {FIVE}; FETCH 2 IN k",
        "SAVEPOINT s; FETCH 1 IN k; RELEASE s",
        *("SELECT 1", "COMMIT", "FETCH 1 IN k", "BEGIN; FETCH ALL k; ROLLBACK", "FETCH k", "CLOSE k", "CLOSE k"),
    ],
    "a held cursor of many batches": [
        f"DECLARE k CURSOR WITH HOLD FOR {MANY}",
        *("FETCH 2 k", "MOVE 20000 k", "FETCH 3 k", "MOVE ALL k", "FETCH k"),
        f"BEGIN; DECLARE j CURSOR WITH HOLD FOR {MANY}; MOVE 9000 j; COMMIT; FETCH j; MOVE ALL j",
    ],
    "how long cursors last": [
        f"DECLARE c CURSOR FOR {FIVE}",
        f"DECLARE c CURSOR FOR {FIVE}; FETCH 2 c",
        "FETCH c",
        *(f"BEGIN; DECLARE c CURSOR FOR {FIVE}; COMMIT", "FETCH c"),
        *(f"BEGIN; DECLARE c CURSOR WITH HOLD FOR {FIVE}; ROLLBACK", "FETCH c"),
        *(f"DECLARE c CURSOR WITH HOLD FOR {FIVE}; SELECT nothing", "FETCH c"),
        *(f"BEGIN; DECLARE c CURSOR WITH HOLD FOR {FIVE}; SELECT nothing", "FETCH c", "CLOSE c", "COMMIT", "FETCH c"),
        *(f"DECLARE c CURSOR WITH HOLD FOR {FIVE} FOR READ ONLY", f"DECLARE c CURSOR WITH HOLD FOR {FIVE}"),
        *("CLOSE ALL", "FETCH c", f"DECLARE c CURSOR WITH HOLD FOR {FIVE}", "DISCARD ALL", "FETCH c"),
    ],
    "cursors and savepoints": [
        f"BEGIN; DECLARE a CURSOR FOR {FIVE}; SAVEPOINT s; DECLARE b CURSOR FOR {FIVE}; FETCH a",
        *("ROLLBACK TO s; FETCH a", "FETCH b", "ROLLBACK TO s"),
        f"SAVEPOINT r; DECLARE b CURSOR FOR {FIVE}; RELEASE r; SAVEPOINT q; ROLLBACK TO q; FETCH b",
        *("ROLLBACK TO s; FETCH a; FETCH b", "ROLLBACK"),
    ],
    "a held cursor whose query fails": [
        f"BEGIN; DECLARE c CURSOR WITH HOLD FOR SELECT 1 / (n - 30000), random() FROM ({MANY}) many",
        *("COMMIT", "FETCH c"),
    ],
    "a cursor reads what was there when it was declared": [
        f"{TABLE}; INSERT INTO t VALUES (1), (2)",
        f"BEGIN; INSERT INTO t VALUES (3); DECLARE c CURSOR WITH HOLD FOR {ROWS}; DELETE FROM t; COMMIT",
        *("FETCH ALL c", ROWS),
    ],
    "scrolling": [
        f"BEGIN; DECLARE c SCROLL CURSOR FOR {FIVE}",
        *moves("0", "PRIOR", "NEXT", "RELATIVE 0", "LAST", "BACKWARD 2", "FIRST", "ALL", "0", "-2", "ABSOLUTE 0"),
        *moves("RELATIVE 2", "RELATIVE -3", "ABSOLUTE 9", "BACKWARD ALL", "ABSOLUTE -2", "ABSOLUTE -9", "FORWARD"),
        *moves("ABSOLUTE 3 FROM", "BACKWARD -1 IN", "FORWARD 5", "BACKWARD", "RELATIVE -9", "ABSOLUTE 6", "-5"),
    ],
    "scrolling through many batches": [
        f"BEGIN; DECLARE c SCROLL CURSOR WITH HOLD FOR {MANY}",
        *moves("ABSOLUTE 8194", "BACKWARD 4", "RELATIVE 5000"),
        "COMMIT",
        *moves("LAST", "ABSOLUTE 2", "ABSOLUTE -13000"),
    ],
    "not scrolling": [
        f"DECLARE c SCROLL NO SCROLL CURSOR WITH HOLD FOR {FIVE}",
        f"BEGIN; DECLARE c NO SCROLL CURSOR FOR {FIVE}; FETCH FIRST c; FETCH ABSOLUTE 3 c; MOVE 0 c; SAVEPOINT s",
        *("FETCH PRIOR c", "ROLLBACK TO s; FETCH c", "ROLLBACK TO s; CLOSE c; COMMIT"),
    ],
    "cursors over the extended protocol": [
        "BEGIN",
        parse("DECLARE c BINARY CURSOR FOR SELECT n FROM generate_series(1, 20) n WHERE n > $1 ORDER BY n")
        + describe("S")
        + bind(values=[b"3"])
        + execute()
        + SYNC,
        describe("P", "c") + SYNC,
        "FETCH c",
        pipeline("FETCH 2 c", "MOVE c"),
        extended("FETCH 3 c", rows=2, binary=True) + execute(rows=2) + SYNC,
        extended("FETCH 3 c", rows=1) + SYNC,
        execute("c", 2) + SYNC,
        close("P", "c") + pipeline("FETCH c"),
    ],
    "portals share the names of cursors": [
        "BEGIN",
        parse(FIVE, "s") + bind("s", "a") + bind("s", "b") + execute("a", 2) + SYNC,
        *("FETCH a", "FETCH 2 b", execute("b", 3) + execute("a", 0) + execute("b", 1) + execute("b", 1) + SYNC),
        *(f"SAVEPOINT s; DECLARE a CURSOR FOR {FIVE}", execute("b") + SYNC, "ROLLBACK TO s; CLOSE a; COMMIT"),
        execute("b") + SYNC,
        bind("s", "a") + execute("a", 2) + SYNC,
        execute("a", 2) + SYNC,
    ],
    "a string is one transaction": [
        TABLE,
        *("INSERT INTO t VALUES (1); INSERT INTO t VALUES (NULL)", ROWS),
        *("INSERT INTO t VALUES (2); SELECT count(*) FROM t; ROLLBACK; INSERT INTO t VALUES (3)", ROWS),
        *("INSERT INTO t VALUES (4); COMMIT; INSERT INTO t VALUES (5); SELECT nothing", ROWS),
        *("INSERT INTO t VALUES (6); BEGIN; INSERT INTO t VALUES (7)", "ROLLBACK", ROWS),
        *("INSERT INTO t VALUES (8); SAVEPOINT s", "INSERT INTO t VALUES (9); SELEC", ROWS),
        *("SET TRANSACTION READ ONLY; DELETE FROM t", "SET TRANSACTION READ ONLY; DROP TABLE t", ROWS),
        *("SET lock_timeout = 5; INSERT INTO t VALUES (NULL)", "SELECT current_setting('lock_timeout')"),
        "SET LOCAL lock_timeout = 7; SELECT current_setting('lock_timeout')",
        "SELECT current_setting('lock_timeout')",
        "SELECT * FROM t WHERE n = 3; ALTER TABLE t ADD m int; INSERT INTO t VALUES (0, 1); SELECT sum(m) FROM t",
    ],
    "a pipeline is one transaction": [
        TABLE,
        *(pipeline("INSERT INTO t VALUES (1)", "INSERT INTO t VALUES (NULL)", "INSERT INTO t VALUES (2)"), ROWS),
        *(pipeline("INSERT INTO t VALUES (1)", "UPDATE t SET n = n + 1", ROWS), ROWS),
        *(pipeline("INSERT INTO t VALUES (5)", "SELEC"), ROWS),
        *(extended("INSERT INTO t VALUES (6)") + bind("none") + SYNC, ROWS),
        *(pipeline("BEGIN", "INSERT INTO t VALUES (7)", "SELECT nothing", "ROLLBACK"), pipeline("ROLLBACK", ROWS)),
        pipeline("", "-- ping"),
    ],
    "warnings": [
        *("COMMIT", "ABORT", "SET LOCAL lock_timeout = 1", "SET TRANSACTION READ ONLY", "SAVEPOINT s", "RELEASE s"),
        *("BEGIN WORK", "BEGIN", "DISCARD ALL", "END", "SET client_min_messages = error", "COMMIT"),
    ],
    "prepared statements": [
        "PREPARE p (int, text) AS SELECT $1 + 1 AS n, $2 AS t, $3::date AS d",
        *("EXECUTE p (1.5, 'a' || 'b', '2024-02-29')", "EXECUTE p (NULL, NULL, NULL)", "EXECUTE p (1)"),
        *("EXECUTE p ('x', '', NULL)", "PREPARE p AS SELECT 1", "EXECUTE none", "PREPARE q AS SELECT nothing"),
        extended("EXECUTE p (1, 'a', NULL)", binary=True) + SYNC,
        describe("S", "p") + bind("p", values=[b"1", b"b", b"2020-01-01"]) + execute() + SYNC,
        *(parse("SELECT $1::int * 2 AS twice", "wire") + SYNC, "EXECUTE wire (21)", "DEALLOCATE wire", "EXECUTE wire"),
        *(TABLE, "PREPARE i AS INSERT INTO t VALUES ($1); EXECUTE i (1); EXECUTE i (2)", "EXECUTE i (3); EXECUTE no"),
        *(ROWS, "PREPARE b AS BEGIN", "BEGIN; PREPARE r AS VALUES (1); ROLLBACK; EXECUTE r"),
        *("DEALLOCATE PREPARE ALL", "EXECUTE r", "DEALLOCATE r"),
    ],
    "the resets of pools": [
        "SET SESSION AUTHORIZATION DEFAULT; RESET ALL; CLOSE ALL; UNLISTEN *; DISCARD SEQUENCES; DISCARD TEMP",
        "DISCARD PLANS; DISCARD TEMPORARY; SET ROLE NONE; RESET ROLE; RESET SESSION AUTHORIZATION; UNLISTEN news",
        pipeline("DISCARD ALL"),
    ],
}

# A statement, and the setting to look at after it.
SETTINGS = [
    ("SET statement_timeout = 60000", "statement_timeout"),
    ("SET statement_timeout TO '90s'", "statement_timeout"),
    ("SET SESSION statement_timeout = -1", "statement_timeout"),
    ("SET statement_timeout TO DEFAULT", "statement_timeout"),
    ("SET default_transaction_read_only = true", "transaction_read_only"),
    ("SET default_transaction_read_only = maybe", "default_transaction_read_only"),
    ("RESET ALL", "transaction_read_only"),
    ("""SET search_path = "$user", Shop, 'a, "b"', '1x'""", "search_path"),
    ("SET SCHEMA 'Shop'", "search_path"),
    ("SELECT set_config('search_path', '', false)", "search_path"),
    ("SET TIME ZONE 'Europe/Paris'", "timezone"),
    ("SET TIME ZONE -7", "timezone"),
    ("SET TIME ZONE INTERVAL '-00:30' HOUR TO MINUTE", "timezone"),
    ("SET NAMES 'utf-8'", "client_encoding"),
    ("SET DateStyle = ISO", "datestyle"),
    ("SET extra_float_digits = 3", "extra_float_digits"),
    ("SET application_name = $$it's$$", "application_name"),
    ("SET app.tenant = 7", "app.tenant"),
    ("RESET app.tenant", "app.tenant"),
    ("SELECT current_setting('lock_timeout'), set_config('lock_timeout', '5s', false)", "lock_timeout"),
    ("SELECT set_config('lock_timeout', '6s', true)", "lock_timeout"),
    ("SELECT set_config('nothing', '1', false)", "lock_timeout"),
    ("SELECT set_config('a b.c', '1', false)", "lock_timeout"),
    ("SET nothing = 1", "nothing"),
    ("SET max_index_keys = 1", "max_index_keys"),
    ("SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL READ UNCOMMITTED", "transaction_isolation"),
    ("BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY", "transaction_isolation"),
    ("RESET ALL", "transaction_read_only"),
    ("SET app.tenant = 8; SAVEPOINT s; SET app.tenant = 9; ROLLBACK TO s", "app.tenant"),
    ("SET LOCAL app.tenant = 10; COMMIT", "app.tenant"),
    ("SET transaction_read_only = on", "transaction_read_only"),
]
CONVERSATIONS["settings"] = [sql for change, name in SETTINGS for sql in (change, f"SELECT current_setting('{name}')")]


@pytest.fixture(scope="module")
def reference(postgres_url):
    return new_database(postgres_url)


@pytest.mark.parametrize("name", CONVERSATIONS)
def test_a_conversation(server, reference, name):
    schema = f"x{uuid.uuid4().hex}"
    with server.postgres() as ours, psycopg.connect(reference, autocommit=True) as theirs:
        for step in [f"CREATE SCHEMA {schema}; SET search_path = {schema}", *CONVERSATIONS[name]]:
            data = query(step) if isinstance(step, str) else step
            assert Wire(ours).exchange(data) == Wire(theirs).exchange(data), step


@pytest.mark.parametrize(
    "sql",
    [
        "SELEC 1",
        "SELECT 'é李';\n  SELECT 1 2",
        "SELECT (1",
        "SELECT 1 +; SELECT 2",
        "SELECT 1,\r\n 'open",
        "FETCH 1 c d",
        "SET x 1",
        "COPY (SELECT 1) TO STDOUT (FORMAT csv",
        "SELECT '李'; SELECT 1,\n\tnothing",
        "SELECT 1 FROM nothing",
        "DECLARE c CURSOR WITH HOLD FOR SELECT nothing",
    ],
)
def test_an_error_has_its_position(server, reference, sql):
    def fault(connection):
        with connection, pytest.raises(psycopg.Error) as raised:
            connection.execute(sql)
        return raised.value.sqlstate, raised.value.diag.statement_position

    assert fault(server.postgres()) == fault(psycopg.connect(reference, autocommit=True))
