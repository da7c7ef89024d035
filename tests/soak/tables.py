"""A table that stays and one that grows, with queries on them whose right answers are known."""

import json
import math
import random
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import Any

import pyarrow as pa

from ..harness.clients import Row
from ..harness.lake import Lake

STATIC, GROWING = "soak.readings", "soak.stream"
STATIC_ROWS, DEVICES, BATCH_ROWS = 100_000, 500, 20


@dataclass
class Question:
    sql: str
    fault_in: Callable[[list[Row]], str | None]
    """Call it as soon as the answer has come."""


@dataclass
class Batch:
    acknowledged_at: float = math.inf
    is_refused: bool = False
    """The writer was told that it failed, and not that its outcome is unknown."""
    first_seen_at: float = math.inf


@dataclass
class Tables:
    lake: Lake
    seed: int
    batches: list[Batch] = field(default_factory=list)
    """By number. Each is here before it is sent, and none is sent twice."""

    def __post_init__(self) -> None:
        chance = random.Random(self.seed)
        self.devices = [chance.randrange(DEVICES) for _ in range(STATIC_ROWS)]
        self.amounts = [chance.randrange(10_000) for _ in range(STATIC_ROWS)]
        self.sums = [0, *accumulate(self.amounts)]
        self.by_device = [[0, 0] for _ in range(DEVICES)]
        for device, amount in zip(self.devices, self.amounts, strict=True):
            self.by_device[device][0] += 1
            self.by_device[device][1] += amount
        rows = pa.table({"id": range(STATIC_ROWS), "device": self.devices, "amount": self.amounts})
        self.lake.write(STATIC, rows, files=8)
        self.lake.create(GROWING, pa.schema({"batch": pa.int64(), "line": pa.int64(), "amount": pa.int64()}))

    def question(self, chance: random.Random) -> Question:
        """Call it just before the query is sent."""
        first, device = chance.randrange(STATIC_ROWS), chance.randrange(DEVICES - 5)
        end = chance.randint(first + 1, STATIC_ROWS)
        match chance.randrange(6):
            case 0:
                sql = f"SELECT device, amount FROM {STATIC} WHERE id = {first}"
                expected = [(self.devices[first], self.amounts[first])]
            case 1:
                sql = f"SELECT count(*), sum(amount) FROM {STATIC} WHERE id >= {first} AND id < {end}"
                expected = [(end - first, self.sums[end] - self.sums[first])]
            case 2:
                sql = f"SELECT count(*), sum(amount) FROM {STATIC} WHERE device BETWEEN {device} AND {device + 4}"
                sql += " GROUP BY device ORDER BY device"
                expected = [(count, total) for count, total in self.by_device[device : device + 5]]
            case 3:
                return self.about_batches(chance.randint(0, len(self.batches)), 100)
            case _:
                # The same text for a while, so that a result which is cached for too long would show.
                return self.about_batches(max(0, len(self.batches) // 20 * 20 - 20), 10**9)
        return Question(sql, lambda rows: None if rows == expected else f"expected {expected}, got {rows[:10]}")

    def about_batches(self, first: int, count: int) -> Question:
        """Each batch is whole, and is there if it was acknowledged or seen before the query was sent."""

        def fault_in(rows: list[Row]) -> str | None:
            now, found = time.time(), {int(row[0]): tuple(row[1:]) for row in rows}
            sent = range(first, min(first + count, len(self.batches)))
            if len(found) < len(rows) or not all(number in sent for number in found):
                return f"it has batches twice, or that it can't have: {rows[:10]}"
            for number in sent:
                batch, lines = self.batches[number], self.lines(number)
                if number not in found:
                    if min(batch.acknowledged_at, batch.first_seen_at) < asked_at:
                        return f"batch {number} is missing"
                elif found[number] != (BATCH_ROWS, sum(amount for _, _, amount in lines)):
                    return f"batch {number} has the count and sum {found[number]}"
                else:
                    batch.first_seen_at = min(batch.first_seen_at, now)
            return None

        asked_at, within = time.time(), f"batch >= {first} AND batch < {first + count}"
        return Question(f"SELECT batch, count(*), sum(amount) FROM {GROWING} WHERE {within} GROUP BY batch", fault_in)

    def lines(self, batch: int) -> list[tuple[int, int, int]]:
        return [(batch, line, (self.seed + batch * 7919 + line * 104_729) % 10_007) for line in range(BATCH_ROWS)]

    def next_insert(self) -> tuple[Batch, str]:
        self.batches.append(batch := Batch())
        return batch, f"INSERT INTO {GROWING} VALUES {', '.join(map(str, self.lines(len(self.batches) - 1)))}"

    def rows(self, table: str) -> list[Row]:
        """As PyIceberg reads them, in order."""
        columns = self.lake.catalog.load_table(table).scan().to_arrow().to_pydict().values()
        return sorted(zip(*columns, strict=True))

    def history(self, table: str) -> list[dict[str, Any]]:
        """Every snapshot that the table has had, expired or not."""
        found = {it["snapshot-id"]: it for metadata in self._versions(table) for it in metadata.get("snapshots", [])}
        return sorted(found.values(), key=lambda snapshot: snapshot["sequence-number"])

    def _versions(self, table: str) -> Iterator[dict[str, Any]]:
        location: str | None = self.lake.catalog.load_table(table).metadata_location
        while location:
            yield (metadata := json.loads(Path(location.removeprefix("file://")).read_bytes()))
            location = next((entry["metadata-file"] for entry in reversed(metadata.get("metadata-log", []))), None)
