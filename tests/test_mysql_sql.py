"""MySQL's dialect means what it means to a real MySQL, on each engine."""

import json
from decimal import Decimal
from pathlib import Path

import pymysql
import pytest
from pymysql.constants import FIELD_TYPE

from . import shop
from .harness.services import run_mysql

TYPES = {"timestamp": "datetime(6)", "timestamptz": "timestamp(6) NULL", "real": "float", "bytea": "blob"}
# As icepilot compares text.
COLLATION = "utf8mb4_0900_bin"


def sections():
    """The statements under each heading of the file."""
    _, *paragraphs = (Path(__file__).parent / "data/mysql.sql").read_text().strip().split("\n\n")
    split = (paragraph.replace("\n  ", " ").splitlines() for paragraph in paragraphs)
    return {heading.removeprefix("-- "): statements for heading, *statements in split}


SECTIONS = sections()
ERRORS = SECTIONS.pop("errors")
# How many statements have a function that the engine lacks.
DECLINED = {("duckdb", "numbers"): 2, ("duckdb", "text"): 2, ("duckdb", "times"): 2}


@pytest.fixture(scope="module")
def real_port(tmp_path_factory):
    with run_mysql(tmp_path_factory.mktemp("mysql")) as port:
        with pymysql.connect(host="127.0.0.1", port=port, user="root", autocommit=True) as real:
            ask(real, f"CREATE DATABASE shop COLLATE {COLLATION}")
            for name, (columns, rows) in shop.TABLES.items():
                kept = [at for at, (column, kind) in enumerate(columns.items()) if kind != "text[]" and column != "f"]
                definitions = [f"`{column}` {TYPES.get(kind, kind)}" for column, kind in columns.items()]
                ask(real, f"CREATE TABLE shop.{name} ({', '.join(definitions[at] for at in kept)})")
                insert = f"INSERT INTO shop.{name} VALUES ({', '.join(['%s'] * len(kept))})"
                real.cursor().executemany(insert, [[row[at] for at in kept] for row in rows])
        yield port


@pytest.fixture
def real(real_port):
    options = {"database": "shop", "collation": COLLATION, "autocommit": True}
    with pymysql.connect(host="127.0.0.1", port=real_port, user="root", **options) as connection:
        yield connection


@pytest.fixture
def ours(server):
    with server.mysql(database="shop") as connection:
        yield connection


def ask(connection, sql):
    """The names and the rows, or the error's number and its message."""
    with connection.cursor() as cursor:
        try:
            cursor.execute(sql)
        except pymysql.MySQLError as error:
            return error.args
        columns = cursor.description or []
        rows = [[comparable(*pair) for pair in zip(row, columns, strict=True)] for row in cursor]
        return [column[0] for column in columns], rows


def comparable(value, column):
    """A decimal's scale counts, but not whether a whole number is one."""
    if isinstance(value, Decimal):
        return int(value) if value.as_tuple().exponent == 0 else f"decimal {value:f}"
    if isinstance(value, float):
        return float(f"{value:.12g}")
    return json.loads(value) if value is not None and column[1] == FIELD_TYPE.JSON else value


def compare(ours, real, statements):
    """Fails if any answer differs. Returns how many statements the pinned engine declined."""
    answers = [(sql, ask(ours, sql), ask(real, sql)) for sql in statements]
    taken = [answer for answer in answers if "the pinned engine cannot" not in answer[1][1]]
    found = "".join(
        f"\n{sql}\n  ours: {given}\n  real: {expected}"
        for sql, given, expected in taken
        if given != expected or isinstance(expected[0], int)
    )
    if found:
        pytest.fail(found, pytrace=False)
    return len(answers) - len(taken)


@pytest.mark.parametrize("section", SECTIONS)
def test_meaning(ours, real, section, engine):
    assert ask(ours, f"SET icepilot.engine = '{engine}', icepilot.result_cache = off") == ([], [])
    assert compare(ours, real, SECTIONS[section]) == DECLINED.get((engine, section), 0)


def test_errors_have_the_same_numbers(ours, real):
    assert {sql: ask(ours, sql)[0] for sql in ERRORS} == {sql: ask(real, sql)[0] for sql in ERRORS}


def test_writes_and_transactions(ours, real):
    everything = "SELECT * FROM t ORDER BY id"
    script = f"""
        CREATE DATABASE by_mysql; USE by_mysql
        CREATE TABLE t (id int(11) NOT NULL, `Name` varchar(20) DEFAULT NULL, ok tinyint(1), n bigint unsigned,
          price decimal(8,2), at datetime(6), day date, raw longblob) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4
        INSERT INTO t VALUES (1, "a\\tb", 1, 18446744073709551615, 1/3, '2024-03-10 02:30:00.25', '2024-02-29', X'00ff')
        INSERT INTO t (id, ok, price, raw) VALUES (2, 0, '2.5', 'a\\\\b'), (3, TRUE, NULL, NULL); {everything}
        INSERT INTO t (ID, NAME) SELECT id + 10, id FROM t; {everything}
        UPDATE t SET price = id / 8, day = day + INTERVAL 1 YEAR WHERE ok; DELETE FROM t WHERE id DIV 2 = 6
        {everything}
        SET autocommit = 0; DELETE FROM t WHERE id = 1; ROLLBACK; {everything}
        DELETE FROM t WHERE id = 2; SAVEPOINT s; DELETE FROM t; ROLLBACK TO s; SET autocommit = 1; ROLLBACK
        {everything}
        START TRANSACTION; DELETE FROM t WHERE id = 3; CREATE TABLE u AS SELECT id / 2 AS half FROM t; ROLLBACK
        {everything}; SELECT * FROM u ORDER BY half
        BEGIN; DELETE FROM t WHERE id = 11; SET time_zone = '+02:00'; BEGIN; ROLLBACK; SELECT @@time_zone; {everything}
        CREATE TEMPORARY TABLE t (id int); INSERT INTO t VALUES (7); {everything}; DROP TEMPORARY TABLE t; {everything}
        TRUNCATE t; {everything}; DROP TABLE t, u; DROP DATABASE by_mysql"""
    statements = script.replace(",\n", ",").replace("\n", ";").strip("; ").split(";")
    assert compare(ours, real, statements) == 0


@pytest.mark.parametrize(
    ("sql", "number"),
    [
        ("SELECT '12abc' + 1", 1366),
        ("SELECT DATE('2024-02-30')", 1441),
        ("SELECT name FROM customers WHERE name = 'ada' COLLATE utf8mb4_general_ci", 1235),
        ("SELECT TRIM(BOTH 'ab' FROM 'abxba')", 1235),
        ("SELECT DATE_FORMAT(NOW(), '%U')", 1235),
        ("SELECT @n := 1", 1235),
        ("SELECT * FROM customers FOR UPDATE", 1235),
        ("SELECT LOAD_FILE('x')", 1305),
        ("SELECT set_config('search_path', 'x', false)", 1305),
        ("CREATE VIEW v AS SELECT 1 / 2", 1235),
        ("REPLACE INTO customers (id) VALUES (1)", 1235),
    ],
)
def test_what_would_differ_is_refused(ours, sql, number):
    assert ask(ours, sql)[0] == number


def test_a_view_keeps_the_meaning_that_it_was_written_with(ours, client):
    client.rows("CREATE SCHEMA halves; CREATE VIEW halves.seven AS SELECT n / 2 AS half FROM demo.nums WHERE n = 7")
    assert ask(ours, "SELECT half, half / 2 AS quarter FROM halves.seven")[1] == [[3, "decimal 1.5000"]]
