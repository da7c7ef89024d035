"""Compaction of tables with deletes, evolution, nested types and lineage: read, compact, read, on every engine."""

import datetime as dt
import math

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.transforms import IdentityTransform
from pyiceberg.types import LongType, NestedField, StringType, TimestampNanoType

from .harness.clients import ENGINES
from .harness.spec_table import SpecTable

ID, REGION = NestedField(1, "id", LongType()), NestedField(2, "region", StringType())
BY_REGION = PartitionSpec(PartitionField(2, 1000, IdentityTransform(), "region"))
BY_ID = PartitionSpec(PartitionField(1, 1001, IdentityTransform(), "id"))


@pytest.fixture
def name(request):
    return "compacted." + "".join(letter if letter.isalnum() else "_" for letter in request.node.name)[-50:].lower()


@pytest.fixture
def survives(server, name):
    """Checks that a query of the table gives the expected rows before and after a rewrite, and returns its result."""

    def check(query, expected, arguments="options => map('rewrite-all', 'true')"):
        def read(moment):
            for engine in ENGINES:
                with server.client(engine=engine) as reader:
                    assert reader.rows(query.format(name)) == expected, f"{engine}, {moment}"

        read("before")
        with server.client() as client:
            [result] = client.records(f"CALL system.rewrite_data_files('{name}', {arguments})")
        assert result["rewritten_data_files_count"] > 0
        read("after")
        return result

    return check


def numbered(ids, **others):
    return [{"id": number} | others for number in ids]


def test_an_equality_delete_spares_null_keys(lake, name, survives):
    table = SpecTable.create(lake, name, Schema(ID, REGION))
    table.commit(table.data([{"region": key} for key in ("p", None, "q")]))
    table.commit(table.equality_deletes([{"region": "p"}]))
    result = survives("SELECT region FROM {} ORDER BY region", [("q",), (None,)])
    assert (result["removed_delete_files_count"], len(table.files())) == (1, 1)
    assert lake.catalog.load_table(name).scan().to_arrow()["region"].to_pylist() == [None, "q"]


def test_a_key_that_came_back_after_its_delete_stays(lake, name, survives):
    table = SpecTable.create(lake, name, Schema(ID, REGION))
    table.commit(table.data(numbered([1, 2], region="old")))
    table.commit(table.equality_deletes(numbered([1])), table.data(numbered([1], region="new")))
    survives("SELECT * FROM {} ORDER BY id", [(1, "new"), (2, "old")])


@pytest.mark.parametrize("spec", [PartitionSpec(), BY_ID], ids=["unpartitioned", "by_id"])
@pytest.mark.parametrize("where", ["id = 7", "region = 'west'", "region = 'east'"])
def test_a_delete_stays_in_its_partition_when_the_spec_changes(lake, name, survives, spec, where):
    table = SpecTable.create(lake, name, Schema(ID, REGION), BY_REGION)
    table.commit(*(table.data(numbered([7, 8], region=region), (region,)) for region in ("east", "west")))
    table.commit(table.equality_deletes(numbered([7]), ("east",)))
    spec_id = table.repartition(spec)
    arguments = f"options => map('rewrite-all', 'true'), where => $${where}$$"
    survives("SELECT * FROM {} ORDER BY id, region", [(7, "west"), (8, "east"), (8, "west")], arguments)
    assert (where == "id = 7") == all(file.spec_id == spec_id for file in table.files())


def test_rows_move_to_the_current_partition_spec(lake, name, survives):
    table = SpecTable.create(lake, name, Schema(ID, REGION))
    for ids in ([1, 2, 3], [4, 5, 6]):
        table.commit(table.data([{"id": number, "region": ("east", "west", None)[number % 3]} for number in ids]))
    table.repartition(BY_REGION)
    survives(
        "SELECT id FROM {} WHERE region = 'east' ORDER BY id",
        [(3,), (6,)],
        "sort_order => 'id DESC', options => map('min-input-files', '2')",
    )
    stored = {file.partition: pq.read_table(file.path)["id"].to_pylist() for file in table.files()}
    assert stored == {("east",): [6, 3], ("west",): [4, 1], (None,): [5, 2]}


def test_renamed_and_dropped_columns_keep_their_meaning(lake, name, survives):
    table = lake.write(name, pa.table({"a": [1], "b": ["s"]}))
    table.update_schema().rename_column("a", "c").delete_column("b").commit()
    table.update_schema().add_column("b", StringType()).commit()
    survives("SELECT c, b FROM {}", [(1, None)])


def test_a_delete_on_a_dropped_column_is_applied(lake, name, survives):
    table = SpecTable.create(lake, name, Schema(ID, REGION))
    table.commit(table.data(numbered([1], region="east") + numbered([2], region="west")))
    table.commit(table.equality_deletes([{"region": "east"}]))
    table.evolve(Schema(ID))
    survives("SELECT * FROM {}", [(2,)])


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT x = 5, x = 'NaN' FROM {} ORDER BY id", [(True, False), (False, True), (True, False)]),
        ("SELECT count(*) FROM {} WHERE x <> 5", [(1,)]),
    ],
    ids=["values", "count"],
)
def test_nan_between_equal_bounds(lake, name, survives, query, expected):
    lake.write(name, pa.table({"id": [1, 2, 3], "x": [5.0, math.nan, 5.0]}))
    survives(query, expected)


def test_a_delete_file_stays_while_a_file_that_it_names_does(lake, name, survives):
    table = SpecTable.create(lake, name, Schema(ID))
    first, second = table.commit(table.data(numbered(range(4))), table.data(numbered(range(4, 8))))
    table.commit(table.position_deletes({first: [0, 1], second: [3]}))
    query, expected = "SELECT id FROM {} ORDER BY id", [(number,) for number in range(2, 7)]
    assert (
        survives(query, expected, "options => map('rewrite-all', 'true', 'max-files-to-rewrite', '1')")[
            "removed_delete_files_count"
        ]
        == 0
    )
    assert survives(query, expected)["removed_delete_files_count"] == 1


def test_a_file_with_no_live_row_is_replaced_by_none(lake, name, survives):
    table = SpecTable.create(lake, name, Schema(ID))
    [file] = table.commit(table.data(numbered([1, 2])))
    table.commit(table.position_deletes({file: [0, 1]}))
    assert survives("SELECT count(*) FROM {}", [(0,)], "strategy => 'binpack'")["added_data_files_count"] == 0
    assert table.files() == []


def test_row_lineage_survives_vectors_and_a_sort(lake, name, survives):
    table = SpecTable.create(lake, name, Schema(ID), version=3)
    [first] = table.commit(table.data(numbered([10, 11, 12])))
    [second] = table.commit(table.data(numbered([13, 14])))
    table.commit(*table.deletion_vectors({first: [1], second: [0]}), table.data(numbered([11], _row_id=1)))
    query = "SELECT id, _row_id, _last_updated_sequence_number FROM {} ORDER BY id"
    expected = [(10, 0, 1), (11, 1, 3), (12, 2, 1), (14, 4, 2)]
    result = survives(query, expected, "sort_order => 'id DESC', options => map('rewrite-all', 'true')")
    assert result["removed_delete_files_count"] == 2
    [file] = table.files()
    assert pq.read_table(file.path)["_row_id"].to_pylist() == [4, 2, 1, 0]


def test_a_default_is_written_out(lake, name, survives):
    table = SpecTable.create(lake, name, Schema(ID), version=3)
    table.commit(table.data(numbered([1])))
    table.evolve(Schema(ID, NestedField(2, "region", StringType(), initial_default="east", write_default="west")))
    table.commit(table.data(numbered([2], region=None)))
    survives("SELECT * FROM {} ORDER BY id", [(1, "east"), (2, None)])


def test_nanoseconds_are_kept_and_sorted_by(lake, name, survives):
    table = SpecTable.create(lake, name, Schema(NestedField(1, "at", TimestampNanoType())), version=3)
    table.commit(table.data([{"at": nanoseconds} for nanoseconds in (1_002, 1_003, 1_001)]))
    expected = [(dt.datetime(1970, 1, 1, microsecond=1),)] * 3
    survives('SELECT "at" FROM {}', expected, "sort_order => 'at', options => map('rewrite-all', 'true')")
    [file] = table.files()
    assert pq.read_table(file.path)["at"].cast(pa.int64()).to_pylist() == [1_001, 1_002, 1_003]


@pytest.mark.parametrize("arguments", ["strategy => 'binpack'", "sort_order => 'id DESC'"], ids=["binpack", "sort"])
def test_nested_values_are_kept(lake, name, survives, arguments):
    place = pa.struct([("city", pa.string()), ("counts", pa.map_(pa.string(), pa.list_(pa.int32())))])
    places = [None, {"city": None, "counts": None}, {"city": "Oslo", "counts": [("a", [1, None]), ("b", None)]}]
    columns = {
        "id": range(6),
        "place": pa.array(places * 2, place),
        "visits": pa.array([None, [], places] * 2, pa.list_(place)),
        "labels": pa.array([None, [], [(1, "x"), (2, None)]] * 2, pa.map_(pa.int32(), pa.string())),
    }
    # PyIceberg would turn a NULL list of structs into an empty one, in writing and in reading.
    rows, table = pa.table(columns), SpecTable(lake, name)
    lake.create(name, rows.schema)
    table.commit(*(table.data([row]) for row in rows.to_pylist()))
    survives("SELECT count(place), count(visits), count(labels) FROM {}", [(4, 4, 4)], arguments)
    [file] = table.files()
    assert sorted(pq.read_table(file.path).to_pylist(), key=lambda row: row["id"]) == rows.to_pylist()


def test_files_that_cannot_be_read_are_refused_by_name(lake, name, client):
    table = SpecTable.create(lake, name, Schema(ID))
    table.commit(table.data(numbered([1]), file_format="ORC"))
    call = f"CALL system.rewrite_data_files('{name}', options => map('rewrite-all', 'true'))"
    assert "ORC" in client.refusal(call, "0A000")


def test_a_manifest_that_miscounts_its_rows_stops_the_rewrite(lake, name, client):
    table = SpecTable.create(lake, name, Schema(ID))
    [file] = table.commit(table.data(numbered([1, 2, 3])).having(record_count=4))
    call = f"CALL system.rewrite_data_files('{name}', options => map('rewrite-all', 'true'))"
    assert "rows" in client.refusal(call, "XX000", "XX001")
    assert list(file.path.parent.iterdir()) == [file.path]
