"""Contract files: what `icepilot check` says of them and of their versions, and the `contract` commands."""

import gzip
import json
import re

import pytest
import yaml

from .harness.api import Api
from .harness.gate import INVOICES, counts, invoice_contract, invoices, json_lines, serve_gate, write_contracts
from .harness.lake import Lake
from .harness.process import run
from .harness.server import write_config
from .test_check import WINDOWS, save_on_windows
from .test_cli import Shell

GONE = object()
NOTE, AMOUNT = "schema.properties.note", "schema.properties.amount_cents"
REQUIRED = invoice_contract()["schema"]["required"]


def changed(changes, version="1.0.0"):
    """The example contract, with a new value or `GONE` at each dotted path."""
    contract = invoice_contract(version=version)
    for path, value in changes.items():
        *parents, last = path.split(".")
        holder = contract
        for parent in parents:
            holder = holder[parent]
        if value is GONE:
            del holder[last]
        else:
            holder[last] = value
    return contract


def check(folder, *contracts):
    write_contracts(folder, *contracts)
    write_config(folder, 'contracts_dir = "contracts"\n' + Lake(folder).config())
    return run(folder, "check")


def problem(folder, *contracts):
    done = check(folder, *contracts)
    assert done.returncode == 3, done.stdout + done.stderr
    return done.stderr


@pytest.mark.parametrize(
    ("changes", "word"),
    [
        ({"onwer": "me"}, "onwer"),
        ({"name": "In voices"}, "name"),
        ({"version": "1.0"}, "version"),
        ({"table": "invoices"}, "table"),
        ({"key": GONE}, "key"),
        ({"key": []}, "key"),
        ({"key": ["serial"]}, "serial"),
        ({"key": ["note"]}, "note"),
        ({"key": ["note"], "schema.required": ["note"]}, "note"),
        ({"key": ["note"], "schema.required": ["note"], NOTE: {"type": "array", "items": {"type": "string"}}}, "note"),
        ({"service_levels.max_quarantined": 5}, "max_quarantined"),
        ({"service_levels.freshness": "soon"}, "freshness"),
        ({"healing.rename": "always"}, "always"),
        ({"healing.renames": "suggest"}, "renames"),
        ({"schema": {"type": "string"}}, "object"),
        ({f"{NOTE}.type": "text"}, "text"),
        ({f"{NOTE}.maxLenght": 5}, "maxLenght"),
        ({f"{NOTE}.maxLength": -1}, "maxLength"),
        ({f"{NOTE}.format": "phone"}, "phone"),
        ({f"{NOTE}.pattern": "(?=a)"}, "pattern"),
        ({f"{AMOUNT}.minimum": "0"}, "minimum"),
        ({f"{AMOUNT}.multipleOf": 0}, "multipleOf"),
        ({"schema.unevaluatedProperties": False}, "unevaluatedProperties"),
        ({NOTE: {"$ref": "#/$defs/absent"}}, "absent"),
        ({NOTE: {"$ref": "other.json"}}, "note: .ref"),
        ({NOTE: {"$ref": "#/$defs/tree"}, "schema.$defs": {"tree": {"items": {"$ref": "#/$defs/tree"}}}}, "itself"),
        ({"invariants.unfinished": "amount_cents >"}, "unfinished"),
        ({"invariants.unbound": "total > 0"}, "total"),
        ({"invariants.numeric": "amount_cents + 1"}, "numeric"),
    ],
)
def test_a_bad_contract_is_named_with_its_cause(tmp_path, changes, word):
    assert re.search(rf"\.yaml(:\d+)?: .*{word}", problem(tmp_path, changed(changes)))


@pytest.mark.parametrize("text", ["", "name: [", "- a list", INVOICES.read_text() + "key: [customer_id]\n"])
def test_a_file_that_holds_no_contract_is_named(tmp_path, text):
    (write_contracts(tmp_path) / "odd.yml").write_text(text)
    assert "odd.yml" in problem(tmp_path)


def test_the_catalog_and_the_directory_must_exist(tmp_path):
    assert 'contract invoices: catalog "pond"' in problem(tmp_path, changed({"table": "pond.billing.invoices"}))
    write_config(tmp_path, 'contracts_dir = "absent"\n')
    done = run(tmp_path, "check")
    assert (done.returncode, "absent" in done.stderr) == (3, True)


def test_two_contracts_cant_share_a_table_or_a_version(tmp_path):
    second = invoice_contract("second", table="lake.billing.invoices")
    assert "lake.billing.invoices" in problem(tmp_path, invoice_contract(), second)
    second = invoice_contract("second", table="lake.billing.invoices_quarantine")
    assert "lake.billing.invoices_quarantine" in problem(tmp_path, second)
    (tmp_path / "contracts" / "second-1.0.0.yaml").write_text(yaml.safe_dump(invoice_contract(owner="another")))
    assert "1.0.0" in problem(tmp_path)


BREAKING = [
    ({NOTE: GONE}, "note"),
    ({f"{AMOUNT}.type": "number"}, "amount_cents"),
    ({"schema.required": [*REQUIRED, "note"]}, "note"),
    ({"schema.required": REQUIRED[:-1]}, "status"),
    ({"schema.required": [*REQUIRED, "due"], "schema.properties.due": {"type": "string"}}, "due"),
    ({f"{NOTE}.type": "string"}, "note"),
    ({f"{AMOUNT}.type": ["integer", "null"]}, "amount_cents"),
    ({"schema.properties.currency.enum": ["USD", "EUR"]}, "currency"),
    ({f"{AMOUNT}.minimum": 1}, "amount_cents"),
    ({f"{AMOUNT}.maximum": 999_999_999}, "amount_cents"),
    ({f"{NOTE}.maxLength": 80}, "note"),
    ({f"{NOTE}.format": "email"}, "note"),
    ({f"{NOTE}.not": {"const": ""}}, "note"),
    ({"schema.properties.invoice_id.pattern": "^inv_"}, "invoice_id"),
    ({"schema.dependentRequired": {"status": ["note"]}}, "dependentRequired"),
    ({"key": ["invoice_id", "customer_id"]}, "key"),
    ({"table": "lake.billing.bills"}, "table"),
    ({"invariants.small": "amount_cents < 5"}, "small"),
    ({"invariants.paid_invoices_have_an_amount": "amount_cents > 0"}, "paid_invoices_have_an_amount"),
]


@pytest.mark.parametrize(("changes", "word"), BREAKING)
def test_a_breaking_change_needs_a_higher_major_version(tmp_path, changes, word):
    assert re.search(rf"1\.1\.0.*{word}", problem(tmp_path, invoice_contract(), changed(changes, "1.1.0")), re.DOTALL)
    (tmp_path / "contracts" / "invoices-1.1.0.yaml").unlink()
    done = check(tmp_path, changed(changes, "2.0.0"))
    assert done.returncode == 0, done.stderr
    assert re.search(f"breaking.*{word}", done.stdout)


@pytest.mark.parametrize(
    "changes",
    [
        {"schema.properties.due": {"type": "string", "format": "date"}},
        {f"{AMOUNT}.minimum": -5, f"{AMOUNT}.maximum": GONE},
        {"schema.properties.currency.enum": ["JPY", "GBP", "EUR", "USD"]},
        {f"{NOTE}.description": "Free text", "owner": "another", "healing": GONE, "service_levels": GONE},
        {f"{NOTE}.type": ["null", "string"], "schema.required": REQUIRED[::-1], f"{AMOUNT}.maximum": 1e9},
    ],
)
def test_a_compatible_change_passes(tmp_path, changes):
    done = check(tmp_path, invoice_contract(version="1.9.0"), changed(changes, "1.10.0"))
    assert (done.returncode, "breaking" in done.stdout) == (0, False), done.stderr


def test_a_change_is_seen_within_lists_and_behind_references(tmp_path):
    def with_lines(version, limit):
        line = {"type": "object", "properties": {"units": {"type": "integer", "maximum": limit}}}
        lines = {"type": "array", "items": {"$ref": "#/$defs/line"}}
        return changed({"schema.$defs": {"line": line}, "schema.properties.lines": lines}, version)

    assert "units" in problem(tmp_path, with_lines("1.0.0", 2**53 + 1), with_lines("1.0.1", 2**53))


def test_a_file_edited_in_place_is_compared_with_the_one_last_served(tmp_path):
    with serve_gate(tmp_path, Lake(tmp_path), invoice_contract()) as gate:
        assert gate.post("invoices", invoices(1)) == counts(accepted=1)
    assert "note" in problem(tmp_path, changed({NOTE: GONE}))
    assert run(tmp_path, "serve").returncode == 3


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("contracts")


@pytest.fixture(scope="module")
def gate(folder):
    versions = [invoice_contract(version=version) for version in ("1.9.0", "1.10.0")]
    with serve_gate(folder, Lake(folder), *versions) as gate:
        yield gate


def test_contracts_are_read_as_windows_saves_them_and_as_json(gate, folder):
    directory, names = folder / "contracts", [*WINDOWS, "as_json"]
    for encoding in WINDOWS:
        name = encoding.replace("-", "_")
        text = INVOICES.read_text().replace("e: invoices", f"e: {encoding}").replace("g.invoices", f"g.{name}")
        save_on_windows(directory / f"{name}.yml", text.replace("billing@", "zoë@"), encoding)
    (directory / "as_json.json").write_text(
        json.dumps(invoice_contract("as_json", owner="zoë@example.com"), indent="\t")
    )
    (directory / "README.md").write_text("Not a contract.")
    api = Api(gate.server)
    api.post("/config/reload")
    assert {it["name"] for it in api.items("/contracts") if it["owner"] == "zoë@example.com"} == set(names)


def test_the_commands_show_contracts_and_their_quarantine(gate, folder):
    shell = Shell(folder, {"ICEPILOT_URL": Api(gate.server).url})
    lost = [record | {"status": "lost"} for record in invoices(2)]
    assert gate.post("invoices", [*lost, "not \x1b[2J json"]) == counts(quarantined=3)
    [listed] = [it for it in shell.json("contract list")["contracts"] if it["name"] == "invoices"]
    assert listed == {
        **{"name": "invoices", "version": "1.10.0", "owner": "billing@example.com", "key": ["invoice_id"]},
        **{"table": "lake.billing.invoices", "quarantine_table": "lake.billing.invoices_quarantine"},
        **{"quarantined": 3, "patches": 0, "problem": None},
    }
    assert re.search(r"invoices +1\.10\.0 .*lake\.billing\.invoices", shell.text("contract list"))
    shown = shell.json("contract show invoices")
    assert yaml.safe_load(shown["text"]) == invoice_contract(version="1.10.0")
    assert [(group["kind"], group["records"]) for group in shown["quarantine"]] == [("invalid", 2), ("malformed", 1)]
    assert shown["quarantine"][0]["reason"] in shell.text("contract show invoices")
    assert len(shell.json("contract quarantine invoices --limit 2")["records"]) == 2
    printed = shell.text("contract quarantine invoices")
    assert "malformed" in printed
    assert "\x1b" not in printed
    assert "bills" in shell.failure(6, "contract show bills")
    assert "bills" in shell.failure(6, "contract quarantine bills")
    assert "99" in shell.failure(6, "contract undo 99")


def numbered(*fields):
    """Records with an `id`, and each of these texts as their other fields."""
    return [f'{{"id": {number}, {text}}}' for number, text in enumerate(fields)]


def values(*texts):
    return numbered(*(f'"v": {text}' for text in texts))


SAMPLES = {
    "absent_and_null": numbered('"a": 1, "b": null', '"b": null', '"a": null, "c": {}, "d": []'),
    "mixed_numbers": values("1", "2.50", "-3e2", "1e-7"),
    "past_64_bits": values("1", "9223372036854775808", "-1e25"),
    "past_38_digits": values("1", "1" * 45, "0." + "1" * 30, "1e300"),
    "many_decimals": values("0.1234567890123456789012", "3"),
    "mixed_types": values("1", '"a"', "true", "[1]", '{"a": 1}', "null"),
    "nearly_formats": numbered(
        '"t": "2026-03-01T00:00:00Z", "d": "2026-03-01", "u": "2eb8aa08-aa98-11ea-b4aa-73b441d16380"',
        '"t": "2026-03-01", "d": "2026-02-30", "u": ""',
    ),
    "nested": values('{"a": [{"b": 1}, {"c": [[1.5], []]}, null]}', '{"a": [], "d": {"e": null}}', "null"),
    "odd_names": numbered(
        '"no": 1, "null": 2, "1e3": 3, "a: b": 4, "#": 5, "é 🧾": 6, "a.b": 7, "type": 8, "$ref": 9, "q\\"\\n": 0'
    ),
    "odd_texts": values(*['"no"', '"1e3"', '"null"', '"~"', '"007"'] * 40),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_an_inferred_contract_accepts_its_samples(gate, folder, name):
    body = json_lines(SAMPLES[name])
    draft = Shell(folder).text(f"contract infer - --name {name} --table lake.drafts.{name} --key id", body.decode())
    path = folder / "contracts" / f"{name}.yaml"
    path.write_text(draft)
    reloaded = Api(gate.server).send("POST", "/config/reload")
    if not reloaded.ok:
        path.unlink()
    assert reloaded.ok, reloaded.text + draft
    assert gate.post(name, body) == counts(accepted=len(SAMPLES[name])), draft


def test_infer_finds_types_formats_and_the_key_across_files(tmp_path):
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(json_lines(invoices(100))))
    save_on_windows(tmp_path / "b.json", json.dumps([invoices(1, 100)[0] | {"rush": True}], indent=2), "utf-16-le")
    line = "contract infer a.jsonl.gz b.json --name invoices --table lake.billing.invoices"
    draft = yaml.safe_load(Shell(tmp_path).text(line))
    assert (draft["name"], draft["table"], draft["key"]) == ("invoices", "lake.billing.invoices", ["invoice_id"])
    assert set(REQUIRED) <= set(draft["schema"]["required"]) <= {*REQUIRED, "note"}
    assert [(name, field["type"], field.get("format")) for name, field in draft["schema"]["properties"].items()] == [
        ("invoice_id", "string", None),
        ("customer_id", "string", "uuid"),
        ("amount_cents", "integer", None),
        ("currency", "string", None),
        ("issued_at", "string", "date-time"),
        ("status", "string", None),
        ("note", ["string", "null"], None),
        ("rush", "boolean", None),
    ]
    assert "invoice_id" in json.dumps(Shell(tmp_path).json(line))


@pytest.mark.parametrize(
    ("samples", "options", "words"),
    [
        ('{"id": 1}\n{"id": 2,\n{"id": 3}\n', "", "record 2"),
        ('{"id": 1}\n7\n', "", "record 2"),
        ("", "", "record"),
        ('{"id": 1}\n', "--key serial", "serial"),
        ('{"id": 1}\n{"id": null}\n', "--key id", "id"),
        ('{"id": 1, "v": 1}\n{"id": 1, "v": 2}\n', "--key id", "record 2 has the key"),
        ('{"v": null}\n', "", "--key"),
    ],
)
def test_infer_says_why_it_cant_draft(tmp_path, samples, options, words):
    done = Shell(tmp_path).run(f"contract infer - --name n --table lake.a.b {options}", samples)
    assert (done.returncode in (1, 2), done.stdout) == (True, "")
    assert words in done.stderr
