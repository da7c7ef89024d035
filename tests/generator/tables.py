"""Two tables with the same columns. The `wild` ones hold the values on which operations fail."""

import datetime as dt
import random
from decimal import Decimal
from typing import Any

import pyarrow as pa

from .. import shop
from ..harness.lake import Lake
from ..harness.oracle import Oracle

TIMES = [
    dt.datetime.fromisoformat(text)
    for text in (
        *("2024-03-10 02:30", "2024-03-10 07:00", "2024-11-03 01:30", "2024-11-03 05:59:59.999999", "2024-01-31 10:00"),
        *("2024-02-29 23:59:59.5", "2021-01-03", "1969-12-31 23:59:59.25", "1883-11-18 17:00", "2011-12-30 12:00"),
        *("2200-03-09 07:30", "2100-11-07 01:15", "2024-12-30 00:00", "2000-01-01"),
    )
]
TEXTS = ["", "a", "A", "ab", "abab", "b,a,,c", " a b ", "a_b", "50%", "a\\b", "it's", "Zoë", "e\u0301x", "李雷", "a\nb"]
NAN, INF = float("nan"), float("inf")

# Name: the kind of value that the grammar takes it for, its type, and its values.
COLUMNS: dict[str, tuple[str, str, list[Any]]] = {
    "i": ("int", "integer", [0, 1, 2, 3, -1, -7, 12, 99]),
    "j": ("int", "integer", [0, 1, 2, 3]),
    "l": ("long", "bigint", [0, 1, 3, -5, 4_000_000_000]),
    "n": (
        "numeric",
        "numeric(12,2)",
        [Decimal(text) for text in ("0", "1", "2.5", "-2.5", "0.05", "-19.99", "1234.56")],
    ),
    # Sums and products of these are exact, so that the order of rounding decides no comparison.
    "f": ("float", "double precision", [0.0, -0.0, 0.5, 1.0, 2.5, -2.5, 3.5, 100.25]),
    "s": ("text", "text", TEXTS),
    "u": ("text", "text", ["a", "b", "ab", ","]),
    "b": ("bool", "boolean", [True, False]),
    "d": ("date", "date", [time.date() for time in TIMES]),
    "t": ("timestamp", "timestamp", TIMES),
    "z": ("instant", "timestamptz", [time.replace(tzinfo=dt.timezone.utc) for time in TIMES]),
    "a": ("array", "text[]", [[], ["a"], ["a", "b"], ["b", None, "a"], [None], ["", "a,b", "a"]]),
    "y": ("bytes", "bytea", [b"", b"\x00\xff", b"abc", b"'\\"]),
    "wi": ("wild_int", "integer", [2**31 - 1, -(2**31) + 1, 0, 46341, -2]),
    "wl": ("wild_long", "bigint", [2**63 - 1, -(2**63) + 1, 2**53 + 1, 0, 2**31]),
    "wf": ("wild_float", "double precision", [NAN, INF, -INF, -0.0, 1e15, 1e23, 1.5e-7, 0.1, -2.5, 2.0**62, 1e300]),
    "wr": ("wild_real", "real", [NAN, INF, 0.25, -1234567.0, 2.0**-20, 2.0**30, 33554448.0]),
    "ws": ("wild_text", "text", ["42", " -7 ", "+0", "1.5", "1e3", "t", "2024-02-29", "", "99999999999"]),
}
ROWS = {"random.many": 40, "random.few": 9}


def load(lake: Lake, oracle: Oracle) -> None:
    types = {"id": "integer"} | {name: kind for name, (_, kind, _) in COLUMNS.items()}
    schema = pa.schema([(name, shop.TYPES[kind]) for name, kind in types.items()])
    for table, count in ROWS.items():
        chance, columns = random.Random(table), [list(range(1, count + 1))]
        for _, _, values in COLUMNS.values():
            pool = [*values, None] * count
            columns.append(chance.sample(pool[: max(count, len(values) + 1)], count))
        oracle.load(table, types, zip(*columns, strict=True))
        lake.write(table, pa.table(columns, schema), files=3)
