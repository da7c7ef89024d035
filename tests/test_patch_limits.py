"""What a patch must never touch, and what must never be patched unasked."""

import random

import pytest

from .drifting import BATCH, HUNDREDFOLD, RENAMED, Feed, adding, both, changing, policy, same, start_together
from .harness.gate import Gate, counts, invoice_contract, serve_gate
from .harness.lake import Lake
from .harness.process import run
from .harness.wait import wait_for

CONFIG = "[incidents]\nbreaker_tables = 1000\n" + policy("lake.billing.*", "autonomous")
DOUBTED = {
    "due": changing("issued_at", to="due_at"),
    "refund": changing("amount_cents", to="refund_cents"),
    "yen": changing("amount_cents", lambda cents: f"¥{cents / 100:,.2f}"),
}


def skewed(record):
    return record | {"amount_cents": 1 + int(10 ** random.Random(record["invoice_id"]).gauss(4, 0.7))}


def feed(name, drift, **options):
    return Feed(invoice_contract(name), drift, **options)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("limits")


@pytest.fixture(scope="module")
def feeds(folder):
    with_channel = adding(channel="web")
    feeds = [
        *(feed(name, drift) for name, drift in DOUBTED.items()),
        *(feed(name, HUNDREDFOLD) for name in ("unfit", "between", "two_senders")),
        *(feed(name, RENAMED) for name in ("corrected", "strays")),
        feed("ordered", same, usual=skewed),
        feed("redone", both(RENAMED, with_channel), healed=with_channel),
        feed("dollars", changing("amount_cents", lambda cents: f"${cents / 100:,.2f}")),
    ]
    lake = Lake(folder)
    with serve_gate(folder, lake, *(it.contract for it in feeds), config=CONFIG) as gate:
        yield start_together(Gate(gate.server), lake, feeds)


@pytest.fixture(scope="module")
def server(feeds):
    return feeds["due"].gate.server


def undo(client, feed):
    client.rows(f"CALL system.undo_fix({feed.incident(client, 'resolved')['id']})")
    feed.incident(client, "escalated")


def settled(client, feed, count):
    """The statuses of its drifts, once it has so many and none is under way."""

    def statuses():
        found = [it["status"] for it in feed.incidents(client, ["drift"])]
        return len(found) >= count and not {"detected", "repairing", "verifying"} & set(found) and found

    return wait_for(f"{count} drifts", statuses)


@pytest.mark.parametrize("name", DOUBTED)
def test_a_likeness_of_form_alone_asks_a_person(feeds, client, name):
    assert feeds[name].incident(client)["status"] == "awaiting_approval"
    feeds[name].assert_holds(held=[feeds[name].drifted])


def test_a_shifted_value_that_fails_once_scaled_is_never_replayed_as_it_came(feeds, client):
    feed = feeds["unfit"]
    odd = feed.batch(adding(amount_cents=12_345_678), count=1)
    more = feed.drifting()
    feed.approve(client)
    assert feed.post(odd, more) == counts(accepted=BATCH, quarantined=1)
    # Another patch has every record tried again.
    renamed = feed.batch(RENAMED)
    feed.post(renamed)
    assert settled(client, feed, 2) == ["resolved"] * 2
    feed.assert_holds(feed.drifted, more, renamed, held=[odd])


def test_a_usual_value_between_shifted_ones_is_not_scaled(feeds, client):
    feed = feeds["between"]
    feed.approve(client)
    shifted, singles = feed.drifting(), [feed.batch(count=1) for _ in range(5)]
    assert feed.post(shifted) == counts(accepted=BATCH)
    let_in = [single for single in singles if feed.post(single) == counts(accepted=1)]
    feed.assert_holds(feed.drifted, shifted, *let_in, held=[it for it in singles if it not in let_in])


def test_an_amount_without_a_sign_is_not_taken_for_dollars(feeds, client):
    feed = feeds["dollars"]
    feed.incident(client, "resolved")
    bare = feed.batch(adding(amount_cents="145,000"), count=1)
    assert feed.post(bare) == counts(quarantined=1)
    assert settled(client, feed, 2)[1] in ("awaiting_approval", "escalated")
    feed.assert_holds(feed.drifted, held=[bare])


def test_an_undo_leaves_a_row_that_was_changed_since(feeds, client):
    feed = feeds["corrected"]
    feed.incident(client, "resolved")
    first = feed.drifted.rows[0]
    client.rows(f"UPDATE {feed.table} SET note = 'checked' WHERE invoice_id = '{first['invoice_id']}'")
    undo(client, feed)
    assert [row for row in feed.rows() if row["invoice_id"] >= first["invoice_id"]] == [first | {"note": "checked"}]
    assert len(feed.held()) == BATCH - 1


def test_no_part_of_an_undone_patch_comes_back_unasked(feeds, client):
    feed = feeds["redone"]
    feed.incident(client, "resolved")
    only_renamed = feed.batch(RENAMED)
    assert feed.post(only_renamed) == counts(accepted=BATCH)
    undo(client, feed)
    assert settled(client, feed, 2) == ["escalated", "awaiting_approval"]
    feed.assert_holds(held=[feed.drifted, only_renamed])


def test_stray_records_keep_no_real_drift_from_its_repair(feeds, client):
    feed = feeds["strays"]
    feed.incident(client, "resolved")
    strays = [feed.batch(adding(currency="XXX", **{f"junk_{number}": 1}), count=1) for number in range(5)]
    feed.post(*strays)
    assert settled(client, feed, 6) == ["resolved"] + ["escalated"] * 5
    real = feed.batch(changing("amount_cents", str))
    feed.post(real)
    assert settled(client, feed, 7)[-1] == "resolved"
    feed.assert_holds(feed.drifted, real, held=strays)


def test_an_undo_marks_as_shifted_only_the_records_that_were(feeds, client, folder):
    feed = feeds["two_senders"]
    feed.approve(client)
    shifted = feed.batch(both(HUNDREDFOLD, adding(channel="web")), adding(channel="web"))
    feed.post(shifted)
    assert settled(client, feed, 2) == ["resolved"] * 2
    plain = feed.batch(adding(channel="web"))
    assert feed.post(plain) == counts(accepted=BATCH)
    result = run(folder, "contract", "undo", str(feed.patches(client)[1]["id"]))
    assert result.returncode == 0, result.stderr
    wait_for("the rows to return", lambda: len(feed.held()) == 2 * BATCH)
    marked = client.value(f"SELECT count(*) FROM {feed.table}_quarantine WHERE drift LIKE '%amount_cents%'")
    assert marked == BATCH
    feed.assert_holds(feed.drifted, held=[shifted, plain])


def test_a_large_request_in_the_order_of_its_amounts_is_no_shift(feeds):
    feed = feeds["ordered"]
    assert feed.post(feed.batch(count=2000)) == counts(accepted=2000)
    batch = feed.batch(count=100_000)
    batch.sent.sort(key=lambda record: record["amount_cents"])
    assert feed.post(batch) == counts(accepted=100_000)
