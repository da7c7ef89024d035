"""A table as a dictionary of rows, with random statements that are applied to it as they are written out as SQL."""

import datetime as dt
import math
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from decimal import Decimal
from random import Random
from typing import Any


@dataclass(frozen=True)
class Kind:
    sql: str
    values: tuple[Any, ...]
    transforms: tuple[str, ...] = ()
    promotion: "Kind | None" = None
    default: Any = None

    @property
    def is_key(self) -> bool:
        """Whether an equality delete may compare it."""
        return bool(self.transforms)

    @property
    def is_nested(self) -> bool:
        return self.sql.endswith("[]")

    def literal(self, value: Any) -> str:
        text = str(value).replace("[", "{").replace("]", "}").replace("None", "NULL").replace("'", "''")
        return f"CAST(NULL AS {self.sql})" if value is None else f"CAST('{text}' AS {self.sql})"


_OF_NUMBERS = ("{}", "bucket(3, {})", "truncate(10, {})")
_OF_DAYS = ("{}", "year({})", "month({})", "day({})", "bucket(2, {})")
_AMOUNTS = tuple(map(Decimal, ("-1.29", "0.00", "0.05", "1234.50")))
_MOMENTS = (dt.datetime(1969, 12, 31, 23, 59, 59, 999999), dt.datetime(1970, 1, 1), dt.datetime(2024, 2, 29, 12, 30))

BIGINT = Kind("bigint", (-(2**40), -11, 0, 7, 2**40), _OF_NUMBERS)
DOUBLE = Kind("double precision", (-2.5, 0.1, 5.0, math.nan))
KINDS = (
    Kind("int", (-11, -1, 0, 7, 25), _OF_NUMBERS, BIGINT),
    Kind("real", (-2.5, 0.25, 5.0, math.nan), promotion=DOUBLE),
    Kind("numeric(9,2)", _AMOUNTS, _OF_NUMBERS, Kind("numeric(20,2)", _AMOUNTS, _OF_NUMBERS)),
    Kind("text", ("", "a", "a/b", "it's", "m" * 20 + "a", "m" * 20 + "z"), ("{}", "bucket(3, {})", "truncate(1, {})")),
    Kind("date", tuple(moment.date() for moment in _MOMENTS), _OF_DAYS),
    Kind("timestamp", _MOMENTS, (*_OF_DAYS, "hour({})")),
    Kind("boolean", (False, True), ("{}",)),
    Kind("int[]", ([], [1], [2, None, 3])),
)
COMPARISONS = {"=": operator.eq, "<>": operator.ne, "<": operator.lt, ">=": operator.ge}


@dataclass
class Row:
    values: dict[str, Any]
    """By column name, without `id`."""
    row_id: int | None = None
    last_updated: int | None = None
    """Lineage, once it has been seen."""
    is_changed: bool = True
    """Whether it was written since it was last checked."""


Condition = Callable[[int, Row], bool]


@dataclass
class Model:
    """Besides `columns` it has `id`, which is unique, and which no statement changes."""

    name: str
    columns: dict[str, Kind]
    rows: dict[int, Row] = field(default_factory=dict)
    partitioning: dict[str, str] = field(default_factory=dict)
    """The transform of each source column."""
    dropped_names: list[str] = field(default_factory=list)
    next_id: int = 1

    def records(self, condition: Condition = lambda *_: True) -> list[dict[str, Any]]:
        return comparable({"id": key} | row.values for key, row in self.rows.items() if condition(key, row))

    def draw(self, random: Random, column: str) -> Any:
        return random.choice((*self.columns[column].values, None))

    def add_rows(self, random: Random) -> list[dict[str, Any]]:
        rows = [{name: self.draw(random, name) for name in self.columns} for _ in range(random.randint(1, 8))]
        return [{"id": self._add_row(values)} | values for values in rows]

    def remove_rows(self, condition: Condition) -> int:
        before, self.rows = self.rows, {key: row for key, row in self.rows.items() if not condition(key, row)}
        return len(before) - len(self.rows)

    def condition(self, random: Random) -> tuple[str, Condition]:
        column = random.choice([*self.columns, "id"])
        if column == "id":
            remainder = random.randrange(4)
            return f"id % 4 = {remainder}", lambda key, _: key % 4 == remainder
        kind, value = self.columns[column], self.draw(random, column)
        if value is None or kind.is_nested:
            return f"{column} IS NULL", lambda _, row: row.values[column] is None
        sign = random.choice(["=", *COMPARISONS])

        def holds(_: int, row: Row) -> bool:
            return row.values[column] is not None and COMPARISONS[sign](_rank(row.values[column]), _rank(value))

        return f"{column} {sign} {kind.literal(value)}", holds

    # Each of these returns a statement, and how many rows it should report.

    def insert(self, random: Random) -> tuple[str, int]:
        kinds, rows = {"id": BIGINT} | self.columns, self.add_rows(random)
        values = ", ".join(f"({', '.join(kinds[name].literal(row[name]) for name in kinds)})" for row in rows)
        return f"INSERT INTO {self.name} VALUES {values}", len(rows)

    def update(self, random: Random) -> tuple[str, int]:
        (where, condition), (column, value, literal) = self.condition(random), self._assignment(random)
        matched = [row for key, row in self.rows.items() if condition(key, row)]
        for row in matched:
            row.values[column], row.is_changed = value, True
        return f"UPDATE {self.name} SET {column} = {literal} WHERE {where}", len(matched)

    def delete(self, random: Random) -> tuple[str, int]:
        where, condition = self.condition(random)
        return f"DELETE FROM {self.name} WHERE {where}", self.remove_rows(condition)

    def merge(self, random: Random) -> tuple[str, int]:
        column, value, literal = self._assignment(random)
        keys = random.sample(list(self.rows), min(len(self.rows), 4))
        for key in keys:
            if key % 3 == 0:
                del self.rows[key]
            else:
                self.rows[key].values[column], self.rows[key].is_changed = value, True
        defaults = {name: kind.default for name, kind in self.columns.items()}
        keys += [self._add_row(defaults | {column: value}) for _ in range(2)]
        return (
            f"MERGE INTO {self.name} t USING (VALUES {', '.join(f'({key})' for key in keys)}) s (id) ON t.id = s.id"
            f" WHEN MATCHED AND s.id % 3 = 0 THEN DELETE WHEN MATCHED THEN UPDATE SET {column} = {literal}"
            f" WHEN NOT MATCHED THEN INSERT (id, {column}) VALUES (s.id, {literal})"
        ), len(keys)

    # Each of these returns what follows ALTER TABLE and the name, or nothing if the table allows no such change.

    def add_column(self, random: Random, with_default: bool) -> str:
        name, kind = self._free_name(random), random.choice(KINDS)
        default = random.choice(kind.values) if with_default and kind.is_key else None
        self.columns[name] = replace(kind, default=default)
        for row in self.rows.values():
            row.values[name] = default
        return f"ADD COLUMN {name} {kind.sql}" + ("" if default is None else f" DEFAULT {kind.literal(default)}")

    def drop_column(self, random: Random, kept: Iterable[str]) -> str | None:
        names = [name for name in self.columns if name not in {*self.partitioning, *kept}]
        if len(self.columns) < 2 or not names:
            return None
        name = random.choice(names)
        self._rename(name, None)
        return f"DROP COLUMN {name}"

    def rename_column(self, random: Random) -> str:
        old, new = random.choice(list(self.columns)), self._free_name(random)
        self._rename(old, new)
        return f"RENAME COLUMN {old} TO {new}"

    def promote_column(self, random: Random) -> str | None:
        promotions = [(name, kind.promotion) for name, kind in self.columns.items() if kind.promotion]
        if not promotions:
            return None
        name, kind = random.choice(promotions)
        self.columns[name] = replace(kind, default=self.columns[name].default)
        return f"ALTER COLUMN {name} TYPE {kind.sql}"

    def repartition(self, random: Random) -> str:
        kinds = {"id": replace(BIGINT, transforms=_OF_NUMBERS[1:])} | self.columns
        names = list(self.partitioning) if len(self.partitioning) > 1 else [*self.partitioning, *kinds]
        name = random.choice([name for name in names if kinds[name].transforms])
        if name in self.partitioning:
            return f"DROP PARTITION FIELD {self.partitioning.pop(name).format(name)}"
        self.partitioning[name] = random.choice(kinds[name].transforms)
        return f"ADD PARTITION FIELD {self.partitioning[name].format(name)}"

    def _add_row(self, values: dict[str, Any]) -> int:
        self.rows[self.next_id] = Row(values)
        self.next_id += 1
        return self.next_id - 1

    def _assignment(self, random: Random) -> tuple[str, Any, str]:
        column = random.choice(list(self.columns))
        value = self.draw(random, column)
        return column, value, self.columns[column].literal(value)

    def _free_name(self, random: Random) -> str:
        """Often one that another column had, whose values must not come back."""
        reusable = [name for name in self.dropped_names if name not in self.columns]
        return random.choice([*reusable, f"c{random.getrandbits(24)}"])

    def _rename(self, old: str, new: str | None) -> None:
        def renamed(named: dict[str, Any]) -> dict[str, Any]:
            pairs = ((new if name == old else name, value) for name, value in named.items())
            return {name: value for name, value in pairs if name}

        self.columns, self.partitioning = renamed(self.columns), renamed(self.partitioning)
        for row in self.rows.values():
            row.values = renamed(row.values)
        self.dropped_names.append(old)


def comparable(records: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """In order of `id`, and with a NaN that equals itself."""
    plain = ({name: "NaN" if value != value else value for name, value in record.items()} for record in records)
    return sorted(plain, key=operator.itemgetter("id"))


def _rank(value: Any) -> Any:
    """In PostgreSQL NaN equals itself, and is above every number."""
    return math.inf if value != value else value
