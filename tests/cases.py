"""Queries with the answers that PostgreSQL 15 gave (C collation, time zone UTC), and how to compare with them.

Integers, text, dates and times compare exactly; fractions to six significant digits.
"""

import datetime as dt
import json
import math
import uuid
from decimal import Decimal
from pathlib import Path

import psycopg

DATA = Path(__file__).with_name("data")
CASES = [json.loads(line) for line in (DATA / "postgres.jsonl").read_text().splitlines()]


def ask(connection, case: dict) -> dict:
    try:
        for statement in case["setup"]:
            connection.execute(statement)
        cursor = connection.execute(case["sql"])
        return {"columns": [column.name for column in cursor.description], "rows": plain(cursor.fetchall())}
    except psycopg.Error as error:
        return {"error": error.sqlstate or "", "message": str(error)}


def judge(case: dict, answer: dict) -> str:
    """`same` includes an error of the same SQLSTATE class. `refused` is a plain "not supported"."""
    if "error" in answer:
        if case.get("error", "none")[:2] == answer["error"][:2]:
            return "same"
        return "refused" if answer["error"] in ("0A000", "42883") else "wrong"
    if "error" in case or not same_rows(case, answer["rows"]) or case["columns"] != answer["columns"]:
        return "wrong"
    return "same"


def plain(value):
    """Turns a driver's value into JSON, so that equal values of different types compare equal."""
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    if isinstance(value, (float, Decimal)):
        if not math.isfinite(value):
            return str(float(value))
        return int(value) if value == int(value) else float(value)
    if isinstance(value, dt.datetime) and value.tzinfo:
        return value.astimezone(dt.timezone.utc).isoformat()
    if isinstance(value, (dt.date, dt.time)):
        return value.isoformat()
    if isinstance(value, dt.timedelta):
        return f"{value.total_seconds()} s"
    if isinstance(value, (bytes, memoryview)):
        return "\\x" + bytes(value).hex()
    return str(value) if isinstance(value, uuid.UUID) else value


def equal(want, got) -> bool:
    if isinstance(want, list) and isinstance(got, list):
        return len(want) == len(got) and all(map(equal, want, got))
    if {type(want), type(got)} in ({float}, {float, int}):
        return math.isclose(want, got, rel_tol=1e-6, abs_tol=1e-6)
    return type(want) is type(got) and want == got


def same_rows(case: dict, rows: list) -> bool:
    if case["ordered"]:
        return equal(case["rows"], rows)
    return equal(sorted(case["rows"], key=json.dumps), sorted(rows, key=json.dumps))
