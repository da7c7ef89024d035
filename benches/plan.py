"""Planning on a warm table of many files, beside PyIceberg's."""

import argparse
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.conversions import to_bytes
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.table import Table
from pyiceberg.typedef import Record
from pyiceberg.types import LongType

from tests.harness.clients import Client
from tests.harness.lake import Lake
from tests.harness.server import serve

from .measure import expect, race
from .report import print_table, progress

NAME = "bench.many_files"
COLUMNS = ("id", "batch", "amount")
ROWS_PER_FILE = 100
FILES_PER_COMMIT = 1000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--files", type=int, default=10_000, help="data files in the table (default: 10000)")


def run(folder: Path, options: argparse.Namespace) -> None:
    progress(f"Writing {options.files} files")
    lake = Lake(folder)
    table = write_table(lake, options.files)
    wanted = options.files * ROWS_PER_FILE // 2
    conditions = {
        f"id = {wanted}": 1,
        f"batch < {options.files // 10}": options.files // 10,
        "amount >= 0": options.files,
    }

    rows: list[list[object]] = []
    with serve(folder, lake.config(refresh="1s")) as server, server.client() as client:
        for condition, files in conditions.items():
            progress(condition)
            ours = race({"ours": partial(explain, client, condition)}, partial(expect, files), options.rounds)
            peer = race({"peer": partial(plan_files, table, condition)}, partial(expect, files), options.rounds)
            rows.append([f"`{condition}`", files, ours["ours"], peer["peer"]])
        print_table(["Condition", "Files left", "icepilot's `EXPLAIN`", "PyIceberg's `plan_files`"], rows)

        lookups = {
            "icepilot": lambda: client.value(f"SELECT batch FROM {NAME} WHERE id = {wanted}"),
            "PyIceberg": lambda: table.scan(f"id = {wanted}", ("batch",)).to_arrow()["batch"][0].as_py(),
        }
        timings = race(lookups, partial(expect, wanted // ROWS_PER_FILE), options.rounds)
        print_table(["Query", *timings], [["A point lookup, planned and run", *timings.values()]])


def explain(client: Client, condition: str) -> int:
    """The files that the plan says it would read."""
    plan = client.explain(f"SELECT sum(amount) FROM {NAME} WHERE {condition}")
    return int(plan.partition(f"{NAME}: ")[2].split()[0])


def plan_files(table: Table, condition: str) -> int:
    return len(list(table.scan(condition).plan_files()))


def write_table(lake: Lake, files: int) -> Table:
    table = lake.create(NAME, pa.schema([(name, pa.int64()) for name in COLUMNS]))
    schema = schema_to_pyarrow(table.schema())
    for first in range(0, files, FILES_PER_COMMIT):
        with table.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
            for number in range(first, min(first + FILES_PER_COMMIT, files)):
                append.append_data_file(write_file(table, schema, number))
    return table


def write_file(table: Table, schema: pa.Schema, number: int) -> DataFile:
    """Its figures are known without reading it back, which would take most of the time."""
    first = number * ROWS_PER_FILE
    columns = [list(range(first, first + ROWS_PER_FILE)), [number] * ROWS_PER_FILE, list(range(ROWS_PER_FILE))]
    path = Path(table.location().removeprefix("file://")) / f"{number:05}.parquet"
    pq.write_table(pa.table(columns, schema=schema), path)
    by_id = dict(enumerate(columns, start=1))
    return DataFile.from_args(
        content=DataFileContent.DATA,
        file_path=f"file://{path}",
        file_format=FileFormat.PARQUET,
        partition=Record(),
        record_count=ROWS_PER_FILE,
        file_size_in_bytes=path.stat().st_size,
        value_counts=dict.fromkeys(by_id, ROWS_PER_FILE),
        null_value_counts=dict.fromkeys(by_id, 0),
        lower_bounds={field_id: to_bytes(LongType(), values[0]) for field_id, values in by_id.items()},
        upper_bounds={field_id: to_bytes(LongType(), values[-1]) for field_id, values in by_id.items()},
        split_offsets=[4],
    )
