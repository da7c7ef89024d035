"""`POST /ingest`: the bodies that it reads, its limits, and what it makes of a key that it has seen."""

import gzip
import hashlib
import itertools
import json
import re
import sqlite3
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing

import pytest

from .harness.api import Api
from .harness.gate import (
    Gate,
    counts,
    gate_config,
    invoice_contract,
    invoices,
    json_lines,
    serve_gate,
    simple_contract,
    write_contracts,
)
from .harness.lake import Lake
from .harness.replicas import ROOT, ROOT_USER, run_replicas, store_config
from .harness.wait import wait_for

MIB = 1 << 20
LIMITS = '[ingest]\nmax_request = "2MiB"\nbuffer = "2MiB"\n'
STARTS = itertools.count(0, 1000)
NOTE = 'Zoë\u2028said "}]{["\n\\ 🧾'


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("ingest")


@pytest.fixture(scope="module")
def lake(folder):
    return Lake(folder)


@pytest.fixture(scope="module")
def gate(folder, lake):
    contracts = [invoice_contract(name) for name in ("invoices", "counted", "versioned")]
    with serve_gate(folder, lake, *contracts, simple_contract("free", {"v": {}}), config=LIMITS) as gate:
        yield gate


@pytest.fixture(scope="module")
def client(gate):
    with gate.server.client() as client:
        yield client


def fresh(count, **changes):
    """Invoices whose keys no other test has."""
    return [record | changes for record in invoices(count, next(STARTS))]


def stored(client, records, column="note"):
    keys = ", ".join(f"'{record['invoice_id']}'" for record in records)
    sql = f"SELECT {column} FROM billing.invoices WHERE invoice_id IN ({keys}) ORDER BY invoice_id"
    return [value for (value,) in client.rows(sql)]


def held(client, raw):
    """The quarantine's rows for these bytes."""
    digest = hashlib.sha256(raw).hexdigest()[:32]
    return client.records(f"SELECT * FROM billing.invoices_quarantine WHERE id = '{digest}'")


def joined(records, separator="\n", **options):
    return separator.join(json.dumps(record, ensure_ascii=False, **options) for record in records)


BODIES = {
    "escaped": json_lines,
    "no last newline": lambda records: joined(records).encode(),
    "crlf": lambda records: joined(records, "\r\n").encode() + b"\r\n",
    "cr": lambda records: joined(records, "\r").encode(),
    "blank lines": lambda records: b"\n \n" + joined(records, "\n\t\n\n").encode() + b"\n\n",
    "bom": lambda records: joined(records).encode("utf-8-sig"),
    "utf-16-le": lambda records: ("\ufeff" + joined(records, "\r\n")).encode("utf-16-le"),
    "utf-16-be": lambda records: ("\ufeff" + joined(records)).encode("utf-16-be"),
    "array": lambda records: json.dumps(records).encode(),
    "indented array": lambda records: b"\n" + json.dumps(records, indent=2).encode() + b"\n",
    "indented objects": lambda records: joined(records, indent=2).encode(),
    "sorted keys": lambda records: joined(records, sort_keys=True).encode(),
    "gzip": lambda records: gzip.compress(json_lines(records)),
    "gzip in members": lambda records: b"".join(gzip.compress(json_lines([record])) for record in records),
    "gzip of an array": lambda records: gzip.compress(json.dumps(records).encode("utf-8-sig")),
}


@pytest.mark.parametrize("form", BODIES)
def test_each_form_of_body_gives_the_same_rows(gate, client, form):
    records = fresh(3, note=NOTE)
    assert gate.post("invoices", BODIES[form](records), {"Content-Type": "text/csv"}) == counts(accepted=3)
    assert stored(client, records) == [NOTE] * 3


def test_a_body_without_records_gives_zeros(gate):
    for body in (b"", b"\n\r\n ", b"[]", b"[\n]\n", b"\xef\xbb\xbf", gzip.compress(b"")):
        assert gate.post("invoices", body) == counts(), body


def test_a_body_that_cant_be_read_stores_nothing(gate):
    records = fresh(2)
    zipped = gzip.compress(json_lines(records))
    assert "gzip" in gate.refusal(400, "invoices", zipped[:-6])
    assert "gzip" in gate.refusal(400, "invoices", zipped[:-8] + bytes(8))
    assert "array" in gate.refusal(400, "invoices", json.dumps(records).encode()[:-1])
    assert "gzip" in gate.refusal(415, "invoices", records, {"Content-Encoding": "br"})
    assert "bills" in gate.refusal(404, "bills", records)
    for not_gzip in (records, zipped[1:]):
        assert "gzip" in gate.refusal(400, "invoices", not_gzip, {"Content-Encoding": "gzip"})
    assert gate.post("invoices", zipped, {"Content-Encoding": "gzip"}) == counts(accepted=2)


@pytest.mark.parametrize("is_first", [False, True])
def test_a_malformed_line_costs_only_that_line(gate, client, is_first):
    whole = json.dumps(fresh(1, note="N")[0]).encode()
    bad = [
        whole[:-1],
        whole[:25],
        whole[:14],
        whole[:-1] + b",}",
        whole[:-1] + b', "status": "void"}',
        whole.replace(b'"', b"'"),
        *(whole.replace(b'"N"', note) for note in (b'"\xff"', rb'"\ud800"', rb'"\x"', b'"\x00"', b"NaN", b"01", b"[")),
        b"Traceback (most recent call last): " + whole[15:29],
    ]
    good = fresh(len(bad))
    pairs = zip(bad, good, strict=True) if is_first else zip(good, bad, strict=True)
    assert gate.post("invoices", itertools.chain(*pairs)) == counts(len(good), len(bad))
    assert len(stored(client, good)) == len(good)
    kinds = dict(client.rows("SELECT raw, kind FROM billing.invoices_quarantine"))
    assert {line: kinds.get(line) for line in bad} == dict.fromkeys(bad, "malformed")


def test_a_malformed_indented_object_costs_only_itself(gate, client):
    broken = '{\n  "id": 201,\n  "v": [\n    NaN,\n    {"id": 202}\n  ]\n}'
    reply = gate.post("free", [joined([{"id": 200}], indent=2), broken, joined([{"id": 203}], indent=2)])
    assert client.rows("SELECT id FROM gate.free WHERE id BETWEEN 200 AND 203 ORDER BY id") == [(200,), (203,)]
    assert reply == counts(2, 1)
    assert client.rows("SELECT raw FROM gate.free_quarantine") == [(broken.encode(),)]


def test_what_isnt_an_object_is_quarantined(gate):
    assert gate.post("invoices", json.dumps([*fresh(1), 7, None, "x", [], {}]).encode()) == counts(1, 5)
    assert gate.post("invoices", ["[1]", *fresh(1), "8", "true", '"y"']) == counts(1, 4)
    assert gate.post("invoices", ["[INFO] started", *fresh(1)]) == counts(1, 1)


def test_a_bad_record_is_kept_once_with_its_bytes_and_a_reason_without_values(gate, client):
    raw = json.dumps(fresh(1, currency="ZLOTY")[0], separators=(" ,  ", ":")).encode()
    assert gate.post("invoices", [raw, raw]) == counts(quarantined=2)
    assert gate.post("invoices", [raw]) == counts(quarantined=1)
    [row] = held(client, raw)
    assert list(row) == ["id", "received_at", "source", "kind", "reason", "drift", "raw"]
    assert (row["raw"], row["kind"], row["drift"]) == (raw, "invalid", None)
    assert row["source"].startswith("http:")
    assert "currency" in row["reason"]
    assert "ZLOTY" not in row["reason"]
    client.rows(f"DELETE FROM billing.invoices_quarantine WHERE id = '{row['id']}'")
    assert held(client, raw) == []
    assert gate.post("invoices", [raw]) == counts(quarantined=1)
    assert len(held(client, raw)) == 1


def test_an_undeclared_field_is_drift(gate, client):
    [record] = fresh(1, channel="web")
    assert gate.post("invoices", [record]) == counts(quarantined=1)
    [row] = held(client, json.dumps(record).encode())
    assert row["kind"] == "drift"
    assert "channel" in json.dumps(json.loads(row["drift"]))


def test_the_same_values_are_a_duplicate_however_they_are_spelled(gate, client):
    [record] = fresh(1, amount_cents=500, issued_at="2026-03-01T12:00:00Z", note=None)
    spellings = [
        dict(reversed(record.items())),
        record | {"amount_cents": 500.0},
        record | {"issued_at": "2026-03-01T13:30:00.000+01:30"},
        {name: value for name, value in record.items() if name != "note"},
        json.dumps(record).replace("inv_", "\\u0069nv_"),
    ]
    assert gate.post("invoices", [record, *spellings]) == counts(accepted=1, duplicates=5)
    assert gate.post("invoices", [record, *spellings]) == counts(duplicates=6)
    assert stored(client, [record], "amount_cents") == [500]


def test_other_values_under_a_known_key_are_a_conflict(gate, client):
    [record] = fresh(1, note=None)
    within, later = record | {"note": ""}, record | {"amount_cents": record["amount_cents"] + 1}
    assert gate.post("invoices", [record, within]) == counts(1, 1)
    assert gate.post("invoices", [later, within, record]) == counts(0, 2, 1)
    assert stored(client, [record]) == [None]
    assert [row["kind"] for it in (within, later) for row in held(client, json.dumps(it).encode())] == ["conflict"] * 2


def test_keys_follow_what_other_writers_do_to_the_table(gate, client):
    deleted, updated, copied = records = fresh(3)
    assert gate.post("invoices", [deleted, updated]) == counts(accepted=2)
    client.rows(f"DELETE FROM billing.invoices WHERE invoice_id = '{deleted['invoice_id']}'")
    client.rows(f"UPDATE billing.invoices SET note = 'edited' WHERE invoice_id = '{updated['invoice_id']}'")
    values = ", ".join("NULL" if value is None else repr(value) for value in copied.values())
    client.rows(f"INSERT INTO billing.invoices VALUES ({values})")
    assert [gate.post("invoices", [record]) for record in records] == [counts(1), counts(0, 1), counts(0, 0, 1)]
    client.rows("CALL system.rewrite_data_files('billing.invoices')")
    assert gate.post("invoices", [deleted, updated | {"note": "edited"}, copied]) == counts(duplicates=3)


def nested(identifier, depth):
    """`depth` counts the record itself."""
    return f'{{"id": {identifier}, "v": {"[" * (depth - 1)}{"]" * (depth - 1)}}}'


def sized(identifier, size):
    empty = f'{{"id": {identifier}, "v": ""}}'
    return empty[:-2] + "x" * (size - len(empty)) + empty[-2:]


def test_a_request_past_a_limit_stores_nothing(gate):
    first = {"id": 1}
    for body, words in [
        ([first, sized(2, MIB + 1)], f"record 2.*(1 MiB|{MIB} bytes)"),
        ([first, nested(2, 33)], "record 2.*32"),
        ([first, nested(2, 200_000)], "record 2.*32"),
        ([first, *[sized(2, MIB // 2)] * 4], f"2 MiB|{2 * MIB} bytes"),
        (gzip.compress(json_lines([first]) + b" " * 50 * MIB), f"2 MiB|{2 * MIB} bytes"),
        (json_lines([first]) + b"{}\n" * 500_000, "500,?000"),
    ]:
        assert re.search(words, gate.refusal(413, "free", body))
    assert gate.post("free", [first, sized(2, MIB), nested(3, 32)]) == counts(accepted=3)


def test_a_full_buffer_answers_429_until_it_has_room(gate, lake):
    assert gate.post("free", [{"id": 100}]) == counts(accepted=1)
    bodies = [[sized(start + n, 600_000) for n in range(2)] for start in (110, 120)]
    with ThreadPoolExecutor() as pool, closing(sqlite3.connect(lake.uri.removeprefix("sqlite:///"))) as catalog:
        # While the catalog is locked, whichever request came first keeps its room.
        catalog.execute("BEGIN IMMEDIATE")
        posts = [pool.submit(gate.send, "free", body) for body in bodies]
        refused = next(as_completed(posts))
        catalog.rollback()
    assert sorted(post.result().status_code for post in posts) == [200, 429]
    assert int(refused.result().headers["Retry-After"]) >= 1
    assert gate.post("free", bodies[posts.index(refused)]) == counts(accepted=2)
    assert 'icepilot_ingest_refusals_total{contract="free"} 1\n' in gate.server.get("/metrics")


def test_metrics_and_the_audit_chain_count_what_came(gate, client):
    good, other, bad = invoices(3)
    assert gate.post("counted", [good, other, good, good, good, bad | {"status": "lost"}]) == counts(2, 1, 3)
    for outcome, count in [("accepted", 2), ("quarantined", 1), ("duplicate", 3)]:
        line = f'icepilot_ingest_records_total{{contract="counted",outcome="{outcome}"}} {count}\n'
        assert line in gate.server.get("/metrics")
    assert 'icepilot_ingest_commit_duration_seconds_count{contract="counted"} 1\n' in gate.server.get("/metrics")
    gauge = 'icepilot_quarantine_records{contract="counted"} 1\n'
    wait_for(gauge, lambda: gauge in gate.server.get("/metrics"), 10)
    writes = "SELECT count(*) FROM icepilot.audit WHERE kind = 'write' AND table_name = 'lake.billing.counted'"
    assert client.value(f"{writes} AND detail NOT ILIKE '%create%'") == 1


def test_a_new_version_adds_its_column_and_lets_in_what_now_conforms(gate, client, folder):
    api, (old, early, late) = Api(gate.server), invoices(3)
    assert gate.post("versioned", [old, early | {"channel": "web"}]) == counts(1, 1)
    contract = invoice_contract("versioned", version="1.1.0")
    contract["schema"]["properties"]["channel"] = {"type": "string"}
    write_contracts(folder, contract)
    api.post("/config/reload")
    assert gate.post("versioned", [old, late | {"channel": "shop"}]) == counts(accepted=1, duplicates=1)
    wait_for("the replay", lambda: client.value("SELECT count(*) FROM billing.versioned_quarantine") == 0, 20)
    assert client.rows("SELECT channel FROM billing.versioned ORDER BY invoice_id") == [(None,), ("web",), ("shop",)]

    write_contracts(folder, invoice_contract("versioned", version="1.2.0"))
    refused = api.send("POST", "/config/reload")
    (folder / "contracts" / "versioned-1.2.0.yaml").unlink()
    assert not refused.ok
    assert "channel" in refused.text
    assert api.get("/contracts/versioned")["contract"]["version"] == "1.1.0"


def test_a_table_with_another_type_makes_its_contract_unusable(gate, client, folder):
    client.rows("CREATE SCHEMA IF NOT EXISTS gate")
    client.rows("CREATE TABLE gate.taken (id bigint NOT NULL, weight text)")
    write_contracts(folder, simple_contract("taken", {"weight": {"type": "integer"}}))
    Api(gate.server).post("/config/reload")
    assert "weight" in gate.refusal(503, "taken", [{"id": 1, "weight": 2}])
    problem = "SELECT problem FROM icepilot.contracts WHERE name = 'taken'"
    assert "weight" in wait_for("the problem", lambda: client.value(problem), 10)
    client.rows("ALTER TABLE gate.taken DROP COLUMN weight")
    wait_for("the gate to open", lambda: gate.send("taken", [{"id": 1, "weight": 2}]).ok, 20)
    assert client.rows("SELECT * FROM gate.taken") == [(1, 2)]


def test_two_replicas_take_each_key_once(tmp_path, postgres_database):
    lake = Lake(tmp_path)
    config = gate_config(tmp_path, lake, invoice_contract(), config=store_config(postgres_database)) + ROOT_USER
    with run_replicas(tmp_path, config, config) as pair, ThreadPoolExecutor(4) as pool:
        gates = [Gate(replica.server, ROOT) for replica in pair]
        for start in range(0, 200, 50):
            *same, contested = invoices(50, start)
            bodies = [[*same, contested | {"note": f"from {n}"}, f"broken {start}"] for n in range(4)]
            replies = list(pool.map(Gate.post, gates * 2, ["invoices"] * 4, bodies))
            assert {name: sum(reply[name] for reply in replies) for name in counts()} == counts(50, 3 + 4, 3 * 49)
        pair[0].stop()
        pair[0].start()
        assert Gate(pair[0].server, ROOT).post("invoices", invoices(49)) == counts(duplicates=49)
    keys = lake.catalog.load_table("billing.invoices").scan().to_arrow()["invoice_id"].to_pylist()
    assert sorted(keys) == [record["invoice_id"] for record in invoices(200)]
    kinds = lake.catalog.load_table("billing.invoices_quarantine").scan().to_arrow()["kind"].to_pylist()
    assert sorted(kinds) == ["conflict"] * 12 + ["malformed"] * 4
