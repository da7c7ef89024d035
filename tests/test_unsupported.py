"""What an engine can't read right makes it ineligible, with the reason. Nothing is misread."""

from datetime import datetime

import pyarrow as pa
import pytest
from pyiceberg import types as t
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.transforms import IdentityTransform
from pyiceberg.types import NestedField

from .harness.clients import ENGINES
from .harness.lake import Lake
from .harness.spec_table import SpecTable

ID = NestedField(1, "id", t.LongType())
BY_ID = PartitionSpec(PartitionField(1, 1000, IdentityTransform(), "id"))


@pytest.fixture(scope="module", autouse=True)
def tables(lake, tmp_path_factory):
    def create(name, *fields, **options):
        return SpecTable.create(lake, f"unsupported.{name}", Schema(ID, *fields), **options)

    for file_format in ("ORC", "AVRO"):
        mixed = create(file_format.lower(), spec=BY_ID)
        mixed.commit(
            mixed.data([{"id": 1}], (1,)),
            mixed.data([{"id": 2}], (2,), file_format="ORC").having(file_format=file_format),
        )

    deletes = create("orc_deletes")
    deletes.commit(deletes.data([{"id": 1}]))
    deletes.commit(deletes.equality_deletes([{"id": 1}]).having(file_format="ORC"))

    encrypted = create("encrypted")
    encrypted.commit(encrypted.data([{"id": 1}]).having(key_metadata=b"key"))

    variant = create("variant", version=3)
    variant.commit(variant.data([{"id": 1}]))
    metadata = variant.metadata()
    metadata["schemas"][0]["fields"].append({"id": 2, "name": "payload", "type": "variant", "required": False})
    variant.publish(metadata | {"last-column-id": 2})

    instants = create("instants", NestedField(2, "at", t.TimestamptzNanoType()), version=3)
    instants.commit(instants.data([{"id": 1, "at": -1}]))

    keys = create("keys", NestedField(2, "at", t.TimestamptzNanoType()), version=3)
    keys.commit(keys.data([{"id": 1, "at": 1}, {"id": 2, "at": 2}]))
    keys.commit(keys.equality_deletes([{"at": 1}]))
    keys.evolve(Schema(ID))

    lake.write("unsupported.twins", pa.table({"pair": [{"a": 1, "A": 2}]}))

    elsewhere = Lake(tmp_path_factory.mktemp("elsewhere")).write("unsupported.elsewhere", pa.table({"id": [1]}))
    lake.catalog.register_table("unsupported.elsewhere", elsewhere.metadata_location)


def verdict(client, engine, sql):
    return next(line for line in client.explain(sql).splitlines() if line.startswith(f"engine {engine}: "))


@pytest.mark.parametrize(("table", "reason"), [("orc", "ORC"), ("avro", "AVRO"), ("orc_deletes", "ORC")])
def test_no_engine_reads_other_file_formats(client, table, reason):
    sql = f"SELECT count(*) FROM unsupported.{table} WHERE id > 0"
    for engine in ENGINES:
        assert "ineligible" in verdict(client, engine, sql)
        assert reason in verdict(client, engine, sql)
    assert reason in client.refusal(sql, "0A000")


def test_parquet_files_are_read_where_the_others_are_pruned(pinned):
    assert pinned.rows("SELECT id FROM unsupported.orc WHERE id = 1") == [(1,)]


def test_the_metadata_of_an_unreadable_table_is_read(client):
    assert client.rows("SELECT file_format FROM lake.unsupported.orc.files ORDER BY 1") == [("ORC",), ("PARQUET",)]


@pytest.mark.parametrize(
    ("sql", "feature"),
    [
        ("SELECT id FROM unsupported.encrypted", "encrypt"),
        ("SELECT payload FROM unsupported.variant", "variant"),
        ("SELECT * FROM unsupported.variant", "variant"),
    ],
)
def test_a_feature_is_refused_by_name(pinned, sql, feature):
    assert feature in pinned.refusal(sql, "0A000")


def test_columns_beside_an_unsupported_one_are_read(pinned):
    assert pinned.rows("SELECT id FROM unsupported.variant") == [(1,)]


@pytest.mark.parametrize(
    ("sql", "reason", "answer"),
    [
        ("SELECT at::timestamp FROM unsupported.instants", "nanoseconds", datetime(1969, 12, 31, 23, 59, 59, 999999)),
        ("SELECT id FROM unsupported.keys", "nanoseconds", 2),
        ('SELECT (pair)."A" FROM unsupported.twins', "member", 2),
        ("SELECT id FROM unsupported.elsewhere", "outside the warehouses", 1),
    ],
)
def test_what_duckdb_cannot_read_goes_to_datafusion(client, sql, reason, answer):
    assert reason in verdict(client, "duckdb", sql)
    assert client.value(sql) == answer
    client.pin("duckdb")
    assert reason in client.refusal(sql, "0A000")
