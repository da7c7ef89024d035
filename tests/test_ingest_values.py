"""The columns that a contract makes, and which values get into them: digits, formats and invariants."""

import json
from datetime import date, datetime, timezone
from decimal import Decimal

import pytest

from .harness.gate import counts, serve_gate, simple_contract, write_contracts
from .harness.lake import Lake

HELD = object()
POINT = {"type": "object", "required": ["x"], "properties": {"x": {"type": "integer"}, "label": {"type": "string"}}}


def utc(*parts):
    return datetime(*parts, tzinfo=timezone.utc)


# A field's schema, its column's Iceberg type, and what each JSON text is stored as.
COLUMNS = {
    "whole": (
        {"type": "integer"},
        "long",
        {"9007199254740993": 2**53 + 1, "-9223372036854775808": -(2**63), "5.0": 5, "5e0": 5, "1200E-2": 12, "-0": 0}
        | dict.fromkeys(["9223372036854775808", "5.5", "1.0000000000000000001", "1e999999999999999999999"], HELD)
        | dict.fromkeys(['"5"', "true", "null"], HELD),
    ),
    "wide": (
        {"type": "integer", "maximum": 10**30},
        "decimal(38, 0)",
        {str(10**30 - 1): 10**30 - 1, "1e30": 10**30, str(10**30 + 1): HELD, str(-(10**38)): HELD},
    ),
    "bounded": (
        {"type": "integer", "exclusiveMaximum": 2**53 + 1},
        "long",
        {str(2**53): 2**53, str(2**53 + 1): HELD},
    ),
    "exact": (
        {"type": "number"},
        "decimal(38, 18)",
        {text: Decimal(text) for text in ["0.1", "12345678901234567890.123456789012345678", "-1e-18", "1.5E+3"]}
        | {"0.5" + "0" * 60: Decimal("0.5"), "0e999": 0, "1e-19": HELD, "1e20": HELD, "1e-999999999999": HELD},
    ),
    "price": (
        {"type": "number", "multipleOf": 0.01, "minimum": 0.07},
        "decimal(38, 2)",
        {"19.99": Decimal("19.99"), "0.07": Decimal("0.07"), "1.100": Decimal("1.1"), "0.06": HELD, "1.005": HELD},
    ),
    "measure": (
        {"type": "number", "format": "double"},
        "double",
        {"0.1": 0.1, "1.7976931348623157e308": 1.7976931348623157e308, "3": 3.0, "1e309": HELD},
    ),
    "small": ({"type": "integer", "format": "int32"}, "long", {"2147483647": 2**31 - 1, "2147483648": HELD}),
    "words": (
        {"type": "string", "maxLength": 3},
        "string",
        {'""': "", r'"\ud83e\uddfe\u00e9\/"': "🧾é/", '" a "': " a ", '"007"': "007", '"abcd"': HELD, "7": HELD},
    ),
    "digits": ({"type": "string", "pattern": r"^\d+$"}, "string", {'"12"': "12", '"١٢"': HELD, r'"12\n"': HELD}),
    "flag": ({"type": "boolean"}, "boolean", {"true": True, "false": False, "0": HELD, '"true"': HELD}),
    "moment": (
        {"type": "string", "format": "date-time"},
        "timestamptz",
        {
            '"2026-03-01T00:30:00+01:00"': utc(2026, 2, 28, 23, 30),
            '"2026-03-01t12:00:00.123456999z"': utc(2026, 3, 1, 12, 0, 0, 123456),
            '"1969-12-31T23:59:59.9999999Z"': utc(1969, 12, 31, 23, 59, 59, 999999),
        }
        | dict.fromkeys(['"2026-03-01T12:00:00"', '"2026-02-30T12:00:00Z"', '"2026-03-01T24:00:00Z"'], HELD)
        | dict.fromkeys(['"2026-03-01"', '"2026-03-01T12:00:00+25:00"', '"2026-03-01T12:00Z"', "1772366400"], HELD),
    ),
    "day": (
        {"type": "string", "format": "date"},
        "date",
        {'"2024-02-29"': date(2024, 2, 29), '"0001-01-01"': date.min}
        | dict.fromkeys(['"2100-02-29"', '"2026-3-1"', '"01/02/2026"', '"20260301"', '"2026-03-01T00:00:00Z"'], HELD),
    ),
    "maybe": ({"anyOf": [{"type": "integer"}, {"type": "null"}]}, "long", {"1": 1, "null": None, '"1"': HELD}),
    "numbers": (
        {"type": "array", "items": {"type": ["integer", "null"]}},
        "list<long>",
        {"[]": [], "[1, null, 3e0]": [1, None, 3], '[1, "2"]': HELD, "[1, 1e19]": HELD, "1": HELD},
    ),
    "point": (
        POINT,
        "struct<",
        {'{"label": "a", "x": 1}': {"x": 1, "label": "a"}, '{"x": 2}': {"x": 2, "label": None}}
        | dict.fromkeys(["{}", '{"x": 1, "y": 2}', '{"x": 1, "x": 1}'], HELD),
    ),
    "points": (
        {"type": "array", "items": POINT | {"additionalProperties": True}},
        "list<struct<",
        {'[{"x": 1}, {"x": 2}, {"x": 3, "y": 4}]': HELD, '[{"x": 5}]': [{"x": 5, "label": None}]},
    ),
}
# What each format takes, and what it doesn't.
FORMATS = {
    "time": (["08:30:06Z", "08:30:06.25-05:00"], ["08:30:06", "24:00:00Z", "8:30:06Z", "08:60:00Z"]),
    "duration": (["P1Y2M3DT4H5M6S", "PT36H", "P2W"], ["P", "PT", "1D", "P1H", "P2D1Y", "P1Y2W", "P1DT"]),
    "uuid": (["2EB8AA08-aa98-11ea-b4aa-73b441d16380"], ["2eb8aa08aa9811eab4aa73b441d16380", "g" * 8 + "-aa98" * 3, ""]),
    "email": (["a.b+c@example.com", "o'neil@example.com"], ["a", "@example.com", "a@", "a..b@example.com", "a b@c.de"]),
    "hostname": (["example.com", "a-1"], ["", "-a.example", "a_b.example", "a" * 64 + ".example", "a..b"]),
    "ipv4": (["192.0.2.1"], ["256.0.0.1", "192.0.2", "192.0.2.01", "192.0.2.1/24"]),
    "ipv6": (["::1", "2001:db8::192.0.2.1"], ["1::2::3", "12345::", "2001:db8::1%eth0", "192.0.2.1"]),
    "uri": (["https://example.com/a%20b?c#d", "urn:isbn:1"], ["/a", "https://example.com/a b", "1a://b", "a:%zz"]),
    "uri-reference": (["../a?b", "#c", ""], ["a b", "\\\\host\\share"]),
    "regex": (["^a+(b|c)$"], ["(a", "[z-a]"]),
    "json-pointer": (["", "/a/~0~1/0"], ["a", "/~2", "/~"]),
}
INVARIANTS = {
    "ordered": "low <= high",
    "divides": "100 / parts >= 1",
    "shouted": "code = upper(code)",
    "placed": "(point).x <> 13",
}


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    return Lake(tmp_path_factory.mktemp("lake"))


@pytest.fixture(scope="module")
def gate(lake, tmp_path_factory):
    integers = {name: {"type": "integer"} for name in ("low", "high", "parts")}
    described = {"type": "string", "description": "Where to write", "x-tags": ["pii", "email"]}
    paired = simple_contract("paired", {"a": {"type": "string"}, "b": {"type": "string"}}, key=["a", "b"])
    paired["schema"]["required"] = ["a", "b"]
    contracts = [
        simple_contract("typed", {name: schema for name, (schema, _, _) in COLUMNS.items()}),
        simple_contract("formats", {name: {"type": "string", "format": name} for name in FORMATS}),
        simple_contract("ruled", integers | {"code": {"type": "string"}, "point": POINT}, invariants=INVARIANTS),
        simple_contract("free", {"v": {"type": ["object", "number", "string"]}, "email": described}),
        paired,
    ]
    with serve_gate(tmp_path_factory.mktemp("server"), lake, *contracts) as gate:
        yield gate


def rows_by_id(lake, name):
    return {row["id"]: row for row in lake.catalog.load_table(f"gate.{name}").scan().to_arrow().to_pylist()}


@pytest.fixture(scope="module")
def typed(gate, lake):
    """Posts every case of `COLUMNS` in one request, and returns what became of each."""
    cases = [(name, text) for name, (_, _, values) in COLUMNS.items() for text in values]
    body = [f'{{"id": {number}, "{name}": {text}}}' for number, (name, text) in enumerate(cases)]
    reply, rows = gate.post("typed", body), rows_by_id(lake, "typed")
    assert reply == counts(len(rows), len(cases) - len(rows))
    assert gate.post("typed", body) == counts(0, reply["quarantined"], len(rows))
    return {case: rows[number][case[0]] if number in rows else HELD for number, case in enumerate(cases)}


@pytest.mark.parametrize("name", COLUMNS)
def test_a_value_is_stored_exactly_or_not_at_all(typed, lake, name):
    _, column_type, values = COLUMNS[name]
    assert str(lake.catalog.load_table("gate.typed").schema().find_type(name)).startswith(column_type)
    assert {text: typed[name, text] for text in values} == values


@pytest.mark.parametrize("suffix", ["yaml", "json"])
def test_a_contracts_own_numbers_keep_their_digits(tmp_path, suffix):
    text = json.dumps(simple_contract("fine", {"v": {"type": "number", "minimum": "LOW", "maximum": "HIGH"}}))
    low, high = "0.100000000000000001", "9007199254740993.5"
    (write_contracts(tmp_path) / f"fine.{suffix}").write_text(text.replace('"LOW"', low).replace('"HIGH"', high))
    lake, values = Lake(tmp_path), ["0.1", low, high, "9007199254740993.6"]
    with serve_gate(tmp_path, lake) as gate:
        gate.post("fine", [f'{{"id": {number}, "v": {value}}}' for number, value in enumerate(values)])
    assert sorted(rows_by_id(lake, "fine")) == [1, 2]


def test_columns_keep_their_order_comments_and_tags(gate, lake):
    assert gate.post("free", [{"id": 0}]) == counts(accepted=1)
    table = lake.catalog.load_table("gate.free")
    fields = [(field.name, field.required, field.doc) for field in table.schema().fields]
    assert fields == [("id", True, None), ("v", False, None), ("email", False, "Where to write")]
    assert table.properties["icepilot.tag.email"] == "pii,email"


def test_a_column_of_json_keeps_any_field_and_all_digits(gate, lake):
    texts = ['{"any": [1, {"thing": 0.10000000000000000000001}]}', "1" + "0" * 50 + "1", '"12"', "12"]
    assert gate.post("free", [f'{{"id": {n}, "v": {text}}}' for n, text in enumerate(texts, 1)]) == counts(accepted=4)
    rows = rows_by_id(lake, "free")
    for number, text in enumerate(texts, 1):
        assert json.loads(rows[number]["v"], parse_float=Decimal) == json.loads(text, parse_float=Decimal)


def test_formats_are_asserted(gate, lake):
    cases = [(name, text) for name, (good, bad) in FORMATS.items() for text in good + bad]
    gate.post("formats", [{"id": number, name: text} for number, (name, text) in enumerate(cases)])
    taken = {(cases[number][0], row[cases[number][0]]) for number, row in rows_by_id(lake, "formats").items()}
    assert taken == {(name, text) for name, (good, _) in FORMATS.items() for text in good}


def test_invariants_hold_as_checks_do(gate, lake):
    cases = [
        ({"low": 1, "high": 1, "parts": 100, "code": "AB", "point": {"x": 1}}, None),
        ({"low": 7654321, "high": 1}, "ordered"),
        ({"low": 2}, None),
        ({"parts": 0}, "divides"),
        ({"parts": 4}, None),
        ({"parts": 101}, "divides"),
        ({"code": "7654321ab"}, "shouted"),
        ({"point": {"x": 13}}, "placed"),
    ]
    assert gate.post("ruled", [{"id": number} | fields for number, (fields, _) in enumerate(cases)]) == counts(3, 5)
    assert sorted(rows_by_id(lake, "ruled")) == [0, 2, 4]
    for row in rows_by_id(lake, "ruled_quarantine").values():
        assert row["kind"] == "invariant"
        assert cases[json.loads(row["raw"])["id"]][1] in row["reason"]
        assert "7654321" not in row["reason"]


def test_the_parts_of_a_key_dont_run_together(gate):
    records = [{"a": a, "b": b} for a, b in [("ab", "c"), ("a", "bc"), ("abc", ""), ("", "abc"), ("AB", "c")]]
    assert gate.post("paired", records) == counts(accepted=5)
    assert gate.post("paired", [*records, {"a": "ab", "b": "c", "id": 1}, {"a": "ab"}]) == counts(0, 2, 5)
