"""Statements in the console: the editor, the log, cancels, approvals, and the records that they leave."""

import random
import re

import psycopg
import pyarrow as pa
import pytest
from playwright.sync_api import expect

from .harness.browser import ANA, ROOT, console_fixtures, visit
from .harness.lake import Lake
from .harness.pending import ENDLESS, Pending
from .harness.pipeline import Pipeline
from .harness.server import Login, serve
from .harness.wait import wait_for

CONFIG = """
[groups.agents.guards]
approval = [{ on = ["delete"] }]

[users]
root = { password = "root-secret", admin = true }
ana = { password = "ana-secret" }
bot = { password = "bot-secret", group = "agents" }

[[policies]]
tables = "lake.loads.*"
check_every = "300ms"
"""
BOT = Login("bot", "bot-secret")

browser, console = console_fixtures()


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    lake = Lake(tmp_path_factory.mktemp("lake"))
    lake.write("demo.nums", pa.table({"n": range(500)}))
    lake.write("demo.notes", pa.table({"id": range(5)}))
    return lake


@pytest.fixture(scope="module")
def server(lake, tmp_path_factory):
    with serve(tmp_path_factory.mktemp("console"), lake.config() + CONFIG) as server:
        yield server


def running(console):
    return console.page.request.get(f"{console.origin}/api/v1/queries/running").json()["queries"]


def test_the_editor_pages_explains_and_reports_errors(console, server):
    console.open("sql")
    result = console.run("SELECT n FROM demo.nums ORDER BY n")
    expect(result).to_contain_text("Rows 1 to 100 of 500")
    console.press("Next")
    expect(result.get_by_role("cell").first).to_have_text("100")
    assert len(console.export()) == 501

    console.press("Explain")
    expect(result.get_by_role("listitem").filter(has_text="Chosen")).to_contain_text(re.compile("datafusion|duckdb"))
    console.expected_failures.add(400)
    for prefix in ("EXPLAIN ANALYZE", "/* hidden */ ANALYZE", "SELECT 1;"):
        console.page.get_by_label("SQL", exact=True).fill(f"{prefix} DELETE FROM demo.nums")
        console.press("Explain")
        console.settle()
    with server.client(login=ROOT) as client:
        assert client.value("SELECT count(*) FROM demo.nums") == 500

    expect(console.run("SELECT 1 / 0").get_by_role("alert")).to_contain_text("SQLSTATE 22012")
    expect(console.run("INSERT INTO demo.notes VALUES (9)")).to_contain_text("1 row changed")
    console.page.reload()
    expect(console.page.get_by_label("SQL", exact=True)).to_have_value("INSERT INTO demo.notes VALUES (9)")
    console.press("History…")
    console.confirm("SELECT 1 / 0")
    expect(console.page.get_by_label("SQL", exact=True)).to_have_value("SELECT 1 / 0")


def test_csv_keeps_text_as_text_and_numbers_as_numbers(console):
    cases = [
        ("'=1+1'", "'=1+1"),
        ("'+1'", "'+1"),
        ("'-12'", "'-12"),
        ("'@SUM(A1)'", "'@SUM(A1)"),
        ("'  =1'", "'  =1"),
        ("chr(9) || 'x'", "'\tx"),
        ("'a,\"b\"' || chr(10) || '=c'", 'a,"b"\n=c'),
        ("'Zoë'", "Zoë"),
        ("'007'", "007"),
        ("-12", -12),
        ("-1.50::numeric(5, 2)", -1.5),
        ("-2.5::float8", -2.5),
        ("-9007199254740994::bigint", -9007199254740994),
        ("'-Infinity'::float8", "'-Infinity"),
        ("NULL::text", ""),
    ]
    console.open("sql")
    console.run("SELECT " + ", ".join(f'{sql} AS "=c{at}"' for at, (sql, _) in enumerate(cases)))
    assert console.export() == [[f"'=c{at}" for at in range(len(cases))], [cell for _, cell in cases]]


def test_cancel_in_the_editor_stops_the_query_on_the_server(console):
    console.open("sql")
    result = console.run(ENDLESS)
    wait_for("the query to run", lambda: running(console))
    console.press("Cancel")
    expect(result).to_contain_text("The statement was cancelled")
    wait_for("the query to stop", lambda: not running(console))
    expect(console.run("SELECT 1")).to_contain_text("1 row in")


def test_an_admin_cancels_the_query_of_another(console, server):
    with server.client(login=ANA) as client:
        pending = Pending(client, ENDLESS)
        wait_for("the query to run", lambda: running(console))
        console.open("queries?user=ana")
        console.press("Cancel…", console.row("Running queries", "ana"))
        console.confirm("Stop the query")
        assert pending.outcome() == "57014"
    console.refresh_until(console.row("Past queries", "Cancelled"))


def test_the_log_filters_pages_and_explains_routing(console, server):
    with server.client(login=ANA) as client:
        client.rows("SELECT max(n) AS paged FROM demo.nums")
        for number in range(51):
            client.rows(f"SELECT {number} AS paged")
        logged = "SELECT count(*) FROM icepilot.queries WHERE sql LIKE '%AS ' || 'paged%'"
        wait_for("them to be logged", lambda: client.value(logged) == 52)
    console.open("queries")
    console.page.get_by_label("Search").fill("AS paged")
    expect(console.page).to_have_url(re.compile(r"search=AS\+paged"))
    expect(console.row("Past queries", "paged")).to_have_count(50)
    console.press("Older")
    expect(console.row("Past queries", "paged")).to_have_count(2)
    console.row("Past queries", "max(n)").get_by_role("button").click()
    engines = console.dialog.get_by_role("list", name="Routing")
    expect(engines).to_contain_text("datafusion")
    expect(engines).to_contain_text("duckdb")
    expect(engines.locator(".badge")).to_have_text(["Chosen", "Passed over"])
    console.confirm("Close")
    console.page.get_by_label("Status").select_option("rejected")
    console.press("Clear filters")
    expect(console.card("History")).to_contain_text("Page 1")


def test_a_refresh_leaves_the_focus_and_the_typing_alone(console, server):
    with server.client(login=ANA) as client:
        client.rows("SELECT 'fresh 1'")
        console.open("queries")
        search = console.page.get_by_label("Search")
        search.press_sequentially("fresh")
        first = console.row("Past queries", "fresh 1").get_by_role("button")
        expect(console.page).to_have_url(re.compile("search=fresh"))
        console.settle()
        first.focus()
        client.rows("SELECT 'fresh 2'")
        expect(console.row("Past queries", "fresh 2")).to_be_visible()
    expect(first).to_be_focused()
    expect(search).to_have_value("fresh")


def test_an_approval_lets_the_waiting_statement_run_and_a_denial_fails_it(console, server):
    with server.client(login=BOT) as client, server.client(login=ROOT) as admin:
        is_asked = "SELECT max(id) FROM icepilot.approvals WHERE status = 'pending'"
        pending = Pending(client, "DELETE FROM demo.notes WHERE id = 2")
        number = wait_for("the request", lambda: admin.value(is_asked))
        console.open("approvals")
        expect(console.page.get_by_role("link", name="Approvals 1 pending")).to_be_visible()
        expect(console.card(f"Approval {number}")).to_contain_text("DELETE FROM demo.notes WHERE id = 2")
        console.press("Approve…")
        console.dialog.get_by_label("Comment").fill("agreed")
        assert not pending.has_ended()
        console.confirm("Approve")
        wait_for("the row to go", lambda: not admin.value("SELECT count(*) FROM demo.notes WHERE id = 2"))
        expect(console.row("Earlier requests", "agreed")).to_contain_text("root")
        expect(console.page.get_by_role("link", name="Approvals", exact=True)).to_be_visible()

        with server.client(login=BOT) as other:
            denied = Pending(other, "DELETE FROM demo.notes WHERE id = 3")
            console.refresh_until(console.card(f"Approval {number + 1}"))
            console.press("Deny…")
            console.confirm("Deny")
            assert denied.outcome() == "42501"


def test_the_editor_says_that_a_statement_waits_and_its_author_cannot_decide(browser, server):
    with visit(browser, server, BOT) as console:
        console.expected_failures.add(409)
        console.open("sql")
        console.run("DELETE FROM demo.notes WHERE id = 4").get_by_role("link", name="Approval").click()
        expect(console.main).to_contain_text("Someone else must decide")
        expect(console.main.get_by_role("button", name="Approve…")).to_have_count(0)


def test_an_incident_is_fixed_and_the_fix_undone(console, server, lake):
    pipeline = Pipeline(lake, "loads.orders", random.Random(1)).start()
    with server.client(login=ROOT) as client:
        client.rows("CREATE VIEW loads.revenue AS SELECT sum(amount) AS total FROM loads.orders")
    pipeline.load(nulls=1, is_bad=True)
    console.open("incidents")
    console.refresh_until(console.row("Incidents", "Suggested"))
    console.row("Incidents", "Suggested").get_by_role("link").click()
    expect(console.card("Blast radius")).to_contain_text("lake.loads.revenue")
    expect(console.main.get_by_role("button")).to_have_text(["Apply the fix…", "Dismiss…"])
    console.press("Apply the fix…")
    console.dialog.get_by_label("Comment").fill("a bad batch")
    console.confirm("Apply the fix")
    console.refresh_until(console.card("Timeline").filter(has_text=re.compile("a bad batch.*Resolved")))
    assert set(pipeline.ids()) == pipeline.good
    console.press("Undo the fix…")
    console.confirm("Undo the fix")
    console.refresh_until(console.card("Timeline").get_by_text("Dismissed", exact=True))
    assert set(pipeline.ids()) == pipeline.good | pipeline.bad


def test_an_incident_is_dismissed(console, lake):
    Pipeline(lake, "loads.meant", random.Random(2)).start().load(nulls=1)
    console.open("incidents")
    link = console.row("Incidents", "Suggested").get_by_role("link", name="loads.meant")
    console.refresh_until(link)
    link.click()
    console.press("Dismiss…")
    console.confirm("Dismiss")
    console.open("incidents?show=all")
    expect(console.row("Incidents", "loads.meant")).to_contain_text("Dismissed")


def test_the_audit_log_is_filtered_exported_and_verified(console, server):
    with pytest.raises(psycopg.OperationalError):
        server.postgres(Login("ana", "wrong"))
    console.open("audit?user=ana")
    console.page.get_by_label("Kind").select_option("login_failed")
    expect(console.row("Audit records", "ana")).to_contain_text(["Login failed"])
    header, *records = console.export()
    assert header[:4] == ["id", "at", "kind", "user_name"]
    assert [record[2:4] for record in records] == [["login_failed", "ana"]]

    console.press("Verify…")
    console.press("Verify", console.dialog)
    expect(console.dialog).to_contain_text("The chain is whole")
    checkpoint = console.dialog.get_by_label("A checkpoint to keep").input_value()
    console.dialog.get_by_label("Earlier checkpoints").fill(checkpoint[:-1] + ("1" if checkpoint[-1] == "0" else "0"))
    console.expected_failures.add(409)
    console.press("Verify", console.dialog)
    expect(console.dialog.get_by_role("alert")).to_contain_text("checkpoint")
    expect(console.dialog).not_to_contain_text("The chain is whole")


def test_a_key_is_shown_once_works_and_is_revoked(console, server):
    console.open("keys")
    console.press("Create a key…")
    console.dialog.get_by_role("combobox", name="User").select_option("ana")
    console.dialog.get_by_label("Label").fill("nightly report")
    console.press("Create", console.dialog)
    secret = console.dialog.get_by_label("Secret").input_value()
    console.confirm("Close")
    key = console.row("Keys", "nightly report")
    expect(key).to_contain_text("tables:read")
    assert secret not in console.page.content()
    with server.client(login=Login("ana", secret)) as client:
        assert client.value("SELECT count(*) FROM demo.nums") == 500
    key.get_by_role("button", name="Revoke").click()
    console.confirm("Revoke")
    expect(key).to_contain_text("Revoked")
    with pytest.raises(psycopg.OperationalError):
        server.postgres(Login("ana", secret))
