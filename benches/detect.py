"""From a bad commit through icepilot to its incident, beside a monitor that looks at the table with PyIceberg."""

import argparse
import random
import time
from functools import partial
from pathlib import Path

from tests.harness.clients import Client
from tests.harness.lake import Lake
from tests.harness.pipeline import Pipeline, incidents
from tests.harness.server import serve

from .measure import Timings, expect
from .report import print_table, progress

LIMIT_SECONDS = 2
CONFIG = """
[incidents]
breaker_tables = 1000
[[policies]]
tables = "lake.*"
autonomy = { quality = "act_and_report" }
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--commits", type=int, default=200, help="in each table's history (default: 200)")


def run(folder: Path, options: argparse.Namespace) -> None:
    lake, (detected, fixed, peer) = Lake(folder), (Timings() for _ in range(3))
    with serve(folder, lake.config("1s") + CONFIG) as server, server.client() as client:
        for number in range(options.rounds):
            progress(f"Loading table {number + 1} of {options.rounds}")
            pipeline = Pipeline(lake, f"shop.orders_{number}", random.Random(number)).start(0)
            for _ in range(options.commits):
                pipeline.insert(client)
            expect([], statuses(client, pipeline))
            pipeline.insert(client, nulls=0.9, is_bad=True)
            committed = time.perf_counter()
            detected.time(partial(poll, client, pipeline, None))
            poll(client, pipeline, "resolved")
            fixed.seconds.append(time.perf_counter() - committed)
            expect(sorted(pipeline.good), pipeline.ids())
            expect(0, peer.time(partial(null_counts, pipeline)))
    rows = [
        ["icepilot, until a client sees the incident", detected],
        ["icepilot, until it is rolled back and verified", fixed],
        ["One look at the table's null counts with PyIceberg's `inspect`", peer],
    ]
    print_table(["After the commit", "Time"], rows)
    if max(detected.seconds) >= LIMIT_SECONDS:
        raise SystemExit(f"detection took {LIMIT_SECONDS} s or more")


def statuses(client: Client, pipeline: Pipeline) -> list[str]:
    """So many small commits also make an incident about the table's layout, which is not the subject."""
    return [incident["status"] for incident in incidents(client, pipeline.full_name) if incident["kind"] != "degraded"]


def poll(client: Client, pipeline: Pipeline, status: str | None) -> None:
    deadline = time.monotonic() + 60
    while not any(status in (None, found) for found in statuses(client, pipeline)):
        if time.monotonic() > deadline:
            raise SystemExit(f"no incident on {pipeline.full_name} was {status or 'opened'} within a minute")
        time.sleep(0.002)


def null_counts(pipeline: Pipeline) -> int:
    metrics = pipeline.table.inspect.files()["readable_metrics"].to_pylist()
    return sum(file["amount"]["null_value_count"] for file in metrics)
