"""Trino and Spark read the snapshot that a query was bound to, in its columns, or decline the table."""

import datetime as dt
import math
import uuid

import pyarrow as pa
import pytest
from pyiceberg import types as t
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.transforms import IdentityTransform, TruncateTransform

from .harness.clients import tagged
from .harness.deployment import CLUSTERS
from .harness.server import Login, serve
from .harness.spec_table import SpecTable

pytestmark = pytest.mark.parametrize("engine", CLUSTERS)

ID = t.NestedField(1, "id", t.LongType())
KEY = t.NestedField(2, "key", t.IntegerType())
POINT = pa.struct([("x", pa.int32()), ("label", pa.string())])


@pytest.fixture
def name():
    return f"clustered.t{uuid.uuid4().hex}"


@pytest.fixture
def meanwhile(clusters, name):
    """Does something just before the engine first loads the table, which is after the query was bound."""
    pending = []

    def layer(request, rest):
        if pending and request.path.endswith(name.partition(".")[2]):
            pending.pop()()
        return rest(request)

    clusters.relay.layers.insert(0, layer)
    yield pending.append
    clusters.relay.layers.remove(layer)
    assert not pending, "the engine never loaded the table"


def test_a_commit_after_binding_changes_nothing(lake, pinned, name, meanwhile):
    table = lake.write(name, pa.table({"n": [1, 2]}))

    def change():
        table.update_schema().rename_column("n", "m").commit()
        table.overwrite(pa.table({"m": [40]}))

    meanwhile(change)
    assert pinned.rows(f"SELECT sum(n) FROM {name}") == [(3,)]
    assert pinned.rows(f"SELECT sum(m) FROM {name}") == [(40,)]


def test_a_table_that_is_made_again_meanwhile_is_never_read(lake, pinned, name, meanwhile):
    lake.write(name, pa.table({"n": [1, 2]}))

    def replace():
        lake.catalog.drop_table(name)
        lake.write(name, pa.table({"n": [40]}))

    meanwhile(replace)
    pinned.refusal(f"SELECT sum(n) FROM {name}", "XX000")
    assert pinned.value(f"SELECT sum(n) FROM {name}") == 40


def test_a_table_without_a_snapshot_is_empty(lake, pinned, name):
    lake.create(name, pa.schema({"n": pa.int64()}))
    assert pinned.rows(f"SELECT count(*), max(n) FROM {name}") == [(0, None)]


def test_columns_and_members_follow_their_ids_since_the_last_snapshot(lake, pinned, name):
    schema = pa.schema({"a": pa.int32(), "b": pa.string(), "path": pa.list_(POINT), "m": pa.map_(pa.string(), POINT)})
    point = {"x": 2**31 - 1, "label": "old"}
    table = lake.write(
        name, pa.Table.from_pylist([{"a": 1, "b": "s", "path": [point, None], "m": [("k", point)]}], schema)
    )
    with table.update_schema() as update:
        update.update_column("a", t.LongType()).delete_column("b")
        for parent in [("path", "element"), ("m", "value")]:
            update.update_column((*parent, "x"), t.LongType()).delete_column((*parent, "label"))
    with table.update_schema() as update:
        update.rename_column("a", "c").add_column("b", t.StringType())
        for parent in [("path", "element"), ("m", "value")]:
            update.rename_column((*parent, "x"), "y").add_column((*parent, "label"), t.StringType())
    items = "c * 3000000000, b, (path[1]).y + 1, (path[1]).label, path[2] IS NULL, (m['k']).y"
    sql = f"SELECT {items} FROM {name} WHERE c = 1"
    assert pinned.rows(sql) == [(3_000_000_000, None, 2**31, None, True, 2**31 - 1)]


def test_columns_that_have_traded_names_are_not_pruned_by_each_others_bounds(lake, pinned, name):
    table = lake.write(name, pa.table({"a": [1], "b": [10], "s": [{"a": 1, "b": 10}]}))
    for old, new in [("a", "spare"), ("b", "a"), ("spare", "b")]:
        table.update_schema().rename_column(old, new).rename_column(("s", old), new).commit()
    assert pinned.rows(f"SELECT a, (s).a FROM {name} WHERE b = 1 AND (s).b = 1") == [(10, 10)]


def test_bounds_hide_no_nan_zero_or_uuid(lake, pinned, name):
    low, high = uuid.UUID(int=1), uuid.UUID(int=2**128 - 1)
    columns = {
        "x": [5, math.nan],
        "zero": [-0.0, -0.0],
        "s": [{"x": 5.0}, {"x": math.nan}],
        "u": pa.array([low.bytes, high.bytes], pa.uuid()),
    }
    lake.write(name, pa.table(columns))
    assert pinned.value(f"SELECT count(*) FROM {name} WHERE x > 6 AND (s).x > 6 AND zero >= 0 AND u = '{high}'") == 1


@pytest.mark.parametrize("transform", [IdentityTransform(), TruncateTransform(10)], ids=str)
def test_no_comparison_is_true_of_a_partition_of_nulls(lake, pinned, name, transform):
    schema, spec = Schema(ID, KEY), PartitionSpec(PartitionField(2, 1000, transform, "part"))
    table = SpecTable.create(lake, name, schema, spec)
    table.commit(*(table.data([{"id": n, "key": key}], (key,)) for n, key in enumerate([10, 20, None])))
    counts = {
        "key < 20 OR key >= 30": 1,
        "key <> 10": 1,
        "key <> 10 OR key <> 20": 2,
        "key NOT IN (10, 30)": 1,
        "key NOT BETWEEN 20 AND 30": 1,
        "key IS DISTINCT FROM 10": 2,
        "key >= 10 AND key <> 10": 1,
        "key IN (10, 20) AND key < 20": 1,
        "key > 0 AND (key < 20 OR key >= 30)": 1,
        "key = 10 OR key < 0": 1,
    }
    items = ", ".join(f"(SELECT count(*) FROM {name} WHERE {condition})" for condition in counts)
    assert dict(zip(counts, *pinned.rows(f"SELECT {items}"), strict=True)) == counts


def test_deleted_rows_are_gone_by_position_and_by_key(lake, pinned, name):
    table = SpecTable.create(lake, name, Schema(ID, KEY))
    [file] = table.commit(table.data([{"id": n, "key": key} for n, key in enumerate([1, 2, 3, None])]))
    table.commit(table.position_deletes({file: [0]}), table.equality_deletes([{"key": 2}, {"key": None}]))
    table.commit(table.data([{"id": 4, "key": 2}]))
    assert pinned.rows(f"SELECT id FROM {name} ORDER BY id") == [(2,), (4,)]
    assert pinned.value(f"SELECT count(*) FROM {name}") == 2


def test_odd_names_stay_names(lake, pinned, name):
    lake.write(name, pa.table({'Say "x" `y`': [1], "a b'); --": [2], "${java.home}": [3]}))
    assert pinned.rows(f"SELECT * FROM {name}") == [(1, 2, 3)]


def test_uncommitted_writes_are_declined(lake, pinned, name):
    lake.write(name, pa.table({"n": [1, 2]}), files=2)
    engine = pinned.value("SHOW icepilot.engine")
    pinned.pin("datafusion")
    pinned.rows(f"BEGIN; DELETE FROM {name} WHERE n = 1")
    pinned.pin(engine)
    assert "uncommitted" in pinned.refusal(f"SELECT n FROM {name}", "0A000")
    pinned.rows("ROLLBACK")


def test_version_3_is_for_spark_alone(lake, pinned, engine, name):
    table = SpecTable.create(lake, name, Schema(ID), version=3)
    [file] = table.commit(table.data([{"id": n} for n in range(3)]))
    table.commit(*table.deletion_vectors({file: [1]}))
    table.evolve(Schema(ID, t.NestedField(2, "added", t.IntegerType(), initial_default=7)))
    sql = f"SELECT id, added FROM {name} ORDER BY id"
    if engine == "spark":
        assert pinned.rows(sql) == [(0, 7), (2, 7)]
    else:
        assert "format version 3" in pinned.refusal(sql, "0A000")


def test_a_time_column_keeps_only_spark_from_a_table(lake, pinned, engine, name):
    lake.write(name, pa.table({"id": [1], "at": [dt.time(1, 2)]}))
    if engine == "trino":
        assert pinned.rows(f"SELECT * FROM {name}") == [(1, dt.time(1, 2))]
    else:
        assert "time" in pinned.refusal(f"SELECT id FROM {name}", "0A000")


def test_nanoseconds_are_declined(lake, pinned, name):
    table = SpecTable.create(lake, name, Schema(ID, t.NestedField(2, "at", t.TimestampNanoType())), version=3)
    table.commit(table.data([{"id": 1, "at": 1}]))
    pinned.refusal(f"SELECT id FROM {name}", "0A000")


def test_masks_hold(lake, clusters, engine, tmp_path):
    config = """
        [engines.datafusion]
        type = "datafusion"
        largest_scan = "1B"
        [groups.masked]
        guards.mask = { "lake.shop.customers.name" = "null", "lake.shop.customers.email" = "hash" }
        [users]
        mia = { password = "secret", group = "masked" }
    """
    hashes = "SELECT email FROM shop.customers ORDER BY id"
    with (
        serve(tmp_path, lake.config() + clusters.config(engine) + config) as server,
        server.client(login=Login("mia", "secret"), engine=engine) as mia,
    ):
        sql, tag = tagged("SELECT count(name), count(*) FILTER (WHERE name LIKE '%'), count(*) > 0 FROM shop.customers")
        assert mia.rows(sql) == [(0, 0, True)]
        assert mia.recorded(tag)["engine"] == engine
        assert "sha" not in mia.explain(f"VERBOSE {sql}").partition("plan on")[2]
        mia.pin("datafusion")
        expected = mia.rows(hashes)
        mia.pin("auto")
        rows, record = mia.observe(hashes)
    assert (rows, record["engine"]) == (expected, engine)
    assert not any("@" in (email or "") for (email,) in rows)
