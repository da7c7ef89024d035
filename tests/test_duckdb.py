"""Where DuckDB may read, and how it is handed a table."""

import pyarrow as pa
import pytest
from pyiceberg.schema import Schema
from pyiceberg.types import LongType, NestedField

from .harness.lake import Lake, catalog_config, data_files
from .harness.server import serve
from .harness.spec_table import SpecTable

SUM = "SELECT sum(id) FROM {}"


@pytest.fixture(scope="module")
def on_s3(minio, tmp_path_factory):
    """Two catalogs of one lake on S3, of which `locked` has a wrong secret."""
    folder = tmp_path_factory.mktemp("on_s3")
    lake = Lake(folder, minio=minio)
    rows = pa.table({"id": [1, 2, 3], "word": ["a b", "é/%+#", None]})
    for name in ("words", "holed"):
        table = lake.create(f"shop.{name}", rows.schema)
        table.update_spec().add_identity("word").commit()
        table.append(rows)
    locked = Lake(folder, "locked", minio=minio)
    locked.catalog.create_namespace("shop")
    locked.catalog.register_table("shop.words", lake.catalog.load_table("shop.words").metadata_location)
    settings = {"type": "sql", "uri": locked.uri, "warehouse": locked.warehouse} | minio.properties
    config = lake.config() + catalog_config("locked", settings | {"s3.secret-access-key": "not-the-secret"})
    with serve(folder, config, {"AWS_SESSION_TOKEN": "meant-for-something-else"}) as server:
        yield lake, server


def test_it_reads_s3_and_shows_no_secret(on_s3, minio):
    _, server = on_s3
    with server.client(engine="duckdb") as client:
        assert client.rows("SELECT id, word FROM shop.words ORDER BY id") == [(1, "a b"), (2, "é/%+#"), (3, None)]
        plan = client.explain(f"VERBOSE {SUM.format('shop.words')}")
    assert "s3://" in plan
    assert minio.secret not in plan + server.process.output()


def test_one_catalogs_credentials_do_not_serve_another(on_s3):
    _, server = on_s3
    with server.client(engine="duckdb") as client:
        assert client.value(SUM.format("shop.words")) == 6
        assert "denied" in client.refusal(SUM.format("locked.shop.words"), "42501", "28000", "58030")
        assert client.value(SUM.format("shop.words")) == 6


def test_an_object_that_has_gone_is_named(on_s3, minio):
    lake, server = on_s3
    [gone] = [file.file_path for file in data_files(lake.catalog.load_table("shop.holed")) if file.partition[0] is None]
    with server.client(engine="duckdb") as client:
        assert client.value(SUM.format("shop.holed")) == 6
        minio.filesystem().delete_file(gone.removeprefix("s3://"))
        assert gone in client.refusal(SUM.format("shop.holed"), "58P01")


def test_it_reads_the_folders_that_it_is_given(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    lake, table = Lake(tmp_path), Lake(tmp_path / "elsewhere").write("shop.far", pa.table({"id": [1, 2]}))
    lake.catalog.create_namespace("shop")
    lake.catalog.register_table("shop.far", table.metadata_location)
    engine = '[engines.duckdb]\ntype = "duckdb"\nfolders = ["elsewhere"]\n'
    with serve(tmp_path, lake.config() + engine) as server, server.client() as client:
        assert client.value(SUM.format("shop.far")) == 3


def test_a_plain_table_is_just_its_files(server):
    with server.client(engine="duckdb") as client:
        plan = client.explain("VERBOSE SELECT sum(n) FROM demo.nums")
    assert "read_parquet" in plan
    assert "stored" not in plan


def test_extremes_come_from_values_and_not_from_statistics(lake, pinned, engine):
    words = ["a long prefix, then one", "a long prefix, then two"]
    name = lake.write(f"duckdb.extremes_{engine}", pa.table({"word": words, "x": [0.0, 1.0]})).name()[1]
    for extreme, expected in [("min(word)", words[0]), ("max(word)", words[1]), ("min(x)", 0.0), ("max(x)", 1.0)]:
        assert repr(pinned.value(f"SELECT {extreme} FROM duckdb.{name}")) == repr(expected)


def test_a_querys_deletes_do_not_outlive_it(lake, server):
    table = SpecTable.create(lake, "duckdb.shrinking", Schema(NestedField(1, "id", LongType())))
    [file] = table.commit(table.data([{"id": n} for n in (1, 2, 4, 8)]))
    with server.client(engine="duckdb") as client:
        for position, left in enumerate([14, 12, 8]):
            table.commit(table.position_deletes({file: [position]}))
            client.refusal(f"SELECT 1 / (id - 8) FROM {table.name}", "22012")
            assert [client.value(SUM.format(table.name)) for _ in range(2)] == [left, left]
