"""Values that a file doesn't store, or stores in another shape: defaults, partition values, members and lineage."""

import uuid
from datetime import date, datetime, time, timezone
from decimal import Decimal

import pyarrow as pa
import pytest
from pyiceberg import types as t
from pyiceberg.partitioning import UNPARTITIONED_PARTITION_SPEC, PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.transforms import IdentityTransform
from pyiceberg.types import NestedField

from .harness.spec_table import SpecTable

ID = NestedField(1, "id", t.LongType())
AN_ID = "f79c3e09-677c-4bbd-a479-3f349cb785e7"
# Each type, a default as the specification spells it in JSON, and what a client gets.
DEFAULTS = [
    ("boolean", True, True),
    ("int", -7, -7),
    ("long", 2**53 + 1, 2**53 + 1),
    ("float", 1.5, 1.5),
    ("double", 0.1, 0.1),
    ("decimal(9, 2)", "14.20", Decimal("14.20")),
    ("date", "1969-12-31", date(1969, 12, 31)),
    ("time", "22:31:08.123456", time(22, 31, 8, 123456)),
    ("timestamp", "2017-11-16T22:31:08.123456", datetime(2017, 11, 16, 22, 31, 8, 123456)),
    ("timestamptz", "2017-11-16T22:31:08+00:00", datetime(2017, 11, 16, 22, 31, 8, tzinfo=timezone.utc)),
    ("timestamp_ns", "1969-12-31T23:59:59.999999999", datetime(1969, 12, 31, 23, 59, 59, 999999)),
    ("string", "it's \\ é", "it's \\ é"),
    ("uuid", AN_ID, uuid.UUID(AN_ID)),
    ("fixed[2]", "00FF", b"\0\xff"),
    ("binary", "5C00", b"\\\0"),
]


@pytest.fixture
def create(lake):
    def create(*fields, spec=UNPARTITIONED_PARTITION_SPEC, properties=None):
        return SpecTable.create(lake, f"defaults.t{uuid.uuid4().hex}", Schema(ID, *fields), spec, 3, properties)

    return create


def members(*fields):
    return t.StructType(*(NestedField(*field) for field in fields))


def stored(name, kind, field_id):
    return pa.field(name, kind, metadata={"PARQUET:field_id": str(field_id)})


def test_an_initial_default_of_each_type(create, pinned):
    table = create()
    table.commit(table.data([{"id": 1}]))
    metadata = table.metadata()
    added = [
        {"id": n, "name": f"c{n}", "type": kind, "required": False, "initial-default": default}
        for n, (kind, default, _) in enumerate(DEFAULTS, 2)
    ]
    schema = {"type": "struct", "schema-id": 1, "fields": metadata["schemas"][0]["fields"] + added}
    changes = {"schemas": [*metadata["schemas"], schema], "current-schema-id": 1, "last-column-id": added[-1]["id"]}
    table.publish(metadata | changes)
    assert pinned.rows(f"SELECT * FROM {table.name}") == [(1, *(value for _, _, value in DEFAULTS))]


def test_a_default_is_only_for_files_without_the_column(create, pinned):
    table = create()
    table.commit(table.data([{"id": 1}]))
    table.evolve(Schema(ID, NestedField(2, "n", t.IntegerType(), initial_default=7, write_default=8)))
    table.commit(table.data([{"id": 2, "n": None}, {"id": 3, "n": 9}]))
    assert pinned.rows(f"SELECT id, n FROM {table.name} ORDER BY id") == [(1, 7), (2, None), (3, 9)]
    for condition, expected in [("n = 7", 1), ("n IS NULL", 2), ("n <> 7", 3)]:
        assert pinned.value(f"SELECT id FROM {table.name} WHERE {condition}") == expected
    assert pinned.rows(f"SELECT count(n), min(n) FROM {table.name}") == [(2, 7)]


def test_a_partition_value_comes_before_a_default(create, pinned):
    spec = PartitionSpec(PartitionField(2, 1000, IdentityTransform(), "region"))
    table = create(NestedField(2, "region", t.StringType(), initial_default="none"), spec=spec)
    table.commit(*(table.data([{"id": n}], (region,)) for n, region in enumerate(["a", "b'", "c"])))
    table.repartition(UNPARTITIONED_PARTITION_SPEC)
    table.commit(table.data([{"id": 3}]))
    assert pinned.rows(f"SELECT * FROM {table.name} ORDER BY id") == list(enumerate(["a", "b'", "c", "none"]))
    assert pinned.value(f"SELECT id FROM {table.name} WHERE upper(region) = 'C'") == 2


def test_members_are_found_by_id_at_any_depth(create, flight):
    def nested(point):
        inner = t.ListType(8, point(30), element_required=False)
        return [
            NestedField(2, "point", point(10)),
            NestedField(3, "path", t.ListType(5, point(20), element_required=False)),
            NestedField(4, "paths", t.MapType(6, t.StringType(), 7, inner, value_required=False)),
        ]

    def before(n):
        return members((n, "x", t.IntegerType()), (n + 1, "y", t.IntegerType()), (n + 2, "gone", t.IntegerType()))

    def after(n):
        swapped = members((n + 1, "x", t.LongType()), (n, "y", t.IntegerType()), (n + 3, "gone", t.IntegerType()))
        return t.StructType(*swapped.fields, NestedField(n + 4, "unit", t.StringType(), initial_default="m"))

    def rows(point):
        return [
            {"id": 1, "point": point, "path": [point, None], "paths": [("a", [None, point]), ("b", None)]},
            {"id": 2, "point": None, "path": None, "paths": None},
            {"id": 3, "point": None, "path": [], "paths": []},
        ]

    table = create(*nested(before))
    table.commit(table.data(rows({"x": 1, "y": 2, "gone": 3})))
    table.evolve(Schema(ID, *nested(after)))
    newer = {"x": 4, "y": 5, "gone": 6, "unit": None}
    table.commit(table.data([rows(newer)[0] | {"id": 4}]))
    expected = [*rows({"x": 2, "y": 1, "gone": None, "unit": "m"}), rows(newer)[0] | {"id": 4}]
    assert flight.records(f"SELECT * FROM {table.name} ORDER BY id") == expected
    assert flight.value(f"SELECT id FROM {table.name} WHERE (point).x = 2") == 1


def test_files_without_ids_are_read_through_the_name_mapping(create, flight):
    mapping = """[{"field-id": 1, "names": ["id", "ID"]},
        {"field-id": 2, "names": ["where"], "fields": [{"field-id": 3, "names": ["town"]}]}]"""
    place = NestedField(2, "place", members((3, "city", t.StringType())))
    table = create(place, properties={"schema.name-mapping.default": mapping})
    table.commit(table.data(pa.table({"where": [{"zip": 1, "town": "Oslo"}], "ID": [1]})))
    table.commit(table.data(pa.table({"id": [2], "place": [{"city": "unmapped"}]})))
    assert flight.rows(f"SELECT * FROM {table.name} ORDER BY id") == [(1, {"city": "Oslo"}), (2, None)]


def test_text_stored_as_plain_bytes_and_instants_stored_as_int96(create, pinned):
    table = create(NestedField(2, "word", t.StringType()), NestedField(3, "at", t.TimestamptzType()))
    at = datetime(1500, 1, 2, 3, 4, 5, 6, tzinfo=timezone.utc)
    schema = pa.schema([stored("word", pa.binary(), 2), stored("at", pa.timestamp("us"), 3)])
    table.commit(table.data(pa.table([["é\\x41".encode()], [at]], schema=schema), use_deprecated_int96_timestamps=True))
    assert pinned.rows(f"SELECT word, at FROM {table.name}") == [("é\\x41", at)]


def test_columns_named_like_an_engines_own(create, pinned):
    names = ["file_index", "file_row_number", "filename", "ID"]
    table = create(*(NestedField(n, name, t.LongType()) for n, name in enumerate(names, 2)))
    _, second = table.commit(*(table.data([{"id": n + m} | dict.fromkeys(names, 9) for m in (0, 1)]) for n in (0, 2)))
    table.commit(*table.deletion_vectors({second: [0]}))
    assert pinned.rows(f"SELECT * FROM {table.name} ORDER BY 1") == [(n, 9, 9, 9, 9) for n in (0, 1, 3)]


def test_lineage_is_inherited_unless_it_is_stored(create, pinned):
    table = create()
    first, second = table.commit(table.data([{"id": 10}, {"id": 11}]), table.data([{"id": 12}, {"id": 13}]))
    lineage = [(14, 0, None), (15, None, None), (16, 1, 1)]
    names = ["id", "_row_id", "_last_updated_sequence_number"]
    third = table.data([dict(zip(names, row, strict=True)) for row in lineage])
    table.commit(third, *table.deletion_vectors({first: [0, 1], second: [0]}))
    assert pinned.rows(f"SELECT {', '.join(names)}, _pos, _file FROM {table.name} ORDER BY id") == [
        (13, 3, 1, 1, second.location),
        (14, 0, 2, 0, third.location),
        (15, 5, 2, 1, third.location),
        (16, 1, 1, 2, third.location),
    ]
    assert pinned.value(f"SELECT id FROM {table.name} WHERE _row_id = 5") == 15
    assert pinned.value(f"SELECT id FROM {table.name} WHERE _pos = 1 AND _file = '{second.location}'") == 13


def test_rows_from_before_version_3_have_no_lineage_until_its_first_commit(lake, pinned, engine):
    table = SpecTable.create(lake, f"defaults.upgraded_{engine}", Schema(ID))
    table.commit(table.data([{"id": 1}]))
    table.publish(table.metadata() | {"format-version": 3, "next-row-id": 0})
    select = f"SELECT id, _row_id, _last_updated_sequence_number FROM {table.name} ORDER BY id"
    assert pinned.rows(select) == [(1, None, None)]
    table.commit(table.data([{"id": 2}]))
    assert pinned.rows(select) == [(1, 0, 1), (2, 1, 2)]
