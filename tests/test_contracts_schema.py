"""Random schemas and values, judged by the gate and by Python's jsonschema."""

import json
import random

from jsonschema import Draft202012Validator, FormatChecker

from .harness.gate import counts, serve_gate, simple_contract, write_contracts
from .harness.lake import Lake

TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]
NAMES = ["a", "b", "ab", "é"]
# Doubles hold these exactly, so Python's arithmetic on them is right too.
NUMBERS = [-3, -1.5, 0, 0.0, 0.25, 1, 1.0, 2, 2.5, 3, 6, 100.0]
TEXTS = ["", "a", "b", "ab", "ba", "aab", "é", "🧾🧾", "1", "a1", "2024-02-29", "2023-02-29", "192.0.2.1", "::1"]
PATTERNS = ["^a", "b$", "^[ab]*$", r"\d", "^.{2}$", "a|é"]
DEFINITIONS = {"small": {"maximum": 2, "maxLength": 1, "maxItems": 1}, "a/b": {"not": {"$ref": "#/$defs/small"}}}


def value(chance, depth=2, kind=None):
    kind = kind or chance.choice(["other", "number", "string", *(["array", "object"] if depth else [])])
    if kind == "array":
        return [value(chance, depth - 1) for _ in range(chance.randrange(4))]
    if kind == "object":
        return {name: value(chance, depth - 1) for name in chance.sample(NAMES, chance.randrange(4))}
    return chance.choice({"other": [None, True, False], "number": NUMBERS, "string": TEXTS}[kind])


def keywords(chance, depth):
    """For each kind of value, makers of the keywords that bear on it. Those that act together are made together."""

    def inner():
        return schema(chance, depth - 1) if depth and chance.random() < 0.85 else chance.random() < 0.6

    def several():
        return [inner() for _ in range(chance.randint(1, 3))]

    def names():
        return chance.sample(NAMES, chance.randint(1, 2))

    def count():
        return chance.randrange(3)

    def each(make, *words):
        return [{word: make} for word in words]

    members = {"properties": lambda: {name: inner() for name in names()}}
    matched = {"patternProperties": lambda: {chance.choice(PATTERNS): inner()}}
    return {
        None: [
            {"type": lambda: chance.choice(TYPES)},
            {"type": lambda: chance.sample(TYPES, 3)},
            {"enum": lambda: [value(chance, 1) for _ in range(6)]},
            {"const": lambda: value(chance, 0)},
            {"$ref": lambda: chance.choice(["#/$defs/small", "#/$defs/a~1b"])},
            *each(several, "allOf", "anyOf", "oneOf"),
            {"not": inner},
            *(dict.fromkeys(["if", *branches], inner) for branches in (["then"], ["else"], ["then", "else"])),
        ],
        "number": [
            *each(lambda: chance.choice(NUMBERS), "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
            {"multipleOf": lambda: chance.choice([0.5, 1, 1.5, 2, 3])},
        ],
        "string": [
            *each(count, "minLength", "maxLength"),
            {"pattern": lambda: chance.choice(PATTERNS)},
            {"format": lambda: chance.choice(["date", "ipv4", "ipv6"])},
        ],
        "array": [
            *each(count, "minItems", "maxItems"),
            *each(inner, "items", "contains"),
            {"prefixItems": several},
            {"prefixItems": several, "items": inner},
            {"contains": inner, "minContains": count},
            {"contains": inner, "maxContains": count},
            {"uniqueItems": lambda: chance.random() < 0.8},
        ],
        "object": [
            *each(count, "minProperties", "maxProperties"),
            *each(inner, "additionalProperties", "propertyNames"),
            members,
            matched,
            members | matched | {"additionalProperties": inner},
            {"required": names},
            {"dependentRequired": lambda: {chance.choice(NAMES): names()}},
            {"dependentSchemas": lambda: {chance.choice(NAMES): inner()}},
        ],
    }


def schema(chance, depth):
    makers = [maker for group in keywords(chance, depth).values() for maker in group]
    return {word: make() for maker in chance.sample(makers, chance.randint(1, 3)) for word, make in maker.items()}


def test_the_gate_agrees_with_jsonschema(tmp_path, full):
    chance, fields, records = random.Random(11), {}, []
    for kind, makers in keywords(chance, depth=2).items():
        for maker in makers * (20 if full else 4):
            name = f"v{len(fields)}"
            # With every type allowed the column holds JSON, so that the schema alone decides.
            fields[name] = {"type": TYPES, "allOf": [{word: make() for word, make in maker.items()}]}
            for turn in range(24):
                records.append({"id": len(records), name: value(chance, kind=kind if turn % 4 else None)})
    contract = simple_contract("random", fields)
    contract["schema"]["$defs"] = DEFINITIONS
    (write_contracts(tmp_path) / "random.json").write_text(json.dumps(contract, ensure_ascii=False))

    lake = Lake(tmp_path)
    with serve_gate(tmp_path, lake) as gate:
        reply = gate.post("random", records)
    taken = set(lake.catalog.load_table("gate.random").scan(selected_fields=("id",)).to_arrow()["id"].to_pylist())
    assert reply == counts(len(taken), len(records) - len(taken))
    assert 0.3 < len(taken) / len(records) < 0.7

    oracle = Draft202012Validator(contract["schema"], format_checker=FormatChecker())
    disagreements = [
        (fields[name]["allOf"], given, "accepted" if number in taken else "quarantined")
        for (_, number), (name, given) in (record.items() for record in records)
        if oracle.is_valid({"id": number, name: given}) != (number in taken)
    ]
    assert disagreements == []
