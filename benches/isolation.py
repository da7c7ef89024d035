"""An interactive group's latency while a batch group is saturated, beside its latency on an idle server."""

import argparse
import itertools
import os
import statistics
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import psycopg

from tests.harness import events
from tests.harness.clients import ENGINES, Client, Row
from tests.harness.lake import Lake
from tests.harness.server import Server, serve
from tests.harness.wait import wait_for

from .measure import Timings
from .report import print_table, progress

ALLOWED_RATIO = 3
SLOTS = len(os.sched_getaffinity(0))
CONFIG = f"""
[groups.batch]
priority = "low"
max_concurrent = {SLOTS}
[groups.unranked]
max_concurrent = {SLOTS}
[[selectors]]
tag = "batch"
group = "batch"
[[selectors]]
tag = "unranked"
group = "unranked"
"""
BATCH = (
    "SELECT count(*), max(total) FROM (SELECT a.device, b.account, sum(a.reading) AS total"
    f" FROM {events.NAME} a JOIN {events.NAME} b ON a.id = b.id + 1 GROUP BY 1, 2) pairs"
)
# The last shows what `priority` adds to a limit on concurrency.
LOADS = {"Idle": None, "Batch group saturated": "batch", "The same without `priority`": "unranked"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seconds", type=float, default=3, help="under each load in each round (default: 3)")


def run(folder: Path, options: argparse.Namespace) -> None:
    lake = Lake(folder)
    lake.write(events.NAME, events.generate(events.ROWS), 4, {"write.parquet.row-group-limit": "20000"})
    timings, finished = {name: Timings() for name in LOADS}, {name: list[str]() for name in LOADS}
    with serve(folder, lake.config(refresh="1s") + CONFIG) as server, server.client() as client:
        probe(client, Timings(), seconds=1)
        for number, (name, group) in itertools.product(range(options.rounds), LOADS.items()):
            progress(f"Round {number + 1}: {name}")
            with ExitStack() as stack:
                if group:
                    stack.enter_context(saturated(server, group, finished[name]))
                probe(client, timings[name], options.seconds)

    p99 = {name: statistics.quantiles(timing.seconds, n=100)[-1] for name, timing in timings.items()}
    ratios = {name: seconds / p99["Idle"] for name, seconds in p99.items()}
    print_table(
        ["Load", "Queries", "Latency", "p99", "Against idle", "Batch queries finished"],
        (
            [
                name,
                len(timing.seconds),
                timing,
                f"{p99[name] * 1e3:.1f} ms",
                f"{ratios[name]:.2f}x",
                len(finished[name]),
            ]
            for name, timing in timings.items()
        ),
    )
    if ratios["Batch group saturated"] > ALLOWED_RATIO:
        raise SystemExit(f"the p99 under load is more than {ALLOWED_RATIO} times the idle one")


def probe(client: Client, timings: Timings, seconds: float) -> None:
    """Short range queries, with a pause between them in which the batch queries take every core back."""
    deadline = time.monotonic() + seconds
    for first in itertools.cycle(range(0, events.ROWS - 100, 7919)):
        if time.monotonic() > deadline:
            return
        sql = f"SELECT count(*), sum(id) FROM {events.NAME} WHERE id BETWEEN {first} AND {first + 99}"
        rows = timings.time(partial(client.rows, sql))
        if rows != [(100, 100 * first + 4950)]:
            raise AssertionError(f"{sql} gave {rows}")
        time.sleep(0.005)


@contextmanager
def saturated(server: Server, group: str, finished: list[str]) -> Iterator[None]:
    """Keeps every slot of `group` taken and as many queries waiting, on both engines."""
    stop = threading.Event()

    def work(connection: psycopg.Connection[Row], engine: str) -> None:
        with suppress(psycopg.errors.QueryCanceled):
            connection.execute(f"SET icepilot.tag = '{group}'; SET icepilot.engine = '{engine}'")
            while not stop.is_set():
                connection.execute(BATCH)
                finished.append(engine)

    def have_stopped() -> bool:
        for connection in connections:
            connection.cancel_safe()
        return all(worker.done() for worker in workers)

    with ExitStack() as stack:
        connections = [stack.enter_context(server.postgres()) for _ in range(2 * SLOTS)]
        pool = stack.enter_context(ThreadPoolExecutor(len(connections)))
        workers = [pool.submit(work, *pair) for pair in zip(connections, itertools.cycle(ENGINES))]
        try:
            wait_for("the batch group to fill", lambda: server.metric("icepilot_queue_waiting") > 0)
            yield
        finally:
            stop.set()
            wait_for("the batch queries to stop", have_stopped)
        for worker in workers:
            worker.result()
