"""Flight SQL's metadata commands and session options."""

import json

import pyarrow as pa
import pytest
from adbc_driver_manager import dbapi as adbc

from .flight_sql import calling, command
from .harness.clients import Client
from .harness.lake import Lake
from .harness.server import serve

OPTION = "adbc.flight.sql.session.option."
ODD = "o'd\"d"
TABLES = """
CREATE SCHEMA shop;
CREATE TABLE shop.orders (id bigint NOT NULL, total numeric(12,2), at timestamptz, key uuid);
CREATE TABLE shop.order_lines (size STRUCT<w int, h int> NOT NULL, labels MAP<text, text>, tags text[]);
CREATE VIEW shop.large AS SELECT id FROM shop.orders WHERE total > 100;
CREATE SCHEMA "o'd""d";
CREATE TABLE "o'd""d"."o'd""d" ("o'd""d" int[]);
CREATE SCHEMA other.far;
CREATE TABLE other.far.away AS SELECT 7 AS n, ARRAY[1] AS list;
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("flight-metadata")
    with serve(folder, Lake(folder).config() + Lake(folder, "other").config()) as server:
        with server.postgres() as connection:
            connection.execute(TABLES)
        yield server


@pytest.fixture
def caller(server):
    with calling(server) as caller:
        yield caller


@pytest.fixture
def connection(server):
    with server.flight() as connection:
        yield connection


def test_catalogs_and_schemas(caller):
    assert caller.rows("GetCatalogs") == [("lake",), ("other",)]
    assert {("lake", "shop"), ("lake", ODD), ("other", "far")} <= set(caller.rows("GetDbSchemas"))
    assert caller.rows("GetDbSchemas", None, "f_r%") == [("other", "far")]
    assert caller.rows("GetDbSchemas", "lake", ODD) == [("lake", ODD)]
    assert caller.rows("GetDbSchemas", "") == caller.rows("GetDbSchemas", "lak%") == []


@pytest.mark.parametrize(
    ("filters", "names"),
    [
        ((None, None, None, ["TABLE"]), [ODD, "order_lines", "orders", "away"]),
        (("lake", "shop"), ["large", "order_lines", "orders"]),
        ((None, "shop", None, ["VIEW", "INDEX"]), ["large"]),
        ((None, None, "order_%"), ["order_lines", "orders"]),
        ((None, None, r"order\_%"), ["order_lines"]),
        ((None, ODD, ODD), [ODD]),
        (("lake", None, "pg_class", ["SYSTEM TABLE"]), ["pg_class"]),
        ((None, ""), []),
        ((None, "' OR true --"), []),
    ],
)
def test_tables_are_filtered_and_sorted(caller, filters, names):
    assert [row[2] for row in caller.rows("GetTables", *filters)] == names


def test_a_table_s_schema_comes_only_if_asked_for(caller):
    assert caller.rows("GetTables", None, None, "orders") == [("lake", "shop", "orders", "TABLE")]
    [(*_, encoded)] = rows = caller.rows("GetTables", None, None, "orders", None, True)
    schema = pa.ipc.read_schema(pa.py_buffer(encoded))
    assert len(rows[0]) == 5
    assert [field.nullable for field in schema] == [False, True, True, True]
    facts = {key.decode().rpartition(":")[2]: value.decode() for key, value in schema.field("total").metadata.items()}
    assert facts.items() >= {"TABLE_NAME": "orders", "TYPE_NAME": "numeric", "PRECISION": "12", "SCALE": "2"}.items()


def test_every_table_has_the_types_that_a_query_gives(caller):
    caller.update("CREATE TEMP TABLE scratch (list int[])")
    tables = caller.rows("GetTables", None, None, None, None, True)
    assert {(kind,) for _, _, _, kind, _ in tables} == set(caller.rows("GetTableTypes"))
    for *names, _, encoded in tables:
        name = ".".join('"' + part.replace('"', '""') + '"' for part in names)
        queried = caller.client.get_schema(command("StatementQuery", f"SELECT * FROM {name}"), caller.options).schema
        listed = pa.ipc.read_schema(pa.py_buffer(encoded))
        assert (listed.names, listed.types) == (queried.names, queried.types), name


def test_adbc_browses(connection):
    [catalog] = connection.adbc_get_objects(catalog_filter="lake", db_schema_filter="shop").read_all().to_pylist()
    [schema] = catalog["catalog_db_schemas"]
    columns = {table["table_name"]: table["table_columns"] for table in schema["db_schema_tables"]}
    assert [column["column_name"] for column in columns["orders"]] == ["id", "total", "at", "key"]
    assert connection.adbc_get_table_schema("away", db_schema_filter="far").types == [pa.int32(), pa.list_(pa.int32())]
    assert "VIEW" in connection.adbc_get_table_types()
    assert connection.adbc_get_info()["vendor_name"] == "icepilot"


def test_there_are_no_keys(caller):
    primary = caller.fetch(command("GetPrimaryKeys", None, "shop", "orders"))
    assert (primary.num_rows, primary.column_names[3:]) == (0, ["column_name", "key_name", "key_sequence"])
    for name in ("GetImportedKeys", "GetExportedKeys", "GetCrossReference"):
        foreign = caller.fetch(command(name, None, "shop", "orders"))
        assert (foreign.num_rows, foreign.num_columns) == (0, 13)
        assert foreign.field("delete_rule") == pa.field("delete_rule", pa.uint8(), nullable=False)


def test_every_listed_type_makes_a_column(caller):
    names = [name for name, *_ in caller.rows("GetXdbcTypeInfo")]
    caller.update(f"CREATE TEMP TABLE kinds ({', '.join(f'c{n} {name}' for n, name in enumerate(names))})")
    assert len(names) == 14
    assert [row[:3] for row in caller.rows("GetXdbcTypeInfo", -5)] == [("bigint", -5, 19)]


def test_sql_info(caller):
    everything = dict(caller.rows("GetSqlInfo"))
    assert set(range(500, 577)) <= everything.keys()
    assert caller.rows("GetSqlInfo", [504, 0, 99_999]) == [(0, "icepilot"), (504, '"')]
    assert caller.rows("GetSqlInfo", [99_999]) == []


def test_the_listed_functions_exist(caller):
    arguments = {
        "": "current_date current_timestamp current_user",
        "()": "current_database current_schema now version",
        "(2)": "abs ceil chr coalesce exp floor ln log round sign sqrt trunc",
        "(2, 3)": "mod power",
        "('a')": "ascii concat length lower ltrim rtrim upper",
        "('a', 2)": "left repeat right substring",
        "('a', 'b', 'c')": "replace",
        "('day', now())": "date_part date_trunc",
        "(day FROM now())": "extract",
        "(now(), 'DD')": "to_char",
    }
    calls = {name: name + given for given, names in arguments.items() for name in names.split()}
    listed = [name for _, names in caller.rows("GetSqlInfo", [509, 510, 511, 512]) for name in names]
    [row] = caller.query(f"SELECT {', '.join(f'{calls[name]} AS c{n}' for n, name in enumerate(listed))}")
    assert len(row) == len(calls)


def test_the_catalog_and_schema_can_be_chosen(connection):
    client = Client(connection)
    client.rows("SET TimeZone = 'Asia/Tokyo'")
    assert (connection.adbc_current_catalog, connection.adbc_current_db_schema) == ("lake", "public")
    connection.adbc_current_db_schema = ODD
    assert client.rows('SELECT * FROM "o\'d""d"') == []
    connection.adbc_current_catalog = "other"
    connection.adbc_current_db_schema = "far"
    assert (connection.adbc_current_catalog, connection.adbc_current_db_schema) == ("other", "far")
    assert client.value("SELECT n FROM away") == 7
    assert client.value("SHOW TimeZone") == "Asia/Tokyo"


def test_the_catalog_stays_in_a_transaction(connection):
    Client(connection).rows("BEGIN")
    connection.adbc_current_catalog = "lake"
    with pytest.raises(adbc.Error, match="error setting option"):
        connection.adbc_current_catalog = "other"


def test_settings_are_options(connection):
    options, client = connection.adbc_connection, Client(connection)
    options.set_options(
        **{
            f"{OPTION}icepilot.tag": "it's",
            f"{OPTION}statement_timeout": 60_000,
            "adbc.flight.sql.session.optionbool.icepilot.result_cache": "false",
            "adbc.flight.sql.session.optionstringlist.search_path": '["public", "shop"]',
        }
    )
    assert client.rows("SELECT * FROM orders") == []
    assert client.value("SHOW statement_timeout") in ("60000", "1min")
    found = json.loads(options.get_option("adbc.flight.sql.session.options"))
    assert (found["icepilot.tag"], found["icepilot.result_cache"]) == ("it's", "off")
    options.set_options(**{"adbc.flight.sql.session.optionerase.icepilot.tag": ""})
    assert client.value("SHOW icepilot.tag") == ""


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("nothing", "1", "invalid name"),
        ("a = 1; DROP TABLE shop.orders; --", "1", "invalid name"),
        ("TimeZone", "Nowhere/Land", "invalid value"),
        ("catalog", "nothing", "invalid value"),
        ("catalog", "postgres", "invalid value"),
        ("schema", "nothing", "invalid value"),
        ("server_version", "1", "error setting option"),
    ],
)
def test_a_bad_option_is_refused(connection, name, value, reason):
    with pytest.raises(adbc.Error, match=reason):
        connection.adbc_connection.set_options(**{OPTION + name: value})
