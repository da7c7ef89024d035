"""The `shop` tables, on which PostgreSQL gave the answers in `data/postgres.jsonl`."""

import datetime as dt
from decimal import Decimal as D

import pyarrow as pa

UTC = dt.timezone.utc
NAN, INF = float("nan"), float("inf")
date, ts = dt.date.fromisoformat, dt.datetime.fromisoformat


def tz(text: str) -> dt.datetime:
    return ts(text).replace(tzinfo=UTC)


TYPES = {
    "integer": pa.int32(),
    "bigint": pa.int64(),
    "text": pa.string(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us"),
    "timestamptz": pa.timestamp("us", "UTC"),
    "boolean": pa.bool_(),
    "double precision": pa.float64(),
    "real": pa.float32(),
    "numeric(12,2)": pa.decimal128(12, 2),
    "bytea": pa.binary(),
    "text[]": pa.list_(pa.string()),
}

# fmt: off
# ruff: noqa: E501
TABLES = {
    "customers": (
        {"id": "integer", "name": "text", "email": "text", "country": "text", "born": "date",
         "signed_up": "timestamptz", "vip": "boolean", "score": "double precision",
         "credit": "numeric(12,2)"},
        [
            (1, "Ada", "ada@example.com", "GB", date("1985-12-10"), tz("2023-01-01 00:30:00"), True, 2.5, D("100.50")),
            (2, "bob", "bob@example.org", "US", date("2000-02-29"), tz("2023-03-12 09:59:59.500"), False, -2.5, D("-0.05")),
            (3, "Zoë O'Neil", "zoe@example.com", "IE", date("1969-12-31"), tz("2024-02-29 23:59:59.999999"), None, 3.5, D("2500.00")),
            (4, "李雷", None, "CN", None, tz("2024-12-30 12:00:00"), False, None, None),
            (5, "  pad  ", "pad_50%@example.net", None, date("1992-01-31"), None, True, 0.5, D("0.00")),
            (6, "", "back\\slash@example.com", "US", date("1900-03-01"), tz("2021-01-03 06:15:00"), False, 1e10, D("9999999999.99")),
            (7, None, "ADA@EXAMPLE.COM", "us", date("2004-07-04"), tz("2024-11-03 08:30:00"), None, -0.25, D("12.35")),
        ],
    ),
    "orders": (
        {"id": "bigint", "customer_id": "integer", "placed_at": "timestamp", "status": "text",
         "qty": "integer", "price": "numeric(12,2)", "discount": "real", "tags": "text[]"},
        [
            (101, 1, ts("2024-01-31 10:00:00"), "paid", 7, D("19.99"), 0.25, ["gift", "rush"]),
            (102, 1, ts("2024-02-29 23:30:00"), "paid", 2, D("5.00"), 0.0, []),
            (103, 2, ts("2024-03-10 02:30:00"), "refunded", -7, D("19.99"), None, None),
            (104, 3, ts("2023-12-31 23:59:59.999999"), "open", 0, D("0.10"), 0.5, ["rush"]),
            (105, 3, ts("2023-01-01 00:00:00"), "paid", 3, D("1234.56"), 0.125, ["bulk", None, "gift"]),
            (106, None, ts("2024-12-30 08:05:09.250"), None, None, None, None, ["x"]),
            (107, 6, ts("2021-01-03 12:00:00"), "Paid", 5, D("2.50"), 0.75, ["gift"]),
            (108, 9, None, "open", 5, D("3.50"), 0.25, ["a,b", 'q"t']),
            (109, 2, ts("2024-03-10 02:30:00"), "paid", 1, D("-4.45"), 0.0, ["rush", "rush"]),
        ],
    ),
    "edges": (
        {"id": "integer", "small": "integer", "big": "bigint", "f": "double precision",
         "raw": "bytea", "Mixed Case": "text", "order": "integer"},
        [
            (1, 2147483647, 9223372036854775807, NAN, b"\x00\xff", "Upper", 3),
            (2, -2147483648, -9223372036854775807, INF, b"", "42", 1),
            (3, 2147483647, 9007199254740993, -INF, None, " 7 ", 2),
            (4, 0, 9223372036854775807, 1.5, b"abc", "2024-02-30", None),
            (5, None, None, None, b"'", None, 2),
        ],
    ),
}
# fmt: on


def arrow_table(name: str) -> pa.Table:
    columns, rows = TABLES[name]
    schema = pa.schema([(column, TYPES[kind]) for column, kind in columns.items()])
    return pa.Table.from_pylist([dict(zip(columns, row, strict=True)) for row in rows], schema)


def load(lake) -> None:
    """Writes each table as two files."""
    for name in TABLES:
        rows = arrow_table(name)
        lake.write(f"shop.{name}", rows.slice(0, 3)).append(rows.slice(3))
