"""Decoded columns are kept for queries that come again, and change no answer."""

import random

import pyarrow as pa
import pytest
from pyiceberg.schema import Schema
from pyiceberg.types import DoubleType, IntegerType, ListType, LongType, NestedField, StringType

from .harness import events
from .harness.lake import Lake, data_files, local_path
from .harness.process import run
from .harness.server import policy, serve, write_config
from .harness.spec_table import SpecTable
from .harness.wait import wait_for

ID, WORD, SIZE = (
    NestedField(1, "id", LongType()),
    NestedField(2, "word", StringType()),
    NestedField(3, "size", IntegerType()),
)
REST = NestedField(4, "score", DoubleType()), NestedField(5, "tags", ListType(6, LongType(), element_required=False))
ROWS_PER_FILE = 45_000
SUM = "SELECT sum(id), max(device) FROM cached.t"


@pytest.fixture
def lake(tmp_path):
    return Lake(tmp_path)


def start(lake, folder, size=None):
    (folder := folder / (size or "default")).mkdir()
    return serve(folder, (f'column_cache = "{size}"\n' if size else "") + lake.config() + policy("lake.*", "observe"))


def row(number, chance):
    """Ids and words rise, so that filters skip blocks. One stretch of each file is all NULL."""
    is_null = 8000 < number % ROWS_PER_FILE < 17_000 or chance.random() < 0.05
    return {
        "id": number,
        "word": None if is_null else f"wörd {number // 100:05}",
        "size": chance.choice([None, *range(9)]),
        "score": chance.choice([None, float("nan"), -0.0, number / 7]),
        "tags": chance.choice([None, [], [number, None]]),
    }


def conditions(chance):
    number = chance.choice([chance.randrange(3 * ROWS_PER_FILE), 8192 * chance.randrange(5) - chance.randrange(2)])
    word = f"'wörd {number // 100:05}'"
    return [
        f"id = {number}",
        f"id BETWEEN {number} AND {number + chance.randrange(20_000)}",
        f"name = {word}",
        f"name > {word} AND size = 3",
        f"name <> {word} OR id < {number}",
        f"name IS NULL AND id > {number}",
        f"name LIKE 'wörd {number // 1000:04}%'",
        f"score > {number}",
        f"added IS NULL AND id IN ({number}, 7, 8191, 8192)",
        f"id IN (SELECT id + {number} FROM cached.t WHERE id < 9)",
    ]


@pytest.mark.parametrize(("size", "seed"), [(None, 1), ("6MiB", 2), ("100KiB", 3)])
def test_no_answer_differs_from_that_of_the_files(lake, tmp_path, size, seed):
    chance, table = random.Random(seed), SpecTable.create(lake, "cached.t", Schema(ID, WORD, SIZE, *REST))
    rows = [[row(part * ROWS_PER_FILE + at, chance) for at in range(ROWS_PER_FILE)] for part in range(3)]
    files = table.commit(*(table.data(part, row_group_size=20_000) for part in rows))
    renamed, widened = NestedField(2, "name", StringType()), NestedField(3, "size", LongType())
    table.evolve(Schema(ID, renamed, widened, *REST, NestedField(7, "added", StringType())))
    edges = [0, 8191, 8192, 19_999, 20_000, ROWS_PER_FILE - 1]
    changes = [
        lambda: table.position_deletes({files[0]: {*edges, *chance.sample(range(ROWS_PER_FILE), 900)}}),
        lambda: table.position_deletes({files[0]: range(16_384, 30_000), files[1]: edges}),
        lambda: table.equality_deletes([{"size": 3}]),
    ]
    select = "SELECT count(*), sum(id), max(name), sum(size), max(score)::text, sum(cardinality(tags)) FROM cached.t"
    with (
        start(lake, tmp_path, size) as server,
        start(lake, tmp_path, "off") as uncached,
        server.client(engine="datafusion") as client,
        uncached.client(engine="datafusion") as reference,
    ):
        for change in [None, *changes]:
            if change:
                table.commit(change())
            for sql in [select, select, *(f"{select} WHERE {condition}" for condition in conditions(chance))]:
                assert client.rows(sql) == reference.rows(sql), sql
        if size is None:
            wait_for("the gauge", lambda: server.metric("icepilot_column_cache_bytes") > 4_000_000)
        assert uncached.metric("icepilot_column_cache_bytes") == 0


def test_a_file_that_threads_share_gives_each_row_once(lake, tmp_path):
    """Splits are cut by bytes. Here nearly all are in dictionaries, and half of the row groups get cached first."""
    chance, table = random.Random(4), SpecTable.create(lake, "cached.t", Schema(WORD, ID))
    rows = [{"word": chance.randbytes(50).hex(), "id": number} for number in range(230_000)]
    [file] = table.commit(table.data(rows, row_group_size=9000, compression="none"))
    assert file.entry["file_size_in_bytes"] > 20_000_000
    with start(lake, tmp_path) as server, server.client(engine="datafusion") as client:
        for count in (180_000, 180_000, 230_000, 230_000, 230_000):
            sql = f"SELECT count(word), sum(id) FROM cached.t WHERE id < {count}"
            assert client.rows(sql) == [(count, sum(range(count)))]


def test_the_second_scan_fills_it_and_each_is_charged_alike(lake, tmp_path):
    [file] = map(local_path, data_files(lake.write("cached.t", events.generate(20_000))))
    with start(lake, tmp_path) as server, server.client(engine="datafusion") as client:
        answer, first = client.observe(SUM)
        aside = file.rename(tmp_path / "aside")
        assert file.name in client.refusal(SUM, "58P01")
        aside.rename(file)
        assert [client.rows(SUM) for _ in range(2)] == [answer] * 2
        file.unlink()
        rows, last = client.observe(SUM)
        assert (rows, last["bytes_scanned"]) == (answer, first["bytes_scanned"])


def test_a_rewrite_reads_the_files_themselves(lake, tmp_path):
    table = lake.write("cached.t", events.generate(100), files=5)
    with start(lake, tmp_path) as server, server.client(engine="datafusion") as client:
        for _ in range(3):
            client.rows("SELECT * FROM cached.t")
        local_path(data_files(table)[0]).unlink()
        client.refusal("CALL system.rewrite_data_files('cached.t')", "58P01")


def test_a_table_that_is_made_anew_shows_its_own_rows(lake, tmp_path):
    with start(lake, tmp_path) as server, server.client(engine="datafusion") as client:
        for value in (1, 2):
            lake.write("cached.t", pa.table({"id": [value], "device": ["a"]}))
            assert [client.rows(SUM) for _ in range(3)] == [[(value, "a")]] * 3
            lake.catalog.drop_table("cached.t")


@pytest.mark.parametrize(("size", "engine"), [(None, "datafusion"), ("10MiB", "duckdb"), ("off", "duckdb")])
def test_a_popular_table_that_fits_is_routed_to_the_cache(lake, tmp_path, size, engine):
    lake.write("cached.t", events.generate(1_000_000), files=100)
    with start(lake, tmp_path, size) as server, server.client() as client:
        assert [client.observe(SUM)[1]["engine"] for _ in range(3)] == ["duckdb"] * 3
        # Another shape, of which nothing has been learned.
        assert client.observe("SELECT min(id), min(device) FROM cached.t")[1]["engine"] == engine


@pytest.mark.parametrize("value", ['"plenty"', "true"])
def test_check_names_a_bad_size(tmp_path, value):
    write_config(tmp_path, f"column_cache = {value}\n")
    result = run(tmp_path, "check")
    assert (result.returncode, '"off" or a size' in result.stderr) == (3, True), result.stderr
