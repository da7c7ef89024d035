"""A real PostgreSQL as the judge of an answer: its values, column names, types and SQLSTATE.

The allowances are those of docs/sql.md: the order that SQL leaves open, float rounding, and the scale of `numeric`.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import psycopg
from psycopg.types.string import TextLoader

from .clients import Client, Row

REFUSALS = ("0A000", "42883")
TEXT, VARCHAR, TEXT_ARRAY, VARCHAR_ARRAY = 25, 1043, 1009, 1015
REPORTED_AS = {VARCHAR: TEXT, VARCHAR_ARRAY: TEXT_ARRAY}
# Python's own types would lose an interval's months, an offset, the years before 1 and the spelling of JSON.
COMPARED_AS_TEXT = ("date", "time", "timestamp", "timestamptz", "interval", "json", "jsonb")


@dataclass(frozen=True)
class Answer:
    names: list[str] = field(default_factory=list)
    types: list[int] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    sqlstate: str | None = None
    message: str = ""

    @property
    def is_refusal(self) -> bool:
        return self.sqlstate in REFUSALS

    def __str__(self) -> str:
        return f"{self.sqlstate}: {self.message}" if self.sqlstate else f"{len(self.rows)} rows: {self.rows[:12]}"


@dataclass
class Oracle:
    connection: psycopg.Connection[Row]

    def load(self, table: str, columns: Mapping[str, str], rows: Iterable[Row]) -> None:
        """Creates `schema.table` with the given names and types."""
        definitions = ", ".join(f'"{name}" {kind}' for name, kind in columns.items())
        self.connection.execute(f"CREATE SCHEMA IF NOT EXISTS {table.partition('.')[0]}")
        self.connection.execute(f"CREATE TABLE {table} ({definitions})")
        with self.connection.cursor().copy(f"COPY {table} FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)

    def check(self, client: Client, sql: str, ordered: bool = False, zone: str = "UTC") -> Answer:
        """Fails unless `client`, on the Postgres protocol, gives PostgreSQL's answer or error. A refusal fails too."""
        expected, got = ask(self.connection, sql, zone), ask(client.connection, sql, zone)
        if found := difference(expected, got, ordered):
            raise AssertionError(f"{sql}\n  {found}")
        return got


def ask(connection: Any, sql: str, zone: str | None = None) -> Answer:
    """Leaves the session in `zone`, if one is given."""
    if zone:
        connection.execute(f"SET TimeZone = '{zone}'")
    with connection.cursor() as cursor:
        for name in COMPARED_AS_TEXT:
            cursor.adapters.register_loader(name, TextLoader)
        try:
            cursor.execute(sql)
        except psycopg.Error as error:
            return Answer(sqlstate=error.sqlstate or "none", message=str(error).partition("\n")[0])
        types = [REPORTED_AS.get(column.type_code, column.type_code) for column in cursor.description]
        return Answer([column.name for column in cursor.description], types, cursor.fetchall())


def difference(expected: Answer, got: Answer, ordered: bool = False) -> str | None:
    if expected.sqlstate or got.sqlstate:
        return None if expected.sqlstate == got.sqlstate else f"expected {expected}\n  got {got}"
    if expected.names != got.names:
        return f"expected the names {expected.names}, got {got.names}"
    if expected.types != got.types:
        return f"expected the types {expected.types}, got {got.types}"
    if ordered:
        return None if same(expected.rows, got.rows) else f"expected in order {expected}\n  got {got}"
    missing, extra = _unpaired(expected.rows, got.rows)
    return f"lacks the rows {missing[:5]}\n  has instead {extra[:5]}" if missing or extra else None


def same(expected: Any, got: Any) -> bool:
    if type(expected) is not type(got):
        return False
    if isinstance(expected, (list, tuple)):
        return len(expected) == len(got) and all(map(same, expected, got))
    if isinstance(expected, float):
        return math.isclose(expected, got, rel_tol=1e-6, abs_tol=1e-9) or (math.isnan(expected) and math.isnan(got))
    if isinstance(expected, Decimal) and expected.is_finite() and _scale(got) >= 12:
        # Only quotients, roots and the like have that many decimals, and some are computed as floats.
        return math.isclose(expected, got, rel_tol=1e-12, abs_tol=1e-11)
    return bool(expected == got)


def _scale(number: Decimal) -> int:
    return -int(number.as_tuple().exponent)


def _unpaired(expected: Sequence[Row], got: Sequence[Row]) -> tuple[list[Row], list[Row]]:
    """The rows of each side that have no partner on the other. Sorting puts most partners first."""
    missing, extra = [], sorted(got, key=repr)
    for row in sorted(expected, key=repr):
        partner = next((place for place, other in enumerate(extra) if same(row, other)), None)
        if partner is None:
            missing.append(row)
        else:
            del extra[partner]
    return missing, extra
