"""The loop that compacts and sorts tables unasked. PyIceberg judges what it commits."""

import math
import re
import socket
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from pyiceberg.conversions import from_bytes
from pyiceberg.exceptions import CommitFailedException
from pyiceberg.expressions import EqualTo
from pyiceberg.schema import Schema
from pyiceberg.table.snapshots import Operation
from pyiceberg.transforms import BucketTransform
from pyiceberg.types import LongType, NestedField, StringType

from .harness import events
from .harness.clients import ENGINES, PROTOCOLS
from .harness.lake import Lake, data_files, local_path, read_back, split
from .harness.layout import is_sorted, operations, query_until_sorted
from .harness.process import run
from .harness.server import policy, serve
from .harness.spec_table import SpecTable
from .harness.wait import wait_for


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    return Lake(tmp_path_factory.mktemp("healed"))


@pytest.fixture(scope="module")
def advised(tmp_path_factory):
    """A catalog that no policy gives any autonomy over."""
    return Lake(tmp_path_factory.mktemp("advised"), "advised")


@pytest.fixture(scope="module")
def server(lake, advised, tmp_path_factory):
    config = lake.config() + advised.config() + policy("lake.*", "act_and_report") + policy("advised.*")
    with serve(tmp_path_factory.mktemp("server"), config) as server:
        yield server


def append_at_once(table, rows, files):
    """In one commit, so that the loop never sees half of them."""
    with table.transaction() as transaction:
        for part in split(rows, files):
            transaction.append(part)


def heal(lake, client, name, rows, properties=None):
    """Writes `rows` as ten files, and returns the table once it has been compacted."""
    table = lake.create(name, rows.schema, properties)
    append_at_once(table, rows, files=10)
    return compacted(client, table)


def compacted(client, table):
    name = ".".join(("lake", *table.name()))
    wait_for(f"{name} to be compacted", lambda: operations(client, name))
    return table.refresh()


def test_a_fragmented_table_is_sorted_on_what_queries_filter_on(tmp_path):
    lake = Lake(tmp_path)
    table, rows = events.write_fragmented(lake)
    assert (len(rows), len(data_files(table))) == (1_000_000, 200)

    def workload(server):
        """The answers, which must be the same by every route, and the records by route."""
        answers, records = [], {}
        for protocol in PROTOCOLS:
            for engine in ENGINES:
                with server.client(protocol, engine) as client:
                    answer, records[protocol, engine] = zip(*map(client.observe, events.QUERIES), strict=True)
                assert {record["engine"] for record in records[protocol, engine]} == {engine}
                answers.append(answer)
        assert all(answer == answers[0] for answer in answers)
        return answers[0], records

    # Small files are merged before any query is seen, so this server only watches.
    with serve(tmp_path, lake.config() + policy("lake.*")) as server:
        answers, before = workload(server)
    chosen = rows.filter(pc.field("device") == "device-0042")
    assert answers[0] == [(len(chosen), pc.sum(chosen["id"]).as_py(), pc.max(chosen["reading"]).as_py())]
    assert len(data_files(table)) == 200

    with serve(tmp_path, lake.config() + policy("lake.*", "act_and_report")) as server, server.client() as client:
        sort = query_until_sorted(client, "lake.iot.events", "device", events.QUERIES)
        answers_after, after = workload(server)
        first = operations(client, "lake.iot.events")[0]
        [health] = client.records("SELECT * FROM icepilot.tables")

    files = data_files(table)
    assert len(files) <= 4
    assert is_sorted(table, "device")
    assert read_back(table).equals(rows)
    assert answers_after == answers
    for route in before:
        for old, new in zip(before[route], after[route], strict=True):
            assert old["files_scanned"] == 200
            assert new["files_scanned"] <= len(files)
            assert 0 < new["bytes_scanned"] < old["bytes_scanned"] / 10, route

    assert (first["files_before"], sort["files_after"]) == (200, len(files))
    assert (sort["rows_before"], sort["rows_after"]) == (len(rows), len(rows))
    assert sort["bytes_after"] == sum(file.file_size_in_bytes for file in files)
    assert (health["status"], health["data_files"]) == ("healthy", len(files))
    assert "device" in health["sort_order"]


def test_a_single_file_is_sorted_again_when_the_filters_change(lake, client, full):
    rows = events.generate(2_000_000 if full else 400_000)
    table = lake.write("iot.single", rows)
    for column, value in [("device", "'device-0042'"), ("account", "42")]:
        queries = [f"SELECT max(reading), max(seen_at), sum(id) FROM iot.single WHERE {column} = {value}"]
        sort = query_until_sorted(client, "lake.iot.single", column, queries)
        assert (sort["kind"], sort["files_before"]) == ("sort", 1)
        assert is_sorted(table, column)
        assert read_back(table).equals(rows)
        for file in data_files(table):
            leading = table.sort_orders()[file.sort_order_id].fields[0]
            assert table.schema().find_column_name(leading.source_id) == column


def test_a_table_larger_than_the_memory_limit_is_sorted(tmp_path):
    lake, rows = Lake(tmp_path), events.generate(200_000)
    rows = rows.append_column("body", pc.binary_repeat(rows["device"], 60))
    assert rows.nbytes > 2 * (64 << 20)
    table = lake.write("iot.wide", rows, files=4)
    config = lake.config() + '[maintenance]\nmemory = "64MiB"\n' + policy("lake.*", "act_and_report")
    with serve(tmp_path, config) as server, server.client() as client:
        queries = ["SELECT max(reading) FROM iot.wide WHERE device = 'device-0042'"]
        query_until_sorted(client, "lake.iot.wide", "device", queries)
    assert is_sorted(table, "device")
    assert read_back(table).equals(rows)


def test_the_commit_is_a_replace_with_right_metrics(lake, client):
    rows = events.generate(5000)
    rows = rows.append_column("note", pa.array([None if n % 5 == 0 else f"{n:05} {'é' * 30}" for n in range(5000)]))
    table = heal(lake, client, "iot.metrics", rows)

    snapshot = table.current_snapshot()
    assert snapshot.summary.operation == Operation.REPLACE
    counts = ["added-data-files", "deleted-data-files", "total-data-files", "total-records"]
    assert [snapshot.summary[name] for name in counts] == ["1", "10", "1", "5000"]
    assert len(table.scan(snapshot_id=snapshot.parent_snapshot_id).to_arrow()) == len(rows)

    [file] = data_files(table)
    assert (file.record_count, file.file_size_in_bytes) == (len(rows), local_path(file).stat().st_size)
    stored = pq.ParquetFile(local_path(file)).schema_arrow
    for field in table.schema().fields:
        key, values = field.field_id, rows[field.name]
        assert stored.field(field.name).metadata[b"PARQUET:field_id"] == str(key).encode()
        assert (file.value_counts[key], file.null_value_counts[key]) == (len(rows), values.null_count)
        assert file.column_sizes[key] > 0
        extremes = pc.min_max(values.cast(pa.int64()) if field.name == "seen_at" else values).as_py()
        lower, upper = (from_bytes(field.field_type, bounds[key]) for bounds in (file.lower_bounds, file.upper_bounds))
        if field.name == "note":  # Long text has its bounds truncated.
            assert extremes["min"].startswith(lower)
            assert upper >= extremes["max"]
        else:
            assert (lower, upper) == (extremes["min"], extremes["max"])


def test_nan_survives(lake, client):
    values = [5.0, math.nan, 5.0] * 10
    table = heal(lake, client, "iot.nan", pa.table({"id": range(30), "x": values}))
    assert list(map(str, read_back(table)["x"].to_pylist())) == list(map(str, values))
    assert data_files(table)[0].nan_value_counts[table.schema().find_field("x").field_id] == 10
    assert client.value("SELECT count(*) FROM iot.nan WHERE x <> 5") == 10


def test_a_dropped_column_stays_dropped(lake, client):
    rows = pa.table({"id": range(10), "a": [1] * 10, "b": ["s"] * 10})
    table = lake.create("iot.evolved", rows.schema)
    append_at_once(table, rows.slice(0, 3), files=3)
    table.update_schema().rename_column("a", "c").delete_column("b").commit()
    table.update_schema().add_column("b", StringType()).commit()
    append_at_once(table, rows.slice(3).drop_columns("b").rename_columns(["id", "c"]), files=7)

    expected = [{"id": number, "c": 1, "b": None} for number in range(10)]
    assert read_back(compacted(client, table)).to_pylist() == expected
    assert client.records("SELECT * FROM iot.evolved ORDER BY id") == expected


def test_a_table_of_format_version_1_stays_one(lake, client):
    rows = events.generate(1000)
    table = heal(lake, client, "iot.first_format", rows, {"format-version": "1"})
    assert (table.format_version, len(data_files(table))) == (1, 1)
    assert read_back(table).equals(rows)


def test_rows_stay_in_their_partitions(lake, client):
    rows = events.generate(2000)
    rows = rows.append_column("region", pa.array(["east", None] * 1000))
    table = lake.create("iot.partitioned", rows.schema)
    table.update_spec().add_identity("region").add_field("account", BucketTransform(2)).commit()
    append_at_once(table, rows, files=10)

    wait_for("one file in each partition", lambda: len(data_files(table)) == 4)
    assert read_back(table).equals(rows)
    bucket = BucketTransform(2).transform(table.schema().find_type("account"))
    for file in data_files(table):
        stored = pq.ParquetFile(local_path(file)).read().to_pylist()
        assert {(row["region"], bucket(row["account"])) for row in stored} == {(file.partition[0], file.partition[1])}
    assert client.value("SELECT count(*) FROM iot.partitioned WHERE region IS NULL") == 1000


def test_a_concurrent_appender_loses_nothing(lake, client, full):
    table = lake.create("iot.busy", events.generate(1).schema)
    appended = []

    def append_until_compacted_repeatedly():
        for _ in range(5):
            batch = events.generate(1000, first_id=1000 * len(appended))
            with suppress(CommitFailedException):  # The loop got in first. These rows are sent again.
                table.refresh().append(batch)
                appended.append(batch)
        return len(operations(client, "lake.iot.busy")) >= (15 if full else 3)

    wait_for("compactions beside an appender", append_until_compacted_repeatedly, seconds=300)
    assert read_back(table).equals(pa.concat_tables(appended))
    assert client.value("SELECT count(DISTINCT id) FROM iot.busy") == 1000 * len(appended)


def test_a_healthy_table_is_left_alone(lake, client):
    table = lake.write("iot.healthy", events.generate(100_000))
    untouched = table.metadata_location
    for number in range(10):
        client.rows(f"SELECT max(reading) FROM iot.healthy WHERE id = {number}")
        client.rows("SELECT max(reading) FROM iot.healthy")

    # Once two later tables have been healed in turn, a whole round of checks has passed over this one.
    for name in ("iot.later", "iot.latest"):
        heal(lake, client, name, events.generate(100))
    assert table.refresh().metadata_location == untouched
    assert client.rows("SELECT id FROM icepilot.operations WHERE table_name = 'lake.iot.healthy'") == []


@pytest.mark.parametrize("column", ["event-type", "my col", "1st"])
def test_partitions_whose_names_avro_forbids_keep_their_values(lake, client, column):
    rows = pa.table({"id": range(20), column: ["a", "b"] * 10})
    # Without bounds, only the partition values say which file holds what.
    table = lake.create(f"iot.named_{column[:2]}", rows.schema, {"write.metadata.metrics.default": "none"})
    table.update_spec().add_identity(column).commit()
    count = f"""SELECT count(*) FROM iot."{table.name()[-1]}" WHERE "{column}" = 'a'"""
    append_at_once(table, rows, files=10)
    assert client.value(count) == 10

    assert sorted(file.partition[0] for file in data_files(compacted(client, table))) == ["a", "b"]
    assert client.value(count) == 10
    assert len(table.scan(row_filter=EqualTo(column, "a")).to_arrow()) == 10


def test_a_promoted_partition_column_is_still_one_partition(lake, client):
    def rows(ids, kind):
        return pa.table({"id": ids, "part": pa.array([7] * len(ids), kind)})

    table = lake.create("iot.promoted", rows([0], pa.int32()).schema)
    table.update_spec().add_identity("part").commit()
    append_at_once(table, rows([0, 1, 2], pa.int32()), files=3)
    table.update_schema().update_column("part", LongType()).commit()
    append_at_once(table, rows([3, 4, 5], pa.int64()), files=3)

    assert [file.partition[0] for file in data_files(compacted(client, table))] == [7]
    assert read_back(table).equals(rows(range(6), pa.int64()))


@pytest.mark.parametrize("version", ["1", "2"])
def test_tags_and_branches_survive_a_commit(lake, client, version):
    table = lake.write(f"iot.tagged_{version}", events.generate(10), properties={"format-version": version})
    first = table.current_snapshot().snapshot_id
    table.manage_snapshots().create_tag(first, "audit").create_branch(first, "trial").commit()
    append_at_once(table, events.generate(100, first_id=10), files=10)

    refs = {name: ref.snapshot_id for name, ref in compacted(client, table).refs().items()}
    assert refs == {"audit": first, "trial": first, "main": table.current_snapshot().snapshot_id}
    assert [snapshot.summary.operation for snapshot in table.snapshots()] == [Operation.APPEND] * 11 + [
        Operation.REPLACE
    ]


def test_a_filter_behind_the_leading_column_is_sorted_for_too(lake, client):
    rows = events.generate(150_000)
    lake.write("iot.tenants", rows.append_column("tenant", pc.bit_wise_and(rows["account"], 1)))
    by_tenant = "SELECT count(*) FROM iot.tenants WHERE tenant = 1"
    query_until_sorted(client, "lake.iot.tenants", "tenant", [by_tenant])
    by_device = f"{by_tenant} AND device = 'device-0042'"
    query_until_sorted(client, "lake.iot.tenants", "tenant, device", [by_device])
    assert "after skipping row groups 8192 rows" in client.explain(by_device)


def test_a_new_table_inherits_no_workload_from_its_name(lake, client):
    lake.write("iot.reused", pa.table({"old": [1], "id": [1]}))
    client.observe("SELECT id FROM iot.reused WHERE old = 1")
    lake.catalog.drop_table("iot.reused")
    wait_for("the table to go", lambda: not client.rows("SELECT 1 FROM icepilot.tables WHERE name LIKE '%.reused'"))
    assert heal(lake, client, "iot.reused", events.generate(100)).sort_order().is_unsorted


def test_without_autonomy_a_fix_is_only_suggested(lake, advised, client):
    table = advised.write("iot.fragmented", events.generate(1000), files=10)
    untouched = table.metadata_location
    suggested = wait_for("a suggestion", lambda: operations(client, "advised.iot.fragmented", "suggested"))
    assert suggested[0]["kind"] == "compact"
    assert suggested[0]["reason"]

    heal(lake, client, "iot.meanwhile", events.generate(100))
    assert table.refresh().metadata_location == untouched
    assert len(list(local_path(data_files(table)[0]).parent.iterdir())) == 10


def hundred_rows(lake, name, version=2):
    table = SpecTable.create(lake, name, Schema(NestedField(1, "id", LongType())), version=version)
    return table, *table.commit(table.data([{"id": number} for number in range(100)]))


def health_of(client, name):
    [figures] = client.rows(f"SELECT status, data_files, delete_files FROM icepilot.tables WHERE name = '{name}'")
    return figures


@pytest.mark.parametrize(
    ("case", "version", "deletes", "rows_left"),
    [
        ("positions", 2, lambda table, file: [table.position_deletes({file: range(30)})], 70),
        ("vector", 3, lambda table, file: table.deletion_vectors({file: range(30)}), 70),
        ("keys", 2, lambda table, _: [table.equality_deletes([{"id": number} for number in range(30)])], 70),
        ("many", 3, lambda table, _: [table.equality_deletes([{"id": number}]) for number in range(5)], 95),
    ],
)
def test_heavy_deletes_are_applied_once(lake, advised, client, case, version, deletes, rows_left):
    for catalog in (advised, lake):
        table, file = hundred_rows(catalog, f"iot.deleted_{case}", version)
        table.commit(*deletes(table, file))
    assert health_of(client, f"advised.{table.name}")[0] == "warning"

    [operation] = wait_for("the deletes to be applied", lambda: operations(client, f"lake.{table.name}"))
    assert (operation["reason"], operation["rows_after"]) == ("1 file with many deletes", rows_left)
    assert health_of(client, f"lake.{table.name}") == ("healthy", 1, 0)
    assert client.value(f"SELECT count(*) FROM {table.name}") == rows_left


def test_light_deletes_are_healthy_and_dangling_ones_are_dropped(lake, client):
    light, file = hundred_rows(lake, "iot.light")
    light.commit(light.position_deletes({file: range(29)}))
    dangling = SpecTable.create(lake, "iot.dangling", light.schema())
    dangling.commit(dangling.data([{"id": 1}]), *(dangling.equality_deletes([{"id": 1}]) for _ in range(5)))

    [operation] = wait_for("the deletes to be dropped", lambda: operations(client, "lake.iot.dangling"))
    heal(lake, client, "iot.after_dangling", events.generate(100))
    assert operations(client, "lake.iot.dangling") == [operation]
    assert operation["reason"] == "5 dangling delete files"
    assert health_of(client, "lake.iot.dangling") == ("healthy", 1, 0)
    assert health_of(client, "lake.iot.light") == ("healthy", 1, 1)
    assert operations(client, "lake.iot.light") == []


def test_a_catalog_that_is_down_and_a_corrupt_table_spoil_nothing_else(tmp_path):
    lake = Lake(tmp_path)
    corrupt = lake.write("iot.corrupt", events.generate(10))
    Path(corrupt.metadata_location.removeprefix("file://")).write_text("{")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down = f'[catalogs.down]\ntype = "rest"\nuri = "http://127.0.0.1:{closed.getsockname()[1]}"\n'
        config = lake.config() + down + policy("lake.*", "autonomous")
        with serve(tmp_path, config) as server, server.client() as client:
            heal(lake, client, "iot.sound", events.generate(100))
            listed = client.rows("SELECT name, status, problem IS NULL FROM icepilot.tables ORDER BY name")
        report = run(tmp_path, "health").stdout

    assert listed == [
        ("down.*", "critical", False),
        ("lake.iot.corrupt", "critical", False),
        ("lake.iot.sound", "healthy", True),
    ]
    for line in (r"down\.\* +critical .*unavailable", r"iot\.corrupt +critical .*corrupt", r"iot\.sound +healthy"):
        assert re.search(line, report)
