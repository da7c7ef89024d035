"""Row changes and their commits: both modes on each format version, row lineage, other writers, and failures."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.manifest import DataFileContent, ManifestEntryStatus

from .harness.lake import Lake
from .harness.server import serve
from .harness.spec_table import SpecTable
from .harness.wait import wait_for

NUMBERS = itertools.count()
COPY, MERGE_ON_READ = "copy-on-write", "merge-on-read"
MODES = (COPY, MERGE_ON_READ)
ROWS = [(n, n % 2, 0) for n in range(1, 7)]


class Subject:
    """A table of `id`, `side` and `v`, with a file of `ROWS` for each side."""

    def __init__(self, lake, client, version=2, mode=COPY, properties=None):
        lake.catalog.create_namespace_if_not_exists("changed")
        self.lake, self.client, self.name = lake, client, f"changed.t{next(NUMBERS)}"
        modes = {f"write.{command}.mode": mode for command in ("delete", "update", "merge")}
        settings = {"format-version": version} | modes | (properties or {})
        options = ", ".join(f"'{key}' = '{value}'" for key, value in settings.items())
        self.run(f"CREATE TABLE {{t}} (id int NOT NULL, side int, v int) PARTITIONED BY (side) WITH ({options})")
        self.run(f"INSERT INTO {{t}} VALUES {', '.join(map(str, ROWS))}")
        self.spec = SpecTable(lake, self.name)

    def run(self, sql, client=None):
        return (client or self.client).rows(sql.format(t=self.name))

    def iceberg(self):
        return self.lake.catalog.load_table(self.name)

    def rows(self):
        """What icepilot and PyIceberg both read."""
        rows = self.run("SELECT * FROM {t} ORDER BY id")
        assert [tuple(row.values()) for row in self.iceberg().scan().to_arrow().sort_by("id").to_pylist()] == rows
        return rows

    def lineage(self):
        rows = self.run("SELECT id, _row_id, _last_updated_sequence_number FROM {t}")
        return {key: (row_id, number) for key, row_id, number in rows}

    def summary(self):
        return self.spec.metadata()["snapshots"][-1]["summary"]

    def deletes(self):
        return [file for file in self.spec.files() if file.entry["content"] != DataFileContent.DATA]

    def strays(self):
        """The data files and manifests on disk that no snapshot has."""
        table, named = self.iceberg(), set()
        for snapshot in table.snapshots():
            named.add(snapshot.manifest_list)
            for manifest in snapshot.manifests(table.io):
                named.add(manifest.manifest_path)
                named.update(entry.data_file.file_path for entry in manifest.fetch_manifest_entry(table.io))
        found = Path(table.location().removeprefix("file://")).rglob("*")
        return {f"file://{path}" for path in found if path.is_file() and path.suffix != ".json"} - named


@pytest.fixture
def other(server):
    with server.client() as other:
        yield other


def merge(source):
    return (
        f"MERGE INTO {{t}} t USING (VALUES {source}) s (id, v) ON t.id = s.id WHEN MATCHED AND s.v < 0 THEN DELETE "
        "WHEN MATCHED THEN UPDATE SET v = s.v WHEN NOT MATCHED THEN INSERT VALUES (s.id, s.id % 2, s.v)"
    )


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("version", [1, 2, 3])
def test_row_changes_read_the_same_elsewhere(lake, client, version, mode):
    table = Subject(lake, client, version, mode)
    has_deletes = mode == MERGE_ON_READ and version > 1
    table.run("DELETE FROM {t} WHERE id = 1")
    assert table.summary()["operation"] == ("delete" if has_deletes else "overwrite")
    table.run("UPDATE {t} SET side = 7, v = 1 WHERE id IN (2, 3)")
    table.run(merge("(4, -1), (2, 2), (9, 9)"))
    assert table.rows() == [(2, 7, 2), (3, 7, 1), (5, 1, 0), (6, 0, 0), (9, 1, 9)]
    totals = [table.summary()[f"total-{figure}"] for figure in ("records", "delete-files", "position-deletes")]
    assert totals == (["10", "3", "5"] if has_deletes else ["5", "0", "0"])

    # Files that lose their last row just go, and their deletes with them.
    table.run("DELETE FROM {t} WHERE id <> 9 AND side <> 1 OR id = 5")
    assert table.rows() == [(9, 1, 9)]
    assert (table.summary()["total-records"], table.summary()["total-delete-files"]) == ("1", "0")
    table.run("TRUNCATE {t}")
    assert (table.rows(), table.summary()["operation"], table.strays()) == ([], "delete", set())


def test_position_deletes_are_sorted_and_name_their_file(lake, client):
    table = Subject(lake, client, 2, MERGE_ON_READ)
    [(location,)] = table.run("SELECT _file FROM {t} WHERE id = 1")
    table.run("DELETE FROM {t} WHERE id = 5")
    table.run("DELETE FROM {t} WHERE id = 1")
    [deletes] = table.deletes()
    assert pq.read_table(deletes.path).to_pydict() == {"file_path": [location] * 2, "pos": [0, 2]}
    assert (deletes.entry["referenced_data_file"], deletes.partition) == (location, (1,))
    assert deletes.entry["lower_bounds"][2147483546] == deletes.entry["upper_bounds"][2147483546] == location.encode()


def test_a_vector_takes_over_from_position_deletes(lake, client):
    table = Subject(lake, client, 2, MERGE_ON_READ)
    table.run("DELETE FROM {t} WHERE id IN (1, 2)")
    table.spec.publish(table.spec.metadata() | {"format-version": 3, "next-row-id": 0})
    table.run("DELETE FROM {t} WHERE id = 3")
    found = sorted((file.path.suffix, file.entry["record_count"]) for file in table.deletes())
    assert found == [(".parquet", 1), (".puffin", 2)]
    assert table.rows() == ROWS[3:]


def test_equality_deletes_stay_applied_and_go_with_their_last_file(lake, client):
    table = Subject(lake, client)
    table.spec.commit(table.spec.equality_deletes([{"id": 1}], partition=(1,)))
    table.run("DELETE FROM {t} WHERE id = 2")
    assert len(table.deletes()) == 1
    table.run("UPDATE {t} SET id = 1, v = 1 WHERE id = 3")
    assert (table.deletes(), table.rows()) == ([], [(1, 1, 1), *ROWS[3:]])


@pytest.mark.parametrize("mode", MODES)
def test_rows_keep_their_lineage(lake, client, mode):
    table = Subject(lake, client, 3, mode)
    first = table.lineage()
    assert sorted(first.values()) == [(row_id, 1) for row_id in range(6)]
    table.run("UPDATE {t} SET side = 7 WHERE id = 1")
    table.run("DELETE FROM {t} WHERE id = 3")
    table.run(merge("(2, 2), (9, 9)"))
    now = table.lineage()
    new_id, number = now.pop(9)
    assert now == {1: (first[1][0], 2), 2: (first[2][0], 4)} | {key: first[key] for key in (4, 5, 6)}
    assert 6 <= new_id < table.spec.metadata()["next-row-id"]
    assert number == 4


def test_an_upgraded_table_gets_row_ids_that_last(lake, client):
    table = Subject(lake, client, 2, properties={"commit.manifest.min-count-to-merge": 3})
    table.spec.publish(table.spec.metadata() | {"format-version": 3, "next-row-id": 0})
    table.run("INSERT INTO {t} VALUES (7, 1, 0)")
    assigned = table.lineage()
    assert sorted(row_id for row_id, _ in assigned.values()) == list(range(7))
    table.run("INSERT INTO {t} VALUES (8, 0, 0)")
    table.run("DELETE FROM {t} WHERE id = 8")
    assert table.lineage() == assigned


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("version", [2, 3])
def test_a_transaction_is_one_snapshot_whatever_came_between(lake, client, other, version, mode):
    table = Subject(lake, client, version, mode)
    table.run("BEGIN")
    table.run("INSERT INTO {t} VALUES (7, 1, 0), (9, 1, 0), (11, 1, 0), (8, 0, 0)")
    table.run("DELETE FROM {t} WHERE id IN (1, 7)")
    table.run("UPDATE {t} SET v = 1 WHERE id IN (3, 9)")
    table.run("DELETE FROM {t} WHERE id = 8")
    table.run("INSERT INTO {t} VALUES (20, 0, 0)", other)
    table.run("COMMIT")
    assert table.rows() == [ROWS[1], (3, 1, 1), *ROWS[3:], (9, 1, 1), (11, 1, 0), (20, 0, 0)]
    assert (len(table.iceberg().snapshots()), table.strays()) == (3, set())
    if version == 3:
        lineage = table.lineage()
        assert {key: number for key, (_, number) in lineage.items() if number > 1} == {3: 3, 9: 3, 11: 3, 20: 2}
        assert len({row_id for row_id, _ in lineage.values()}) == len(lineage)


@pytest.mark.parametrize("version", [1, 2])
def test_small_manifests_are_merged(lake, client, version):
    table = Subject(lake, client, version, properties={"commit.manifest.min-count-to-merge": 3})
    for n in (7, 8):
        table.run(f"INSERT INTO {{t}} VALUES ({n}, 0, 0)")
    iceberg = table.iceberg()
    [manifest] = iceberg.current_snapshot().manifests(iceberg.io)
    entries = manifest.fetch_manifest_entry(iceberg.io)
    first, second, third = iceberg.snapshots()
    expected = [(ManifestEntryStatus.EXISTING, each) for each in (first, first, second)] + [
        (ManifestEntryStatus.ADDED, third)
    ]
    found = [(entry.status, entry.snapshot_id, entry.sequence_number) for entry in entries]
    assert sorted(found) == sorted((status, each.snapshot_id, each.sequence_number) for status, each in expected)
    assert len(table.rows()) == 8


def test_the_main_branch_keeps_its_retention(lake, client):
    table = Subject(lake, client)
    metadata = table.spec.metadata()
    metadata["refs"]["main"]["min-snapshots-to-keep"] = 5
    table.spec.publish(metadata)
    table.run("DELETE FROM {t} WHERE id = 1")
    assert table.spec.metadata()["refs"]["main"]["min-snapshots-to-keep"] == 5


COMPACT = "CALL system.rewrite_data_files('{t}', options => map('rewrite-all', 'true'))"
LISTS_DELETES = {"write.delete.mode": MERGE_ON_READ}
SNAPSHOT = {"write.merge.isolation-level": "snapshot"}
SERIALIZABLE = {"write.update.isolation-level": "serializable"}


def delete_by_key(table):
    table.spec.commit(table.spec.equality_deletes([{"id": 3}], partition=(1,)))


def require_v(table):
    with table.iceberg().update_schema(allow_incompatible_changes=True) as update:
        update.update_column("v", required=True)


def upgrade(table):
    table.spec.publish(table.spec.metadata() | {"format-version": 3, "next-row-id": 0})


def replace(table):
    """As `REPLACE TABLE` leaves it: the same UUID, and no current snapshot."""
    table.spec.publish(table.spec.metadata() | {"current-snapshot-id": None, "refs": {}, "snapshot-log": []})


def roll_back(table):
    iceberg = table.iceberg()
    iceberg.manage_snapshots().rollback_to_snapshot(iceberg.snapshots()[0].snapshot_id).commit()


def append_and_compact(table):
    table.run("INSERT INTO {t} VALUES (30, 7, 0)", table.other)
    table.run(COMPACT, table.other)


@pytest.mark.parametrize(
    ("mode", "properties", "ours", "theirs", "conflict"),
    [
        (COPY, {}, "DELETE FROM {t} WHERE id = 1", "DELETE FROM {t} WHERE id = 3", "removed"),
        (COPY, {}, "DELETE FROM {t} WHERE id = 1", "DELETE FROM {t} WHERE id = 2", None),
        (COPY, LISTS_DELETES, "UPDATE {t} SET v = 1 WHERE id = 1", "DELETE FROM {t} WHERE id = 3", "deleted rows"),
        (COPY, {}, "UPDATE {t} SET v = 1 WHERE id = 1", delete_by_key, "deleted rows"),
        (COPY, {}, "UPDATE {t} SET v = 1 WHERE id = 2", delete_by_key, None),
        (MERGE_ON_READ, {}, "UPDATE {t} SET v = 1 WHERE id = 3", delete_by_key, "deleted rows"),
        (MERGE_ON_READ, {}, "DELETE FROM {t} WHERE id = 1", "DELETE FROM {t} WHERE id = 3", "deleted rows"),
        (MERGE_ON_READ, {}, "DELETE FROM {t} WHERE id = 1", COMPACT, "removed"),
        (MERGE_ON_READ, {}, "DELETE FROM {t} WHERE id = 1", upgrade, "upgraded"),
        (COPY, {}, "INSERT INTO {t} VALUES (7, 1, 0)", upgrade, None),
        (COPY, {}, "INSERT INTO {t} VALUES (7, 1, NULL)", require_v, "required"),
        (COPY, {}, "INSERT INTO {t} VALUES (7, 1, 0)", require_v, None),
        (COPY, {}, "INSERT INTO {t} VALUES (7, 1, 0)", "ALTER TABLE {t} ALTER COLUMN side TYPE bigint", None),
        (COPY, {}, "INSERT INTO {t} VALUES (7, 1, 0)", replace, "replaced"),
        (COPY, {}, merge("(30, 1)"), "INSERT INTO {t} VALUES (30, 0, 0)", "added rows"),
        (COPY, {}, merge("(30, 1)"), COMPACT, None),
        (COPY, {}, merge("(30, 1)"), append_and_compact, "added rows"),
        (COPY, SNAPSHOT, merge("(30, 1)"), "INSERT INTO {t} VALUES (31, 0, 0)", None),
        (COPY, {}, "UPDATE {t} SET v = 1 WHERE side = 1", "INSERT INTO {t} VALUES (7, 1, 0)", None),
        (COPY, SERIALIZABLE, "UPDATE {t} SET v = 1 WHERE side = 1", "INSERT INTO {t} VALUES (7, 1, 0)", "added rows"),
        (COPY, SERIALIZABLE, "UPDATE {t} SET v = 1 WHERE side = 1", "INSERT INTO {t} VALUES (8, 0, 0)", None),
    ],
)
def test_what_another_writer_did_meanwhile(lake, client, other, mode, properties, ours, theirs, conflict):
    table = Subject(lake, client, 2, mode, properties)
    table.other = other
    table.run("BEGIN")
    table.run(ours)
    theirs(table) if callable(theirs) else table.run(theirs, other)
    before = table.run("SELECT * FROM {t} ORDER BY id", other)
    if conflict:
        assert conflict in client.refusal("COMMIT", "40001")
    else:
        table.run("COMMIT")
    assert (table.run("SELECT * FROM {t} ORDER BY id") == before) == bool(conflict)
    assert table.strays() == set()


def test_a_rollback_of_deletes_that_a_copy_applied_is_a_conflict(lake, client):
    table = Subject(lake, client, properties=LISTS_DELETES)
    table.run("DELETE FROM {t} WHERE id = 3")
    table.run("BEGIN")
    table.run("UPDATE {t} SET v = 1 WHERE id = 1")
    roll_back(table)
    client.refusal("COMMIT", "40001")
    assert table.rows() == ROWS


def test_truncate_spares_rows_that_it_never_saw(lake, client, other):
    table = Subject(lake, client, 2, MERGE_ON_READ)
    table.run("BEGIN")
    table.run("INSERT INTO {t} VALUES (7, 1, 0)")
    table.run("TRUNCATE {t}")
    table.run("INSERT INTO {t} VALUES (8, 0, 0)")
    table.run("INSERT INTO {t} VALUES (9, 1, 0)", other)
    table.run("COMMIT")
    assert (table.rows(), table.deletes(), table.strays()) == ([(8, 0, 0), (9, 1, 0)], [], set())


def test_a_conflict_on_one_table_commits_none(lake, client, other):
    first, second = Subject(lake, client), Subject(lake, client)
    client.rows("BEGIN")
    first.run("DELETE FROM {t} WHERE id = 1")
    second.run("DELETE FROM {t} WHERE id = 1")
    second.run("DELETE FROM {t} WHERE id = 3", other)
    client.refusal("COMMIT", "40001")
    assert (first.rows(), first.strays(), second.strays()) == (ROWS, set(), set())


def at_once(servers, statements):
    """Returns how many of `statements` succeeded. The others must have lost a race."""

    def run(server, sql):
        with server.postgres() as connection:
            try:
                connection.execute(sql)
            except psycopg.errors.SerializationFailure:
                return False
        return True

    with ThreadPoolExecutor(len(statements)) as pool:
        return sum(pool.map(run, itertools.cycle(servers), statements))


@pytest.fixture(scope="module")
def replica(lake, tmp_path_factory):
    with serve(tmp_path_factory.mktemp("replica"), lake.config()) as server:
        yield server


def test_concurrent_inserts_take_turns(lake, server, client):
    table = Subject(lake, client, properties={"commit.retry.num-retries": 0})
    assert at_once([server], [f"INSERT INTO {table.name} VALUES ({n}, 0, 0)" for n in range(7, 39)]) == 32
    assert [row[0] for row in table.rows()] == list(range(1, 39))


def test_inserts_through_two_servers_are_retried(lake, server, replica, client):
    table = Subject(lake, client, 3)
    assert at_once([server, replica], [f"INSERT INTO {table.name} VALUES ({n}, 0, 0)" for n in range(7, 23)]) == 16
    assert (len(set(table.lineage().values())), table.strays()) == (22, set())


@pytest.mark.parametrize(("version", "mode"), [(1, COPY), (2, MERGE_ON_READ), (3, MERGE_ON_READ)])
def test_concurrent_increments_lose_no_update(lake, server, replica, client, version, mode):
    table = Subject(lake, client, version, mode)
    succeeded = at_once([server, replica], [f"UPDATE {table.name} SET v = v + 1 WHERE id = 1"] * 8)
    assert succeeded > 1
    assert (table.rows(), table.strays()) == ([(1, 1, succeeded), *ROWS[1:]], set())


def test_concurrent_merges_insert_a_key_once(lake, server, replica, client):
    table = Subject(lake, client)
    at_once([server, replica], [merge("(9, 9)").format(t=table.name)] * 6)
    assert table.rows() == [*ROWS, (9, 1, 9)]


SMALL_FILES = {"write.target-file-size-bytes": "1", "write.parquet.row-group-limit": "5000"}
MANY = "(SELECT (a.n - 1) * 500 + b.n AS n FROM demo.nums a, demo.nums b) s"


@pytest.mark.parametrize(
    ("sql", "sqlstate"),
    [
        (f"INSERT INTO {{t}} SELECT nullif(n, 250000), 0, 0 FROM {MANY}", "23502"),
        (f"INSERT INTO {{t}} SELECT n, 0, 1 / (n - 250000) FROM {MANY}", "22012"),
        (merge("(1, 1), (1, 2)"), "21000"),
    ],
)
def test_a_failed_statement_leaves_no_file(lake, client, sql, sqlstate):
    table = Subject(lake, client, properties=SMALL_FILES)
    table.run("ALTER TABLE {t} DROP PARTITION FIELD side")
    client.refusal(sql.format(t=table.name), sqlstate)
    assert (table.rows(), table.strays()) == (ROWS, set())


def test_a_failed_statement_leaves_no_object(minio, tmp_path):
    lake = Lake(tmp_path, minio=minio)
    lake.write("demo.nums", pa.table({"n": range(1, 501)}))
    with serve(tmp_path, lake.config()) as server, server.client() as client:
        table = Subject(lake, client, 3, MERGE_ON_READ, SMALL_FILES)
        table.run("ALTER TABLE {t} DROP PARTITION FIELD side")
        table.run("DELETE FROM {t} WHERE id = 1")
        before = minio.files(lake.warehouse)
        client.refusal(f"INSERT INTO {table.name} SELECT nullif(n, 250000), 0, 0 FROM {MANY}", "23502")
        assert (table.rows(), minio.files(lake.warehouse)) == (ROWS[1:], before)


def test_a_cancelled_statement_leaves_no_file(lake, client):
    table = Subject(lake, client, properties=SMALL_FILES)
    endless = "INSERT INTO {t} SELECT a.n, 0, b.n + c.n + d.n FROM demo.nums a, demo.nums b, demo.nums c, demo.nums d"
    with ThreadPoolExecutor(1) as pool:
        refusal = pool.submit(client.refusal, endless.format(t=table.name), "57014")
        wait_for("its first files", lambda: len(table.strays()) > 1)
        client.connection.cancel_safe()
        refusal.result()
    wait_for("its files to go", lambda: not table.strays())
    assert table.rows() == ROWS


def test_a_misspelled_mode_is_refused(lake, client):
    lake.write("changed.misspelled", pa.table({"id": [1, 2]}), properties={"write.delete.mode": "merge_on_read"})
    assert "write.delete.mode" in client.refusal("DELETE FROM changed.misspelled WHERE id = 1", "22023")
