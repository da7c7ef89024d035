"""Tables are read by field id, and what can be skipped is."""

import datetime as dt
import json
import math
import uuid
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.transforms import (
    BucketTransform,
    DayTransform,
    HourTransform,
    IdentityTransform,
    MonthTransform,
    TruncateTransform,
    YearTransform,
)
from pyiceberg.types import (
    DateType,
    DecimalType,
    DoubleType,
    LongType,
    NestedField,
    StringType,
    TimestampNanoType,
    TimestampType,
    UUIDType,
)

from .harness import events
from .harness.lake import data_files
from .harness.spec_table import SpecTable

PARTITIONINGS = {
    "by_identity": ("region", IdentityTransform()),
    "by_day": ("seen_at", DayTransform()),
    "by_hour": ("seen_at", HourTransform()),
    "by_month": ("due_on", MonthTransform()),
    "by_year": ("due_on", YearTransform()),
    "by_hundreds": ("id", TruncateTransform(100)),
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
            "due_on": [dt.date(1968 + 2 * (number % 4), 12, 31) for number in range(400)],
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
        ("by_hour", "seen_at < '2024-01-02 12:00'", 100, 1),
        ("by_month", "due_on = '1972-12-31'", 100, 2),
        ("by_year", "due_on < '1971-01-01'", 200, 2),
        ("by_hundreds", "id BETWEEN 99 AND 100", 2, 2),
        ("by_bucket", "id = 7", 1, 1),
        ("by_bucket", "id < 7", 7, 4),
        ("by_truncate", "region = 'north'", 100, 1),
        ("by_truncate", "region <> 'no'", 400, 4),
    ],
)
@pytest.mark.clusters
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
@pytest.mark.clusters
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


@pytest.mark.clusters
def test_columns_follow_their_field_ids(lake, pinned, engine):
    table = lake.write(f"reading.renamed_{engine}", pa.table({"a": [1], "b": ["s"]}))
    assert pinned.records(f"SELECT * FROM reading.renamed_{engine}") == [{"a": 1, "b": "s"}]
    table.update_schema().rename_column("a", "c").delete_column("b").commit()
    table.update_schema().add_column("b", StringType()).commit()
    assert pinned.records(f"SELECT * FROM reading.renamed_{engine}") == [{"c": 1, "b": None}]
    assert pinned.rows(f"SELECT c FROM reading.renamed_{engine} WHERE c = 1 AND b IS NULL") == [(1,)]
    assert pinned.rows(f"SELECT c FROM reading.renamed_{engine} WHERE b = 's'") == []


@pytest.mark.clusters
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


@pytest.mark.clusters
def test_nan_is_not_hidden_by_bounds(lake, pinned, engine):
    name = f"reading.nan_{engine}"
    lake.write(name, pa.table({"id": [1, 2, 3], "x": [5, math.nan, 5]}))
    assert [str(x) for (x,) in pinned.rows(f"SELECT x FROM {name} ORDER BY id")] == ["5.0", "nan", "5.0"]
    assert pinned.value(f"SELECT count(*) FROM {name} WHERE x <> 5") == 1
    assert pinned.value(f"SELECT count(*) FROM {name} WHERE x > 6") == 1


@pytest.mark.clusters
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


@pytest.mark.clusters
def test_truncated_bounds_are_not_taken_for_values(lake, pinned, engine):
    name, values = f"reading.truncated_{engine}", ["a" * 16 + "m", "a" * 16 + "z"]
    lake.write(name, pa.table({"s": values}))
    assert pinned.rows(f"SELECT min(s), max(s) FROM {name}") == [tuple(values)]
    assert pinned.rows(f"SELECT s FROM {name} WHERE s = '{values[1]}'") == [(values[1],)]


@pytest.mark.clusters
def test_each_file_is_pruned_by_its_own_partition_spec(lake, pinned, engine):
    name = f"reading.respecified_{engine}"
    rows = pa.table({"id": range(40), "region": ["east", "west"] * 20})
    table = lake.write(name, rows, properties={"write.metadata.metrics.default": "none"})
    table.update_spec().add_field("id", BucketTransform(2), "halves").commit()
    table.append(rows)
    table.update_spec().remove_field("halves").add_field("id", BucketTransform(4), "quarters").commit()
    table.append(rows)
    found, record = pinned.observe(f"SELECT region FROM {name} WHERE id = 7")
    assert (found, record["files_scanned"]) == ([("west",)] * 3, 3)


def test_an_unknown_transform_prunes_nothing(lake, pinned, engine):
    name = f"reading.unknown_transform_{engine}"
    spec = PartitionSpec(PartitionField(1, 1000, BucketTransform(4), "curve"))
    table = SpecTable.create(lake, name, Schema(NestedField(1, "id", LongType())), spec)
    table.commit(table.data([{"id": 1}, {"id": 2}], (77,)), table.data([{"id": 1}], (78,)))
    table.commit(table.equality_deletes([{"id": 1}], (77,)))
    table.publish(json.loads(json.dumps(table.metadata()).replace("bucket[4]", "hilbert")))
    assert pinned.rows(f"SELECT id FROM {name} WHERE id IN (1, 2) ORDER BY id") == [(1,), (2,)]


@pytest.mark.parametrize(
    ("label", "before", "after", "stored", "expected"),
    [
        ("decimal", DecimalType(5, 2), DecimalType(20, 2), Decimal("-1.25"), Decimal("-1.25")),
        ("uuid", UUIDType(), UUIDType(), uuid.UUID(int=7), uuid.UUID(int=7)),
        ("nanos", TimestampNanoType(), TimestampNanoType(), 86_400_000_001_999, dt.datetime(1970, 1, 2, 0, 0, 0, 1)),
    ],
)
def test_partition_values_stand_in_for_columns(lake, pinned, engine, label, before, after, stored, expected):
    name = f"reading.only_in_partition_{label}_{engine}"
    spec = PartitionSpec(PartitionField(2, 1000, IdentityTransform(), "part"))
    schemas = [Schema(NestedField(1, "id", LongType()), NestedField(2, "part", kind)) for kind in (before, after)]
    table = SpecTable.create(lake, name, schemas[0], spec, version=3)
    table.commit(table.data([{"id": 1}], (stored,)), table.data([{"id": 2}], (None,)))
    table.evolve(schemas[1])
    assert pinned.rows(f"SELECT id, part FROM {name} ORDER BY id") == [(1, expected), (2, None)]
    assert pinned.rows(f"SELECT id FROM {name} WHERE part = '{expected}'") == [(1,)]
    assert pinned.rows(f"SELECT id FROM {name} WHERE part IS NULL") == [(2,)]


def test_dates_promoted_to_timestamps_keep_their_bounds(lake, pinned, engine):
    name = f"reading.promoted_date_{engine}"
    table = SpecTable.create(lake, name, Schema(NestedField(1, "at", DateType())), version=3)

    def commit(value, bound):
        table.commit(table.data([{"at": value}]).having(lower_bounds={1: bound}, upper_bounds={1: bound}))

    commit(dt.date(1970, 1, 3), (2).to_bytes(4, "little"))
    first = table.metadata()["current-snapshot-id"]
    table.evolve(Schema(NestedField(1, "at", TimestampType())))
    commit(dt.datetime(1970, 1, 1, 0, 0, 1), (1_000_000).to_bytes(8, "little"))
    for at in (dt.datetime(1970, 1, 3), dt.datetime(1970, 1, 1, 0, 0, 1)):
        found, record = pinned.observe(f"SELECT at FROM {name} WHERE at = '{at}'")
        assert (found, record["files_scanned"]) == ([(at,)], 1)
    assert pinned.value(f"SELECT at FROM {name} FOR VERSION AS OF {first} WHERE at > '1970-01-02'") == dt.date(
        1970, 1, 3
    )


POINT = pa.struct([("x", pa.int32()), ("y", pa.int32()), ("label", pa.string())])
NESTED = pa.schema(
    [("id", pa.int64()), ("point", POINT), ("path", pa.list_(POINT)), ("places", pa.map_(pa.string(), POINT))]
)


def nested_rows(**empty):
    point = {"x": 1, "y": 2, "label": "old"}
    rows = [{"id": 1, "point": point, "path": [point, None], "places": [("home", point)]}, {"id": 2, **empty}]
    return pa.Table.from_pylist(rows, NESTED)


def evolve_points(table):
    """Has `x` and `y` trade names, widens one, and drops and adds `label`, at every depth."""
    for parent in [("point",), ("path", "element"), ("places", "value")]:
        with table.update_schema() as schema:
            schema.update_column((*parent, "y"), LongType()).delete_column((*parent, "label"))
        for old, new in [("x", "spare"), ("y", "x"), ("spare", "y")]:
            table.update_schema().rename_column((*parent, old), new).commit()
        table.update_schema().add_column((*parent, "label"), StringType()).commit()


def nested_records(client, name):
    with client.connection.cursor() as cursor:
        cursor.execute(f"SELECT * FROM {name} ORDER BY id")
        return cursor.fetch_arrow_table().to_pylist()


def evolved_records():
    point = {"y": 1, "x": 2, "label": None}
    return [
        {"id": 1, "point": point, "path": [point, None], "places": [("home", point)]},
        {"id": 2, "point": None, "path": [], "places": []},
    ]


def test_nested_members_follow_their_field_ids(lake, flight, engine):
    name = f"reading.nested_{engine}"
    # PyIceberg would write NULL as empty here.
    rows = nested_rows(path=[], places=[])
    table = lake.write(name, rows)
    assert nested_records(flight, name) == rows.to_pylist()
    evolve_points(table)
    assert nested_records(flight, name) == evolved_records()
    assert flight.rows(f"SELECT id FROM {name} WHERE (point).x = 2") == [(1,)]
    assert flight.rows(f"SELECT id FROM {name} WHERE point IS NULL") == [(2,)]


def test_a_name_mapping_finds_columns_without_field_ids(lake, flight, engine):
    name = f"reading.mapped_{engine}"
    table = lake.create(name, NESTED)
    path = Path(table.location().removeprefix("file://")) / "imported.parquet"
    pq.write_table(nested_rows(), path)
    table.add_files([f"file://{path}"])
    assert nested_records(flight, name) == nested_rows().to_pylist()
    table.update_schema().rename_column("point", "spot").commit()
    assert flight.rows(f"SELECT id, (spot).y FROM {name} WHERE id = 1") == [(1, 2)]

    with table.transaction() as transaction:
        transaction.remove_properties("schema.name-mapping.default")
    assert "name mapping" in flight.refusal(f"SELECT id FROM {name}", "0A000")


def test_a_manifest_may_be_wrong_about_sizes(lake, pinned, engine):
    name = f"reading.overstated_{engine}"
    table = SpecTable.create(lake, name, Schema(NestedField(1, "id", LongType())))
    table.commit(table.data([{"id": 1}, {"id": 2}]).having(file_size_in_bytes=100_000))
    table.commit(table.equality_deletes([{"id": 0}, {"id": 1}]).having(file_size_in_bytes=2000, record_count=1))
    assert pinned.rows(f"SELECT id FROM {name}") == [(2,)]


def test_int96_timestamps_reach_beyond_2262(lake, server, engine):
    name, times = f"reading.int96_{engine}", [dt.datetime(1600, 1, 1), dt.datetime(9999, 12, 31, 1, 2, 3, 4)]
    table = SpecTable.create(lake, name, Schema(NestedField(1, "at", TimestampType())))
    table.commit(table.data([{"at": at} for at in times], use_deprecated_int96_timestamps=True))
    with server.client(engine=engine) as client:
        assert client.rows(f"SELECT at FROM {name} ORDER BY at") == [(at,) for at in times]
        assert client.rows(f"SELECT at FROM {name} WHERE at > '3000-01-01'") == [(times[1],)]


def test_files_with_deletes_are_still_pruned_and_numbered(lake, server):
    table = SpecTable.create(lake, "reading.holes", Schema(NestedField(1, "id", LongType())), version=3)
    [file] = table.commit(
        table.data([{"id": number} for number in range(100_000)], row_group_size=2000, write_page_index=True)
    )
    table.commit(*table.deletion_vectors({file: [*range(4000), *range(4001, 100_000, 2)]}))
    with server.client(engine="datafusion") as client:
        everything, whole = client.observe("SELECT count(*), min(id) FROM reading.holes WHERE id = _pos")
        few, part = client.observe("SELECT id, _pos, _row_id FROM reading.holes WHERE id BETWEEN 50001 AND 50003")
        assert (everything, few) == ([(48_000, 4000)], [(50_002,) * 3])
        assert 0 < part["bytes_scanned"] < whole["bytes_scanned"] / 10
        assert client.value("SELECT count(*) FROM reading.holes") == 48_000
        assert client.rows("SELECT id FROM reading.holes LIMIT 2") == [(4000,), (4002,)]


@pytest.fixture(scope="module", params=[1, 2])
def travelled(request, lake):
    """Holds 1 as `a`, tagged and branched, and then 2 as well, as the wider `b`. Returns its name and snapshots."""
    name = f"reading.travelled_v{request.param}"
    rows = pa.table({"a": pa.array([1], pa.int32()), "gone": ["x"]})
    table = lake.write(name, rows, properties={"format-version": str(request.param)})
    first = table.current_snapshot()
    table.manage_snapshots().create_tag(first.snapshot_id, "before").create_branch(first.snapshot_id, "aside").commit()
    table.update_schema().update_column("a", LongType()).delete_column("gone").commit()
    table.update_schema().rename_column("a", "b").commit()
    table.append(pa.table({"b": [2]}))
    return name, first, table.current_snapshot()


def moment(milliseconds):
    return dt.datetime.fromtimestamp(0, dt.timezone.utc) + dt.timedelta(milliseconds=milliseconds)


@pytest.mark.clusters
def test_time_travel_reads_a_snapshot_with_its_schema(pinned, travelled):
    name, first, second = travelled
    old, new = [{"a": 1, "gone": "x"}], [{"b": 1}, {"b": 2}]
    for clause, expected in [
        (f"VERSION AS OF {first.snapshot_id}", old),
        (f"VERSION AS OF {second.snapshot_id}", new),
        ("VERSION AS OF 'before'", old),
        ("VERSION AS OF 'aside'", [{"b": 1}]),
        ("VERSION AS OF 'main'", new),
        (f"TIMESTAMP AS OF '{moment(second.timestamp_ms - 1)}'", old),
        (f"TIMESTAMP AS OF '{moment(second.timestamp_ms)}'", new),
    ]:
        assert pinned.records(f"SELECT * FROM {name} FOR {clause} ORDER BY 1") == expected, clause
    assert pinned.rows(f"SELECT gone FROM {name} FOR VERSION AS OF 'before' WHERE a = 1") == [("x",)]
    assert pinned.rows(f"SELECT b FROM {name} EXCEPT SELECT a FROM {name} FOR VERSION AS OF 'before'") == [(2,)]


def test_time_travel_names_what_is_missing(client, travelled):
    name, first, _ = travelled
    for clause, missing in [
        ("VERSION AS OF 5", "snapshot 5"),
        ("VERSION AS OF 'nowhere'", 'branch or tag "nowhere"'),
        (f"TIMESTAMP AS OF '{moment(first.timestamp_ms - 1)}'", "snapshot at or before"),
    ]:
        assert missing in client.refusal(f"SELECT * FROM {name} FOR {clause}", "42704")


def test_time_travel_follows_rollbacks_and_upgrades(lake, client):
    table = lake.write("reading.rolled_back", pa.table({"id": [1, 2]}), files=2, properties={"format-version": "1"})
    first, second = table.snapshots()
    table.manage_snapshots().rollback_to_snapshot(first.snapshot_id).commit()
    table.transaction().upgrade_table_version(2).commit_transaction()
    # The log is written by hand, so that its times are known to the millisecond.
    spec_table = SpecTable(lake, "reading.rolled_back")
    log = [(first, first.timestamp_ms), (second, second.timestamp_ms), (first, second.timestamp_ms + 1)]
    entries = [{"snapshot-id": snapshot.snapshot_id, "timestamp-ms": at} for snapshot, at in log]
    spec_table.publish(spec_table.metadata() | {"snapshot-log": entries})
    counts = [
        client.value(f"SELECT count(*) FROM reading.rolled_back FOR TIMESTAMP AS OF '{moment(at)}'") for _, at in log
    ]
    assert counts == [1, 2, 1]
