"""Peak memory while a table of five times the memory limit is sorted, beside DuckDB's COPY with the same limit."""

import argparse
import multiprocessing
import os
import shutil
import statistics
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg.table import Table

from tests.harness import events
from tests.harness.clients import Row
from tests.harness.lake import Lake, data_files, local_path
from tests.harness.process import peak_resident_bytes
from tests.harness.server import policy, serve

from .datasets import fingerprint
from .measure import Timings
from .report import print_table, progress

MIB = 2**20
TIMES_THE_LIMIT = 5
FILES = 20
TOKEN_BYTES = 32
# What a row takes in Parquet, near enough to size the files.
ROW_BYTES = 48


@dataclass
class Runs:
    timings: Timings = field(default_factory=Timings)
    idle_bytes: list[int] = field(default_factory=list)
    peak_bytes: list[int] = field(default_factory=list)

    def cells(self) -> list[object]:
        if not self.peak_bytes:
            return ["out of memory", "", ""]
        idle, peak = statistics.median(self.idle_bytes), max(self.peak_bytes)
        return [self.timings, f"{idle / MIB:.0f} MiB", f"{peak / MIB:.0f} MiB"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--memory", type=int, default=512, help="the limit, in MiB (default: 512)")


def run(folder: Path, options: argparse.Namespace) -> None:
    origin = Lake(folder)
    source = write(origin, TIMES_THE_LIMIT * options.memory * MIB)
    paths = [local_path(file) for file in data_files(source)]
    size, expected = sum(path.stat().st_size for path in paths), fingerprint(paths)
    # One group, so that the whole table is one sort at any size.
    settings = f"map('rewrite-all', 'true', 'max-file-group-size-bytes', '{2 * size}')"
    call = f"CALL system.rewrite_data_files('{events.NAME}', 'sort', 'device', {settings})"

    ours, peers = Runs(), Runs()
    for number in range(options.rounds):
        progress(f"Round {number + 1} of {options.rounds}")
        # Each round has a new catalog and new processes, and starts from the same snapshot.
        home = folder / "round"
        home.mkdir()
        lake = Lake(home)
        lake.warehouse = origin.warehouse
        lake.catalog.create_namespace("iot")
        table = lake.catalog.register_table(events.NAME, source.metadata_location)
        config = lake.config() + f'[maintenance]\nmemory = "{options.memory}MiB"\n' + policy("lake.*", "observe")
        with serve(home, config) as server, server.client() as client:
            ours.idle_bytes.append(server.process.resident_bytes())
            ours.timings.time(partial(client.rows, call))
            ours.peak_bytes.append(server.process.peak_resident_bytes())
        check_and_delete([local_path(file) for file in data_files(table)], expected)

        output = home / "sorted.parquet"
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            try:
                peers = pool.submit(copy_sorted, paths, output, options.memory, peers).result()
            except duckdb.OutOfMemoryException:
                progress("DuckDB ran out of memory")
            else:
                check_and_delete([output], expected)
        shutil.rmtree(home)

    print(f"\n{expected[0]:,} rows in {size / MIB:,.0f} MiB of Parquet, with a limit of {options.memory} MiB.")
    print_table(
        ["Sort", "Time", "Resident when idle", "Highest peak"],
        [
            ["icepilot's `CALL`, which also reads the rows back and commits", *ours.cells()],
            ["DuckDB's `COPY`, in a Python process", *peers.cells()],
        ],
    )
    if max(ours.peak_bytes) > options.memory * MIB:
        raise SystemExit(f"the server took more than {options.memory} MiB")


def write(lake: Lake, size: int) -> Table:
    """Readings with a token that doesn't compress, in files of at least `size` bytes together."""
    count = size // FILES // ROW_BYTES + 1

    def part(number: int) -> pa.Table:
        noise = pa.py_buffer(os.urandom(count * TOKEN_BYTES))
        tokens = pa.Array.from_buffers(pa.binary(TOKEN_BYTES), count, [None, noise]).cast(pa.binary())
        return events.generate(count, number * count).append_column("token", tokens)

    table = lake.create(events.NAME, part(0).schema)
    while (written := sum(file.file_size_in_bytes for file in data_files(table))) < size:
        progress(f"Written {written / MIB:,.0f} of {size / MIB:,.0f} MiB")
        table.append(part(len(table.snapshots())))
    return table


def copy_sorted(paths: Sequence[Path], output: Path, memory_mib: int, runs: Runs) -> Runs:
    """Runs in a process of its own, so that the peak is this sort's alone."""
    peer = duckdb.connect(config={"memory_limit": f"{memory_mib}MiB", "temp_directory": str(output.parent / "spill")})
    peer.execute("SET enable_progress_bar = false")
    runs.idle_bytes.append(peak_resident_bytes(os.getpid()))
    copy = f"COPY (FROM read_parquet({list(map(str, paths))}) ORDER BY device) TO '{output}' (COMPRESSION zstd)"
    runs.timings.time(partial(peer.execute, copy))
    runs.peak_bytes.append(peak_resident_bytes(os.getpid()))
    return runs


def check_and_delete(paths: Sequence[Path], expected: Row) -> None:
    if fingerprint(paths) != expected:
        raise AssertionError("the sorted files hold other rows")
    ranges = []
    for path in paths:
        devices = pq.read_table(path, columns=["device"])["device"]
        if pc.any(pc.greater(devices[:-1], devices[1:])).as_py():
            raise AssertionError(f"{path.name} is not in order")
        ranges.append((devices[0].as_py(), devices[-1].as_py()))
        path.unlink()
    bounds = [bound for pair in sorted(ranges) for bound in pair]
    if bounds != sorted(bounds):
        raise AssertionError("the sorted files overlap")
