"""Position deletes, deletion vectors and equality deletes, written from the specification and read on each engine."""

import math
import os
import random
import re
import uuid
from dataclasses import dataclass, field
from datetime import date, datetime, time, timezone
from decimal import Decimal

import pytest
from pyiceberg import types as t
from pyiceberg.partitioning import UNPARTITIONED_PARTITION_SPEC, PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.transforms import IdentityTransform, VoidTransform
from pyiceberg.types import NestedField

from .harness.clients import ENGINES
from .harness.deployment import CLUSTERS
from .harness.spec_table import SpecTable

ID = NestedField(1, "id", t.LongType())
KEY = NestedField(2, "key", t.IntegerType())
REGION = NestedField(3, "region", t.StringType())
BY_REGION = PartitionSpec(PartitionField(3, 1000, IdentityTransform(), "region"))
# The tables that a cluster may decline, as docs/routing.md lists them.
DECLINED = "format version 3|equality deletes|the type time|nanoseconds"


@pytest.fixture
def create(lake):
    def create(*fields, spec=UNPARTITIONED_PARTITION_SPEC, version=2):
        return SpecTable.create(lake, f"deletes.t{uuid.uuid4().hex}", Schema(*fields or [ID]), spec, version)

    return create


@pytest.fixture(params=["server", pytest.param("cluster_server", marks=pytest.mark.full)])
def ids(request):
    """The live ids, on which the engines and their counts must agree."""
    server = request.getfixturevalue(request.param)

    def ids(table, condition="true"):
        answers, sql = {}, f"SELECT id FROM {table.name} WHERE {condition} ORDER BY id"
        for engine in ENGINES if request.param == "server" else ENGINES + CLUSTERS:
            with server.client(engine=engine) as client:
                if engine in CLUSTERS and re.search(DECLINED, client.explain(sql)):
                    continue
                answers[engine] = [n for (n,) in client.rows(sql)]
                count = client.value(f"SELECT count(*) FROM {table.name} WHERE {condition}")
                assert count == len(answers[engine]), engine
        assert answers == dict.fromkeys(answers, answers[ENGINES[0]])
        return answers[ENGINES[0]]

    return ids


def numbered(numbers, **columns):
    return [{"id": number, **columns} for number in numbers]


def by_position(table, positions):
    is_v3 = table.metadata()["format-version"] == 3
    return table.deletion_vectors(positions) if is_v3 else [table.position_deletes(positions)]


@pytest.mark.parametrize("version", [2, 3])
def test_positions_count_from_the_start_of_their_own_file(create, ids, version):
    table = create(version=version)
    first, second, _ = table.commit(*(table.data(numbered(range(n, n + 10)), row_group_size=3) for n in (0, 10, 20)))
    table.commit(*by_position(table, {first: [0, 7], second: [3, 9]}))
    assert ids(table) == sorted(set(range(30)) - {0, 7, 13, 19})
    assert ids(table, "id BETWEEN 6 AND 8") == [6, 8]
    assert ids(table, "id IN (13, 14, 23)") == [14, 23]


@pytest.mark.parametrize("version", [2, 3])
def test_many_positions(create, pinned, version):
    table = create(version=version)
    [file] = table.commit(table.data(numbered(range(150_000)), row_group_size=40_000))
    table.commit(*by_position(table, {file: [*range(70_000), *range(70_001, 150_000, 2)]}))
    live = range(70_000, 150_000, 2)
    assert pinned.rows(f"SELECT count(*), min(id), max(id) FROM {table.name}") == [(len(live), live[0], live[-1])]
    assert pinned.rows(f"SELECT id FROM {table.name} ORDER BY id LIMIT 2") == [(70_000,), (70_002,)]
    assert len(pinned.rows(f"SELECT id FROM {table.name} LIMIT 5")) == 5


def test_position_deletes_add_up_and_may_repeat(create, ids):
    table = create()
    [file] = table.commit(table.data(numbered(range(4))))
    table.commit(table.position_deletes({file: [0, 1]}))
    table.commit(table.position_deletes({file: [1, 2]}))
    assert ids(table) == [3]
    table.commit(table.position_deletes({file: [3]}))
    assert ids(table) == []


def test_a_vector_takes_the_place_of_position_delete_files(create, ids):
    table = create(version=3)
    first, second = table.commit(table.data(numbered([0, 1, 2])), table.data(numbered([3, 4, 5])))
    table.commit(table.position_deletes({first: [0], second: [0]}))
    table.commit(*table.deletion_vectors({first: [1]}))
    assert ids(table) == [0, 2, 4, 5]


def test_in_one_commit_positions_apply_and_keys_do_not(create, ids):
    table = create()
    file = table.data(numbered([1, 2, 3]))
    table.commit(file, table.position_deletes({file: [0]}), table.equality_deletes([{"id": 2}]))
    assert ids(table) == [2, 3]


def test_keys_delete_only_older_rows(create, ids):
    table = create(ID, KEY)
    table.commit(table.data(numbered([1], key=7)))
    table.commit(table.equality_deletes([{"key": 7}]))
    table.commit(table.data(numbered([2], key=7)))
    # A rewrite's output is as old as the rows that it was made of.
    table.commit(table.data(numbered([3], key=7)), sequence_number=1)
    assert ids(table) == [2]


def test_a_null_key_matches_null_and_nothing_else(create, ids):
    table = create(ID, KEY, REGION)
    pairs = [(None, None), (None, "a"), (1, None), (1, "a"), (0, "")]
    table.commit(table.data([{"id": n, "key": key, "region": region} for n, (key, region) in enumerate(pairs)]))
    table.commit(table.equality_deletes([{"key": None, "region": "a"}]))
    assert ids(table) == [0, 2, 3, 4]
    table.commit(table.equality_deletes([{"region": None}]))
    assert ids(table) == [3, 4]


def test_columns_beside_the_keys_are_not_compared(create, ids):
    table = create(ID, KEY)
    table.commit(table.data(numbered([1, 2], key=7)))
    table.commit(table.equality_deletes([{"id": 1, "key": 8}], keys=["id"]))
    assert ids(table) == [2]


def test_keys_delete_only_in_their_partition(create, ids):
    table = create(ID, KEY, REGION, spec=BY_REGION)
    table.commit(*(table.data(numbered([n], key=7, region=r), (r,)) for n, r in enumerate(["a", "b", None])))
    table.commit(table.equality_deletes([{"key": 7}], ("a",)))
    assert ids(table) == [1, 2]
    table.commit(table.equality_deletes([{"key": 7}], (None,)))
    assert ids(table) == [1]


def test_an_equal_partition_of_another_spec_is_another_partition(create, ids):
    table = create(ID, KEY, REGION, spec=PartitionSpec(PartitionField(1, 1000, IdentityTransform(), "id")))
    table.commit(table.data(numbered([7], key=7), (7,)))
    table.repartition(PartitionSpec(PartitionField(2, 1001, IdentityTransform(), "key")))
    table.commit(table.data(numbered([8], key=7), (7,)))
    table.commit(table.equality_deletes([{"key": 7}], (7,)))
    assert ids(table) == [7]


@pytest.mark.parametrize("fields", [[], [PartitionField(3, 1000, VoidTransform(), "region")]], ids=["empty", "void"])
def test_keys_without_a_partition_delete_everywhere(create, ids, fields):
    table = create(ID, KEY, REGION, spec=BY_REGION)
    rows = [[{"id": n + key, "key": key, "region": r} for key in (0, 1)] for n, r in [(10, "a"), (20, "b")]]
    table.commit(table.data(rows[0], ("a",)), table.data(rows[1], ("b",)))
    table.repartition(PartitionSpec(*fields))
    table.commit(table.equality_deletes([{"key": 0}], (None,) * len(fields)))
    assert ids(table) == [11, 21]
    assert ids(table, "region = 'b'") == [21]


@pytest.mark.parametrize(
    "later",
    [[], [NestedField(2, "renamed", t.LongType())], [NestedField(4, "key", t.IntegerType())]],
    ids=["dropped", "renamed and promoted", "replaced by a namesake"],
)
def test_keys_follow_their_field_id(create, ids, later):
    table = create(ID, KEY)
    table.commit(table.data([{"id": 1, "key": 7}, {"id": 2, "key": 8}]))
    table.commit(table.equality_deletes([{"key": 7}]))
    table.evolve(Schema(ID, *later))
    assert ids(table) == [2]


@pytest.mark.parametrize("default", [None, 7])
def test_a_key_that_a_file_predates_has_its_default(create, ids, default):
    table = create(version=3)
    table.commit(table.data(numbered([1])))
    table.evolve(Schema(ID, NestedField(2, "key", t.IntegerType(), initial_default=default)))
    table.commit(table.data(numbered([2], key=8)), table.equality_deletes([{"key": 0}]))
    assert ids(table) == [1, 2]
    table.commit(table.equality_deletes([{"key": default}]))
    assert ids(table) == [2]


def test_a_key_that_only_the_partition_holds(create, ids):
    table = create(ID, REGION, spec=BY_REGION)
    table.commit(table.data(numbered([1]), ("a",)), table.data(numbered([2]), ("b",)))
    table.repartition(UNPARTITIONED_PARTITION_SPEC)
    table.commit(table.equality_deletes([{"region": "a"}]))
    assert ids(table) == [2]


def test_a_key_within_a_struct(create, ids):
    table = create(ID, NestedField(4, "place", t.StructType(REGION, KEY)))
    places = [{"key": 7, "region": "a"}, {"key": 8, "region": "a"}, {"key": None, "region": "a"}, None]
    table.commit(table.data([{"id": n, "place": place} for n, place in enumerate(places)]))
    table.commit(table.equality_deletes([{"place": {"key": 7}}], keys=["place.key"]))
    assert ids(table) == [1, 2, 3]
    table.commit(table.equality_deletes([{"place": {"key": None}}], keys=["place.key"]))
    table.evolve(Schema(ID))
    assert ids(table) == [1]


@pytest.mark.parametrize(
    ("kind", "deleted", "kept"),
    [
        (t.BooleanType(), False, True),
        (t.DoubleType(), math.nan, 1.0),
        (t.DoubleType(), 0.0, -0.0),
        (t.FloatType(), 0.1, 0.2),
        (t.DecimalType(20, 2), Decimal("1.10"), Decimal("1.11")),
        (t.DateType(), date(1969, 12, 31), date(1970, 1, 1)),
        (t.TimeType(), time(1, 2, 3, 4), time(1, 2, 3, 5)),
        (t.TimestampType(), datetime(2024, 1, 1), datetime(2024, 1, 1, microsecond=1)),
        (t.TimestamptzType(), datetime(2024, 1, 1, tzinfo=timezone.utc), datetime(2024, 1, 2, tzinfo=timezone.utc)),
        (t.TimestampNanoType(), 1001, 1002),
        (t.StringType(), "it's\0é", "it's"),
        (t.UUIDType(), b"\xff" * 16, b"\x7f" + b"\xff" * 15),
        (t.FixedType(2), b"\0\1", b"\0\2"),
        (t.BinaryType(), b"", b"\0"),
    ],
    ids=str,
)
def test_keys_of_each_type(create, ids, kind, deleted, kept):
    table = create(ID, NestedField(2, "key", kind), version=3)
    table.commit(table.data([{"id": 1, "key": deleted}, {"id": 2, "key": kept}]))
    table.commit(table.equality_deletes([{"key": deleted}]))
    assert ids(table) == [2]


@pytest.mark.clusters
def test_each_mention_of_a_table_loses_its_deleted_rows(create, pinned):
    table = create(ID, KEY)
    [file] = table.commit(table.data([{"id": n, "key": n + 1} for n in range(6)]))
    table.commit(table.position_deletes({file: [1]}), table.equality_deletes([{"id": 4}]))
    name = table.name
    assert pinned.rows(f"SELECT a.id FROM {name} a JOIN {name} b ON a.key = b.id") == [(2,)]
    lonely = f"SELECT id FROM {name} a WHERE NOT EXISTS (SELECT 1 FROM {name} b WHERE a.key = b.id) ORDER BY id"
    assert pinned.rows(lonely) == [(0,), (3,), (5,)]
    twice = f"WITH c AS (SELECT * FROM {name}) SELECT id FROM c WHERE id < 2 UNION ALL SELECT key FROM c WHERE id > 3"
    assert sorted(pinned.rows(twice)) == [(0,), (6,)]


@pytest.mark.clusters
def test_an_earlier_snapshot_still_has_the_rows(create, pinned):
    table = create()
    [file] = table.commit(table.data(numbered([1, 2])))
    before = table.metadata()["current-snapshot-id"]
    table.commit(table.position_deletes({file: [0]}), table.equality_deletes([{"id": 2}]))
    assert pinned.value(f"SELECT count(*) FROM {table.name}") == 0
    assert pinned.value(f"SELECT count(*) FROM {table.name} FOR VERSION AS OF {before}") == 2


@dataclass
class Model:
    """Applies each change to its rows at once, so it needs no sequence numbers."""

    table: SpecTable
    chance: random.Random
    has_vectors: bool
    # Each file's rows in order, with None for those deleted.
    files: dict = field(default_factory=dict)
    vectors: dict = field(default_factory=dict)
    next_id: int = 0

    def rows(self):
        return sorted(tuple(row.values()) for rows in self.files.values() for row in rows if row)

    def append(self):
        spec_id, region, count = self.chance.randrange(2), self.region(), self.chance.randint(1, 12)
        rows = [{"id": self.next_id + n, "key": self.key(), "region": region} for n in range(count)]
        self.next_id += count
        # Half of the partitioned files leave their region to the partition.
        stored = ["id", "key"] if spec_id == 0 and self.chance.random() < 0.5 else ["id", "key", "region"]
        partition = (region,) if spec_id == 0 else ()
        file = self.table.data(
            [{name: row[name] for name in stored} for row in rows], partition, spec_id, row_group_size=4
        )
        self.table.commit(file)
        self.files[file] = rows

    def delete_positions(self):
        file, rows = self.chance.choice(list(self.files.items()))
        positions = self.chance.sample(range(len(rows)), min(2, len(rows)))
        for position in positions:
            rows[position] = None
        if self.has_vectors:
            former, earlier = self.vectors.get(file, ([], []))
            added = self.table.commit(*self.table.deletion_vectors({file: earlier + positions}), removed=former)
            self.vectors[file] = (added, earlier + positions)
        else:
            self.table.commit(self.table.position_deletes({file: positions}))

    def delete_keys(self):
        names = self.chance.choice([["id"], ["key"], ["key", "region"], ["region", "key"]])
        values = {"id": lambda: self.chance.randrange(self.next_id), "key": self.key, "region": self.region}
        keys = [{name: values[name]() for name in names} for _ in range(2)]
        spec_id = self.chance.randrange(2)
        partition = (self.region(),) if spec_id == 0 else ()
        self.table.commit(self.table.equality_deletes(keys, partition, spec_id))
        for file, rows in self.files.items():
            if spec_id == 1 or file.partition == partition:
                rows[:] = [None if row and {name: row[name] for name in names} in keys else row for row in rows]

    def key(self):
        return self.chance.choice([None, *range(6)])

    def region(self):
        return self.chance.choice([None, "a", "b"])


@pytest.mark.parametrize("version", [2, 3])
def test_a_random_mix_agrees_with_a_model(create, pinned, full, version):
    for seed in range(10 if full else 1):
        table = create(ID, KEY, REGION, spec=BY_REGION, version=version)
        table.repartition(UNPARTITIONED_PARTITION_SPEC)
        model = Model(table, random.Random(seed * 10 + version), version == 3)
        model.append()
        for _ in range(3):
            for step in model.chance.choices([model.append, model.delete_positions, model.delete_keys], [2, 1, 1], k=8):
                step()
            rows, select = model.rows(), f"SELECT * FROM {table.name}"
            assert sorted(pinned.rows(select)) == rows, seed
            assert pinned.rows(f"{select} ORDER BY id DESC LIMIT 3") == rows[::-1][:3], seed
            assert sorted(pinned.rows(f"{select} WHERE region = 'a' AND key > 1")) == [
                row for row in rows if row[2] == "a" and (row[1] or 0) > 1
            ], seed
            assert pinned.value(f"SELECT count(*) FROM {table.name}") == len(rows), seed


def flip(offset):
    def damage(file):
        contents = bytearray(file.path.read_bytes())
        contents[offset] ^= 1
        file.path.write_bytes(contents)

    return damage


DAMAGES = {
    "missing": (lambda file: file.path.unlink(), "58P01"),
    "truncated": (lambda file: os.truncate(file.path, 12), "XX001"),
    "overwritten": (lambda file: file.path.write_bytes(b"\xff" * file.path.stat().st_size), "XX001"),
}
VECTOR_DAMAGES = {"length": (flip(7), "XX001"), "magic": (flip(8), "XX001"), "position": (flip(40), "XX001")}


@pytest.mark.parametrize(
    ("kind", "damage"),
    [(kind, damage) for kind in ("positions", "keys", "vector") for damage in DAMAGES]
    + [("vector", damage) for damage in VECTOR_DAMAGES],
)
def test_a_damaged_delete_file_is_an_error_that_names_it(create, pinned, kind, damage):
    table = create(version=3 if kind == "vector" else 2)
    [file] = table.commit(table.data(numbered([1, 2, 3])))
    [deletes] = [table.equality_deletes([{"id": 1}])] if kind == "keys" else by_position(table, {file: [0]})
    spoil, sqlstate = (DAMAGES | VECTOR_DAMAGES)[damage]
    spoil(deletes)
    table.commit(deletes)
    assert deletes.path.name in pinned.refusal(f"SELECT id FROM {table.name}", sqlstate)
    assert pinned.value("SELECT count(*) FROM demo.nums") == 500


@pytest.mark.parametrize("equality_ids", [None, [], [2], [99]], ids=["absent", "empty", "not stored", "unknown"])
def test_an_equality_delete_without_its_keys_is_an_error(create, pinned, equality_ids):
    table = create(ID, KEY)
    table.commit(table.data(numbered([1, 2], key=None)))
    [deletes] = table.commit(table.equality_deletes([{"id": 1}]).having(equality_ids=equality_ids))
    assert deletes.path.name in pinned.refusal(f"SELECT id FROM {table.name}", "XX001")


def test_explain_and_health_count_delete_files(create, client):
    table = create(ID, REGION, spec=BY_REGION)
    first, _ = table.commit(table.data(numbered([1, 2]), ("a",)), table.data(numbered([3]), ("b",)))
    table.commit(table.position_deletes({first: [0]}))
    assert "2 files, 1 delete files" in client.explain(f"SELECT id FROM {table.name}")
    assert "1 files, 0 delete files" in client.explain(f"SELECT id FROM {table.name} WHERE region = 'b'")
    [health] = client.records(f"SELECT * FROM icepilot.tables WHERE name = 'lake.{table.name}'")
    assert (health["data_files"], health["delete_files"]) == (2, 1)
