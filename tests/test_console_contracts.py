"""Contracts in the console: the quarantine, patches with their shadow tests, and the way to and from incidents."""

import json
import re

import pyarrow as pa
import pytest
from playwright.sync_api import expect

from .harness.api import Api
from .harness.browser import ANA, PHONE, ROOT, console_fixtures, visit
from .harness.gate import Gate, counts, gate_config, invoice_contract, invoices, simple_contract
from .harness.lake import Lake
from .harness.server import serve
from .harness.wait import wait_for

CONFIG = """
[groups.analysts.guards]
mask_tags = { pii = "hash" }

[users]
root = { password = "root-secret", admin = true }
ana = { password = "ana-secret", group = "analysts" }
"""
MARKUP = "<img src=x onerror=alert(1)>"
CHECKS = ["Contract", "Invariants", "Rows", "Nulls", "Distributions", "Old records"]
HISTORY, DRIFTED = 200, 30

browser, console = console_fixtures()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder, lake = tmp_path_factory.mktemp("console"), Lake(tmp_path_factory.mktemp("lake"))
    lake.write("gate.clash", pa.table({"id": ["one"]}))
    contracts = [
        *map(invoice_contract, ("renamed", "ambiguous")),
        *(simple_contract(name, {"size": {"type": "integer"}}) for name in ("held", "quiet", "clash")),
    ]
    with serve(folder, gate_config(folder, lake, *contracts, autonomy="autonomous", config=CONFIG)) as server:
        gate = Gate(server, ROOT)
        for contract, names in [("renamed", ["client_id"]), ("ambiguous", ["client_id", "customer_ref"])]:
            assert gate.post(contract, invoices(HISTORY)) == counts(HISTORY)
            assert gate.post(contract, with_customer_as(names)) == counts(quarantined=DRIFTED)
        marked = f"{MARKUP}\N{RIGHT-TO-LEFT OVERRIDE}\0".encode() + b"\xff"
        bad = [{"id": 1}, {"id": 1, "size": 2}, {"id": 1, "size": 3}, marked, "long " * 1000]
        assert gate.post("held", bad) == counts(1, quarantined=4)
        yield server


def with_customer_as(names):
    records = invoices(DRIFTED, start=HISTORY)
    for record in records:
        record |= dict.fromkeys(names, record.pop("customer_id"))
    return records


def incident_of(server, contract, status):
    def probe():
        incidents = Api(server, ROOT).items("/incidents", all="true")
        wanted = ("drift", f"lake.billing.{contract}", status)
        return next((it for it in incidents if (it["kind"], it["subject"], it["status"]) == wanted), None)

    return wait_for(f"the drift of {contract} to be {status}", probe)


def test_the_list_counts_what_is_held_and_a_problem_is_explained(console, server):
    console.open("contracts")
    console.refresh_until(console.row("Contracts", "clash").get_by_text("Failing"))
    cells = ["held", "OK", "1.0.0", "lake.gate.held", "id", "\N{EN DASH}", "4", "0"]
    expect(console.row("Contracts", "lake.gate.held").get_by_role("cell")).to_have_text(cells)
    expect(console.page.get_by_role("navigation").get_by_role("link", name="Contracts")).to_contain_text("1 failing")
    console.main.get_by_role("link", name="clash", exact=True).click()
    expect(console.main).to_contain_text(Api(server, ROOT).get("/contracts/clash")["contract"]["problem"])
    expect(console.card("Contract")).to_contain_text("table: lake.gate.clash")


def test_a_quiet_contract_and_a_missing_one_say_so(console):
    console.open("contracts/quiet?patch=999")
    expect(console.page.get_by_text("This contract has no patch 999")).to_be_visible()
    expect(console.card("Quarantine")).to_contain_text("/ingest/quiet")
    expect(console.card("Patches")).to_contain_text("There are no patches")
    console.expected_failures.add(404)
    console.open("contracts/nowhere")
    expect(console.main.get_by_role("alert")).to_contain_text("nowhere")


def test_the_quarantine_is_counted_by_reason_and_its_bytes_stay_text(console):
    console.open("contracts/held")
    expect(console.row("Reasons", "Conflict").get_by_role("cell").nth(2)).to_have_text("2")
    expect(console.row("Latest records", "http:root")).to_have_count(4)
    console.row("Latest records", MARKUP).get_by_role("button").click()
    expect(console.dialog.locator("pre")).to_have_text(f"{MARKUP}⟨U+202E⟩⟨U+0000⟩\N{REPLACEMENT CHARACTER}")
    expect(console.page.locator("main img, dialog img")).to_have_count(0)
    console.confirm("Close")
    console.row("Latest records", "long long").get_by_role("button").click()
    expect(console.dialog).to_contain_text("its first 4 KiB")


def test_records_that_cannot_be_read_cost_only_their_card_and_are_not_polled(console):
    console.expected_failures.add("ERR_FAILED")
    route = "**/contracts/held/quarantine?*"
    console.page.route(route, lambda it: it.abort())
    console.open("contracts/held")
    expect(console.card("Latest records").get_by_role("alert")).to_contain_text("icepilot did not answer")
    expect(console.row("Reasons", "Conflict")).to_be_visible()
    console.page.unroute(route)
    asked = []
    console.page.on("request", lambda request: asked.append(request.url))
    console.press("Try again")
    expect(console.row("Latest records", "http:root")).to_have_count(4)
    for _ in range(2):
        with console.page.expect_response("**/contracts/held"):
            console.refresh()
    assert sum("/quarantine" in url for url in asked) == 1


def test_raw_bytes_are_hidden_from_a_group_with_masks(browser, server):
    with visit(browser, server, ANA) as console:
        console.open("contracts/held")
        expect(console.card("Latest records").get_by_role("button")).to_have_text(["Hidden"] * 4)
        console.row("Latest records", "Malformed").first.get_by_role("button").click()
        expect(console.dialog).to_contain_text("with no mask or filter")
        expect(console.row("Reasons", "Malformed")).to_contain_text("Hidden")
        expect(console.page.locator("body")).not_to_contain_text(re.compile("onerror|http:root|can't be read"))


def test_a_patch_is_found_from_its_incident_and_undone(console, server):
    incident = incident_of(server, "renamed", "resolved")
    title = f"Patch {incident['patch_id']}"
    console.open(f"incidents/{incident['id']}")
    console.press("Undo the fix…")
    expect(console.dialog).to_contain_text("returns to the quarantine")
    console.confirm("Cancel")
    console.main.get_by_role("link", name=title).click()
    patch = console.card(title)
    expect(patch).to_be_focused()
    expect(patch).to_contain_text(re.compile("Active.*Undo window ends"))
    assert json.loads(patch.locator("pre").inner_text()) == {"op": "move", "from": "client_id", "to": "customer_id"}
    expect(patch.locator("tbody tr")).to_contain_text([f"{name}Passed" for name in CHECKS])

    count = "SELECT count(*) FROM billing.renamed"
    with server.client(login=ROOT) as client:
        console.press("Undo…", patch)
        console.dialog.get_by_label("Comment").fill("not the customer")
        assert client.value(count) == HISTORY + DRIFTED
        console.confirm("Undo the patch")
        incident_of(server, "renamed", "escalated")
        assert client.value(count) == HISTORY
    console.refresh_until(patch.get_by_text("Undone", exact=True))
    expect(patch.get_by_role("button")).to_have_count(0)
    expect(console.row("Reasons", "Drift").get_by_role("cell").nth(2)).to_have_text(str(DRIFTED))
    patch.get_by_role("link", name=f"Incident {incident['id']}").click()
    expect(console.card("Timeline")).to_contain_text("not the customer")
    expect(console.main.get_by_role("button")).to_have_text(["Dismiss…"])
    console.main.get_by_role("link", name="renamed", exact=True).click()
    expect(patch).to_be_visible()


def test_doubts_and_a_failed_proposal_are_shown_and_fit_a_phone(console, server):
    incident = incident_of(server, "ambiguous", "awaiting_approval")
    wrong = json.dumps([{"op": "move", "from": "client_id", "to": "note"}])
    with server.client(login=ROOT) as client:
        proposed = client.rows(f"CALL system.propose_patch({incident['id']}, '{wrong}', 'a guess')")[0][0]
    console.page.set_viewport_size(PHONE)
    console.open(f"contracts/ambiguous?patch={incident['patch_id']}")
    draft = console.card(f"Patch {incident['patch_id']}")
    expect(draft.get_by_role("heading", level=2)).to_be_in_viewport()
    expect(draft.get_by_role("listitem").first).to_contain_text("customer_ref")
    expect(console.card(f"Patch {proposed}")).to_contain_text("Proposed byroot")
    expect(console.row(f"Shadow test of patch {proposed}", "Failed").first).to_contain_text("Contract")
    expect(console.main.get_by_role("button", name="Undo…")).to_have_count(0)
    assert console.flaws() == []
    console.card("Open incidents").get_by_role("link", name=f"Incident {incident['id']}").click()
    expect(console.main.get_by_role("button")).to_have_text(["Apply the fix…", "Dismiss…"])
    assert console.flaws() == []
