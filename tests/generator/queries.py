"""Whole queries. The same seed always gives the same one."""

import random
import re
from collections.abc import Callable
from dataclasses import dataclass

from .grammar import CONSTANTS, FORMS, GENERIC, ORDERED, PIECES
from .tables import COLUMNS

MANY, FEW = "random.many x", "random.few y"


@dataclass(frozen=True)
class Query:
    sql: str
    zone: str
    is_ordered: bool


def generate(seed: int) -> Query:
    writer = Writer(random.Random(seed))
    shape = writer.chance.choice(SHAPES)
    zone = writer.chance.choice(["UTC", "UTC", "America/New_York", "Asia/Kathmandu"])
    return Query(shape(writer), zone, shape is top)


@dataclass
class Writer:
    chance: random.Random

    def fill(self, form: str, aliases: str, depth: int | None = None) -> str:
        """Replaces each `<kind>` by an expression over the tables that have one of the letters as their alias."""
        levels = self.chance.choice([0, 1, 1, 2]) if depth is None else depth
        return re.sub(r"<([a-z_]+)>", lambda kind: self.make(kind[1], aliases, levels), form)

    def make(self, kind: str, aliases: str, depth: int) -> str:
        choose = self.chance.choice
        if kind in PIECES:
            return self.fill(choose(PIECES[kind]), aliases, depth)
        if kind in FORMS and depth > 0 and self.chance.random() < 0.85:
            forms = GENERIC if kind in ORDERED and self.chance.random() < 0.15 else FORMS[kind]
            return f"({self.fill(choose(forms).replace('<same>', f'<{kind}>'), aliases, depth - 1)})"
        columns = ["id"] if kind == "id" else [name for name, (of, _, _) in COLUMNS.items() if of == kind]
        if columns and (kind not in CONSTANTS or self.chance.random() < 0.8):
            return f"{choose(aliases)}.{choose(columns)}"
        return choose(CONSTANTS[kind])

    def either(self, *forms: str) -> str:
        return self.chance.choice(forms)

    def where(self, aliases: str) -> str:
        return self.either("", f"WHERE {self.fill('<bool>', aliases, 1)}")

    def link(self) -> str:
        """A condition between a row of `x` and one of `y`."""
        kind = self.chance.choice(["int", "int", "text", "float", "wild_float", "date"])
        sides = [self.fill(f"<{kind}>", alias) for alias in "xy"]
        further = self.either("", "", f" AND {self.fill('<bool>', 'xy', 1)}", f" OR {self.fill('<bool>', 'xy', 1)}")
        return self.either(" = ", " = ", " = ", " < ", " IS NOT DISTINCT FROM ").join(sides) + further


def values(writer: Writer) -> str:
    return writer.fill(f"SELECT id, <value>, <value> FROM {MANY}", "x", writer.chance.randint(1, 3))


def fallible(writer: Writer) -> str:
    """One row at a time as well, so that an error hides no other row's value."""
    row = writer.either("", f"WHERE id = {writer.chance.randint(1, 40)}")
    return writer.fill(f"SELECT id, <outermost> FROM {MANY} {row}", "x")


def filtered(writer: Writer) -> str:
    return writer.fill(f"SELECT id FROM {MANY} WHERE <bool>", "x", writer.chance.randint(1, 3))


def top(writer: Writer) -> str:
    limit = writer.either("", "LIMIT 5", "LIMIT <small> OFFSET <small>")
    return writer.fill(f"SELECT id, <value> AS v, <key> AS k FROM {MANY} ORDER BY k <order>, id {limit}", "x")


def grouped(writer: Writer) -> str:
    keys = writer.fill(f"SELECT <key> AS p, <key> AS q, * FROM {MANY}", "x")
    items, clause = writer.chance.choice(
        [
            ("", ""),
            ("p,", "GROUP BY p"),
            ("p, q,", "GROUP BY p, q HAVING count(*) > 1"),
            (
                "p, q, grouping(p, q),",
                f"GROUP BY {writer.either('ROLLUP (p, q)', 'CUBE (p, q)', 'GROUPING SETS (p, q)')}",
            ),
        ]
    )
    return f"SELECT {items} {writer.fill('<aggregate>, <aggregate>', 'x')} FROM ({keys}) x {writer.where('x')} {clause}"


def windowed(writer: Writer) -> str:
    return writer.fill(f"SELECT id, <window>{writer.either('', ', <window>')} FROM {MANY} ", "x") + writer.where("x")


def distinct(writer: Writer) -> str:
    first = (
        f"SELECT DISTINCT ON (p) p, id FROM (SELECT <key> AS p, <key> AS q, id FROM {MANY}) x ORDER BY p, q <order>, id"
    )
    return writer.fill(writer.either(f"SELECT DISTINCT <key>, <key> FROM {MANY}", first), "x")


def joined(writer: Writer) -> str:
    kind = writer.either("JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN")
    # PostgreSQL needs an equality for a full join.
    condition = f"x.j = y.j AND ({writer.link()})" if kind == "FULL JOIN" else writer.link()
    right = writer.either(FEW, f"(SELECT * FROM {FEW} {writer.where('y')}) y")
    select = writer.fill("SELECT x.id, y.id, <value>", "xy")
    return f"{select} FROM {MANY} {kind} {right} ON {condition} {writer.where('xy')}"


def combined(writer: Writer) -> str:
    items = ", ".join(
        f"<{kind}>" for kind in writer.chance.sample([*ORDERED, "wild_float"], writer.chance.randint(1, 2))
    )
    left, right = writer.fill(f"SELECT {items} FROM {MANY}", "x"), writer.fill(f"SELECT {items} FROM {FEW}", "y")
    operator = writer.either("UNION", "INTERSECT", "EXCEPT") + writer.either("", " ALL")
    return f"{left} {writer.where('x')} {operator} {right} {writer.where('y')}"


def nested(writer: Writer) -> str:
    rows = f"FROM {FEW} {writer.either(writer.where('y'), f'WHERE {writer.link()}')}"
    kind = writer.either("int", "text", "float")
    outer, inner = writer.fill(f"<{kind}>", "x"), writer.fill(f"<{kind}>", "y")
    test = writer.either(
        f"<not> EXISTS (SELECT 1 {rows})",
        f"{outer} <not> IN (SELECT {inner} {rows})",
        f"{outer} {writer.either('< ANY', '>= ALL', '= ALL', '<> ANY')} (SELECT {inner} {rows})",
        f"{outer} <compare> (SELECT max(CASE WHEN y.id > 0 THEN {inner} END) {rows})",
        f"{outer} = (SELECT {inner} {rows} ORDER BY y.id LIMIT 1)",
        f"(SELECT count(*) {rows}) <compare> <small>",
    )
    use = writer.either(
        f"id FROM {MANY} WHERE {test}", f"id FROM {MANY} WHERE <bool> OR {test}", f"id, {test} FROM {MANY}"
    )
    return writer.fill(f"SELECT {use}", "x")


def expanded(writer: Writer) -> str:
    rows = f"FROM {FEW} WHERE {writer.link()}"
    source = writer.either(
        f"LATERAL (SELECT y.id {rows} ORDER BY y.id DESC LIMIT <small>) r",
        f"LATERAL (SELECT count(*), max(y.s) {rows}) r",
        "unnest(<array>) r(v)",
        "unnest(<array>) WITH ORDINALITY r(v, place)",
        "generate_series(<int> % 5, <int> % 5) r(v)",
    )
    join = writer.either(f", {source}", f"LEFT JOIN {source} ON true")
    return writer.fill(f"SELECT x.id, r.* FROM {MANY} {join}", "x")


def recursive(writer: Writer) -> str:
    start = writer.fill(f"SELECT <int>, 0 FROM {FEW}", "y")
    step = writer.fill(f"SELECT <int>, depth + 1 FROM r JOIN {FEW} ON y.j = r.v WHERE depth < 3", "y")
    return f"WITH RECURSIVE r(v, depth) AS ({start} {writer.either('UNION', 'UNION ALL')} {step}) SELECT * FROM r"


SHAPES: list[Callable[[Writer], str]] = [
    *[values] * 5,
    *[fallible, filtered, grouped, windowed, joined, nested] * 2,
    *[top, distinct, combined, expanded, recursive],
]
