"""The files that icepilot writes, as PyIceberg and PyArrow see them: partitions, types, metrics and order."""

import itertools
import math
import struct
import uuid
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from functools import reduce

import pyarrow.parquet as pq
import pytest
from pyiceberg.expressions import And, EqualTo, GreaterThanOrEqual, IsNull, LessThanOrEqual
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.transforms import BucketTransform, DayTransform, IdentityTransform
from pyiceberg.types import (
    FixedType,
    IntegerType,
    ListType,
    MapType,
    NestedField,
    StringType,
    StructType,
    TimestampNanoType,
    TimestamptzNanoType,
)
from pyiceberg.utils.datetime import date_to_days, datetime_to_micros, time_to_micros

from .harness.lake import data_files, local_path
from .harness.spec_table import SpecTable

NUMBERS = itertools.count()
MOMENTS = [datetime(1969, 12, 30, 23, 59, 59, 500000), datetime(1970, 1, 1), datetime(2024, 2, 29, 13, 0, 0, 1)]
TIMES = ["year({})", "month({})", "day({})"]
CUTS = ["bucket(7, {})", "truncate(2, {})"]

# By SQL type: values, and the transforms that apply beside identity.
TYPES = {
    "boolean": ([False, True], []),
    "int": ([-11, 0, 2147483647], CUTS),
    "bigint": ([-(2**40) - 1, 34, 2**62], CUTS),
    "real": ([-1.5, 0.25], []),
    "double precision": ([-(2.0**100), 0.5], []),  # PyIceberg rounds partition values to 32 bits.
    "numeric(1, 0)": ([Decimal(-3), Decimal(7)], CUTS),
    "numeric(12, 2)": ([Decimal("-10.65"), Decimal("1.28"), Decimal("9999999999.99")], CUTS),
    "numeric(25, 3)": ([Decimal("-1234567890123456789.001"), Decimal("0.128")], CUTS),
    "date": ([date(1969, 12, 31), date(2024, 2, 29)], [*TIMES, "bucket(7, {})"]),
    "time": ([time(0), time(23, 59, 59, 999999)], ["bucket(7, {})"]),
    "timestamp": (MOMENTS, [*TIMES, "hour({})", "bucket(7, {})"]),
    "timestamptz": ([each.replace(tzinfo=timezone.utc) for each in MOMENTS], [*TIMES, "hour({})", "bucket(7, {})"]),
    "text": (["", "../a b/%2F", "é李雷" * 30], CUTS),
    "bytea": ([b"\x00\x01\x02", b"\xff" * 70], CUTS),
    "uuid": ([uuid.UUID(int=1), uuid.UUID("f79c3e09-677c-4bbd-a479-3f349cb785e7")], ["bucket(7, {})"]),
}


@pytest.fixture
def name(lake):
    lake.catalog.create_namespace_if_not_exists("written")
    return f"written.t{next(NUMBERS)}"


def stored(value):
    """As PyIceberg gives it in a partition."""
    if isinstance(value, datetime):
        return datetime_to_micros(value)
    if isinstance(value, date):
        return date_to_days(value)
    return time_to_micros(value) if isinstance(value, time) else value


def ids(table, condition):
    return sorted(table.scan(row_filter=condition, selected_fields=("id",)).to_arrow()["id"].to_pylist())


def by_name(table, metric):
    return {table.schema().find_column_name(field_id): value for field_id, value in metric.items()}


@pytest.mark.parametrize("kind", TYPES)
def test_every_transform_gives_the_partition_that_pyiceberg_computes(lake, client, name, kind):
    values, transforms = TYPES[kind]
    terms = ["{}", *transforms]
    columns = [f"c{at}" for at in range(len(terms))]
    declared = ", ".join(f"{column} {kind}" for column in columns)
    spec = ", ".join(term.format(column) for term, column in zip(terms, columns, strict=True))
    client.rows(f"CREATE TABLE {name} (id int, {declared}) PARTITIONED BY ({spec})")
    rows = [(at, *[value] * len(columns)) for at, value in enumerate([*values, None])]
    marks = ", ".join(f"(%s{f', %s::{kind}' * len(columns)})" for _ in rows)
    client.connection.execute(f"INSERT INTO {name} VALUES {marks}", [value for row in rows for value in row])
    assert client.rows(f"SELECT * FROM {name} ORDER BY id") == rows

    table = lake.catalog.load_table(name)
    source = table.schema().find_type("c0")
    for file in data_files(table):
        [at] = pq.read_table(local_path(file), columns=["id"])["id"].to_pylist()
        expected = [field.transform.transform(source)(stored(rows[at][1])) for field in table.spec().fields]
        assert list(file.partition) == expected
    for at, value in enumerate(values):
        if kind == "uuid":  # PyIceberg can filter UUIDs neither in rows nor in identity partitions.
            assert len(list(table.scan(row_filter=EqualTo(columns[-1], value)).plan_files())) == 1
        else:
            assert ids(table, reduce(And, [EqualTo(column, value) for column in columns])) == [at]
    assert ids(table, IsNull("c0")) == [len(values)]

    # This copies the other entries to a new manifest.
    client.rows(f"DELETE FROM {name} WHERE id = {len(values)}")
    assert len(data_files(table)) == len(values)
    assert client.rows(f"SELECT * FROM {name} ORDER BY id") == rows[:-1]


@pytest.mark.parametrize("kind", [kind for kind in TYPES if kind != "boolean"])
def test_bounds_hold_the_values(lake, client, name, kind):
    values, _ = TYPES[kind]
    client.rows(f"CREATE TABLE {name} (c {kind}) WITH ('write.parquet.row-group-limit' = '1')")
    client.connection.execute(f"INSERT INTO {name} VALUES (NULL){f', (%s::{kind})' * len(values)}", values)
    table = lake.catalog.load_table(name)
    [file] = data_files(table)
    assert (file.value_counts, file.null_value_counts) == ({1: len(values) + 1}, {1: 1})
    assert len(file.split_offsets) == len(values) + 1
    for condition in (LessThanOrEqual("c", min(values)), GreaterThanOrEqual("c", max(values))):
        assert list(table.scan(row_filter=condition).plan_files())
    # Readers disagree on which of these two UUIDs is the lower.
    assert bool(file.lower_bounds) == (kind != "uuid")


def test_parquet_types_are_those_of_the_spec(lake, client, name):
    kinds = ["uuid", "numeric(1, 0)", "numeric(18, 2)", "numeric(19, 2)", "time", "timestamp", "timestamptz"]
    client.rows(f"CREATE TABLE {name} ({', '.join(f'c{at} {kind}' for at, kind in enumerate(kinds))})")
    client.rows(f"INSERT INTO {name} (c1) VALUES (1)")
    [file] = data_files(lake.catalog.load_table(name))
    columns = list(pq.ParquetFile(local_path(file)).schema)
    assert [(column.physical_type, column.length, column.logical_type.type) for column in columns] == [
        ("FIXED_LEN_BYTE_ARRAY", 16, "UUID"),
        ("INT32", 0, "DECIMAL"),
        ("INT64", 0, "DECIMAL"),
        ("FIXED_LEN_BYTE_ARRAY", 9, "DECIMAL"),
        ("INT64", 0, "TIME"),
        ("INT64", 0, "TIMESTAMP"),
        ("INT64", 0, "TIMESTAMP"),
    ]
    assert ["isAdjustedToUTC=true" in str(column.logical_type) for column in columns[-3:]] == [False, False, True]


def test_fixed_and_nanosecond_columns(lake, client, name):
    schema = Schema(
        NestedField(1, "code", FixedType(3)),
        NestedField(2, "local", TimestampNanoType()),
        NestedField(3, "zoned", TimestamptzNanoType()),
    )
    spec = PartitionSpec(
        PartitionField(1, 1000, IdentityTransform(), "code"), PartitionField(2, 1001, DayTransform(), "d")
    )
    table = SpecTable.create(lake, name, schema, spec, version=3)
    client.rows(rf"INSERT INTO {name} VALUES ('\x010203', '1969-12-31 23:59:59.999999', '1970-01-01 01:00:01+01')")
    [file] = table.files()
    assert file.partition == (b"\x01\x02\x03", -1)
    written = pq.read_table(file.path)
    assert [str(kind) for kind in written.schema.types] == [
        "fixed_size_binary[3]",
        "timestamp[ns]",
        "timestamp[ns, tz=UTC]",
    ]
    assert (written["local"][0].value, written["zoned"][0].value) == (-1000, 10**9)
    assert "code" in client.refusal(rf"INSERT INTO {name} (code) VALUES ('\x01')", "22023")


def test_nested_rows_keep_their_ids_partitions_and_values_through_a_copy(lake, client, name):
    place = StructType(NestedField(3, "city", StringType(), required=True), NestedField(4, "zip", IntegerType()))
    stops = ListType(6, StructType(NestedField(7, "at", IntegerType(), required=True)), element_required=True)
    schema = Schema(
        NestedField(1, "id", IntegerType(), required=True),
        NestedField(2, "place", place),
        NestedField(5, "stops", stops),
        NestedField(8, "tags", MapType(9, StringType(), 10, ListType(11, IntegerType(), False), value_required=False)),
    )
    spec = PartitionSpec(PartitionField(3, 1000, BucketTransform(4), "place.city_bucket"))
    source = SpecTable.create(lake, f"{name}_source", schema)
    rows = [
        {"id": 1, "place": {"city": "Oslo", "zip": None}, "stops": [{"at": 1}, {"at": 2}], "tags": [("a", [1, None])]},
        {"id": 2, "place": None, "stops": None, "tags": None},
        {"id": 3, "place": {"city": "Oslo", "zip": 7}, "stops": [], "tags": [("b", None), ("c", [])]},
        {"id": 4, "place": {"city": "Oslo", "zip": 9}, "stops": [{"at": 4}], "tags": []},
    ]
    source.commit(source.data(rows))
    SpecTable.create(lake, name, schema, spec)
    client.rows(f"INSERT INTO {name} SELECT * FROM {name}_source")
    client.rows(f"DELETE FROM {name} WHERE id = 4")

    table = lake.catalog.load_table(name)
    # Straight from the files, because PyIceberg reads a NULL list of structs as an empty one.
    written = [row for file in data_files(table) for row in pq.read_table(local_path(file)).to_pylist()]
    assert sorted(written, key=lambda row: row["id"]) == rows[:3]
    assert table.scan(row_filter=EqualTo("id", 1)).to_arrow().to_pylist() == rows[:1]
    oslo = BucketTransform(4).transform(StringType())("Oslo")
    files = {file.partition[0]: file for file in data_files(table)}
    assert files.keys() == {oslo, None}
    assert by_name(table, files[oslo].null_value_counts) == {"id": 0, "place.city": 0, "place.zip": 1}
    assert by_name(table, files[None].null_value_counts) == {"id": 0, "place.city": 1, "place.zip": 1}
    assert files[oslo].upper_bounds[4] == struct.pack("<i", 7)
    assert sorted(files[oslo].column_sizes) == [1, 3, 4, 7, 9, 11]

    assert '"place.city"' in client.refusal(f"INSERT INTO {name} (id, place) VALUES (5, ROW(NULL, 1))", "23502")


def test_nan_is_counted_and_left_out_of_bounds(lake, client, name):
    client.rows(f"CREATE TABLE {name} (x double precision, y real) WITH ('write.parquet.row-group-limit' = '2')")
    client.rows(f"INSERT INTO {name} VALUES ('NaN', 'NaN'), ('NaN', NULL), (5, 'NaN'), ('-Infinity', 'NaN')")
    [file] = data_files(lake.catalog.load_table(name))
    assert file.nan_value_counts == {1: 2, 2: 3}
    assert (file.lower_bounds, file.upper_bounds) == ({1: struct.pack("<d", -math.inf)}, {1: struct.pack("<d", 5)})


def test_metrics_follow_their_modes(lake, client, name):
    modes = {"a": "none", "b": "counts", "c": "truncate(2)", "d": "full"}
    settings = ", ".join(f"'write.metadata.metrics.column.{column}' = '{mode}'" for column, mode in modes.items())
    client.rows(f"CREATE TABLE {name} (a text, b text, c text, d text, e text) WITH ({settings})")
    client.rows(f"INSERT INTO {name} SELECT v, v, v, v, v FROM (SELECT repeat('m', 100)) AS one (v)")
    table = lake.catalog.load_table(name)
    [file] = data_files(table)
    assert by_name(table, file.value_counts) == dict.fromkeys("bcde", 1)
    assert by_name(table, file.lower_bounds) == {"c": b"mm", "d": b"m" * 100, "e": b"m" * 16}
    assert by_name(table, file.upper_bounds) == {"c": b"mn", "d": b"m" * 100, "e": b"m" * 15 + b"n"}


def test_inserted_rows_are_in_the_table_s_order(lake, client, name):
    client.rows(
        f"CREATE TABLE {name} (n int, tens int, side int) PARTITIONED BY (side) SORTED BY (tens DESC NULLS LAST, n)"
    )
    client.rows(f"INSERT INTO {name} SELECT n, nullif(n % 10, 3), n % 2 FROM demo.nums")
    table = lake.catalog.load_table(name)
    assert [file.sort_order_id for file in data_files(table)] == [table.sort_order().order_id] * 2
    for file in data_files(table):
        rows = pq.read_table(local_path(file))
        assert rows == rows.sort_by([("tens", "descending"), ("n", "ascending")])


def test_files_end_at_the_target_size(lake, client, name):
    settings = "'write.target-file-size-bytes' = '1', 'write.parquet.row-group-limit' = '200'"
    client.rows(f"CREATE TABLE {name} WITH ({settings}) AS SELECT n FROM demo.nums")
    assert sorted(file.record_count for file in data_files(lake.catalog.load_table(name))) == [100, 200, 200]


def test_scattered_rows_beyond_memory_make_one_file_per_partition(lake, client, name):
    """100 MB of rows, which is more than twice what may wait in memory."""
    client.rows(f"CREATE TABLE {name} (n int, day date, padding text) PARTITIONED BY (day)")
    numbers = "SELECT (a.n - 1) * 100 + b.n AS n FROM demo.nums a, demo.nums b WHERE b.n <= 100"
    client.rows(f"INSERT INTO {name} SELECT n, DATE '2024-01-01' + n % 100, repeat('x', 2000) FROM ({numbers}) s")
    files = data_files(lake.catalog.load_table(name))
    assert [file.record_count for file in files] == [500] * 100
    for file in files:
        rows = pq.read_table(local_path(file), columns=["n", "day"]).to_pylist()
        assert {date(2024, 1, 1) + timedelta(row["n"] % 100) for row in rows} == {row["day"] for row in rows}
        assert {date_to_days(row["day"]) for row in rows} == {file.partition[0]}
    assert client.value(f"SELECT count(DISTINCT n) FROM {name}") == 50_000


def test_a_file_of_several_sorted_runs_claims_no_order(lake, client, name):
    client.rows(f"CREATE TABLE {name} (n int, padding text) SORTED BY (n DESC)")
    client.rows(
        f"INSERT INTO {name} SELECT a.n * 500 + b.n, repeat('x', 2000) FROM demo.nums a, demo.nums b WHERE b.n <= 60"
    )
    [file] = data_files(lake.catalog.load_table(name))
    assert (file.record_count, file.sort_order_id) == (30_000, None)


def test_an_unknown_transform_refuses_rows(lake, client, name):
    spec = PartitionSpec(PartitionField(1, 1000, IdentityTransform(), "odd"))
    table = SpecTable.create(lake, name, Schema(NestedField(1, "n", IntegerType())), spec)
    metadata = table.metadata()
    metadata["partition-specs"][0]["fields"][0]["transform"] = "zorder"
    table.publish(metadata)
    assert "unknown transform" in client.refusal(f"INSERT INTO {name} VALUES (1)", "0A000")
