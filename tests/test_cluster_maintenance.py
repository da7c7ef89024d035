"""Maintenance beside a real Spark and a real Trino: they write meanwhile, read afterwards, and take rewrites over."""

import re
import uuid
from contextlib import contextmanager

import grpc
import psycopg
import pyarrow as pa
import pytest

from .flight_sql import encode
from .harness import events
from .harness.deployment import CLUSTERS
from .harness.lake import Lake, data_files, local_path, read_back
from .harness.layout import is_sorted, operations
from .harness.server import serve
from .harness.storage import before_first_commit, call, make_old, serve_over_rest, stored

DIALECTS = "".join(
    f'[groups.{name}]\ndialect = "{name}"\n[[selectors]]\ntag = "{name}"\ngroup = "{name}"\n' for name in CLUSTERS
)
DATAFUSION = '[engines.datafusion]\ntype = "datafusion"\n'
ROWS = pa.table({"id": range(60), "kind": [f"kind {number % 7}" for number in range(60)]})


@pytest.fixture(scope="module")
def own_lake(tmp_path_factory):
    """Orphans are judged against every table of a catalog, and other tests leave broken ones in `lake`."""
    return Lake(tmp_path_factory.mktemp("maintained"))


@pytest.fixture(scope="module")
def server(own_lake, clusters, tmp_path_factory):
    config = own_lake.config() + DATAFUSION + "".join(map(clusters.config, CLUSTERS)) + DIALECTS
    with serve(tmp_path_factory.mktemp("server"), config) as server, clusters.reading_from(server):
        yield server


@pytest.fixture
def name():
    return f"maintained.t{uuid.uuid4().hex[:8]}"


@pytest.fixture
def native(server, clusters, name):
    """Runs an engine's own SQL, in which `{t}` is the table."""

    def run(engine, sql):
        with server.client() as client:
            client.rows(f"SET icepilot.tag = '{engine}'")
            return client.rows(sql.format(t=f"{clusters.catalog}.{name}"))

    return run


@pytest.fixture
def ids(own_lake, client, native, name):
    """What icepilot, PyIceberg and the clusters all read."""

    def read(engines=CLUSTERS):
        expected = client.rows(f"SELECT id, kind FROM {name} ORDER BY id")
        assert [tuple(row.values()) for row in read_back(own_lake.catalog.load_table(name)).to_pylist()] == expected
        for engine in engines:
            assert native(engine, "SELECT id, kind FROM {t} ORDER BY id") == expected, engine
        return [number for number, _ in expected]

    return read


@pytest.fixture
def delegating(own_lake, server, clusters, tmp_path):
    """Starts a server that hands rewrites of over 8 KiB to an engine, and gives a client of it."""

    @contextmanager
    def connect(engine):
        remote = f'[maintenance]\nremote = "{engine}"\nremote_over = "8KiB"\n'
        config = own_lake.config() + DATAFUSION + clusters.config(engine) + remote
        with serve(tmp_path, config) as second, second.client() as client:
            yield client

    return connect


@pytest.mark.parametrize("mode", ["merge-on-read", "copy-on-write"])
def test_rows_that_spark_deletes_during_a_compaction_stay_gone(
    own_lake, server, clusters, native, ids, name, tmp_path, mode
):
    table = own_lake.write(name, ROWS, files=3, properties={"write.delete.mode": mode})
    compact = call("rewrite_data_files", name, rewrite_all="true")
    with serve_over_rest(server, tmp_path) as (second, front), second.client() as compactor:
        with before_first_commit(front, lambda: native("spark", "DELETE FROM {t} WHERE id % 10 = 1")):
            compactor.rows(compact)
        [lost] = operations(compactor, f"lake.{name}", "yielded")
        assert "spark" in lost["conflict_writer"].lower()
        assert len(data_files(table)) == 1

        # Now it is Spark that comes second, and must notice.
        with (
            before_first_commit(clusters.relay, lambda: compactor.rows(compact)),
            pytest.raises(psycopg.Error, match=r"missing data files|Missing required files|conflicting"),
        ):
            native("spark", "DELETE FROM {t} WHERE id % 10 = 2")
    native("spark", "DELETE FROM {t} WHERE id % 10 = 3")
    assert ids() == [number for number in range(60) if number % 10 not in (1, 3)]


@pytest.mark.parametrize(("version", "readers"), [(2, CLUSTERS), (3, ["spark"])])
def test_the_clusters_read_and_write_after_every_procedure(own_lake, client, native, ids, name, version, readers):
    table = own_lake.write(name, ROWS, files=3, properties={"write.delete.mode": "merge-on-read"})
    native("spark", "DELETE FROM {t} WHERE id % 10 = 1")
    native("trino", "DELETE FROM {t} WHERE id % 10 = 2")
    client.rows(f"ALTER TABLE {name} SET ('format-version' = '{version}')")
    left = [number for number in range(60) if number % 10 not in (1, 2)]
    assert client.rows(call("rewrite_position_delete_files", name, rewrite_all="true"))[0][1] == 3
    assert client.rows(call("rewrite_manifests", name))[0][0] >= 3
    assert ids(readers) == left

    zorder = "sort_order => 'zorder(id, kind)', where => 'id < 40'"
    assert client.rows(call("rewrite_data_files", name, zorder, rewrite_all="true"))[0][:2] == (2, 1)
    client.rows(call("compute_table_stats", name))
    assert client.rows(call("expire_snapshots", name, "older_than => now()"))[0][0] == 2
    table.io.new_output(f"{table.location()}/data/stray.parquet").create().close()
    make_old(*stored(table.location()))
    assert len(client.rows(call("remove_orphan_files", name))) == 1
    for number, engine in enumerate(readers, 60):
        native(engine, f"INSERT INTO {{t}} VALUES ({number}, 'new')")
    assert ids(readers) == [*left, *range(60, 60 + len(readers))]


def test_trino_shows_our_statistics_and_adds_to_them(own_lake, client, native, name):
    def distinct():
        return {row[0]: row[2] for row in native("trino", "SHOW STATS FOR {t}") if row[0]}

    own_lake.write(name, ROWS)
    client.rows(call("compute_table_stats", name))
    assert distinct() == {"id": 60, "kind": 7}
    native("trino", "INSERT INTO {t} VALUES (59, 'kind 0'), (60, 'kind 1'), (61, 'new')")
    assert distinct() == {"id": 62, "kind": 8}


def test_spark_plans_by_our_statistics(own_lake, client, clusters, name):
    own_lake.write(name, ROWS)
    client.rows(call("compute_table_stats", name))
    explain, session = f"EXPLAIN COST SELECT * FROM {clusters.catalog}.{name} WHERE kind = 'kind 1'", str(uuid.uuid4())
    # A native dialect has no SET, so this is a Spark Connect session of its own.
    with grpc.insecure_channel(f"127.0.0.1:{clusters.ports.spark}", [("grpc.enable_http_proxy", 0)]) as channel:
        execute = channel.unary_stream("/spark.connect.SparkConnectService/ExecutePlan")
        for sql in ("SET spark.sql.cbo.enabled = true", explain):
            relation = encode(*[None] * 9, encode(sql))
            answer = b"".join(execute(encode(session, encode("tester"), encode(relation))))
    # A seventh of 60 rows, rounded up.
    assert re.findall(rb"Filter .*rowCount=([^)]+)", answer) == [b"9"]


@pytest.mark.parametrize(
    ("engine", "handed_over"), [("spark", ["compact", "sort", "zorder"]), ("trino", ["compact"])], ids=CLUSTERS[::-1]
)
def test_a_large_rewrite_is_handed_to_the_cluster(own_lake, delegating, engine, handed_over):
    rows, namespace = events.generate(600), f"remote_{engine}"
    cases = {
        "compact": (rows, ""),
        "sort": (rows, "strategy => 'sort', sort_order => 'device'"),
        "zorder": (rows, "strategy => 'sort', sort_order => 'zorder(device, account)'"),
        "filtered": (rows, "where => 'id >= 0'"),
        "small": (rows.select(["id"]).slice(0, 5), ""),
    }
    with delegating(engine) as client:
        for case, (written, arguments) in cases.items():
            table = own_lake.write(f"{namespace}.{case}", written, files=5)
            [result] = client.rows(call("rewrite_data_files", f"{namespace}.{case}", arguments))
            assert result[:2] == (5, len(data_files(table))) == (5, 1), case
            assert read_back(table).equals(written), case
            assert (list(table.refs()), len(table.snapshots())) == (["main"], 6), case
            [operation] = operations(client, f"lake.{namespace}.{case}")
            is_ours = operation["operation_id"] in data_files(table)[0].file_path
            assert is_ours == (case not in handed_over), case
            assert (operation["files_before"], operation["files_after"]) == (5, 1), case
    by_device = own_lake.catalog.load_table(f"{namespace}.sort")
    assert is_sorted(by_device, "device")
    assert [field.source_id for field in by_device.sort_order().fields] == [2]
    assert "icepilot.zorder" in own_lake.catalog.load_table(f"{namespace}.zorder").properties


def test_a_rewrite_by_spark_that_changed_rows_never_reaches_main(own_lake, clusters, delegating, name):
    rows = events.generate(600)
    table = own_lake.write(name, rows, files=5, properties={"write.parquet.compression-codec": "uncompressed"})
    before, old = table.current_snapshot().snapshot_id, set(map(local_path, data_files(table)))

    def damage():
        [new] = {path for path in stored(table.location()) if path.suffix == ".parquet"} - old
        new.write_bytes(new.read_bytes().replace(b"device-05", b"device-06"))

    with delegating("spark") as client, before_first_commit(clusters.relay, damage):
        client.refusal(call("rewrite_data_files", name), "XX000", "XX001")
        [(status, escalation)] = client.rows(
            "SELECT status, escalation FROM icepilot.operations WHERE error IS NOT NULL"
        )
    assert (status, escalation is not None) == ("failed", True)
    assert (table.refresh().history()[-1].snapshot_id, len(table.history())) == (before, 5)
    assert list(table.refs()) == ["main"]
    assert read_back(table).equals(rows)
