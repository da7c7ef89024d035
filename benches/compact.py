"""Compacting 2,000 files of six million rows, plain and sorted, beside DuckDB's COPY, Spark and Trino."""

import argparse
import shutil
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import duckdb
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tests.harness.clients import Row
from tests.harness.lake import Lake
from tests.harness.server import serve

from . import clusters, datasets
from .measure import Timings, expect, in_turn
from .report import print_table, progress
from .targets import Ratio, report

KEY = "l_shipdate"
TARGETS = {"DuckDB": 1, "Spark": 1 / 10, "Trino": 1}
# Every writer gets the level that icepilot uses, but Trino, which has no setting for it.
PROPERTIES = {
    "write.parquet.compression-codec": "zstd",
    "write.parquet.compression-level": "1",
    "read.split.open-file-cost": "0",
}
# Two groups, and so a task for each core.
SPARK_OPTIONS = "map('max-concurrent-file-group-rewrites', '2', 'max-file-group-size-bytes', '{}')"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    clusters.add_argument(parser)


def run(folder: Path, options: argparse.Namespace) -> None:
    lake, source = Lake(folder), datasets.streamed(1)
    files = datasets.paths(source)
    expected, size = datasets.fingerprint(files), sum(path.stat().st_size for path in files)
    with (
        serve(folder, datasets.config(lake)) as server,
        server.client() as client,
        clusters.peers(folder, lake, options.clusters) as peers,
    ):
        systems: dict[str, Callable[[str], list[Row]]] = {"icepilot": client.rows, "DuckDB": in_duckdb, **peers}
        timings = {is_sorted: {name: Timings() for name in systems} for is_sorted in (False, True)}
        for round_ in range(options.rounds + 1):
            progress(f"Round {round_} of {options.rounds}" if round_ else "Warming up")
            for is_sorted, system in [
                (is_sorted, system) for is_sorted in timings for system in in_turn(systems, round_)
            ]:
                name = f"compact.{system}_{is_sorted}_{round_}".lower()
                table = datasets.clone(source, lake, name)
                table.transaction().set_properties(PROPERTIES).commit_transaction()
                home = Path(table.location().removeprefix("file://"))
                if (system, is_sorted) == ("Trino", True):
                    systems[system](f"ALTER TABLE lake.{name} SET PROPERTIES sorted_by = ARRAY['{KEY}']")
                sql = statement(system, name, is_sorted, files, size, home / "copy.parquet")
                (timings[is_sorted][system] if round_ else Timings()).time(partial(systems[system], sql))
                written = [home / "copy.parquet"] if system == "DuckDB" else datasets.paths(table)
                check(written, expected, is_sorted)
                lake.catalog.drop_table(name)
                shutil.rmtree(home)

    kinds = {"plain": timings[False], "sorted": timings[True]}
    print_table(["Rewrite", *systems], [[kind, *each.values()] for kind, each in kinds.items()])
    report(
        [
            Ratio(f"Compaction, {kind}", peer, each["icepilot"].median / each[peer].median, target)
            for kind, each in kinds.items()
            for peer, target in TARGETS.items()
            if peer in each
        ]
    )


def statement(system: str, name: str, is_sorted: bool, files: Sequence[Path], size: int, output: Path) -> str:
    strategy = f", strategy => 'sort', sort_order => '{KEY}'" if is_sorted else ""
    rows = f"FROM read_parquet({list(map(str, files))})" + (f" ORDER BY {KEY}" if is_sorted else "")
    return {
        "icepilot": f"CALL system.rewrite_data_files(table => '{name}'{strategy})",
        "DuckDB": f"COPY ({rows}) TO '{output}' (COMPRESSION zstd, COMPRESSION_LEVEL 1)",
        "Spark": f"CALL lake.system.rewrite_data_files(table => '{name}'{strategy},"
        f" options => {SPARK_OPTIONS.format(size * 51 // 100)})",
        "Trino": f"ALTER TABLE lake.{name} EXECUTE optimize",
    }[system]


def in_duckdb(sql: str) -> list[Row]:
    with duckdb.connect() as connection:
        return connection.execute("SET enable_progress_bar = false").execute(sql).fetchall()


def check(files: Sequence[Path], expected: Row, is_sorted: bool) -> None:
    expect((expected, True), (datasets.fingerprint(files), len(files) < 20))
    for path in files if is_sorted else ():
        keys = pq.read_table(path, columns=[KEY])[KEY]
        if pc.any(pc.greater(keys[:-1], keys[1:])).as_py():
            raise AssertionError(f"{path.name} is not in order")
