"""Bulk ingestion over Flight SQL."""

import datetime as dt
import uuid
from contextlib import suppress
from decimal import Decimal

import pyarrow as pa
import pyarrow.flight
import pytest
from adbc_driver_manager import dbapi as adbc

from .flight_sql import calling, command, encode, pack, refused, varint
from .harness.clients import Client

CREATE, FAIL_IF_MISSING = 1, 2
FAIL, APPEND, REPLACE = 1, 2, 3
NUMBERS = pa.table({"n": [1, 2, 3]})


@pytest.fixture(scope="module", autouse=True)
def namespace(lake):
    lake.catalog.create_namespace("ingest")


@pytest.fixture
def name():
    return f"t{uuid.uuid4().hex}"


@pytest.fixture
def connection(server):
    with server.flight() as connection:
        yield connection


def ingest(connection, name, rows, mode="create"):
    with connection.cursor() as cursor:
        return cursor.adbc_ingest(name, rows, mode, db_schema_name="ingest")


def numbers(client, name):
    return [n for (n,) in client.rows(f"SELECT n FROM ingest.{name} ORDER BY n")]


def ingestion(name, if_missing, if_present):
    return command("StatementIngest", encode(if_missing, if_present), name, "ingest")


def test_every_type_comes_back(lake, connection, name):
    moment = dt.datetime(2024, 3, 10, 3, 30, 0, 123456)
    rows = pa.table(
        {
            'Odd "name"': pa.array([1, None], pa.int8()),
            "unsigned": pa.array([2**32 - 1, 0], pa.uint32()),
            "flag": [True, None],
            "real": pa.array([0.25, None], pa.float32()),
            "double": [1e300, None],
            "price": pa.array([Decimal("12.50"), None], pa.decimal128(12, 2)),
            "large": pa.array(["Zoë", None], pa.large_string()),
            "view": pa.array(["longer than twelve bytes", None], pa.string_view()),
            "coded": pa.array(["a", None]).dictionary_encode(),
            "bytes": [b"\0\xff", None],
            "key": pa.array([uuid.uuid4().bytes, None], pa.binary(16)),
            "day": [moment.date(), None],
            "time": [moment.time(), None],
            "local": pa.array([moment, None], pa.timestamp("ns")),
            "instant": pa.array([moment, None], pa.timestamp("us", "Asia/Tokyo")),
            "lists": [[[1, None], []], None],
            "struct": [{"A b": 1, "inner": {"list": ["x"]}}, None],
            "map": pa.array([[("k", {"v": 0.1})], None], pa.map_(pa.string(), pa.struct([("v", pa.float64())]))),
        }
    )
    assert ingest(connection, name, rows) == 2
    with connection.execute(f"SELECT * FROM ingest.{name}") as cursor:
        assert cursor.fetch_arrow_table().to_pylist() == rows.to_pylist()
    assert len(lake.catalog.load_table(f"ingest.{name}").snapshots()) == 1


def test_the_modes(lake, connection, client, name):
    with pytest.raises(adbc.Error, match="42P01"):
        ingest(connection, name, NUMBERS, "append")
    ingest(connection, name, NUMBERS, "create_append")
    with pytest.raises(adbc.Error, match="42P07"):
        ingest(connection, name, NUMBERS, "create")
    ingest(connection, name, NUMBERS.slice(2), "create_append")
    ingest(connection, name, NUMBERS.slice(2), "append")
    assert numbers(client, name) == [1, 2, 3, 3, 3]
    ingest(connection, name, NUMBERS.slice(1), "replace")
    assert numbers(client, name) == [2, 3]
    tables = set(lake.catalog.list_tables("ingest"))
    ingest(connection, name, pa.table({"word": ["new"]}), "replace")
    assert client.records(f"SELECT * FROM ingest.{name}") == [{"word": "new"}]
    assert set(lake.catalog.list_tables("ingest")) == tables


def test_columns_are_matched_by_name_and_converted(connection, client, name):
    client.rows(f"CREATE TABLE ingest.{name} (n int, price numeric(5,2), day date, note text, rest text)")
    rows = pa.table({"day": ["2024-03-10"], "price": [1.005], "n": [7.0], "note": pa.nulls(1)})
    ingest(connection, name, rows, "append")
    assert client.rows(f"SELECT * FROM ingest.{name}") == [(7, Decimal("1.01"), dt.date(2024, 3, 10), None, None)]


@pytest.mark.parametrize(
    ("columns", "sqlstate"),
    [
        ({"n": [1, 2**40]}, "22000"),
        ({"n": [1.5]}, "22P02"),
        ({"n": [1, None]}, "23502"),
        ({"n": [1], "other": [1]}, "42703"),
        ({"n": [1], "time": pa.array([10**12], pa.time64("us"))}, "22000"),
        ({"n": [1], "price": pa.array([Decimal(1000)], pa.decimal128(9)).view(pa.decimal128(2))}, "22000"),
        ({"n": pa.array([[1]], pa.list_view(pa.int32()))}, "0A000"),
    ],
)
def test_a_value_that_does_not_fit_loads_nothing(server, client, name, columns, sqlstate):
    client.rows(f"CREATE TABLE ingest.{name} (n int NOT NULL, time time, price numeric(2,0))")
    with calling(server) as caller, refused(sqlstate):
        caller.put(ingestion(name, FAIL_IF_MISSING, APPEND), pa.table(columns))
    assert numbers(client, name) == []


def test_a_large_stream_is_one_commit(lake, connection, client, name):
    rows = pa.table({"n": range(300_000)})
    assert ingest(connection, name, rows.to_reader(50_000)) == 300_000
    assert client.value(f"SELECT sum(n) FROM ingest.{name}") == sum(range(300_000))
    assert len(lake.catalog.load_table(f"ingest.{name}").snapshots()) == 1


@pytest.mark.parametrize("column", ["n", "other"])
def test_a_source_that_fails_replaces_nothing(lake, connection, name, column):
    def batches():
        yield pa.record_batch({column: [9]})
        raise OSError("the source broke")

    ingest(connection, name, NUMBERS)
    tables = set(lake.catalog.list_tables("ingest"))
    with pytest.raises((adbc.Error, OSError), match="the source broke"):
        ingest(connection, name, pa.RecordBatchReader.from_batches(pa.schema({column: "int64"}), batches()), "replace")
    assert numbers(Client(connection), name) == [1, 2, 3]
    assert set(lake.catalog.list_tables("ingest")) == tables


def test_a_dropped_call_loads_nothing(server, client, name):
    with calling(server) as caller:
        hasty = pyarrow.flight.FlightCallOptions(headers=[caller.token], timeout=1)
        writer, reader = caller.client.do_put(ingestion(name, CREATE, FAIL), NUMBERS.schema, hasty)
        writer.write_table(NUMBERS)
        with suppress(pyarrow.flight.FlightError):
            assert reader.read() is None
        with suppress(pyarrow.flight.FlightError):
            writer.close()
        with refused("42P01"):
            caller.query(f"SELECT * FROM ingest.{name}")
        assert caller.put(ingestion(name, CREATE, FAIL), NUMBERS) == {1: 3}
    assert numbers(client, name) == [1, 2, 3]


def test_a_rollback_undoes_it(connection, client, name):
    connection.adbc_connection.set_autocommit(False)
    ingest(connection, name, NUMBERS)
    assert numbers(Client(connection), name) == [1, 2, 3]
    connection.adbc_connection.rollback()
    client.refusal(f"SELECT * FROM ingest.{name}", "42P01")


def test_a_temporary_table_is_the_session_s_own(connection, client, name):
    with connection.cursor() as cursor:
        for mode in ("create", "append"):
            cursor.adbc_ingest(name, NUMBERS, mode, temporary=True)
        assert Client(connection).value(f"SELECT sum(n) FROM {name}") == 12
        cursor.adbc_ingest(name, pa.table({"m": [5]}), "replace", temporary=True)
    assert Client(connection).records(f"SELECT * FROM {name}") == [{"m": 5}]
    client.refusal(f"SELECT * FROM {name}", "42P01")


def test_options_are_a_new_table_s_properties(server, lake, name):
    option = encode("owner", "it's me")
    fields = encode(encode(CREATE, FAIL), name, "ingest", "lake") + varint(1000 << 3 | 2) + varint(len(option)) + option
    descriptor = pyarrow.flight.FlightDescriptor.for_command(pack("CommandStatementIngest") + encode(None, fields))
    with calling(server) as caller:
        caller.put(descriptor, NUMBERS.cast(pa.schema([pa.field("n", pa.int64(), nullable=False)])))
    table = lake.catalog.load_table(f"ingest.{name}")
    assert table.properties["owner"] == "it's me"
    assert table.schema().find_field("n").required


@pytest.mark.parametrize(("modes", "sqlstate"), [((0, APPEND), "08P01"), ((FAIL_IF_MISSING, REPLACE), "42P01")])
def test_a_table_is_created_only_if_that_was_asked(server, name, modes, sqlstate):
    with calling(server) as caller, refused(sqlstate):
        caller.put(ingestion(name, *modes), NUMBERS)
