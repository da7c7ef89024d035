"""A table feature that isn't supported is refused by name, never misread."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from .unsupported_tables import append_orc, delete_by_id, delete_by_position

ROWS = pa.table({"id": [1, 2, 3]})


@pytest.fixture(scope="module", autouse=True)
def tables(lake):
    labels = pa.array([[("k", "v")]], pa.map_(pa.string(), pa.string()))
    lake.write("unsupported.nested", pa.table({"id": [1], "place": [{"x": 1}], "labels": labels, "name": ["a"]}))

    added = lake.create("unsupported.added", ROWS.schema)
    foreign = f"{added.location()}/rows.parquet"
    pq.write_table(ROWS, foreign.removeprefix("file://"))
    added.add_files([foreign])

    delete_by_position(lake.write("unsupported.positions", ROWS), 0)
    delete_by_id(lake.write("unsupported.keys", ROWS), 2)
    append_orc(lake.write("unsupported.mixed", ROWS), ROWS)


@pytest.mark.parametrize(
    ("sql", "feature"),
    [
        ("SELECT place FROM unsupported.nested", "struct"),
        ("SELECT id FROM unsupported.nested WHERE place IS NULL", "struct"),
        ("SELECT labels FROM unsupported.nested", "map"),
        ("SELECT * FROM unsupported.nested", "does not support"),
        ("SELECT id FROM unsupported.added", "field ids"),
        ("SELECT id FROM unsupported.positions", "position delete"),
        ("SELECT count(*) FROM unsupported.positions", "position delete"),
        ("SELECT id FROM unsupported.keys", "equality delete"),
        ("SELECT id FROM unsupported.mixed", "orc"),
    ],
)
def test_a_feature_is_refused_by_name(pinned, sql, feature):
    assert feature in pinned.refusal(sql, "0A000").lower()


def test_columns_beside_an_unsupported_one_are_read(pinned):
    assert pinned.rows("SELECT id, name FROM unsupported.nested") == [(1, "a")]
    assert pinned.value("SELECT count(*) FROM unsupported.nested") == 1


def test_health_counts_delete_files(client):
    [health] = client.records("SELECT * FROM icepilot.tables WHERE name = 'lake.unsupported.positions'")
    assert (health["status"], health["data_files"], health["delete_files"]) == ("warning", 1, 1)
