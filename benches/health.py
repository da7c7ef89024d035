"""The health of 1,000 tables, cold and warm, beside PyIceberg's `inspect`."""

import argparse
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tests.harness import events
from tests.harness.lake import Lake, split
from tests.harness.process import run as run_command
from tests.harness.server import serve, write_config
from tests.harness.wait import wait_for

from . import datasets
from .measure import expect, race
from .report import print_table
from .targets import Ratio, report

TABLES, COMMITS, FILES_PER_COMMIT = 1000, 3, 4

Figures = list[tuple[int, int]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none of its own."""


def run(folder: Path, options: argparse.Namespace) -> None:
    lake = datasets.cached("many-tables", write)
    (cold := folder / "cold").mkdir()
    write_config(cold, lake.config("1s"))
    with serve(folder, lake.config("1s")) as server, server.client() as client:
        wait_for("the loop's first checks", server.process.is_idle, seconds=600)
        contenders: dict[str, Callable[[], Figures]] = {
            "Cold: `icepilot health`, a new process": partial(by_command, cold),
            "Warm: `icepilot.tables`": lambda: [
                (row["data_files"], row["snapshots"]) for row in client.records("SELECT * FROM icepilot.tables")
            ],
            "PyIceberg's `inspect`, of files and snapshots": partial(by_pyiceberg, lake),
        }
        timings = race(contenders, partial(expect, [(COMMITS * FILES_PER_COMMIT, COMMITS)] * TABLES), options.rounds)
    print_table([f"{TABLES:,} tables", "Time"], list(timings.items()))
    cold_seconds, warm_seconds, peer = (timing.median for timing in timings.values())
    report(
        [
            Ratio("Health of 1,000 tables, cold", "PyIceberg", cold_seconds / peer, 1 / 20),
            Ratio("Health of 1,000 tables, warm", "PyIceberg", warm_seconds / peer, 1 / 20),
        ]
    )


def write(lake: Lake, _: Path) -> None:
    rows = events.generate(100)
    for number in range(TABLES):
        table = lake.create(f"many.t{number:04}", rows.schema)
        for _commit in range(COMMITS):
            datasets.append_files(table, list(split(rows, FILES_PER_COMMIT)))


def by_command(folder: Path) -> Figures:
    lines = re.findall(
        r"^lake\.many\..* KiB +(\d+) +\d+ +\d+ +(\d+)", run_command(folder, "health").stdout, re.MULTILINE
    )
    return [(int(files), int(snapshots)) for files, snapshots in lines]


def by_pyiceberg(lake: Lake) -> Figures:
    tables = map(lake.catalog.load_table, lake.catalog.list_tables("many"))
    return [(len(table.inspect.files()), len(table.inspect.snapshots())) for table in tables]
