"""Changing the config in the console: forms, the replay before saving, and the ways back."""

import psycopg
import pyarrow as pa
import pytest
from playwright.sync_api import expect

from .harness.browser import ANA, ROOT, console_fixtures
from .harness.lake import Lake
from .harness.server import serve
from .harness.wait import wait_for

CONFIG = """
[guards.frugal]
max_scan = "10GiB"

[groups.analysts]
engines = ["datafusion"]
learning = true
max_concurrent = 4
guards = { include = ["frugal"], approval = [{ on = ["ddl"] }], mask_tags = { pii = "hash" } }

[users]
root = { password = "root-secret", admin = true }
ana = { password = "ana-secret", group = "analysts" }
"""
ANALYSTS = {
    "engines": ["datafusion"],
    "learning": True,
    "max_concurrent": 4,
    "guards": {"include": ["frugal"], "approval": [{"on": ["ddl"]}], "mask_tags": {"pii": "hash"}},
}

browser, console = console_fixtures()


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    lake = Lake(tmp_path_factory.mktemp("lake"))
    lake.write("shop.people", pa.table({"id": [1, 2], "email": ["a@example.com", "b@example.com"]}))
    lake.write("shop.orders", pa.table({"id": range(6)}), files=3)
    return lake


@pytest.fixture
def server(lake, tmp_path):
    with serve(tmp_path, lake.config() + CONFIG) as server:
        yield server


def section(console, name):
    sections = console.page.request.get(f"{console.origin}/api/v1/config").json()["sections"]
    return next((it for it in sections if it["name"] == name), None)


def set_by_api(console, changes):
    api = f"{console.origin}/api/v1"
    headers = {"X-CSRF-Token": console.page.request.get(f"{api}/session").json()["csrf_token"]}
    assert console.page.request.post(f"{api}/config/versions", data={"changes": changes}, headers=headers).ok


def save(console):
    console.press("Replay and save…")
    console.confirm("Save")
    expect(console.main).to_contain_text("No changes")


def add(console, noun, number, fields):
    console.press(f"Add {noun}")
    entry = console.page.get_by_role("group", name=f"{noun} {number}", exact=True)
    for label, value in fields.items():
        control = entry.get_by_label(label, exact=True)
        (control.select_option if control.evaluate("it => it.tagName") == "SELECT" else control.fill)(value)
    return entry


def test_a_group_is_replayed_saved_and_binds_an_open_session_until_it_is_reset(console, server):
    email, orders = "SELECT email FROM shop.people WHERE id = 1", "SELECT sum(id) FROM shop.orders"
    with server.client(login=ANA) as client:
        assert (client.value(email), client.value(orders)) == ("a@example.com", 15)
        logged = f"SELECT count(*) FROM icepilot.queries WHERE sql = '{orders}'"
        wait_for("the queries to be logged", lambda: client.value(logged))

        console.open("groups")
        console.page.get_by_role("link", name="analysts").click()
        expect(console.main).to_contain_text("In force: the file")
        console.page.get_by_label("datafusion", exact=True).uncheck()
        console.page.get_by_label("duckdb", exact=True).check()
        console.page.get_by_label("Files scanned").fill("2")
        add(console, "mask", 1, {"Column": "lake.shop.people.email", "Mask": "redact"})
        console.press("Replay and save…")
        expect(console.row("Differences", "guards.max_files")).to_contain_text("2")
        expect(console.row("Affected queries", orders)).to_contain_text("Refused")
        expect(console.row("Affected queries", "shop.people")).to_contain_text("duckdb")
        assert client.value(orders) == 15

        console.confirm("Save")
        assert client.value(email) == "****"
        with pytest.raises(psycopg.errors.ConfigurationLimitExceeded):
            client.value(orders)
        guards = ANALYSTS["guards"] | {"max_files": 2, "mask": {"lake.shop.people.email": "redact"}}
        assert section(console, "groups.analysts")["value"] == ANALYSTS | {"engines": ["duckdb"], "guards": guards}

        console.press("Reset to the file…")
        console.confirm("Reset to the file")
        expect(console.main).to_contain_text("In force: the file")
        assert client.value(orders) == 15

        console.open("groups/history")
        console.press("Restore version 1")
        console.confirm("Restore")
        expect(console.row("Versions", "In force")).to_contain_text("3")
        assert client.value(email) == "****"


def test_a_new_group_takes_every_kind_of_field_and_is_removed(console):
    console.open("groups")
    console.press("New group…")
    console.dialog.get_by_label("Name").fill("agents")
    console.confirm("Continue")
    form = console.main
    form.get_by_label("Priority").select_option("high")
    form.get_by_label("Use the result cache").uncheck()
    form.get_by_label("Statement timeout").fill("30s")
    form.get_by_label("frugal").check()
    form.get_by_label("Read-only").check()
    form.get_by_label("Daily bytes").fill("1TiB")
    add(console, "partition filter", 1, {"Tables": "lake.logs.*"})
    add(console, "row filter", 1, {"Tables": "lake.shop.orders", "Condition": "id > 2"})
    add(console, "approval rule", 1, {"Scans more than": "1GiB"}).get_by_label("delete").check()
    add(console, "tag mask", 1, {"Tag": "unwanted"})
    console.press("Remove tag mask 1")
    form.get_by_label("Mode").select_option("some")
    form.get_by_label("daily_scan").check()
    save(console)
    assert section(console, "groups.agents")["value"] == {
        "priority": "high",
        "result_cache": False,
        "statement_timeout": "30s",
        "guards": {
            "include": ["frugal"],
            "read_only": True,
            "daily_scan": "1TiB",
            "require_partition_filter": ["lake.logs.*"],
            "row_filter": {"lake.shop.orders": "id > 2"},
            "approval": [{"scan_over": "1GiB", "on": ["delete"]}],
            "warn": ["daily_scan"],
        },
    }
    console.press("Remove…")
    console.confirm("Remove")
    expect(console.row("Groups", "analysts")).to_be_visible()
    assert section(console, "groups.agents") is None


def test_rules_and_selectors_are_edited_in_order(console, server):
    console.open("groups/rules")
    add(console, "rule", 1, {"Reads tables": "lake.shop.*", "Then pin to": "duckdb"})
    add(console, "rule", 2, {"Has a": "join"}).get_by_label("duckdb", exact=True).check()
    console.press("Move rule 2 up")
    save(console)
    rules = [{"shape": "join", "exclude": ["duckdb"]}, {"tables": "lake.shop.*", "pin": "duckdb"}]
    assert section(console, "rules")["value"] == rules

    console.open("groups/selectors")
    add(console, "selector", 1, {"User": "root", "Protocol": "postgres", "Runs in group": "analysts"})
    save(console)
    with server.client(login=ROOT) as client:
        assert client.value("SHOW icepilot.group") == "analysts"


def test_keys_that_the_form_does_not_know_are_kept(console):
    def newer_server(route):
        config = route.fetch().json()
        [value] = [it["value"] for it in config["sections"] if it["name"] == "groups.analysts"]
        value["novel"] = value["guards"]["novel"] = value["guards"]["approval"][0]["novel"] = [1]
        route.fulfill(json=config)

    console.expected_failures.add(400)
    console.page.route("**/api/v1/config", newer_server)
    console.open("groups/groups.analysts")
    expect(console.main.get_by_text("no field for novel")).to_have_count(3)
    console.page.get_by_role("group", name="approval rule 1").get_by_label("delete").check()
    with console.page.expect_request("**/config/replay") as request:
        console.press("Replay and save…")
    guards = ANALYSTS["guards"] | {"novel": [1], "approval": [{"on": ["ddl", "delete"], "novel": [1]}]}
    assert request.value.post_data_json["changes"] == {"groups.analysts": ANALYSTS | {"novel": [1], "guards": guards}}


def test_a_bad_value_or_a_change_by_another_is_reported_and_loses_no_edit(console):
    console.expected_failures |= {400, 409}
    console.open("groups/groups.analysts")
    limit = console.page.get_by_label("Queries at once")
    limit.fill("many")
    console.press("Replay and save…")
    expect(limit).to_be_focused()
    limit.fill("0")
    console.press("Replay and save…")
    expect(console.dialog.get_by_role("alert")).to_contain_text("above zero")
    expect(console.dialog.get_by_role("button", name="Save")).to_be_disabled()
    console.confirm("Cancel")

    limit.fill("6")
    console.open("groups")
    expect(console.row("Groups", "analysts")).to_contain_text("Unsaved edits")
    console.open("groups/groups.analysts")
    expect(limit).to_have_value("6")
    console.press("Replay and save…")
    expect(console.dialog.get_by_role("button", name="Save")).to_be_enabled()
    set_by_api(console, {"groups.analysts": ANALYSTS | {"max_queued": 9}})
    console.press("Save", console.dialog)
    expect(console.dialog.get_by_role("alert")).to_contain_text("replay again")
    console.confirm("Cancel")
    console.press("Replay and save…")
    expect(console.dialog).to_contain_text("Someone has changed this section")
    expect(console.row("Differences", "max_queued")).to_contain_text("9")
    console.confirm("Save")
    assert section(console, "groups.analysts")["value"] == ANALYSTS | {"max_concurrent": 6}


def test_the_file_is_reloaded_unless_it_has_a_mistake(console, tmp_path):
    console.expected_failures.add(400)
    file = tmp_path / "icepilot.toml"
    good = file.read_text()
    console.open("groups")
    file.write_text(f"{good}[groups.batch]\nmax_concurent = 2\n")
    console.press("Reload the file…")
    console.press("Reload", console.dialog)
    expect(console.dialog.get_by_role("alert")).to_contain_text("max_concurent")
    file.write_text(f"{good}[groups.batch]\nmax_concurrent = 2\n")
    console.confirm("Reload")
    expect(console.row("Groups", "batch")).to_contain_text("File")
