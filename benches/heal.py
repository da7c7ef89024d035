"""Healing a million rows in 200 files under a workload, beside DuckDB's COPY with ORDER BY on the same files."""

import argparse
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import duckdb
import pyarrow.parquet as pq

from tests.harness import events
from tests.harness.clients import Client, Record, Row
from tests.harness.lake import Lake, data_files, local_path, read_back
from tests.harness.layout import is_sorted, operations, query_until_sorted
from tests.harness.server import policy, serve

from .measure import Timings
from .report import print_table, progress

TABLE = f"lake.{events.NAME}"
LIMIT_SECONDS = 30
RUNS_PER_ROUND = 5


@dataclass
class Sample:
    """One query's runs on one layout."""

    timings: Timings = field(default_factory=Timings)
    record: Record = field(default_factory=dict)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The table is fixed, so that results compare across versions."""


def run(folder: Path, options: argparse.Namespace) -> None:
    progress(f"Writing {events.ROWS:,} rows in {events.FILES} files")
    origin = Lake(folder)
    source, rows = events.write_fragmented(origin)
    paths = [str(local_path(file)) for file in data_files(source)]
    peer = duckdb.connect()
    peer.execute(
        f"SET enable_progress_bar = false; CREATE SCHEMA iot; CREATE VIEW {events.NAME} AS FROM read_parquet({paths})"
    )
    answers = [peer.execute(sql).fetchall() for sql in events.QUERIES]
    output = folder / "sorted.parquet"
    copy = f"COPY (FROM {events.NAME} ORDER BY device) TO '{output}' (COMPRESSION zstd)"

    healing, rewriting, copying = Timings(), Timings(), Timings()
    before, after = ([Sample() for _ in events.QUERIES] for _ in range(2))
    for number in range(options.rounds):
        progress(f"Round {number + 1} of {options.rounds}")
        # Each round has a new catalog and no history of queries, and starts from the same snapshot.
        home = folder / "round"
        home.mkdir()
        lake = Lake(home)
        lake.warehouse = origin.warehouse
        lake.catalog.create_namespace("iot")
        table = lake.catalog.register_table(events.NAME, source.metadata_location)
        with serve(home, lake.config(refresh="1s")) as server, server.client() as client:
            sample(client, answers, before)
        shutil.rmtree(home / "icepilot-data")

        config = lake.config(refresh="1s") + policy("lake.*", "act_and_report")
        with serve(home, config) as server, server.client() as client:
            healing.time(partial(query_until_sorted, client, TABLE, "device", events.QUERIES))
            rewriting.seconds.append(sum(done["duration_ms"] for done in operations(client, TABLE)) / 1000)
            sample(client, answers, after)
        if not (is_sorted(table, "device") and read_back(table).equals(rows)):
            raise AssertionError("the healed table is not the same rows in order")
        shutil.rmtree(home)

        copying.time(partial(peer.execute, copy))
        if pq.read_metadata(output).num_rows != len(rows):
            raise AssertionError("the peer wrote other rows")

    print_table(
        ["Step", "Time"],
        [
            ["icepilot, from the first query until the table is sorted", healing],
            ["of which rewriting and committing, beside the queries", rewriting],
            ["DuckDB's `COPY`, with no commit and no queries beside it", copying],
        ],
    )
    print_table(
        ["Query", "Layout", "Files scanned", "Bytes scanned", "Engine", "Latency"],
        [
            [number, layout, s.record["files_scanned"], f"{s.record['bytes_scanned']:,}", s.record["engine"], s.timings]
            for number, pair in enumerate(zip(before, after, strict=True), start=1)
            for layout, s in zip(("before", "after"), pair, strict=True)
        ],
    )
    if max(healing.seconds) >= LIMIT_SECONDS:
        raise SystemExit(f"healing took {LIMIT_SECONDS} s or more")


def sample(client: Client, answers: Sequence[list[Row]], samples: Sequence[Sample]) -> None:
    for sql, answer, into in zip(events.QUERIES, answers, samples, strict=True):
        _, into.record = client.observe(sql)
        for _ in range(RUNS_PER_ROUND):
            if into.timings.time(partial(client.rows, sql)) != answer:
                raise AssertionError(f"a wrong answer to {sql}")
