"""`pg_catalog` and `information_schema`, beside a real PostgreSQL's, and through the clients that reflect them."""

import datetime as dt
from decimal import Decimal
from pathlib import Path

import adbc_driver_postgresql.dbapi as adbc
import pandas as pd
import psycopg
import pyarrow as pa
import pytest
import sqlalchemy as sa

from .harness.lake import Lake, catalog_config
from .harness.relay import forward, relay
from .harness.rest import is_load
from .harness.server import Login, serve
from .harness.services import new_database

CONFIG = """
[groups.agents.guards]
read_only = true

[groups.agents.guards.mask]
"lake.store.people.mail" = "null"

[users]
root = { password = "secret", admin = true }
ana = { password = "secret", group = "agents" }
"""
ROOT, ANA = Login("root", "secret"), Login("ana", "secret")
COLUMNS = """(
    id bigint NOT NULL, n integer DEFAULT 7, price numeric(10, 2), ratio double precision, small real, ok boolean,
    name text DEFAULT 'it''s', raw bytea, token uuid, day date, clock time, seen timestamp, sent timestamptz,
    tags text[])"""
# The real server is newer than the one that icepilot claims to be.
DROPPED_SINCE_15 = {"attcacheoff", "colliculocale", "daticulocale"}
RETYPED_SINCE_15 = {"attstattarget", "attndims", "attinhcount", "coninhcount", "stxstattarget"}
ADDED_SINCE_15 = {
    "pg_auth_members": "oid inherit_option set_option",
    "pg_class": "relallfrozen",
    "pg_collation": "colllocale collicurules",
    "pg_constraint": "conenforced conperiod",
    "pg_database": "dathasloginevt datlocale daticurules",
    "pg_publication": "pubgencols",
    "pg_stat_user_indexes": "last_idx_scan",
    "pg_stats": "range_length_histogram range_empty_frac range_bounds_histogram",
} | dict.fromkeys(
    ["pg_stat_all_tables", "pg_stat_user_tables"],
    "last_seq_scan last_idx_scan n_tup_newpage_upd total_vacuum_time total_autovacuum_time total_analyze_time "
    "total_autoanalyze_time",
)
# `pg_node_tree`, `varchar` and `pg_lsn` are text here, `xid` is an oid, and `aclitem[]` and `anyarray` are text[].
STAND_INS = {194: 25, 1043: 25, 3220: 25, 28: 26, 1034: 1009, 2277: 1009}
# A result's column of a `reg` type or a vector is reported as text.
STAND_INS |= dict.fromkeys([22, 24, 30, 2205, 2206], 25)


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    return Lake(tmp_path_factory.mktemp("listed"))


@pytest.fixture(scope="module")
def server(lake, tmp_path_factory):
    """With a long `refresh`, so that only what the server does itself can show."""
    other = Lake(tmp_path_factory.mktemp("other"), "other")
    other.create("far.away", pa.schema([("n", pa.int32())]))
    config = lake.config(refresh="1h") + other.config() + CONFIG
    with serve(tmp_path_factory.mktemp("server"), config) as server, server.client(login=ROOT) as client:
        client.rows(f"""
            CREATE SCHEMA store;
            CREATE TABLE store.items {COLUMNS} COMMENT 'For sale' WITH (format_version = 3);
            ALTER TABLE store.items ALTER COLUMN price COMMENT 'In euros';
            INSERT INTO store.items (id, price, day) VALUES (1, 2.5, '2024-02-29'), (2, NULL, NULL), (3, 4, NULL);
            CREATE TABLE store.people (id int NOT NULL, mail text NOT NULL DEFAULT 'boss@x') WITH (format_version = 3);
            INSERT INTO store.people VALUES (1, 'ann@x');
            ALTER TABLE store.people RENAME COLUMN mail TO email;
            CREATE VIEW store.cheap AS SELECT id, price FROM store.items WHERE price < 3""")
        yield server


@pytest.fixture
def client(server):
    with server.client(login=ROOT, cached=True) as client:
        yield client


@pytest.fixture(scope="module")
def real(postgres_url):
    """A real PostgreSQL with the same `store.items`."""
    url = new_database(postgres_url)
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"""
            CREATE SCHEMA store;
            CREATE TABLE store.items {COLUMNS};
            COMMENT ON TABLE store.items IS 'For sale';
            COMMENT ON COLUMN store.items.price IS 'In euros'""")
        yield connection, url


def test_every_relation_has_the_columns_that_postgres_has(client, real):
    def columns(connection, name):
        return [(column.name, column.type_code) for column in connection.execute(f"SELECT * FROM {name}").description]

    own = "table_schema IN ('pg_catalog', 'information_schema')"
    relations = client.rows(f"SELECT table_schema, table_name FROM information_schema.tables WHERE {own}")
    assert len(relations) == 85
    listed = client.rows("""
        SELECT relname, attname, atttypid FROM pg_attribute JOIN pg_class ON oid = attrelid
        WHERE attrelid < 16000 ORDER BY attnum""")
    for schema, table in relations:
        ours = columns(client.connection, f"{schema}.{table}")
        assert ours == [(name, STAND_INS.get(ty, ty)) for relation, name, ty in listed if relation == table]
        newer = ADDED_SINCE_15.get(table, "").split()
        theirs = [
            (name, STAND_INS.get(ty, ty)) for name, ty in columns(real[0], f"{schema}.{table}") if name not in newer
        ]
        ours = [column for column in ours if column[0] not in DROPPED_SINCE_15]
        assert {name for name, _ in ours} == {name for name, _ in theirs}, table
        assert {name for name, _ in set(ours) ^ set(theirs)} <= RETYPED_SINCE_15, table


@pytest.mark.parametrize(
    "sql",
    [
        """SELECT oid, typname, typlen, typbyval, typtype, typcategory, typispreferred, typelem, typarray, typinput,
                  typoutput, typreceive, typsend, typalign, typstorage, typcollation FROM pg_type""",
        "SELECT oid, proname, pronargs, prorettype, proargtypes FROM pg_proc",
        "SELECT oid, relname, relnamespace, relkind FROM pg_class WHERE oid < 10000",
    ],
)
def test_built_in_rows_are_those_of_postgres(client, real, sql):
    ours = client.rows(sql)
    assert len(ours) > 40
    assert set(ours) <= set(real[0].execute(sql).fetchall())


@pytest.mark.parametrize(
    "sql",
    [
        """SELECT attname, atttypid, attlen, attnum, attndims, atttypmod, attbyval, attalign, attstorage, attnotnull,
                  atthasdef, attidentity, attgenerated, attisdropped, attcollation
           FROM pg_attribute WHERE attrelid = 'store.items'::regclass AND attnum > 0 ORDER BY attnum""",
        """SELECT column_name, ordinal_position, column_default, is_nullable, data_type, character_maximum_length,
                  character_octet_length, numeric_precision, numeric_precision_radix, numeric_scale, datetime_precision,
                  udt_schema, udt_name, dtd_identifier, is_identity, is_generated, is_updatable
           FROM INFORMATION_SCHEMA.COLUMNS WHERE TABLE_NAME = 'items' ORDER BY 2""",
        "SELECT objsubid, description, classoid FROM pg_description WHERE objoid = 'store.items'::regclass ORDER BY 1",
        "SELECT adnum, pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE adrelid = 'store.items'::regclass ORDER BY 1",
        "SELECT table_type, is_insertable_into FROM information_schema.tables WHERE table_name = 'items'",
        "SELECT character_set_name FROM information_schema.character_sets",
        "SELECT p.proname FROM pg_type t JOIN pg_proc p ON p.oid = t.typreceive WHERE t.oid = 25",
        "SELECT setting FROM pg_settings WHERE name = 'max_index_keys'",
    ],
)
def test_a_table_is_described_as_postgres_describes_it(client, real, sql):
    assert client.rows(sql) == real[0].execute(sql).fetchall() != []


@pytest.mark.parametrize(
    ("table", "columns", "target"),
    [
        ("pg_class", "relnamespace", "pg_namespace"),
        ("pg_class", "relowner", "pg_roles"),
        ("pg_class", "relam", "pg_am"),
        ("pg_attribute", "attrelid", "pg_class"),
        ("pg_attribute", "atttypid", "pg_type"),
        ("pg_attribute", "attcollation", "pg_collation"),
        ("pg_type", "typelem typarray", "pg_type"),
        ("pg_type", "typinput typoutput typreceive typsend", "pg_proc"),
        ("pg_proc", "prorettype", "pg_type"),
        ("pg_proc", "prolang", "pg_language"),
        ("pg_description", "objoid classoid", "pg_class"),
        ("pg_database", "dattablespace", "pg_tablespace"),
    ],
)
def test_every_oid_leads_to_one_row(client, table, columns, target):
    oids = [oid for (oid,) in client.rows(f"SELECT oid FROM {target}")]
    assert len(oids) == len(set(oids))
    for column in columns.split():
        used = {oid for (oid,) in client.rows(f"SELECT {column}::oid FROM {table}")} - {0}
        assert used
        assert used <= set(oids)


def test_oids_follow_from_names_and_two_names_never_share_one(tmp_path):
    lake, listing = Lake(tmp_path), "SELECT relname, oid FROM pg_class WHERE relname LIKE 't__%' AND oid > 16384"
    # These two have one hash.
    for name in ("t965800", "t186968"):
        lake.create(f"twins.{name}", pa.schema([(name, pa.int32())]))
    with serve(tmp_path, lake.config()) as server, server.client() as client:
        assert sorted(client.rows(listing)) == [("t186968", 834810454), ("t965800", 834810455)]
        assert client.value("SELECT attname FROM pg_attribute WHERE attrelid = 'twins.t965800'::regclass") == "t965800"


def test_changes_show_at_once(client, server):
    listing = (
        "SELECT table_name, column_name FROM information_schema.columns WHERE table_schema = 'fresh' ORDER BY 1, 2"
    )
    exists = "SELECT to_regclass('fresh.a') IS NOT NULL"
    with server.client(login=ROOT, cached=True) as other:
        for change, expected in [
            ("CREATE SCHEMA fresh", []),
            ("CREATE TABLE fresh.a (x int)", [("a", "x")]),
            ("ALTER TABLE fresh.a ADD COLUMN y int", [("a", "x"), ("a", "y")]),
            ("ALTER TABLE fresh.a RENAME TO b", [("b", "x"), ("b", "y")]),
            ("DROP SCHEMA fresh CASCADE", []),
        ]:
            client.rows(change)
            assert other.rows(listing) == expected
            assert other.value(exists) == (("a", "x") in expected)
        assert other.rows("SELECT 1 FROM pg_namespace WHERE nspname = 'fresh'") == []


def test_a_transaction_sees_the_tables_that_it_has_created(client, server):
    listing = "SELECT column_name FROM information_schema.columns WHERE table_name = 'draft'"
    client.rows("BEGIN; CREATE TABLE store.draft (x int)")
    with server.client(login=ROOT) as other:
        assert (client.rows(listing), other.rows(listing)) == ([("x",)], [])
    client.rows("ROLLBACK")
    assert client.rows(listing) == []


def test_statistics_settings_catalogs_and_the_system_schema(client):
    assert client.value("SELECT reltuples FROM pg_class WHERE relname = 'items'") == 3
    assert client.value("SELECT n_live_tup FROM pg_stat_user_tables WHERE relname = 'items'") == 3
    client.rows("SET application_name = 'dashboard'")
    assert client.value("SELECT setting FROM pg_settings WHERE name = 'application_name'") == "dashboard"
    assert client.rows("SELECT datname FROM pg_database ORDER BY 1") == [("lake",), ("other",)]
    elsewhere = "SELECT table_catalog, table_name FROM other.information_schema.tables WHERE table_schema = 'far'"
    assert client.rows(elsewhere) == [("other", "away")]
    client.refusal("SELECT * FROM absent.information_schema.tables", "42P01")
    listed = (
        "SELECT column_name FROM information_schema.columns WHERE table_schema = 'icepilot' AND table_name = 'engines'"
    )
    assert [name for (name,) in client.rows(f"{listed} ORDER BY ordinal_position")] == list(
        client.records("SELECT * FROM icepilot.engines")[0]
    )


def test_pg_catalog_comes_first_unless_the_path_places_it(client):
    client.rows("CREATE SCHEMA shadow; CREATE TABLE shadow.pg_am AS SELECT 'mine' AS amname")
    client.rows("SET search_path = shadow")
    assert client.value("SELECT amname FROM pg_am") == "heap"
    for write in ("DROP TABLE pg_am", "DELETE FROM pg_am", "CREATE TABLE pg_catalog.t (n int)"):
        client.refusal(write, "42501")
    client.rows("SET search_path = shadow, pg_catalog")
    assert client.value("SELECT amname FROM pg_am") == "mine"
    client.rows("DROP SCHEMA shadow CASCADE")


def test_guards_bear_on_what_is_listed(server):
    columns = """SELECT column_name, is_nullable, column_default, is_updatable FROM information_schema.columns
                 WHERE table_name = 'people' ORDER BY ordinal_position"""
    rows = "SELECT relname, reltuples FROM pg_class WHERE relname IN ('items', 'people') ORDER BY 1"
    with server.client(login=ROOT, cached=True) as root, server.client(login=ANA, cached=True) as ana:
        assert root.rows(columns) == [("id", "NO", None, "YES"), ("email", "NO", "'boss@x'::text", "YES")]
        assert ana.rows(columns) == [("id", "NO", None, "NO"), ("email", "YES", None, "NO")]
        assert (root.rows(rows), ana.rows(rows)) == ([("items", 3), ("people", 1)], [("items", 3), ("people", -1)])
        assert ana.rows("SELECT rolname FROM pg_roles ORDER BY 1") == [("ana",), ("icepilot",)]
        assert ana.rows("SELECT DISTINCT privilege_type FROM information_schema.table_privileges") == [("SELECT",)]


def test_a_broken_table_is_listed_without_columns_and_no_manifest_is_read(tmp_path):
    lake = Lake(tmp_path)
    broken, gutted = (lake.write(f"s.{name}", pa.table({"n": [1, 2]})) for name in ("broken", "gutted"))
    Path(broken.metadata_location.removeprefix("file://")).write_text("{")
    Path(gutted.current_snapshot().manifest_list.removeprefix("file://")).unlink()
    with serve(tmp_path, lake.config()) as server, server.client() as client:
        listing = "SELECT relname, relnatts, reltuples FROM pg_class WHERE relnamespace = 's'::regnamespace ORDER BY 1"
        assert client.rows(listing) == [("broken", 0, -1), ("gutted", 1, 2)]


def test_a_rest_catalog_is_asked_for_each_table_once_and_only_when_columns_are_wanted(tmp_path):
    lake, requests = Lake(tmp_path), []
    for name in "abc":
        lake.create(f"s.{name}", pa.schema([("n", pa.int32())]))

    def note(request, upstream):
        requests.append(request)
        return upstream(request)

    (tmp_path / "front").mkdir()
    with (
        serve(tmp_path, lake.config()) as origin,
        relay(forward(f"http://127.0.0.1:{origin.ports['http']}/iceberg"), note) as front,
        serve(
            tmp_path / "front", catalog_config("lake", {"type": "rest", "uri": front.url, "refresh": "1ms"})
        ) as server,
    ):
        with server.client() as client:
            assert client.value("SELECT count(*) FROM pg_class WHERE relnamespace = 's'::regnamespace") == 3
            assert client.value("SELECT count(*) FROM information_schema.tables WHERE table_schema = 's'") == 3
        loaded_for_names = sum(map(is_load, requests))
        for _ in range(5):
            with server.client() as client:
                assert client.value("SELECT count(*) FROM pg_attribute WHERE attname = 'n'") == 3
                client.rows("SELECT * FROM pg_type")
        assert (loaded_for_names, sum(map(is_load, requests))) == (0, 3)


@pytest.mark.parametrize("driver", ["psycopg2", "psycopg"])
def test_sqlalchemy_reflects_what_it_does_from_postgres(server, real, driver):
    def inspector(url):
        return sa.inspect(sa.create_engine(url.replace("postgresql:", f"postgresql+{driver}:"), poolclass=sa.NullPool))

    def reflected(inspector):
        columns = [column | {"type": repr(column["type"])} for column in inspector.get_columns("items", "store")]
        kinds = ("pk_constraint", "foreign_keys", "indexes", "unique_constraints", "check_constraints", "table_comment")
        return [columns, *(getattr(inspector, f"get_{kind}")("items", "store") for kind in kinds)]

    ours = inspector(server.dsn(ROOT))
    assert reflected(ours) == reflected(inspector(real[1]))
    assert {"public", "store", "icepilot"} <= set(ours.get_schema_names())
    assert sorted(ours.get_table_names("store")) == ["items", "people"]
    assert ours.get_view_names("store") == ["cheap"]
    assert "price < 3" in ours.get_view_definition("cheap", "store")
    assert (ours.has_table("items", "store"), ours.has_table("items"), ours.get_sequence_names()) == (True, False, [])
    everything = sa.MetaData()
    everything.reflect(ours.bind, schema="store", views=True)
    cheap = everything.tables["store.cheap"]
    with ours.bind.connect() as connection:
        assert connection.execute(sa.select(cheap)).all() == [(1, Decimal("2.50"))]


@pytest.mark.parametrize("driver", ["psycopg2", "psycopg"])
def test_pandas_reads_and_writes_tables(server, client, driver):
    engine = sa.create_engine(server.dsn(ROOT).replace("postgresql:", f"postgresql+{driver}:"), poolclass=sa.NullPool)
    items = pd.read_sql_table("items", engine, schema="store", columns=["id", "price", "day"]).sort_values("id")
    assert items.iloc[0].tolist() == [1, 2.5, pd.Timestamp("2024-02-29")]
    frame = pd.DataFrame({"n": [1, 2], "name": ["a", "b"], "x": [0.5, 1.5]})
    frame.to_sql("frame", engine, index=False)
    frame.to_sql("frame", engine, index=False, if_exists="append")
    assert pd.read_sql("SELECT DISTINCT * FROM frame ORDER BY n", engine).equals(frame)
    assert client.value("SELECT count(*) FROM frame") == 4
    client.rows("DROP TABLE frame")


def test_adbc_browses_and_queries(server, real):
    def browsed(connection):
        objects = connection.adbc_get_objects(db_schema_filter="store", table_name_filter="items").read_all()
        schemas = [schema for catalog in objects.to_pylist() for schema in catalog["catalog_db_schemas"] or []]
        # The driver asks for them in no order.
        schemas[0]["db_schema_tables"][0]["table_columns"].sort(key=lambda column: column["ordinal_position"])
        return schemas, connection.adbc_get_table_schema("items", db_schema_filter="store")

    with adbc.connect(server.dsn(ANA)) as ours, adbc.connect(real[1]) as theirs, ours.cursor() as cursor:
        assert browsed(ours) == browsed(theirs)
        assert len(browsed(ours)[0][0]["db_schema_tables"][0]["table_columns"]) == 14
        cursor.execute("SELECT id, price, day, name, tags FROM store.items WHERE id = 1")
        assert cursor.fetchall() == [(1, "2.50", dt.date(2024, 2, 29), "it's", None)]
        cursor.execute("SELECT email FROM store.people WHERE id = $1", (1,))
        assert cursor.fetchall() == [(None,)]
