"""Tables are read by field id, and what can be skipped is."""

import datetime as dt
import math
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest
from pyiceberg.transforms import BucketTransform, DayTransform, IdentityTransform, TruncateTransform
from pyiceberg.types import DecimalType, DoubleType, LongType, StringType

from .harness import events
from .harness.lake import data_files

PARTITIONINGS = {
    "by_identity": ("region", IdentityTransform()),
    "by_day": ("seen_at", DayTransform()),
    "by_bucket": ("id", BucketTransform(4)),
    "by_truncate": ("region", TruncateTransform(2)),
}


@pytest.fixture(scope="module")
def partitioned(lake):
    """Four partitions each. No column has bounds, so only the partition can rule a file out."""
    rows = pa.table(
        {
            "id": range(400),
            "region": ["east", "west", "north", "south"] * 100,
            "seen_at": [dt.datetime(2024, 1, 1 + number % 4, 12) for number in range(400)],
        }
    )
    for name, (column, transform) in PARTITIONINGS.items():
        table = lake.create(f"reading.{name}", rows.schema, {"write.metadata.metrics.default": "none"})
        with table.update_spec() as spec:
            spec.add_field(column, transform)
        table.append(rows)
        assert len(data_files(table)) == 4


@pytest.mark.usefixtures("partitioned")
@pytest.mark.parametrize(
    ("table", "condition", "rows", "files"),
    [
        ("by_identity", "region = 'east'", 100, 1),
        ("by_identity", "region IN ('east', 'west')", 200, 2),
        ("by_identity", "region = 'nowhere'", 0, 0),
        ("by_identity", "region = 'east' OR id = 1", 101, 4),
        ("by_day", "seen_at >= '2024-01-02' AND seen_at < '2024-01-03'", 100, 1),
        ("by_day", "seen_at > '2024-01-03 06:00'", 200, 2),
        ("by_bucket", "id = 7", 1, 1),
        ("by_bucket", "id < 7", 7, 4),
        ("by_truncate", "region = 'north'", 100, 1),
        ("by_truncate", "region <> 'no'", 400, 4),
    ],
)
def test_partitions_are_pruned(pinned, table, condition, rows, files):
    found, record = pinned.observe(f"SELECT id FROM reading.{table} WHERE {condition}")
    assert (len(found), record["files_scanned"]) == (rows, files)


@pytest.fixture(scope="module")
def ordered(lake):
    rows = events.generate(100_000)
    lake.write("reading.ten_files", rows, files=10)
    lake.write("reading.fifty_row_groups", rows, properties={"write.parquet.row-group-limit": "2000"})


@pytest.mark.usefixtures("ordered")
@pytest.mark.parametrize(
    ("condition", "rows", "files"),
    [("id = 25000", 1, 1), ("id BETWEEN 9999 AND 10000", 2, 2), ("id < 0", 0, 0), ("device IS NULL", 0, 0)],
)
def test_files_are_pruned_by_their_bounds(pinned, condition, rows, files):
    found, record = pinned.observe(f"SELECT id FROM reading.ten_files WHERE {condition}")
    assert (len(found), record["files_scanned"]) == (rows, files)


@pytest.mark.usefixtures("ordered")
def test_row_groups_are_pruned(pinned):
    sql = "SELECT count(*), max(reading) FROM reading.fifty_row_groups WHERE "
    [(everything, _)], whole = pinned.observe(sql + "id % 2 = 0")
    [(few, _)], part = pinned.observe(sql + "id BETWEEN 50000 AND 50009")
    assert (everything, few) == (50_000, 10)
    assert 0 < part["bytes_scanned"] < whole["bytes_scanned"] / 10


def test_columns_follow_their_field_ids(lake, pinned, engine):
    table = lake.write(f"reading.renamed_{engine}", pa.table({"a": [1], "b": ["s"]}))
    assert pinned.records(f"SELECT * FROM reading.renamed_{engine}") == [{"a": 1, "b": "s"}]
    table.update_schema().rename_column("a", "c").delete_column("b").commit()
    table.update_schema().add_column("b", StringType()).commit()
    assert pinned.records(f"SELECT * FROM reading.renamed_{engine}") == [{"c": 1, "b": None}]
    assert pinned.rows(f"SELECT c FROM reading.renamed_{engine} WHERE c = 1 AND b IS NULL") == [(1,)]
    assert pinned.rows(f"SELECT c FROM reading.renamed_{engine} WHERE b = 's'") == []


def test_promoted_columns_read_old_and_new_files(lake, pinned, engine):
    narrow = pa.schema([("i", pa.int32()), ("f", pa.float32()), ("d", pa.decimal128(5, 2))])
    wide = pa.schema([("i", pa.int64()), ("f", pa.float64()), ("d", pa.decimal128(20, 2))])
    old, new = (-7, 1.5, Decimal("-1.25")), (2**40, 1e100, Decimal("123456789012345678.90"))
    name = f"reading.promoted_{engine}"
    table = lake.write(name, pa.table([[value] for value in old], schema=narrow))
    with table.update_schema() as schema:
        schema.update_column("i", LongType()).update_column("f", DoubleType()).update_column("d", DecimalType(20, 2))
    table.append(pa.table([[value] for value in new], schema=wide))

    assert pinned.rows(f"SELECT * FROM {name} ORDER BY i") == [old, new]
    assert pinned.rows(f"SELECT * FROM {name} WHERE i = -7 AND f = 1.5 AND d = -1.25") == [old]
    assert pinned.rows(f"SELECT * FROM {name} WHERE i > 3000000000") == [new]


def test_nan_is_not_hidden_by_bounds(lake, pinned, engine):
    name = f"reading.nan_{engine}"
    lake.write(name, pa.table({"id": [1, 2, 3], "x": [5, math.nan, 5]}))
    assert [str(x) for (x,) in pinned.rows(f"SELECT x FROM {name} ORDER BY id")] == ["5.0", "nan", "5.0"]
    assert pinned.value(f"SELECT count(*) FROM {name} WHERE x <> 5") == 1
    assert pinned.value(f"SELECT count(*) FROM {name} WHERE x > 6") == 1


def test_a_table_is_empty_until_its_first_commit(lake, pinned, engine):
    name = f"reading.growing_{engine}"
    table = lake.create(name, pa.schema([("id", pa.int64())]))
    assert pinned.rows(f"SELECT count(*), max(id) FROM {name}") == [(0, None)]
    table.append(pa.table({"id": [1, 2]}))
    assert pinned.rows(f"SELECT count(*), max(id) FROM {name}") == [(2, 2)]
    table.delete("id = 2")
    assert pinned.rows(f"SELECT count(*), max(id) FROM {name}") == [(1, 1)]


def test_columns_that_trade_names_keep_their_values(lake, server, engine):
    table = lake.write(f"reading.traded_{engine}", pa.table({"a": [1], "b": [10]}))
    for old, new in [("a", "spare"), ("b", "a"), ("spare", "b")]:
        table.update_schema().rename_column(old, new).commit()
    table.append(pa.table({"b": [2], "a": [20]}))
    with server.client(engine=engine) as client:
        assert client.rows(f"SELECT b, a FROM reading.traded_{engine} ORDER BY b") == [(1, 10), (2, 20)]


def test_manifests_need_no_schema_in_their_headers(lake, server, engine):
    rows = pa.table({"id": [1, 2, 3], "part": ["a", "b", "a"]})
    table = lake.create(f"reading.headerless_{engine}", rows.schema)
    table.update_spec().add_identity("part").commit()
    table.append(rows)
    for manifest in table.current_snapshot().manifests(table.io):
        path = Path(manifest.manifest_path.removeprefix("file://"))
        contents = path.read_bytes()
        # Avro writes a key after its length, doubled.
        for key in (b"schema", b"partition-spec", b"format-version"):
            stored = bytes([2 * len(key)]) + key
            assert stored in contents
            contents = contents.replace(stored, stored.upper(), 1)
        path.write_bytes(contents)
    with server.client(engine=engine) as client:
        assert client.rows(f"SELECT id FROM reading.headerless_{engine} WHERE part = 'a' ORDER BY id") == [(1,), (3,)]
