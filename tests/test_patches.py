"""Proposing, replaying and undoing patches, who may do so, and what is recorded of it."""

import json
import uuid
from contextlib import ExitStack
from datetime import datetime, timedelta

import pytest

from .drifting import (
    AS_TEXT,
    BATCH,
    HUNDREDFOLD,
    RENAMED,
    UNKNOWN_CURRENCY,
    Feed,
    add_field,
    adding,
    ambiguous,
    both,
    changing,
    contract_with,
    convert,
    move,
    policy,
    propose,
    raw,
    start_together,
    statuses,
)
from .harness.agent import agent
from .harness.api import Api
from .harness.gate import Gate, counts, invoice_contract, invoices, serve_gate
from .harness.lake import Lake
from .harness.pipeline import received, receiver, timeline
from .harness.process import run
from .harness.server import ANYONE, Login
from .harness.wait import wait_for

RATE, BACKLOG = 500, 2500
CHECKS = ["contract", "invariants", "rows", "nulls", "distributions", "old_records"]
CONFIG = f"""
[ingest]
replay_rate = {RATE}
[incidents]
breaker_tables = 1000
[groups]
masked.guards.mask = {{ "lake.billing.guarded.note" = "null", "lake.billing.private.note" = "null" }}
filtered.guards.row_filter = {{ "lake.billing.guarded" = "status = 'paid'" }}
[roles]
writer.grants = [{{ tables = "lake.*", allow = ["all"] }}]
reader.grants = [{{ tables = "lake.*", allow = ["select"] }}]
stranger.grants = [{{ tables = "lake.other.*", allow = ["all"] }}]
approver.approver = true
[users]
anyone = {{ password = "anything", admin = true }}
boss = {{ password = "secret", roles = ["writer", "approver"] }}
writer = {{ password = "secret", roles = ["writer"] }}
reader = {{ password = "secret", roles = ["reader"] }}
stranger = {{ password = "secret", roles = ["stranger"] }}
masked = {{ password = "secret", roles = ["writer"], group = "masked" }}
filtered = {{ password = "secret", roles = ["writer"], group = "filtered" }}
{policy("lake.billing.*", "autonomous")}
{policy("lake.billing.held_*", "suggest")}
"""
BACK, FROM_TEXT = move("client_id", "customer_id"), convert("amount_cents", "number_text")
PAYER = [move("payer_id", "customer_id"), add_field("payee_id")]
CHANNEL = adding(channel="web")


def example(name, drift=RENAMED, **options):
    return Feed(invoice_contract(name), drift, **options)


def with_payee(record):
    return record | {"payee_id": ambiguous(record)["payee_id"]}


# By the check that its operations fail.
FAILING = {
    "contract": (example("held_contract"), [add_field("client_id")]),
    "invariants": (example("held_invariants", adding(amount_cents="0", status="paid")), [FROM_TEXT]),
    "rows": (
        example("held_rows", both(changing("invoice_id", to="invoice_no"), adding(first="inv_99999999"))),
        [move("first", "invoice_id"), add_field("invoice_no")],
    ),
    "nulls": (
        Feed(contract_with("held_nulls", region={"type": "string"}), changing("region", to="area"), adding(region="n")),
        [add_field("area")],
    ),
    "distributions": (
        example("held_distributions", AS_TEXT),
        [FROM_TEXT, {"op": "scale", "path": "amount_cents", "exponent": 2}],
    ),
    "old_records": (example("held_old_records"), [BACK, add_field("memo"), move("note", "memo")]),
}
FEEDS = [
    *(feed for feed, _ in FAILING.values()),
    *(example(name) for name in ("undone", "seen", "two_patches", "guarded", "private")),
    *(example(name) for name in ("held_traced", "held_refused", "held_dismissed")),
    *(example(name, ambiguous, healed=with_payee) for name in ("by_sql", "by_agent")),
    example("widened", CHANNEL, healed=CHANNEL),
    example("dearer", HUNDREDFOLD, healed=HUNDREDFOLD),
    example("held_backlog", count=BACKLOG),
    Feed(contract_with("brief", healing={"undo_window": "2s"}), RENAMED),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("patches")


@pytest.fixture(scope="module")
def hook():
    with receiver() as hook:
        yield hook


@pytest.fixture(scope="module")
def feeds(folder, hook):
    lake, config = Lake(folder), f'{CONFIG}[[notifications]]\ntype = "openlineage"\nurl = "{hook.url}"\n'
    with serve_gate(folder, lake, *(feed.contract for feed in FEEDS), config=config) as gate:
        yield start_together(Gate(gate.server, ANYONE), lake, FEEDS)


@pytest.fixture(scope="module")
def server(feeds):
    return feeds["seen"].gate.server


@pytest.fixture(scope="module")
def api(server):
    return Api(server, ANYONE)


@pytest.fixture
def login(server):
    with ExitStack() as stack:
        yield lambda user: stack.enter_context(server.client(login=Login(user, "secret")))


def undo(incident):
    return f"CALL system.undo_fix({incident['id']})"


def test_an_undo_returns_replayed_and_live_rows_to_the_quarantine(feeds, client, login):
    feed = feeds["undone"]
    incident = feed.incident(client, "resolved")
    live, old, later = feed.drifting(), feed.batch(), feed.drifting()
    assert feed.post(live, old) == counts(accepted=2 * BATCH)
    assert sorted(row["raw"] for row in feed.read("_repaired")) == sorted(map(raw, feed.drifted.sent + live.sent))
    login("reader").refusal(undo(incident), "42501")
    login("writer").rows(undo(incident))
    assert feed.incident(client, "escalated")["fix"] is None
    feed.assert_holds(old, held=[feed.drifted, live])
    assert feed.read("_repaired") == []
    client.refusal(undo(incident), "55000")

    # The keys are free again, and the patch does not come back by itself.
    assert feed.post(later, live) == counts(quarantined=2 * BATCH)
    assert feed.gate.post(feed.name, live.rows[:1]) == counts(accepted=1)
    assert ([it["status"] for it in feed.patches(client)], len(feed.incidents(client))) == (["undone"], 1)
    login("writer").rows(propose(incident, BACK))
    feed.approve(client)
    feed.assert_holds(feed.drifted, live, old, later)


def test_an_undo_leaves_an_added_column(feeds, client, folder):
    feed = feeds["widened"]
    result = run(folder, "incidents", "undo", str(feed.incident(client, "resolved")["id"]))
    assert result.returncode == 0, result.stderr
    feed.incident(client, "escalated")
    feed.assert_holds(held=[feed.drifted])
    assert client.value(f"SELECT count(channel) FROM {feed.table}") == 0


def test_an_undo_leaves_the_rows_of_other_patches_and_sees_through_a_compaction(feeds, client, api):
    feed = feeds["two_patches"]
    first, texts = feed.incident(client, "resolved"), feed.batch(AS_TEXT)
    assert feed.post(texts) == counts(quarantined=BATCH)
    wait_for("a second repair", lambda: [it["status"] for it in feed.incidents(client)] == ["resolved"] * 2)
    client.rows(f"CALL system.rewrite_data_files('{feed.table}', options => map('rewrite-all', 'true'))")
    assert api.post(f"/patches/{feed.patches(client)[0]['id']}/undo", {"comment": "wrong"})["id"] == first["id"]
    feed.incident(client, "escalated")
    feed.assert_holds(texts, held=[feed.drifted])
    assert [it["status"] for it in feed.patches(client)] == ["undone", "active"]


def test_after_the_window_the_raw_records_go_and_the_patch_stays(feeds, client, api):
    feed = feeds["brief"]
    incident = feed.incident(client, "resolved")
    wait_for("the raw records to go", lambda: not feed.read("_repaired"))
    assert "undo window" in client.refusal(undo(incident), "55000")
    [patch] = api.get("/contracts/brief")["patches"]
    assert (patch["status"], patch["can_undo"]) == ("active", False)
    api.refusal(409, "POST", f"/patches/{patch['id']}/undo")
    live = feed.drifting()
    assert feed.post(live) == counts(accepted=BATCH)
    feed.assert_holds(feed.drifted, live)
    assert feed.read("_repaired") == []


def test_a_proposal_becomes_the_fix_and_waits_for_someone_else(feeds, client, login):
    feed, boss = feeds["by_sql"], login("boss")
    incident = feed.incident(client, "awaiting_approval")
    [result] = boss.records(propose(incident, *PAYER))
    assert (list(result), result["passed"]) == (["patch_id", "passed", "shadow", "status"], True), result
    wait_for("a new approval", lambda: feed.incident(client)["approval_id"] not in (None, incident["approval_id"]))
    boss.refusal(f"CALL system.approve({feed.incident(client)['approval_id']})", "42501")
    boss.refusal(f"CALL system.apply_fix({incident['id']})", "42501")
    feed.assert_holds(held=[feed.drifted])
    feed.approve(client)
    feed.assert_holds(feed.drifted)
    active = [(it["id"], it["proposed_by"]) for it in feed.patches(client) if it["status"] == "active"]
    assert active == [(result["patch_id"], "boss")]
    boss.refusal(propose(incident, *PAYER), "55000")


def test_an_agent_proposes_a_patch_and_faces_the_same_test(feeds, server, client, api):
    feed = feeds["by_agent"]
    incident = feed.incident(client, "awaiting_approval")
    about = {"incident_id": incident["id"], "reason": "the payer is billed"}
    with agent(server, api.new_key("writer", "tables:read").password) as bot:
        [contract] = [it for it in bot.call("list_contracts")["items"] if it["name"] == feed.name]
        assert (contract["quarantined"], contract["patches"]) == (BATCH, 0)
        assert "tables:write" in bot.refusal("42501", "propose_patch", operations=PAYER, **about)
    with agent(server, api.new_key("writer", "tables:read", "tables:write").password) as bot:
        results = [bot.call("propose_patch", operations=it, **about)["items"][0] for it in (PAYER[1:], PAYER)]
        assert [it["passed"] for it in results] == [False, True]
        listed = bot.call("list_patches", incident_id=incident["id"])["items"]
        assert sorted(it["status"] for it in listed if it["proposed_by"] == "writer") == ["draft", "failed"]
    feed.assert_holds(held=[feed.drifted])
    feed.approve(client)
    feed.assert_holds(feed.drifted)


def test_a_shift_that_is_real_is_let_in_unchanged(feeds, client, login):
    feed = feeds["dearer"]
    accept = {"op": "accept", "path": "amount_cents", "exponent": 2}
    proposal = propose(feed.incident(client, "awaiting_approval"), accept)
    assert "maintain" in login("reader").refusal(proposal, "42501")
    [result] = login("writer").records(proposal)
    assert result["passed"], result
    feed.approve(client)
    live = feed.drifting()
    assert feed.post(live) == counts(accepted=BATCH)
    feed.assert_holds(feed.drifted, live)


@pytest.mark.parametrize("check", CHECKS)
def test_a_proposal_that_fails_a_shadow_check_changes_nothing(client, api, check):
    feed, operations = FAILING[check]
    incident = feed.incident(client)
    [result] = client.records(propose(incident, *operations))
    assert (result["passed"], result["status"]) == (False, incident["status"])
    assert f"on {check}: " in result["shadow"]
    patch = api.get(f"/contracts/{feed.name}")["patches"][0]
    assert (patch["id"], patch["status"], patch["operations"]) == (result["patch_id"], "failed", operations)
    assert check in [it["name"] for it in patch["shadow"]["checks"] if not it["passed"]], patch["shadow"]
    assert feed.incident(client) == incident
    feed.assert_holds(held=[feed.drifted])


def test_only_the_closed_set_of_operations_is_taken(feeds, client):
    feed = feeds["held_refused"]
    incident, patches = feed.incident(client), feed.patches(client)
    for operations in [
        [],
        [{"op": "default", "path": "customer_id", "value": str(uuid.uuid4())}],
        [BACK | {"sql": "upper(client_id)"}],
        [{"op": "move", "from": "client_id"}],
        [convert("amount_cents", "roman")],
        [add_field("client_id", "blob")],
    ]:
        client.refusal(propose(incident, *operations), "22023")
    client.refusal(f"CALL system.propose_patch({incident['id']}, '[{{', 'cut short')", "22023")
    assert (feed.incident(client), feed.patches(client)) == (incident, patches)


@pytest.mark.parametrize("user", ["filtered", "stranger"])
def test_patches_are_for_those_who_may_read_the_whole_table(feeds, server, client, login, user):
    feed, outsider = feeds["guarded"], login(user)
    incident = feed.incident(client, "awaiting_approval")
    outsider.refusal(propose(incident, BACK), "42704")
    assert "masks columns" in login("masked").refusal(propose(incident, BACK), "42501")
    assert (len(feed.patches(login("reader"))), feed.patches(outsider)) == (1, [])
    assert outsider.rows("SELECT name FROM icepilot.contracts WHERE name = 'guarded'") == []
    Api(server, Login(user, "secret")).refusal(404, "GET", "/contracts/guarded")


def test_repaired_records_are_protected_as_the_quarantine_is(feeds, client, login):
    feed, masked = feeds["private"], login("masked")
    feed.approve(client)
    table = f"{feed.table}_repaired"
    assert sorted(it for (it,) in login("reader").rows(f"SELECT raw FROM {table}")) == sorted(
        map(raw, feed.drifted.sent)
    )
    assert masked.rows(f"SELECT DISTINCT id, key, digest, source, raw FROM {table}") == [(None,) * 5]
    masked.refusal('SELECT * FROM billing."private_repaired$files"', "42501")
    masked.refusal(f"UPDATE {table} SET raw = '{{}}'", "42501")


def test_a_replay_keeps_to_its_rate_and_holds_up_no_live_record(feeds, client):
    feed = feeds["held_backlog"]
    incident, live = feed.incident(client, "suggested"), feed.drifting()
    client.rows(f"CALL system.apply_fix({incident['id']})")
    wait_for("the replay to begin", lambda: feed.counted("replayed"))
    assert feed.post(live) == counts(accepted=BATCH)
    assert feed.counted("replayed") < BACKLOG
    closed_at = feed.incident(client, "resolved")["closed_at"]
    # The first second's share may go at once.
    assert closed_at - feed.patches(client)[0]["promoted_at"] >= timedelta(seconds=BACKLOG / RATE - 1)
    assert feed.counted("replayed") == BACKLOG
    feed.assert_holds(feed.drifted, live)


def lineage_events(hook, feed):
    return [it for it in received(hook) if it["job"]["name"] == f"repair.{feed.name}"]


def test_a_dismissal_aborts_the_run_and_leaves_the_records(feeds, client, hook):
    feed = feeds["held_dismissed"]
    client.rows(f"CALL system.dismiss_incident({feed.incident(client, 'suggested')['id']})")
    wait_for("three events", lambda: len(lineage_events(hook, feed)) >= 3)
    assert [it["eventType"] for it in lineage_events(hook, feed)] == ["START", "RUNNING", "ABORT"]
    feed.assert_holds(held=[feed.drifted])


def test_a_shadow_check_says_when_it_had_nothing_to_compare(tmp_path):
    contract, records = invoice_contract("young"), map(CHANNEL, invoices(BATCH))
    with serve_gate(tmp_path, Lake(tmp_path), contract) as gate:
        assert gate.post("young", records) == counts(quarantined=BATCH)
        [patch] = wait_for("a patch", lambda: Api(gate.server).get("/contracts/young")["patches"])
    vacuous = [it["name"] for it in patch["shadow"]["checks"] if "no earlier rows" in it["detail"]]
    assert vacuous == ["distributions", "old_records"]


def test_each_step_is_an_audit_record_and_an_openlineage_event(feeds, client, hook, folder):
    def events():
        return lineage_events(hook, feed)

    feed = feeds["held_traced"]
    incident = feed.incident(client, "suggested")
    client.rows(f"CALL system.apply_fix({incident['id']})")
    feed.incident(client, "resolved")
    client.rows(undo(incident))
    feed.incident(client, "escalated")
    steps = statuses(client, incident)
    assert steps == ["detected", "suggested", "repairing", "verifying", "resolved", "undoing", "escalated"]

    audit = f"SELECT detail FROM icepilot.audit WHERE kind = 'incident' AND table_name = '{feed.table}' ORDER BY id"
    for (record,), (_, detail) in zip(client.rows(audit), timeline(client, incident["id"]), strict=True):
        assert detail in record
    assert run(folder, "audit", "verify").returncode == 0

    wait_for("an event for each step", lambda: len(events()) >= len(steps))
    assert [it["run"]["facets"]["icepilot_step"]["status"] for it in events()] == steps
    kinds = [it["eventType"] for it in events()]
    assert (kinds[:5], kinds[-1]) == (["START", *["RUNNING"] * 3, "COMPLETE"], "FAIL"), kinds
    assert len({uuid.UUID(it["run"]["runId"]) for it in events()[:5]}) == 1
    for event in events():
        datasets = [[it["name"] for it in event[side]] for side in ("inputs", "outputs")]
        assert (event["job"]["namespace"], datasets) == ("icepilot", [[f"{feed.table}_quarantine"], [feed.table]])
        assert datetime.fromisoformat(event["eventTime"].replace("Z", "+00:00")).tzinfo
        assert {"producer", "schemaURL"} <= set(event)
        assert {"_producer", "_schemaURL"} <= set(event["run"]["facets"]["icepilot_step"])
    assert feed.drifted.sent[0]["client_id"] not in json.dumps(events())


def test_the_system_tables_and_the_api_tell_the_same(feeds, client, api):
    feed = feeds["seen"]
    incident, bad = feed.incident(client, "resolved"), feed.batch(UNKNOWN_CURRENCY, count=3)
    assert feed.post(bad) == counts(quarantined=3)
    common = {"name": "seen", "version": "1.0.0", "owner": "billing@example.com", "problem": None}
    common |= {"quarantine_table": f"{feed.table}_quarantine", "quarantined": 3, "patches": 1}
    listed = client.records("SELECT * FROM icepilot.contracts WHERE name = 'seen'")
    assert listed == [common | {"table_name": feed.table, "key": "invoice_id"}]
    shown = api.get("/contracts/seen")
    assert shown["contract"] == common | {"table": feed.table, "key": ["invoice_id"]}
    assert shown["contract"] in api.items("/contracts")
    assert [(it["kind"], it["records"]) for it in shown["quarantine"]] == [("invalid", 3)]
    assert sorted(it["raw"].encode() for it in api.items("/contracts/seen/quarantine")) == feed.held()

    [row], [patch] = feed.patches(client), shown["patches"]
    assert (row["table_name"], row["kinds"], row["proposed_by"]) == (feed.table, "rename", None)
    assert abs(row["undo_until"] - row["promoted_at"] - timedelta(hours=4)) < timedelta(seconds=1)
    assert (patch["id"], patch["summary"], patch["incident_id"]) == (row["id"], row["summary"], incident["id"])
    assert (patch["kinds"], patch["operations"], patch["doubts"], patch["can_undo"]) == (["rename"], [BACK], [], True)
    assert (patch["shadow"]["records"], patch["shadow"]["history"] > 0) == (BATCH, True)
    assert [(it["name"], it["passed"]) for it in patch["shadow"]["checks"]] == [(name, True) for name in CHECKS]
    [told] = [it for it in api.items("/incidents", all="true") if it["id"] == incident["id"]]
    assert (told["patch_id"], told["can_undo"]) == (row["id"], True)
    api.refusal(404, "POST", "/patches/999999/undo")
