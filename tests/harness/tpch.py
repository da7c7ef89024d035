"""TPC-H: the data, the queries, and the answers that DuckDB's own package gives on Parquet files."""

import math
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from .clients import Row
from .lake import Lake

TABLES = ("region", "nation", "supplier", "customer", "part", "partsupp", "orders", "lineitem")
NUMBERS = range(1, 23)


def generate(folder: Path, scale: float) -> dict[str, list[Path]]:
    generator = Path(sys.executable).with_name("tpchgen-cli")
    subprocess.run([generator, "parquet", "--quiet", f"--scale-factor={scale}", f"--output-dir={folder}"], check=True)
    return {name: [folder / f"{name}.parquet"] for name in TABLES}


def load(lake: Lake, files: Mapping[str, Sequence[Path]]) -> None:
    """Writes the tables into the namespace `tpch`, a million rows to a file."""
    for name, [path] in files.items():
        source = pq.ParquetFile(path)
        columns = [(f.name, pa.string() if f.type == pa.string_view() else f.type) for f in source.schema_arrow]
        schema = pa.schema(columns)
        table = lake.create(f"tpch.{name}", schema, {"write.parquet.row-group-limit": "122880"})
        for batch in source.iter_batches(batch_size=1_000_000):
            table.append(pa.Table.from_batches([batch]).cast(schema))


def queries(scale: float) -> dict[int, str]:
    text = Path(__file__).with_name("tpch.sql").read_text().format(fraction=f"{0.0001 / scale:.10f}")
    return dict(zip(NUMBERS, map(str.strip, re.split(r"^-- Q\d+$", text, flags=re.MULTILINE)[1:]), strict=True))


def reference(files: Mapping[str, Sequence[Path]]) -> duckdb.DuckDBPyConnection:
    """DuckDB in this process, with a view for each table."""
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute("SET enable_progress_bar = false; SET parquet_metadata_cache = true; CREATE SCHEMA tpch")
    for name, paths in files.items():
        connection.execute(f"CREATE VIEW tpch.{name} AS FROM read_parquet({[str(path) for path in paths]})")
    return connection


def check_answer(rows: Sequence[Row], expected: Sequence[Row], tolerance: float = 1e-6) -> None:
    """Values must be equal, except where the reference divides in floating point."""
    if len(rows) != len(expected):
        raise AssertionError(f"got {len(rows)} rows, expected {len(expected)}")
    for row, wanted in zip(rows, expected, strict=True):
        for got, want in zip(row, wanted, strict=True):
            if not (
                math.isclose(got, want, rel_tol=1e-9, abs_tol=tolerance) if isinstance(want, float) else got == want
            ):
                raise AssertionError(f"got {row}, expected {wanted}")
