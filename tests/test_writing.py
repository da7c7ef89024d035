"""Statements that change rows mean what they do in PostgreSQL. Each runs on a real one too, and the two must agree."""

import datetime as dt
import uuid
from decimal import Decimal

import psycopg
import pytest

SETUP = """
CREATE TABLE stock (id int NOT NULL, name text, qty bigint, price numeric(8,2), seen date) {properties};
INSERT INTO stock VALUES (1, 'nail', 10, 0.05, '2024-01-01'), (2, 'bolt', 0, 0.20, NULL), (3, NULL, NULL, NULL, NULL);
INSERT INTO stock VALUES (4, 'nut', 7, 0.10, '2024-02-29');
CREATE TABLE news (id int, qty int, note text);
INSERT INTO news VALUES (1, 5, 'more'), (2, 0, 'gone'), (9, 3, 'new'), (NULL, 1, 'lost');
CREATE TABLE twice (id int, qty int);
INSERT INTO twice VALUES (1, 4), (1, 4), (8, 1), (8, 2)
"""
MERGE = "MERGE INTO stock s USING news n ON s.id = n.id "
STATEMENTS = [
    "INSERT INTO stock VALUES (5)",
    "INSERT INTO stock (qty, id) VALUES (2.5, 5), ('7', '6'), (DEFAULT, 7)",
    "INSERT INTO stock (id, name, price) VALUES (5, 12, 1.005), (6, true, 1 / 3.0)",
    "INSERT INTO stock (id, seen) VALUES (5, timestamp '2024-03-01 23:59')",
    "INSERT INTO stock (id, qty) VALUES (5, (SELECT max(qty) FROM stock))",
    "INSERT INTO stock SELECT id + 10, note, qty, '1.5', NULL FROM news WHERE id IS NOT NULL",
    "INSERT INTO stock (SELECT * FROM stock ORDER BY id LIMIT 2)",
    "INSERT INTO stock SELECT * FROM stock WHERE false",
    "WITH n AS (SELECT 77 AS id) INSERT INTO stock SELECT id FROM n",
    "INSERT INTO stock WITH n AS (SELECT 77 AS id) SELECT id FROM n UNION SELECT 78",
    "INSERT INTO news DEFAULT VALUES",
    "INSERT INTO stock DEFAULT VALUES",
    "INSERT INTO stock SELECT id FROM news",
    "INSERT INTO stock VALUES (5), (NULL)",
    "INSERT INTO stock VALUES (5), (6, 'x')",
    "INSERT INTO stock VALUES (3000000000)",
    "INSERT INTO stock VALUES ('five')",
    "INSERT INTO stock VALUES (true)",
    "INSERT INTO stock SELECT note FROM news",
    "INSERT INTO stock (id, price) VALUES (5, 1000000)",
    "INSERT INTO stock (id, id) VALUES (5, 5)",
    "INSERT INTO stock (id, nope) VALUES (5, 5)",
    "INSERT INTO stock (id, qty) VALUES (5)",
    "INSERT INTO stock (id) VALUES (5, 6)",
    "INSERT INTO nowhere VALUES (1)",
    "UPDATE stock SET qty = qty + 1",
    "UPDATE stock SET qty = id, id = qty WHERE qty > 0",
    "UPDATE stock s SET (name, price) = (upper(s.name), price * 1.115) WHERE s.id <> 2",
    "UPDATE stock SET name = DEFAULT, seen = '2025-01-01' WHERE name LIKE 'n%'",
    "UPDATE stock SET qty = 100 / qty WHERE qty <> 0",
    "UPDATE stock SET qty = 100 / qty",
    "UPDATE stock SET qty = (SELECT sum(qty) FROM twice WHERE twice.id = stock.id)",
    "UPDATE stock SET qty = 0 WHERE id IN (SELECT id FROM news)",
    "UPDATE stock SET qty = stock.qty + n.qty, name = note FROM news n WHERE n.id = stock.id",
    "UPDATE stock SET qty = t.qty FROM twice t WHERE t.id = stock.id",
    "UPDATE stock SET qty = other.qty FROM stock other WHERE other.id = stock.id + 1",
    "UPDATE stock SET qty = 1 WHERE NULL",
    "UPDATE stock SET id = NULL WHERE id = 4",
    "UPDATE stock SET qty = sum(qty)",
    "UPDATE stock SET nope = 1",
    "DELETE FROM stock",
    "DELETE FROM stock WHERE qty < 8",
    "DELETE FROM stock WHERE id = 4",
    "DELETE FROM stock AS s WHERE NOT EXISTS (SELECT FROM news WHERE id = s.id)",
    "DELETE FROM stock WHERE id NOT IN (SELECT id FROM news)",
    "DELETE FROM stock WHERE qty > (SELECT avg(qty) FROM stock)",
    "DELETE FROM stock USING twice WHERE twice.id = stock.id",
    "WITH old AS (SELECT id FROM stock WHERE seen < '2024-02-01') DELETE FROM stock USING old WHERE old.id = stock.id",
    "DELETE FROM stock WHERE qty",
    "DELETE FROM stock LIMIT",
    "TRUNCATE stock, news",
    "TRUNCATE stock, nowhere",
    MERGE + "WHEN MATCHED THEN UPDATE SET qty = s.qty + n.qty",
    MERGE + "WHEN MATCHED THEN DELETE",
    MERGE + "WHEN NOT MATCHED THEN INSERT VALUES (id)",
    MERGE + "WHEN NOT MATCHED AND id > 0 THEN INSERT (id, qty, name) VALUES (id, qty, DEFAULT)",
    MERGE + "WHEN NOT MATCHED THEN INSERT VALUES (s.id)",
    MERGE + "WHEN MATCHED AND n.qty = 0 THEN DO NOTHING WHEN MATCHED THEN UPDATE SET qty = 100 / n.qty",
    MERGE
    + "WHEN MATCHED AND n.qty = 0 THEN DELETE WHEN MATCHED THEN UPDATE SET name = note "
    + "WHEN NOT MATCHED AND n.id IS NULL THEN DO NOTHING WHEN NOT MATCHED THEN INSERT VALUES (n.id, note, n.qty)",
    MERGE + "AND n.qty > 0 WHEN MATCHED THEN DELETE WHEN NOT MATCHED AND n.id < 5 THEN INSERT VALUES (n.id * 100)",
    MERGE + "WHEN MATCHED THEN DELETE WHEN MATCHED AND n.qty = 0 THEN DELETE",
    "MERGE INTO stock USING twice t ON t.id = stock.id WHEN MATCHED THEN UPDATE SET qty = t.qty",
    "MERGE INTO stock USING twice t ON t.id = stock.id WHEN NOT MATCHED THEN INSERT (id, qty) VALUES (t.id, t.qty)",
    "MERGE INTO stock USING (VALUES (4, 'x'), (5, 'y')) AS v (id, name) ON v.id = stock.id "
    + "WHEN MATCHED THEN UPDATE SET name = v.name WHEN NOT MATCHED THEN INSERT VALUES (v.id, v.name)",
    "MERGE INTO stock USING (SELECT 6 AS id) v ON v.id = stock.id WHEN NOT MATCHED THEN INSERT VALUES (v.id)",
    "MERGE INTO stock USING (SELECT 6 AS id) v ON false WHEN NOT MATCHED THEN INSERT VALUES (v.id)",
]
MODES = {
    "copy-on-write": "",
    "merge-on-read": "PARTITIONED BY (bucket(2, id)) WITH ('format-version' = '3', "
    + ", ".join(f"'write.{command}.mode' = 'merge-on-read'" for command in ("delete", "update", "merge"))
    + ")",
}


def in_new_schema(connection, properties=""):
    schema = f"w{uuid.uuid4().hex}"
    connection.execute(f"CREATE SCHEMA {schema}; SET search_path = {schema}")
    connection.execute(SETUP.format(properties=properties))
    return connection


def outcome(connection, sql, parameters=None):
    """The command tag and the tables after `sql`, or its SQLSTATE. It is then rolled back."""
    try:
        with connection.transaction(force_rollback=True):
            tag = connection.execute(sql, parameters).statusmessage
            return tag, [
                connection.execute(f"SELECT * FROM {t} ORDER BY 1, 2, 3").fetchall() for t in ("stock", "news")
            ]
    except psycopg.Error as error:
        return error.sqlstate


@pytest.fixture(scope="module")
def postgres(postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        yield in_new_schema(connection)


@pytest.fixture(scope="module", params=MODES)
def ours(server, request):
    with server.postgres() as connection:
        yield in_new_schema(connection, MODES[request.param])


@pytest.mark.parametrize("sql", STATEMENTS)
def test_a_write_does_what_it_does_in_postgresql(ours, postgres, engine, sql):
    ours.execute(f"SET icepilot.engine = {engine}")
    assert outcome(ours, sql) == outcome(postgres, sql)


@pytest.mark.parametrize(
    ("sql", "parameters"),
    [
        ("INSERT INTO stock VALUES (%s, %s, %s, %s, %s)", [5, "o'k", 2**40, Decimal("1.239"), dt.date(2024, 5, 6)]),
        ("INSERT INTO stock VALUES (%s, %s, %s, %s, %s)", ["5", None, "6", "1.239", "2024-05-06"]),
        ("INSERT INTO stock (id, seen) SELECT %s, %s", [5, "2024-05-06"]),
        ("UPDATE stock SET price = %s WHERE name = %s", [0.126, "nut"]),
        ("DELETE FROM stock WHERE id = ANY(%s)", [[1, 3]]),
    ],
)
def test_parameters_take_their_columns_types(ours, postgres, sql, parameters):
    assert outcome(ours, sql, parameters) == outcome(postgres, sql, parameters)


def test_merge_reaches_rows_that_the_source_lacks(ours):
    clauses = (
        "WHEN NOT MATCHED BY SOURCE AND qty IS NULL THEN DELETE WHEN NOT MATCHED BY SOURCE THEN UPDATE SET qty = -1"
    )
    tag, (stock, _) = outcome(ours, f"{MERGE} {clauses} WHEN NOT MATCHED AND id > 0 THEN INSERT VALUES (id)")
    assert (tag, [(row[0], row[2]) for row in stock]) == ("MERGE 3", [(1, 10), (2, 0), (4, -1), (9, None)])


@pytest.mark.parametrize(
    "sql",
    [
        "INSERT INTO stock VALUES (5) RETURNING id",
        "INSERT INTO stock VALUES (5) ON CONFLICT DO NOTHING",
        "EXPLAIN ANALYZE DELETE FROM stock",
        "WITH gone AS (DELETE FROM stock RETURNING id) SELECT * FROM gone",
        "COPY stock FROM '/etc/hostname'",
    ],
)
def test_what_is_not_supported_is_refused(ours, sql):
    assert outcome(ours, sql) == "0A000"


def test_explain_plans_a_write_and_runs_nothing(ours):
    lines = [line for (line,) in ours.execute("EXPLAIN DELETE FROM stock WHERE id = 4")]
    assert any("stock: 1 of" in line for line in lines)
    assert ours.execute("SELECT count(*) FROM stock").fetchone() == (4,)
