"""The console as a whole, in Chromium: logins, every page, the keyboard, and what it shows when there is nothing."""

import re
from urllib.parse import quote

import pyarrow as pa
import pytest
from playwright.sync_api import Error, expect

from .harness import events
from .harness.browser import ANA, PHONE, ROOT, console_fixtures, visit
from .harness.lake import Lake
from .harness.server import Login, serve
from .harness.wait import wait_for
from .upkeep import fragmented

CONFIG = """
[users]
root = { password = "root-secret", admin = true }
ana = { password = "ana-secret" }
"""
MARKUP = "<img src=x onerror=alert(1)>"
ODD_TABLE = f"{MARKUP} 50% #?"
PAGES = {
    "overview": "Overview",
    "tables": "Tables",
    "tables/lake.iot.events": "lake.iot.events",
    "contracts": "Contracts",
    "queries": "Queries",
    "sql": "SQL editor",
    "incidents": "Incidents",
    "approvals": "Approvals",
    "audit": "Audit log",
    "groups": "Groups",
    "groups/groups.default": "Group default",
    "groups/rules": "Rules",
    "groups/selectors": "Selectors",
    "groups/history": "Version history",
    "engines": "Engines",
    "keys": "API keys",
}

browser, console = console_fixtures()


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    lake = Lake(tmp_path_factory.mktemp("lake"))
    lake.write("iot.events", events.generate(6000), files=6)
    # PyIceberg can't write under a path with such a name.
    lake.write("odd.plain", pa.table({"id": [1], "note": [MARKUP]}))
    lake.catalog.rename_table("odd.plain", f"odd.{ODD_TABLE}")
    fragmented(lake, "iot.crumbs", files=8)
    return lake


@pytest.fixture(scope="module")
def server(lake, tmp_path_factory):
    with serve(tmp_path_factory.mktemp("console"), lake.config() + CONFIG) as server:
        with server.client(login=ROOT) as client:
            client.rows(events.QUERIES[0])
            wait_for("the query to be logged", lambda: client.value("SELECT count(*) FROM icepilot.queries"))
        yield server


def heading(console):
    return console.main.get_by_role("heading", level=1)


def test_a_login_leads_to_the_page_that_was_asked_for_and_a_logout_kills_its_cookie(browser, server):
    with visit(browser, server) as console:
        console.expected_failures.add(401)
        console.open("sql")
        console.log_in(Login("root", "wrong"))
        expect(console.main.get_by_role("alert")).to_be_visible()
        console.log_in(ROOT)
        expect(heading(console)).to_have_text("SQL editor")
        expect(console.run("SELECT 'private'")).to_contain_text("private")
        [cookie] = console.page.context.cookies()
        assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Strict")

        console.press("Log out", console.page.get_by_role("banner"))
        expect(heading(console)).to_have_text("Log in to icepilot")
        assert console.page.evaluate("sessionStorage.length + localStorage.length") == 0
        console.page.context.add_cookies([cookie])
        assert console.page.request.get(f"{console.origin}/api/v1/tables").status == 401


def test_the_cookie_alone_changes_nothing(console):
    api = f"{console.origin}/api/v1"
    token = console.page.request.get(f"{api}/session").json()["csrf_token"]
    for headers, status in [({}, 403), ({"X-CSRF-Token": "stale"}, 403), ({"X-CSRF-Token": token}, 200)]:
        assert console.page.request.post(f"{api}/sql", data={"sql": "SELECT 1"}, headers=headers).status == status


def test_a_tab_goes_on_after_a_login_in_another(console):
    console.expected_failures.add(403)
    console.open("sql")
    assert console.page.request.post(f"{console.origin}/api/v1/session", data=vars(ROOT)).ok
    expect(console.run("SELECT 1")).to_contain_text("1 row in")


def test_a_login_that_ends_keeps_what_was_typed(console):
    console.expected_failures.add(401)
    console.open("groups/groups.default")
    console.page.get_by_label("Queries at once").fill("7")
    console.page.context.clear_cookies()
    console.refresh()
    expect(console.main).to_contain_text("Your login has ended")
    console.log_in(ROOT)
    expect(heading(console)).to_be_focused()
    expect(console.page.get_by_label("Queries at once")).to_have_value("7")
    console.press("Replay and save…")
    expect(console.dialog).to_contain_text("Recent queries, replayed")


def test_every_page_loads_has_names_for_its_controls_and_fits_a_phone(console):
    policy = console.page.request.get(console.origin).headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy
    console.page.set_viewport_size(PHONE)
    for route, title in PAGES.items():
        console.open(route)
        expect(heading(console)).to_have_text(title)
        assert console.page.title() == f"{title} · icepilot"
        assert console.flaws() == [], route
    console.press("Menu", console.page.get_by_role("banner"))
    console.page.get_by_role("link", name="SQL editor").click()
    expect(heading(console)).to_have_text("SQL editor")


def test_the_overview_charts_the_traffic_and_follows_the_color_scheme(console):
    console.open()
    expect(console.page.get_by_role("img", name="Queries over time").locator(".bar").first).to_be_attached()
    expect(console.card("Traffic by engine").get_by_role("list")).to_contain_text(re.compile("datafusion|duckdb"))
    expect(console.row("Health", "lake.iot.events")).to_contain_text("Warning")
    console.page.get_by_label("7 days").check()
    console.settle()
    assert console.page.url.endswith("#/overview?minutes=10080")
    background = "getComputedStyle(document.body).backgroundColor"
    light = console.page.evaluate(background)
    console.page.emulate_media(color_scheme="dark")
    assert console.page.evaluate(background) != light


def test_a_table_shows_its_dimensions_files_and_overlap(console):
    console.open("tables")
    console.page.get_by_label("Name").fill("EVENTS")
    expect(console.row("Tables", "lake.")).to_have_count(1)
    console.page.get_by_role("link", name="lake.iot.events").click()
    dimensions = ["Files", "Manifests", "Snapshots", "Deletes", "Partitions", "Sort drift"]
    expect(console.main.locator(".tile dt")).to_have_text(dimensions)
    expect(console.page.get_by_role("img", name="Data files by size").locator(".bar").first).to_be_visible()
    expect(console.page.get_by_role("img", name="Ranges of device").locator(".bar")).to_have_count(6)
    expect(console.row("Snapshots", "Append")).to_have_count(6)
    expect(console.card("Insights")).to_contain_text("CALL system.rewrite_data_files")


def test_maintenance_starts_only_after_a_dry_run(console, lake):
    console.open("tables/lake.iot.crumbs")
    console.press("Maintain…")
    start = console.dialog.get_by_role("button", name="Start")
    expect(start).to_be_disabled()
    console.press("Dry run", console.dialog)
    expect(console.row("Plan", "Compact")).to_contain_text("8")
    console.dialog.get_by_label("Compute statistics").uncheck()
    expect(start).to_be_disabled()
    console.press("Dry run", console.dialog)
    expect(start).to_be_enabled()
    assert len(lake.catalog.load_table("iot.crumbs").snapshots()) == 1
    console.confirm("Start")
    console.refresh_until(console.row("Operations", "Succeeded"))
    expect(console.row("Operations", "Succeeded")).to_contain_text("8 → 1")


def test_markup_in_names_sql_and_cells_stays_text(console):
    def check(shown):
        expect(shown).to_contain_text(MARKUP)
        expect(console.page.locator("main img, dialog img")).to_have_count(0)

    console.open("tables")
    check(console.main)
    console.page.get_by_role("link", name=ODD_TABLE).click()
    expect(console.row("Snapshots", "Append")).to_have_count(1)
    check(heading(console))
    console.press("Query")
    console.press("Run")
    check(console.row("Rows", "1"))
    check(console.run(f'SELECT 1 AS "{MARKUP}"').get_by_role("columnheader"))
    console.expected_failures.add(400)
    check(console.run(f'SELECT "{MARKUP}"').get_by_role("alert"))
    console.run(f"SELECT '{MARKUP} \N{RIGHT-TO-LEFT OVERRIDE}'")
    console.settle()
    console.open(f"queries?search={quote(MARKUP)}")
    console.refresh_until(console.row("Past queries", "⟨U+202E⟩"))
    console.row("Past queries", "⟨U+202E⟩").get_by_role("button").click()
    check(console.dialog)


def test_the_policy_stops_markup_and_the_harness_notices(console):
    console.open("sql")
    with pytest.raises(Error, match="TrustedHTML"):
        console.page.evaluate("document.body.innerHTML = '<b>bold</b>'")
    wait_for("the violation", lambda: console.page.title() and any("violated" in it for it in console.problems))
    console.problems.clear()


def test_it_works_from_the_keyboard(console):
    console.open("engines")
    keys = console.page.keyboard
    keys.press("Tab")
    expect(console.page.get_by_role("link", name="Skip to content")).to_be_in_viewport()
    keys.press("Enter")
    expect(heading(console)).to_be_focused()

    console.page.get_by_role("link", name="Queries", exact=True).focus()
    keys.press("Tab")
    assert console.page.evaluate("getComputedStyle(document.activeElement).outlineStyle") == "solid"
    keys.press("Enter")
    expect(heading(console)).to_have_text("SQL editor")
    expect(heading(console)).to_be_focused()
    expect(console.page.get_by_role("link", name="SQL editor")).to_have_attribute("aria-current", "page")
    keys.press("Tab")
    keys.type("SELECT 6 * 7")
    keys.press("Control+Enter")
    expect(console.row("Rows", "42").last).to_be_visible()

    console.open("keys")
    keys.press("Tab")
    keys.press("Enter")
    expect(console.dialog.locator(":focus")).to_have_count(1)
    keys.press("Escape")
    expect(console.dialog).to_have_count(0)
    expect(console.page.get_by_role("button", name="Create a key…")).to_be_focused()


def test_admin_pages_are_hidden_from_others_and_explained(browser, server):
    with visit(browser, server, ANA) as console:
        console.open()
        expect(heading(console)).to_have_text("Tables")
        links = console.page.get_by_role("navigation").get_by_role("link")
        titles = ["Tables", "Contracts", "Queries", "SQL editor", "Incidents", "Approvals", "Audit", "Engines"]
        expect(links).to_contain_text(titles)
        expect(links).to_have_count(len(titles))
        for route in ("overview", "groups/rules", "keys"):
            console.open(route)
            expect(console.main).to_contain_text("This page is for admins")
        for route in ("queries", "approvals", "audit", "engines"):
            console.open(route)
            assert "root" not in console.main.inner_text()


def test_a_new_server_needs_no_login_and_says_what_to_do(browser, tmp_path):
    with serve(tmp_path) as server, visit(browser, server) as console:
        for route, advice in [
            ("", "No queries in this time"),
            ("tables", "icepilot import"),
            ("contracts", "icepilot contract infer"),
            ("queries", "No queries yet"),
            ("incidents", "No incident is open"),
            ("approvals", "Nothing waits for a decision"),
            ("groups/history", "The file alone is in force"),
            ("keys", "add one under [users]"),
            ("nowhere", "There is no such page"),
            ("groups/groups.nowhere", "There is no such section"),
        ]:
            console.open(route)
            expect(console.main).to_contain_text(advice)
        expect(console.page.get_by_role("banner")).to_contain_text("Open access")
        console.open("sql")
        expect(console.run("SELECT 1")).to_contain_text("1 row in")


def test_errors_say_what_to_do_and_a_failed_refresh_keeps_the_page(console):
    console.expected_failures |= {404, "ERR_FAILED"}
    console.open("tables/lake.iot.nothing")
    expect(console.main.get_by_role("alert")).to_contain_text('"iot.nothing" does not exist')

    console.page.route("**/api/v1/engines", lambda route: route.abort())
    console.open("engines")
    expect(console.main.get_by_role("alert")).to_contain_text("icepilot did not answer")
    with console.page.expect_response("**/api/v1/engines"):
        console.page.get_by_role("button", name="Try again").focus()
        console.page.unroute("**/api/v1/engines")
        console.page.keyboard.press("Enter")
    expect(console.row("Engines", "datafusion")).to_contain_text("Up")

    console.page.route("**/api/v1/engines", lambda route: route.abort())
    console.refresh()
    expect(console.main.get_by_role("alert")).to_contain_text("This may be out of date")
    expect(console.row("Engines", "datafusion")).to_be_visible()
    expect(console.row("Replicas", "It serves this page")).to_contain_text("Leader")
