"""`CREATE`, `ALTER` and `DROP`, as PyIceberg then sees the table."""

import datetime as dt
import uuid
from decimal import Decimal

import pytest

V3 = "WITH ('format-version' = '3')"


@pytest.fixture
def schema(client):
    name = f"d{uuid.uuid4().hex}"
    client.rows(f"CREATE SCHEMA {name}; SET search_path = {name}")
    return name


@pytest.fixture
def load(lake, schema):
    return lambda table="t": lake.catalog.load_table((schema, table))


def columns(table):
    return [(field.name, str(field.field_type), field.required) for field in table.schema().fields]


def partitioning(table):
    return [(field.name, str(field.transform)) for field in table.spec().fields]


@pytest.mark.parametrize(
    "clauses",
    [
        "USING iceberg PARTITIONED BY (days(at), bucket(8, id)) SORTED BY (name DESC, id) TBLPROPERTIES ('a.b' = 'c')",
        "WITH (partitioning = ARRAY['day(at)', 'bucket(id, 8)'], sorted_by = ARRAY['name DESC', 'id'], a.b = c)",
    ],
)
def test_a_table_is_created_as_defined(client, load, clauses):
    client.rows(f"CREATE TABLE t (id bigint NOT NULL, name varchar(5) COMMENT 'who', at timestamptz) {clauses}")
    table = load()
    assert columns(table) == [("id", "long", True), ("name", "string", False), ("at", "timestamptz", False)]
    assert partitioning(table) == [("at_day", "day"), ("id_bucket_8", "bucket[8]")]
    assert [str(field) for field in table.sort_order().fields] == ["2 DESC NULLS LAST", "1 ASC NULLS FIRST"]
    assert (table.properties["a.b"], table.format_version, table.schema().fields[1].doc) == ("c", 2, "who")
    assert table.snapshots() == []


def test_create_table_as_is_one_commit(client, load):
    select = "SELECT n, n % 2 = 0, n::smallint AS small FROM demo.nums"
    cursor = client.connection.execute(f"CREATE TABLE t (id, even) PARTITIONED BY (even) AS {select}")
    assert cursor.statusmessage == "SELECT 500"
    assert columns(load()) == [("id", "int", False), ("even", "boolean", False), ("small", "int", False)]
    assert (len(load().snapshots()), len(load().scan(row_filter="even = true").to_arrow())) == (1, 250)
    client.rows(f"CREATE TABLE IF NOT EXISTS t AS SELECT 1; CREATE TABLE empty (id, even) AS {select} WITH NO DATA")
    assert client.rows("SELECT (SELECT count(*) FROM t), (SELECT count(id) FROM empty)") == [(500, 0)]


def test_a_failed_create_table_as_leaves_no_table(client, lake, schema):
    client.refusal("CREATE TABLE t AS SELECT 1 / (n - 400) AS x FROM demo.nums", "22012")
    assert lake.catalog.list_tables(schema) == []


def test_a_table_without_a_schema_goes_to_public(client):
    name = f"t{uuid.uuid4().hex}"
    client.rows(f"CREATE TABLE {name} AS SELECT 1 AS n")
    assert client.rows(f"SELECT n FROM public.{name}") == [(1,)]


def test_columns_evolve_by_field_id(client, load, engine):
    client.rows("CREATE TABLE t (a int NOT NULL, b text, x real, d numeric(4,1), s struct<p int, q text>)")
    client.rows("INSERT INTO t VALUES (1, 's', 1.5, 2.5, ROW(7, 'q'))")
    client.rows("ALTER TABLE t RENAME a TO c, DROP COLUMN b, ADD b text, ALTER c TYPE bigint, ALTER c DROP NOT NULL")
    client.rows("ALTER TABLE t ALTER x TYPE double precision, ALTER COLUMN d SET DATA TYPE numeric(20,1)")
    client.rows("ALTER TABLE t RENAME s.p TO r, DROP s.q, ADD s.q text, ALTER s.r TYPE bigint")
    client.rows("ALTER TABLE t ADD COLUMN IF NOT EXISTS b int, DROP COLUMN IF EXISTS nope")
    client.rows("INSERT INTO t (b, d) VALUES ('new', 123456.7)")
    expected = [(1, 1.5, Decimal("2.5"), {"r": 7, "q": None}, None), (None, None, Decimal("123456.7"), None, "new")]
    client.pin(engine)
    assert client.rows("SELECT * FROM t ORDER BY c") == expected
    assert [tuple(row.values()) for row in load().scan().to_arrow().sort_by("c").to_pylist()] == expected


def test_defaults_fill_old_rows_and_new_ones(client, schema, engine):
    client.rows(f"CREATE TABLE t (id int, day date DEFAULT '2024-01-02' NOT NULL) {V3}; INSERT INTO t VALUES (1)")
    client.rows("ALTER TABLE t ADD n int NOT NULL DEFAULT -7; INSERT INTO t VALUES (2)")
    client.rows("ALTER TABLE t ALTER n SET DEFAULT 8, ALTER n TYPE bigint, ALTER day TYPE timestamp")
    client.rows("INSERT INTO t VALUES (3)")
    client.pin(engine)
    midnight = dt.datetime(2024, 1, 2)
    assert client.rows("SELECT * FROM t ORDER BY id") == [(1, midnight, -7), (2, midnight, -7), (3, midnight, 8)]


@pytest.mark.parametrize(
    ("version", "expected"),
    [(1, [("k_1000", "void"), ("at_month_1001", "void"), ("at_day", "day")]), (2, [("at_day", "day")])],
)
def test_partitioning_evolves(client, load, version, expected):
    client.rows(f"CREATE TABLE t (k text, at date) PARTITIONED BY (k) WITH (format_version = {version})")
    for change in [
        "ADD PARTITION FIELD month(at)",
        "DROP PARTITION FIELD k",
        "REPLACE PARTITION FIELD at_month WITH day(at)",
    ]:
        client.rows(f"INSERT INTO t VALUES ('k', '2024-03-04'); ALTER TABLE t {change}")
    assert partitioning(load()) == expected
    client.rows("ALTER TABLE t ADD PARTITION FIELD k; ALTER TABLE t DROP PARTITION FIELD k")
    client.rows("ALTER TABLE t ADD PARTITION FIELD k; INSERT INTO t VALUES ('k', '2024-03-04')")
    assert client.value("SELECT count(*) FROM t WHERE k = 'k' AND at = '2024-03-04'") == 4
    assert len(load().scan(row_filter="k = 'k' AND at = '2024-03-04'").to_arrow()) == 4


def test_properties_and_order_change(client, load):
    client.rows("CREATE TABLE t (a int, b int) WITH (x = 1, y = 2, 'write.metadata.metrics.column.a' = 'none')")
    client.rows("ALTER TABLE t SET ('format-version' = '3', z = 3), RESET (x), WRITE ORDERED BY (b), RENAME a TO c")
    assert load().properties == {"y": "2", "z": "3", "write.metadata.metrics.column.c": "none"}
    assert (load().format_version, [field.source_id for field in load().sort_order().fields]) == (3, [2])
    client.rows("ALTER TABLE t WRITE UNORDERED")
    assert load().sort_order().is_unsorted


def test_tables_are_renamed_and_dropped(client, lake, schema):
    client.rows(f"CREATE SCHEMA {schema}b; CREATE TABLE t AS SELECT 1 AS n; CREATE TABLE u (n int)")
    client.rows(f"ALTER TABLE t RENAME TO v; ALTER TABLE v SET SCHEMA {schema}b")
    assert client.rows(f"SELECT n FROM {schema}b.v") == [(1,)]
    client.refusal(f"DROP SCHEMA {schema}b", "2BP01")
    client.refusal("DROP TABLE u, t", "42P01")
    client.rows(f'CREATE SCHEMA "{schema}.inner"')
    client.refusal(f"DROP SCHEMA {schema} CASCADE", "2BP01")
    client.rows(f'DROP SCHEMA "{schema}.inner"')
    assert lake.catalog.list_tables(schema) == [(schema, "u")]
    client.rows(f"DROP TABLE IF EXISTS u, {schema}.u, t; DROP SCHEMA {schema}; DROP SCHEMA {schema}b CASCADE")
    client.rows(f"DROP SCHEMA IF EXISTS {schema}; ALTER TABLE IF EXISTS t ADD x int")
    assert not [name for (name,) in lake.catalog.list_namespaces() if name.startswith(schema)]


def test_bad_definitions_are_refused_by_cause_and_change_nothing(client, lake, load, schema):
    client.rows("CREATE TABLE t (id bigint, k text, d date, l int[]) PARTITIONED BY (k) SORTED BY (d)")
    before = load().metadata_location
    for sql, sqlstate, cause in [
        (f"CREATE SCHEMA {schema}", "42P06", "already exists"),
        ("CREATE SCHEMA icepilot", "42501", "system"),
        ("CREATE TABLE t (a int)", "42P07", "already exists"),
        ("CREATE TABLE nowhere.u (a int)", "3F000", "nowhere"),
        ('CREATE TABLE "../u" (a int)', "22023", "name"),
        ("CREATE TABLE u (a int, a text)", "42701", '"a"'),
        ("CREATE TABLE u (_pos int)", "22023", "reserved"),
        ("CREATE TABLE u (a interval)", "22023", '"a"'),
        ("CREATE TABLE u (a int PRIMARY KEY)", "0A000", "PRIMARY KEY"),
        ("CREATE TABLE u (a int, UNIQUE (a))", "0A000", "UNIQUE"),
        ("CREATE TABLE u (a int DEFAULT 1)", "22023", "format-version"),
        (f"CREATE TABLE u (a timestamptz DEFAULT now()) {V3}", "0A000", "not a constant"),
        ("CREATE TABLE u (a int) PARTITIONED BY (b)", "42703", '"b"'),
        ("CREATE TABLE u (a int) PARTITIONED BY (day(a))", "22023", "day"),
        ("CREATE TABLE u (a int) PARTITIONED BY (bucket(0, a))", "22023", "bucket"),
        ("CREATE TABLE u (a int) WITH ('write.delete.mode' = 'fast')", "22023", "copy-on-write"),
        ("CREATE TABLE u AS SELECT time '24:00' AS a", "22023", "24:00"),
        ("ALTER TABLE t ADD x int, ADD id int", "42701", '"id"'),
        ("ALTER TABLE t ADD x int NOT NULL", "22023", "default"),
        ("ALTER TABLE t RENAME id TO k", "42701", '"k"'),
        ("ALTER TABLE t DROP k", "2BP01", "partitioning"),
        ("ALTER TABLE t DROP d", "2BP01", "sort order"),
        ("ALTER TABLE t DROP nope", "42703", "nope"),
        ("ALTER TABLE t ALTER id TYPE int", "22023", "widens"),
        ("ALTER TABLE t ALTER d TYPE timestamp", "22023", "version 3"),
        ("ALTER TABLE t ALTER id SET NOT NULL", "0A000", "NOT NULL"),
        ("ALTER TABLE t ADD PARTITION FIELD k", "22023", "already"),
        ("ALTER TABLE t ADD PARTITION FIELD l.element", "22023", "l.element"),
        ("ALTER TABLE t DROP PARTITION FIELD day(d)", "22023", "not partitioned"),
        ("ALTER TABLE t SET ('format-version' = '1')", "22023", "lowered"),
        ("INSERT INTO icepilot.queries VALUES (1)", "42501", "system"),
    ]:
        assert cause in client.refusal(sql, sqlstate), sql
    assert (load().metadata_location, lake.catalog.list_tables(schema)) == (before, [(schema, "t")])
