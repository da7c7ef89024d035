"""Each kind of drift ends healed, or with a person, as its contract and the policy say."""

import json
import random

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
    epoch,
    move,
    policy,
    raw,
    start_together,
    statuses,
    without,
)
from .harness.api import Api
from .harness.gate import counts, invoice_contract, serve_gate, write_contracts
from .harness.lake import Lake
from .harness.pipeline import timeline
from .harness.wait import wait_for

REQUIRED = invoice_contract()["schema"]["required"]
CUSTOMER = {"type": "object", "required": ["id"], "properties": {"id": {"type": "string", "format": "uuid"}}}
CHANNEL = adding(channel="web")
NESTED = changing("customer_id", lambda it: {"id": it}, to="customer")
MANY_FIELDS = adding(**{f"extra_{number}": "x" for number in range(11)})


def example(name, drift, **options):
    return Feed(invoice_contract(name), drift, **options)


def money(sign):
    return changing("amount_cents", lambda cents: f"{sign(cents)}{cents // 100:,}.{cents % 100:02}")


def unlevelled(name, drift, **options):
    return Feed(invoice_contract(name, service_levels={}), drift, **options)


# Each with its cause and its patch.
HEALED = [
    (example("added", CHANNEL, healed=CHANNEL), "field_added", [add_field("channel")]),
    (example("renamed", RENAMED), "field_renamed", [move("client_id", "customer_id")]),
    (example("number_as_text", AS_TEXT), "field_retyped", [convert("amount_cents", "number_text")]),
    (
        example("money_as_text", money(lambda _: "$")),
        "field_retyped",
        [{"op": "convert_money", "path": "amount_cents", "symbols": "$", "to_cents": True}],
    ),
    (example("seconds", changing("issued_at", epoch)), "field_retyped", [convert("issued_at", "epoch_seconds")]),
    (
        example("millis", changing("issued_at", lambda it: epoch(it) * 1000)),
        "field_retyped",
        [convert("issued_at", "epoch_millis")],
    ),
    (example("into_nesting", NESTED), "field_moved", [move("customer.id", "customer_id")]),
    (
        Feed(
            contract_with("out_of_nesting", ["invoice_id", "customer"], customer_id=None, customer=CUSTOMER),
            changing("customer", lambda it: it["id"], to="customer_id"),
            usual=NESTED,
        ),
        "field_moved",
        [move("customer_id", "customer.id")],
    ),
    (
        example("added_and_renamed", both(CHANNEL, RENAMED), healed=CHANNEL),
        "field_renamed",
        [add_field("channel"), move("client_id", "customer_id")],
    ),
]
# Each with its cause, and whether it is doubts that make it ask, rather than its level.
ASKED = [
    (example("hundredfold", HUNDREDFOLD), "unit_changed", False),
    (example("dollars", changing("amount_cents", lambda it: it / 100, to="amount_dollars")), "unit_changed", False),
    (example("hundredfold_as_text", both(HUNDREDFOLD, AS_TEXT)), "unit_changed", False),
    (example("renamed_and_hundredfold", both(RENAMED, HUNDREDFOLD)), "unit_changed", False),
    (example("two_signs", money(lambda cents: "$€"[cents % 2])), "field_retyped", True),
    (example("many_fields", MANY_FIELDS, healed=MANY_FIELDS), "field_added", True),
]
DOUBLED, ONE_LARGE = changing("amount_cents", lambda it: it * 2), {"invoice_id": "inv_00000230", "amount_cents": 10**9}


def one_large(record):
    return record | ONE_LARGE if record["invoice_id"] == ONE_LARGE["invoice_id"] else record


HARMLESS = [
    example("reordered", lambda record: dict(random.Random(record["invoice_id"]).sample(list(record.items()), 7))),
    example("without_notes", without("note"), healed=without("note")),
    example("whole_fractions", changing("amount_cents", float)),
    example("with_offsets", changing("issued_at", lambda it: it.replace("Z", ".000+00:00"))),
    example("doubled", DOUBLED, healed=DOUBLED),
    example("one_large", one_large, healed=one_large),
    Feed(
        contract_with("unsteady", amount_cents={"type": "integer", "x-steady": False}), HUNDREDFOLD, healed=HUNDREDFOLD
    ),
]
LEVELS = {"observe": "observed", "suggest": "suggested", "act_with_approval": "awaiting_approval"}
OTHERS = [
    example("ambiguous", ambiguous),
    example("trickled", HUNDREDFOLD, count=0),
    example("gone", without("currency")),
    unlevelled("hardly_gone", without("currency"), count=9),
    example("unrepairable", adding(amount_cents="0", status="paid")),
    example("varied", lambda record: record | {f"extra_{int(record['invoice_id'][4:]) % 7}": "x"}, count=56),
    *(example(f"policy_{level}", RENAMED) for level in LEVELS),
    Feed(invoice_contract("no_policy", table="lake.other.no_policy"), RENAMED),
    Feed(invoice_contract("no_healing", healing={}), RENAMED),
    Feed(contract_with("lowest_level", healing={"additive": "suggest"}), both(CHANNEL, RENAMED), healed=CHANNEL),
    Feed(contract_with("trusting", healing={"semantic": "act_and_report"}), HUNDREDFOLD),
    Feed(contract_with("sensitive", note={"type": ["string", "null"], "x-tags": ["pii"]}), RENAMED),
    example("too_many_bad", UNKNOWN_CURRENCY),
    Feed(invoice_contract("few_enough_bad", service_levels={"max_quarantined": 0.5}), UNKNOWN_CURRENCY),
    *(Feed(invoice_contract(f"late_{it}", service_levels={"freshness": "2s"}), dict) for it in ("alone", "excused")),
]
FEEDS = [*(it[0] for it in HEALED + ASKED), *HARMLESS, *OTHERS]
CHECKED_OFTEN = "".join(
    f'[[policies]]\ntables = "lake.billing.{it}"\ncheck_every = "500ms"\n' for it in ("late_*", "gone", "too_many_bad")
)
CONFIG = f"""
[incidents]
breaker_tables = 1000
{policy("lake.billing.*", "autonomous")}
{policy("lake.billing.varied", "suggest")}
{"".join(policy(f"lake.billing.policy_{level}", level) for level in LEVELS)}
{CHECKED_OFTEN}
[[policies]]
tables = "lake.billing.late_excused"
freshness = "1h"
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("drift")


@pytest.fixture(scope="module")
def feeds(folder):
    lake, last = Lake(folder), example("last", RENAMED)
    with serve_gate(folder, lake, *(feed.contract for feed in [*FEEDS, last]), config=CONFIG) as gate:
        yield start_together(gate, lake, FEEDS) | {"last": last.start(gate, lake)}


@pytest.fixture(scope="module")
def server(feeds):
    return feeds["last"].gate.server


@pytest.fixture
def judged(feeds, client):
    """The records that came last are healed, so whatever was to happen to the others has."""
    feeds["last"].incident(client, "resolved")


def assert_held(client, feed, status):
    incident = feed.incident(client)
    assert statuses(client, incident) == ["detected", status], timeline(client, incident["id"])
    assert feed.reply == counts(quarantined=feed.count)
    feed.assert_holds(held=[feed.drifted])
    assert "active" not in [patch["status"] for patch in feed.patches(client)]
    return incident


def assert_goes_on(feed):
    """The new shape is patched as it arrives, the old one is not touched, and a retry is known for one."""
    live, old = feed.drifting(), feed.batch()
    assert feed.post(live) == feed.post(old) == counts(accepted=BATCH)
    assert feed.post(feed.drifted) == counts(duplicates=BATCH)
    feed.assert_holds(feed.drifted, live, old)


@pytest.mark.parametrize(("feed", "cause", "operations"), HEALED, ids=[it[0].name for it in HEALED])
def test_drift_is_healed_unattended(client, feed, cause, operations):
    incident = feed.incident(client)
    assert feed.reply == counts(quarantined=BATCH)
    story = timeline(client, incident["id"])
    assert [status for status, _ in story] == ["detected", "repairing", "verifying", "resolved"], story
    assert (incident["cause"], incident["fix"], incident["approval_id"]) == (cause, "patch", None)
    feed.assert_holds(feed.drifted)
    [patch] = feed.patches(client)
    assert (patch["status"], patch["passed"], patch["incident_id"]) == ("active", True, incident["id"])
    assert sorted(json.loads(patch["operations"]), key=lambda it: it["op"]) == operations
    assert_goes_on(feed)
    assert len(feed.incidents(client)) == 1


def test_a_change_of_unit_or_a_doubt_waits_for_a_person(client, judged):
    for feed, cause, has_doubts in ASKED:
        incident, [patch] = assert_held(client, feed, "awaiting_approval"), feed.patches(client)
        assert (incident["cause"], patch["status"], bool(patch["doubts"])) == (cause, "draft", has_doubts), patch
        client.rows(f"CALL system.approve({incident['approval_id']})")
    for feed, _, _ in ASKED:
        feed.incident(client, "resolved")
        feed.assert_holds(feed.drifted)
        assert_goes_on(feed)


def test_a_shift_in_small_requests_is_held_after_the_first_few(feeds, client):
    feed = feeds["trickled"]
    batches = [feed.drifting(4) for _ in range(12)]
    replies = [feed.post(batch) for batch in batches]
    missed = replies.count(counts(accepted=4))
    assert (missed <= 2, replies[missed:]) == (True, [counts(quarantined=4)] * (12 - missed))
    assert feed.incident(client, "awaiting_approval")["cause"] == "unit_changed"
    assert feed.held() == sorted(raw(record) for batch in batches[missed:] for record in batch.sent)


def test_an_ambiguous_rename_is_never_applied_unattended(feeds, client, judged):
    feed = feeds["ambiguous"]
    incident = assert_held(client, feed, "awaiting_approval")
    reason = client.value(f"SELECT reason FROM icepilot.approvals WHERE id = {incident['approval_id']}")
    assert (incident["cause"], "payer_id" in reason, "payee_id" in reason) == ("field_renamed", True, True), reason
    more = feed.drifting()
    assert feed.post(more) == counts(quarantined=BATCH)
    client.rows(f"CALL system.deny({incident['approval_id']})")
    feed.incident(client, "escalated")
    feed.assert_holds(held=[feed.drifted, more])
    assert len(feed.incidents(client)) == 1


def test_a_field_that_is_gone_is_escalated_until_the_contract_does_without_it(feeds, server, client, folder):
    feed = feeds["gone"]
    incident = assert_held(client, feed, "escalated")
    assert (incident["cause"], incident["fix"], feed.patches(client)) == ("field_gone", None, [])
    assert "currency" in incident["summary"]
    write_contracts(folder, contract_with("gone", [it for it in REQUIRED if it != "currency"]) | {"version": "2.0.0"})
    Api(server).post("/config/reload")
    feed.incident(client, "resolved")
    feed.drifted.rows = feed.drifted.sent
    feed.assert_holds(feed.drifted)


def test_a_few_records_that_lack_a_field_are_held_without_an_incident(feeds, client, judged):
    feed = feeds["hardly_gone"]
    feed.assert_holds(held=[feed.drifted])
    assert feed.incidents(client) == []


def test_a_patch_that_fails_its_shadow_test_is_escalated(feeds, client):
    feed = feeds["unrepairable"]
    assert assert_held(client, feed, "escalated")["fix"] is None
    assert [(it["status"], it["passed"]) for it in feed.patches(client)] == [("failed", False)]


@pytest.mark.parametrize("feed", HARMLESS, ids=lambda feed: feed.name)
def test_harmless_variation_is_left_alone(client, judged, feed):
    assert feed.reply == counts(accepted=BATCH)
    feed.assert_holds(feed.drifted)
    assert (feed.incidents(client), feed.patches(client)) == ([], [])


@pytest.mark.parametrize(
    ("name", "status"),
    [
        *((f"policy_{level}", status) for level, status in LEVELS.items()),
        *((name, "suggested") for name in ("no_policy", "no_healing", "lowest_level")),
    ],
)
def test_the_lowest_level_counts(feeds, client, judged, name, status):
    feed = feeds[name]
    assert assert_held(client, feed, status)["cause"] == "field_renamed"


def test_a_suggested_patch_is_promoted_by_a_person(feeds, client):
    feed = feeds["lowest_level"]
    client.rows(f"CALL system.apply_fix({feed.incident(client, 'suggested')['id']})")
    feed.incident(client, "resolved")
    feed.assert_holds(feed.drifted)


def test_a_contract_may_leave_a_change_of_unit_to_the_server(feeds, client):
    feed = feeds["trusting"]
    incident = feed.incident(client)
    assert (incident["cause"], incident["status"], incident["approval_id"]) == ("unit_changed", "resolved", None)
    feed.assert_holds(feed.drifted)


def why_it_waits(client, feed):
    incident = assert_held(client, feed, "awaiting_approval")
    return timeline(client, incident["id"])[-1][1]


def test_a_sensitive_table_asks_whatever_the_level(feeds, client):
    feed = feeds["sensitive"]
    assert "holds sensitive data" in why_it_waits(client, feed)
    feed.approve(client)
    feed.assert_holds(feed.drifted)


def test_a_wide_blast_radius_asks_whatever_the_level(tmp_path):
    lake, feed = Lake(tmp_path), Feed(invoice_contract("popular"), RENAMED)
    config = policy(feed.table, "autonomous") + "max_blast_radius = 1\n"
    with serve_gate(tmp_path, lake, feed.contract, config=config) as gate, gate.server.client() as client:
        assert gate.post(feed.name, []) == counts()
        for name in ("totals", "customers"):
            client.rows(f"CREATE VIEW billing.{name} AS SELECT * FROM {feed.table}")
        assert "its blast radius is 2, over the limit of 1" in why_it_waits(client, feed.start(gate, lake))
        feed.approve(client)
    feed.assert_holds(feed.drifted)


def test_an_open_breaker_asks_whatever_the_level(tmp_path):
    lake, config = Lake(tmp_path), "[incidents]\nbreaker_tables = 2\n"
    first, second = (Feed(invoice_contract(name), RENAMED) for name in ("first", "second"))
    with (
        serve_gate(tmp_path, lake, first.contract, second.contract, autonomy="autonomous", config=config) as gate,
        gate.server.client() as client,
    ):
        assert first.start(gate, lake).incident(client)["status"] == "resolved"
        assert "the circuit breaker is open" in why_it_waits(client, second.start(gate, lake))
        second.approve(client)
    second.assert_holds(second.drifted)


def test_a_contract_has_at_most_five_open_drifts_of_few_records(feeds, client, judged):
    feed, last = feeds["varied"], feeds["last"]
    wait_for("five incidents", lambda: len(feed.incidents(client)) >= 5)
    last.post(last.batch(AS_TEXT))
    wait_for("a later repair", lambda: [it["status"] for it in last.incidents(client)] == ["resolved"] * 2)
    feed.assert_holds(held=[feed.drifted])
    assert [it["cause"] for it in feed.incidents(client)] == ["field_added"] * 5


def test_too_many_bad_records_are_escalated_until_they_are_discarded(feeds, client):
    feed = feeds["too_many_bad"]
    incident = feed.incident(client, kind="quarantine")
    assert (incident["cause"], incident["status"], incident["fix"]) == ("bad_records", "escalated", None)
    feed.assert_holds(held=[feed.drifted])
    client.rows(f"DELETE FROM {feed.table}_quarantine")
    feed.incident(client, "resolved", kind="quarantine")
    feed.assert_holds()
    assert len(feed.incidents(client)) == 1


def test_bad_records_within_the_service_level_are_no_incident(feeds, client, judged):
    feed = feeds["few_enough_bad"]
    feed.assert_holds(held=[feed.drifted])
    assert feed.incidents(client) == []


def test_a_contract_sets_its_tables_freshness_unless_a_policy_does(feeds, client, judged):
    assert feeds["late_alone"].incident(client, kind="freshness")["status"] == "escalated"
    assert feeds["late_excused"].incidents(client, ["freshness"]) == []
