"""Metadata tables, against what PyIceberg's `inspect` makes of the same table."""

from datetime import date, datetime, timezone
from decimal import Decimal

import pyarrow as pa
import pytest
from pyiceberg import types as t
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.transforms import BucketTransform, IdentityTransform, MonthTransform
from pyiceberg.types import NestedField

from .harness.spec_table import SpecTable

KINDS = ["snapshots", "history", "refs", "manifests", "files", "data_files", "delete_files", "partitions"]
ID, REGION = NestedField(1, "id", t.LongType()), NestedField(2, "region", t.StringType())
# Spark has these, and PyIceberg doesn't.
NEWER_COLUMNS = ["first_row_id", "referenced_data_file", "content_offset", "content_size_in_bytes"]


def rows(start):
    numbers = range(start, start + 6)
    return pa.table(
        {
            "id": numbers,
            "region": [[None if n >= 20 else "c", "a", "b"][n % 3] for n in numbers],
            "day": [date(2024, 1 + n % 2, 5) for n in numbers],
            "price": pa.array([Decimal(n) / 4 for n in numbers], pa.decimal128(9, 2)),
            "weight": [n / 2 for n in numbers],
        }
    )


@pytest.fixture(scope="module", params=["1", "2"], ids=["v1", "v2"])
def evolved(lake, request):
    """Three specs, an overwrite, a tag, a branch and a rollback."""
    table = lake.write(f"inspected.v{request.param}", rows(0), properties={"format-version": request.param})
    first = table.current_snapshot().snapshot_id
    table.update_spec().add_identity("region").commit()
    table.append(rows(10))
    table.update_spec().add_field("day", MonthTransform()).add_field("id", BucketTransform(2)).commit()
    table.append(rows(20))
    table.delete("id = 11")
    kept = table.current_snapshot().snapshot_id
    table.append(rows(30))
    table.manage_snapshots().rollback_to_snapshot(kept).commit()
    with table.manage_snapshots() as refs:
        refs.create_tag(first, "first", max_ref_age_ms=10**12)
    if request.param == "2":
        table.manage_snapshots().create_branch(kept, "audit", None, 10**11, 3).commit()
    return table


@pytest.fixture
def reader(server):
    with server.client("flight") as client:
        yield client


def comparable(value):
    """PyIceberg's instants have no zone, its maps have any order, and it has empty lists where there are none."""
    if isinstance(value, datetime):
        return value.replace(tzinfo=timezone.utc)
    if isinstance(value, dict):
        return {name: comparable(member) for name, member in sorted(value.items())}
    if isinstance(value, list):
        return (
            sorted(value) if value and isinstance(value[0], tuple) else [comparable(each) for each in value]
        ) or None
    return value


@pytest.mark.parametrize("kind", KINDS)
def test_it_agrees_with_pyiceberg(reader, evolved, kind):
    expected = getattr(evolved.inspect, kind)()
    namespace, name = evolved.name()
    with reader.connection.cursor() as cursor:
        cursor.execute(f'SELECT * FROM {namespace}."{name}${kind}"')
        found = cursor.fetch_arrow_table()
    found = found.drop_columns(NEWER_COLUMNS if kind.endswith("files") else [])
    assert found.column_names == expected.column_names
    found, expected = (sorted(map(comparable, each.to_pylist()), key=str) for each in (found, expected))
    assert found == expected


def test_both_spellings_name_one_table(client, evolved):
    namespace, name = evolved.name()
    trino = client.rows(f'SELECT * FROM {namespace}."{name}$snapshots"')
    assert client.rows(f"SELECT * FROM lake.{namespace}.{name}.snapshots") == trino
    assert len(trino) == len(evolved.snapshots())


def test_they_are_filtered_and_joined_like_any_table(client, evolved):
    name = "lake." + ".".join(evolved.name())
    undone = f"""SELECT s.operation, s.summary['added-records'] FROM {name}.history h
        JOIN {name}.snapshots s USING (snapshot_id) WHERE NOT h.is_current_ancestor"""
    assert client.rows(undone) == [("append", "6")]
    assert client.value(f"SELECT sum(record_count) FROM {name}.partitions WHERE (partition).region = 'a'") == 4
    assert client.value(f"SELECT max(((readable_metrics).id).upper_bound) FROM {name}.files") == 25
    assert len(client.rows(f"SELECT * FROM {name}.files LIMIT 2")) == 2
    assert client.value(f"SELECT count(*) FROM {name} t JOIN {name}.files f ON f.file_path = t._file") == 17


@pytest.mark.parametrize("kind", KINDS)
def test_a_table_without_snapshots_has_no_rows_in_them(lake, client, kind):
    lake.create(f"inspected.empty_{kind}", rows(0).schema)
    assert client.rows(f"SELECT * FROM lake.inspected.empty_{kind}.{kind}") == []


def test_delete_files_and_lineage(lake, reader):
    spec = PartitionSpec(PartitionField(2, 1000, IdentityTransform(), "region"))
    table = SpecTable.create(lake, "inspected.deletes", Schema(ID, REGION), spec, version=3)
    first, _ = table.commit(table.data([{"id": 1}, {"id": 2}, {"id": 3}], ("a",)), table.data([{"id": 4}], ("b",)))
    vector, _ = table.commit(*table.deletion_vectors({first: [0, 1]}), table.equality_deletes([{"id": 4}], ("b",)))

    def select(columns, kind):
        return reader.rows(f"SELECT {columns} FROM lake.inspected.deletes.{kind} ORDER BY 1, 2")

    assert select(f"content, (partition).region, file_format, equality_ids, {', '.join(NEWER_COLUMNS)}", "files") == [
        (0, "a", "PARQUET", None, 0, None, None, None),
        (0, "b", "PARQUET", None, 3, None, None, None),
        (1, "a", "PUFFIN", None, None, first.location, 4, vector.entry["content_size_in_bytes"]),
        (2, "b", "PARQUET", [1], None, None, None, None),
    ]
    assert select("content, record_count", "delete_files") == [(1, 2), (2, 1)]
    counts = ", ".join(
        f"{kind}_delete_{what}_count" for kind in ("position", "equality") for what in ("record", "file")
    )
    assert select(f"record_count, file_count, {counts}", "partitions") == [(1, 1, 0, 0, 1, 1), (3, 1, 2, 1, 0, 0)]
    assert select("content, added_data_files_count, added_delete_files_count", "manifests") == [(0, 2, 0), (1, 0, 2)]


def test_a_partition_field_outlives_its_column_and_its_name(lake, reader):
    spec = PartitionSpec(PartitionField(2, 1000, IdentityTransform(), "region"))
    table = SpecTable.create(lake, "inspected.dropped", Schema(ID, REGION), spec)
    table.commit(table.data([{"id": 1}], ("a",)))
    table.repartition(PartitionSpec())
    table.evolve(Schema(ID, NestedField(3, "region", t.IntegerType())))
    table.repartition(PartitionSpec(PartitionField(3, 1001, IdentityTransform(), "region")))
    table.commit(table.data([{"id": 2}], (7,)))
    assert reader.rows("SELECT spec_id, partition FROM lake.inspected.dropped.partitions ORDER BY 1") == [
        (0, {"region_1000": "a", "region": None}),
        (2, {"region_1000": None, "region": 7}),
    ]


def test_as_in_spark_equal_partitions_of_two_specs_are_one_row(lake, reader):
    table = SpecTable.create(lake, "inspected.merged", Schema(ID, REGION))
    table.commit(table.data([{"id": 1}]))
    table.repartition(PartitionSpec(PartitionField(2, 1000, IdentityTransform(), "region")))
    table.commit(table.data([{"id": 2}], (None,)))
    assert reader.rows("SELECT partition, record_count FROM lake.inspected.merged.partitions") == [
        ({"region": None}, 2)
    ]


def test_members_of_structs_have_metrics_under_their_full_names(lake, client):
    lake.write("inspected.nested", pa.table({"place": [{"city": "Oslo"}, {"city": None}]}))
    metrics = '((readable_metrics)."place.city")'
    select = f"SELECT {metrics}.value_count, {metrics}.null_value_count FROM lake.inspected.nested.files"
    assert client.rows(select) == [(2, 1)]


def test_an_unknown_kind_or_table_does_not_exist(client):
    assert "nums$nothing" in client.refusal('SELECT * FROM demo."nums$nothing"', "42P01")
    assert "nothing" in client.refusal('SELECT * FROM demo."nothing$files"', "42P01")
