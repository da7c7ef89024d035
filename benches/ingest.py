"""Conforming invoices through the gate, into a table and one with ten times its keys, beside a gate in Python."""

import argparse
import json
import shutil
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jsonschema import Draft202012Validator
from pyiceberg.table import Table

from tests.harness.api import Json
from tests.harness.gate import counts, invoice_contract, invoices, serve_gate
from tests.harness.lake import Lake
from tests.harness.wait import wait_for

from .measure import Timings, expect, in_turn, rounded
from .report import print_table, progress

LEAST_RATE = 100_000
ALLOWED_BYTES = 10**9
LEAST_LEAD = 5
# Of the rate on the smaller table. Runs on one table differ by as much.
LEAST_SHARE = 0.9
TABLE = "billing.invoices"
FILE_ROWS = 250_000
# Invoices that differ in more than their keys. A prime, so that no two bodies start with the same one.
VARIETY = 50_021


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--keys", type=int, default=1_000_000, help="in the smaller table (default: 1000000)")
    parser.add_argument("--batch", type=int, default=10_000, help="records in a request (default: 10000)")
    parser.add_argument("--requests", type=int, default=50, help="in a round, and a tenth to Python (default: 50)")
    parser.add_argument("--connections", type=int, default=4, help="that post at once (default: 4)")


class Supply:
    """Invoices by position. Their keys are shuffled, so that the bounds of every file span nearly all of them."""

    def __init__(self, count: int) -> None:
        self.numbers = np.random.default_rng(0).permutation(count)
        self.models = invoices(min(count, VARIETY))
        others = ({name: value for name, value in model.items() if name != "invoice_id"} for model in self.models)
        self.tails = [json.dumps(other, separators=(",", ":")).encode().removeprefix(b"{") for other in others]

    def body(self, start: int, count: int) -> bytes:
        numbered = enumerate(self.numbers[start : start + count].tolist(), start)
        return b"".join(b'{"invoice_id":"inv_%08d",%b\n' % (n, self.tails[at % len(self.tails)]) for at, n in numbered)

    def append(self, table: Table, start: int, end: int) -> None:
        models = pa.Table.from_pylist([typed(model) for model in self.models], table.schema().as_arrow())
        for first in range(start, end, FILE_ROWS):
            positions = np.arange(first, min(first + FILE_ROWS, end))
            digits = pc.utf8_lpad(pa.array(self.numbers[positions]).cast(pa.string()), 8, "0")
            keys = pc.binary_join_element_wise("inv_", digits, "").cast(models.field(0).type)
            table.append(models.take(positions % len(models)).set_column(0, models.field(0), keys))

    def cents(self, start: int, count: int) -> int:
        amounts = np.array([model["amount_cents"] for model in self.models])
        return int(amounts[np.arange(start, start + count) % len(amounts)].sum())


@dataclass
class Contender:
    """Each round starts it anew on the same state of the table, and sends the same bodies."""

    name: str
    keys: int
    metadata_location: str
    bodies: Sequence[bytes]
    """The first is timed apart."""
    first: Timings = field(default_factory=Timings)
    rest: Timings = field(default_factory=Timings)
    cpu_seconds: list[float] = field(default_factory=list)
    peak_bytes: int = 0

    def time_rest(self, send: Callable[[Sequence[bytes]], list[Json]], cpu_clock: Callable[[], float]) -> list[Json]:
        before = cpu_clock()
        replies = self.rest.time(partial(send, self.bodies[1:]))
        self.cpu_seconds.append(cpu_clock() - before)
        return replies

    def rate(self, batch: int) -> float:
        return batch * (len(self.bodies) - 1) / self.rest.median

    def row(self, batch: int) -> list[object]:
        records = batch * (len(self.bodies) - 1)
        least, most = records / max(self.rest.seconds), records / min(self.rest.seconds)
        rate = f"{self.rate(batch):,.0f} ({least:,.0f} to {most:,.0f})"
        cpu = f"{rounded(statistics.median(self.cpu_seconds) / records * 1e6)} µs"
        peak = f"{self.peak_bytes / 1e6:.0f} MB" if self.peak_bytes else ""
        return [self.name, f"{self.keys:,}", f"{records:,}", rate, cpu, self.first, peak]


def run(folder: Path, options: argparse.Namespace) -> None:
    few, many, batch = options.keys, 10 * options.keys, options.batch
    supply = Supply(many + batch * (options.requests + 1))
    bodies = [supply.body(start, batch) for start in range(many, len(supply.numbers), batch)]
    progress(f"Writing {many:,} rows")
    table = create_table(folder)
    supply.append(table, 0, few)
    small = Contender("icepilot", few, table.metadata_location, bodies)
    python = Contender("Python, one process", few, table.metadata_location, bodies[: 2 + (options.requests - 1) // 10])
    supply.append(table, few, many)
    large = Contender("icepilot", many, table.metadata_location, bodies)

    for number in range(options.rounds):
        progress(f"Round {number + 1} of {options.rounds}")
        for contender in in_turn([small, large, python], number):
            (home := folder / "round").mkdir()
            lake = Lake(home)
            lake.catalog.create_namespace(TABLE.partition(".")[0])
            table = lake.catalog.register_table(TABLE, contender.metadata_location)
            if contender is python:
                time_python(contender, table, batch)
            else:
                time_icepilot(contender, home, lake, supply, options)
            expect(contender.keys + batch * len(contender.bodies), table.refresh().scan().count())
            shutil.rmtree(home)

    header = ["Gate", "Keys before", "Records", "Records a second", "CPU a record", "First request", "Peak resident"]
    print_table(header, [contender.row(batch) for contender in (small, large, python)])
    judge(small.rate(batch), large.rate(batch), python.rate(batch), max(small.peak_bytes, large.peak_bytes))


def create_table(folder: Path) -> Table:
    """As the gate makes it."""
    lake = Lake(folder)
    with serve_gate(folder, lake, invoice_contract()):
        wait_for(TABLE, lambda: lake.catalog.table_exists(TABLE))
    return lake.catalog.load_table(TABLE)


def time_icepilot(contender: Contender, folder: Path, lake: Lake, supply: Supply, options: argparse.Namespace) -> None:
    with serve_gate(folder, lake, invoice_contract()) as gate, ThreadPoolExecutor(options.connections) as connections:
        post, process = partial(gate.post, "invoices"), gate.server.process
        replies = [contender.first.time(partial(post, contender.bodies[0]))]
        replies += contender.time_rest(lambda bodies: list(connections.map(post, bodies)), process.cpu_seconds)
        contender.peak_bytes = max(contender.peak_bytes, process.peak_resident_bytes())
        expect([counts(options.batch)] * len(contender.bodies), replies)
        # It must know the keys that were there before it started.
        expect(counts(duplicates=1), post(supply.body(contender.keys - 1, 1)))
        sent = options.batch * len(contender.bodies)
        cents = supply.cents(0, contender.keys) + supply.cents(len(supply.numbers) - sent, sent)
        with gate.server.client() as client:
            expect([(contender.keys + sent, cents)], client.rows(f"SELECT count(*), sum(amount_cents) FROM {TABLE}"))


def time_python(contender: Contender, table: Table, batch: int) -> None:
    def start() -> tuple[PythonGate, Json]:
        gate = PythonGate(table)
        return gate, gate.take(contender.bodies[0])

    gate, first = contender.first.time(start)
    replies = [first, *contender.time_rest(lambda bodies: list(map(gate.take, bodies)), time.process_time)]
    expect([counts(batch)] * len(contender.bodies), replies)
    [bad] = invoices(1)
    for change in ({"customer_id": "c"}, {"issued_at": "noon"}, {"status": "paid", "amount_cents": 0}):
        expect(counts(quarantined=1), gate.take(json.dumps(bad | change).encode()))


class PythonGate:
    """The checks that a conforming record needs, and one append for each body. It is spared HTTP."""

    def __init__(self, table: Table) -> None:
        schema = invoice_contract()["schema"] | {"additionalProperties": False}
        self.validator = Draft202012Validator(schema, format_checker=Draft202012Validator.FORMAT_CHECKER)
        self.table = table
        self.keys = set(table.scan(selected_fields=("invoice_id",)).to_arrow()["invoice_id"].to_pylist())

    def take(self, body: bytes) -> Json:
        rows, quarantined, duplicates = [], 0, 0
        for record in map(json.loads, body.splitlines()):
            if not self.validator.is_valid(record) or (record["status"] == "paid" and record["amount_cents"] <= 0):
                quarantined += 1
            elif record["invoice_id"] in self.keys:
                duplicates += 1
            else:
                self.keys.add(record["invoice_id"])
                rows.append(typed(record))
        if rows:
            self.table.append(pa.Table.from_pylist(rows, self.table.schema().as_arrow()))
        return counts(len(rows), quarantined, duplicates)


def typed(invoice: Json) -> Json:
    return invoice | {"issued_at": datetime.fromisoformat(invoice["issued_at"].replace("Z", "+00:00"))}


def judge(small_rate: float, large_rate: float, python_rate: float, peak_bytes: int) -> None:
    lead, share = small_rate / python_rate, large_rate / small_rate
    targets = [
        ("Records a second", f"{small_rate:,.0f}", f"{LEAST_RATE:,}", small_rate >= LEAST_RATE),
        ("Peak resident", f"{peak_bytes / 1e6:.0f} MB", f"{ALLOWED_BYTES / 1e6:.0f} MB", peak_bytes < ALLOWED_BYTES),
        ("Rate over Python's", f"{lead:.1f}x", f"{LEAST_LEAD}x", lead >= LEAST_LEAD),
        ("Rate with ten times the keys", f"{share:.2f}x", f"{LEAST_SHARE}x", share >= LEAST_SHARE),
    ]
    print_table(["What", "Measured", "Limit", "Met"], [[*cells, "yes" if met else "no"] for *cells, met in targets])
    if missed := [name for name, _, _, is_met in targets if not is_met]:
        raise SystemExit(f"past the limit: {'; '.join(missed)}")
