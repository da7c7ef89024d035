"""Tables that take long to write. PyIceberg writes each once, into the cache, and benchmarks work on clones."""

import json
import shutil
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.io.pyarrow import parquet_file_to_data_file, schema_to_pyarrow
from pyiceberg.manifest import DataFile
from pyiceberg.table import Table

from tests.harness import tpch
from tests.harness.clients import Row
from tests.harness.lake import Lake, data_files, local_path, split
from tests.harness.services import cache

from .report import progress

FILES_PER_COMMIT = 100
ROWS_PER_STREAMED_FILE = 3001


def cached(name: str, write: Callable[[Lake, Path], object]) -> Lake:
    folder = cache() / "bench" / name
    if not (folder / "complete").exists():
        progress(f"Writing {name} into {folder}")
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        write(Lake(folder), folder)
        (folder / "complete").touch()
    return Lake(folder)


def generated(scale: float) -> dict[str, list[Path]]:
    """TPC-H as its generator writes it."""
    name = f"generated-{scale:g}"
    cached(name, lambda _, folder: tpch.generate(folder, scale))
    return {table: [cache() / "bench" / name / f"{table}.parquet"] for table in tpch.TABLES}


def healthy(scale: float) -> dict[str, Table]:
    """TPC-H in files of a million rows."""
    lake = cached(f"tpch-{scale:g}", lambda lake, _: tpch.load(lake, generated(scale)))
    return {name: lake.catalog.load_table(f"tpch.{name}") for name in tpch.TABLES}


def streamed(scale: float) -> Table:
    """`lineitem` in order of arrival, with 2,000 files for each unit of scale."""

    def write(lake: Lake, _: Path) -> None:
        source = pq.ParquetFile(generated(scale)["lineitem"][0])
        columns = [(f.name, pa.string() if f.type == pa.string_view() else f.type) for f in source.schema_arrow]
        table = lake.create("tpch.lineitem", pa.schema(columns))
        for batch in source.iter_batches(FILES_PER_COMMIT * ROWS_PER_STREAMED_FILE):
            rows = pa.Table.from_batches([batch])
            append_files(table, list(split(rows, -(-len(rows) // ROWS_PER_STREAMED_FILE))))

    return cached(f"streamed-{scale:g}", write).catalog.load_table("tpch.lineitem")


def append_files(table: Table, parts: Sequence[pa.Table]) -> None:
    """One commit, with a file for each part."""
    schema, folder = schema_to_pyarrow(table.schema()), Path(table.location().removeprefix("file://")) / "data"
    folder.mkdir(exist_ok=True)

    def write(rows: pa.Table) -> DataFile:
        path = folder / f"{uuid.uuid4()}.parquet"
        pq.write_table(rows.cast(schema), path, compression="zstd", store_decimal_as_integer=True, store_schema=False)
        return parquet_file_to_data_file(table.io, table.metadata, f"file://{path}")

    with ThreadPoolExecutor(2) as pool, table.transaction() as change, change.update_snapshot().fast_append() as append:
        for file in pool.map(write, parts):
            append.append_data_file(file)


def clone(source: Table, lake: Lake, name: str, snapshots: int = 0) -> Table:
    """A table that starts from the same files, and writes its own elsewhere. The last of its `snapshots` repeats."""
    metadata = json.loads(Path(source.metadata_location.removeprefix("file://")).read_text())
    location = f"{lake.warehouse}/{name}"
    metadata |= {"location": location, "table-uuid": str(uuid.uuid4()), "metadata-log": []}
    while len(history := metadata["snapshots"]) < snapshots:
        last = history[-1]
        own = {key: last[key] + 1 for key in ("snapshot-id", "sequence-number", "timestamp-ms")}
        history.append(last | own | {"parent-snapshot-id": last["snapshot-id"]})
        metadata["snapshot-log"].append({key: own[key] for key in ("snapshot-id", "timestamp-ms")})
        metadata["refs"]["main"]["snapshot-id"] = metadata["current-snapshot-id"] = own["snapshot-id"]
        metadata |= {"last-sequence-number": own["sequence-number"], "last-updated-ms": own["timestamp-ms"]}
    path = Path(location.removeprefix("file://")) / f"metadata/00000-{uuid.uuid4()}.metadata.json"
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps(metadata))
    lake.catalog.create_namespace_if_not_exists(name.partition(".")[0])
    return lake.catalog.register_table(name, f"file://{path}")


def config(lake: Lake, column_cache: str | None = None) -> str:
    """The defaults, but that DuckDB may read the cache's files."""
    engines = '[engines.datafusion]\ntype = "datafusion"\n[engines.duckdb]\ntype = "duckdb"\n'
    own = f'column_cache = "{column_cache}"\n' if column_cache else ""
    return f'{own}{lake.config(refresh="1s")}{engines}folders = ["{cache() / "bench"}"]\n'


def paths(table: Table) -> list[Path]:
    return sorted(map(local_path, data_files(table)))


def fingerprint(files: Sequence[Path]) -> Row:
    """The count of the rows, and a checksum that doesn't depend on their order."""
    with duckdb.connect() as reader:
        reader.execute("SET enable_progress_bar = false")
        [row] = reader.execute(f"SELECT count(*), sum(hash(t)) FROM read_parquet({list(map(str, files))}) t").fetchall()
    return row
